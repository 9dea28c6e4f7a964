"""Covariance matrices from plain tables, JETSCAPE's blocks and HEPData's lists of elements."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

from calib.core.arrays import Array, positions
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.formats.measurements.hepdata import HepDataTable, Variable, is_export
from calib.formats.measurements.hepdata_points import choose_variables
from calib.formats.measurements.naming import Bin
from calib.formats.measurements.points import Point
from calib.formats.measurements.selection import Selection
from calib.formats.tables.columns import nearest
from calib.formats.tables.delimited import split_text
from calib.formats.tables.jetscape import JetscapeFile, recognise
from calib.formats.tables.layout import Grid
from calib.formats.tables.reader import TextTable, from_grid, is_text, split_unit, with_plain_rows
from calib.formats.tables.recognise import fits, for_file, open_file
from calib.formats.tables.sources import MAX_CELLS, format_suffix, read_lines, require_within
from calib.formats.tables.uncertainties import ErrorKeys

Block = tuple[Sequence[int], Sequence[int], Array]
"""Rows and columns among the points, and the matrix between them."""
_CORRELATION = re.compile(r"(?i)correlation|corr(?![a-z])|corrmat")
_PARTIAL = re.compile(r"(?i)(?<![a-z])(?:stat|syst?)(?:istical|ematic)?(?![a-z])")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"(?i)({_NUMBER})(?:\s*(?:to|-+|–)\s*({_NUMBER}))?")
_OWN_FIELDS = ("name", "group", "variable", "file", "index", "points")
"""The fields of a point that are no qualifiers."""
_TOP_LINES = 70
"""The lines that tell a long file's layout: more than the search for a header looks at."""
_AGREEMENT = 0.1
"""How far a diagonal may differ from the squared errors. Two figures give those to about a tenth."""


class MatrixKeys(ErrorKeys):
    covariance: str | list[str] = Field(default_factory=list)
    """The matrices' files. Those that cover the same points add."""
    covariance_is: Literal["total", "extra", "correlation", "relative"] | None = None
    covariance_scale: PositiveFloat | dict[str, PositiveFloat] | None = None
    covariance_variable: int | str | list[int | str] | None = None
    """HEPData: the choice among several matrices in one table."""

    def file_names(self) -> list[str]:
        """The paths and patterns that name the files of measurements."""
        return []


class _Matrix(NamedTuple):
    """A matrix in a plain table."""

    table: TextTable
    bare: list[str]
    """The names that its columns have if there is no header: the measurements', if they fit."""
    by_position: bool


class _Axis(NamedTuple):
    """An independent variable of a HEPData matrix, with the bin of each element."""

    title: str
    bins: list[Bin]


def read_covariance(
    paths: Sequence[Path], listed: Sequence[Point], errors: Mapping[str, Array], keys: MatrixKeys
) -> Array:
    """What the files give the points that have a value, in place of `errors`."""
    matrix, titles = np.full((len(listed), len(listed)), np.nan), []
    for path in dict.fromkeys(paths):
        with located(path):
            for title, (rows, columns, block) in _blocks(path, listed, keys):
                earlier, scale = matrix[np.ix_(rows, columns)], for_file(keys.covariance_scale, path) or 1
                matrix[np.ix_(rows, columns)] = np.where(np.isnan(earlier), 0, earlier) + block * scale
                titles.append(title)
    kept = [row for row, point in enumerate(listed) if not np.isnan(point.value)]
    matrix, points = (
        np.where(np.isnan(matrix), matrix.T, matrix)[np.ix_(kept, kept)],
        [listed[row] for row in kept],
    )
    absent = [
        point.name for point, variance in zip(points, np.diag(matrix), strict=True) if np.isnan(variance)
    ]
    matrix[np.isnan(matrix)] = 0
    if keys.covariance_is == "extra":
        return matrix
    with located(listing(paths, 2)):
        if absent:
            remedy = 'Add it, or set covariance_is = "extra" if the matrix adds to the errors of some points.'
            raise InputError(f"has no row for {listing(absent)}", remedy=remedy)
        factors = _factors(np.diag(matrix), points, errors, keys, titles)
    return np.asarray(matrix * np.outer(factors, factors))


