"""Putting finished results into an output folder. Only files that we wrote, and that are unedited, give way."""

import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from calib.core.errors import InputError, raise_together
from calib.core.files import file_hash, write_text

_LIST = ".calib-outputs"
_ENTRY = re.compile(r"(?:(?P<hash>[0-9a-f]{64})  )?(?P<name>.+)")
_PARTIAL = re.compile(r"\.partial-[a-z0-9_]{8}(-.+)?")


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
    folder.mkdir(parents=True, exist_ok=True)
    with occupying(folder), tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staging = Path(temporary)
        yield staging
        new = {path.relative_to(staging): file_hash(path) for path in staging.rglob("*") if path.is_file()}
        ours = _unedited(folder)
        places = {name: _free_place(folder, name, ours) for name in sorted(new)}
        repeat = ours.get(Path(marker)) == new[Path(marker)] and ours.keys() <= set(places.values())
        earlier = next(path for n in itertools.count(1) if not (path := folder / "earlier" / str(n)).exists())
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


@contextmanager
def occupying(folder: Path) -> Iterator[None]:
    """Mark a folder as being written to. If nobody else has, first remove what a killed run has left."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for path in (*folder.glob(".partial-*"), *folder.glob("cache/.partial-*")):
                    if _PARTIAL.fullmatch(path.name):
                        (shutil.rmtree if path.is_dir() else os.unlink)(path)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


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
