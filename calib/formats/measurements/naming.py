"""Observable names for points that a file knows only by their bin."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from calib.core.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Bin:
    """Where a point lies on its axis. What the file does not give is NaN."""

    x: float = math.nan
    low: float = math.nan
    high: float = math.nan
    text: str = ""
    """The position on an axis of words, such as particle names."""

    @property
    def fields(self) -> dict[str, str]:
        numbers = {name: _short(getattr(self, name)) for name in ("x", "low", "high")}
        fields = {name: text for name, text in numbers.items() if text != "nan"}
        if self.text:
            fields["x"] = self.text
        if (
            whole := f"{fields['low']}to{fields['high']}"
            if "low" in fields and "high" in fields
            else fields.get("x")
        ):
            fields["bin"] = whole
        return fields

    def matches(self, wanted: float | str | tuple[float, float]) -> bool:
        if isinstance(wanted, str):
            return wanted == self.text
        if isinstance(wanted, tuple):
            return sorted(map(_short, wanted)) == sorted(map(_short, (self.low, self.high)))
        return _short(wanted) == _short(self.x)


def _short(number: float) -> str:
    return f"{number:z.10g}"


def numbered(names: Sequence[str]) -> list[str]:
    """The names made distinct: repeats get _1 and _2, as in HEPData's own export."""
    counts, seen, unique = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        unique.append(f"{name}_{seen[name]}" if counts[name] > 1 else name)
    return unique


def match_name(pattern: str, name: str) -> dict[str, str] | None:
    """The fields that make `pattern` give `name`. A `*` stands for anything."""
    pieces = re.split(r"(\{(?:group|x|low|high)\}|\*)", pattern)
    number = r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"
    special = {"*": ".*?", "{group}": "(.+?)"} | dict.fromkeys(("{x}", "{low}", "{high}"), f"({number})")
    match = re.fullmatch("".join(special.get(piece, re.escape(piece)) for piece in pieces), name)
    fields = [piece[1:-1] for piece in pieces[1::2] if piece != "*"]
    return dict(zip(fields, match.groups(), strict=True)) if match else None


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Replace each {field}. Doubled braces stand for themselves."""

    def replacement(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        if match[1] not in fields:
            raise InputError(
                f"the pattern {template!r} has the unknown field {match[1]!r}",
                remedy=did_you_mean(match[1], fields),
            )
        return fields[match[1]]

    return re.sub(r"\{\{|\}\}|\{([^{}]*)\}", replacement, template)
