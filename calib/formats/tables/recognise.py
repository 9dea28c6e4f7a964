"""Opening a file as a plain table, with the columns that a study declares, or as HEPData's or JETSCAPE's."""

import glob
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from calib.core.errors import InputError, did_you_mean, listing, located
from calib.core.settings import Settings
from calib.formats.measurements import hepdata
from calib.formats.tables import jetscape
from calib.formats.tables.columns import errors_by_observable
from calib.formats.tables.delimited import split_text
from calib.formats.tables.layout import Grid, transposed
from calib.formats.tables.reader import TextTable, from_grid, is_text, notice, read_grid, split_unit
from calib.formats.tables.sources import format_suffix, read_lines

Value = TypeVar("Value")
BY_FILE = ("transpose", "columns")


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


def for_file(setting: Value | Mapping[str, Value] | None, path: Path) -> Value | None:
    """A key's value for one file. It holds for all, or is a table by file name, in which `*` stands for anything."""
    if not isinstance(setting, Mapping):
        return setting
    fitting = [name for name in setting if fits(name, path)]
    return setting[max(fitting, key=len)] if fitting else None


def fits(name: str, path: Path) -> bool:
    """Whether a path ends as this name does, in which `*` stands for anything."""
    return bool(Path(name).name) and path.match(glob.escape(name).replace("[*]", "*"))


def require_files(keys: Settings, names: Iterable[str], paths: Sequence[Path]) -> None:
    """Refuse a name that fits no file, where one of these keys is a table by file name."""
    for key in names:
        for name in setting if isinstance(setting := getattr(keys, key), Mapping) else ():
            if not any(fits(name, path) for path in paths):
                remedy = did_you_mean(name, dict.fromkeys(path.name for path in paths))
                raise InputError(f"`{key}` names {name!r}, which is none of its files", remedy=remedy)


class ColumnKeys(Settings):
    """How a study names, maps and scales the columns of its files, in the order in which the keys apply."""

    transpose: bool | dict[str, bool] = False
    columns: list[str] | dict[str, list[str]] = Field(default_factory=dict)
    """The names for a file that has no header. Given by file, they also replace a header."""
    rename: dict[str, str] = Field(default_factory=dict)
    scale: dict[str, float] = Field(default_factory=dict)
    """Factors, by the new name. An error without a factor of its own follows its value."""

    def header(self, path: Path) -> list[str] | None:
        names: list[str] | None = for_file(self.columns, path)
        return names or None

    def table(self, grid: Grid, path: Path, names: Sequence[str] | None = None) -> TextTable:
        with located(path):
            grid = transposed(grid) if for_file(self.transpose, path) else grid
            table = from_grid(grid, str(path), self.header(path) or names)
            declared = self.header(path) if isinstance(self.columns, Mapping) else None
            return _under_names(table, declared) if declared else table

    def mapped(self, tables: Sequence[TextTable]) -> list[TextTable]:
        _require_present("rename", self.rename, tables)
        tables = [_renamed(table, self.rename) for table in tables]
        _require_present("scale", self.scale, tables)
        return [replace(table, scales=self.scale) for table in tables]


def _under_names(table: TextTable, names: Sequence[str]) -> TextTable:
    """The table with these names in place of its header's, in order, unless that has them already."""
    header = list(table.names[len(table.names) > len(names) and not table.names[0] :])
    if set(names) <= set(header):
        return table
    remedy = "List a name for each column, in their order. To change only some, use `rename`."
    if len(header) != len(names):
        raise InputError(f"has {len(header)} columns, but `columns` names {len(names)}", remedy=remedy)
    for old, new in zip(header, names, strict=True):
        if old != new and new in header:
            raise InputError(f"`columns` puts {new!r} where the header has {old!r}", remedy=remedy)
    renames = dict(zip(header, names, strict=True))
    said = notice("pass", table.source, f"read by position: {listing(map(' as '.join, renames.items()), 20)}")
    return replace(_renamed(table, renames), notices=(*table.notices, said))


def _require_present(key: str, names: Collection[str], tables: Sequence[TextTable]) -> None:
    present = {name: None for table in tables for name in table.names}
    for name in names:
        if name not in present:
            cause = f"there is no column {name!r} to {key}"
            raise InputError(cause, file=tables[0].source, remedy=did_you_mean(name, present))


def _renamed(table: TextTable, rename: Mapping[str, str]) -> TextTable:
    """The table with its columns renamed. Their errors and units follow them."""
    new = dict(rename)
    for owner, errors in errors_by_observable(table, rename).items() if rename else ():
        for error in errors if owner in rename else ():
            stem = owner if error.name.lower().startswith(owner.lower()) else split_unit(owner)[0]
            new[error.name] = rename[owner] + error.name[len(stem) :]
    names = {name: new.get(name, name) for name in table.names}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"after renaming, two columns are named {repeated[0]!r}", file=table.source)
    columns = {names[name]: column for name, column in table.columns.items()}
    return replace(table, columns=columns, units={names[name]: table.unit_of(name) for name in names})
