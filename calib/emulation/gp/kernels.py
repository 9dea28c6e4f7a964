"""The parts of the covariance function: a stationary shape, an input warp and a polynomial trend."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from calib.core.arrays import Array, Indices

JITTER = 1e-10
"""The share of the prior variance that is always noise. It bounds the condition number."""
TREND_GROUPS = 4
"""Constant, linear, squares, products: the terms of one group share a prior variance."""
MOST_WITH_PRODUCTS = 20


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """One row a process: log lengths and warps by input, then the logs of the variances."""

    vector: Array

    @classmethod
    def of_warps(cls, rates: Array) -> "Hyperparameters":
        """With these warps (processes, inputs) and unit lengths."""
        return cls(np.hstack([0 * rates, rates, np.zeros((len(rates), TREND_GROUPS + 3))]))

    @property
    def inputs(self) -> int:
        return int(self.vector.shape[1] - TREND_GROUPS - 3) // 2

    @cached_property
    def lengths(self) -> Array:
        return np.exp(self.vector[:, : self.inputs])

    @property
    def warps(self) -> Array:
        return self.vector[:, self.inputs : 2 * self.inputs]

    @cached_property
    def amplitude(self) -> Array:
        return np.exp(self.vector[:, 2 * self.inputs])

    @cached_property
    def trend(self) -> Array:
        return np.exp(self.vector[:, -2 - TREND_GROUPS : -2])

    @property
    def error_factor(self) -> Array:
        return np.exp(self.vector[:, -2])

    @property
    def nugget(self) -> Array:
        return np.exp(self.vector[:, -1])

    def take(self, rows: Indices | slice) -> "Hyperparameters":
        return Hyperparameters(self.vector[rows])

    def _warp(self, least: float) -> tuple[Array, Array, Array]:
        # The formulas are 0/0 at a rate of 0, where a small one gives their limit.
        rates = np.where(np.abs(self.warps) < least, least, self.warps)[:, None, :]
        return rates, np.expm1(rates), 1 / (rates * self.lengths[:, None, :])

    def coordinates(self, unit: Array) -> tuple[Array, Array]:
        """Warped inputs in units of their length scales, and their slopes: (processes, points, inputs).

        The warp is log(1 + (e^c - 1) u) / c on [0, 1], and goes on straight outside.
        """
        rates, bend, scale = self._warp(1e-15)
        inside = unit.clip(0, 1)
        bent = bend * inside
        slope = bend * scale / (1 + bent)
        return (np.log1p(bent) - 0.5 * rates) * scale + slope * (unit - inside), slope

    def coordinates_and_by_warp(self, unit: Array) -> tuple[Array, Array]:
        """The `coordinates`, and their derivatives by the warps up to a shift that is the same for all points."""
        rates, bend, scale = self._warp(1e-7)
        inside = unit.clip(0, 1)
        bent = bend * inside
        logs, inverse = np.log1p(bent), 1 / (1 + bent)
        coordinates, by_warp = logs - 0.5 * rates, (bend + 1) * inside * inverse - logs / rates
        if (beyond := unit - inside).any():
            coordinates += bend * inverse * beyond
            by_warp += ((bend + 1) * inverse - bend / rates) * inverse * beyond
        return coordinates * scale, by_warp * scale


def as_left(coordinates: Array) -> Array:
    """The left factor of minus half the squared distances, which with `as_right` is one matrix product."""
    half = -0.5 * np.einsum("pni,pni->pn", coordinates, coordinates)[..., None]
    return np.concatenate([coordinates, half, np.ones_like(half)], axis=2)


def as_right(coordinates: Array) -> Array:
    half = -0.5 * np.einsum("pni,pni->pn", coordinates, coordinates)[:, None, :]
    return np.concatenate([coordinates.transpose(0, 2, 1), np.ones_like(half), half], axis=1)


def correlate(shape: str, exponent: Array, with_slope: bool) -> tuple[Array, Array]:
    """The correlation at `exponent` = -r^2/2, which is overwritten, and its derivative by that.

    Without `with_slope` the second array means nothing.
    """
    if shape == "rbf":
        value = np.exp(exponent, out=exponent)
        return value, value
    exponent *= -10.0 if shape == "matern52" else -6.0
    distance = np.sqrt(np.abs(exponent, out=exponent))
    decay = np.negative(distance)
    np.exp(decay, out=decay)
    distance += 1
    distance *= decay
    if shape == "matern32":
        return distance, np.multiply(decay, 3, out=decay) if with_slope else decay
    exponent *= decay
    exponent *= 1 / 3
    exponent += distance
    return exponent, np.multiply(distance, 5 / 3, out=distance) if with_slope else distance


@dataclass(frozen=True, eq=False)
class Trend:
    """Polynomial terms, each the product of two of (1, t_1, ..., t_d), with t of unit variance."""

    first: Indices
    second: Indices
    groups: Indices
    weights: Array
    """The factors on the terms that give each group's sum of squares a mean near 1."""

    @cached_property
    def spans(self) -> list[slice]:
        """Where each group's terms stand."""
        return [slice(*np.searchsorted(self.groups, [group, group + 1])) for group in range(TREND_GROUPS)]

    def matrices(self, first: Array, second: Array) -> Array:
        """Each group's covariance between two sets of points, from their terms: (groups, first, second)."""
        matrices = np.empty((TREND_GROUPS, len(first), len(second)))
        for matrix, span in zip(matrices, self.spans, strict=True):
            np.matmul(first[:, span], second[:, span].T, out=matrix)
        return matrices

    def terms(self, unit: Array) -> Array:
        factors = _factors(unit)
        return np.asarray(
            (factors[:, self.first] * factors[:, self.second] - (self.groups == 2)) * self.weights
        )

    def pull_back(self, unit: Array, by_terms: Array) -> Array:
        factors = _factors(unit)
        pairs = np.zeros((len(unit), factors.shape[1], factors.shape[1]))
        pairs[:, self.first, self.second] = by_terms * self.weights
        both = pairs @ factors[:, :, None] + pairs.transpose(0, 2, 1) @ factors[:, :, None]
        return np.asarray(np.sqrt(12) * both[:, 1:, 0])


def _factors(unit: Array) -> Array:
    return np.concatenate([np.ones((len(unit), 1)), np.sqrt(12) * (unit - 0.5)], axis=1)


@cache
def trend_of(inputs: int, degree: int, products: bool | None = None) -> Trend:
    """A quadratic has products if there are few inputs, or if `products` asks for them."""
    first, second = np.triu_indices(inputs + 1)
    groups = np.select([second == 0, first == 0, first == second], [0, 1, 2], 3)
    kept = np.argsort(groups, kind="stable")
    kept = kept[groups[kept] <= (3 if degree == 2 and (products or inputs <= MOST_WITH_PRODUCTS) else degree)]
    groups = groups[kept]
    return Trend(first[kept], second[kept], groups, np.bincount(groups)[groups] ** -0.5)
