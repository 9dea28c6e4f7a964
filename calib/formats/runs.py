"""Run tables: one table, or the design, the outputs and their errors in separate files."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing, located, raise_together
from calib.core.runs import RunTable
from calib.core.settings import Settings
from calib.formats.columns import IDENTIFIER, ErrorColumn, errors_by_observable, is_bookkeeping, total_error
from calib.formats.hepdata import HepDataTable
from calib.formats.jetscape import JetscapeFile, prediction_table, read_jetscape
from calib.formats.recognise import open_file
from calib.formats.sources import files_on_disk, find_paths
from calib.formats.tables import Table, TableSource, from_grid, read_table

_SUMMARY = re.compile(r"(?:grand )?totals?:?|sum|mean|average", re.IGNORECASE)


class RunFiles(Settings):
    """Runs kept in several files. `outputs` and `errors` each take a path, a pattern with `*`, or a list."""

    design: str
    outputs: str | list[str] = []
    errors: str | list[str] = []
    rename: dict[str, str] = {}
    """From a column's name in the files to its name in the study."""
    columns: dict[str, list[str]] = {}
    """The column names of each file that has no header."""
    names: str | None = None
    """The pattern that names the points of JETSCAPE's Prediction files."""


@dataclass(frozen=True)
class _Runs:
    """Tables whose rows are the same runs in the same order."""

    design: Table
    values: dict[str, Table]
    """The table that holds each column."""
    errors: dict[str, tuple[Table, list[ErrorColumn]]]

    @property
    def numeric_names(self) -> list[str]:
        numeric = {name for table in set(self.values.values()) for name in table.numeric_names}
        return [name for name in self.values if name in numeric and not is_bookkeeping(name)]


def read_runs(
    source: "TableSource | RunFiles",
    parameters: Sequence[str],
    observables: Sequence[str] | None = None,
    folder: str | Path = ".",
) -> RunTable:
    """Without `observables`, they are all numeric columns that are not parameters, errors or bookkeeping."""
    runs = _open(source, Path(folder), {*parameters, *(observables or ())})
    notices: tuple[Check, ...] = ()
    if observables is None:
        observables = [name for name in runs.numeric_names if name not in parameters]
        if unused := [name for name in runs.values if name and name not in {*parameters, *observables}]:
            message = f"{Path(runs.design.source).name}: columns that are not observables: {listing(unused)}."
            notices = (Check("run table", "pass", message),)
    _require_columns(runs, parameters, observables)
    inputs, outputs, errors = _read_columns(runs, parameters, observables)
    design = runs.design
    return RunTable(
        tuple(parameters), tuple(observables), inputs, outputs, errors, design.labels, design.source, notices
    )


def numeric_columns(source: "TableSource | RunFiles", folder: str | Path = ".") -> dict[str, Array]:
    """Parameters and observables alike, for a caller that does not yet know which is which."""
    runs = _open(source, Path(folder), ())
    return {name: runs.values[name].numbers(name) for name in runs.numeric_names}


def run_files(source: "TableSource | RunFiles", folder: str | Path = ".") -> list[Path]:
    """Every file that `read_runs` reads."""
    if not isinstance(source, RunFiles):
        return files_on_disk([Path(folder, source)]) if isinstance(source, str | PathLike) else []
    others = find_paths(source.outputs, folder) + find_paths(source.errors, folder)
    opened = [open_file(path) for path in others]
    data = [file.referred("Data") for file in opened if isinstance(file, JetscapeFile)]
    return files_on_disk([Path(folder, source.design), *others, *data])


def _require_columns(runs: _Runs, parameters: Sequence[str], observables: Sequence[str]) -> None:
    source, wanted = runs.design.source, {*parameters, *observables}
    spare = [name for name in runs.values if name and name not in wanted] or list(runs.values)
    absent = [("parameter", name) for name in parameters if name not in runs.values]
    absent += [("observable", name) for name in observables if name not in runs.values]
    problems = [
        InputError(
            f"there is no column for the {what} {name!r}", file=source, remedy=did_you_mean(name, spare)
        )
        for what, name in absent[:20]
    ]
    if len(absent) > 20:
        problems.append(InputError(f"{len(absent) - 20} more columns are missing", file=source))
    if not observables:
        problems.append(
            InputError(
                "there is no column of numbers besides the parameters", file=source, remedy="Add the outputs."
            )
        )
    # A misspelt error column would leave its observable looking exact.
    without_errors = [name for name in observables if name not in runs.errors]
    for owner, (table, columns) in runs.errors.items():
        hint = "" if owner in runs.values or not without_errors else did_you_mean(owner, without_errors)
        if hint.startswith("Did you mean"):
            cause = f"the column {columns[0].name!r} is the error of {owner!r}, which is not a column"
            problems.append(InputError(cause, file=table.source, remedy=hint))
    raise_together(problems)


def _read_columns(
    runs: _Runs, parameters: Sequence[str], observables: Sequence[str]
) -> tuple[Array, Array, Array | None]:
    inputs = np.empty((len(runs.design), len(parameters)))
    outputs, errors = np.full((2, len(runs.design), len(observables)), np.nan)
    problems = []
    for column, name in enumerate((*parameters, *observables), -len(parameters)):
        try:
            if column < 0:
                inputs[:, column] = runs.values[name].finite([name])[:, 0]
                continue
            outputs[:, column] = runs.values[name].numbers(name)
            if name in runs.errors:
                errors[:, column] = total_error(*runs.errors[name], outputs[:, column])
        except InputError as problem:
            problems.append(problem)
    raise_together(problems[:10])
    outputs[np.isinf(outputs)] = np.nan
    return inputs, outputs, errors if any(name in runs.errors for name in observables) else None


