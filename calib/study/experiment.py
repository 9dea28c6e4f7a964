"""One model with its measurements: as a study declares it, and read and matched by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.data import Data
from calib.core.errors import InputError, collected, did_you_mean
from calib.core.functions import FunctionModel
from calib.core.prediction import ForwardModel
from calib.core.renaming import own_points
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.emulation.fit import require_fittable
from calib.emulation.storage import load_emulator
from calib.formats.data import DataSource, read_data
from calib.formats.runs import numeric_columns, read_runs
from calib.formats.tables import TableSource
from calib.inference.likelihood import Discrepancy
from calib.study.design_limits import undeclared_parameters
from calib.study.models import Runs, RunSource, StoredEmulator, matching

_MOST_NAMED = 20
_NO_DATA = Data.from_errors([], [], [])


@dataclass(frozen=True, eq=False)
class Experiment:
    model: Runs | StoredEmulator | ForwardModel | Callable[..., Any]
    data: "Data | DataSource | TableSource | None" = None
    hold_out: Sequence[str] = ()
    """Patterns for observables that are predicted, and compared if measured, but never fitted."""
    ignore: Sequence[str] = ()
    """Patterns for measurements that are left out altogether."""
    discrepancy: Discrepancy | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    """From the model's name for a parameter to the study's, where they differ."""
    extrapolate: bool = False
    name: str = ""

    def own_names(self, names: Sequence[str]) -> list[str]:
        """The study's parameters as the model calls them."""
        for name in self.parameters.values():
            if name not in names:
                raise InputError(
                    f"{name!r} is not a parameter", place="model.parameters", remedy=did_you_mean(name, names)
                )
        return list(dict.fromkeys([*names, *self.parameters]))

    def measurements(self) -> Data:
        if self.data is None:
            return _NO_DATA
        data = self.data if isinstance(self.data, Data) else read_data(self.data)
        ignored = matching(self.ignore, data.observables, "data.ignore")
        return data.select([name for name in data.observables if name not in ignored])


@dataclass(frozen=True, eq=False)
class Loaded:
    """An experiment whose files have been read. A run table has no emulator yet."""

    experiment: Experiment
    model: RunTable | ForwardModel
    data: Data
    held_out: Data
    predicted: tuple[str, ...]
    test_runs: RunTable | None = None
    notices: tuple[Check, ...] = ()
    columns: tuple[str, ...] = ()
    """All of the run table's, for suggesting a spelling."""
    problems: tuple[InputError, ...] = ()
    """Names that did not match. They are raised together with the study's other faults."""

    @property
    def runs(self) -> RunTable | None:
        if isinstance(self.model, RunTable):
            return self.model
        return self.model.runs if isinstance(self.model, Emulator) else None

    @property
    def parameters(self) -> list[str]:
        """What this experiment uses, under the study's names."""
        size = self.experiment.discrepancy and self.experiment.discrepancy.size
        own = [self.experiment.parameters.get(name, name) for name in self.model.parameters]
        return [*own, size] if isinstance(size, str) else own


def rests_on_runs(experiment: Experiment) -> bool:
    return isinstance(experiment.model, Runs | StoredEmulator | Emulator)


def load_with_runs(experiment: Experiment, names: Sequence[str]) -> Loaded:
    source, data = experiment.model, experiment.measurements()
    if isinstance(source, Runs):
        loaded = _load_table(experiment, source, data, experiment.own_names(names))
    else:
        emulator = (
            load_emulator(source.folder / source.file) if isinstance(source, StoredEmulator) else source
        )
        assert isinstance(emulator, Emulator)
        loaded = _matched(experiment, emulator, data, emulator.observables)
        if needed := _needed(loaded, emulator.observables):
            loaded = replace(loaded, model=emulator.select(needed))
    problems = list(loaded.problems)
    if isinstance(source, Runs | StoredEmulator) and source.test_runs is not None:
        with collected(problems):
            tests = _read(source.test_runs, loaded.model.parameters, loaded.model.observables, source.folder)
            loaded = replace(loaded, test_runs=tests, notices=loaded.notices + tests.notices)
    return replace(loaded, problems=tuple(problems))


