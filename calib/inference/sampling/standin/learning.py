"""Sampling a costly likelihood: learn a stand-in, sample that, and weight its draws by the exact likelihood."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Indices
from calib.inference.diagnostics import log_sum_exp, normalised, pareto_smooth, weights_ess
from calib.inference.evidence import from_weights
from calib.inference.sampling.proposals.mixtures import NormalMixture
from calib.inference.sampling.samplers.auto import AUTO, Automatic
from calib.inference.sampling.samplers.guided import Guided
from calib.inference.sampling.samplers.importance import heavy_tail, resampled_runs
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Stage, as_runs
from calib.inference.sampling.samplers.tempering import Tempering, particle_count
from calib.inference.sampling.search.survey import Survey
from calib.inference.sampling.settings import RUNS, SamplerSettings
from calib.inference.sampling.standin.regression import Regression, StandIn, fit_regression
from calib.inference.sampling.standin.shortfall import seek_shortfall
from calib.inference.sampling.tails import Guide
from calib.inference.sampling.target import Examples, Sample, Target
from calib.inference.sampling.verdict import bridged

_NAME = "importance sampling from a stand-in"
_UNEVEN = "the stand-in's weights stayed too uneven"
_WIDE_SHARE, _WIDE_SHARE_IN_LEARNING = 0.35, 0.6
_GOOD_IF_FRUGAL, _GOOD, _GOOD_IF_ROUGH, _POOR = 0.7, 0.6, 0.25, 0.1
"""The efficiencies, in effective draws for each exact evaluation, at which a stand-in will do: in a frugal
fit, an ordinary one, a rough one, and as a last resort."""
_MOST_FITS, _PATIENCE, _MOST_ATTEMPTS, _MOST_ATTEMPTS_IF_FRUGAL = 16, 4, 3, 4
_HEAVIEST_DRAW, _MOST_DILUTION = 5.0, 2.2
"""The weight, in requested effective draws, whose copies could pass for a mode; and the most by which more
draws may dilute it."""
_SD_ERROR = 1.1
"""The most that a sd's relative error may be, over 1/sqrt(ess). A normal posterior has 0.7."""
_POOL_EVALUATIONS = 500
"""The most evaluations of the stand-in for each effective draw."""
_SHORTFALL = 2.0
"""The largest shortfall of a trusted stand-in. With no more than this, it has no heavy weights in store."""
_ROUND, _MOST_KEPT = 2000, 3000
_GOLDEN = (5**0.5 - 1) / 2


def training_batch_size(size: int, settings: SamplerSettings) -> int:
    """The size of a training batch, the exact evaluations between two fits of the stand-in.

    It is several for each term of a quadratic, if those are few.
    """
    terms = (size + 1) * (size + 2) // 2
    ample = 3 * terms if settings.frugal or settings.rough else max(6 * terms, 1000)
    return int(np.clip(ample, 128 if settings.rough else 256, max(1.2 * terms, 1100)))


def cheap_target(target: Target, regression: Regression, knee: float = -np.inf) -> Target:
    return Target(target.parameters, StandIn(target.parameters.names, regression, knee), batch=1024)


