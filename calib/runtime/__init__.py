"""Running users' code: functions, solvers, the files that they depend on, and workers."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
