"""HEPData tables, from YAML, JSON or the CSV export."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calib.core.errors import InputError, did_you_mean, located
from calib.formats.measurements.naming import Bin, numbered
from calib.formats.tables import documents
from calib.formats.tables.cells import is_missing, is_number, parse_number
from calib.formats.tables.columns import ErrorColumn
from calib.formats.tables.delimited import split_text
from calib.formats.tables.layout import Row
from calib.formats.tables.reader import TextTable
from calib.formats.tables.sources import MAX_CELLS, require_within

_KINDS: dict[type, str] = {list: "a list", dict: "a mapping", str: "a number or text"}
_METADATA = re.compile(r"(?:table_doi|name|description|data_file|keyword [^,]*):")
_SIDES = (("+", 1), ("-", -1))
_YAML_NUMBERS = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "", "~": ""}


_Entry = tuple[int, str, Sequence[tuple[str, str, str]]]
"""A line or point number, the value, and each error's label with its upward and downward shift."""


@dataclass(frozen=True)
class Variable:
    name: str
    qualifiers: dict[str, str]
    axes: dict[str, list[Bin]]
    table: TextTable
    """The columns `value`, `limit` and those of the `errors`."""
    errors: list[ErrorColumn]


@dataclass(frozen=True)
class HepDataTable:
    path: Path
    variables: list[Variable]
    unplaced: frozenset[str] = frozenset()
    """The qualifiers for which the site's JSON does not say which variables have them."""


def _number(text: str) -> float:
    return parse_number(_YAML_NUMBERS.get(text.lower(), text))


def _bin(value: str, low: str = "", high: str = "") -> Bin:
    start, end = sorted((_number(low), _number(high)))
    if is_missing(low) != is_missing(high):
        raise InputError("a bin needs both a low and a high edge")
    if not is_missing(value):
        x = _number(value) if is_number(value) and "%" not in value else math.nan
        return Bin(x, start, end, text=value if math.isnan(x) else "")
    middle = start / 2 + end / 2
    return Bin(middle if math.isfinite(middle) else math.nan, start, end)


def _as_table(path: Path, unit: str, entries: Sequence[_Entry]) -> tuple[TextTable, list[ErrorColumn]]:
    """A variable's table and error columns. A value in words is missing; <0.5 with an error is a limit."""
    columns, errors = {"value": [""] * len(entries), "limit": [""] * len(entries)}, []
    for row, (_, text, shifts) in enumerate(entries):
        for label, (_, *sides) in zip(
            numbered([label or "error" for label, *_ in shifts]), shifts, strict=True
        ):
            for name, cell in zip((f"{label} +", f"{label} -"), sides, strict=True):
                if is_missing(cell) or not cell.strip("-+0.%"):
                    continue
                if name not in columns:
                    require_within(len(columns) * len(entries), MAX_CELLS, "cells")
                    columns |= {f"{label} {mark}": ["0"] * len(entries) for mark in "+-"}
                    errors += [
                        ErrorColumn(f"{label} {mark}", label, sign, signed=True) for mark, sign in _SIDES
                    ]
                columns[name][row] = _YAML_NUMBERS.get(cell, cell)
                if text.startswith(("<", ">")):
                    columns["limit"][row], text = text[0], text[1:].lstrip("= ")
        columns["value"][row] = text if is_number(text) and "%" not in text else ""
    cells = {name: tuple(column) for name, column in columns.items()}
    return TextTable(cells, [entry[0] for entry in entries], str(path), unit), errors


