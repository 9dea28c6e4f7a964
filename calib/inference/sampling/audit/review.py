"""The audit of draws that have converged. Where a peak or a tail is wrong, the sampler goes on or the fit fails."""

from dataclasses import replace

import numpy as np

from calib.inference.evidence import bridge
from calib.inference.sampling.audit.regions import in_peaks, undersampled_peak, weigh_tail
from calib.inference.sampling.audit.tails import Cover, follow, ranked_tails
from calib.inference.sampling.proposals.mixtures import fit_mixture
from calib.inference.sampling.proposals.reparametrisation import best_coordinates
from calib.inference.sampling.samplers.stage import Abandoned, Draws, Job, Stage
from calib.inference.sampling.settings import RUNS

_SD_ERROR = 0.02
"""The tolerated relative error of an sd. Five times this is the 10% by which none may be off."""
_IN_ONE_PEAK = 0.3
"""The share of the draws that a lone peak's 90% ellipsoid must hold, or the peak may not be where they are."""
_UNLEARNT = "a stand-in could not learn all its modes"


def review(job: Job, stage: Stage, outcome: Draws, rng: np.random.Generator) -> Stage | Draws:
    if not outcome.satisfies(job.settings):
        return outcome
    shares = in_peaks(job, outcome.chains.reshape(-1)[::4]).mean(axis=1)
    doubtful = len(shares) > 1 or (shares < _IN_ONE_PEAK).any()
    if job.settings.evidence or job.effort.tails or doubtful:
        outcome = with_evidence(job, outcome, rng)
    if doubtful and (missed := undersampled_peak(job, outcome, shares, rng)):
        if stage.guide(job):
            return Abandoned.measure(outcome.sampler, outcome.chains, problem=_UNLEARNT)
        remedy = "Sample each mode under a prior of its own, and weigh them by their evidences."
        if job.settings.kind != "auto":
            remedy = 'Use kind = "auto" under [sampler], which jumps between modes.'
        return replace(outcome, problem=missed, remedy=remedy)
    return _with_tails_weighed(job, stage, outcome, rng) if job.effort.tails else outcome


def _with_tails_weighed(job: Job, stage: Stage, outcome: Draws, rng: np.random.Generator) -> Stage | Draws:
    """Weigh the heaviest tail, the worst-sampled ones and any that was wrong before. A wrong one extends the proposal."""
    guide = stage.guide(job)
    target, draws = job.target, outcome.chains.reshape(-1)
    coordinates, weighed, notes = best_coordinates(job.coordinates, draws.values[::8]), 0, []
    starts = guide.evaluate(draws.values) if guide else draws
    tails = [
        *ranked_tails(outcome.chains)[: job.effort.tails],
        *(each.tail for each in job.covers if each.tail),
    ]
    covered = bool(job.covers) and not guide
    for rank, tail in enumerate(dict.fromkeys(tails)):
        cover = follow(
            guide or target, coordinates, starts, outcome.evidence.log, tail, rng, thorough=not rank
        )
        found = weigh_tail(job, outcome, tail, cover, guide, rng)
        name, change = tail.describe(target.parameters.names), found.sd_change
        wrong = found.wrong and not (found.by_chance and covered and abs(change) < 2 * _SD_ERROR)
        # Where one tail is heavy so are others, which are not weighed. Covering them all pays if it is cheap.
        heavy = found.sd_error > _SD_ERROR and job.covers_cheaply and not guide
        if (
            (wrong or heavy)
            and (guide or job.can_extend_proposal)
            and (restart := stage.extend_proposal(job, outcome, Cover(cover, tail), rng))
        ):
            return restart
        # Once the proposal cannot be extended, no number of draws would settle the sd, but the quantiles stand.
        excused = found.by_chance and covered and (abs(change) < 5 * _SD_ERROR or job.evaluations_left > 0)
        if wrong and not excused:
            problem = (
                f"integrated again, {name} holds {found.mass:.2%} of the posterior against {found.seen:.2%} "
                f"of the draws, and changes the sd by {change:+.0%}"
            )
            return replace(outcome, problem=problem)
        if wrong:
            notes.append(
                f"Quote quantiles: {name} is so heavy that the sd is off by about {abs(change):.0%}."
            )
        weighed += found.reliable and not wrong
    said = f"Integrated again, {weighed} of the worst-sampled tails {'agrees' if weighed == 1 else 'agree'} with the draws."
    rough = "A second integration of the tails found no fault, but was too noisy to confirm them."
    return replace(outcome, tails=" ".join([said if weighed or notes else rough, *notes]))


def with_evidence(job: Job, outcome: Draws, rng: np.random.Generator) -> Draws:
    """The draws with their evidence, by bridge sampling if their sampler gave none.

    Half of the runs shape the proposal and the other half meet it, since using draws for both is biased.
    """
    if np.isfinite(outcome.evidence.log):
        return outcome
    fitting, held = outcome.chains[: RUNS // 2].reshape(-1), outcome.chains[RUNS // 2 :]
    proposal = fit_mixture(job.coordinates, fitting.values, None, outcome.ess.min() / 2, rng)
    at_posterior = held.log_density() - proposal.log_density(held.reshape(-1).values).reshape(len(held), -1)
    count = int(np.clip(job.settings.ess, 500, 10_000))
    return replace(outcome, evidence=bridge(at_posterior, proposal.weighted(job.target, count, rng)[1]))
