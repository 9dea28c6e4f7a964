"""Do the emulators of several experiments err together? The likelihood takes their errors as independent."""

from itertools import combinations

import numpy as np

from calib.core.arrays import Array, Points, positions
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.emulation.surrogate import Surrogate
from calib.validation.budget import Response
from calib.validation.calibration import Fit, Term
from calib.validation.closure import HOPELESS_NARROWNESS, TOLERATED_NARROWNESS

_BY_CHANCE = 2.0
"""Standard errors that are taken off each correlation, which few runs give only roughly."""


def check_shared_runs(fit: Fit) -> Check | None:
    """None unless two emulators have one design, and are asked about the same points."""
    calibration, emulators = fit.calibration, fit.calibration.surrogates
    places = {term: _places(term, emulator, fit.posterior_points) for term, emulator in emulators.items()}
    if not (pairs := [(a, b) for a, b in combinations(emulators, 2) if places[a] == places[b]]):
        return None
    variances, shifts = {}, {}
    for term in dict.fromkeys(term for pair in pairs for term in pair):
        response = Response.of(calibration, term, fit.posterior)
        variances[term] = response.variance_from(term.forward)
        shifts[term] = _shifts(term, emulators[term], response)
    missing = np.sum(
        [2 * _correlation(shifts[a], shifts[b]) * np.sqrt(variances[a] * variances[b]) for a, b in pairs],
        axis=0,
    )
    factor, name = float(np.sqrt(1 + missing.max())), calibration.parameters.names[int(missing.argmax())]
    message = (
        f"The emulators of {listing(term.name for term in shifts)} have one design, and their errors are taken as "
        f"independent. Allowing for what they share would widen the interval of {name} by {factor - 1:.0%}."
    )
    status: Status = (
        "fail" if factor > HOPELESS_NARROWNESS else "warn" if factor > TOLERATED_NARROWNESS else "pass"
    )
    remedy = "Make them one experiment, with a `group` for each data set. A `transform` can give one output two names."
    return Check("shared_runs", status, message, remedy)


def _places(term: Term, emulator: Surrogate, posterior: Points) -> dict[str, bytes]:
    """Each input's values in the runs and in the posterior."""
    runs, own = emulator.runs.points, term.renaming.own_points(posterior)
    return {name: np.append(runs[name], own[name]).tobytes() for name in emulator.cube.names}


def _shifts(term: Term, emulator: Surrogate, response: Response) -> Array:
    """(runs, parameters): how the posterior would move if the emulator missed there as it misses each held-out run."""
    outputs, own = term.outputs_for(term.data.observables), term.renaming.own_points(response.points)
    held_out, columns = emulator.cross_validation(), positions(outputs, emulator.observables)
    pulls = (emulator.table.values - held_out.mean) / np.where(
        held_out.total_sd > 0, held_out.total_sd, np.inf
    )
    errors = np.nan_to_num(pulls[:, columns]) * emulator.predict(own).select(outputs).sd.mean(axis=0)
    return np.asarray(errors @ (response.slopes @ term.jacobian(own)).T)


def _correlation(first: Array, second: Array) -> Array:
    """Of each column, as far as it is positive beyond chance."""
    sizes = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    found = np.sum(first * second, axis=0) / np.where(sizes > 0, sizes, np.inf)
    least = np.arctanh(found.clip(0, 1 - 1e-12)) - _BY_CHANCE / np.sqrt(len(first) - 2)
    return np.asarray(np.tanh(least.clip(0)))
