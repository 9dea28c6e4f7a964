"""Adaptive importance sampling. Where its weights stay uneven, Markov chains take over."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import PARETO_LIMIT, normalised, pareto_smooth, weights_ess
from calib.inference.evidence import from_weights
from calib.inference.proposal import Mixture, Proposal, fit_mixture, resample
from calib.inference.samplers.guided import start_guided
from calib.inference.samplers.moves import differential
from calib.inference.samplers.stage import Job, Outcome, Stage, as_runs
from calib.inference.settings import MOST_DRAWS, RUNS, SamplerSettings
from calib.inference.target import Sample

_NAME = "importance sampling"
_GOOD, _HOPELESS = 0.7, 0.02
"""Effective draws for each evaluation."""
_WIDE_SHARE = 0.1
_MOST_FITS = 8
_ROUND = 20_000


@dataclass(frozen=True)
class Importance(Stage):
    proposal: Proposal
    particles: Sample
    """Equally weighted, and the best picture of the posterior from before this proposal."""
    particles_worth: float
    log_evidence: float
    draws: Sample
    """From this proposal alone, so that the weights are exact."""
    log_weights: Array
    fits: int = 0
    efficiency: float = 0.0
    """Of the last pilot round."""
    planned: int = 0
    """How many draws to judge; zero until a pilot round has approved the proposal."""

    @classmethod
    def start(
        cls, job: Job, fitted: Mixture, wide: Mixture, particles: Sample, log_evidence: float
    ) -> "Importance":
        """`wide` was fitted to a tempered posterior, so it reaches further along a ridge than any tail does."""
        main = job.peaks.covering(fitted, log_evidence)
        proposal = Proposal((*main.parts, wide), np.append(main.shares * (1 - _WIDE_SHARE), _WIDE_SHARE))
        return cls(proposal, particles, 0.2 * len(particles), log_evidence, particles[:0], np.empty(0))

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Outcome:
        if not self.planned:
            pilot = int(min(max(job.settings.ess, len(self.particles) / 2, 600) * 1.5**self.fits, _ROUND))
            return self._extended(job, pilot, rng)._after_pilot(job, rng)
        if len(self.draws) < self.planned:
            return self._extended(job, min(self.planned - len(self.draws), _ROUND), rng)
        outcome = self.so_far(job.settings, rng)
        worth = weights_ess(self.log_weights)
        if outcome.problem or worth < 0.4 * self.efficiency * len(self.draws):
            return self._refitted(job, rng) if self.fits < _MOST_FITS else self._abandoned(job, rng)
        # A draw that outweighs several of those requested marks a region that the proposal neglects.
        if self.fits < _MOST_FITS and normalised(self.log_weights).max() > 3 / min(job.settings.ess, 2000):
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

    def _after_pilot(self, job: Job, rng: np.random.Generator) -> Stage | Outcome:
        efficiency, ess = weights_ess(self.log_weights) / len(self.draws), job.settings.ess
        # Draws are taken well past the request, since modes and interval ends need more than means do.
        planned = int(max(min(20 * ess, MOST_DRAWS), 1.5 * ess / max(efficiency, _HOPELESS), 1000))
        stalled = self.fits >= 2 and efficiency < 1.15 * self.efficiency
        # Another pilot round must be able to save more evaluations than it costs.
        pays = efficiency < _GOOD and planned * (1 - efficiency) > 4 * len(self.draws)
        if self.fits < _MOST_FITS and (efficiency < 0.15 or (pays and not stalled)):
            return replace(self, efficiency=efficiency)._refitted(job, rng)
        if efficiency < _HOPELESS:
            return self._abandoned(job, rng)
        return replace(self, efficiency=efficiency, planned=planned)

    def _pooled(self) -> tuple[Sample, Array, float]:
        """The draws and the older particles, each counted for what it is worth."""
        allowed = np.isfinite(self.log_weights)
        weights, worth = np.empty(0), 0.0
        if allowed.any():
            # Truncation (Ionides, JCGS 17, 295) keeps one draw from outweighing the rest.
            weights = np.minimum(normalised(self.log_weights[allowed]), allowed.sum() ** -0.5)
            weights /= weights.sum()
            worth = 1 / (weights @ weights)
        # New draws count double, so that a mode that the particles lack soon has its weight.
        older = np.full(len(self.particles), 0.5 * self.particles_worth / len(self.particles))
        weights = np.append(worth * weights, older)
        pool = Sample.join([self.draws[allowed], self.particles])
        return pool, weights / weights.sum(), worth + 0.7 * self.particles_worth

    def _refitted(self, job: Job, rng: np.random.Generator) -> "Importance":
        pool, weights, worth = self._pooled()
        log_evidence = self.log_evidence
        if weights_ess(self.log_weights) > 10:
            log_evidence = from_weights(self.log_weights).log
        particles = pool[resample(weights, int(np.clip(2 * worth, len(self.particles), 8000)), rng)]
        if self.planned:
            # Local steps spread the copies of a heavy draw over its neighbourhood, which can then be fitted.
            chart = self.proposal.parts[0].chart
            archive = chart.to_latent(particles.values)
            for _ in range(5):
                particles = differential(job.target, particles, chart, archive, 1.0, rng)[0]
            pool = Sample.join([pool, particles])
            weights = np.append(weights, np.full(len(particles), 1 / len(particles))) / 2
        fitted = fit_mixture(job.chart, pool.values, weights, worth, rng)
        fresh = Importance.start(job, fitted, self.proposal.parts[-1], particles, log_evidence)
        worth = min(worth, len(particles) / 2)
        return replace(fresh, particles_worth=worth, fits=self.fits + 1, efficiency=self.efficiency)

    def _abandoned(self, job: Job, rng: np.random.Generator) -> Stage | Outcome:
        if job.settings.kind == "importance":
            outcome = self.so_far(job.settings, rng)
            return replace(outcome, problem=outcome.problem or "the importance weights stayed too uneven")
        pool, weights, _ = self._pooled()
        return start_guided(job, pool[resample(weights, len(self.particles), rng)], self.log_evidence, rng)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Outcome:
        draws = as_runs(self.draws) if len(self.draws) else self.draws
        logs = self.log_weights[: len(self.draws) // RUNS * RUNS].reshape(RUNS, len(self.draws) // RUNS)
        if not np.isfinite(logs).any(axis=1).all():
            outcome = Outcome.measure(_NAME, as_runs(self.particles), markov=False)
            return replace(outcome, problem="the proposal was still being fitted")
        worth, shape = weights_ess(self.log_weights), pareto_smooth(self.log_weights)[1]
        count = int(max(min(settings.most_draws, logs.size, 4 * worth) // RUNS, 25))
        # Unsmoothed weights: smoothing would hide a single draw that has found a missing mode.
        chains = np.array(
            [draws.table[run, resample(normalised(logs[run]), count, rng)] for run in range(RUNS)]
        )
        evidence, largest = from_weights(self.log_weights), normalised(self.log_weights).max()
        heavy = _has_heavy_tail(self.log_weights, shape, settings.ess)
        return replace(
            Outcome.measure(_NAME, Sample(chains), markov=False),
            account=f"{len(self.draws):,} weighted draws, worth {worth:,.0f}, "
            f"with Pareto k {shape:.2f} and at most {100 * largest:.2g}% of the weight on one",
            problem=f"the weights have a heavy tail (Pareto k {shape:.2f})" if heavy else "",
            log_evidence=evidence.log,
            evidence_error=evidence.error,
        )

    def progress(self) -> float:
        return 0.3 + 0.7 * len(self.draws) / self.planned if self.planned else 0.3


def _has_heavy_tail(log_weights: Array, shape: float, ess: int) -> bool:
    """Among nearly equal weights k is often high, though the whole tail holds next to nothing."""
    return bool(not shape <= PARETO_LIMIT and normalised(log_weights).max() > 0.5 / max(ess, 200))
