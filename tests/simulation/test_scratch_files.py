"""Concurrent calls of a function never share a scratch file, and still find what they read."""

import os
import shutil

import numpy as np
import pytest

from calib import Pointwise, Workers
from calib.runtime import mirror as mirroring, pointwise
from calib.runtime.mirror import Mirror
from calib.runtime.plugins import load_function

SOURCE = """
import os, subprocess, tempfile, time
from pathlib import Path
HERE = Path(__file__).parent
def sh(command, **options): return subprocess.check_output(command, shell=True, **options)
def meet():
    # Each process's first call waits for the other's, which shows that they run at once.
    os.makedirs(HERE / f"met/{{os.getpid()}}", exist_ok=True)
    while len(os.listdir(HERE / "met")) < 2: time.sleep(0.005)
{}
def run(a):
    return {{"y": float(solve(float(a[0])))}}
"""
PRIVATE = {
    "written by Python": 'Path("input.txt").write_text(str(a)); meet(); return sh("sleep .02; cat input.txt")',
    "by a program, in a folder": 'sh(f"echo {a} > work/in"); meet(); return sh("sleep .02; cat work/in")',
    "in a temporary folder": 'd = tempfile.TemporaryDirectory(); sh(f"echo {a} > out", cwd=d.name); meet(); '
    'return Path(d.name, "out").read_text()',
    "a temporary file": 'f = tempfile.NamedTemporaryFile(); sh(f"echo {a} > {f.name}"); meet(); return f.read()',
    "appended to and removed": 'print(a, file=open("card", "a"), flush=True); meet(); y = sh("cat card"); '
    'os.remove("card"); return y',
}
SHARED = {
    "beside the code": '(HERE / "input.txt").write_text(str(a)); return sh(f"sleep .05; cat {HERE}/input.txt")',
    "a program's output": 'sh(f"echo {a} > {HERE}/output; sleep .05"); return (HERE / "output").read_text()',
    "a program's own, where it is started": 'return sh(f"echo {a} > own; sleep .05; cat own", cwd=HERE)',
    "through a link": 'Path("linked/in").write_text(str(a)); return sh("sleep .05; cat linked/in")',
}


def mostly_slow(ways):
    return [pytest.param(way, marks=[pytest.mark.slow] * (index > 1)) for index, way in enumerate(ways)]


@pytest.fixture
def scratch(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    (space.folder / "work").mkdir()
    (space.folder / "linked").symlink_to("work")
    for name in ("input.txt", "work/in"):
        (space.folder / name).write_text("0.123")
    return space


@pytest.mark.parametrize("way", mostly_slow(PRIVATE))
def test_relative_scratch_files_are_private_and_calls_run_at_once(scratch, way):
    scratch.function(
        SOURCE.format(f"def solve(a): {PRIVATE[way]}"), "runs = 8", 'timeout = 30\nunwatch = ["met"]'
    )
    assert "warning" not in scratch.run(jobs=2)
    assert scratch.column("y") == scratch.column("a")


@pytest.mark.parametrize("way", mostly_slow(SHARED))
def test_calls_take_turns_at_a_shared_scratch_file(scratch, way):
    source = SOURCE.format(f"meet()\ndef solve(a): {SHARED[way]}").replace(
        "meet()\ndef", "if os.getpid() != PARENT: meet()\ndef"
    )
    scratch.function(f"PARENT = {os.getpid()}\n{source}", "runs = 8", 'unwatch = ["met"]')
    assert "one at a time" in scratch.run(jobs=2)
    assert scratch.column("y") == scratch.column("a")


def test_inputs_are_found_and_outputs_and_logs_are_kept(space, monkeypatch):
    (space.folder / "start/tables").mkdir(parents=True)
    monkeypatch.chdir(space.folder / "start")
    for name, text in {"start/tables/two": "2", "three": "3", "start/shell.log": "seeds\n"}.items():
        (space.folder / name).write_text(text)
    source = """
import os
def run(a, seed):
    os.makedirs("../spectra", exist_ok=True)
    for name in f"{seed}.out", f"../spectra/{seed}": print(a, file=open(name, "w"))
    print(seed, file=open("python.log", "a"))
    os.system(f"echo {seed} >> shell.log")
    y = a * float(open("tables/two").read()) * float(open("../three").read())
    os.chdir("tables")
    return {"y": y}
"""
    space.function(source, "runs = 12")
    space.run(jobs=2)
    assert space.column("y") == pytest.approx(6 * np.array(space.column("a")))
    seeds, start = sorted(row["seed"] for row in space.rows()), space.folder / "start"
    assert sorted(path.stem for path in start.glob("*.out")) == seeds == sorted(os.listdir("../spectra"))  # noqa: PTH208
    assert sorted((start / "python.log").read_text().split()) == seeds
    assert sorted((start / "shell.log").read_text().split()) == [*seeds, "seeds"]
    (start / "tables/two").write_text("4")
    assert "start/tables/two has changed" in space.run(status=2)


@pytest.mark.parametrize("scripted", [False, True])
def test_a_solver_in_a_fit_has_its_own_scratch_file(tmp_path, monkeypatch, scripted):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pointwise, "_SECONDS_BEFORE_WORKERS", 0)
    source = """
import os, time
def solve(a):
    with open("input.txt", "w") as card: card.write(repr(a))
    time.sleep(0.01)
    with open("input.txt") as card: return {"y": float(card.read()), "process": os.getpid()}
"""
    (tmp_path / "model.py").write_text(source)
    exec(source, names := {"__name__": "script"})
    solver = Pointwise(names["solve"] if scripted else load_function("model.py:solve", tmp_path))
    solver.begin(Workers(2))
    first = solver(a=np.array([-1.0]))["process"][0]
    answer = solver(a=np.arange(100.0))
    assert answer["y"].tolist() == list(range(100))
    assert first not in answer["process"]


def test_a_mirror_that_was_cleaned_away_costs_no_real_file(tmp_path):
    (tmp_path / "table").write_text("precious")
    mirror = Mirror(str(tmp_path))
    mirror.refresh()
    shutil.rmtree(mirror.path)
    mirror.commit()
    mirror.refresh()
    assert {(folder / "table").read_text() for folder in (tmp_path, tmp_path / mirror.path)} == {"precious"}


def test_a_file_too_large_to_copy_is_linked_and_a_change_to_it_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(mirroring, "_LARGEST_COPY", 4)
    (tmp_path / "large").write_text("12345")
    mirror = Mirror(str(tmp_path))
    mirror.refresh()
    assert not mirror.changed_links()
    (tmp_path / mirror.path / "large").write_text("123456")
    assert mirror.changed_links() == [str(tmp_path / "large")]
