"""Integrating a region of the posterior afresh, to see whether the draws give it its share: a tail, or a peak."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask
from calib.core.posterior import Evidence
from calib.inference.diagnostics import normalised, weights_ess
from calib.inference.sampling.audit.tails import SHARE, Tail
from calib.inference.sampling.proposals.mixtures import Proposal, resample
from calib.inference.sampling.samplers.stage import Draws, Job
from calib.inference.sampling.search.peaks import NEGLIGIBLE
from calib.inference.sampling.target import Sample, Target

_MISSING_MASS, _MISSING_VARIANCE, _ERRORS = 0.0025, 0.02, 3
"""What a tail must be off by to be wrong: a share of the mass, which moves the end of a 95% interval by 0.05
sd, or of the variance, which moves the sd by 1%; and so many errors besides."""
_MISSING_PEAK, _PEAK_ERRORS = 0.005, 4
"""The same for a peak, of which there may be many."""
_PEAK_DRAWS = 256, 8192
"""The draws that weigh a peak, and those that must confirm an excess: few of them may land on a small island."""
_NORMAL_FOURTH_MOMENT = 0.37
"""The part of a unit normal's fourth moment that lies in one tail."""
_BLIND_SHARE = 0.2
"""The share of the exact evaluations that ignore a stand-in, and so go where it may be far too low."""
SHORTFALL = 2.0
"""The most by which a stand-in's logarithm may lie too low where it matters. Some of its draws then still get there."""
_RELIABLE_ESS = 100
"""The effective draws below which weights tend to sum too low, and so can show only that a tail is too light."""


class Integral(NamedTuple):
    """Fresh draws, whose mean weight is a region's share of the posterior."""

    draws: Sample
    log_weights: Array
    evidence: Evidence
    shortfall: float
    """How far the logarithm of a guide lies below the exact one at the heaviest draw."""

    @classmethod
    def of(
        cls,
        job: Job,
        cover: Proposal,
        inside: Callable[[Sample], Mask],
        count: int,
        evidence: Evidence,
        rng: np.random.Generator,
        guide: Target | None = None,
    ) -> "Integral":
        """By importance sampling from `cover`. A cheap `guide` chooses the few draws that get the exact likelihood."""
        draws, logs = cover.weighted(guide or job.target, count, rng)
        allowed = np.isfinite(logs)
        allowed[allowed] = inside(draws[allowed])
        logs = np.where(allowed, logs - evidence.log, -np.inf)
        shortfall = 0.0
        if guide and allowed.any():
            calls = job.effort.tail_calls
            chances = (1 - _BLIND_SHARE) * normalised(logs) + _BLIND_SHARE * allowed / allowed.sum()
            rows, copies = np.unique(resample(chances, calls, rng), return_counts=True)
            ratios = job.target.evaluate(draws.values[rows]).log_likelihood - draws.log_likelihood[rows]
            exact = logs[rows] + ratios + np.log(copies / (calls * chances[rows]))
            logs = np.full(count, -np.inf)
            logs[rows], shortfall = exact, float(ratios[exact.argmax()])
        return cls(draws, logs, evidence, shortfall)

    def mean(self, values: Array | float, seen: float) -> tuple[float, float]:
        """The integral of some values over the region, and its variance if it were no more than the draws have `seen`.

        One heavy weight raises the integral's own error as much as the integral, and so would excuse any excess.
        """
        terms = np.where(np.isfinite(self.log_weights), np.exp(np.minimum(self.log_weights, 100)) * values, 0)
        total = terms.mean()
        noise = terms.var() / len(terms) + (total * self.evidence.error) ** 2
        return total, noise * (seen / total if total > seen else 1) ** 2


class Weighing(NamedTuple):
    """A tail integrated afresh, against what the draws have in it."""

    mass: float
    seen: float
    sd_change: float
    """The share by which the parameter's sd would change with the fresh tail."""
    wrong: bool
    """Whether they differ by more than they would for a normal posterior with the draws' ESS."""
    by_chance: bool
    """Whether the tail is so heavy that as many independent draws could be as far off."""
    reliable: bool
    sd_error: float
    """The relative error that a tail as heavy as this leaves in the sd, at the draws' ESS."""


