"""One problem, one answer: changes to a study that must leave its posterior, evidence, predictions and verdict alone.

Every law runs over studies that mix a kind of model with features. `-m slow` runs each over all mixes of up to two.
"""

from functools import cache
from itertools import combinations, count

import numpy as np
import pandas as pd
import pytest
from laws.problems import BOX, FEATURES, KINDS, POINTS, SHARED, Answer, Problem
from scipy import stats
from scipy.stats import qmc

import calib

LAWS = {}
DECLARED = {"size": 0}


def law(*quick, needs=(), kinds=KINDS, excludes=()):
    """`quick` are the studies that CI runs it on, each a kind and its features."""

    def register(function):
        mixes = [mix for size in range(3) for mix in combinations(FEATURES, size)]
        wide = [
            " ".join((kind, *dict.fromkeys((*needs, *mix))))
            for kind in kinds
            for mix in mixes
            if not {*mix} & {*excludes, *needs}
        ]
        LAWS[function.__name__] = function, quick, wide
        return function

    return register


@law("function shared limit", "function misfit", "function student shared")
def rows_in_another_order(problem, solve):
    return solve(problem).differences(solve(problem.but(rows=problem.rows.sample(frac=1, random_state=1))))


@law("emulator shared", "emulator featured", "function misfit")
def columns_runs_and_files_in_another_order(problem, solve):
    other = problem.but(
        backwards=True, design=problem.design[::-1], rows=problem.rows.assign(file=problem.rows.index % 3)
    )
    return solve(problem).differences(solve(other))


@law("function misfit")
def experiments_in_another_order(problem, solve):
    split = problem.but(rows=problem.rows.assign(experiment=problem.rows.group))
    return solve(split).differences(solve(split.but(backwards=True)))


@law("function constraint misfit")
def other_names(problem, solve):
    rows = problem.rows.assign(
        observable=[f"z{99 - row}_{name}" for row, name in enumerate(problem.rows.observable)],
        group=problem.rows.group.map({"soft": "b", "hard": "c"}),
    )
    return solve(problem).differences(solve(problem.but(rows=rows, names={"A": "yield0", "k": "decay"})))


@law("function constraint misfit", "function shared limit", "emulator shared", "emulator featured")
def other_units(problem, solve):
    return solve(problem).differences(solve(problem.but(unit_of_A=1e-4, unit_of_y=1e5)))


@law("function shared limit", "function shared misfit", needs=["shared"])
def a_percentage_written_out(problem, solve):
    written = problem.but(rows=problem.rows.assign(error_norm=SHARED * problem.rows.value))
    return solve(problem).differences(solve(written))


@law("function shared", "function shared student", needs=["shared"], kinds=KINDS[:2], excludes=["misfit"])
def a_shared_error_as_a_nuisance_parameter(problem, solve):
    """The factor does not scale the held-out points, so they may warn where it is far from one."""
    nuisance = problem.but(
        rows=problem.rows.drop(columns="error_norm"),
        priors={"norm": {"prior": "normal", "mean": 1, "sd": SHARED}},
    )
    return solve(problem).differences(solve(nuisance), evidence=0.4, verdict=1)


@law("function limit", "function shared", "emulator", excludes=["misfit"])
def one_experiment_split_in_two(problem, solve):
    whole = problem.but(discrepancy=DECLARED)
    return solve(whole).differences(solve(whole.but(rows=whole.rows.assign(experiment=whole.rows.group))))


@law("function", "emulator", excludes=["misfit", "shared", "student"])
def a_measurement_as_normal_samples(problem, solve):
    """A density that is fitted to samples has their range, so its evidence is known less well."""
    whole = problem.but(discrepancy=DECLARED)
    row = whole.rows.iloc[1]
    samples = pd.DataFrame({row.observable: _normal_samples(row.value, row.error_stat)})
    outside = whole.but(
        rows=whole.rows.drop(index=1),
        unused={row.observable: float(row.x)},
        files={"theirs.csv": samples},
        tables={"external": {"theirs": {"file": "theirs.csv"}}},
    )
    return solve(whole).differences(solve(outside))


@law("function", excludes=["misfit", "shared", "student"])
def their_prior_divided_out(problem, solve):
    """The measurement as the posterior of authors whose prior was twice as wide as its error, and off by that error."""
    whole = problem.but(discrepancy=DECLARED)
    row = whole.rows.iloc[1]
    prior = {"prior": "normal", "mean": float(row.value + row.error_stat), "sd": float(2 * row.error_stat)}
    samples = _normal_samples(row.value + row.error_stat / 5, row.error_stat * 0.8**0.5)
    outside = whole.but(
        rows=whole.rows.drop(index=1),
        unused={row.observable: float(row.x)},
        files={"theirs.csv": pd.DataFrame({row.observable: samples})},
        tables={"external": {"theirs": {"file": "theirs.csv", "their_prior": {row.observable: prior}}}},
    )
    return solve(whole).differences(solve(outside))


@law("function")
def samples_in_two_files_with_burn_in_and_log_weights(problem, solve):
    mean, sd = problem.truth["A"] + 3, 6
    plain = problem.but(
        files={"theirs.csv": pd.DataFrame({"A": _normal_samples(mean, sd)})},
        tables={"external": {"theirs": {"file": "theirs.csv"}}},
    )
    wide = _normal_samples(mean, 1.5 * sd).reshape(2, -1)
    chains = np.hstack([np.tile(np.linspace(mean + 20 * sd, mean, 500), (2, 1)), wide])
    logs = stats.norm.logpdf(chains, mean, sd) - stats.norm.logpdf(chains, mean, 1.5 * sd)
    published = problem.but(
        files={f"chain_{n}.csv": pd.DataFrame({"A": chains[n], "log_w": logs[n]}) for n in range(2)},
        tables={"external": {"theirs": {"file": "chain_*.csv", "skip": 0.2, "log_weights": "log_w"}}},
    )
    return solve(plain).differences(solve(published))


