"""What all samplers share. A stage is a frozen value of arrays and numbers, so it can be stored as it is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calib.core.arrays import Array
from calib.core.posterior import Evidence
from calib.inference.diagnostics import ess_and_r_hat
from calib.inference.sampling.audit.tails import Cover, cost_of_following_all
from calib.inference.sampling.effort import Effort
from calib.inference.sampling.proposals.mixtures import Proposal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.search.peaks import Peaks
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import FEW_TO_COVER, MOST_DRAWS, RUNS, SamplerSettings
from calib.inference.sampling.target import Sample, Target

_TAIL_SHARES = (0.55, 0.15, 0.15, 0.15)
"""The proposal's shares for the covers of tails: that of all tails, and then that of each that was still wrong."""
_SD_ERROR = 1.1
"""The most that a sd's relative error may be, over 1/sqrt(ess). A normal posterior has 0.7."""
_PLAIN_ESS = 2000
"""Beyond this request, the limit on a sd stays as it is."""
UNKNOWN = Evidence(math.nan, math.nan)


@dataclass(frozen=True)
class Job:
    target: Target
    settings: SamplerSettings
    effort: Effort
    peaks: Peaks
    covers: tuple[Cover, ...] = ()

    def proposal(self, fitted: Proposal, log_evidence: float) -> Proposal:
        """`fitted`, with the peaks that it neglects and the tails."""
        proposal = self.peaks.covering(fitted, log_evidence)
        for cover, share in zip(self.covers, _TAIL_SHARES, strict=False):
            proposal = proposal.with_part(cover.proposal, share)
        return proposal

    @property
    def can_extend_proposal(self) -> bool:
        """Whether there is room to extend the proposal by one more cover of the tails."""
        cost = 0 if self.covers else cost_of_following_all(self.target.size)
        return len(self.covers) < len(_TAIL_SHARES) and self.evaluations_left > cost

    @property
    def covers_cheaply(self) -> bool:
        """Whether the tails may be covered as a precaution, before any has been found wrong."""
        wanted = bool(self.effort.tails) and not self.covers and self.target.size <= FEW_TO_COVER
        return wanted and self.can_extend_proposal

    def sd_shortage(self, draws: Sample, weights: Array, ess: float) -> float:
        """By what factor independent draws are too few for their sds. A heavy tail needs more than the ESS asks for.

        Once they are worth an `ess` of half the draws that are kept, the rest is left to the audit.
        """
        if not self.effort.tails or ess >= MOST_DRAWS / 2:
            return 0.0
        values, weights = draws.values[weights > 0], weights[weights > 0]
        squares = (values - weights @ values) ** 2
        variance = np.max(weights**2 @ (squares / (weights @ squares) - 1) ** 2) / 4
        return float(variance * min(self.settings.ess, _PLAIN_ESS) / _SD_ERROR**2)

    @property
    def coordinates(self) -> Reparametrisation:
        """Coordinates without bounds."""
        return self.peaks.coordinates

    @property
    def evaluations_left(self) -> int:
        return self.settings.max_evaluations - self.target.evaluations


@dataclass(frozen=True)
class Draws:
    """The draws of `RUNS` runs, shaped (runs, draws), and what their sampler has to say of them."""

    sampler: str
    chains: Sample
    ess: Array
    r_hat: Array
    markov: bool = False
    account: str = ""
    problem: str = ""
    remedy: str = ""
    """A fault that only this sampler or the audit can see, and any remedy of its own."""
    evidence: Evidence = UNKNOWN
    tails: str = ""
    """What weighing the tails afresh showed, in a sentence."""

    @classmethod
    def measure(cls, sampler: str, chains: Sample, **details: Any) -> Self:
        ess, r_hat = np.array([ess_and_r_hat(draws) for draws in np.moveaxis(chains.values, 2, 0)]).T
        return cls(sampler, chains, ess, r_hat, **details)

    def satisfies(self, settings: SamplerSettings) -> bool:
        return not self.problem and self.shortage(settings) <= 1

    def shortage(self, settings: SamplerSettings) -> float:
        """By what factor the runs are too short for the requested ESS and R-hat."""
        needed = np.max([settings.ess / self.ess, (self.r_hat - 1) / (settings.r_hat - 1)])
        return float(needed) if np.isfinite(needed) else math.inf


class Abandoned(Draws):
    """The best points of a source of proposals whose `problem` no further fit mends. Another method must take over."""


class Stage(ABC):
    covers: tuple[Cover, ...] = ()
    """Those of the tails that its proposal has been extended by."""

    @abstractmethod
    def advance(self, job: Job, rng: np.random.Generator) -> "Stage | Draws":
        """Do one short round of work."""

    @abstractmethod
    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        """The best draws there are, for a run that is read or stopped before its end."""

    @abstractmethod
    def progress(self) -> float:
        """A rough share of the work that is done."""

    def worth(self) -> float:
        """Roughly, the independent draws that it has so far, whether or not they have converged."""
        return 0.0

    def guide(self, job: Job) -> Target | None:
        """A cheap stand-in for the job's target, if the stage has one."""
        return None

    def extend_proposal(
        self, job: Job, draws: Draws, cover: Cover, rng: np.random.Generator
    ) -> "Stage | Draws | None":
        """A new start whose proposal is extended by `cover`, for `draws` that neglect its tail; None if there is none."""
        return None


@dataclass(frozen=True)
class Sampler:
    """A sampler that works in stages, and so can be stopped and resumed. It registers under `calib.samplers`."""

    start: Callable[[Job, Survey, np.random.Generator], Stage | Draws]
    starting_points: Callable[[Target, SamplerSettings], int] = lambda target, settings: 0
    """How many draws from the prior, each with a finite likelihood, it starts from."""


def as_runs(sample: Sample) -> Sample:
    """Cut a flat sample into runs of equal length."""
    return sample[: len(sample) // RUNS * RUNS].reshape(RUNS, -1)
