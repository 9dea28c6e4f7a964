"""Measured points as files give them, and the plain tables that hold them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing
from calib.formats.measurements.naming import Bin
from calib.formats.tables.cells import is_missing
from calib.formats.tables.columns import (
    ErrorColumn,
    errors_by_observable,
    errors_of_value,
    is_bookkeeping,
    nearest,
    rival_owners,
)
from calib.formats.tables.reader import TableSource, TextTable, notice, open_table
from calib.formats.tables.sources import MAX_POINTS, require_within
from calib.formats.tables.uncertainties import ErrorKeys, read_errors, total_error

HOLD_OUT = "hold_out"
"""The column that marks held-out points. It is kept with the further columns, as 1 or 0."""
_HELD = re.compile(r"h[oe]ld[ _-]?out", re.IGNORECASE)
_TRUTHS = {
    "true": 1.0,
    "yes": 1.0,
    "1": 1.0,
    "1.0": 1.0,
    "false": 0.0,
    "no": 0.0,
    "0": 0.0,
    "0.0": 0.0,
    "": 0.0,
}
PLAIN_COLUMNS = ("observable", "value", "error")
Limit = Literal["upper", "lower"]
_LIMITS: dict[str, Limit] = {"upper": "upper", "<": "upper", "lower": "lower", ">": "lower"}
_FLAGS = ("true", "false", "yes", "no", "t", "f", "y", "n")
_OPPOSITE: dict[Limit, Limit] = {"upper": "lower", "lower": "upper"}


@dataclass(frozen=True)
class Point:
    source: str
    place: str
    value: float
    shifts: Mapping[str, Array]
    """By error label: the signed change of the value under the upward and the downward variation."""
    written: tuple[str, ...]
    """The labels of its file's errors, before `labels` maps them."""
    limit: Limit | None
    unit: str
    fields: Mapping[str, str]
    """What a pattern for names can use, besides the bin."""
    name: str = ""
    label: str = ""
    group: str = ""
    bin: Bin = field(default_factory=Bin)
    kept: Mapping[str, float] = field(default_factory=dict)
    published: bool = False
    """Whether it is from a HEPData table, which its user is not expected to correct."""
    percentages: frozenset[str] = frozenset()
    """The labels of the errors that are written as percentages."""


def column_points(
    table: TextTable,
    name: str,
    columns: Sequence[ErrorColumn],
    limit: str | None,
    keys: ErrorKeys,
    notices: list[Check],
) -> list[Point]:
    """A point for each row of the column `name`, as yet unnamed."""
    require_within(len(table), MAX_POINTS, "measurements")
    errors, written = (
        read_errors(table, columns, (table, name), keys),
        tuple(column.label for column in columns),
    )
    for row, column in errors.negative:
        raise table.fault(
            "an error is negative", row, column, "Correct it. Only a correlated error has a sign."
        )
    notices += [notice("pass", table.source, message) for message in errors.assumed]
    sides = [cell.lower() for cell in table.text(limit)] if limit else [""] * len(table)
    strange = np.array([side not in _LIMITS and not is_missing(side) for side in sides])
    table.refuse(
        strange, limit or "", "a limit is upper or lower", "Leave the cell empty for a measured value."
    )
    unit, turned = "" if name in table.scales else table.unit_of(name), table.scales.get(name, 1) < 0
    limits = {word: _OPPOSITE[side] if turned else side for word, side in _LIMITS.items()}
    return [
        Point(
            table.source,
            table.labels[row],
            value,
            {label: shifts[:, row] for label, shifts in errors.shifts.items()},
            written,
            limits.get(sides[row]),
            unit,
            {"index": str(row + 1), "points": str(len(table))},
            percentages=frozenset(errors.percentages),
        )
        for row, value in enumerate(table.numbers(name).tolist())
    ]


def _is_long(table: TextTable) -> bool:
    """Whether it has a row a point, rather than a column a point."""
    return table.find("value") is not None or table.find("observable") is not None or len(table) > 1


def _name_column(table: TextTable) -> str | None:
    others = (name for name in (table.find("name"), "") if name in table and name not in table.numeric_names)
    return table.find("observable") or next(others, None)


