"""Checks of a mixture study."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
