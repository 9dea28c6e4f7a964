"""The columns of runs, from one table or joined from a design, outputs and errors in separate files."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import Field

from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.formats.measurements.hepdata import HepDataTable
from calib.formats.measurements.points import PLAIN_COLUMNS, read_values
from calib.formats.tables.cells import is_missing, is_number
from calib.formats.tables.columns import ErrorColumn, errors_by_observable, is_bookkeeping
from calib.formats.tables.jetscape import DESIGN_POINT, JetscapeFile, prediction_table
from calib.formats.tables.reader import IDENTIFIER, TableSource, TextTable, notice, read_grid, read_table
from calib.formats.tables.recognise import BY_FILE, ColumnKeys, open_file, require_files
from calib.formats.tables.sources import files_on_disk, find_paths


class RunFiles(ColumnKeys):
    """Runs kept in several files, for `read_runs`. It also takes `transpose`, `columns`, `rename` and `scale`.

    Args:
        design: The file of the parameters' values.
        outputs: A path, a pattern with `*`, or a list.
        errors: The same for the outputs' errors.
        names: The pattern that names the points of JETSCAPE's Prediction files.
        partial: Whether some rows of the design have not run. Without run ids, those are its last.
    """

    design: str
    outputs: str | list[str] = Field(default_factory=list)
    errors: str | list[str] = Field(default_factory=list)
    names: str | None = None
    partial: bool = False


@dataclass(frozen=True)
class RunColumns:
    """Tables whose rows are the same runs in the same order."""

    design: TextTable
    notices: list[Check]
    values: dict[str, TextTable] = field(default_factory=dict)
    """The table that holds each column."""
    errors: dict[str, tuple[TextTable, list[ErrorColumn]]] = field(default_factory=dict)
    strays: dict[str, str] = field(default_factory=dict)
    """Columns that are named as errors, with the absent column that each would belong to."""

    @property
    def numeric_names(self) -> list[str]:
        numeric = {name for table in set(self.values.values()) for name in table.numeric_names}
        return [
            name
            for name in self.values
            if name in self.errors or (name in numeric and not is_bookkeeping(name))
        ]


def _as_files(source: "str | PathLike[str] | RunFiles", folder: Path) -> RunFiles:
    """Any source as `RunFiles`. A folder is MADAI's, as are outputs that each have their design beside them."""
    if not isinstance(source, RunFiles):
        if not (folder / source).is_dir():
            return RunFiles(design=str(source))
        runs = Path(source, "model_output" if (folder / source / "model_output").is_dir() else "", "run*")
        return RunFiles(design=str(runs / "parameters.dat"), outputs=str(runs / "results.dat"))
    design = Path(source.design)
    for place in (Path(name).parent for name in np.atleast_1d(source.outputs)):
        if (
            "*" in place.name
            and design.parent.match(str(place))
            and len(find_paths(str(place / design.name), folder)) > 1
        ):
            return source.model_copy(update={"design": str(place / design.name)})
    return source


def batch_files(source: "TableSource | RunFiles", folder: Path) -> list[Path]:
    if not isinstance(source, str | PathLike | RunFiles):
        return []
    files = _as_files(source, folder)
    others = find_paths(files.outputs, folder) + find_paths(files.errors, folder)
    data = [file.data_file() for file in map(open_file, others) if isinstance(file, JetscapeFile)]
    return files_on_disk([*find_paths(files.design, folder), *others, *filter(None, data)])


class BatchTables(NamedTuple):
    """The files of one batch of runs, as they were read."""

    values: list[TextTable]
    errors: list[TextTable]

    def joined(self, known: Collection[str]) -> RunColumns:
        """The batch's columns. One that is `known` as a parameter or observable is no error, whatever its name."""
        return _join(self.values, self.errors, known)


