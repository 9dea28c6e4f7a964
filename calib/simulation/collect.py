"""A run table from outputs that already exist."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from calib.core.errors import InputError, listing
from calib.core.simulator import Estimate, OutputReader
from calib.formats.tables.columns import is_bookkeeping
from calib.formats.tables.reader import TextTable, read_table
from calib.formats.tables.sources import format_suffix, matching_paths
from calib.runtime.parallel import Workers
from calib.simulation.rows import Columns, RunRow, columns_of, warnings_of
from calib.simulation.simulators.building import output_reader, warner

_FILE_COLUMNS = ("file", "files", "filename", "path")
_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx"}
_NUMBER = re.compile(r"[-+]?\d+[.,]?\d*")
_Cells: TypeAlias = tuple[tuple[str, float | str], ...]


@dataclass(frozen=True)
class Collected:
    """What `collect` returns: the run table's `columns`, by name."""

    columns: Columns
    failures: tuple[str, ...]
    """Why each file that is missing from the table could not be used."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Output:
    name: str
    files: tuple[Path, ...]
    events: int | None


def collect(
    table: str | Path,
    *,
    folder: str | Path | None = None,
    reader: str | None = None,
    options: Mapping[str, Any] | None = None,
    workers: Workers | None = None,
) -> Collected:
    """Make a run table from outputs that already exist. Event files with the same parameters merge into one row.

    Args:
        table: A table with a column `file`, and one for each parameter.
        folder: Where the files are, if not beside the table.
        reader: "table", or a registered reader of event files. By default the endings choose "table" or "flow".
        options: The reader's options.
        workers: Where the files are read; by default on every core.

    Returns:
        The table's columns, why any file was left out, and the reader's warnings.
    """
    index = read_table(table)
    outputs = _outputs(index, Path(table).parent if folder is None else Path(folder))
    points = _points(index)
    if reader is None:
        suffixes = {format_suffix(Path(output.name)) for output in outputs}
        reader = "table" if suffixes <= _TABLE_SUFFIXES else "flow"
    plain = reader == "table"
    if plain and options:
        raise InputError(
            f"result tables take no options, such as {listing(options)}", remedy="Leave them out."
        )

    # Result tables stay separate rows, as nothing says how they should be weighted.
    groups: dict[tuple[int, _Cells], list[_Output]] = {}
    for row, (output, point) in enumerate(zip(outputs, points, strict=True)):
        groups.setdefault((row if plain else 0, point), []).append(output)
    read = partial(_read, output_reader(None if plain else reader, options or {}))
    results = (workers or Workers()).map(read, groups.values(), "Reading")

    observables = dict.fromkeys(name for estimates, *_ in results for name in estimates)
    rows, failures = [], []
    for number, (((_, point), group), (estimates, warnings, causes)) in enumerate(
        zip(groups.items(), results, strict=True), 1
    ):
        failures += causes
        if estimates and (absent := [name for name in observables if name not in estimates]):
            failures.append(f"{group[0].name}: the output is short: it lacks {listing(absent)}")
        elif estimates:
            rows.append(RunRow({"run": number, **dict(point)}, estimates, warnings))
    if not rows:
        remedy = "" if plain else "If they are result tables, add --reader table."
        raise InputError(
            f"none of its files could be used. The first: {failures[0]}", file=table, remedy=remedy
        )
    return Collected(columns_of(rows), tuple(failures), tuple(warnings_of(rows)))


def _points(index: TextTable) -> list[_Cells]:
    """Each row's parameters. A column of text is kept too, since "soft" and "hard" must not be merged."""
    names = [name for name in index.names if not is_bookkeeping(name) and name.lower() not in _FILE_COLUMNS]
    if not names or not len(index):
        raise InputError("holds no parameter values", file=index.source, remedy="Add a column for each.")
    columns: list[Sequence[float | str]] = []
    for name in names:
        # One mistyped cell must be reported, and not turn a parameter into a label.
        numeric = name in index.numeric_names or any(map(_NUMBER.fullmatch, index.text(name)))
        columns.append(index.finite([name])[:, 0].tolist() if numeric else index.text(name))
    return [tuple(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _outputs(index: TextTable, folder: Path) -> list[_Output]:
    column = next(filter(None, map(index.find, _FILE_COLUMNS)), None)
    if column is None:
        raise InputError(
            f"has no column 'file', only {listing(index.names)}",
            file=index.source,
            remedy="Add one that names each row's output.",
        )
    counts = (
        index.finite([events])[:, 0].tolist() if (events := index.find("events")) else [None] * len(index)
    )
    outputs = []
    seen: dict[Path, str] = {}
    for label, name, count in zip(index.labels, index.text(column), counts, strict=True):
        files = tuple(filter(Path.is_file, matching_paths(name, folder.absolute())))
        for file in files:
            if seen.setdefault(file.resolve(), label) != label:
                cause = f"{file.name} is also on {seen[file.resolve()]}"
                raise InputError(cause, file=index.source, place=label, remedy="List each file once.")
        outputs.append(_Output(name, files, None if count is None else round(count)))
    return outputs


def _read(
    reader: OutputReader, outputs: Sequence[_Output]
) -> tuple[Mapping[str, Estimate], Mapping[str, str], list[str]]:
    """One row's observables and warnings, and why any of its files could not be used."""
    records, causes = [], []
    for output in outputs:
        try:
            if not output.files:
                raise InputError("there is no such file")
            records.append(reader.read(output.files, output.events))
        except InputError as error:
            causes.append(str(error) if error.file else f"{output.name}: {error}")
    try:
        return (reader.combine(records), warner(reader)(records), causes) if records else ({}, {}, causes)
    except InputError as error:
        return {}, {}, [*causes, f"{listing(output.name for output in outputs)}: {error}"]
