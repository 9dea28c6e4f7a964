"""Do the emulators of several experiments err together? The likelihood takes their errors as independent."""

from itertools import combinations

import numpy as np

from calib.checks.robustness.closure import HOPELESS_NARROWNESS, TOLERATED_NARROWNESS
from calib.core.arrays import Array, Points, as_matrix, positions
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.emulation.surrogate import Surrogate
from calib.emulation.table import FEWEST_POINTS
from calib.fitting.fit import Fit
from calib.fitting.response import Response
from calib.fitting.term import Term

_BY_CHANCE = 2.0
"""Standard errors that are taken off each correlation, which few runs give only roughly."""


def check_shared_runs(fit: Fit) -> Check | None:
    """None unless two emulators share design points, and are asked about the same points."""
    calibration, emulators = fit.calibration, fit.calibration.surrogates
    places = {term: _places(term, emulator, fit.posterior_points) for term, emulator in emulators.items()}
    designs = {term: _design(emulator) for term, emulator in emulators.items()}
    pairs = [
        (a, b)
        for a, b in combinations(emulators, 2)
        if places[a] == places[b] and len({*designs[a]} & {*designs[b]}) >= FEWEST_POINTS
    ]
    if not pairs:
        return None
    variances, shifts = {}, {}
    for term in dict.fromkeys(term for pair in pairs for term in pair):
        response = fit.response(term)
        variances[term] = response.variance_from(term.forward)
        shifts[term] = _by_point(designs[term], _shifts(term, emulators[term], response))
    missing = np.sum(
        [2 * _correlation(shifts[a], shifts[b]) * np.sqrt(variances[a] * variances[b]) for a, b in pairs],
        axis=0,
    )
    factor, name = float(np.sqrt(1 + missing.max())), calibration.parameters.names[int(missing.argmax())]
    message = (
        f"The emulators of {listing(term.name for term in shifts)} share design points, and their errors are taken "
        f"as independent. Allowing for what they share would widen the interval of {name} by {factor - 1:.0%}."
    )
    status: Status = (
        "fail" if factor > HOPELESS_NARROWNESS else "warn" if factor > TOLERATED_NARROWNESS else "pass"
    )
    remedy = "Make them one experiment, with a `group` for each data set. A `transform` can give one output two names."
    return Check("shared_runs", status, message, remedy)


def _places(term: Term, emulator: Surrogate, posterior: Points) -> dict[str, bytes]:
    """Each input's values in the posterior."""
    own = term.renaming.own_points(posterior)
    return {name: np.asarray(own[name]).tobytes() for name in emulator.cube.names}


def _design(emulator: Surrogate) -> list[bytes]:
    """Each run's point. Two tables of one campaign may differ in their order, or in the runs that failed."""
    return [row.tobytes() for row in as_matrix(emulator.runs.points, sorted(emulator.cube.names))]


def _by_point(design: list[bytes], rows: Array) -> dict[bytes, Array]:
    """Replicates add."""
    sums: dict[bytes, Array] = {}
    for point, row in zip(design, rows, strict=True):
        sums[point] = sums.get(point, 0) + row
    return sums


def _shifts(term: Term, emulator: Surrogate, response: Response) -> Array:
    """(runs, parameters): how the posterior would move if the emulator missed there as it misses each held-out run."""
    outputs, own = term.outputs_for(term.data.observables), term.renaming.own_points(response.points)
    held_out, columns = emulator.cross_validation(), positions(outputs, emulator.observables)
    pulls = (emulator.table.values - held_out.mean) / np.where(
        held_out.total_sd > 0, held_out.total_sd, np.inf
    )
    errors = np.nan_to_num(pulls[:, columns]) * emulator.predict(own).select(outputs).sd.mean(axis=0)
    return np.asarray(errors @ (response.slopes @ term.jacobian(own)).T)


def _correlation(first: dict[bytes, Array], second: dict[bytes, Array]) -> Array:
    """Of each column, as far as it is positive beyond chance. A point that only one has is an error of its own."""
    sizes = np.linalg.norm([*first.values()], axis=0) * np.linalg.norm([*second.values()], axis=0)
    products = [first[point] * second[point] for point in first if point in second]
    found = np.sum(products, axis=0) / np.where(sizes > 0, sizes, np.inf)
    least = np.arctanh(found.clip(0, 1 - 1e-12)) - _BY_CHANCE / np.sqrt(len(products) - 2)
    return np.asarray(np.tanh(least.clip(0)))
