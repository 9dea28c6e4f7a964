"""From a study's `[data]` table to measurements with one covariance."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from calib.core.arrays import Array
from calib.core.checks import Check, Status
from calib.core.data import Correlation, Data
from calib.core.errors import InputError, did_you_mean, listing, located, raise_together
from calib.formats.covariance import read_matrix
from calib.formats.datafiles import Points, Selection, notice, read_points, table_points
from calib.formats.measurements import Point
from calib.formats.sources import MAX_POINTS, files_on_disk, find_paths, require_within
from calib.formats.tables import TableSource, read_table

MAX_LABELS = 1000


class DataTable(Selection):
    """One of several files, with a selection of its own."""

    file: str


class DataSource(Selection):
    """The files of one data set. The keys of `Selection` hold for every table that does not set them."""

    file: str | list[str] = []
    tables: list[DataTable] = []
    labels: dict[str, str] = {}
    """From an error's label in the files to the label used here, to join different spellings."""
    percent: list[str] = []
    """HEPData: labels whose plain numbers are percentages."""
    correlations: dict[str, Correlation] = {}
    """By error label. Other errors are independent between points."""
    covariance: str | list[str] = []
    covariance_is: Literal["total", "extra", "correlation"] | None = None
    """Whether the matrix replaces the table's errors, adds to them, or holds their correlation."""

    @model_validator(mode="after")
    def _require_a_file(self) -> Self:
        if not (self.file or self.tables):
            raise ValueError("the key 'file' is required")
        if self.covariance_is and not self.covariance:
            raise ValueError("covariance_is needs a covariance file")
        return self

    def selections(self, folder: str | Path) -> list[tuple[Path, Selection]]:
        shared = {key: getattr(self, key) for key in Selection.model_fields}
        found: list[tuple[Path, Selection]] = [(path, self) for path in find_paths(self.file, folder)]
        for table in self.tables:
            unset = {key: value for key, value in shared.items() if key not in table.model_fields_set}
            found += [(path, table.model_copy(update=unset)) for path in find_paths(table.file, folder)]
        return found

    def files(self, folder: str | Path = ".") -> list[Path]:
        """Every file that `read_data` reads."""
        return files_on_disk(
            [path for path, _ in self.selections(folder)] + find_paths(self.covariance, folder)
        )


def read_data(source: "DataSource | TableSource", folder: str | Path = ".") -> Data:
    if isinstance(source, DataSource):
        files, problems = [], []
        for path, selection in source.selections(folder):
            try:
                files.append(read_points(path, selection, source.percent))
            except InputError as problem:
                problems.append(problem)
        raise_together(problems)
        return _combine(files, source, folder)
    if isinstance(source, str | PathLike):
        return _combine(
            [read_points(Path(folder, source), Selection(), ())], DataSource(file=str(source)), folder
        )
    table = read_table(source)
    with located(table.source):
        return _combine([table_points(table, Selection())], DataSource(file=table.source), folder)


def _combine(files: Sequence[Points], settings: DataSource, folder: str | Path) -> Data:
    listed = [point for file in files for point in file.points]
    source = listing(dict.fromkeys(point.source for point in listed), 2) or listing(settings.files(folder), 2)
    with located(source):
        require_within(len(listed), MAX_POINTS, "measurements")
        _require_known_labels(files, settings)
        listed = [_relabelled(point, settings.labels) for point in listed]
        published = [file.published for file in files for _ in file.points]
        kept = [row for row, point in enumerate(listed) if not (published[row] and math.isnan(point.value))]
        points = [listed[row] for row in kept]
        if not points:
            raise InputError("holds no measurements", remedy="It needs values that are numbers.")
        _require_sound(points, [published[row] for row in kept], settings)
        errors = _errors_by_label(points)
        notices = [each for file in files for each in file.notices]
        notices += _notices(listed, errors, settings, any(published))
        groups, x = tuple(point.group for point in points), np.array([point.bin.x for point in points])
        covariance = np.zeros((len(points), len(points)))
        for label, sizes in errors.items():
            if label in settings.correlations:
                covariance += settings.correlations[label].matrix(groups, x) * np.outer(sizes, sizes)
            else:
                covariance[np.diag_indices(len(points))] += sizes**2
    if paths := find_paths(settings.covariance, folder):
        with located(listing(paths, 2)):
            covariance = _with_matrix(
                covariance, read_matrix(paths, listed)[np.ix_(kept, kept)], points, settings
            )
        source = f"{source} with {listing([path.name for path in paths], 2)}"
    values = np.array([point.value for point in points])
    return Data(tuple(point.name for point in points), values, covariance, groups, x, source, tuple(notices))


