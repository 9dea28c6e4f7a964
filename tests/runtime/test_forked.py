import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info

from calib import Workers
from calib.runtime.forked import Copies, with_copies
from calib.runtime.parallel import one_thread, single_threaded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def where(number):
    time.sleep(0.05)
    return number, os.getpid()


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_task_is_done_once_by_so_many_processes(jobs):
    done = sorted(with_copies([partial(where, number) for number in range(10)], Workers(jobs)))
    assert [(index, number) for index, (number, _) in done] == [(number, number) for number in range(10)]
    assert len({process for _, (_, process) in done}) == jobs


def test_copies_map_as_workers_do():
    done = Copies(2).map(where, range(6))
    assert [number for number, _ in done] == list(range(6))
    assert os.getpid() in (processes := {process for _, process in done}) and len(processes) == 2


@pytest.mark.parametrize(
    "end", [lambda: 1 / 0, lambda: os._exit(1), threading.Lock], ids=["raises", "dies", "unsendable"]
)
def test_what_the_copy_fails_at_is_done_here(end):
    here = os.getpid()

    def task(number):
        return where(number)[0] if os.getpid() == here else end()

    assert dict(with_copies([partial(task, number) for number in range(4)], Workers(2))) == {
        n: n for n in range(4)
    }


def test_no_threads_of_linear_algebra_start_again_after_a_fork():
    def threads(_):
        return len(list(Path("/proc/self/task").iterdir()))

    with one_thread():
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        Copies(2).map(where, range(2))
        before = threads(None)
        assert single_threaded(threads, None) <= before
