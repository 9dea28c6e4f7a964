"""Ensembles of small Bayesian neural networks."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