@dataclass(frozen=True)
class Learning(Stage):
    """The stage that trains a stand-in: each round fits it, and evaluates the likelihood where it puts the posterior."""

    examples: Examples
    surveyed: Array
    """Draws from the prior."""
    particles: Sample
    efficiencies: Array
    """The efficiency of each round's draws, which its fit had not seen."""
    regression: Regression | None = None
    knee: float = -np.inf
    step: float = Tempering.step
    attempts: int = 0
    suspect: bool = False
    """Whether it was slow to learn, or has met a heavy tail. Trying until none shows would pass by luck."""
    tails: tuple[NormalMixture, ...] = ()
    """Covers of the tails that earlier attempts got wrong."""
    shortfall: float = np.nan
    """The most by which a frugal fit's search found the stand-in's logarithm too low."""

    @classmethod
    def start(cls, examples: Examples, survey: Survey) -> "Learning":
        return cls(examples, survey.sample.values[:4000], survey.sample[:4000], np.empty(0))

    def advance(self, job: Job, rng: np.random.Generator) -> Stage:
        settings, seen = job.settings, self.efficiencies
        if len(seen):
            good = _GOOD_IF_ROUGH if settings.rough else _GOOD_IF_FRUGAL if settings.frugal else _GOOD
            # A round that is far worse than those before has met a false peak, which the next fit removes.
            stalled = len(seen) > 2 and 0.8 < seen[-1] / (seen[-3:-1].max() + 1e-9) < 1.05
            hopeless = len(seen) > 2 * _PATIENCE and seen[-_PATIENCE:].max() < 1.3 * seen[:-_PATIENCE].max()
            last = hopeless or len(seen) >= _MOST_FITS
            short = self.shortfall > _SHORTFALL and len(seen) < 2 * _PATIENCE
            if not short and seen[-1] >= (_POOR if last else _GOOD_IF_ROUGH if stalled else good):
                # The fit that has been tried, since the next might have a false peak.
                suspect = self.suspect or (len(seen) > 2 * _PATIENCE and not settings.rough)
                return Correcting.start(job, replace(self, suspect=suspect), rng)
            if last:
                return Abandoned(self.particles, _UNEVEN)
        thorough = bool(settings.frugal) and not settings.rough
        regression = fit_regression(
            job.coordinates, self.examples, self.regression, 30 if thorough else 8, rng, thorough
        )
        return replace(self, regression=regression)._trained(job, rng)

    @property
    def trusted(self) -> bool:
        """Whether the stand-in has no heavy weights in store. In a frugal fit, the search for a shortfall decides."""
        return not self.suspect if np.isnan(self.shortfall) else self.shortfall <= _SHORTFALL

    def again(self, job: Job, cause: str) -> Stage:
        """The next attempt, if one is left."""
        if self.attempts + 1 == (_MOST_ATTEMPTS_IF_FRUGAL if job.settings.frugal else _MOST_ATTEMPTS):
            return Abandoned(self.particles, cause)
        return replace(self, efficiencies=np.zeros(1), attempts=self.attempts + 1)

    def cheap(self, job: Job, ess: int | None = None) -> Job:
        """The same job for the stand-in."""
        assert self.regression
        settings = SamplerSettings(
            ess=min(ess or job.settings.ess, 1_000_000),
            r_hat=job.settings.r_hat,
            max_evaluations=_POOL_EVALUATIONS * max(ess or 0, 1000),
            walkers=job.settings.walkers or (16 if job.settings.rough else 64),
        )
        return Job(cheap_target(job.target, self.regression, self.knee), settings, job.peaks)

    def survey(self, cheap: Job) -> Survey:
        sample = cheap.target.evaluate(self.surveyed)
        return Survey(sample, sample.values, len(sample))

    def defending(self, job: Job, share: float) -> "Learning":
        assert self.regression
        stand_in = StandIn(job.target.parameters.names, self.regression)
        return replace(self, knee=stand_in.defending(self.particles.values, share).knee)

    def _trained(self, job: Job, rng: np.random.Generator) -> "Learning":
        size, stage = job.target.size, self
        walkers = particle_count(size, True, job.settings.rough)
        if not (len(self.efficiencies) and job.settings.rough):
            # Walkers that come down from the prior find any peak that the fit has gained, true or false.
            cheap = self.cheap(job)
            warm = Tempering.start(self.survey(cheap), walkers, gradients=True)
            while warm.power < 1:
                warm = warm.advance(cheap, rng)
            older = self.particles[
                rng.permutation(len(self.particles))[: walkers * bool(len(self.efficiencies))]
            ]
            stage = replace(self, particles=Sample.join([warm.particles, older]), step=warm.step)
        stage = stage.defending(job, _WIDE_SHARE_IN_LEARNING)
        cheap, count = stage.cheap(job), training_batch_size(size, job.settings)
        points = cheap.target.evaluate(stage.particles.values)
        kernel = Guided.fit(
            cheap, points, len(points) / 2, log_sum_exp(job.peaks.log_masses), stage.step, rng
        )
        kept = -(-count // walkers)
        path, walked = kernel.walk(cheap, points[rng.permutation(len(points))[:walkers]], 2 + kept, True, rng)
        assert isinstance(walked, Guided) and walked.hamiltonian
        particles = path[:, -kept:].reshape(-1)
        distinct = particles[np.unique(particles.values, axis=0, return_index=True)[1]]
        exact, examples = job.target.with_examples(distinct.values)
        efficiency = weights_ess(exact.log_likelihood - distinct.log_likelihood) / len(distinct)
        shortfall = np.nan
        if not job.settings.rough:
            examples, found = seek_shortfall(job.target, cheap.target, examples, count, rng)
            # Where calls are cheap, more weighted draws cost less than a fit without any shortfall would.
            shortfall = found if job.settings.frugal else np.nan
        return replace(
            stage,
            examples=Examples.join([self.examples, examples]),
            particles=particles,
            efficiencies=np.append(self.efficiencies, efficiency),
            step=walked.hamiltonian.step,
            shortfall=shortfall,
        )

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        outcome = Draws.measure(_NAME, as_runs(self.particles), markov=False)
        return replace(outcome, problem="the stand-in was still being fitted")

    def progress(self) -> float:
        return 0.5 - 0.35 * 0.7 ** len(self.efficiencies)


@dataclass(frozen=True)
class Correcting(Stage):
    """The stage that weights a stand-in's draws. The stand-in is frozen, so the weights are exact."""

    learnt: Learning
    pool: Draws
    """The draws from the stand-in."""
    exact: Sample
    """(runs, draws): the pool's first draws in `_order`, with the exact likelihood."""
    examples: Examples
    planned: int
    """How many draws to take from each run."""

    @classmethod
    def start(cls, job: Job, learnt: Learning, rng: np.random.Generator) -> Stage:
        settings, efficiency = job.settings, max(learnt.efficiencies[-1], _POOR)
        # The pool is large, so that each exact evaluation goes to a nearly independent draw.
        spare = 4 if settings.rough else 7 if settings.frugal else 5.5
        learnt = learnt.defending(job, _WIDE_SHARE)
        cheap = learnt.cheap(job, int(spare * 1.2**learnt.attempts * settings.ess))
        first = AUTO.start(cheap, learnt.survey(cheap))
        assert isinstance(first, Automatic)
        pool: Stage | Draws = replace(first, tails=learnt.tails)
        while isinstance(pool, Stage):
            if cheap.evaluations_left <= 0:
                return learnt.again(job, "the stand-in could not be sampled")
            pool = pool.advance(cheap, rng)
        if not np.isfinite(pool.log_evidence):
            evidence = bridged(cheap, pool, rng)
            pool = replace(pool, log_evidence=evidence.log, evidence_error=evidence.error)
        wanted = settings.ess / efficiency * (2 if settings.rough else 0.8 if settings.frugal else 3.5)
        wanted *= 3 if settings.frugal and not learnt.trusted else 1
        planned = min(int(max(wanted, 200) / RUNS), pool.chains.table.shape[1])
        return cls(learnt, pool, pool.chains[:, :0], learnt.examples[:0], planned)

    @property
    def _order(self) -> Indices:
        """The order in which the pool is evaluated. Any first part of it is spread evenly along the runs."""
        return np.argsort(np.arange(self.pool.chains.table.shape[1]) * _GOLDEN % 1)

    def _weighted(self) -> tuple[Sample, Array]:
        """The weighted draws, in the order of the runs, so that the ESS allows for their autocorrelation."""
        columns = self._order[: self.exact.table.shape[1]]
        logs = self.exact.log_likelihood - self.pool.chains.log_likelihood[:, columns]
        return self.exact[:, np.argsort(columns)], logs[:, np.argsort(columns)]

    def advance(self, job: Job, rng: np.random.Generator) -> Stage | Draws:
        settings, done = job.settings, self.exact.table.shape[1]
        if done:
            draws, logs = self._weighted()
            if weights_ess(logs.ravel()) < max(0.3 * self.learnt.efficiencies[-1], _POOR / 2) * logs.size:
                return self._relearning(job, rng)
        if done < self.planned:
            # The first round is short, since it may show that the stand-in is wrong somewhere.
            count = (_ROUND if done else 2 * training_batch_size(job.target.size, settings)) // RUNS
            fresh = self.pool.chains[:, self._order[done : min(done + count, self.planned)]].reshape(-1)
            exact, examples = job.target.with_examples(fresh.values)
            exact = Sample.join([self.exact, exact.reshape(RUNS, -1)], 1)
            return replace(self, exact=exact, examples=self._worth_keeping(job, examples))
        outcome = self._outcome(settings, rng)
        heaviness = normalised(logs.ravel()).max() * min(settings.ess, 2000) / _HEAVIEST_DRAW
        lack = max(
            heaviness, 0 if settings.rough else _sd_error(draws, logs) ** 2 * settings.ess / _SD_ERROR**2
        )
        if outcome.satisfies(settings) and lack <= 1:
            return outcome
        short = max(1, np.nan_to_num(settings.ess / outcome.ess.min()))
        if outcome.problem and not settings.rough:
            if not self.learnt.trusted:
                return Abandoned(self.learnt.particles, _UNEVEN)
            return replace(self, learnt=replace(self.learnt, suspect=True))._relearning(job, rng)
        if outcome.problem or heaviness > _MOST_DILUTION * short or done == len(self._order):
            return self._relearning(job, rng)
        growth = np.clip(1.05 * max(lack, short), 1.1, 1.3)
        return replace(self, planned=min(int(growth * done) + 1, len(self._order)))

    def _worth_keeping(self, job: Job, fresh: Examples) -> Examples:
        """The examples to keep for another fit: those where the stand-in is furthest off."""
        examples = Examples.join([self.examples, fresh])
        sample = examples.sample
        errors = sample.log_likelihood - self.learnt.cheap(job).target.evaluate(sample.values).log_likelihood
        return examples[np.argsort(-np.abs(errors + np.maximum(errors, 0)), kind="stable")[:_MOST_KEPT]]

    def _relearning(self, job: Job, rng: np.random.Generator, cause: str = _UNEVEN) -> Stage:
        learnt, pool = self.learnt, self.pool.chains.reshape(-1)
        examples = Examples.join([learnt.examples, self.examples])
        particles = pool[rng.choice(len(pool), len(learnt.particles))]
        return replace(learnt, examples=examples, particles=particles).again(job, cause)

    def so_far(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        outcome = self._outcome(settings, rng)
        return replace(outcome, problem=outcome.problem or "the stand-in's draws were still being weighted")

    def _outcome(self, settings: SamplerSettings, rng: np.random.Generator) -> Draws:
        draws, logs = self._weighted()
        if not np.isfinite(logs).any(axis=1).all():
            return self.learnt.so_far(settings, rng)
        flat = logs.ravel()
        ess, shape = weights_ess(flat), pareto_smooth(flat)[1]
        negligible = _HEAVIEST_DRAW / 2 / min(settings.ess, 2000) if self.learnt.trusted else 0.0
        evidence = from_weights(flat)
        return replace(
            resampled_runs(_NAME, draws, logs, min(settings.most_draws, 4 * ess), shape, rng),
            problem=heavy_tail(flat, shape, negligible),
            log_evidence=self.pool.log_evidence + evidence.log,
            evidence_error=float(np.hypot(self.pool.evidence_error, evidence.error)),
        )

    def guide(self, job: Job) -> Guide:
        return Guide(self.learnt.cheap(job).target, 250 if job.settings.frugal else 1000)

    def extend_proposal(
        self, job: Job, draws: Draws, cover: NormalMixture, rng: np.random.Generator
    ) -> Stage:
        batch = job.target.with_examples(cover.draw(training_batch_size(job.target.size, job.settings), rng))[
            1
        ]
        learnt = replace(self.learnt, tails=(cover, *self.learnt.tails), suspect=True)
        trained = replace(self, learnt=learnt, examples=Examples.join([self.examples, batch]))
        return trained._relearning(job, rng, "the stand-in's draws missed a tail")

    def progress(self) -> float:
        return float(0.7 + 0.25 * self.exact.table.shape[1] / self.planned)


def _sd_error(draws: Sample, log_weights: Array) -> float:
    """The largest relative error of a parameter's sd. A heavy tail needs more draws than the ESS asks for."""
    weights, values = normalised(log_weights.ravel()), draws.reshape(-1).values
    squares = (values - weights @ values) ** 2
    variances: Array = weights**2 @ (squares / (weights @ squares) - 1) ** 2
    return math.sqrt(variances.max()) / 2
