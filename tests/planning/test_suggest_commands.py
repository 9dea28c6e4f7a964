import json

import numpy as np
import pytest

import calib
from calib import Result
from calib.formats.tables.reader import read_table
from calib.workflows import refinement

MODEL = """
import numpy as np

def run(a, b, c, seed):
    noise = np.random.default_rng(seed).normal(0, 0.002, 2)
    u, v = 3 * a + c * np.sin(9 * b) + noise[0], 3 * b + c * np.cos(8 * a) + noise[1]
    return {"u": u, "v": v, "u_error": 0.002, "v_error": 0.002}
"""
CAMPAIGN = """
[parameters]
a = { low = 0, high = 1 }
b = { low = 0, high = 1 }
c = { value = 0.3 }
[design]
runs = 12
[simulator]
function = "model.py:run"
"""
STUDY = """
[parameters]
x = { prior = "uniform", low = 0, high = 1 }
b = { prior = "uniform", low = 0, high = 1 }
[model]
runs = "runs/runs.csv"
parameters = { a = "x" }
[data]
file = "data.csv"
[emulator]
kernel = "matern52"
basis = "observables"
transform = "none"
[sampler]
ess = 300
"""
U, V = 2.1 + 0.3 * np.sin(2.7), 0.9 + 0.3 * np.cos(5.6)
FILES = {
    "model.py": MODEL,
    "campaign.toml": CAMPAIGN,
    "study.toml": STUDY,
    "data.csv": f"observable,value,error\nu,{U},0.02\nv,{V},0.02\n",
}
SIMULATE = ("simulate", "campaign.toml", "--out", "runs", "--jobs", 1)
REFINE = ("refine", "study.toml", "campaign.toml", "--out", "results", "--jobs", 1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_report(monkeypatch):
    """Drawing it takes longer than the whole loop."""
    monkeypatch.setattr(Result, "save", lambda self, out, jobs: None)


def refine(folder, **options):
    return refinement.refine(
        folder / "study.toml", folder / "campaign.toml", folder / "results", jobs=1, **options
    )


def test_simulate_takes_what_suggest_writes(folder, cli):
    cli(*SIMULATE)
    written = cli("suggest", "study.toml", "-n", 4, "--out", "points.csv", "--jobs", 1)
    assert (written.returncode, written.stdout) == (0, "")
    assert "4 more points should bring it to" in written.stderr
    assert cli("suggest", "study.toml", "-n", 4, "--jobs", 1).stdout == (folder / "points.csv").read_text()
    assert cli(*SIMULATE, "--add", "points.csv").returncode == 0
    assert np.array_equal(
        read_table("runs/runs.csv").matrix("ab")[12:], read_table("points.csv").matrix("ab")
    )

    before = {name: (folder / name).read_bytes() for name in ("points.csv", "runs/runs.csv")}
    assert "--overwrite" in cli("suggest", "study.toml", "--out", "points.csv").stderr
    assert "is an input" in cli("suggest", "study.toml", "--out", "runs/runs.csv", "--overwrite").stderr
    assert before == {name: (folder / name).read_bytes() for name in before}


@pytest.mark.long
def test_the_loop_spends_its_budget_and_finds_the_truth(folder, cli):
    done = cli(*REFINE, "--budget", 23, "--batch", 6)
    assert done.returncode == 0, done.stderr
    assert len(read_table("runs/runs.csv")) == 23
    found = json.loads((folder / "results" / "summary.json").read_text())["parameters"]
    slopes = np.array([[3, 2.7 * np.cos(2.7)], [-2.4 * np.sin(5.6), 3]])
    exact = 0.02 * np.sqrt(np.linalg.inv(slopes.T @ slopes).diagonal())
    for name, truth, sd in zip("xb", (0.7, 0.3), exact, strict=True):
        assert found[name]["mean"] == pytest.approx(truth, abs=0.4 * sd)
        assert found[name]["sd"] == pytest.approx(sd, rel=0.2)


def test_an_interrupted_loop_ends_with_the_same_runs(folder, no_report):
    other = folder / "other"
    other.mkdir()
    for name, text in FILES.items():
        (other / name).write_text(text)
    refine(other, budget=18, batch=3)

    def interrupt(message):
        if message == "Points to run: 3; already finished: 12":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        refine(folder, budget=18, batch=3, say=interrupt)
    assert len(refine(folder, budget=18, batch=3).batches) == 1
    assert (folder / "runs" / "runs.csv").read_bytes() == (other / "runs" / "runs.csv").read_bytes()


def test_the_loop_stops_at_its_tolerance(folder, no_report):
    done = refine(folder, budget=100, batch=8, tolerance=0.5)
    assert 12 < done.campaign.rows < 40
    assert all(batch.now.error_ratio >= 0.5 for batch in done.batches)


@pytest.mark.long
def test_failed_runs_count_against_the_budget(folder, no_report):
    crash = "def run(a, b, c, seed):\n    assert abs(a - 0.7) > 0.04 or abs(b - 0.3) > 0.04\n"
    (folder / "model.py").write_text(MODEL.replace("def run(a, b, c, seed):\n", crash))
    done = refine(folder, budget=18, batch=3)
    assert done.campaign.failures
    assert done.campaign.rows + len(done.campaign.failures) == 18


@pytest.mark.parametrize(
    ("file", "old", "new", "options", "message"),
    [
        ("study.toml", "", "", {"budget": 11}, "the design has 12 points"),
        ("study.toml", "", "", {"batch": 0}, "from 1 to 1000 points"),
        ("study.toml", "", "", {"experiment": "other"}, "no experiment 'other'"),
        ("study.toml", "runs/runs.csv", "table.csv", {}, "the table that the campaign writes"),
        ("study.toml", "data.csv", "absent.csv", {}, "absent.csv"),
        ("campaign.toml", "value = 0.3", "low = 0, high = 1", {}, "parameters.c: the campaign varies it"),
    ],
)
def test_a_faulty_loop_is_refused_before_anything_runs(folder, file, old, new, options, message):
    (folder / file).write_text(FILES[file].replace(old, new))
    with pytest.raises(calib.InputError, match=message):
        refine(folder, **{"budget": 20} | options)
    assert not list(folder.rglob("campaign-state"))


def test_a_study_without_runs_has_nothing_to_suggest(root, cli):
    refused = cli("suggest", root / "calib" / "study" / "example" / "study.toml")
    assert refused.returncode == 2
    assert "no emulator is fitted to data" in refused.stderr
