"""What a reader must know of how a study's errors were settled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calib.core.checks import ByExperiment, Check, Finding, Status
from calib.core.errors import listing
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.changes import SMALL_SHIFT, Change, largest_change
from calib.fitting.settling.family import FULLY_ASKED
from calib.fitting.settling.settlement import Settlement, Settler, size_name, tested_terms
from calib.fitting.term import Term
from calib.inference.likelihoods.shapes import Shape

SHIFT, WIDENING = 0.25, 0.15
"""A model error changes a result if it moves any sum of parameters by so many standard deviations, or widens one by this
share. Below both, a declared 95% interval still holds 90% of the posterior with it."""
_UNDECIDED = 1.5
"""A shift, in standard deviations, that leaves a 95% interval only two thirds."""
_MOST_SHOWN = 4
_UNITS = {"errors": "in units of each point's error", "relative": "in proportion to the prediction"}


def described(shape: Shape) -> str:
    if shape.observable is not None:
        return f"in {shape.observable} alone"
    if shape.inputs:
        lengths = ", ".join(f"{name} over {length:.2g}" for name, length in shape.inputs)
        form = f"smooth in {lengths}, with {shape.nugget:.0%} of its variance as scatter"
    elif shape.kind == "flat" and shape.shared:
        form = "one shift of all points"
    else:
        form = {
            "independent": "independent from point to point",
            "flat": "a shift" if shape.group is not None else "a shift of each group",
            "rough": "shared between neighbours",
            "smooth": "a smooth curve",
            "wavy": "a smooth curve",
        }[shape.kind]
        form += " in all groups alike" * shape.shared + f" in the group {shape.group!r} alone" * (
            shape.group is not None
        )
    return f"{form}, {_UNITS.get(shape.unit, 'of constant size')}"


@dataclass(frozen=True, eq=False)
class TermTest(Finding):
    """The test of one experiment for a model error."""

    log_bayes_factor: float
    shape: Shape
    """The likeliest."""
    check: Check
    size: tuple[float, float, float] | None = None
    """The 16%, 50% and 84% quantiles, in measurement errors, if the term was fitted."""

    def summary(self) -> dict[str, Any]:
        entry = {
            "log_bayes_factor": self.log_bayes_factor,
            "shape": self.shape.kind.replace("wavy", "smooth"),
            "size": self.size,
        }
        lengths = (
            {"lengths": dict(self.shape.inputs), "nugget": self.shape.nugget} if self.shape.inputs else {}
        )
        return entry | {"description": described(self.shape)} | lengths


@dataclass(frozen=True, eq=False)
class ModelError(ByExperiment):
    declared: Posterior
    widened: Posterior | None = None
    """The fit with the term, if the data ask for it and it changes the result."""
    changed: tuple[str, ...] = ()
    """The parameters that the term changes most."""
    adopted: bool = False
    statement: str = ""

    def headline(self) -> str:
        return self.statement

    def summary(self) -> dict[str, Any]:
        fits = {"declared": self.declared, "with_model_error": self.widened} if self.widened else {}
        return {"adopted": self.adopted, "experiments": super().summary()} | {
            label: {name: fit.marginal(name).summary() for name in fit.names}
            for label, fit in fits.items()
            if fit
        }


def model_error_finding(
    declared: Calibration,
    found: Settlement,
    without: Posterior,
    widened: Posterior,
    mistakes: Mapping[str, str],
) -> ModelError:
    """From the fits `without` any model error, and with all that the data ask for."""
    terms = tested_terms(declared)
    sizes = {
        term.name: tuple(np.quantile(widened[name], [0.16, 0.5, 0.84]).tolist())
        for term in terms
        if (name := size_name(declared, term)) in widened.names
    }
    before, after = declared.free_draws(without), declared.free_draws(widened)
    change, (shift, widening) = Change.between("", before, after), largest_change(before, after)
    matters = bool(sizes) and (shift > SHIFT or widening > WIDENING or not without.diagnostics.converged)
    tests = {}
    for term in terms:
        weighing, size = found.weighings[term.name], sizes.get(term.name)
        check = _verdict(term, weighing.log_bayes_factor, weighing.shape, size, matters, mistakes)
        tests[term.name] = TermTest(weighing.log_bayes_factor, weighing.shape, check, size)
    most = np.argsort(-np.abs(change.shift) - np.log1p(change.widening))[:_MOST_SHOWN]
    changed = tuple(declared.parameters.names[column] for column in sorted(most))
    asking = [term for term in terms if term.name in sizes]
    statement = _statement(asking, tests) if matters else ""
    return ModelError(
        tests,
        without,
        widened if matters else None,
        changed,
        any(not term.pinned for term in asking),
        statement,
    )


def _verdict(
    term: Term,
    factor: float,
    shape: Shape,
    size: tuple[float, ...] | None,
    matters: bool,
    mistakes: Mapping[str, str],
) -> Check:
    odds = f"ln B = {factor:.1f}" if factor < 20 else "ln B > 20"
    if mistakes[term.name]:
        remedy = (
            "Check those signs and units. If they are right, hold the points out, or fit a [discrepancy]."
        )
        return Check(
            "model_error", "fail", f"The misfit is no ordinary model error: {mistakes[term.name]}", remedy
        )
    if any(mistakes.values()) and factor > 0:
        message = f"The data ask for a model error ({odds}), which is not fitted while another experiment is at fault."
        return Check("model_error", "warn", message, "Mend that experiment first.")
    if size is None:
        return Check("model_error", "pass", f"The data ask for no model error ({odds}).")
    asked = (
        f"The data ask for a model error of {_rounded(size[1])} ({_rounded(size[0])} to {_rounded(size[2])}) times their "
        f"own errors ({odds}), most likely {described(shape)}."
    )
    if weak := factor < FULLY_ASKED:
        asked += " The evidence is weak, so only a part of it is allowed for, and its size is no measurement."
    if not matters:
        return Check(
            "model_error",
            "pass",
            f"{asked} It {'would hardly change' if term.pinned else 'hardly changes'} the parameters.",
        )
    if term.pinned:
        remedy = (
            "Remove the fixed [discrepancy] to allow for it, or say with the result that it assumes none."
        )
        return Check(
            "model_error", "warn", f"{asked} The study rules it out, and the result depends on that.", remedy
        )
    remedy = "`size = 0` under [discrepancy] gives the fit with the declared errors alone."
    if weak:
        return Check("model_error", "warn", asked, f"Say so with the result. {remedy}")
    remedy = f"Quote the size with the result. {remedy}"
    return Check("model_error", "warn", f"{asked} The result allows for it.", remedy)


def _statement(asking: list[Term], tests: Mapping[str, TermTest]) -> str:
    def sizes(terms: list[Term]) -> str:
        found = [(term.name, size[1]) for term in terms if (size := tests[term.name].size)]
        return " and ".join(
            f"{_rounded(size)} times their errors" + f" in experiment {name}" * bool(name)
            for name, size in found
        )

    sentences = []
    if free := [term for term in asking if not term.pinned]:
        sentences.append(
            f"The model misses the data by about {sizes(free)}, so this result allows for a model error."
        )
    if pinned := [term for term in asking if term.pinned]:
        sentences.append(
            f"These numbers assume that the model has no further error, but it misses the data by about {sizes(pinned)}. "
            "Allowing for that would change them."
        )
    return " ".join(sentences)


@dataclass(frozen=True, eq=False)
class ErrorScales(Finding):
    """How each correlated error without a declared `scale` was taken."""

    powers: Mapping[str, float]
    """By label, the power of the prediction as which it grows."""
    check: Check

    def summary(self) -> dict[str, Any]:
        return {"powers": self.powers}


def scale_finding(settler: Settler, found: Settlement) -> ErrorScales | None:
    """Try the least and the most that the data allow of each error's dependence on the values."""
    state, names, powers = found.likely, settler.declared.parameters.names, {}
    known, worst = settler.linear.posterior(found.regressions), (0.0, "", "")
    for term in state.fitted_terms:
        for index, (part, each) in enumerate(zip(term.data.parts, term.errors.following, strict=False)):
            if part.correlation is None or part.scale or not part.sizes.any():
                continue
            label = term.qualified(part.label)
            powers[label] = float(each.powers(term.data)[part.sizes != 0].mean())
            for step in (step for step in each.doubt if abs(step) > 0.05):
                following = (
                    *term.errors.following[:index],
                    each.moved(step),
                    *term.errors.following[index + 1 :],
                )
                other = state.with_term(replace(term, errors=replace(term.errors, following=following)))
                shifts = (
                    np.abs(settler.linear.posterior(settler.regressions(other)).mean - known.mean) / known.sd
                )
                worst = max(
                    worst,
                    (float(shifts[: len(names)].max()), label, names[int(shifts[: len(names)].argmax())]),
                )
    if not powers:
        return None
    taken = listing((f"{label} as {_kind(power)}" for label, power in powers.items()), 8)
    message = f"By how they follow the measured values, correlated errors were taken so: {taken}."
    shift, label, name = worst
    status: Status = "fail" if shift > _UNDECIDED else "warn" if shift > SMALL_SHIFT else "pass"
    if status != "pass":
        message += (
            f" The data leave {label} in doubt, which moves {name} by up to {shift:.1f} standard deviations."
        )
    remedy = (
        'Give it scale = "relative" or "absolute" under `correlations`; for a matrix, `covariance_scaling`.'
    )
    return ErrorScales(powers, Check("error_scale", status, message, remedy))


def _kind(power: float) -> str:
    return (
        "relative"
        if power > 0.9
        else "absolute"
        if power < 0.1
        else f"growing as the prediction to the power {power:.1f}"
    )


def _rounded(size: float) -> str:
    return f"{float(f'{size:.2g}'):,g}"
