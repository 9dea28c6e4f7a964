"""The emulator of the cheap runs, as the expensive runs' emulator sees it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self, TypeAlias, TypeVar

import numpy as np
from scipy.spatial import KDTree

from calib.core.arrays import Array, Indices, Mask, Points, positions
from calib.core.runs import RunTable
from calib.emulation.design import Design, Overlap, UnitCube, spacing
from calib.emulation.gp.processes import Evaluation
from calib.emulation.scores import HeldOut
from calib.emulation.selection.bases import standardise
from calib.emulation.selection.cokriging import CheapSource, fit_link
from calib.emulation.table import ScreenedRuns, TrainingSet
from calib.emulation.uncertainty import Pair

ParameterMap: TypeAlias = tuple[tuple[str, float, float], ...]
"""The cheap parameters that are not the expensive ones as they stand: each name, a shift and a factor."""

_BY_CHANCE = 0.02
"""A cheap run is a point's twin if chance would put one so near about this often."""
_LEAST_OVERLAP = 0.25
"""The share of a parameter's range that the cheap runs must cover to be taken at the same values."""
_DECISIVE = 3.0
"""The gain in log evidence for which a range is mapped although the two overlap."""
_RESCALED = 0.999
_TYPICAL_RUNS, _ERROR_DIRECTIONS = 500, 100


class _Fitted(Protocol):
    """What is used here of an `Emulator`, which itself holds one for its cheap runs."""

    @property
    def table(self) -> ScreenedRuns: ...

    @property
    def design(self) -> Design: ...

    @property
    def correlations(self) -> Pair: ...

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation: ...

    def moments(self, unit: Array) -> Pair: ...

    def cross_validation(self) -> HeldOut: ...

    def refit(self, runs: RunTable) -> Self: ...


Cheap = TypeVar("Cheap", bound=_Fitted)


