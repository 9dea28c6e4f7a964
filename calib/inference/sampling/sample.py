"""Sampling a posterior: search for its peaks, propose, weight, and audit, in rounds that can be resumed."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from calib.core.arrays import as_points
from calib.core.errors import InputError, did_you_mean, require_extra
from calib.core.likelihood import Likelihood, LikelihoodSum
from calib.core.parameters import Parameters
from calib.core.posterior import Evidence, Posterior
from calib.inference.checkpoint import Checkpoint, SamplerState
from calib.inference.sampling.audit.review import review
from calib.inference.sampling.cost import calls_a_solver
from calib.inference.sampling.effort import Effort
from calib.inference.sampling.samplers.external import OneCallStage, live_points, nested
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Sampler, Stage, as_runs
from calib.inference.sampling.search.peaks import Earlier, Peaks
from calib.inference.sampling.search.survey import Survey, completed, find_peaks, survey
from calib.inference.sampling.settings import SamplerSettings, for_size
from calib.inference.sampling.target import Target
from calib.inference.sampling.verdict import as_posterior, conclude, quantities
from calib.runtime.parallel import Workers, one_thread
from calib.runtime.plugins import load_plugin
from calib.runtime.progress import progress

CHECKPOINT_SECONDS = 20.0
_FLAT, _RULED_OUT = 1e-3, -1e29
_MOST_GUESSED = 4000
_LONG_SECONDS = 3600
_LEAST_ALLOWED = 0.1
"""The least share of the prior that cuts must leave for a stand-in. A short survey of less would miss islands."""


def sample(
    parameters: Parameters,
    likelihood: Likelihood,
    settings: SamplerSettings | None = None,
    *,
    seed: int,
    workers: Workers | None = None,
    checkpoint: Path | None = None,
    earlier: Earlier | None = None,
) -> Posterior:
    """Sample a posterior.

    Args:
        parameters, likelihood: The priors, and the likelihood of their names.
        settings: Which sampler, and how precise.
        seed: Fixes the draws, for any `workers` and whether or not the run was resumed.
        workers: Where the work runs; by default, in this process.
        checkpoint: A file to resume from and to save to.
        earlier: Another fit of the same models, whose draws and peaks this one starts from.

    Returns:
        The draws with their diagnostics, which say whether they converged.
    """
    settings = for_size(settings or SamplerSettings(), len(parameters.names))
    _require_parameters(parameters, likelihood)
    target = Target(parameters, likelihood, workers)
    if not likelihood.terms:
        return _prior(target, settings, _generator(seed, 0))
    run = _Run(target, settings, seed, earlier, checkpoint)
    with run.started("Sampling") as (state, show):
        while isinstance(stage := state.stage, Stage):
            show(stage.progress())
            job, rng = run.job(state), _generator(seed, state.rounds)
            # The first round always runs, so that there are draws to show.
            stopped = job.evaluations_left <= 0 and state.rounds > 1
            following = stage.so_far(settings, rng) if stopped else stage.advance(job, rng)
            if isinstance(following, Draws):
                following = review(job, stage, following, rng)
            moved = replace(state, stage=following)
            if isinstance(following, Abandoned) and job.evaluations_left > 0:
                moved = run.begin(following.problem)
            state = replace(moved, rounds=state.rounds + 1, evaluations=target.evaluations)
            run.save(state, last=isinstance(following, Draws))
        return conclude(run.job(state), stage, state.preface)


def search(
    parameters: Parameters,
    likelihood: Likelihood,
    settings: SamplerSettings,
    *,
    seed: int,
    workers: Workers | None = None,
    checkpoint: Path | None = None,
    wide: bool = False,
) -> Peaks:
    """The search with which `sample` begins, for several fits to share. A `wide` one ignores `settings.frugal`."""
    _require_parameters(parameters, likelihood)
    target = Target(parameters, likelihood, workers)
    run = _Run(target, for_size(settings, target.size), seed, None, checkpoint, wide, Sampler(_stop))
    with run.started("Searching for modes") as (state, _):
        run.save(state, last=True)
        return state.peaks


def _stop(job: Job, drawn: Survey, rng: np.random.Generator) -> Draws:
    return Draws.measure("search", as_runs(drawn.sample[:400]), problem="it is only the search for modes")


@dataclass
class _Run:
    """One call of the sampler: how it begins or resumes, and when it is saved."""

    target: Target
    settings: SamplerSettings
    seed: int
    earlier: Earlier | None
    checkpoint: Path | None
    wide: bool = False
    sampler: Sampler | None = None
    """In place of the one that the settings name."""
    saved_at: float = field(default_factory=time.monotonic)

    def job(self, state: SamplerState) -> Job:
        covers = state.stage.covers if isinstance(state.stage, Stage) else ()
        return Job(self.target, self.settings, state.effort, state.peaks, covers)

    @property
    def _store(self) -> Checkpoint | None:
        path = self.checkpoint
        return Checkpoint(Path(path), self.target, self.settings, self.seed) if path else None

    @contextmanager
    def started(self, description: str) -> Iterator[tuple[SamplerState, Callable[[float], None]]]:
        """The state to go on from, and a function that shows the progress."""
        with one_thread(), progress(description, 1.0) as show:
            target, state = self.target, self._store.load() if self._store else None
            if calls_a_solver(target.likelihood):
                effort = Effort.of(target, self.settings, self.earlier, wide=self.wide)
                expected = effort.expected_calls(target.size, self.settings.ess)
                if effort.examples:
                    # Calls are what takes the time, so the bar counts them, and can tell the time left.
                    target.watch = lambda calls: show(calls / max(expected, 1.1 * calls))
                if not (state or self.earlier):
                    _say_if_long(target, expected)
            state = state or self.begin()
            target.evaluations = state.evaluations
            yield state, lambda share: None if target.watch else show(share)

    def save(self, state: SamplerState, last: bool) -> None:
        due = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        if (store := self._store) and (due or (last and store.path.exists())):
            store.save(state)
            self.saved_at = time.monotonic()

    def begin(self, cause: str = "") -> SamplerState:
        """Search, and start the sampler. A `cause` says why a stand-in is ruled out."""
        target, parameters = self.target, self.target.parameters
        size, spent = target.size, target.evaluations
        effort = Effort.of(target, self.settings, self.earlier, direct=bool(cause), wide=self.wide)
        preface = cause and f"The likelihood was sampled directly, because {cause} ({spent:,} evaluations)."
        kind = "stand-in" if effort.examples else self.settings.kind.replace("stand-in", "auto")
        registered, rng = self.sampler or load_plugin("samplers", kind), _generator(self.seed, 0)
        sampler = registered if isinstance(registered, Sampler) else Sampler(OneCallStage.start)
        least = 0 if effort.examples else max(sampler.starting_points(target, self.settings), 100, 10 * size)
        earlier = self.earlier or Earlier(self.seed)
        found, none = earlier.peaks, np.empty((0, size))
        marks = (completed(points, parameters, rng) for points in target.likelihood.landmarks(parameters))
        known = np.vstack([none, *marks])
        some = {name: each[:: 1 + len(each) // _MOST_GUESSED] for name, each in earlier.draws.items()}
        guess = rng.permutation(completed(some, parameters, rng))
        drawn = survey(target, effort, least, known, guess, _generator(earlier.seed, 0, 1))
        if effort.examples and (obstacle := _unlearnable(drawn, size)):
            return self.begin(obstacle)
        if found and not effort.probes and _hold_for(found, target):
            peaks = found
        else:
            tops = completed(as_points(found.tops.values, found.names), parameters, rng) if found else none
            peaks = find_peaks(target, drawn, effort.climbers, effort.probes, tops)
            peaks = replace(peaks, surveyed=max(peaks.surveyed, found.surveyed if found else 0))
        stage = sampler.start(Job(target, self.settings, effort, peaks), drawn, rng)
        return SamplerState(stage, effort, peaks, rounds=1, evaluations=target.evaluations, preface=preface)


def _hold_for(peaks: Peaks, target: Target) -> bool:
    """Whether the peaks are those of this very posterior."""
    return peaks.names == target.parameters.names and np.allclose(
        target.evaluate(peaks.tops.values).table, peaks.tops.table, rtol=0, atol=1e-6
    )


def _unlearnable(drawn: Survey, size: int) -> str:
    logs = drawn.sample.log_likelihood[drawn.sample.log_likelihood > _RULED_OUT]
    if len(logs) < max(_LEAST_ALLOWED * drawn.drawn, 10 * size):
        return "too little of the prior is allowed to fit a stand-in"
    flat = np.mean(np.abs(logs - np.median(logs)) < _FLAT) > 0.5
    return "it is flat, so no slope would lead to a peak" if flat else ""


def _say_if_long(target: Target, calls: int) -> None:
    """Time two calls of a solver. The clock decides only whether this is said."""
    alone, seconds = Target(target.parameters, target.likelihood), []
    for point in target.parameters.draw(2, np.random.default_rng(0x5A)):
        start = time.perf_counter()
        alone.evaluate(point[None])
        seconds.append(time.perf_counter() - start)
    if min(seconds) * calls > _LONG_SECONDS:
        print(
            f"note: a call of the solver takes {min(seconds):.2g} s, and this fit makes about {calls:,.0f}: "
            f"{min(seconds) * calls / 3600:,.0f} CPU hours. With emulate = true under [model] it needs about a hundred.",
            file=sys.stderr,
        )


def require_sampler(parameters: Parameters, settings: SamplerSettings) -> None:
    """Raise what the sampler would on starting."""
    registered = load_plugin("samplers", settings.kind)
    if registered is nested:
        require_extra("dynesty", "nested")
        live_points(len(parameters.names), settings)
    elif isinstance(registered, Sampler) and parameters.names:
        registered.starting_points(Target(parameters, LikelihoodSum(())), settings)


def _generator(seed: int, round_: int, *part: int) -> np.random.Generator:
    # The second key keeps these streams apart from those that other steps of a study spawn from the seed.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(round_, 0x5A, *part)))


def _require_parameters(parameters: Parameters, likelihood: Likelihood) -> None:
    if not parameters.names:
        raise InputError(
            "there is no free parameter to sample", remedy="Give at least one parameter a prior."
        )
    for name in likelihood.parameters:
        if name not in parameters.entries:
            raise InputError(
                f"the likelihood needs the parameter {name!r}, which has no prior or value",
                remedy=did_you_mean(name, parameters.entries),
            )


def _prior(target: Target, settings: SamplerSettings, rng: np.random.Generator) -> Posterior:
    count = min(max(20 * settings.ess, 4000), settings.most_draws)
    draws = as_runs(target.evaluate(target.parameters.draw(count, rng)))
    outcome = Draws.measure("prior", draws)
    message = f"There are no data, so these are {count:,} independent draws from the prior."
    evidence = Evidence(0.0, 0.0) if settings.evidence else None
    return as_posterior(outcome, quantities(target.parameters), True, message, 0, evidence)
