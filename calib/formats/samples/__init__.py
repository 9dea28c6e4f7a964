"""Other people's posterior samples, in the forms in which they are published."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
