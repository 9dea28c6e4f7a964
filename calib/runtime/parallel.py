"""One function over many items: in this process, on local cores, or on a dask cluster.

Every task runs with one BLAS thread, so its numbers do not depend on the number of workers.
"""

import os
import queue
import re
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from multiprocessing import current_process
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from calib.core.errors import InputError, require_extra
from calib.runtime.dependencies import Dependencies, collecting, report_use, require_current_imports
from calib.runtime.isolation import isolated
from calib.runtime.plugins import forget_outdated_code
from calib.runtime.processes import die_with_parent, ending, private_folder, take_children_along
from calib.runtime.progress import progress
from calib.runtime.supervisor import is_watched

Item = TypeVar("Item")
Result = TypeVar("Result")
_Report: TypeAlias = tuple[int, Result, float, Dependencies]
"""A task's index, result and CPU seconds, and what users' code has read for it."""

_IDLE_SECONDS = 300
_ONE_THREAD = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
}


class WorkerLost(OSError):
    """A worker process died under a task, with this exit `status` if it is known."""

    def __init__(self, status: int | None = None) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        if self.status is None:
            return "a worker process died. Its own log may say why."
        if self.status == -9:
            return "a worker process was killed, perhaps for lack of memory. Try fewer --jobs."
        return (
            f"a worker process died: {ending(self.status)}. A model's compiled code has probably stopped or crashed. "
            "With vectorised = false in a study file, only the point at which this happens is lost."
        )


class _ThreadState(threading.local):
    is_worker = False
    reported_seconds = 0.0


_thread = _ThreadState()
_worker_seconds = 0.0


def cpu_seconds() -> float:
    """This process's CPU time, plus all that its workers have spent on mapped tasks."""
    return time.process_time() + _worker_seconds


def add_cpu_seconds(seconds: float) -> None:
    """Count the CPU time that another process has spent for this thread."""
    global _worker_seconds
    _worker_seconds += seconds
    _thread.reported_seconds -= seconds


