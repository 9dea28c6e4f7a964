"""Draws from the prior, and the search for every peak that they lead to."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Indices, Points, as_matrix, positions
from calib.core.errors import InputError
from calib.core.parameters import Parameters
from calib.inference.diagnostics import log_sum_exp, normalised
from calib.inference.sampling.proposals.mixtures import NormalMixture
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.search.peaks import NEGLIGIBLE, Peaks
from calib.inference.sampling.search.resolution import difference_step
from calib.inference.sampling.target import Examples, Sample, Target

CLIMBERS = 24
_MOST_PEAKS, _MOST_HALVINGS = 24, 12
_MOST_CLIMBS, _ENOUGH_ARRIVALS = 96, 4
_WIDEST = 2.0
"""The greatest width of a peak, in coordinates where the prior's width is about one."""
_ODD = 0.05


@dataclass(frozen=True)
class Survey:
    """The draws from the prior that the likelihood allows."""

    sample: Sample
    unit: Array
    """The points of the unit cube that they came from."""
    drawn: int
    """The number of draws that the prior allows, whatever their likelihood."""
    examples: Examples | None = None


def survey(
    target: Target,
    count: int,
    least: int,
    ample: int,
    limit: int,
    rng: np.random.Generator,
    for_training: int = 0,
) -> Survey:
    """Draw `count` points, and more until `least` of them have a finite likelihood.

    Cuts leave no slope to climb, so under them it goes on towards `ample` such points, within a quarter of `limit`.
    The first `for_training` points are kept as examples for a stand-in.
    """
    samples: list[Sample] = []
    units, drawn, in_prior, examples = [], 0, 0, None
    while (found := sum(map(len, samples))) < least or not drawn or (found < ample and 4 * drawn < limit):
        if found < least and drawn >= max(min(limit, 1_000_000), count):
            raise InputError(
                f"the likelihood is zero at {f'all but {found}' if found else 'all'} of {drawn:,} draws "
                "from the prior, so sampling cannot start",
                remedy="Narrow the priors to the allowed region, or check where the model gives infinity.",
            )
        if for_training and not drawn:
            # A stream for each parameter, so that fits with more parameters or fewer draws share their points.
            unit = np.column_stack([stream.random(count) for stream in rng.spawn(target.size)])
            values = target.parameters.from_unit(unit)
            sample, examples = target.with_examples(values[:for_training])
            sample = Sample.join([sample, target.evaluate(values[for_training:])])
        else:
            unit = rng.random((max(count, drawn // 2), target.size))
            sample = target.evaluate(target.parameters.from_unit(unit))
        allowed = np.isfinite(sample.log_likelihood)
        samples.append(sample[allowed])
        units.append(unit[allowed])
        drawn += len(unit)
        in_prior += int(np.isfinite(sample.log_prior).sum())
    for points in target.likelihood.landmarks(target.parameters):
        sample = target.evaluate(completed(points, target.parameters, rng))
        samples.append(sample := sample[np.isfinite(sample.log_likelihood)])
        pairs = zip(target.parameters.priors.values(), sample.values.T, strict=True)
        units.append(np.column_stack([prior.to_unit(column) for prior, column in pairs]))
    return Survey(Sample.join(samples), np.vstack(units), in_prior, examples)


def completed(points: Points, parameters: Parameters, rng: np.random.Generator) -> Array:
    """The points as a matrix, in which a parameter that they lack is drawn from its prior."""
    known = [name for name in parameters.names if name in points]
    if not known:
        return np.empty((0, len(parameters.names)))
    given = as_matrix(points, known)
    values = parameters.draw(len(given), rng)
    values[:, positions(known, parameters.names)] = given
    return values


class _Ends(NamedTuple):
    """Where climbers stopped."""

    tops: Sample
    latent: Array
    heights: Array
    covariances: Array


class _Peak(NamedTuple):
    top: Sample
    latent: Array
    factor: Array
    log_mass: float

    def squared_distances(self, latent: Array) -> Array:
        return np.asarray((np.linalg.solve(self.factor, (latent - self.latent).T) ** 2).sum(axis=0))


def find_peaks(target: Target, start: Survey, climbers: int, probes: int) -> Peaks:
    """Climb from the leaders of separate basins, then from the draws that no peak so far accounts for.

    Finding the latter takes up to `probes` evaluations; without any, there is one round of `climbers`. Otherwise
    rounds go on while some peak that matters has seldom been reached, since others like it may have been missed.
    """
    coordinates, sample = Reparametrisation.unbounded(target.parameters), start.sample
    coordinates = replace(coordinates, step=difference_step(target, coordinates, sample))
    leaders = _basin_leaders(start.unit, sample.log_likelihood, _MOST_CLIMBS)
    rows, leaders, persistent = leaders[:climbers], leaders[climbers:], probes > 0
    peaks: list[_Peak] = []
    oddness, probed, ends = np.full(len(sample), np.inf), 0, np.empty((0, target.size))
    while len(rows):
        found, known = _climb(target, coordinates, sample[rows]), len(peaks)
        peaks, ends = _with_new(target, coordinates, peaks, found), np.vstack([ends, found.latent])
        oddness[rows] = 0
        searching = len(peaks) > known and probes > 0
        unsure = persistent and len(ends) < _MOST_CLIMBS and len(peaks) < _MOST_PEAKS and _rare(peaks, ends)
        if not (searching or unsure):
            break
        while probed < len(peaks) and probes > 0 and len(rows := np.flatnonzero(oddness > _ODD)):
            oddness[rows] = np.fmin(
                oddness[rows], _oddness(target, coordinates, sample[rows], peaks[probed].top)
            )
            probed, probes = probed + 1, probes - len(rows)
        rows = np.argsort(-oddness, kind="stable")[: min(climbers, np.count_nonzero(oddness > _ODD))]
        if unsure:
            rows, leaders = np.union1d(rows, leaders[:climbers]), leaders[climbers:]

    least = log_sum_exp(np.array([peak.log_mass for peak in peaks])) + 2 * NEGLIGIBLE
    tops, means, factors, masses = zip(*(peak for peak in peaks if peak.log_mass >= least), strict=True)
    normals = NormalMixture(coordinates, normalised(np.array(masses)), np.array(means), np.array(factors))
    return Peaks(Sample.join(tops), normals, np.array(masses), start.drawn)


def _rare(peaks: list[_Peak], ends: Array) -> bool:
    """Whether few climbs have ended in the bulk of some peak that holds over 1% of the best one's mass."""
    least = max(peak.log_mass for peak in peaks) + NEGLIGIBLE / 2
    return any(
        peak.log_mass > least and (peak.squared_distances(ends) < 2 * ends.shape[1]).sum() < _ENOUGH_ARRIVALS
        for peak in peaks
    )


def _with_new(target: Target, coordinates: Reparametrisation, known: list[_Peak], ends: _Ends) -> list[_Peak]:
    """Add each end that stands apart from the known peaks and is high enough to matter."""
    peaks, most_volume = list(known), target.size * np.log(np.sqrt(2 * np.pi) * _WIDEST)
    for row in np.argsort(-ends.heights, kind="stable"):
        latent, height = ends.latent[row], ends.heights[row]
        if len(peaks) == _MOST_PEAKS or any(
            height + most_volume < peak.log_mass + NEGLIGIBLE for peak in peaks
        ):
            break
        if all(peak.squared_distances(latent) > 2 for peak in peaks):
            factor = _laplace(target, coordinates, latent, ends.covariances[row])
            log_mass = height + np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum()
            peaks.append(_Peak(ends.tops[row : row + 1], latent, factor, log_mass))
    return peaks


def _oddness(target: Target, coordinates: Reparametrisation, points: Sample, top: Sample) -> Array:
    """How far the slope towards a peak is from that of a parabola with its top there.

    A point in another basin stands out so even where it is no higher than its neighbours.
    """
    straight, step = coordinates.with_warped(np.zeros(target.size, dtype=bool)), 0.01
    here, there = straight.to_latent(points.values), straight.to_latent(top.values)
    nearer = here + step * (there - here)
    base = straight.log_density(points, here)
    rise = straight.log_density(target.evaluate(straight.from_latent(nearer)), nearer) - base
    whole = straight.log_density(top, there) - base
    # The one spares points that are about as high as the peak, where the ratio means nothing.
    return np.asarray(np.abs(rise / (step * (2 - step)) - whole) / (np.abs(whole) + 1))


def _basin_leaders(unit: Array, heights: Array, count: int) -> Indices:
    """The points furthest from any higher point (Preuss's nearest-better rule), which lead separate basins."""
    order = np.argsort(-heights, kind="stable")[:4096]
    points = unit[order].astype(np.float32)
    squares = (points**2).sum(axis=1)
    gaps = np.empty(len(points))
    for start in range(0, len(points), 128):
        block, end = points[start : start + 128], start + 128
        distances = (-2 * block) @ points[:end].T
        distances += squares[:end]
        distances[:, start:][np.triu_indices(len(block))] = np.inf
        gaps[start:end] = distances.min(axis=1) + squares[start:end]
    return order[np.argsort(-gaps, kind="stable")[:count]]


@np.errstate(over="ignore", invalid="ignore")
def _climb(target: Target, coordinates: Reparametrisation, start: Sample) -> _Ends:
    """BFGS from all points in one batch. Steps start short, so that each stays in its basin."""
    latent = coordinates.to_latent(start.values)
    count, size = latent.shape
    tops, heights = start.table.copy(), coordinates.log_density(start, latent)
    slopes = coordinates.with_gradient(target, latent)[1]
    inverses, reach = np.tile(np.eye(size), (count, 1, 1)), np.full(count, 0.1)
    rows, quiet = np.arange(count), np.zeros(count, dtype=int)
    for _ in range(60 + 10 * size):
        steps = np.einsum("pij,pj->pi", inverses[rows], slopes[rows])
        promise, lengths = (steps * slopes[rows]).sum(axis=1), np.linalg.norm(steps, axis=1)
        quiet[rows] = np.where(promise < 0.01, quiet[rows] + 1, 0)
        going = (quiet[rows] < 2) & (reach[rows] > 1e-9) & (lengths > 0)
        if not going.any():
            break
        rows, steps, lengths = rows[going], steps[going], lengths[going]
        taken = np.minimum(lengths, reach[rows])
        steps *= (taken / lengths)[:, None]
        sample, slope = coordinates.with_gradient(target, latent[rows] + steps)
        height = coordinates.log_density(sample, latent[rows] + steps)
        # A step that failed still tells of the curvature.
        inverses[rows] = _bfgs(inverses[rows], steps, (slopes[rows] - slope) * np.isfinite(height)[:, None])
        better = height > heights[rows]
        reach[rows] = np.where(better, np.clip(2.5 * taken, reach[rows], 1.0), taken / 3)
        moved = rows[better]
        latent[moved] += steps[better]
        tops[moved], heights[moved], slopes[moved] = sample.table[better], height[better], slope[better]
    return _Ends(Sample(tops), latent, heights, inverses)


def _bfgs(inverses: Array, steps: Array, changes: Array) -> Array:
    with np.errstate(all="ignore"):
        curvature = (steps * changes).sum(axis=1)[:, None, None]
        turn = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None, :] / curvature
        updated = (
            turn @ inverses @ turn.transpose(0, 2, 1) + steps[:, :, None] * steps[:, None, :] / curvature
        )
        sound = (curvature > 0) & (np.abs(updated).max(axis=(1, 2), keepdims=True) < 1e6)
    return np.where(sound, updated, inverses)


def _laplace(target: Target, coordinates: Reparametrisation, top: Array, covariance: Array) -> Array:
    """A Cholesky factor of the peak's covariance, from gradients half a standard deviation to each side."""
    variances, axes = np.linalg.eigh(covariance)
    axes = axes * np.sqrt(np.clip(variances, 1e-18, _WIDEST**2))
    for _ in range(4):
        slopes = coordinates.with_gradient(target, top + 0.5 * np.vstack([-axes.T, axes.T]))[1]
        curvature = (slopes[: len(top)] - slopes[len(top) :]) @ axes
        precisions, turn = np.linalg.eigh((curvature + curvature.T) / 2)
        directions, widths, _ = np.linalg.svd(axes @ turn / np.sqrt(np.clip(np.abs(precisions), 0.01, 1e6)))
        axes = directions * np.clip(widths, 1e-12, _WIDEST)
        if precisions[0] > 0.3 and precisions[-1] < 3:
            break
    for _ in range(_MOST_HALVINGS):
        # On an island between cuts, no curvature tells how small it is.
        around = target.evaluate(coordinates.from_latent(top + 0.5 * np.vstack([-axes.T, axes.T])))
        if np.isfinite(around.log_likelihood).any():
            break
        axes = axes / 2
    lower = np.linalg.qr(axes.T).R.T
    return np.asarray(lower * np.sign(np.diag(lower)))
