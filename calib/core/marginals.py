"""Summaries of draws: densities in one and two dimensions, modes and intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from calib.core.arrays import Array

Interval = tuple[float, float]
_BINS = 1024
_VALLEY = 4
"""How many times below its median on either side the density must dip between separate modes. Two equal
normal modes then lie over four sds apart."""
_FINEST_CELL, _DRAWS_A_CELL = 0.0025, 15
"""The least share, and the fewest effective draws, in the cells of equal probability from which a density is
read, so that noise makes no valley."""


@dataclass(frozen=True)
class Marginal:
    mean: float
    sd: float
    median: float
    mode: float
    hpd68: Interval
    hpd90: Interval
    central68: Interval
    central95: Interval
    weight: float = 1.0
    """The probability that it stands for: less than one for a mode."""
    modes: tuple["Marginal", ...] = ()
    """The summary of each separate mode, in rising order, if there are several. Intervals of the whole then
    span a gap, and are not to be quoted."""

    @property
    def parts(self) -> tuple["Marginal", ...]:
        """What to quote: each mode, or else the whole."""
        return self.modes or (self,)

    def summary(self) -> dict[str, Any]:
        """The entry in summary.json. Where there are separate modes, only they have intervals."""
        numbers = {name: value for name, value in vars(self).items() if name not in ("weight", "modes")}
        if not self.modes:
            return numbers
        modes = [{"weight": mode.weight} | mode.summary() for mode in self.modes]
        return {name: None if np.ndim(value) else value for name, value in numbers.items()} | {"modes": modes}

    def flat(self) -> dict[str, float]:
        """The summary as one row, with each interval as NAME_low and NAME_high: NaN where there are separate modes."""
        numbers: dict[str, float] = {}
        for name, value in replace(self, modes=()).summary().items():
            if np.ndim(value):
                numbers[f"{name}_low"], numbers[f"{name}_high"] = (np.nan, np.nan) if self.modes else value
            else:
                numbers[name] = value
        return numbers


def density(draws: Array, low: float, high: float, ess: float = np.nan) -> tuple[Array, Array]:
    """A grid and a kernel estimate on it that keeps its height and slope at the bounds."""
    first, lower, upper, last = np.quantile(draws, [0.0005, 0.25, 0.75, 0.9995])
    spread = min(float(np.std(draws)), (upper - lower) / 1.349) or float(np.std(draws))
    if not (spread > 0 and last - first > 1e-12 * abs(last)):
        return np.array([first, last]), np.ones(2)
    count = min(ess, len(draws)) if ess > 1 else len(draws)
    # This power of the count suits the slope of a density, and so its mode.
    width = 0.9 * spread * count ** (-1 / 7)
    # A far tail must not leave the bulk with only a few bins.
    first, last = max(first, lower - 40 * spread), min(last, upper + 40 * spread)
    grid = np.linspace(max(low, first - 4 * width), min(high, last + 4 * width), _BINS)
    step = grid[1] - grid[0]
    counts = np.histogram(draws, _BINS, (grid[0] - step / 2, grid[-1] + step / 2))[0] / (len(draws) * step)
    cells = np.ones(_BINS)
    cells[[0, -1]] = 0.5

    # A local linear fit removes the dip that a plain kernel makes at an edge.
    width = max(width / step, 1.0)
    offsets = np.arange(-int(4 * width), int(4 * width) + 1) / width
    kernel = np.exp(-0.5 * offsets**2)
    m0, m1, m2 = (ndimage.correlate1d(cells, kernel * offsets**n, mode="constant") for n in range(3))
    s0, s1 = (ndimage.correlate1d(counts, kernel * offsets**n, mode="constant") for n in range(2))
    return grid, np.maximum((m2 * s0 - m1 * s1) / (m0 * m2 - m1**2), 0)


def shortest_interval(ordered: Array, level: float, low: float = -np.inf, high: float = np.inf) -> Interval:
    """The shortest single interval that holds `level` of the sorted draws."""
    inside = min(int(np.ceil(level * len(ordered))), len(ordered))
    lengths = ordered[inside - 1 :] - ordered[: len(ordered) - inside + 1]
    # The length is flat near its minimum, so the raw minimum wanders; smoothing steadies it.
    smoothed = np.convolve(
        np.pad(lengths, len(lengths) // 8, mode="reflect", reflect_type="odd"),
        np.ones(2 * (len(lengths) // 8) + 1),
        mode="valid",
    )
    start = int(np.argmin(smoothed))
    if lengths[start] > 1.02 * lengths.min():
        start = int(np.argmin(lengths))
    left, right = float(ordered[start]), float(ordered[start + inside - 1])
    near = 0.01 * (right - left)
    return low if left - low <= near else left, high if high - right <= near else right


def valleys(ordered: Array, ess: float = np.nan) -> list[float]:
    """Where the sorted draws part into separate modes. Without an `ess`, one draw in twenty counts."""
    effective = min(ess, len(ordered)) if ess > 1 else len(ordered) / 20
    cells = int(min(1 / _FINEST_CELL, effective / _DRAWS_A_CELL))
    if cells < 3:
        return []
    edges = np.linspace(0, len(ordered) - 1, cells + 1).astype(int)
    widths = np.diff(ordered[edges])
    # A value that many draws share, as of a flag or a count, is no mode.
    spread = np.where(widths > 0, widths, np.inf)
    least = np.maximum(np.minimum.accumulate(spread)[:-2], np.minimum.accumulate(spread[::-1])[-3::-1])
    candidates = 1 + np.flatnonzero(widths[1:-1] > _VALLEY * least)
    cuts = [0, cells]
    for cell in candidates[np.argsort(-widths[candidates], kind="stable")]:
        place = int(np.searchsorted(cuts, cell))
        sides = spread[cuts[place - 1] + (place > 1) : cell], spread[cell + 1 : cuts[place]]
        parts = (
            ordered[edges[cuts[place - 1]] : edges[cell] + 1],
            ordered[edges[cell + 1] : edges[cuts[place]] + 1],
        )
        deep = all(len(side) and widths[cell] > _VALLEY * np.median(side) for side in sides)
        if deep and min(map(_distinct, parts)) >= _DRAWS_A_CELL / 2:
            cuts.insert(place, int(cell))
    found = []
    for cell in cuts[1:-1]:
        inside = ordered[edges[cell] : edges[cell + 1] + 1]
        widest = int(np.argmax(np.diff(inside)))
        found.append(float(inside[widest : widest + 2].mean()))
    return found


def _distinct(draws: Array) -> float:
    """The effective number of different draws. The copies of a few heavy ones in a tail are no mode."""
    copies = np.unique(draws, return_counts=True)[1]
    return float(len(draws) ** 2 / (copies @ copies))


def summarise(draws: Array, low: float = -np.inf, high: float = np.inf, ess: float = np.nan) -> Marginal:
    ordered = np.sort(draws)
    whole = summarise_mode(ordered, len(ordered), low, high, ess)
    if not (cuts := valleys(ordered, ess)):
        return whole
    parts = np.split(ordered, np.searchsorted(ordered, cuts))
    return replace(whole, modes=tuple(summarise_mode(part, len(ordered), low, high, ess) for part in parts))


def summarise_mode(draws: Array, total: int, low: float, high: float, ess: float) -> Marginal:
    """The summary of some of `total` draws that are worth `ess`, taken as one mode."""
    ordered, weight = np.sort(draws), len(draws) / total
    grid, heights = density(ordered, low, high, weight * ess)
    q025, q16, median, q84, q975 = map(float, np.quantile(ordered, [0.025, 0.16, 0.5, 0.84, 0.975]))
    return Marginal(
        mean=float(ordered.mean()),
        sd=float(ordered.std(ddof=1)),
        median=median,
        mode=float(grid[np.argmax(heights)]),
        hpd68=shortest_interval(ordered, 0.68, low, high),
        hpd90=shortest_interval(ordered, 0.90, low, high),
        central68=(q16, q84),
        central95=(q025, q975),
        weight=weight,
    )


@dataclass(frozen=True)
class JointDensity:
    """Heights, up to a factor, on a grid that is sheared along the correlation."""

    x: Array
    y: Array
    heights: Array
    shares: Array
    """The share of the draws in each cell. Smoothing widens the heights, so levels are set from these."""

    def heights_holding(self, shares: Sequence[float]) -> list[float]:
        """The contour heights that enclose each of these falling shares of the draws."""
        order = np.argsort(-self.heights.ravel())
        enclosed = np.cumsum(self.shares.ravel()[order])
        heights = self.heights.ravel()[order][np.searchsorted(enclosed, np.minimum(shares, enclosed[-1]))]
        return [float(height * (1 + 1e-9 * index)) for index, height in enumerate(heights)]


def joint_density(x: Array, y: Array, bounds: Sequence[Interval], cells: int = 56) -> JointDensity | None:
    """The density of two quantities; None if the draws lie on a line, and so have none."""
    if not (np.ptp(x) > 0 and np.ptp(y) > 0):
        return None
    # Smoothing across a thin ridge would fatten it, so a strong correlation is taken out first.
    correlation = np.corrcoef(x, y)[0, 1]
    slope = correlation * y.std() / x.std() if abs(correlation) > 0.8 else 0.0
    across = y - slope * x
    limits = (bounds[0], (-np.inf, np.inf) if slope else bounds[1])
    ranges = []
    for values, (low, high) in zip((x, across), limits, strict=True):
        first, last = np.quantile(values, [0.002, 0.998])
        ranges.append((max(low, first - 0.2 * (last - first)), min(high, last + 0.2 * (last - first))))
    if min(np.ptp(ranges, axis=1) / [x.std(), y.std()]) < 1e-9:
        return None
    counts = np.histogram2d(x, across, cells, ranges)[0]
    # Cell centres, with the outer ones moved to the edge so that a contour reaches a bound.
    steps = np.r_[0, np.arange(1.5, cells - 1), cells] / cells
    grid_x, grid_across = np.meshgrid(*(low + (high - low) * steps for low, high in ranges), indexing="ij")
    grid_y = grid_across + slope * grid_x
    inside = (grid_y >= bounds[1][0]) & (grid_y <= bounds[1][1])
    smooth, reach = (ndimage.gaussian_filter(grid, 1.8) for grid in (counts, inside.astype(float)))
    return JointDensity(grid_x, grid_y, inside * smooth / np.maximum(reach, 0.25), counts / len(x))
