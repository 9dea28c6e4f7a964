"""From a sampler's outcome to a posterior: the evidence, the check on modes, and the verdict in words."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from calib.core.errors import listing
from calib.core.parameters import Parameters
from calib.core.posterior import Diagnostics, Evidence, Posterior, Quantity
from calib.inference.diagnostics import normalised
from calib.inference.evidence import bridge
from calib.inference.sampling.proposals.mixtures import Proposal, fit_mixture
from calib.inference.sampling.proposals.reparametrisation import best_coordinates
from calib.inference.sampling.samplers.stage import Draws, Job, Stage
from calib.inference.sampling.settings import ROUGH_BELOW, RUNS, SamplerSettings
from calib.inference.sampling.tails import follow, ranked_tails, weigh

_AMPLE_ESS = 10_000
"""The ESS from which an emulator's tail need not be weighed, as it holds 50 independent draws. An emulator is
too costly for more than two such tails to be weighed."""
_SD_ERROR = 0.02
"""The tolerated relative error of an sd. Five times this is the 10% by which none may be off."""
_TAILS_WEIGHED = 4
"""How many tails are weighed: the heaviest and the three worst sampled. If one is wrong, the proposal is
extended to all."""
_REPEATABLE = 0.1
"""The most by which a log-likelihood may differ between calls. A solver's rounding stays far below it, and
noise of this size moves no interval."""
_IN_ONE_PEAK = 0.3
"""The share of the draws that a lone peak's 90% ellipsoid must hold, or the peak may not be where they are."""


def review(job: Job, stage: Stage, outcome: Draws, rng: np.random.Generator) -> Stage | Draws:
    """Weigh the worst-sampled tails of draws that have converged. If one is wrong, go on or give the fault."""
    if job.settings.rough or not outcome.satisfies(job.settings):
        return outcome
    if not np.isfinite(outcome.log_evidence):
        evidence = bridged(job, outcome, rng)
        outcome = replace(outcome, log_evidence=evidence.log, evidence_error=evidence.error)
    job, target, draws = stage.extended(job), job.target, outcome.chains.reshape(-1)
    evidence = Evidence(outcome.log_evidence, outcome.evidence_error)
    coordinates = best_coordinates(job.coordinates, draws.values[::8], normalised(np.zeros(len(draws[::8]))))
    tails = ranked_tails(outcome.chains, _AMPLE_ESS if target.smooth else np.inf)
    weighed, notes, guide = 0, [], stage.guide(job)
    scout, starts = (guide.target, guide.target.evaluate(draws.values)) if guide else (target, draws)
    for rank, tail in enumerate(tails[:_TAILS_WEIGHED]):
        cover = follow(scout, coordinates, starts, evidence.log, tail, rng, thorough=not rank)
        found = weigh(target, cover, draws, outcome.ess.min(), evidence, tail, rng, guide)
        name, change = tail.describe(target.parameters.names), found.sd_ratio - 1
        # Where one tail is heavy so are others, which are not weighed. Covering them all pays if it is cheap.
        heavy = found.sd_error > _SD_ERROR and job.covers_cheaply and not (target.smooth or guide)
        wrong = found.wrong and not (found.by_chance and job.tails and abs(change) < 2 * _SD_ERROR)
        if (
            (wrong or heavy)
            and (guide or job.can_extend_proposal)
            and (restart := stage.extend_proposal(job, outcome, cover, rng))
        ):
            return restart
        # Once the proposal cannot be extended, no number of draws would settle the sd, but the quantiles stand.
        excused = found.by_chance and job.tails and (abs(change) < 5 * _SD_ERROR or job.evaluations_left > 0)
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


