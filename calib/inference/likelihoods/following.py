"""Errors that follow the measured values, and their rescaling to what a first fit expects.

An error that was computed from the measured values makes a low fit cheap (D'Agostini, NIM A 346, 306). Computing it from a
prediction mends that (Ball et al., arXiv:0912.2276), but would bias the fit upwards if the error were additive. So each
error u is taken to grow as the value to a power between 0 and 1, which is declared, or else read from the data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask
from calib.core.components import Component
from calib.core.data import Data

_POWERS = np.linspace(0, 1, 11)
_PRIOR = np.log(np.r_[0.45, np.full(9, 0.1 / 9), 0.45])
"""Most errors are wholly relative or wholly additive. A sum of both lies between."""
_SMOOTHNESS = 10.0 ** np.arange(-1, 9)
"""The variances that are tried for the smooth part of ln u, over that of its scatter."""
_MOST_POINTS = 150
_ROUNDING = 0.053
"""The most by which an error that is printed with two digits is off, as a share of itself."""
_FURTHEST = 3.0
"""The largest factor on an independent error. Beyond it the model is wrong, and is no guide to the error's size."""
_HARMLESS = 0.2
"""A bias, in standard deviations, up to which independent errors stay exactly as they are declared."""
_MOSTLY_MEASURED = 20
"""The prior odds that an error was computed from the measured value, as published ones mostly are."""


@dataclass(frozen=True, eq=False)
class Following:
    """The power of the measured value as which one error grows."""

    by_group: Mapping[str, float]
    usual: float
    """The power for any other group."""
    doubt: tuple[float, float] = (0.0, 0.0)
    """How much lower and higher the powers may well be."""

    @classmethod
    def of(cls, component: Component, data: Data) -> "Following":
        if component.scale:
            return cls({}, float(component.scale == "relative"))
        logs = _supports(component, data, data.values)
        if not logs:
            return cls({}, 0.0)
        pooled = np.sum(list(logs.values()), axis=0) + _PRIOR
        # The groups of one label are mostly, but not surely, of one kind.
        odds = {
            group: special.softmax(own + np.logaddexp(special.log_softmax(pooled - own), _PRIOR - 3))
            for group, own in logs.items()
        }
        mean = np.mean(list(odds.values()), axis=0)
        ends = np.mean(
            [_POWERS[np.searchsorted(np.cumsum(each), [0.1, 0.9])] for each in odds.values()], axis=0
        )
        powers = {group: _power(each) for group, each in odds.items()}
        low, high = ends - _power(mean)
        named = {group: power for group, power in powers.items() if group is not None}
        return cls(named, powers.get(None, _power(mean)), (min(low, 0.0), max(high, 0.0)))

    @property
    def matters(self) -> bool:
        return bool(self.usual or self.doubt[1] or any(self.by_group.values()))

    def powers(self, data: Data) -> Array:
        return np.array([self.by_group.get(group, self.usual) for group in data.groups])

    def moved(self, step: float) -> "Following":
        powers = {group: float(np.clip(power + step, 0, 1)) for group, power in self.by_group.items()}
        return Following(powers, float(np.clip(self.usual + step, 0, 1)))

    def rescaled(self, component: Component, data: Data, expected: Array, weight: float = 1.0) -> Component:
        """The error as it would have been computed from `expected`. `weight` lessens the change."""
        powers, values = weight * self.powers(data), data.values
        if not powers.any():
            return component
        # Only a wholly relative error vanishes with the value, so any other is left alone near zero.
        floor = (1 - powers) * own_errors(data) ** 2 + 1e-300
        ratios = (expected * values + floor) / (values**2 + floor)
        factors = np.abs(ratios) ** powers
        if component.correlation is None:
            plain = ~np.isin(data.observables, [*data.limits, *data.asymmetric])
            return component.times(np.where(plain, factors.clip(1 / _FURTHEST, _FURTHEST), 1))
        return component.times(
            factors * np.where(powers > 0.5, np.sign(ratios), 1) * _evening(component, data, powers == 1)
        )


def own_errors(data: Data) -> Array:
    """The part of each point's error that it shares with no other."""
    return np.sqrt(sum(part.independent_share * part.sizes**2 for part in data.parts))


def with_independent_floor(declared: Component, rescaled: Component) -> Component | None:
    """What keeps the independent share of a correlated error from vanishing where the prediction does."""
    missing = declared.independent_share * np.maximum(
        (declared.sizes / _FURTHEST) ** 2 - rescaled.sizes**2, 0
    )
    return replace(declared, sizes=np.sqrt(missing), correlation=None, offsets=0.0) if missing.any() else None


def independent_weight(biases: Sequence[float]) -> float:
    """How far independent errors are rescaled: not at all while all experiments' bias is harmless, fully from twice that."""
    return float(np.clip(np.linalg.norm(biases) / _HARMLESS - 1, 0, 1))


def independent_bias(data: Data, following: tuple[Following, ...]) -> float:
    """By how many of its standard deviations independent errors lower a fit, if they stay as declared.

    Points that fluctuate low get small errors, and so weigh more. That makes 2 sqrt(sum (u / y)^2), if the points
    scatter as much as their errors say.
    """
    own, values, counted = own_errors(data), np.abs(data.values), _counted(data)
    pairs = zip(data.parts, following, strict=True)
    moving = sum(each.powers(data) * part.sizes**2 for part, each in pairs if part.correlation is None)
    shares = (moving / np.maximum(own * values, 1e-300))[counted]
    return float(2 * np.linalg.norm(shares) * scatter(data))


