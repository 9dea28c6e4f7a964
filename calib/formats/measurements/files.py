"""The points of one file of measurements, chosen and named as a study asks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from calib.core.checks import Check
from calib.core.errors import InputError, located
from calib.formats.measurements.hepdata import HepDataTable
from calib.formats.measurements.hepdata_points import hepdata_points
from calib.formats.measurements.naming import fill
from calib.formats.measurements.points import PLAIN_COLUMNS, Point, column_points, table_points
from calib.formats.measurements.selection import Selection
from calib.formats.tables.columns import labelled
from calib.formats.tables.jetscape import DEFAULT_NAMES, JetscapeFile
from calib.formats.tables.recognise import open_file
from calib.formats.tables.uncertainties import ErrorKeys


def read_points(path: Path, selection: Selection, keys: ErrorKeys, notices: list[Check]) -> list[Point]:
    file = open_file(path, selection.header(path))
    with located(path):
        if isinstance(file, HepDataTable):
            return selection.named(hepdata_points(file, selection, keys, notices))
        if selection.variable is not None or selection.qualifiers or selection.axis is not None:
            raise InputError(
                "`variable`, `qualifiers` and `axis` are for HEPData tables, and this is not one"
            )
        if isinstance(file, JetscapeFile):
            return selection.named(list(_jetscape_points(file.require("Data"), selection, keys, notices)))
        madai = PLAIN_COLUMNS if path.name == "experimental_results.dat" else None
        (table,) = selection.mapped([selection.table(file, path, madai)])
        return selection.named(table_points(table, keys, notices, unnamed=selection.names is not None))


def _jetscape_points(
    file: JetscapeFile, selection: Selection, keys: ErrorKeys, notices: list[Check]
) -> Iterator[Point]:
    (table,), common = selection.mapped([file.table()]), file.fields()
    # Every column besides the bin and the value is an error, whatever its label.
    errors = labelled({name: name for name in table.names if name not in ("x", "xmin", "xmax", "y")})
    for point, cell in zip(column_points(table, "y", errors, None, keys, notices), file.bins(), strict=True):
        name = fill(DEFAULT_NAMES, common | cell.fields)
        yield replace(point, name=name, group=common["group"], bin=cell, fields={**common, **point.fields})