def _factors(
    diagonal: Array, points: Sequence[Point], errors: Mapping[str, Array], keys: MatrixKeys, titles: list[str]
) -> Array:
    """What makes a covariance of the matrix, by its key or its name. Its numbers can only contradict those."""
    if not (diagonal > 0).all():
        raise InputError(f"the variance of {points[int(np.argmin(diagonal))].name!r} is not positive")
    meaning, variances = keys.covariance_is, sum((sizes**2 for sizes in errors.values()), 0 * diagonal)
    unit = any(np.allclose(diagonal, one, rtol=1e-3, atol=0) for one in (1, 100))
    if meaning == "correlation" or (meaning is None and unit and all(map(_CORRELATION.search, titles))):
        if not unit:
            raise InputError("is not a correlation matrix: its diagonal is neither 1 nor 100")
        if len(errors) > 1 and not keys.covariance_of and _PARTIAL.search(titles[0]):
            remedy = f"List those that it correlates in covariance_of, out of {listing(map(repr, errors))}."
            raise InputError("seems to correlate only some of the errors", remedy=remedy)
        return np.asarray(np.sqrt(variances / diagonal))
    factors = np.array([point.value if meaning == "relative" else 1 for point in points], dtype=float)
    diagonal = diagonal * factors**2
    differs = (variances != 0) & ~np.isclose(diagonal, variances, rtol=_AGREEMENT, atol=0)
    for row in np.flatnonzero(differs)[:1].tolist() if meaning != "total" else ():
        otherwise = (
            'If it adds to them, set covariance_of = []. If it overrules them, map their `labels` to "".'
            if meaning
            else 'If it is a correlation matrix, set covariance_is = "correlation". Or else set covariance_is = '
            '"total" if it replaces the errors, or "extra" if it adds to them.'
        )
        raise InputError(
            f"the variance of {points[row].name!r} is {diagonal[row]:.4g}, but its errors give {variances[row]:.4g}",
            remedy=f"If it stands for some of the errors {listing(map(repr, errors))}, list those in covariance_of. "
            f"If it has another unit, set covariance_scale. {otherwise}",
        )
    return factors


def _blocks(path: Path, points: Sequence[Point], keys: MatrixKeys) -> Iterator[tuple[str, Block]]:
    """A file's matrices, each with the words that say what it is."""
    names = [point.name for point in points]
    file = _plain_table(path, names) or open_file(path)
    if isinstance(file, Grid):
        file = _as_table(file, path, names)
    if isinstance(file, JetscapeFile):
        yield path.stem, _jetscape_block(file.require("Covariance"), points)
    elif not isinstance(file, HepDataTable):
        table, bare, by_position = file
        if by_position:
            _require_declared_order(points, keys)
        yield path.stem, _table_block(table, bare, names)
    else:
        for variable, rows, columns, values in _elements(file, keys):
            title = " ".join([path.stem, variable.name, *variable.qualifiers.values()])
            unit = split_unit(variable.name)[1]
            correlation = keys.covariance_is == "correlation" or (unit == "%" and _CORRELATION.search(title))
            if re.search("[%A-Za-z]", unit) and not (correlation or for_file(keys.covariance_scale, path)):
                _require_unit(unit, points, path)
            yield (
                title,
                _hepdata_block(_places(rows, points, keys), _places(columns, points, keys), values, points),
            )


def _require_declared_order(points: Sequence[Point], keys: MatrixKeys) -> None:
    """Refuse a pattern for the data files, whose order a matrix without names would follow."""
    sources = list(dict.fromkeys(Path(point.source) for point in points))
    for pattern in keys.file_names():
        if (
            len(found := [path.name for path in sources if fits(pattern.rpartition("../")[2], path)]) > 1
            and "*" in pattern
        ):
            raise InputError(
                f"knows the measurements only by position, and {pattern!r} does not say in which order its files come",
                remedy=f"List them in the matrix's order. By the alphabet, that would be file = {json.dumps(found)}.",
            )


def _require_unit(unit: str, points: Sequence[Point], path: Path) -> None:
    def base(text: str) -> str:
        return re.sub(r"[\s$^*(){}2²]", "", text.lower())

    for own in dict.fromkeys(point.unit for point in points):
        if (own or "%" in unit) and base(own) != base(unit):
            remedy = f'Set covariance_scale = {{ "{path.name}" = FACTOR }}, to turn {unit} into ({own})^2.'
            if "%" in unit:
                remedy = (
                    'For shares of the values, set covariance_is = "relative" and covariance_scale = 1e-4. '
                    "If it stands for only some of the errors, list their labels in covariance_of."
                )
            raise InputError(
                f"the matrix is in {unit}, but the measurements are in {own or 'no unit'}", remedy=remedy
            )


