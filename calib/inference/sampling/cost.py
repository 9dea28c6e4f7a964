"""Which likelihoods are costly. It goes by what they are, never by a clock, so the seed alone sets the draws."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np

from calib.core.arrays import Points
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.sampling.settings import FEW_PARAMETERS
from calib.inference.sampling.target import Target
from calib.runtime.pointwise import Pointwise

MANY_PARAMETERS = 20
"""Beyond these, sampling needs gradients, which a stand-in gives to a function without any."""
_COSTLY = 5e5
"""The multiplications at each point beyond which a likelihood is costly. A stand-in takes a tenth of that."""
_A_MEASUREMENT = 500
"""The multiplications in a matrix product that take as long as one prediction takes to make and to compare."""


def calls_a_solver(part: object) -> bool:
    """Whether a likelihood, or any part that it is built of, is called one point at a time."""
    if isinstance(part, Pointwise):
        return True
    if isinstance(part, Mapping):
        part = list(part.values())
    elif is_dataclass(part) and not isinstance(part, type):
        part = [getattr(part, field.name) for field in fields(part) if field.init]
    return isinstance(part, list | tuple) and any(map(calls_a_solver, part))


def arithmetic(target: Target) -> float:
    """Roughly, the multiplications that the data and their covariances take at each point."""
    return 1 + sum(
        term.work(_point(target)) + _A_MEASUREMENT * len(term.data) for term in _gaussian_terms(target)
    )


def is_costly(target: Target, rough: bool) -> bool:
    """Whether a stand-in pays: for large covariances, an emulator, or any model of very many parameters.

    For a function, or an emulator of few parameters, a `rough` fit is over before a stand-in is learnt.
    """
    terms = _gaussian_terms(target)
    if terms and target.size > MANY_PARAMETERS and not rough:
        return True
    if (target.size > FEW_PARAMETERS or not rough) and any(
        term.predict(_point(target)).covariance for term in terms
    ):
        return True
    return arithmetic(target) > _COSTLY


def _gaussian_terms(target: Target) -> list[GaussianLikelihood]:
    return [term for term in target.likelihood.terms if isinstance(term, GaussianLikelihood)]


def _point(target: Target) -> Points:
    return target.parameters.points(target.parameters.draw(1, np.random.default_rng(0)))
