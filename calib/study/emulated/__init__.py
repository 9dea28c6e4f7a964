"""Emulated models tested by real runs: the rounds of calls of a solver, and their confirmation."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