def _as_table(grid: Grid, path: Path, names: list[str]) -> _Matrix:
    width = grid.rows[-1].width if grid.rows else 0
    indexed = width > 1 and grid.rows[0].cells[0] == ""
    bare = names if width - indexed == len(names) else [f"#{number}" for number in range(width - indexed)]
    named = any(names[0] in row.cells for row in grid.rows) or any(
        all(name in text for name in names) for _, text in grid.comments
    )
    table = from_grid(grid, str(path), bare)
    return _Matrix(table, bare, not named and table.names[-len(names) :] == tuple(names))


def _plain_table(path: Path, names: list[str]) -> _Matrix | None:
    """The matrix in a long file whose top tells its layout. Any other, and any fault, is left to `open_file`."""
    if not is_text(path) or format_suffix(path) in (".yaml", ".yml", ".json"):
        return None
    lines = read_lines(path)
    while lines and not lines[-1].strip():
        lines.pop()
    top = lines[:_TOP_LINES]
    if len(lines) <= _TOP_LINES or is_export(top) or recognise(path, top):
        return None
    try:
        table, bare, by_position = _as_table(grid := split_text(top), path, names)
        require_within((len(table) + len(lines) - _TOP_LINES) * len(table.names), MAX_CELLS, "cells")
        table = with_plain_rows(table, lines[_TOP_LINES:], _TOP_LINES + 1, grid.separator)
        return _Matrix(table, bare, by_position)
    except (InputError, ValueError):
        return None


def _table_block(table: TextTable, bare: list[str], names: list[str]) -> Block:
    table, rows, columns = _labelled(table, bare, names)
    if len(rows) != len(columns):
        raise InputError(
            f"has {len(rows)} rows for {len(columns)} columns of numbers", remedy="It must be square."
        )
    if strange := sorted(set(rows) ^ set(columns)):
        raise InputError(f"its rows and columns differ in {listing(strange)}", remedy="Name each, and alike.")
    absent, spare = set(names) - set(columns), set(columns) - set(names)
    for name in sorted(spare)[:20]:
        if meant := nearest(name, absent):
            raise InputError(f"there is no measurement {name!r}", remedy=f"Did you mean {meant!r}?")
    if not (wanted := [name for name in columns if name not in spare]):
        raise InputError("names none of the measurements", remedy=did_you_mean(columns[0], names))
    block = table.matrix(wanted)[positions(wanted, rows)]
    # One triangle is enough.
    block = np.where(np.isnan(block), block.T, block)
    for row, column in np.argwhere(~np.isfinite(block))[:1]:
        raise table.fault("the element is missing or not finite", rows.index(wanted[row]), wanted[column])
    places = positions(wanted, names).tolist()
    return places, places, block


def _labelled(table: TextTable, bare: list[str], names: list[str]) -> tuple[TextTable, list[str], list[str]]:
    """The table, and the names of its rows and columns. Without any, they follow the measurements."""
    columns = [name for name in table.numeric_names if name]
    if not columns:
        raise InputError("holds no matrix of numbers")
    numeric = set(table.numeric_names)
    texts = [table.text(name) for name in table.names if name not in numeric]
    rows = list(texts[0]) if texts else columns
    if table.names == tuple(bare) and bare[0] not in numeric and len(rows) == len(columns) == len(set(rows)):
        named = {row: table.columns[column] for row, column in zip(rows, columns, strict=True)}
        return replace(table, columns=named), rows, rows
    if len(table) != len(rows) or (bare is not names and columns[-1] == bare[-1]):
        raise InputError(
            f"is a {len(table)} by {len(columns)} matrix, and there are {len(names)} measurements",
            remedy="Give it a row and a column for each, in their order, or else name its rows and columns.",
        )
    return table, rows, columns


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


def _elements(
    table: HepDataTable, keys: MatrixKeys
) -> Iterator[tuple[Variable, list[_Axis], list[_Axis], Array]]:
    """For each matrix: the bins of its elements' rows and of their columns, by axis, and their values."""
    chosen = list(choose_variables(table, Selection(variable=keys.covariance_variable)).values())
    axes = [_Axis(*axis) for axis in chosen[0].axes.items()]
    if len(axes) == 1 and len(chosen) == len(bins := axes[0].bins):
        values = np.concatenate([variable.table.numbers("value") for variable in chosen])
        across = [cell for cell in bins for _ in chosen]
        yield chosen[0], [_Axis("", bins * len(chosen))], [_Axis("", across)], values
        return
    if not axes or len(axes) % 2:
        raise InputError("is not a matrix: that has the measurements' independent variables twice")
    if len(chosen) > 1 and keys.covariance_variable is None:
        cause = f"holds several matrices: {listing(variable.name for variable in chosen)}"
        raise InputError(
            cause, remedy="Choose by name or number with covariance_variable. Those in a list add."
        )
    for variable in chosen:
        axes, half = [_Axis(*axis) for axis in variable.axes.items()], len(axes) // 2
        # Two axes come as x, z, x, z or as x, x, z, z.
        apart = [{cell.fields.get("bin") for cell in axis.bins} for axis in axes]
        rows, columns = (
            (axes[:half], axes[half:]) if apart[:half] == apart[half:] else (axes[::2], axes[1::2])
        )
        yield variable, rows, columns, variable.table.numbers("value")