def _x_of(table: TextTable) -> Array:
    if (name := table.find("x")) is None:
        return np.full(len(table), np.nan)
    table.refuse(np.isinf(x := table.numbers(name)), name, "x is infinite", "Correct it, or leave it empty.")
    return x


def _value_column(table: TextTable) -> str:
    if (found := table.find("value")) is None:
        raise InputError(
            "there is no column 'value'",
            file=table.source,
            remedy=f"{did_you_mean('value', table.names)} Measurements need the columns observable, value and "
            "error, or else one row of NAME and NAME_error columns. The keys `rename` and `transpose` lead there.",
        )
    return found


def _wide_columns(table: TextTable) -> dict[str, list[ErrorColumn]]:
    """Each observable of a one-row table, with the columns of its errors."""
    errors = errors_by_observable(table)
    taken = {column.name for columns in errors.values() for column in columns}
    for owner, columns in errors.items():
        if owner not in table:
            raise InputError(
                f"the column {columns[0].name!r} is the error of {owner!r}, which is not a column",
                file=table.source,
                remedy=did_you_mean(owner, [name for name in table.names if name not in taken]),
            )
    # An empty column passes for numeric.
    taken.update(
        f"{name}_limit"
        for name in table.names
        if f"{name}_limit" in table and is_missing(table.text(f"{name}_limit")[0])
    )
    numeric = {name for name in table.numeric_names if not is_bookkeeping(name)} | errors.keys()
    return {name: errors.get(name, []) for name in table.names if name in numeric and name not in taken}


def table_points(
    table: TextTable, keys: ErrorKeys, notices: list[Check], unnamed: bool = False
) -> list[Point]:
    points: list[Point] = []
    if _is_long(table):
        value, errors = _value_column(table), errors_of_value(table)
        own = {key: table.find(key) for key in ("group", "label", "unit", "x", "limit")} | {
            "name": _name_column(table)
        }
        if own["name"] is None and not unnamed:
            remedy = (
                f"{did_you_mean('observable', table.names)} The key `names` can name the points by their x."
            )
            raise InputError("there is no column 'observable'", file=table.source, remedy=remedy)
        texts = {key: ("",) * len(table) if name is None else table.text(name) for key, name in own.items()}
        x = _x_of(table)
        kept = {name: table.numbers(name) for name in keys.keep if name in table}
        if held := next(filter(_HELD.fullmatch, table.names), None):
            kept[HOLD_OUT] = _truths(table, held)
        for row, point in enumerate(column_points(table, value, errors, own["limit"], keys, notices)):
            name, group, label, unit = (texts[key][row] for key in ("name", "group", "label", "unit"))
            fields, unit = (
                {**point.fields, "name": name, "group": group},
                "" if value in table.scales else unit or point.unit,
            )
            point = replace(point, kept={key: column[row] for key, column in kept.items()})
            points.append(
                replace(point, name=name, group=group, label=label, unit=unit, bin=Bin(x[row]), fields=fields)
            )
        used = {value, held, *kept, *own.values(), *(column.name for column in errors)}
        _require_own_errors(table, errors, [name for name in table.names if name not in used], keys)
    else:
        wide, used = _wide_columns(table), set()
        require_within(len(wide), MAX_POINTS, "measurements")
        for name, errors in wide.items():
            limit = None if f"{name}_limit" in wide else table.find(f"{name}_limit")
            (point,) = column_points(table, name, errors, limit, keys, notices)
            points.append(replace(point, name=name, place=f"column {name!r}", fields={"name": name}))
            used |= {name, limit, *(column.name for column in errors)}
    notices += [*table.notices, *_unused(table, [name for name in table.names if name and name not in used])]
    return points


def _require_own_errors(
    table: TextTable, errors: Sequence[ErrorColumn], unused: Sequence[str], keys: ErrorKeys
) -> None:
    for error, rival in rival_owners(table, errors, unused).items():
        if (label := error.label) not in {
            *keys.labels,
            *keys.correlations,
            *keys.percent,
            *(keys.covariance_of or ()),
        }:
            raise InputError(
                f"the column {error.name!r} may be the error of {rival!r}, which is not used",
                file=table.source,
                remedy=f'If so, leave it out with labels = {{ "{label}" = "" }}. If it adds to the value\'s errors, '
                f'set labels = {{ "{label}" = "{label}" }}.',
            )


