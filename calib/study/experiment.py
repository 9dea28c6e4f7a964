"""One model with its measurements, as a study declares it, and their matching by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calib.core.arrays import Array, arrays, positions
from calib.core.data import NO_DATA, Data
from calib.core.errors import InputError, collected, did_you_mean, listing, located
from calib.core.patterns import matching
from calib.core.prediction import ForwardModel
from calib.fitting.term import Distribution, Term
from calib.formats.measurements.points import HOLD_OUT
from calib.formats.measurements.reader import DataSource, read_data, read_unmeasured
from calib.formats.tables.reader import TableSource
from calib.inference.likelihoods.discrepancy import AUTO, Discrepancy, columns_of
from calib.inference.likelihoods.error_model import ErrorModel, study_wide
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
        hold_out: Patterns for observables that are predicted, and compared if measured, but never fitted. A column
            `hold_out` of the data may mark measurements too.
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
        predict: A table of observables that have no measurement, with any `group`, `x` and inputs of a discrepancy.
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
    predict: "TableSource | None" = None

    def __post_init__(self) -> None:
        if self.likelihood and (self.discrepancy or self.dof):
            remedy = "Build it into your likelihood, or leave one of them out."
            raise InputError("discrepancy and dof belong to the built-in likelihood", remedy=remedy)

        if self.dof is not None and not self.dof >= 1:
            raise InputError(f"dof must be at least 1, not {self.dof:g}")
        if sum(term.size == AUTO for term in self.discrepancies) > 1:
            raise InputError(
                'only one discrepancy can have the size "auto"', remedy="Give the others a size."
            )

    @property
    def discrepancies(self) -> Sequence[Discrepancy]:
        return [self.discrepancy] if isinstance(self.discrepancy, Discrepancy) else self.discrepancy or ()

    def renaming(self, probe: Mapping[str, Array]) -> Renaming:
        for name in self.parameters.values():
            if name not in probe:
                remedy = did_you_mean(name, probe)
                raise InputError(f"{name!r} is not a parameter", place="model.parameters", remedy=remedy)
        renaming = Renaming(self.parameters)
        with np.errstate(all="ignore"):
            inputs = self.inputs and FunctionModel.probe(self.inputs, arrays(renaming.own_points(probe)))
        return renaming.with_inputs(inputs, probe) if inputs else renaming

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
        self, model: ForwardModel, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        """Names that do not match are added to `problems`, to be raised with the study's other faults."""
        data, renaming, transform = self.measurements(files), self.renaming(probe), None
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
        held = [name for name in data.observables if data.kept.get(name, {}).get(HOLD_OUT)]
        unmeasured = NO_DATA
        with collected(problems):
            held += matching(self.hold_out, [*data.observables, *offered], "data.hold_out")
            unmeasured = self._unmeasured(files, data, offered)
        if self.likelihood and study_wide(data.components):
            cause = 'only the built-in likelihood can share an error with other experiments, as within = "study" asks'
            problems.append(InputError(cause, file=data.source))
        measured, held_out = set(data.observables), set(held)
        return Term(
            self.name,
            model,
            data.select([name for name in data.observables if name not in held_out]),
            data.select([name for name in data.observables if name in held_out]),
            tuple(name for name in dict.fromkeys((*unmeasured.observables, *held)) if name not in measured),
            self.likelihood,
            renaming,
            notices=data.notices,
            measured=data,
            transform=transform,
            errors=ErrorModel(tuple(self.discrepancies), self.dof),
            unmeasured=unmeasured,
        )

    def _unmeasured(self, files: Files, data: Data, offered: Sequence[str]) -> Data:
        if self.predict is None:
            return NO_DATA
        listed = files.once(read_unmeasured, self.predict, columns_of(self.discrepancies))
        with located(listed.source):
            positions(listed.observables, offered, "modelled observable")
        if measured := set(listed.observables) & set(data.observables):
            remedy = "Take it out here. To predict a measurement without fitting it, hold it out."
            raise InputError(
                f"{listing(sorted(measured))} is measured too", file=listed.source, remedy=remedy
            )
        if not any(listed.groups) and len(groups := set(data.groups)) == 1:
            return replace(listed, groups=tuple(groups) * len(listed))
        return listed
