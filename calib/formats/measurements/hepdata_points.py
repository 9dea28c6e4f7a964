"""Choosing the variables of a HEPData table, and turning them into named points."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from calib.core.checks import Check
from calib.core.errors import InputError, did_you_mean, listing
from calib.formats.measurements.hepdata import HepDataTable, Variable
from calib.formats.measurements.naming import Bin
from calib.formats.measurements.points import Point, column_points
from calib.formats.measurements.selection import Selection
from calib.formats.tables.cells import says_percent
from calib.formats.tables.reader import notice, split_unit
from calib.formats.tables.sources import MAX_POINTS, require_within
from calib.formats.tables.uncertainties import ErrorKeys

MAX_VARIABLES = 1000
MAX_AXES = 20


def _describe(number: int, variable: Variable) -> str:
    qualifiers = "; ".join(f"{name} = {value}" for name, value in variable.qualifiers.items())
    return f"{number}: {variable.name}" + (f" ({qualifiers})" if qualifiers else "")


def _bare(title: str) -> str:
    return split_unit(title)[0] if title.endswith("]") and " [" in title else title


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
    choices = f"The variables are {listing((_describe(*pair) for pair in numbered.items()), 12)}."
    for name in (name for name in table.unplaced if {name, _bare(name)} & selection.qualifiers.keys()):
        raise InputError(
            f"HEPData's JSON does not say which variables have the qualifier {name!r}, as some lack it",
            remedy=f"Download the table as YAML, or choose by number with `variable`. {choices}",
        )
    fitting = {
        number: candidate
        for number, candidate in numbered.items()
        if _has_qualifiers(candidate, selection.qualifiers)
    }
    if not fitting:
        raise InputError(
            "no dependent variable has the wanted qualifiers" if numbered else "holds no table",
            remedy=choices * bool(numbered),
        )
    if selection.variable is None:
        return {number: candidate for number, candidate in fitting.items() if candidate.errors} or fitting
    wanted = selection.variable if isinstance(selection.variable, list) else [selection.variable]
    titles = {number: candidate.name for number, candidate in fitting.items()}
    return {
        (number := _choose(pattern, titles, "dependent variable", choices)): fitting[number]
        for pattern in wanted
    }


def _bins(variable: Variable, axis: int | str | None) -> list[Bin]:
    titles = dict(enumerate(variable.axes, 1))
    if axis is None and not titles:
        return [Bin()] * len(variable.table)
    choices = f"The independent variables are {listing(titles.values())}."
    return variable.axes[
        titles[_choose(1 if axis is None else axis, titles, "independent variable", choices)]
    ]


def _group(number: int, table: HepDataTable) -> str:
    """The variable's name, with the qualifiers that tell it from its namesakes."""
    variable = table.variables[number - 1]
    namesakes = [candidate for candidate in table.variables if candidate.name == variable.name]
    telling = [
        value
        for name, value in variable.qualifiers.items()
        if any(namesake.qualifiers.get(name) != value for namesake in namesakes)
    ]
    if sum(namesake.qualifiers == variable.qualifiers for namesake in namesakes) > 1:
        telling.append(str(number))
    return "_".join([_bare(variable.name), *telling])


def _named(
    points: Sequence[Point], table: HepDataTable, number: int, axis: int | str | None
) -> Iterator[Point]:
    variable, group = table.variables[number - 1], _group(number, table)
    require_within(len(variable.axes), MAX_AXES, "independent variables")
    bins, unit = _bins(variable, axis), variable.name.removeprefix(_bare(variable.name))[2:-1]
    common = {_bare(name): value for name, value in variable.qualifiers.items()}
    common |= {"name": _bare(variable.name), "group": group, "variable": str(number), "file": table.path.stem}
    # Other axes are part of the name only where the chosen one leaves two points alike.
    distinct = len({cell.fields.get("bin") for cell in bins}) == len(bins)
    naming = [bins] if distinct else list(variable.axes.values())
    for row, point in enumerate(points):
        fields = {**common, **point.fields}
        for count, others in enumerate(variable.axes.values(), 1):
            fields |= {f"{name}{count}": text for name, text in others[row].fields.items()}
        parts = [axis[row].fields.get("bin") for axis in naming] or [fields["index"]]
        name = "_".join([group, *filter(None, parts)])
        yield replace(point, name=name, group=group, bin=bins[row], fields=fields, unit=unit, published=True)


def hepdata_points(
    table: HepDataTable, selection: Selection, keys: ErrorKeys, notices: list[Check]
) -> list[Point]:
    require_within(len(table.variables), MAX_VARIABLES, "dependent variables")
    source, chosen = str(table.path), choose_variables(table, selection)
    require_within(sum(len(variable.table) for variable in chosen.values()), MAX_POINTS, "measurements")
    if selection.variable is None and not selection.qualifiers and len(chosen) < len(table.variables):
        left = [variable.name for number, variable in enumerate(table.variables, 1) if number not in chosen]
        notices.append(notice("pass", source, f"variables without errors were left out: {listing(left)}"))
    points: list[Point] = []
    mapped = selection.mapped([variable.table for variable in chosen.values()])
    for (number, variable), cells in zip(chosen.items(), mapped, strict=True):
        for name, label, *_ in variable.errors:
            if says_percent(label) and label not in keys.percent and "%" not in "".join(cells.text(name)):
                message = f"the errors labelled {label!r} are plain numbers, and so were read as absolute"
                notices.append(
                    notice("warn", source, message, f"If they are percentages, set percent = [{label!r}].")
                )
        found = column_points(cells, "value", variable.errors, "limit", keys, notices)
        named = _named(found, table, number, selection.axis)
        points += [replace(point, unit="") for point in named] if "value" in selection.scale else named
    return points
