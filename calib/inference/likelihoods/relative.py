"""Shared errors that are a share of the prediction at each point, as a nuisance factor on the model would make them.

A fixed covariance gives them the size that they have at the first fit. A low amplitude then leaves the other parameters
more room, which lowers it by one relative error, in its standard deviations, for each of them.

With U the errors' directions at the first fit, V those at a point, P the precision of all other errors and r the
residuals, the likeliest shifts are e = H^-1 V'Pr, where H = 1 + V'PV. The exact density is the fixed one at the residuals
r - (V - U)e, times sqrt(det H0 / det H) exp(-c' H0^-1 c / 2), where c = (V - U)'P(r - Ve) and H0 is H at U. Only these
corrections take P at one typical point, so an emulator's error and a sampled size still enter as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from calib.core.arrays import Array
from calib.inference.likelihoods.normal import solve_factored, times_triangular

_MOST_DIRECTIONS, _MOST_WORK = 16, 4e6
"""Each direction costs a product with P. Any further ones, which are the smallest, keep their size at the first fit."""
_SLIGHT = 0.01
"""The share of one point's variance below which a direction does not count."""
_SMALLEST = 0.005
"""The share of the prediction below which it does not either: it would move an amplitude by that many sd a parameter."""
_FOLLOWING = 0.999
"""The most of a direction's whole variance that follows. The rest keeps P finite where there is no other error."""
_LARGEST = 0.5
"""An error beyond this share of its prediction lies near a zero of that, and is no share of it."""
_FURTHEST = 10.0
"""In first-fit predictions, the change beyond which an error stops following. Far off, H could not be solved."""


class Followed(NamedTuple):
    """What the errors' following changes, at a batch of points."""

    shifts: Array
    """(V - U)e, which comes off the residuals."""
    log_density: Array
    residuals: Array
    """Further whitened ones."""
    pull_back: Callable[[Array], Array]
    """From the fixed density's derivative by the prediction to the whole one."""


@dataclass(frozen=True, eq=False)
class RelativeErrors:
    expected: Array
    values: Array
    reach: Array
    shares: Array
    """The derivatives of V by the prediction, (directions, observables)."""
    whitening: Array
    """An upper triangular root of P, by which rows are multiplied."""
    white: Array
    """U, whitened."""
    root: Array
    """The inverse of a Cholesky factor of H0."""

    @classmethod
    def of(
        cls, relative: Array, variances: Array, covariance: Array, expected: Array, values: Array
    ) -> "RelativeErrors | None":
        """None if no direction counts.

        Args:
            relative: The part of the `covariance` that follows the prediction at some observable.
            variances: What of its diagonal does.
            covariance: That of all errors, at a typical point.
            expected, values: The first fit's predictions, and the measurements.
        """
        sd = np.sqrt(covariance.diagonal())
        units, most = np.outer(sd, sd), int(np.clip(_MOST_WORK / covariance.size, 1, _MOST_DIRECTIONS))
        # A pivoted factor ends at the rank, which is mostly the number of groups.
        factor, order, rank, _ = lapack.dpstrf(relative / units, tol=1e-9)
        _, sizes, axes = np.linalg.svd(
            np.triu(factor[: min(rank, 8 * _MOST_DIRECTIONS)]), full_matrices=False
        )
        directions = (sizes[:, None] * axes)[:, np.argsort(order)]
        following = variances / np.maximum(relative.diagonal(), 1e-300)
        largest = np.max(np.abs(directions) * following * sd / np.hypot(expected, sd), axis=1)
        directions = directions[(sizes**2 > _SLIGHT) & (largest > _SMALLEST)][:most]
        if not (count := len(directions)):
            return None
        held, turn = np.linalg.eigh(
            directions @ linalg.cho_solve(linalg.cho_factor(covariance / units), directions.T)
        )
        directions = (turn * np.sqrt(_FOLLOWING / np.maximum(held, _FOLLOWING))).T @ directions
        rest, directions = np.linalg.cholesky(covariance / units - directions.T @ directions), directions * sd
        whitening = linalg.solve_triangular(rest, np.diag(1 / sd), lower=True).T
        white, least = directions @ whitening, np.sum(directions**2, axis=0) / _LARGEST**2
        shares = directions * following * expected / np.maximum(expected**2, least + 1e-300)
        root = np.linalg.inv(np.linalg.cholesky(np.eye(count) + white @ white.T))
        return cls(expected, values, _FURTHEST * np.hypot(expected, sd), shares, whitening, white, root)

    @property
    def work(self) -> float:
        return float((len(self.white) + 1) * self.whitening.size)

    def _whitened(self, rows: Array) -> Array:
        return times_triangular(rows, self.whitening.T, transposed=True)

    def at(self, predictions: Array) -> Followed:
        """For predictions shaped (points, observables)."""
        moved, whitening = (predictions - self.expected).clip(-self.reach, self.reach), self.whitening
        changes = self.shares * moved[:, None]
        white_changes = self._whitened(changes)
        white, misses = self.white + white_changes, self._whitened(self.values - predictions)
        information = np.eye(len(self.white)) + white @ white.mT
        factors = np.asarray(np.linalg.cholesky(information), float)
        likeliest = solve_factored(factors, _times(white, misses))
        left = misses - _times(white.mT, likeliest)
        residuals = _times(white_changes, left) @ self.root.T
        volume = np.log(np.einsum("pii->pi", factors) * self.root.diagonal()).sum(axis=1)

        def pull_back(by_mean: Array) -> Array:
            pulls, inverse = residuals @ self.root, np.asarray(np.linalg.inv(information), float)
            by_left = -_times(white_changes.mT, pulls)
            by_shifts = _times(inverse, _times(changes, by_mean) - _times(white, by_left))
            by_misses = by_left + _times(white.mT, by_shifts)
            by_prediction = by_mean - by_misses @ whitening.T
            by_white = (by_shifts - pulls)[:, :, None] * left[:, None] - inverse @ white
            by_changes = by_white @ whitening.T + likeliest[:, :, None] * by_prediction[:, None]
            return np.asarray(
                by_prediction + np.sum(by_changes * self.shares, axis=1) * (abs(moved) < self.reach)
            )

        return Followed(
            _times(changes.mT, likeliest), -volume - np.vecdot(residuals, residuals) / 2, residuals, pull_back
        )


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[:, :, None])[:, :, 0])
