"""Running a campaign."""

import time
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from calib.core.errors import InputError, listing, located
from calib.formats.tables.reader import TableSource
from calib.runtime.dependencies import collecting
from calib.runtime.host import close_host
from calib.runtime.parallel import WorkerLost, Workers
from calib.simulation.agreement import disagreements, enough, repeats_for, same
from calib.simulation.batches import BatchTask, Repeat, Task
from calib.simulation.folder import Folder, State
from calib.simulation.identity import open_state
from calib.simulation.jobs import JobPool, job_pool
from calib.simulation.plan import BatchJob, batch_of, first_batches, jobs_of, plan_runs
from calib.simulation.points import read_points
from calib.simulation.probation import Probation, settle_earlier_starts, witnesses
from calib.simulation.rows import warnings_of
from calib.simulation.simulators.building import Simulation, prepare
from calib.simulation.simulators.results import only
from calib.simulation.spec import Campaign, load_campaign
from calib.simulation.tabulate import Failure, Tables, tabulate, write_tables
from calib.simulation.watch import Watcher

_SECONDS_BETWEEN_TABLES = 60.0
_MOST_IDLE_RESTARTS = 2
_REPEAT = "repeat"
_SECONDS_OF_SILENCE = 300.0
"""The wait before the first notice that nothing has moved. Each further one waits twice as long."""
_SECONDS_FOR_A_JOB_TO_END = 3.0


