"""The one reader of error columns, for measurements, run tables and a simulator's results."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from calib.core.arrays import Array
from calib.core.components import Correlation
from calib.core.errors import InputError, listing
from calib.core.settings import Settings
from calib.formats.tables.cells import LEVEL, is_missing, says_percent, sigmas_at
from calib.formats.tables.columns import ErrorColumn
from calib.formats.tables.reader import TextTable

_ENDING = r"[. _]*(?:err(?:or)?|unc(?:ertainty)?)?\.?"
_TOTAL = re.compile(rf"(?:tot(?:al)?|combined){_ENDING}", re.I)
_PART = r"(?:stat(?:istical)?|sys(?:t|tematic)?)"
_BOTH = re.compile(rf"{_PART}[. _]*(?:[-+&⊕]|and|plus)?[ _]*{_PART}{_ENDING}", re.I)
_FACTOR = re.compile(r"(?<![\w^.-])x?(?:10|0\.0|\d[\d.]*e[-+]?\d)|‰|ppm|per ?mil", re.I)
_SUBTOTAL = re.compile(r"(?<![a-z])tot(?:al)?(?![a-z])", re.I)
_RELATIVE = re.compile(
    r"(?<![a-z])(?:rel(?:ative)?|frac(?:tional)?)(?![a-z])|^(?:stat|syst?)?.?fraction$", re.I
)
_ROUNDING = 1.5
"""The factor by which a total of one figure can be less than the sum of its parts: 0.149 is printed as 0.1."""


class ErrorKeys(Settings):
    keep: tuple[str, ...] = ()
    """Further columns to read, for a discrepancy whose size follows one."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The label used here for each error's label in the files. An empty one leaves the error out."""
    percent: list[str] = Field(default_factory=list)
    """Labels whose plain numbers are percentages."""
    correlations: dict[str, Correlation] = Field(default_factory=dict)
    """The correlation of each error label. Other errors are independent between points."""
    covariance_of: list[str] | None = None
    """The labels that a covariance file stands for. The default is all."""


class ErrorShifts(NamedTuple):
    shifts: dict[str, Array]
    """The shifts by label, shaped (2, rows): the value's change under the upward and the downward variation, or NaN."""
    negative: list[tuple[int, str]]
    """The first row, and the name, of each column with a negative size."""
    assumed: list[str]
    percentages: set[str]
    """The labels whose every size is written as a percentage."""


def size(shifts: Array) -> Array:
    """One error for both sides. Its sign is the direction of the shift, for when it is correlated."""
    up, down = np.where(np.isnan(shifts), 0, shifts)
    larger = np.copysign(np.maximum(np.abs(up), np.abs(down)), np.where(up != 0, up, -down))
    return np.asarray(np.where(np.sign(up) * np.sign(down) < 0, up / 2 - down / 2, larger))


def total_error(errors: ErrorShifts) -> Array:
    """All labels in quadrature. NaN where none is given."""
    shifts = np.stack(list(errors.shifts.values()), axis=1)
    return np.where(np.isnan(shifts).all(axis=(0, 1)), np.nan, np.hypot.reduce(np.abs(size(shifts))))


