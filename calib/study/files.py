"""The files of a study, each read once however many experiments or stages use it."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from calib.formats.runs.files import RunColumns
from calib.formats.runs.reader import Batches, join_batches, read_batches

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Files:
    """What one operation on a study has read so far. The next operation starts afresh, so no edit goes unseen."""

    _read: dict[Hashable, tuple[object, Any]] = field(default_factory=dict)

    def once(self, read: Callable[..., Value], *sources: object) -> Value:
        """`read(*sources)`, which is called only the first time."""
        if (key := (read, _key(sources))) not in self._read:
            # The sources are kept, so that no other object takes the identity of one.
            self._read[key] = sources, read(*sources)
        value: Value = self._read[key][1]
        return value

    def runs(self, source: Batches, folder: Path, known: Collection[str]) -> list[RunColumns]:
        return join_batches(self.once(read_batches, source, Path(folder)), known)


def _key(source: object) -> Hashable:
    """A path or a setting counts by its value, and a table in memory by its identity."""
    if isinstance(source, list | tuple):
        return tuple(map(_key, source))
    return repr(source) if isinstance(source, str | PathLike | BaseModel) else id(source)
