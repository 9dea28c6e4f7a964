"""Samplers that make one whole run in a call: dynesty, and plug-ins. Runs are added until they suffice."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError, require_extra
from calib.core.posterior import Evidence
from calib.inference.diagnostics import normalised, weights_ess
from calib.inference.sampling.proposals.mixtures import resample
from calib.inference.sampling.samplers.stage import UNKNOWN, Draws, Job, Stage
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import RUNS, SamplerSettings, walker_count
from calib.inference.sampling.target import Sample, Target
from calib.runtime.plugins import load_plugin


class Run(NamedTuple):
    """What a plug-in returns."""

    draws: Array
    """The draws, (draws, free parameters): equally weighted, after warm-up, with correlated draws side by side."""
    evidence: Evidence | None = None


def live_points(parameters: int, settings: SamplerSettings) -> int:
    usual = max(settings.ess // 6, 25 * parameters, 100)
    return walker_count(settings, usual, 5 * (parameters + 1), parameters)


def nested(target: Target, settings: SamplerSettings, rng: np.random.Generator) -> Run:
    sampler = require_extra("dynesty", "nested").NestedSampler(
        lambda values: float(target.evaluate(values[None]).log_likelihood[0]),
        lambda unit: target.parameters.from_unit(unit[None])[0],
        target.size,
        nlive=live_points(target.size, settings),
        rstate=rng,
    )
    sampler.run_nested(dlogz=0.05, maxcall=settings.max_evaluations // RUNS, print_progress=False)
    results = sampler.results
    # The points come in order of likelihood, which would look like a drift.
    order = rng.permutation(len(results.logwt))
    rows = order[resample(normalised(results.logwt[order]), int(2 * weights_ess(results.logwt)) + 4, rng)]
    log_evidence = float(results.logz[-1] - np.log(target.parameters.allowed_share))
    return Run(results.samples[rows], Evidence(log_evidence, float(results.logzerr[-1])))


@dataclass(frozen=True)
class OneCallStage(Stage):
    kind: str
    chains: Sample
    evidences: Array
    """(calls, 2): each call's log evidence and error, or NaN."""

    @classmethod
    def start(cls, job: Job, survey: Survey, rng: np.random.Generator) -> "OneCallStage":
        return cls(job.settings.kind, Sample(np.empty((RUNS, 0, job.target.size + 2))), np.empty((0, 2)))

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        sampler = load_plugin("samplers", self.kind)
        runs = job.target.map_runs(
            partial(_call, sampler, job.settings), rng.spawn(RUNS), 1000 * job.settings.ess
        )
        length = min(job.settings.most_draws // RUNS, *(len(draws) for draws, _ in runs))
        added = Sample(np.array([draws.thinned(length).table for draws, _ in runs]))
        evidences = np.vstack([self.evidences, *(evidence or UNKNOWN for _, evidence in runs)])
        longer = OneCallStage(self.kind, Sample.join([self.chains, added], 1), evidences)
        outcome = longer.so_far(job.settings, rng)
        if outcome.satisfies(job.settings):
            return outcome
        return (
            longer if job.evaluations_left > 0 else replace(outcome, problem="the limit cut the runs short")
        )

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        chains = self.chains.thinned(settings.most_draws // RUNS, 1)
        logs, errors = self.evidences.T
        evidence = Evidence(
            logs.mean(), math.sqrt(np.maximum((errors**2).mean(), logs.var(ddof=1)) / len(logs))
        )
        return Draws.measure(self.kind, chains, account=f"{len(logs)} independent runs", evidence=evidence)

    def progress(self) -> float:
        return 1 - RUNS / (RUNS + len(self.evidences))


def _call(
    sampler: Callable[..., Run], settings: SamplerSettings, target: Target, rng: np.random.Generator
) -> tuple[Sample, Evidence | None]:
    draws, evidence = sampler(target, settings, rng)
    if np.shape(draws)[1:] == (target.size,) and len(draws):
        sample = target.evaluate(
            np.asarray(draws, dtype=float)[:: math.ceil(RUNS * len(draws) / settings.most_draws)]
        )
        if np.isfinite(sample.log_density()).all():
            return sample, evidence
    raise InputError(
        f"the sampler {settings.kind!r} did not return draws of the posterior",
        place="sampler.kind",
        remedy=f"They must be shaped (draws, {target.size}), each with a finite prior and likelihood.",
    )
