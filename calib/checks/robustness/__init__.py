"""Checks of the method and the prior: closure, and sensitivity to the prior."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
