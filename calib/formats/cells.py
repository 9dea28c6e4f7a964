"""One cell of a table: the ways in which people write a number, and text that must stay text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from calib.core.errors import InputError

MISSING = frozenset(
    {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "none", "null", "-", "--", "–", "—", "−"}
)
_EXPONENT = r"(?:[eEdD][-+−]?\d+)?"
_SIGN = "[-+−]?"
_GAP = "'’ \u00a0\u2009\u202f"
_PLAIN = re.compile(
    rf"{_SIGN}(?:(?:\d+(?:[.,]\d*)?|[.,]\d+){_EXPONENT}|(?i:inf(?:inity)?)|\d?\.\d{{3,}}[-+]\d{{3}})",
    re.ASCII,
)
_GROUPED = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}([.,{_GAP}])\d{{3}}(?:\1\d{{3}})*(?:(?!\1)[.,]\d+)?", re.ASCII)
_THOUSAND_OR_DECIMAL = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}")
_TO_PYTHON = str.maketrans("−dD,", "-ee.")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    """Percentages count."""
    cell = cell.removesuffix("%").rstrip()
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


@dataclass(frozen=True)
class Notation:
    """Which decimal marks a table is seen to use. They settle what 1,234 and 1.234 mean."""

    point: bool = True
    comma: bool = False

    @classmethod
    def of(cls, columns: Sequence[Sequence[str]], semicolons: bool) -> "Notation":
        if not any("," in "".join(column) for column in columns):
            return cls()
        marks = set()
        for column in columns:
            for cell in column:
                if (
                    cell.count(",") + cell.count(".") == 1
                    and (mark := "," if "," in cell else ".") not in marks
                ):
                    certain = not _THOUSAND_OR_DECIMAL.fullmatch(cell) or (semicolons and mark == ",")
                    if certain and is_number(cell):
                        marks.add(mark)
        return cls(point="." in marks, comma="," in marks)

    @property
    def decimal_commas(self) -> bool:
        return self.comma and not self.point

    def number(self, cell: str) -> float:
        """NaN for a missing value."""
        if _THOUSAND_OR_DECIMAL.fullmatch(cell) and ("," in cell) != self.decimal_commas:
            decimal, thousands = cell.replace(",", "."), re.sub("[.,]", "", cell)
            raise InputError(
                f"{cell!r} could mean {decimal} or {thousands}",
                remedy="Save the table with decimal points and without thousands separators.",
            )
        if _PLAIN.fullmatch(cell):
            # Fortran drops the E from an exponent of three digits.
            return float(re.sub(r"(?<=\d)(?=[-+])", "e", cell.translate(_TO_PYTHON)))
        if grouped := _GROUPED.fullmatch(cell):
            return float(cell.replace(grouped[1], "").translate(_TO_PYTHON))
        if is_missing(cell):
            return math.nan
        remedy = "Correct it, or mark a missing value with nan."
        if cell.endswith("%"):
            remedy = "Only an error can be a percentage."
        elif "±" in cell or "+-" in cell.replace("/", "") or re.fullmatch(r"[-+.\d]+\(\d+\)", cell):
            remedy = "Give the error a column of its own."
        raise InputError(f"{cell!r:.60} is not a number", remedy=remedy)


def _needs_guard(text: str) -> bool:
    return (
        text.startswith((*"=+-@#' \t\r\n", "\ufeff")) or is_number(text) or (is_missing(text) and text != "")
    )


def guarded(text: str) -> str:
    """With the apostrophe that keeps a spreadsheet from taking it for a formula or a number."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    if not cell.startswith("'"):
        return cell
    if _needs_guard(cell[1:]):
        return cell[1:]
    return cell[1:-1] if len(cell) > 2 and cell.endswith("'") else cell
