"""Users' code that exits, crashes, changes the process, or starts others."""

import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest

import calib
from calib.runtime.dependencies import is_installed
from calib.runtime.parallel import WorkerLost
from calib.runtime.plugins import load_function

ENDINGS = {
    "ctypes.CDLL(None).exit(0)": "exit status 0",
    "os._exit(0)": "exit status 0",
    "ctypes.string_at(0)": "Segmentation fault",
    "sys.exit()": "sys.exit()",
}
ENDS = (
    "import ctypes, os, sys, numpy\ndef predict(a):\n    if numpy.any(a > 0.5): {}\n    return {{'y': a}}\n"
)


def function(folder, source, name="predict"):
    folder.mkdir(exist_ok=True)
    (folder / "model.py").write_text(source)
    return load_function(f"model.py:{name}", folder)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_solver_that_ends_its_process_loses_only_that_point(tmp_path, ending):
    solver = calib.Pointwise(function(tmp_path, ENDS.format(ending)))
    a = np.array([0.1, 0.9, 0.2, 0.3, 0.7, 0.8, 0.4, 0.6])
    np.testing.assert_array_equal(solver(a=a)["y"], np.where(a > 0.5, np.nan, a))
    assert ENDINGS[ending] in solver.failures[""]


def test_a_solver_that_is_killed_rules_nothing_out(tmp_path):
    with pytest.raises(WorkerLost, match="memory"):
        calib.Pointwise(function(tmp_path, ENDS.format("os.kill(os.getpid(), 9)")))(a=np.array([0.1, 0.9]))


