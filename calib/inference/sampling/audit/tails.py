"""Following a posterior's tails to their ends. R-hat and the ESS see only where the draws have been."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import log_sum_exp, mean_ess, normalised, weights_ess
from calib.inference.sampling.proposals.mixtures import Proposal, fit_quickly, resample
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers.moves import accept, differential
from calib.inference.sampling.target import Sample, Target

SHARE = 0.005
"""The share of the draws that counts as a tail."""
_MOST_TAILS, _BODY_COMPONENTS, _BODY_SHARE = 24, 20, 0.3
_FIRST_LEVEL, _KEPT, _MOST_LEVELS = 0.1, 0.3, 14
"""The share of the draws beyond the first cut, that of the particles beyond each next one, and the most cuts."""
_LAST_MASS, _LAST_VARIANCE = 5e-4, 0.01
"""The shares of the mass and of the variance beyond a cut, below both of which a tail has ended."""
_NORMAL_VARIANCE = 0.042
"""The part of a unit normal's variance that lies in one tail."""
_MOST_BATCHES = 6
"""The most particles for the heaviest tail, in batches. With one, a bent ridge's end is missed and the fit passes."""
_COPIED = 1 / 3
"""The share of the particles that is added from heavy draws, so that the next fit reaches the region they have found."""
_EASY, _PASSABLE = 0.25, 0.08
"""The effective draws for each evaluation at which a cover will do: for the heaviest tail, and for others."""


@dataclass(frozen=True)
class Tail:
    column: int
    sign: int
    """+1 for the upper tail, -1 for the lower."""

    def reach(self, sample: Sample) -> Array:
        return self.sign * sample.values[..., self.column]

    def describe(self, names: Sequence[str]) -> str:
        return f"the {'upper' if self.sign > 0 else 'lower'} tail of {names[self.column]}"


@dataclass(frozen=True)
class Cover:
    """A mixture that reaches to the end of a `tail` that an audit found wrong, or else of all tails."""

    proposal: Proposal
    tail: Tail | None = None


def ranked_tails(chains: Sample) -> list[Tail]:
    """The tail that holds most of its parameter's variance, then the others from the worst sampled on."""
    tails = [Tail(column, sign) for column in range(chains.values.shape[-1]) for sign in (-1, 1)]
    ess, variances = [], []
    for tail in tails:
        reach = tail.reach(chains)
        beyond = reach >= np.quantile(reach, 1 - SHARE)
        ess.append(mean_ess(beyond.astype(float)))
        variances.append(_variance_share(reach))
    ess[int(np.argmax(variances))] = -1
    return [tails[index] for index in np.argsort(ess, kind="stable")]


def follow(
    target: Target,
    coordinates: Reparametrisation,
    draws: Sample,
    log_evidence: float,
    tail: Tail,
    rng: np.random.Generator,
    *,
    thorough: bool,
) -> Proposal:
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
            archive = coordinates.to_latent(particles.values)
            for _ in range(2):
                moved = differential(target, particles, coordinates, archive, rng)
                particles = particles.updated(tail.reach(moved) >= cut, moved)
            fitted = fit_quickly(coordinates, particles.values, 3 * count // batch, rng)
            offered, logs = fitted.weighted(target, count, rng)
            logs[~(tail.reach(offered) >= cut)] = -np.inf
            jumped = accept(logs - particles.log_density() + fitted.log_density(particles.values), rng)
            particles = particles.updated(jumped, offered)
            if weights_ess(logs) > (_EASY if batches > 1 else _PASSABLE) * count:
                break
            if np.isfinite(logs).any():
                copies = resample(np.minimum(normalised(logs), count**-0.5), int(_COPIED * count), rng)
                particles = Sample.join([particles, offered[copies]])
            count = min(2 * count, batches * batch)
        levels.append(fitted)
        kept = _KEPT
        mass = np.exp(min(log_sum_exp(logs) - np.log(len(logs)) - log_evidence, 0))
        variance = mass * np.mean((tail.reach(particles) - reach.mean()) ** 2) / reach.var()
        if mass < _LAST_MASS and variance < _LAST_VARIANCE:
            break
    return Proposal.join(levels)


def cover_all(
    target: Target,
    coordinates: Reparametrisation,
    chains: Sample,
    particles: Sample,
    log_evidence: float,
    rng: np.random.Generator,
) -> Cover:
    """Each tail of `chains`, and the body between them, which is fitted to the fewer `particles`."""
    draws = chains.reshape(-1)
    tails = [
        follow(target, coordinates, draws, log_evidence, tail, rng, thorough=not rank)
        for rank, tail in enumerate(ranked_tails(chains)[:_MOST_TAILS])
    ]
    body = fit_quickly(coordinates, particles.values, _BODY_COMPONENTS, rng)
    return Cover(Proposal.join(tails).with_part(body, _BODY_SHARE))


def _batch(size: int) -> int:
    """The number of particles: ten for each number of a normal distribution's fit."""
    return int(np.clip(5 * (size + 1) * (size + 2), 200, 2000))


def cost_of_following_all(size: int) -> int:
    """Roughly how many evaluations it takes to follow all tails."""
    return 50 * _batch(size) * min(2 * size, _MOST_TAILS)


def _variance_share(reach: Array) -> float:
    outer = np.sort(reach, axis=None)[-int(SHARE * reach.size + 1) :]
    return float(((outer - reach.mean()) ** 2).sum() / reach.size / reach.var())
