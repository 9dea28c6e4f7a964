"""Putting finished results into an output folder without losing what was there."""

import filecmp
import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LIST = ".calib-outputs"


@contextmanager
def publishing(folder: Path, marker: str) -> Iterator[Path]:
    """Yield a staging folder whose files move into `folder` once all of them are written.

    Earlier results, and any other file in the way, move to `earlier/N`. If the file `marker` is
    unchanged, this is a repeat of the same run, and its files are simply replaced.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as temporary:
        staging = Path(temporary)
        yield staging
        new = sorted(path.relative_to(staging) for path in staging.rglob("*") if path.is_file())
        ours = _published(folder)
        repeat = Path(marker) in ours and filecmp.cmp(folder / marker, staging / marker, shallow=False)
        displaced = ours | {name for name in new if (folder / name).exists()}
        if not (repeat and displaced == ours and ours <= set(new)):
            earlier = next(
                path for n in itertools.count(1) if not (path := folder / "earlier" / str(n)).exists()
            )
            for name in displaced:
                _move(folder / name, earlier / name)
        (staging / _LIST).write_text("\n".join(name.as_posix() for name in new), encoding="utf-8")
        # The summary comes last, so that a folder with one is complete.
        for name in [Path(_LIST), *sorted(new, key=lambda name: name.suffix == ".json")]:
            _move(staging / name, folder / name)


def _published(folder: Path) -> set[Path]:
    """The files of the last result that are still there."""
    lines = (folder / _LIST).read_text(encoding="utf-8").splitlines() if (folder / _LIST).is_file() else []
    inside = (Path(line) for line in lines if (folder / line).resolve().is_relative_to(folder.resolve()))
    return {name for name in inside if (folder / name).is_file()}


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
