"""The emulator of a solver, which is fitted anew after each round of calls."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
