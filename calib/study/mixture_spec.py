"""The `[mixture]` table of a study file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from calib.core.arrays import Array, as_points
from calib.core.errors import InputError, collected, did_you_mean, located, raise_together
from calib.core.prediction import ForwardModel
from calib.core.settings import Settings
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.constraints import Constraint, separated, without
from calib.inference.mixture.model import Mixture
from calib.inference.mixture.posterior import REALISATIONS
from calib.runtime.functions import FunctionModel
from calib.runtime.plugins import load_function
from calib.study.file.plugin_models import option_files, plugin_model
from calib.study.file.schema import QuantitySpec
from calib.study.mixture_constraints import ConstraintSpec, PredictionSpec, Vector, matrix, vector

DRAWS = 40_000


def probe_of(mixture: Mixture) -> dict[str, Array]:
    """A few points at which to try a model."""
    return as_points(mixture.at_means.population_mean.draw(8, np.random.default_rng(0)), mixture.names)


class PopulationPriorSpec(Settings):
    kappa: float
    nu: float
    mean: Vector
    psi: list[Any]
    """The prior's scale matrix: its diagonal, or the whole of it."""

    def build(self, names: tuple[str, ...]) -> NormalInverseWishart:
        whole = any(isinstance(row, list) for row in self.psi)
        psi = matrix(self.psi, names, "psi") if whole else np.diag(vector(self.psi, names, "psi"))
        return NormalInverseWishart.checked(self.kappa, self.nu, vector(self.mean, names, "mean"), psi)


class DerivingModelSpec(Settings):
    kind: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    function: str | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.kind is None) == (self.function is None) or (self.function and self.options):
            raise ValueError("give either kind, with its options, or function")
        return self

    def files(self, folder: Path) -> list[Path]:
        own = [folder / self.function.rpartition(":")[0]] if self.function else []
        return [*own, *option_files(self.options, folder).values()]

    def build(self, mixture: Mixture, folder: Path) -> ForwardModel:
        if self.function is not None:
            return FunctionModel.probe(load_function(self.function, folder), probe_of(mixture))
        if (model := plugin_model(self.kind or "", self.options, folder)) is None:
            raise InputError(f"the model {self.kind!r} is built on data, which a mixture does not have")
        return model


class MixtureSpec(Settings):
    names: tuple[str, ...] = Field(min_length=1)
    prior: PopulationPriorSpec
    constraints: dict[str, ConstraintSpec] = Field(default_factory=dict)
    quantities: dict[str, QuantitySpec] = Field(default_factory=dict)
    model: DerivingModelSpec | None = None
    predictions: dict[str, PredictionSpec] = Field(default_factory=dict)
    weighting: Literal["equal", "hierarchical"] = "equal"
    only: list[str] | None = None
    leave_out: list[str] = Field(default_factory=list)
    separate: bool = False
    population: bool = False
    realisations: int = Field(REALISATIONS, ge=1000, le=4_000_000)
    draws: int = Field(DRAWS, ge=1000, le=4_000_000)

    def files(self, folder: Path) -> list[Path]:
        parts = [*self.constraints.values(), *self.predictions.values()]
        of_model = self.model.files(folder) if self.model else []
        return [path for part in parts for path in part.files(folder)] + of_model

    def build_all(
        self, key: str, specs: Mapping[str, ConstraintSpec], folder: Path
    ) -> tuple[Constraint, ...]:
        built, problems = [], list[InputError]()
        for name, spec in specs.items():
            with collected(problems, place=f"mixture.{key}.{name}"):
                built.append(spec.build(name, self.names_of(spec), folder))
        raise_together(problems)
        return tuple(built)

    def names_of(self, spec: ConstraintSpec) -> tuple[str, ...]:
        return tuple(spec.names) if isinstance(spec, PredictionSpec) and spec.names else self.names

    def select(self, listed: tuple[Constraint, ...]) -> Mixture:
        """The mixture of those constraints that `only` and `leave_out` keep."""
        with located(None, "mixture.prior"):
            prior = self.prior.build(self.names)
        for name in self.only or ():
            if name not in self.constraints:
                remedy = did_you_mean(name, self.constraints)
                raise InputError(f"there is no constraint {name!r}", place="mixture.only", remedy=remedy)
        with located(None, "mixture.leave_out"):
            kept = without(listed, self.leave_out)
        kept = tuple(constraint for constraint in kept if self.only is None or constraint.name in self.only)
        with located(None, "mixture"):
            return Mixture(
                self.names,
                prior,
                separated(kept) if self.separate else kept,
                self.weighting == "hierarchical",
            )
