"""Reading a table of simulator runs."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError, collected, did_you_mean, listing, raise_together
from calib.core.runs import RunTable
from calib.formats.runs.files import BatchTables, RunColumns, RunFiles, batch_files, read_batch
from calib.formats.tables.columns import nearest
from calib.formats.tables.jetscape import DESIGN_POINT
from calib.formats.tables.reader import TableSource, notice
from calib.formats.tables.uncertainties import read_errors, total_error

Batches: TypeAlias = "TableSource | RunFiles | Sequence[TableSource | RunFiles]"
_LIKE_AN_ERROR = re.compile(
    r"(.+?)[ _](?:stat|syst?|sd|std|sigma|(?:stat|sys|tot|mc|rel|abs|std|percent|pct)[a-z]*[ _](?:err|unc).*)",
    re.I,
)


def read_runs(
    source: Batches,
    parameters: Sequence[str],
    observables: Sequence[str] | None = None,
    folder: str | Path = ".",
) -> RunTable:
    """Read a table of simulator runs.

    Args:
        source: A path relative to `folder`, a DataFrame, a mapping of arrays, `RunFiles`, or a list of batches.
        parameters: The columns that are inputs.
        observables: By default, all numeric columns that are not parameters, errors or bookkeeping.
        folder: Where relative paths start.

    Returns:
        The runs' inputs, outputs and errors, with notices of what was left out or assumed.
    """
    return as_run_table(
        open_runs(source, Path(folder), {*parameters, *(observables or ())}), parameters, observables
    )


def _batches(source: Batches) -> "list[TableSource | RunFiles]":
    return list(source) if isinstance(source, Sequence) and not isinstance(source, str) else [source]


def run_files(source: Batches, folder: str | Path = ".") -> list[Path]:
    """Every file that `read_runs` reads."""
    return list(
        dict.fromkeys(path for batch in _batches(source) for path in batch_files(batch, Path(folder)))
    )


def read_batches(source: Batches, folder: Path) -> list[BatchTables]:
    return [read_batch(batch, folder) for batch in _batches(source)]


def open_runs(source: Batches, folder: Path, known: Collection[str]) -> list[RunColumns]:
    return join_batches(read_batches(source, folder), known)


def join_batches(tables: Sequence[BatchTables], known: Collection[str]) -> list[RunColumns]:
    """The columns of each batch, which must be the same in all."""
    if not (batches := [batch.joined(known) for batch in tables]):
        raise InputError("the list of run tables is empty")
    for batch in batches[1:]:
        first, own = (
            {f"{name} [{runs.values[name].unit_of(name)}]".removesuffix(" []") for name in runs.numeric_names}
            | {f"{name}_error" for name in runs.errors}
            | runs.values.keys() & set(known)
            for runs in (batches[0], batch)
        )
        if first != own:
            cause = f"its columns differ from those of {batches[0].design.source} in {listing(sorted(first ^ own))}"
            remedy = "Give every batch the same columns and units; nan marks what is missing."
            raise InputError(cause, file=batch.design.source, remedy=remedy)
    return batches


def numeric_columns(batches: Sequence[RunColumns], known: Collection[str] = ()) -> dict[str, Array]:
    """The columns of parameters and observables alike, for a caller that does not yet know which is which.

    A column that is `known` to be one of them counts even if it is named like bookkeeping.
    """
    wanted = {*batches[0].numeric_names, *known}
    names = [
        name for name in batches[0].values if name in wanted and all(name in runs.values for runs in batches)
    ]
    return {name: np.concatenate([runs.values[name].numbers(name) for runs in batches]) for name in names}


def as_run_table(
    batches: Sequence[RunColumns], parameters: Sequence[str], observables: Sequence[str] | None = None
) -> RunTable:
    if observables is None:
        observables = [name for name in batches[0].numeric_names if name not in parameters]
    tables = [_as_table(runs, parameters, observables) for runs in batches]
    if len(tables) == 1:
        return tables[0]
    for number, table in enumerate(tables):
        if any(table.fingerprint == earlier.fingerprint for earlier in tables[:number]):
            raise InputError(
                "holds the same runs as an earlier batch", file=table.source, remedy="List each once."
            )
    files = [Path(table.source).name for table in tables]
    files = files if len(set(files)) == len(files) else [table.source for table in tables]
    return replace(
        tables[0],
        inputs=np.vstack([table.inputs for table in tables]),
        outputs=np.vstack([table.outputs for table in tables]),
        errors=np.vstack(errors)
        if (errors := [table.errors for table in tables if table.errors is not None])
        else None,
        labels=tuple(
            f"{file}, {label}" for file, table in zip(files, tables, strict=True) for label in table.labels
        ),
        source=listing((table.source for table in tables), 2),
        notices=tuple(check for table in tables for check in table.notices),
    )


def _require_columns(runs: RunColumns, parameters: Sequence[str], observables: Sequence[str]) -> None:
    source = runs.design.source
    absent = [("parameter", name, parameters) for name in parameters if name not in runs.values]
    absent += [("observable", name, observables) for name in observables if name not in runs.values]
    problems = [
        InputError(
            f"there is no column for the {what} {name!r}",
            file=source,
            remedy=did_you_mean(name, _besides(runs.values, ["", *siblings]) or runs.values),
        )
        for what, name, siblings in absent[:20]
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
    exact = _besides(observables, [*runs.errors, *runs.strays])
    for name, owner in list(runs.strays.items())[:20]:
        if meant := nearest(owner, exact):
            cause = f"the column {name!r} is the error of {owner!r}, which is not a column"
            problems.append(
                InputError(cause, file=runs.values[name].source, remedy=f"Did you mean {meant!r}?")
            )
    raise_together(problems)


def _besides(names: Iterable[str], others: Iterable[str]) -> list[str]:
    left_out = set(others)
    return [name for name in names if name not in left_out]


def _as_table(runs: RunColumns, parameters: Sequence[str], observables: Sequence[str]) -> RunTable:
    _require_columns(runs, parameters, observables)
    inputs, source = np.empty((len(runs.design), len(parameters))), runs.design.source
    outputs, errors = np.full((2, len(runs.design), len(observables)), np.nan)
    problems, negative, messages = list[InputError](), [], []
    for column, name in enumerate((*parameters, *observables), -len(parameters)):
        with collected(problems):
            if column < 0:
                inputs[:, column] = runs.values[name].finite([name])[:, 0]
                continue
            outputs[:, column] = runs.values[name].numbers(name)
            if name in runs.errors:
                found = read_errors(*runs.errors[name], (runs.values[name], name))
                errors[:, column] = total_error(found)
                negative += [f"{header!r} at {runs.design.labels[row]}" for row, header in found.negative]
                messages += found.assumed
    raise_together(problems[:10])
    outputs[np.isinf(outputs)] = np.nan
    numbers = _besides(runs.numeric_names, runs.strays)
    if unused := _besides(runs.values, ["", DESIGN_POINT, *parameters, *observables, *numbers]):
        messages.append(f"columns that are not observables: {listing(unused, 20)}")
    notices = [*runs.notices, *(notice("pass", source, message) for message in dict.fromkeys(messages))]
    exact = set(observables) - runs.errors.keys()
    if unread := [
        name
        for name in _besides(runs.values, [*parameters, *_besides(observables, runs.strays)])
        if (match := _LIKE_AN_ERROR.fullmatch(name))
        and match[1] in (observables if name in runs.strays else exact)
    ]:
        remedy = "If they are, name them as in NAME_error or NAME_error_stat."
        notices.append(
            notice("warn", source, f"these columns were not read as errors: {listing(unread)}", remedy)
        )
    if negative:
        notices.append(
            notice("warn", source, f"negative errors were taken by their size: {listing(negative)}")
        )
    stated = errors if any(name in runs.errors for name in observables) else None
    named = tuple(replace(check, name="run table") for check in notices)
    return RunTable(
        tuple(parameters), tuple(observables), inputs, outputs, stated, runs.design.labels, source, named
    )