def _get(node: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(node, dict):
        raise InputError(f"a mapping with the key {key!r} is needed here")
    if node.get(key) in (None, "", "null") and default is not None:
        return default
    if key not in node:
        raise InputError(f"the key {key!r} is missing", remedy=did_you_mean(key, node))
    if not isinstance(node[key], kind):
        raise InputError(f"{key!r} must be {_KINDS[kind]}")
    return node[key].strip() if kind is str else node[key]


def _title(variable: Any) -> str:
    header = _get(variable, "header", dict)
    name, units = _get(header, "name", str), _get(header, "units", str, "")
    return f"{name} [{units}]" if units else str(name)


def read_document(path: Path) -> HepDataTable:
    document = documents.read_document(path)
    unplaced = frozenset[str]()
    if isinstance(document, dict) and "headers" in document:
        document, unplaced = _from_website(document)
    if not isinstance(document, dict) or "dependent_variables" not in document:
        raise InputError(
            "is not a HEPData table: it has no `dependent_variables`",
            remedy="Download one table in the YAML, JSON or CSV format.",
        )
    titles, axes = [], []
    for number, axis in enumerate(_get(document, "independent_variables", list, []), 1):
        with located(path, f"independent variable {number}"):
            titles.append(_title(axis))
            values = _get(axis, "values", list)
            axes.append(
                [_bin(*(_get(entry, key, str, "") for key in ("value", "low", "high"))) for entry in values]
            )
    by_title = dict(zip(numbered(titles), axes, strict=True))
    variables = enumerate(_get(document, "dependent_variables", list), 1)
    return HepDataTable(
        path, [_variable(path, f"variable {n}", variable, by_title) for n, variable in variables], unplaced
    )


def _from_website(document: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """The site's JSON as a YAML table, and its unplaced qualifiers. It lists rows, and merges equal neighbours."""
    unplaced = set()
    try:
        headers = [
            {"name": top["name"]}
            for top in document["headers"]
            for _ in range(min(int(top["colspan"]), 1000))
        ]
        count, rows = int(document["x_count"]), document["values"]
        axes: list[Any] = [
            {"header": top, "values": [row["x"][n] for row in rows]} for n, top in enumerate(headers[:count])
        ]
        variables: list[Any] = [{"header": top, "values": [], "qualifiers": []} for top in headers[count:]]
        for cell in (cell for row in rows for cell in row["y"]):
            variables[int(cell["group"])]["values"].append(
                {key: cell.get(key) for key in ("value", "errors")}
            )
        for cells in document.get("qualifiers", {}).values():
            starts = [int(cell["group"]) for cell in cells]
            for cell, start, end in zip(cells, starts, [*starts[1:], len(variables)], strict=False):
                # The site writes a number's unit after it.
                value, span = (
                    re.sub(r"^([-+.\deE]+) [A-Za-z$]\S*$", r"\1", cell["value"]),
                    int(cell["colspan"]),
                )
                # It also merges across variables that lack the qualifier, and then only the first place is known.
                if 1 < span < end - start:
                    unplaced.add(cell["type"])
                    span = 1
                for variable in variables[start:][:span]:
                    variable["qualifiers"].append({"name": cell["type"], "value": value})
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"is not a whole HEPData table ({error!r:.60})", remedy="Download it again."
        ) from error
    return {
        "independent_variables": [axis for axis in axes if axis["header"]["name"]],
        "dependent_variables": variables,
    }, frozenset(unplaced)


def _variable(path: Path, place: str, given: Any, axes: dict[str, list[Bin]]) -> Variable:
    with located(path, place):
        title, values = _title(given), _get(given, "values", list)
        qualifiers = {
            _get(qualifier, "name", str): _get(qualifier, "value", str, "")
            for qualifier in _get(given, "qualifiers", list, [])
        }
        for name, bins in axes.items():
            if len(bins) != len(values):
                raise InputError(f"there are {len(values)} values for the {len(bins)} bins of {name!r}")
    entries: list[_Entry] = []
    for number, entry in enumerate(values, 1):
        with located(path, f"{place}, point {number}"):
            errors = [_error(error) for error in _get(entry, "errors", list, [])]
            if unknown := entry.keys() - {"value", "errors"}:
                raise InputError(
                    f"unknown key {min(unknown)!r}", remedy=did_you_mean(min(unknown), ["value", "errors"])
                )
            entries.append((number, _get(entry, "value", str, ""), errors))
    return Variable(title, qualifiers, axes, *_as_table(path, f"{place}, point", entries))


def _error(given: Any) -> tuple[str, str, str]:
    label = _get(given, "label", str, "")
    if "asymerror" in given:
        sides = _get(given, "asymerror", dict)
        return label, _get(sides, "plus", str), _get(sides, "minus", str)
    size = _get(given, "symerror", str)
    if is_missing(size):
        return label, "", ""
    return label, size, size[1:] if size[0] in "-−" else f"-{size.removeprefix('+')}"


def is_export(lines: Sequence[str]) -> bool:
    return any(
        re.match(r'"?#: (?:table_doi|name|description|data_file|keyword )', line) for line in lines[:10]
    )


def read_export(path: Path, lines: Sequence[str]) -> HepDataTable:
    """The site's CSV: a block for each dependent variable, or one block with the variables side by side."""
    variables: list[Variable] = []
    for qualifiers, (header, *rows) in _blocks(lines):
        names = header.cells[: header.width]
        for row in rows:
            if len(row.cells) < len(names) or row.width > len(names):
                raise InputError(
                    f"there are {row.width} cells for {len(names)} columns",
                    place=f"line {row.line}",
                    remedy="Download the table again, or use its YAML form.",
                )
        variables += _block_variables(path, names, qualifiers, rows)
    return HepDataTable(path, variables)


def _blocks(lines: Sequence[str]) -> Iterator[tuple[list[list[str]], list[Row]]]:
    """The cells of a block's qualifier lines, and its rows from the header on."""
    # Some users put # before the header too, for numpy.loadtxt.
    grid = split_text([re.sub(r"^#+(?!:) *(?=.* \+[,;\t].* -)", "", line) for line in lines])
    remarks = {line: text[1:].strip() for line, text in grid.comments if text.startswith(":")}
    blocks, end = list[list[Row]](), 0
    for row in grid.rows:
        apart = not blocks or row.line > blocks[-1][-1].line + 1
        if not blocks or (not row.numbers and (apart or row.cells[row.width - 1].endswith(" -"))):
            blocks.append([])
        blocks[-1].append(row)
    for rows in (rows for rows in blocks if len(rows) > 1 or rows[0].numbers):
        if rows[0].numbers == rows[0].width:
            raise InputError(
                "a block has no header", place=f"line {rows[0].line}", remedy="Restore it, without a #."
            )
        qualifiers, top = [], rows[0].line
        end = max([end, *(line for line in remarks if line < top and _METADATA.match(remarks[line]))])
        for line in (line for line in remarks if end < line < top):
            separator = grid.separator if grid.separator in remarks[line] else ","
            cells = next(csv.reader([remarks[line][:10_000]], delimiter=separator), None) or [""]
            # The export does not quote a qualifier, so its commas look like separators.
            while len(cells) > 2 and (cells[1].startswith(" ") or _is_open(cells[0])):
                cells[:2] = [f"{cells[0]},{cells[1]}"]
            qualifiers.append(cells)
        yield qualifiers, rows
        end = rows[-1].line


def _is_open(text: str) -> bool:
    return text.count("$") % 2 == 1 or sum(map(text.count, "{[(")) > sum(map(text.count, "}])"))


def _block_variables(
    path: Path, names: list[str], qualifiers: list[list[str]], rows: list[Row]
) -> list[Variable]:
    own = [n for n, name in enumerate(names) if not name.endswith((" LOW", " HIGH", " +", " -"))]
    if not own:
        raise InputError("a block has no dependent variable", remedy="Use the table's YAML form.")
    with_errors = [n for n in own if names[n + 1 : n + 2] and names[n + 1].endswith(" +")]
    first = with_errors[0] if with_errors else own[-1]
    # A qualifier's values stand above the dependent variables, which tells one without errors from an axis.
    for cells in qualifiers:
        first = min([first, *(n for n in own if 0 < n < len(cells) and cells[n] and len(cells) > first)])
    axes = {}
    for column in (n for n in own if n < first):
        edges = [
            n for n, name in enumerate(names) if name in (f"{names[column]} LOW", f"{names[column]} HIGH")
        ]
        with located(path, f"column {names[column]!r}"):
            axes[names[column]] = [_bin(*(row.cells[n] for n in [column, *edges[:2]])) for row in rows]
    dependent = [n for n in own if n >= first]
    variables = []
    for column, end in zip(dependent, [*dependent[1:], len(names)], strict=True):
        pairs = range(column + 1, end, 2)
        if any(names[n : n + 2] != [f"{names[n][:-2]} +", f"{names[n][:-2]} -"] for n in pairs):
            raise InputError(f"the errors of {names[column]!r} are not pairs of + and - columns")
        entries = [
            (row.line, row.cells[column], [(names[n][:-2], row.cells[n], row.cells[n + 1]) for n in pairs])
            for row in rows
        ]
        described = {}
        for cells in qualifiers:
            # Empty cells stand above the axes, between a qualifier's name and its value.
            gap = cells.index("", 1) if column > 1 and "" in cells[1:] else 1
            value = cells[gap - 1 :][column:end] if len(dependent) > 1 else cells[gap:]
            described[",".join(cells[:gap])] = ",".join(value).strip(", ")
        variables.append(Variable(names[column], described, axes, *_as_table(path, "line", entries)))
    return variables
