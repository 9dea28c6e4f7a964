"""Campaigns on a mock of SLURM's two commands. tests/simulation/real_slurm.sh uses the real ones."""

import os

import pytest

from calib.simulation import campaign

pytest.importorskip("dask_jobqueue")

QUEUE = """
[queue]
 kind = "slurm"
jobs = 1
cores = 2
memory = "1GB"
scheduler_options = { host = "127.0.0.1" }
worker_extra_args = ["--host", "127.0.0.1"]
"""
SBATCH = 'cp "$1" $0.$$; setsid bash $0.$$ >/dev/null 2>&1 & echo $! | tee -a $0.ids'
RESULT = 'printf "observable,value\\ny,%s\\n" "$1" > result.csv\n'


@pytest.fixture
def slurm(space, monkeypatch):
    def install(sbatch=SBATCH, scancel="kill -9 -$1"):
        for name, body in (("sbatch", sbatch), ("scancel", scancel)):
            (space.folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (space.folder / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(space.folder), prepend=os.pathsep)
    install()
    return install


@pytest.mark.long
def test_a_campaign_outlives_its_job_and_leaves_none_behind(space, slurm):
    # As at a wall time, the program and its worker get SIGTERM.
    ending = 'cd "$(dirname "$0")"; [ -e sbatch.ids ] && mkdir ended && kill $PPID $$; cd -\n'
    space.program(ending + RESULT)
    space.write(simulator=QUEUE)
    space.run("--local", out=space.folder / "local")
    space.run()
    assert space.tables() == space.tables(space.folder / "local")
    jobs = (space.folder / "sbatch.ids").read_text().split()
    assert len(jobs) == 2
    space.wait_for(lambda: not any(map(space.alive, jobs)), 10)


@pytest.mark.long
def test_jobs_that_cannot_start_are_reported_with_their_last_words(space, slurm, monkeypatch):
    monkeypatch.setattr(campaign, "_SECONDS_OF_SILENCE", 0.5)
    slurm(scancel="")
    space.write(simulator=QUEUE + 'job_script_prologue = ["echo no such module", "exit 1"]')
    said = space.run(status=2)
    assert "nothing has finished" in said
    assert "before their worker connects: no such module" in said


@pytest.mark.parametrize(
    ("more", "message"),
    [("", "not accepted: invalid partition"), ("waltime = 1", "'waltime'"), ("processes = 2", "leave out")],
)
def test_a_faulty_queue_is_refused(space, slurm, more, message):
    slurm("echo invalid partition >&2; exit 1")
    space.write(simulator=QUEUE + more)
    assert message in space.run(status=2)