def _truths(table: TextTable, name: str) -> Array:
    truths = np.array([_TRUTHS.get(cell.lower(), np.nan) for cell in table.text(name)])
    table.refuse(np.isnan(truths), name, "this is neither true nor false", "Write true, false or nothing.")
    return truths


def unmeasured_points(table: TextTable, keep: Sequence[str]) -> list[Point]:
    """The rows of a table that names observables and says where they lie, without values."""
    if (named := _name_column(table)) is None:
        raise InputError(
            "there is no column 'observable'",
            file=table.source,
            remedy=did_you_mean("observable", table.names),
        )
    if table.find("value"):
        remedy = "Put measurements into the data file, and hold them out there."
        raise InputError(
            "has a column 'value', but lists what was not measured", file=table.source, remedy=remedy
        )
    texts = {key: table.text(name) for key in ("group", "label", "unit") if (name := table.find(key))}
    x = _x_of(table)
    kept = {name: table.finite([name])[:, 0] for name in keep}
    blank = Point(table.source, "", 0.0, {}, (), None, "", {})
    return [
        replace(
            blank,
            place=table.labels[row],
            name=name,
            bin=Bin(x[row]),
            kept={key: column[row] for key, column in kept.items()},
            **{key: cells[row] for key, cells in texts.items()},  # type: ignore[arg-type]
        )
        for row, name in enumerate(table.text(named))
    ]


def _unused(table: TextTable, names: Sequence[str]) -> list[Check]:
    harmless = True
    for name in names:
        if nearest(re.split("[ _]", name)[0], ["error"]) and not re.match("err(or)?[ _]", name, re.I):
            remedy = "If it holds errors, name it error or error_LABEL."
            raise InputError(f"the column {name!r} looks misspelt", file=table.source, remedy=remedy)
        if "limit" in name.lower() or not _LIMITS.keys().isdisjoint(map(str.lower, table.text(name))):
            remedy = "If it does, name it `limit`, with the cells upper, lower or empty. If not, remove it."
            raise InputError(f"the column {name!r} seems to mark limits", file=table.source, remedy=remedy)
        flags = all(cell.lower() in _FLAGS for cell in table.text(name) if cell)
        harmless &= is_bookkeeping(name) or not (flags or name in table.numeric_names)
    message, remedy = (
        f"these columns are not used: {listing(names, 20)}",
        "If one holds errors, name it error_LABEL. If one marks limits, give a column `limit` of upper and lower.",
    )
    return (
        [notice("pass" if harmless else "warn", table.source, message, remedy * (not harmless))]
        if names
        else []
    )


def wide_values(
    table: TextTable, wide: Mapping[str, Sequence[ErrorColumn]]
) -> dict[str, tuple[float, float]]:
    return {
        name: (table.numbers(name).item(), _total(table, name, errors).item())
        for name, errors in wide.items()
    }


def _total(table: TextTable, name: str, columns: Sequence[ErrorColumn]) -> Array:
    return (
        total_error(read_errors(table, columns, (table, name))) if columns else np.full(len(table), math.nan)
    )


def read_values(source: TableSource) -> dict[str, tuple[float, float]]:
    """One run's value and total error for each observable, from a long or a wide table. What is not given is NaN."""
    table = open_table(source)
    if not _is_long(table):
        return wide_values(table, _wide_columns(table))
    value, named, found = _value_column(table), _name_column(table), {}
    pairs = zip(
        table.numbers(value).tolist(), _total(table, value, errors_of_value(table)).tolist(), strict=True
    )
    column = "observable" if named is None else named
    for row, (name, pair) in enumerate(zip(table.text(column), pairs, strict=True)):
        if not name or name in found:
            raise table.fault(f"{name!r} is listed twice" if name else "the name is missing", row, column)
        found[name] = pair
    return found
