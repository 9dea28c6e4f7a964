"""Finding the header and the rows of a table among titles, comments and empty lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from calib.core.errors import InputError, listing
from calib.formats.tables.cells import (
    LEVEL,
    is_missing,
    is_number,
    is_numeric,
    says_percent,
    sigmas_at,
    unguarded,
)
from calib.formats.tables.sources import MAX_CELLS, MAX_COLUMNS, MAX_NAME, require_within

_SAMPLE_ROWS = 60
# Spreadsheets' error values and ROOT's symbols, as in #pi^{+}, begin with # too.
_SYMBOL = "(?i:pi|eta|phi|rho|omega|lambda|sigma|xi|delta|mu|nu|tau|gamma|alpha|beta|psi|upsilon|chi|bar)"
_COMMENT = re.compile(
    r'\s*(?:"# |#(?!N/A|NV\b|NAME\?|[A-Z/0]+!|#+(?:[,;\t]|\s+[-\d])'
    rf"|{_SYMBOL}(?:[_^]?\{{|[-+0]?(?:[/^][^\s,;]+)?[,;\t] *[-.\d])))"
)
_UNIT = re.compile(r"\[.*\]|\(.*\)|(?:in )?%|per ?cent")
_ERRORS = r"\b(?:errors?|err|uncertaint\w+|unc)\b"
_SHARE = r"(?:%|\bper ?cent(?:ages?|ual)?\b)"
_IN_PERCENT = re.compile(
    rf"{_ERRORS}(?:(?!\bnot\b|absolute)(?:[a-z :=\[]|\([\w ,.]*\)|\()){{0,40}}{_SHARE}"
    rf"|(?<![\d.])(?<!\d )(?<!not ){_SHARE} {_ERRORS}",
    re.I,
)
_AT_LEVEL = re.compile(
    rf"{_ERRORS}(?:[ :=(]|are|is|a[st]|bars|the|given|quoted){{1,12}}{LEVEL.pattern}", re.I
)
_RULE = re.compile(r"[-=]{3,}")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without empty ones at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    @property
    def numbers(self) -> int:
        return sum(is_numeric(cell) or (cell != "" and is_missing(cell)) for cell in self.cells)


@dataclass(frozen=True)
class Grid:
    """A file cut into cells, without its empty rows."""

    rows: list[Row]
    comments: list[tuple[int, str]] = field(default_factory=list)
    """Line numbers, and the text after the #."""
    separator: str = ","
    unit: str = "line"


class Header(NamedTuple):
    names: list[str]
    line: int
    """The line after which the rows are data."""


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def gather(rows: Iterable[Row]) -> list[Row]:
    """The rows that hold something."""
    kept, cells = [], 0
    for row in rows:
        cells += len(row.cells)
        require_within(len(row.cells), MAX_COLUMNS, "columns")
        require_within(cells, MAX_CELLS, "cells")
        if any(row.cells) and not (_RULE.match(row.cells[0]) and all(map(_RULE.fullmatch, row.cells))):
            kept.append(row)
    return kept


def _commonest(values: Sequence[int]) -> int:
    # A tie goes to the later rows, since titles come first.
    return Counter(reversed(values)).most_common(1)[0][0]


