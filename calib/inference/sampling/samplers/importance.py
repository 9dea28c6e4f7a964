"""A mixture as the source of proposals, fitted again to its own weighted draws: adaptive importance sampling."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import normalised, weights_ess
from calib.inference.evidence import from_weights
from calib.inference.sampling.proposals.mixtures import Proposal, fit_mixture, resample
from calib.inference.sampling.samplers.stage import Job
from calib.inference.sampling.samplers.weighting import Source, Weighting
from calib.inference.sampling.settings import RUNS
from calib.inference.sampling.target import Sample

_WIDE_SHARE = 0.1


@dataclass(frozen=True)
class Adaptive(Source):
    name = "importance sampling"
    most_fits, most_attempts, hopeless, growth = 8, 5, 0.02, 1.5

    proposal: Proposal
    wide: Proposal | None
    """A fit to a tempered posterior, which reaches further along a ridge than any tail does."""
    particles: Sample
    """Equally weighted points: the best picture of the posterior from before this proposal."""
    particles_ess: float
    log_evidence: float

    @classmethod
    def stage(
        cls, job: Job, fitted: Proposal, wide: Proposal | None, particles: Sample, log_evidence: float
    ) -> Weighting:
        proposal = _defended(job, fitted, wide, log_evidence)
        return Weighting.start(job, cls(proposal, wide, particles, 0.2 * len(particles), log_evidence))

    def weighted(
        self, job: Job, done: int, count: int, rng: np.random.Generator
    ) -> tuple[Source, Sample, Array]:
        draws, logs = self.proposal.weighted(job.target, RUNS * count, rng)
        return self, draws.reshape(RUNS, -1), logs.reshape(RUNS, -1)

    def _pooled(self, draws: Sample, logs: Array) -> tuple[Sample, Array, float]:
        """The draws and the older particles, each counted for what it is worth."""
        allowed, weights, ess = np.isfinite(logs), np.empty(0), 0.0
        if allowed.any():
            # Truncation (Ionides, JCGS 17, 295) keeps one draw from outweighing the rest.
            weights = np.minimum(normalised(logs[allowed]), allowed.sum() ** -0.5)
            weights /= weights.sum()
            ess = 1 / (weights @ weights)
        # New draws count double, so that a mode that the particles lack soon has its weight.
        older = np.full(len(self.particles), 0.5 * self.particles_ess / len(self.particles))
        weights = np.append(ess * weights, older)
        worth = ess + 0.7 * self.particles_ess
        return Sample.join([draws[allowed], self.particles]), weights / weights.sum(), worth

    def refitted(self, job: Job, draws: Sample, logs: Array, rng: np.random.Generator) -> Source:
        pool, weights, ess = self._pooled(draws, logs)
        log_evidence = from_weights(logs).log if weights_ess(logs) > 10 else self.log_evidence
        count = int(np.clip(2 * ess, max(len(self.particles), job.effort.particles), 8000))
        particles = pool[resample(weights, count, rng)]
        fitted = fit_mixture(job.coordinates, pool.values, weights, ess, rng)
        proposal = _defended(job, fitted, self.wide, log_evidence)
        return Adaptive(proposal, self.wide, particles, min(ess, count / 2), log_evidence)

    def picture(self, draws: Sample, logs: Array, rng: np.random.Generator) -> Sample:
        pool, weights, _ = self._pooled(draws, logs)
        return pool[resample(weights, max(len(self.particles), 320), rng)]


def _defended(job: Job, fitted: Proposal, wide: Proposal | None, log_evidence: float) -> Proposal:
    proposal = job.proposal(fitted, log_evidence)
    return proposal.with_part(wide, _WIDE_SHARE) if wide else proposal
