"""The geometry of a design: the box that its runs cover, their spacing, and the runs nearest to a point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Protocol

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtr, betainc

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix, as_points
from calib.core.runs import RunTable

FEWEST_POINTS = 5
_SAME_VALUE = 0.1
"""Two values of a parameter are the same within this share of the usual gap between values, whatever their digits."""
_FALSE_FACE = 0.01
"""The chance that a design which fills its box is taken for a slanted one."""
_CUBE_POINTS, _ROUNDING = 1000, 1e-3
_WIDEST_MARGIN = 0.25
"""The largest margin around the box that a design is trusted in, as a share of the box's side."""


def is_constant(columns: Array) -> Mask:
    """Which columns are constant within rounding: the sd of a column of 0.1 is not exactly zero."""
    low, high = np.fmin.reduce(columns), np.fmax.reduce(columns)
    return np.asarray(~(high - low > 1e-13 * np.maximum(np.abs(low), np.abs(high))))


def design_points(inputs: Array) -> Indices:
    """A number for each run, shared by the runs at one design point."""
    unit = (inputs - inputs.min(axis=0)) / np.where(is_constant(inputs), np.inf, np.ptp(inputs, axis=0))
    return np.unique(unit.round(9), axis=0, return_inverse=True)[1].ravel()


@dataclass(frozen=True, eq=False)
class UnitCube:
    """The map from the parameters that vary to [0, 1]."""

    names: tuple[str, ...]
    low: Array
    width: Array

    @classmethod
    def around(cls, runs: RunTable) -> "UnitCube":
        varied = ~is_constant(runs.inputs)
        names = tuple(name for name, kept in zip(runs.parameters, varied, strict=True) if kept)
        return cls(names, runs.inputs.min(axis=0)[varied], np.ptp(runs.inputs, axis=0)[varied])

    def scale(self, points: Points) -> Array:
        return (as_matrix(points, self.names) - self.low) / self.width

    def points(self, unit: Array) -> dict[str, Array]:
        return as_points(self.low + unit * self.width, self.names)


@dataclass(frozen=True, eq=False)
class Design:
    """The points at which `runs` were made. Distances are measured in `cube`."""

    runs: RunTable
    cube: UnitCube

    @classmethod
    def of(cls, runs: RunTable) -> "Design":
        return cls(runs, UnitCube.around(runs))

    @cached_property
    def unit(self) -> Array:
        """Each run's point in the cube."""
        return self.cube.scale(self.runs.points)

    @cached_property
    def box(self) -> dict[str, tuple[float, float]]:
        """Each parameter's range among the runs."""
        return {name: (float(values.min()), float(values.max())) for name, values in self.runs.points.items()}

    @cached_property
    def reach(self) -> dict[str, tuple[float, float]]:
        """The box, with the margin that a design like this one ordinarily leaves empty."""
        points = len(np.unique(self.runs.inputs, axis=0))
        margins = {name: _margin(np.unique(values), points) for name, values in self.runs.points.items()}
        return {name: (low - margins[name], high + margins[name]) for name, (low, high) in self.box.items()}

    @cached_property
    def faces(self) -> tuple[Array, Array, Array]:
        """Slanted directions (directions, inputs) in which the runs end well inside the cube, and their reach along each.

        A design has them if it was laid out in other combinations of the parameters, or under a constraint.
        """
        runs = np.unique(self.unit, axis=0)
        (count, size), each = runs.shape, np.eye(runs.shape[1])
        diagonals = [np.array([first + second, first - second]) for first, second in combinations(each, 2)]
        tried = [*(direction[None] for direction in _unexplained_directions(runs)), *diagonals]
        cube, found = np.random.default_rng(0).random((_CUBE_POINTS, size)), []
        for directions in tried:
            along, anywhere = runs @ directions.T, cube @ directions.T
            empty = np.any((anywhere < along.min(axis=0)) | (anywhere > along.max(axis=0)), axis=1).mean()
            # The chance that runs which fill the cube leave as much of it beyond their ends.
            if bdtr(2 * len(directions) - 1, count, empty) < _FALSE_FACE / len(tried):
                for direction, values in zip(directions, along.T, strict=True):
                    margin = max(_margin(np.unique(values.round(9)), count), _ROUNDING)
                    found.append([*direction, values.min() - margin, values.max() + margin])
        faces = np.reshape(found, (-1, size + 2))
        return faces[:, :size], faces[:, size], faces[:, size + 1]

    def nearest(self, points: Points, among: Mask | None = None, count: int = 1) -> tuple[Array, Indices]:
        """The distances to each point's `count` nearest runs `among` some, and those runs' rows: (points, count)."""
        rows = np.arange(len(self.runs)) if among is None else np.flatnonzero(among)
        ranks = range(1, min(count, len(rows)) + 1)
        distances, nearest = KDTree(self.unit[rows]).query(self.cube.scale(points), list(ranks))
        return distances, rows[nearest]

    def near_failures(self, points: Points, good: Mask, failed: Points | None = None) -> Mask:
        """Which points are nearer to a failed run than to any `good` one. `failed` adds runs that the table lacks."""
        lost = np.vstack([self.unit[~good], *([] if failed is None else [self.cube.scale(failed)])])
        return np.asarray(
            KDTree(lost).query(self.cube.scale(points))[0] < self.nearest(points, good)[0][:, 0]
        )

    def spacings_from(self, points: Points, among: Mask) -> Array:
        """The distance from each point to the nearest run, in units of that within which 90% of the runs have another."""
        runs = np.unique(self.unit[among], axis=0)
        # A grid is measured in its own steps, which may differ from one parameter to the next.
        steps = np.array(
            [np.median(np.diff(np.unique(column))) if np.ptp(column) else 1 for column in runs.T]
        )
        steps = np.maximum(steps, len(runs) ** (-1 / runs.shape[1]))
        distances = KDTree(runs / steps).query(self.cube.scale(points) / steps)[0]
        return np.asarray(distances / spacing(runs / steps, 0.9))


