"""A campaign that is started again judges its simulator by repeating a finished batch."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from calib.core.simulator import Estimate
from calib.simulation import agreement

HIDDEN = 'read slope < "$(dirname "$0")/slope"; awk "BEGIN{print \\"y\\"; print $slope*$1}" > result.csv\n'
LIBRARY = 'echo "double slope(void){return $1;}" > eos.c; gcc -shared -fPIC eos.c -o lib/libeos.so'
PROGRAM = 'echo "int puts(const char*); int main(){puts(\\"$1\\");}" > s.c; gcc s.c -o lib/solver'
EXTENSION = """cat > eos.c <<C
#include <Python.h>
static PyObject* slope(PyObject*s,PyObject*a){return PyFloat_FromDouble($1);}
static PyMethodDef m[]={{"slope",slope,METH_NOARGS,0},{0}};
static struct PyModuleDef d={PyModuleDef_HEAD_INIT,"eos",0,-1,m};
PyMODINIT_FUNC PyInit_eos(void){return PyModule_Create(&d);}
C
gcc -shared -fPIC -I"$($2 -c 'import sysconfig; print(sysconfig.get_path("include"))')" eos.c -o eos.so"""
COMPILED = f"""{LIBRARY}; cat > sim.c <<'C'
#include <stdio.h>
#include <stdlib.h>
double slope(void);
int main(int c,char**v){{printf("y\\n%.17g\\n",atof(v[1])*slope());}}
C
gcc sim.c -Llib -leos -Wl,-rpath,'$ORIGIN/lib' -o sim"""
CTYPES = "f = ctypes.CDLL({}).slope; f.restype = ctypes.c_double; return f()"
SOURCE = """
import ctypes, json, multiprocessing, os, subprocess, sys
from pathlib import Path
HERE = Path(__file__).parent
def read(name): return float((HERE / name).read_text())
def slope():
    {}
def run(a): return {{"y": a * slope()}}
if __name__ == "__main__": print("y", run(float(sys.argv[1]))["y"], sep="\\n")
"""
WAYS = {
    "program-starts-solver": (PROGRAM, 'return float(subprocess.check_output([HERE / "lib/solver"]))'),
    "program-ctypes": (LIBRARY, CTYPES.format('HERE / "lib/libeos.so"')),
    "program-extension": (EXTENSION, "import eos; return eos.slope()"),
    "compiled-shared-library": (COMPILED, "pass"),
    "function-ctypes-by-name": (LIBRARY, CTYPES.format('"libeos.so"')),
    "function-cffi": (
        LIBRARY,
        'import cffi; ffi = cffi.FFI(); ffi.cdef("double slope(void);"); global lib; '
        'lib = ffi.dlopen(str(HERE / "lib/libeos.so")); return lib.slope()',
    ),
    "function-program-after-cd": (PROGRAM, 'return float(os.popen("cd lib && ./solver").read())'),
    "function-program-with-cwd": (
        PROGRAM,
        'return float(subprocess.check_output("./solver", cwd=HERE / "lib"))',
    ),
    "function-python-child": (
        'echo "S = $1" > eos.py',
        'return float(subprocess.check_output([sys.executable, "-Bc", "import eos; print(eos.S)"]))',
    ),
    "function-pool-reads-file": (
        "echo $1 > slope",
        'with multiprocessing.Pool(1) as pool: return pool.apply(read, ["slope"])',
    ),
    "function-hdf5-joined-path": (
        """$2 -c "import h5py; h5py.File('lib/eos.h5', 'w')['s'] = $1" """,
        'import h5py; return h5py.File(HERE / "lib" / "eos.h5")["s"][()]',
    ),
    "function-rewrites-card": (
        "echo $1 > card",
        '(HERE / "card").write_text(str(s := read("card"))); return s',
    ),
}
BY_HASH = ("program-ctypes", "program-extension", "function-ctypes-by-name", "function-cffi")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.long
def test_no_way_of_changing_the_physics_mixes_a_table(space, monkeypatch, way):
    make, body = WAYS[way]
    if "gcc" in make and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    if "cffi" in way:
        pytest.importorskip("cffi")
    monkeypatch.chdir(space.folder)
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    (space.folder / "lib").mkdir()
    space.function(SOURCE.format(body), "runs = 1")
    if not way.startswith("function"):
        command = [sys.executable, "{here}/model.py"] if way.startswith("program") else ["{here}/sim"]
        space.write("runs = 1", f'command = {json.dumps([*command, "{a}"])}\noutput = "stdout.log"')
    subprocess.run(["sh", "-c", make, "sh", "1", sys.executable], check=True)
    space.run()
    subprocess.run(["sh", "-c", make, "sh", "2", sys.executable], check=True)
    space.file.write_text(space.file.read_text().replace("runs = 1", "runs = 2"))
    said = space.run(status=2)
    assert "has changed" in said
    if way in BY_HASH and sys.platform == "linux":
        assert "eos.so has changed" in said
    assert space.column("y") == space.column("a")
    assert len(list(space.out.glob("*/records/*"))) == 1


@pytest.fixture
def hidden(space):
    """A program with a slope that no hash sees, and two finished runs."""
    space.program(HIDDEN)
    space.write("runs = 2")
    (space.folder / "slope").write_text("1\n")
    space.run()
    return space


def slopes(space):
    return np.round(np.divide(space.column("y"), space.column("a")), 3).tolist()


def test_what_ran_beside_a_failed_repeat_never_joins_the_table(hidden):
    # The repeat waits until the new runs have finished.
    wait = (
        '[ -e "$(dirname "$0")/slow" ] && case $PWD in *repeat*) '
        "until [ -e ../../../starts/*/held/run-00004* ]; do sleep .02; done;; esac\n"
    )
    hidden.program(wait + HIDDEN)
    hidden.run("--accept-edits")
    (hidden.folder / "slow").touch()
    (hidden.folder / "slope").write_text("2\n")
    hidden.write("runs = 4", "timeout = 30")
    assert "the simulator has changed" in hidden.run(jobs=2, status=2)
    assert len(list(hidden.out.glob("*/starts/*/held/*"))) == 2
    hidden.run("--tables-only")
    assert slopes(hidden) == [1, 1]
    (hidden.folder / "slope").write_text("1\n")
    hidden.run(jobs=2)
    assert slopes(hidden) == [1, 1, 1, 1]


@pytest.mark.parametrize(("options", "calls"), [((), 4), (("--no-repeat",), 3), (("--accept-edits",), 3)])
def test_the_repeat_costs_one_run_which_is_stated_and_can_be_waived(hidden, options, calls):
    assert "Repeating" not in hidden.run(*options)
    hidden.write("runs = 3")
    assert ("costs one more run" in hidden.run(*options)) == (not options)
    assert len(hidden.calls()) == calls


def test_an_accepted_change_is_the_standard_from_then_on(hidden):
    (hidden.folder / "slope").write_text("1.01\n")
    for runs, options in ((3, ["--accept-edits"]), (4, [])):
        hidden.write(f"runs = {runs}")
        hidden.run(*options)
    assert slopes(hidden) == [1, 1, 1.01, 1.01]


@pytest.mark.parametrize("later", ["1, 0, 2", "2"])
def test_neither_a_zero_nor_another_grid_hides_a_change(space, later):
    space.program(HIDDEN)
    for slope, values, status in ((1, "1, 0", 0), (2, later, 2)):
        (space.folder / "slope").write_text(f"{slope}\n")
        space.write('kind = "grid"', parameters=f"a = {{ values = [{values}] }}")
        said = space.run(status=status)
    assert "y was 1 and is now 2" in said


def test_a_simulator_that_now_fails_where_it_had_finished_is_refused(hidden):
    (hidden.folder / "slope").write_text(")\n")
    hidden.write("runs = 3")
    assert "finished runs now fail" in hidden.run(status=2)


@pytest.mark.parametrize("error", ["", ', "y_error": 0.01'])
@pytest.mark.long
def test_a_simulator_that_ignores_its_seed_is_judged_by_its_errors(space, monkeypatch, error):
    source = f"""
