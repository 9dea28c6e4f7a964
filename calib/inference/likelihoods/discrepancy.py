"""What a model may miss even at the true parameters."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import field_validator, model_validator

from calib.core.arrays import Array
from calib.core.components import Correlation
from calib.core.data import Data
from calib.core.errors import InputError, located
from calib.core.settings import Settings
from calib.inference.likelihoods.terms import ErrorTerm, Relative, Rows

AUTO = "auto"


class Discrepancy(Settings):
    """What the model may miss even at the true parameters, as one more normal error on each observable.

    Args:
        size: A standard deviation, or the name of the parameter that holds it. With "auto" the data
            choose it, or none, and 0 keeps exactly the declared errors.
        scale: The unit of `size`: that of the data, each predicted value, or each measurement's error.
        power: The size grows as each point's `x` to this power.
        column: A column of the data that holds a further factor on the size.
        correlation: Between the points; by default, none.
        length: The parameter that holds the correlation's length, if that is fitted.
        inputs: Columns of the data, such as N and Z, over which it is a smooth function. Each gets a fitted length.
    """

    size: float | str = AUTO
    scale: Literal["absolute", "relative", "errors"] = "relative"
    power: float = 0.0
    column: str | None = None
    correlation: Correlation | None = None
    length: str | None = None
    inputs: tuple[str, ...] = ()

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
        allowed = {"size", "inputs", "scale"} if self.inputs else {"size"}
        if (self.size == AUTO or self.inputs) and (shaped := sorted(self.model_fields_set - allowed)):
            raise ValueError(
                f"{shaped[0]} does not go with inputs, whose correlation is fitted"
                if self.inputs
                else f"{shaped[0]} needs a size: a number, or the name of a parameter"
            )
        if len(set(self.inputs)) < len(self.inputs):
            raise ValueError("inputs names a column twice")
        if self.correlation and isinstance(self.correlation.strength, str):
            raise ValueError("a discrepancy's strength is a number. To fit it, give two terms a size each")
        if self.correlation and (self.correlation.within == "study" or self.correlation.scale):
            raise ValueError(
                "a discrepancy belongs to one experiment, and its `scale` stands beside `correlation`"
            )
        return self

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(name for name in (self.size, self.length) if isinstance(name, str) and name != AUTO)

    def term(self, rows: Rows, independent: bool = False) -> ErrorTerm:
        # The term at some measurements, without any `inputs`. A point without a measurement may lack x and columns.
        data, unit = rows.data, self.unit(rows)
        correlation = None if independent else self.correlation or (Correlation() if self.length else None)
        with located(data.source, "discrepancy"):
            if (self.power or self.length or (correlation and correlation.length)) and np.isnan(
                data.x[~rows.unmeasured]
            ).any():
                raise InputError("a power or a correlation length needs an `x` for every point")
            for name in columns_of([self]):
                if not np.isfinite(input_column(rows, name)[~rows.unmeasured]).all():
                    raise InputError(f"the discrepancy needs a number in the column {name!r} for every point")
        if self.power:
            unit = unit * np.abs(_filled(data.x)) ** self.power
        if self.column:
            unit = unit * _filled(rows.column(self.column))
        sizes = unit if isinstance(self.size, str) else self.size * unit
        powers = (
            rows.error_powers
            if self.scale == "errors"
            else np.full(len(data), float(self.scale == "relative"))
        )
        return ErrorTerm(
            "discrepancy",
            sizes**2,
            partial(_covariance, correlation, data, sizes) if correlation else None,
            of_model=True,
            parameter=self.size if isinstance(self.size, str) else "",
            length=(self.length, data.x) if self.length else None,
            relative=Relative(powers, float(correlation.strength) * sizes**2)
            if correlation and powers.any()
            else None,
        )

    def unit(self, rows: Rows) -> Array:
        return {
            "absolute": np.ones(len(rows.data)),
            "relative": np.abs(rows.expected),
            "errors": rows.errors,
        }[self.scale]


def _filled(values: Array) -> Array:
    """A point that was never measured, and has no number, is taken to be typical."""
    known = np.isfinite(values)
    return np.where(known, values, np.median(values[known]) if known.any() else 1.0)


def _covariance(correlation: Correlation, data: Data, sizes: Array) -> Array:
    matrix, placed = correlation.matrix(data.groups, _filled(data.x)), np.isfinite(data.x)
    if correlation.length:
        matrix *= np.outer(placed, placed) | np.eye(len(data), dtype=bool)
    return np.asarray(matrix * np.outer(sizes, sizes))


def input_column(rows: Rows, name: str) -> Array:
    return rows.data.x if name == "x" else rows.column(name)


def columns_of(terms: Sequence[Discrepancy]) -> tuple[str, ...]:
    """The further columns of the data that these terms read."""
    return tuple(dict.fromkeys(name for term in terms for name in (term.column, *term.inputs) if name))
