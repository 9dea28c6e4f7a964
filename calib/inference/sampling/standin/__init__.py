"""Cheap functions that are fitted to a costly likelihood, and sampled in its place."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
