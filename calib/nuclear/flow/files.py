"""One tally from many event files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from calib.core.errors import InputError, located
from calib.core.files import content_hash
from calib.core.parallel import Workers
from calib.nuclear.events.event import Event
from calib.nuclear.events.files import read_events
from calib.nuclear.events.settings import FileSettings
from calib.nuclear.flow.settings import TallySettings
from calib.nuclear.flow.tally import Tally, merge, tally_events

_TELLING = 8
"""This many momenta tell one event from all others."""


class FileTally(NamedTuple):
    tally: Tally
    opening: str
    """Identifies the file's first event, in whichever format; empty if that event is too small."""


def tally_file(path: Path, settings: TallySettings, source: FileSettings | None = None) -> FileTally:
    events = read_events(path, source, for_clustering=not settings.all_protons)
    with located(path):
        first = next(events)
        return FileTally(tally_events(chain([first], events), settings), _fingerprint(first))


def tally_files(
    paths: Sequence[str | Path],
    settings: TallySettings,
    source: FileSettings | None = None,
    jobs: int | None = 1,
) -> Tally:
    """The result does not depend on `jobs`, the number of files read at a time; None uses every core."""
    read = partial(tally_file, settings=settings, source=source)
    with closing(Workers(jobs).as_completed(read, map(Path, paths), "Reading events")) as finished:
        return merge_files(paths, _in_order(finished))


def merge_files(names: Sequence[str | Path], tallies: Iterable[FileTally]) -> Tally:
    """Refuses a run that comes twice, as in its f13 and f14: the errors would be too small."""
    total: list[Tally] = []
    seen: dict[str, str | Path] = {}
    for name, (tally, opening) in zip(names, tallies, strict=True):
        with located(name):
            if opening and opening in seen:
                raise InputError(
                    f"starts with the same event as {seen[opening]}, so events would count twice",
                    remedy="Give one file for each run, and give each run a seed of its own.",
                )
            seen[opening] = name
            total = [merge([*total, tally])]
    return merge(total)


def _in_order(finished: Iterable[tuple[int, FileTally]]) -> Iterator[FileTally]:
    early: dict[int, FileTally] = {}
    due = 0
    for index, tally in finished:
        early[index] = tally
        while due in early:
            yield early.pop(due)
            due += 1


def _fingerprint(event: Event) -> str:
    if len(event.momentum) < _TELLING:
        return ""
    return content_hash(len(event.momentum), round(event.impact, 1), event.momentum[:_TELLING, 0].round(3))
