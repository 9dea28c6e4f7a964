"""How much the data add to the prior, and how far the result follows a change of the prior."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.checks.learning import Update
from calib.core.arrays import Array
from calib.core.checks import Check, Finding, Skipped
from calib.core.errors import listing
from calib.core.posterior import Posterior
from calib.core.priors import OnLogarithm, Prior
from calib.fitting.calibration import Calibration
from calib.fitting.changes import SMALL_SHIFT, Change
from calib.fitting.fit import Fit
from calib.fitting.refits import NOTHING_FITTED

SMALL_WIDENING = 0.25
"""As much as the prior's own width is changed: a result that follows it in full is the prior's."""
RESCALING = 1.25
"""Of a normal prior's width. If that prior is right, this moves a mean by SMALL_SHIFT in under 3% of studies."""
_CENTRAL = (0.16, 0.84)
_DRAWS_PER_STEP, _MOST_STEPS = 40, 100


@dataclass(frozen=True, eq=False)
class PriorChange:
    parameter: str
    change: Change
    pareto_k: float
    """Minus infinity where the weights have no tail, as after a cut."""
    effective_draws: float
    edge: float | None = None
    """The prior's bound, if it was that which moved."""

    @property
    def severity(self) -> Array:
        return self.change.severity(SMALL_WIDENING)


@dataclass(frozen=True, eq=False)
class PriorSensitivity(Finding):
    parameters: tuple[str, ...]
    changes: tuple[PriorChange, ...]
    gains: Mapping[str, float]
    """The Kullback-Leibler divergence of each marginal posterior from its prior, in bits."""
    width_ratios: Mapping[str, float]
    """The central 68% interval of the posterior over that of the prior."""
    uninformed: tuple[str, ...]
    """The parameters of which the data say little."""
    check: Check

    def summary(self) -> dict[str, Any]:
        changes = [
            other.change.summary(self.parameters)
            | {"pareto_k": other.pareto_k, "effective_draws": other.effective_draws}
            for other in self.changes
        ]
        return {"gain_bits": self.gains, "width_ratio": self.width_ratios, "changes": changes}


def prior_sensitivity(
    calibration: Calibration, posterior: Posterior, *, seed: int = 0
) -> PriorSensitivity | Skipped:
    """Reweight the `posterior` of the `calibration` to neighbouring priors, and measure what the data add."""
    if not calibration.likelihood.terms:
        return NOTHING_FITTED
    priors, draws = calibration.parameters.priors, calibration.free_draws(posterior)
    fit = Fit(calibration, posterior, seed)
    sizes = {name for term in calibration.terms for name in term.nuisance}
    changes, gains, ratios = [], {}, {}
    for (name, prior), values in zip(priors.items(), draws.T, strict=True):
        marginal = calibration.parameters.marginals[name]
        gains[name] = information_gain(marginal, values)
        ratios[name] = float(
            np.ptp(np.quantile(values, _CENTRAL)) / np.ptp(marginal.from_unit(np.array(_CENTRAL)))
        )
        for label, logs, edge in _other_priors(name, prior, values):
            # That the data need no discrepancy is a finding, and neither that bound nor a model error's prior is a choice.
            if not ((name in sizes and edge == 0) or name in calibration.added) and np.isfinite(logs).any():
                changes.append(_reweighted(fit, name, label, logs, edge))
    for dependence in calibration.parameters.dependences:
        logs = dependence.log_density(calibration.parameters.to_unit(draws, dependence))
        for effect, power in (("loosened", RESCALING**-2), ("tightened", RESCALING**2)):
            label = f"prior's tie between {listing(dependence.names)} {effect}"
            # It is charged to the best measured of them, since changes are not reported for the uninformed.
            name = max(dependence.names, key=gains.__getitem__)
            if len(dependence.names) > 1:
                changes.append(_reweighted(fit, name, label, (power - 1) * logs, None))
    names = calibration.parameters.names
    little = tuple(name for name in names if not Update.of(posterior[name], fit.prior_draws[name]).learned)
    check = _verdict(names, changes, gains, little)
    return PriorSensitivity(names, tuple(changes), gains, ratios, little, check)


