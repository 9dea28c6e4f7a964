"""Forward models that rest on a table of runs, as a study names them."""

import fnmatch
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TypeAlias

from calib.core.errors import InputError, did_you_mean
from calib.core.files import content_hash
from calib.core.parallel import Workers
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.emulation.fit import fit_emulator
from calib.emulation.settings import EmulatorSettings
from calib.emulation.storage import load_emulator, save_emulator
from calib.formats.runs import RunFiles
from calib.formats.tables import TableSource

RunSource: TypeAlias = "TableSource | RunFiles | RunTable"


@dataclass(frozen=True, eq=False)
class Runs:
    """A run table, to be put behind an emulator."""

    table: RunSource
    test_runs: "RunSource | None" = None
    observables: Sequence[str] = ()
    """Patterns for what to emulate. By default, what the data and `hold_out` name."""
    emulator: EmulatorSettings = field(default_factory=EmulatorSettings)
    folder: Path = Path()
    """What relative paths start from."""


@dataclass(frozen=True, eq=False)
class StoredEmulator:
    file: str | Path
    test_runs: "RunSource | None" = None
    folder: Path = Path()


def matching(patterns: Sequence[str], names: Iterable[str], key: str) -> list[str]:
    """The names that equal or match a pattern. A pattern that matches nothing is taken for a mistake."""
    names, found = list(dict.fromkeys(names)), set[str]()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        # Brackets are part of many names, so only * and ? are special.
        matches = [name for name in names if fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))]
        if not matches:
            raise InputError(
                f"{pattern!r} matches no observable", place=key, remedy=did_you_mean(pattern, names)
            )
        found.update(matches)
    return [name for name in names if name in found]


def fitted_emulator(
    runs: RunTable, settings: EmulatorSettings, workers: Workers, cache: Path | None
) -> Emulator:
    """Fit, unless `cache` holds a fit of the same runs with the same settings and version."""
    key = content_hash(runs.fingerprint, runs.labels, settings.fingerprint, version("nucalib"))
    path = cache / f"emulator-{key[:20]}.nc" if cache and settings.kind == EmulatorSettings().kind else None
    if path and path.is_file():
        with suppress(InputError):
            cached = load_emulator(path)
            # A stored emulator keeps no path, and report sections look for files beside the run table.
            return replace(cached, table=replace(cached.table, runs=runs))
    emulator = fit_emulator(runs, settings, workers=workers)
    if path:
        # A kernel class of the user's own cannot be stored, and is fitted afresh each time.
        with suppress(InputError):
            save_emulator(emulator, path)
    return emulator
