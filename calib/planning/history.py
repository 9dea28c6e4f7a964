"""History matching: the part of the parameters' box that the data rule out, whatever the prior within it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix
from calib.core.checks import Finding
from calib.core.errors import InputError
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior
from calib.core.priors import LogUniform, Prior, Uniform
from calib.fitting.calibration import Calibration

BINS = 16
_POINTS, _BATCH = 2**14, 1024
_MOST_MAPPED = 5
_POINTS_A_STEP = 5000
_QUICK_CELLS = 20_000
"""The most runs times observables of an emulator that is quick enough for four times the points."""
_TAIL = 1e-3
"""The quantile at which an unbounded prior's side of the box ends."""


@dataclass(frozen=True, eq=False)
class Map:
    """Two parameters' plane in cells (first, second), looking through all the others."""

    least: Array
    """The least implausibility found."""
    depth: Array
    """The share that is not ruled out."""


@dataclass(frozen=True, eq=False)
class HistoryMatch(Finding):
    cutoff: float
    points: int
    ruled_out: float
    """The share of the box that is ruled out, not counting what the prior forbids."""
    by_observable: Mapping[str, float]
    """The share that each observable rules out by itself."""
    sides: Mapping[str, Prior]
    """The sides of the box. Each is uniform in its parameter, or in the logarithm."""
    ranges: Mapping[str, tuple[float, float]]
    """The extent of the points found that are not ruled out; empty if there is none."""
    maps: Mapping[tuple[str, str], Map]
    """A map for pairs of the most constrained parameters. One parameter alone is paired with itself."""

    def summary(self) -> dict[str, Any]:
        return {"cutoff": self.cutoff, "ruled_out": self.ruled_out, "ranges": self.ranges}

    @property
    def sentence(self) -> str:
        if not self.ranges:
            return "The data rule out every point found: the model cannot match them within the errors."
        left = round((1 - self.ruled_out) * self.points)
        if left < 20:
            return f"The data rule out nearly all of the box: {left} of {self.points:,} evenly spread points are left."
        return f"The data rule out {self.ruled_out:.1%} of the box."


def implausibility(calibration: Calibration, points: Points) -> dict[str, Array]:
    """How far each fitted observable is from the data, in the errors of data, emulator and discrepancy.

    Args:
        calibration: The problem, from `Study.calibration`.
        points: The values of each parameter.

    Returns:
        For each observable, its distance at each point; infinite where the model gives no number.
    """
    found: dict[str, Array] = {}
    for term in calibration.fitted_terms:
        # A point where the model gives no number cannot have given the data.
        pulls = np.nan_to_num(np.abs(term.likelihood.pulls(points)), nan=np.inf)
        found |= dict(zip(map(term.qualified, term.data.observables), pulls.T, strict=True))
    return found


def default_cutoff(observables: int) -> float:
    """The cutoff: three for one observable. For more, Šidák's bound keeps the chance of ruling out the truth at 0.27%."""
    each = -np.expm1(np.log1p(-2 * special.ndtr(-3.0)) / observables)
    return float(-special.ndtri(each / 2))


def history_match(
    calibration: Calibration, posterior: Posterior | None = None, *, seed: int, cutoff: float | None = None
) -> HistoryMatch:
    """Find the part of the parameters' box that the data rule out.

    Args:
        calibration: The problem, from `Study.calibration`.
        posterior: Only helps to find a region too small for the box's points to hit.
        seed: Fixes the points.
        cutoff: The implausibility of any observable that rules a point out. By default 3 for one observable, and
            more for several.

    Returns:
        The share that is ruled out, the ranges that are left, and maps of pairs of parameters.
    """
    from scipy.stats import qmc

    if not (observables := sum(len(term.data) for term in calibration.terms)):
        raise InputError("history matching needs a model and data", remedy="Give [model] and [data].")
    cutoff = default_cutoff(observables) if cutoff is None else cutoff
    if not cutoff > 0:
        raise InputError(f"the cutoff must be above zero, not {cutoff:g}")
    rng = np.random.default_rng(seed)
    sides = {name: _side(prior) for name, prior in calibration.parameters.marginals.items()}
    box = _Box(calibration, Parameters(sides))
    cells = sum(term.surrogate.runs.outputs.size if term.surrogate else np.inf for term in calibration.terms)
    unit = qmc.Sobol(len(sides), rng=rng).random(4 * _POINTS if cells <= _QUICK_CELLS else _POINTS)
    unit = unit[calibration.parameters.allowed(box.sides.from_unit(unit))]
    if not len(unit):
        remedy = "Narrow the priors to the region that is allowed."
        raise InputError(
            "the prior forbids nearly all of its box, which history matching maps", remedy=remedy
        )
    each = box.implausibility(unit)
    worst = np.max(list(each.values()), axis=0)

    known = unit[:0] if posterior is None else box.to_unit(posterior, rng)
    found, scores = np.vstack([unit, known]), np.concatenate([worst, box.worst(known)])
    best = found[scores <= max(cutoff, np.sort(scores)[:101].max())]
    mapped = sorted(np.argsort(best.std(axis=0))[:_MOST_MAPPED].tolist())
    pairs = list(itertools.combinations(mapped, 2)) or [(0, 0)]
    found, scores = _search(box, found, scores, pairs, rng)

    left, names = box.sides.from_unit(found[scores <= cutoff]), list(sides)
    return HistoryMatch(
        cutoff,
        len(unit),
        float(np.mean(worst > cutoff)),
        {name: float(np.mean(values > cutoff)) for name, values in each.items()},
        sides,
        {name: (float(x.min()), float(x.max())) for name, x in zip(names, left.T, strict=True) if len(x)},
        {
            (names[pair[0]], names[pair[1]]): Map(
                _least(found, scores, pair), _depth(unit, worst <= cutoff, pair)
            )
            for pair in pairs
        },
    )


