"""Errors that are not normal: limits, unequal sides and Student's t. Each is folded with a normal error of the true value.

A `residual` is measured minus predicted, and a `variance` is that of the true value. The fields hold one entry for each
measurement, and broadcast against the last axis of both.
"""

from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.core.student import standard_log_density

_NODES = np.linspace(0, 1, 64)


@dataclass(frozen=True, eq=False)
class Distribution:
    """A normal error, and the base of the others."""

    sd: Array
    """The normal error that holds its place in the covariance."""
    heavy: ClassVar[bool] = False

    def take(self, index: Indices) -> Self:
        return replace(self, **{part.name: getattr(self, part.name)[index] for part in fields(self)})

    def log_density(self, residual: Array, variance: Array) -> Array:
        return _normal(residual, self.sd**2 + variance)

    def pull(self, residual: Array, variance: Array) -> Array:
        """The normal score."""
        return np.asarray(residual / np.sqrt(self.sd**2 + variance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(0, self.sd, (count, len(self.sd)))

    def turns(self, residuals: Array, covariances: Array) -> Array:
        """Keys, smallest first, for the order in which correlated measurements are filtered."""
        return np.asarray(np.abs(residuals) / self.sd)

    def moments(self, residual: Array, variance: Array) -> Array:
        """The log density and its first two derivatives by the residual, along a new first axis."""
        step = 1e-2 * np.sqrt(variance + self.sd**2)
        here, above, below = self.log_density(
            np.array([residual, residual + step, residual - step]), variance
        )
        return np.array([here, (above - below) / (2 * step), (above + below - 2 * here) / step**2])

    def slopes(self, residual: Array, variance: Array) -> Array:
        """The derivatives of `moments` by the residual and by the variance: (2, 3, points)."""
        steps = 1e-3 * np.array([np.sqrt(variance + self.sd**2), variance])
        moves = np.array([[1, -1, 0, 0], [0, 0, 1, -1]])[:, :, None] * steps[:, None]
        found = self.moments(residual + moves[0], variance + moves[1]).reshape(3, 2, 2, -1)
        changes = (found[:, :, 0] - found[:, :, 1]) / np.where(steps > 0, 2 * steps, np.inf)
        return np.asarray(changes.transpose(1, 0, 2))

    def true_variance(self, total: Array) -> Array:
        """The variance of the true value, from a `total` that includes `sd`."""
        return np.where(total > (1 + 1e-12) * self.sd**2, total - self.sd**2, 0)


@dataclass(frozen=True, eq=False)
class Limit(Distribution):
    sign: Array
    """1 for an upper limit, and -1 for a lower one."""

    def log_density(self, residual: Array, variance: Array) -> Array:
        return np.asarray(special.log_ndtr(self.sign * super().pull(residual, variance)))

    def pull(self, residual: Array, variance: Array) -> Array:
        """Zero where the limit is kept."""
        return np.asarray(self.sign * np.minimum(self.sign * super().pull(residual, variance), 0))

    def turns(self, residuals: Array, covariances: Array) -> Array:
        return np.asarray(self.sign * residuals / np.sqrt(np.einsum("pii->pi", covariances)))


@dataclass(frozen=True, eq=False)
class TwoPiece(Distribution):
    below: Array
    above: Array
    """The widths for true values below and above the measurement."""

    def log_density(self, residual: Array, variance: Array) -> Array:
        sides = []
        for sd, sign in (self.below, 1), (self.above, -1):
            total = sd**2 + variance
            on_this_side = special.log_ndtr(
                sign * residual * sd / np.sqrt(np.maximum(variance, 1e-30 * total) * total)
            )
            sides.append(np.log(2 * sd / (self.below + self.above)) + _normal(residual, total) + on_this_side)
        return np.asarray(np.logaddexp(*sides))

    def pull(self, residual: Array, variance: Array) -> Array:
        return np.asarray(residual / np.sqrt(np.where(residual > 0, self.below, self.above) ** 2 + variance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        low = rng.random((count, len(self.sd))) < self.below / (self.below + self.above)
        return np.asarray(np.where(low, self.below, -self.above) * np.abs(rng.standard_normal(low.shape)))


@dataclass(frozen=True, eq=False)
class Student(Distribution):
    """Student's t of scale `sd`."""

    dof: Array
    heavy: ClassVar[bool] = True

    def _as_normals(self, residual: Array, variance: Array) -> tuple[Array, Array]:
        """Log weights and variances along a new last axis: a t is a normal whose precision is gamma distributed."""
        dof, half = self.dof, self.dof[..., None] / 2
        # The trapezoid rule in the log precision, reaching down to where this residual needs it.
        low = (
            np.log((dof + 1) / (dof + 1 + (residual / self.sd) ** 2)) - 24 / (dof + 1) - 7 / np.sqrt(dof + 1)
        )
        span = (np.log1p(8 / np.sqrt(dof) + 30 / dof) - low)[..., None]
        logs = low[..., None] + span * _NODES
        precisions = np.exp(logs)
        weights = half * (logs - precisions) + (
            half * np.log(half) - special.gammaln(half) + np.log(span * _NODES[1])
        )
        return weights, self.sd[..., None] ** 2 / precisions + variance[..., None]

    def log_density(self, residual: Array, variance: Array) -> Array:
        if not variance.any() and not np.ptp(self.dof):
            return np.asarray(
                standard_log_density((residual / self.sd) ** 2, self.dof.flat[0], 1) - np.log(self.sd)
            )
        weights, variances = self._as_normals(residual, variance)
        terms = weights - 0.5 * residual[..., None] ** 2 / variances
        top = terms.max(axis=-1)
        return np.asarray(
            top + np.log(np.sum(np.exp(terms - top[..., None]) / np.sqrt(2 * np.pi * variances), axis=-1))
        )

    def pull(self, residual: Array, variance: Array) -> Array:
        weights, variances = self._as_normals(residual, variance)
        tail = special.logsumexp(
            weights + special.log_ndtr(-np.abs(residual)[..., None] / np.sqrt(variances)), axis=-1
        )
        return np.asarray(np.copysign(special.ndtri_exp(tail), residual))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.sd * rng.standard_t(self.dof, (count, len(self.sd))))

    def turns(self, residuals: Array, covariances: Array) -> Array:
        """Outliers come last, when the others have fixed the shared errors: the key is each pull given the rest."""
        precision = np.linalg.inv(covariances / np.outer(self.sd, self.sd))
        scores = (precision @ (residuals / self.sd)[..., None])[..., 0]
        return np.asarray(np.abs(scores) / np.sqrt(np.einsum("pii->pi", precision)))


def _normal(residual: Array, variance: Array) -> Array:
    return np.asarray(-0.5 * (residual**2 / variance + np.log(2 * np.pi * variance)))
