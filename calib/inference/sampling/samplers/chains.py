"""Markov chains for any kernel: warm-up in doubling windows, thinning, and the rule for stopping."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from calib.inference.diagnostics import bulk_ess, r_hat
from calib.inference.sampling.samplers.stage import Draws, Job, Sampler, Stage, as_runs
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import RUNS, SamplerSettings
from calib.inference.sampling.target import Sample, Target

_WARM_R_HAT = 1.03
"""The limit on R-hat between the ends of a warm-up window. The final one is stricter."""
_DRIFT_BY_CHANCE = 12
"""How far above one chance takes R-hat, times the ESS."""


class Pace(NamedTuple):
    round_steps: int
    """The steps between chances of a checkpoint."""
    autocorrelation_times: int
    """The least length of a walker. Shorter ones overstate their effective sample size."""


class Kernel(ABC):
    """A rule that moves walkers. They are ordered by run, and runs never exchange points."""

    name: ClassVar[str]

    @property
    def pace(self) -> Pace:
        return Pace(round_steps=100, autocorrelation_times=50)

    @property
    def problem(self) -> str:
        """A reason to distrust the steps since the last adaptation."""
        return ""

    def refined(self, job: Job, kept: Sample, ess: float, rng: np.random.Generator) -> "Kernel":
        """The kernel with which to lengthen runs that are past their warm-up."""
        return self

    @abstractmethod
    def walk(
        self, job: Job, walkers: Sample, steps: int, tune: bool, rng: np.random.Generator
    ) -> tuple[Sample, "Kernel"]:
        """The path, shaped (walkers, steps), and the kernel, which may change only if `tune` is set."""

    def adapted(
        self, job: Job, window: Sample, ess: float, rng: np.random.Generator
    ) -> tuple[Sample, "Kernel"]:
        """Walkers and kernel after a warm-up window, shaped (walkers, steps), of `ess` effective draws."""
        return without_stragglers(window, rng), self


@dataclass(frozen=True)
class Chains(Stage):
    kernel: Kernel
    walkers: Sample
    kept: Sample
    """(walkers, steps): every `stride`-th step since warm-up, or since its present window began."""
    due: int
    """The number of steps at which to judge them."""
    steps: int = 0
    stride: int = 1
    warming: bool = True
    discarded: int = 0

    @classmethod
    def start(cls, kernel: Kernel, walkers: Sample, window: int) -> "Chains":
        return cls(kernel, walkers, walkers[:, None][:, :0], window)

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        # Steps that will be discarded are cut short.
        if self.steps < self.due and (self.warming or not self.kernel.problem):
            return self._walked(job, rng)
        return self._after_window(job, rng) if self.warming else self._judged(job, rng)

    def _walked(self, job: Job, rng: np.random.Generator) -> "Chains":
        count = min(self.due - self.steps, self.kernel.pace.round_steps)
        path, kernel = self.kernel.walk(job, self.walkers, count, self.warming, rng)
        stride = self.stride
        kept = Sample.join([self.kept, path[:, -self.steps % stride :: stride]], 1)
        while kept.table.shape[1] > max(2 * job.settings.most_draws // len(kept), 32):
            kept, stride = kept[:, ::2], 2 * stride
        steps = self.steps + count
        return replace(self, kernel=kernel, walkers=path[:, -1], kept=kept, steps=steps, stride=stride)

    def _after_window(self, job: Job, rng: np.random.Generator) -> "Chains":
        """Warm-up ends with a window of several autocorrelation times in which nothing drifts."""
        each = [bulk_ess(draws) for draws in np.moveaxis(self._runs().values, 2, 0)]
        ess = float(np.nan_to_num(np.min(each)))
        settled = ess > 2 * len(self.walkers) and not self._drifts(ess, _WARM_R_HAT)
        warming = not settled and job.evaluations_left > 0.7 * job.settings.max_evaluations
        walkers, kernel = self.kernel.adapted(job, self.kept, ess, rng)
        due = self.steps * (2 if warming else np.clip(job.settings.ess / max(ess, 1), 1, 3))
        return self._afresh(kernel, walkers, int(due), warming)

    def _afresh(self, kernel: Kernel, walkers: Sample, due: int, warming: bool) -> "Chains":
        fresh = Chains.start(kernel, walkers, due)
        return replace(fresh, warming=warming, discarded=self.discarded + self.steps)

    def _judged(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        settings, outcome = job.settings, self.so_far(job.settings, rng)
        ess = float(np.nan_to_num(outcome.ess.min()))
        draws, shortage = outcome.chains.reshape(-1), outcome.shortage(settings)
        if outcome.satisfies(settings):
            shortage = job.sd_shortage(draws, np.full(len(draws), 1 / len(draws)), ess) * len(draws) / ess
            if shortage <= 1:
                return outcome
        kernel = self.kernel.refined(job, self.kept, ess, rng)
        if self.kernel.problem:
            return self._afresh(kernel, self.walkers, self.due, False)
        return replace(self, kernel=kernel, due=int(self.steps * np.clip(1.1 * shortage, 1.3, 2.5)) + 1)

    def _runs(self, most: int = 2**62) -> Sample:
        """The draws by run. Within a run one walker follows another, so that its autocorrelation shows."""
        return self.kept.thinned(max(most // len(self.kept), 1), 1).reshape(RUNS, -1)

    def _drifts(self, ess: float, limit: float) -> bool:
        """Whether the first and last thirds of the steps differ. Runs that drift alike would agree with each other."""
        third = max(self.kept.table.shape[1] // 3, 1)
        ends = Sample.join([self.kept[:, :third].reshape(1, -1), self.kept[:, -third:].reshape(1, -1)])
        worst = np.max([r_hat(draws) for draws in np.moveaxis(ends.values, 2, 0)])
        return bool(worst > max(limit, 1 + _DRIFT_BY_CHANCE / ess))

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        started = self.kept.table.size > 0
        chains = self._runs(settings.most_draws) if started else as_runs(self.walkers)
        outcome, problem = Draws.measure(self.kernel.name, chains, markov=True), self.kernel.problem
        times = self.kernel.pace.autocorrelation_times
        if self.warming or not started:
            problem = "the warm-up had not ended"
        elif not problem and self._drifts(outcome.ess.min(), settings.r_hat):
            problem = "early and late steps disagree"
        elif not problem and outcome.ess.min() < min(times * len(self.walkers), 4 * settings.ess, 8000):
            problem = f"a walker is shorter than {times} autocorrelation times"
        account = f"{RUNS} chains of {len(self.walkers) // RUNS} walkers, {self.steps:,} steps"
        return replace(outcome, account=f"{account} after {self.discarded:,} of warm-up", problem=problem)

    def worth(self) -> float:
        return self.kept.log_likelihood.size * self.stride * 5 / self.kernel.pace.autocorrelation_times

    def progress(self) -> float:
        return 0.3 if self.warming else 0.3 + 0.7 * self.steps / self.due


def chain_sampler(
    kernel: Callable[[Target], Kernel], walkers: Callable[[int, SamplerSettings], int]
) -> Sampler:
    """Chains that start from draws of the prior, with `walkers` in each run for that many parameters."""

    def count(target: Target, settings: SamplerSettings) -> int:
        return RUNS * walkers(target.size, settings)

    def start(job: Job, survey: Survey, rng: np.random.Generator) -> Stage:
        return Chains.start(kernel(job.target), survey.sample[: count(job.target, job.settings)], 100)

    return Sampler(start, count)


def without_stragglers(window: Sample, rng: np.random.Generator) -> Sample:
    """The last step, with each walker that never left a low side peak moved to where a peer of its run has been."""
    logs = window.log_density()
    walkers, late = window.table[:, -1].copy(), logs.shape[1] // 2
    for rows in np.arange(len(logs)).reshape(RUNS, -1):
        lost = logs[rows].max(axis=1) < np.quantile(logs[rows, late:], 0.5) - 3
        peers = rng.choice(rows[~lost], lost.sum())
        walkers[rows[lost]] = window.table[peers, rng.integers(late, logs.shape[1], len(peers))]
    return Sample(walkers)
