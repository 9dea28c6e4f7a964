"""Settling a study's errors by a first fit: relative errors, what emulators share, and the model's error."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