def weigh_tail(
    job: Job, outcome: Draws, tail: Tail, cover: Proposal, guide: Target | None, rng: np.random.Generator
) -> Weighing:
    reach, ess = tail.reach(outcome.chains).ravel(), outcome.ess.min()
    cut, mean, sd = np.quantile(reach, 1 - SHARE), reach.mean(), reach.std()
    count = int(np.clip(800 * job.target.size, 2000, 10_000)) * (2 if guide else 1)
    fresh = Integral.of(
        job, cover, lambda draws: tail.reach(draws) > cut, count, outcome.evidence, rng, guide
    )
    squares, seen = ((tail.reach(fresh.draws) - mean) / sd) ** 2, float((reach > cut).mean())
    seen_variance = np.mean((reach > cut) * ((reach - mean) / sd) ** 2)
    (mass, mass_noise), (variance, variance_noise) = fresh.mean(1, seen), fresh.mean(squares, seen_variance)
    variance, fourth_moment = variance - seen_variance, fresh.mean(squares**2, np.inf)[0]
    reliable = weights_ess(fresh.log_weights) >= _RELIABLE_ESS
    light = mass - seen > _MISSING_MASS + _ERRORS * np.sqrt(mass_noise + SHARE / ess)
    if guide and not reliable:
        # A stand-in has not learnt this tail. Uneven weights sum too low, so an excess counts without its error.
        light |= variance > 2 * _MISSING_VARIANCE or (fresh.shortfall > SHORTFALL and mass > seen)
    error = np.sqrt(variance_noise + _NORMAL_FOURTH_MOMENT / ess)
    off = (abs(variance) if reliable else variance) - _MISSING_VARIANCE - _ERRORS * error
    return Weighing(
        mass=mass,
        seen=seen,
        sd_change=float(np.sqrt(max(1 + variance, 0))) - 1,
        wrong=bool(light or off > 0),
        by_chance=bool(not light and off < _ERRORS * np.sqrt(fourth_moment / len(reach))),
        reliable=reliable,
        sd_error=float(np.sqrt(fourth_moment / ess) / 2),
    )


def in_peaks(job: Job, draws: Sample) -> Mask:
    """Which draws lie in the 90% ellipsoid of each peak, (peaks, draws)."""
    distances = job.peaks.normals.distances(job.coordinates.to_latent(draws.values))
    return np.asarray(distances < special.chdtri(job.target.size, 0.1))


def _in_peak(job: Job, index: int, draws: Sample) -> Mask:
    return np.asarray(in_peaks(job, draws)[index])


def undersampled_peak(job: Job, outcome: Draws, shares: Array, rng: np.random.Generator) -> str:
    """Name a peak whose ellipsoid, integrated afresh, holds more of the posterior than its share of the draws."""
    peaks, ess = job.peaks, min(outcome.ess.min(), outcome.chains.log_likelihood.size / 4)
    for index in np.flatnonzero(peaks.log_masses > outcome.evidence.log + NEGLIGIBLE).tolist():
        cover = Proposal.of(job.coordinates, peaks.normals.take(np.array([index]), np.ones(1)))
        for count in _PEAK_DRAWS:
            fresh = Integral.of(job, cover, partial(_in_peak, job, index), count, outcome.evidence, rng)
            mass, noise = fresh.mean(1, seen := shares[index])
            error = np.sqrt(noise + max(seen * (1 - seen), 1 / ess) / ess)
            if min(mass, 1) - seen <= _MISSING_PEAK + _PEAK_ERRORS * error:
                break
        else:
            where = ", ".join(map("{} = {:.4g}".format, peaks.names, peaks.tops.values[index]))
            return f"the mode at {where} has only {seen:.1%} of the draws, fewer than its mass calls for"
    return ""
