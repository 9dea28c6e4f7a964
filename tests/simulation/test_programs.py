import json

import pytest

from calib import InputError
from calib.simulation.simulators.placeholders import fill

GOOD = 'printf "observable,value,error\\ny,%s,0.5\\nz,1,0.5\\n" "$1" > result.csv\n'
GRID = {"design": 'kind = "grid"', "parameters": "a = { values = [1, 2, 3] }"}


def test_the_table_holds_what_the_program_wrote(space):
    space.write("runs = 5\ntest_runs = 2")
    space.run()
    assert list(space.rows()[0]) == ["run", "seed", "a", "y", "y_error", "s", "s_error"]
    for table in ("runs.csv", "test.csv"):
        assert space.column("y", table) == space.column("a", table)
        assert space.column("s", table) == space.column("seed", table)
    assert len(set(space.calls())) == 7


def test_templates_links_environment_and_stdin_reach_the_program(space):
    (space.folder / "card").write_bytes(b"\xef\xbb\xbfobservable,value\r\ncard,{a:.2e}\r\n")
    (space.folder / "big").write_text("linked,7\n")
    space.program('cat - data/table > result.csv; echo "variable,$LEVEL" >> result.csv; echo hello\n')
    keys = (
        'inputs = { in = "card" }\nstdin = "in"\nlinks = { "data/table" = "big" }\nenvironment.LEVEL = "{a}5"'
    )
    space.write(simulator=keys, **GRID)
    space.run()
    assert [space.column(name) for name in ("card", "linked", "variable")] == [
        [1, 2, 3],
        [7] * 3,
        [15, 25, 35],
    ]
    folder = space.out / "campaign-state/work/run-00002/batch-0.try-1"
    assert (folder / "in").read_bytes() == b"observable,value\ncard,2.00e+00\n"
    assert (folder / "stdout.log").read_text() == "hello\n"


def test_an_argument_stays_text(space):
    text = "two words; $(touch oops) `touch oops` > oops *"
    space.program(f'printf %s "$3" > got\n{GOOD}')
    space.write("runs = 1", arguments=[text])
    space.run()
    assert next(space.out.rglob("got")).read_text() == text
    assert not list(space.folder.rglob("oops"))


def test_only_placeholders_are_filled():
    template = '{"a": {"x": {a}}} ${HOME} ${a} {{a}} {m*:.1f} {} {key: 1}'
    assert fill(template, {"a": 2, "m*": 0.66}).text == '{"a": {"x": 2}} ${HOME} ${a} {a} 0.7 {} {key: 1}'
    with pytest.raises(InputError, match="Did you mean 'seed'"):
        fill("{sed}", {"seed": 1})
    with pytest.raises(InputError, match="Did you mean 'K0'"):
        fill("{k0:.3f}", {"K0": 1})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("echo 'no convergence' >&2; exit 7", "exit status 7: no convergence"),
        (f"{GOOD}exit 1", "exit status 1"),
        ("kill -9 $$", "signal 9"),
        ("echo 'unknown keyword'", "result.csv is missing: unknown keyword"),
        (": > result.csv", "holds no table"),
        ("echo observable,value,error > result.csv", "no rows"),
        ('printf "observable,value,error\\ny,2,0.5\\n" > result.csv', "short: it lacks z"),
        ('printf "observable,value,error\\ny,2,0.5\\nz,1" > result.csv', "line 3"),
        ('printf "observable,value,error\\ny,nan,0.5\\nz,1,1\\n" > result.csv', "y"),
        ('printf "observable,value,error\\ny,*****,0.5\\nz,1,1\\n" > result.csv', "is not a number"),
    ],
)
def test_a_failed_run_is_retried_and_listed_and_the_rest_make_a_table(space, fault, cause):
    space.program(f'if [ "$1" = 2 ]; then\n{fault}\nelse\n{GOOD}fi\n')
    space.write(simulator="retries = 2", **GRID)
    assert "warning" in space.run()
    assert space.column("a") == [1, 3]
    (failure,) = space.rows("failures.csv")
    assert failure["a"] == "2"
    assert cause in failure["cause"]
    assert space.calls().count(failure["seed"]) == 3
    assert len(list((space.out / failure["logs"]).glob("*/stderr.log"))) == 3


