"""The automatic samplers, and the hand-overs between their stages.

Where gradients pay, Hamiltonian chains start from a guess, such as the draws of an earlier fit, or else about the peaks.
Otherwise the guess is tried as a proposal; without a good one, tempering leads from the prior to the posterior.
Importance sampling goes on from there, and chains take over where its weights stay uneven.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from calib.inference.diagnostics import log_sum_exp
from calib.inference.sampling.audit.tails import Cover, cover_all
from calib.inference.sampling.proposals.mixtures import fit_mixture, resample
from calib.inference.sampling.samplers.chains import Chains
from calib.inference.sampling.samplers.guided import FIRST_STEP, Guided, start_guided
from calib.inference.sampling.samplers.importance import Adaptive
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Sampler, Stage
from calib.inference.sampling.samplers.tempering import Tempering
from calib.inference.sampling.samplers.weighting import Weighting
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import FEW_PARAMETERS, FEW_TO_COVER, SamplerSettings
from calib.inference.sampling.target import Sample, Target

_STARTS = 2000
_PROMISING = (0.01, 0.04, 0.1)
"""The efficiency that a guess must show in its first trial, its second, and any later one. Tempering is the surer
way for less."""


@dataclass(frozen=True)
class Automatic(Stage):
    stage: Stage
    may_use_chains: bool
    cold: Tempering | None = None
    """The start from the prior, which waits while a guess is tried."""
    covers: tuple[Cover, ...] = ()

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        before, stage = self.stage, self.stage.advance(job, rng)
        source = before.source if isinstance(before, Weighting) else None
        match stage:
            case Weighting(efficiencies=seen) if self.cold and seen[-1] < _PROMISING[: len(seen)][-1]:
                return replace(self, stage=self.cold, cold=None)
            case Abandoned() | Weighting(struggling=True) if self.cold:
                return replace(self, stage=self.cold, cold=None)
            case Abandoned() | Weighting(struggling=True) if job.covers_cheaply:
                # So many fits have been needed that its own draws will not lead it into the tails.
                assert isinstance(before, Weighting) and isinstance(source, Adaptive)
                return self._with_tails(job, before.picture(rng), source.log_evidence, (), rng)
            case Abandoned() if self.may_use_chains:
                assert isinstance(source, Adaptive)
                step = FIRST_STEP if job.target.has_gradients else None
                stage = start_guided(job, stage.chains.reshape(-1), source.log_evidence, step, rng)
            case Abandoned():
                return Draws(**vars(stage))
        return stage if isinstance(stage, Draws) else replace(self, stage=stage)

    def extend_proposal(self, job: Job, draws: Draws, cover: Cover, rng: np.random.Generator) -> Stage:
        return self._with_tails(job, draws.chains, draws.evidence.log, (cover,), rng)

    def _with_tails(
        self,
        job: Job,
        chains: Sample,
        log_evidence: float,
        added: tuple[Cover, ...],
        rng: np.random.Generator,
    ) -> Stage:
        """Start the last stage again, with a proposal that follows each tail to its end."""
        draws = chains.reshape(-1)
        particles = draws[resample(np.ones(len(draws)), min(len(draws), 8000), rng)]
        fitted = fit_mixture(job.coordinates, particles.values, None, len(particles) / 2, rng)
        coordinates = fitted.coordinates[0]
        covers = self.covers or (cover_all(job.target, coordinates, chains, particles, log_evidence, rng),)
        job = replace(job, covers=covers + added)
        match self.stage:
            case Weighting(source=Adaptive(wide=wide)):
                stage: Stage = Adaptive.stage(job, fitted, wide, particles, log_evidence)
            case Chains(kernel=Guided(hamiltonian=moves)):
                stage = start_guided(job, particles, log_evidence, moves.step if moves else None, rng)
        return Automatic(stage, self.may_use_chains, None, job.covers)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        return self.stage.so_far(settings, rng)

    def worth(self) -> float:
        return self.stage.worth()

    def progress(self) -> float:
        return self.stage.progress()


def _sampler(gradients: Callable[[Target], bool], chains: bool = True) -> Sampler:
    def start(job: Job, survey: Survey, rng: np.random.Generator) -> Stage:
        peaks, guess = job.peaks, survey.guess[: 4 * job.effort.particles]
        log_evidence, guessed = log_sum_exp(peaks.log_masses), len(guess) > 10 * job.target.size
        if gradients(job.target):
            starts = job.target.evaluate(guess[:_STARTS] if guessed else peaks.draw(_STARTS, rng))
            starts = Sample.join([starts.allowed, peaks.tops])
            return Automatic(start_guided(job, starts, log_evidence, FIRST_STEP, rng), chains)
        if not guessed:
            return Automatic(Tempering.start(survey), chains)
        fitted = fit_mixture(job.coordinates, guess, None, len(guess) / 2, rng)
        # The guess is no picture of this posterior, so only the highest peak stands for what is known of it.
        tried = Adaptive.stage(job, fitted, None, peaks.tops[:1], log_evidence)
        return Automatic(tried, chains, Tempering.start(survey))

    return Sampler(start)


def _gradients_pay(target: Target) -> bool:
    """Under a tied prior they pay later: its slope is taken by differences, and trajectories end at a constraint's wall."""
    return target.size > (FEW_TO_COVER if target.parameters.tied else FEW_PARAMETERS) and target.has_gradients


AUTO = _sampler(_gradients_pay)
HMC = _sampler(lambda target: True)
IMPORTANCE = _sampler(lambda target: False, chains=False)
