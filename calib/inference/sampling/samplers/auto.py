"""The automatic samplers, and every hand-over between their stages.

A guess, such as the draws of an earlier fit, is tried as a proposal first. Without a good one, tempering leads from
the prior to the posterior. If that followed gradients, Hamiltonian chains go on from there. Otherwise importance
sampling does, and chains take over where its weights stay uneven.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from calib.inference.diagnostics import log_sum_exp
from calib.inference.sampling.audit.tails import cover_all
from calib.inference.sampling.proposals.mixtures import Proposal, fit_mixture, resample
from calib.inference.sampling.samplers.chains import Chains
from calib.inference.sampling.samplers.guided import Guided, start_guided
from calib.inference.sampling.samplers.importance import Adaptive
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Sampler, Stage, as_runs
from calib.inference.sampling.samplers.tempering import Tempering
from calib.inference.sampling.samplers.weighting import Weighting
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import FEW_PARAMETERS, FEW_TO_COVER, SamplerSettings
from calib.inference.sampling.target import Sample, Target

_PROMISING = (0.01, 0.04, 0.1)
"""The efficiency that a guess must show in its first trial, its second, and any later one. Tempering is the surer
way for less."""


@dataclass(frozen=True)
class Automatic(Stage):
    stage: Stage
    may_use_chains: bool
    cold: Tempering | None = None
    """The start from the prior, which waits while a guess is tried."""
    tails: tuple[Proposal, ...] = ()

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        job, before = self.extended(job), self.stage
        stage = before.advance(job, rng)
        source = before.source if isinstance(before, Weighting) else None
        match stage:
            case Weighting(efficiencies=seen) if self.cold and seen[-1] < _PROMISING[: len(seen)][-1]:
                return replace(self, stage=self.cold, cold=None)
            case Abandoned() | Weighting(struggling=True) if self.cold:
                return replace(self, stage=self.cold, cold=None)
            case Tempering(power=1.0, gradients=True):
                stage = start_guided(job, stage.particles, stage.log_evidence, stage.step, rng)
            case Tempering(power=1.0):
                assert stage.fitted
                stage = Weighting.start(
                    job, Adaptive.start(job, stage.fitted, stage.wide, stage.particles, stage.log_evidence)
                )
            case Abandoned() | Weighting(struggling=True) if job.covers_cheaply:
                # So many fits have been needed that its own draws will not lead it into the tails.
                assert isinstance(before, Weighting) and isinstance(source, Adaptive)
                return self._with_tails(job, as_runs(before.picture(rng)), source.log_evidence, (), rng)
            case Abandoned() if self.may_use_chains:
                assert isinstance(source, Adaptive)
                step = Tempering.step if job.target.has_gradients else None
                stage = start_guided(job, stage.particles, source.log_evidence, step, rng)
        return stage if isinstance(stage, Draws) else replace(self, stage=stage)

    def extended(self, job: Job) -> Job:
        return replace(job, tails=self.tails or job.tails)

    def extend_proposal(self, job: Job, draws: Draws, cover: Proposal, rng: np.random.Generator) -> Stage:
        return self._with_tails(job, draws.chains, draws.log_evidence, (cover,), rng)

    def _with_tails(
        self,
        job: Job,
        chains: Sample,
        log_evidence: float,
        added: tuple[Proposal, ...],
        rng: np.random.Generator,
    ) -> Stage:
        """Start the last stage again, with a proposal that follows each tail to its end."""
        draws = chains.reshape(-1)
        particles = draws[resample(np.ones(len(draws)), min(len(draws), 8000), rng)]
        fitted = fit_mixture(job.coordinates, particles.values, None, len(particles) / 2, rng)
        tails = self.tails or (
            cover_all(job.target, fitted.coordinates[0], chains, particles, log_evidence, rng),
        )
        job = replace(job, tails=tails + added)
        stage: Stage
        match self.stage:
            case Weighting(source=Adaptive(wide=wide)):
                stage = Weighting.start(job, Adaptive.start(job, fitted, wide, particles, log_evidence))
            case Chains(kernel=Guided(hamiltonian=hamiltonian)):
                stage = start_guided(
                    job, particles, log_evidence, hamiltonian.step if hamiltonian else None, rng
                )
        return replace(self, stage=stage, cold=None, tails=job.tails)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        return self.stage.so_far(settings, rng)

    def worth(self) -> float:
        return self.stage.worth()

    def progress(self) -> float:
        return self.stage.progress()


def _sampler(gradients: Callable[[Target], bool], weights: bool = True, chains: bool = True) -> Sampler:
    def start(job: Job, survey: Survey, rng: np.random.Generator) -> Stage:
        cold = Tempering.start(job, survey, gradients(job.target))
        if not (weights and len(survey.guess) > 10 * job.target.size):
            return Automatic(cold, chains)
        fitted = fit_mixture(job.coordinates, survey.guess, None, len(survey.guess) / 2, rng)
        # The guess is no picture of this posterior, so only the highest peak stands for what is known of it.
        source = Adaptive.start(job, fitted, None, job.peaks.tops[:1], log_sum_exp(job.peaks.log_masses))
        return Automatic(Weighting.start(job, source), chains, cold)

    return Sampler(start)


def _gradients_pay(target: Target) -> bool:
    """Under a tied prior they pay later: its slope is taken by differences, and trajectories end at a constraint's wall."""
    return target.size > (FEW_TO_COVER if target.parameters.tied else FEW_PARAMETERS) and target.has_gradients


AUTO = _sampler(_gradients_pay)
HMC = _sampler(lambda target: True, weights=False)
IMPORTANCE = _sampler(lambda target: False, chains=False)
