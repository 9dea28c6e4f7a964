"""Where the rounds of each study in a results folder stand.

It only saves calls. A round counts if planning it again gives the points that were run, and is then judged afresh.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from calib.core.files import write_text
from calib.core.settings import Settings

Counts: TypeAlias = dict[str, int]
"""A number of calls for each solver, by the name of its folder."""
_FILE = "rounds.json"


class Entry(Settings):
    start: Counts
    """The calls that other studies had made, which the budget does not count."""
    trained: Counts | None = None
    used: Counts | None = None
    """The calls before and after the last round."""
    confirmed: bool = False


@dataclass(frozen=True)
class Ledger:
    cache: Path | None
    study: str

    def _entries(self) -> dict[str, Entry]:
        with suppress(OSError, ValueError, AttributeError):
            if self.cache:
                stored = json.loads((self.cache / _FILE).read_bytes())
                return {study: Entry.model_validate(entry) for study, entry in stored.items()}
        return {}

    def read(self) -> Entry | None:
        return self._entries().get(self.study)

    def write(self, entry: Entry) -> None:
        if self.cache:
            entries = self._entries() | {self.study: entry}
            write_text(
                self.cache / _FILE, json.dumps({study: each.model_dump() for study, each in entries.items()})
            )