def _as_numbers(cell: Bin) -> Bin:
    """A bin in words, such as $1$ or 2.0 TO 2.5, as the number or the range that it spells."""
    spelt = _RANGE.fullmatch(cell.text.replace("$", "").strip())
    if not spelt:
        return cell
    low, high = float(spelt[1]), float(spelt[2] or "nan")
    return Bin(low / 2 + high / 2, low, high) if spelt[2] else Bin(low)


def _own_bins(axes: list[_Axis], points: Sequence[Point], field: str) -> list[tuple[str | None, ...]]:
    """Where each point lies on a matrix's axes: by its qualifier of that name, or else by its next own axis."""
    qualifiers = [split_unit(re.sub(r"_\d+$", "", axis.title))[0] for axis in axes]
    plain = [
        n
        for n, name in enumerate(qualifiers)
        if name in _OWN_FIELDS or not all(name in p.fields for p in points)
    ]

    def position(point: Point, n: int) -> str | None:
        if n not in plain:
            return _key(Bin(text=point.fields[qualifiers[n]]), field)
        own = (
            point.fields.get(f"{field}{plain.index(n) + 1}")
            if len(plain) > 1
            else point.bin.fields.get(field)
        )
        return own and _key(Bin(text=own), field)

    return [tuple(position(point, n) for n in range(len(axes))) for point in points]


def _key(cell: Bin, field: str) -> str | None:
    return _as_numbers(cell).fields.get(field)


def _places(axes: list[_Axis], points: Sequence[Point], keys: MatrixKeys) -> list[int]:
    """The point of each element, or -1: by bin edges, by x, or else by bin number."""
    for field in ("bin", "x"):
        theirs = list(zip(*([_key(cell, field) for cell in axis.bins] for axis in axes), strict=True))
        own = _own_bins(axes, points, field)
        place = {key: number for number, key in enumerate(own)}
        if len(place) == len(own) and {
            key for key, point in zip(own, points, strict=True) if not np.isnan(point.value)
        } <= set(theirs):
            return [place.get(key, -1) for key in theirs]
    cells = list(map(_as_numbers, axes[0].bins))
    numbers = sorted({cell.x for cell in cells})
    if len(axes) == 1 and numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1))):
        indices = [int(point.fields.get("index", 0)) - 1 for point in points]
        if len(set(indices)) < len(points) or any(
            point.fields.get("points") != str(len(numbers)) for point in points
        ):
            indices = list(range(len(points))) if len(numbers) == len(points) else []
        if by_index := {index: number for number, index in enumerate(indices)}:
            _require_declared_order(points, keys)
            return [by_index.get(int(cell.x - numbers[0]), -1) for cell in cells]
    bins = [point.bin.fields.get("bin") for point in points]
    named = listing(dict.fromkeys(cell.fields.get("bin") for cell in cells))
    raise InputError(
        f"its bins, {named}, are not those of the measurements, {listing(bins)}",
        remedy="It needs their bins or their numbers. If two points share a bin, choose one `variable`.",
    )


def _hepdata_block(rows: list[int], columns: list[int], values: Array, points: Sequence[Point]) -> Block:
    matrix = np.full((len(points), len(points)), np.nan)
    for number, (row, column) in enumerate(zip(rows, columns, strict=True)):
        if min(row, column) >= 0 and not np.isnan(values[number]):
            if not np.isnan(matrix[row, column]) and matrix[row, column] != values[number]:
                raise InputError(
                    "this element is given twice, with two values", place=f"element {number + 1}"
                )
            matrix[row, column] = values[number]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)
    for row, column in np.argwhere(np.isnan(matrix)).tolist():
        if not np.isnan([points[row].value, points[column].value]).any():
            raise InputError(
                f"has no element for {points[row].name!r} with {points[column].name!r}", remedy="Add it."
            )
    return range(len(points)), range(len(points)), matrix
