"""A smooth prior for one parameter, fitted to draws."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import optimize, special

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.core.posterior import Quantity
from calib.core.priors import Prior
from calib.core.scalar_mixture import ScalarMixture
from calib.inference.densities.dependence import best_size
from calib.inference.densities.ties import EDGE

_END_DRAWS, _TAPER = 50, 1.7
"""The draws in each of the two groups that test for a hard edge, and the largest ratio of their spans at one.
The last 50 draws span 1.0 ± 0.2 times as much as the 50 before them at a hard edge, and 4 in a normal tail."""
_CELLS = 12
_HEAVY = 4
"""How many times the mean weight the last draws must have for their end to be one of sampling."""


@dataclass(frozen=True)
class FittedPrior(Prior):
    """A mixture of t distributions for a parameter or its logarithm, cut at `low` and `high`."""

    weights: tuple[float, ...]
    centres: tuple[float, ...]
    scales: tuple[float, ...]
    df: float
    low: float = -math.inf
    high: float = math.inf
    logarithmic: bool = False
    sampled: tuple[float, float] = (-math.inf, math.inf)
    """The range of the draws. Beyond it the tails are an extrapolation."""
    measurements: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The measurements that the draws rest on, where they are known."""
    seen: tuple[float, float] = field(default=(-math.inf, math.inf), repr=False)
    """Where heavily weighted draws give out, if they do. That they are missing beyond says nothing of the density."""

    def __post_init__(self) -> None:
        if not (self.low < self.high and self.cut[1] > 0):
            raise InputError("low and high leave none of the posterior's mass")

    @classmethod
    def fit(
        cls, draws: Array, ess: float, quantity: Quantity, tilt: Prior | None = None, light: bool = False
    ) -> "FittedPrior":
        """The density of `draws` or, with a `tilt`, what that prior must be multiplied by to give it.

        Its tails are normal if they must be `light`.
        """
        # Edges at quantiles resolve the peaks, and evenly spaced ones the gaps between them.
        reach = -special.ndtri(min(3 / ess, 0.02))
        edges = np.quantile(draws, special.ndtr(np.linspace(-reach, reach, 48)))
        edges = np.union1d(edges, np.linspace(edges[0], edges[-1], 18)[1:-1])
        spans_decades = draws.min() >= 0 and edges[0] > 0 and edges[-1] > 30 * edges[0]
        low, high = _bound(draws, ess, quantity.low), -_bound(-draws, ess, -quantity.high)
        seen = _seen_from(draws, ess, quantity.low), -_seen_from(-draws, ess, -quantity.high)
        within = replace(quantity, low=max(low, seen[0]), high=min(high, seen[1]))
        fits = []
        for logarithmic in [False, True] if spans_decades else [False]:
            histogram = _Histogram(draws, edges, ess, within, logarithmic, tilt)
            fits.append(best_size(partial(histogram.fit, normal=light), range(1, 9)))
            if not light:
                # Tails are heavy only where the draws show it.
                fits.append(histogram.fit(len(fits[-1][1].weights), normal=True))
        best, sampled = min(fits, key=lambda fit: fit[0])[1], (float(draws.min()), float(draws.max()))
        low, high = (
            quantity.low if seen[0] > -math.inf else low,
            quantity.high if seen[1] < math.inf else high,
        )
        return replace(
            best, low=low, high=high, unit=quantity.unit, label=quantity.label, sampled=sampled, seen=seen
        )

    @property
    def bounds(self) -> tuple[float, float]:
        return max(self.low, 0.0) if self.logarithmic else self.low, self.high

    def on_axis(self, values: Array) -> Array:
        """The variable that the mixture describes."""
        return _on_axis(values, self.logarithmic)

    @cached_property
    def _mixture(self) -> ScalarMixture:
        return ScalarMixture(np.array(self.weights), np.array(self.centres), np.array(self.scales), self.df)

    @cached_property
    def cut(self) -> tuple[float, float]:
        """The start and span of the mixture's distribution function within the bounds."""
        start, end = self._mixture.cdf(self.on_axis(np.array(self.bounds)))
        return float(start), float(end - start)

    def from_unit(self, unit: Array) -> Array:
        start, span = self.cut
        values = self._mixture.quantile(np.maximum(start + span * unit, EDGE))
        return np.clip(np.exp(np.minimum(values, 700)) if self.logarithmic else values, *self.bounds)

    def to_unit(self, values: Array) -> Array:
        start, span = self.cut
        return np.clip((self._mixture.cdf(self.on_axis(values)) - start) / span, 0, 1)

    def log_density_inside(self, values: Array) -> Array:
        on_axis = self.on_axis(values)
        return self._mixture.log_density(on_axis) - math.log(self.cut[1]) - self.logarithmic * on_axis


