"""A forward model fitted to the calls of a solver, which also knows where each output has no value."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix, as_points
from calib.core.prediction import Cotangent, FactoredCovariance, Prediction, Pullback
from calib.core.runs import RunTable
from calib.emulation.design import design_points, is_constant
from calib.emulation.gp.processes import Back
from calib.emulation.solver.boundary import FailureBoundary, fit_boundary
from calib.emulation.solver.outputs import OutputProcesses

_ROUNDING = 1e-6
"""The share of an output's spread by which repeated calls of an exact solver may differ."""
_BATCH = 512


@dataclass(frozen=True, eq=False)
class _Cube:
    """The map to [0, 1] of the parameters that vary, through the logarithm of those that span decades."""

    names: tuple[str, ...]
    logged: Mask
    low: Array
    width: Array

    @classmethod
    def around(cls, runs: RunTable) -> "_Cube":
        from scipy import stats

        varied = ~is_constant(runs.inputs)
        values = runs.inputs[:, varied]
        logged = (values.min(axis=0) > 0) & (values.max(axis=0) > 20 * values.min(axis=0))
        # The first runs follow the prior, and the later ones the posterior.
        first = values[: 4 * len(runs.parameters) + 4, logged]
        logged[logged] = np.abs(stats.skew(np.log(first))) < stats.skew(first) - 0.5
        values = np.log(values, out=values.copy(), where=logged)
        names = tuple(name for name, kept in zip(runs.parameters, varied, strict=True) if kept)
        return cls(names, logged, values.min(axis=0), np.ptp(values, axis=0))

    def scale(self, points: Points) -> tuple[Array, Array]:
        """The points in the cube, and their derivatives. Below the runs, a logarithm goes on straight."""
        values = as_matrix(points, self.names)
        floor = np.maximum(values, np.exp(np.where(self.logged, self.low - 3, 0)))
        inner = np.where(self.logged, np.log(floor) + values / floor - 1, values)
        return (inner - self.low) / self.width, np.where(self.logged, 1 / floor, 1) / self.width


@dataclass(frozen=True, eq=False)
class _Outputs:
    """Outputs that have values in the same runs."""

    columns: Indices
    processes: OutputProcesses
    boundary: FailureBoundary | None = None


