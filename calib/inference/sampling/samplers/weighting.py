"""Importance sampling from any source of proposals: try the source, fit it again while that pays, then weight its draws."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from calib.core.arrays import Array, Indices
from calib.core.posterior import Evidence
from calib.inference.diagnostics import PARETO_LIMIT, normalised, pareto_smooth, weights_ess
from calib.inference.evidence import from_weights
from calib.inference.sampling.audit.tails import Cover
from calib.inference.sampling.proposals.mixtures import resample
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Stage, as_runs
from calib.inference.sampling.settings import MOST_DRAWS, RUNS, SamplerSettings
from calib.inference.sampling.target import Sample, Target

_GOOD, _POOR = 0.6, 0.15
"""Efficiencies, in effective draws for each evaluation: no source can do much better than the first, given its
defensive part, and one below the second has not yet learnt the shape."""
_PAYS, _FAR_SHORT = 2, 2
"""Another fit must save this many times the evaluations of the round that tries it. It does where the first planned
draws are this many times too few, since heavy draws then rule, and a fit learns from them."""
_NEGLIGIBLE = 0.5
"""The weight of one draw, in requested effective draws, below which it cannot move a mean."""
_ORDINARY = 3
"""Weights up to this many times their mean are even, whatever the shape of their tail."""
_BATCHES_A_ROUND = 10
_GOLDEN = (5**0.5 - 1) / 2


class Source(ABC):
    """A source of proposals. Between two fits it is frozen, so the weights of its draws are exact."""

    name: ClassVar[str]
    most_fits: ClassVar[int]
    most_attempts: ClassVar[int]
    """How often it may be fitted, and how often its final draws may be thrown away."""
    hopeless: ClassVar[float]
    """The efficiency below which another method is quicker."""
    growth: ClassVar[float] = 1.0
    """The factor by which each trial is larger than the last."""
    covers: tuple[Cover, ...] = ()
    pool: Draws | None = None
    """Its draws, if a sampler makes them beforehand. They are taken in the order of `spread`."""

    @abstractmethod
    def weighted(
        self, job: Job, done: int, count: int, rng: np.random.Generator
    ) -> tuple["Source", Sample, Array]:
        """The next `count` draws of each run, after the first `done`, with the exact likelihood and their log weights."""

    @abstractmethod
    def picture(self, draws: Sample, logs: Array, rng: np.random.Generator) -> Sample:
        """The best equally weighted points that there are, though the weights cannot be trusted."""

    def refitted(self, job: Job, draws: Sample, logs: Array, rng: np.random.Generator) -> "Source":
        """The source after learning from these draws, unless it does that when it is `prepared` for a trial."""
        return self

    def prepared(self, job: Job, count: int | None, rng: np.random.Generator) -> "Source":
        """The source, ready for a trial or for `count` draws. Only if it is the same do its draws so far count."""
        return self

    def probed(self, job: Job, rng: np.random.Generator) -> tuple["Source", bool]:
        """The source after a search for regions that its draws avoid, and whether there is one."""
        return self, False

    @property
    def capacity(self) -> float:
        """The most draws that it has for a run."""
        return self.pool.chains.table.shape[1] if self.pool else math.inf

    @property
    def fault(self) -> str:
        return "the stand-in could not be sampled" if self.pool and self.pool.problem else ""

    def guide(self, job: Job) -> Target | None:
        return None

    def extended(self, job: Job, cover: Cover, rng: np.random.Generator) -> "Source":
        """The source after learning of a tail that its draws got wrong."""
        return self


@dataclass(frozen=True)
class Weighting(Stage):
    source: Source
    draws: Sample
    """(runs, draws), from the source as it now is."""
    log_weights: Array
    efficiencies: tuple[float, ...] = ()
    """Of each trial so far."""
    attempts: int = 1
    planned: int = 0
    """How many draws of each run to judge; zero until a trial has approved the source."""

    @classmethod
    def start(
        cls, job: Job, source: Source, efficiencies: tuple[float, ...] = (), attempts: int = 1
    ) -> "Weighting":
        none = Sample(np.empty((RUNS, 0, job.target.size + 2)))
        return cls(source, none, none.log_prior, efficiencies, attempts)

    @property
    def struggling(self) -> bool:
        return len(self.efficiencies) >= self.source.most_fits

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        done, batch = self.log_weights.shape[1], job.effort.batch // RUNS
        if not self.planned:
            count = int(batch * min(self.source.growth ** len(self.efficiencies), _BATCHES_A_ROUND))
            ready = replace(self, source=self.source.prepared(job, None, rng))
            return ready._drawn(job, count, rng)._tried(job, rng)
        if done < self.planned:
            return self._drawn(job, min(self.planned - done, _BATCHES_A_ROUND * batch), rng)
        return self._judged(job, rng)

    def _drawn(self, job: Job, count: int, rng: np.random.Generator) -> "Weighting":
        source, draws, logs = self.source.weighted(job, self.log_weights.shape[1], count, rng)
        draws, logs = Sample.join([self.draws, draws], 1), np.hstack([self.log_weights, logs])
        return replace(self, source=source, draws=draws, log_weights=logs)

    def _tried(self, job: Job, rng: np.random.Generator) -> Stage | Abandoned:
        """After a trial: fit the source again, give it up, or plan its draws."""
        efficiency, ess = weights_ess(self.log_weights) / self.log_weights.size, job.settings.ess
        stage = replace(self, efficiencies=(*self.efficiencies, efficiency))
        usable, surplus = max(efficiency, self.source.hopeless), job.effort.surplus
        planned = max(min(surplus * ess / usable, MOST_DRAWS), min(surplus, 1.5) * ess / usable, 200)
        # The next fit is expected to change the efficiency by as much as the last two did.
        change = abs(math.log(usable / (np.mean(self.efficiencies[-2:]) + 1e-9))) if self.efficiencies else 1
        pays = efficiency < _GOOD and planned * min(1 - efficiency, change) > _PAYS * self.log_weights.size
        # Each further attempt brings two more fits.
        may_refit = len(self.efficiencies) < self.source.most_fits + 2 * (self.attempts - 1)
        if may_refit and (efficiency < _POOR or pays):
            return stage._refitted(job, rng)
        if efficiency < self.source.hopeless:
            return stage._abandoned(job, rng)
        # Even weights say nothing of a region that gets no draws.
        source, neglected = self.source.probed(job, rng)
        if neglected:
            stage = replace(stage, source=source)
            return stage._refitted(job, rng) if may_refit else stage._abandoned(job, rng)
        if (source := source.prepared(job, int(planned), rng)) is not self.source:
            stage = Weighting.start(job, source, stage.efficiencies, self.attempts)
        return replace(stage, planned=int(min(planned / RUNS, source.capacity)))

    def _judged(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        """After the planned draws: accept them, add more, or throw them away."""
        settings, outcome, done = job.settings, self._outcome(job.settings, rng), self.log_weights.shape[1]
        if outcome.problem:
            return self._again(job, rng)
        ess, weights = weights_ess(self.log_weights), normalised(self.log_weights.ravel())
        # A stand-in's draws are never left to the audit, which the same stand-in guides.
        lack = job.sd_shortage(self.draws.reshape(-1), weights, 0 if self.source.pool else ess)
        if outcome.satisfies(settings) and lack <= 1:
            return outcome
        # One heavy draw can undo what the trial promised, and no number of further draws would outweigh it.
        undone = self.attempts == 1 and outcome.shortage(settings) > _FAR_SHORT
        if undone or done >= self.source.capacity or ess < self.source.hopeless * weights.size:
            return self._again(job, rng)
        growth = np.clip(1.05 * max(lack, outcome.shortage(settings)), 1.1, 2)
        return replace(self, planned=int(min(growth * done + 1, self.source.capacity)))

    def _again(self, job: Job, rng: np.random.Generator, cause: str = "") -> Stage | Abandoned:
        if self.attempts == self.source.most_attempts:
            return self._abandoned(job, rng, cause)
        return replace(self, attempts=self.attempts + 1)._refitted(job, rng)

    def _refitted(self, job: Job, rng: np.random.Generator) -> "Weighting":
        source = self.source.refitted(job, self.draws.reshape(-1), self.log_weights.ravel(), rng)
        return Weighting.start(job, source, self.efficiencies, self.attempts)

    def _abandoned(self, job: Job, rng: np.random.Generator, cause: str = "") -> Abandoned:
        cause = cause or self.source.fault or heavy_tail(self.log_weights.ravel(), job.settings.ess)
        problem = cause or "the weights stayed too uneven"
        return Abandoned.measure(self.source.name, self.picture(rng), problem=problem)

    def picture(self, rng: np.random.Generator) -> Sample:
        return as_runs(self.source.picture(self.draws.reshape(-1), self.log_weights.ravel(), rng))

    def _outcome(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        name, pool, done = self.source.name, self.source.pool, self.log_weights.shape[1]
        if not np.isfinite(self.log_weights).any(axis=1).all():
            return Draws.measure(name, self.picture(rng), problem="the proposal was still being fitted")
        # Correlated draws go back side by side.
        order = np.argsort(spread(pool)[:done]) if pool else np.arange(done)
        outcome = resampled(name, self.draws[:, order], self.log_weights[:, order], settings, rng)
        own, drawn = from_weights(self.log_weights.ravel()), pool.evidence if pool else Evidence(0, 0)
        evidence = Evidence(drawn.log + own.log, math.hypot(drawn.error, own.error))
        return replace(outcome, problem=outcome.problem or self.source.fault, evidence=evidence)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        outcome = self._outcome(settings, rng)
        return replace(outcome, problem=outcome.problem or "the draws were still being weighted")

    def guide(self, job: Job) -> Target | None:
        return self.source.guide(job)

    @property
    def covers(self) -> tuple[Cover, ...]:  # type: ignore[override]
        return self.source.covers

    def extend_proposal(
        self, job: Job, draws: Draws, cover: Cover, rng: np.random.Generator
    ) -> Stage | Draws:
        extended = replace(self, source=self.source.extended(job, cover, rng))
        return extended._again(job, rng, "the draws missed a tail")

    def worth(self) -> float:
        return weights_ess(self.log_weights) if self.log_weights.size else 0.0

    def progress(self) -> float:
        if self.planned:
            return 0.5 + 0.45 * len(self.log_weights.T) / self.planned
        return 0.5 - 0.2 * 0.7 ** len(self.efficiencies)


def spread(pool: Draws) -> Indices:
    """An order of each run's draws in which any first part lies evenly along the run."""
    return np.argsort(np.arange(pool.chains.table.shape[1]) * _GOLDEN % 1)