def read_batch(source: "TableSource | RunFiles", folder: Path) -> BatchTables:
    if not isinstance(source, str | PathLike | RunFiles):
        return BatchTables([read_table(source)], [])
    files = _as_files(source, folder)
    designs, outputs, errors = (
        find_paths(names, folder) for names in (files.design, files.outputs, files.errors)
    )
    require_files(files, BY_FILE, designs + outputs + errors)
    if "*" in str(Path(files.design).parent):
        depth = len(designs[0].parent.parts)
        parts = [
            [_from_folders(paths, files, depth)] if paths else [] for paths in (designs, outputs, errors)
        ]
    elif len(designs) > 1:
        raise InputError(
            "fits several files", file=folder / files.design, remedy="List the batches, as in runs = [...]."
        )
    else:
        # One pattern may fit JETSCAPE's files of values and of errors.
        errors += [
            path for path in outputs if re.match(r"Prediction_.*_errors\.", path.name) and path not in errors
        ]
        groups = designs, [path for path in outputs if path not in errors], errors
        parts = [[_read_file(path, files, designs[0]) for path in paths] for paths in groups]
        parts[2] = _paired(parts[1], parts[2], files)
    tables, count = files.mapped([table for part in parts for table in part]), len(parts[0] + parts[1])
    if files.partial and count > 1:
        tables[0] = _already_run(tables[0], tables[1:count])
    return BatchTables(tables[:count], tables[count:])


def _paired(outputs: list[TextTable], errors: list[TextTable], files: RunFiles) -> list[TextTable]:
    """JETSCAPE's errors under the names of the values that the study lists them with, where only file names differ."""
    listed = [str(name) for name in (*np.atleast_1d(files.outputs), *np.atleast_1d(files.errors))]
    if len(outputs) != len(errors) or (len(outputs) > 1 and "*" in "".join(listed)):
        return errors
    known, paired = {name for table in outputs for name in table.names}, []
    for values, table in zip(outputs, errors, strict=True):
        ours, theirs = ([name for name in each.names if name != DESIGN_POINT] for each in (table, values))
        if known.isdisjoint(ours) and len(ours) == len(theirs) and _one_lacks_bins(values, table):
            names = {DESIGN_POINT: DESIGN_POINT, **dict(zip(ours, theirs, strict=True))}
            table = replace(table, columns={names[name]: cells for name, cells in table.columns.items()})
        paired.append(table)
    return paired


def _one_lacks_bins(*tables: TextTable) -> bool:
    """Whether all are Prediction files, of which one has no Data file to name its rows."""
    opened = [open_file(Path(table.source)) for table in tables]
    predictions = [file for file in opened if isinstance(file, JetscapeFile)]
    return len(predictions) == len(tables) and any(file.data_file() is None for file in predictions)


def _already_run(design: TextTable, outputs: Sequence[TextTable]) -> TextTable:
    """The rows of the design that have outputs: by a run id, or else its first."""
    rows: set[int] = set()
    for table in outputs:
        if shared := _shared_id(table, design):
            given = set(_ids(table, shared[1]))
            rows.update(row for row, run in enumerate(_ids(design, shared[0])) if run in given)
        else:
            _require_no_gap(table)
            rows.update(range(min(len(table), len(design))))
    if len(rows) in (0, len(design)):
        return design
    message = f"{len(design) - len(rows)} of its {len(design)} rows have not run, and were left out"
    return replace(
        design.take(sorted(rows)), notices=(*design.notices, notice("pass", design.source, message))
    )


def _require_no_gap(table: TextTable) -> None:
    """Refuse what may have shifted the rows of a table that is matched by position, and whose length proves nothing."""
    remedy = "With partial = true that may shift the runs. Remove it, or give the files a column `run`."
    if all(is_missing(table.text(name)[0]) for name in table.names):
        raise InputError("this row has no numbers", file=table.source, place=table.labels[0], remedy=remedy)
    for row, (last, line) in enumerate(pairwise(table.lines), 1):
        if isinstance(last, int) and line != last + 1:
            raise InputError(
                "a row is left out before this one", file=table.source, place=table.labels[row], remedy=remedy
            )


def _read_file(path: Path, files: RunFiles, design: Path) -> TextTable:
    file = open_file(path, files.header(path))
    if isinstance(file, HepDataTable):
        raise InputError("is a HEPData table of measurements, not a table of runs", file=path)
    if not isinstance(file, JetscapeFile):
        return files.table(file, path).without_summaries()
    if path == design:
        return file.require("Design").identified(file.table())
    stated = file.referred("Design") if file.require("Prediction").keywords.get("Design") else design
    if stated.name != design.name and stated.is_file():
        raise InputError(
            f"was made for {stated.name}, not for {design.name}", file=path, remedy="Name that design."
        )
    return prediction_table(file, files.names)


