"""A campaign's jobs on a batch system, submitted through dask-jobqueue.

dask's own `adapt` loses count of jobs that end, and may cancel and submit for ever, so they are counted here.
"""

import asyncio
import math
import secrets
import shlex
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from calib.core.errors import InputError, located, require_extra
from calib.runtime.supervisor import ending_signals
from calib.simulation.queues import Options, Request, keep_refusals, listed_jobs, own_options
from calib.simulation.simulators.failures import last_words
from calib.simulation.spec import QUEUE_KINDS, QueueSpec

_MOST_FRUITLESS_JOBS = 3
"""The jobs in a row that may end without a result, for each that may run at once. One may be bad luck."""
_SECONDS_TO_CONNECT = 600
"""The time from a job's start to its worker's. Loading Python from a busy shared file system can take minutes."""
_SECONDS_BETWEEN_QUESTIONS = 15.0
_SECONDS_UNLISTED = 20.0
"""The time after which a job that its queue does not list has vanished. A list may lag."""
_SECONDS_UNASKED = 240.0
"""The same where the queue has no command to list its jobs."""


@dataclass
class _Submitted:
    job: Any
    log: Path
    connected: bool = False
    started_at: float | None = None
    listed: bool = False
    vouched_at: float = field(default_factory=time.monotonic)
    """When it was submitted, or last in the queue's list."""

    def has_ended(self, present: bool) -> bool:
        self.connected |= present
        if self.connected:
            return not present
        if self.started_at is None and self.log.exists():
            self.started_at = time.monotonic()
        overdue = self.started_at is not None and time.monotonic() > self.started_at + _SECONDS_TO_CONNECT
        return overdue or self.log.with_suffix(".ended").exists()


@dataclass
class JobPool:
    spec: QueueSpec
    cluster: Any
    logs: Path
    say: Callable[[str], None]
    _jobs: dict[str, _Submitted] = field(default_factory=dict)
    _fruitless: int = 0
    _left: int = 0
    _asked_at: float = field(default_factory=time.monotonic)
    _patience: int = 1
    """A factor on those times. It doubles with each job never listed, in case the list is another cluster's."""
    _submitting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def address(self) -> str:
        return str(self.cluster.scheduler_address)

    def describe(self) -> str:
        running = sum(job.connected for job in self._jobs.values())
        return f"Jobs running: {running}; waiting: {len(self._jobs) - running}. Their logs are in {self.logs}"

    def tend(self, left: int) -> None:
        """Keep as many jobs as `left` batches can use."""
        if left != self._left:
            self._left, self._fruitless = left, 0
        vanished = self._vanished()
        busy = self.cluster.sync(self._busy)
        for name, submitted in list(self._jobs.items()):
            if submitted.has_ended(name in busy):
                self._fruitless += 1
            elif name in vanished and not submitted.connected:
                self.say(f"warning: job {submitted.job.job_id} is not in the queue's list, so it is replaced")
                self._fruitless += submitted.listed
                self._patience *= 1 if submitted.listed else 2
            else:
                continue
            self._cancel(name)
            if self._fruitless >= _MOST_FRUITLESS_JOBS * self._wanted:
                raise self._given_up(submitted)
        spare = sorted((name for name in self._jobs if not busy.get(name)), key=lambda name: name in busy)
        for name in spare[: max(0, len(self._jobs) - self._wanted)]:
            self._cancel(name)
        while len(self._jobs) < self._wanted:
            try:
                self._submit()
            except (RuntimeError, ValueError) as error:
                # A full queue takes more jobs later, and those that it has can finish the work.
                if self._jobs:
                    return
                cause = " ".join(str(error).rpartition("stdout:")[2].replace("stderr:", "", 1).split())
                raise InputError(
                    f"the job was not accepted: {cause}", place="queue", remedy="Finished runs are kept."
                ) from error

    def close(self) -> None:
        """Cancel every job, also one whose submission an interruption has left under way."""

        async def cancel() -> None:
            async with self._submitting:
                while self._jobs:
                    await self._jobs.popitem()[1].job.close()

        self.cluster.sync(cancel)

    def _vanished(self) -> list[str]:
        """The jobs that have left the queue without a trace, as when someone has cancelled them."""
        waiting = {name: job for name, job in self._jobs.items() if not job.connected}
        if not waiting or (now := time.monotonic()) < self._asked_at + _SECONDS_BETWEEN_QUESTIONS:
            return []
        self._asked_at, limit = now, _SECONDS_UNLISTED
        try:
            listed = listed_jobs(self.spec.kind)
        except FileNotFoundError:
            listed, limit = set(), _SECONDS_UNASKED
        for job in waiting.values():
            if listed is None or job.job.job_id in listed:
                job.vouched_at, job.listed = now, job.listed or listed is not None
        return [name for name, job in waiting.items() if now > job.vouched_at + limit * self._patience]

    @property
    def _wanted(self) -> int:
        return min(self.spec.jobs, math.ceil(self._left / self.spec.cores))

    async def _busy(self) -> dict[str, bool]:
        return {worker.name: bool(worker.processing) for worker in self.cluster.scheduler.workers.values()}

    def _submit(self) -> None:
        name = f"job-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        log, options = self.logs / f"{name}.log", dict(self.cluster.new_spec["options"])
        options["job_script_prologue"] = [
            f"exec >{log} 2>&1",
            f"trap 'touch {log.with_suffix('.ended')}' EXIT",
            # The shell then waits for its worker, so that the batch system does not lose sight of that.
            "trap exit TERM",
            f"cd {shlex.quote(str(Path.cwd()))}",
            *options.get("job_script_prologue", ()),
        ]

        async def start() -> None:
            job = self.cluster.job_cls(self.address, name=name, **options)
            keep_refusals(job)
            async with self._submitting:
                await job.start()
                self._jobs[name] = _Submitted(job, log)

        async def shielded() -> None:
            # An interruption must not leave a job that is submitted, but unknown here.
            await asyncio.shield(start())

        self.cluster.sync(shielded)

    def _cancel(self, name: str) -> None:
        self.cluster.sync(self._jobs.pop(name).job.close)

    def _given_up(self, last: _Submitted) -> InputError:
        if last.connected:
            cause = "jobs keep ending before they finish a batch"
            remedy = "Raise walltime or memory, or make the batches smaller."
        else:
            cause = f"jobs keep ending before their worker connects{last_words(last.log)}"
            remedy = "Load the environment in job_script_prologue, or name the nodes' network as interface."
        return InputError(cause, place="queue", remedy=f"{remedy} See {last.log}")


