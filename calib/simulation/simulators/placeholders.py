"""`{name}` and `{name:format}` in commands and input templates.

Other braces are left alone, so JSON, namelists and a shell's `${name}` need no escaping. `{{name}}` gives `{name}` itself.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from calib.core.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Filled:
    text: str
    formats: frozenset[tuple[str, str]]
    """Each name that was filled in, with its format."""


def fill(template: str, values: Mapping[str, object]) -> Filled:
    used = set()

    def replace(match: re.Match[str]) -> str:
        if match["literal"]:
            return match["literal"]
        if template.endswith("$", 0, match.start()):  # a script's ${HOME}, or its own ${K0}
            return match[0]
        name = match["name"]
        if name in values:
            used.add((name, match["format"] or ""))
            try:
                return format(values[name], match["format"] or "")
            except ValueError as error:
                raise InputError(
                    f"{match[0]} cannot be filled in: {error}", remedy="Use a format such as .6e or .0f."
                ) from error
        hint = "Set events under [design]." if name == "events" else did_you_mean(name, values)
        raise InputError(
            f"there is no value for {match[0]}",
            remedy=f"{hint} For the braces themselves, write {{{match[0]}}}.",
        )

    text = _pattern(tuple(values)).sub(replace, template)
    return Filled(text, frozenset(used))


def as_written(value: float, formats: Iterable[str]) -> float:
    """What a program reads from the most exact of these formats."""
    readings = []
    for specification in formats:
        with suppress(ValueError):
            readings.append(float(format(value, specification)))
    nearest = min(readings, key=lambda reading: abs(reading - value), default=value)
    return value if nearest == value else nearest


@cache
def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    name = "|".join([*map(re.escape, names), r"[A-Za-z_]\w*"])
    specification = r"[<>^+\-#.\w]+"
    return re.compile(
        rf"\{{(?P<literal>\{{(?:{name})(?::{specification})?\}})\}}"
        rf"|\{{(?P<name>{name})(?::(?P<format>{specification}))?\}}"
    )
