"""A stand-in as the source of proposals: a cheap fit to the likelihood is sampled, and its draws are weighted exactly."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.inference.sampling.audit.regions import SHORTFALL
from calib.inference.sampling.audit.review import with_evidence
from calib.inference.sampling.audit.tails import Cover
from calib.inference.sampling.effort import Effort
from calib.inference.sampling.samplers.auto import AUTO
from calib.inference.sampling.samplers.stage import Draws, Job, Sampler, Stage
from calib.inference.sampling.samplers.weighting import Source, Weighting, spread
from calib.inference.sampling.search.peaks import Peaks
from calib.inference.sampling.search.survey import Survey, find_peaks
from calib.inference.sampling.settings import RUNS, SamplerSettings
from calib.inference.sampling.standin.regression import Regression, StandIn, fit_regression
from calib.inference.sampling.standin.shortfall import seek_shortfall
from calib.inference.sampling.target import Examples, Sample, Target

_WIDE_SHARE = 0.4
"""The share of the draws that come from the stand-in's defensive part."""
_POOL_EVALUATIONS = 500
"""The most evaluations of the stand-in for each effective draw. A trial gets a tenth of that."""
_MOST_KEPT = 3000
"""Of the final draws, so many are kept as examples: those where the stand-in is furthest off."""


@dataclass(frozen=True)
class Learnt(Source):
    name = "importance sampling from a stand-in"
    most_fits, most_attempts, hopeless = 16, 3, 0.1

    examples: Examples
    fresh: Examples
    """Those that no fit has seen yet."""
    surveyed: Array
    guess: Array
    """The last draws, from which the next are started."""
    peaks: Peaks
    regression: Regression | None = None
    knee: float = -np.inf
    pool: Draws | None = None
    covers: tuple[Cover, ...] = ()

    def guide(self, job: Job) -> Target:
        assert self.regression
        stand_in = StandIn(job.target.parameters.names, self.regression, self.knee)
        return Target(job.target.parameters, stand_in, batch=1024)

    def prepared(self, job: Job, count: int | None, rng: np.random.Generator) -> Source:
        return (self if count else self._fitted(job, rng))._sampled(job, count, rng)

    def _fitted(self, job: Job, rng: np.random.Generator) -> "Learnt":
        examples = Examples.join([self.examples, self.fresh])
        regression = fit_regression(job.coordinates, examples, self.regression, job.effort.thorough_fits, rng)
        source = replace(self, examples=examples, fresh=examples[:0], regression=regression, knee=-np.inf)
        if len(self.peaks.tops):
            return source
        cheap = source.guide(job)
        return replace(source, peaks=find_peaks(cheap, source._survey(cheap), 12, 0, self.guess[:1]))

    def _survey(self, cheap: Target) -> Survey:
        sample = cheap.evaluate(self.surveyed)
        return Survey(sample, len(sample), self.guess)

    def _sampled(self, job: Job, wanted: int | None, rng: np.random.Generator) -> "Learnt":
        """The source with a pool from which `wanted` draws can be taken. That of a trial need not converge."""
        assert self.regression
        guess, effort = self.guess if len(self.guess) else self.peaks.draw(2000, rng), job.effort
        knee = StandIn(self.peaks.names, self.regression).defending(guess, _WIDE_SHARE).knee
        source = replace(self, guess=guess, knee=knee)
        ess = int(np.clip(effort.pool * wanted if wanted else effort.batch, 50, 10**6))
        settings = SamplerSettings(
            ess=ess,
            r_hat=job.settings.r_hat if wanted else 1.1,
            max_evaluations=_POOL_EVALUATIONS * max(ess, 1000) // (1 if wanted else 10),
            walkers=job.settings.walkers or 4 * effort.walkers,
        )
        target = source.guide(job)
        own = replace(Effort.of(target, settings), surplus=1.2, tails=int(effort.thorough_fits))
        cheap = Job(target, settings, own, self.peaks, self.covers)
        pool = AUTO.start(cheap, source._survey(target), rng)
        while isinstance(pool, Stage):
            enough = cheap.evaluations_left <= 0 or (not wanted and pool.worth() >= ess / 2)
            cheap = replace(cheap, covers=pool.covers or self.covers)
            pool = pool.so_far(settings, rng) if enough else pool.advance(cheap, rng)
        if wanted and effort.tails and not pool.problem:
            pool = with_evidence(cheap, pool, rng)
        return replace(source, pool=pool, guess=rng.permutation(pool.chains.reshape(-1).values)[:4000])

    def weighted(
        self, job: Job, done: int, count: int, rng: np.random.Generator
    ) -> tuple[Source, Sample, Array]:
        assert self.pool
        offered = self.pool.chains[:, spread(self.pool)[done : done + count]].reshape(-1)
        values, copies = np.unique(offered.values, axis=0, return_inverse=True)
        examples = job.target.examples(values)
        exact, fresh = examples.sample[copies], Examples.join([self.fresh, examples])
        if len(fresh.sample) > _MOST_KEPT:
            fitted = self.guide(job).evaluate(fresh.sample.values)
            errors = fresh.sample.log_likelihood - fitted.log_likelihood
            fresh = fresh[np.argsort(-np.abs(errors + np.maximum(errors, 0)), kind="stable")[:_MOST_KEPT]]
        logs = exact.log_likelihood - offered.log_likelihood
        return replace(self, fresh=fresh), exact.reshape(RUNS, -1), logs.reshape(RUNS, -1)

    def probed(self, job: Job, rng: np.random.Generator) -> tuple[Source, bool]:
        if not job.effort.tails:
            return self, False
        fresh, shortfall = seek_shortfall(job.target, self.guide(job), self.fresh, job.effort.batch, rng)
        # With a surplus of draws, it may be lower in proportion.
        return replace(self, fresh=fresh), shortfall > SHORTFALL + np.log(job.effort.surplus)

    def extended(self, job: Job, cover: Cover, rng: np.random.Generator) -> Source:
        examples = job.target.examples(cover.proposal.draw(job.effort.batch, rng))
        return replace(self, fresh=Examples.join([self.fresh, examples]), covers=(cover, *self.covers))

    def picture(self, draws: Sample, logs: Array, rng: np.random.Generator) -> Sample:
        sample = Sample.join([self.examples.sample, self.fresh.sample])
        return sample[np.sort(np.argsort(-sample.log_density())[:400])]


def _start(job: Job, survey: Survey, rng: np.random.Generator) -> Stage:
    """The first examples are the survey's, some of the guess, and draws about the peaks."""
    assert survey.examples
    batch, peaks = job.effort.batch, job.peaks
    about_peaks = (peaks.tops.values, peaks.draw(batch, rng)) if len(peaks.tops) else ()
    fresh = job.target.examples(np.unique(np.vstack([survey.guess[: 2 * batch], *about_peaks]), axis=0))
    source = Learnt(survey.examples, fresh, survey.sample.values[-4000:], survey.guess, peaks)
    return Weighting.start(job, source)


STAND_IN = Sampler(_start)
