"""Covariance matrices from files: labelled or bare tables, JETSCAPE's blocks and HEPData's lists of elements."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from calib.core.arrays import Array, positions
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.formats.hepdata import HepDataTable
from calib.formats.jetscape import JetscapeFile
from calib.formats.layout import Grid
from calib.formats.measurements import Point
from calib.formats.naming import Bin
from calib.formats.recognise import open_file
from calib.formats.tables import from_grid

Block = tuple[Sequence[int], Sequence[int], Array]
"""Rows and columns among the points, and the matrix between them."""


def read_matrix(paths: Sequence[Path], points: Sequence[Point]) -> Array:
    """One matrix over `points`, NaN where no file gives an element."""
    matrix = np.full((len(points), len(points)), np.nan)
    for path in paths:
        with located(path):
            file = open_file(path)
            if isinstance(file, JetscapeFile):
                rows, columns, block = _jetscape_block(file.require("Covariance"), points)
            elif isinstance(file, HepDataTable):
                rows, columns, block = _hepdata_block(file, points)
            else:
                rows, columns, block = _table_block(file, str(path), points)
            if not np.isnan(matrix[np.ix_(rows, columns)]).all():
                raise InputError(
                    "gives elements that an earlier covariance file gave", remedy="List only one of them."
                )
            matrix[np.ix_(rows, columns)] = block
    return np.where(np.isnan(matrix), matrix.T, matrix)


def _table_block(grid: Grid, source: str, points: Sequence[Point]) -> Block:
    names = [point.name for point in points]
    numbered = [f"column {number + 1}" for number in range(grid.rows[-1].width if grid.rows else 0)]
    try:
        table = from_grid(grid, source)
    except InputError:
        if grid.rows and not grid.rows[0].numbers and grid.rows[0].width > 1 and grid.separator != " ":
            raise
        table = None
    if table is None or (
        not set(table.names) & set(names)
        and len(table) in (len(grid.rows), len(names))
        and (len(table) == len(grid.rows) or "0" in table)
    ):
        table = table or from_grid(grid, source, numbered)
        block = table.finite([name for name in table.names if name])
        if block.shape != (len(points), len(points)):
            raise InputError(
                f"is a {block.shape[0]} by {block.shape[1]} matrix, but there are {len(points)} measurements",
                remedy="Give it a row and a column for each, in their order, or name its columns.",
            )
        return range(len(points)), range(len(points)), block
    columns = [name for name in table.numeric_names if name]
    labelled = table.names[0] not in table.numeric_names
    rows = list(table.text(table.names[0])) if labelled else columns
    if len(table) != len(columns):
        raise InputError(
            f"has {len(table)} rows for {len(columns)} columns of numbers", remedy="It must be square."
        )
    if strange := sorted(set(rows) ^ set(columns)):
        raise InputError(f"its rows and columns differ in {listing(strange)}", remedy="Name them alike.")
    known = set(names)
    if not (wanted := [name for name in columns if name in known]):
        raise InputError(
            f"names none of the measurements, such as {names[0]!r}", remedy=did_you_mean(names[0], columns)
        )
    places = positions(wanted, names).tolist()
    return places, places, table.finite(wanted)[positions(wanted, rows)]


def _jetscape_block(file: JetscapeFile, points: Sequence[Point]) -> Block:
    matrix = file.matrix()
    sides = []
    for keyword, size in zip(("Data1", "Data2"), matrix.shape, strict=True):
        name = file.referred(keyword).name
        own = [number for number, point in enumerate(points) if Path(point.source).name == name]
        if not own:
            raise InputError(
                f"belongs to {name}, which is not among the data files", remedy="List both or neither."
            )
        if size != (count := int(points[own[0]].fields["points"])):
            raise InputError(f"has {size} rows or columns for the {count} points of {name}")
        sides.append((own, [int(points[number].fields["index"]) - 1 for number in own]))
    if not np.isfinite(matrix).all():
        raise InputError(
            "an element is missing or not finite", place=f"row {np.argwhere(~np.isfinite(matrix))[0, 0] + 1}"
        )
    return sides[0][0], sides[1][0], matrix[np.ix_(sides[0][1], sides[1][1])]


def _hepdata_block(table: HepDataTable, points: Sequence[Point]) -> Block:
    if len(table.variables) != 1 or len(table.variables[0].axes) != 2:
        raise InputError("is not a matrix: that has two independent variables and one dependent variable")
    variable = table.variables[0]
    place_of: dict[str, int] = {}
    for number, point in enumerate(points):
        if place_of.setdefault(_key(point.bin), number) != number:
            raise InputError(
                f"is matched by bin, but {point.name!r} shares its bin with another point",
                remedy="Choose one `variable`.",
            )
    matrix = np.full((len(points), len(points)), np.nan)
    for entry, *bins in zip(variable.entries, *variable.axes.values(), strict=True):
        row, column = (place_of.get(_key(each)) for each in bins)
        if row is not None and column is not None:
            if not np.isnan(matrix[row, column]):
                raise InputError("this element is given twice", place=entry.place)
            matrix[row, column] = entry.value
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    for row, column in np.argwhere(np.isnan(matrix)):
        if not np.isnan([points[row].value, points[column].value]).any():
            raise InputError(
                f"has no element for the bins {_key(points[row].bin)} and {_key(points[column].bin)}",
                remedy="Its bins must be those of the measurements.",
            )
    return range(len(points)), range(len(points)), matrix


def _key(each: Bin) -> str:
    return each.fields.get("bin", "")
