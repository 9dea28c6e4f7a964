"""From a declared model to a built one. Each kind of source opens itself."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from calib.core.arrays import Array, Points, arrays, point_count
from calib.core.errors import InputError, collected, did_you_mean
from calib.core.files import content_hash
from calib.core.patterns import matching
from calib.core.prediction import ForwardModel, Prediction
from calib.core.runs import RunTable
from calib.emulation.design import FEWEST_POINTS
from calib.emulation.features import Features
from calib.emulation.fit import MOST_CELLS, MOST_OBSERVABLES, CheapParameters, fit_emulator, require_fittable
from calib.emulation.settings import BUILT_IN, EmulatorSettings
from calib.emulation.storage import load_emulator, save_emulator
from calib.emulation.surrogate import Surrogate, as_surrogate
from calib.fitting.term import Term
from calib.formats.runs.files import RunColumns
from calib.formats.runs.reader import Batches, as_run_table, numeric_columns
from calib.runtime.functions import as_model
from calib.runtime.reuse import reused
from calib.study.base import Context
from calib.study.design_limits import undeclared_parameters
from calib.study.experiment import Experiment, ModelSource
from calib.study.files import Files

RunSource: TypeAlias = "Batches | RunTable"


@dataclass(frozen=True, eq=False)
class Runs(ModelSource):
    """A run table, to be put behind an emulator.

    Args:
        table: A path, a DataFrame, a mapping of arrays, `RunFiles`, a list of such batches, or a `RunTable`.
        test_runs: The same, for runs that only judge the emulator.
        observables: Patterns for what to emulate. By default, what the data and `hold_out` name.
        emulator: How to fit it.
        folder: What relative paths start from.
        cheap_runs: A table of a cheaper simulator or of another system, at any points.
        cheap_parameters: For columns of that table: the name of the same parameter in `table`, or a value to hold it at.
    """

    table: RunSource
    test_runs: "RunSource | None" = None
    observables: Sequence[str] = ()
    emulator: EmulatorSettings = field(default_factory=EmulatorSettings)
    folder: Path = Path()
    cheap_runs: "RunSource | None" = None
    cheap_parameters: CheapParameters = field(default_factory=dict)

    def open(
        self, experiment: Experiment, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        data, renaming = experiment.measurements(files), experiment.renaming(probe)
        names = list(renaming.own_points(probe))
        whole, columns = self._read(files, names, data.observables)
        term = experiment.term(_Unfitted(whole), files, probe, problems)
        runs = whole if self.observables else whole.select(_needed(term))
        cheap = self._cheap(files, runs)
        require_fittable(runs, self.emulator, cheap, self.cheap_parameters)
        notices = tuple(filter(None, (*term.notices, *whole.notices, undeclared_parameters(runs, columns))))
        first = self.table[0] if isinstance(self.table, list | tuple) else self.table
        source = str(Path(self.folder, first)) if isinstance(first, str | Path) else whole.source
        notices += cheap.notices if cheap else ()
        term = replace(
            term,
            model=_Unfitted(runs, _Unfitted(cheap) if cheap else None),
            columns=columns,
            source=source,
            notices=notices,
        )
        return _with_test_runs(term, files, self.test_runs, self.folder, problems)

    def _columns(
        self, files: Files, known: Sequence[str]
    ) -> tuple[RunTable | list[RunColumns], dict[str, Array]]:
        if isinstance(self.table, RunTable):
            return self.table, self.table.columns
        opened = files.runs(self.table, self.folder, known)
        return opened, numeric_columns(opened, known)

    def columns(self, experiment: Experiment, files: Files, names: Sequence[str]) -> Mapping[str, Array]:
        return self._columns(files, [*names, *experiment.measurements(files).observables])[1]

    def _read(
        self, files: Files, names: Sequence[str], measured: Sequence[str]
    ) -> tuple[RunTable, dict[str, Array]]:
        opened, columns = self._columns(files, [*names, *measured])
        # In the table's order, so that the order of the study and of the data does not change the fit.
        if not (parameters := [name for name in columns if name in names]):
            remedy = f"Its first row must name the columns. {did_you_mean(next(iter(names), ''), columns)}"
            raise InputError(
                "no column of the run table is a parameter of the study", place="model.runs", remedy=remedy
            )
        offered = [name for name in columns if name not in parameters]
        offered = matching(self.observables, offered, "model.observables") or offered
        whole = (
            opened.select(offered)
            if isinstance(opened, RunTable)
            else as_run_table(opened, parameters, offered)
        )
        return whole, columns

    def _cheap(self, files: Files, runs: RunTable) -> RunTable | None:
        if self.cheap_runs is None or isinstance(self.cheap_runs, RunTable):
            return self.cheap_runs
        given = self.cheap_parameters
        parameters = [*(name for name in runs.parameters if name not in (*given, *given.values())), *given]
        opened = files.runs(self.cheap_runs, self.folder, known := [*parameters, *runs.observables])
        columns = numeric_columns(opened, known)
        # Any other column may help, unless it is all but empty.
        useful = [
            name
            for name, values in columns.items()
            if name not in (*parameters, *runs.parameters)
            and (name in runs.observables or np.isfinite(values).sum() >= max(FEWEST_POINTS, len(values) / 2))
        ]
        order = sorted(parameters, key=lambda name: list(columns).index(name) if name in columns else 0)
        return as_run_table(opened, order, useful)

    def build(self, term: Term, context: Context) -> Term:
        """Fit, unless the cache or another variant has a fit of the same runs with the same settings and version."""
        assert term.surrogate
        runs, settings = term.surrogate.runs, self.emulator
        cheap = term.surrogate.cheap.runs if term.surrogate.cheap else None
        tables = [(table.fingerprint, table.labels) for table in (runs, cheap) if table]
        features = settings.features and Features.of(settings.features, runs, term.surrogate.cube).fingerprint
        key = content_hash(
            tables, settings.fingerprint, features, dict(self.cheap_parameters), version("nucalib")
        )
        path = (
            context.cache / f"emulator-{key[:20]}.nc" if context.cache and settings.kind == BUILT_IN else None
        )
        if path and path.is_file():
            with suppress(InputError):
                return replace(term, model=load_emulator(path, settings.features))
        fit = partial(
            fit_emulator,
            runs,
            settings,
            cheap_runs=cheap,
            cheap_parameters=self.cheap_parameters,
            workers=context.workers,
        )
        emulator = reused(lambda: key, fit) if path else fit()
        if path:
            # A kernel class of the user's own cannot be stored, and is fitted afresh each time.
            with suppress(InputError):
                save_emulator(emulator, path)
        return replace(term, model=emulator)


@dataclass(frozen=True, eq=False)
class _Unfitted(Surrogate):
    """Has the names and the design, so that a study can be checked before its emulator is fitted."""

    runs: RunTable
    cheap: Surrogate | None = None

    def predict(self, points: Points) -> Prediction:
        """The nearest of the most complete runs, on which the study's functions are tried."""
        missing = self.table.missing.sum(axis=1)
        runs = self.runs.take(missing == missing.min())
        # A parameter that the study lacks is reported elsewhere.
        unit = self.cube.scale({**self.runs.take(np.arange(1)).points, **points})
        nearest = np.nansum((unit[:, None] - self.cube.scale(runs.points)) ** 2, axis=2).argmin(axis=1)
        return Prediction(self.observables, runs.outputs[np.broadcast_to(nearest, point_count(points))])

    def refit(self, runs: RunTable) -> Surrogate:
        return replace(self, runs=runs)


