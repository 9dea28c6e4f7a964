"""Holding back the results of a restarted campaign until a finished batch has come out the same again.

No list of files holds all that a simulator depends on, so it is judged by what it does.
"""

import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calib.core.files import write_text
from calib.core.simulator import Record
from calib.simulation.folder import Folder, load_record, save_record
from calib.simulation.plan import BatchJob

_CANDIDATES, _TRIED = 8, 3


@dataclass(frozen=True)
class Probation:
    """One start of a campaign, with its folder of repeats and held results."""

    folder: Folder
    token: str

    @classmethod
    def begin(cls, folder: Folder) -> "Probation":
        return cls(folder, secrets.token_hex(4))

    @property
    def path(self) -> Path:
        return self.folder.starts / self.token

    @property
    def passed(self) -> bool:
        return (self.path / "passed").exists()

    def hold(self, name: str, record: Record) -> None:
        """Store a new result, which joins the campaign's records once this start has passed."""
        if self.passed:
            self.folder.save_record(name, record)
            return
        save_record(self.path / "held" / name, record)
        # The verdict may have come meanwhile.
        if self.passed:
            self._release()

    def approve(self) -> None:
        write_text(self.path / "passed", "")
        self._release()

    def place_of_repeat(self, job: BatchJob, number: int) -> Path:
        return self.folder.work / job.run.name / f"batch-{job.index}.repeat-{self.token}-{number}"

    def save_repeat(self, job: BatchJob, number: int, record: Record) -> None:
        save_record(self.path / f"{number}.{job.record}", record)

    def repeats(self, job: BatchJob) -> list[Record]:
        return [record for path in sorted(self.path.glob(f"?.{job.record}")) if (record := load_record(path))]

    def _release(self) -> None:
        for path in self.path.glob("held/[!.]*.npz"):
            with suppress(FileNotFoundError):
                path.replace(self.folder.records / path.name)


def settle_earlier_starts(folder: Folder) -> tuple[str, ...]:
    """The tokens of the starts that passed. What the others hold came from an unknown simulator, and is dropped."""
    starts = [Probation(folder, path.name) for path in sorted(folder.starts.glob("[!.]*"))]
    for start in starts:
        start._release() if start.passed else shutil.rmtree(start.path, ignore_errors=True)
    return tuple(start.token for start in starts if start.passed)


def witnesses(jobs: Iterable[BatchJob], folder: Folder) -> list[tuple[BatchJob, Record]]:
    """The finished batches to repeat, each only if those before it fail to run.

    They are among the newest, which come from the simulator as last accepted. A zero would hide a changed factor.
    """
    stored = folder.stored()
    finished = [job for job in jobs if job.record in stored]
    finished.sort(key=lambda job: (folder.records / job.record).stat().st_mtime_ns, reverse=True)
    loaded = [(job, record) for job in finished[:_CANDIDATES] if (record := folder.load_record(job.record))]
    loaded.sort(key=lambda pair: -_telling(*pair))
    return loaded[:_TRIED]


def _telling(job: BatchJob, record: Record) -> int:
    numbers = [array for array in record.values() if array.dtype.kind in "fiu"]
    return sum(map(np.count_nonzero, numbers)) + sum(value != 0 for value in job.batch.parameters.values())
