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
    assert member.link.slope == pytest.approx([1.5, -0.7], rel=0.03)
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": ("x0", "x1", "z")}, "differ in the parameters x2"),
        ({"observables": "pq"}, "none of the"),
    ],
)
def test_a_table_of_other_names_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        fit(replace(table(DENSE, coarse(DENSE)), **change))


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
    (tmp_path / "coarse.csv").write_text("x0,x1,y0\n1,2,3\n")
    with pytest.raises(InputError, match="x2"):
        study.emulate(jobs=1)
