"""The checks that every mixture study runs, and all that its report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check, Finding
from calib.core.errors import listing
from calib.core.posterior import Quantity
from calib.core.student import StudentT
from calib.fitting.changes import Change
from calib.fitting.refits import FALSE_ALARM
from calib.inference.mixture.comparison import PredictionDistance, held_out_prediction
from calib.inference.mixture.constraints import Constraint, Gaussian, Samples, leaves, walk
from calib.inference.mixture.model import Mixture
from calib.inference.mixture.result import MixtureResult

_ABSURD_RADIUS = 50.0
"""The distance from which a constraint is absurd, in units of the models' scatter. No tail of a t reaches
this far, but a wrong sign or unit does."""
_MONTE_CARLO_ERROR = 0.03
"""The largest Monte Carlo error that passes, in standard deviations: below the last digit that is quoted."""
_SAME_WIDTH = 1.25
"""The ratio of widths up to which the two weightings count as one."""
_WARN_LOST, _FAIL_LOST = 0.001, 0.05
"""The shares of the posterior without an answer that warn and that fail: the first is next to nothing, the
second as much as a 95% interval omits."""


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A prediction of some of the quantities, or a group of them, beside the result."""

    prediction: Constraint
    names: tuple[str, ...]
    comparisons: Sequence[PredictionDistance]


@dataclass(frozen=True, eq=False)
class MixtureFindings(Finding):
    result: MixtureResult
    other_weighting: MixtureResult | None
    """The result under the other weighting; None if every constraint is a point, as the two then agree."""
    draws: Mapping[str, Array]
    influence: Sequence[Change]
    listed: Sequence[Constraint]
    """The constraints as the study lists them, before any were left out or separated."""
    benchmarks: Sequence[Benchmark] = ()
    quantities: Mapping[str, Quantity] = field(default_factory=dict)

    def quantity(self, name: str) -> Quantity:
        return self.quantities.get(name, Quantity())

    @property
    def left_out(self) -> list[tuple[str, Array, Array]]:
        """The mean and standard deviation without each constraint."""
        mean, covariance = self.result.posterior.moments
        sd = np.sqrt(np.diag(covariance))
        return [
            (change.label, mean + sd * change.shift, sd * (1 + change.widening)) for change in self.influence
        ]

    def verdicts(self) -> list[Check]:
        result = self.result
        checks = [convergence(result), goodness_of_fit(result.mixture), prior_conflict(result.mixture)]
        if self.other_weighting is not None:
            checks.append(ellipses(result))
            if not result.mixture.hierarchical:
                checks.append(weighting(result, self.other_weighting))
        return checks + ([model_range(result.derived.lost)] if result.derived else [])

    def summary(self) -> dict[str, Any]:
        result, other = self.result, self.other_weighting
        summary, derived = result.summary, result.derived
        return {
            "names": result.mixture.names,
            "weighting": "hierarchical" if result.mixture.hierarchical else "equal",
            "covariance": result.posterior.moments[1],
            "t": {
                "df": summary.df,
                "mean": summary.mean,
                "scale": summary.scale,
                "exact": result.posterior.exact,
            },
            "monte_carlo_error": result.errors,
            "derived": derived and {"names": derived.names, "covariance": derived.covariance},
            "other_weighting": other
            and {name: asdict(marginal) for name, marginal in other.marginals.items()},
            "predictions": {
                comparison.prediction.name: {
                    "level": comparison.level,
                    "jensen_shannon": comparison.jensen_shannon,
                    "jeffreys": comparison.jeffreys,
                }
                for benchmark in self.benchmarks
                for comparison in benchmark.comparisons
            },
            "left_out": {name: {"mean": mean, "sd": sd} for name, mean, sd in self.left_out},
            "notes": {
                constraint.name: constraint.note
                for constraint in walk(result.mixture.constraints)
                if constraint.note
            },
        }


def convergence(result: MixtureResult) -> Check:
    if result.posterior.exact:
        return Check(
            "convergence", "pass", "Every constraint is a point, so the posterior is in closed form."
        )
    remedy = "Raise mixture.realisations."
    if not result.posterior.resolved:
        message = (
            f"Weighting by the evidence left {result.posterior.fewest_effective:.1f} effective realisations "
            "in one batch, where 10 are needed. A constraint is far wider than the population, or far from "
            "it."
        )
        return Check("convergence", "fail", message, remedy)
    error = max(error / result.marginals[name].sd for name, error in result.errors.items())
    message = (
        f"With {len(result.posterior.stack.mean):,} realisations of the constraints, the Monte Carlo error "
        f"of the 95% ends is at most {error:.1g} standard deviations."
    )
    return (
        Check("convergence", "pass", message)
        if error <= _MONTE_CARLO_ERROR
        else Check("convergence", "fail", message, remedy)
    )


