"""Predictions of true values: the model plus its error, given the fitted data."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from calib.core.arrays import Array, Mask
from calib.core.components import Component
from calib.core.data import Data, stacked
from calib.fitting.blocks import few_of
from calib.fitting.conditioning import ConditionalNormal, unmeasured_places, with_held_out, with_unmeasured
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.inference.likelihoods.shapes import prior_spreads
from calib.inference.likelihoods.terms import UNMEASURED


def has_model_error(term: Term) -> bool:
    return bool(term.errors.shaped) or any(each.size for each in term.errors.sized)


def all_points(fit: Fit, term: Term, means: Array) -> Data:
    """All of the term's observables as data, where the model gives these `means`: fitted, held out, then unmeasured."""
    measured = with_held_out(term)
    if not term.predicted:
        return measured
    names = (*term.data.observables, *term.predicted)
    spreads = prior_spreads(term.forward.predict(fit.prior_points).select(names).mean)
    return with_unmeasured(term, measured, unmeasured_places(term), means[len(measured) :], spreads)


def true_values(fit: Fit, term: Term) -> ConditionalNormal:
    """All of the term's observables, at `fit.posterior_points`."""
    bare, draws = term.forward.predict(fit.posterior_points).select(term.observables), fit.posterior_points
    if term in fit.conditionings and (has_model_error(term) or bare.covariance is not None):
        return fit.conditionings[term].given(term, all_points(fit, term, bare.mean.mean(axis=0)), bare.mean)
    further = np.arange(len(term.data), len(term.observables))
    variances, covariance = bare.sd**2, np.zeros((len(further), len(further)))
    if len(further) and (
        own := term.forward.predict(few_of(draws, len(further))).select(term.observables).covariance
    ):
        covariance = own.select(further).mean()
    if has_model_error(term) and not term.distribution:
        # Nothing is fitted, so a declared discrepancy stays as wide as it was declared.
        errors = term.errors.on(_unfitted(term, bare.mean.mean(axis=0)))
        missed = errors.mean_covariance(draws, [each for each in errors.terms if each.of_model])
        variances, covariance = variances + missed.diagonal(), covariance + missed
    return ConditionalNormal(bare.mean, variances, [(np.arange(len(bare.mean)), covariance)])


def _unfitted(term: Term, means: Array) -> Data:
    """The observables of a term without fitted data. An error is known only where there is a held-out measurement."""
    places, tiny = unmeasured_places(term), np.full(len(term.predicted), 1e-150)
    values = np.nan_to_num(means[len(term.held_out) :], posinf=0, neginf=0)
    places = replace(
        places, values=values, covariance=np.diag(tiny**2), components=(Component(UNMEASURED, tiny),)
    )
    return stacked([term.held_out, places])


def beyond_the_data(term: Term, points: Data) -> Mask:
    """Which `points` lie outside the range of the fitted ones. Nothing has tested the model, or its error, out there."""
    fitted = term.data
    if inputs := next((each.inputs for each in term.errors.discrepancies if each.inputs), ()):
        known, asked = (
            np.array(
                [
                    [x if name == "x" else data.kept.get(each, {}).get(name, np.nan) for name in inputs]
                    for each, x in zip(data.observables, data.x, strict=True)
                ]
            ).reshape(-1, len(inputs))
            for data in (fitted, points)
        )
        return _outside(known, asked)
    beyond, groups = ~np.isin(points.groups, fitted.groups), np.array(points.groups, dtype=object)
    for group in set(fitted.groups):
        x = fitted.x[np.array(fitted.groups, dtype=object) == group]
        if np.isfinite(x).all():
            beyond[groups == group] = _outside(x[:, None], points.x[groups == group, None])
    return beyond


def _outside(known: Array, asked: Array) -> Mask:
    """Outside the convex hull of the `known` points, or in many dimensions outside their box."""
    if not len(known):
        return np.ones(len(asked), dtype=bool)
    low, width = known.min(axis=0), np.maximum(np.ptp(known, axis=0), 1e-300)
    known, asked = (known - low) / width, (asked - low) / width
    outside = ((asked < -1e-6) | (asked > 1 + 1e-6)).any(axis=1)
    if 1 < known.shape[1] <= 4 and len(known) > known.shape[1] + 1:
        planes = ConvexHull(known, qhull_options="QJ").equations
        outside |= (asked @ planes[:, :-1].T + planes[:, -1] > 1e-6).any(axis=1)
    return np.asarray(outside)
