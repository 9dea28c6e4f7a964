import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

GOOD = 'printf "observable,value,error\\ny,%s,0.5\\ns,%s,0\\n" "$1" "$2" > result.csv\n'
# Writes its output in two pieces, so that a kill can leave half of it.
SLOW = """printf "observable,value,error\\ny,%s,0.5\\ns,1" "$1" > result.csv
sleep 0.01
[ $(($2 % 16)) = 0 ] && exit 3
printf "%s,0\\n" "$2" >> result.csv
"""


def heed_ctrl_c():
    """A shell's background jobs ignore SIGINT, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def started(space, jobs):
    command = [sys.executable, "-m", "calib", "simulate", space.file, "--out", space.out, "--jobs", str(jobs)]
    with (
        (space.folder / "stderr").open("w") as stderr,
        subprocess.Popen(command, stderr=stderr, start_new_session=True, preexec_fn=heed_ctrl_c) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.long
def test_a_campaign_killed_at_random_gives_the_undisturbed_tables(space):
    space.program(SLOW)
    space.write("runs = 50\ntest_runs = 10")
    space.run(out=space.folder / "undisturbed")
    expected = space.tables(space.folder / "undisturbed")
    assert set(expected) == {"runs.csv", "test.csv", "failures.csv"}
    (space.folder / "calls.log").unlink()

    rng, kills, status = random.Random(1), 0, None
    while status != 0:
        finished = {file: file.stat().st_mtime_ns for file in space.out.glob("*/records/[!.]*")}
        target = len(space.calls()) + rng.randint(4, 16)
        with started(space, jobs=1 + kills % 2) as process:
            space.wait_for(lambda: process.poll() is not None or len(space.calls()) >= target)  # noqa: B023
            time.sleep(rng.uniform(0, 0.03))
        status = process.returncode
        assert status in (0, -signal.SIGKILL), (space.folder / "stderr").read_text()
        assert all(file.stat().st_mtime_ns == written for file, written in finished.items())
        kills += status != 0

    assert kills >= 3
    assert space.tables() == expected
    successes = [seed for seed in space.calls() if int(seed) % 16]
    assert len(successes) - len(set(successes)) <= (1.5 + 1) * kills  # with each start's repeat


@pytest.mark.parametrize(
    ("simulator", "jobs", "stop"),
    [("program", 2, signal.SIGKILL), ("function", 2, signal.SIGINT), ("function", 1, signal.SIGTERM)],
)
@pytest.mark.long
def test_nothing_outlives_a_stopped_campaign_and_a_second_copy_is_refused(space, simulator, jobs, stop):
    grid = {"design": 'kind = "grid"', "parameters": "a = { values = [1, 2, 3] }"}
    space.program("sleep 60 & wait\n")
    space.write(**grid)
    if simulator == "function":
        script = space.folder / "sim.sh"
        space.function(f"import os\ndef run(a): os.system('sh {script} 1 1')", **grid)
    with started(space, jobs) as process:
        space.wait_for(lambda: len(space.calls()) == jobs)
        if stop == signal.SIGKILL:
            assert "already running" in space.run(status=2)
        family = psutil.Process(process.pid).children(recursive=True)
        # Ctrl-C reaches the terminal's whole process group.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        process.wait(30)
    assert len(family) >= 2 * jobs
    space.wait_for(lambda: not any(space.alive(each.pid) for each in family), 10)
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert (space.folder / "stderr").read_text().splitlines()[1:] == [
            "Interrupted. Finished runs are kept, and the same command resumes."
        ]


@pytest.mark.parametrize("writes", range(8))
def test_a_full_disk_loses_nothing(space, monkeypatch, writes):
    space.write("runs = 3\ntest_runs = 1")
    space.run(out=space.folder / "undisturbed")
    room = iter(range(writes))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        assert "No space left on device. Make room" in space.run(status=2)
    repeated = "Repeating" in space.run()
    assert space.tables() == space.tables(space.folder / "undisturbed")
    assert len(space.calls()) == 2 * 4 + repeated


def test_a_damaged_record_is_made_again_from_the_kept_output(space):
    space.run()
    expected = space.tables()
    record = next(space.out.glob("*/records/*"))
    record.write_bytes(record.read_bytes()[:100])
    space.run()
    assert space.tables() == expected
    assert len(space.calls()) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"parameters": "a = { low = 0, high = 2 }"}, "parameters.a.high was 1.0 and is now 2.0"),
        ({"design": 'kind = "sobol"\nruns = 4'}, "design.kind"),
        ({"arguments": ["fast"]}, "simulator.command"),
    ],
)
def test_a_changed_campaign_is_never_mixed_with_old_results(space, change, message):
    space.run()
    before = space.tables()
    space.write(**change)
    assert message in space.run(status=2)
    assert space.tables() == before


def test_harmless_changes_and_a_move_keep_the_results(space, tmp_path_factory):
    space.run()
    space.write(simulator="retries = 3\ntimeout = 50", parameters='a = { high = 1.0, low = 0, unit = "fm" }')
    moved = shutil.copytree(space.folder, tmp_path_factory.mktemp("moved") / "here")
    assert "to run: 0;" in space.cli("simulate", moved / "campaign.toml", "--out", moved / "out").stderr


def test_an_edited_program_is_noticed_until_the_user_vouches_for_it(space):
    space.run()
    space.program(f"# faster\n{GOOD}")
    assert "sim.sh has changed" in space.run(status=2)
    space.run("--accept-edits")
    space.run()
    assert len(space.calls()) == 4


def test_an_edit_during_the_campaign_stops_it(space):
    space.program(f'{GOOD}echo "# edited" >> "$0"\n')
    assert "sim.sh changed while the campaign was running" in space.run(status=2)
    assert len(space.calls()) == 1


def test_a_data_file_is_watched_but_a_log_may_grow(space):
    (space.folder / "masses.dat").write_text("0.938\n")
    (space.folder / "calls.log").write_text("seeds\n")
    space.write(arguments=["--masses={here}/masses.dat", "{here}/calls.log"])
    space.run()
    assert "calls.log has grown" in space.run()
    (space.folder / "masses.dat").write_text("0.939\n")
    assert "masses.dat has changed" in space.run(status=2)


def test_brackets_in_the_name_of_the_campaigns_folder_are_no_pattern(space):
    space.write(simulator='watch = ["*.dat"]')
    folder = space.folder / "scan [v2]"
    folder.mkdir()
    for name in "campaign.toml", "sim.sh":
        shutil.copy(space.folder / name, folder)
    space.file = folder / "campaign.toml"
    (folder / "masses.dat").write_text("0.938\n")
    space.run()
    (folder / "masses.dat").write_text("0.939\n")
    assert "masses.dat has changed" in space.run(status=2)


def test_a_campaign_without_results_can_be_corrected_in_place(space):
    space.program("exit 1\n")
    space.run(status=2)
    space.program()
    space.write(parameters="a = { low = 5, high = 6 }")
    space.run()
    assert min(space.column("y")) > 5


def test_added_points_keep_their_numbers_when_the_first_start_gave_nothing(space):
    (space.folder / "more.csv").write_text("a\n0.5\n")
    space.run("--add", space.folder / "more.csv", out=space.folder / "undisturbed")
    space.run("--add", space.folder / "more.csv", "--tables-only", status=2)
    space.run()
    assert space.tables() == space.tables(space.folder / "undisturbed")


@pytest.mark.parametrize(
    ("slip", "message"),
    [('output = "reslt.csv"', "reslt.csv is missing"), ('observables = ["Y"]', "mean 'y'")],
)
def test_a_slip_in_how_outputs_are_read_repeats_no_run(space, slip, message):
    space.run()
    expected = space.tables()
    space.write(simulator=slip)
    assert message in space.run(status=2)
    space.write()
    space.run()
    assert space.tables() == expected
    assert len(space.calls()) == 4


def test_a_users_own_table_is_never_overwritten(space):
    theirs = space.folder / "runs.csv"
    theirs.write_text("a,y\n1,2\n")
    assert "was not written by this campaign" in space.run(out=space.folder, status=2)
    assert theirs.read_text() == "a,y\n1,2\n"
    assert not space.calls()

    theirs.rename(space.folder / "test.csv")
    for _ in range(2):
        space.run(out=space.folder)
    assert (space.folder / "test.csv").read_text() == "a,y\n1,2\n"
    theirs.write_text(theirs.read_text() + "# checked\n")
    assert "edited" in space.run(out=space.folder, status=2)


def test_tables_can_be_made_from_an_unfinished_campaign(space):
    space.run()
    space.write("runs = 6")
    assert "lack 2 runs" in space.run("--tables-only")
    assert len(space.rows()) == len(space.calls()) == 4


def test_a_folder_of_format_1_opens_and_gives_the_same_tables(space):
    """This also pins the seeds and the test points, which shipped tables depend on."""
    stored = shutil.copytree(Path(__file__).with_name("format-1"), space.folder / "stored")
    expected = space.tables(stored)
    (stored / "runs.csv").unlink()
    assert "to run: 0;" in space.cli("simulate", stored / "campaign.toml", "--out", stored).stderr
    assert space.tables(stored) == expected
    space.cli("simulate", stored / "campaign.toml", "--out", space.out, "--jobs", 1)
    assert space.tables() == expected


def test_a_folder_from_a_newer_release_is_left_alone(space):
    space.run()
    state = space.out / "campaign-state/state.json"
    state.write_text(json.dumps({"format": 2}))
    assert "newer release" in space.run(status=2)
    state.write_text("{")
    assert "damaged" in space.run(status=2)
