"""Gaussian processes: their kernels, training and prediction."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
