"""The errors of some observables as a sum of named terms, which every user of an error reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix
from calib.core.components import Component
from calib.core.data import Data
from calib.inference.likelihoods.sites import Sites

UNMEASURED = ""
"""The label of the error that a point without a measurement is given, so that it can stand among the others."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Measurements as the terms see them: with what a first fit expects, and errors that follow that."""

    data: Data
    expected: Array
    errors: Array
    """The whole declared error of each point."""
    own: Array
    """The part that it shares with no other."""
    error_powers: Array
    own_powers: Array
    """The powers of the value as which these two grow."""

    @cached_property
    def unmeasured(self) -> Mask:
        sizes = [part.sizes for part in self.data.components if part.label == UNMEASURED]
        return np.asarray(np.any([np.zeros(len(self.data)), *sizes], axis=0))

    def column(self, name: str) -> Array:
        """One of the data's further columns; NaN where a point has none."""
        return np.array([self.data.kept.get(each, {}).get(name, np.nan) for each in self.data.observables])


class Relative(NamedTuple):
    """What of a term is both shared between points and in proportion to the prediction."""

    shares: Array
    """How far it is in proportion at each point, from 0 to 1."""
    variances: Array
    """The part of the term's variances that is shared."""
    matrix: Callable[[], Array] | None = None
    """Builds that part between the points, if it is less than the term's whole matrix."""


@dataclass(frozen=True, eq=False)
class ErrorTerm:
    """Adds a matrix to the covariance, times a parameter's value to a `power` if it has one."""

    name: str
    variances: Array
    """The matrix's diagonal."""
    matrix: Callable[[], Array] | None = None
    """Builds the matrix, which is too large to keep for each term. None if it is diagonal."""
    of_model: bool = False
    """Whether it is an error of the model, and so a part of the true value, or else of the measurements."""
    parameter: str = ""
    power: int = 2
    length: tuple[str, Array] | None = None
    """A parameter, and each point's x: the correlation falls off over that length."""
    component: Component | None = None
    """The labelled error that it is."""
    rows: Indices | None = None
    """Where it lies among the observables of several experiments."""
    relative: Relative | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*filter(None, [self.parameter]), *([self.length[0]] if self.length else []))

    def factors(self, points: Points) -> Array:
        """The matrix's factor at each point, or one for all."""
        return np.asarray(
            as_matrix(points, [self.parameter])[:, 0] ** self.power if self.parameter else np.ones(1)
        )

    def shape(self, size: int) -> Array:
        """The matrix among `size` observables."""
        return np.asarray(
            self._placed((self.matrix() if self.matrix else np.diag(self.variances))[None], size)[0]
        )

    def covariance(self, points: Points, size: int) -> Array:
        """Shaped (points, size, size), where one point may stand for all."""
        matrices = self.factors(points)[:, None, None] * (
            self.matrix() if self.matrix else np.diag(self.variances)
        )
        if self.length:
            name, x = self.length
            apart = np.nan_to_num(x[:, None] - x, nan=1e100) * ~np.eye(len(x), dtype=bool)
            matrices = matrices * np.exp(-0.5 * (apart / as_matrix(points, [name])[:, :, None]) ** 2)
        return self._placed(matrices, size)

    def shared_relative(self, point: Points, size: int) -> tuple[Array, Array]:
        """At one point: the part of the covariance that is `relative` at any observable, and the variances that are."""
        assert self.relative
        part = replace(self, rows=None, matrix=self.relative.matrix or self.matrix)
        [matrix] = part.covariance(point, len(self.variances))
        np.fill_diagonal(matrix, self.factors(point) * self.relative.variances)
        # Shares that differ between observables cannot go into the matrix, which would then be no part of the whole.
        whole, variances = self._placed(matrix[None], size)[0], np.zeros(size)
        variances[slice(None) if self.rows is None else self.rows] = self.relative.shares * matrix.diagonal()
        return self.relative.shares.max() * whole, variances

    def _placed(self, matrices: Array, size: int) -> Array:
        if self.rows is None:
            return matrices
        whole = np.zeros((len(matrices), size, size))
        whole[:, self.rows[:, None], self.rows] = matrices
        return whole


@dataclass(frozen=True, eq=False)
class Errors:
    """All errors of some observables, apart from the forward model's own."""

    terms: tuple[ErrorTerm, ...]
    fixed: Array
    """The sum of the terms that have no parameter."""
    offsets: Array
    """What unequal shared errors add to each measured value."""
    expected: Array
    """The predictions at which the relative terms have their matrices."""
    sites: Sites = field(default_factory=Sites)
    """The independent errors that are not normal. `fixed` holds a normal error in the place of each."""
    log_weight: float = 0.0
    """What the evidence pays because the data chose the shape of a term."""
    typical: Points = field(default_factory=dict)
    """One point of the first fit, once that has settled the errors."""

    def __len__(self) -> int:
        return len(self.fixed)

    @cached_property
    def sampled(self) -> tuple[ErrorTerm, ...]:
        return tuple(term for term in self.terms if term.parameters)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.sampled for name in term.parameters))

    @cached_property
    def shapes(self) -> Array:
        """The matrices of the sampled terms, shaped (terms, observables, observables)."""
        return np.reshape([term.shape(len(self)) for term in self.sampled], (-1, len(self), len(self)))

    def factors(self, points: Points, count: int) -> Array:
        """The factors on `shapes`, shaped (count, terms)."""
        return np.reshape(
            [np.broadcast_to(term.factors(points), count) for term in self.sampled], (-1, count)
        ).T

    def variances(self, points: Points, count: int) -> Array:
        return np.asarray(
            self.fixed.diagonal() + self.factors(points, count) @ np.einsum("tii->ti", self.shapes)
        )

    def covariance(self, points: Points, count: int) -> Array:
        """The whole covariance at each of `count` points."""
        total = np.tile(self.fixed, (count, 1, 1))
        for term, shape in zip(self.sampled, self.shapes, strict=True):
            total += (
                term.covariance(points, len(self))
                if term.length
                else term.factors(points)[:, None, None] * shape
            )
        return total

    def mean_covariance(self, points: Points, terms: Iterable[ErrorTerm] | None = None) -> Array:
        """The covariance of some `terms`, by default of all, averaged over the points."""
        total = self.fixed.copy() if terms is None else np.zeros_like(self.fixed)
        for term in self.sampled if terms is None else terms:
            if term.length:
                few = {
                    name: np.atleast_1d(points[name])[: max(4, 10**7 // len(self) ** 2)]
                    for name in term.parameters
                }
                total += term.covariance(few, len(self)).mean(axis=0)
            else:
                shape = self.shapes[self.sampled.index(term)] if term.parameters else term.shape(len(self))
                total += term.factors(points).mean() * shape
        return total

    @classmethod
    def joined(cls, parts: Sequence[tuple[Indices, "Errors"]], size: int) -> "Errors":
        """The errors of several experiments, each at its rows among `size`, with nothing shared."""
        fixed, (offsets, expected) = np.zeros((size, size)), np.zeros((2, size))
        for rows, part in parts:
            fixed[np.ix_(rows, rows)], offsets[rows], expected[rows] = part.fixed, part.offsets, part.expected
        return cls(
            tuple(replace(term, rows=rows) for rows, part in parts for term in part.terms),
            fixed,
            offsets,
            expected,
            Sites.joined([(rows, part.sites) for rows, part in parts]),
            sum(part.log_weight for _, part in parts),
            parts[0][1].typical,
        )
