"""Assumed-density filtering: measurements that are not normal, of true values that are jointly normal.

Each measurement in turn is integrated over its true value, and passes its first two moments on to the next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array


class Site(NamedTuple):
    """One measurement."""

    density: Callable[[Array, Array], Array]
    """Its log density, from the residual and the variance of the true value."""
    own: float
    """The variance of its normal stand-in."""

    def variance(self, total: Array) -> Array:
        """Of the true value, if `total` includes the stand-in."""
        return np.where(total > (1 + 1e-12) * self.own, total - self.own, 0)

    def moments(self, residual: Array, variance: Array) -> Array:
        """The log density, and its first two derivatives by the residual."""
        step = 1e-2 * np.sqrt(variance + self.own)
        shifted = np.concatenate([residual, residual + step, residual - step])
        here, above, below = self.density(shifted, np.tile(variance, 3)).reshape(3, -1)
        return np.array([here, (above - below) / (2 * step), (above + below - 2 * here) / step**2])

    def slopes(self, residual: Array, variance: Array) -> Array:
        """Of the `moments`, by the residual and by the variance: (2, 3, points)."""
        steps = 1e-3 * np.array([np.sqrt(variance + self.own), variance])
        moves = np.array([[1, -1, 0, 0], [0, 0, 1, -1]])[:, :, None] * steps[:, None]
        found = self.moments((residual + moves[0]).ravel(), (variance + moves[1]).ravel()).reshape(
            3, 2, 2, -1
        )
        changes = (found[:, :, 0] - found[:, :, 1]) / np.where(steps > 0, 2 * steps, np.inf)
        return np.asarray(changes.transpose(1, 0, 2))


@dataclass(frozen=True, eq=False)
class Filter:
    """The arrays hold what each site met when its turn came."""

    sites: Sequence[Site]
    residuals: Array
    """(points, sites)"""
    covariances: Array
    """(points, sites, sites): the upper triangle, with the stand-ins."""
    moments: Array
    """(3, points, sites)"""

    @classmethod
    def run(cls, sites: Sequence[Site], residuals: Array, covariances: Array) -> "Filter":
        residuals, covariances = residuals.copy(), covariances.copy()
        moments = np.zeros((3, *residuals.shape))
        for index, site in enumerate(sites):
            earlier, row = covariances[:, :index, index:], covariances[:, index, index:]
            row += ((moments[2, :, :index] * earlier[:, :, 0])[:, None] @ earlier)[:, 0]
            moments[:, :, index] = site.moments(residuals[:, index], site.variance(row[:, 0]))
            residuals[:, index + 1 :] += row[:, 1:] * moments[1, :, index, None]
        return cls(sites, residuals, covariances, moments)

    def slopes(self) -> tuple[Array, Array]:
        """Of the summed log density, by the residuals and by the covariances that `run` was given."""
        by_residuals, by_covariances = np.zeros_like(self.residuals), np.zeros_like(self.covariances)
        for index, site in reversed(list(enumerate(self.sites))):
            later, (_, slope, curvature) = slice(index + 1, None), self.moments[:, :, index, None]
            shared, variance = (
                self.covariances[:, index, later],
                site.variance(self.covariances[:, index, index]),
            )
            carried = (by_covariances[:, later, later] @ shared[:, :, None])[:, :, 0]
            by_moments = (
                np.ones(len(shared)),
                np.vecdot(shared, by_residuals[:, later]),
                np.vecdot(shared, carried),
            )
            own = np.sum(site.slopes(self.residuals[:, index], variance) * by_moments, axis=1)
            by_residuals[:, index], by_covariances[:, index, index] = own
            by_shared = 0.5 * slope * by_residuals[:, later] + curvature * carried
            by_covariances[:, index, later] = by_covariances[:, later, index] = by_shared
        return by_residuals, by_covariances
