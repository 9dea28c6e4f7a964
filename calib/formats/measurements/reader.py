"""From a study's `[data]` table to measurements with one covariance."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from calib.core.arrays import Array, Mask
from calib.core.checks import Check, Status
from calib.core.components import Component, Scale, covariance_of, decomposed
from calib.core.data import Data, independent_errors
from calib.core.errors import InputError, collected, did_you_mean, listing, located, raise_together
from calib.formats.measurements.covariance import MatrixKeys, read_covariance
from calib.formats.measurements.files import read_points
from calib.formats.measurements.points import Point, table_points, unmeasured_points
from calib.formats.measurements.selection import Selection
from calib.formats.tables.reader import TableSource, notice, open_table, read_table
from calib.formats.tables.recognise import BY_FILE, require_files
from calib.formats.tables.sources import MAX_POINTS, files_on_disk, find_paths, require_within
from calib.formats.tables.uncertainties import ErrorKeys, size

MAX_LABELS = 1000
_LARGEST = 1e150
"""The size beyond which a square is no longer finite."""


class DataTable(Selection):
    """One of several files, with a selection of its own."""

    file: str


class DataSource(Selection, MatrixKeys):
    """The files of one data set, for `read_data`. It takes the keys of a study's `[data]` that concern files.

    Args:
        file: A path, a pattern with `*`, or a list.
        tables: Further files, each with its own keys for choosing and naming points. Those set here are the defaults.
    """

    file: str | list[str] = Field(default_factory=list)
    tables: list[DataTable] = Field(default_factory=list)
    covariance_scaling: Scale | None = None
    """Whether the errors of a covariance matrix are shares of the true values, as `scale` says of a labelled error."""

    @model_validator(mode="after")
    def _require_a_file(self) -> Self:
        if not (self.file or self.tables):
            raise ValueError("the key 'file' is required")
        if not self.covariance:
            for key in (
                key
                for key in (*MatrixKeys.model_fields, "covariance_scaling")
                if "covariance" in key and getattr(self, key)
            ):
                raise ValueError(f"{key} needs a covariance file")
            return self
        if self.covariance_of == [] and self.covariance_is == "correlation":
            raise ValueError("a correlation matrix needs some errors in covariance_of")
        if self.replaced(self.correlations) & self.correlations.keys():
            raise ValueError(
                "a covariance file replaces the errors, so `correlations` would have no effect. Remove them, "
                'name the errors that it replaces in covariance_of, or set covariance_is = "extra" if it adds to them'
            )
        scaled = self.scale or any(table.scale for table in self.tables)
        if scaled and not (self.covariance_scale or self.covariance_is in ("correlation", "relative")):
            raise ValueError(
                "`scale` misses the matrix. Set covariance_scale to the square of the values' factor"
            )
        return self

    def replaced(self, labels: Iterable[str]) -> set[str]:
        """The errors that the matrix stands for."""
        if not self.covariance or self.covariance_is == "extra":
            return set()
        return set(labels if self.covariance_of is None else self.covariance_of)

    def file_names(self) -> list[str]:
        return [
            *([self.file] if isinstance(self.file, str) else self.file),
            *(table.file for table in self.tables),
        ]

    def selections(self, folder: str | Path) -> list[tuple[Path, Selection]]:
        shared = {key: getattr(self, key) for key in Selection.model_fields}
        found: list[tuple[Path, Selection]] = [(path, self) for path in find_paths(self.file, folder)]
        for table in self.tables:
            unset = {key: value for key, value in shared.items() if key not in table.model_fields_set}
            require_files(table, BY_FILE, paths := find_paths(table.file, folder))
            found += [(path, table.model_copy(update=unset)) for path in paths]
        require_files(self, BY_FILE, [path for path, _ in found])
        return found

    def files(self, folder: str | Path = ".") -> list[Path]:
        """Every file that `read_data` reads."""
        return files_on_disk(
            [path for path, _ in self.selections(folder)] + find_paths(self.covariance, folder)
        )


def read_data(
    source: "DataSource | TableSource", folder: str | Path = ".", keep: tuple[str, ...] = ()
) -> Data:
    """Read measurements with their errors.

    Args:
        source: A path, a table, or a `DataSource`.
        folder: Where relative paths start.
        keep: Further columns to read.

    Returns:
        The measurements, with notices of what was left out or assumed.
    """
    notices: list[Check] = []
    if not isinstance(source, DataSource):
        if isinstance(source, str | PathLike):
            name = str(Path(folder, source))
            points = read_points(Path(name), Selection(), ErrorKeys(keep=keep), notices)
        else:
            name = (table := open_table(source)).source
            with located(name):
                points = table_points(table, ErrorKeys(keep=keep), notices)
        return _combine(points, notices, DataSource(file=name), [], name)
    points, problems, selections = [], list[InputError](), source.selections(folder)
    for path, selection in selections:
        with collected(problems, path):
            points += read_points(
                path, selection, source.model_copy(update={"keep": source.keep + keep}), notices
            )
    raise_together(problems)
    described = listing(dict.fromkeys(path for path, _ in selections), 2)
    require_files(source, ["covariance_scale"], matrices := find_paths(source.covariance, folder))
    return _combine(points, notices, source, matrices, described)


def _combine(
    listed: list[Point], notices: list[Check], keys: DataSource, matrices: Sequence[Path], source: str
) -> Data:
    with located(source):
        require_within(len(listed), MAX_POINTS, "measurements")
        _require_known_labels(listed, keys)
        # HEPData's users cannot be asked to correct a table.
        points = [point for point in listed if not (point.published and math.isnan(point.value))]
        if dropped := [point for point in listed if point.published and math.isnan(point.value)]:
            message = f"points without a number were dropped: {listing(point.name for point in dropped)}"
            notices.append(notice("warn", dropped[0].source, message))
        labels = dict.fromkeys(label for point in points for label in point.shifts)
        shifts = {
            label: np.transpose([point.shifts.get(label, (0, 0)) for point in points]) for label in labels
        }
        errors = {label: size(pair) for label, pair in shifts.items()}
        _require_sound(points, errors, keys)
        groups, x = tuple(point.group for point in points), np.array([point.bin.x for point in points])
        replaced = keys.replaced(errors)
        components = [
            _component(label, shifts[label], points, keys) for label in errors if label not in replaced
        ]
        covariance = covariance_of(components, groups, x)
    values = np.array([point.value for point in points])
    if matrices:
        covered = {label: sizes for label, sizes in errors.items() if label in replaced}
        covariance += (matrix := read_covariance(matrices, listed, covered, keys))
        if np.isfinite(matrix).all() and (np.diag(matrix) >= 0).all():
            relative = keys.covariance_is == "relative"
            components += decomposed(
                matrix, values, groups, x, keys.covariance_scaling or ("relative" if relative else None)
            )
        if covered:
            notices.append(
                notice("pass", str(matrices[0]), f"stands for the errors {listing(map(repr, covered))}")
            )
        source = f"{source} with {listing([path.name for path in matrices], 2)}"
    else:
        notices += _unmapped(points, errors, keys)
    correlated = replaced | {label for label in keys.correlations if keys.correlations[label].strength}
    sides = _sides(shifts, correlated, np.diag(covariance))
    one_sided = (sides == 0).any(axis=0) & (sides != 0).any(axis=0)
    notices += _oddities(points, shifts, correlated, one_sided)
    uneven = np.flatnonzero(~np.isclose(sides[0], sides[1], rtol=1e-9, atol=0) & ~one_sided).tolist()
    names = tuple(point.name for point in points)
    limits = {point.name: point.limit for point in points if point.limit}
    asymmetric = {names[row]: tuple(sides[:, row].tolist()) for row in uneven}
    return Data(
        names,
        values,
        covariance,
        groups,
        x,
        source,
        limits=limits,
        asymmetric=asymmetric,
        independent=independent_errors(components, names, {*limits, *asymmetric}),
        components=tuple(components),
        labels={point.name: point.label for point in points if point.label},
        units={point.name: point.unit for point in points if point.unit},
        kept={point.name: point.kept for point in points if point.kept},
        notices=tuple(dict.fromkeys(notices)),
    )


def _component(label: str, shifts: Array, points: Sequence[Point], keys: DataSource) -> Component:
    """One labelled error. If it is shared and has unequal sides, it gets the mean and variance of a two-piece normal."""
    sizes = size(shifts)
    percentage = all(label in point.percentages for point in compress(points, sizes))
    component = Component.declared(label, sizes, keys.correlations.get(label), percentage)
    up, down = shifts
    if component.correlation is None or not (uneven := (up * down <= 0) & (up != -down)).any():
        return component
    spread = np.copysign(np.sqrt((1 - 2 / np.pi) * (up + down) ** 2 + np.abs(up * down)), sizes)
    offsets = np.sqrt(2 / np.pi) * (up + down)
    return replace(component, sizes=np.where(uneven, spread, sizes), offsets=np.where(uneven, offsets, 0))


def read_unmeasured(source: TableSource, keep: tuple[str, ...] = ()) -> Data:
    """The observables that `source` lists for prediction, with their groups, `x` and the further columns `keep`.

    Their values are zero and their errors one, and neither means anything.
    """
    table = read_table(source)
    with located(table.source):
        points = [
            replace(point, shifts={"error": np.array([1.0, -1.0])})
            for point in unmeasured_points(table, keep)
        ]
    return _combine(points, [], DataSource(file=table.source), [], table.source)


def _sides(shifts: Mapping[str, Array], correlated: set[str], variances: Array) -> Array:
    """The whole error below and above each value. Only independent errors differ between the two."""
    squares = np.array([variances, variances])
    for label in (label for label in shifts if label not in correlated):
        pair = np.sort(shifts[label], axis=0)
        squares += np.where((pair[0] <= 0) & (pair[1] >= 0), pair**2 - size(pair) ** 2, 0)
    return np.sqrt(np.where(squares > 1e-12 * np.abs(variances), squares, 0))


def _oddities(
    points: Sequence[Point], shifts: Mapping[str, Array], correlated: set[str], one_sided: Mask
) -> Iterator[Check]:
    """Where an error had to be made symmetric, or was empty."""
    up, down = np.reshape(list(shifts.values()), (-1, 2, len(points))).transpose(1, 0, 2)
    signs, shared = np.sign(up) * np.sign(down), np.isin(list(shifts), list(correlated))[:, None]
    lone = (np.isnan(up) != np.isnan(down)) | ((signs == 0) & (up != down) & one_sided & ~shared)
    kinds: list[tuple[Status, str, Mask]] = [
        ("warn", "both sides of an error have the same sign, and the larger was used", signs > 0),
        ("warn", "a one-sided error was used for both sides", lone),
        ("warn", "an empty error was taken as zero", np.isnan(up) & np.isnan(down)),
    ]
    for status, message, where in kinds:
        if odd := list(compress(points, map(any, where.T))):
            labels, names = map(repr, compress(shifts, map(any, where))), (point.name for point in odd)
            yield notice(status, odd[0].source, f"{message} ({listing(labels)} at {listing(names, 3)})")


def _unmapped(points: Sequence[Point], errors: Mapping[str, Array], keys: ErrorKeys) -> Iterator[Check]:
    """A notice of the errors taken as independent. HEPData does not say which are, so there it is a warning."""
    labels = [name for name in errors if name not in keys.correlations and np.count_nonzero(errors[name]) > 1]
    message = f"Errors taken as independent between points: {listing(map(repr, labels), 12)}."
    remedy = "Say under `correlations` how each is correlated; strength = 0 means independent."
    doubtful = not all(re.match("(?i)sta|.*uncor", label) for label in labels)
    if labels not in ([], ["error"]):
        warn = doubtful and any(point.published for point in points)
        yield Check("data file", "warn" if warn else "pass", message, remedy if warn else "")


def _require_known_labels(points: Sequence[Point], keys: DataSource) -> None:
    given = sorted({label for labels in {point.written for point in points} for label in labels})
    require_within(len(given), MAX_LABELS, "error labels")
    used, problems = [keys.labels.get(label, label) for label in given], []
    for key, known in ("labels", given), ("percent", given), ("correlations", used), ("covariance_of", used):
        for label in (label for label in getattr(keys, key) or () if label not in known):
            cause = f"`{key}` names the error label {label!r}, which no point has"
            problems.append(InputError(cause, remedy=did_you_mean(label, known)))
    raise_together(problems)


def _require_sound(points: Sequence[Point], errors: Mapping[str, Array], keys: DataSource) -> None:
    if not points:
        raise InputError("holds no measurements", remedy="It needs values that are numbers.")
    problems, first = [], dict[str, Point]()
    largest = np.abs([np.zeros(len(points)), *errors.values()]).max(axis=0)
    for point, error in zip(points, largest, strict=True):
        earlier = first.setdefault(point.name, point)
        remedy = "Correct or remove it."
        if not point.name:
            cause = "the observable has no name"
        elif earlier is not point:
            cause = f"{point.name!r} is listed twice, first in {Path(earlier.source).name}, {earlier.place}"
            remedy = "Remove one, or give each point its own name."
        elif not abs(point.value) < _LARGEST:
            cause = f"the value of {point.name!r} is missing or not finite"
        elif not error < _LARGEST:
            cause = f"an error of {point.name!r} is not finite"
        elif not (error or keys.covariance):
            cause = f"the error of {point.name!r} is missing or zero"
            if not (point.shifts or point.published):
                remedy = "Add a column `error` (NAME_error in a table of one row), or give a covariance file."
        else:
            continue
        problems.append(InputError(cause, file=point.source, place=point.place, remedy=remedy))
    if len(problems) > 5:
        problems[5:] = [InputError(f"{len(problems) - 5} more points have faults")]
    raise_together(problems)
