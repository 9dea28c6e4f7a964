"""A private copy of a working directory, kept in step with the real one between calls.

Paths are strings here, since a mirror is compared with its original before and after every task.
"""

import os
import shutil
import stat
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from calib.runtime.processes import private_folder

_MOST_ENTRIES, _LARGEST_COPY, _MOST_BYTES = 1000, 8 * 10**6, 64 * 10**6
"""The most that is copied, nearest first. The rest is linked."""
_NEVER_COPIED = (".", "__pycache__", "campaign-state")
"""How the names begin of what is hidden, or holds nobody's scratch files."""
_TICK_NS = 2 * 10**9

_Kind: TypeAlias = Literal["folder", "copy", "link"]
Change: TypeAlias = Literal["write", "append", "remove"]
Version: TypeAlias = tuple[int, int, int, int] | None
"""A file's size, time, inode and mode. None for anything else."""


class _Entry(NamedTuple):
    kind: _Kind
    theirs: Version = None
    ours: Version = None


class Mirror:
    """The copy of `home`, at `path`. The folders above it hold links, so that `../table.dat` is found too."""

    def __init__(self, home: str) -> None:
        self._root = tempfile.mkdtemp(dir=private_folder())
        self.home, self.path = home, self._root + home
        self._entries: dict[str, _Entry] = {}
        self._logs: set[str] = set()
        self._removed: set[str] = set()
        self._above: dict[str, int] = {}
        self._lock = threading.Lock()
        os.makedirs(self.path, exist_ok=True)
        for folder in map(str, Path(home).parents):
            with suppress(OSError):
                for name in os.listdir(folder):
                    with suppress(FileExistsError):
                        os.symlink(real := os.path.join(folder, name), self._root + real)
            self._above[folder] = 0

    def original(self, path: str) -> str | None:
        """The real path that an absolute one stands for, if it lies in this mirror."""
        return path.removeprefix(self._root) if path.startswith(self._root + "/") else None

    def was_written(self, real: str) -> bool:
        """Whether the mirror holds a file of its own making there."""
        path, entry = self._root + real, self._entries.get(real)
        if (now := version(path)) is None or (entry and entry.ours == now):
            return False
        return self.original(os.path.realpath(path)) is not None

    def note(self, real: str, change: Change) -> bool:
        """Note that Python is about to change a file. Returns whether it is a log, which is only ever added to."""
        with self._lock:
            if change != "append":
                self._logs.discard(real)
                if change == "remove":
                    self._removed.add(real)
            elif not self.was_written(real) and (real in self._entries) == os.path.exists(self._root + real):
                self._logs.add(real)
            return real in self._logs

    def refresh(self) -> None:
        """Take in what has changed in the real directory."""
        wanted = dict(self._plan())
        with self._lock:
            for real, entry in list(self._entries.items()):
                if real not in self._logs and (real not in wanted or wanted[real].kind != entry.kind):
                    _remove(self._root + real)
                    del self._entries[real]
                    self._logs = {log for log in self._logs if not log.startswith(real + "/")}
            for real, entry in wanted.items():
                known = self._entries.get(real)
                if not known or (known.theirs != entry.theirs and real not in self._logs):
                    # Another worker may just have removed it.
                    with suppress(FileNotFoundError, PermissionError):
                        self._entries[real] = self._fetch(real, entry, new=not known)

    def publish_logs(self) -> None:
        """Add the new lines of each log to the real one."""
        with self._lock, suppress(FileNotFoundError):
            for real in filter(self.was_written, self._logs):
                self._send(real)

    def commit(self) -> None:
        """Make the real directory show what was written here and removed from here."""
        with self._lock:
            for folder, seen in self._above.items():
                if (now := os.stat(self._root + folder).st_mtime_ns) != seen:
                    self._commit(folder, set())
                    self._above[folder] = now if time.time_ns() - now > _TICK_NS else 0
            self._commit(self.home, present := set[str]())
            for real in self._entries.keys() - present:
                entry = self._entries.pop(real)
                self._logs.discard(real)
                # A copy may also vanish because something has cleaned the temporary folder.
                if real in self._removed and entry.theirs and entry.theirs == version(real):
                    with suppress(OSError):
                        os.unlink(real)
            self._removed.clear()

    def changed_links(self) -> list[str]:
        """The files, too large to be copied, that someone has changed since the last refresh."""
        return [
            real
            for real, entry in self._entries.items()
            if entry.kind == "link" and entry.theirs and entry.theirs != version(real)
        ]

    def _plan(self) -> Iterator[tuple[str, _Entry]]:
        folders, entries_left, bytes_left = deque([self.home]), _MOST_ENTRIES, _MOST_BYTES
        device = _device(self.home)
        while folders:
            folder, listing = folders.popleft(), None
            with suppress(OSError), os.scandir(folder) as scan:
                listing = list(scan if folder == self.home else islice(scan, max(entries_left + 1, 0)))
            if folder != self.home:
                fits = listing is not None and len(listing) <= entries_left and _device(folder) == device
                yield folder, _Entry("folder" if fits else "link")
                listing = listing if fits else None
            for item in sorted(listing or (), key=lambda item: item.name):
                entries_left -= 1
                plain = not (item.is_symlink() or item.name.startswith(_NEVER_COPIED))
                if plain and item.is_dir():
                    folders.append(item.path)
                elif not item.name.startswith(".partial-"):
                    theirs = version(item.path)
                    small = theirs and entries_left >= 0 and theirs[0] <= min(_LARGEST_COPY, bytes_left)
                    # A program finds its libraries from where it really is.
                    if theirs and small and plain and not theirs[3] & stat.S_IXUSR:
                        bytes_left -= theirs[0]
                        yield item.path, _Entry("copy", theirs)
                    else:
                        yield item.path, _Entry("link", theirs)

    def _fetch(self, real: str, entry: _Entry, *, new: bool) -> _Entry:
        path = self._root + real
        if new:
            _remove(path)
        if entry.kind == "copy":
            shutil.copyfile(real, path)
            return entry._replace(ours=_aged(path, os.stat(real).st_mtime_ns))
        if new:
            os.mkdir(path) if entry.kind == "folder" else os.symlink(real, path)
        return entry

    def _commit(self, folder: str, present: set[str]) -> None:
        try:
            items = list(os.scandir(self._root + folder))
        except FileNotFoundError:
            os.makedirs(self._root + folder)
            return
        for item in items:
            present.add(real := item.path.removeprefix(self._root))
            entry = self._entries.get(real)
            if item.is_dir(follow_symlinks=False):
                if real not in self._above and (real != self.home):
                    self._entries[real] = _Entry("folder")
                    if not entry:
                        with suppress(OSError):
                            os.mkdir(real)
                    self._commit(real, present)
            elif item.is_file(follow_symlinks=False) and not (entry and entry.ours == version(item.path)):
                # A directory that cannot be written to would not have taken the file from the function either.
                with suppress(PermissionError, FileNotFoundError):
                    self._send(real)

    def _send(self, real: str) -> None:
        path, entry = self._root + real, self._entries.get(real, _Entry("copy"))
        had, ours = entry.ours[0] if entry.ours else 0, version(path)
        if ours is None:
            return
        os.makedirs(os.path.dirname(real), exist_ok=True)
        if ours[0] >= had and (real in self._logs or (had and _same_start(path, real, had))):
            # Other workers may have added their lines meanwhile.
            with open(path, "rb") as source, open(real, "ab", buffering=0) as target:
                source.seek(had)
                target.write(source.read(ours[0] - had))
        else:
            temporary = os.path.join(os.path.dirname(real), f".partial-{os.path.basename(self._root)}")
            shutil.copy(path, temporary)
            os.replace(temporary, real)
            self._logs.discard(real)
        if real in self._logs:
            self._entries[real] = _Entry("copy", version(real), ours)
        else:
            theirs = version(real)
            current = theirs if theirs and theirs[0] == ours[0] else None
            self._entries[real] = _Entry("copy", current, _aged(path, ours[1]))


def version(path: str) -> Version:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    mode = status.st_mode
    return (status.st_size, status.st_mtime_ns, status.st_ino, mode) if stat.S_ISREG(mode) else None


def _device(folder: str) -> int | None:
    with suppress(OSError):
        return os.stat(folder).st_dev
    return None


def _aged(path: str, time_ns: int) -> Version:
    """Date a copy back, so that a write within the same tick of the clock still shows."""
    time_ns = min(time_ns, time.time_ns() - _TICK_NS)
    os.utime(path, ns=(time_ns, time_ns))
    return version(path)


def _same_start(one: str, other: str, size: int) -> bool:
    """Whether `one` is longer than `size`, and both files agree up to there."""
    with suppress(FileNotFoundError), open(one, "rb") as first, open(other, "rb") as second:
        return size <= _LARGEST_COPY and first.read(size) == second.read(size) and bool(first.read(1))
    return False


def _remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)


mirrors: dict[str, Mirror] = {}
"""This process's mirrors, by their homes."""


def find_original(path: str) -> tuple[Mirror, str] | None:
    """The mirror that holds an absolute path, and the real path that it stands for."""
    for mirror in mirrors.values():
        if real := mirror.original(os.path.normpath(path)):
            return mirror, real
    return None