def resampled(
    name: str, draws: Sample, logs: Array, settings: SamplerSettings, rng: np.random.Generator
) -> Draws:
    """Equally weighted draws from weighted runs. Smoothing the weights would hide a draw that has found a mode."""
    flat, ess = logs.ravel(), weights_ess(logs.ravel())
    # No fewer than were weighted, or resampling would lose the many light draws that settle a heavy tail.
    each = int(np.clip(max(4 * ess, len(flat)), 100, settings.most_draws) // RUNS)
    chains = [draws.table[run, resample(normalised(logs[run]), each, rng)] for run in range(RUNS)]
    account = f"{len(flat):,} weighted draws, worth {ess:,.0f}, with Pareto k {pareto_smooth(flat)[1]:.2f} "
    account += f"and at most {100 * normalised(flat).max():.2g}% of the weight on one"
    return Draws.measure(
        name, Sample(np.array(chains)), account=account, problem=heavy_tail(flat, settings.ess)
    )


def heavy_tail(logs: Array, ess: int) -> str:
    """The fault of weights with a heavy tail, if any. Among nearly equal weights k is often high, and harmless."""
    harmless = max(_NEGLIGIBLE / max(ess, 200), _ORDINARY / max(len(logs), 1))
    if not np.isfinite(logs).any() or normalised(logs).max() <= harmless:
        return ""
    shape = pareto_smooth(logs)[1]
    return "" if shape <= PARETO_LIMIT else f"the weights have a heavy tail (Pareto k {shape:.2f})"
