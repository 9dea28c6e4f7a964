"""The warm-up of importance sampling: sequential Monte Carlo from the prior to the posterior."""

import math
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import log_sum_exp, normalised, weights_ess
from calib.inference.sampling.proposals.mixtures import Proposal, fit_mixture, resample
from calib.inference.sampling.samplers.importance import Adaptive
from calib.inference.sampling.samplers.moves import jump
from calib.inference.sampling.samplers.stage import Draws, Job, Stage, as_runs
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.target import Sample

_WIDE_POWER = 0.5
_KEPT_SHARE = 0.4
"""The share of the particles that each rise in power leaves effective."""
_JUMPS = 3
"""After each rise, so that few copies remain."""


@dataclass(frozen=True)
class Tempering(Stage):
    """Equally weighted particles from prior x likelihood^power."""

    particles: Sample
    power: float
    log_evidence: float
    wide: Proposal | None = None
    """The last fit at a power of at most `_WIDE_POWER`."""

    @classmethod
    def start(cls, survey: Survey) -> "Tempering":
        return cls(survey.sample, 0.0, math.log(len(survey.sample) / survey.drawn))

    def advance(self, job: Job, rng: np.random.Generator) -> Stage:
        count, logs = job.effort.particles, self.particles.log_likelihood
        rise = _rise(logs, 1 - self.power if self.power else _WIDE_POWER, _KEPT_SHARE * min(count, len(logs)))
        weights = normalised(rise * logs)
        power = 1.0 if rise == 1 - self.power else self.power + rise
        log_evidence = self.log_evidence + log_sum_exp(rise * logs) - math.log(len(logs))
        chosen = self.particles[resample(weights, count, rng)]
        fitted = fit_mixture(job.coordinates, self.particles.values, weights, weights_ess(rise * logs), rng)
        if power == 1:
            return Adaptive.stage(job, fitted, self.wide, chosen, log_evidence)
        moved = jump(job.target, chosen, fitted, power, rng, _JUMPS)[0]
        return Tempering(moved, power, log_evidence, wide=fitted if power <= _WIDE_POWER else self.wide)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        problem = f"the warm-up had reached only the power {self.power:.2g} of the likelihood"
        return Draws.measure("tempering", as_runs(self.particles[: settings.most_draws]), problem=problem)

    def progress(self) -> float:
        return float(0.25 * self.power**0.25)


def _rise(log_likelihood: Array, most: float, ess: float) -> float:
    """The greatest rise in power that leaves `ess` effective particles, by bisection of its logarithm."""
    if weights_ess(most * log_likelihood) >= ess:
        return most
    low, high = math.log(1e-300), math.log(most)
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if weights_ess(math.exp(middle) * log_likelihood) >= ess else (low, middle)
    return math.exp(low)
