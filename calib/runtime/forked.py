"""Sharing short tasks with a copy of this process, which starts at once where a worker would take a second."""

import multiprocessing
import os
import queue
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from calib.runtime.parallel import Workers, add_cpu_seconds
from calib.runtime.processes import die_with_parent

Result = TypeVar("Result")
_PATIENCE = 30.0
"""The seconds that the copy may take for its last task."""


def with_a_copy(tasks: Sequence[Callable[[], Result]], workers: Workers) -> Iterator[tuple[int, Result]]:
    """Each task's index and result. Whatever the copy fails to deliver is done here, so nothing depends on it."""
    left = dict(enumerate(tasks))
    # Elsewhere the system's own libraries do not survive a fork.
    if sys.platform == "linux" and workers.processes(len(tasks)) > 1:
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
                    answers.put((index, tasks[index](), time.process_time() - start))

        copy = context.Process(target=work, daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            copy.start()
        try:
            yield from ((index, left.pop(index)()) for index in claimed())
            due = time.monotonic() + _PATIENCE
            while left and time.monotonic() < due and (copy.is_alive() or not answers.empty()):
                with suppress(queue.Empty):
                    index, result, seconds = answers.get(timeout=0.05)
                    add_cpu_seconds(seconds)
                    del left[index]
                    yield index, result
        finally:
            copy.kill()
            copy.join()
    yield from ((index, task()) for index, task in left.items())
