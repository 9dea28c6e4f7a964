"""The files that a user's code depends on: its modules, what it reads, and the programs that it starts.

Python's audit hooks report them as they are used, and the kernel lists the libraries that a process has loaded.
Campaigns, checkpoints and workers all compare these records.
"""

import hashlib
import os
import re
import shutil
import sys
import sysconfig
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from calib.core.errors import InputError, listing
from calib.core.files import content_hash, file_hash
from calib.runtime.mirror import find_original

Hashes: TypeAlias = dict[Path, str]

SCRIPTS = frozenset((".py", ".sh", ".jl", ".R", ".pl", ".m", ".C", ".wls", ".jar"))
_SYSTEM = (
    *("/proc", "/sys", "/dev", "/etc", "/bin", "/sbin", "/lib", "/lib64"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
    *("/System", "/Library", "/private/etc", "/opt/homebrew", "/usr/local/Cellar", "/opt/local"),
)
_CACHES = (".cache", ".config", ".matplotlib", "Library/Caches", "Library/Fonts")
_LIBRARY_PARTS = ("site-packages", "dist-packages", "__pycache__", ".dist-info", ".egg-info", ".nbi", ".nbc")
_EVENTS = frozenset(
    ("open", "os.listdir", "os.scandir", "os.rename", "ctypes.dlopen", "subprocess.Popen", "os.system")
)
_MAPPED_CODE = re.compile(rb"^\S+ ..x. \S+ \S+ \S+ +(/.*?)(?: \(deleted\))?$", re.MULTILINE)
# File times come from a clock that ticks every few milliseconds, or on some file systems every second.
_COARSEST_TICK_NS = 2 * 10**9
_CLOCK_REALTIME_COARSE = 5


def is_installed(path: Path) -> bool:
    """Whether it belongs to the system, to Python or to a library, and so is not the user's."""
    return _is_installed(str(path))


@lru_cache(maxsize=4096)
def _is_installed(name: str) -> bool:
    path = Path(name)
    if any(part.endswith(_LIBRARY_PARTS) for part in path.parts):
        return True
    # People work in /dev/shm, which is only a disk in memory.
    return any(map(path.is_relative_to, _installed_folders())) and not path.is_relative_to("/dev/shm")


@cache
def _installed_folders() -> list[Path]:
    caches = (Path(f"~/{name}").expanduser() for name in _CACHES)
    python = (sysconfig.get_path("stdlib"), *(f"{prefix}/lib" for prefix in (sys.prefix, sys.base_prefix)))
    windows = filter(None, [os.environ.get("SYSTEMROOT")])
    return [*map(Path, (*_SYSTEM, *python, *windows)), Path(__file__).parents[1], *caches]


def loaded_libraries() -> set[Path]:
    """The compiled libraries in this process, without the installed ones. Only Linux lists them."""
    if sys.platform != "linux":
        return set()
    with unrecorded():
        names = map(os.fsdecode, set(_MAPPED_CODE.findall(Path("/proc/self/maps").read_bytes())))
    return {Path(name) for name in names if not _is_installed(name)}


def users_program(name: str, search_path: str | None = None) -> Path | None:
    """The program that a command's word names, unless it is Python or one of the system's tools."""
    found = shutil.which(name, path=search_path)
    if not found or Path(found).name.startswith("python") or is_installed(Path(found)):
        return None
    return Path(found).absolute()


def current_hash(path: Path, first_bytes: int | None = None) -> str:
    """The hash of a file's content, or of the names in a folder. It is empty if there is neither."""
    try:
        status = path.stat()
        if path.is_dir():
            names = (entry.name for entry in path.iterdir())
            return content_hash(sorted(name for name in names if not name.startswith((".", "__pycache__"))))
        if not path.is_file():
            return ""
        settled = time.time_ns() - status.st_ctime_ns > _COARSEST_TICK_NS
        version = status.st_ino, status.st_ctime_ns, status.st_size
        return (_hash if settled else _hash.__wrapped__)(path, first_bytes, version)
    except (OSError, ValueError):
        return ""


@cache
def _hash(path: Path, first_bytes: int | None, version: tuple[int, int, int]) -> str:
    if first_bytes is None or first_bytes >= version[2]:
        return file_hash(path)
    with path.open("rb") as file:
        return hashlib.sha256(file.read(first_bytes)).hexdigest()


def changed(files: Mapping[Path, str]) -> list[Path]:
    return [path for path, was in files.items() if current_hash(path) != was]


@dataclass(eq=False)
class Dependencies:
    """What some code has read, each file as it was when first read. What the code writes is not its input."""

    files: Hashes = field(default_factory=dict)
    written: set[Path] = field(default_factory=set)
    edited: set[Path] = field(default_factory=set)
    """Files that were read in two versions."""
    shared: set[Path] = field(default_factory=set)
    """Scratch files for which calls had to take turns."""
    _started: int = 0

    def begin(self) -> None:
        """Note that the code is about to run."""
        self._started = file_clock()

    def note(self, path: Path, *, written: bool) -> None:
        if not is_installed(path):
            with suppress(OSError):
                (self._wrote if written else self._read)(path)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Note what this process reads during the block, in any thread."""
        _install_hook()
        self.begin()
        _recording.append(self)
        try:
            yield
        finally:
            _recording.remove(self)

    def merge(self, other: "Dependencies") -> None:
        for path in other.written - self.written:
            self._wrote(path)
        self.edited |= other.edited - self.written
        self.shared |= other.shared
        for path, version in other.files.items():
            self._add(path, version)

    def require_unedited(self) -> None:
        if self.edited:
            raise InputError(
                f"{listing(sorted(self.edited))} changed while in use, so old and new results would be mixed",
                remedy="Run again, and leave it alone until the run has ended.",
            )

    def about_turns(self) -> list[str]:
        """A warning, if calls had to take turns."""
        warning = (
            f"calls had to run one at a time, because each writes {listing(sorted(self.shared))}. Name scratch "
            "files by relative paths, which are each call's own, or put them in a temporary folder"
        )
        return [warning] if self.shared else []

    def _add(self, path: Path, version: str) -> None:
        if path not in self.written and self.files.setdefault(path, version) != version:
            self.edited.add(path)

    def _read(self, path: Path) -> None:
        # What appeared during the call was written for it, by a program or by compiled code.
        if (path in self.files or path.stat().st_ctime_ns < self._started) and (now := current_hash(path)):
            self._add(path, now)

    def _wrote(self, path: Path) -> None:
        for output in (path, path.parent):
            self.written.add(output)
            self.files.pop(output, None)
            self.edited.discard(output)


class _ThreadRecords(threading.local):
    paused = False

    def __init__(self) -> None:
        self.collecting: list[Dependencies] = []


_recording: list[Dependencies] = []
_imported: Hashes = {}
_thread = _ThreadRecords()


@contextmanager
def collecting() -> Iterator[Dependencies]:
    """Gather the dependencies of all users' code that runs during the block, here or on workers."""
    _thread.collecting.append(gathered := Dependencies())
    try:
        yield gathered
    finally:
        _thread.collecting.pop()


def report_use(used: Dependencies) -> None:
    for gathered in _thread.collecting:
        gathered.merge(used)


def collected_so_far() -> Hashes:
    return dict(_thread.collecting[0].files) if _thread.collecting else {}


def require_current_imports() -> None:
    """Refuse to work with an edited module of a script's, which stays in a worker as it was first imported."""
    _note_imports(len(sys.modules))
    if edited := changed(_imported):
        raise InputError(
            f"{listing(edited)} has changed since a worker imported it",
            remedy="Run again. On a dask cluster, restart the workers first.",
        )


@lru_cache(maxsize=1)
def _note_imports(module_count: int) -> None:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not name.startswith("__") and not _is_installed(file):
            _imported.setdefault(Path(file), current_hash(Path(file)))


def note_read(path: Path) -> None:
    """Record a file that is read where no audit hook sees it."""
    _note([path], written=False)


@contextmanager
def unrecorded() -> Iterator[None]:
    before, _thread.paused = _thread.paused, True
    try:
        yield
    finally:
        _thread.paused = before


def paused() -> bool:
    """Whether this thread is inside `unrecorded`."""
    return _thread.paused


def await_next_tick() -> None:
    """Wait until no file that exists already can seem to be newer than a recording."""
    now = time.time_ns()
    while 0 <= now - file_clock() < _COARSEST_TICK_NS:
        time.sleep(0.001)


def file_clock() -> int:
    """The time that a file would get if it were written now."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) if sys.platform == "linux" else time.time_ns()


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _recording or event not in _EVENTS or _thread.paused:
        return
    first = arguments[0]
    if event == "open":
        _note([first], written=bool(arguments[2] & (os.O_WRONLY | os.O_CREAT)))
    elif event == "os.rename":
        _note([arguments[1]], written=True)
    elif event in ("os.system", "subprocess.Popen"):
        _note(_programs([first] if event == "os.system" else arguments[1]), written=False)
    elif event == "ctypes.dlopen" or str(first) not in (".", str(Path.cwd()), *sys.path):
        # The listing of the user's own folder is left out: it changes with every result written there.
        _note([first], written=False)


def _programs(command: Any) -> Iterator[Path]:
    """The executables and scripts among a command's words. Any other file may be its output."""
    for argument in [command] if isinstance(command, str | bytes | os.PathLike) else command:
        for word in dict.fromkeys([os.fsdecode(argument), *os.fsdecode(argument).split()]):
            if program := Path(word) if Path(word).suffix in SCRIPTS else users_program(word):
                yield program


def _note(names: Iterable[Any], *, written: bool) -> None:
    # An error in an audit hook would abort the user's own operation.
    with unrecorded(), suppress(OSError, TypeError, ValueError):
        for name in names:
            path, output = Path(os.fsdecode(name)).absolute(), written
            if found := find_original(str(path)):
                mirror, real = found
                path, output = Path(real), written or mirror.was_written(real)
            for dependencies in _recording:
                dependencies.note(path, written=output)
