"""The files that a simulator depends on, and whether they have changed."""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from calib.core.errors import InputError
from calib.core.settings import Settings
from calib.formats.tables.sources import matching_paths
from calib.runtime.dependencies import SCRIPTS, current_hash, is_installed, users_program
from calib.simulation.spec import Campaign, CommandSpec

TABLES = ("runs.csv", "test.csv", "failures.csv")
STATE_FOLDER = "campaign-state"
_ON_PATH = "$PATH/"
"""Starts the name of a program that is looked up afresh, since another `PATH` may find another version."""
_QUOTED = re.compile(r"""(?<!>)(?<!> )(?:"([^"\n]+)"|'([^'\n]+)')""")
_WORD = re.compile(r"""(>\s*["']?)?(\{here\}[^\s;|&<>()=:,"'`]*|(?:(?!\{here\})[^\s;|&<>()=:,"'`])+)""")
_PLACES = ("PATH", "PYTHONPATH", "HOME", "TMPDIR", "TMP", "TEMP")
"""Variables whose folders are no input as a whole."""
_MOST_FILES, _MOST_BYTES = 1000, 10**9
"""The most that is watched in a folder that is only mentioned. Its files are looked at around each batch."""


class Watched(Settings):
    sha256: str
    size: int
    may_grow: bool
    """Whether it may be a log that the command names, or a folder that gets files from the program."""


def beside(here: Path, name: str) -> Path:
    return here / name.removeprefix("{here}/")


def is_code(path: Path) -> bool:
    return _is_file(path) and (path.suffix in SCRIPTS or os.access(path, os.X_OK))


