"""Co-kriging with a cheaper, biased simulator."""

from dataclasses import replace

import numpy as np
import pytest
from emulation.made_up_runs import ELSEWHERE, assert_gradients, design, error, points, rms_pull, status, table

import calib
from calib import (
    EmulatorSettings,
    InputError,
    Workers,
    fit_emulator,
    load_emulator,
    save_emulator,
    validate_emulator,
)
from calib.emulation.lookahead import Lookahead

X, DENSE, THERE = design(20), design(100, seed=1), points(ELSEWHERE)
QUICK = {"kernel": "rbf", "basis": "observables", "transform": "none"}


def coarse(x):
    a, b, c = x.T
    return np.column_stack([np.sin(6 * a) * b + np.cos(5 * c), np.sin(5 * b + 2 * c) + a])


def fine(x):
    return coarse(x) * [1.5, -0.7] + 2 * x[:, :2] + 3


def fit(cheap, truth=fine, x=X, **settings):
    settings = EmulatorSettings(**QUICK | settings)
    return fit_emulator(table(x, truth(x)), settings, cheap_runs=cheap, workers=Workers(1))


@pytest.fixture(scope="module")
def both():
    return fit(table(DENSE, coarse(DENSE)))


@pytest.fixture(scope="module")
def alone():
    return fit(None)


def test_the_slopes_are_found_and_the_error_falls_as_reported(both, alone):
    (member,) = both.blend.members
    # A slope on each namesake and a matrix of slopes tie here, so rounding picks one.
    slopes = member.link.slope if member.link.spread is not None else np.diag(member.link.slope)
    assert slopes == pytest.approx(np.diag([1.5, -0.7]), abs=0.02)
    assert error(both, fine) < error(alone, fine) / 8
    assert 0.4 < rms_pull(both, fine) < 1.5
    gain = both.choice.cheap
    assert gain.nrmse_without == pytest.approx(
        [each.nrmse for each in validate_emulator(alone).by_observable.values()]
    )
    assert gain.correlation[1] == pytest.approx(np.corrcoef(fine(X)[:, 1], coarse(X)[:, 1])[0, 1], abs=0.01)
    assert "The 100 cheap runs cut" in "".join(both.notes)


def test_useless_cheap_runs_change_nothing(alone):
    useless = fit(table(DENSE, coarse(1 - DENSE[:, [1, 2, 0]])))
    assert useless.fingerprint == alone.fingerprint
    assert "not used" in "".join(useless.notes)


def test_cheap_runs_at_the_held_out_points_do_not_flatter_the_scores():
    shared = np.vstack([X + 1e-5 * np.sin(X), design(30, seed=2)])
    emulator = fit(table(shared, coarse(shared)))
    claimed = validate_emulator(emulator).scores
    found = validate_emulator(emulator, table(ELSEWHERE, fine(ELSEWHERE))).scores
    assert claimed.nrmse > 0.7 * found.nrmse
    assert found.coverage95 > 0.88


def test_the_tables_may_differ_in_box_order_and_observables_and_gradients_follow():
    def product(x):
        return np.exp(np.column_stack([coarse(x)[:, 0] + x[:, 0], x[:, 1] ** 2]))

    wide = 1.2 * DENSE - 0.1
    cheap = calib.RunTable(("x2", "x1", "x0"), ("other", "y0"), wide[:, ::-1], np.exp(coarse(wide))[:, ::-1])
    emulator = fit(cheap, product, transform="log")
    assert error(emulator, product) < 0.1
    assert "no column for y1" in "".join(emulator.notes)
    assert_gradients(emulator, 1e-4, rel=1e-3, abs=1e-3)
    for name in ("y0", "y1"):
        assert emulator.select([name]).predict(THERE)[name] == pytest.approx(emulator.predict(THERE)[name])


def test_the_cheap_simulator_may_ignore_a_parameter():
    def plane(x):
        return coarse(x * [1, 1, 0]) + x[:, 2:]

    flat = DENSE * [1, 1, 0]
    assert error(fit(table(flat, coarse(flat)), plane), plane) < 0.02


