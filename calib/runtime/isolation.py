"""Keeping the files of concurrent calls apart.

A task that calls users' code does so in a mirror of the working directory, so relative paths are its own. Any other
file is shared. If two tasks turn out to use the same one for scratch, they take turns, and no result of the clash is kept.
"""

import os
import sys
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from calib.runtime.dependencies import Dependencies, file_clock, is_installed, paused, report_use, unrecorded
from calib.runtime.mirror import Change, Mirror, Version, find_original, mirrors, version
from calib.runtime.processes import POSIX, private_folder

if POSIX:
    import fcntl

Result = TypeVar("Result")

_EVENTS = frozenset(("open", "os.rename", "os.remove", "os.chdir", "subprocess.Popen", "tempfile.mkdtemp"))
_SECONDS_BETWEEN_LOGS = 1.0


class _Clash(BaseException):
    """Stops a call before it writes a file that another is using. It is no Exception, which users' code catches."""


class _Visit:
    """One try at a task. Locks are bytes of the file `turns`: 0 is the turn itself, and each path has another."""

    def __init__(self, turns: Path) -> None:
        self.turns, self.process = turns, os.getpid()
        self.leaving = ExitStack()
        self.entered = self.alone = False
        self.clashes: set[str] = set()
        self._mirrors: list[Mirror] = []
        self._written: set[str] = set()
        self._appended: set[str] = set()
        self._foreign: set[str] = set()
        """The shared files that changed during the task by other means than this process's Python."""
        self._own_folders: tuple[str, ...] = ()
        self._shared_folders: dict[str, dict[str, Version]] = {}

    def enter(self) -> None:
        global _inside
        _install_hook()
        # The working directory belongs to the whole process, and a dask worker has several threads.
        self.leaving.enter_context(_one_thread)
        # Another machine has no such folder.
        turns = self.turns if self.turns.parent.is_dir() else private_folder() / self.turns.name
        self._locks = os.open(turns, os.O_RDWR | os.O_CREAT, 0o666)
        self.leaving.callback(os.close, self._locks)
        self.alone = bool(_contested)
        fcntl.lockf(self._locks, fcntl.LOCK_EX if self.alone else fcntl.LOCK_SH, 1)
        self._started, self.entered, _inside = file_clock(), True, self
        self.leaving.callback(self._leave)

    def mirror_of(self, home: str) -> str:
        mirror = mirrors.get(home) or mirrors.setdefault(home, Mirror(home))
        if mirror not in self._mirrors:
            mirror.refresh()
            self._mirrors.append(mirror)
        return mirror.path

    def see(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "tempfile.mkdtemp":
            self._own_folders += (os.path.join(os.path.realpath(os.fsdecode(arguments[0])), ""),)
        elif event in ("os.chdir", "subprocess.Popen"):
            folder = self._shared(arguments[0] if event == "os.chdir" else arguments[2] or ".")
            if folder and folder not in self._shared_folders:
                self._shared_folders[folder] = _versions(folder)
        elif event == "os.remove":
            if arguments[1] in (-1, None):
                self._write(arguments[0], "remove")
        elif event == "os.rename":
            self._write(arguments[0], "remove")
            self._write(arguments[1], "write")
        elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._write(arguments[0], "append" if arguments[2] & os.O_APPEND else "write")
        elif (
            (path := self._shared(arguments[0]))
            and version(path)
            and os.stat(path).st_ctime_ns >= self._started
        ):
            self._foreign.add(path)

    def _write(self, name: Any, change: Change) -> None:
        appending = change == "append"
        # tempfile reports its folder as the file that it opens.
        if os.path.isdir(name):
            return
        if path := self._shared(name):
            (self._appended if appending else self._written).add(path)
            try:
                if not appending:
                    fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(path))
            except (BlockingIOError, PermissionError):
                self.clashes.add(path)
                raise _Clash from None
        elif found := find_original(os.path.abspath(os.fsdecode(name))):
            mirror, real = found
            if mirror.note(real, change):
                _publish_logs(self.process)

    def _shared(self, name: Any) -> str | None:
        """The real path of a file that other tasks may use too."""
        path = os.path.realpath(os.fsdecode(name))
        own = find_original(path) or os.path.join(path, "").startswith(self._own_folders)
        return None if own or is_installed(Path(path)) else path

    def _leave(self) -> None:
        global _inside
        _inside = None
        with unrecorded():
            for folder, before in self._shared_folders.items():
                self._foreign |= {path for path, _ in _versions(folder).items() - before.items()}
            for mirror in self._mirrors:
                self._foreign.update(mirror.changed_links())
                mirror.commit()
        self._foreign -= self._written | self._appended
        if self.alone:
            _contested.intersection_update(self._written | self._foreign)
            return
        if self._foreign and not self._names_vary():
            self.clashes |= self._foreign
        _contested.update(self.clashes)

    def _names_vary(self) -> bool:
        """Whether this task's programs wrote other files than those of the first task that had any."""
        ours = {str(_byte(path)).encode() for path in self._foreign}
        if first := os.pread(self._locks, 2**16, 0).split():
            return ours.isdisjoint(first)
        os.pwrite(self._locks, b" ".join(ours), 0)
        return False


class _Current(threading.local):
    visit: _Visit | None = None


_current, _one_thread = _Current(), threading.Lock()
_inside: _Visit | None = None
_contested: set[str] = set()
"""The shared files for which this process takes turns. It stops once a task has used none of them."""


def isolated(task: Callable[[], Result], turns: Path) -> Result:
    """Run a task beside others that name the same file `turns`. After a clash it is run again, alone."""
    while POSIX:
        visit = _current.visit = _Visit(turns)
        try:
            with visit.leaving:
                result = task()
        except (Exception, _Clash):
            if not visit.clashes:
                raise
        finally:
            _current.visit = None
        if not visit.clashes:
            if visit.alone and _contested:
                report_use(Dependencies(shared={*map(Path, _contested)}))
            return result
    return task()


def place_for_call(folder: str | None = None) -> str:
    """Where users' code runs that expects `folder`, by default the working directory: in a task, its mirror."""
    visit = _current.visit
    if visit is None or visit.process != os.getpid():
        return folder or os.getcwd()
    with unrecorded():
        if not visit.entered:
            visit.enter()
        found = find_original(folder := folder or os.getcwd())
        if found:
            visit.mirror_of(found[0].home)
        return folder if found else visit.mirror_of(folder)


def _byte(path: str) -> int:
    return 1 + zlib.crc32(os.fsencode(path))


def _versions(folder: str) -> dict[str, Version]:
    with suppress(OSError):
        return {item.path: now for item in os.scandir(folder) if (now := version(item.path))}
    return {}


@cache
def _publish_logs(process: int) -> None:
    """Keep the real logs up to date, since a call may take hours."""

    def publish() -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOGS)
            with unrecorded(), suppress(OSError):
                for mirror in list(mirrors.values()):
                    mirror.publish_logs()

    threading.Thread(target=publish, daemon=True).start()


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    # A process that users' code has forked holds none of the locks.
    if event in _EVENTS and (visit := _inside) and not paused() and visit.process == os.getpid():
        with unrecorded(), suppress(OSError, TypeError, ValueError):
            visit.see(event, arguments)
