"""Running a campaign."""

import time
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from calib.core.errors import InputError, located
from calib.formats.tables.reader import TableSource
from calib.runtime.parallel import WorkerLost, Workers
from calib.simulation.batches import BatchTask
from calib.simulation.folder import Folder, State
from calib.simulation.identity import open_state
from calib.simulation.jobs import JobPool, job_pool
from calib.simulation.plan import BatchJob, batch_of, jobs_of, plan_runs
from calib.simulation.points import read_points
from calib.simulation.simulators.building import Simulation, prepare
from calib.simulation.simulators.hosted import close_host
from calib.simulation.spec import Campaign, load_campaign
from calib.simulation.tabulate import Failure, Tables, tabulate, write_tables
from calib.simulation.watch import Watcher

_SECONDS_BETWEEN_TABLES = 60.0
_MOST_IDLE_RESTARTS = 2
_SECONDS_OF_SILENCE = 300.0
"""Before the first notice that nothing has moved. Each further one waits twice as long."""
_SECONDS_FOR_A_JOB_TO_END = 3.0


@dataclass(frozen=True)
class CampaignResult:
    runs: Path
    test_runs: Path | None
    """None if there are no test runs."""
    rows: int
    test_rows: int
    failures: tuple[Failure, ...]
    unfinished: int
    """Batches still to run, which only `tables_only` leaves."""
    warnings: tuple[str, ...]


def simulate(
    campaign: Campaign | str | Path,
    out: str | Path,
    *,
    workers: Workers | None = None,
    add: "TableSource | None" = None,
    accept_edits: bool = False,
    tables_only: bool = False,
    local: bool = False,
    say: Callable[[str], None] = lambda message: None,
) -> CampaignResult:
    """Run whatever the folder `out` still lacks, and write its tables.

    `add` is a table of points to join the campaign for good; adding it again adds nothing.
    `accept_edits` keeps finished runs though the simulator's files have changed. `say` gets the messages.
    The campaign's `[queue]` is used unless `local` is set or `workers` has a scheduler.
    """
    campaign = campaign if isinstance(campaign, Campaign) else load_campaign(campaign)
    workers = workers or Workers()
    folder = Folder(Path(out).absolute())
    if local or workers.scheduler:
        campaign = replace(campaign, queue=None)
    simulation = prepare(campaign, folder, local=not (workers.scheduler or campaign.queue or tables_only))
    added = [] if add is None else read_points(add, campaign)
    for name in ("runs.csv", "failures.csv", *(["test.csv"] if campaign.design.test_runs else [])):
        folder.check_ours(name)

    with folder.locked():
        state, warnings = open_state(campaign, simulation, folder, accept_edits=accept_edits)
        state, runs = plan_runs(campaign, state, added)
        with located(campaign.file):
            simulation.require_fillable(run.parameters for run in runs)
        folder.save_state(state)
        if left_out := len(state.runs) + len(state.tests) - len(runs):
            warnings.append(
                f"{left_out} earlier runs are no longer in the design: they are kept, but not listed"
            )
        warnings += simulation.warnings
        for warning in warnings:
            say(f"warning: {warning}")
        session = _Session(
            campaign, simulation, folder, state, [jobs_of(run, state) for run in runs], workers, say
        )
        with session.resources:
            session.resources.callback(close_host)
            tables = session.tabulate() if tables_only else session.finish()
        write_tables(tables, folder)
    return _outcome(tables, Path(out), warnings)


