"""Measurements and their covariance."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, frozen, positions
from calib.core.checks import Check
from calib.core.components import Component, Correlation, covariance_of, decomposed
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.files import content_hash

_BY_OBSERVABLE = ("limits", "asymmetric", "independent", "labels", "units", "kept")
_SMALLEST_EIGENVALUE = 1e-10
"""The smallest eigenvalue that a correlation matrix may have. Below it, the inverse is mostly rounding."""


def independent_errors(
    components: Sequence[Component], names: Sequence[str], wanted: Collection[str]
) -> dict[str, float]:
    """The labelled errors that each of the `wanted` points among `names` shares with no other, in quadrature."""
    own = [part.sizes for part in components if part.correlation is None and part.label != "covariance"]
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
            holds a symmetric error in their place.
        independent: For a limit or an asymmetric error, the part of the error that is shared with no other point.
        labels, units: For figures and tables, by observable.
        kept: Each observable's numbers in the further columns that were asked for.
        components: The labelled errors of which `covariance` is the sum, if they are known.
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
    components: tuple[Component, ...] = field(default=(), repr=False)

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
        variances = sum(part.sizes**2 for part in self.components)
        if np.shape(variances) != (count,) or not np.allclose(variances, self.errors**2, rtol=1e-3, atol=0):
            # They belong to another covariance, as after `dataclasses.replace`.
            object.__setattr__(self, "components", ())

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

        For an observable in `asymmetric`, `errors` gives a symmetric error, such as the mean of the sides.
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
        components = tuple(
            Component.declared(label, np.broadcast_to(given, count), correlations.get(label))
            for label, given in sizes.items()
        )
        return cls(
            tuple(observables),
            np.asarray(values, dtype=float),
            covariance_of(components, groups, x),
            groups,
            x,
            source,
            limits=dict(limits or {}),
            asymmetric=dict(asymmetric or {}),
            labels=dict(labels or {}),
            units=dict(units or {}),
            independent=independent_errors(components, observables, {*(limits or ()), *(asymmetric or ())}),
            components=components,
        )

    def __len__(self) -> int:
        return len(self.observables)

    @property
    def errors(self) -> Array:
        return np.sqrt(np.diag(self.covariance))

    @cached_property
    def parts(self) -> tuple[Component, ...]:
        return self.components or tuple(decomposed(self.covariance, self.values, self.groups, self.x))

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
            components=tuple(part.take(rows) for part in self.parts),
            **kept,
        )

    def remade(self, values: Array, components: Sequence[Component]) -> "Data":
        # Other values with other errors. Unequal sides grow with the whole error.
        covariance = covariance_of(components, self.groups, self.x)
        ratios = dict(zip(self.observables, np.sqrt(np.diag(covariance)) / self.errors, strict=True))
        return replace(
            self,
            values=values,
            covariance=covariance,
            components=tuple(components),
            asymmetric={
                name: (below * ratios[name], above * ratios[name])
                for name, (below, above) in self.asymmetric.items()
            },
            independent=independent_errors(components, self.observables, {*self.limits, *self.asymmetric}),
        )


def stacked(parts: Sequence[Data], prefixes: Sequence[str] | None = None) -> Data:
    """Sets of measurements that share no error, as one. `prefixes` go before the names and groups of each."""
    pairs = list(zip(prefixes or [""] * len(parts), parts, strict=True))
    ends = np.cumsum([0, *map(len, parts)])
    covariance, components = np.zeros((ends[-1], ends[-1])), list[Component]()
    for start, data in zip(ends, parts, strict=False):
        rows = np.full(ends[-1], -1)
        rows[start : start + len(data)] = np.arange(len(data))
        covariance[start : start + len(data), start : start + len(data)] = data.covariance
        components += [part.take(rows) for part in data.parts if len(data)]
    by_observable: dict[str, Any] = {
        key: {prefix + name: entry for prefix, data in pairs for name, entry in getattr(data, key).items()}
        for key in _BY_OBSERVABLE
    }
    return Data(
        tuple(prefix + name for prefix, data in pairs for name in data.observables),
        np.concatenate([data.values for data in parts]),
        covariance,
        tuple(prefix + group for prefix, data in pairs for group in data.groups),
        np.concatenate([data.x for data in parts]),
        listing(dict.fromkeys(data.source for data in parts if len(data)), 2),
        components=tuple(components),
        **by_observable,
    )


NO_DATA = Data.from_errors([], [], [])
