"""Do the data sets ask for the same parameters?"""

from collections.abc import Iterator, Sequence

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
from calib.fitting.fit import Fit
from calib.fitting.refits import FALSE_ALARM, NOTHING_FITTED
from calib.runtime.parallel import Workers


class Tension(Omissions):
    """With one omission for each data set. The user's log-likelihood has a shift, but NaN for its p-value."""


def tension(
    calibration: Calibration, posterior: Posterior, *, seed: int = 0, workers: Workers | None = None
) -> Tension | Skipped:
    """Leave each experiment, group and outside result of the `calibration` out of its `posterior`, and predict it from the
    rest.
    """
    if not calibration.likelihood.terms:
        return NOTHING_FITTED
    if not (parts := list(_data_sets(calibration))):
        return Skipped(
            "There is only one data set. A `group` column in the data, or several experiments, make more."
        )
    omissions = leave_out(Fit(calibration, posterior, seed, workers or Workers(1)), parts, refit=True)
    names = calibration.parameters.names
    return Tension(names, omissions, agreement(names, omissions))


def _data_sets(calibration: Calibration) -> Iterator[Part]:
    several = len(calibration.fitted_terms) + len(calibration.quantities.further) > 1
    for term in calibration.terms:
        groups = dict.fromkeys(term.data.groups)
        if groups and several:
            yield Part(term.name or "the data table", term, np.arange(len(term.data)))
        for group in groups if len(groups) > 1 else ():
            rows = np.flatnonzero([label == group for label in term.data.groups])
            yield Part(term.qualified(group or "the points without a group"), term, rows)
    yield from outside_parts(calibration) if several else ()
    if len(calibration.quantities.further) > len(calibration.outside) and several:
        yield Part("the log-likelihood function", None, np.arange(0))


def agreement(names: Sequence[str], omissions: Sequence[Omission]) -> Check:
    judged = sorted(
        (omission for omission in omissions if omission.change.reliable and not np.isnan(omission.p_value)),
        key=lambda omission: omission.p_value,
    )
    if not judged:
        message = f"Whether the data sets agree is not known.{unjudged(omissions)}"
        return Check("tension", "warn", message, "Raise [sampler] max_evaluations.")
    worst = judged[0]
    effect = f"Without {worst.change.label}, {largest_shift(names, worst)}.{unjudged(omissions)}"
    if apart := [omission for omission in judged if omission.p_value < FALSE_ALARM / len(judged)]:
        named = listing((f"{omission.change.label} ({omission.sigmas:.1f}σ)" for omission in apart), 4)
        remedy = "The joint result is a compromise. Fit them apart, check their normalisations, or add a [discrepancy] term."
        return Check(
            "tension",
            "warn",
            f"These data sets ask for other parameters than the rest do: {named}. {effect}",
            remedy,
        )
    message = f"The data sets agree: the furthest from the rest is {worst.change.label}, at {worst.sigmas:.1f}σ. {effect}"
    return Check("tension", "pass", message)
