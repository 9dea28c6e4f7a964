"""A calibration problem and its fit, as immutable values."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
