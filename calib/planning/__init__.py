"""What to simulate or measure next."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
