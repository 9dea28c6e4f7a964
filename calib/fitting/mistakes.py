"""Telling a wrong sign or unit from a model that misses, so that no fitted term absorbs it."""

import numpy as np
from scipy import special

from calib.core.arrays import Array, Points
from calib.core.errors import listing
from calib.fitting.linear import leading_directions
from calib.fitting.term import Term

_CLEAR = 5.0
"""A miss of this many errors is no chance."""
_STANDS_OUT = 3.0
"""A model's own miss is shared with other points. A mistake is this many times the typical one."""
_MAGNITUDE = 5.0
"""A ratio beyond this is nearer to a power of ten than a model's error is."""
_MOST_OF_THE_VALUE = 0.7
"""A data set that is missed by this share of its own values is not described at all."""
_GROSS = 30.0
"""In errors: the largest model error that is fitted."""
_FACTORS = (-1.0, 10.0, 0.1, 100.0, 0.01, 1000.0, 0.001)
_FITS, _SPARE_POINTS = 2.0, 3
"""Data that a slip brings from `_CLEAR` to within so many errors, on so many spare points, do not fit by chance."""


def likely_mistakes(term: Term, points: Points) -> str:
    """What looks mistaken, in words, or nothing. `points` are draws from a fit that allows for a model error."""
    data, likelihood = term.data, term.likelihood
    predictions, values = likelihood.predict(points).mean, data.values
    predicted, sd = predictions.mean(axis=0), np.sqrt(likelihood.variances(points).mean(axis=0))
    misses = np.abs(likelihood.pulls(points).mean(axis=0))
    if getattr(likelihood, "dof", None):
        # A heavy tail makes any miss look moderate.
        heavy = ~np.isin(data.observables, [*data.limits, *data.asymmetric])
        misses = np.where(heavy, np.abs(values - predicted) / sd, misses)
    # The lowest quarter gives the typical miss even if over half of the points are mistaken.
    typical = max(1.0, np.quantile(misses, 0.25) / special.ndtri(0.625))
    small, large = np.sort(np.abs([values, predicted]), axis=0)
    flipped = (values * predicted < 0) & (large < 2 * small)
    odd = (misses > max(_CLEAR, _STANDS_OUT * typical)) & (flipped | (large > _MAGNITUDE * small))
    groups = np.array(data.groups)
    for rows in (groups == group for group in set(data.groups)):
        missed, whole = (np.linalg.norm((part / data.errors)[rows]) for part in (values - predicted, large))
        if np.sqrt(np.mean(misses[rows] ** 2)) > _CLEAR and missed > _MOST_OF_THE_VALUE * whole:
            odd |= rows & (misses > _CLEAR)
    named = [
        f"{data.observables[row]} is {values[row]:.3g} where the model gives {predicted[row]:.3g}"
        for row in np.argsort(-misses)
        if odd[row] or misses[row] > _GROSS
    ]
    return _mended_by_a_factor(term, predictions, sd) or (f"{listing(named, 4)}." if named else "")


def _mended_by_a_factor(term: Term, predictions: Array, sd: Array) -> str:
    """Try each slip. Where many points are mistaken the fit lies between them and the rest, and none stands out."""
    data, count = term.data, len(term.forward.parameters)
    usable = ~np.isin(data.observables, list(data.limits))
    if (spare := usable.sum() - count) < _SPARE_POINTS:
        return ""
    centre = predictions.mean(axis=0)
    # To first order, the parameters move the predictions along these directions.
    directions = leading_directions(predictions / sd, count).T * sd[:, None]

    def misfit(factors: Array) -> float:
        weights = usable / np.sqrt(sd**2 + (factors**2 - 1) * data.errors**2)
        basis, residuals = directions * weights[:, None], (factors * data.values - centre) * weights
        return float(
            np.linalg.norm(residuals - basis @ np.linalg.lstsq(basis, residuals)[0]) / np.sqrt(spare)
        )

    if misfit(np.ones(len(data))) < _CLEAR:
        return ""
    groups, clear = np.array(data.groups), np.abs(data.values) > _CLEAR * data.errors
    slips = [(rows, -1.0) for rows in (data.values < 0, data.values > 0)]
    slips += [(groups == group, factor) for group in np.unique(groups) for factor in _FACTORS]
    for rows, factor in slips:
        if clear[rows].any() and misfit(np.where(rows, factor, 1.0)) < _FITS:
            return (
                f"the model would fit with {listing(np.array(data.observables)[rows], 4)} times {factor:g}."
            )
    return ""
