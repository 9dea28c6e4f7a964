"""The bands of a study's curves under a fit."""

from dataclasses import replace

from calib.fitting.curves import CurveBands, Curves
from calib.fitting.fit import Fit
from calib.runtime.pointwise import Pointwise

_DRAWS = 4000


def curve_bands(fit: Fit) -> Curves | None:
    calibration, parts = fit.calibration, {}
    for name, bound in calibration.curves.items():
        if isinstance(bound.function.function, Pointwise) or bound.function.outputs:
            # The checks use these points too, so a solver is not called again.
            posterior, prior = fit.posterior_points, fit.prior_points
        else:
            posterior = calibration.parameters.points(calibration.free_draws(fit.posterior, _DRAWS))
            prior = {key: values[:_DRAWS] for key, values in fit.prior_draws.items()}
        bands = CurveBands.of(bound, posterior, prior, fit.seed)
        parts[name] = replace(bands, label=bands.label or name)
    return Curves(parts) if parts else None
