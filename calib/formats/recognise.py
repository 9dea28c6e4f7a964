"""Telling a plain table from the files of HEPData and JETSCAPE."""

from collections.abc import Sequence
from pathlib import Path

from calib.core.errors import located
from calib.formats import hepdata, jetscape
from calib.formats.delimited import split_text
from calib.formats.layout import Grid
from calib.formats.sources import format_suffix, read_lines
from calib.formats.tables import is_text, read_grid


def open_file(
    path: Path, names: Sequence[str] | None = None
) -> Grid | jetscape.JetscapeFile | hepdata.HepDataTable:
    with located(path):
        if format_suffix(path) in (".yaml", ".yml", ".json"):
            return hepdata.read_document(path)
        if not is_text(path):
            return read_grid(path)
        lines = read_lines(path)
        if hepdata.is_export(lines):
            return hepdata.read_export(path, lines)
        return jetscape.recognise(path, lines) or split_text(lines, names)