@dataclass(frozen=True, eq=False)
class SolverEmulator:
    """An output is infinite where it has no value, as a function's is."""

    runs: RunTable
    """Every call, with NaN for what it did not give."""
    cube: _Cube
    parts: tuple[_Outputs, ...]
    noise: Array | None
    """The scatter of each output between repeated calls; None for an exact solver."""
    origin: str
    leaning: float = 0.0
    """Moves each boundary: by 1 to the failed runs, and by -1 to the good ones."""

    @classmethod
    def fit(cls, runs: RunTable, fitted: Collection[str], origin: str) -> "SolverEmulator":
        """The `fitted` outputs get kernels of their own, which no other output can spoil."""
        cube, noise, known = _Cube.around(runs), noise_of(runs)[0], np.isfinite(runs.outputs)
        unit, groups = cube.scale(runs.points)[0], dict[tuple[bool, bytes], list[int]]()
        # In the order of their names, so that the order of the data changes nothing.
        for column in sorted(np.flatnonzero(known.any(axis=0)).tolist(), key=runs.observables.__getitem__):
            groups.setdefault((runs.observables[column] in fitted, known[:, column].tobytes()), []).append(
                column
            )
        once = np.isin(np.arange(len(runs)), np.unique(design_points(runs.inputs), return_index=True)[1])
        parts = []
        for key in sorted(groups, key=lambda key: (not key[0], -known[:, groups[key][0]].sum())):
            columns = np.array(groups[key])
            scatter = noise[columns] if noise[columns].any() else None
            rows = known[:, columns[0]] & (once | (scatter is not None))
            parts.append(
                _Outputs(columns, OutputProcesses.fit(unit[rows], runs.outputs[rows][:, columns], scatter))
            )
        features = np.hstack([unit, parts[0].processes.evaluate(unit, False)[0]])
        for index, part in enumerate(parts):
            if not (good := known[:, part.columns[0]]).all():
                parts[index] = replace(part, boundary=fit_boundary(features, unit.shape[1], good))
        return cls(runs, cube, tuple(parts), noise if noise.any() else None, origin)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.runs.parameters

    @property
    def observables(self) -> tuple[str, ...]:
        return self.runs.observables

    @property
    def fingerprint(self) -> str:
        return self.runs.fingerprint

    @property
    def bounded(self) -> bool:
        """Whether some output lacks a value somewhere."""
        return any(part.boundary for part in self.parts)

    def predict(self, points: Points) -> Prediction:
        unit = self.cube.scale(points)[0]
        pieces = [self._evaluate(batch) for batch in np.split(unit, range(_BATCH, len(unit), _BATCH))]
        return self._prediction(*(np.concatenate(each) for each in list(zip(*pieces, strict=True))[:3]))

    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        unit, slopes = self.cube.scale(points)
        mean, variances, sides, backs = self._evaluate(unit, True)
        ends = np.cumsum([len(part.processes.owners) for part in self.parts])

        def pullback(by: Cotangent) -> Mapping[str, Array]:
            by_inner = np.where(
                self._logged, (by.mean + (0 if by.scale is None else by.scale)) * mean, by.mean
            )
            by_variances = np.split(
                np.zeros_like(variances) if by.variances is None else by.variances, ends, 1
            )
            gradient = slopes * sum(
                back(by_inner[:, part.columns], own)
                for part, back, own in zip(self.parts, backs, by_variances, strict=False)
            )
            return dict.fromkeys(self.parameters, np.zeros(len(unit))) | as_points(gradient, self.cube.names)

        return self._prediction(mean, variances, sides), pullback

    def sides(self, points: Points) -> Array:
        """Each output's `FailureBoundary.side`, (points, outputs)."""
        return self._evaluate(self.cube.scale(points)[0])[2]

    def less_sure(self, factor: float) -> "SolverEmulator":
        """The same with so many times its error."""
        widened = (replace(part.processes, basis=factor * part.processes.basis) for part in self.parts)
        return replace(
            self,
            parts=tuple(replace(part, processes=own) for part, own in zip(self.parts, widened, strict=True)),
        )

    def least_known(self, points: Points, count: int) -> Indices:
        """The `count` points at which calls would teach the most."""
        return self.parts[0].processes.least_known(self.cube.scale(points)[0], count)

    def _evaluate(self, unit: Array, gradients: bool = False) -> tuple[Array, Array, Array, Sequence[Back]]:
        means, variances, backs = zip(
            *(part.processes.evaluate(unit, gradients) for part in self.parts), strict=True
        )
        mean = np.zeros((len(unit), len(self.observables)))
        sides, features = np.full_like(mean, -np.inf), np.hstack([unit, means[0]])
        for part, own in zip(self.parts, means, strict=True):
            mean[:, part.columns] = own
            sides[:, part.columns] = part.boundary.side(features)[:, None] if part.boundary else np.inf
        return np.exp(np.minimum(mean, 150), out=mean, where=self._logged), np.hstack(variances), sides, backs

    def _prediction(self, mean: Array, variances: Array, sides: Array) -> Prediction:
        scale = np.where(self._logged, mean, 1.0) if self._logged.any() else None
        covariance = FactoredCovariance(*self._directions, variances, scale)
        return Prediction(self.observables, np.where(sides > -self.leaning, mean, np.inf), covariance)

    @cached_property
    def _logged(self) -> Mask:
        logged = np.zeros(len(self.observables), dtype=bool)
        for part in self.parts:
            logged[part.columns] = part.processes.logged
        return logged

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        stacked = linalg.block_diag(*(part.processes.basis for part in self.parts))
        basis = np.zeros((size := len(self.observables), stacked.shape[1]))
        basis[np.concatenate([part.columns for part in self.parts])] = stacked
        return np.zeros((size, size)), basis


def noise_of(runs: RunTable) -> tuple[Array, int]:
    """The scatter of each output between calls at one point, and how many repeats tell of it.

    It is taken from the later half of the repeats, which lie nearest to the posterior.
    """
    points, outputs = design_points(runs.inputs), np.ma.masked_invalid(runs.outputs)
    first = np.unique(points, return_index=True)[1][points]
    repeats = np.flatnonzero(first != np.arange(len(runs)))
    if not len(repeats):
        return np.zeros(len(runs.observables)), 0
    repeats = repeats[len(repeats) // 2 :]
    noise = np.sqrt(((outputs[repeats] - outputs[first[repeats]]) ** 2).mean(axis=0).filled(0) / 2)
    return np.where(noise > _ROUNDING * outputs.std(axis=0).filled(0), noise, 0), len(repeats)
