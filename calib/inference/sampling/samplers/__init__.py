"""The samplers, each a series of stages that can be stored and resumed."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