def measured_share(data: Data, following: tuple[Following, ...], expected: Array) -> float:
    """The probability that the independent errors follow the measured values, and not the true ones.

    Errors that are a share of a fit, or of a simulation's truth, follow `expected` more closely, and are right already.
    """
    log_odds, true = np.log(_MOSTLY_MEASURED), np.where(expected, expected, data.values)
    for part, each in zip(data.parts, following, strict=False):
        if part.correlation is None and each.matters and not part.scale:
            for sign, values in (1, data.values), (-1, true):
                log_odds += sign * special.logsumexp(sum(_supports(part, data, values).values()) + _PRIOR)
    return float(special.expit(log_odds))


def _counted(data: Data) -> Mask:
    """Near zero, a value says nothing of the size of what was measured."""
    return np.asarray(
        (np.abs(data.values) > own_errors(data)) & ~np.isin(data.observables, list(data.limits))
    )


def scatter(data: Data) -> float:
    """The variance of the points about a smooth curve in x, over that which they declare: at most about one."""
    own, rows, groups = own_errors(data), _counted(data), np.unique(data.groups, return_inverse=True)[1]
    order = np.lexsort((data.x, groups))
    order = order[(rows & np.isfinite(data.x))[order]]
    inside = groups[order[2:]] == groups[order[:-2]]
    if inside.sum() < 5:
        return 1.0
    bends = (np.diff(data.values[order], 2) / np.maximum(own[order[1:-1]], 1e-300))[inside]
    # Twice the estimate, so that its own noise leaves ordinary data at one.
    return float(min(1, 2 * np.median(bends**2) / (6 * special.chdtri(1, 0.5))))


def _evening(component: Component, data: Data, relative: Mask) -> Array:
    """Factors that make a percentage one number again, where only rounding makes it differ within a group.

    Precise data would otherwise seem to measure the shared error by the pattern of its rounding.
    """
    factors, groups = np.ones(len(data)), np.array(data.groups, dtype=object)
    usable = relative & (component.sizes != 0) & (data.values != 0)
    for group in dict.fromkeys(groups[usable]) if not isinstance(component.correlation, np.ndarray) else ():
        rows = usable & (groups == group)
        shares = np.abs(component.sizes[rows] / data.values[rows])
        typical = np.median(shares)
        even = np.abs(shares / typical - 1).max() <= _ROUNDING
        # An error that does not fall with a value near zero must not explode.
        factors[rows] = typical / shares if even else np.minimum(10 * typical / shares, 1)
    return factors


def _power(odds: Array) -> float:
    return float(np.clip((odds @ _POWERS - 0.02) / 0.96, 0, 1))


def _supports(component: Component, data: Data, values: Array) -> dict[str | None, Array]:
    """By group, the log-likelihood of each power of the `values`. Groups of one or two points are pooled under None."""
    groups, sizes = np.array(data.groups, dtype=object), np.abs(component.sizes)
    usable = (sizes > 0) & _counted(data)
    pools = {group: usable & (groups == group) for group in dict.fromkeys(groups[usable])}
    few = np.any([np.zeros_like(usable), *(rows for rows in pools.values() if rows.sum() < 3)], axis=0)
    logs = {
        group: _support(data, values, sizes, rows, True) for group, rows in pools.items() if rows.sum() >= 3
    }
    return logs | ({None: _support(data, values, sizes, few, False)} if few.sum() > 1 else {})


def _support(data: Data, values: Array, sizes: Array, rows: Mask, ordered: bool) -> Array:
    """The log-likelihood of each of `_POWERS`: ln u less that multiple of ln |y| is a smooth function of x, plus scatter."""
    order = np.flatnonzero(rows)[np.lexsort((data.values[rows], data.x[rows]))]
    order = order[np.unique(np.linspace(0, len(order) - 1, _MOST_POINTS).round().astype(int))]
    count = len(order)
    rest = np.log(sizes[order]) - _POWERS[:, None] * np.log(np.abs(values[order]))
    rest -= rest.mean(axis=1, keepdims=True)
    spectrum, ratios = np.zeros(count), np.zeros(1)
    if ordered and np.isfinite(data.x[order]).all():
        place, centring = np.linspace(-0.5, 0.5, count), np.eye(count) - 1 / count
        apart = 3**0.5 * np.abs(place[:, None] - place)
        spectrum, vectors = np.linalg.eigh(centring @ ((1 + apart) * np.exp(-apart)) @ centring)
        rest, ratios = rest @ vectors, np.r_[0, _SMOOTHNESS]
    variances = 1 + ratios[:, None] * np.maximum(spectrum, 0)
    # The size of the scatter is integrated out. Its floor is that of numbers with six digits.
    squares = 1e-12 * count + rest**2 @ (1 / variances).T
    logs = -0.5 * (np.log(variances).sum(axis=1) + (count - 1) * np.log(squares))
    return np.asarray(special.logsumexp(logs, axis=1))