@np.errstate(over="ignore", invalid="ignore")
def read_errors(
    table: TextTable,
    columns: Sequence[ErrorColumn],
    owner: tuple[TextTable, str],
    keys: ErrorKeys | None = None,
) -> ErrorShifts:
    """The errors that `columns` give for the `owner`, which is a table and its column of values."""
    keys, errors, values = keys or ErrorKeys(), ErrorShifts({}, [], [], set()), owner[0].numbers(owner[1])
    for given in dict.fromkeys(column.label for column in columns):
        if not (label := keys.labels.get(given, given)):
            continue
        own = sorted((column for column in columns if column.label == given), key=lambda column: -column.side)
        sizes, factors, shares = np.stack(
            [_read(table, column, owner, values, given in keys.percent) for column in own], 1
        )
        if [column.side for column in own] not in ([0], [1, -1]):
            remedy = (
                "Name the sides as in error_plus and error_minus, and give different errors different labels."
            )
            raise _fault(table, own, "an error needs one column, or one for each side", remedy)
        if len(own) == 1:
            shifts = sizes * factors * np.array([[1], [-1]])
            if not own[0].signed and label not in keys.correlations and (sizes < 0).any():
                errors.negative.append((int(np.argmax(sizes < 0)), own[0].name))
        elif own[0].signed:
            shifts = sizes * factors
        else:
            # A percentage of a negative value moves it the other way, but the upper side stays above.
            shifts = np.abs(sizes * factors) * np.array([[1], [-1]])
            turn = np.sign(owner[0].scales.get(owner[1], 1))
            shifts = np.where(factors[0] * turn < 0, shifts[::-1], shifts) * turn
            # As in HEPData, signs may say that the upward variation lowers the value.
            plus, minus = np.nan_to_num(sizes)
            against = (plus < 0) & ((minus >= 0) | (label in keys.correlations))
            against |= (plus == 0) & (minus > 0) & (plus * minus < 0).any() & (plus * minus <= 0).all()
            shifts = np.where(against, np.abs(sizes) * factors * np.array([[-1], [1]]), shifts)
        if label in errors.shifts:
            taken = size(errors.shifts[label]) != 0
            table.refuse(taken & (size(shifts) != 0), own[0].name, "`labels` gives two errors the same label")
            shifts = np.where(taken, errors.shifts[label], shifts)
        errors.shifts[label] = shifts
        if shares[np.nan_to_num(sizes) != 0].all():
            errors.percentages.add(label)
    if len(errors.shifts) > 1:
        _count_once(table, columns, errors, keys)
    return errors


def _fault(table: TextTable, columns: Sequence[ErrorColumn], cause: str, remedy: str) -> InputError:
    place = f"column {' and '.join(repr(column.name) for column in columns)}"
    return InputError(cause, file=table.source, place=place, remedy=remedy)


def _read(
    table: TextTable, column: ErrorColumn, owner: tuple[TextTable, str], values: Array, percent: bool
) -> Array:
    """The numbers as written, the factors that give them the unit and sign of `values`, and which are percentages."""
    sizes, marked = table.percentages(column.name)
    # In a file of errors, a column may have its value's name, and the factor of that name is the value's.
    key = column.name + "_error" * (column.name == owner[1])
    scale, follows = table.scales.get(key), owner[0].scales.get(owner[1], 1)
    unit, wanted = table.unit_of(column.name) * (not column.signed), _units(*owner)
    level = LEVEL.search(f"{column.label} [{unit * (unit not in wanted)}]")
    unit = unit if unit in wanted else LEVEL.sub("", unit).strip(" ,;")
    percent, points = percent or column.percent, says_percent(unit) and any(map(says_percent, wanted))
    percent |= says_percent(unit) and not points

    def refuse(cause: str, remedy: str, factor: str) -> InputError:
        """A factor of its own replaces the value's, and so must include it."""
        named = f"name it {key!r} and " * (key != column.name)
        scaled = f'{remedy}, {named}set scale = {{ "{key}" = {factor} }}.'
        return _fault(table, [column], cause, scaled)

    # HEPData's labels are free text, in which a bare 90% may be anything.
    if level and column.signed and not re.search(r"(?i)C\.?[LI]|sigma|σ", level[0]):
        level = None
    sigmas, shares = sigmas_at(level) if level else 1, percent or marked.any()
    if level and not (sigmas or shares or column.signed) and says_percent(level[0].lstrip("0123456789.")):
        remedy = "Take it out of the name. For percentages of the value, end the name in _percent."
        raise _fault(table, [column], f"{level[0]!r} is neither a unit nor a confidence level", remedy)
    if level and sigmas not in (0, 1) and scale is None:
        remedy = "Remove it if another column gives that. Or else, if it is Gaussian"
        raise refuse(
            f"the error is at {level[0]}, and one standard deviation is needed",
            remedy + " and in the value's unit" * (not shares),
            f"{(1 if shares else follows) / sigmas:.4g}",
        )
    if scale is None and not (percent or (marked | np.isnan(sizes)).all()):
        if points:
            remedy = "For a share of the value, end its name in _percent. For percentage points"
            raise refuse(
                "the value is a percentage too, so this error could mean two things",
                remedy,
                f"{follows:.12g}",
            )
        other = next((own for own in wanted if own != unit and (own or _FACTOR.search(unit))), None)
        if unit and other is not None and not (column.variance or _RELATIVE.search(unit)):
            cause = f"the error is in {unit}, but the value in {other or 'no unit'}"
            if len(wanted) > 1:
                raise _fault(
                    table, [column], cause, "Give each error in its row's unit, and the column none."
                )
            times = f" times {follows:.12g}, the value's own factor" * (follows != 1)
            raise refuse(cause, f"With F the factor from {unit} to {other or 'plain numbers'}{times}", "F")
    if not (shares or column.signed) and any(map(_RELATIVE.search, (column.label, unit))):
        remedy = "Write its cells as 5%, or end its name in _percent; fractions then need the `scale` 100."
        raise _fault(table, [column], "a relative error could be a fraction or a percentage", remedy)
    if column.variance:
        table.refuse(sizes < 0, column.name, "a variance is negative", "Correct it.")
        sizes, scale = np.sqrt(sizes), scale and abs(scale) ** 0.5
    # A cell's own % needs no factor, except from another confidence level.
    share = values / 100 * np.where(marked & (sigmas in (0, 1)), 1, scale or 1)
    return np.array([sizes, np.where(marked | percent, share, scale or follows), marked | percent])


