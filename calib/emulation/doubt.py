"""The doubt about structure that only the cheap runs show.

Cross-validation tests a link at the expensive runs alone. Between them the cheap simulator may have a bump, which the real
one shares or lacks. Such a place shows as a difference from the emulator without cheap runs that is far beyond that
emulator's error. No run says which of the two is right, so the difference joins the covariance as one shared error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.core.prediction import Cotangent, FactoredCovariance
from calib.emulation.covariance import Form
from calib.emulation.uncertainty import Pair

_SURPRISE = 3.0
"""The difference, in standard deviations, of which half the square counts. The rest fades in smoothly."""
_DIRECTIONS = 8


def _doubted(linked: Pair, plain: Pair) -> tuple[Array, Callable[[Array], Pair]]:
    """The difference, faded by how ordinary it is; and the way back to the difference and to its expected variance."""
    difference, variance = linked[0] - plain[0], np.maximum(linked[1] + plain[1], 1e-200)
    squares = np.minimum(difference**2 / variance / _SURPRISE**2, 1e30)
    # So high a power lets one observable speak among many.
    odds = np.mean(squares**4, axis=1, keepdims=True)
    fading = np.sqrt(odds / (1 + odds))

    def back(by: Array) -> Pair:
        by_odds = (
            np.sum(by * difference, axis=1, keepdims=True) / np.maximum(2 * fading, 1e-100) / (1 + odds) ** 2
        )
        by_squares = by_odds * 4 * squares**3 / squares.shape[1]
        return (
            by * fading + by_squares * 2 * difference / variance / _SURPRISE**2,
            -by_squares * squares / variance,
        )

    return fading * difference, back


@dataclass(frozen=True, eq=False)
class Doubt:
    """A `form` of the covariance, with further directions in which the doubted differences lie."""

    form: Form
    size: Array
    """Each observable's unit, where the form has no scale of its own."""
    directions: Array
    """(observables, directions)"""

    @classmethod
    def of(cls, form: Form, linked: Pair, plain: Pair) -> "Doubt":
        """From both emulators' means and variances at points throughout the box."""
        size = np.sqrt(linked[1].mean(axis=0))
        doubt = cls(form, size, np.empty((len(size), 0)))
        scaled = _doubted(linked, plain)[0] / doubt._scale(form.covariance(linked[1]))
        # A small bump needs its direction as much as a large one.
        scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), np.sqrt(len(size)))
        return replace(doubt, directions=np.linalg.svd(scaled, full_matrices=False)[2][:_DIRECTIONS].T)

    def _scale(self, covariance: FactoredCovariance) -> Array:
        scale = self.size if covariance.scale is None else covariance.scale
        return np.where(scale > 0, scale, np.inf)

    def covariance(
        self, linked: Pair, plain: Pair
    ) -> tuple[FactoredCovariance, Callable[[Cotangent], tuple[Pair, Pair]]]:
        """The covariance, and the way back to the derivatives by both emulators' means and variances."""
        (faded, faded_back), own = _doubted(linked, plain), self.form.covariance(linked[1])
        scale, count = self._scale(own), own.basis.shape[1]
        along = faded / scale @ self.directions
        basis = self.directions * (self.size[:, None] if own.scale is None else 1)
        whole = replace(
            own, basis=np.hstack([own.basis, basis]), variances=np.hstack([own.variances, along**2])
        )

        def back(by: Cotangent) -> tuple[Pair, Pair]:
            by_variances = np.zeros_like(whole.variances) if by.variances is None else by.variances
            by_faded = (2 * along * by_variances[:, count:]) @ self.directions.T / scale
            by_scale = -by_faded * faded / scale + (0 if by.scale is None else by.scale)
            by_variance = self.form.pull_back(own, Cotangent(by.mean, by_variances[:, :count], by_scale))
            by_difference, by_expected = faded_back(by_faded)
            return (by.mean + by_difference, by_variance + by_expected), (-by_difference, by_expected)

        return whole, back
