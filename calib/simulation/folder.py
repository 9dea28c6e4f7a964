"""A campaign's folder. docs/campaigns.md gives its format, which later releases must go on reading."""

import hashlib
import json
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calib.core.errors import InputError
from calib.core.files import atomic, file_hash, write_text
from calib.core.settings import Settings, parse
from calib.core.simulator import Record
from calib.simulation.spec import DesignSpec, Number
from calib.simulation.watch import STATE_FOLDER, Watched

FORMAT = 1
TURNS = "turns"
"""The file under work/ by which a function's calls take turns."""
_LOCK_PATIENCE = 1.0


class StoredRun(Settings):
    point: dict[str, Number]
    added: bool = False


class State(Settings):
    format: int = FORMAT
    key: str
    """A hash of the simulator. It is part of every record's name, so that two simulators' results never mix."""
    identity: dict[str, Any]
    reading: dict[str, Any]
    files: dict[str, Watched]
    runs: tuple[StoredRun, ...] = ()
    tests: tuple[StoredRun, ...] = ()

    @property
    def events_per_batch(self) -> int | None:
        size: int | None = self.identity["design"]["events_per_batch"]
        return size


def batch_size(design: DesignSpec, state: State | None) -> int | None:
    """The events in one call. Unless the design says, they stay as in the `state` of earlier results."""
    return design.events and (design.events_per_batch or (state and state.events_per_batch) or design.events)


def digest(*parts: object) -> str:
    """A short hash of JSON values. Unlike a repr, JSON is the same in every release of every library."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def save_record(path: Path, record: Record) -> None:
    with atomic(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as file:
        for key, array in record.items():
            with file.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def load_record(path: Path) -> Record | None:
    """A stored record, or None if it is absent or damaged: either way the batch has to be run."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        return None


@dataclass(frozen=True)
class Folder:
    out: Path

    @property
    def root(self) -> Path:
        return self.out / STATE_FOLDER

    @property
    def state_file(self) -> Path:
        return self.root / "state.json"

    @property
    def records(self) -> Path:
        return self.root / "records"

    @property
    def work(self) -> Path:
        return self.root / "work"

    @property
    def starts(self) -> Path:
        return self.root / "starts"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other campaigns out. The kernel drops the lock with its process, so a killed one leaves none behind."""
        try:
            import fcntl
        except ImportError as error:
            raise InputError(
                "campaigns need Linux, macOS or WSL", remedy="On Windows, run this inside WSL."
            ) from error
        self.records.mkdir(parents=True, exist_ok=True)
        with (self.root / "lock").open("a") as lock:
            deadline = time.monotonic() + _LOCK_PATIENCE
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise InputError(
                            "another campaign is already running in this folder",
                            file=self.out,
                            remedy="Wait for it or stop it, or choose another --out.",
                        ) from None
                    time.sleep(0.05)
            for partial in (*self.root.glob(".partial-*"), *self.records.glob(".partial-*")):
                partial.unlink(missing_ok=True)
            (self.work / TURNS).unlink(missing_ok=True)
            yield

    def load_state(self) -> State | None:
        remedy = "Restore it from a backup, or choose another --out."
        if not self.state_file.exists():
            if self.stored():
                raise InputError("is missing, though runs are stored", file=self.state_file, remedy=remedy)
            return None
        try:
            stored = json.loads(self.state_file.read_bytes())
            newer = stored["format"] > FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise InputError("is damaged", file=self.state_file, remedy=remedy) from error
        if newer:
            raise InputError(
                f"has format {stored['format']}, from a newer release",
                file=self.state_file,
                remedy="Upgrade nucalib.",
            )
        state = parse(State, stored, self.state_file)
        for note in sorted(self._notes.glob("[!.]*.json")):
            name, file = json.loads(note.read_bytes())
            if name not in state.files or state.files[name].may_grow:
                state.files[name] = parse(Watched, file, note)
        return state

    def save_state(self, state: State) -> None:
        """Store the state, and drop the workers' notes, which it has taken in on loading."""
        write_text(self.state_file, state.model_dump_json())
        shutil.rmtree(self._notes, ignore_errors=True)

    def note_use(self, name: str, file: Watched) -> bool:
        """Store that a batch has read this file. False if another one has read a different version."""
        note, text = self._notes / f"{digest(name)}.json", json.dumps([name, file.model_dump()])
        if not note.exists():
            write_text(note, text)
        return note.read_text(encoding="utf-8") == text

    def is_noted(self, name: str) -> bool:
        return (self._notes / f"{digest(name)}.json").exists()

    @property
    def _notes(self) -> Path:
        return self.root / "used"

    def stored(self) -> set[str]:
        return {path.name for path in self.records.glob("[!.]*.npz")}

    def save_record(self, name: str, record: Record) -> None:
        save_record(self.records / name, record)

    def load_record(self, name: str) -> Record | None:
        return load_record(self.records / name)

    def check_ours(self, name: str) -> None:
        """Refuse to replace a table that this campaign did not write, or that was edited since."""
        path = self.out / name
        if path.exists() and not self._wrote(path):
            raise InputError(
                "was not written by this campaign, or has been edited, and would be overwritten",
                file=path,
                remedy="Move it away, or choose another --out.",
            )

    def write_table(self, name: str, text: str) -> None:
        self.check_ours(name)
        # Noted first, so that no crash leaves a table of ours that looks like a stranger's.
        content = hashlib.sha256(text.encode()).hexdigest()
        if content not in self._written():
            write_text(self.root / "tables.sha256", "\n".join([*self._written(), content]) + "\n")
        for partial in self.out.glob(f".partial-*-{name}"):
            partial.unlink()
        write_text(self.out / name, text)

    def remove_table(self, name: str) -> None:
        if (self.out / name).is_file() and self._wrote(self.out / name):
            (self.out / name).unlink()

    def _wrote(self, path: Path) -> bool:
        return file_hash(path) in self._written()

    def _written(self) -> list[str]:
        hashes = self.root / "tables.sha256"
        return hashes.read_text().split() if hashes.exists() else []
