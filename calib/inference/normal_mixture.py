"""A mixture of normal distributions, of which proposals and the densities fitted to draws are both made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.core.scalar_mixture import ScalarMixture


@dataclass(frozen=True, eq=False)
class NormalMixture:
    weights: Array
    means: Array
    """The components' means, (components, dimensions)."""
    factors: Array
    """Lower Cholesky factors of the covariances, (components, dimensions, dimensions)."""

    @classmethod
    def join(cls, mixtures: Sequence["NormalMixture"], shares: Array) -> "NormalMixture":
        return cls(
            np.concatenate([share * each.weights for share, each in zip(shares, mixtures, strict=True)]),
            np.concatenate([each.means for each in mixtures]),
            np.concatenate([each.factors for each in mixtures]),
        )

    def take(self, rows: Indices | Mask, weights: Array) -> "NormalMixture":
        """Some of the components, with new weights."""
        return NormalMixture(weights / weights.sum(), self.means[rows], self.factors[rows])

    @property
    def free(self) -> float:
        """The number of the mixture's free parameters."""
        components, size = self.means.shape
        return float(components * (size + 1) * (size + 2) / 2)

    @property
    def margins(self) -> tuple[ScalarMixture, ...]:
        sd = np.sqrt((self.factors**2).sum(axis=2))
        return tuple(ScalarMixture(self.weights, *pair) for pair in zip(self.means.T, sd.T, strict=True))

    @cached_property
    def whitening(self) -> Array:
        return np.asarray(np.linalg.inv(self.factors), dtype=float)

    @cached_property
    def log_heights(self) -> Array:
        """The log density of each component at its mean, with its weight."""
        volumes = np.log(np.sqrt(2 * np.pi) * np.einsum("kii->ki", self.factors)).sum(axis=1)
        return np.asarray(np.log(self.weights) - volumes)

    def distances(self, points: Array) -> Array:
        """Squared Mahalanobis distances, shaped (components, points)."""
        white = self.whitening.reshape(-1, points.shape[1]) @ points.T
        white = white.reshape(*self.means.shape, len(points))
        white -= self.whitening @ self.means[:, :, None]
        return np.asarray(np.einsum("kip,kip->kp", white, white))

    def log_density(self, points: Array) -> Array:
        return np.asarray(np.logaddexp.reduce(self.log_heights[:, None] - self.distances(points) / 2))

    def from_standard(self, levels: Array, standard: Array) -> Array:
        """Draws, from uniform `levels` that choose the components, and `standard` points with no correlation."""
        components, points = np.searchsorted(np.cumsum(self.weights)[:-1], levels), np.empty_like(standard)
        for index in np.unique(components):
            rows = np.flatnonzero(components == index)
            points[rows] = self.means[index] + standard[rows] @ self.factors[index].T
        return points
