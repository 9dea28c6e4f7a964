"""The audit of finished draws: their tails and peaks are integrated a second time."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
