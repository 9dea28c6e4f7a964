"""Sharing short tasks with copies of this process, which start at once where a worker would take a second."""

import multiprocessing
import os
import pickle
import queue
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from calib.runtime.parallel import Workers, add_cpu_seconds, single_threaded
from calib.runtime.processes import die_with_parent

Item = TypeVar("Item")
Result = TypeVar("Result")
CAN_COPY = sys.platform == "linux"
"""Elsewhere the system's own libraries do not survive a fork."""
_MOST_COPIES = 4
_PATIENCE = 30.0
"""The seconds that a copy may take for its last task."""


class Copies(Workers):
    """Workers for tasks that are over before a worker process has started. A task must leave nothing but its result."""

    def _results(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        yield from with_copies([partial(single_threaded, function, item) for item in items], self)


def with_copies(tasks: Sequence[Callable[[], Result]], workers: Workers) -> Iterator[tuple[int, Result]]:
    """Each task's index and result. Whatever a copy fails to deliver is done here, so nothing depends on it."""
    left = dict(enumerate(tasks))
    if CAN_COPY and (others := min(workers.processes(len(tasks)) - 1, _MOST_COPIES)):
        context = multiprocessing.get_context("fork")
        taken, answers, parent = context.Value("i", 0), context.Queue(), os.getpid()

        def claimed() -> Iterator[int]:
            while True:
                with taken.get_lock():
                    index, taken.value = taken.value, taken.value + 1
                if index >= len(tasks):
                    return
                yield index

        def work() -> None:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            die_with_parent(parent)
            with suppress(Exception):
                for index in claimed():
                    start = time.process_time()
                    # Pickled here, where a failure ends the copy. In the queue's thread it would be lost.
                    answers.put((index, pickle.dumps(tasks[index]()), time.process_time() - start))

        copies = [context.Process(target=work, daemon=True) for _ in range(others)]
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            for copy in copies:
                copy.start()
        try:
            yield from ((index, left.pop(index)()) for index in claimed())
            due = time.monotonic() + _PATIENCE
            while (
                left
                and time.monotonic() < due
                and (any(each.is_alive() for each in copies) or not answers.empty())
            ):
                with suppress(queue.Empty):
                    index, result, seconds = answers.get(timeout=0.05)
                    add_cpu_seconds(seconds)
                    del left[index]
                    yield index, pickle.loads(result)
        finally:
            for copy in copies:
                copy.kill()
                copy.join()
    yield from ((index, task()) for index, task in left.items())
