"""Checks of a fit against FOPI's held-out curves, and against the v2n that v2(y0) gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from calib.checks.data.predictive import WARN_BELOW, Agreement, held_out_agreement
from calib.checks.table import per_experiment
from calib.core.arrays import Array, Points
from calib.core.checks import Check, Finding
from calib.core.errors import listing
from calib.core.prediction import ForwardModel
from calib.core.runs import RunTable
from calib.emulation.surrogate import Surrogate
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.formats.numbers import with_errors
from calib.nuclear.flow.names import B0Class, column

CURVE_B0, CURVE_UT0 = (0.25, 0.45), 0.8
"""The selection of FOPI's v2(y0)."""
_Y0 = np.linspace(0.05, 0.75, 8).round(2)
"""The bins with |y0| < 0.8."""
_CURVES = "v1f", "v2f", "v2u", "multiplicity"


def links_of(term: Term) -> str:
    """What stands before the names of the term's observables, such as `wide_`."""
    found = re.match(r"[a-z]+_(?=v|multiplicity)", next(iter(term.observables), ""))
    return found[0] if found else ""


@dataclass(frozen=True, eq=False)
class V2n:
    """|v20| + |v22|, formed from signed `parts`: noise would bias an emulator of the absolute values upwards."""

    form: str
    b0: B0Class
    name: str
    parts: Sequence[str]
    weights: Array
    """The weights that give v20 and v22 as sums of the parts, (2, parts)."""

    @classmethod
    def of_coefficients(cls, form: str, b0: B0Class, ut0: float, links: str = "") -> "V2n":
        name, *parts = (links + column(quantity + form, b0, ut0) for quantity in ("v2n", "v20", "v22"))
        return cls(form, b0, name, parts, np.eye(2))

    @classmethod
    def of_curve(cls, links: str = "") -> "V2n":
        """An unweighted quadratic through the folded bins, since FOPI's counts in them are not known."""
        parts = [links + column("v2f", CURVE_B0, CURVE_UT0, y0) for y0 in _Y0]
        weights = np.linalg.pinv(_Y0[:, None] ** np.array([0, 2]))
        return cls("f", CURVE_B0, links + column("v2nf", CURVE_B0, CURVE_UT0), parts, weights)

    def of(self, parts: Array) -> Array:
        return np.asarray(np.abs(parts @ self.weights.T).sum(axis=-1))

    def draws(self, model: ForwardModel, points: Points) -> Array:
        """One value at each point, drawn with the emulator's uncertainty."""
        model = model.select(self.parts) if isinstance(model, Surrogate) else model
        return self.of(model.predict(points).select(self.parts).draw(np.random.default_rng(0)))

    def of_runs(self, runs: RunTable) -> tuple[Array, Array]:
        """The runs' values, and errors that hold however v20 and v22 are correlated."""
        parts = runs.select(self.parts)
        errors = np.zeros_like(parts.outputs) if parts.errors is None else parts.errors
        return self.of(parts.outputs), np.sqrt(errors**2 @ self.weights.T**2).sum(axis=1)

    def error(self, parts: Array, covariance: Array) -> float:
        gradient = np.sign(self.weights @ parts) @ self.weights
        return float(np.sqrt(gradient @ covariance @ gradient))


@dataclass(frozen=True)
class MeasuredV2n(Finding):
    name: str
    measured: float
    error: float
    predicted: float
    sd: float
    """The prediction's standard deviation, from the posterior and the emulator."""
    model_error: float

    @property
    def pull(self) -> float:
        return float(
            (self.measured - self.predicted) / np.linalg.norm([self.error, self.sd, self.model_error])
        )

    @property
    def declared_pull(self) -> float:
        """The pull without the model error."""
        return float((self.measured - self.predicted) / np.hypot(self.error, self.sd))

    def verdicts(self) -> list[Check]:
        message = (
            f"FOPI's v2(y0) gives v2n = {with_errors(self.measured, self.error)}, and the fit predicts "
            f"{with_errors(self.predicted, self.sd)}: a pull of {self.pull:+z.1f}σ"
            + f", or {self.declared_pull:+z.1f}σ without the model error" * bool(self.model_error)
            + "."
        )
        agrees = 2 * special.ndtr(-abs(self.pull)) >= WARN_BELOW
        remedy = (
            "The fit does not carry over to the rapidity dependence of v2; do not use it to predict that."
        )
        return [Check("v2n", "pass" if agrees else "warn", message, remedy)]

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"pull": self.pull, "declared_pull": self.declared_pull}