@dataclass
class _Session:
    campaign: Campaign
    simulation: Simulation
    folder: Folder
    state: State
    jobs: list[list[BatchJob]]
    workers: Workers
    say: Callable[[str], None]
    causes: dict[str, str] = field(default_factory=dict)
    resources: ExitStack = field(default_factory=ExitStack)
    pool: JobPool | None = None

    @property
    def listed(self) -> tuple[str, ...]:
        return tuple(self.campaign.simulator.observables or ()) if self.simulation.plain else ()

    @property
    def watcher(self) -> Watcher:
        return Watcher(self.campaign, self.folder.out)

    def tabulate(self) -> Tables:
        return tabulate(self.jobs, self.folder, self.simulation, self.listed, self.causes)

    def finish(self) -> Tables:
        stored, retries = self.folder.stored(), self.campaign.simulator.retries
        # In rounds, so that an unfinished campaign has about the same events at every point.
        everything = sorted((job for batches in self.jobs for job in batches), key=lambda job: job.index)
        missing = [job for job in everything if job.record not in stored]
        unit = "Batches" if self.campaign.design.events else "Points"
        # A batch that was read in another way has finished, so a slip in the reader must not repeat it.
        ran = {batch_of(record) for record in stored}
        tasks = [(job, 0 if batch_of(job.record) in ran else retries + 1) for job in missing]
        to_run = sum(tries > 0 for _, tries in tasks)
        self.say(f"{unit} to run: {to_run}; already finished: {len(everything) - to_run}")
        growing = self.watcher.anew({name: file for name, file in self.state.files.items() if file.may_grow})
        try:
            self._run(tasks, self.listed)
        finally:
            if growing and to_run and self.folder.stored() - stored and (state := self.folder.load_state()):
                files = state.files | self.watcher.after_running(growing)
                self.folder.save_state(state.model_copy(update={"files": files}))
        tables = self.tabulate()
        # Only beside the other outputs does one prove short, and by then it has had its first try.
        again = [(job, retries + (job.record in stored)) for job in tables.unusable]
        if again := [(job, tries) for job, tries in again if tries]:
            self._run(again, tables.required)
            tables = self.tabulate()
        return tables

    def _run(self, tasks: Sequence[tuple[BatchJob, int]], required: tuple[str, ...]) -> None:
        if tasks and self.campaign.queue and not self.pool:
            with located(self.campaign.file):
                self.pool = self.resources.enter_context(
                    job_pool(self.campaign.queue, self.folder.root / "jobs")
                )
            self.workers = Workers(scheduler=self.pool.address, security=self.pool.cluster.security)
        pause = _SECONDS_FOR_A_JOB_TO_END if self.workers.scheduler else 0.0
        task = BatchTask(self.simulation.runner, self.folder, self.watcher, self.state.files, required, pause)
        left = {job.record: (job, tries) for job, tries in tasks}
        idle_restarts = 0
        while before := len(left):
            try:
                self._drain(task, left)
            except WorkerLost:
                idle_restarts = idle_restarts + 1 if len(left) == before else 0
                if idle_restarts > _MOST_IDLE_RESTARTS:
                    raise
                self.say("warning: a worker died, so its work is started again")

    def _supervisor(self, left: Sized) -> Callable[[], None]:
        """Looks after a cluster's jobs, and says when nothing has moved."""
        count, moved_at, silence = len(left), time.monotonic(), _SECONDS_OF_SILENCE

        def supervise() -> None:
            nonlocal count, moved_at, silence
            if self.pool:
                with located(self.campaign.file):
                    self.pool.tend(len(left))
            if len(left) != count:
                count, moved_at = len(left), time.monotonic()
            elif (waited := time.monotonic() - moved_at) > silence:
                silence = 2 * waited
                jobs = self.pool.describe() if self.pool else "Check that the scheduler has workers."
                self.say(
                    f"warning: nothing has finished for {waited / 60:.0f} minutes, with {count} left. {jobs}"
                )

        return supervise

    def _drain(self, task: BatchTask, left: dict[str, tuple[BatchJob, int]]) -> None:
        """Run the jobs in `left`, removing each as it ends."""
        tasks = list(left.values())
        rounds = Counter(job.index for job, _ in tasks)
        written = time.monotonic()
        workers = replace(self.workers, while_waiting=self._supervisor(left))
        with closing(workers.as_completed(task, tasks, "Simulating")) as results:
            for index, cause in results:
                job, _ = left.pop(tasks[index][0].record)
                if cause is not None:
                    if not self.causes:
                        self.say(f"warning: {job.run.name} is the first to fail: {cause}")
                    self.causes[job.record] = cause
                rounds[job.index] -= 1
                if left and not rounds[job.index] and time.monotonic() > written + _SECONDS_BETWEEN_TABLES:
                    write_tables(self.tabulate(), self.folder)
                    self.say(f"round {job.index + 1} is in the tables, and {len(left)} batches are left")
                    written = time.monotonic()


def _outcome(tables: Tables, out: Path, warnings: Sequence[str]) -> CampaignResult:
    rows, test_rows = (len(tables.rows[name]) for name in ("runs.csv", "test.csv"))
    if not rows and tables.failures:
        first = tables.failures[0]
        raise InputError(
            f"no run succeeded. The first failure is {first.run.name}: {first.cause}",
            remedy=f"See {out / 'failures.csv'} and the logs in {out / first.logs}",
        )
    if not rows:
        raise InputError("no run has finished yet", file=out, remedy="Run the campaign first.")
    test_runs = out / "test.csv" if test_rows else None
    failures = tuple(tables.failures)
    return CampaignResult(
        out / "runs.csv", test_runs, rows, test_rows, failures, tables.unfinished, tuple(warnings)
    )
