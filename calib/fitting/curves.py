"""Prior and posterior bands of any function of the parameters."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Mask, Points, frozen, point_count
from calib.core.checks import Finding
from calib.core.data import Data
from calib.core.errors import InputError
from calib.runtime.composition import Joined, outputs_of, reading
from calib.runtime.functions import TRIED_ALONE, BoundFunction, one_row

QUANTILES = (0.025, 0.16, 0.5, 0.84, 0.975)
_MOSTLY_DEFINED = 0.5
"""A band ends where fewer of the draws have a value, as a mass-radius curve ends at the largest mass."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of `x` whose prior and posterior bands are wanted.

    Args:
        function: Called as `function(x, **parameters)`, with x shaped (m,) and each parameter (n, 1). It may take
            predicted observables as a derived quantity does, and gives NaN where it has no value.
        x: Where to evaluate it.
        label, unit, x_label, x_unit: For the axes.
        log: Whether to draw it on a logarithmic scale.
        data: Patterns for the measurements to draw over it, each at its own `x`.
        observable: Whether it is the observable that those measure, so that its band includes the model's error. By default
            it is, if they are all of one group.
    """

    function: Callable[..., Any]
    x: ArrayLike
    label: str = ""
    unit: str = ""
    x_label: str = "x"
    x_unit: str = ""
    log: bool = False
    data: Sequence[str] = ()
    observable: bool | None = None

    def __post_init__(self) -> None:
        x = frozen(self.x)
        if x.ndim != 1 or not x.size or not np.isfinite(x).all():
            raise InputError("a curve's x must be a list of finite numbers")
        object.__setattr__(self, "x", x)

    def bind(self, probe: Mapping[str, Array], upstream: Joined, data: Sequence[Data] = ()) -> "BoundCurve":
        if self.observable and not _one_group(data):
            remedy = "Name them with `data`, and give each group a curve of its own."
            raise InputError(
                "a curve that is an observable needs measurements, all of one group", remedy=remedy
            )
        function = BoundFunction.bind(self.function, list(probe), upstream.observables, shared=1)
        bound = BoundCurve(self, reading(function, upstream, probe, self.x), upstream, data)
        together = bound.values(probe)
        for row in TRIED_ALONE:
            bound.function.require_same(together[row], bound.values(one_row(probe, row))[0], together)
        return bound


def _one_group(data: Sequence[Data]) -> bool:
    return len(data) == 1 and len(set(data[0].groups)) == 1 and bool(np.isfinite(data[0].x).all())


@dataclass(frozen=True, eq=False)
class BoundCurve:
    curve: Curve
    function: BoundFunction
    upstream: Joined
    data: Sequence[Data] = ()

    @property
    def measured(self) -> Data | None:
        """The measurements of the observable that it is, if it is one."""
        return self.data[0] if self.curve.observable is not False and _one_group(self.data) else None

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.function.parameters, *self.upstream.select(self.function.outputs).parameters)

    def values(self, points: Points, rng: np.random.Generator | None = None) -> Array:
        """Shaped (points, x), with NaN where there is no value."""
        outputs, shape = (
            outputs_of(self.function, self.upstream, points, rng),
            (point_count(points), np.size(self.curve.x)),
        )
        with np.errstate(all="ignore"):
            answer, _ = self.function.call(points, outputs, np.array(self.curve.x))
        try:
            values = np.asarray(answer, dtype=float)
            if answer is None or (values.ndim < 2 and self.function.parameters):
                raise ValueError
            values = np.broadcast_to(values, shape)
        except (TypeError, ValueError):
            raise InputError(
                f"returned {getattr(answer, 'shape', type(answer).__name__)} for n = {shape[0]} and m = {shape[1]}",
                file=self.function.origin,
                remedy="x has shape (m,) and each parameter (n, 1); return an array of shape (n, m).",
            ) from None
        return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True, eq=False)
class CurveBands:
    """`posterior` and `prior` hold the `QUANTILES` at each `x`, among the draws that have a value there."""

    x: Array
    draws: Array
    """From the posterior, shaped (draws, x)."""
    posterior: Array
    prior: Array
    label: str = ""
    unit: str = ""
    x_label: str = "x"
    x_unit: str = ""
    log: bool = False
    data: Sequence[Data] = field(default=())
    model: Array | None = None
    """The bare model's quantiles, where `posterior` is of the true value and includes the model's error."""
    beyond: Mask | None = None
    """For an observable, which `x` lie beyond the fitted data."""
    outside: Mapping[str, Array] = field(default_factory=dict)
    """By name, the samples of each outside result that lies along it, shaped (draws, 2)."""
    prior_draws: Array | None = None
    """Some of the prior's curves, for bands at other levels."""

    @classmethod
    def of(cls, bound: BoundCurve, posterior: Points, prior: Points, seed: int = 0) -> "CurveBands":
        curve, rng = bound.curve, np.random.default_rng([seed, 4])
        draws, before = bound.values(posterior, rng), bound.values(prior, rng)
        bands = cls(np.asarray(curve.x), draws, bands_of(draws), bands_of(before), data=bound.data)
        bands = replace(bands, prior_draws=before[:1000])
        return replace(
            bands, **{key: getattr(curve, key) for key in ("label", "unit", "x_label", "x_unit", "log")}
        )

    @property
    def defined(self) -> Array:
        """The share of the posterior that has a value at each x."""
        return np.asarray(np.isfinite(self.draws).mean(axis=0))

    def summary(self) -> dict[str, Any]:
        def intervals(bands: Array) -> dict[str, Array]:
            return {"median": bands[2], "central68": bands[[1, 3]], "central95": bands[[0, 4]]}

        return {
            "x": self.x,
            **intervals(self.posterior),
            "defined": self.defined,
            "prior": intervals(self.prior),
            **({} if self.model is None else {"model": intervals(self.model)}),
            **({} if self.beyond is None else {"beyond_data": self.beyond}),
        }

    def columns(self) -> dict[str, Array]:
        """The content of its CSV file."""
        names = ("low95", "low68", "median", "high68", "high95")
        prior = {f"prior_{name}": values for name, values in zip(names, self.prior, strict=True)}
        return {
            "x": self.x,
            **dict(zip(names, self.posterior, strict=True)),
            "defined": self.defined,
            **prior,
            **(
                {}
                if self.model is None
                else {f"model_{name}": row for name, row in zip(names, self.model, strict=True)}
            ),
            **({} if self.beyond is None else {"beyond_data": self.beyond.astype(float)}),
        }


def bands_of(draws: Array, quantiles: Sequence[float] = QUANTILES) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        bands = np.nanquantile(draws, quantiles, axis=0)
    return np.where(np.isfinite(draws).mean(axis=0) >= _MOSTLY_DEFINED, bands, np.nan)


@dataclass(frozen=True, eq=False)
class Curves(Finding):
    parts: Mapping[str, CurveBands]

    def summary(self) -> dict[str, Any]:
        return {name: bands.summary() for name, bands in self.parts.items()}
