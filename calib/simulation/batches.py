"""A worker's task: run one batch and store its record."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from calib.core.errors import InputError, listing
from calib.core.simulator import Record
from calib.runtime.dependencies import Dependencies
from calib.simulation.folder import Folder
from calib.simulation.plan import BatchJob
from calib.simulation.simulators.building import Runner
from calib.simulation.simulators.processes import RunFailed
from calib.simulation.simulators.results import names_in
from calib.simulation.watch import Watched, Watcher


@dataclass(frozen=True)
class BatchTask:
    """The worker stores the record itself, so a result does not depend on reaching the parent."""

    runner: Runner
    folder: Folder
    watcher: Watcher
    files: Mapping[str, Watched]
    required: tuple[str, ...]
    """Observables without which an output is short."""
    seconds_before_failing: float = 0.0
    """A job's end kills the simulator just before its worker. That is no failure, and must not be reported."""

    def __call__(self, task: tuple[BatchJob, int]) -> str | None:
        """Read what a job left, or run it up to so many times. Returns the cause if it failed."""
        job, tries = task
        if not self.folder.state_file.exists():
            raise InputError(
                "a worker cannot see the campaign's folder",
                file=self.folder.out,
                remedy="Put it on a file system that all workers share, under the same path.",
            )
        stored = self.folder.load_record(job.record)
        if stored is not None and not why_short(stored, self.required):
            return None
        place = self.folder.work / job.run.name / f"batch-{job.index}"
        try:
            record = self._record(job, place, tries)
        except RunFailed as failure:
            time.sleep(self.seconds_before_failing)
            return str(failure)
        self.folder.save_record(job.record, record)
        self.runner.tidy(job.batch, place)
        return None

    def _record(self, job: BatchJob, place: Path, tries: int) -> Record:
        cause = "its output is no longer kept, so it cannot be read again"
        attempts = self.runner.recover(job.batch, place, job.stamp)
        attempts += [partial(self._run, job, place) for _ in range(tries)]
        for attempt in attempts:
            try:
                record = attempt()
            except RunFailed as failure:
                cause = str(failure)
                continue
            if not (cause := why_short(record, self.required)):
                return record
        raise RunFailed(cause)

    def _run(self, job: BatchJob, place: Path) -> Record:
        _stop_for(self.watcher.changed(self.files, running=True))
        return self.runner.run(job.batch, place, job.stamp, self._note)

    def _note(self, used: Dependencies) -> None:
        """Comes before any result is stored, so that none outlives the knowledge of its inputs."""
        edited = list(self.watcher.used(dict.fromkeys(used.edited, "")))
        for name, file in self.watcher.used(dict.fromkeys(used.still_absent(), "") | used.files).items():
            known = self.files.get(name)
            if not (
                known.may_grow or known.sha256 == file.sha256 if known else self.folder.note_use(name, file)
            ):
                edited.append(name)
        _stop_for(edited)


def _stop_for(edited: Sequence[str]) -> None:
    if edited:
        raise InputError(
            f"{listing(dict.fromkeys(edited))} changed while the campaign was running, so it has stopped",
            remedy="Undo the change and run the same command again, or choose a new --out folder. "
            "If the simulator itself writes it, list it under unwatch in [simulator].",
        )


def why_short(record: Record, required: Sequence[str]) -> str:
    """Why the record is short, or nothing."""
    present = set(names_in(record)) if required else set()
    absent = [name for name in required if name not in present]
    return f"the output is short: it lacks {listing(absent)}" if absent else ""
