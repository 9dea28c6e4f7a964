"""What the names of columns say: which hold errors, and which are only bookkeeping."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.formats.tables import Table

IDENTIFIER = re.compile(
    r"(?:run|job|design|design[ _]?point)(?:[ _]?(?:id|no|number|index))?|id", re.IGNORECASE
)
_BOOKKEEPING = re.compile(
    rf"|{IDENTIFIER.pattern}|index|idx|#|unnamed: \d+|(?:random_)?seed|(?:n_?|num_)?events", re.IGNORECASE
)
PERCENT = re.compile(r"[ _]*(?:%|\[%\]|\(%\)|(?<=[ _])(?:percent|pct))(?=$|[ _])", re.IGNORECASE)
_SIDE = re.compile(
    r"(?:[ _,](plus|up|upper|high|hi)|[ _]?(\+)|[ _,](minus|down|lower|low|lo)|[ _]?(-))$", re.I
)
_ERROR_WORD = "(?:errors?|err|uncertainty|unc)"
_OF_OBSERVABLE = re.compile(rf"(.+?)[ _]{_ERROR_WORD}(?:[ _](.+))?", re.IGNORECASE)
_OF_VALUE = re.compile(
    rf"(?:value[ _])?{_ERROR_WORD}(?:[ _](.+))?|(stat|syst?|statistical|systematic)\.?(?:[ _]{_ERROR_WORD})?"
    rf"|(?!x[ _])(.+)[ _]{_ERROR_WORD}|sigma|sd|std",
    re.IGNORECASE,
)


class ErrorColumn(NamedTuple):
    name: str
    label: str
    side: int
    """+1 or -1 for one side of an asymmetric error, else 0."""
    percent: bool


def is_bookkeeping(name: str) -> bool:
    return _BOOKKEEPING.fullmatch(name) is not None


def _stem(name: str) -> tuple[str, int, bool]:
    """The name without its marks for a side and for per cent, and those marks."""
    stem, percent = PERCENT.subn("", name)
    side = _SIDE.search(stem)
    return (
        (stem[: side.start()], 1 if side[1] or side[2] else -1, percent > 0)
        if side
        else (stem, 0, percent > 0)
    )


def error_of_value(name: str) -> ErrorColumn | None:
    """For a table with a row a point: `error`, `error_LABEL` and their like."""
    stem, side, percent = _stem(name)
    if match := _OF_VALUE.fullmatch(stem):
        return ErrorColumn(name, match[1] or match[2] or match[3] or "error", side, percent)
    return None


def errors_by_observable(table: Table, known: Collection[str] = ()) -> dict[str, list[ErrorColumn]]:
    """For a table with a column an observable: `NAME_error` and its like, by NAME.

    A column that is itself `known` as a parameter or observable is not an error.
    """
    by_lower = {name.lower(): name for name in (*known, *table.names)}
    found: dict[str, list[ErrorColumn]] = {}
    for name in table.names:
        if name in known or not (
            match := _OF_OBSERVABLE.fullmatch(name.removesuffix("+").removesuffix("-"))
            or _OF_OBSERVABLE.fullmatch(_stem(name)[0])
        ):
            continue
        owner = (
            match[1] if match[1] in table or match[1] in known else by_lower.get(match[1].lower(), match[1])
        )
        stem, side, percent = _stem(name[len(match[1]) :])
        label = re.sub(rf"^[ _]{_ERROR_WORD}[ _]?", "", stem, flags=re.IGNORECASE)
        found.setdefault(owner, []).append(ErrorColumn(name, label or "error", side, percent))
    return found


def read_errors(table: Table, columns: list[ErrorColumn], values: Array) -> dict[str, tuple[Array, Array]]:
    """The upward and downward shift of each label; a symmetric error e gives (e, -e)."""
    shifts = {}
    for label in dict.fromkeys(column.label for column in columns):
        own = sorted((column for column in columns if column.label == label), key=lambda column: -column.side)
        sizes = [table.errors(column.name, values, column.percent) for column in own]
        sides = [column.side for column in own]
        if sides == [0]:
            shifts[label] = sizes[0], -sizes[0]
        elif sides == [1, -1]:
            shifts[label] = np.abs(sizes[0]), -np.abs(sizes[1])
        else:
            raise InputError(
                "an error needs one column, or one for each side",
                file=table.source,
                place=f"column {' and '.join(repr(column.name) for column in own)}",
                remedy="Name the sides as in error_plus and error_minus, and give different errors different labels.",
            )
    return shifts


def total_error(table: Table, columns: list[ErrorColumn], values: Array) -> Array:
    """All labels in quadrature, each the mean of its two sides. NaN where none is given."""
    for column in columns:
        if not column.side:
            negative = table.errors(column.name, values) < 0
            table.refuse(negative, column.name, "an error is negative", "Correct it.")
    sizes = np.array([up / 2 - down / 2 for up, down in read_errors(table, columns, values).values()])
    return np.where(np.isnan(sizes).all(axis=0), np.nan, np.hypot.reduce(np.where(np.isnan(sizes), 0, sizes)))
