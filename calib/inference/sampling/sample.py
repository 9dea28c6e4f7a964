"""Sampling a posterior: survey the prior, then advance a sampler's stages until they converge or meet the limit."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from calib.core.arrays import Array, as_matrix, positions
from calib.core.errors import InputError, did_you_mean, require_extra
from calib.core.likelihood import Likelihood, LikelihoodSum
from calib.core.parameters import Parameters
from calib.core.posterior import Evidence, Posterior
from calib.inference.checkpoint import Checkpoint, SamplerState
from calib.inference.sampling.cost import arithmetic, is_costly, is_frugal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers.external import OneCallStage, nested
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Sampler, Stage, as_runs
from calib.inference.sampling.search.peaks import Peaks
from calib.inference.sampling.search.survey import CLIMBERS, Survey, find_peaks, survey
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.standin.learning import Learning, cheap_target, training_batch_size
from calib.inference.sampling.standin.regression import fit_regression
from calib.inference.sampling.target import Examples, Target
from calib.inference.sampling.verdict import as_posterior, conclude, quantities, review
from calib.runtime.parallel import Workers
from calib.runtime.plugins import load_plugin
from calib.runtime.progress import progress

CHECKPOINT_SECONDS = 20.0
_EFFORT_ON_FUNCTIONS = 2.5
"""The factor on the size of the survey for a user's function, which can hide a narrow basin."""
_GROWTH, _MOST_GROWTH = 3, 25
"""The factor by which a function's survey grows with each further parameter, and the most that it grows in
all. A basin's share of the prior falls as a power."""
_SURVEY_SHARE = 0.05
"""The survey's largest share of `max_evaluations`, by which a study says that its likelihood is not cheap."""
_SURVEY_WORK = 1e11
"""The most multiplications that a survey may take: a few seconds."""
_FRUGAL_SURVEY, _FRUGAL_CLIMBERS, _FRUGAL_PROBES = 1500, 6, 4
_FLAT, _RULED_OUT = 1e-3, -1e29
_LEAST_ALLOWED = 0.1
"""The least share of the prior that cuts must leave for a frugal fit. A short survey of less would miss islands."""