def load_exact(experiment: Experiment, probe: Mapping[str, Array]) -> Loaded:
    """For a function or any other model that is called as it is. `probe` holds a few points of the prior."""
    source, available = experiment.model, experiment.own_names(list(probe))
    points: Any = own_points(probe, experiment.parameters)
    if isinstance(source, ForwardModel):
        for name in source.parameters:
            if name not in available:
                raise InputError(
                    f"the model needs the parameter {name!r}",
                    place="parameters",
                    remedy=did_you_mean(name, available),
                )
        return _matched(experiment, source, experiment.measurements(), source.observables)
    if not callable(source):
        raise InputError(
            f"{source!r:.60} is not a model", remedy="Give a function, an emulator, or calib.Runs(table)."
        )
    model = FunctionModel.probe(source, points)
    return _matched(experiment, model, experiment.measurements(), model.observables)


def _read(source: RunSource, parameters: Sequence[str], observables: Sequence[str], folder: Path) -> RunTable:
    if isinstance(source, RunTable):
        return source.select(observables)
    return read_runs(source, parameters, observables, folder)


def _load_table(experiment: Experiment, source: Runs, data: Data, names: Sequence[str]) -> Loaded:
    table = source.table
    if isinstance(table, RunTable):
        columns = table.points | dict(zip(table.observables, table.outputs.T, strict=True))
    else:
        columns = numeric_columns(table, source.folder, known=[*names, *data.observables])
    # In the table's order, so that the order of the study and of the data does not change the fit.
    parameters = [name for name in columns if name in names]
    if not parameters:
        remedy = f"Its first row must name the columns. {did_you_mean(next(iter(names), ''), columns)}"
        raise InputError(
            "no column of the run table is a parameter of the study", place="model.runs", remedy=remedy
        )
    offered = [name for name in columns if name not in parameters]
    offered = matching(source.observables, offered, "model.observables") or offered
    whole = _read(table, parameters, offered, source.folder)
    loaded = _matched(experiment, whole, data, offered)
    runs = whole.select(offered if source.observables else _needed(loaded, offered) or offered)
    require_fittable(runs, source.emulator)
    notices = (*loaded.notices, *whole.notices, undeclared_parameters(runs, columns))
    return replace(loaded, model=runs, notices=tuple(filter(None, notices)), columns=tuple(columns))


def _needed(loaded: Loaded, offered: Sequence[str]) -> list[str]:
    wanted = {*loaded.data.observables, *loaded.held_out.observables, *loaded.predicted}
    return [name for name in offered if name in wanted]


def _matched(
    experiment: Experiment, model: RunTable | ForwardModel, data: Data, offered: Sequence[str]
) -> Loaded:
    unused = [name for name in offered if name not in data.observables]
    problems = [
        InputError(
            f"the model has no observable {name!r}",
            file=data.source,
            remedy=f"{did_you_mean(name, unused or offered)} To leave it out, add it to `ignore` in [data].",
        )
        for name in [name for name in data.observables if name not in offered][:_MOST_NAMED]
    ]
    problems += [
        InputError(
            f"the model has no parameter {own!r}",
            place="model.parameters",
            remedy=did_you_mean(own, model.parameters),
        )
        for own in experiment.parameters
        if own not in model.parameters
    ]
    held = []
    with collected(problems):
        held = matching(experiment.hold_out, [*data.observables, *offered], "data.hold_out")
    return Loaded(
        experiment,
        model,
        data.select([name for name in data.observables if name not in held]),
        data.select([name for name in data.observables if name in held]),
        tuple(name for name in held if name not in data.observables),
        notices=data.notices,
        problems=tuple(problems),
    )
