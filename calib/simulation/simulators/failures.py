"""A try at a batch that gave no result, and the words for its cause."""

from contextlib import suppress
from pathlib import Path


class RunFailed(Exception):
    """One try at one batch gave no result. The campaign goes on."""


def time_limit(seconds: float | None) -> RunFailed:
    return RunFailed(f"timed out: passed the time limit of {seconds:g} s")


def last_words(*logs: Path) -> str:
    """The last line of the first log that has one, to follow a cause."""
    for log in logs:
        with suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 4096))
            if lines := file.read().decode(errors="replace").strip().splitlines():
                return ": " + "".join(filter(str.isprintable, lines[-1].strip()))[:200]
    return ""
