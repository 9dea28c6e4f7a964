"""One table never holds two versions of a simulator."""

import json
import os
import sys

import pytest

MODEL = """
import subprocess
from pathlib import Path
import flat
HERE = Path(__file__).parent
def run(a):
    from physics import eos
    with open(HERE / "calls.log", "a") as log:
        log.write("call\\n")
    subprocess.run([HERE / "tool", HERE / "scratch.txt"], check=True)
    read = [float(path.read_text()) for path in (HERE / "slope.txt", *HERE.glob("tables/*"), HERE / "scratch.txt")]
    return {"y": flat.SLOPE * eos.SLOPE * sum(read) * a}
if __name__ == "__main__":
    print(f"observable,value\\ny,{run(1)['y']}")
"""
TOOL = "#!/bin/sh\necho $$ > $1\n"


def put(space, name, text):
    (path := space.folder / name).parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def assert_refused_until_undone(space, edits):
    for name, text in edits.items():
        path = space.folder / name
        before = path.read_text() if path.exists() else None
        put(space, name, text)
        assert f"{name if before else path.parent.name} has changed" in space.run(status=2).replace(
            "$PATH", "bin"
        )
        path.unlink() if before is None else put(space, name, before)
    assert "to run: 0;" in space.run()


@pytest.mark.parametrize("as_program", [False, True])
def test_all_that_python_code_imports_and_reads_is_watched(space, as_program):
    edits = {"flat.py": "SLOPE = 2", "physics/eos.py": "SLOPE = 2", "slope.txt": "2", "tables/slope.txt": "2"}
    for name, text in {**edits, "tool": TOOL}.items():
        put(space, name, text.replace("2", "1"))
    space.function(MODEL, "runs = 2")
    if as_program:
        command = json.dumps([sys.executable, "{here}/model.py", "{a}"])
        space.write("runs = 2", f'command = {command}\noutput = "stdout.log"')
    else:
        edits |= {"tool": TOOL + "true\n", "tables/more.txt": "2"}
    space.run()
    assert_refused_until_undone(space, edits)
    put(space, "physics/eos.py", "SLOPE = 1.0")
    space.run("--accept-edits")
    put(space, "physics/eos.py", "SLOPE = 3")
    space.run(status=2)


def test_linked_folders_data_files_and_the_program_itself_are_watched(space, monkeypatch):
    program = '#!/bin/sh\ntouch tables/made-$1; printf "observable,value\\ny,1\\n" > result.csv\n'
    for name, text in {
        "bin/transport": program,
        "new/transport": program + "\n",
        "tables/slope.txt": "1",
        "rows": "1\n",
    }.items():
        put(space, name, text)
    monkeypatch.setenv("PATH", f"{space.folder}/bin:{os.environ['PATH']}")
    space.write("runs = 2", 'command = ["transport", "{a}", "{here}/rows"]\nlinks = { tables = "tables" }')
    space.run()
    assert_refused_until_undone(
        space,
        {"tables/slope.txt": "2", "tables/more.txt": "2", "bin/transport": program + "\n", "rows": "1\n2\n"},
    )
    monkeypatch.setenv("PATH", f"{space.folder}/new:{os.environ['PATH']}")
    assert "transport has changed" in space.run(status=2)


@pytest.mark.parametrize(
    "simulator",
    [
        'command = ["sh", "-c", "{here}/prog {a} >{here}/last; cat <{here}/data/s|tool"]',
        'command = ["sh", "-c", "\'{here}/prog\' {a}&&tool"]\n'
        'environment = { TABLES = "{here}/data", TMPDIR = "{here}/tmp" }',
        'command = ["sh", "-c", "sh job; tool", "--tables={here}/data"]\ninputs = { job = "job.template" }',
    ],
)
def test_what_a_script_or_the_environment_names_is_watched(space, monkeypatch, simulator):
    edits = {"prog": '#!/bin/sh\nprintf "y\\n1\\n" > result.csv\n', "bin/tool": "#!/bin/sh\n", "data/s": "1"}
    for name, text in {**edits, "last": "1", "tmp/x": "1", "job.template": "{here}/prog {a}"}.items():
        put(space, name, text)
    monkeypatch.setenv("PATH", f"{space.folder}/bin:{os.environ['PATH']}")
    space.write("runs = 2", simulator)
    space.run()
    put(space, "tmp/x", "2")
    assert_refused_until_undone(space, {name: text + "\n" for name, text in edits.items()})


