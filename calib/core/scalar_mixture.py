"""Mixtures of t or normal distributions in one dimension, summarised without drawing from them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from calib.core.arrays import Array, Mask
from calib.core.marginals import Interval, Marginal
from calib.core.student import standard_log_density

_SCALE_STEP, _CENTRE_STEP = 0.02, 0.1


@dataclass(frozen=True, eq=False)
class ScalarMixture:
    """Mixtures in one dimension.

    The last axis of each array runs over components. A leading axis gives each value its own mixture.
    """

    weights: Array
    centres: Array
    scales: Array
    df: float = math.inf

    def _standardised(self, values: ArrayLike) -> Array:
        return np.asarray((np.asarray(values, dtype=float)[..., None] - self.centres) / self.scales)

    def cdf(self, values: ArrayLike) -> Array:
        z = self._standardised(values)
        each = special.ndtr(z) if math.isinf(self.df) else special.stdtr(self.df, z)
        return np.asarray((self.weights * each).sum(axis=-1))

    def density(self, values: ArrayLike) -> Array:
        each = np.exp(standard_log_density(self._standardised(values) ** 2, self.df, 1))
        return np.asarray((self.weights / self.scales * each).sum(axis=-1))

    def log_density(self, values: ArrayLike) -> Array:
        each = standard_log_density(self._standardised(values) ** 2, self.df, 1)
        return np.asarray(np.logaddexp.reduce(each + np.log(self.weights / self.scales), axis=-1))

    def quantile(self, levels: ArrayLike) -> Array:
        """The quantiles, by Newton's method, with bisection whenever a step would leave the bracket."""
        levels = np.clip(levels, 1e-100, 1 - 2.0**-53)
        z = special.ndtri(levels) if math.isinf(self.df) else special.stdtrit(self.df, levels)
        own = self.centres + self.scales * z[..., None]
        low, high, values = own.min(axis=-1), own.max(axis=-1), (self.weights * own).sum(axis=-1)
        tolerance = 1e-10 * np.minimum(levels, 1 - levels) + 1e-15 * levels
        found, left = np.array(values), self
        rows = np.ones(found.shape, dtype=bool)
        levels, tolerance = np.broadcast_to(levels, found.shape), np.broadcast_to(tolerance, found.shape)
        for _ in range(80):
            excess = left.cdf(values) - levels
            going = np.asarray((np.abs(excess) > tolerance) & (high - low > 1e-15 * np.abs(values)))
            if not going.any():
                break
            # Most values settle in a few steps, and only the others go on.
            values, excess, low, high, levels, tolerance = (
                np.asarray(each)[going] for each in (values, excess, low, high, levels, tolerance)
            )
            rows[rows.copy()], left = going.ravel(), left._of(going)
            low, high = np.where(excess < 0, values, low), np.where(excess > 0, values, high)
            step = values - excess / np.maximum(left.density(values), 1e-300)
            found[rows] = values = np.where((low < step) & (step < high), step, (low + high) / 2)
        return found

    def _of(self, rows: Mask) -> "ScalarMixture":
        """The mixtures of some of the values."""
        weights, centres, scales = (
            each if each.ndim == 1 else np.broadcast_to(each, (*rows.shape, each.shape[-1]))[rows]
            for each in (self.weights, self.centres, self.scales)
        )
        return ScalarMixture(weights, centres, scales, self.df)

    @property
    def mean(self) -> float:
        return float(self.weights @ self.centres)

    @property
    def sd(self) -> float:
        return math.sqrt(
            self.weights @ (self.scales**2 / (1 - 2 / self.df) + (self.centres - self.mean) ** 2)
        )

    def merged(self) -> "ScalarMixture":
        """Join components that are nearly alike. Mean and variance stay; quantiles move by under 1e-4 sd."""
        rung = np.round(np.log(self.scales) / _SCALE_STEP)
        place = np.round((self.centres - self.mean) / (_CENTRE_STEP * np.exp(_SCALE_STEP * rung)))
        cell = np.unique(rung + 1j * place, return_inverse=True)[1]
        weights = np.bincount(cell, self.weights).astype(float)
        centres = np.bincount(cell, self.weights * self.centres) / weights
        squares = self.scales**2 + (1 - 2 / self.df) * (self.centres - centres[cell]) ** 2
        return ScalarMixture(
            weights, centres, np.sqrt(np.bincount(cell, self.weights * squares) / weights), self.df
        )

    def summarise(self) -> Marginal:
        from scipy.interpolate import CubicHermiteSpline

        first, q025, q16, median, q84, q975, last = map(
            float, self.quantile([0.001, 0.025, 0.16, 0.5, 0.84, 0.975, 0.999])
        )
        knots, grid = np.linspace(first, last, 161), np.linspace(first, last, 40001)
        spline = CubicHermiteSpline(knots, self.cdf(knots), self.density(knots))
        below = np.maximum.accumulate(spline(grid))

        def shortest(level: float) -> Interval:
            starts = np.linspace(0.001, 0.999 - level, 4001)
            left, right = np.interp(starts, below, grid), np.interp(starts + level, below, grid)
            best = np.argmin(right - left)
            return float(left[best]), float(right[best])

        mode = float(grid[np.argmax(spline(grid, 1))])
        return Marginal(
            self.mean, self.sd, median, mode, shortest(0.68), shortest(0.90), (q16, q84), (q025, q975)
        )
