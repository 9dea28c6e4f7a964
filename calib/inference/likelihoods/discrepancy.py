"""What a model may miss even at the true parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import field_validator, model_validator

from calib.core.arrays import Array, Points, as_matrix, positions
from calib.core.data import Correlation, Data
from calib.core.errors import InputError, located
from calib.core.settings import Settings

AUTO = "auto"


class ErrorTerm(Protocol):
    """Adds `size` squared times `shape` to the covariance. A name stands for a parameter."""

    @property
    def size(self) -> float | str: ...

    @property
    def length(self) -> str | None: ...

    def shape(self, data: Data, lengths: Array | None = None) -> Array:
        """For a size of one; with `lengths`, one matrix for each."""


class Discrepancy(Settings):
    """What the model may miss even at the true parameters, as one more normal error on each observable.

    Args:
        size: A standard deviation, or the name of the parameter that holds it. With "auto" the study tests
            whether the data ask for one, and 0 keeps exactly the declared errors.
        scale: The unit of `size`: that of the data, each measured value, or each measurement's error.
        power: The size grows as each point's `x` to this power.
        column: A column of the data that holds a further factor on the size.
        correlation: Between the points; by default, none.
        length: The parameter that holds the correlation's length, if that is fitted.
    """

    size: float | str = AUTO
    scale: Literal["absolute", "relative", "errors"] = "relative"
    power: float = 0.0
    column: str | None = None
    correlation: Correlation | None = None
    length: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_a_fitted_length(cls, given: Any) -> Any:
        correlation = given.get("correlation") if isinstance(given, Mapping) else None
        if isinstance(correlation, Mapping) and isinstance(length := correlation.get("length"), str):
            return {**given, "length": length, "correlation": {**correlation, "length": None}}
        return given

    @field_validator("size")
    @classmethod
    def _require_not_negative(cls, size: float | str) -> float | str:
        if isinstance(size, float) and size < 0:
            raise ValueError(f"a standard deviation cannot be negative, as {size:g} is")
        return size

    @model_validator(mode="after")
    def _require_a_size_for_a_shape(self) -> "Discrepancy":
        if self.size == AUTO and (shaped := sorted(self.model_fields_set - {"size"})):
            raise ValueError(f"{shaped[0]} needs a size: a number, or the name of a parameter")
        return self

    def shape(self, data: Data, lengths: Array | None = None) -> Array:
        unit = {"absolute": np.ones(len(data)), "relative": np.abs(data.values), "errors": data.errors}[
            self.scale
        ]
        with located(data.source, "discrepancy"):
            if (self.power or self.length) and np.isnan(data.x).any():
                raise InputError("a power or a correlation length needs an `x` for every point")
            if self.power:
                unit = unit * np.abs(data.x) ** self.power
            if self.column:
                unit = unit * [data.kept.get(name, {}).get(self.column, np.nan) for name in data.observables]
                if not np.isfinite(unit).all():
                    raise InputError(
                        f"the discrepancy needs a number in the column {self.column!r} for every point"
                    )
            correlation = self.correlation or (
                Correlation(strength=1.0, length=None) if self.length else None
            )
            matrix = correlation.matrix(data.groups, data.x) if correlation else np.eye(len(data))
        if lengths is not None:
            matrix = matrix * np.exp(-0.5 * ((data.x[:, None] - data.x) / lengths[:, None, None]) ** 2)
        return np.asarray(matrix * np.outer(unit, unit))


@dataclass(frozen=True, eq=False)
class FittedModelError:
    """The term that the check `model_error` adds: in units of each measurement's error."""

    size: str
    observables: Sequence[str]
    correlation: Array
    length = None

    def shape(self, data: Data, lengths: Array | None = None) -> Array:
        rows = positions(data.observables, self.observables)
        return np.asarray(self.correlation[np.ix_(rows, rows)] * np.outer(data.errors, data.errors))


def parameters_of(terms: Sequence[ErrorTerm]) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(name for term in terms for name in (term.size, term.length) if isinstance(name, str))
    )


def covariance_of(term: ErrorTerm, data: Data, points: Points) -> Array:
    """Shaped (points, observables, observables), where one point may stand for all."""
    size = as_matrix(points, [term.size])[:, 0] if isinstance(term.size, str) else np.array([term.size])
    lengths = as_matrix(points, [term.length])[:, 0] if term.length else None
    return np.asarray(size[:, None, None] ** 2 * term.shape(data, lengths))


def columns_of(terms: Sequence[Discrepancy]) -> tuple[str, ...]:
    return tuple(term.column for term in terms if term.column)
