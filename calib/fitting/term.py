"""One experiment of a calibration: a model, and the measurements that it is compared with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array, Points, positions
from calib.core.checks import Check
from calib.core.data import NO_DATA, Data
from calib.core.likelihood import DataLikelihood
from calib.core.prediction import ConstantModel, ForwardModel
from calib.core.runs import RunTable
from calib.emulation.surrogate import Surrogate, as_surrogate
from calib.inference.likelihoods.error_model import ErrorModel
from calib.inference.likelihoods.nongaussian import likelihood_of
from calib.runtime.composition import Composed
from calib.runtime.renaming import Renaming

Distribution: TypeAlias = Callable[[ForwardModel, Data], DataLikelihood]
"""Builds the likelihood of any data about any model, as a subclass of DataLikelihood does."""


@dataclass(frozen=True, eq=False)
class Term:
    """One model and the measurements that it is compared with."""

    name: str
    """Empty in a study of one experiment."""
    model: ForwardModel
    """Under its own parameter names."""
    data: Data
    """What is fitted. It may be empty."""
    held_out: Data = NO_DATA
    predicted: tuple[str, ...] = ()
    """Held-out observables that have no measurement."""
    distribution: Distribution | None = None
    """The user's own likelihood of data, in place of the built-in one with its `errors`."""
    renaming: Renaming = field(default_factory=Renaming)
    test_runs: RunTable | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)
    """Every numeric column of the run table, of which the model may use only some."""
    source: str = ""
    """The run table's file."""
    notices: tuple[Check, ...] = ()
    measured: Data | None = None
    """Fitted and held-out points together, with the errors that they share."""
    transform: Composed | None = None
    """From the model's outputs to what is measured."""
    errors: ErrorModel = field(default_factory=ErrorModel)
    unmeasured: Data = NO_DATA
    """The groups, x and further columns of those `predicted` observables that a table lists."""
    whole: Surrogate | None = None
    """The emulator of which `model` is a part, and which other experiments may use too."""

    @property
    def pinned(self) -> bool:
        """Whether the study says what the whole discrepancy is, even if that is none."""
        return not self.errors.automatic

    def outputs_for(self, observables: Sequence[str]) -> tuple[str, ...]:
        """The model's own outputs that these observables need."""
        return self.transform.function.outputs if self.transform else tuple(observables)

    def observed(self, model: ForwardModel) -> ForwardModel:
        """Any model in place of this one, with the transform."""
        return self.transform.after(model) if self.transform else model

    def jacobian(self, own_points: Points) -> Array:
        """Of the fitted observables by the outputs that they need, averaged over the points."""
        if not self.transform:
            return np.eye(len(self.data))
        slopes = replace(self.transform, upstream=self.model).jacobian(own_points)
        return slopes[positions(self.data.observables, self.transform.observables)]

    @property
    def observables(self) -> tuple[str, ...]:
        """Fitted, then held out, then predicted without a measurement."""
        return (*self.data.observables, *self.held_out.observables, *self.predicted)

    @cached_property
    def surrogate(self) -> Surrogate | None:
        return as_surrogate(self.model)

    @cached_property
    def forward(self) -> ForwardModel:
        """The model under the study's parameter names."""
        return self.renaming.apply(self.observed(self.model))

    @cached_property
    def nuisance(self) -> tuple[str, ...]:
        """The likelihood's own parameters, which are known without calling the model."""
        data = self.measured or self.data or self.held_out
        if self.distribution:
            return (
                self.distribution(ConstantModel(data.observables, data.values), data).nuisance if data else ()
            )
        if data:
            return self.errors.on(data).parameters
        return tuple(name for term in self.errors.sized for name in term.parameters)

    @property
    def parameters(self) -> tuple[str, ...]:
        """All that it uses, under the study's names."""
        return (*self.forward.parameters, *self.nuisance)

    @cached_property
    def likelihood(self) -> DataLikelihood:
        return self.likelihood_of(self.data)

    def likelihood_of(self, data: Data) -> DataLikelihood:
        return self.likelihood_about(self.forward_of(data.observables), data)

    def likelihood_about(self, model: ForwardModel, data: Data) -> DataLikelihood:
        if self.distribution:
            return self.distribution(model, data)
        return likelihood_of(model, data, self.errors, self.name, bool(self.errors.dof))

    def forward_of(self, observables: Sequence[str]) -> ForwardModel:
        """As `forward`, without the work for any other observables."""
        model = (
            self.model.select(self.outputs_for(observables))
            if isinstance(self.model, Surrogate)
            else self.model
        )
        return self.renaming.apply(self.observed(model))

    def qualified(self, name: str) -> str:
        """An observable's or group's name, with its experiment's where the study has several."""
        return f"{self.name}: {name}" if self.name else name
