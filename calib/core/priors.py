"""Priors on one parameter. Each has a log density and maps to and from the unit interval."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from calib.core.arrays import Array
from calib.core.errors import InputError, did_you_mean


@dataclass(frozen=True, kw_only=True)
class Described:
    unit: str = ""
    label: str = ""


@dataclass(frozen=True)
class Fixed(Described):
    """A parameter whose `value` is passed to the model, and not sampled."""

    value: float


@dataclass(frozen=True)
class Prior(Described, ABC):
    """A prior on one parameter, with a `unit` and a `label` for the report.

    A subclass gives `bounds`, `from_unit`, `to_unit` and `log_density_inside`.
    """

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The support; either end may be infinite."""

    @abstractmethod
    def from_unit(self, unit: Array) -> Array:
        """The quantile function.

        Args:
            unit: Probabilities, from 0 to 1.

        Returns:
            The value below which each probability lies.
        """

    @abstractmethod
    def to_unit(self, values: Array) -> Array:
        """The distribution function.

        Args:
            values: Values within the bounds.

        Returns:
            The probability below each.
        """

    @abstractmethod
    def log_density_inside(self, values: Array) -> Array:
        """The normalised log density, without a test of the bounds.

        Args:
            values: Values within the bounds.

        Returns:
            The log density at each.
        """

    def log_density(self, values: ArrayLike) -> Array:
        """The normalised log density.

        Args:
            values: Any values.

        Returns:
            The log density at each; minus infinity outside the bounds.
        """
        values = np.asarray(values, dtype=float)
        low, high = self.bounds
        inside = (values >= low) & (values <= high)
        density = np.full(values.shape, -np.inf)
        density[inside] = self.log_density_inside(values[inside])
        return density

    def slope(self, values: Array) -> Array:
        """The derivative of the log density: by differences, unless overridden.

        Args:
            values: Values strictly inside the bounds.

        Returns:
            The derivative at each.
        """
        low, high = self.bounds
        room = np.minimum(np.minimum(values - low, high - values), self.width + np.abs(values - self.median))
        step = np.maximum(1e-5 * room, np.spacing(np.abs(values)))
        above, below = values + step, values - step
        return (self.log_density_inside(above) - self.log_density_inside(below)) / (above - below)

    @cached_property
    def median(self) -> float:
        return float(self.from_unit(np.array([0.5]))[0])

    @cached_property
    def width(self) -> float:
        """The distance between the quartiles."""
        return float(np.ptp(self.from_unit(np.array([0.25, 0.75]))))


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise InputError(cause)


def _require_order(low: float, high: float) -> None:
    _require(low < high, f"low ({low:g}) must be below high ({high:g})")