@dataclass(frozen=True)
class _Body:
    """What a typical row of data looks like, and the first row like that."""

    widths: range
    first: Row

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "_Body | None":
        sample = rows[: max(8, min(_SAMPLE_ROWS, 50_000 // len(rows[-1].cells)))]
        counted = [(row, count) for row in (*sample, *rows[len(sample) :][-2:]) if (count := row.numbers)]
        if not counted:
            return None
        numbers = _commonest([count for _, count in counted])
        typical = [row for row, count in counted if count >= numbers]
        most = _commonest([len(row.cells) for row in typical])
        typical = [row for row in typical if row.width <= most]
        least = _commonest([row.width for row in typical])
        return cls(range(least, most + 1), typical[0])

    def names(self, row: Row) -> list[str] | None:
        """The row as a header, if it has the right width."""
        return row.cells[: row.width] if row.width in self.widths else None


def find_header(grid: Grid, names: Sequence[str] | None) -> Header:
    """A line of names, or else a comment that holds them. `names` stand in where there is neither."""
    if not grid.rows:
        raise InputError("holds no table", remedy="It needs a line of column names, and rows of numbers.")
    if (body := _Body.of(grid.rows)) is None:
        widest = max(grid.rows[:_SAMPLE_ROWS], key=lambda row: row.width)
        return Header(widest.cells[: widest.width], widest.line)
    above = [
        row for row in grid.rows[:_SAMPLE_ROWS] if row.line < body.first.line and not _are_units(row.cells)
    ]
    if header := _plain_header(grid, above, body):
        return header
    if header := _commented_header(grid, body, names):
        return header
    top = grid.rows[0]
    if grid.separator != " " and _numbers_the_columns(grid.rows):
        labels = top.cells[: top.width]
        return Header(labels if names is None else [""] * (labels[0] == "") + list(names), top.line)
    if names is not None and not any(cell in names for row in above for cell in row.cells):
        return Header(list(names), next(row for row in grid.rows if row.numbers).line - 1)
    for row in above:
        if (found := body.names(row)) and row.numbers < sum(map(bool, row.cells)):
            return Header(found, row.line)
    raise _no_header(grid, above, body)


def _plain_header(grid: Grid, above: Sequence[Row], body: _Body) -> Header | None:
    fitting = [(row, names) for row in above if not row.numbers and (names := body.names(row))]
    if not fitting:
        return None
    widest = max(sum(map(bool, row.cells)) for row, _ in fitting)
    fitting = [(row, names) for row, names in fitting if sum(map(bool, row.cells)) == widest]
    for (one, first), (other, second) in pairwise(fitting[-2:]):
        if other.line == one.line + 1 and first != second:
            raise InputError(
                f"{grid.unit}s {one.line} and {other.line} could both be the column names",
                remedy="Put # in front of a title. In a row of units, put each in brackets, as in [MeV].",
            )
    return Header(fitting[-1][1], fitting[-1][0].line)


def _are_units(cells: Sequence[str]) -> bool:
    """Whether the cells are units: all in brackets, or bare words beside a lone %."""
    given = [cell for cell in cells if not is_missing(cell)]
    marked = [bool(_UNIT.fullmatch(cell)) for cell in given]
    return (any(marked) and all(marked)) or (
        "%" in given and not any(re.match(r"[-.\d]+(?![/\d])", cell) for cell in given)
    )


def _comment_cells(text: str, separator: str) -> list[list[str]]:
    """The ways to read a comment as names: `numpy.savetxt` takes any text for its header."""
    text = re.sub(r"^(?:columns?|cols|fields|names|units)\s*:", "", text, flags=re.IGNORECASE)
    ways = [text.split(mark) for mark in dict.fromkeys((separator, ",", ";")) if mark != " " and mark in text]
    ways.append(text.rstrip(",;").split())
    return [[cell.strip().strip('"') for cell in cells] for cells in ways]


def _commented_header(grid: Grid, body: _Body, names: Sequence[str] | None) -> Header | None:
    for line, text in reversed([comment for comment in grid.comments if comment[0] < body.first.line][-20:]):
        for cells in _comment_cells(text, grid.separator):
            row = Row(line, cells)
            if row.numbers or row.width not in body.widths or _are_units(cells) or not re.search(r"\w", text):
                continue
            # Any remark may have as many words as there are columns, so given names go first.
            if names is None or set(names) <= set(cells):
                return Header(cells[: row.width], line)
    return None


def _numbers_the_columns(rows: Sequence[Row]) -> bool:
    """Whether the first row is the header 0, 1, 2 that pandas writes for a bare array."""
    labels = rows[0].cells[rows[0].cells[0] == "" : rows[0].width]
    counts = len(labels) > 1 and labels == [str(number) for number in range(len(labels))]
    return counts and len(rows) > 1 and not all(cell.isdigit() for row in rows[1:9] for cell in row.cells)


def _no_header(grid: Grid, above: Sequence[Row], body: _Body) -> InputError:
    if above:
        return InputError(
            f"there are {above[-1].width} names, but {grid.unit} {body.first.line} has {body.first.width} cells",
            place=f"{grid.unit} {above[-1].line}",
            remedy="Give each column one name, and use one separator throughout. "
            "Quote a name or a number that holds the separator.",
        )
    return InputError(
        "the numbers begin without column names above them",
        place=f"{grid.unit} {body.first.line}",
        remedy=f"Add a first {grid.unit} with one name for each of the {body.first.width} columns, "
        "or list the names under the key `columns`.",
    )


class Arranged(NamedTuple):
    columns: dict[str, tuple[str, ...]]
    """The cells by column. Only the first can have no name."""
    lines: list[int]
    units: dict[str, str]
    skipped: list[int]
    """The lines of titles, and of rows that a # takes out."""


def arrange(grid: Grid, names: Sequence[str] | None) -> Arranged:
    header = find_header(grid, names)
    require_within(max(map(len, header.names), default=0), MAX_NAME, "characters in a name")
    width = len(header.names)
    # Files that were joined end to end repeat their header.
    repeat = None if all(map(is_number, filter(None, header.names))) else header.names
    rows = [row for row in grid.rows if row.line > header.line and row.cells[:width] != repeat]
    rows = rows[1:] if rows and _are_units(rows[0].cells) else rows
    if not rows:
        raise InputError(
            "has no rows of numbers",
            remedy="Separate the columns by commas, semicolons, tabs or blanks, under one line of names.",
        )
    for row in rows:
        if len(row.cells) < width or any(row.cells[width:]):
            raise InputError(
                f"the table has {width} columns, but this {grid.unit} has {row.width}",
                place=f"{grid.unit} {row.line}",
                remedy="Complete or remove it. Write nan for a missing value, and # in front of a remark.",
            )
    columns: dict[str, tuple[str, ...]] = {}
    by_column = zip(*(row.cells for row in rows), strict=False)
    for number, (name, cells) in enumerate(zip(header.names, by_column, strict=False)):
        if not name and not any(cells):
            continue
        if not name and columns:
            raise InputError(
                f"column {number + 1} has no name", place=f"{grid.unit} {header.line}", remedy="Give it one."
            )
        if (name := unguarded(name)) in columns:
            raise InputError(
                f"two columns are named {name!r}", place=f"{grid.unit} {header.line}", remedy="Rename one."
            )
        columns[name] = cells
    return Arranged(columns, [row.line for row in rows], *_remarks(grid, header, rows[0]))


def _remarks(grid: Grid, header: Header, first: Row) -> tuple[dict[str, str], list[int]]:
    """The units, and the lines to report as skipped. No line that could change a number passes unread."""
    names, units, skipped = header.names, dict[str, str](), set[int]()
    titles = [row for row in grid.rows[:_SAMPLE_ROWS] if row.line < first.line and row.line != header.line]
    ways = {row.line: [row.cells] for row in titles}
    ways |= {
        line: _comment_cells(text, grid.separator) for line, text in grid.comments if line != header.line
    }
    declared = "%" in "".join(first.cells) or any(
        says_percent(name) and not name.lower().startswith("value") for name in names
    )
    for line, readings in sorted(ways.items()):
        place, below = f"{grid.unit} {line}", line > header.line
        cells = next(
            (cells for cells in readings if Row(line, cells).width <= len(names) <= len(cells)), readings[0]
        )
        row, marked = Row(line, cells), all(_UNIT.fullmatch(cell) or is_missing(cell) for cell in cells)
        if below and cells != names and sorted(cells) == sorted(names):
            raise InputError(
                f"the columns change their order to {listing(cells)}", place=place, remedy="Use one order."
            )
        if not declared and _IN_PERCENT.search(" ".join(readings[-1])):
            remedy = "End the names of those columns in _percent. If there are none, remove the remark."
            raise InputError("a remark says that errors are percentages", place=place, remedy=remedy)
        level = _AT_LEVEL.search(" ".join(readings[-1]))
        if level and sigmas_at(level) not in (0, 1) and not any(map(LEVEL.search, names)):
            remedy = "Put the level in those columns' names, as in error (95% CL). If there are none, remove the remark."
            raise InputError(
                "a remark says that errors are not one standard deviation", place=place, remedy=remedy
            )
        # Above the header, a % among bare words is prose.
        if line < first.line and _are_units(cells) and (below or marked):
            if row.width <= len(names) <= len(cells):
                units |= {
                    name: unit.strip("[]() ")
                    for name, unit in zip(names, cells, strict=False)
                    if not is_missing(unit)
                }
            elif len(set(cells)) > 1 or "%" in cells[0]:
                cause = f"there are {row.width} units for {len(names)} columns"
                raise InputError(cause, place=place, remedy="Write - for a column without one.")
        elif row in titles or (below and row.width <= len(names) <= len(cells) and row.numbers):
            skipped.add(line)
    return units, sorted(skipped)


def transposed(grid: Grid) -> Grid:
    for row in grid.rows:
        if len(row.cells) != len(grid.rows[-1].cells):
            cause = f"cannot be transposed: this {grid.unit} and the last differ in their number of cells"
            raise InputError(
                cause, place=f"{grid.unit} {row.line}", remedy="Complete it, or put # in front of a title."
            )
    columns = enumerate(zip(*(row.cells for row in grid.rows), strict=True), 1)
    return Grid(gather(Row(number, list(cells)) for number, cells in columns), [], grid.separator, "column")