def test_where_the_cheap_runs_do_not_reach_the_error_says_so():
    half = DENSE * [0.5, 1, 1]
    emulator, beyond = fit(table(half, coarse(half))), ELSEWHERE[ELSEWHERE[:, 0] > 0.6]
    assert rms_pull(emulator, fine, beyond) < 2


def test_it_is_stored_and_refits_leave_out_cheap_runs_too(both, tmp_path):
    save_emulator(both, tmp_path / "fitted.nc")
    loaded = load_emulator(tmp_path / "fitted.nc")
    assert (loaded.fingerprint, loaded.choice) == (both.fingerprint, both.choice)
    assert loaded.predict(THERE).sd == pytest.approx(both.predict(THERE).sd, rel=1e-5)
    for other in (
        loaded.refit(loaded.runs.take(np.arange(16))),
        loaded.fit_afresh(loaded.runs.take(np.arange(16))),
    ):
        assert len(other.cheap.runs) == 80
        assert error(other, fine) < 0.15
    assert len(loaded.refit(table(DENSE[:9], fine(DENSE[:9]))).cheap.runs) == 100


def test_expensive_runs_are_not_promised_to_remove_the_cheap_emulators_error(both, alone):
    with_cheap, without = (
        Lookahead.of(each, ["y0"]).left_by_runs(THERE, points(design(200, seed=3))).mean()
        for each in (both, alone)
    )
    assert without < 0.1 < with_cheap


def test_a_broken_cheap_run_is_named():
    values = coarse(DENSE)
    values[7] = -999
    emulator = fit(table(DENSE, values))
    check = status(validate_emulator(emulator), "suspect_runs")
    assert (check.status, "cheap runs contradict" in check.message, "run 8" in check.message) == (
        "warn",
        True,
        True,
    )
    assert error(emulator, fine) < 0.1


def test_a_table_of_other_parameters_is_refused():
    with pytest.raises(InputError, match="differ in the parameters x2, z"):
        fit(replace(table(DENSE, coarse(DENSE)), parameters=("x0", "x1", "z")))


def test_a_study_file_names_the_cheap_runs(both, tmp_path):
    for name, x, simulator in (("runs", X, fine), ("coarse", DENSE, coarse)):
        values = np.hstack([x, simulator(x)])
        np.savetxt(tmp_path / f"{name}.csv", values, delimiter=",", header="x0,x1,x2,y0,y1", comments="")
    emulator = "\n".join(f'{key} = "{value}"' for key, value in QUICK.items())
    (tmp_path / "study.toml").write_text(
        "[parameters]\nx0 = {}\nx1 = {}\nx2 = {}\n"
        f'[model]\nruns = "runs.csv"\ncheap_runs = "coarse.csv"\n[emulator]\n{emulator}\n'
    )
    study = calib.load_study(tmp_path / "study.toml", with_data=False)
    assert study.emulate(jobs=1)[0].fingerprint == both.fingerprint
    text = (tmp_path / "coarse.csv").read_text()
    (tmp_path / "coarse.csv").write_text(text.replace("x1", "theirs"))
    renamed = (
        (tmp_path / "study.toml")
        .read_text()
        .replace("[emulator]", 'cheap_parameters.theirs = "x1"\n[emulator]')
    )
    (tmp_path / "renamed.toml").write_text(renamed)
    assert (
        calib.load_study(tmp_path / "renamed.toml", with_data=False).emulate(jobs=1)[0].fingerprint
        == both.fingerprint
    )
    (tmp_path / "coarse.csv").write_text("x0,x1,y0\n1,2,3\n")
    with pytest.raises(InputError, match="x2"):
        study.emulate(jobs=1)


def test_observables_without_a_namesake_draw_on_the_others():
    def mixture(x):
        return coarse(x) @ [[1, 0.5], [-2, 1]] + x[:, :2]

    emulator = fit(replace(table(DENSE, coarse(DENSE)), observables=("p", "q")), mixture)
    assert emulator.blend.members[0].link.slope == pytest.approx(np.array([[1, 0.5], [-2, 1]]), abs=0.05)
    assert error(emulator, mixture) < error(fit(None, mixture), mixture) / 8
    assert 0.4 < rms_pull(emulator, mixture) < 1.5
    assert_gradients(emulator, 1e-5, rel=2e-3, abs=2e-3)
    assert emulator.select(["y1"]).predict(THERE)["y1"] == pytest.approx(emulator.predict(THERE)["y1"])