def _distance(expected: StudentT, report: Samples | Gaussian) -> tuple[float, float, str]:
    """The chance of lying further out, the distance in units of the scale, and the report's name."""
    widened = replace(expected, scale=expected.scale + report.covariance)
    radius = float(np.sqrt(widened.squared_radius(report.mean)))
    return 1 - float(widened.level(report.mean)), radius, report.name


def _outliers(distances: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    return sorted(distance for distance in distances if distance[0] < FALSE_ALARM / len(distances))


def goodness_of_fit(mixture: Mixture) -> Check:
    """Test each reported value against the prediction of the other constraints."""
    expected = {
        constraint.name: held_out_prediction(mixture, constraint) for constraint in mixture.constraints
    }
    distances = [
        _distance(expected[constraint.name], leaf)
        for constraint in mixture.constraints
        for leaf in leaves(constraint)
    ]
    if not distances:
        return Check(
            "goodness_of_fit", "warn", "There are no constraints, so this is the prior's prediction."
        )
    if not (outliers := _outliers(distances)):
        chance, _, name = min(distances)
        message = (
            f"Each of the {len(distances)} reported values agrees with what the other constraints predict. "
            f"The furthest, {name}, lies on the {1 - chance:.1%} contour."
        )
        return Check("goodness_of_fit", "pass", message)
    if absurd := [name for _, radius, name in outliers if radius > _ABSURD_RADIUS]:
        message = (
            f"{listing(absurd)}: over {_ABSURD_RADIUS:g} times the usual scatter from the other constraints."
        )
        remedy = f"Check the signs, the units, and that the order is {', '.join(mixture.names)}."
        return Check("goodness_of_fit", "fail", message, remedy)
    message = (
        f"{listing(name for _, _, name in outliers)}: far from what the other constraints predict (a chance "
        f"of {max(outliers[0][0], 1e-16):.1g}), and so widening the result."
    )
    return Check(
        "goodness_of_fit", "warn", message, "Check the values, and compare a variant with leave_out."
    )


def prior_conflict(mixture: Mixture) -> Check:
    distances = [
        _distance(mixture.prior.predictive, leaf)
        for constraint in mixture.constraints
        for leaf in leaves(constraint)
    ]
    if outliers := _outliers(distances):
        message = f"The prior all but excludes {listing(name for _, _, name in outliers)}."
        return Check("prior_conflict", "warn", message, "Check the order and units of both, or widen psi.")
    return Check("prior_conflict", "pass", "The prior allows for every reported value.")


def ellipses(result: MixtureResult) -> Check:
    """Whether one t, which gives the ellipses and the credible levels, describes the mixture."""
    levels, held = (
        ", ".join(f"{share:.1%}" for share in part) for part in (result.held, result.held.values())
    )
    message = f"The fitted t's ellipses for {levels.replace('.0', '')} hold {held} of the mixture."
    if result.elliptical:
        return Check("ellipses", "pass", message)
    remedy = "The intervals stand, but the ellipses and the levels of predictions are rough. Use the draws."
    return Check("ellipses", "warn", message, remedy)


def weighting(equal: MixtureResult, hierarchical: MixtureResult) -> Check:
    ratios = {
        name: equal.marginals[name].sd / hierarchical.marginals[name].sd for name in equal.mixture.names
    }
    name = max(ratios, key=lambda ratio: abs(np.log(ratios[ratio])))
    message = (
        f"With equal weighting, {name} is {ratios[name]:.2f} times as wide as in the hierarchical posterior."
    )
    if abs(np.log(ratios[name])) <= np.log(_SAME_WIDTH):
        return Check("weighting", "pass", message)
    remedy = (
        "Equal weighting counts wide reported errors as scatter between the models. Look for a stray value "
        'in the widest constraint, or set mixture.weighting = "hierarchical".'
    )
    return Check("weighting", "warn", message, remedy)


def model_range(lost: float) -> Check:
    if lost < _WARN_LOST:
        return Check("model_range", "pass", "The model has an answer for more than 99.9% of the posterior.")
    message = (
        f"The model has no answer for {lost:.1%} of the posterior, which the derived quantities and the "
        "stored draws leave out."
    )
    return Check("model_range", "fail" if lost > _FAIL_LOST else "warn", message, "Extend the model's range.")
