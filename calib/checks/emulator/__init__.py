"""Checks of an emulator, and of how a fit depends on it."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