@dataclass(frozen=True)
class Watcher:
    """Finds and compares a simulator's files. It names them from the campaign file, so the two can move together."""

    campaign: Campaign
    out: Path

    def __post_init__(self) -> None:
        # A worker has another working directory.
        object.__setattr__(self, "campaign", replace(self.campaign, file=self.campaign.file.absolute()))

    def declared(self, loaded: Iterable[Path]) -> dict[str, Watched]:
        """All that is known before anything runs. `loaded` is what a function's file has read."""
        spec, here = self.campaign.simulator, self.campaign.here
        may_grow = {self._name(path): False for path in loaded}
        if isinstance(spec, CommandSpec):
            for name, path in self._mentioned(spec).items():
                # What starts empty is taken for a log, or a folder of outputs.
                for file in (self._contents(path) or ()) if path.is_dir() else [path]:
                    if is_code(file) or (any(file.iterdir()) if file.is_dir() else file.stat().st_size):
                        may_grow[name if file == path else self._name(file)] = not is_code(file)
            for word in {word for text in spec.command for word in (text, *_words(text)) if "/" not in word}:
                if users_program(word, self._search_path):
                    may_grow[_ON_PATH + word] = False
            for name in (*spec.inputs.values(), *spec.links.values()):
                may_grow |= {self._name(path): path.is_dir() for path in self._walk(beside(here, name))}
        for pattern in spec.watch:
            matches = matching_paths(pattern.removeprefix("{here}/"), here)
            if not (found := [path for match in matches for path in self._walk(match)]):
                raise InputError(
                    f"no file matches {pattern!r}", place="simulator.watch", remedy="Check the path."
                )
            may_grow |= {self._name(path): path.is_dir() for path in found}
        return {name: self._now(name, grows) for name, grows in may_grow.items() if self._counts(name)}

    def too_large(self) -> list[str]:
        """The mentioned folders that are left out for their size."""
        spec, here = self.campaign.simulator, self.campaign.here
        if not isinstance(spec, CommandSpec):
            return []
        asked = [beside(here, name) for name in (*spec.watch, *spec.links.values())]
        return [
            name
            for name, path in self._mentioned(spec).items()
            if path.is_dir()
            and not any(own.is_relative_to(path) for own in asked)
            and self._contents(path) is None
        ]

    def used(self, files: Mapping[Path, str]) -> dict[str, Watched]:
        """The watched files among those that a batch has read."""
        return {
            name: Watched(sha256=sha256, size=0, may_grow=False)
            for path, sha256 in files.items()
            if self._counts(name := self._name(path))
        }

    def changed(self, files: Mapping[str, Watched], *, running: bool = False) -> list[str]:
        """The files that have changed. While the campaign is `running`, a new one is taken for the program's own."""
        found: dict[Path, str] = {}
        for name, was in files.items():
            if (
                (path := self._path(name))
                and not (running and was.may_grow and path.is_dir())
                and was.sha256 != current_hash(path, was.size if was.may_grow else None)
                and self._counts(name)
            ):
                found.setdefault(path.resolve(), name)
        return list(found.values())

    def anew(self, files: Mapping[str, Watched]) -> dict[str, Watched]:
        """The files as they are now, without those that have gone."""
        return {name: now for name, was in files.items() if (now := self._now(name, was.may_grow)).sha256}

    def sizes(self, files: Mapping[str, Watched]) -> dict[str, int]:
        """The present size of each file that may be a log."""
        return {name: self._size(name) for name, was in files.items() if was.may_grow and was.size}

    def grown(self, files: Mapping[str, Watched]) -> list[str]:
        return [name for name, size in self.sizes(files).items() if size > files[name].size]

    def folders_now(self, files: Mapping[str, Watched]) -> dict[str, Watched]:
        """The watched folders, with the files that the program has put there."""
        return self.anew({name: was for name, was in files.items() if was.may_grow and not was.size})

    @property
    def _search_path(self) -> str | None:
        spec = self.campaign.simulator
        search_path = spec.environment.get("PATH") if isinstance(spec, CommandSpec) else None
        return search_path and search_path.replace("{here}", str(self.campaign.here))

    def _mentioned(self, spec: CommandSpec) -> dict[str, Path]:
        """The files and folders that a command, its environment or a template names, also inside a script."""
        here, found = self.campaign.here, {}
        texts = [*spec.command, *(text for key, text in spec.environment.items() if key not in _PLACES)]
        whole = [text.partition("=")[2] if text.startswith("-") else text for text in texts]
        texts += [beside(here, file).read_text("utf-8", "replace") for file in spec.inputs.values()]
        for name in dict.fromkeys([*whole, *(word for text in texts for word in _words(text))]):
            if not (name.startswith(("{here}/", "/")) and os.path.exists(path := beside(here, name))):  # noqa: PTH110
                continue
            name = name.removeprefix("{here}/")
            if path.is_file():
                wanted = name in whole or not is_installed(path)
            else:
                # The campaign's own folder holds all sorts, and a sticky one, such as /tmp, everyone's files.
                shared = here.resolve().is_relative_to(path.resolve()) or path.stat().st_mode & stat.S_ISVTX
                wanted = path.is_dir() and not (shared or is_installed(path))
            if wanted and self._counts(name):
                found[name] = path
        return found

    def _contents(self, folder: Path) -> list[Path] | None:
        """A folder's files and folders, or None if there is too much."""
        with suppress(OSError):
            paths = list(islice(self._walk(folder), _MOST_FILES + 1))
            if len(paths) <= _MOST_FILES and sum(path.stat().st_size for path in paths) <= _MOST_BYTES:
                return paths
        return None

    def _name(self, path: Path) -> str:
        bases = (self.campaign.here, self.campaign.here.resolve())
        return str(next((path.relative_to(base) for base in bases if path.is_relative_to(base)), path))

    def _path(self, name: str) -> Path | None:
        """Where a name leads, or None for a program that only the workers can find."""
        if not name.startswith(_ON_PATH):
            return self.campaign.here / name
        found = shutil.which(name.removeprefix(_ON_PATH), path=self._search_path)
        return Path(found) if found else None

    def _size(self, name: str) -> int:
        path = self._path(name)
        return path.stat().st_size if path and _is_file(path) else 0

    def _now(self, name: str, may_grow: bool) -> Watched:
        path = self._path(name)
        return Watched(sha256=current_hash(path) if path else "", size=self._size(name), may_grow=may_grow)

    def _counts(self, name: str) -> bool:
        """Whether a file is watched. The campaign's own are not, nor are the folders that hold them."""
        path, out = Path(os.path.normpath(self.campaign.here / name)), self.out
        own = (
            STATE_FOLDER in path.parts
            or path in (*(out / table for table in TABLES), self.campaign.file)
            or out.is_relative_to(path)
        )
        patterns = (
            pattern.removeprefix("{here}/").rstrip("/") for pattern in self.campaign.simulator.unwatch
        )
        return not own and not any(fnmatch(name, text) or fnmatch(name, f"{text}/*") for text in patterns)

    def _walk(self, path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
        """A file, or a folder with all that it holds. Links are followed, but not in a circle."""
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in above:
            yield path
            for entry in sorted(path.iterdir()):
                if not entry.name.startswith((".", "__pycache__", STATE_FOLDER)):
                    yield from self._walk(entry, (*above, path.resolve()))


def _words(text: str) -> Iterator[str]:
    """All that may be a path or a program in a script or a card, except where output is sent."""
    yield from (double or single for double, single in _QUOTED.findall(text))
    yield from (word for redirected, word in _WORD.findall(text) if not redirected)


def _is_file(path: Path) -> bool:
    # Path.is_file raises on an argument too long to be a name, such as an inline script.
    return os.path.isfile(path)  # noqa: PTH113
