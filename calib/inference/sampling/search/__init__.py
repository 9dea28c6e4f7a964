"""The search for a posterior's peaks."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