@dataclass(frozen=True)
class Earlier:
    """A fit's seed, which fixes its survey, and any draws of it. A solver remembers its answers at both."""

    seed: int
    draws: Mapping[str, Array] = field(default_factory=dict)

    def among(self, parameters: Parameters, most: int, rng: np.random.Generator) -> Array:
        """Some of the draws. A parameter that they lack is drawn from its prior."""
        known = [name for name in parameters.names if name in self.draws]
        if not known:
            return np.empty((0, len(parameters.names)))
        distinct = rng.permutation(np.unique(as_matrix(self.draws, known), axis=0))[:most]
        values = parameters.draw(len(distinct), rng)
        values[:, positions(known, parameters.names)] = distinct
        return values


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
        earlier: Another fit of the same models, whose evaluations a stand-in can start from.

    Returns:
        The draws with their diagnostics, which say whether they converged.
    """
    settings = (settings or SamplerSettings()).for_size(len(parameters.names))
    _require_parameters(parameters, likelihood)
    target = Target(parameters, likelihood, workers)
    if not likelihood.terms:
        return _prior(target, settings, _generator(seed, 0))
    settings = settings.model_copy(update={"frugal": is_frugal(settings, likelihood)})
    store = Checkpoint(Path(checkpoint), target, settings, seed) if checkpoint else None
    with threadpool_limits(1), progress("Sampling", 1.0) as show:
        saved_at = time.monotonic()
        state = store.load() if store else None
        if settings.frugal and not (state and state.preface):
            # Calls are what takes the time, so the bar counts them, and can tell the time left.
            expected = _expected_calls(target.size, settings)
            target.watch = lambda calls: show(calls / max(expected, 1.1 * calls))
        if state is None and (settings.frugal or (settings.kind == "auto" and is_costly(target))):
            state = _begin_learning(target, settings, seed, earlier)
        state = state or _begin(target, settings, _generator(seed, 0))
        target.evaluations = state.evaluations
        while isinstance(stage := state.stage, Stage):
            if not target.watch:
                show(stage.progress())
            job, rng = Job(target, settings, state.peaks), _generator(seed, state.rounds)
            # The first round always runs, so that there are draws to show.
            stopped = job.evaluations_left <= 0 and state.rounds > 1
            following = stage.so_far(settings, rng) if stopped else stage.advance(job, rng)
            if isinstance(following, Draws):
                following = review(job, stage, following, rng)
            if isinstance(following, Abandoned) and job.evaluations_left > 0:
                state = _begin_again(target, settings, state.rounds, following.cause, rng)
            else:
                state = replace(
                    state, stage=following, rounds=state.rounds + 1, evaluations=target.evaluations
                )
            if store and (
                time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                or (isinstance(following, Draws) and store.path.exists())
            ):
                store.save(state)
                saved_at = time.monotonic()
        return conclude(
            Job(target, settings, state.peaks), stage, state.preface, _generator(seed, state.rounds)
        )


def require_sampler(parameters: Parameters, settings: SamplerSettings) -> None:
    """Raise what the sampler would on starting."""
    registered = load_plugin("samplers", settings.kind)
    if registered is nested:
        require_extra("dynesty", "nested")
    elif isinstance(registered, Sampler) and parameters.names:
        registered.starting_points(Target(parameters, LikelihoodSum(())), settings)


def _generator(seed: int, round_: int) -> np.random.Generator:
    # The second key keeps these streams apart from those that other steps of a study spawn from the seed.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(round_, 0x5A)))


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
    outcome = Draws.measure("prior", draws, markov=False)
    message = f"There are no data, so these are {count:,} independent draws from the prior."
    evidence = Evidence(0.0, 0.0) if settings.evidence else None
    return as_posterior(outcome, quantities(target.parameters), True, message, 0, evidence)


def _begin(target: Target, settings: SamplerSettings, rng: np.random.Generator) -> SamplerState:
    registered = load_plugin("samplers", settings.kind)
    sampler = registered if isinstance(registered, Sampler) else Sampler(OneCallStage.start)
    wanted = sampler.starting_points(target, settings)
    drawn, peaks = _searched(target, settings, wanted, sampler.walkers, 0, rng)
    return SamplerState(sampler.start(Job(target, settings, peaks), drawn), peaks, 1, target.evaluations)


def _searched(
    target: Target,
    settings: SamplerSettings,
    wanted: int,
    walkers: bool,
    for_training: int,
    rng: np.random.Generator,
) -> tuple[Survey, Peaks]:
    effort = 1 if target.smooth else _EFFORT_ON_FUNCTIONS
    count = max(int(effort * np.clip(2 * settings.ess, 600, 4000)), wanted)
    ample, affordable = (
        0,
        _SURVEY_WORK / (1 + arithmetic(target)) if not (target.smooth or settings.rough) else np.inf,
    )
    if not (target.smooth or settings.rough):
        wide = count * min(_GROWTH ** (target.size - 1), _MOST_GROWTH)
        count = max(count, min(wide, int(min(_SURVEY_SHARE * settings.max_evaluations, affordable / 2))))
        ample = count // 50
    finite = max(wanted * walkers, 100, 10 * target.size)
    drawn = survey(target, count, finite, ample, settings.max_evaluations, rng, for_training)
    climbers, probes = (
        (12, 0)
        if settings.rough
        else (CLIMBERS, int(min(effort * count, count + 100_000, max(count, affordable / 2))))
    )
    return drawn, find_peaks(target, drawn, climbers, probes)


def _begin_learning(
    target: Target, settings: SamplerSettings, seed: int, earlier: Earlier | None
) -> SamplerState:
    size, rng = target.size, _generator(seed, 0)
    batch, refit = training_batch_size(size, settings), earlier is not None and settings.rough
    if settings.frugal or refit:
        count = max(2 * batch, _FRUGAL_SURVEY // 3 if refit else _FRUGAL_SURVEY)
        drawn = survey(target, count, 0, 0, 0, _generator(earlier.seed if earlier else seed, 0), count)
        logs = drawn.sample.log_likelihood[drawn.sample.log_likelihood > _RULED_OUT]
        if len(logs) < max(_LEAST_ALLOWED * drawn.drawn, 10 * size):
            return _begin_again(
                target, settings, 0, "too little of the prior is allowed to fit a stand-in", rng
            )
        if not refit and np.mean(np.abs(logs - np.median(logs)) < _FLAT) > 0.5:
            return _begin_again(target, settings, 0, "it is flat, so no slope would lead to a peak", rng)
        peaks = None if refit else find_peaks(target, drawn, _FRUGAL_CLIMBERS, _FRUGAL_PROBES * count)
    else:
        drawn, peaks = _searched(target, settings, 2 * batch, False, 4 * batch, rng)
    assert drawn.examples
    points = [earlier.among(target.parameters, 2 * batch, rng)] if earlier else []
    if peaks:
        # The peaks' Laplace approximations are the first guess at the posterior.
        even = replace(peaks.normals, weights=(peaks.normals.weights + 1 / len(peaks.tops)) / 2)
        points += [peaks.tops.values, even.draw(batch, rng)]
    examples = Examples.join([drawn.examples, target.with_examples(np.vstack(points))[1]])
    stage = Learning.start(examples, drawn)
    if peaks is None:
        # One refit of many cannot afford exact climbs.
        regression = fit_regression(Reparametrisation.unbounded(target.parameters), examples, None, 0, rng)
        cheap = cheap_target(target, regression)
        peaks = find_peaks(cheap, replace(drawn, sample=cheap.evaluate(drawn.sample.values)), 12, 0)
    return SamplerState(stage, peaks, 1, target.evaluations)


def _begin_again(
    target: Target, settings: SamplerSettings, rounds: int, cause: str, rng: np.random.Generator
) -> SamplerState:
    target.watch = None
    preface = f"The likelihood was sampled directly, because {cause} ({target.evaluations:,} evaluations)."
    return replace(_begin(target, settings, rng), rounds=rounds + 1, preface=preface)


def _expected_calls(size: int, settings: SamplerSettings) -> int:
    """The expected calls of a frugal fit: the survey, the climbs, the training batches, the draws and the tails."""
    climbs = 2 * _FRUGAL_CLIMBERS * (size + 1) * (15 + 3 * size)
    return int(2 * _FRUGAL_SURVEY + climbs + 7 * training_batch_size(size, settings) + 2 * settings.ess)
