"""The emulator of the cheap runs, as the expensive runs' emulator sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree

from calib.core.arrays import Array, Indices, Mask, positions
from calib.core.runs import RunTable
from calib.emulation.gp.processes import Evaluation
from calib.emulation.table import UnitCube
from calib.emulation.uncertainty import Pair

if TYPE_CHECKING:
    from calib.emulation.emulator import Emulator

_SAME_POINT = 0.1
"""Of the usual distance between neighbouring cheap runs."""


@dataclass(frozen=True, eq=False)
class CheapModel:
    """Takes points in the expensive runs' `cube`, and gives their observables: zero where the cheap runs lack one."""

    emulator: "Emulator"
    runs: RunTable
    """The expensive ones."""
    cube: UnitCube

    @cached_property
    def _columns(self) -> tuple[Indices, Indices]:
        """Of the shared observables, among the expensive and among the cheap ones."""
        shared = [name for name in self.runs.observables if name in self.emulator.observables]
        return positions(shared, self.runs.observables), positions(shared, self.emulator.observables)

    @cached_property
    def _map(self) -> tuple[Array, Array]:
        """The origin and matrix that lead to the cheap cube. Either table may hold a parameter constant."""
        count = len(self.cube.names)
        constants = {name: np.full(count + 1, values[0]) for name, values in self.runs.points.items()}
        corners = self.emulator.cube.scale(constants | self.cube.points(np.eye(count + 1, count, -1)))
        return corners[0], corners[1:] - corners[0]

    def _moved(self, values: Array, back: bool = False) -> Array:
        to, source = self._columns[:: -1 if back else 1]
        moved = np.zeros((len(values), len((self.emulator if back else self.runs).observables)))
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
        """The same, but blind to cheap runs at these very points, which no new point would have."""
        (mean, variance), (origin, matrix) = self.predict(unit), self._map
        cheap = _unit_runs(self.emulator)
        twinned, twins = _twins(origin + unit @ matrix, cheap, _tolerance(cheap))
        if twinned.any():
            blind, rows = self.emulator.cross_validation(), twins[twinned]
            mean[twinned] += self._moved(blind.mean[rows] - self.emulator.moments(cheap[rows])[0])
            variance[twinned] = self._moved(blind.emulator_sd[rows] ** 2)
        return mean, variance


def _unit_runs(emulator: "Emulator") -> Array:
    return emulator.cube.scale(emulator.runs.points)


def _tolerance(unit: Array) -> float:
    distinct = np.unique(unit.round(9), axis=0)
    return _SAME_POINT * float(np.median(KDTree(distinct).query(distinct, k=2)[0][:, 1]))


def _twins(unit: Array, among: Array, tolerance: float) -> tuple[Mask, Indices]:
    distances, nearest = KDTree(among).query(unit)
    return distances <= tolerance, nearest


def thinned_alike(cheap: "Emulator", before: RunTable, after: RunTable) -> "Emulator":
    """If `after` is a part of `before`, the cheap emulator refitted to the same share of its runs.

    A check that leaves runs out then tries the cheap ones too. Those at the points left out go first.
    """
    old, new = (
        np.column_stack([runs.points[name] for name in before.parameters]) for runs in (before, after)
    )
    gone = KDTree(new).query(old)[0] > 0
    if not gone.any() or KDTree(old).query(new)[0].any():
        return cheap
    unit, points = _unit_runs(cheap), cheap.table.points
    twinned = _twins(unit, cheap.cube.scale(before.take(gone).points), _tolerance(unit))[0]
    order = np.random.default_rng(np.flatnonzero(gone)).random(points.max() + 1)
    order[points[twinned]] = -1
    return cheap.refit(cheap.runs.take(~twinned & (order[points] >= np.quantile(order, gone.mean()))))
