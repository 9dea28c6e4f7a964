"""A model linearised across a posterior, by regressing its predictions on the draws. It needs no derivative."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calib.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Linearised:
    """Parameters are measured from the draws' mean, in their standard deviations."""

    draws: Array
    """(draws, parameters)"""
    predictions: Array
    """(draws, observables)"""

    @cached_property
    def standard(self) -> Array:
        return self.standardised(self.draws)

    def standardised(self, values: Array) -> Array:
        return np.asarray((values - self.draws.mean(axis=0)) / np.maximum(self.draws.std(axis=0), 1e-300))

    @cached_property
    def centre(self) -> Array:
        """The mean prediction."""
        return np.asarray(self.predictions.mean(axis=0))

    @cached_property
    def precision(self) -> Array:
        """The posterior's inverse covariance."""
        count, size = self.standard.shape
        return np.asarray(np.linalg.inv(self.standard.T @ self.standard / count + 1e-9 * np.eye(size)))

    @cached_property
    def between(self) -> Array:
        """The covariance of parameters with predictions, (parameters, observables)."""
        return np.asarray(self.standard.T @ (self.predictions - self.centre) / len(self.draws))

    @cached_property
    def slopes(self) -> Array:
        """The derivatives of the predictions, (parameters, observables)."""
        return np.asarray(np.linalg.lstsq(self.standard, self.predictions - self.centre)[0])


def leading_directions(predictions: Array, count: int) -> Array:
    """The `count` directions along which (draws, observables) vary most. Unlike slopes, they survive mirrored modes."""
    return np.asarray(np.linalg.svd(predictions - predictions.mean(axis=0), full_matrices=False).Vh[:count])


def solved(covariance: Array, right: Array) -> Array:
    """The inverse of each covariance times `right`, through the correlation form, which treats all sizes alike."""
    sd = np.sqrt(np.einsum("...ii->...i", covariance))[..., None]
    return np.asarray(np.linalg.solve(covariance / sd / sd.mT, right / sd) / sd)