def test_a_large_folder_is_watched_only_if_asked(space, monkeypatch):
    monkeypatch.setattr("calib.simulation.watch._MOST_FILES", 1)
    put(space, "data/s", "1")
    space.write(arguments=["{here}/data"])
    assert "data is too large" in space.run()
    for key in ("unwatch", "watch"):
        space.write(simulator=f'{key} = ["data"]', arguments=["{here}/data"])
        assert "too large" not in space.run()
    assert_refused_until_undone(space, {"data/s": "2"})


def test_another_working_directory_must_hold_the_same_files(space, monkeypatch):
    for name, text in {"A/s": "1", "B/s": "2", "C/s": "1"}.items():
        put(space, name, text)
    space.function("def run(a): return {'y': a * float(open('s').read())}", "runs = 2")
    for folder, status, words in (("A", 0, "to run: 2"), ("B", 2, "has changed"), ("C", 0, "to run: 1")):
        monkeypatch.chdir(space.folder / folder)
        assert words in space.run(status=status)
        space.write("runs = 3", 'function = "model.py:run"')


@pytest.mark.parametrize("as_program", [False, True])
def test_an_optional_file_that_appears_is_noticed(space, as_program):
    space.function(
        "from pathlib import Path\n"
        "def run(a):\n"
        "    if not (cache := Path(__file__).with_name('cache')).exists(): cache.write_text('1')\n"
        "    return {'y': 1 + Path(__file__).with_name('local').is_file()}\n"
        "if __name__ == '__main__': print('y', run(1)['y'], sep='\\n')",
        "runs = 2",
    )
    if as_program:
        command = json.dumps([sys.executable, "{here}/model.py", "{a}"])
        space.write("runs = 2", f'command = {command}\noutput = "stdout.log"')
    space.run()
    assert "to run: 0;" in space.run()
    put(space, "local", "")
    space.file.write_text(space.file.read_text().replace("runs = 2", "runs = 3"))
    assert "y was 1 and is now 2" in space.run(status=2)


def test_runs_share_no_file_through_a_link(space):
    put(space, "data/mine.csv", "y\n7\n")
    space.program('printf "y\\n%s\\n" $1 > data/result.csv')
    for key in ('output = "data/*.csv"', 'output = "data"', 'inputs = { "data/card" = "sim.sh" }'):
        space.write(simulator=f'links = {{ data = "data" }}\n{key}')
        assert "all runs share" in space.run(status=2)
    space.write(simulator='links = { "data/mine.csv" = "data/mine.csv" }\noutput = "*/*.csv"\nkeep = "logs"')
    space.run()
    assert space.column("y") == space.column("a")
    assert [path.name for path in (space.folder / "data").iterdir()] == ["mine.csv"]


def test_a_file_that_the_program_keeps_rewriting_can_be_left_out(space):
    put(space, "tables/cache", "")
    space.program('echo $1 > tables/cache; printf "observable,value\\ny,1\\n" > result.csv')
    space.write(simulator='links = { tables = "tables" }')
    assert "unwatch" in space.run(status=2)
    space.write(simulator='links = { tables = "tables" }\nunwatch = ["tables/cache"]')
    space.run()
    assert len(space.rows()) == 4


def test_the_table_holds_the_rounded_value_that_was_simulated(space):
    space.write(simulator='command = ["sh", "{here}/sim.sh", "{a:.2e}", "{seed}"]')
    space.run()
    assert space.column("a") == space.column("y")
    assert space.cli("regenerate", space.file, space.out / "runs.csv", 2).returncode == 0


def test_totals_are_summed_and_means_are_averaged(space):
    space.program('printf "observable,value,error\\nmean,7,2\\ncount,%s,2\\n" $((3 * $3)) > result.csv')
    design = "runs = 2\ntest_runs = 1\nevents = 40\nevents_per_batch = 10\ntest_events = 80"
    space.write(design, arguments=["{events}"])
    assert "every observable is averaged" in space.run()
    space.write(design, 'totals = ["cou*"]', arguments=["{events}"])
    assert "to run: 0;" in space.run()
    assert [space.column(name)[0] for name in ("mean", "mean_error", "count", "count_error")] == [
        7,
        1,
        120,
        4,
    ]
    assert space.column("count", "test.csv") == [120]


def test_without_file_locks_the_remedy_is_named(space, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    assert "WSL" in space.run(status=2)
