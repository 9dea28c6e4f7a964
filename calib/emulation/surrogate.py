"""What a model that is fitted to a table of runs promises to the checks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from calib.core.arrays import Array, Indices, Points
from calib.core.errors import InputError
from calib.core.prediction import ForwardModel, Prediction
from calib.core.runs import RunTable
from calib.emulation.design import Design, UnitCube
from calib.emulation.scores import HeldOut
from calib.emulation.selection.choice import Choice
from calib.emulation.selection.search import assign_folds
from calib.emulation.table import ScreenedRuns
from calib.emulation.uncertainty import as_correlation, mahalanobis

_FOLDS = 5


class Surrogate(ABC):
    """A forward model fitted to `runs`, a RunTable. It gets the emulator's checks and the guard on the design.

    A subclass gives `runs`, `predict` and `refit`; the rest has defaults. Any other forward model with `runs`
    and `refit` is taken as a surrogate too.
    """

    cheap: "Surrogate | None" = None
    """The surrogate of a cheaper simulator's runs, if it was given any."""

    if TYPE_CHECKING:

        @property
        def runs(self) -> RunTable: ...

    @abstractmethod
    def predict(self, points: Points) -> Prediction:
        """Predict the observables at a batch of points.

        Args:
            points: The values of each parameter.

        Returns:
            The mean and the surrogate's own covariance, without the noise of a run.
        """

    @abstractmethod
    def refit(self, runs: RunTable) -> "Surrogate":
        """Fit the same method to other runs.

        Args:
            runs: The new training runs.

        Returns:
            The new surrogate.
        """

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.runs.parameters

    @property
    def observables(self) -> tuple[str, ...]:
        return self.runs.observables

    @cached_property
    def table(self) -> ScreenedRuns:
        return ScreenedRuns(self.runs, np.zeros(self.runs.outputs.shape, dtype=bool), False, False)

    @cached_property
    def cube(self) -> UnitCube:
        return UnitCube.around(self.runs)

    @cached_property
    def design(self) -> Design:
        return Design(self.runs, self.cube)

    @cached_property
    def choice(self) -> Choice:
        """How the method was chosen, for the report."""
        return Choice("", ())

    @property
    def notes(self) -> tuple[str, ...]:
        """What was found in the tables, and what cheap runs bought."""
        gain = (self.choice.cheap.summary,) if self.choice.cheap else ()
        cheap = (f"Among the cheap runs: {note}" for note in (self.cheap.notes if self.cheap else ()))
        return (*self.table.notes, *gain, *cheap)

    @cached_property
    def constant_parameters(self) -> dict[str, float]:
        constants = self.table.constant_parameters
        return {name: value for name, value in constants.items() if name not in self.cube.names}

    @property
    def box(self) -> dict[str, tuple[float, float]]:
        """Each parameter's range in the design."""
        return self.design.box

    @property
    def reach(self) -> dict[str, tuple[float, float]]:
        """The box, and the margin that such a design ordinarily leaves empty."""
        return self.design.reach

    @property
    def folds(self) -> Indices:
        return assign_folds(self.table, _FOLDS, 0)

    @property
    def fingerprint(self) -> str:
        return self.runs.fingerprint

    @property
    def noise_inflation(self) -> Array | float:
        """The factor by which `noise_of` raises the variances that the runs state."""
        return 1.0

    @cached_property
    def correlations(self) -> tuple[Array, Array]:
        """Between observables: of the surrogate's own errors, and of a run's noise."""
        covariance = self.predict(self.runs.take(np.arange(min(len(self.runs), 16))).points).covariance
        if covariance is None:
            raise InputError(
                "a surrogate must state its own error", remedy="Give its prediction a covariance."
            )
        return as_correlation(covariance.mean()), np.eye(len(self.observables))

    def noise_of(self, runs: RunTable) -> Array:
        """How far each of some runs scatters about the true mean.

        Args:
            runs: The runs, with any errors that they state.

        Returns:
            Standard deviations, shaped (runs, observables).
        """
        return np.zeros_like(runs.outputs) if runs.errors is None else np.nan_to_num(runs.errors)

    def held_out(self, runs: RunTable) -> HeldOut:
        """Predict runs that the fit has not seen.

        Args:
            runs: The runs. Their own errors, where they state any, set their noise.

        Returns:
            The predictions, with the surrogate's error and each run's noise.
        """
        runs = runs.select(self.observables)
        prediction, noise = self._predict_unseen(runs.points), self.noise_of(runs)
        residuals = np.where(np.isfinite(runs.outputs), runs.outputs - prediction.mean, np.nan)
        distances = mahalanobis(residuals, (prediction.sd, noise), self.correlations)
        return HeldOut(prediction.mean, prediction.sd, noise, distances)

    def _predict_unseen(self, points: Points) -> Prediction:
        """The prediction without any cheap runs at these very points."""
        return self.predict(points)

    def cross_validation(self) -> HeldOut:
        """Predict each training run by a fit that did not see its fold.

        Returns:
            The predictions, as `held_out` gives them.
        """
        return self._cross_validation

    @cached_property
    def _cross_validation(self) -> HeldOut:
        folds = self.folds
        parts = [
            astuple(self.refit(self.runs.take(folds != fold)).held_out(self.runs.take(folds == fold)))[:4]
            for fold in np.unique(folds)
        ]
        order = np.argsort(np.argsort(folds, kind="stable"))
        return HeldOut(*(np.concatenate(pieces)[order] for pieces in zip(*parts, strict=True)))

    def fit_afresh(self, runs: RunTable) -> "Surrogate":
        """Fit to other runs, keeping nothing that was learnt from the present ones.

        Args:
            runs: The new training runs.

        Returns:
            The new surrogate.
        """
        return self.refit(runs)

    def select(self, observables: Sequence[str]) -> "Surrogate":
        """Drop other observables, if that saves time.

        Args:
            observables: The names of those that are needed.

        Returns:
            A surrogate that predicts at least these.
        """
        return self

    def runner_up(self) -> "Surrogate | None":
        """The second best method.

        Returns:
            Its surrogate, or None unless several were tried.
        """
        return None


@dataclass(frozen=True, eq=False)
class _Adapted(Surrogate):
    model: Any

    @cached_property
    def runs(self) -> RunTable:
        runs: RunTable = self.model.runs
        return runs.select(self.model.observables)

    def predict(self, points: Points) -> Prediction:
        prediction: Prediction = self.model.predict(points)
        return prediction

    def refit(self, runs: RunTable) -> Surrogate:
        return _Adapted(self.model.refit(runs))

    def held_out(self, runs: RunTable) -> HeldOut:
        return getattr(self.model, "held_out", super().held_out)(runs)


def as_surrogate(model: ForwardModel) -> Surrogate | None:
    if isinstance(model, Surrogate):
        return model
    return (
        _Adapted(model)
        if isinstance(getattr(model, "runs", None), RunTable) and hasattr(model, "refit")
        else None
    )
