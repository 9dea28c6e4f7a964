"""Does one measurement drive the result?"""

from collections.abc import Sequence

import numpy as np

from calib.checks.data.omission import (
    Omission,
    Omissions,
    Part,
    largest_shift,
    leave_out,
    outside_parts,
    unjudged,
)
from calib.core.checks import Check, Skipped
from calib.core.errors import listing
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.changes import SMALL_SHIFT
from calib.fitting.fit import Fit
from calib.fitting.refits import FALSE_ALARM, NOTHING_FITTED
from calib.runtime.parallel import Workers


class Influence(Omissions):
    """With one omission for each fitted observable and outside result."""


def influence(
    calibration: Calibration, posterior: Posterior, *, seed: int = 0, workers: Workers | None = None
) -> Influence | Skipped:
    """Leave each observable of the `calibration` out in turn, and measure how far the `posterior` moves."""
    parts = [
        Part(term.qualified(name), term, np.array([row]))
        for term in calibration.terms
        for row, name in enumerate(term.data.observables)
    ] + outside_parts(calibration)
    if not parts:
        return (
            Skipped("A log-likelihood function has no single observables to leave out.")
            if calibration.log_likelihood
            else NOTHING_FITTED
        )
    omissions = leave_out(Fit(calibration, posterior, seed, workers or Workers(1)), parts, refit=False)
    names = calibration.parameters.names
    return Influence(names, omissions, _verdict(names, omissions))


def _verdict(names: Sequence[str], omissions: Sequence[Omission]) -> Check:
    """A precise point may rightly decide a parameter. It is a fault only if the other points contradict it."""
    judged = sorted(
        (omission for omission in omissions if omission.change.reliable),
        key=lambda omission: -np.abs(omission.change.shift).max(),
    )
    if not judged:
        message = f"The influence of single observables is not known.{unjudged(omissions)}"
        return Check("influence", "warn", message, "Raise [sampler] max_evaluations.")
    drivers = [
        omission
        for omission in sorted(judged, key=lambda omission: omission.p_value)
        if omission.p_value < FALSE_ALARM / len(judged) and np.abs(omission.change.shift).max() > SMALL_SHIFT
    ]
    first = (drivers or judged)[0]
    effect = f"without {first.change.label}, {largest_shift(names, first)}.{unjudged(omissions)}"
    if drivers:
        named = listing((f"{driver.change.label} ({driver.sigmas:.1f}σ)" for driver in drivers), 4)
        message = (
            f"The result is pulled by measurements that the others contradict: {named}. For one, {effect}"
        )
        return Check(
            "influence",
            "warn",
            message,
            "Check those values and errors, and quote the result with and without them.",
        )
    return Check(
        "influence", "pass", f"No measurement pulls the result against the others. At most, {effect}"
    )
