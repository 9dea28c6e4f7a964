"""Saving and loading a whole emulator. The file holds numbers and names, and no code."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from calib.emulation.emulator import Emulator
from calib.emulation.records import CODEC
from calib.emulation.settings import EmulatorSettings
from calib.formats.stored.store import StoreGroup, open_store, write_store

VERSION = 2
_PARTS = ("table", "seed", "cube", "choice", "blend", "alternative")


def save_emulator(emulator: Emulator, path: str | Path) -> None:
    """Store a whole emulator.

    Args:
        emulator: What `fit_emulator` returned.
        path: The netCDF file to write.
    """
    arrays: dict[str, NDArray[Any]] = {}
    records = _records(emulator, "", arrays)
    # What could not be loaded, such as a kernel class of the user's own, is refused before it is written.
    _build(records, arrays)
    write_store(path, "emulator", VERSION, StoreGroup(arrays, records))


def _records(emulator: Emulator, prefix: str, arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
    # The file may be passed on, and the folders of this machine are nobody else's business.
    runs = replace(emulator.runs, source=Path(emulator.runs.source).name)
    emulator = replace(emulator, table=replace(emulator.table, runs=runs))
    records = {name: CODEC.encode(getattr(emulator, name), prefix + name, arrays) for name in _PARTS}
    records["settings"] = {
        name: CODEC.encode(value, prefix + name, arrays) for name, value in emulator.settings
    }
    return records | ({"cheap": _records(emulator.cheap, "cheap.", arrays)} if emulator.cheap else {})


def load_emulator(path: str | Path) -> Emulator:
    """Read a stored emulator.

    Args:
        path: A file that this or any earlier release wrote with `save_emulator`.

    Returns:
        The emulator, ready to predict.
    """
    with open_store(path, "emulator", VERSION) as stored:
        records = dict(stored.metadata)
        if stored.version == 1 and records["settings"]["noise"] == "auto":
            # What the default meant then, so that a refit gives the numbers that it gave.
            records["settings"]["noise"] = "fitted"
        return _build(records, dict(stored.arrays))


def _build(records: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Emulator:
    settings = EmulatorSettings(
        **{name: CODEC.decode(record, arrays) for name, record in records["settings"].items()}
    )
    cheap = _build(records["cheap"], arrays) if "cheap" in records else None
    return Emulator(
        settings=settings, cheap=cheap, **{name: CODEC.decode(records[name], arrays) for name in _PARTS}
    )
