"""Candidates for an emulator, their trial by cross-validation, and the blend of the best."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
