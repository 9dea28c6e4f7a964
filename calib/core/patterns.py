"""Choosing names by patterns such as "v2_*"."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from calib.core.errors import InputError, did_you_mean


def matches(name: str, pattern: str) -> bool:
    """Whether a name matches a pattern. Brackets are part of many names, so only * and ? are special."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def matching(patterns: Sequence[str], names: Iterable[str], key: str) -> list[str]:
    """The names that match a pattern, in their own order. A pattern that matches nothing is taken for a mistake."""
    names, found = list(dict.fromkeys(names)), set[str]()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (chosen := [name for name in names if matches(name, pattern)]):
            raise InputError(
                f"{pattern!r} matches no observable", place=key, remedy=did_you_mean(pattern, names)
            )
        found.update(chosen)
    return [name for name in names if name in found]
