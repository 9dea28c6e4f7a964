"""Tables of simulator runs."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
