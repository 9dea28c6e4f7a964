"""Each batch system's job script, signals, and jobs that vanish. The systems' commands are mocks."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from calib import Workers
from calib.simulation import jobs

dask = pytest.importorskip("dask")
pytest.importorskip("dask_jobqueue")

QUEUE = (
    '[queue]\n kind = "{}"\njobs = 1\ncores = 2\nmemory = "4GiB"\nscheduler_options.host = "127.0.0.1"\n{}'
)
WALLTIME = 'walltime = "08:00:00"\n'
REFUSE = 'for last; do :; done; { echo "$@"; cat "$last" || cat; } > script 2>/dev/null; echo No such queue >&2; exit 1'


@pytest.fixture
def install(space, monkeypatch):
    def write(**commands):
        for name, body in commands.items():
            (space.folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (space.folder / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(space.folder), prepend=os.pathsep)
    monkeypatch.chdir(space.folder)
    write(**dict.fromkeys(("sbatch", "qsub", "bsub", "msub", "oarsub", "condor_submit"), REFUSE))
    write(scancel="echo $1 >> cancelled", squeue="cat listed")
    return write


@pytest.mark.parametrize(
    ("kind", "keys", "lines"),
    [
        ("slurm", WALLTIME, ["--cpus-per-task=2", "--mem=4G", "-t 08:00:00"]),
        ("pbs", WALLTIME, ["ncpus=2:mem=4096MB", "walltime=08:00:00", "#PBS -S /bin/bash"]),
        ("moab", WALLTIME, ["nodes=1:ppn=2,mem=4096mb", "#PBS -S /bin/bash"]),
        ("lsf", WALLTIME, ["#BSUB -n 2", "#BSUB -W 08:00\n"]),
        ("oar", WALLTIME, ["/nodes=1/core=2,walltime=08:00:00", "jobs/%jobid%.err"]),
        (
            "sge",
            'resource_spec = "h_vmem=2G"\njob_extra_directives = ["-pe smp 2"]',
            ["#$ -pe smp 2", "#$ -l h_vmem=2G", "#$ -S /bin/bash"],
        ),
        (
            "htcondor",
            'disk = "1GB"\njob_extra_directives = { "+MaxRuntime" = 60 }',
            ["Cores = 2", "+MaxRuntime = 60"],
        ),
    ],
)
def test_each_script_asks_for_its_resources_and_a_refusal_is_passed_on(space, install, kind, keys, lines):
    space.write(simulator=QUEUE.format(kind, keys))
    said = space.run(status=2)
    assert "not accepted: No such queue" in said
    assert ("memory_per_core_property_name" in said) == (kind == "oar")
    script = (space.folder / "script").read_text()
    assert [line for line in lines if line not in script] == []


@pytest.mark.parametrize(
    ("kind", "needs"), [("sge", ["-pe smp 2", "resource_spec"]), ("htcondor", ["walltime and queue", "disk"])]
)
def test_one_refusal_names_all_that_a_system_needs(space, install, kind, needs):
    space.write(simulator=QUEUE.format(kind, WALLTIME + 'queue = "main"'))
    said = space.run(status=2)
    assert all(need in said for need in needs), said


def test_a_sites_configuration_is_kept(space, install):
    site = {
        "account": "proj1",
        "job-script-prologue": ["module load gcc"],
        "worker-extra-args": ["--lifetime", "7h"],
    }
    space.write(simulator=QUEUE.format("slurm", ""))
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}):
        space.run(status=2)
    script = (space.folder / "script").read_text()
    assert all(line in script for line in ("-A proj1", "\nmodule load gcc\n", "--lifetime 7h")), script


@pytest.mark.parametrize(
    ("number", "status"),
    [
        (signal.SIGINT, 130),
        (signal.SIGTERM, -signal.SIGTERM),
        pytest.param(signal.SIGHUP, -signal.SIGHUP, marks=pytest.mark.slow),
    ],
)
@pytest.mark.long
def test_a_signal_cancels_even_a_job_being_submitted_and_leaves_no_key(space, install, number, status):
    install(sbatch="touch submitting; sleep 0.3; echo 7")
    space.write(simulator=QUEUE.format("slurm", ""))
    with subprocess.Popen(
        [sys.executable, "-m", "calib", "simulate", space.file, "--out", space.out],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        space.wait_for((space.folder / "submitting").exists)
        process.send_signal(number)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert ("Interrupted" in said, "Traceback" in said) == (number == signal.SIGINT, False)
    assert (space.folder / "cancelled").read_text() == "7\n"
    assert not any((space.out / "campaign-state/jobs").iterdir())


def test_jobs_are_still_tended_while_a_lost_result_is_awaited(monkeypatch):
    from distributed import Future, LocalCluster

    tended, awaited, result = threading.Event(), threading.Event(), Future.result

    def lost(future):
        awaited.set()
        assert tended.wait(30)
        return result(future)

    monkeypatch.setattr(Future, "result", lost)
    with LocalCluster(
        n_workers=1, processes=False, dashboard_address=None, protocol="tcp", host="127.0.0.1"
    ) as cluster:
        workers = Workers(
            scheduler=cluster.scheduler_address, while_waiting=lambda: awaited.is_set() and tended.set()
        )
        assert workers.map(abs, [-1]) == [1]


@pytest.mark.parametrize(("squeue", "replaced"), [("echo 17", True), ("echo 7", False), ("exit 1", False)])
def test_a_job_is_replaced_only_if_the_queue_no_longer_lists_it(
    space, install, monkeypatch, squeue, replaced
):
    from calib.simulation.spec import load_campaign

    monkeypatch.setattr(jobs, "_SECONDS_BETWEEN_QUESTIONS", 0)
    monkeypatch.setattr(jobs, "_SECONDS_UNLISTED", 0)
    install(sbatch="echo 7 | tee -a submitted", squeue=squeue)
    space.write(simulator=QUEUE.format("slurm", ""))
    said = []
    with jobs.job_pool(load_campaign(space.file).queue, space.out, said.append) as pool:
        pool.tend(1)
        pool.tend(1)
    assert len((space.folder / "submitted").read_text().split()) == 1 + replaced
    assert len(said) == replaced
