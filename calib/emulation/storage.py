"""Saving and loading a whole emulator. The file holds numbers and names, and no code."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from calib.core.errors import located
from calib.emulation.emulator import Emulator
from calib.emulation.records import CODEC
from calib.emulation.selection.blend import Rival
from calib.emulation.settings import EmulatorSettings
from calib.formats.stored.store import StoreGroup, open_store, write_store

VERSION = 3
_PARTS = ("table", "seed", "cube", "choice", "blend", "rivals", "cheap_map", "features")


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
        name: CODEC.encode(value, prefix + name, arrays)
        for name, value in emulator.settings
        if name != "features"
    }
    return records | ({"cheap": _records(emulator.cheap, "cheap.", arrays)} if emulator.cheap else {})


def load_emulator(path: str | Path, features: Callable[..., Any] | None = None) -> Emulator:
    """Read a stored emulator.

    Args:
        path: A file that this or any earlier release wrote with `save_emulator`.
        features: The function of its features, if it was fitted with any. It must give the values that it gave then.

    Returns:
        The emulator, ready to predict.
    """
    with open_store(path, "emulator", VERSION) as stored:
        records = dict(stored.metadata)
        if stored.version == 1 and records["settings"]["noise"] == "auto":
            # What the default meant then, so that a refit gives the numbers that it gave.
            records["settings"]["noise"] = "fitted"
        emulator = _build(records, dict(stored.arrays))
    with located(path):
        return emulator.with_features(features) if features else emulator


def _build(records: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Emulator:
    settings = EmulatorSettings(
        **{name: CODEC.decode(record, arrays) for name, record in records["settings"].items()}
    )
    cheap = _build(records["cheap"], arrays) if "cheap" in records else None
    parts = {name: CODEC.decode(records[name], arrays) for name in _PARTS if name in records}
    if "rivals" not in parts:
        # Before version 3 the runner-up was stored whole.
        blend = CODEC.decode(records["alternative"], arrays)
        parts["rivals"] = (Rival(blend.members[0].candidate, blend.gains),) if blend else ()
    return Emulator(settings=settings, cheap=cheap, **parts)
