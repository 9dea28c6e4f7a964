"""The points of one file of measurements, chosen and named as a study asks."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from calib.core.checks import Check, Status
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.core.settings import Settings
from calib.formats import jetscape
from calib.formats.columns import PERCENT, error_of_value, is_bookkeeping
from calib.formats.hepdata import HepDataTable, Variable
from calib.formats.measurements import (
    Point,
    error_columns,
    is_long,
    long_points,
    name_column,
    row_shifts,
    wide_points,
)
from calib.formats.naming import Bin, fill
from calib.formats.recognise import open_file
from calib.formats.sources import MAX_POINTS, require_within
from calib.formats.tables import Table, from_grid


class Selection(Settings):
    """Which points to take from a file, and what to call them."""

    variable: int | str | list[int | str] | None = None
    """HEPData: dependent variables by name or by number from 1. The default is all that have errors."""
    qualifiers: dict[str, str | float] = {}
    """HEPData: only variables with these qualifiers."""
    axis: int | str | None = None
    """HEPData: the independent variable that gives the bins. The default is the first."""
    names: str | dict[str, float | str | tuple[float, float]] | None = None
    """A pattern such as "v2_{low}to{high}", or each wanted observable's x or bin edges."""
    group: str | None = None
    """A pattern for the points' group."""


@dataclass(frozen=True)
class Points:
    points: list[Point]
    notices: list[Check] = field(default_factory=list)
    published: bool = False
    """Whether it is a HEPData table, which its user is not expected to edit."""


def notice(status: Status, source: str, message: str, remedy: str = "") -> Check:
    return Check("data file", status, f"{Path(source).name}: {message}.", remedy)


def read_points(path: Path, selection: Selection, percent: Sequence[str]) -> Points:
    file = open_file(path)
    with located(path):
        if isinstance(file, HepDataTable):
            return _named(_hepdata_points(file, selection, percent), selection)
        if selection.variable is not None or selection.qualifiers or selection.axis is not None:
            raise InputError(
                "`variable`, `qualifiers` and `axis` are for HEPData tables, and this is not one"
            )
        if isinstance(file, jetscape.JetscapeFile):
            return _named(_jetscape_points(file.require("Data")), selection)
        return table_points(from_grid(file, str(path)), selection)


def table_points(table: Table, selection: Selection) -> Points:
    if not is_long(table):
        return _named(Points(wide_points(table)), selection)
    points = long_points(table)
    if name_column(table) is None and selection.names is None:
        raise InputError(
            "there is no column 'observable'",
            file=table.source,
            remedy=did_you_mean("observable", table.names),
        )
    used = {name_column(table), *map(table.find, ("value", "group", "x"))}
    unused = [
        name
        for name in table.numeric_names
        if not (name in used or is_bookkeeping(name) or error_of_value(name))
    ]
    for name in unused:
        if did_you_mean(re.split("[ _]", name)[0], ["error"]).startswith("Did you mean") and name[0] in "eE":
            raise InputError(
                f"the column {name!r} looks like a misspelt error",
                file=table.source,
                remedy="Name it error or error_LABEL.",
            )
    remedy = "If one of them is an error, name it error_LABEL."
    notices = [notice("warn", table.source, f"these columns are not used: {listing(unused)}", remedy)]
    return _named(Points(points, notices if unused else []), selection)


def _jetscape_points(file: jetscape.JetscapeFile) -> Points:
    table = file.table()
    require_within(len(table), MAX_POINTS, "measurements")
    # Every column besides the bin and the value is an error, whatever its label.
    labelled = {name if name in ("x", "xmin", "xmax", "y") else f"error_{name}": name for name in table.names}
    table = replace(table, columns={new: table.columns[old] for new, old in labelled.items()})
    values = table.numbers("y")
    shifts = row_shifts(table, error_columns(table), values)
    points = []
    for row, each in enumerate(file.bins()):
        fields = file.fields() | {"index": str(row + 1), "points": str(len(table))}
        name = fill(jetscape.DEFAULT_NAMES, fields | each.fields)
        points.append(
            Point(
                table.source,
                table.labels[row],
                float(values[row]),
                shifts[row],
                name,
                fields["group"],
                each,
                fields,
            )
        )
    return Points(points)


def _describe(number: int, variable: Variable) -> str:
    qualifiers = "; ".join(f"{name} = {value}" for name, value in variable.qualifiers.items())
    return f"{number}: {variable.name}" + (f" ({qualifiers})" if qualifiers else "")


def _bare(title: str) -> str:
    return re.sub(r" \[[^\[\]]*\]$", "", title)


def _choose(wanted: int | str, titles: Mapping[int, str], what: str, choices: str) -> int:
    found = [number for number, title in titles.items() if wanted in (number, title, _bare(title))]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(
            f"{len(found)} {what}s are named {wanted!r}",
            remedy=f"Choose by number or by `qualifiers`. {choices}",
        )
    hint = did_you_mean(wanted, titles.values()) if isinstance(wanted, str) else ""
    raise InputError(f"there is no {what} {wanted!r}", remedy=hint if hint.startswith("Did") else choices)


def _has_qualifiers(variable: Variable, wanted: Mapping[str, str | float]) -> bool:
    own = {_bare(name): value for name, value in variable.qualifiers.items()} | variable.qualifiers
    return all(
        own.get(name) in ({value} if isinstance(value, str) else {f"{value:.15g}", repr(value)})
        for name, value in wanted.items()
    )


