"""The calls that a study makes of its own solver, kept as a campaign."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
