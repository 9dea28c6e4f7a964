"""One tally from many event files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calib.core.errors import InputError, located
from calib.core.files import content_hash
from calib.nuclear.events.event import Event
from calib.nuclear.events.files import read_events
from calib.nuclear.events.settings import FileSettings
from calib.nuclear.flow.settings import TallySettings
from calib.nuclear.flow.tally import Tallier, Tally, merge
from calib.runtime.parallel import Workers

_TELLING = 8
"""The number of momenta that tell one event from all others."""


class FileTally(NamedTuple):
    tally: Tally
    opening: str
    """A hash of the file's first event with a collision, in whichever format; empty if there is none."""
    events: int = 0
    """The number of events, with parallel ensembles counted once."""


def tally_file(path: Path, settings: TallySettings, source: FileSettings | None = None) -> FileTally:
    tallier, opening, events = Tallier(settings), "", 0
    with located(path):
        for event in read_events(path, source, for_clustering=not settings.all_protons):
            tallier.add(event)
            opening, events = opening or _fingerprint(event), events + (event.ensemble == 0)
    return FileTally(tallier.tally(), opening, events)


def tally_files(
    paths: Sequence[str | Path],
    settings: TallySettings,
    source: FileSettings | None = None,
    jobs: int | None = 1,
) -> Tally:
    """The tally of event files, of which `jobs` are read at a time; None uses every core."""
    read = partial(tally_file, settings=settings, source=source)
    with closing(Workers(jobs).as_completed(read, map(Path, paths), "Reading events")) as finished:
        return merge_files(paths, _in_order(finished))


def merge_files(names: Sequence[str | Path], tallies: Iterable[FileTally]) -> Tally:
    """The files' joint tally. A run that comes twice, as in its f13 and f14, is refused."""
    total: list[Tally] = []
    seen: dict[str, str | Path] = {}
    for name, (tally, opening, _) in zip(names, tallies, strict=True):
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
    # Spectators may have px = 0 in every event.
    largest = np.sort(np.abs(event.momentum[:, 0]))[-_TELLING:].round(3)
    if np.count_nonzero(largest) < _TELLING:
        return ""
    return content_hash(len(event.momentum), round(event.impact, 1), largest)