def test_a_passing_fault_is_mended_by_the_same_command(space):
    space.program(f'[ "$1" = 2 ] && [ ! -e "$(dirname "$0")/mended" ] && exit 1\n{GOOD}')
    space.write(**GRID)
    space.run()
    space.run("--tables-only")
    assert space.column("a", "failures.csv") == [2]
    (space.folder / "mended").touch()
    space.run()
    assert space.column("a") == [1, 2, 3]
    assert len(space.calls()) == 3 + 1 + 1  # with the second try, and the repeat
    assert not (space.out / "failures.csv").exists()


def test_listed_observables_are_required_even_if_every_run_lacks_one(space):
    space.write(simulator='observables = ["y", "w"]')
    assert "lacks w" in space.run(status=2)
    assert not (space.out / "runs.csv").exists()
    space.write(simulator='observables = ["y"]')
    space.run()
    assert list(space.rows()[0]) == ["run", "seed", "a", "y", "y_error"]
    assert len(space.calls()) == 4


def test_a_time_limit_ends_the_program_and_its_children(space):
    space.program('sleep 60 & echo $! > "$(dirname "$0")/child"; wait\n')
    space.write("runs = 1", "timeout = 0.5")
    assert "time limit of 0.5 s" in space.run(status=2)
    space.wait_for(lambda: not space.alive((space.folder / "child").read_text()), 10)


def test_a_misnamed_output_is_read_once_the_name_is_right(space):
    space.write(simulator='output = "results.csv"')
    assert "no run succeeded" in space.run(status=2)
    space.write(simulator='output = "res*.csv"\nkeep = "logs"')
    space.run()
    assert space.column("y") == space.column("a")
    assert len(space.calls()) == 4
    assert not list(space.out.rglob("result.csv"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"design": "run = 4"}, "Did you mean 'runs'"),
        ({"design": 'kind = "grid"'}, "needs the values of 'a'"),
        ({"design": "runs = 2\nevents = 10"}, "not given events"),
        ({"design": "runs = 2\nevents = 10\nevents_per_batch = 4", "arguments": ["{events}"]}, "such as 12"),
        ({"parameters": "a = { low = 1, high = 0 }"}, "low must be less"),
        ({"parameters": "seed = { low = 0, high = 1 }"}, "reserved"),
        ({"simulator": "timout = 3"}, "Did you mean 'timeout'"),
        ({"simulator": "events = 3"}, "belongs under [design]"),
        ({"simulator": 'command = "sh sim.sh {a}"'}, "write a list"),
        ({"simulator": 'command = ["no-such-program", "{a}"]'}, "no program"),
        ({"simulator": f"command = {json.dumps(['sh', 'sim.sh', '{a}'])}"}, "{here}/sim.sh"),
        ({"simulator": 'output = "../result.csv"'}, "inside the run's own folder"),
        ({"simulator": 'inputs = { card = "absent" }'}, "no file absent"),
        ({"simulator": 'kind = "qdm"'}, "Did you mean 'qmd'"),
        ({"arguments": ["{A}"]}, "simulator.command: there is no value for {A}"),
    ],
)
def test_a_bad_campaign_file_is_refused_before_anything_runs(space, change, message):
    space.write(**change)
    error = space.run(status=2)
    assert message in error
    assert "campaign.toml" in error
    assert not space.calls()


def test_a_format_that_a_test_point_cannot_take_is_refused_before_anything_runs(space):
    grid = GRID | {"design": 'kind = "grid"\ntest_runs = 2'}
    space.write(arguments=["{a:d}"], **grid)
    assert "{a:d} cannot be filled in" in space.run(status=2)
    assert not space.calls()
    space.write(arguments=["{a:d}"], **GRID)
    space.run()
    assert space.column("y") == [1, 2, 3]