@contextmanager
def job_pool(spec: QueueSpec, logs: Path, say: Callable[[str], None]) -> Iterator[JobPool]:
    """A scheduler in this process, and no job until `tend` is called. Every job is cancelled on leaving."""
    kind = getattr(require_extra("dask_jobqueue", "cluster"), QUEUE_KINDS[spec.kind])
    require_extra("cryptography", "cluster")
    if not shutil.which(command := shlex.split(kind.job_cls.submit_command)[0]):
        remedy = "Run this on the cluster's login node, or add --local."
        raise InputError(f"there is no command {command}", place="queue.kind", remedy=remedy)
    if shlex.quote(str(logs)) != str(logs):
        cause = "job scripts cannot hold a path with spaces or special characters"
        raise InputError(cause, file=logs, remedy="Give --out through a plainer path, such as a link.")
    logs.mkdir(parents=True, exist_ok=True)
    options = Options(given := spec.model_extra or {}, given.get("config_name") or spec.kind)
    with ExitStack() as stack:
        stack.enter_context(_unwinding_on_signals())
        try:
            request = Request(options, spec.cores, spec.memory, logs, lambda text: say(f"warning: {text}"))
            with located(None, "queue"):
                keywords = _keywords(options, logs) | own_options(spec.kind, request)
            # A command that was killed has left its keys.
            for key in logs.glob(".dask-jobqueue.*"):
                key.unlink(missing_ok=True)
            # Batches run in processes of their own, so one worker with a thread for each core is enough.
            cluster = kind(cores=spec.cores, memory=spec.memory, processes=1, nanny=False, **keywords)
        except InputError:
            raise
        except (TypeError, ValueError, RuntimeError) as error:
            cause = str(error).partition(". Very likely")[0]
            remedy = f"Further keys are the options of dask_jobqueue.{kind.__name__}."
            raise InputError(cause, place="queue", remedy=remedy) from error
        # dask-jobqueue would leave the files of the TLS keys to the garbage collector.
        for name in ("_job_ca_file", "_job_cert", "_job_key"):
            if file := getattr(cluster, name, None):
                stack.callback(file.close)
        # As a context manager, the cluster would swallow an interruption.
        stack.callback(cluster.close)
        pool = JobPool(spec, cluster, logs, say)
        stack.callback(pool.close)
        yield pool


def _keywords(options: Options, logs: Path) -> dict[str, Any]:
    """What every system's jobs need, added to what the campaign file or the site has set."""
    hidden = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return {
        # Without TLS, anyone on the cluster's network could run code as the user.
        "security": True,
        "job_name": "calib",
        **options.given,
        **{key: options.get(key) or str(logs) for key in ("shared_temp_directory", "log_directory")},
        # Each wall time kills a worker under its tasks, through no fault of theirs.
        "scheduler_options": {
            **hidden,
            "allowed_failures": 10**6,
            **(options.get("scheduler_options") or {}),
        },
        "job_script_prologue": list(options.get("job_script_prologue", "env_extra") or ()),
        "worker_extra_args": [
            *("--no-dashboard", "--dashboard-address", hidden["dashboard_address"]),
            *(options.get("worker_extra_args", "extra") or ()),
        ],
    }


class _Signalled(BaseException):
    """Unwinds the stack for a signal that would have ended the process at once."""


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let the block clean up before a signal has its usual effect. Further ones do not disturb that."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt if number == signal.SIGINT else _Signalled

    numbers = ending_signals() if threading.current_thread() is threading.main_thread() else []
    before = {
        number: signal.signal(number, unwind)
        for number in numbers
        if number == signal.SIGINT or signal.getsignal(number) == signal.SIG_DFL
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received and received[0] != signal.SIGINT:
            signal.raise_signal(received[0])