@pytest.mark.slow
def test_the_report_says_how_a_solver_ended_and_shows_no_folder(line):
    line.write(
        "model.py",
        "import os\n"
        + (line.folder / "model.py").read_text().replace(":\n", ":\n    if a > 1.98: os._exit(0)\n"),
    )
    line.edit('predict"', 'predict"\nvectorised = false\n[sampler]\ness = 200')
    message = line.verdicts()["failed_calls"].message
    assert "model.py:predict (it ended its process: exit status 0)" in message
    assert str(line.folder) not in message


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.long
def test_a_vectorised_model_that_ends_the_command_is_named(line, ending):
    line.write("model.py", ENDS.format(ending))
    command = [sys.executable, "-m", "calib", "run", line.study, "--out", line.out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {line.folder}/model.py")
    assert ENDINGS[ending] in done.stderr


@pytest.mark.parametrize(("a", "status"), [(0, 0), (1, 2)])
def test_a_script_does_not_take_stop_for_success(tmp_path, a, status):
    script = (
        ENDS.format("ctypes.CDLL(None).exit(0)")
        + f"import calib\ncalib.Pointwise(predict)(a=numpy.array([{a}]))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "STOP" in done.stderr) == (status, bool(status))


def test_a_crash_in_a_worker_is_not_blamed_on_memory():
    with pytest.raises(WorkerLost, match="Segmentation fault") as lost:
        calib.Workers(2).map(lambda _: os.kill(os.getpid(), signal.SIGSEGV), range(2))
    assert "memory" not in str(lost.value)


def test_what_a_file_sets_on_loading_holds_for_its_calls_alone(tmp_path):
    source = """
import os, warnings, numpy
os.chdir(os.path.dirname(__file__)); numpy.seterr(all="raise"); warnings.simplefilter("error")
def predict():
    here = os.getcwd(); os.chdir("..")
    return here, numpy.geterr()["under"], warnings.filters[0][0]
"""
    before = Path.cwd(), np.geterr(), list(warnings.filters)
    predict = function(tmp_path, source)
    assert predict() == predict() == (str(tmp_path), "raise", "error")
    assert (Path.cwd(), np.geterr(), warnings.filters) == before


@pytest.mark.parametrize(
    "table",
    [
        '[curves.c]\nfunction = "model.py:predict"\nx = { low = 0, high = 1, points = 10000000000 }',
        '[sampler]\nkind = "metropolis"\nwalkers = 1000000000',
    ],
)
def test_an_absurd_size_is_refused(line, table):
    line.add(table)
    done = line.run()
    assert (done.returncode, "less than or equal to" in done.stderr) == (2, True)


@pytest.mark.parametrize("vectorised", ["true", pytest.param("false", marks=pytest.mark.slow)])
@pytest.mark.long
def test_a_models_programs_end_with_the_command(line, vectorised):
    source = "import subprocess\ndef predict(a):\n    child = subprocess.Popen(['sleep', '60'])\n"
    line.write(
        "model.py", source + "    print(child.pid, file=open('children', 'a'), flush=True)\n    child.wait()"
    )
    line.edit('predict"', f'predict"\nvectorised = {vectorised}')
    listing = line.folder / "children"
    with subprocess.Popen([sys.executable, "-m", "calib", "check", line.study], cwd=line.folder) as process:
        while not (listing.exists() and listing.read_text()):
            assert process.poll() is None
            time.sleep(0.01)
        child = psutil.Process(int(listing.read_text()))
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert has_ended(child)


def test_a_workers_programs_end_with_it():
    results = calib.Workers(2).as_completed(lambda _: subprocess.Popen(["sleep", "60"]).pid, range(9))
    child = psutil.Process(next(results)[1])
    results.close()
    assert has_ended(child)


def has_ended(process):
    for _ in range(1000):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


POOLS = {
    "joblib": "import joblib\ndef predict(): return joblib.Parallel(2)([joblib.delayed(one)()])[0]",
    "spawn": "import multiprocessing\ndef predict():\n"
    "    with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.apply(one)",
}


@pytest.mark.parametrize("pool", POOLS)
def test_a_pool_finds_the_module_and_never_its_namesake(tmp_path, pool):
    loaded = [
        function(tmp_path / str(slope), f"def one(): return {slope}\n{POOLS[pool]}") for slope in (1, 2)
    ]
    assert [predict() for predict in (*loaded, loaded[0])] == [1, 2, 1]


@pytest.mark.slow
def test_numbas_cache_serves_a_moved_file_a_script_and_two_namesakes(tmp_path):
    pytest.importorskip("numba")
    source = "import numba\n@numba.njit(cache=True)\ndef f(a): return {} * a\ndef predict(): return f(1.0)"
    for slope in (1, 2):
        assert function(tmp_path / str(slope), source.format(slope))() == slope
    shutil.copytree(tmp_path / "2", tmp_path / "moved")
    script = (
        "import model, pathlib; from calib.runtime.plugins import load_function as load\n"
        "print(model.predict(), *[load(f'../{name}/model.py:predict', pathlib.Path())() for name in (1, 'moved', 1)])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "2").split()
        == [b"2.0", b"1.0"] * 2
    )


def test_a_file_named_like_a_library_does_not_hide_it(tmp_path):
    for name in ("random", "json"):
        (tmp_path / f"{name}.py").write_text(f"import {name}\ndef predict(): return {name}.__file__")
        assert load_function(f"{name}.py:predict", tmp_path)() == __import__(name).__file__


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc, on Linux")
@pytest.mark.parametrize("when", ["load()\n", ""])
def test_a_library_that_is_rebuilt_within_a_session_is_refused(tmp_path, when):
    source = f"import ctypes\ndef load(): return ctypes.CDLL(__file__[:-8] + 'libeos.so')\n{when}"
    source += "def predict(): return load().slope()"

    def build(slope):
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libeos.so"]
        subprocess.run(command, input=f"int slope(void) {{ return {slope}; }}", text=True, check=True)

    build(1)
    assert function(tmp_path, source)() == 1
    build(2)
    for _ in range(2):
        with pytest.raises(calib.InputError, match="Restart Python"):
            function(tmp_path, source)()


def test_the_systems_folders_are_not_the_users_on_a_mac_either():
    paths = ["/System/Library/Frameworks/Accelerate", "/opt/homebrew/bin/awk", "/Users/me/eos/libeos.dylib"]
    assert [is_installed(Path(path)) for path in paths] == [True, True, False]
