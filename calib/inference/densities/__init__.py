"""Samples as priors and as likelihoods, and ties between priors."""

from calib.core.lazy import submodules

__getattr__ = submodules(__name__)
