"""What a study's own files and functions left to be said."""

from collections.abc import Iterator

import numpy as np

from calib.core.checks import Check
from calib.core.errors import listing
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.inference.sampling.cost import calls_a_solver
from calib.runtime.composition import Composed, Joined
from calib.runtime.pointwise import origin_of


def check_inputs(fit: Fit) -> Check | None:
    return next(iter(fit.calibration.notices), None)


def check_derived(fit: Fit) -> Check | None:
    model = fit.calibration.derived
    if not model or not (lost := [name for name in model.observables if name not in fit.posterior.names]):
        return None
    message = f"Left out, because some posterior draws give no finite value: {listing(lost)}."
    return Check("derived", "warn", message, "Correct the function, or cut the priors.")


def check_failed_calls(fit: Fit) -> Check | None:
    """Whether the study's models and solvers gave no result, and how much of the prior that rules out."""
    calibration = fit.calibration
    if not (missing := list(_without_values(fit))) and not calibration.solvers:
        return None
    with np.errstate(all="ignore"):
        lost = np.isinf(calibration.likelihood.log_likelihood(fit.prior_points))
    needed = {"", *_needed_outputs(calibration)}
    causes = [
        f"{origin_of(solver, short=True)} ({failures[0]})"
        for solver in calibration.solvers
        if (failures := [cause for name, cause in solver.failures.items() if name in needed])
    ] + missing
    if not causes:
        return Check("failed_calls", "pass", "The study's functions gave every result that the fit needs.")
    effect = (
        f"Points without a result are ruled out, and {lost.mean():.1%} of the prior is."
        if lost.any()
        else f"Some points have no result, though the likelihood has one at all of {len(lost):,} draws from the prior."
    )
    remedy = "That is right where no solution exists. If the function is at fault, mend it: the result lacks those points."
    return Check("failed_calls", "warn", f"{effect} It fails in {listing(causes)}.", remedy)


def _without_values(fit: Fit) -> Iterator[str]:
    """Each vectorised model that lacks a fitted output at some draws from the prior."""
    calibration = fit.calibration
    models = [
        (term.forward, term.data.observables) for term in calibration.fitted_terms if not term.surrogate
    ]
    models += [(each.derived, each.derived.observables) for each in calibration.outside if each.derived]
    for model, names in models:
        if not calls_a_solver(model):
            with np.errstate(all="ignore"):
                known = np.isfinite(model.predict(fit.prior_points).select(names).mean).all(axis=0)
            if not known.all():
                yield f"{getattr(model, 'origin', 'the model')} (no finite {listing(np.array(names)[~known], 3)})"


def _needed_outputs(calibration: Calibration) -> Iterator[str]:
    """The outputs that the fit needs. Any other output may be NaN without harm, as a radius is above the largest mass."""
    for term in calibration.terms:
        yield from (*term.data.observables, *term.outputs_for(()), *term.renaming.computed)
    for part in calibration.likelihood.terms:
        yield from _taken(getattr(part, "upstream", None) or getattr(part, "derived", None))


def _taken(model: object) -> Iterator[str]:
    if isinstance(model, Composed):
        yield from _taken(model.upstream)
    elif isinstance(model, Joined):
        for index, name in model.sources.values():
            yield from (name, *_taken(model.models[index]))
