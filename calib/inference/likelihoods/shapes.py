"""The shapes that a model's error may have, and the term that is a weighted sum of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from calib.core.arrays import Array, Indices, Mask
from calib.inference.likelihoods.discrepancy import input_column
from calib.inference.likelihoods.terms import ErrorTerm, Relative, Rows

Unit: TypeAlias = Literal["errors", "relative", "constant", "absolute"]
"""What a size is a multiple of: each point's own error, its prediction, a constant for each group, or one for all."""
_KERNELS: dict[str, Callable[[Array], Array]] = {
    "flat": np.ones_like,
    "rough": lambda apart: np.exp(-apart),
    "smooth": lambda apart: (1 + 3**0.5 * apart) * np.exp(-(3**0.5) * apart),
    "wavy": lambda apart: np.exp(-0.5 * apart**2),
}
_LIKENESS = 32
"""The number of draws from the prior by which observables without an x are compared."""


class Axis(NamedTuple):
    """Maps x to shares of the data's span."""

    logarithmic: bool
    span: float

    @classmethod
    def over(cls, x: Array, weights: Array) -> "Axis":
        """Logarithmic if that spaces the points much more evenly. Points of no weight do not count."""
        kept = np.unique(x[weights > 0.01 * weights.max()])
        logarithmic = len(kept) > 2 and kept[0] > 0 and _unevenness(np.log(kept)) < 0.5 * _unevenness(kept)
        return cls(bool(logarithmic), _span(cls(bool(logarithmic), 1.0).place(x)[:, None], weights))

    def place(self, x: Array) -> Array:
        return np.asarray((np.log(np.where(x > 0, x, np.nan)) if self.logarithmic else x) / self.span)


def _unevenness(x: Array) -> float:
    return float(np.std(np.diff(x)) / np.ptp(x))


def _span(places: Array, weights: Array) -> float:
    """The length of an evenly filled line with the same weighted variance."""
    weights, places = weights * np.isfinite(places).all(axis=1) + 1e-300, np.nan_to_num(places)
    variance = np.average((places - np.average(places, 0, weights)) ** 2, 0, weights).sum()
    return float(np.sqrt(12 * variance)) if variance > 1e-20 * np.max(places**2) else 1.0


@dataclass(frozen=True, eq=False)
class Places:
    """Where some observables lie. A NaN coordinate makes a point independent of the others."""

    rows: Rows
    groups: Indices
    within: Array
    """Coordinates within each group, (observables, axes)."""
    across: Array
    """A coordinate that all groups share."""
    units: Mapping[Unit, Array]


@dataclass(frozen=True, eq=False)
class Placement:
    """How an experiment's observables are placed. It is fixed by the fitted ones, and extends to any others."""

    axes: Mapping[str, Axis]
    """For each group that has an x."""
    common: Axis | None
    likeness: Mapping[str, Array]
    """The coordinates of each observable in a group without an x: neighbours are those that vary alike across the prior."""
    spreads: Mapping[str, float]
    """How much each observable varies across the prior, which is a scale that any change of units carries along."""
    constants: Mapping[str, float]
    """The mean spread in each group that has an x."""
    fitted: Mapping[str, str]
    """The group of each fitted observable."""

    @classmethod
    def of(cls, fitted: Rows, weights: Array, groups: Mapping[str, str], prior: Array) -> "Placement":
        """`groups` has all observables, with the fitted ones first, and `prior` their predictions across the prior."""
        names, data = list(groups), fitted.data
        spreads, axes, likeness, constants = prior_spreads(prior), {}, dict[str, Array](), {}
        ranks = np.nan_to_num(prior[:_LIKENESS]).argsort(axis=0, kind="stable").argsort(axis=0).T / _LIKENESS
        for group in dict.fromkeys(data.groups):
            members = np.flatnonzero([label == group for label in groups.values()])
            rows = members[members < len(data)]
            if np.isfinite(data.x[rows]).all() and np.ptp(data.x[rows]):
                axes[group] = Axis.over(data.x[rows], weights[rows])
                constants[group] = float(np.average(spreads[rows], weights=weights[rows] + 1e-300))
            else:
                span = _span(ranks[rows], weights[rows])
                likeness |= {names[row]: ranks[row] / span for row in members}
        placed = np.isin(data.groups, list(axes))
        common = Axis.over(data.x[placed], weights[placed]) if len(axes) > 1 else None
        return cls(
            axes,
            common,
            likeness,
            dict(zip(names, spreads.tolist(), strict=True)),
            constants,
            dict(zip(data.observables, data.groups, strict=True)),
        )

    def place(self, rows: Rows) -> Places:
        data = rows.data
        groups, names = np.array(data.groups, dtype=object), data.observables
        within = np.full((len(data), _LIKENESS if self.likeness else 1), np.nan)
        spreads = np.array([self.spreads.get(name, np.nan) for name in names])
        constant, across = spreads.copy(), np.full((len(data), 1), np.nan)
        for group, axis in self.axes.items():
            members = (groups == group) & np.isfinite(data.x)
            within[members], constant[members] = 0, self.constants[group]
            within[members, 0] = axis.place(data.x[members])
            across[members, 0] = self.common.place(data.x[members]) if self.common else np.nan
        for row, name in enumerate(names):
            within[row] = self.likeness.get(name, within[row])
        # An error that dwarfs the observable itself is no measure of what the model may miss.
        errors = np.fmin(rows.own, np.hypot(rows.expected, np.fmax(spreads, constant)))
        units: dict[Unit, Array] = {
            "errors": errors,
            "relative": rows.expected,
            "constant": np.nan_to_num(constant),
            "absolute": np.ones(len(data)),
        }
        return Places(rows, np.unique(data.groups, return_inverse=True)[1], within, across, units)


