"""The error model, and the likelihoods of data that follow from it."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
