"""The calls of one solver in one folder. They only ever grow, and any study of that solver may use them."""

import itertools
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from calib.core.arrays import Array, as_matrix, as_points
from calib.core.errors import InputError, listing
from calib.core.runs import RunTable
from calib.core.simulator import Record
from calib.runtime.dependencies import Dependencies, report_use
from calib.runtime.parallel import Workers
from calib.runtime.plugins import UserFunction
from calib.runtime.pointwise import origin_of
from calib.simulation.campaign import simulate
from calib.simulation.folder import Folder
from calib.simulation.plan import BatchJob, first_batches
from calib.simulation.solver.runner import SolverRunner, values_in
from calib.simulation.spec import Campaign, DesignSpec, QueueSpec, Range, SolverSpec
from calib.simulation.watch import Watcher

_ROUNDING, _NOISE_SIGMAS = 1e-7, 7.0
_REPEATS = 3


@dataclass(eq=False)
class Calls:
    runner: SolverRunner
    parameters: tuple[str, ...]
    out: Path
    study_file: Path
    """The files that the solver reads are named from its folder."""
    workers: Workers
    say: Callable[[str], None]
    queue: QueueSpec | None = None
    _records: dict[str, Record | None] = field(default_factory=dict, init=False)
    _unproven: bool = field(default=False, init=False)
    """Whether it holds calls of an earlier command, none of which this one has repeated."""

    @property
    def origin(self) -> str:
        return origin_of(self.runner.function, short=True)

    @cached_property
    def _campaign(self) -> Campaign:
        ranges, design = dict.fromkeys(self.parameters, Range()), DesignSpec.model_construct(kind="table")
        return Campaign(self.study_file, 1, ranges, design, SolverSpec(runner=self.runner), self.queue)

    @property
    def _folder(self) -> Folder:
        return Folder(self.out.absolute())

    def _jobs(self) -> list[BatchJob]:
        state = self._folder.load_state()
        return first_batches(self._campaign, state) if state else []

    def _record(self, job: BatchJob) -> Record | None:
        if self._records.get(job.record) is None:
            self._records[job.record] = self._folder.load_record(job.record)
        return self._records[job.record]

    def __len__(self) -> int:
        return len(self._jobs())

    @property
    def points(self) -> Array:
        """Of every call that was asked for, finished or not: (calls, parameters)."""
        rows = [[job.batch.parameters[name] for name in self.parameters] for job in self._jobs()]
        return np.reshape(np.array(rows, dtype=float), (-1, len(self.parameters)))

    @property
    def first_failure(self) -> str:
        causes = (str(record["cause"]) for job in self._jobs() if (record := self._record(job)))
        return next(filter(None, causes), "")

    def table(self, count: int | None = None) -> RunTable:
        """The first `count` calls, with NaN for what one did not give. Any that were interrupted are made first."""
        if not all(map(self._record, self._jobs()[:count])):
            self.add(self.points[:0])
        return self._table(self._jobs()[:count])

    def _table(self, jobs: list[BatchJob]) -> RunTable:
        rows = [values_in(record) for job in jobs if (record := self._record(job))]
        names = tuple(dict.fromkeys(name for row in rows for name in row if name not in self.parameters))
        outputs = np.reshape(
            [[row.get(name, np.nan) for name in names] for row in rows], (len(rows), len(names))
        )
        points = self.points[[job.run.number - 1 for job in jobs]]
        return RunTable(self.parameters, names, points, outputs, source=str(self.out / "runs.csv"))

    def add(self, points: Array) -> None:
        """Call the solver at these points, shaped (calls, parameters)."""
        if self._unproven and (change := self._change(1, None)):
            raise InputError(
                f"{self.origin} has changed since these calls were made: {change}",
                file=self.out,
                remedy="Undo the change, or move this folder away.",
            )
        self._unproven = False
        self._simulate(np.vstack([self.points, points]))

    def _simulate(self, points: Array, accept_edits: bool = False) -> None:
        try:
            simulate(
                self._campaign,
                self.out,
                workers=self.workers,
                add=as_points(points, self.parameters),
                accept_edits=accept_edits,
                repeat=False,
                say=lambda message: self.say(message) if self.queue and "to run:" not in message else None,
            )
        except InputError:
            # A campaign in which every run has failed is refused. Here, more calls may follow.
            records = [self._record(job) for job in self._jobs()]
            if len(records) < len(points) or any(not record or values_in(record) for record in records):
                raise

    def resume(self, noise_of: Callable[[RunTable], Array], may_change: bool) -> None:
        """Keep the calls of earlier commands if the solver is still the same, and else set them aside.

        A function from a file is known by the files that it has read. After an edit, or without files, calls are repeated.
        """
        if not (state := self._folder.load_state()) or not self._folder.stored():
            return
        if may_change and not self._table(self._finished()).observables:
            # Nothing is lost, and the cause of the failures may have lain outside the solver's files.
            shutil.rmtree(self._folder.records)
            self._folder.state_file.unlink()
            self._records.clear()
            return
        watcher, from_file = (
            Watcher(self._campaign, self._folder.out),
            isinstance(self.runner.function, UserFunction),
        )
        if from_file and not (edited := watcher.changed(state.files)):
            report_use(
                Dependencies({self._campaign.here / name: was.sha256 for name, was in state.files.items()})
            )
            self._unproven = not noise_of(self._table(self._finished())).any()
        elif not (change := self._change(_REPEATS, None if from_file else noise_of)):
            if from_file:
                self.say(
                    f"note: {listing(edited)} has been edited. {self.origin} still gives the same at {_REPEATS} of its "
                    f"points, so its calls are kept. If it has changed elsewhere, move {self.out} away"
                )
                self._simulate(self.points, accept_edits=True)
        elif not may_change:
            cause = f"{self.origin} has changed since this result was made: {change}"
            raise InputError(cause, file=self.out, remedy="Undo the change, or run the study again.")
        else:
            names = (self.out.with_name(f"{self.out.name}.earlier-{number}") for number in itertools.count(1))
            aside = self.out.rename(next(path for path in names if not path.exists()))
            self._records.clear()
            self.say(
                f"note: {self.origin} has changed ({change}), so its earlier calls have moved to {aside}"
            )

    def _finished(self) -> list[BatchJob]:
        return [job for job in self._jobs() if self._record(job)]

    def _change(self, count: int, noise_of: Callable[[RunTable], Array] | None) -> str:
        """Repeat so many calls with their seeds, and say how they differ: beyond the noise, if that is given."""
        before = self._table(jobs := self._finished())
        # The last lies at the posterior, and the first anywhere in the prior.
        good = np.flatnonzero(np.isfinite(before.outputs).any(axis=1))[::-1]
        rows = good if len(good) else np.arange(len(jobs))
        rows = np.unique(rows[np.linspace(0, len(rows) - 1, count).astype(int)])
        seeds = {tuple(before.inputs[row].tolist()): jobs[row].batch.seed for row in rows}
        again = replace(self, runner=replace(self.runner, seeds=seeds), out=self._folder.root / "repeats")
        shutil.rmtree(again.out, ignore_errors=True)
        again.add(before.inputs[rows])
        after, was = again.table(), before.outputs[rows]
        if after.observables != before.observables and {*after.observables} - {*before.observables}:
            return f"it now gives {listing(sorted({*after.observables} - {*before.observables}))}"
        now = as_matrix(
            dict.fromkeys(before.observables, np.full(len(rows), np.nan)) | after.columns, before.observables
        )
        noise = 0 if noise_of is None else _NOISE_SIGMAS * noise_of(before)
        same = np.isclose(now, was, rtol=_ROUNDING, atol=noise, equal_nan=True)
        if same.all() or not was.size:
            return ""
        row, column = np.argwhere(~same)[0]
        return f"{before.observables[column]} was {was[row, column]:.8g} and is now {now[row, column]:.8g}"
