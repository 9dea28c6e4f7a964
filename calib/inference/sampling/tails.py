"""Weighing a posterior's tails afresh. R-hat and the ESS see only where the draws have been."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array
from calib.core.posterior import Evidence
from calib.inference.diagnostics import log_sum_exp, mean_ess, normalised, weights_ess
from calib.inference.sampling.proposals.mixtures import NormalMixture, Proposal, fit_quickly, resample
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers.moves import accept, crossover, differential
from calib.inference.sampling.target import Sample, Target

SHARE = 0.005
"""The share of the draws that counts as a tail."""
_MOST_TAILS, _BODY_COMPONENTS, _BODY_SHARE = 24, 20, 0.3
_FIRST_LEVEL, _KEPT, _MOST_LEVELS = 0.1, 0.3, 14
"""The share of the draws beyond the first cut, that of the particles beyond each next one, and the most cuts."""
_LAST_MASS, _LAST_VARIANCE = 5e-4, 0.01
"""The shares of the mass and of the variance beyond a cut, below both of which a tail has ended."""
_MISSING_MASS, _MISSING_VARIANCE, _ERRORS = 0.0025, 0.02, 3
"""What a tail must be off by to be wrong: a share of the mass, which moves the end of a 95% interval by 0.05
sd, or of the variance, which moves the sd by 1%; and so many errors besides."""
_NORMAL_VARIANCE, _NORMAL_FOURTH_MOMENT = 0.042, 0.37
"""The parts of a unit normal's moments that lie in one tail."""
_MOST_BATCHES = 6
_EASY, _PASSABLE = 0.25, 0.08
"""The effective draws for each evaluation at which a cover will do: for a tail that matters most, and for
others."""
_BLIND_SHARE = 0.2
_RELIABLE_ESS = 100
"""The effective draws below which weights tend to sum too low, and so can show only that a tail is too light."""


class Tail(NamedTuple):
    column: int
    sign: int
    """+1 for the upper tail, -1 for the lower."""

    def reach(self, sample: Sample) -> Array:
        return self.sign * sample.values[..., self.column]

    def describe(self, names: Sequence[str]) -> str:
        return f"the {'upper' if self.sign > 0 else 'lower'} tail of {names[self.column]}"


def ranked_tails(chains: Sample, enough: float = np.inf) -> list[Tail]:
    """The tail that holds most of its parameter's variance, then the others from the worst sampled on.

    After the first two, it leaves out those with an ESS of `enough`.
    """
    tails = [Tail(column, sign) for column in range(chains.values.shape[-1]) for sign in (-1, 1)]
    ess, variances = [], []
    for tail in tails:
        reach = tail.reach(chains)
        beyond = reach >= np.quantile(reach, 1 - SHARE)
        ess.append(mean_ess(beyond.astype(float)))
        variances.append(_variance_share(reach))
    ess[int(np.argmax(variances))] = -1
    order = enumerate(np.argsort(ess, kind="stable"))
    return [tails[index] for rank, index in order if rank < 2 or not ess[index] >= enough]


