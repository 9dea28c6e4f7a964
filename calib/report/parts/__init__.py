"""The figures and tables of each kind of finding."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