def conclude(job: Job, outcome: Draws, preface: str, rng: np.random.Generator) -> Posterior:
    target, settings = job.target, job.settings
    evidence, faults = None, _faults(outcome, target.parameters.names, settings)
    remedy = _remedy(job, outcome)
    if not settings.rough and (scatter := _scatter(job, outcome)) > _REPEATABLE:
        faults.append(f"the log-likelihood changes by up to {scatter:.2g} between calls at the same point")
        remedy = "Take the random numbers out of the function, or tabulate its runs and emulate them."
    if not faults:
        shares = job.peaks.shares(outcome.chains.reshape(-1).values[::4])
        doubtful = len(shares) > 1 or shares[0] < _IN_ONE_PEAK
        if np.isfinite(outcome.log_evidence):
            evidence = Evidence(outcome.log_evidence, outcome.evidence_error)
        elif settings.evidence or doubtful:
            evidence = bridged(job, outcome, rng)
        ess = min(outcome.ess.min(), outcome.chains.log_likelihood.size / 4)
        if evidence and doubtful and (missed := job.peaks.undersampled(target, shares, ess, evidence, rng)):
            faults, remedy = (
                [missed],
                "Sample each mode under a prior of its own, and weigh them by their evidences.",
            )
            if settings.kind != "auto":
                remedy = 'Use kind = "auto" under [sampler], which jumps between modes.'

    done = f"{outcome.sampler[0].upper()}{outcome.sampler[1:]}" if " " in outcome.sampler else outcome.sampler
    done += f" ({outcome.account}; " if outcome.account else " ("
    done += f"{target.evaluations:,} evaluations)"
    if faults:
        message = f"{done} did not converge: {'; '.join(faults)}. {remedy}"
    else:
        message = (
            f"{done} converged: R-hat is at most {outcome.r_hat.max():.3f} across {RUNS} chains, "
            f"and the effective sample size at least {outcome.ess.min():,.0f}. "
            f"{outcome.tails or f'With ess below {ROUGH_BELOW}, the tails are not checked.'} "
            f"{job.peaks.limit}"
        )
        if settings.frugal and not preface:
            message += " `calib validate`, or frugal = false, searches far wider."
    message = f"{preface} {message}".lstrip()
    evidence = evidence if settings.evidence and not faults else None
    return as_posterior(
        outcome, quantities(target.parameters), not faults, message, target.evaluations, evidence
    )


def _faults(outcome: Draws, names: tuple[str, ...], settings: SamplerSettings) -> list[str]:
    labels = np.array(names)
    faults = [outcome.problem] if outcome.problem else []
    if (still := ~np.isfinite(outcome.r_hat + outcome.ess)).any():
        return [*faults, f"the draws of {listing(labels[still])} are too few or do not vary"]
    if (apart := outcome.r_hat > settings.r_hat).any():
        faults.append(f"the chains disagree on {listing(labels[apart])} (R-hat {outcome.r_hat.max():.3f})")
    if outcome.ess.min() < settings.ess:
        least = labels[outcome.ess.argmin()]
        faults.append(
            f"the effective sample size of {least} is {outcome.ess.min():,.0f}, not {settings.ess:,}"
        )
    return faults


def _scatter(job: Job, outcome: Draws) -> float:
    draws = outcome.chains.reshape(-1)
    some = draws[:: len(draws) // 32 + 1]
    return float(np.abs(job.target.evaluate(some.values).log_likelihood - some.log_likelihood).max(initial=0))


def _remedy(job: Job, outcome: Draws) -> str:
    remedies = [] if job.settings.kind == "auto" else ['use kind = "auto"']
    if not job.can_extend_proposal:
        factor = max(2.0, np.nan_to_num(job.settings.ess / outcome.ess.min()))
        remedies.append(
            f"raise max_evaluations to {float(f'{factor * job.target.evaluations:.2g}'):.0f} or more"
        )
    if remedies:
        return f"Under [sampler], {' or '.join(remedies)}."
    return (
        "No setting is known to help. Choose parameters in which the posterior is more nearly normal: "
        "straighten a bent ridge, and state a parameter in units of any other that sets its scale."
    )


def bridged(job: Job, outcome: Draws, rng: np.random.Generator) -> Evidence:
    """The evidence by bridge sampling.

    Half of the runs shape the proposal and the other half meet it, since using draws for both is biased.
    """
    fitting, held = outcome.chains[: RUNS // 2].reshape(-1), outcome.chains[RUNS // 2 :]
    weights = np.full(len(fitting), 1 / len(fitting))
    proposal = Proposal(
        (fit_mixture(job.coordinates, fitting.values, weights, outcome.ess.min() / 2, rng),), np.ones(1)
    )
    draws = job.target.evaluate(proposal.draw(int(np.clip(job.settings.ess, 500, 10_000)), rng))
    at_posterior = held.log_density() - proposal.log_density(held.reshape(-1).values).reshape(len(held), -1)
    return bridge(at_posterior, draws.log_density() - proposal.log_density(draws.values))


def quantities(parameters: Parameters) -> dict[str, Quantity]:
    return {
        name: Quantity(prior.label, prior.unit, *prior.bounds) for name, prior in parameters.priors.items()
    }


def as_posterior(
    outcome: Draws,
    described: Mapping[str, Quantity],
    converged: bool,
    message: str,
    evaluations: int,
    evidence: Evidence | None = None,
) -> Posterior:
    ess, r_hat = (
        dict(zip(described, numbers.tolist(), strict=True)) for numbers in (outcome.ess, outcome.r_hat)
    )
    diagnostics = Diagnostics(outcome.sampler, converged, message, ess, r_hat, outcome.markov, evaluations)
    chains = outcome.chains
    return Posterior(
        tuple(described),
        chains.values,
        diagnostics,
        chains.log_likelihood.copy(),
        evidence,
        described,
        chains.log_prior.copy(),
        tuple(described),
    )
