import os
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from calib import InputError, Workers
from calib.runtime.parallel import cpu_seconds


@pytest.mark.parametrize("jobs", [1, 2])
def test_results_are_in_order_with_one_thread_no_nested_pool_and_their_cpu_time(jobs):
    def task(item):
        import numpy  # noqa: F401

        start = time.process_time()
        while time.process_time() < start + 0.02 * (4 - item):
            pass
        inner = Workers(jobs).map(lambda _: os.getpid(), range(2))
        return item, os.getpid(), inner, {pool["num_threads"] for pool in threadpool_info()}

    before = cpu_seconds()
    with threadpool_limits(2):
        results = Workers(jobs).map(task, range(4))
    assert cpu_seconds() - before >= 0.19
    for expected, (item, pid, inner, threads) in enumerate(results):
        assert (item, inner, threads) == (expected, [pid, pid], {1})
        assert (pid == os.getpid()) == (jobs == 1)


def test_an_input_error_crosses_from_a_worker_whole():
    def refuse(item):
        raise InputError("is bad", file="a.csv", remedy="Mend it.")

    with pytest.raises(InputError, match=r"a\.csv: is bad\. Mend it\."):
        Workers(2).map(refuse, range(2))


def test_a_campaign_survives_the_death_of_a_local_worker(space):
    kill_once = 'mkdir "$(dirname "$0")/killed" && kill -9 $PPID\n'
    space.program(f'{kill_once}printf "observable,value\\ny,%s\\n" "$1" > result.csv\n')
    assert "a worker died" in space.run(jobs=2)
    assert space.column("y") == space.column("a")
    assert len(space.rows()) == 4


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_tables(space):
    distributed = pytest.importorskip("distributed")
    space.write("runs = 10\ntest_runs = 2")
    space.run(out=space.folder / "local")

    # The first run on each worker waits for the other worker; then one of them kills its own.
    space.program(
        'here=$(dirname "$0"); touch "$here/worker-$PPID"\n'
        'until [ $(ls "$here" | grep -c worker-) = 2 ]; do sleep 0.05; done\n'
        'mkdir "$here/killed" && kill -9 $PPID && sleep 60\n'
        'printf "observable,value,error\\ny,%s,0.5\\ns,%s,0\\n" "$1" "$2" > result.csv\n'
    )
    space.write("runs = 10\ntest_runs = 2", "timeout = 60")
    with ExitStack() as stack:
        cluster = stack.enter_context(
            distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True)
        )
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--local-directory", space.folder / "dask"]
        workers = [
            stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)) for _ in range(2)
        ]
        for worker in workers:
            stack.callback(worker.kill)
        space.wait_for(lambda: len(cluster.scheduler.workers) == 2)
        space.run("--scheduler", cluster.scheduler_address)
        assert sorted(str(worker.poll()) for worker in workers) == ["-9", "None"]
    assert space.tables() == space.tables(space.folder / "local")
    assert len(space.calls()) <= 2 * 12 + 1