def information_gain(prior: Prior, values: Array) -> float:
    """From the prior's probability of each of many intervals that hold equal shares of the posterior."""
    steps = int(np.clip(len(values) // _DRAWS_PER_STEP, 2, _MOST_STEPS))
    edges = np.quantile(values, np.linspace(0, 1, steps + 1))
    shares = np.diff(prior.to_unit(edges))
    # Far out in a tail the distribution function rounds to one, and the density takes over.
    by_density = prior.log_density((edges[1:] + edges[:-1]) / 2) + np.log(np.maximum(np.diff(edges), 1e-300))
    logs = np.where(shares > 1e-12, np.log(np.maximum(shares, 1e-12)), by_density)
    return max(0.0, float(-np.mean(logs + np.log(steps)) / np.log(2)))


def _other_priors(name: str, prior: Prior, values: Array) -> Iterator[tuple[str, Array, float | None]]:
    """A label, log weights, and the edge concerned. A prior stated for a logarithm is changed in that."""
    bounds = prior.bounds
    if isinstance(prior, OnLogarithm):
        prior, values = prior.of_logarithm, np.log(values)
    logs = prior.log_density(values)
    if np.ptp(logs) > 1e-9:
        yield f"prior of {name} widened", (RESCALING**-2 - 1) * logs, None
        yield f"prior of {name} narrowed", (RESCALING**2 - 1) * logs, None
    # One standard deviation of a normal posterior, and not inflated by a long tail.
    step = np.ptp(np.quantile(values, _CENTRAL)) / 2
    for side, inward, bound, edge in zip(("lower", "upper"), (1, -1), prior.bounds, bounds, strict=True):
        if np.isfinite(bound):
            kept = inward * (values - bound) > step
            with np.errstate(all="ignore"):
                sharp = prior.log_density([bound])[0] > -np.inf
            if sharp and not kept.all():
                yield f"{side} edge of {name} moved in", np.where(kept, 0.0, -np.inf), edge


def _reweighted(fit: Fit, name: str, label: str, logs: Array, edge: float | None) -> PriorChange:
    change, weights = fit.reweight(label, logs)
    return PriorChange(name, change, weights.pareto_k, weights.ess, edge)


def _verdict(
    names: Sequence[str], changes: Sequence[PriorChange], gains: Mapping[str, float], little: Sequence[str]
) -> Check:
    findings = []
    if little:
        amounts = listing((f"{name} ({gains[name]:.2f} bits)" for name in little), 20)
        findings.append(f"The data say little about {amounts}, so that result is mostly the prior's.")
    for name in names:
        own = [change for change in changes if change.parameter == name]
        worst = max(own, key=lambda other: other.severity.max(), default=None)
        if worst and name not in little:
            if worst.severity.max() > 1:
                findings.append(_finding(names, worst))
            elif not all(other.change.reliable for other in own):
                findings.append(f"Reweighting cannot tell what another prior on {name} would give.")
    if findings:
        remedy = "State the prior with the result, and run a variant of the study with another prior."
        return Check("prior_sensitivity", "warn", " ".join(findings), remedy)
    least = min(names, key=gains.__getitem__)
    message = f"The result is steady under changes of the prior. The least gain is {gains[least]:.2f} bits, on {least}."
    if changes:
        message += f" At worst, {_effect(names, max(changes, key=lambda change: change.severity.max()))}."
    return Check("prior_sensitivity", "pass", message)


def _finding(names: Sequence[str], worst: PriorChange) -> str:
    if worst.edge is None:
        return f"The prior of {worst.parameter} shapes the result: {_effect(names, worst)}."
    return f"{worst.parameter} is set by its prior's edge at {worst.edge:g}: {_effect(names, worst)}."


def _effect(names: Sequence[str], each: PriorChange) -> str:
    column, change = int(each.severity.argmax()), each.change
    shift, widening = abs(change.shift[column]), change.widening[column]
    effect = f"moves by {shift:.2f} standard deviations"
    if abs(widening) / SMALL_WIDENING > shift / SMALL_SHIFT:
        effect = f"becomes {abs(widening):.0%} {'wider' if widening > 0 else 'narrower'}"
    return f"with the {change.label}, {names[column]} {effect}" + " (an unreliable estimate)" * (
        not change.reliable
    )
