"""Measurements and their covariance."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from calib.core.arrays import Array, frozen, positions
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.files import content_hash
from calib.core.settings import Settings

_BY_OBSERVABLE = ("limits", "asymmetric", "independent", "labels", "units", "kept")
_SMALLEST_EIGENVALUE = 1e-10
"""Of a correlation matrix. Below it, the inverse is mostly rounding."""


class Correlation(Settings):
    """How one source of error is correlated between points: `strength` exp(-dx^2 / 2 `length`^2), `within`
    each group or among all points.
    """

    strength: float = Field(1.0, ge=0, le=1)
    length: float | None = Field(None, gt=0)
    within: Literal["group", "all"] = "group"

    def matrix(self, groups: Sequence[str], x: Array) -> Array:
        matrix = np.full((len(x), len(x)), self.strength)
        if self.within == "group":
            matrix *= np.array(groups)[:, None] == np.array(groups)
        if self.length is not None:
            if np.isnan(x).any():
                raise InputError("a correlation length needs an `x` for every point")
            matrix *= np.exp(-0.5 * ((x[:, None] - x) / self.length) ** 2)
        np.fill_diagonal(matrix, 1.0)
        return matrix


def covariance_of(
    errors: Mapping[str, Array], correlations: Mapping[str, Correlation], groups: Sequence[str], x: Array
) -> Array:
    """Of errors by label, which add in quadrature."""
    covariance = np.zeros((len(x), len(x)))
    for label, sizes in errors.items():
        if label in correlations:
            covariance += correlations[label].matrix(groups, x) * np.outer(sizes, sizes)
        else:
            covariance[np.diag_indices(len(x))] += sizes**2
    return covariance


def independent_errors(
    errors: Mapping[str, Array], correlated: Collection[str], names: Sequence[str], wanted: Collection[str]
) -> dict[str, float]:
    """Of the `wanted` points among `names`: the errors whose labels are not `correlated`, in quadrature."""
    own = [sizes for label, sizes in errors.items() if label not in correlated]
    sizes = np.linalg.norm([np.zeros(len(names)), *own], axis=0).tolist()
    return {name: size for name, size in zip(names, sizes, strict=True) if size and name in wanted}


@dataclass(frozen=True, eq=False)
class Data:
    """Measurements and their covariance. `read_data` and `Data.from_errors` are the usual ways to make them.

    Args:
        observables, values, covariance: The names, and the numbers in that order.
        groups: Each point's group; empty text for none.
        x: Each point's position; NaN for none.
        source: Names the data in messages.
        notices: What the reader of the file had to leave out or assume.
        limits: The observables whose value is a one-sided limit.
        asymmetric: The whole error below and above the value, for observables where the two differ. `covariance`
            holds their symmetric stand-in.
        independent: For a limit or an asymmetric error, the part of the error that is shared with no other point.
        labels, units: For figures and tables, by observable.
        kept: Each observable's numbers in the further columns that were asked for.
    """

    observables: tuple[str, ...]
    values: Array
    covariance: Array
    groups: tuple[str, ...]
    x: Array
    source: str = "the data"
    notices: tuple[Check, ...] = ()
    limits: Mapping[str, Literal["upper", "lower"]] = field(default_factory=dict)
    asymmetric: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    kept: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    independent: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        count = len(self.observables)
        for name, shape in (("values", (count,)), ("x", (count,)), ("covariance", (count, count))):
            array = frozen(getattr(self, name))
            if array.shape != shape:
                raise InputError(f"{name} has shape {array.shape}, but {shape} is needed", file=self.source)
            object.__setattr__(self, name, array)
        names = np.array(self.observables, dtype=object)
        faults: dict[str, Collection[str]] = {
            "is listed twice": [name for name, n in Counter(self.observables).items() if n > 1],
            "the value is missing or not finite": names[~np.isfinite(self.values)],
            "the error is missing, zero or not finite": names[
                ~(np.diag(self.covariance) > 0) | ~np.isfinite(np.diag(self.covariance))
            ],
            "is not among the observables": sorted(
                {name for key in _BY_OBSERVABLE for name in getattr(self, key)} - set(self.observables)
            ),
            "a limit is 'upper' or 'lower'": [
                name for name, side in self.limits.items() if side not in ("upper", "lower")
            ],
            "an asymmetric error is two positive sizes, below and above": [
                name
                for name, sides in self.asymmetric.items()
                if np.shape(sides) != (2,) or not all(0 < side < np.inf for side in sides)
            ],
        }
        for cause, faulty in faults.items():
            if len(faulty):
                raise InputError(
                    cause, file=self.source, place=listing(faulty), remedy="Correct or remove the row."
                )
        if count:
            self._require_valid_covariance()

    def _require_valid_covariance(self) -> None:
        # The correlation form judges observables of very different size alike.
        correlation = self.covariance / np.outer(self.errors, self.errors)
        uneven = ~(np.abs(correlation - correlation.T) < 1e-6)
        if uneven.any():
            place = " with ".join(self.observables[index] for index in np.argwhere(uneven)[0])
            raise InputError("the covariance is not symmetric, or not finite", file=self.source, place=place)
        try:
            np.linalg.cholesky(correlation - _SMALLEST_EIGENVALUE * np.eye(len(self)))
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(correlation)
            weight = np.abs(vectors[:, 0])
            block = [self.observables[index] for index in np.flatnonzero(weight > 0.3 * weight.max())]
            raise InputError(
                f"the covariance is not positive definite (its correlation matrix has the eigenvalue {values[0]:.2g})",
                file=self.source,
                place=f"the block of {listing(block)}",
                remedy="Check those entries and their rounding. Fully correlated errors need an independent part too.",
            ) from None

    @classmethod
    def from_errors(
        cls,
        observables: Sequence[str],
        values: ArrayLike,
        errors: ArrayLike | Mapping[str, ArrayLike],
        *,
        groups: Sequence[str] | None = None,
        x: ArrayLike | None = None,
        correlations: Mapping[str, Correlation] | None = None,
        source: str = "the data",
        limits: Mapping[str, Literal["upper", "lower"]] | None = None,
        asymmetric: Mapping[str, tuple[float, float]] | None = None,
        labels: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> "Data":
        """`errors` is one standard error a point, or several by label. Labels add in quadrature.

        For an observable in `asymmetric`, `errors` gives the symmetric stand-in, such as the mean of the sides.
        """
        count = len(observables)
        by_label = errors if isinstance(errors, Mapping) else {"error": errors}
        groups = ("",) * count if groups is None else tuple(groups)
        x = np.full(count, np.nan) if x is None else np.asarray(x, dtype=float)
        correlations = correlations or {}
        for label, shape in ("groups", np.shape(groups)), ("x", x.shape):
            if shape != (count,):
                raise InputError(f"{label} has shape {shape}, but there are {count} observables", file=source)
        for label in correlations:
            if label not in by_label:
                raise InputError(
                    f"there is no error labelled {label!r}", file=source, remedy=did_you_mean(label, by_label)
                )
        sizes = {label: np.asarray(given, dtype=float) for label, given in by_label.items()}
        for label, given in sizes.items():
            if given.shape not in ((), (count,)):
                raise InputError(f"{label} has {given.size} values for {count} observables", file=source)
        sizes = {label: np.broadcast_to(given, count) for label, given in sizes.items()}
        correlated = [label for label in correlations if correlations[label].strength]
        return cls(
            tuple(observables),
            np.asarray(values, dtype=float),
            covariance_of(sizes, correlations, groups, x),
            groups,
            x,
            source,
            limits=dict(limits or {}),
            asymmetric=dict(asymmetric or {}),
            labels=dict(labels or {}),
            units=dict(units or {}),
            independent=independent_errors(
                sizes, correlated, observables, {*(limits or ()), *(asymmetric or ())}
            ),
        )

    def __len__(self) -> int:
        return len(self.observables)

    @property
    def errors(self) -> Array:
        return np.sqrt(np.diag(self.covariance))

    @property
    def fingerprint(self) -> str:
        shapes = *self.limits.items(), *self.asymmetric.items(), *self.independent.items()
        return content_hash(self.observables, self.values, self.covariance, *shapes)

    def select(self, observables: Sequence[str]) -> "Data":
        rows = positions(observables, self.observables)
        kept: dict[str, Any] = {
            key: {name: getattr(self, key)[name] for name in observables if name in getattr(self, key)}
            for key in _BY_OBSERVABLE
        }
        return replace(
            self,
            observables=tuple(observables),
            values=self.values[rows],
            covariance=self.covariance[np.ix_(rows, rows)],
            groups=tuple(self.groups[row] for row in rows),
            x=self.x[rows],
            **kept,
        )


NO_DATA = Data.from_errors([], [], [])