def prior_spreads(prior: Array) -> Array:
    """A robust standard deviation of each column of predictions, some of which may have no value."""
    ordered = np.sort(np.where(np.isfinite(prior), prior, np.nan), axis=0)
    ends = (np.outer([0.16, 0.84], np.maximum(np.isfinite(prior).sum(axis=0) - 1, 0))).round().astype(int)
    return np.asarray(np.nan_to_num(np.ptp(np.take_along_axis(ordered, ends, axis=0), axis=0) / 2))


@dataclass(frozen=True)
class Shape:
    """One way in which a model may miss, for a size of one."""

    kind: Literal["independent", "rough", "smooth", "wavy", "flat"]
    unit: Unit
    length: float = 0.3
    """As a share of the data's span."""
    shared: bool = False
    """Whether all groups miss alike, or each in its own way."""
    group: str | None = None
    observable: str | None = None
    """The only group, or the only observable, that it concerns."""
    inputs: tuple[tuple[str, float], ...] = ()
    """Columns with their lengths, in place of x."""
    nugget: float = 0.0
    """The share of the variance that is independent from point to point."""

    def sizes(self, places: Places) -> Array:
        data, kept = places.rows.data, np.ones(len(places.groups), dtype=bool)
        if self.group is not None:
            kept = np.array(data.groups, dtype=object) == self.group
        if self.observable is not None:
            kept = np.array(data.observables, dtype=object) == self.observable
        return np.asarray(places.units[self.unit] * kept)

    def powers(self, places: Places) -> Array | float:
        """The power of the prediction as which its size grows."""
        return places.rows.own_powers if self.unit == "errors" else float(self.unit == "relative")

    def coordinates(self, places: Places) -> Array:
        if self.inputs:
            return np.column_stack([input_column(places.rows, name) / length for name, length in self.inputs])
        return (places.across if self.shared else places.within) / self.length

    def correlation(self, places: Places, first: Indices | Mask, second: Indices | Mask) -> Array:
        """Between two sets of the observables, without what a point has to itself: Matérn's 1/2, 3/2 or a Gaussian."""
        coordinates = self.coordinates(places)
        apart = np.nan_to_num(cdist(coordinates[first], coordinates[second]), nan=1e3)
        matrix = _KERNELS[self.kind](apart)
        return np.asarray(
            (1 - self.nugget) * matrix * (self.shared or places.groups[first, None] == places.groups[second])
        )

    def covariance(self, places: Places, among: Indices | None = None) -> Array:
        among = np.arange(len(places.groups)) if among is None else among
        sizes = self.sizes(places)[among]
        matrix, rows = np.zeros((len(sizes), len(sizes))), np.flatnonzero(sizes)
        if self.kind != "independent":
            matrix[np.ix_(rows, rows)] = self.correlation(places, among[rows], among[rows]) * np.outer(
                sizes[rows], sizes[rows]
            )
        np.fill_diagonal(matrix, sizes**2)
        return matrix


@dataclass(frozen=True, eq=False)
class ShapedError:
    """An error of the model whose shape the data have chosen: a sum of shapes, times the square of a size."""

    name: str
    layout: Placement
    variances: Mapping[Shape, float] = field(default_factory=dict)
    parameter: str = ""
    """The size, if it is sampled."""
    log_weight: float = 0.0

    def term(self, rows: Rows) -> ErrorTerm:
        places = self.layout.place(rows)
        untested = self._untested(places)
        variances = sum(
            (weight * shape.sizes(places) ** 2 for shape, weight in self.variances.items()), untested
        )
        diagonal = all(shape.kind == "independent" for shape in self.variances)
        return ErrorTerm(
            self.name,
            variances,
            None if diagonal else partial(_summed, self.variances, places, untested),
            True,
            self.parameter,
            relative=self._relative(places),
        )

    def _relative(self, places: Places) -> Relative | None:
        kept = {
            shape: weight
            for shape, weight in self.variances.items()
            if shape.kind != "independent" and np.any(shape.powers(places))
        }
        if not kept:
            return None
        shared = [weight * (1 - shape.nugget) * shape.sizes(places) ** 2 for shape, weight in kept.items()]
        variances = np.sum(shared, axis=0)
        moving = sum(each * shape.powers(places) for each, shape in zip(shared, kept, strict=True))
        return Relative(
            moving / (variances + 1e-300), variances, partial(_summed, kept, places, 0 * variances)
        )

    def _untested(self, places: Places) -> Array:
        """Where one fitted point or group of n is missed, one that was not fitted may be too, with a chance of 1 / n."""
        data, fitted, variances = places.rows.data, self.layout.fitted, np.zeros(len(places.groups))
        for shape, weight in self.variances.items():
            if shape.observable is not None or shape.group is not None:
                asked, seen = (
                    (data.observables, {*fitted})
                    if shape.group is None
                    else (data.groups, {*fitted.values()})
                )
                # A chance well under 5% does not reach a 95% interval.
                share = 1 / len(seen) / (1 + (0.05 * len(seen)) ** 2)
                variances += (
                    share * weight * places.units[shape.unit] ** 2 * [name not in seen for name in asked]
                )
        return variances


def _summed(variances: Mapping[Shape, float], places: Places, diagonal: Array) -> Array:
    return sum((weight * shape.covariance(places) for shape, weight in variances.items()), np.diag(diagonal))
