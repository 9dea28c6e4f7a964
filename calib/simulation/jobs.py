"""A campaign's jobs on a batch system, submitted through dask-jobqueue.

dask's own `adapt` loses count of jobs that end, and may cancel and submit for ever, so they are counted here.
"""

import math
import secrets
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from calib.core.errors import InputError, require_extra
from calib.simulation.simulators.processes import last_words
from calib.simulation.spec import QUEUE_KINDS, QueueSpec

_MOST_FRUITLESS_JOBS = 3
"""In a row, for each job that may run at once. One may be bad luck with a node; so many are not."""
_SECONDS_TO_CONNECT = 600
"""From a job's start. Loading Python from a busy shared file system can take minutes."""


@dataclass
class _Submitted:
    job: Any
    log: Path
    connected: bool = False
    started_at: float | None = None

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
    _jobs: dict[str, _Submitted] = field(default_factory=dict)
    _fruitless: int = 0
    _left: int = 0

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
        busy = self.cluster.sync(self._busy)
        for name, submitted in list(self._jobs.items()):
            if submitted.has_ended(name in busy):
                self._cancel(name)
                self._fruitless += 1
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
                cause = " ".join(str(error).rpartition("stderr:")[2].split())
                raise InputError(
                    f"the job was not accepted: {cause}", place="queue", remedy="Finished runs are kept."
                ) from error

    def close(self) -> None:
        for name in list(self._jobs):
            self._cancel(name)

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
            f"cd {shlex.quote(str(Path.cwd()))}",
            *options.get("job_script_prologue", ()),
        ]

        async def start() -> None:
            job = self.cluster.job_cls(self.address, name=name, **options)
            await job.start()
            self._jobs[name] = _Submitted(job, log)

        self.cluster.sync(start)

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
def job_pool(spec: QueueSpec, logs: Path) -> Iterator[JobPool]:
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
    given = dict(spec.model_extra or {})
    hidden = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        try:
            options = {
                # Without TLS, anyone on the cluster's network could run code as the user.
                "security": True,
                "shared_temp_directory": str(logs),
                "log_directory": str(logs),
                "job_name": "calib",
                **given,
                # Each wall time kills a worker under its tasks, through no fault of theirs.
                "scheduler_options": {
                    **hidden,
                    "allowed_failures": 10**6,
                    **given.get("scheduler_options", {}),
                },
                "worker_extra_args": [
                    *("--no-dashboard", "--dashboard-address", hidden["dashboard_address"]),
                    *given.get("worker_extra_args", ()),
                ],
            }
            # Batches run in processes of their own, so one worker with a thread for each core is enough.
            cluster = kind(cores=spec.cores, memory=spec.memory, processes=1, nanny=False, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            cause = str(error).partition(". Very likely")[0]
            remedy = f"Further keys are the options of dask_jobqueue.{kind.__name__}."
            raise InputError(cause, place="queue", remedy=remedy) from error
        pool = JobPool(spec, stack.enter_context(cluster), logs)
        stack.callback(pool.close)
        yield pool
