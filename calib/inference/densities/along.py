"""Samples of a point on a curve, such as a star's mass and radius, as a likelihood of the curve."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices, Points
from calib.core.files import content_hash
from calib.inference.densities.external import ExternalLikelihood

_CELLS, _MOST_CELLS, _MARGIN = 80, 400, 0.15
"""The cells across the samples' x if y is not correlated with it, the most that there are, and how far they reach
beyond the samples, in their span."""
_HEIGHTS, _REACH = 1201, 6.0
"""The density is tabulated at so many y, spaced as a sinh out to 400 standard deviations."""
_NOTHING, _BATCH = -1e30, 2000


class _Curve(Protocol):
    @property
    def parameters(self) -> tuple[str, ...]: ...

    def values(self, points: Points) -> Array: ...


@dataclass(frozen=True, eq=False)
class GriddedCurve:
    """A curve that is known at the rising `x`. It is straight between them, and ends halfway to one without a value."""

    name: str
    x: Array
    source: _Curve
    columns: Indices
    """The place of each x among the source's."""
    fingerprint: str = ""

    def at_grid(self, points: Points) -> Array:
        return self.source.values(points)[:, self.columns]

    def between(self, values: Array, x: Array) -> Array:
        """From `values` at the grid to those at `x`, which is shaped (m,) or (points, m)."""
        left = (np.searchsorted(self.x, x) - 1).clip(0, len(self.x) - 2)
        share = (x - self.x[left]) / np.diff(self.x)[left]
        # The last piece goes on as the one before it does.
        padded = np.pad(values, ((0, 0), (1, 1)), constant_values=np.nan)
        slopes = np.diff(padded, axis=1) / np.r_[1, np.diff(self.x), 1]
        rising = np.nan_to_num(np.where(np.isnan(slopes[:, 1:]), slopes[:, :-1], slopes[:, 1:]))
        falling = np.nan_to_num(np.where(np.isnan(slopes[:, :-1]), slopes[:, 1:], slopes[:, :-1]))
        nearest = np.atleast_2d(left + (share > 0.5))
        step = np.where((share < 0) | (share > 1), np.nan, x - self.x[nearest])
        start, up, down = (np.take_along_axis(part, nearest, axis=1) for part in (values, rising, falling))
        return np.asarray(start + step * np.where(step > 0, up, down))


@dataclass(frozen=True, eq=False, kw_only=True)
class AlongLikelihood(ExternalLikelihood):
    """The density of (x, y) on the `curve`, averaged over an x that is uniform where the curve has a value."""

    curve: GriddedCurve

    @property
    def compared(self) -> tuple[str, ...]:
        return self.density.names[1:]

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.curve.source.parameters

    @property
    def fingerprint(self) -> str:
        return content_hash(self.content, self.curve.fingerprint, self.curve.x)

    def coarser(self, start: int) -> "AlongLikelihood":
        """The same with every second inner x of the curve, from `start`."""
        curve = self.curve
        kept = np.unique(np.r_[0, start : len(curve.x) : 2, len(curve.x) - 1])
        return replace(self, curve=replace(curve, x=curve.x[kept], columns=curve.columns[kept]))

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """Centres and widths for the midpoint rule. No cell holds a corner or an end of the curve."""
        x, (low, high), covariance = self.curve.x, self.theirs.ranges[:, 0], self.moments[1]
        thinness = np.sqrt(max(np.linalg.det(covariance) / np.prod(np.diag(covariance)), 1e-12))
        margin, count = _MARGIN * (high - low), int(min(_CELLS / thinness, _MOST_CELLS))
        fine = np.r_[
            np.linspace(low - margin, high + margin, count), self.density.priors[self.density.names[0]].bounds
        ]
        edges = np.unique(np.r_[x, (x[1:] + x[:-1]) / 2, fine.clip(x[0], x[-1])])
        return (edges[1:] + edges[:-1]) / 2, np.diff(edges)

    @cached_property
    def _table(self) -> tuple[float, float, Array]:
        """The centre and scale of y, and the logarithm of each cell's mass at each height."""
        (x, widths), (mean, covariance) = self._cells, self.moments
        scale = 2 * float(np.sqrt(covariance[1, 1]))
        y = mean[1] + scale * np.sinh(np.linspace(-_REACH, _REACH, _HEIGHTS))
        logs = self.theirs.log_density(np.column_stack([x.repeat(_HEIGHTS), np.tile(y, len(x))]))
        return float(mean[1]), scale, np.maximum(logs + np.log(widths).repeat(_HEIGHTS), _NOTHING)

    def _masses(self, points: Points) -> Iterator[tuple[Array, Array]]:
        """In batches of points, the curve in each cell and the logarithm of that cell's part of the integral."""
        (x, _), (centre, scale, table), values = self._cells, self._table, self.curve.at_grid(points)
        for batch in np.split(values, range(_BATCH, len(values), _BATCH)):
            y = self.curve.between(batch, x)
            height = (np.arcsinh((np.nan_to_num(y) - centre) / scale) / _REACH + 1) / 2 * (_HEIGHTS - 1)
            below = height.clip(0, _HEIGHTS - 2).astype(int)
            share, rows = (height - below).clip(0, 1), below + _HEIGHTS * np.arange(len(x))
            yield y, np.where(np.isnan(y), _NOTHING, table[rows] * (1 - share) + table[rows + 1] * share)

    def log_likelihood(self, points: Points) -> Array:
        """Minus infinity where the curve has no value, or passes only beyond a hard edge of the samples."""
        parts = []
        for y, logs in self._masses(points):
            top, length = logs.max(axis=1), np.isfinite(y) @ self._cells[1]
            mean = np.exp(logs - top[:, None]).sum(axis=1) / np.maximum(length, 1e-300)
            parts.append(np.where(top > 1e-15 * _NOTHING, top + np.log(mean), -np.inf))
        return np.concatenate(parts)

    def places(self, points: Points, rng: np.random.Generator) -> tuple[Array, Array]:
        """The hidden x is drawn, given the point."""
        parts = []
        for y, logs in self._masses(points):
            cells = (special.softmax(logs, axis=1).cumsum(axis=1)[:, :-1] < rng.random((len(y), 1))).sum(
                axis=1
            )
            parts.append(np.column_stack([self._cells[0][cells], y[np.arange(len(y)), cells]]))
        return (values := np.vstack(parts)), np.zeros(values.shape)

    def differences(self, points: Points, repeats: int, rng: np.random.Generator) -> Array:
        """Of y, at the x of each draw."""
        values, draws = self.curve.at_grid(points), self.theirs.draws
        draws = draws[(draws[:, 0] >= self.curve.x[0]) & (draws[:, 0] <= self.curve.x[-1])]
        x, y = rng.choice(draws, (repeats, len(values))).T
        return np.asarray(y - self.curve.between(values, x)).T[:, :, None]
