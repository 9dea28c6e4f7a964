"""The study file: its schema, its variants, and loading it."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