def _units(table: TextTable, name: str) -> list[str]:
    """The units of a column of values: from the column `unit`, or else from its header."""
    cells = table.text(units) if name == table.find("value") and (units := table.find("unit")) else ("",)
    return list(dict.fromkeys(table.unit_of(name) if is_missing(cell) else cell for cell in cells))


def _count_once(
    table: TextTable, columns: Sequence[ErrorColumn], errors: ErrorShifts, keys: ErrorKeys
) -> None:
    """Take the other errors out of one that is named as their total. A name that leaves this open is refused."""
    shifts, declared = errors.shifts, {*keys.correlations, *keys.labels.values()}
    total = next(filter(_TOTAL.fullmatch, shifts), None)
    for label in shifts.keys() - declared if total is None else ():
        others = [other for other in shifts if other != label]
        systematic = [other for other in others if not other.lower().startswith("sta")]
        own = [column for column in columns if column.label == label]
        if _SUBTOTAL.search(label) and systematic and not label.lower().startswith("sta"):
            remedy = (
                f'If it does, leave it out (labels = {{ "{label}" = "" }}). If not, label it without "total".'
            )
            raise _fault(table, own, f"{label!r} may include {listing(map(repr, systematic))}", remedy)
        # In HEPData, an error without a label is one of the parts.
        if label == "error" and not own[0].signed:
            if len(others) > 1 or not systematic:
                remedy = "If it is, end its name in _total. If it adds to them, give it a label, as in error_other."
                raise _fault(
                    table, own, f"this error may be the total of {listing(map(repr, others))}", remedy
                )
            errors.assumed.append(f"the errors 'error' and {others[0]!r} add in quadrature")
    for both in filter(_BOTH.fullmatch, shifts):
        parts = [label for label in shifts if label != both and re.match("(?i)sta|sys", label)]
        if total is None and (
            unclear := [part for part in parts if not re.fullmatch(_PART + _ENDING, part, re.I)]
        ):
            remedy = f'Set labels = {{ "{both}" = "total" }} if it includes all others, or "other" if it adds to them.'
            own = [column for column in columns if keys.labels.get(column.label, column.label) == both]
            raise _fault(table, own, f"{both!r} may include {listing(map(repr, unclear))}", remedy)
        if parts:
            _include(table, errors, keys, both, parts)
    if total is not None:
        _include(table, errors, keys, total, [label for label in shifts if label != total])


def _include(table: TextTable, errors: ErrorShifts, keys: ErrorKeys, total: str, parts: list[str]) -> None:
    shifts, whole = errors.shifts, np.abs(size(errors.shifts[total]))
    summed, given = np.hypot.reduce([np.abs(size(shifts[label])) for label in parts]), whole > 0
    if (excess := given & (summed > _ROUNDING * whole)).any():
        cause, place = f"the error {total!r} is less than its parts", table.labels[int(np.argmax(excess))]
        raise InputError(
            cause, file=table.source, place=place, remedy="If it adds to them, give it another label."
        )
    errors.assumed.append(f"the error {total!r} includes {listing(map(repr, parts))}, which count once")
    if {*keys.correlations, *(keys.covariance_of or ())} & set(parts):
        # The parts carry the correlations, and the total keeps what they leave unexplained.
        shifts[total] = np.sqrt(np.maximum(whole**2 - summed**2, 0)) * np.array([[1], [-1]])
    else:
        shifts.update({label: np.where(given, 0, shifts[label]) for label in parts})
