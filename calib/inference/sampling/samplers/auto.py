"""The automatic samplers, and every hand-over between their stages.

Tempering leads from the prior to the posterior. If it followed gradients, Hamiltonian chains go on from there.
Otherwise importance sampling does, and chains take over where its weights stay uneven.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from calib.inference.sampling.proposals.mixtures import NormalMixture, fit_mixture, resample
from calib.inference.sampling.samplers.chains import Chains
from calib.inference.sampling.samplers.guided import Guided, start_guided
from calib.inference.sampling.samplers.importance import Importance
from calib.inference.sampling.samplers.stage import Draws, Job, Sampler, Stage, as_runs
from calib.inference.sampling.samplers.tempering import Tempering, particle_count
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import FEW_PARAMETERS, SamplerSettings
from calib.inference.sampling.tails import cover_all
from calib.inference.sampling.target import Sample, Target


@dataclass(frozen=True)
class Automatic(Stage):
    stage: Stage
    may_use_chains: bool
    tails: tuple[NormalMixture, ...] = ()

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        job = self.extended(job)
        stage = self.stage.advance(job, rng)
        match stage:
            case Tempering(power=1.0, gradients=True):
                stage = start_guided(job, stage.particles, stage.log_evidence, stage.step, rng)
            case Tempering(power=1.0):
                assert stage.fitted and stage.wide
                stage = Importance.start(job, stage.fitted, stage.wide, stage.particles, stage.log_evidence)
            case Importance(struggling=True) if job.covers_cheaply and not job.settings.rough:
                return self._with_tails(job, as_runs(stage.resampled(rng)), stage.log_evidence, (), rng)
            case Importance(abandoned=True) if self.may_use_chains:
                step = Tempering.step if job.target.has_gradients else None
                stage = start_guided(job, stage.resampled(rng), stage.log_evidence, step, rng)
            case Importance(abandoned=True):
                draws = stage.so_far(job.settings, rng)
                return replace(draws, problem=draws.problem or "the importance weights stayed too uneven")
        return stage if isinstance(stage, Draws) else replace(self, stage=stage)

    def extended(self, job: Job) -> Job:
        return replace(job, tails=self.tails)

    def extend_proposal(
        self, job: Job, draws: Draws, cover: NormalMixture, rng: np.random.Generator
    ) -> Stage:
        return self._with_tails(job, draws.chains, draws.log_evidence, (cover,), rng)

    def _with_tails(
        self,
        job: Job,
        chains: Sample,
        log_evidence: float,
        added: tuple[NormalMixture, ...],
        rng: np.random.Generator,
    ) -> Stage:
        """Start the last stage again, with a proposal that follows each tail to its end."""
        draws = chains.reshape(-1)
        particles = draws[resample(np.ones(len(draws)), min(len(draws), 8000), rng)]
        weights = np.full(len(particles), 1 / len(particles))
        fitted = fit_mixture(job.coordinates, particles.values, weights, len(particles) / 2, rng)
        tails = self.tails or (
            cover_all(job.target, fitted.coordinates, chains, particles, log_evidence, rng),
        )
        job = replace(job, tails=tails + added)
        stage: Stage
        if isinstance(self.stage, Importance):
            stage = Importance.start(job, fitted, self.stage.proposal.parts[-1], particles, log_evidence)
        else:
            assert isinstance(self.stage, Chains) and isinstance(self.stage.kernel, Guided)
            hamiltonian = self.stage.kernel.hamiltonian
            stage = start_guided(job, particles, log_evidence, hamiltonian.step if hamiltonian else None, rng)
        return replace(self, stage=stage, tails=job.tails)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        return self.stage.so_far(settings, rng)

    def progress(self) -> float:
        return self.stage.progress()


def _sampler(gradients: Callable[[Target], bool], may_use_chains: bool = True) -> Sampler:
    def count(target: Target, settings: SamplerSettings) -> int:
        return particle_count(target.size, gradients(target), settings.rough)

    def start(job: Job, survey: Survey) -> Stage:
        first = Tempering.start(survey, count(job.target, job.settings), gradients(job.target))
        return Automatic(first, may_use_chains)

    return Sampler(start, count)


AUTO = _sampler(lambda target: target.size > FEW_PARAMETERS and target.has_gradients)
HMC = _sampler(lambda target: True)
IMPORTANCE = _sampler(lambda target: False, may_use_chains=False)