def _from_folders(paths: Sequence[Path], files: RunFiles, depth: int) -> TextTable:
    """A row for each folder. Its files hold one run's table, or lines of a name, a value and perhaps an error."""
    rows: dict[Path, dict[str, float]] = {}
    source = str(paths[0].parent.parent / "*" / paths[0].name)
    for path in paths:
        with located(path):
            if not (grid := read_grid(path)).rows:  # the run has crashed
                continue
            row, last = rows.setdefault(Path(*path.parts[:depth]), {}), grid.rows[-1]
            table = files.table(grid, path, None if is_number(last.cells[0]) else PLAIN_COLUMNS[: last.width])
            for name, (value, error) in read_values(table).items():
                if name in row:
                    raise InputError(f"another file of this run also gives {name!r}", remedy="Keep one.")
                row |= {name: value} if np.isnan(error) else {name: value, f"{name}_error": error}
    names = dict.fromkeys(name for row in rows.values() for name in row)
    columns = {name: np.array([row.get(name, np.nan) for row in rows.values()]) for name in names}
    return TextTable(
        {DESIGN_POINT: tuple(map(str, rows)), **columns}, [run.name for run in rows], source, "folder"
    )


def _with_outputs(design: TextTable, outputs: Sequence[TextTable]) -> TextTable:
    """The design's runs that have some output. JETSCAPE's files and run folders may lack others."""
    ids, given = _ids(design, DESIGN_POINT), {run for table in outputs for run in _ids(table, DESIGN_POINT)}
    if given.isdisjoint(ids):
        raise InputError("none of its runs has outputs", file=design.source, remedy="Check the files.")
    if given == {str(int(run) + 1) for run in ids if run.isdecimal()}:
        remedy = (
            "List the predictions' numbers in it, in a line '# Design point indices (row index): 1 2 ...'."
        )
        raise InputError("numbers its runs one lower than the outputs do", file=design.source, remedy=remedy)
    if alone := [Path(run).name for run in sorted(given ^ set(ids))]:
        message = f"runs without outputs or without parameters were left out: {listing(alone)}"
        design = replace(design, notices=(*design.notices, notice("warn", design.source, message)))
    return design.take([row for row, run in enumerate(ids) if run in given])


def _join(value_tables: list[TextTable], error_tables: list[TextTable], known: Collection[str]) -> RunColumns:
    design, *outputs = value_tables
    if outputs and all(DESIGN_POINT in table for table in value_tables):
        design = _with_outputs(design, outputs)
    runs = RunColumns(
        design, [check for table in (design, *outputs, *error_tables) for check in table.notices]
    )
    present = {name for table in value_tables for name in table.names}
    outputs, error_tables = ([_aligned(table, design) for table in part] for part in (outputs, error_tables))
    for table in (design, *outputs):
        taken: set[str] = set()
        for owner, columns in errors_by_observable(table, known).items():
            if owner in present:
                _add_errors(runs, owner, table, columns)
                taken.update(column.name for column in columns)
            else:
                runs.strays.update({column.name: owner for column in columns})
        for name in table.names:
            if name not in taken and runs.values.setdefault(name, table) is not table:
                _require_agreement(name, runs.values[name], table)
    for pair in combinations((design, *outputs, *error_tables), 2):
        if not all(table is design or _shared_id(table, design) for table in pair):
            _require_same_order(*pair)
    for table in error_tables:
        _join_errors(runs, table, known)
    return runs


def _join_errors(runs: RunColumns, table: TextTable, known: Collection[str]) -> None:
    """Add a file of errors, in which a column may carry the bare name of its observable."""
    errors = errors_by_observable(table, known)
    taken = {column.name for columns in errors.values() for column in columns}
    for name in table.numeric_names:
        repeats = (
            name in runs.values
            and not table.percentages(name)[1].any()
            and np.array_equal(
                table.percentages(name)[0], runs.values[name].percentages(name)[0], equal_nan=True
            )
        )
        if not (name in taken or name in errors or repeats or is_bookkeeping(name)):
            errors[name] = [ErrorColumn(name)]
    if not errors:
        raise InputError(
            "holds no errors", file=table.source, remedy="Name its columns as the outputs are named."
        )
    for owner, columns in errors.items():
        if owner not in runs.values:
            raise InputError(
                f"the column {columns[0].name!r} belongs to none of the outputs",
                file=table.source,
                remedy=did_you_mean(owner, runs.values),
            )
        _add_errors(runs, owner, table, columns)


