"""A worker's task: run one batch and store its record."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from calib.core.errors import InputError, listing
from calib.core.simulator import Record
from calib.runtime.dependencies import Dependencies
from calib.simulation.agreement import enough
from calib.simulation.folder import Folder
from calib.simulation.plan import BatchJob
from calib.simulation.probation import Probation
from calib.simulation.simulators.building import Runner
from calib.simulation.simulators.failures import RunFailed
from calib.simulation.simulators.results import names_in, only
from calib.simulation.watch import Watched, Watcher


@dataclass(frozen=True)
class Repeat:
    """The task of running a finished batch again, as often as it takes to judge the simulator."""

    witnesses: Sequence[tuple[BatchJob, Record]]
    """Finished batches with their records. Each is tried only if those before it fail to run."""
    unless_repeatable: int
    tries: int
    listed: Sequence[str]
    """The observables to compare, if not all. Others, such as a run's duration, may differ."""


Task: TypeAlias = tuple[BatchJob, int] | Repeat
"""A job with the most times that it may be run, or a repeat."""


@dataclass(frozen=True)
class BatchTask:
    """Does one task. The worker stores the record itself, so a result does not depend on reaching the parent."""

    runner: Runner
    folder: Folder
    watcher: Watcher
    files: Mapping[str, Watched]
    required: tuple[str, ...]
    """Observables without which an output is short."""
    seconds_before_failing: float = 0.0
    """The wait before reporting a failure, since a job's end kills the simulator just before its worker."""
    probation: Probation | None = None
    passed: tuple[str, ...] = ()
    """The tokens of earlier starts whose outputs may be used."""

    def __call__(self, task: Task) -> str | None:
        """Do the task, and return the cause if it failed."""
        if not self.folder.state_file.exists():
            raise InputError(
                "a worker cannot see the campaign's folder",
                file=self.folder.out,
                remedy="Put it on a file system that all workers share, under the same path.",
            )
        try:
            self._repeat(task) if isinstance(task, Repeat) else self._store(*task)
        except RunFailed as failure:
            time.sleep(self.seconds_before_failing)
            return str(failure)
        return None

    def readings(self, job: BatchJob) -> list[Callable[[], Record]]:
        """A reading of each output that the job has left, and that may be used."""
        stamps = {self._stamp(job), job.stamp, *(f"{job.stamp} {token}" for token in self.passed)}
        return self.runner.recover(job.batch, self._place(job), stamps)

    def _stamp(self, job: BatchJob) -> str:
        """The mark that makes an output this start's, so that it counts only once the start has passed."""
        return f"{job.stamp} {self.probation.token}" if self.probation else job.stamp

    def _place(self, job: BatchJob) -> Path:
        return self.folder.work / job.run.name / f"batch-{job.index}"

    def _store(self, job: BatchJob, tries: int) -> None:
        """Read what a job left, or run it up to so many times."""
        stored = self.folder.load_record(job.record)
        if stored is not None and not why_short(stored, self.required):
            return
        place = self._place(job)
        attempts = self.readings(job)
        attempts += [partial(self._run, job, place, self._stamp(job))] * tries
        (self.probation.hold if self.probation else self.folder.save_record)(
            job.record, _first_result(attempts, self.required)
        )
        self.runner.tidy(job.batch, place)

    def _repeat(self, task: Repeat) -> None:
        assert self.probation
        for job, old in task.witnesses:
            try:
                while not enough(old, repeats := self.probation.repeats(job), task.unless_repeatable):
                    place = self.probation.place_of_repeat(job, len(repeats) + 1)
                    record = _first_result([partial(self._run, job, place, "")] * task.tries, ())
                    self.probation.save_repeat(job, len(repeats) + 1, only(record, task.listed))
                    self.runner.tidy(job.batch, place)
                return
            except RunFailed as failure:
                cause = f"{job.run.name}: {failure}"
        raise RunFailed(cause)

    def _run(self, job: BatchJob, place: Path, stamp: str) -> Record:
        self._require_unchanged()
        sizes = self.watcher.sizes(self.files)
        return self.runner.run(job.batch, place, stamp, partial(self._note, sizes))

    def _note(self, sizes: Mapping[str, int], used: Dependencies) -> None:
        """Record what a batch has read, and stop if that has changed. No result is stored before this."""
        edited = list(self.watcher.used(dict.fromkeys(used.edited, "")))
        for name, file in self.watcher.used(used.files).items():
            known = self.files.get(name)
            if not (
                known.may_grow or known.sha256 == file.sha256 if known else self.folder.note_use(name, file)
            ):
                edited.append(name)
        # A log grows with every batch. A file that one batch has left alone is an input, and may not grow at all.
        for name, size in self.watcher.sizes(self.files).items():
            if size == sizes[name]:
                self.folder.note_use(name, self.files[name].model_copy(update={"may_grow": False}))
        _stop_for(edited)
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        grown = [name for name in self.watcher.grown(self.files) if self.folder.is_noted(name)]
        _stop_for([*self.watcher.changed(self.files, running=True), *grown])


def _first_result(attempts: Sequence[Callable[[], Record]], required: Sequence[str]) -> Record:
    cause = "its output is no longer kept, so it cannot be read again"
    for attempt in attempts:
        try:
            record = attempt()
        except RunFailed as failure:
            cause = str(failure)
            continue
        if not (cause := why_short(record, required)):
            return record
    raise RunFailed(cause)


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
