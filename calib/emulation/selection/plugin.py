"""A third party's emulator, as one more member: it is screened, validated and calibrated like ours."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from calib.core.arrays import Array, Indices, as_matrix
from calib.core.errors import InputError
from calib.core.prediction import ForwardModel
from calib.core.runs import RunTable
from calib.emulation.design import UnitCube, is_constant
from calib.emulation.gp.processes import Evaluation
from calib.emulation.gp.scikit import by_differences
from calib.emulation.settings import BUILT_IN
from calib.emulation.table import TrainingSet
from calib.runtime.plugins import load_plugin


@dataclass(frozen=True, eq=False)
class PluginCandidate:
    name: str
    options: dict[str, Any]
    seed: int
    cube: UnitCube
    observables: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class PluginMember:
    """A plug-in as a member.

    It holds the runs and not the fitted model, which is fitted again wherever it is first needed.
    """

    candidate: PluginCandidate
    runs: RunTable

    @cached_property
    def _model(self) -> ForwardModel:
        name = self.candidate.name
        model = load_plugin("emulators", name, (BUILT_IN,))(
            self.runs, self.candidate.options, self.candidate.seed
        )
        if not isinstance(model, ForwardModel):
            raise InputError(f"the emulator {name!r} returned {type(model).__name__}, not a forward model")
        return model

    def _predict(self, unit: Array) -> tuple[Array, Array]:
        prediction = self._model.predict(self.candidate.cube.points(unit)).select(self.candidate.observables)
        if not (np.isfinite(prediction.mean).all() and np.isfinite(prediction.sd).all()):
            raise InputError(f"the emulator {self.candidate.name!r} predicted values that are not finite")
        outputs = self.runs.select(self.candidate.observables).outputs
        constant = is_constant(outputs)
        # Calibration scales a variance, so a model that states none is given one to scale.
        variance = (
            outputs.var(axis=0) + 0 * prediction.mean if prediction.covariance is None else prediction.sd**2
        )
        return np.where(constant, outputs[0], prediction.mean), np.where(constant, 0, variance)

    def evaluate(self, unit: Array, gradients: bool, cheap: Evaluation | None = None) -> Evaluation:
        return by_differences(self._predict, unit, axis=0)

    def noise(self, mean: Array) -> Array:
        return np.zeros_like(mean)

    def select(self, columns: Indices) -> "PluginMember":
        names = tuple(self.candidate.observables[column] for column in columns)
        return replace(self, candidate=replace(self.candidate, observables=names))


def fit_plugin(candidate: PluginCandidate, sample: TrainingSet) -> PluginMember:
    cube = candidate.cube
    errors = None if np.isnan(sample.stated).all() else np.sqrt(sample.stated + sample.filling)
    inputs = as_matrix(cube.points(sample.unit), cube.names)
    return PluginMember(
        candidate, RunTable(cube.names, candidate.observables, inputs, sample.outputs, errors)
    )
