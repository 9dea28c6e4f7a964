"""From each observable's variance to the covariance that a likelihood is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array
from calib.core.prediction import Cotangent, FactoredCovariance
from calib.emulation.uncertainty import Pair

MOST_SCALED = 200
"""The most observables for a `ScaledForm`. With more, factorising at every point is too slow to sample with."""
_DIRECTIONS = 30


@dataclass(frozen=True, eq=False)
class ScaledForm:
    """A covariance made of standard deviations around one correlation matrix."""

    correlation: Array

    def covariance(self, variance: Array) -> FactoredCovariance:
        none = np.empty((len(self.correlation), 0)), np.empty((len(variance), 0))
        return FactoredCovariance(self.correlation, *none, scale=np.sqrt(variance))

    def pull_back(self, covariance: FactoredCovariance, by: Cotangent) -> Array:
        if by.scale is None or covariance.scale is None:
            return np.zeros_like(by.mean)
        return np.asarray(by.scale / np.where(covariance.scale > 0, 2 * covariance.scale, np.inf))


@dataclass(frozen=True, eq=False)
class LowRankForm:
    """The mean covariance over the box. Its leading directions grow with the observables in them."""

    constant: Array
    basis: Array
    averaging: Array
    """The weights that average the observables' variances into each direction's, (observables, directions)."""

    def covariance(self, variance: Array) -> FactoredCovariance:
        return FactoredCovariance(self.constant, self.basis, variance @ self.averaging)

    def pull_back(self, covariance: FactoredCovariance, by: Cotangent) -> Array:
        return np.zeros_like(by.mean) if by.variances is None else by.variances @ self.averaging.T


Form: TypeAlias = ScaledForm | LowRankForm


def covariance_form(correlation: Array, moments: Callable[[Array], Pair], inputs: int) -> Form:
    if len(correlation) <= MOST_SCALED:
        return ScaledForm(correlation)
    typical = moments(np.random.default_rng(0).random((256, inputs)))[1].mean(axis=0)
    values, vectors = np.linalg.eigh(correlation)
    root = np.sqrt(typical)[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    rest, averaging = root[:, :-_DIRECTIONS], vectors[:, -_DIRECTIONS:] ** 2
    return LowRankForm(
        rest @ rest.T, root[:, -_DIRECTIONS:], averaging / np.where(typical > 0, typical, np.inf)[:, None]
    )
