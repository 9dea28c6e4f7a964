"""Checks of a fit against its data."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