def _side(prior: Prior) -> Prior:
    low, high = np.where(
        np.isfinite(prior.bounds), prior.bounds, prior.from_unit(np.array([_TAIL, 1 - _TAIL]))
    )
    return prior if isinstance(prior, LogUniform) else Uniform(low, high, unit=prior.unit, label=prior.label)


@dataclass(frozen=True)
class _Box:
    calibration: Calibration
    sides: Parameters

    def implausibility(self, unit: Array) -> dict[str, Array]:
        batches = [
            implausibility(self.calibration, self.calibration.parameters.points(self.sides.from_unit(batch)))
            for batch in np.split(unit, range(_BATCH, len(unit), _BATCH))
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def worst(self, unit: Array) -> Array:
        """The largest implausibility; infinite where the prior forbids, and the model is not called there."""
        scores, allowed = (
            np.full(len(unit), np.inf),
            self.calibration.parameters.allowed(self.sides.from_unit(unit)),
        )
        if allowed.any():
            scores[allowed] = np.max(list(self.implausibility(unit[allowed]).values()), axis=0)
        return scores

    def to_unit(self, posterior: Posterior, rng: np.random.Generator) -> Array:
        draws = rng.permutation(as_matrix(posterior.points, self.sides.names))[:_BATCH]
        pairs = zip(draws.T, self.sides.priors.values(), strict=True)
        return np.column_stack([side.to_unit(column.clip(*side.bounds)) for column, side in pairs])


def _cells(unit: Array, pair: tuple[int, int]) -> Indices:
    first, second = np.minimum(unit[:, pair] * BINS, BINS - 1).astype(np.intp).T
    return np.asarray(first * BINS + second)


def _search(
    box: _Box, unit: Array, scores: Array, pairs: list[tuple[int, int]], rng: np.random.Generator
) -> tuple[Array, Array]:
    """More points, for evenly spread ones overstate the least implausibility.

    Each cell's best point keeps its place in the plane, and tries other coordinates near a neighbour's best.
    """
    for step in np.geomspace(0.3, 0.03, len(unit) // _POINTS_A_STEP + 3):
        order, tried = np.argsort(scores), []
        for pair in pairs:
            best = unit[order[np.unique(_cells(unit[order], pair), return_index=True)[1]]]
            neighbours = np.arange(len(best)) + rng.choice([0, 0, -1, 1, -BINS, BINS], len(best))
            moved = best[neighbours.clip(0, len(best) - 1)]
            moved += step * rng.normal(size=best.shape) * (rng.random(best.shape) < 0.5)
            moved[:, pair] = best[:, pair] + step / BINS * rng.normal(size=(len(best), 2))
            tried.append(moved.clip(0, 1))
        unit, scores = np.vstack([unit, *tried]), np.concatenate([scores, box.worst(np.vstack(tried))])
    return unit, scores


def _least(unit: Array, scores: Array, pair: tuple[int, int]) -> Array:
    least = np.full(BINS**2, np.inf)
    np.minimum.at(least, _cells(unit, pair), scores)
    return least.reshape(BINS, BINS)


def _depth(unit: Array, kept: Mask, pair: tuple[int, int]) -> Array:
    cells = _cells(unit, pair)
    counts = np.bincount(cells, minlength=BINS**2)
    return np.asarray(np.bincount(cells, kept, BINS**2) / np.maximum(counts, 1)).reshape(BINS, BINS)