def _require_known_labels(files: Sequence[Points], settings: DataSource) -> None:
    given = {label: None for file in files for point in file.points for label in point.shifts}
    require_within(len(given), MAX_LABELS, "error labels")
    published = {label for file in files if file.published for point in file.points for label in point.shifts}
    used = {settings.labels.get(label, label): None for label in given}
    raise_together(
        [
            InputError(
                f"`{key}` names the error label {label!r}, which no {kind} has",
                remedy=did_you_mean(label, known),
            )
            for key, labels, known, kind in (
                ("labels", settings.labels, list(given), "point"),
                ("percent", settings.percent, sorted(published), "HEPData table"),
                ("correlations", settings.correlations, list(used), "point"),
            )
            for label in labels
            if label not in known
        ]
    )


def _relabelled(point: Point, labels: dict[str, str]) -> Point:
    shifts = {labels.get(label, label): pair for label, pair in point.shifts.items()}
    if len(shifts) < len(point.shifts):
        raise InputError(
            "`labels` gives two errors of one point the same label", file=point.source, place=point.place
        )
    return replace(point, shifts=shifts)


def _size(up: float, down: float) -> float:
    """One error for both sides. Its sign is the direction of the shift, which matters once it is correlated."""
    up, down = (0.0 if math.isnan(side) else side for side in (up, down))
    if min(up, down) < 0 < max(up, down):
        return up / 2 - down / 2
    return math.copysign(max(abs(up), abs(down)), up or -down)


def _require_sound(points: Sequence[Point], published: Sequence[bool], settings: DataSource) -> None:
    problems, first = [], dict[str, Point]()
    for point, signed in zip(points, published, strict=True):
        sizes = {label: _size(*pair) for label, pair in point.shifts.items()}
        earlier = first.setdefault(point.name, point)
        remedy = "Correct or remove it."
        if not point.name:
            cause = "the observable has no name"
        elif earlier is not point:
            cause = f"{point.name!r} is listed twice, first in {Path(earlier.source).name}, {earlier.place}"
            remedy = "Remove one, or give each point its own name."
        elif not abs(point.value) < 1e150:
            cause = f"the value of {point.name!r} is missing or not finite"
        elif not signed and any(
            size < 0 and label not in settings.correlations for label, size in sizes.items()
        ):
            cause = f"an error of {point.name!r} is negative"
        elif not all(abs(size) < 1e150 for size in sizes.values()):
            cause = f"an error of {point.name!r} is not finite"
        elif not (any(sizes.values()) or settings.covariance):
            cause = f"the error of {point.name!r} is missing or zero"
            if not (point.shifts or signed):
                remedy = "Add a column `error` (NAME_error in a table of one row), or give a covariance file."
        else:
            continue
        problems.append(InputError(cause, file=point.source, place=point.place, remedy=remedy))
    if len(problems) > 5:
        problems[5:] = [InputError(f"{len(problems) - 5} more points have faults")]
    raise_together(problems)


def _errors_by_label(points: Sequence[Point]) -> dict[str, Array]:
    labels = dict.fromkeys(label for point in points for label in point.shifts)
    return {
        label: np.array([_size(*point.shifts.get(label, (0, 0))) for point in points]) for label in labels
    }


