"""One model with its measurements, as a study declares it, and their matching by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calib.core.arrays import Array, arrays
from calib.core.data import NO_DATA, Data
from calib.core.errors import InputError, collected, did_you_mean
from calib.core.patterns import matching
from calib.core.prediction import ForwardModel
from calib.fitting.term import Distribution, Term
from calib.formats.measurements.reader import DataSource, read_data
from calib.formats.tables.reader import TableSource
from calib.inference.likelihoods.discrepancy import AUTO, Discrepancy, columns_of
from calib.inference.likelihoods.nongaussian import Errors
from calib.runtime.composition import Composed
from calib.runtime.functions import FIRST, BoundFunction, FunctionModel
from calib.runtime.renaming import Renaming
from calib.study.base import Context
from calib.study.files import Files

_MOST_NAMED = 20


class ModelSource(ABC):
    """A model as a study declares it. Each kind opens and builds itself."""

    has_runs = True

    def columns(self, experiment: "Experiment", files: Files, names: Sequence[str]) -> Mapping[str, Array]:
        """The columns of its runs, from which a prior may take its range. `names` may be those of its parameters."""
        return {}

    @abstractmethod
    def open(
        self, experiment: "Experiment", files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        """Match the model with its data, but fit nothing. `probe` holds a few points of the prior."""

    def build(self, term: Term, context: Context) -> Term:
        """Do the costly part, such as fitting an emulator."""
        return term


@dataclass(frozen=True, eq=False)
class Experiment:
    """One model and the measurements that it is compared with.

    Args:
        model: A function, `Runs`, a `StoredEmulator`, or any forward model.
        data: A path, a table, a `DataSource` or `Data`.
        hold_out: Patterns for observables that are predicted, and compared if measured, but never fitted.
        ignore: Patterns for measurements that are left out altogether.
        discrepancy: What the model may miss even at the true parameters, as one term or several. By default the
            study tests whether the data ask for one.
        parameters: From the model's name for a parameter to the study's, where they differ.
        extrapolate: Whether priors may reach beyond the runs.
        name: Tells the experiments of one study apart.
        likelihood: A subclass of `DataLikelihood`, or anything else that builds one from a model and data.
            The default is the Gaussian.
        dof: Makes the errors Student-t, with these degrees of freedom and the stated error as their scale.
        inputs: A function from the study's parameters to a mapping of the model's, for another parametrisation.
        transform: Called as `transform(outputs, **parameters)` with a mapping of the model's outputs, it returns a
            mapping of what is measured. An emulator's error is carried through it.
    """

    model: "ModelSource | ForwardModel | Callable[..., Any]"
    data: "Data | DataSource | TableSource | None" = None
    hold_out: Sequence[str] = ()
    ignore: Sequence[str] = ()
    discrepancy: Discrepancy | Sequence[Discrepancy] | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    extrapolate: bool = False
    name: str = ""
    likelihood: Distribution | None = None
    dof: float | None = None
    inputs: Callable[..., Any] | None = None
    transform: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.likelihood and (self.discrepancy or self.dof):
            remedy = "Build it into your likelihood, or leave one of them out."
            raise InputError("discrepancy and dof belong to the built-in likelihood", remedy=remedy)

        if self.dof is not None and not self.dof >= 1:
            raise InputError(f"dof must be at least 1, not {self.dof:g}")

    @property
    def _listed(self) -> Sequence[Discrepancy]:
        return [self.discrepancy] if isinstance(self.discrepancy, Discrepancy) else self.discrepancy or ()

    @property
    def discrepancies(self) -> tuple[Discrepancy, ...]:
        return tuple(term for term in self._listed if term.size != AUTO)

    def renaming(self, probe: Mapping[str, Array]) -> Renaming:
        for name in self.parameters.values():
            if name not in probe:
                remedy = did_you_mean(name, probe)
                raise InputError(f"{name!r} is not a parameter", place="model.parameters", remedy=remedy)
        renaming = Renaming(self.parameters)
        with np.errstate(all="ignore"):
            inputs = self.inputs and FunctionModel.probe(self.inputs, arrays(renaming.own_points(probe)))
        return replace(renaming, inputs=inputs)

    def measurements(self, files: Files) -> Data:
        if self.data is None:
            return NO_DATA
        data = (
            self.data
            if isinstance(self.data, Data)
            else files.once(read_data, self.data, ".", columns_of(self.discrepancies))
        )
        ignored = matching(self.ignore, data.observables, "data.ignore")
        return data.select([name for name in data.observables if name not in ignored])

    def term(
        self, model: ForwardModel, data: Data, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        """Names that do not match are added to `problems`, to be raised with the study's other faults."""
        renaming, transform = self.renaming(probe), None
        if self.transform:
            own = arrays(renaming.own_points(probe))
            function = BoundFunction.bind(self.transform, list(own), shared=1)
            with np.errstate(all="ignore"):
                transform = Composed.probe(
                    replace(function, outputs=model.observables, mapping=FIRST), model, own
                )
        offered = (transform or model).observables
        unused = [name for name in offered if name not in data.observables]
        for name in [name for name in data.observables if name not in offered][:_MOST_NAMED]:
            remedy = f"{did_you_mean(name, unused or offered)} To leave it out, add it to `ignore` in [data]."
            problems.append(
                InputError(f"the model has no observable {name!r}", file=data.source, remedy=remedy)
            )
        taken = (*(transform or model).parameters, *(renaming.inputs.parameters if renaming.inputs else ()))
        for place, names, known in (
            ("parameters", self.parameters, taken),
            ("inputs", renaming.computed, model.parameters),
        ):
            for name in [name for name in names if name not in known]:
                cause, remedy = f"the model has no parameter {name!r}", did_you_mean(name, model.parameters)
                problems.append(InputError(cause, place=f"model.{place}", remedy=remedy))
        held = []
        with collected(problems):
            held = matching(self.hold_out, [*data.observables, *offered], "data.hold_out")
        return Term(
            self.name,
            model,
            data.select([name for name in data.observables if name not in held]),
            data.select([name for name in data.observables if name in held]),
            tuple(name for name in held if name not in data.observables),
            self.likelihood or Errors(self.discrepancies, self.dof, self.name),
            renaming,
            notices=data.notices,
            measured=data,
            transform=transform,
            auto=any(term.size == AUTO for term in self._listed),
        )
