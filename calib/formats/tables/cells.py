"""One cell of a table: the ways in which people write a number, and text that must stay text."""

import math
import re
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from calib.core.arrays import Array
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
_ANNOTATED = re.compile(r"[<>≤≥]=? *[-+.\deE]+|[-+−.\deE]+ *(?:(?:±|\+/?-) *[-+.\deE %]+|\(\d+\))")
LEVEL = re.compile(
    r"(?<![a-z\d.])(?:(?P<sigmas>[1-9](?:\.\d+)?)[ _-]?(?:sigma|σ)"
    r"|(?P<first>C\.?[LI]\.?[ _=]*)?(?P<share>\d\d?(?:\.\d+)?)"
    r"(?(first)(?!\d)%?|[ _]?(?:(?:%|per ?cent|pct)(?:[ _]?C\.?[LI]\b\.?)?|C\.?[LI]\b\.?)))",
    re.I,
)
"""A confidence level, such as 68% CL or 2 sigma."""
_PERCENT = re.compile(
    rf"(?P<level>{LEVEL.pattern})|\[%\]|\(%\)|%|(?<![a-z])(?:per ?cent(?:age)?|pct)(?![a-z])", re.I
)
_TO_PYTHON = str.maketrans("−dD,", "-ee.")


def without_percent(text: str) -> str:
    """A % after a number, as in 68% CL or 0-5%, is no unit and stays."""
    return _PERCENT.sub(r"\g<level>", text)


def says_percent(text: str) -> bool:
    return without_percent(text) != text


def sigmas_at(level: re.Match[str]) -> float:
    """The standard deviations of a Gaussian at this level. It is 0 for a number too small to be a level."""
    if level["sigmas"]:
        return float(level["sigmas"])
    share = min(float(level["share"]), 99.9999)
    return 0 if share < 50 else 1 if 68 <= share < 69 else NormalDist().inv_cdf(0.5 + share / 200)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number or a percentage."""
    cell = cell.removesuffix("%").rstrip()
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


def is_numeric(cell: str) -> bool:
    """Whether a cell is a number, even with an error or a limit's sign: that shows where the data lie."""
    return is_number(cell) or _ANNOTATED.fullmatch(cell) is not None


def has_decimal_commas(columns: Sequence[Sequence[str]], separator: str) -> bool:
    """Whether the table shows no decimal point, and has the marks of a language that writes a comma."""
    suspected = separator == ";"
    # Among semicolons, one comma that cannot group thousands outweighs any point.
    if suspected and any(
        re.fullmatch(r"[-\d.]*,\d+", cell) and not _THOUSAND_OR_DECIMAL.fullmatch(cell)
        for column in columns
        for cell in column
        if "," in cell
    ):
        return True
    for column in columns:
        if "," not in (joined := "".join(column)) and "." not in joined:
            continue
        for cell in (cell for cell in column if not _THOUSAND_OR_DECIMAL.fullmatch(cell) and is_number(cell)):
            if cell.count(",") > 1 or (cell.count(".") == 1 and cell.rfind(".") > cell.rfind(",")):
                return False
            # The last is a spreadsheet's 987 beside its 1.234.
            suspected |= (
                cell.count(",") == 1
                or "." in cell
                or (separator == "\t" and len(cell) == 3 and "." in joined)
            )
    return suspected


def parse_number(cell: str, decimal_commas: bool = False) -> float:
    """A cell's number, or NaN for a missing value."""
    if _THOUSAND_OR_DECIMAL.fullmatch(cell) and ("," in cell) != decimal_commas:
        decimal, thousands = cell.replace(",", "."), re.sub("[.,]", "", cell)
        raise InputError(
            f"{cell!r} could mean {decimal} or {thousands}",
            remedy=f"Write {decimal}0, or save the table without thousands separators.",
        )
    if _PLAIN.fullmatch(cell):
        # Fortran drops the E from an exponent of three digits.
        return float(re.sub(r"(?<=\d)(?=[-+])", "e", cell.translate(_TO_PYTHON)))
    if grouped := _GROUPED.fullmatch(cell):
        return float(cell.replace(grouped[1], "").translate(_TO_PYTHON))
    if is_missing(cell):
        return math.nan
    remedy = "Correct it, or mark a missing value with nan. In a row of units, put each in brackets."
    if cell.startswith(tuple("<>≤≥")):
        remedy = "Write the number alone, and upper or lower in a column `limit`."
    elif _ANNOTATED.fullmatch(cell):
        remedy = "Give the error a column of its own."
    elif cell.endswith("%") and is_number(cell):
        remedy = "Only an error can be a percentage."
    raise InputError(f"{cell!r:.60} is not a number", remedy=remedy)


def _needs_guard(text: str) -> bool:
    return (
        text.startswith((*"=+-@#' \t\r\n", "\ufeff")) or is_number(text) or (is_missing(text) and text != "")
    )


def guarded(text: str) -> str:
    """The text with the apostrophe that keeps a spreadsheet from taking it for a formula or a number."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    if not cell.startswith("'"):
        return cell
    if _needs_guard(cell[1:]):
        return cell[1:]
    return cell[1:-1] if len(cell) > 2 and cell.endswith("'") else cell


def exact_texts(values: Array, missing: str) -> list[str]:
    """Each number with all its digits, and `missing` for NaN. Draws repeat, so each value is formatted once."""
    # By their bits, which keep the sign of a zero.
    distinct, rows = np.unique(values.astype(float).view(np.int64), return_inverse=True)
    texts = [repr(value) if value == value else missing for value in distinct.view(float).tolist()]
    return [texts[row] for row in rows.tolist()]