def _add_errors(runs: RunColumns, owner: str, table: TextTable, columns: list[ErrorColumn]) -> None:
    if owner in runs.errors:
        earlier = Path(runs.errors[owner][0].source).name
        raise InputError(
            f"{earlier} gives the errors of {owner!r} too", file=table.source, remedy="Keep one."
        )
    runs.errors[owner] = table, columns


def _shared_id(table: TextTable, design: TextTable) -> tuple[str, str] | None:
    names = [name for name in (*filter(IDENTIFIER.fullmatch, design.names), "index", "") if name in design]
    return next(((name, other) for name in names if (other := table.find(name)) is not None), None)


def _aligned(table: TextTable, design: TextTable) -> TextTable:
    """The table with its rows in the design's order: by a run id that both have, or else as they stand."""
    shared = _shared_id(table, design)
    if shared and (wanted := _ids(design, shared[0])) != (own := _ids(table, shared[1])):
        _require_partners(table, shared[1], design, set(wanted))
        _require_partners(design, shared[0], table, set(own), is_design=True)
        row_of = {run: row for row, run in enumerate(own)}
        return table.take([row_of.get(run, -1) for run in wanted])
    if len(table) != len(design):
        raise InputError(
            f"has {len(table)} runs, but {Path(design.source).name} has {len(design)}",
            file=table.source,
            remedy="Give both the same runs in the same order, or a column `run` that identifies them."
            + " If only the design's first rows have run, set partial = true." * (len(table) < len(design)),
        )
    first, second = (next(filter(IDENTIFIER.fullmatch, part.names), "") for part in (design, table))
    if (
        not shared
        and first not in ("", DESIGN_POINT)
        and second
        and _ids(design, first) != _ids(table, second)
    ):
        raise InputError(
            f"its column {second!r} differs from {first!r} in {Path(design.source).name}",
            file=table.source,
            remedy="If both identify the runs, give them one name. If not, remove one.",
        )
    return table


def _require_partners(
    table: TextTable, name: str, other: TextTable, partners: set[str], is_design: bool = False
) -> None:
    counts = Counter(ids := _ids(table, name))
    table.refuse(np.array([counts[run] > 1 for run in ids]), name, "this run id occurs twice", "Correct it.")
    alone = np.array([name != DESIGN_POINT and run not in partners for run in ids])
    remedy = "Remove it here, or add it there; nan marks a missing output."
    remedy += " If it has not run, set partial = true." * is_design
    table.refuse(alone, name, f"this run is not in {Path(other.source).name}", remedy)


def _ids(table: TextTable, name: str) -> list[str]:
    """A column's run ids, in which 007, 7 and 7.0 are one."""
    return [re.sub(r"^0*(\d+?)(?:\.0*)?$", r"\1", cell) for cell in table.text(name)]


def _require_same_order(first: TextTable, second: TextTable) -> None:
    """Refuse a shared column that shows the same runs in other rows. It may differ otherwise, as a date does."""
    for name in first.names:
        if (other := second.find(name)) is None:
            continue
        label = is_bookkeeping(name) or name not in first.numeric_names or other not in second.numeric_names
        ours, theirs = (
            _ids(table, key) if label else list(map(str, table.percentages(key)[0].tolist()))
            for table, key in ((first, name), (second, other))
        )
        known = set(ours)
        if sorted(ours) == sorted(theirs) or (label and len(known) == len(ours) == len(set(theirs))):
            second.refuse(
                np.array([own != cell and cell in known for own, cell in zip(ours, theirs, strict=True)]),
                other,
                f"{Path(first.source).name} has this in another row",
                "Put the runs in the same order. Or, if the design has this column and it identifies them, "
                f'join by it: rename = {{ "{other}" = "run_id" }}.',
            )


def _require_agreement(name: str, first: TextTable, second: TextTable) -> None:
    if is_bookkeeping(name) or name not in first.numeric_names:
        return
    differs = ~np.isclose(first.numbers(name), second.numbers(name), rtol=1e-4, atol=0, equal_nan=True)
    second.refuse(
        differs,
        name,
        f"{Path(first.source).name} has this column too, with another value",
        "Put the runs in the same order, or give different quantities different names, as in "
        f'columns = {{ "{Path(second.source).name}" = [...] }}.',
    )
