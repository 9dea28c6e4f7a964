"""Each outside result as a data set: its pull, its tension with the rest, and the posterior without it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calib.checks.data.omission import MOST_REFITS, Omission, leave_out, outside_parts
from calib.checks.data.tension import agreement
from calib.core.arrays import Array, as_points
from calib.core.checks import Check, Finding
from calib.core.errors import listing
from calib.fitting.changes import named
from calib.fitting.fit import Fit
from calib.inference.densities.along import AlongLikelihood
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.sampling.cost import calls_a_solver

_REPEATS = 8
_NOTABLE_PULL = 1.5
"""Two equal data sets that conflict at the level of a warning have a pull of 2 each. Of unequal ones, the weaker
has more."""


@dataclass(frozen=True, eq=False)
class OutsideResult:
    name: str
    pulls: Mapping[str, float]
    """Measured minus fitted, over the measurement's error."""
    flat: tuple[str, ...]
    """The quantities in which its authors' prior was taken as flat."""
    curve: str
    """The curve that it lies along, if any."""
    samples: Mapping[str, Array]
    """Without their prior."""
    fitted: Mapping[str, Array]
    """The same quantities in the posterior."""


@dataclass(frozen=True, eq=False)
class OutsideResults(Finding):
    parameters: tuple[str, ...]
    results: tuple[OutsideResult, ...]
    omissions: tuple[Omission, ...]
    check: Check

    @property
    def of_quantities(self) -> dict[str, Mapping[str, Array]]:
        """By name, the samples of each result that a corner plot can show."""
        return {result.name: result.samples for result in self.results if not result.curve}

    def verdicts(self) -> list[Check]:
        flat = [f"{result.name} ({listing(result.flat)})" for result in self.results if result.flat]
        message = (
            f"The authors' prior was taken as flat for {listing(flat, 12)}. If it was not, it counts as data here: "
            "give it as `their_prior`."
            if flat
            else "The authors' prior was divided out of every outside result."
        )
        return [self.check, Check("their_prior", "pass", message)]

    def summary(self) -> dict[str, Any]:
        return {
            result.name: {
                "pulls": result.pulls,
                "taken_as_flat": result.flat,
                "p_value": omission.p_value if omission.change.reliable else None,
                "tension": omission.sigmas if omission.change.reliable else None,
                "left_out": omission.change.summary(self.parameters),
            }
            for result, omission in zip(self.results, self.omissions, strict=True)
        }


def outside_results(fit: Fit) -> OutsideResults | None:
    if not (parts := outside_parts(fit.calibration)):
        return None
    names, results = (
        fit.calibration.parameters.names,
        tuple(_result(fit, each) for each in fit.calibration.outside),
    )
    pull, where = max((abs(pull), result.name) for result in results for pull in result.pulls.values())
    # A refit costs a solver about as many calls as the fit did, so a plain run makes one only on suspicion.
    spare = calls_a_solver(fit.calibration.likelihood) and not fit.thorough and pull < _NOTABLE_PULL
    omissions = leave_out(fit, parts, refit=False, most=0 if spare else MOST_REFITS)
    check = agreement(names, omissions)
    if spare and not any(omission.change.reliable for omission in omissions):
        check = Check("", "pass", "`calib validate` leaves each outside result out in turn.")
    message = f"{check.message} The largest pull is {pull:.1f}σ, of {where}."
    return OutsideResults(names, results, omissions, replace(check, name="outside_results", message=message))


def _result(fit: Fit, outside: ExternalLikelihood) -> OutsideResult:
    rng, names = np.random.default_rng([fit.seed, 9]), outside.density.names
    differences = np.ma.masked_invalid(outside.differences(fit.posterior_points, _REPEATS, rng))
    pulls = differences.mean(axis=(0, 1)) / np.sqrt(differences.var(axis=0, ddof=1).mean(axis=0))
    return OutsideResult(
        outside.name or outside.label,
        named(outside.compared, pulls.filled(np.nan)),
        tuple(name for name in names if name not in outside.theirs.priors),
        outside.curve.name if isinstance(outside, AlongLikelihood) else "",
        as_points(outside.theirs.shown, names),
        as_points(outside.places(fit.posterior_points, rng)[0], names),
    )
