"""The emulator of the cheap runs, as the expensive runs' emulator sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.spatial import KDTree

from calib.core.arrays import Array, Indices, Mask, Points, positions
from calib.core.runs import RunTable
from calib.emulation.design import Design, UnitCube, spacing
from calib.emulation.gp.processes import Evaluation
from calib.emulation.scores import HeldOut
from calib.emulation.table import ScreenedRuns
from calib.emulation.uncertainty import Pair

_SAME_POINT = 0.1
"""The distance within which two points coincide, as a share of that between neighbouring cheap runs."""


class _Fitted(Protocol):
    """What is used here of an `Emulator`, which itself holds one for its cheap runs."""

    @property
    def table(self) -> ScreenedRuns: ...

    @property
    def design(self) -> Design: ...

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation: ...

    def moments(self, unit: Array) -> Pair: ...

    def cross_validation(self) -> HeldOut: ...

    def refit(self, runs: RunTable) -> Self: ...


Cheap = TypeVar("Cheap", bound=_Fitted)


@dataclass(frozen=True, eq=False)
class CheapModel:
    """The cheap emulator at points of the expensive runs' `cube`. It gives zero for an observable that it lacks."""

    emulator: _Fitted
    runs: RunTable
    """The expensive runs."""
    cube: UnitCube

    @cached_property
    def _columns(self) -> tuple[Indices, Indices]:
        """The positions of the shared observables, among the expensive and among the cheap ones."""
        shared = [name for name in self.runs.observables if name in self.emulator.table.runs.observables]
        return positions(shared, self.runs.observables), positions(
            shared, self.emulator.table.runs.observables
        )

    @cached_property
    def _map(self) -> tuple[Array, Array]:
        """The origin and matrix that lead to the cheap cube. Either table may hold a parameter constant."""
        count = len(self.cube.names)
        constants = {name: np.full(count + 1, values[0]) for name, values in self.runs.points.items()}
        corners = self.emulator.design.cube.scale(constants | self.cube.points(np.eye(count + 1, count, -1)))
        return corners[0], corners[1:] - corners[0]

    def _moved(self, values: Array, back: bool = False) -> Array:
        to, source = self._columns[:: -1 if back else 1]
        moved = np.zeros((len(values), len((self.emulator.table.runs if back else self.runs).observables)))
        moved[:, to] = values[:, source]
        return moved

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        origin, matrix = self._map
        mean, variance, cheap_back = self.emulator.evaluate(origin + unit @ matrix, gradients)

        def back(by_mean: Array, by_variance: Array) -> Array:
            return np.asarray(
                cheap_back(self._moved(by_mean, True), self._moved(by_variance, True)) @ matrix.T
            )

        return self._moved(mean), self._moved(variance), back

    def predict(self, unit: Array) -> Pair:
        """The mean and variance at any number of points."""
        origin, matrix = self._map
        mean, variance = self.emulator.moments(origin + unit @ matrix)
        return self._moved(mean), self._moved(variance)

    def held_out(self, unit: Array) -> Pair:
        """The mean and variance without the cheap runs at these very points, which no new point would have."""
        (mean, variance), (origin, matrix) = self.predict(unit), self._map
        cheap = self.emulator.design
        twinned, twins = _twins(
            cheap.cube.points(origin + unit @ matrix), cheap, _SAME_POINT * spacing(cheap.unit)
        )
        if twinned.any():
            blind, rows = self.emulator.cross_validation(), twins[twinned]
            mean[twinned] += self._moved(blind.mean[rows] - self.emulator.moments(cheap.unit[rows])[0])
            variance[twinned] = self._moved(blind.emulator_sd[rows] ** 2)
        return mean, variance


def _twins(points: Points, among: Design, tolerance: float) -> tuple[Mask, Indices]:
    """Which points coincide with a run, and the nearest run to each."""
    distances, nearest = among.nearest(points)
    return distances[:, 0] <= tolerance, nearest[:, 0]


def thinned_alike(cheap: Cheap, before: RunTable, after: RunTable) -> Cheap:
    """If `after` is a part of `before`, the cheap emulator refitted to the same share of its runs.

    A check that leaves runs out then tries the cheap ones too. Those at the points left out go first.
    """
    old, new = (
        np.column_stack([runs.points[name] for name in before.parameters]) for runs in (before, after)
    )
    gone = KDTree(new).query(old)[0] > 0
    if not gone.any() or KDTree(old).query(new)[0].any():
        return cheap
    design, points = cheap.design, cheap.table.points
    dropped = Design(before.take(gone), design.cube)
    twinned = _twins(design.runs.points, dropped, _SAME_POINT * spacing(design.unit))[0]
    order = np.random.default_rng(np.flatnonzero(gone)).random(points.max() + 1)
    order[points[twinned]] = -1
    return cheap.refit(design.runs.take(~twinned & (order[points] >= np.quantile(order, gone.mean()))))
