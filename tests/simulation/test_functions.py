import csv
import io

import numpy as np
import pytest

from calib import InputError, Workers, simulate
from calib.simulation.folder import Folder
from calib.simulation.simulators.building import prepare
from calib.simulation.spec import load_campaign

EVENTS = """
import numpy as np

def run(a, seed, events):
    with open(__file__ + ".log", "a") as log:
        print(seed, file=log)
    draws = np.random.default_rng(seed).normal(a, 2, events)
    return {"y": draws.mean(), "y_error": draws.std(ddof=1) / events**0.5, "bare": draws.mean()}
"""


def test_a_function_gets_arrays_and_may_return_arrays_or_scalars(space):
    source = "import numpy as np\ndef run(a, b):\n    assert a.shape == b.shape == (1,)\n"
    source += '    return {"y": a * b, "y_ERROR": 0.25, "noise": np.random.rand()}'
    space.function(source, parameters="a = { low = 0, high = 1 }\nb = { value = 2 }")
    outcome = simulate(space.file, space.out, workers=Workers(1), add={"a": [0.5]})
    assert (outcome.runs, outcome.rows, outcome.failures) == (space.out / "runs.csv", 5, ())
    assert space.column("y") == [2 * a for a in space.column("a")]
    assert space.column("y_error") == [0.25] * 5
    assert space.column("noise") == [np.random.RandomState(int(seed)).rand() for seed in space.column("seed")]


@pytest.mark.long
def test_a_function_that_raises_crashes_or_hangs_costs_only_its_run(space):
    source = """
import os, time
def run(a):
    if a == 1: raise ValueError("no solution")
    if a == 2: os.kill(os.getpid(), 9)
    if a == 3: time.sleep(60)
    if a == 4: return {"y": [1, 2]}
    if a == 5: return {"y": float("nan")}
    print("kept")
    return {"y": a}
"""
    space.function(source, 'kind = "grid"', "timeout = 1", parameters="a = { values = [1, 2, 3, 4, 5, 6] }")
    space.run()
    assert space.column("y") == [6]
    expected = ["model.py, line 4: ValueError: no solution", "signal 9", "time limit", "one number", "finite"]
    for row, cause in zip(space.rows("failures.csv"), expected, strict=True):
        assert cause in row["cause"]
    assert (space.out / "campaign-state/work/run-00006/batch-0.log").read_text() == "kept\n"


def test_a_function_with_other_parameters_is_refused(space):
    space.function("def run(b): return {'y': b}")
    assert "run cannot be called with a" in space.run(status=2)


def test_an_edit_to_a_module_beside_the_function_is_noticed(space):
    (space.folder / "campaign_physics.py").write_text("SLOPE = 1\n")
    space.function("from campaign_physics import SLOPE\ndef run(a): return {'y': SLOPE * a}")
    space.run()
    (space.folder / "campaign_physics.py").write_text("SLOPE = 2\n")
    assert "campaign_physics.py has changed" in space.run(status=2)


@pytest.mark.long
def test_a_top_up_runs_only_new_batches_in_rounds_and_has_honest_errors(space):
    runs, design = 60, 'kind = "sobol"\nruns = 60\nevents = {}'
    space.function(EVENTS, design.format(50))
    space.run()
    assert "bare_error" not in space.rows()[0]
    space.function(EVENTS, design.format(300))
    space.run()

    seeds = (space.folder / "model.py.log").read_text().split()
    assert seeds.pop(runs) in seeds[:runs]  # the repeat
    assert len(set(seeds)) == len(seeds) == 6 * runs
    by_run = np.array(seeds, dtype=int).reshape(6, runs).T
    draws = np.array(
        [
            [np.random.default_rng(seed).normal(a, 2, 50) for seed in row]
            for a, row in zip(space.column("a"), by_run, strict=True)
        ]
    ).reshape(runs, 300)
    assert space.column("events") == [300] * runs
    assert space.column("y") == pytest.approx(draws.mean(axis=1), abs=1e-12)
    assert space.column("y_error") == pytest.approx(draws.std(axis=1, ddof=1) / 300**0.5, rel=0.03)
    assert np.mean(np.square(space.column("bare_error"))) == pytest.approx(4 / 300, rel=0.25)

    again = space.cli("regenerate", space.file, space.out / "runs.csv", 17)
    assert (again.returncode, list(csv.DictReader(io.StringIO(again.stdout)))) == (0, [space.rows()[16]])
    space.function(EVENTS.replace("a, 2,", "a, 3,"), design.format(300))
    again = space.cli("regenerate", space.file, space.out / "runs.csv", 17)
    assert again.returncode == 3
    assert "differs from the table's in y, y_error" in again.stderr


def test_a_row_keeps_its_other_batches_when_one_always_fails(space):
    space.program('[ $(($2 % 3)) = 0 ] && exit 1\nprintf "observable,value\\ns,%s\\n" "$2" > result.csv\n')
    space.write("runs = 3\nevents = 40\nevents_per_batch = 10", arguments=["{events}"])
    space.run()
    failed = space.rows("failures.csv")
    assert sum(space.column("events")) == 120 - 10 * len(failed)
    row = next(row for row in space.rows() if row["run"] == failed[0]["run"])
    again = space.cli("regenerate", space.file, space.out / "runs.csv", row["run"])
    assert list(csv.DictReader(io.StringIO(again.stdout))) == [row]


def test_only_listed_observables_can_fail_a_run(space):
    listed = 'observables = ["y"]'
    space.function("def run(a): return {'y': a, 'bad': float('nan'), 'y_curve': [1, [2]]}", simulator=listed)
    space.run()
    assert len(space.rows()) == 4
    space.program('printf "y,bad\\n1,nan\\n" > result.csv')
    space.write(simulator=listed)
    space.run(out=space.folder / "program")
    assert len(space.rows(out=space.folder / "program")) == 4
    space.write(simulator='observables = ["y", "bad"]')
    assert "bad" in space.run(out=space.folder / "program", status=2)


def test_a_built_in_simulator_is_checked_at_a_point_of_the_table(space, monkeypatch):
    checked = []

    class Picky:
        combine = None

        def check(self, batch):
            checked.append(batch.parameters["K0"])
            if batch.parameters["K0"] == 1.0:
                raise InputError("K0 is out of range")

    monkeypatch.setattr("calib.simulation.simulators.building.load_plugin", lambda group, kind: Picky)
    (space.folder / "points.csv").write_text("K0\n240\n380\n")
    space.write('kind = "table"\nfile = "points.csv"', 'kind = "picky"', "K0 = {}")
    prepare(load_campaign(space.file), Folder(space.out))
    assert checked == [240]