@dataclass(frozen=True, eq=False)
class CheapModel:
    """The cheap emulator at points of the expensive runs' `cube`, with the columns that `CheapSource` describes."""

    emulator: _Fitted
    runs: RunTable
    """The expensive runs."""
    cube: UnitCube
    mapping: ParameterMap = ()

    @cached_property
    def namesakes(self) -> Indices:
        among = {name: index for index, name in enumerate(self.emulator.table.runs.observables)}
        return np.array([among.get(name, -1) for name in self.runs.observables])

    @cached_property
    def source(self) -> CheapSource:
        cheap = self.emulator
        sd = np.sqrt(np.median(cheap.cross_validation().emulator_sd ** 2, axis=0))
        values, vectors = np.linalg.eigh(cheap.correlations[0])
        root = (vectors * np.sqrt(np.maximum(values, 0))).T[-_ERROR_DIRECTIONS:]
        root *= sd / np.maximum(np.linalg.norm(root, axis=0), 1e-300)
        return CheapSource(self.namesakes, cheap.moments(cheap.design.unit[:_TYPICAL_RUNS])[0], root)

    def own_points(self, points: Points) -> Points:
        """The cheap simulator's parameters at points of the expensive one."""
        return {
            **points,
            **{
                name: shift + factor * np.asarray(points.get(name, 0)) for name, shift, factor in self.mapping
            },
        }

    @cached_property
    def _map(self) -> tuple[Array, Array]:
        """The origin and matrix that lead to the cheap cube. Either table may hold a parameter constant."""
        count = len(self.cube.names)
        constants = {name: np.full(count + 1, values[0]) for name, values in self.runs.points.items()}
        corners = self.own_points(constants | self.cube.points(np.eye(count + 1, count, -1)))
        scaled = np.broadcast_to(
            self.emulator.design.cube.scale(corners), (count + 1, len(self.emulator.design.cube.names))
        )
        return scaled[0], scaled[1:] - scaled[0]

    def _widened(self, values: Array) -> Array:
        return np.hstack([values[:, self.namesakes] * (self.namesakes >= 0), values])

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """Its derivatives have a column for each of `unit`, in which features may follow the parameters."""
        (origin, matrix), named = self._map, np.flatnonzero(self.namesakes >= 0)
        mean, variance, cheap_back = self.emulator.evaluate(
            origin + unit[:, : len(matrix)] @ matrix, gradients
        )

        def narrowed(by: Array) -> Array:
            own = by[:, len(self.namesakes) :].copy()
            own[:, self.namesakes[named]] += by[:, named]
            return own

        def back(by_mean: Array, by_variance: Array) -> Array:
            gradient = np.zeros_like(unit)
            gradient[:, : len(matrix)] = cheap_back(narrowed(by_mean), narrowed(by_variance)) @ matrix.T
            return gradient

        return self._widened(mean), self._widened(variance), back

    def predict(self, unit: Array) -> Pair:
        """The mean and variance at any number of points."""
        origin, matrix = self._map
        mean, variance = self.emulator.moments(origin + unit @ matrix)
        return self._widened(mean), self._widened(variance)

    def held_out(self, unit: Array) -> Pair:
        """The mean and variance without the cheap runs at these very points, which no new point would have."""
        (mean, variance), (twinned, twins) = self.predict(unit), self._twins(unit)
        if twinned.any():
            blind, rows = self.emulator.cross_validation(), twins[twinned]
            seen = self.emulator.moments(self.emulator.design.unit[rows])[0]
            mean[twinned] += self._widened(blind.mean[rows] - seen)
            variance[twinned] = np.maximum(variance[twinned], self._widened(blind.emulator_sd[rows] ** 2))
        return mean, variance

    @cached_property
    def _overlap(self) -> Overlap | None:
        """With the cheap runs first. Among the many values of the longer table, some would match by chance."""
        cheap, own = self.emulator.design, Design(self.runs, self.cube)
        if len(cheap.runs) >= len(own.runs):
            return Overlap.of(cheap, own)
        return (found := Overlap.of(own, cheap)) and Overlap(found.columns, found.second, found.first)

    @cached_property
    def _telling(self) -> Indices:
        """The columns of the cheap cube by which a twin is known. One design is often reused with a column changed."""
        cheap, overlap = self.emulator.design, self._overlap
        mapped = {name for name, _, _ in self.mapping}
        for names in (
            overlap.columns if overlap else (),
            [name for name in cheap.cube.names if name not in mapped],
        ):
            columns = positions(names, cheap.cube.names)
            # Some columns of a grid do not tell its runs apart.
            if len(names) and len(np.unique(cheap.unit[:, columns], axis=0)) == len(
                np.unique(cheap.unit, axis=0)
            ):
                return columns
        return np.arange(len(cheap.cube.names))

    def _twins(self, unit: Array) -> tuple[Mask, Indices]:
        """Which points have a twin among the cheap runs, and the nearest run to each."""
        (origin, matrix), runs = self._map, self.emulator.design.unit[:, self._telling]
        distances, nearest = KDTree(runs).query((origin + unit @ matrix)[:, self._telling])
        return distances <= _BY_CHANCE ** (1 / runs.shape[1]) * spacing(runs), nearest

    def with_ranges_mapped(self, sample: TrainingSet) -> "CheapModel":
        """Map one table's range of a parameter onto the other's where they hardly overlap, or the runs ask for it.

        Another collision system has other ranges, as of its normalisation, in which it responds alike.
        """
        differing = list(self._differing_ranges())
        model = replace(self, mapping=(*self.mapping, *(entry for entry, apart in differing if apart)))
        for entry in (entry for entry, apart in differing if not apart):
            mapped = replace(model, mapping=(*model.mapping, entry))
            if mapped._misfit(sample) < model._misfit(sample) - _DECISIVE:
                model = mapped
        return model

    def _differing_ranges(self) -> Iterator[tuple[tuple[str, float, float], bool]]:
        """For each range that the other table's design does not explain: its map, and whether the two lie apart."""
        ours, theirs = Design(self.runs, self.cube), self.emulator.design
        for name in (name for name in ours.cube.names if name in theirs.cube.names):
            (low, high), (first, last) = ours.box[name], theirs.box[name]
            if not all(
                a.reach[name][0] <= b.box[name][0] and b.box[name][1] <= a.reach[name][1]
                for a, b in ((ours, theirs), (theirs, ours))
            ):
                factor, shared = (last - first) / (high - low), min(high, last) - max(low, first)
                shift = first - factor * low
                if overlap := self._overlap:
                    # A design that was reused with this column rescaled gives the map itself.
                    here, there = (
                        self.runs.points[name][overlap.second],
                        theirs.runs.points[name][overlap.first],
                    )
                    if np.ptp(here) and np.ptp(there) and np.corrcoef(here, there)[0, 1] > _RESCALED:
                        factor, shift = np.polyfit(here, there, 1).tolist()
                if not np.allclose(
                    [shift + factor * low, shift + factor * high],
                    [low, high],
                    rtol=0,
                    atol=1e-3 * (high - low),
                ):
                    yield (name, shift, factor), shared < _LEAST_OVERLAP * (high - low)

    def _misfit(self, sample: TrainingSet) -> float:
        plain = np.zeros(len(self.namesakes), dtype=bool)
        standard, _, scale = standardise(sample, plain)
        return fit_link(standard, scale, plain, self.predict(sample.unit)[0], self.source, True)[1]

    def thinned(self, cheap: Cheap, after: RunTable) -> Cheap:
        """If `after` is a part of the expensive runs, the cheap emulator refitted to the same share of its runs.

        A check that leaves runs out then tries the cheap ones too. Those at the points left out go first.
        """
        old, new = (self.cube.scale(runs.points) for runs in (self.runs, after))
        gone = KDTree(new).query(old)[0] > 0
        if not gone.any() or KDTree(old).query(new)[0].any():
            return cheap
        (twinned, twins), points = self._twins(old[gone]), cheap.table.points
        order = np.random.default_rng(np.flatnonzero(gone)).random(points.max() + 1)
        order[points[twins[twinned]]] = -1
        kept = (order[points] >= 0) & (order[points] >= np.quantile(order, gone.mean()))
        return cheap.refit(cheap.design.runs.take(kept))