_ODDITIES: list[tuple[Status, Callable[[float, float], bool], str]] = [
    (
        "pass",
        lambda up, down: up * down < 0 and up != -down,
        "asymmetric errors became the mean of their two sides",
    ),
    (
        "warn",
        lambda up, down: up * down > 0,
        "both sides of an error have the same sign, and the larger was used",
    ),
    ("warn", lambda up, down: (abs(up) > 0) != (abs(down) > 0), "a one-sided error was used for both sides"),
    ("warn", lambda up, down: math.isnan(up) and math.isnan(down), "an empty error was taken as zero"),
]


def _notices(
    listed: Sequence[Point], errors: dict[str, Array], settings: DataSource, published: bool
) -> list[Check]:
    notices = []
    for file in dict.fromkeys(point.source for point in listed):
        own = [point for point in listed if point.source == file]
        if dropped := [point.name for point in own if math.isnan(point.value)]:
            notices.append(notice("warn", file, f"points without a number were dropped: {listing(dropped)}"))
        for status, applies, message in _ODDITIES:
            odd = [
                (label, point.name)
                for point in own
                for label, pair in point.shifts.items()
                if applies(*pair) and not math.isnan(point.value)
            ]
            if odd:
                labels, names = (dict.fromkeys(each) for each in zip(*odd, strict=True))
                notices.append(notice(status, file, f"{message} ({listing(labels)}, at {listing(names, 3)})"))
    unmapped = [label for label in errors if label not in settings.correlations]
    if unmapped and unmapped != ["error"] and len(listed) > 1 and not settings.covariance:
        systematic = published and not all(
            re.match("sta|.*uncorr", label, re.IGNORECASE) for label in unmapped
        )
        message = (
            f"Errors with these labels were taken as independent between points: {listing(unmapped, 12)}."
        )
        remedy = "Say under `correlations` how each is correlated; strength = 0 means independent."
        notices.append(Check("data file", "warn" if systematic else "pass", message, remedy * systematic))
    return notices


def _with_matrix(own: Array, matrix: Array, points: Sequence[Point], settings: DataSource) -> Array:
    """Join the covariance of the table's `own` errors to the matrix from the files, NaN where they give none."""
    variances, diagonal = np.diag(own), np.diag(matrix)
    covered = ~np.isnan(diagonal)
    if not covered.all() and settings.covariance_is != "extra":
        name = points[int(np.argmin(covered))].name
        raise InputError(
            f"has no row for {listing(point.name for point, has in zip(points, covered, strict=True) if not has)}",
            remedy=f'Check the spelling of {name!r}. A matrix for one error of some points needs covariance_is = "extra".',
        )
    matrix = np.where(np.isnan(matrix), 0, matrix)
    unit = np.allclose(diagonal, 1, rtol=0, atol=1e-3) or np.allclose(diagonal, 100, rtol=0, atol=0.1)
    agrees = (variances == 0) | np.isclose(diagonal, variances, rtol=0.1, atol=0)
    meaning = settings.covariance_is or ("total" if agrees.all() else "correlation" if unit else None)
    if meaning is None:
        row = int(np.argmin(agrees))
        raise InputError(
            f"the variance of {points[row].name!r} is {diagonal[row]:.4g}, but its errors give {variances[row]:.4g}",
            remedy='Set covariance_is = "total" if the matrix replaces the errors, or "extra" if it adds to them.',
        )
    if meaning == "extra":
        return own + matrix
    if settings.correlations:
        raise InputError(
            "gives the whole covariance, so `correlations` would have no effect",
            remedy='Remove them, or set covariance_is = "extra" if the matrix adds to the errors.',
        )
    if meaning == "total":
        return matrix
    if not unit:
        raise InputError("is not a correlation matrix: its diagonal is neither 1 nor 100")
    scale = np.sqrt(variances / diagonal)
    return matrix * np.outer(scale, scale)
