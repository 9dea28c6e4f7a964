"""Draws from the prior, and the search for every peak that they lead to."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Indices, Points, as_matrix, point_count, positions
from calib.core.errors import InputError
from calib.core.parameters import Parameters
from calib.inference.normal_mixture import NormalMixture
from calib.inference.sampling.effort import Effort
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.search.peaks import NEGLIGIBLE, Peaks
from calib.inference.sampling.search.resolution import difference_step
from calib.inference.sampling.target import Examples, Sample, Target

_MOST_PEAKS, _MOST_HALVINGS = 24, 12
_MOST_CLIMBS, _ENOUGH_ARRIVALS = 96, 4
_WIDEST = 2.0
"""The greatest width of a peak, in coordinates where the prior's width is about one."""
_ODD = 0.05


@dataclass(frozen=True)
class Survey:
    """What a sampler starts from."""

    sample: Sample
    """The draws from the prior that the likelihood allows, and then any other points that are known to be worth a look."""
    drawn: int
    """The number of draws that the prior allows, whatever their likelihood."""
    guess: Array
    """Any draws of a posterior that may be like this one."""
    examples: Examples | None = None
    """Some of the points, from which a stand-in can learn."""


def survey(
    target: Target, effort: Effort, least: int, known: Array, guess: Array, rng: np.random.Generator
) -> Survey:
    """Draw from the prior, until `least` of the points have a finite likelihood, and add the `known` points.

    Cuts leave no slope to climb, so under them it goes on towards `effort.allowed` such points.
    """
    # A stream for each parameter, so that fits with more parameters or fewer draws share their points.
    streams, samples, examples = rng.spawn(target.size), list[Sample](), list[Examples]()
    drawn = in_prior = 0

    def add(values: Array, taught: int) -> Sample:
        examples.append(target.examples(values[:taught]))
        sample = Sample.join([examples[-1].sample, target.evaluate(values[taught:])])
        samples.append(sample.allowed)
        return sample

    while (
        (found := sum(map(len, samples))) < least
        or not drawn
        or (found < effort.allowed and drawn < effort.most_drawn)
    ):
        if found < least and drawn >= max(min(4 * effort.most_drawn, 1_000_000), effort.survey):
            raise InputError(
                f"the likelihood is zero at {f'all but {found}' if found else 'all'} of {drawn:,} draws "
                "from the prior, so sampling cannot start",
                remedy="Narrow the priors to the allowed region, or check where the model gives infinity.",
            )
        unit = np.column_stack([stream.random(max(effort.survey, least, drawn // 2)) for stream in streams])
        sample = add(target.parameters.from_unit(unit), 0 if drawn else effort.examples)
        drawn, in_prior = drawn + len(unit), in_prior + int(np.isfinite(sample.log_prior).sum())
    add(known, effort.examples)
    return Survey(Sample.join(samples), in_prior, guess, Examples.join(examples))


def completed(points: Points, parameters: Parameters, rng: np.random.Generator) -> Array:
    """The points as a matrix. A value that they lack, or that lies outside its prior, is drawn from that."""
    known = [name for name in parameters.names if name in points]
    if len(known) < len(parameters.names):
        values = parameters.draw(point_count(points) if known else 0, rng)
    else:
        values = as_matrix(points, known).copy()
    for name, column in zip(known, positions(known, parameters.names), strict=True):
        prior, given = parameters.priors[name], np.asarray(points[name])
        values[:, column], outside = given, (given <= prior.bounds[0]) | (given >= prior.bounds[1])
        values[outside, column] = prior.from_unit(rng.random(outside.sum()))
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


def find_peaks(target: Target, start: Survey, climbers: int, probes: int, tops: Array) -> Peaks:
    """Climb from the `tops` and the leaders of separate basins, then from the draws that no peak so far accounts for.

    Finding the latter takes up to `probes` evaluations; without any, there is one round of `climbers`. Otherwise
    rounds go on while some peak that matters has seldom been reached, since others like it may have been missed.
    """
    coordinates, given = Reparametrisation.unbounded(target.parameters), target.evaluate(tops).allowed
    sample, leaders = Sample.join([given, start.sample]), np.empty(0, dtype=int)
    if climbers:
        leaders = len(given) + _basin_leaders(target.parameters, start.sample, _MOST_CLIMBS)
    rows, leaders, persistent = np.r_[: len(given), leaders[:climbers]], leaders[climbers:], probes > 0
    if len(rows):
        coordinates = replace(coordinates, step=difference_step(target, coordinates, sample))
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

    masses, size = np.array([peak.log_mass for peak in peaks]), target.size
    kept = masses >= np.logaddexp.reduce(masses) + 2 * NEGLIGIBLE
    means = np.reshape([peak.latent for peak in peaks], (-1, size))
    factors = np.reshape([peak.factor for peak in peaks], (-1, size, size))
    weights = np.exp(masses[kept] - masses.max(initial=-np.inf))
    normals = NormalMixture(masses, means, factors).take(kept, weights)
    highest = Sample.join([sample[:0], *(peak.top for peak in peaks)])
    return Peaks(target.parameters.names, coordinates, highest[kept], normals, masses[kept], start.drawn)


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
    straight, step = coordinates.straight, 0.01
    here, there = straight.to_latent(points.values), straight.to_latent(top.values)
    nearer = here + step * (there - here)
    base = straight.log_density(points, here)
    rise = straight.log_density(target.evaluate(straight.from_latent(nearer)), nearer) - base
    whole = straight.log_density(top, there) - base
    # The one spares points that are about as high as the peak, where the ratio means nothing.
    return np.asarray(np.abs(rise / (step * (2 - step)) - whole) / (np.abs(whole) + 1))


def _basin_leaders(parameters: Parameters, sample: Sample, count: int) -> Indices:
    """The points furthest from any higher point (Preuss's nearest-better rule), which lead separate basins."""
    order = np.argsort(-sample.log_likelihood, kind="stable")[:4096]
    pairs = zip(parameters.priors.values(), sample.values[order].T, strict=True)
    points = np.column_stack([prior.to_unit(column) for prior, column in pairs]).astype(np.float32)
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
    """Climb from all points in one batch. Steps start short, so that each stays in its basin.

    BFGS learns the curvature as it goes. Where differences of residuals give it outright, that takes far fewer calls.
    """
    latent = coordinates.to_latent(start.values)
    count, size = latent.shape
    tops, heights = start.table.copy(), coordinates.log_density(start, latent)
    squares, reach = target.sum_of_squares and not target.has_gradients, np.full(count, 0.1)
    if squares:
        _, slopes, inverses = coordinates.with_covariance(target, latent)
    else:
        slopes, inverses = coordinates.with_gradient(target, latent)[1], np.tile(np.eye(size), (count, 1, 1))
    rows, quiet = np.arange(count), np.zeros(count, dtype=int)
    for _ in range(60 + 10 * size):
        steps = np.einsum("pij,pj->pi", inverses[rows], slopes[rows])
        promise, lengths = (steps * slopes[rows]).sum(axis=1), np.linalg.norm(steps, axis=1)
        quiet[rows] = np.where(promise < 0.01, quiet[rows] + 1, 0)
        going = (quiet[rows] < (1 if squares else 2)) & (reach[rows] > 1e-9) & (lengths > 0)
        if not going.any():
            break
        rows, steps, lengths = rows[going], steps[going], lengths[going]
        taken = np.minimum(lengths, reach[rows])
        steps *= (taken / lengths)[:, None]
        there = latent[rows] + steps
        sample, slope, *given = (coordinates.with_covariance if squares else coordinates.with_gradient)(
            target, there
        )
        height = coordinates.log_density(sample, there)
        better = height > heights[rows]
        if squares:
            inverses[rows[better]] = given[0][better]
        else:
            # A step that failed still tells of the curvature.
            inverses[rows] = _bfgs(
                inverses[rows], steps, (slopes[rows] - slope) * np.isfinite(height)[:, None]
            )
        reach[rows] = np.where(better, np.clip(2.5 * taken, reach[rows], 1.0), taken / 3)
        moved = rows[better]
        latent[moved] += steps[better]
        tops[moved], heights[moved], slopes[moved] = sample.table[better], height[better], slope[better]
    return _Ends(Sample(tops), latent, heights, inverses)


def _bfgs(inverses: Array, steps: Array, changes: Array) -> Array:
    with np.errstate(all="ignore"):
        curvature = (steps * changes).sum(axis=1)[:, None, None]
        turn = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None, :] / curvature
        updated = turn @ inverses @ turn.mT + steps[:, :, None] * steps[:, None, :] / curvature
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
