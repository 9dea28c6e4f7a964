"""The one way in which values are stored: as JSON records, with their arrays beside them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Codec:
    """Turns values into records and back. Only the listed classes can be built, so a file runs no code.

    Args:
        format: By stored name, a class and the names of its stored parts, separated by blanks. A class that
            renames a field writes "stored=field". A new part needs a default, and one that is marked "?" is left out
            where it is None. A subclass is stored as the nearest listed class.
    """

    format: Mapping[str, tuple[type, str]]

    @classmethod
    def of_values(cls, *kinds: Any) -> "Codec":
        """Of dataclasses and named tuples, for files that only the release that wrote them must read."""
        return cls({kind.__name__: (kind, " ".join(kind.__match_args__)) for kind in kinds})

    @cached_property
    def _names(self) -> dict[type, str]:
        return {kind: name for name, (kind, _) in self.format.items()}

    def _fields(self, name: str) -> dict[str, str]:
        """From each stored name to the field that holds it."""
        parts = self.format[name][1].replace("?", "").split()
        return {part.partition("=")[0]: part.rpartition("=")[2] for part in parts}

    def encode(self, value: Any, path: str, arrays: Arrays) -> Any:
        """The record of `value`. Its arrays are put into `arrays`, under names that start with `path`."""
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            arrays[path] = np.asarray(value, order="C")
            return {"array": path}
        if name := next((self._names[kind] for kind in type(value).__mro__ if kind in self._names), None):
            parts = {
                stored: self.encode(getattr(value, field), f"{path}.{stored}", arrays)
                for stored, field in self._fields(name).items()
                if getattr(value, field) is not None or f"{field}?" not in self.format[name][1]
            }
            return {"value": name, "fields": parts}
        if isinstance(value, list | tuple | np.ndarray):
            return [self.encode(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        return value.item() if isinstance(value, np.generic) else self.encode_other(value, path, arrays)

    def decode(self, record: Any, arrays: Mapping[str, NDArray[Any]]) -> Any:
        """The value of a `record`. Sequences come back as tuples."""
        match record:
            case {"array": name}:
                return arrays[name]
            case {"value": name, "fields": parts}:
                named = self._fields(name)
                return self.format[name][0](
                    **{named[key]: self.decode(part, arrays) for key, part in parts.items()}
                )
            case list():
                return tuple(self.decode(item, arrays) for item in record)
            case dict():
                return self.decode_other(record, arrays)
        return record

    def encode_other(self, value: Any, path: str, arrays: Arrays) -> Any:
        """The record of a mapping. Anything else, such as an object in a user's table, is stored as its text."""
        if not isinstance(value, Mapping):
            return str(value)
        numbered = enumerate(value.items())
        return {
            "entries": {key: self.encode(item, f"{path}.{index}", arrays) for index, (key, item) in numbered}
        }

    def decode_other(self, record: dict[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Any:
        return {key: self.decode(item, arrays) for key, item in record["entries"].items()}