def _open(source: "TableSource | RunFiles", folder: Path, known: Collection[str]) -> _Runs:
    if isinstance(source, str | PathLike):
        source = RunFiles(design=str(source))
    if not isinstance(source, RunFiles):
        return _join([read_table(source)], [], known)
    design = [_read_file(folder / source.design, source, folder, "Design")]
    outputs, errors = (
        [_read_file(path, source, folder, "Prediction") for path in find_paths(names, folder)]
        for names in (source.outputs, source.errors)
    )
    present = {name for table in (*design, *outputs) for name in table.names}
    for name in source.rename:
        if name not in present:
            raise InputError(
                f"there is no column {name!r} to rename",
                file=design[0].source,
                remedy=did_you_mean(name, present),
            )
    values, errors = (
        [_renamed(table, source.rename) for table in each] for each in (design + outputs, errors)
    )
    return _join(values, errors, known)


def _read_file(path: Path, files: RunFiles, folder: Path, jetscape_kind: str) -> Table:
    names = next((names for name, names in files.columns.items() if folder / name == path), None)
    file = open_file(path, names)
    if isinstance(file, HepDataTable):
        raise InputError("is a HEPData table of measurements, not a table of runs", file=path)
    if not isinstance(file, JetscapeFile):
        with located(path):
            return from_grid(file, str(path), names)
    if file.require(jetscape_kind).kind == "Design":
        return file.table()
    return prediction_table(file, read_jetscape(file.referred("Data"), "Data"), files.names)


def _renamed(table: Table, rename: dict[str, str]) -> Table:
    """A column's errors follow it."""
    new = dict(rename)
    for owner, columns in errors_by_observable(table, rename).items():
        if owner in rename:
            new |= {column.name: rename[owner] + column.name[len(owner) :] for column in columns}
    names = [new.get(name, name) for name in table.names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"after renaming, two columns are named {repeated[0]!r}", file=table.source)
    return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))


def _join(value_tables: list[Table], error_tables: list[Table], known: Collection[str]) -> _Runs:
    design = value_tables[0]
    _refuse_summary_row(design)
    runs = _Runs(design, {}, {})
    for table in (design, *(_aligned(each, design) for each in value_tables[1:])):
        errors = errors_by_observable(table, known)
        taken = {column.name for columns in errors.values() for column in columns}
        runs.errors.update({owner: (table, columns) for owner, columns in errors.items()})
        for name in table.names:
            if name not in taken and runs.values.setdefault(name, table) is not table:
                _require_agreement(name, runs.values[name], table)
    for table in (_aligned(each, design) for each in error_tables):
        errors = errors_by_observable(table, known)
        taken = {column.name for columns in errors.values() for column in columns}
        for name in table.numeric_names:
            if name in design and np.array_equal(table.text(name), design.text(name)):
                continue
            if name not in taken and not is_bookkeeping(name):
                errors[name] = [ErrorColumn(name, "error", 0, False)]
        if not errors.keys() & runs.values.keys():
            raise InputError(
                "names none of the observables", file=table.source, remedy="Use the outputs' names."
            )
        if twice := errors.keys() & runs.errors.keys():
            raise InputError(f"the errors of {listing(sorted(twice))} are given twice", file=table.source)
        runs.errors.update({owner: (table, columns) for owner, columns in errors.items()})
    return runs


def _refuse_summary_row(table: Table) -> None:
    first = table.names[0]
    if len(table) > 1 and _SUMMARY.fullmatch(word := table.text(first)[-1]):
        raise table.fault(
            f"{word!r} looks like a summary, not a run", len(table) - 1, first, "Remove the row."
        )


def _aligned(table: Table, design: Table) -> Table:
    """With its rows in the design's order: by a run id that both have, or else as they stand."""
    shared = [name for name in design.names if IDENTIFIER.fullmatch(name) or name in ("", "index")]
    pairs = [
        (name, other)
        for name in sorted(shared, key=bool, reverse=True)
        if (other := table.find(name)) is not None
    ]
    if not pairs or (wanted := _ids(design, pairs[0][0])) == (found := _ids(table, pairs[0][1])):
        if len(table) != len(design):
            raise InputError(
                f"has {len(table)} runs, but {Path(design.source).name} has {len(design)}",
                file=table.source,
                remedy="Give both the same runs in the same order, or a column `run` that identifies them.",
            )
        return table
    for each, ids, (name, others) in (
        (design, wanted, (pairs[0][0], None)),
        (table, found, (pairs[0][1], set(wanted))),
    ):
        counts = Counter(ids)
        each.refuse(
            np.array([counts[key] > 1 for key in ids]), name, "this run id occurs twice", "Correct it."
        )
        if others is not None:
            strange = np.array([key not in others for key in ids])
            each.refuse(
                strange, name, f"this run is not in {Path(design.source).name}", "Correct or remove it."
            )
    row_of = {key: row for row, key in enumerate(found)}
    design.refuse(
        np.array([key not in row_of for key in wanted]),
        pairs[0][0],
        f"this run is not in {Path(table.source).name}",
        "Remove it, or add a row of nan there.",
    )
    return table.take([row_of[key] for key in wanted])


def _ids(table: Table, name: str) -> list[str]:
    """007, 7 and 7.0 are one id."""
    return [re.sub(r"^0*(\d+?)(?:\.0*)?$", r"\1", cell) for cell in table.text(name)]


def _require_agreement(name: str, first: Table, second: Table) -> None:
    if is_bookkeeping(name) or name not in first.numeric_names:
        return
    differs = ~np.isclose(first.numbers(name), second.numbers(name), rtol=1e-4, atol=0, equal_nan=True)
    second.refuse(
        differs,
        name,
        f"{Path(first.source).name} has this column too, with another value",
        "Put the runs in the same order, or give different quantities different names.",
    )
