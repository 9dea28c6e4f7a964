"""Is the emulator right where the result lies? Its other checks are averages over the whole design."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from calib.core.arrays import Points, positions
from calib.core.checks import Check
from calib.core.data import Data
from calib.core.errors import listing
from calib.emulation.surrogate import Surrogate
from calib.fitting.refits import FALSE_ALARM

_NEIGHBOURS = 4
"""How many runs speak for a draw: few, since a step or a kink spoils only the runs beside it."""
_TOLERATED = 1.3
"""The factor by which an honest emulator's misses vary from place to place."""
_TOO_LARGE = 1.7
"""The factor on the stated errors from which misses fail the check. It leaves a 95% interval 75%."""


def with_nearby_misses(
    coverage: Check, emulator: Surrogate, draws: Points, variances: Mapping[str, float]
) -> Check:
    """Fail `coverage` if the cross-validation misses the runs around the posterior by more than its usual error.

    `variances` are those of the measurements, beside which a small miss does no harm.
    """
    table, held_out, names = emulator.table, emulator.cross_validation(), list(variances)
    columns = positions(names, emulator.observables)
    nearest, count = emulator.design.nearest(draws, table.used, _NEIGHBOURS)[1], table.used.sum()
    # An error that was widened for these very misses would excuse them, yet does not cover a step.
    widening = 1 if held_out.widening is None else np.maximum(held_out.widening, 1)[:, None]
    usual = held_out.emulator_sd**2 / widening + held_out.noise_sd**2
    allowed = usual[:, columns] + [variances[name] for name in names]
    squares = ((table.values - held_out.mean)[:, columns] ** 2 / np.where(allowed > 0, allowed, np.nan))[
        table.used
    ]
    weights = np.bincount(nearest.ravel(), minlength=len(table.used))[table.used, None] * ~np.isnan(squares)
    weights = weights / np.maximum(weights.sum(axis=0), 1)
    mean, runs = (
        np.nansum(weights * squares, axis=0),
        1 / np.maximum(np.sum(weights**2, axis=0), 1 / count),
    )
    unlikely = chdtrc(runs, runs * mean / _TOLERATED**2) < FALSE_ALARM / len(names)
    if not (missed := unlikely & (mean > _TOO_LARGE**2)).any():
        return coverage
    message = (
        f"The runs around the posterior are missed by up to {np.sqrt(mean[missed].max()):.1f} times the errors of "
        f"emulator, run and measurement together, in {listing(np.array(names, dtype=object)[missed])}. {coverage.message}"
    )
    remedy = "The simulator may have a step or a kink there. Add runs there (`calib suggest`), or narrow the design to it."
    return replace(coverage, status="fail", message=message, remedy=remedy)


def with_favoured_suspects(suspects: Check, emulator: Surrogate, data: Data) -> Check:
    """Fail `suspects` if values that were set aside make their run the best match to the data."""
    table = emulator.table
    if not (table.set_aside and table.suspect.any()):
        return suspects
    columns = positions(data.observables, emulator.observables)
    emulated = emulator.predict(emulator.runs.points).mean[:, columns]
    simulated = np.where(table.suspect[:, columns], emulator.runs.outputs[:, columns], emulated)
    as_fitted, as_run = (
        np.sum(((y - data.values) / data.errors) ** 2, axis=1) for y in (emulated, simulated)
    )
    if as_run.min() >= as_fitted.min() - 1:
        return suspects
    label = emulator.runs.labels[int(as_run.argmin())]
    message = (
        f"The values set aside in {label} match the data better than any other run does. {suspects.message}"
    )
    return replace(suspects, status="fail", message=message)
