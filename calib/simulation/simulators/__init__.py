"""The kinds of simulator that a campaign can run."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
