"""Measurements and their errors, from plain tables, HEPData and JETSCAPE."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