import os, pathlib
def run(a):
    with open(log := __file__ + ".log", "a") as file: file.write("x")
    noise = [0.01, -0.01, 0, 0.015, -0.005, 0.007, -0.012][os.path.getsize(log) % 7]
    return {{"y": float(os.environ["OFFSET"]) + a + noise{error}}}
"""
    for runs, offset, status, words in (
        (1, 0, 0, "Wrote"),
        (2, 0, 0, "within their errors"),
        (3, 1, 2, "chance"),
    ):
        monkeypatch.setenv("OFFSET", str(offset))
        space.function(source, f"runs = {runs}")
        assert words in space.run(status=status)


def test_an_output_that_is_not_tabulated_may_differ(space):
    space.program('printf "y,process\\n%s,%s\\n" $1 $$ > result.csv')
    for runs in (1, 2):
        space.write(f"runs = {runs}", 'observables = ["y"]')
        assert "warning" not in space.run()
    assert len(space.calls()) == 3


@pytest.mark.parametrize("error", [None, 1.0])
def test_noise_alone_is_rarely_taken_for_a_change(error):
    rng = np.random.default_rng(1)

    def combine(records):
        return {str(index): Estimate(value, error) for index, value in enumerate(records[0]["y"])}

    def refused(shift):
        old, repeats = {"y": rng.normal(size=10)}, []
        while not agreement.enough(old, repeats, agreement.repeats_for(old, combine)):
            repeats.append({"y": rng.normal(size=10) + shift})
        return bool(agreement.disagreements(old, repeats, combine))

    assert not any(refused(0) for _ in range(100))
    assert all(refused(7 if error else 40) for _ in range(20))


@pytest.mark.parametrize("during", [1, 3])
def test_a_line_appended_to_an_input_stops_the_campaign(space, during):
    (space.folder / "physics.conf").write_text("slope=1\n")
    append = f'[ $(wc -l < "$(dirname "$0")/calls.log") = {during} ] && echo slope=2 >> "$3"\n'
    space.program('. "$3"\n' + append + HIDDEN.partition("; ")[2])
    space.write("runs = 6", arguments=["{here}/physics.conf"])
    assert "physics.conf changed while the campaign was running" in space.run(status=2)
    assert "physics.conf has changed" in space.run(status=2)
    (space.folder / "physics.conf").write_text("slope=1\n")
    space.run()
    assert slopes(space) == [1] * 6
