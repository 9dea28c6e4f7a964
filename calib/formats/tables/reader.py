"""The one reader of tables, whatever their form, and the one writer of CSV."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calib.core.arrays import Array, Mask
from calib.core.checks import Check, Status
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.core.files import write_text
from calib.formats.tables.cells import (
    exact_texts,
    guarded,
    has_decimal_commas,
    is_missing,
    is_numeric,
    parse_number,
    unguarded,
)
from calib.formats.tables.delimited import split_text
from calib.formats.tables.layout import Grid, arrange
from calib.formats.tables.sources import format_suffix, read_lines, split_sheet

if TYPE_CHECKING:
    from pandas import DataFrame

TableSource: TypeAlias = "str | PathLike[str] | DataFrame | Mapping[str, Any] | NDArray[Any] | TextTable"
Column: TypeAlias = tuple[str, ...] | NDArray[Any]
_WORKBOOKS = (".xlsx", ".xlsm")
_BINARY = (".xls", ".ods", ".numbers", ".npy", ".npz", ".pkl", ".parquet", ".root", ".h5", ".nc")
IDENTIFIER = re.compile(r"(?:run|job|design|design[ _]?point)(?:[ _]?(?:id|no|number|index))?|id", re.I)
_SUMMARY = re.compile(
    r"(?:grand |sub|overall |column )?(?:(?P<place>min(?:imum)?|max(?:imum)?|median|mean)|(?:totals?|sum|mean|median"
    r"|average|avg|count|variance|sd|std|sem|st(?:d|andard)?[. _]*(?:dev(?:iation)?(?:\.?[sp])?|err(?:or)?)"
    r"|mittelwert|summe|standardabweichung|moyenne|promedio)(?: values?| (?:of|over|across) .*| \(.*\))?)[:.]*",
    re.I,
)


def notice(status: Status, source: str, message: str, remedy: str = "") -> Check:
    return Check("data file", status, f"{Path(source).name}: {message}.", remedy)


def split_unit(title: str) -> tuple[str, str]:
    """The name and the unit in "pT [GeV]" or "pT (GeV)"."""
    match = re.fullmatch(r"(.+?)(?: *\[([^\[\]]*)\]| +\(([^()]*)\))", title)
    unit = match and (match[2] or match[3])
    # In "error (stat)" the brackets hold a label.
    return (
        (match[1], unit) if match and unit and not re.match(r"(?i)stat|sys|tot|[-+]$", unit) else (title, "")
    )


@dataclass(frozen=True, eq=False)
class TextTable:
    """A table whose cells stay as they were written until a column is asked for as text or as numbers."""

    columns: Mapping[str, Column]
    """The cells by column. The name of an unnamed first one, such as an index, is empty."""
    lines: Sequence[int | str]
    source: str
    unit: str = "line"
    decimal_commas: bool = False
    units: Mapping[str, str] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    """Factors that `numbers` applies."""
    notices: tuple[Check, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """How messages name each row."""
        return tuple(f"{self.unit} {line}" for line in self.lines)

    @cached_property
    def numeric_names(self) -> tuple[str, ...]:
        """The columns in which numbers are not outnumbered by text."""
        return tuple(name for name, column in self.columns.items() if _holds_numbers(column))

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def find(self, name: str) -> str | None:
        """The column called `name`, in any letter case and with any unit."""
        return name if name in self else self._by_bare_name.get(name.lower())

    @cached_property
    def _by_bare_name(self) -> dict[str, str]:
        return {split_unit(name)[0].lower(): name for name in reversed(self.names)}

    def unit_of(self, name: str) -> str:
        return self.units.get(name) or split_unit(name)[1]

    def fault(self, cause: str, row: int, name: str, remedy: str = "") -> InputError:
        return InputError(
            cause, file=self.source, place=f"{self.labels[row]}, column {name!r}", remedy=remedy
        )

    def refuse(self, faulty: Mask, name: str, cause: str, remedy: str = "") -> None:
        if faulty.any():
            raise self.fault(cause, int(np.argmax(faulty)), name, remedy)

    def text(self, name: str) -> tuple[str, ...]:
        column = self._column(name)
        if isinstance(column, tuple):
            return tuple(map(unguarded, column))
        return tuple("" if value != value else str(value) for value in column.tolist())

    def numbers(self, name: str) -> Array:
        """A column's numbers, with NaN where a cell is missing."""
        column = self._column(name)
        numbers = self._parse(column, name) if isinstance(column, tuple) else column.astype(float)
        return numbers * self.scales.get(name, 1)

    def percentages(self, name: str) -> tuple[Array, Mask]:
        """The numbers before scaling, and which of them end in %."""
        column = self._column(name)
        if not isinstance(column, tuple):
            return column.astype(float), np.zeros(len(self), bool)
        bare = [cell.removesuffix("%").rstrip() for cell in column] if "%" in "".join(column) else column
        return self._parse(bare, name), np.fromiter(map(str.__ne__, bare, column), bool)

    def matrix(self, names: Iterable[str]) -> Array:
        """The numbers of these columns, shaped (rows, names)."""
        return np.array([self.numbers(name) for name in names]).reshape(-1, len(self)).T.copy()

    def finite(self, names: Sequence[str]) -> Array:
        """The `matrix` of columns in which no cell may be missing."""
        matrix = self.matrix(names)
        for name, column in zip(names, matrix.T, strict=True):
            self.refuse(
                ~np.isfinite(column), name, "the value is missing or not finite", "Correct or remove the row."
            )
        return matrix

    def take(self, rows: Sequence[int]) -> "TextTable":
        """The table of these rows. The row -1 is empty."""
        columns = {
            name: tuple(column[row] if row >= 0 else "" for row in rows)
            if isinstance(column, tuple)
            else np.append(column, np.nan)[list(rows)]
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def without_summaries(self) -> "TextTable":
        """This table of runs or samples, unless it has a row such as a spreadsheet's Average."""
        for name, cells in self.columns.items():
            is_id = IDENTIFIER.fullmatch(name) or not name
            if isinstance(cells, tuple) and (
                is_id or name == self.names[0] or name not in self.numeric_names
            ):
                found = list(map(_SUMMARY.fullmatch, cells))
                others = [cell for cell, match in zip(cells, found, strict=True) if not match]
                numbered = bool(others and re.search(r"\d", others[0]))
                # A few points may well be called min, median and max, but then every one has such a name.
                named = len(others) <= 1 and all(others) and not numbered
                # A word that recurs is a category, unless it stands among run numbers.
                faulty = [
                    match is not None
                    and not (named and match["place"])
                    and (bool(is_id and numbered) or cells.count(match[0]) == 1)
                    for match in found
                ]
                faulty[-1] |= bool(is_id) and numbered and not re.search(r"\d", cells[-1])
                remedy = "Remove all such rows. If it is a run, put its number at the start of this cell."
                self.refuse(np.array(faulty), name, "this row looks like a summary, not a run", remedy)
        return self

    def _column(self, name: str) -> Column:
        if name not in self:
            raise InputError(
                f"there is no column {name!r}", file=self.source, remedy=did_you_mean(name, self.names)
            )
        return self.columns[name]

    def _parse(self, cells: Sequence[str], name: str) -> Array:
        joined = "".join(cells)
        # Python's own float() also takes 1_000, which is a label here.
        if joined.isascii() and "_" not in joined and not self.decimal_commas:
            try:
                return np.fromiter(map(float, cells), float, len(cells))
            except ValueError:
                pass
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                numbers[row] = parse_number(cell, self.decimal_commas)
            except InputError as error:
                raise self.fault(error.cause, row, name, error.remedy) from None
        return numbers


def _holds_numbers(column: Column) -> bool:
    if not isinstance(column, tuple):
        return True
    sample = column[:: 1 + len(column) // 50]
    if all(map(is_numeric, sample)):
        return True
    filled = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(map(is_numeric, filled)) >= len(filled)


def read_table(source: TableSource, names: Sequence[str] | None = None) -> TextTable:
    """A table of runs, samples or points. `names` are for a file without a header, or a bare array."""
    return open_table(source, names).without_summaries()


def open_table(source: TableSource, names: Sequence[str] | None = None) -> TextTable:
    if isinstance(source, TextTable):
        return source
    if not isinstance(source, str | PathLike):
        return _from_memory(source, names)
    with located(source):
        return from_grid(read_grid(Path(source), names), str(source), names)


def is_text(path: Path) -> bool:
    return format_suffix(path) not in (*_WORKBOOKS, *_BINARY)


def read_grid(path: Path, names: Sequence[str] | None = None) -> Grid:
    if is_text(path):
        return split_text(read_lines(path), names)
    if (suffix := format_suffix(path)) in _BINARY:
        raise InputError(f"a table cannot be read from a {suffix} file", remedy="Save it as CSV or .xlsx.")
    from calib.formats.tables.workbook import read_sheet

    return read_sheet(*split_sheet(path))


def from_grid(grid: Grid, source: str, names: Sequence[str] | None = None) -> TextTable:
    columns, lines, units, skipped = arrange(grid, names)
    commas = has_decimal_commas(list(columns.values()), grid.separator)
    notices = (notice("pass", source, f"skipped: {grid.unit} {listing(skipped)}"),) if skipped else ()
    return TextTable(columns, lines, source, grid.unit, commas, units, notices=notices)


def with_plain_rows(top: TextTable, lines: Sequence[str], first: int, separator: str) -> TextTable:
    """The top of a table, and the `lines` from number `first` on. Numbers never become text, which is ten times the size.

    Raises ValueError unless the lines hold nothing but plain numbers and labels, where the top does.
    """
    numeric, texts = set(top.numeric_names), list(map(top.text, top.names))
    if has_decimal_commas(texts, ";") or any("#" in line for line in lines):
        raise ValueError("there may be decimal commas or remarks")
    kinds = [("", float if name in numeric else object) for name in top.names]
    rows = np.loadtxt(lines, kinds, None, separator.strip(" ") or None, quotechar='"', ndmin=1)
    if len(rows) != len(lines):
        raise ValueError("there are empty lines")
    columns: dict[str, Column] = {
        name: np.concatenate([top.numbers(name), rows[key]])
        if name in numeric
        else (*top.columns[name], *(cell.strip().strip('"') for cell in rows[key]))
        for name, key in zip(top.names, rows.dtype.names or (), strict=True)
    }
    return replace(top, columns=columns, lines=[*top.lines, *range(first, first + len(rows))])


def _from_memory(given: Any, names: Sequence[str] | None) -> TextTable:
    source = f"the {type(given).__name__}"
    columns: dict[str, Column] = {}
    with located(source):
        for key, values in _named_columns(given, names):
            if (name := str(key).strip()) in columns:
                raise InputError(f"two columns are named {name!r}", remedy="Rename one.")
            columns[name] = _as_column(name, values)
        rows = max(map(len, columns.values()), default=0)
        if not rows:
            raise InputError("has no rows")
        for name, column in columns.items():
            if len(column) != rows:
                raise InputError(f"{name!r} has {len(column)} values, but other columns have {rows}")
    texts = [column for column in columns.values() if isinstance(column, tuple)]
    return TextTable(columns, range(1, rows + 1), source, "row", has_decimal_commas(texts, ""))


def _named_columns(given: Any, names: Sequence[str] | None) -> Iterable[tuple[object, Any]]:
    if hasattr(given, "columns") and hasattr(given, "index"):
        index = given.index
        levels = [
            (name or "", index.get_level_values(level))
            for level, name in enumerate(index.names)
            if name not in given.columns and (name is not None or index.dtype.kind not in "iu")
        ]
        if names is not None and list(given.columns) == list(range(len(names))):
            given = given.set_axis(names, axis=1)
        return [*levels, *given.items()]
    if hasattr(given, "items"):
        return list(given.items())
    if isinstance(given, np.ndarray) and given.dtype.names:
        return [(name, given[name]) for name in given.dtype.names]
    if isinstance(given, np.ndarray) and names is not None and given.shape[1:] == (len(names),):
        return zip(names, given.T, strict=True)
    raise InputError(
        "is not a table with column names",
        remedy="Give a path, a DataFrame, or a mapping from each column's name to its values.",
    )


def _as_column(name: str, values: Any) -> Column:
    try:
        array = np.array(values, ndmin=1)
    except ValueError as error:
        raise InputError(f"{name!r} is not one column of values") from error
    if array.ndim != 1:
        raise InputError(f"{name!r} has the shape {array.shape}, and is not one column of values")
    if np.ma.is_masked(values):
        array = np.where(np.ma.getmaskarray(values), None, array)  # type: ignore[call-overload]
    if array.dtype.kind in "iuf":
        return array
    absent = [
        value is None or (not isinstance(value, str) and is_missing(str(value))) for value in array.tolist()
    ]
    return tuple(
        "" if gone else str(value).strip() for value, gone in zip(array.tolist(), absent, strict=True)
    )


def format_csv(columns: Mapping[str, Iterable[Any]]) -> str:
    """The columns as CSV. Floats are exact, NaN and None are empty, and text cannot become a formula."""
    cells = [[_csv_cell(name), *_csv_cells(column)] for name, column in columns.items()]
    # A row of nothing but empty cells would be skipped on reading.
    rows = (row if any(row) else ["nan"] * len(row) for row in zip(*cells, strict=True))
    return "".join(",".join(row) + "\n" for row in rows)


def write_csv(path: str | Path, columns: Mapping[str, Iterable[Any]]) -> None:
    write_text(path, format_csv(columns))


def _csv_cells(column: Iterable[Any]) -> Iterable[str]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return exact_texts(column, "")
    return map(_csv_cell, column.tolist() if isinstance(column, np.ndarray) else column)


def _csv_cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if value != value else repr(float(value))
    if value is None or isinstance(value, int | np.integer):
        return "" if value is None else str(value)
    text = guarded(str(value))
    return '"' + text.replace('"', '""') + '"' if re.search(r'[\s,;"#]', text) else text