def test_the_error_of_a_poor_source_is_carried_over():
    few = DENSE[:40]
    emulator = fit(replace(table(few, coarse(few)), observables=("p", "q")), x=few[:25])
    carried = emulator.cheap.predict(THERE).sd * [1.5, 0.7]
    assert 0.5 < np.median(emulator.predict(THERE).sd / carried) < 2
    assert rms_pull(emulator, fine) < 1.4


@pytest.mark.parametrize("shift", [5, 0.6])
def test_another_range_of_a_parameter_is_mapped_and_named(shift):
    emulator = fit(table(DENSE * [2, 1, 1] + [shift, 0, 0], coarse(DENSE)))
    assert error(emulator, fine) < 0.12
    assert "Their range of x0 is another" in "".join(emulator.notes)


@pytest.mark.parametrize("change", ["shifted", "drawn anew", "jittered"])
def test_a_reused_design_does_not_flatter_the_scores(change):
    def deaf(x):
        return coarse(x[:, 1:]) + 0.01 * x[:, :1]

    shared, rng = design(45, 4, seed=2), np.random.default_rng(0)
    theirs = {
        "shifted": shared + np.array([3, 0, 0, 0]),
        "drawn anew": np.column_stack([rng.random(45), shared[:, 1:]]),
        "jittered": shared + rng.normal(0, 0.02, shared.shape),
    }[change]
    emulator = fit(table(theirs, deaf(theirs)), deaf, shared[:25])
    elsewhere = rng.random((200, 4))
    found = validate_emulator(emulator, table(elsewhere, deaf(elsewhere))).scores
    for tests in (None, table(shared[25:], deaf(shared[25:]))):
        assert validate_emulator(emulator, tests).scores.nrmse > 0.6 * found.nrmse
    assert found.coverage95 > 0.88


def test_parameters_are_renamed_or_held():
    wider = design(140, 4, seed=1)
    cheap = calib.RunTable(
        ("x0", "b", "x2", "energy"), ("y0", "y1"), wider, coarse(wider[:, :3]) * (1 + wider[:, 3:])
    )
    runs, settings = table(X, fine(X)), EmulatorSettings(**QUICK)
    emulator = fit_emulator(runs, settings, cheap_runs=cheap, cheap_parameters={"b": "x1", "energy": 0.5})
    assert emulator.blend.members[0].link.slope == pytest.approx([1.5 / 1.5, -0.7 / 1.5], rel=0.1)
    assert "energy is held at 0.5" in "".join(emulator.notes)
    for given, message in (
        ({"b": "x1", "energy": 7}, "outside the cheap runs"),
        ({"b": "x7"}, "no parameter 'x7'"),
    ):
        with pytest.raises(InputError, match=message):
            fit_emulator(runs, settings, cheap_runs=cheap, cheap_parameters=given)


def test_a_bump_of_the_cheap_simulator_alone_is_within_the_error():
    def real(x):
        return np.sin(2.5 * x[:, :1] + np.arange(4)) + np.cos(3 * x[:, 1:] + np.arange(4)) * x[:, :1]

    few, many = design(16, 2, seed=3), design(150, 2, seed=4)
    grid = np.random.default_rng(0).uniform(0.2, 0.8, (500, 2))
    gap = grid[[np.argmax(np.linalg.norm(grid[:, None] - few, axis=2).min(axis=1))]]
    bump = 0.5 * np.exp(-np.sum((many - gap) ** 2, axis=1, keepdims=True) / 0.01) * [1, -1, 1, 1]
    emulator = fit(table(many, real(many) + bump), real, few)
    trusting = replace(emulator, blend=replace(emulator.blend, plain=None))

    def distance(model):
        prediction = model.predict(points(gap))
        miss = (prediction.mean - real(gap))[0]
        return miss @ np.linalg.solve(prediction.covariance.dense()[0] + 1e-4 * np.eye(4), miss)

    assert distance(emulator) < 9.5 < 100 < distance(trusting)
    assert np.median(emulator.predict(points(grid)).sd / trusting.predict(points(grid)).sd) < 1.2
