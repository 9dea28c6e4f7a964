"""What a Python program, run as a simulator, has imported and read."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from pathlib import Path

from calib.runtime.dependencies import Dependencies


@contextmanager
def traced(folder: Path, environment: Mapping[str, str], used: Dependencies) -> Iterator[dict[str, str]]:
    """Yield the environment for a program that runs in `folder`, and then add what it has opened to `used`."""
    listing = folder / ".opened"
    search_path = [str(Path(__file__).parent), {**os.environ, **environment}.get("PYTHONPATH")]
    used.begin()
    yield {
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "CALIB_OPENED": str(listing),
    }
    if not listing.exists():
        return
    for entry in filter(None, listing.read_bytes().split(b"\0")):
        name, written = os.fsdecode(entry[1:]), entry.startswith(b"w")
        if not written and name.endswith(".pyc"):
            with suppress(ValueError):
                name = source_from_cache(name)
        used.note(Path(name), written=written)
    listing.unlink()