def measured_v2n(term: Term, posterior: Points) -> MeasuredV2n | None:
    v2n = V2n.of_curve(links_of(term))
    if not set(v2n.parts) <= set(term.held_out.observables):
        return None
    data, draws = term.held_out.select(v2n.parts), v2n.draws(term.forward, posterior)
    errors = term.errors.on(data)
    missed = errors.mean_covariance(posterior, [each for each in errors.terms if each.of_model])
    return MeasuredV2n(
        v2n.name,
        float(v2n.of(data.values)),
        v2n.error(data.values, data.covariance),
        float(draws.mean()),
        float(draws.std()),
        v2n.error(data.values, missed),
    )


@dataclass(frozen=True, eq=False)
class PredictedCurve:
    """One group of held-out points."""

    predicted: Array
    sd: Array
    """The prediction's standard deviation, from the posterior and the emulator."""
    agreement: Agreement
    declared: Agreement
    """The agreement without the model error."""

    @property
    def outcome(self) -> str:
        if self.agreement.in_tension:
            return "missed"
        return "met only within the model error" if self.declared.in_tension else "predicted"


@dataclass(frozen=True, eq=False)
class HeldOutCurves(Finding):
    curves: dict[str, PredictedCurve]

    def verdicts(self) -> list[Check]:
        outcomes: dict[str, list[str]] = {}
        for name, curve in self.curves.items():
            outcomes.setdefault(curve.outcome, []).append(name)
        parts = [f"{outcome.capitalize()}: {listing(names)}." for outcome, names in outcomes.items()]
        remedy = "Do not use the model to predict what it misses."
        return [Check("fopi_curves", "warn" if "missed" in outcomes else "pass", " ".join(parts), remedy)]

    def summary(self) -> dict[str, Any]:
        return {
            name: {
                label: {"chi2": fit.chi2, "p_value": fit.p_value}
                | {"pulls": dict(zip(fit.data.observables, fit.pulls, strict=True))}
                for label, fit in (("with_model_error", curve.agreement), ("declared", curve.declared))
            }
            for name, curve in self.curves.items()
        }


def held_out_curves(term: Term, posterior: Points) -> HeldOutCurves | None:
    data, curves, groups = term.held_out, {}, dict[str, list[str]]()
    for name, group in zip(data.observables, data.groups, strict=True):
        if (quantity := name.removeprefix(links_of(term)).partition("_")[0]) in _CURVES:
            groups.setdefault(group or quantity, []).append(name)
    if not groups:
        return None
    whole = term.forward.predict(posterior)
    for group, names in groups.items():
        alone, prediction = replace(term, held_out=data.select(names)), whole.select(names)
        curves[group] = PredictedCurve(
            prediction.mean.mean(axis=0),
            np.sqrt(prediction.mean.var(axis=0) + np.mean(prediction.sd**2, axis=0)),
            held_out_agreement(alone, posterior),
            held_out_agreement(
                replace(alone, errors=replace(term.errors, discrepancies=(), shaped=())), posterior
            ),
        )
    return HeldOutCurves(curves)


def _check_v2n(fit: Fit, term: Term) -> Finding | None:
    return measured_v2n(term, fit.posterior_points)


def _check_curves(fit: Fit, term: Term) -> Finding | None:
    return held_out_curves(term, fit.posterior_points)


CHECKS = {"v2n": per_experiment(_check_v2n), "fopi_curves": per_experiment(_check_curves)}
