"""Cutting text into cells at commas, semicolons, tabs or blanks."""

import csv
import re
from collections.abc import Iterator, Sequence

from calib.core.errors import InputError
from calib.formats.tables.cells import is_number, is_numeric
from calib.formats.tables.layout import Grid, Row, find_header, gather, is_comment
from calib.formats.tables.sources import MAX_CELLS, require_within

_WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_REMARK = re.compile(r"(?<=[\d.])\s+#")


def split_text(lines: Sequence[str], names: Sequence[str] | None = None) -> Grid:
    separator = _choose_separator(lines, names)
    # Counting first is quick, and takes none of the memory that the cells would.
    cells = (len(line.split()) if separator == " " else line.count(separator) for line in lines)
    require_within(sum(cells), MAX_CELLS, "cells")
    return split_at(lines, separator)


def split_at(lines: Sequence[str], separator: str) -> Grid:
    comments: list[tuple[int, str]] = []
    return Grid(gather(_rows(lines, separator, comments)), comments, separator)


def _rows(lines: Sequence[str], separator: str, comments: list[tuple[int, str]]) -> Iterator[Row]:
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if "#" in line:
            if is_comment(line):
                comments.append((number, line.strip().lstrip('"#').lstrip(" ")))
                continue
            if '"' not in line:
                line = _without_remark(line, separator)
        if '"' not in line:
            cells = line.split() if separator == " " else line.split(separator)
        elif separator == " ":
            cells = [quoted or bare for quoted, bare in _WORD.findall(line)]
        else:
            cells = _quoted_cells(number, line, numbered, separator)
        yield Row(number, [cell.strip() for cell in cells])


def _without_remark(line: str, separator: str) -> str:
    """A line without its remark. A # may also begin a cell, as in #N/A, or stand in a label, as in "Run 2 #1"."""
    for found in _REMARK.finditer(line):
        before, rest = line[: found.start()], line[found.end() - 1 :]
        cell = before.rsplit(separator.strip(" ") or None, 1)[-1].strip()
        if is_comment(rest) and (is_number(cell) or not rest[1:2].strip()):
            return before
    return line


def _quoted_cells(number: int, line: str, following: Iterator[tuple[int, str]], separator: str) -> list[str]:
    """The rows of separated cells. A quoted one may run on into the following lines."""

    def record() -> Iterator[str]:
        yield f"{line}\n"
        for _, (_, more) in zip(range(20), following, strict=False):
            yield f"{more}\n"
        raise csv.Error

    try:
        return next(csv.reader(record(), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(
            "a quotation mark is never closed", place=f"line {number}", remedy="Close or remove it."
        ) from error


def _choose_separator(lines: Sequence[str], names: Sequence[str] | None) -> str:
    """The one under which the top of the file has a header, and the most digits in cells that are numbers."""
    sample, content = _top(lines)
    candidates = [mark for mark in "\t;," if mark in content] or [","]
    if candidates == [","] and " " not in content and content.partition("\n")[0].count(","):
        return ","

    def merit(separator: str) -> tuple[bool, int, bool]:
        try:
            grid = split_at(sample, separator)
        except InputError:
            return False, -1, False
        digits = sum(
            sum(map(str.isdigit, cell)) for row in grid.rows for cell in row.cells if is_numeric(cell)
        )
        several = any(row.width > 1 for row in grid.rows[-1:])
        try:
            fits = len(find_header(grid, names).names) <= len(grid.rows[-1].cells)
        except InputError:
            fits = False
        return fits and digits > 0, digits, several

    return max([*candidates, " "], key=merit)


def _top(lines: Sequence[str]) -> tuple[list[str], str]:
    """The first lines, and the text of those among them that are not comments."""
    sample, content, size = [""], [], 0
    for line in lines:
        sample.append(line)
        if line.strip(" \t,;") and not is_comment(line):
            content.append(line)
            size += len(line)
            if len(content) >= 60 or (len(content) >= 6 and size > 20_000):
                break
    return sample, "\n".join(content)