def choose_variables(table: HepDataTable, selection: Selection) -> dict[int, Variable]:
    numbered = dict(enumerate(table.variables, 1))
    choices = f"The variables are {listing((_describe(*each) for each in numbered.items()), 12)}."
    fitting = {
        number: each for number, each in numbered.items() if _has_qualifiers(each, selection.qualifiers)
    }
    if not fitting:
        raise InputError(
            "no dependent variable has the wanted qualifiers" if numbered else "holds no table",
            remedy=choices * bool(numbered),
        )
    if selection.variable is None:
        measured = {
            number: each for number, each in fitting.items() if any(entry.shifts for entry in each.entries)
        }
        return measured or fitting
    wanted = selection.variable if isinstance(selection.variable, list) else [selection.variable]
    titles = {number: each.name for number, each in fitting.items()}
    return {
        (number := _choose(each, titles, "dependent variable", choices)): fitting[number] for each in wanted
    }


def _bins(variable: Variable, axis: int | str | None) -> list[Bin]:
    titles = dict(enumerate(variable.axes, 1))
    if axis is None and not titles:
        return [Bin()] * len(variable.entries)
    choices = f"The independent variables are {listing(titles.values())}."
    return variable.axes[titles[_choose(axis or 1, titles, "independent variable", choices)]]


def _group(number: int, table: HepDataTable) -> str:
    """The variable's name, with the qualifiers that tell it from its namesakes."""
    variable = table.variables[number - 1]
    namesakes = [each for each in table.variables if each.name == variable.name]
    telling = [
        value
        for name, value in variable.qualifiers.items()
        if any(each.qualifiers.get(name) != value for each in namesakes)
    ]
    if sum(each.qualifiers == variable.qualifiers for each in namesakes) > 1:
        telling.append(str(number))
    return "_".join([_bare(variable.name), *telling])


def _hepdata_points(table: HepDataTable, selection: Selection, percent: Sequence[str]) -> Points:
    source, chosen = str(table.path), choose_variables(table, selection)
    require_within(sum(len(each.entries) for each in chosen.values()), MAX_POINTS, "measurements")
    points, doubtful = [], set()
    for number, variable in chosen.items():
        group, bins = _group(number, table), _bins(variable, selection.axis)
        common = {_bare(name): value for name, value in variable.qualifiers.items()}
        common |= {
            "name": _bare(variable.name),
            "group": group,
            "variable": str(number),
            "file": table.path.stem,
        }
        for row, (entry, each) in enumerate(zip(variable.entries, bins, strict=True)):
            fields = common | {"index": str(row + 1)}
            for axis, others in enumerate(variable.axes.values(), 1):
                fields |= {f"{name}{axis}": text for name, text in others[row].fields.items()}
            # A second axis is part of the name only where the first leaves two points alike.
            parts = (
                [each]
                if len(set(map(repr, bins))) == len(bins)
                else [axis[row] for axis in variable.axes.values()]
            )
            name = "_".join([group, *(part.fields["bin"] for part in parts if "bin" in part.fields)])
            plain = entry.shifts.keys() - entry.relative
            doubtful |= {label for label in plain if PERCENT.search(label) and label not in percent}
            shifts = {
                label: (up * scale, down * scale)
                for label, (up, down) in entry.shifts.items()
                for scale in [abs(entry.value) / 100 if label in plain and label in percent else 1.0]
            }
            points.append(Point(source, entry.place, entry.value, shifts, name, group, each, fields))
    notices = [
        notice(
            "warn",
            source,
            f"the errors labelled {label!r} are plain numbers, and so were read as absolute",
            f'If they are percentages, set percent = ["{label}"].',
        )
        for label in sorted(doubtful)
    ]
    if selection.variable is None and not selection.qualifiers and len(chosen) < len(table.variables):
        left = [each.name for number, each in enumerate(table.variables, 1) if number not in chosen]
        notices.append(notice("pass", source, f"variables without errors were left out: {listing(left)}"))
    return Points(points, notices, published=True)


def _named(found: Points, selection: Selection) -> Points:
    points = found.points
    if isinstance(selection.names, dict):
        points = [replace(_at(points, name, wanted), name=name) for name, wanted in selection.names.items()]
    elif selection.names is not None:
        points = [
            replace(each, name=fill(selection.names, {**each.fields, **each.bin.fields})) for each in points
        ]
    if selection.group is not None:
        points = [
            replace(each, group=fill(selection.group, {**each.fields, **each.bin.fields})) for each in points
        ]
    return replace(found, points=points)


def _at(points: Sequence[Point], name: str, wanted: float | str | tuple[float, float]) -> Point:
    found = [point for point in points if point.bin.matches(wanted)]
    if len(found) > 1:
        raise InputError(
            f"{len(found)} points lie at {wanted}, where {name!r} is wanted", remedy="Choose one `variable`."
        )
    if not found:
        bins = [
            [each.low, each.high] if not math.isnan(each.low) else each.text or each.x
            for each in (point.bin for point in points)
        ]
        raise InputError(
            f"no point lies at {wanted}, where {name!r} is wanted",
            remedy=f"The bins are {listing(bins, 12)}.",
        )
    return found[0]
