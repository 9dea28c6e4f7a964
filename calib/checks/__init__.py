"""Checks. Each compares fits and returns a verdict, and none draws."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