class _Designed(Protocol):
    @property
    def runs(self) -> RunTable: ...

    @property
    def cube(self) -> UnitCube: ...


@dataclass(frozen=True, eq=False)
class Overlap:
    """The runs that two designs have in common, apart from the columns in which they differ."""

    columns: tuple[str, ...]
    first: Indices
    second: Indices

    @classmethod
    def of(cls, first: _Designed, second: _Designed) -> "Overlap | None":
        """None unless half of the smaller design is among them."""
        if first is second:
            return cls(first.cube.names, *[np.arange(len(first.runs))] * 2)
        ours, theirs = first.runs.points, second.runs.points
        gaps = {
            name: np.median(np.diff(np.unique(ours[name])))
            for name in first.cube.names
            if name in second.cube.names
        }
        steps = {name: _SAME_VALUE * min(gap, np.ptp(ours[name]) / 100) for name, gap in gaps.items()}
        fewest = max(FEWEST_POINTS, min(len(first.runs), len(second.runs)) / 2)

        def matched(columns: Sequence[str]) -> tuple[Indices, Indices]:
            scale = np.array([steps[name] for name in columns])
            distances, nearest = KDTree(as_matrix(theirs, columns) / scale).query(
                as_matrix(ours, columns) / scale, p=np.inf
            )
            return np.flatnonzero(distances <= 1), nearest[distances <= 1]

        common = [name for name in steps if len(matched([name])[0]) >= fewest]
        # A column may hold the same values in another order.
        for columns in [common, *combinations(common, len(common) - 1)] if common else []:
            if (
                columns
                and len(np.unique((rows := matched(columns))[1])) >= FEWEST_POINTS
                and len(rows[0]) >= fewest
            ):
                return cls(tuple(columns), *rows)
        return None


def spacing(unit: Array, share: float = 0.5) -> float:
    """The distance within which `share` of the distinct points have a neighbour."""
    distinct = np.unique(unit.round(9), axis=0)
    return float(np.quantile(KDTree(distinct).query(distinct, k=2)[0][:, 1], share))


def _unexplained_directions(runs: Array) -> Iterator[Array]:
    """For each input that others predict beyond chance: the direction of what they leave unexplained."""
    count, size = runs.shape
    centred = runs - runs.mean(axis=0)
    for own in range(size):
        rest, taken = centred.copy(), list[int]()
        while (freedom := count - len(taken) - 2) > 0:
            lengths = np.linalg.norm(rest, axis=0)
            squares = (rest[:, own] @ rest) ** 2 / np.where(
                lengths > 1e-9, lengths * lengths[own], np.inf
            ).clip(1e-100) ** 2
            squares[own] = 0
            best = int(squares.argmax())
            if (
                lengths[own] < 1e-9
                or betainc(freedom / 2, 0.5, max(0, 1 - squares[best])) > _FALSE_FACE / size**2
            ):
                break
            taken.append(best)
            rest -= np.outer(rest[:, best], rest[:, best] @ rest / lengths[best] ** 2)
        if taken:
            direction = np.eye(size)[own]
            direction[taken] = -np.linalg.lstsq(centred[:, taken], centred[:, own])[0]
            yield direction


def _margin(levels: Array, points: int) -> float:
    """The margin of one parameter. In a Latin hypercube or a random design, the gap at an edge is like those inside."""
    # A grid's wide gaps say nothing of its edges.
    most = _WIDEST_MARGIN if len(levels) > points / 2 else min(_WIDEST_MARGIN, 4 / points)
    return float(min(2 * np.diff(levels).max(initial=0), most * (levels[-1] - levels[0])))