@dataclass(frozen=True, eq=False)
class StoredEmulator(ModelSource):
    """An emulator that `save_emulator` or `calib emulate` wrote.

    Args:
        file: Its path.
        test_runs: A table of runs to judge it by.
        folder: What relative paths start from.
        features: The function of its features, if it was fitted with any.
    """

    file: str | Path
    test_runs: "RunSource | None" = None
    folder: Path = Path()
    features: Callable[..., Any] | None = None

    def _loaded(self, files: Files) -> ModelSource:
        return _GivenSurrogate(files.once(load_emulator, Path(self.folder, self.file), self.features))

    def columns(self, experiment: Experiment, files: Files, names: Sequence[str]) -> Mapping[str, Array]:
        return self._loaded(files).columns(experiment, files, names)

    def open(
        self, experiment: Experiment, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        term = self._loaded(files).open(experiment, files, probe, problems)
        return _with_test_runs(term, files, self.test_runs, self.folder, problems)


@dataclass(frozen=True, eq=False)
class _GivenSurrogate(ModelSource):
    model: ForwardModel

    def columns(self, experiment: Experiment, files: Files, names: Sequence[str]) -> Mapping[str, Array]:
        surrogate = as_surrogate(self.model)
        assert surrogate
        return surrogate.runs.points

    def open(
        self, experiment: Experiment, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        surrogate = as_surrogate(self.model)
        assert surrogate
        term = experiment.term(_Unfitted(surrogate.runs), files, probe, problems)
        term = replace(term, model=self.model, whole=files.once(as_surrogate, self.model))
        return (
            replace(term, model=self.model.select(_needed(term)))
            if isinstance(self.model, Surrogate)
            else term
        )


@dataclass(frozen=True, eq=False)
class _Exact(ModelSource):
    """A function or any other model that is called as it is."""

    model: Callable[..., Any] | ForwardModel
    has_runs = False

    def open(
        self, experiment: Experiment, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        model = as_model(self.model, arrays(experiment.renaming(probe).own_points(probe)))
        return experiment.term(model, files, probe, problems)


def source_of(experiment: Experiment) -> ModelSource:
    model = experiment.model
    if isinstance(model, ModelSource):
        return model
    return (
        _GivenSurrogate(model) if isinstance(model, ForwardModel) and as_surrogate(model) else _Exact(model)
    )


def _needed(term: Term) -> Sequence[str]:
    """The model's observables that the term uses, or all of them if it uses none."""
    wanted = set(term.outputs_for(term.observables))
    return [name for name in term.model.observables if name in wanted] or term.model.observables


def _with_test_runs(
    term: Term, files: Files, source: "RunSource | None", folder: Path, problems: list[InputError]
) -> Term:
    parameters, observables = term.model.parameters, term.model.observables
    if source is not None:
        with collected(problems):
            tests = (
                source.select(observables)
                if isinstance(source, RunTable)
                else as_run_table(
                    files.runs(source, folder, {*parameters, *observables}), parameters, observables
                )
            )
            return replace(term, test_runs=tests, notices=term.notices + tests.notices)
    return term


def built(experiments: Sequence[Experiment], terms: Sequence[Term], context: Context) -> tuple[Term, ...]:
    """The terms with their emulators fitted. Experiments on one run table get parts of one emulator."""
    groups: list[tuple[ModelSource, Term, list[Term]]] = []
    for experiment, term in zip(experiments, terms, strict=True):
        source = source_of(experiment)
        for index, (other, whole, members) in enumerate(groups):
            if merged := _merged(other, whole, source, term):
                groups[index] = other, merged, [*members, term]
                break
        else:
            groups.append((source, term, [term]))
    done = {}
    for source, whole, members in groups:
        fitted = source.build(whole, context)
        for term in members:
            emulator = fitted.surrogate if len(members) > 1 else None
            done[term] = (
                replace(term, model=emulator.select(term.model.observables), whole=emulator)
                if emulator
                else fitted
            )
    return tuple(done[term] for term in terms)


def _merged(source: ModelSource, whole: Term, other: ModelSource, term: Term) -> Term | None:
    """`whole` with the observables of `term` too, if both have the same runs and settings."""
    if not (isinstance(source, Runs) and isinstance(other, Runs) and whole.surrogate and term.surrogate):
        return None
    ours, theirs = whole.surrogate.runs, term.surrogate.runs
    common = [name for name in theirs.observables if name in ours.observables]
    if (
        source.emulator.fingerprint != other.emulator.fingerprint
        or source.emulator.features != other.emulator.features
        or whole.surrogate.cheap
        or term.surrogate.cheap
        or ours.select(common).fingerprint != theirs.select(common).fingerprint
        or (count := len({*ours.observables, *theirs.observables})) > MOST_OBSERVABLES
        or count * len(ours) > MOST_CELLS
    ):
        return None
    added = theirs.select([name for name in theirs.observables if name not in common])
    errors = None if ours.errors is None or added.errors is None else np.hstack([ours.errors, added.errors])
    runs = replace(
        ours,
        observables=ours.observables + added.observables,
        outputs=np.hstack([ours.outputs, added.outputs]),
        errors=errors,
    )
    # In the table's order, so that splitting an experiment does not change the fit.
    order = dict.fromkeys(name for name in (*whole.columns, *runs.observables) if name in runs.observables)
    return replace(whole, model=_Unfitted(runs.select(list(order))))
