"""The bands of a study's curves under a fit."""

from dataclasses import replace

import numpy as np

from calib.core.data import Data
from calib.fitting.conditioning import with_unmeasured
from calib.fitting.curves import CurveBands, Curves, bands_of
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.fitting.truth import beyond_the_data, has_model_error
from calib.inference.densities.along import AlongLikelihood
from calib.runtime.pointwise import Pointwise

_DRAWS = 4000


def curve_bands(fit: Fit) -> Curves | None:
    calibration, parts = fit.calibration, {}
    for name, bound in calibration.curves.items():
        term = _measuring(fit, bound.measured)
        missing = term in fit.conditionings and has_model_error(term) if term else False
        if missing or isinstance(bound.function.function, Pointwise) or bound.function.outputs:
            # The checks use these points too, so a solver is not called again.
            posterior, prior = fit.posterior_points, fit.prior_points
        else:
            posterior = calibration.parameters.points(calibration.free_draws(fit.posterior, _DRAWS))
            prior = {key: values[:_DRAWS] for key, values in fit.prior_draws.items()}
        bands = CurveBands.of(bound, posterior, prior, fit.seed)
        if term and bound.measured:
            names, groups = (
                [f"{name} at point {index}" for index in range(len(bands.x))],
                bound.measured.groups[:1] * len(bands.x),
            )
            places = Data.from_errors(names, np.zeros(len(names)), 1.0, groups=groups, x=bands.x)
            bands = replace(bands, beyond=beyond_the_data(term, places))
            bands = _of_true_value(fit, term, places, bands) if missing else bands
        outside = {
            each.name or each.label: each.theirs.shown
            for each in calibration.outside
            if isinstance(each, AlongLikelihood) and each.curve.name == name
        }
        parts[name] = replace(bands, label=bands.label or name, outside=outside)
    return Curves(parts) if parts else None


def _measuring(fit: Fit, data: Data | None) -> Term | None:
    """The experiment that these measurements are of."""
    terms = fit.calibration.fitted_terms if data else []
    return next((term for term in terms if data and term.measured and _holds(term.measured, data)), None)


def _holds(whole: Data, part: Data) -> bool:
    values = dict(zip(whole.observables, whole.values, strict=True))
    return all(values.get(name) == value for name, value in zip(part.observables, part.values, strict=True))


def _of_true_value(fit: Fit, term: Term, places: Data, bare: CurveBands) -> CurveBands:
    data = with_unmeasured(term, term.data, places, bare.posterior[2])
    truth = fit.conditionings[term].given(term, data, bare.draws, of_model=False)
    draws = truth.draw(np.random.default_rng([fit.seed, 6]))
    return replace(bare, draws=draws, posterior=bands_of(draws), model=bare.posterior)
