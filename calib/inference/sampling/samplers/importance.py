"""Adaptive importance sampling."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import PARETO_LIMIT, normalised, pareto_smooth, weights_ess
from calib.inference.evidence import from_weights
from calib.inference.sampling.proposals.mixtures import NormalMixture, Proposal, fit_mixture, resample
from calib.inference.sampling.samplers.moves import differential
from calib.inference.sampling.samplers.stage import Draws, Job, Stage, as_runs
from calib.inference.sampling.settings import MOST_DRAWS, RUNS, SamplerSettings
from calib.inference.sampling.target import Sample

_NAME = "importance sampling"
_GOOD, _HOPELESS = 0.7, 0.02
"""The efficiency of a good proposal and of a hopeless one, in effective draws for each evaluation."""
_WIDE_SHARE = 0.1
_MOST_FITS = 8
_ROUND = 20_000
_PILOT_SHARE = 0.4
"""The share of its pilot round's efficiency below which the draws have met a region that the round missed."""
_HEAVIEST_DRAW, _NEGLIGIBLE_DRAW = 3.0, 0.5
"""Two weights of one draw, in requested effective draws: above the first it moves a mean, and below the
second it cannot."""


@dataclass(frozen=True)
class Importance(Stage):
    proposal: Proposal
    particles: Sample
    """Equally weighted points: the best picture of the posterior from before this proposal."""
    particles_ess: float
    log_evidence: float
    draws: Sample
    """The draws from this proposal alone, so that the weights are exact."""
    log_weights: Array
    fits: int = 0
    efficiency: float = 0.0
    """The efficiency of the last pilot round."""
    planned: int = 0
    """How many draws to judge; zero until a pilot round has approved the proposal."""
    abandoned: bool = False
    """Whether the weights have stayed too uneven to go on."""

    @classmethod
    def start(
        cls, job: Job, fitted: NormalMixture, wide: NormalMixture, particles: Sample, log_evidence: float
    ) -> "Importance":
        """The first stage.

        `wide` was fitted to a tempered posterior, so it reaches further along a ridge than any tail does.
        """
        proposal = job.proposal(fitted, log_evidence).with_part(wide, _WIDE_SHARE)
        return cls(proposal, particles, 0.2 * len(particles), log_evidence, particles[:0], np.empty(0))

    @property
    def struggling(self) -> bool:
        """Whether so many fits have been needed that its own draws will not lead it into the tails."""
        return self.abandoned or self.fits == _MOST_FITS

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        if not self.planned:
            pilot = int(min(max(job.settings.ess, len(self.particles) / 2, 600) * 1.5**self.fits, _ROUND))
            return self._extended(job, pilot, rng)._after_pilot(job, rng)
        if len(self.draws) < self.planned:
            return self._extended(job, min(self.planned - len(self.draws), _ROUND), rng)
        outcome = self.so_far(job.settings, rng)
        ess = weights_ess(self.log_weights)
        if outcome.problem or ess < _PILOT_SHARE * self.efficiency * len(self.draws):
            return self._refitted(job, rng) if self.fits < _MOST_FITS else replace(self, abandoned=True)
        # A draw that outweighs several of those requested marks a region that the proposal neglects.
        if self.fits < _MOST_FITS and normalised(self.log_weights).max() > _HEAVIEST_DRAW / min(
            job.settings.ess, 2000
        ):
            return self._refitted(job, rng)
        if outcome.satisfies(job.settings):
            return outcome
        return replace(self, planned=int(self.planned * outcome.growth(job.settings)))

    def _extended(self, job: Job, count: int, rng: np.random.Generator) -> "Importance":
        draws = job.target.evaluate(self.proposal.draw(count, rng))
        logs = draws.log_density() - self.proposal.log_density(draws.values)
        return replace(
            self, draws=Sample.join([self.draws, draws]), log_weights=np.append(self.log_weights, logs)
        )

    def _after_pilot(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        efficiency, ess = weights_ess(self.log_weights) / len(self.draws), job.settings.ess
        # Draws are taken well past the request, since modes and interval ends need more than means do.
        planned = int(max(min(20 * ess, MOST_DRAWS), 1.5 * ess / max(efficiency, _HOPELESS), 1000))
        stalled = self.fits >= 2 and efficiency < 1.15 * self.efficiency
        # Another pilot round must be able to save more evaluations than it costs.
        pays = efficiency < _GOOD and planned * (1 - efficiency) > 4 * len(self.draws)
        if self.fits < _MOST_FITS and (efficiency < 0.15 or (pays and not stalled)):
            return replace(self, efficiency=efficiency)._refitted(job, rng)
        if efficiency < _HOPELESS:
            return replace(self, abandoned=True)
        return replace(self, efficiency=efficiency, planned=planned)

    def _pooled(self) -> tuple[Sample, Array, float]:
        """The draws and the older particles, each counted for what it is worth."""
        allowed = np.isfinite(self.log_weights)
        weights, ess = np.empty(0), 0.0
        if allowed.any():
            # Truncation (Ionides, JCGS 17, 295) keeps one draw from outweighing the rest.
            weights = np.minimum(normalised(self.log_weights[allowed]), allowed.sum() ** -0.5)
            weights /= weights.sum()
            ess = 1 / (weights @ weights)
        # New draws count double, so that a mode that the particles lack soon has its weight.
        older = np.full(len(self.particles), 0.5 * self.particles_ess / len(self.particles))
        weights = np.append(ess * weights, older)
        pool = Sample.join([self.draws[allowed], self.particles])
        return pool, weights / weights.sum(), ess + 0.7 * self.particles_ess

    def _refitted(self, job: Job, rng: np.random.Generator) -> "Importance":
        pool, weights, ess = self._pooled()
        log_evidence = self.log_evidence
        if weights_ess(self.log_weights) > 10:
            log_evidence = from_weights(self.log_weights).log
        particles = pool[resample(weights, int(np.clip(2 * ess, len(self.particles), 8000)), rng)]
        if self.planned:
            # Local steps spread the copies of a heavy draw over its neighbourhood, which can then be fitted.
            coordinates = self.proposal.parts[0].coordinates
            archive = coordinates.to_latent(particles.values)
            for _ in range(5):
                particles = differential(job.target, particles, coordinates, archive, 1.0, rng)[0]
            pool = Sample.join([pool, particles])
            weights = np.append(weights, np.full(len(particles), 1 / len(particles))) / 2
        fitted = fit_mixture(job.coordinates, pool.values, weights, ess, rng)
        fresh = Importance.start(job, fitted, self.proposal.parts[-1], particles, log_evidence)
        ess = min(ess, len(particles) / 2)
        return replace(fresh, particles_ess=ess, fits=self.fits + 1, efficiency=self.efficiency)

    def resampled(self, rng: np.random.Generator) -> Sample:
        """Equally weighted particles, for another sampler to start from."""
        pool, weights, _ = self._pooled()
        return pool[resample(weights, len(self.particles), rng)]

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        draws = as_runs(self.draws) if len(self.draws) else self.draws
        logs = self.log_weights[: len(self.draws) // RUNS * RUNS].reshape(RUNS, len(self.draws) // RUNS)
        if not np.isfinite(logs).any(axis=1).all():
            outcome = Draws.measure(_NAME, as_runs(self.particles), markov=False)
            return replace(outcome, problem="the proposal was still being fitted")
        ess, shape = weights_ess(self.log_weights), pareto_smooth(self.log_weights)[1]
        evidence = from_weights(self.log_weights)
        return replace(
            resampled_runs(_NAME, draws, logs, min(settings.most_draws, logs.size, 4 * ess), shape, rng),
            problem=heavy_tail(self.log_weights, shape, _NEGLIGIBLE_DRAW / max(settings.ess, 200)),
            log_evidence=evidence.log,
            evidence_error=evidence.error,
        )

    def progress(self) -> float:
        return 0.3 + 0.7 * len(self.draws) / self.planned if self.planned else 0.3


def resampled_runs(
    name: str, draws: Sample, log_weights: Array, count: float, shape: float, rng: np.random.Generator
) -> Draws:
    """About `count` equally weighted draws in all, from weighted runs whose Pareto k is `shape`."""
    each, flat = int(max(count // RUNS, 25)), log_weights.ravel()
    # Unsmoothed weights: smoothing would hide a single draw that has found a missing mode.
    chains = [draws.table[run, resample(normalised(log_weights[run]), each, rng)] for run in range(RUNS)]
    return replace(
        Draws.measure(name, Sample(np.array(chains)), markov=False),
        account=f"{len(flat):,} weighted draws, worth {weights_ess(flat):,.0f}, "
        f"with Pareto k {shape:.2f} and at most {100 * normalised(flat).max():.2g}% of the weight on one",
    )


def heavy_tail(log_weights: Array, shape: float, negligible: float) -> str:
    """The fault of a heavy tail, if any.

    Among nearly equal weights k is often high, though each is a `negligible` share.
    """
    heavy = not shape <= PARETO_LIMIT and normalised(log_weights).max() > negligible
    return f"the weights have a heavy tail (Pareto k {shape:.2f})" if heavy else ""
