"""From a likelihood to converged draws."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
