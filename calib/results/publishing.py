"""Putting finished results into an output folder. Only files that we wrote, and that are unedited, give way."""

import itertools
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from calib.core.errors import InputError, raise_together
from calib.core.files import file_hash, write_text

_LIST = ".calib-outputs"
_ENTRY = re.compile(r"(?:(?P<hash>[0-9a-f]{64})  )?(?P<name>.+)")
_PARTIAL = re.compile(r"\.partial-[a-z0-9_]{8}(-.+)?")
_occupied: set[tuple[int, int, Path]] = set()
"""The folders that a process and thread hold already."""


def require_room(folder: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder in which one of `names` is the user's, or whose results are among the `inputs`."""
    if blocking := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError("is a file, but the results need a folder", file=blocking)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(existing, os.W_OK):
        raise InputError("cannot be written to", file=existing, remedy="Choose another --out.")
    ours, read = _unedited(folder), {path.resolve() for path in inputs}
    problems = []
    for name in sorted({*map(Path, names), *ours}):
        if (folder / name).resolve() in read:
            cause = "is an input of the study, and the results would take its place"
            problems.append(InputError(cause, file=folder / name, remedy="Choose another --out."))
        elif name not in ours and os.path.lexists(folder / name):
            cause = "was not written by nucalib, or has been edited, and the results would take its place"
            problems.append(
                InputError(cause, file=folder / name, remedy="Rename it, or choose another --out.")
            )
    raise_together(problems)


@contextmanager
def publishing(folder: Path, marker: str) -> Iterator[Path]:
    """Yield a staging folder whose files move into `folder` once all of them are written.

    Earlier results move to `earlier/N`. If the file `marker` is unchanged, this is a repeat of the same run,
    and its files are simply replaced. A user's file stays, and ours goes beside it as `NAME.new.EXT`.
    """
    with occupying(folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staging = Path(temporary)
        yield staging
        new = {path.relative_to(staging): file_hash(path) for path in staging.rglob("*") if path.is_file()}
        ours = _unedited(folder)
        places = {name: _free_place(folder, name, ours) for name in sorted(new)}
        repeat = ours.get(Path(marker)) == new[Path(marker)] and ours.keys() <= set(places.values())
        earlier = _next_earlier(folder)
        for name in ours:
            if repeat:
                (folder / name).unlink()
            else:
                _move(folder / name, earlier / name)
        write_text(folder / _LIST, "".join(f"{new[name]}  {places[name].as_posix()}\n" for name in places))
        # The summary comes last, so that a folder with one is complete.
        for name in sorted(places, key=lambda name: name.suffix == ".json"):
            _move(staging / name, folder / places[name])
            if places[name] != name:
                print(
                    f"note: {folder / name} is yours, and is kept. The new one is {places[name].name}",
                    file=sys.stderr,
                )


def retire(folder: Path) -> Path | None:
    """Move a folder's results to `earlier/N`, and return that. None if it holds none."""
    with occupying(folder):
        ours, earlier = _unedited(folder), _next_earlier(folder)
        for name in ours:
            _move(folder / name, earlier / name)
    return earlier if ours else None


@contextmanager
def occupying(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, and remove what a killed one has left there."""
    if (key := (os.getpid(), threading.get_ident(), folder.resolve())) in _occupied:
        yield
        return
    with ExitStack() as stack:
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        # Windows and some network file systems have no such locks.
        with suppress(ImportError, OSError):
            _lock(folder, stack)
            for path in (*folder.glob(".partial-*"), *folder.glob("cache/.partial-*")):
                if _PARTIAL.fullmatch(path.name):
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)
        stack.callback(_remove_if_empty, made)
        _occupied.add(key)
        stack.callback(_occupied.remove, key)
        yield


def _lock(folder: Path, stack: ExitStack) -> None:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        remedy = "Wait for it or stop it, or choose another --out."
        raise InputError("another run is using this folder", file=folder, remedy=remedy) from None
    # Closing alone would leave it locked by any process that users' code has forked.
    stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _next_earlier(folder: Path) -> Path:
    return next(path for n in itertools.count(1) if not (path := folder / "earlier" / str(n)).exists())


def _unedited(folder: Path) -> dict[Path, str | None]:
    """The files of the last result that are still as we wrote them, with their hashes."""
    listing, found = folder / _LIST, {}
    lines = listing.read_text(encoding="utf-8", errors="replace").splitlines() if listing.is_file() else []
    for entry in filter(None, map(_ENTRY.fullmatch, lines)):
        path, written = folder / entry["name"], entry["hash"]
        # A list may lack hashes. It was written after its files, so a later change is the user's.
        if (
            path.resolve().is_relative_to(folder.resolve())
            and path.is_file()
            and (
                written == file_hash(path) if written else path.stat().st_mtime <= listing.stat().st_mtime + 1
            )
        ):
            found[Path(entry["name"])] = written
    return found


def _free_place(folder: Path, name: Path, ours: Iterable[Path]) -> Path:
    while name not in ours and os.path.lexists(folder / name):
        name = name.with_suffix(f".new{name.suffix}")
    return name


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
