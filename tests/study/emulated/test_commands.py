"""`emulate` in a study file, and `calib confirm`."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from simulation.test_queue import QUEUE, SBATCH
from workspace import TIMES

LOGGED = f"""
def predict(a, b):
    with open("calls.log", "a") as log:
        print(a, b, file=log)
    return {{f"y_{{t}}": a + b * t for t in {TIMES}}}
"""
CAMPAIGN = """
[parameters]
a = { low = 0, high = 2 }
b = { low = -1, high = 1 }
[design]
runs = 30
[simulator]
function = "model.py:predict"
"""


@pytest.fixture
def slow(line, monkeypatch):
    monkeypatch.chdir(line.folder)
    line.write("model.py", LOGGED)
    line.edit('function = "model.py:predict"', 'function = "model.py:predict"\nemulate = true')
    line.add("[sampler]\ness = 500")
    line.calls = lambda: len((line.folder / "calls.log").read_text().splitlines())
    return line


def confirmation(summary):
    (check,) = (check for check in summary["checks"] if check["name"] == "confirmation")
    return check


@pytest.mark.long
def test_later_commands_reuse_the_calls_until_the_solver_changes(slow):
    assert (done := slow.run()).returncode == 0, done.stderr
    first, (mean, covariance) = slow.summary(), slow.exact()
    assert first["model_calls"] == slow.calls() == len(pd.read_csv(next(slow.out.glob("runs/*/runs.csv"))))
    assert f"{slow.calls()} calls of at most 200" in done.stderr
    assert first["parameters"]["a"]["mean"] == pytest.approx(mean[0], abs=0.15 * covariance[0, 0] ** 0.5)

    assert slow.run().returncode == slow.cli("report", slow.study, "--out", slow.out).returncode == 0
    assert slow.calls() == first["model_calls"] == slow.summary()["model_calls"]
    assert slow.summary()["parameters"] == first["parameters"]

    assert slow.cli("confirm", slow.study, "--out", slow.out, "-n", 5).returncode == 0
    assert slow.summary()["confirmation"]["runs"] == 5
    assert slow.calls() == first["model_calls"] + 5 + 1

    slow.write("model.py", LOGGED + "# a comment\n")
    assert "calls are kept" in slow.run().stderr
    assert slow.summary()["parameters"] == first["parameters"]

    slow.edit("a + b * t", "a + b * t + 0.3", "model.py")
    assert "has changed since" in slow.cli("report", slow.study, "--out", slow.out).stderr
    assert "have moved" in slow.run().stderr
    assert slow.summary()["parameters"]["a"]["mean"] == pytest.approx(0.7, abs=0.02)


@pytest.mark.slow
def test_variants_share_the_calls(slow):
    slow.add("[variants.narrow.parameters]\na = { low = 0.95, high = 2 }")
    for _ in range(2):
        assert (done := slow.cli("compare", slow.study, "--out", slow.out)).returncode == 0, done.stderr
        whole, narrow = (
            json.loads((slow.out / name / "summary.json").read_text()) for name in ("default", "narrow")
        )
        assert narrow["model_calls"] - whole["model_calls"] == 6
    # The inputs are checked with one call, and a variant that adds calls repeats one.
    assert slow.calls() == narrow["model_calls"] + 2
    assert slow.cli("report", slow.study, "--out", slow.out / "default").returncode == 0


@pytest.mark.slow
def test_a_budget_that_runs_out_fails_and_a_larger_one_carries_on(slow):
    slow.edit("emulate = true", "emulate = { budget = 12 }")
    slow.edit("a + b * t", "a**3 + b * t", "model.py")
    assert slow.run().returncode == 3
    assert "budget = 24" in confirmation(slow.summary())["remedy"]
    assert slow.calls() <= 12
    slow.edit("budget = 12", "budget = 60")
    assert slow.run().returncode == 0
    assert slow.calls() == slow.summary()["model_calls"] + 1


@pytest.mark.slow
def test_a_solver_of_arrays_that_ends_its_process_in_places(slow):
    body = "    if a[0] > 1.7:\n        os.abort()\n    return"
    slow.write("model.py", "import os\n" + LOGGED.replace("    return", body))
    assert (done := slow.run()).returncode == 0, done.stderr
    assert "ended its process" in next(slow.out.glob("runs/*/failures.csv")).read_text()
    assert slow.summary()["parameters"]["b"]["mean"] == pytest.approx(0.2, abs=0.005)


@pytest.mark.slow
def test_calls_run_as_jobs_of_a_queue(slow, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    for name, body in ("sbatch", SBATCH), ("scancel", "kill -9 -$1"):
        slow.write(name, f"#!/bin/sh\n{body}\n")
        (slow.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(slow.folder), prepend=os.pathsep)
    local = slow.result()
    slow.edit(
        "emulate = true", QUEUE.replace("[queue]", "[model.emulate.queue]").replace("cores = 2", "cores = 1")
    )
    assert (done := slow.run()).returncode == 0, done.stderr
    assert (slow.folder / "sbatch.ids").exists()
    assert slow.summary()["parameters"] == local.summary()["parameters"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("emulate = 200", "{ budget = 200 }"),
        ("emulate = { budjet = 9 }", "budget"),
        ("emulate = { budget = 3 }", "10"),
    ],
)
def test_a_faulty_key_is_refused(slow, new, message):
    slow.edit("emulate = true", new)
    assert (done := slow.run()).returncode == 2
    assert message in done.stderr


@pytest.fixture
def table(line):
    line.use_runs()
    line.add("[sampler]\ness = 500")
    assert line.run().returncode == 0
    line.confirm = lambda *options: line.cli("confirm", line.study, "--out", line.out, *options)
    return line


def test_runs_made_by_hand_are_judged_with_the_shift_that_they_imply(table):
    assert table.confirm().returncode == 0
    points = pd.read_csv(next(table.out.glob("confirmation/*/points.csv"))).round(3)
    assert len(points) == 10

    def confirm(offset, points=points):
        runs = points.assign(**{f"y_{t}": points.a + points.b * t + offset for t in TIMES})
        runs[::-1].to_csv(table.folder / "real.csv", index=False)
        return table.confirm("--runs", table.folder / "real.csv")

    assert confirm(0).returncode == 0
    assert confirmation(table.summary())["status"] == "pass"
    assert confirm(0.08).returncode == 3
    shift = table.summary()["confirmation"]["shift"]
    assert shift["a"] == pytest.approx(-0.08 / np.sqrt(table.exact()[1][0, 0]), abs=0.25)
    assert abs(shift["b"]) < 0.3
    assert "Confirmation by real runs" in (table.out / "report.html").read_text()
    assert "none of this result's points" in confirm(0, points + 0.5).stderr
    shutil.rmtree(table.out / "cache")
    assert table.run("--seed", 2).returncode == 3
    assert confirmation(table.summary())["status"] == "fail"


def test_a_campaign_makes_the_runs_which_can_then_join_the_table(table):
    table.write("campaign.toml", CAMPAIGN)
    assert (done := table.confirm("--campaign", table.folder / "campaign.toml")).returncode == 0, done.stderr
    assert confirmation(table.summary())["status"] == "pass"
    made = next(table.out.glob("confirmation/*/runs.csv")).relative_to(table.folder)
    table.edit('runs = "runs.csv"', f'runs = ["runs.csv", "{made}"]')
    assert table.result().summary()["model_calls"] == 40


def test_a_changed_campaign_is_told_which_folder_to_move(table):
    table.write("campaign.toml", CAMPAIGN)
    assert table.confirm("--campaign", table.folder / "campaign.toml").returncode == 0
    table.write("campaign.toml", "seed = 99\n" + CAMPAIGN)
    done = table.confirm("--campaign", table.folder / "campaign.toml")
    assert done.returncode == 2
    assert f"move {next(table.out.glob('confirmation/*/runs.csv')).parent} away" in done.stderr


def test_a_plain_function_has_nothing_to_confirm(line):
    line.add("[sampler]\ness = 100")
    line.run()
    assert "nothing to confirm" in line.cli("confirm", line.study, "--out", line.out).stderr
