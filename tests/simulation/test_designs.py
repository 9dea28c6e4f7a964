import numpy as np
import pytest
from scipy import stats

from calib.simulation import designs
from calib.simulation.seeds import MOST_BATCHES, MOST_RUNS, batch_seed, run_seed
from calib.simulation.spec import Range

CUBE = {name: Range(low=0, high=1) for name in "abc"}


def matrix(points):
    return np.array([[point[name] for name in "abc"] for point in points])


def test_a_latin_hypercube_fills_every_slice_and_beats_plain_ones():
    design = matrix(designs.latin_hypercube(CUBE, 30, seed=1))
    assert (np.arange(30) == np.sort(np.floor(design * 30), axis=0).T).all()
    plain = [stats.qmc.discrepancy(stats.qmc.LatinHypercube(3, rng=seed).random(30)) for seed in range(20)]
    assert stats.qmc.discrepancy(design) < min(plain)


def test_a_doubled_latin_hypercube_is_one_too():
    ranges = CUBE | {"c": Range(low=1, high=100, log=True)}
    first = designs.latin_hypercube(ranges, 20, seed=1)
    design = matrix(first + designs.latin_hypercube(ranges, 40, seed=1, existing=first))
    design[:, 2] = np.log10(design[:, 2]) / 2
    assert (np.arange(40) == np.sort(np.floor(design * 40), axis=0).T).all()


def test_listed_values_are_used_equally_often():
    points = designs.latin_hypercube(CUBE | {"c": Range(values=[1, 2, 5])}, 12, seed=1)
    assert sorted(point["c"] for point in points) == [1] * 4 + [2] * 4 + [5] * 4


def test_sobol_continues_its_sequence():
    first = designs.sobol(CUBE, 5, seed=3)
    whole = first + designs.sobol(CUBE, 16, seed=3, existing=first)
    assert whole == designs.sobol(CUBE, 16, seed=3)
    assert len({tuple(cell) for cell in np.floor(matrix(whole)[:, :2] * 4)}) == 16


def test_test_points_are_uniform_and_keep_their_start():
    points = designs.random_points(CUBE, 500, seed=1)
    assert points[:7] == designs.random_points(CUBE, 7, seed=1)
    assert stats.kstest(matrix(points).ravel(), "uniform").pvalue > 0.01


def test_no_two_batches_share_a_seed():
    runs = [run_seed(7, run, test=test) for run in [*range(1, 3000), MOST_RUNS] for test in (False, True)]
    seeds = [batch_seed(seed, batch) for seed in runs for batch in (0, 1, 2, MOST_BATCHES - 1)]
    assert len(set(seeds)) == len(seeds)
    assert 1 <= min(seeds) < max(seeds) < 2**31


def test_a_grid_has_every_combination_and_test_points_between(space):
    parameters = "a = { values = [1, 2] }\nb = { values = [0.5, 1.5, 2.5] }\nc = { value = 3 }"
    space.write('kind = "grid"\ntest_runs = 3', parameters=parameters, arguments=["{b}"])
    space.run()
    found = [(row["a"], row["b"], row["c"]) for row in space.rows()]
    assert found == [(a, b, "3") for a in ("1", "2") for b in ("0.5", "1.5", "2.5")]
    assert all(1 < a < 2 for a in space.column("a", "test.csv"))


def test_a_users_table_is_run_in_order_with_its_replicates(space):
    (space.folder / "points.csv").write_text("id;a\r\nx;0,25\r\ny;0,75\r\nz;0,25\r\n")
    space.write('kind = "table"\nfile = "points.csv"\ntest_runs = 2', parameters="a = {}")
    space.run()
    assert space.column("y") == [0.25, 0.75, 0.25]
    assert len(set(space.column("seed"))) == 3
    assert all(0.25 <= a <= 0.75 for a in space.column("a", "test.csv"))


@pytest.mark.parametrize(
    ("before", "after", "parameters"),
    [
        ("runs = 3\ntest_runs = 1", "runs = 5\ntest_runs = 2", ["a = { low = 0, high = 1 }"] * 2),
        ('kind = "sobol"\nruns = 3', 'kind = "sobol"\nruns = 5', ["a = { low = 0, high = 1 }"] * 2),
        (
            'kind = "grid"',
            'kind = "grid"',
            ["a = { values = [1, 3, 5] }", "a = { values = [1, 2, 3, 4, 5] }"],
        ),
    ],
)
def test_a_design_grows_and_shrinks_without_redoing_a_run(space, before, after, parameters):
    space.write(before, parameters=parameters[0])
    space.run()
    first, small = space.rows(), space.tables()
    space.write(after, parameters=parameters[1])
    space.run()
    assert space.rows()[:3] == first
    assert len(space.rows()) == 5
    space.write(before, parameters=parameters[0])
    assert "no longer in the design" in space.run()
    assert space.tables() == small
    assert len(space.calls()) == len(set(space.calls())) + 1  # the repeat


def test_added_points_join_once_and_for_good(space):
    space.run()
    (space.folder / "more.csv").write_text("a,score\n0.125,9\n0.5,3\n")
    for arguments in (["--add", space.folder / "more.csv"],) * 2 + ([],):
        space.run(*arguments)
        assert space.column("y")[4:] == [0.125, 0.5]
    assert len(space.calls()) == 6 + 1  # the repeat

    (space.folder / "more.csv").write_text("a\n0.3\n7\n")
    assert "line 3: a is 7.0, outside" in space.run("--add", space.folder / "more.csv", status=2)
    assert len(space.calls()) == 6 + 1