@law("function shared")
def a_normal_prior_as_its_samples(problem, solve):
    low, high = BOX["A"]
    mean, sd = problem.truth["A"] + 3, 6
    formula = problem.but(priors={"A": {"prior": "normal", "mean": mean, "sd": sd, "low": low, "high": high}})
    sampled = problem.but(
        priors={"A": {"prior": "samples", "file": "prior.csv", "low": low, "high": high}},
        files={"prior.csv": pd.DataFrame({"A": _normal_samples(mean, sd)})},
    )
    return solve(formula).differences(solve(sampled))


@law("function shared limit", "function misfit", kinds=["function"])
def a_function_as_a_solver(problem, solve):
    return solve(problem).differences(solve(problem.but(kind="solver")))


@law("function constraint misfit", kinds=["function"])
def a_function_emulated(problem, solve):
    return solve(problem).differences(solve(problem.but(kind="emulated")))


@law("function constraint misfit", kinds=["function"])
def a_function_as_a_dense_table(problem, solve):
    points = qmc.scale(qmc.Sobol(2, rng=0).random(64), *np.transpose(list(BOX.values())))
    table = problem.but(kind="emulator", design=pd.DataFrame(points, columns=list(BOX)).assign(wobble=1))
    return solve(problem).differences(solve(table))


@law("function misfit", "function shared limit")
def satisfied_limits_added(problem, solve):
    other = problem
    for index in range(POINTS):
        other = other.with_row(
            observable=f"far_{index}", value=900.0, error_stat=9.0, limit="upper", x=index / 7
        )
    return solve(problem).differences(solve(other))


@law("function misfit", "function shared limit")
def a_point_with_a_huge_error_added(problem, solve):
    other = problem.with_row(observable="vague", value=30.0, error_stat=1e6, x=9.0)
    own = (
        stats.t.logpdf(0, 4, scale=1e6) if "student" in problem.features else stats.norm.logpdf(0, scale=1e6)
    )
    return solve(problem).differences(solve(other), offset=own)


@law("function misfit", "emulator shared", "emulator featured")
def an_unused_observable_added(problem, solve):
    return solve(problem).differences(solve(problem.but(unused={"spare": 0.7})))


@law("function misfit", "function shared")
def the_data_moved_by_a_tenth_of_their_errors(problem, solve):
    """Moving every point may move a mean by a few tenths of its sd, and the evidence by a tenth of each pull."""
    steps = 0.1 * problem.rows.error_stat * np.random.default_rng(0).choice([-1, 1], POINTS)
    moved = problem.but(rows=problem.rows.assign(value=problem.rows.value + steps))
    return solve(problem).differences(solve(moved), shift=0.5, width=0.25, evidence=2, verdict=1)


@law("function shared limit", "function student limit")
def python_for_the_study_file(problem, solve):
    summary = problem.scripted(solve.folder()).run(jobs=1).summary()
    return solve(problem).differences(Answer.of(problem, summary))


@law("function shared misfit")
def stored_and_redrawn(problem, solve):
    path = problem.write(solve.folder())
    calib.load_study(path).run(path.with_name("out"), jobs=1)
    redrawn = calib.redraw(calib.load_study(path), path.with_name("out"), jobs=1)
    summaries = redrawn.summary(), calib.load_result(path.with_name("out")).summary()
    exactly = {"shift": 1e-6, "width": 1e-6, "evidence": 1e-6}
    return [
        found
        for each in summaries
        for found in solve(problem).differences(Answer.of(problem, each), **exactly)
    ]


@law("emulator shared")
def another_number_of_workers(problem, solve):
    summary = calib.load_study(problem.write(solve.folder())).run(jobs=2).summary()
    return solve(problem).differences(Answer.of(problem, summary), shift=1e-6, width=1e-6, evidence=1e-6)


def _normal_samples(mean, sd):
    return np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(4000) + 0.5) / 4000, mean, sd))


@cache
def _problem(study, seed):
    kind, *features = study.split()
    return Problem.make(kind, features, seed)


class Solver:
    """Runs each problem once, however many laws ask for it."""

    def __init__(self, root):
        self.root, self.numbers, self.answers = root, count(), {}

    def folder(self):
        return self.root / str(next(self.numbers))

    def __call__(self, problem):
        if problem not in self.answers:
            result = calib.load_study(problem.write(self.folder())).run(jobs=1)
            self.answers[problem] = Answer.of(problem, result.summary())
        return self.answers[problem]


@pytest.fixture(scope="session")
def solve(tmp_path_factory):
    return Solver(tmp_path_factory.mktemp("laws"))


def _cases():
    for name, (function, quick, wide) in LAWS.items():
        for study, seed in [*((study, 0) for study in quick), *zip(wide, count(1))]:
            marks = [pytest.mark.slow] if seed else []
            yield pytest.param(
                function, study, seed, marks=marks, id=f"{name}-{study.replace(' ', '+')}-{seed}"
            )


@pytest.mark.parametrize(("check", "study", "seed"), list(_cases()))
def test_law(check, study, seed, solve):
    assert not check(_problem(study, seed), solve)


def test_a_real_change_breaks_each_part_of_a_law(solve):
    problem = _problem("function", 0)
    wrong = problem.rows.assign(value=problem.rows.value * np.where(problem.rows.group == "soft", 1.3, 1))
    found = " ".join(solve(problem).differences(solve(problem.but(rows=wrong, discrepancy=DECLARED))))
    assert all(part in found for part in ("A is", "held_soft is", "ln Z", "verdicts"))