@dataclass(frozen=True)
class Uniform(Prior):
    """Flat from `low` to `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _require_order(self.low, self.high)
        _require(math.isfinite(self.high - self.low), "a uniform prior needs finite bounds")

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    def from_unit(self, unit: Array) -> Array:
        return np.minimum(self.low + (self.high - self.low) * unit, self.high)

    def to_unit(self, values: Array) -> Array:
        return (values - self.low) / (self.high - self.low)

    def log_density_inside(self, values: Array) -> Array:
        return np.full(values.shape, -math.log(self.high - self.low))

    def slope(self, values: Array) -> Array:
        return np.zeros(values.shape)


@dataclass(frozen=True)
class Normal(Prior):
    """A normal distribution with `mean` and `sd`, cut at `low` and `high` if they are given."""

    mean: float
    sd: float
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        _require(0 < self.sd < math.inf, f"sd must be positive, not {self.sd:g}")
        _require(math.isfinite(self.mean), "mean must be a finite number")
        _require_order(self.low, self.high)
        _require(self._cut[2] != 0, "low and high leave none of the normal distribution's mass")

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    @cached_property
    def _cut(self) -> tuple[float, float, float]:
        """A signed width, and the start and signed span of the standard distribution function."""
        # Above the mean that function rounds to one, so such a cut is worked out mirrored.
        width = -self.sd if self.low > self.mean else self.sd
        start, end = (float(special.ndtr((bound - self.mean) / width)) for bound in self.bounds)
        return width, start, end - start

    def from_unit(self, unit: Array) -> Array:
        width, start, span = self._cut
        return np.asarray(np.clip(self.mean + width * special.ndtri(start + span * unit), *self.bounds))

    def to_unit(self, values: Array) -> Array:
        width, start, span = self._cut
        return np.asarray((special.ndtr((values - self.mean) / width) - start) / span)

    def log_density_inside(self, values: Array) -> Array:
        normaliser = math.log(self.sd * math.sqrt(2 * math.pi) * abs(self._cut[2]))
        return -0.5 * ((values - self.mean) / self.sd) ** 2 - normaliser

    def slope(self, values: Array) -> Array:
        return (self.mean - values) / self.sd**2


@dataclass(frozen=True)
class OnLogarithm(Prior):
    """A prior that is stated for the natural logarithm of a positive parameter."""

    @property
    @abstractmethod
    def of_logarithm(self) -> Prior: ...

    def from_unit(self, unit: Array) -> Array:
        return np.asarray(np.clip(np.exp(self.of_logarithm.from_unit(unit)), *self.bounds))

    def to_unit(self, values: Array) -> Array:
        return self.of_logarithm.to_unit(_log(values))

    def log_density_inside(self, values: Array) -> Array:
        logarithm = _log(values)
        return self.of_logarithm.log_density_inside(logarithm) - logarithm

    def slope(self, values: Array) -> Array:
        return (self.of_logarithm.slope(_log(values)) - 1) / values


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, np.finfo(float).tiny))


@dataclass(frozen=True)
class LogUniform(OnLogarithm):
    """Flat in the logarithm, from `low` to `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _require(self.low > 0 and self.high < math.inf, "a log-uniform prior needs positive, finite bounds")
        _require_order(self.low, self.high)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    @cached_property
    def of_logarithm(self) -> Prior:
        return Uniform(math.log(self.low), math.log(self.high))


@dataclass(frozen=True)
class LogNormal(OnLogarithm):
    """The natural logarithm is normal with mean `mu` and standard deviation `sigma`."""

    mu: float
    sigma: float
    low: float = 0.0
    high: float = math.inf

    def __post_init__(self) -> None:
        _require(self.sigma > 0, f"sigma must be positive, not {self.sigma:g}")
        _require(self.low >= 0, "a log-normal prior has no negative values")
        _require_order(self.low, self.high)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    @cached_property
    def of_logarithm(self) -> Prior:
        return Normal(self.mu, self.sigma, math.log(self.low) if self.low else -math.inf, math.log(self.high))


@dataclass(frozen=True, eq=False)
class Reshaped(Prior):
    """The prior `base`, reweighted so that its quantiles `knots` become the quantiles `levels`."""

    base: Prior
    knots: Array
    levels: Array

    @property
    def bounds(self) -> tuple[float, float]:
        return self.base.bounds

    def from_unit(self, unit: Array) -> Array:
        return self.base.from_unit(np.interp(unit, self.levels, self.knots))

    def to_unit(self, values: Array) -> Array:
        return np.interp(self.base.to_unit(values), self.knots, self.levels)

    def log_density_inside(self, values: Array) -> Array:
        ratios = np.diff(self.levels) / np.maximum(np.diff(self.knots), 1e-300)
        steps = np.searchsorted(self.knots[1:-1], self.base.to_unit(values))
        return np.asarray(self.base.log_density_inside(values) + np.log(ratios[steps]))


@dataclass(frozen=True)
class ScipyPrior(Prior):
    """The continuous distribution `name` of scipy.stats with its `arguments`, cut at `low` and `high`."""

    name: str
    arguments: Mapping[str, float] = field(default_factory=dict)
    _: KW_ONLY
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        _require_order(self.low, self.high)
        valid = not np.isnan(self._distribution.support()).any()
        _require(valid, f"scipy.stats.{self.name} is not defined for {dict(self.arguments)}")
        _require(self._cut[1] > 0, "low and high leave none of the distribution's mass")

    @cached_property
    def _distribution(self) -> Any:
        from scipy import stats

        families = {
            name: family for name, family in vars(stats).items() if isinstance(family, stats.rv_continuous)
        }
        if self.name not in families:
            raise InputError(
                f"scipy.stats has no continuous distribution {self.name!r}",
                remedy=did_you_mean(self.name, families),
            )
        shapes = (families[self.name].shapes or "").replace(",", " ").split()
        if not set(shapes) <= set(self.arguments) <= {*shapes, "loc", "scale"}:
            raise InputError(
                f"scipy.stats.{self.name} takes {', '.join([*shapes, 'loc', 'scale'])} (the last two are "
                f"optional), but was given {', '.join(self.arguments) or 'nothing'}"
            )
        return families[self.name](**self.arguments)

    @cached_property
    def _cut(self) -> tuple[float, float]:
        start, end = self._distribution.cdf([self.low, self.high])
        return float(start), float(end - start)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low, high = self._distribution.support()
        return max(float(low), self.low), min(float(high), self.high)

    def from_unit(self, unit: Array) -> Array:
        start, span = self._cut
        return np.asarray(np.clip(self._distribution.ppf(start + span * unit), *self.bounds))

    def to_unit(self, values: Array) -> Array:
        start, span = self._cut
        return np.asarray((self._distribution.cdf(values) - start) / span)

    def log_density_inside(self, values: Array) -> Array:
        return np.asarray(self._distribution.logpdf(values) - math.log(self._cut[1]))