@dataclass(frozen=True)
class Workers:
    """Where tasks run. Functions and items reach other processes through cloudpickle.

    Args:
        jobs: Local processes; None means every usable core.
        scheduler: The address of a dask scheduler, whose workers then take the place of local ones.
        security: dask's `Security`, for a scheduler that uses TLS.
        while_waiting: Called about once a second while a scheduler has tasks.
    """

    jobs: int | None = None
    scheduler: str | None = None
    security: Any = field(default=None, repr=False)
    while_waiting: Callable[[], None] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(
                f"the number of jobs must be at least 1, not {self.jobs}",
                remedy="Leave it out to use every core.",
            )

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], description: str = ""
    ) -> list[Result]:
        """The results, in the order of `items`."""
        results = dict(self.as_completed(function, items, description))
        return [results[index] for index in range(len(results))]

    def as_completed(
        self, function: Callable[[Item], Result], items: Iterable[Item], description: str = ""
    ) -> Generator[tuple[int, Result], None, None]:
        """Each item's index and result as it finishes. Items start in order; closing stops the rest."""
        tasks = list(items)
        with progress(description, len(tasks)) as show, closing(self._results(function, tasks)) as results:
            for done, pair in enumerate(results, 1):
                show(done)
                yield pair

    def processes(self, tasks: int) -> int:
        """How many local processes share this many tasks; 1 means this process itself."""
        # A worker of `multiprocessing.Pool` is a daemon, and may have no children.
        if _thread.is_worker or tasks <= 1 or self.jobs == 1 or current_process().daemon:
            return 1
        from joblib import cpu_count

        return min(tasks, self.jobs or int(cpu_count()))

    def _results(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        if self.scheduler and items and not _thread.is_worker:
            reports = _on_cluster(function, items, self)
        elif (processes := self.processes(len(items))) > 1:
            reports = _on_cores(function, items, processes, self.processes(sys.maxsize))
        else:
            yield from ((index, single_threaded(function, item)) for index, item in enumerate(items))
            return
        with closing(reports):
            for index, result, seconds, used in reports:
                report_use(used)
                add_cpu_seconds(seconds)
                yield index, result


def _start_worker(parent: int) -> None:
    """Tie this process and its programs to the parent, whose id is given, and leave Ctrl-C for that to handle."""
    signal.signal(signal.SIGINT, lambda *_: None)
    die_with_parent(parent)
    take_children_along()
    is_watched()


@lru_cache(maxsize=1)
def _thread_pools(imported_modules: int) -> Any:
    """The libraries' thread pools. The search takes milliseconds, and only an import can bring a new one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """A block in which linear algebra has one thread. More gain nothing on these sizes, and change the sums."""
    pools = _thread_pools(len(sys.modules))
    # After a fork, setting any limit makes OpenBLAS start its threads again, which spin for a tenth of a second.
    threaded = [pool.filepath for pool in pools.lib_controllers if pool.num_threads != 1]
    return pools.select(filepath=threaded).limit(limits=1) if threaded else nullcontext()


def single_threaded(function: Callable[[Item], Result], item: Item) -> Result:
    with one_thread():
        return function(item)


def _work(function: Callable[[Item], Result], index: int, item: Item, turns: Path) -> _Report[Result]:
    _thread.is_worker = True
    forget_outdated_code()
    require_current_imports()
    with collecting() as used:
        result = isolated(lambda: single_threaded(function, item), turns)
    # Counted from the last report, so that start-up and imports are included.
    before, _thread.reported_seconds = _thread.reported_seconds, time.thread_time()
    return index, result, _thread.reported_seconds - before, used


class _Pool:
    """Local workers, kept from one map to the next. joblib's `Parallel` would leave a folder behind for each map."""

    def __init__(self) -> None:
        self._executor: Any = None
        self._size, self._folders = 0, list[object]()

    def executor(self, least: int, most: int) -> Any:
        from joblib.externals.loky import ProcessPoolExecutor

        # Workers keep the working directory and the search path that they started with.
        folders: list[object] = [os.getpid(), Path.cwd(), *sys.path]
        if folders != self._folders or not least <= self._size <= most or self._executor._flags.broken:
            self.stop()
            self._size, self._folders = least, folders
            self._executor = ProcessPoolExecutor(
                least,
                timeout=_IDLE_SECONDS,
                initializer=_start_worker,
                initargs=(os.getpid(),),
                env=_ONE_THREAD,
            )
        return self._executor

    def stop(self) -> None:
        executor, self._executor, self._size = self._executor, None, 0
        # After a fork, the workers are still the parent's.
        if executor and self._folders[0] == os.getpid():
            executor.shutdown(kill_workers=True)


class _Pools(threading.local):
    """Each thread's own pool, since workers die with the thread that started them."""

    def __init__(self) -> None:
        self.own = _Pool()


_pools = _Pools()


def _on_cores(
    function: Callable[[Item], Result], items: Sequence[Item], processes: int, most: int
) -> Generator[_Report[Result], None, None]:
    # A map that begins before this one has ended gets other workers.
    pool, _pools.own, left = _pools.own, _Pool(), len(items)
    executor, finished = pool.executor(processes, most), queue.SimpleQueue[Any]()
    waiting, sent, turns = enumerate(items), set[Any](), private_folder() / secrets.token_hex(8)
    try:
        while left:
            # No more than loky's own queue holds. It would run all of them before the interpreter could exit.
            for index, item in islice(waiting, 2 * processes - len(sent)):
                sent.add(future := executor.submit(_work, function, index, item, turns))
                future.add_done_callback(finished.put)
            sent.remove(future := finished.get())
            report, left = future.result(), left - 1
            yield report
    except BrokenExecutor as error:
        # loky gives the status only in its message, as in {SIGSEGV(-11)}.
        status = re.search(r"\{\w+\((-?\d+)\)", str(error))
        raise WorkerLost(int(status[1]) if status else None) from error
    finally:
        turns.unlink(missing_ok=True)
        if left:
            # loky's thread crashes if it is stopped before it has queued a task.
            due = time.monotonic() + 1
            while not all(task.running() or task.done() for task in sent) and time.monotonic() < due:
                time.sleep(0.001)
            pool.stop()
        else:
            _pools.own.stop()
            _pools.own = pool


def _on_cluster(
    function: Callable[[Item], Result], items: Sequence[Item], workers: Workers
) -> Generator[_Report[Result], None, None]:
    distributed, scheduler = require_extra("distributed", "cluster"), workers.scheduler
    try:
        client = distributed.Client(scheduler, set_as_default=False, security=workers.security)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a dask scheduler at {scheduler}: {error}",
            remedy="Check that it is running, and give its address as tcp://HOST:PORT.",
        ) from error

    turns = private_folder() / "cluster"

    # A closure, because dask would search a bare item for keys and tasks of its own.
    def bound(index: int) -> Callable[[], _Report[Result]]:
        item = items[index]
        return lambda: _work(function, index, item, turns)

    with client:
        finished, fetched = queue.SimpleQueue[Any](), queue.SimpleQueue[Any]()
        futures = [client.submit(bound(index), pure=False, priority=-index) for index in range(len(items))]
        for future in futures:
            future.add_done_callback(finished.put)
        threading.Thread(target=_fetch, args=(finished, fetched), daemon=True).start()
        try:
            for report in _arrivals(fetched, len(futures), workers.while_waiting):
                if isinstance(report, distributed.KilledWorker):
                    raise WorkerLost from report
                if isinstance(report, CancelledError):
                    raise ConnectionError(f"the dask scheduler at {scheduler} has gone away") from report
                if isinstance(report, BaseException):
                    raise report
                yield report
        finally:
            finished.put(None)


def _fetch(finished: queue.SimpleQueue[Any], fetched: queue.SimpleQueue[Any]) -> None:
    """Pass on each future's result or error. One that died with its worker waits for another, which needs the caller."""
    while (future := finished.get()) is not None:
        try:
            fetched.put(future.result())
            future.release()
        except BaseException as error:
            fetched.put(error)
            return


def _arrivals(
    finished: queue.SimpleQueue[Item], count: int, tick: Callable[[], None] | None
) -> Iterator[Item]:
    due = 0.0
    while count:
        if tick and time.monotonic() >= due:
            tick()
            due = time.monotonic() + 1
        with suppress(queue.Empty):
            yield finished.get(timeout=1)
            count -= 1