def follow(
    target: Target,
    coordinates: Reparametrisation,
    draws: Sample,
    log_evidence: float,
    tail: Tail,
    rng: np.random.Generator,
    *,
    thorough: bool,
) -> NormalMixture:
    """A mixture that covers the tail to its end, by subset simulation (Au and Beck, Probab. Eng. Mech. 16, 263).

    Particles move within the posterior beyond a cut, and the cut then moves outwards past most of them. The
    moves are fitted anew at each cut, so they keep up with a neck that narrows or a ridge that bends.
    """
    batch, reach = _batch(target.size), tail.reach(draws)
    # A tail that holds much of its parameter's variance is worth more particles, should it prove hard to fit.
    batches = int(np.clip(_variance_share(reach) / _NORMAL_VARIANCE, 1, _MOST_BATCHES)) if thorough else 1
    particles, count, kept, levels = draws, batch, _FIRST_LEVEL, []
    for _ in range(_MOST_LEVELS):
        cut = np.quantile(tail.reach(particles), 1 - kept)
        for _ in range(2 + batches):
            particles = particles[resample((tail.reach(particles) >= cut).astype(float), count, rng)]
            particles = _moved(target, coordinates, particles, draws, tail, cut, rng)
            fitted = fit_quickly(
                coordinates, particles.values, tail.reach(particles), 3 * count // batch, rng
            )
            offered, logs = _weighted(target, fitted, count, rng)
            logs[~(tail.reach(offered) >= cut)] = -np.inf
            jumped = accept(logs - particles.log_density() + fitted.log_density(particles.values), rng)
            particles = particles.updated(jumped, offered)
            if weights_ess(logs) > (_EASY if batches > 1 else _PASSABLE) * count:
                break
            if np.isfinite(logs).any():
                # Copies of a heavy draw let the next fit reach the region that it has found.
                copies = resample(np.minimum(normalised(logs), count**-0.5), count // 3, rng)
                particles = Sample.join([particles, offered[copies]])
            count = min(2 * count, batches * batch)
        levels.append(fitted)
        kept = _KEPT
        mass = np.exp(min(log_sum_exp(logs) - np.log(len(logs)) - log_evidence, 0))
        variance = mass * np.mean((tail.reach(particles) - reach.mean()) ** 2) / reach.var()
        if mass < _LAST_MASS and variance < _LAST_VARIANCE:
            break
    return NormalMixture.join(levels)


def cover_all(
    target: Target,
    coordinates: Reparametrisation,
    chains: Sample,
    particles: Sample,
    log_evidence: float,
    rng: np.random.Generator,
) -> NormalMixture:
    """Each tail of `chains`, and the body between them, which is fitted to the fewer `particles`."""
    draws = chains.reshape(-1)
    tails = [
        follow(target, coordinates, draws, log_evidence, tail, rng, thorough=not rank)
        for rank, tail in enumerate(ranked_tails(chains)[:_MOST_TAILS])
    ]
    # Slices of equal density follow a funnel from its mouth to its neck.
    body = fit_quickly(coordinates, particles.values, particles.log_density(), _BODY_COMPONENTS, rng)
    return NormalMixture.join([NormalMixture.join(tails), body], (1 - _BODY_SHARE, _BODY_SHARE))


def _batch(size: int) -> int:
    """The number of particles: ten for each number of a normal distribution's fit."""
    return int(np.clip(5 * (size + 1) * (size + 2), 200, 2000))


def cost_of_following_all(size: int) -> int:
    """Roughly how many evaluations it takes to follow all tails."""
    return 50 * _batch(size) * min(2 * size, _MOST_TAILS)


def _moved(
    target: Target,
    coordinates: Reparametrisation,
    particles: Sample,
    draws: Sample,
    tail: Tail,
    cut: float,
    rng: np.random.Generator,
) -> Sample:
    kept = rng.random(particles.values.shape) < rng.random((len(particles), 1)) ** 3
    kept[:, tail.column] = True
    partners = draws[rng.integers(len(draws), size=len(particles))]
    particles = crossover(target, particles, partners, kept, rng)
    own, bulk = coordinates.to_latent(particles.values), coordinates.to_latent(partners.values)
    # Steps borrowed from the bulk lead out of the plane that a few distinct particles span.
    borrowed = (bulk - bulk.mean(axis=0)) * 0.01 ** rng.random((len(bulk), 1))
    for archive in own, own + borrowed:
        moved = differential(target, particles, coordinates, archive, 1.0, rng)[0]
        particles = particles.updated(tail.reach(moved) >= cut, moved)
    return particles


def _variance_share(reach: Array) -> float:
    outer = np.sort(reach, axis=None)[-int(SHARE * reach.size + 1) :]
    return float(((outer - reach.mean()) ** 2).sum() / reach.size / reach.var())


def _weighted(
    target: Target, mixture: NormalMixture, count: int, rng: np.random.Generator
) -> tuple[Sample, Array]:
    proposal = Proposal((mixture,), np.ones(1))
    draws = target.evaluate(proposal.draw(count, rng))
    return draws, draws.log_density() - proposal.log_density(draws.values)


class Guide(NamedTuple):
    """A cheap stand-in, which finds the tails and chooses the points that are worth an exact evaluation."""

    target: Target
    calls: int
    """The number of exact evaluations for each tail."""


def _corrected(target: Target, offered: Sample, logs: Array, calls: int, rng: np.random.Generator) -> Array:
    """The log weights of a stand-in's draws, made exact in expectation by evaluating only some of them."""
    exact, allowed = np.full(len(logs), -np.inf), np.isfinite(logs)
    if allowed.any():
        # Some calls ignore the stand-in, and so go where it may be far too low.
        chances = (1 - _BLIND_SHARE) * normalised(logs) + _BLIND_SHARE * allowed / allowed.sum()
        rows, copies = np.unique(resample(chances, calls, rng), return_counts=True)
        ratios = target.evaluate(offered.values[rows]).log_likelihood - offered.log_likelihood[rows]
        exact[rows] = logs[rows] + ratios + np.log(copies / (calls * chances[rows]))
    return exact


class Weighing(NamedTuple):
    """A tail integrated afresh, against what the draws have in it."""

    mass: float
    seen: float
    sd_ratio: float
    """What the parameter's sd would be with the fresh tail, over that of the draws."""
    wrong: bool
    """Whether they differ by more than they would for a normal posterior with the draws' ESS."""
    by_chance: bool
    """Whether the tail is so heavy that as many independent draws could be as far off."""
    reliable: bool
    sd_error: float
    """The relative error that a tail as heavy as this leaves in the sd, at the draws' ESS."""


def weigh(
    target: Target,
    cover: NormalMixture,
    draws: Sample,
    ess: float,
    evidence: Evidence,
    tail: Tail,
    rng: np.random.Generator,
    guide: Guide | None = None,
) -> Weighing:
    """Integrate a tail afresh, by importance sampling from `cover`."""
    count = int(np.clip(800 * target.size, 2000, 10_000)) * (4 if guide else 1)
    fresh, logs = _weighted(guide.target if guide else target, cover, count, rng)
    reach = tail.reach(draws)
    cut, mean, sd = np.quantile(reach, 1 - SHARE), reach.mean(), reach.std()
    beyond = (tail.reach(fresh) > cut) & np.isfinite(logs)
    logs = np.where(beyond, logs - evidence.log, -np.inf)
    if guide:
        logs = _corrected(target, fresh, logs, guide.calls, rng)
    weights = np.exp(np.minimum(logs, 100))
    squares = np.where(beyond, (tail.reach(fresh) - mean) / sd, 0) ** 2

    def excess(terms: Array, seen: float, noise: float) -> tuple[float, float]:
        variance = terms.var() / len(terms) + (terms.mean() * evidence.error) ** 2 + noise / ess
        return terms.mean() - seen, _ERRORS * np.sqrt(variance)

    seen = float((reach > cut).mean())
    mass, mass_error = excess(weights, seen, SHARE)
    variance, variance_error = excess(
        weights * squares, np.mean((reach > cut) * ((reach - mean) / sd) ** 2), _NORMAL_FOURTH_MOMENT
    )
    reliable = weights_ess(logs) >= _RELIABLE_ESS
    light = mass > _MISSING_MASS + mass_error
    off = (abs(variance) if reliable else variance) - _MISSING_VARIANCE - variance_error
    fourth_moment = np.mean(weights * squares**2)
    return Weighing(
        mass=float(seen + mass),
        seen=seen,
        sd_ratio=float(np.sqrt(max(1 + variance, 0))),
        wrong=bool(light or off > 0),
        by_chance=bool(not light and off < _ERRORS * np.sqrt(fourth_moment / len(draws))),
        reliable=reliable,
        sd_error=float(np.sqrt(fourth_moment / ess) / 2),
    )
