"""What the names of columns say: which hold errors, and which are only bookkeeping."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from calib.formats.tables.cells import says_percent, without_percent
from calib.formats.tables.reader import IDENTIFIER, TextTable, split_unit

_BOOKKEEPING = re.compile(
    rf"|{IDENTIFIER.pattern}|index|idx|#|unnamed: \d+|(?:random_)?seed|(?:n_?|num_)?events", re.I
)
_SIDE = re.compile(
    r"(?<![a-z])(?:(plus|up(?:per)?|hi(?:gh)?)|minus|down|dn|lo(?:w|wer)?)(?![a-z])|(\+)$|-$", re.I
)
_ERROR = "(?:errors?|err|uncertainty|unc)"
_OF_OBSERVABLE = re.compile(rf"(.+?)[ _]{_ERROR}((?![a-z0-9]).*)", re.I)
_OF_VALUE = re.compile(
    rf"(?:value[ _])?{_ERROR}((?![a-z0-9]).*)|(.+)[ _]{_ERROR}((?![a-z0-9]).*)"
    r"|((?:stat|syst?|statistical|systematic)(?![a-z]).*)",
    re.I,
)


class ErrorColumn(NamedTuple):
    name: str
    label: str = "error"
    side: int = 0
    """+1 or -1 for one side of an asymmetric error."""
    percent: bool = False
    signed: bool = False
    """Whether its numbers are shifts of the value, as HEPData's are, and not sizes."""
    variance: bool = False


def is_bookkeeping(name: str) -> bool:
    return _BOOKKEEPING.fullmatch(name) is not None


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The one of `known` for which `name` is probably a slip of the finger."""
    by_lower = {option.lower(): option for option in known}
    return next(
        (by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, 1, 0.75)), None
    )


def labelled(endings: Mapping[str, str]) -> list[ErrorColumn]:
    """The errors of one value, from what each column's name says besides "error"."""
    found = []
    for name, ending in endings.items():
        whole = without_percent(ending).strip(" _,.()[]")
        stem, sign = whole, 0
        for side in _SIDE.finditer(whole):
            stem, sign = whole[: side.start()] + whole[side.end() + 1 :], 1 if side[1] or side[2] else -1
        found.append((ErrorColumn(name, stem.strip(" _,.") or "error", sign, says_percent(ending)), whole))

    def is_side(column: ErrorColumn, whole: str) -> bool:
        """Whether it is one side of an error. Without a partner, feed_down and pile_up are labels."""
        partners = [other.label for other, _ in found if other.side == -column.side]
        plain = column.label == "error" or re.search(r"(?:plus|minus|[-+])$", whole, re.I)
        return not column.side or bool(plain or column.label in partners or nearest(column.label, partners))

    return [
        column if is_side(column, whole) else column._replace(label=whole, side=0) for column, whole in found
    ]


def errors_of_value(table: TextTable) -> list[ErrorColumn]:
    """The error columns of a table with a row a point: `error`, `error_LABEL` and their like."""
    matches = {
        name: _OF_VALUE.fullmatch(without_percent(split_unit(name)[0]).strip(" _")) for name in table.names
    }
    # The error of another column, such as error_x, is not the value's.
    others = {"x", *(split_unit(name)[0].lower() for name, match in matches.items() if not match)} - {
        "value",
        "",
    }
    endings = {
        name: "".join(filter(None, match.groups()))
        for name, match in matches.items()
        if match and (not match[4] or name in table.numeric_names)
    }
    found = labelled(
        {
            name: ending + "[%]" * says_percent(split_unit(name)[0])
            for name, ending in endings.items()
            if not any(
                f"{ending.lower().strip(' _')}_".startswith((f"{other}_", f"{other} ")) for other in others
            )
        }
    )
    # Beside a named error, sigma is more likely a cross-section.
    spread = filter(None, map(table.find, ("sigma", "sd", "std", "variance")))
    return found or [ErrorColumn(name, variance=name == table.find("variance")) for name in spread]


def rival_owners(
    table: TextTable, errors: Iterable[ErrorColumn], unused: Collection[str]
) -> dict[ErrorColumn, str]:
    """The errors that may belong to one of the `unused` columns of numbers, as r_old_unc does to r_old_val."""

    def words(text: str) -> str:
        return f" {' '.join(re.findall(r'[^_ .]+', text.lower()))} "

    rivals = [name for name in unused if name in table.numeric_names and not is_bookkeeping(name)]
    found = {}
    for error in errors:
        if not re.match(r"(?i)error$|sta|sys|tot", error.label):
            # Papers print an error after its value.
            before = table.names[table.names.index(error.name) - 1 :][:1]
            follows = error.name.startswith(error.label) and table.names[0] != error.name
            for name in rivals:
                if words(error.label) in words(name) or (follows and name in before):
                    found[error] = name
    return found


def errors_by_observable(table: TextTable, known: Collection[str] = ()) -> dict[str, list[ErrorColumn]]:
    """The error columns of a table with a column an observable: `NAME_error` and its like, by NAME.

    A column that is itself `known` as a parameter or observable is not an error.
    """
    by_lower = {name.lower(): name for name in known}
    endings: dict[str, dict[str, str]] = {}
    for name in table.names:
        if name not in known and (match := _OF_OBSERVABLE.fullmatch(name)):
            # The longest owner wins: fit_error_error belongs to fit_error.
            again = _OF_OBSERVABLE.fullmatch(f"_{match[2]}")
            owner, rest = (name[: -len(match[2])], again[2]) if again else (match[1], match[2])
            if owner not in known:
                owner = table.find(owner) or by_lower.get(owner.lower(), owner)
            endings.setdefault(owner, {})[name] = split_unit(f"_{rest}")[0]
    return {owner: labelled(own) for owner, own in endings.items()}
