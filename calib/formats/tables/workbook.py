"""The cells of one sheet of an Excel workbook."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl

from calib.core.errors import InputError, did_you_mean, listing
from calib.formats.tables.layout import Grid, Row, gather, is_comment
from calib.formats.tables.sources import MAX_LINES, read_bytes, require_within

# Parsed XML takes many times its size in memory and time.
MAX_WORKBOOK_BYTES = 50 * 10**6


def read_sheet(path: Path, name: str) -> Grid:
    """The named sheet, or else the only one that holds numbers."""
    content = read_bytes(path, MAX_WORKBOOK_BYTES)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        require_within(unpacked, MAX_WORKBOOK_BYTES, "bytes in an unpacked workbook")
        with warnings.catch_warnings(action="ignore"):
            sheets = _sheets(content, name)
    except InputError:
        raise
    except Exception as error:  # openpyxl raises whatever the damage leads it to
        raise InputError(
            f"is not a readable .xlsx workbook: {error!s:.100}", remedy="Save it again, or save it as CSV."
        ) from error
    tables = {title: rows for title, rows in sheets.items() if any(row.numbers for row in rows)} or sheets
    if len(tables) > 1:
        raise InputError(
            f"has several sheets that could be the table: {listing(tables)}",
            remedy=f"Name one after the file, as in {path.name}#{next(iter(tables))}",
        )
    return _grid(next(iter(tables.values()), []))


def _sheets(content: bytes, name: str) -> dict[str, list[Row]]:
    def sheets(data_only: bool) -> dict[str, Any]:
        book = openpyxl.load_workbook(
            io.BytesIO(content), read_only=True, data_only=data_only, keep_links=False
        )
        return {sheet.title: sheet for sheet in book.worksheets}

    written, computed = sheets(data_only=False), sheets(data_only=True)
    if name and name not in written:
        raise InputError(f"has no sheet {name!r}", remedy=did_you_mean(name, written))
    titles = [name] if name else [title for title, sheet in written.items() if sheet.sheet_state == "visible"]
    return {title: gather(_rows(written[title], computed[title])) for title in titles}


def _rows(written: Any, computed: Any) -> Iterator[Row]:
    for sheet in (written, computed):
        sheet.reset_dimensions()  # the stated size is often wrong, and rows beyond it would be lost
    results = enumerate(computed.iter_rows(), 1)
    for number, cells in enumerate(written.iter_rows(), 1):
        require_within(number, MAX_LINES, "rows")
        if formulas := [column for column, cell in enumerate(cells) if cell.data_type == "f"]:
            cells = next(row for line, row in results if line == number)
            if any(cells[column].value is None and cells[column].data_type == "n" for column in formulas):
                raise InputError(
                    "a formula has no stored result",
                    place=f"row {number}",
                    remedy="Open the workbook in a spreadsheet program, and save it.",
                )
        yield Row(number, [_text(cell) for cell in cells])


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type != "n":
        return str(cell.value).strip()
    if "%" in cell.number_format and not any(literal in cell.number_format for literal in ('%"', "\\%")):
        return f"{cell.value * 100:.15g}%"
    return repr(cell.value)


def _grid(rows: list[Row]) -> Grid:
    width = max((len(row.cells) for row in rows), default=0)
    comments = [(row.line, "\t".join(row.cells).lstrip("# ")) for row in rows if is_comment(row.cells[0])]
    padded = (
        Row(row.line, row.cells + [""] * (width - len(row.cells)))
        for row in rows
        if not is_comment(row.cells[0])
    )
    return Grid(gather(padded), comments, separator="\t", unit="row")