@dataclass(frozen=True)
class CampaignResult:
    """What `simulate` returns: the tables `runs` and `test_runs`, their rows, and what went wrong."""

    runs: Path
    test_runs: Path | None
    """The table of test runs, or None if there are none."""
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
    repeat: bool = True,
    tables_only: bool = False,
    local: bool = False,
    say: Callable[[str], None] = lambda message: None,
) -> CampaignResult:
    """Run whatever the folder `out` still lacks, and write its tables.

    Args:
        campaign: A campaign file, or a loaded one.
        out: The folder for the tables, the stored results and the logs.
        workers: Where batches run; by default on every core.
        add: A table of points to join the campaign for good. Adding it again adds nothing.
        accept_edits: Keep finished runs though the simulator has changed. No batch is repeated.
        repeat: Repeat a finished batch beside the new ones, and keep those only if it comes out the same.
        tables_only: Run nothing, and write the tables from what has finished.
        local: Ignore the campaign's `[queue]`, as is also done if `workers` has a scheduler.
        say: Gets each message.

    Returns:
        The tables' paths and sizes, with the failures and warnings.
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
        jobs, passed = [jobs_of(run, state) for run in runs], settle_earlier_starts(folder)
        session = _Session(campaign, simulation, folder, state, jobs, workers, say, passed)
        with session.resources, collecting() as used:
            session.resources.callback(close_host)
            tables = session.tabulate() if tables_only else session.finish(repeat and not accept_edits)
        write_tables(tables, folder)
        for warning in (*used.about_turns(), *warnings_of(tables.rows["runs.csv"] + tables.rows["test.csv"])):
            warnings.append(warning)
            say(f"warning: {warning}")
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
    passed: tuple[str, ...]
    probation: Probation | None = None
    causes: dict[str, str] = field(default_factory=dict)
    resources: ExitStack = field(default_factory=ExitStack)
    pool: JobPool | None = None
    _unproven: bool = False
    """Whether the folder holds results that this start's simulator has yet to reproduce."""

    @property
    def listed(self) -> tuple[str, ...]:
        return tuple(self.campaign.simulator.observables or ()) if self.simulation.plain else ()

    @property
    def watcher(self) -> Watcher:
        return Watcher(self.campaign, self.folder.out)

    def tabulate(self) -> Tables:
        return tabulate(self.jobs, self.folder, self.simulation, self.listed, self.causes)

    def finish(self, repeat: bool) -> Tables:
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
        try:
            tasks = self._read(tasks, self.listed)
            self._unproven = repeat and bool(self.folder.stored())
            self._run(tasks, self.listed)
        finally:
            folders = self.watcher.folders_now(self.state.files)
            if folders and to_run and self.folder.stored() - stored and (state := self.folder.load_state()):
                self.folder.save_state(state.model_copy(update={"files": state.files | folders}))
        tables = self.tabulate()
        # Only beside the other outputs does one prove short, and by then it has had its first try.
        again = [(job, retries + (job.record in stored)) for job in tables.unusable]
        if again := [(job, tries) for job, tries in again if tries]:
            self._run(self._read(again, tables.required), tables.required)
            tables = self.tabulate()
        return tables

    def _read(
        self, tasks: Sequence[tuple[BatchJob, int]], required: tuple[str, ...]
    ) -> list[tuple[BatchJob, int]]:
        """Read the outputs that these jobs have left, and return the tasks that still have to be run."""
        reader = self._task(required)
        kept = {job.record: (job, 0) for job, tries in tasks if not tries or reader.readings(job)}
        for record in kept:
            self.causes.pop(record, None)
        self._run(list(kept.values()), required)
        return [
            (job, tries)
            for job, tries in tasks
            if tries and (job.record not in kept or job.record in self.causes)
        ]

    def _task(self, required: tuple[str, ...]) -> BatchTask:
        runner, files = self.simulation.runner, self.state.files
        pause = _SECONDS_FOR_A_JOB_TO_END if self.workers.scheduler else 0.0
        return BatchTask(
            runner, self.folder, self.watcher, files, required, pause, self.probation, self.passed
        )

    def _run(self, tasks: Sequence[tuple[BatchJob, int]], required: tuple[str, ...]) -> None:
        if tasks and self.campaign.queue and not self.pool:
            with located(self.campaign.file):
                self.pool = self.resources.enter_context(
                    job_pool(self.campaign.queue, self.folder.root / "jobs", self.say)
                )
            self.workers = Workers(scheduler=self.pool.address, security=self.pool.cluster.security)
        left: dict[str, Task] = {job.record: (job, tries) for job, tries in tasks}
        if self._unproven and any(tries for _, tries in tasks) and (repeat := self._repeat()):
            self.probation, left = Probation.begin(self.folder), {_REPEAT: repeat, **left}
        task, idle_restarts = self._task(required), 0
        while before := len(left):
            try:
                self._drain(task, left)
            except WorkerLost:
                idle_restarts = idle_restarts + 1 if len(left) == before else 0
                if idle_restarts > _MOST_IDLE_RESTARTS:
                    raise
                self.say("warning: a worker died, so its work is started again")

    def _repeat(self) -> Repeat | None:
        listed = [job for batches in self.jobs for job in batches]
        found = witnesses(listed, self.folder) or witnesses(
            first_batches(self.campaign, self.state), self.folder
        )
        if not found:
            return None
        found = [(job, only(record, self.listed)) for job, record in found]
        (job, old), tries = found[0], self.campaign.simulator.retries + 1
        self.say(
            f"Repeating {_label(job)} to see that the simulator is the same. This costs one more "
            f"{'batch' if self.campaign.design.events else 'run'}, which --no-repeat saves."
        )
        return Repeat(found, repeats_for(old, self.simulation.combine), tries, self.listed)

    def _judge(self, task: Repeat, failure: str | None) -> None:
        """Release the new results if the repeat agrees, and else stop."""
        assert self.probation
        remedy = (
            "Nothing new has joined them. Undo the change, or choose a new --out folder. If old and new results "
            "may share a table all the same, add --accept-edits."
        )
        since = f"since the results in {self.folder.out} were made"
        if failure:
            cause = f"the simulator may have changed {since}, as finished runs now fail: {failure}"
            raise InputError(cause, file=self.campaign.file, remedy=remedy)
        for job, old in task.witnesses:
            repeats = self.probation.repeats(job)
            if enough(old, repeats, task.unless_repeatable):
                if found := disagreements(old, repeats, self.simulation.combine):
                    cause = f"the simulator has changed {since}: in {_label(job)}, {listing(found, 3)}"
                    raise InputError(cause, file=self.campaign.file, remedy=remedy)
                if not same(repeats[0], repeats[-1]):
                    self.say(
                        f"warning: {_label(job)} does not repeat exactly, so it took {len(repeats)} repeats. They "
                        "agree with it within their errors, and a change that small would go unseen"
                    )
                self.probation.approve()
                self._unproven = False
                return
        raise InputError("a worker's repeat cannot be found", file=self.probation.path, remedy="Run again.")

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

    def _drain(self, task: BatchTask, left: dict[str, Task]) -> None:
        """Run the tasks in `left`, removing each as it ends."""
        names, tasks = list(left), list(left.values())
        rounds = Counter(each[0].index for each in tasks if not isinstance(each, Repeat))
        written = time.monotonic()
        workers = replace(self.workers, while_waiting=self._supervisor(left))
        with closing(workers.as_completed(task, tasks, "Simulating")) as results:
            for index, cause in results:
                if isinstance(ended := left.pop(names[index]), Repeat):
                    self._judge(ended, cause)
                    continue
                job = ended[0]
                if cause is not None:
                    if not self.causes:
                        self.say(f"warning: {job.run.name} is the first to fail: {cause}")
                    self.causes[job.record] = cause
                rounds[job.index] -= 1
                if left and not rounds[job.index] and time.monotonic() > written + _SECONDS_BETWEEN_TABLES:
                    write_tables(self.tabulate(), self.folder)
                    self.say(f"round {job.index + 1} is in the tables, and {len(left)} batches are left")
                    written = time.monotonic()


def _label(job: BatchJob) -> str:
    return job.run.name if job.run.batches == 1 else f"batch {job.index} of {job.run.name}"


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