def _bound(draws: Array, ess: float, declared: float) -> float:
    """The lower end: where the draws stop abruptly, if they do so short of the `declared` one."""
    count = int(len(draws) * min(_END_DRAWS / ess, 0.2))
    first, second, third = np.sort(draws)[[0, count, 2 * count]]
    spacing = (second - first) / _END_DRAWS
    if second - first > _TAPER * (third - second) or first - declared < 10 * spacing:
        return declared
    return float(max(first - spacing, 0.0) if first >= 0 else first - spacing)


def _seen_from(draws: Array, ess: float, declared: float) -> float:
    """The lowest draw, if the draws thin out towards it while their weights grow; or else minus infinity."""
    distinct, repeats = np.unique(draws, return_counts=True)
    heavy = repeats[: _END_DRAWS // 5].mean() > _HEAVY * repeats.mean()
    thin = _bound(distinct, max(ess, len(distinct) / _HEAVY), declared) == declared
    return float(distinct[0]) if heavy and thin and distinct[0] > declared else -math.inf


def _on_axis(values: Array, logarithmic: bool) -> Array:
    return np.log(np.maximum(values, np.finfo(float).tiny)) if logarithmic else values


@dataclass(frozen=True, eq=False)
class _Histogram:
    draws: Array
    edges: Array
    ess: float
    quantity: Quantity
    logarithmic: bool
    tilt: Prior | None

    def _cells(self, edges: Array, middle: float, width: float) -> tuple[Array, Array]:
        """Points in each bin between the standardised `edges`, and the logarithm of the tilt times their cell's width."""
        assert self.tilt
        span = edges[-2] - edges[1]
        ends = edges.clip(edges[1] - span / 2, edges[-2] + span / 2)
        centres = ends[:-1, None] + np.diff(ends)[:, None] * (np.arange(_CELLS) + 0.5) / _CELLS
        values = middle + width * centres
        with np.errstate(divide="ignore"):
            logs = self.tilt.log_density(np.exp(values) if self.logarithmic else values)
            return centres, logs + np.log(np.diff(ends))[:, None]

    def fit(self, size: int, normal: bool = False) -> tuple[float, FittedPrior]:
        """The mixture of `size` components nearest in Hellinger distance, and its information criterion."""
        low, high = self.quantity.low, self.quantity.high
        shares = np.bincount(np.searchsorted(self.edges, self.draws), minlength=len(self.edges) + 1)
        draws = _on_axis(self.draws, self.logarithmic)
        lower, middle, upper = np.quantile(draws, [0.16, 0.5, 0.84])
        width = (upper - lower) / 2 or float(draws.std())
        edges = (_on_axis(np.array([low, *self.edges, high]), self.logarithmic) - middle) / width

        cells = self._cells(edges, middle, width) if self.tilt else None

        def mixture(free: Array) -> ScalarMixture:
            logits, centres, log_scales = free[1:].reshape(3, size)
            df = math.inf if normal else 1 / free[0]
            return ScalarMixture(special.softmax(logits), centres, np.exp(log_scales), df)

        def misfit(free: Array) -> Array:
            if cells:
                masses = special.softmax(mixture(free).log_density(cells[0]) + cells[1]).sum(axis=1)
            else:
                masses = np.maximum(np.diff(mixture(free).cdf(edges)), 1e-300)
            return np.asarray(2 * (np.sqrt(masses / masses.sum()) - np.sqrt(shares / len(draws))))

        parts = np.array_split(np.sort(draws - middle) / width, size)
        spreads = np.array([np.ptp(np.quantile(part, [0.1, 0.9])) / 2 for part in parts])
        start = np.array([0.05, *np.zeros(size), *map(np.median, parts), *np.log(np.maximum(spreads, 1e-4))])
        # A likelihood may peak well beyond the samples, which a prior held back.
        room = 8 if self.tilt else 3
        least = np.array([1e-3, *np.repeat([-12, edges[1] - room, -12], size)])
        most = np.array([1.0, *np.repeat([12, edges[-2] + room, 5], size)])
        found = optimize.least_squares(
            misfit, np.clip(start, least, most), bounds=(least, most), ftol=1e-3, max_nfev=60
        )
        best = mixture(found.x)
        weights, centres, scales = (
            tuple(numbers.tolist())
            for numbers in (best.weights, middle + width * best.centres, width * best.scales)
        )
        prior = FittedPrior(weights, centres, scales, float(best.df), low, high, self.logarithmic)
        return 2 * found.cost * self.ess + (3 * size - normal) * math.log(self.ess), prior
