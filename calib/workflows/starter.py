"""Writing a first study: a small example, or one that fits a user's run table."""

import json
import math
import os
import re
from collections.abc import Collection, Sequence
from importlib.resources import files
from itertools import takewhile
from pathlib import Path

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.files import write_text
from calib.core.runs import RunTable
from calib.emulation.design import Design
from calib.formats.measurements.reader import read_data
from calib.formats.runs.reader import as_run_table, numeric_columns, open_runs


def example_study(folder: Path) -> Path:
    example = {
        file.name: file for file in files("calib.study").joinpath("example").iterdir() if file.is_file()
    }
    _write_new(folder, {name: file.read_text(encoding="utf-8") for name, file in example.items()})
    return folder / "study.toml"


def study_for_runs(
    folder: Path, runs: Path, data: Path | None, test_runs: Path | None, parameters: Sequence[str]
) -> tuple[Path, Sequence[str]]:
    """Write a study, and return its path and parameters. It points to the user's files, which stay where they are."""
    opened = open_runs(runs, Path(), parameters)
    if not parameters:
        measured = read_data(data).observables if data else ()
        parameters = _design_columns(runs, numeric_columns(opened), measured, opened[0].errors)
    table = as_run_table(opened, parameters)

    def relative(path: Path) -> str:
        return _quoted(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix())

    lines = [
        f"name = {_quoted(folder.resolve().name)}",
        "seed = 1",
        "",
        "[parameters]  # the ranges that the runs cover",
    ]
    lines += [*(_entry(name, table) for name in parameters), "", "[model]", f"runs = {relative(runs)}"]
    lines += [f"test_runs = {relative(test_runs)}"] if test_runs else []
    lines += [
        "",
        "[data]",
        f"file = {relative(data)}" if data else 'file = "data.csv"  # observable, value, error',
    ]
    _write_new(folder, {"study.toml": "\n".join(lines) + "\n"})
    return folder / "study.toml", parameters


def _write_new(folder: Path, texts: dict[str, str]) -> None:
    for name in texts:
        if (folder / name).exists():
            raise InputError(
                "already exists", file=folder / name, remedy="Choose another folder; nothing was written."
            )
    for name, text in texts.items():
        write_text(folder / name, text)


def _design_columns(
    path: Path, columns: dict[str, Array], measured: Sequence[str], with_errors: Collection[str]
) -> list[str]:
    """The columns that are neither measured nor have errors. The numbers can only raise a doubt, and then it asks."""
    for name in measured:
        if name not in columns:
            raise InputError(
                f"has no column for the measurement {name!r}", file=path, remedy=did_you_mean(name, columns)
            )
    leading = list(takewhile(lambda name: name not in measured and name not in with_errors, columns))
    design = [columns[name] for name in leading]
    sound = 0 < len(leading) < len(columns) and np.isfinite(design).all()
    # An unmeasured observable may stand among the leading columns, and a parameter after them.
    later = [
        name
        for name in columns
        if name not in (*leading, *measured, *with_errors) and np.isfinite(columns[name]).all()
    ]
    if (
        not sound
        or any(_follows(design[number], design[:number]) for number in range(1, len(design)))
        or not all(_follows(columns[name], design) for name in later)
    ):
        raise InputError(
            f"it is not clear which of the columns {listing(columns, 20)} are the parameters",
            file=path,
            remedy="Name them all, as in --parameters K0,F",
        )
    return leading


def _follows(values: Array, earlier: Sequence[Array]) -> bool:
    """Whether a quadratic trend in the earlier columns explains far more than chance would."""
    from scipy import special, stats

    ranks = np.column_stack([stats.rankdata(column) / len(values) for column in (*earlier, values)])
    if np.ptp(values) == 0:
        return False
    trend = np.column_stack([np.ones(len(values)), ranks[:, :-1], ranks[:, :-1] ** 2])
    fitted, _, rank, _ = np.linalg.lstsq(trend, ranks[:, -1])
    explained = 1 - np.var(ranks[:, -1] - trend @ fitted) / np.var(ranks[:, -1])
    chance = special.betainc((len(values) - rank) / 2, (rank - 1) / 2, np.clip(1 - explained, 0, 1))
    return bool(explained > 0.4 and chance < 1e-4)


def _entry(name: str, table: RunTable) -> str:
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)
    low, high = float(table.points[name].min()), float(table.points[name].max())
    if low == high:
        return f"{key} = {{ value = {low!r} }}"
    reach = Design.of(table).reach[name]
    low, high = _roundest(low, reach[0], high - low), _roundest(high, reach[1], high - low)
    return f'{key} = {{ prior = "uniform", low = {low!r}, high = {high!r} }}'


def _roundest(edge: float, limit: float, span: float) -> float:
    """The number with the fewest digits from a design's edge to a little beyond, within its margin."""
    limit = float(np.clip(limit, edge - 0.03 * span, edge + 0.03 * span))
    first = -math.ceil(math.log10(span))
    rounded = (round(end, digits) for digits in range(first, first + 17) for end in (edge, limit))
    return next((number + 0.0 for number in rounded if min(edge, limit) <= number <= max(edge, limit)), edge)


def _quoted(text: str) -> str:
    """The text as a TOML string, which a JSON one also is."""
    return json.dumps(text, ensure_ascii=False)
