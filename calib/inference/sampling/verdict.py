"""From a sampler's outcome to a posterior: the verdict in words."""

from collections.abc import Mapping

import numpy as np

from calib.core.errors import listing
from calib.core.parameters import Parameters
from calib.core.posterior import Diagnostics, Evidence, Posterior, Quantity
from calib.inference.sampling.samplers.stage import Draws, Job
from calib.inference.sampling.settings import ROUGH_BELOW, RUNS, SamplerSettings

_REPEATABLE = 0.1
"""The most by which a log-likelihood may differ between calls. A solver's rounding stays far below it, and
noise of this size moves no interval."""


def conclude(job: Job, outcome: Draws, preface: str) -> Posterior:
    target, settings = job.target, job.settings
    faults = _faults(outcome, target.parameters.names, settings)
    remedy = outcome.remedy or _remedy(job, outcome)
    if job.effort.tails and (scatter := _scatter(job, outcome)) > _REPEATABLE:
        faults.append(f"the log-likelihood changes by up to {scatter:.2g} between calls at the same point")
        remedy = "Take the random numbers out of the function, or tabulate its runs and emulate them."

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
        if settings.frugal and job.peaks.surveyed < 2 * job.effort.survey and not preface:
            message += " Without frugal = true, the search is far wider."
    message = f"{preface} {message}".lstrip()
    evidence = outcome.evidence if settings.evidence and not faults else None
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
    if (ess := outcome.ess.min()) < settings.ess:
        least = labels[outcome.ess.argmin()]
        faults.append(f"the effective sample size of {least} is {ess:,.0f}, not {settings.ess:,}")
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
