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
from typing import Any, TypeVar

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
                    answers.put((index, tasks[index]()))
            answers.put((None, time.process_time()))

        copy = context.Process(target=work, daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            copy.start()
        try:
            yield from ((index, left.pop(index)()) for index in claimed())
            with suppress(queue.Empty):
                answer: tuple[Any, Any]
                while (answer := answers.get(timeout=_PATIENCE))[0] is not None:
                    del left[answer[0]]
                    yield answer
                add_cpu_seconds(answer[1])
        finally:
            copy.kill()
            copy.join()
    yield from ((index, task()) for index, task in left.items())
