"""The emulator of most heavy-ion analyses, against which a result's dependence on the kind of emulator is measured.

Ten principal components of the standardised outputs get one RBF process with white noise each. Nothing is calibrated: the
covariance is that of the processes with their noise, plus that of the components left out.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, Indices, Points, as_points
from calib.core.files import content_hash
from calib.core.prediction import Cotangent, FactoredCovariance, Prediction, Pullback
from calib.emulation.design import UnitCube
from calib.emulation.emulator import Emulator
from calib.emulation.features import Features
from calib.emulation.gp.processes import Back, Processes, condition
from calib.emulation.gp.training import Form, Targets, train
from calib.emulation.selection.bases import standardise
from calib.emulation.surrogate import Surrogate
from calib.runtime.parallel import Workers, one_thread

_COMPONENTS, _FORM, _BATCH = 10, Form("rbf", degree=0, warp=False), 256


@dataclass(frozen=True, eq=False)
class Recipe:
    parameters: tuple[str, ...]
    observables: tuple[str, ...]
    cube: UnitCube
    features: Features | None
    columns: Indices
    """Its inputs, among the parameters and the features."""
    processes: Processes
    offset: Array
    basis: Array
    """(observables, components)"""
    discarded: Array

    @classmethod
    def like(cls, surrogate: Surrogate, workers: Workers) -> "Recipe":
        """On the same runs, and with the same inputs as the member that weighs most."""
        table, cube, features = surrogate.table, surrogate.cube, None
        columns = np.arange(len(cube.names))
        if isinstance(surrogate, Emulator) and surrogate.features:
            blend, features = surrogate.blend, surrogate.features
            heaviest = blend.members[int(blend.weights.sum(axis=1).argmax())].candidate
            columns = features.columns(getattr(heaviest, "inputs", "parameters"))
            features = features if columns.max() >= len(cube.names) else None
        with one_thread():
            plain = np.zeros(len(surrogate.observables), dtype=bool)
            sample, offset, scale = standardise(table.sample(cube, table.used, False), plain)
            unit = (features.extend(sample.unit)[0] if features else sample.unit)[:, columns]
            left, sizes, directions = np.linalg.svd(sample.outputs, full_matrices=False)
            count = int(np.clip(np.sum(sizes > 1e-9 * sizes[0]), 1, _COMPONENTS))
            scores, none = np.sqrt(len(unit)) * left.T[:count, :, None], np.zeros((count, len(unit)))
            targets = Targets(unit, scores, none, none)
            hyper = train(targets, _FORM, None, workers)
            processes = condition(unit, _FORM, hyper, targets.noise(hyper), scores, unit[:1])[0]
        basis, rest = np.split((sizes[:, None] * directions * scale).T / np.sqrt(len(unit)), [count], axis=1)
        names = surrogate.parameters, surrogate.observables
        return cls(
            *names,
            cube,
            features,
            columns,
            processes.take(np.arange(count), count),
            offset,
            basis,
            rest @ rest.T,
        )

    @property
    def fingerprint(self) -> str:
        return content_hash(self.processes.hyper.vector, self.processes.weights, self.basis, self.offset)

    def _evaluate(self, unit: Array, gradients: bool) -> tuple[Array, Array, Back]:
        """The components' means and variances, each (points, components)."""
        inputs, back = self.features.extend(unit, gradients) if self.features else (unit, lambda by: by)
        means, variances, inner_back = self.processes.evaluate(inputs[:, self.columns], gradients)

        def whole_back(by_means: Array, by_variances: Array) -> Array:
            gradient = np.zeros_like(inputs)
            gradient[:, self.columns] = inner_back(by_means.T[:, :, None], by_variances.T)
            return back(gradient)

        return means[:, :, 0].T, variances.T + self.processes.hyper.nugget, whole_back

    def _prediction(self, means: Array, variances: Array) -> Prediction:
        covariance = FactoredCovariance(self.discarded, self.basis, variances)
        return Prediction(self.observables, self.offset + means @ self.basis.T, covariance)

    def predict(self, points: Points) -> Prediction:
        unit = self.cube.scale(points)
        pieces = [
            self._evaluate(batch, False)[:2] for batch in np.split(unit, range(_BATCH, len(unit), _BATCH))
        ]
        return self._prediction(*map(np.vstack, zip(*pieces, strict=True)))

    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        means, variances, back = self._evaluate(self.cube.scale(points), True)

        def pullback(by: Cotangent) -> Mapping[str, Array]:
            gradient = back(by.mean @ self.basis, 0 * variances if by.variances is None else by.variances)
            fixed = {name: np.zeros(len(means)) for name in self.parameters}
            return fixed | as_points(gradient / self.cube.width, self.cube.names)

        return self._prediction(means, variances), pullback
