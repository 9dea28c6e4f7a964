"""Densities that propose points, and the coordinates in which they are fitted."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
