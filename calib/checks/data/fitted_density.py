"""Whether the densities that were fitted to samples are known well enough where the posterior lies."""

from collections.abc import Iterator

import numpy as np

from calib.core.arrays import Array, as_matrix
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.core.parameters import Parameters
from calib.fitting.changes import SMALL_SHIFT, Change
from calib.fitting.fit import Fit
from calib.inference.densities.along import AlongLikelihood
from calib.inference.densities.dependence import MixtureDependence
from calib.inference.weights import Weights

_SPLITS, _MOST_LOG_ERROR = 6, 3.0
_SHIFT, _WIDENING = SMALL_SHIFT / 2, 0.125
"""The errors of a mean, in standard deviations, and of a width, from which the check fails: twice as much is no longer
small. It warns from half of them."""
_MORE_SAMPLES = "Give more samples, or use fewer of their columns: leave out those that no model needs."
_FINER = "Give the curve more points."


def check_fitted_density(fit: Fit) -> Check | None:
    names, found = fit.calibration.parameters.names, []
    draws = as_matrix(fit.posterior_points, names)
    # Or else the few draws beyond the quoted intervals would decide the width of a long-tailed posterior.
    draws = draws.clip(*np.quantile(draws, [0.025, 0.975], axis=0))
    for source, remedy, log_errors in _errors(fit):
        changes = [
            Change.between("", draws, draws, Weights.of(logs.clip(-_MOST_LOG_ERROR, _MOST_LOG_ERROR)).values)
            for logs in np.nan_to_num(log_errors)
        ]
        shift, widening = np.sqrt(np.mean([(each.shift**2, each.widening**2) for each in changes], axis=0))
        severity = np.maximum(shift / _SHIFT, widening / _WIDENING)
        worst = int(severity.argmax())
        message = (
            f"{source} the mean of {names[worst]} uncertain by {shift[worst]:.2f} standard deviations, "
            f"and its width by {widening[worst]:.0%}."
        )
        found.append((float(severity[worst]), message, remedy))
    if not found:
        return None
    most, message, remedy = max(found)
    status: Status = "fail" if most > 1 else "warn" if most > 0.5 else "pass"
    return Check("fitted_density", status, message, remedy)


def _errors(fit: Fit) -> Iterator[tuple[str, str, Array]]:
    """Each source of error, its remedy, and draws of the error of the log posterior at `posterior_points`."""
    points, rng, prior = (
        fit.posterior_points,
        np.random.default_rng([fit.seed, 8]),
        fit.calibration.parameters,
    )
    if ties := _ties(prior):
        source = (
            f"The samples behind the prior of {listing(name for tie in ties for name in tie.names)} leave"
        )
        yield from _of_ties(source, prior, as_matrix(points, prior.names), rng)
    for each in fit.calibration.outside:
        values, errors = each.places(points, rng)
        # A model's own error of the samples' size smooths their density.
        if _ties(each.density) and (errors.mean(axis=0) ** 2 < np.diag(each.moments[1])).all():
            yield from _of_ties(f"The samples of {each.label} leave", each.density, values, rng)
        if isinstance(each, AlongLikelihood):
            # Twice the step makes at least twice the error.
            coarse = np.array([each.coarser(start).log_likelihood(points) for start in (0, 1)])
            source = f"For {each.label}, the steps of the curve {each.curve.name} leave"
            yield source, _FINER, (coarse - each.log_likelihood(points)) / 2


def _ties(density: Parameters) -> list[MixtureDependence]:
    return [tie for tie in density.dependences if isinstance(tie, MixtureDependence) and len(tie.names) > 1]


def _of_ties(
    source: str, density: Parameters, values: Array, rng: np.random.Generator
) -> Iterator[tuple[str, str, Array]]:
    """The scatter of the fit, and its bias."""
    units = [(tie, density.to_unit(values, tie)) for tie in _ties(density)]
    yield (
        source,
        _MORE_SAMPLES,
        np.array([sum(tie.log_errors(unit, rng) for tie, unit in units) for _ in range(_SPLITS)]),
    )
    yield source, _MORE_SAMPLES, np.array([sum(tie.log_bias(unit) for tie, unit in units)])
