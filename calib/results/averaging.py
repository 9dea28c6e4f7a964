"""One result from several simulators of the same data."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from calib.checks.average import ModelWeights, by_evidence, by_stacking
from calib.checks.findings import Findings
from calib.core.arrays import Array, positions
from calib.core.checks import Check, Finding
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.posterior import Diagnostics, Posterior, Quantity
from calib.fitting.curves import CurveBands, Curves, bands_of
from calib.inference.averaging import mixed_draws
from calib.report.provenance import Provenance
from calib.report.settings import ReportSettings
from calib.results.comparable import why_incomparable
from calib.results.result import Result
from calib.results.stored import StoredFinding

METHODS = ("evidence", "stacking")


def average(
    results: Mapping[str, Result],
    method: str = "evidence",
    *,
    prior: Mapping[str, float] | None = None,
    same_data: bool = False,
) -> Result:
    """The weighted mixture of several results for the same data: of the parameters and curves that they all have.

    Args:
        results: By label. A name must mean the same quantity in each.
        method: "evidence" weighs each model by its probability; "stacking" finds the mixture that predicts best.
        prior: For "evidence", the odds of the models beforehand. By default they are even.
        same_data: States that different log-likelihood functions fit the same data.

    Returns:
        A result with the mixed draws. Its findings hold the weights and their check.
    """
    require_method(method, len(results))
    (first_label, first), *others = results.items()
    for label, result in results.items():
        if failed := [check.name for check in result.checks if check.status == "fail"]:
            raise InputError(
                f"{label!r} fails {listing(dict.fromkeys(failed))}, so it cannot be averaged",
                remedy="Mend it, or leave it out.",
            )
    for label, result in others:
        if reason := why_incomparable(result, first, same_data):
            raise InputError(f"{label!r} and {first_label!r} cannot be averaged: {reason}")
    found = _weights(results, method, prior)
    weights = np.array(list(found.weights.values()))
    curves = {label: result.findings.curves for label, result in results.items()}
    names, some_names = _shared(result.posterior.names for result in results.values())
    curve_names, some_curves = _shared(curves.values())
    if not names:
        raise InputError(
            "the results share no parameter or derived quantity",
            remedy="Give the same quantity the same name in each, if need be as a derived quantity.",
        )
    posterior = _posterior({label: result.posterior for label, result in results.items()}, names, weights)
    inherited = [
        Check(check.name, check.status, f"[{label}] {check.message}", check.remedy)
        for label, result in results.items()
        for check in result.checks
        if check.status != "pass"
    ]
    extras: dict[str, Finding] = {
        "average": replace(found, left_out=[*some_names, *some_curves]),
        "members": StoredFinding(inherited),
    }
    if curve_names:
        extras["curves"] = Curves(
            {
                name: _curve(name, {label: own[name] for label, own in curves.items()}, weights)
                for name in curve_names
            }
        )
    marginals = {name: posterior.marginal(name) for name in names}
    priors = [result.findings.prior_draws for result in results.values()]
    prior_draws = {
        name: mixed_draws([each[name] for each in priors], weights)
        for name in names
        if all(name in each for each in priors)
    }
    findings = Findings(
        first.findings.name, f"average by {method}", posterior, marginals, prior_draws, extras
    )
    return Result(findings, "", ReportSettings(), Provenance(), first.seed, {"total": 0.0})


def require_method(method: str, count: int) -> None:
    if method not in METHODS:
        raise InputError(
            f"there is no way to average called {method!r}", remedy=did_you_mean(method, METHODS)
        )
    if count < 2:
        raise InputError(
            "an average needs two results or more", remedy="Give each other simulator as a variant."
        )


def _weights(results: Mapping[str, Result], method: str, prior: Mapping[str, float] | None) -> ModelWeights:
    if method == "stacking":
        if prior is not None:
            raise InputError("stacking takes no prior odds", remedy="Leave them out, or average by evidence.")
        observations = {
            label: observed for label, result in results.items() if (observed := result.observations)
        }
        if lacking := [label for label in results if label not in observations]:
            raise InputError(
                f"stacking needs each measurement's own likelihood, which {listing(map(repr, lacking))} lacks",
                remedy="Give the measurements under [data], or average by evidence.",
            )
        return by_stacking(observations)
    evidences = {
        label: evidence for label, result in results.items() if (evidence := result.posterior.evidence)
    }
    if lacking := [label for label in results if label not in evidences]:
        raise InputError(
            f"{listing(map(repr, lacking))} has no evidence",
            remedy="Set `evidence = true` under [sampler], or use stacking.",
        )
    odds = dict.fromkeys(results, 1.0) if prior is None else prior
    if odds.keys() != results.keys() or not all(0 < value < np.inf for value in odds.values()):
        raise InputError(f"`prior` needs a positive number for each of {listing(results)}, and no other")
    return by_evidence(evidences, np.array([odds[label] for label in results]))


def _shared(names: Iterable[Iterable[str]]) -> tuple[list[str], list[str]]:
    """The names that all results have, and those that only some have."""
    lists = [list(own) for own in names]
    every = list(dict.fromkeys(name for own in lists for name in own))
    shared = [name for name in every if all(name in own for own in lists)]
    return shared, [name for name in every if name not in shared]


def _require_one_unit(what: str, units: Mapping[str, str]) -> None:
    if len(set(units.values()) - {""}) > 1:
        given = listing(f"{unit} in {label!r}" for label, unit in units.items() if unit)
        raise InputError(
            f"{what} has different units: {given}", remedy="Convert it, or give it another name."
        )


def _posterior(posteriors: Mapping[str, Posterior], names: list[str], weights: Array) -> Posterior:
    members, quantities, ess = list(posteriors.values()), {}, {}
    draws = mixed_draws([member.draws[:, positions(names, member.names)] for member in members], weights)
    for name in names:
        given = [member.quantity(name) for member in members]
        _require_one_unit(
            name, {label: quantity.unit for label, quantity in zip(posteriors, given, strict=True)}
        )
        low, high = min(quantity.low for quantity in given), max(quantity.high for quantity in given)
        quantities[name] = Quantity(given[0].label, max(quantity.unit for quantity in given), low, high)
        sizes = np.array([member.diagnostics.ess.get(name, np.nan) for member in members])
        ess[name] = float(np.minimum(1 / np.sum(weights**2 / sizes), len(draws)))
    message = f"Mixed from the draws of {listing(posteriors)}."
    measurements = tuple(sorted({each for member in members for each in member.diagnostics.measurements}))
    diagnostics = Diagnostics("average", True, message, ess, {}, markov=False, measurements=measurements)
    return Posterior(tuple(names), draws[None], diagnostics, quantities=quantities)


def _curve(name: str, bands: Mapping[str, CurveBands], weights: Array) -> CurveBands:
    (first_label, first), *others = bands.items()
    for label, other in others:
        if other.x.shape != first.x.shape or not np.allclose(other.x, first.x, rtol=1e-9, atol=0):
            raise InputError(
                f"the curve {name} has another x in {label!r} than in {first_label!r}", remedy="Use one."
            )
    _require_one_unit(f"the curve {name}", {label: own.unit for label, own in bands.items()})
    _require_one_unit(f"the x of the curve {name}", {label: own.x_unit for label, own in bands.items()})
    draws = mixed_draws([own.draws for own in bands.values()], weights)
    return replace(
        first,
        draws=draws,
        posterior=bands_of(draws),
        prior=np.full_like(first.prior, np.nan),
        prior_draws=None,
    )
