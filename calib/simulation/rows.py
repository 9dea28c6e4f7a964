"""Rows of a run table, and their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from calib.core.simulator import Estimate

Columns: TypeAlias = dict[str, list[float | str | None]]


@dataclass(frozen=True)
class RunRow:
    given: Mapping[str, float | str | None]
    """The bookkeeping columns and the parameters."""
    estimates: Mapping[str, Estimate]
    warnings: Mapping[str, str] = field(default_factory=dict)
    """What the simulator or reader has to say about the run, by kind."""


def warnings_of(rows: Sequence[RunRow]) -> list[str]:
    """One warning of each kind, in the words for the first run that has it."""
    kinds = dict.fromkeys(kind for row in rows for kind in row.warnings)
    return [
        f"{len(hit)} of {len(rows)} runs, such as run {hit[0].given['run']}: {hit[0].warnings[kind]}"
        for kind in kinds
        for hit in [[row for row in rows if kind in row.warnings]]
    ]


def columns_of(rows: Sequence[RunRow], observables: Sequence[str] | None = None) -> Columns:
    columns: Columns = {name: [row.given[name] for row in rows] for name in rows[0].given}
    for name in observables or dict.fromkeys(name for row in rows for name in row.estimates):
        estimates = [row.estimates.get(name) for row in rows]
        values: list[float | str | None] = [estimate.value if estimate else None for estimate in estimates]
        errors: list[float | str | None] = [estimate.error if estimate else None for estimate in estimates]
        # A program may echo its inputs. Anything else of the same name must not displace them.
        if columns.get(name) == values:
            continue
        column = f"{name}_output" if name in columns else name
        columns[column] = values
        if any(error is not None for error in errors):
            columns[f"{column}_error"] = errors
    return columns
