"""Tables on which a plain Gaussian process goes wrong, mostly without a word."""

import numpy as np
import pytest
from emulation.made_up_runs import (
    ELSEWHERE,
    GRID,
    design,
    error,
    fit,
    points,
    rms_pull,
    smooth,
    status,
    table,
)

from calib import EmulatorSettings, InputError, fit_emulator, validate_emulator
from calib.checks.emulator.validation import failed_runs, share_near_failures
from calib.emulation.design import Design
from calib.emulation.fit import require_fittable
from calib.emulation.table import examine

X = design()
CHEAP = {"kernel": "matern52", "transform": "none", "basis": "observables"}


def noise(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def test_the_units_of_parameters_and_observables_do_not_matter():
    units, sizes = np.array([1e-6, 1, 1e6]), np.array([1e6, 1, 1e-6])
    emulator = fit(X * units, smooth(X) * sizes)
    assert error(emulator, lambda x: smooth(x / units) * sizes, ELSEWHERE * units) < 0.005


def test_a_linear_model_over_a_wide_box_is_emulated_almost_exactly():
    slopes = noise((3, 33)) * np.logspace(-2, 3, 33)
    emulator = fit(X, X @ slopes)
    assert error(emulator, lambda x: x @ slopes) < 1e-6
    assert np.max(emulator.predict(points(ELSEWHERE)).sd / (X @ slopes).std(axis=0)) < 1e-4


def test_quick_variation_is_not_taken_for_noise():
    def wave(x):
        return np.sin(25 * x[:, :1]) + x[:, 1:2]

    assert error(fit(X[:, :2], wave(X)), wave, ELSEWHERE[:, :2]) < 0.05


@pytest.mark.parametrize("value", [0.1, 1e-6, 0.0])
def test_a_constant_observable_is_carried_as_a_constant(value):
    emulator = fit(
        X,
        np.column_stack([smooth(X), value * (X[:, 0] + 1) / (X[:, 0] + 1) / 3 * 3]),
        kernel="rbf",
        transform="none",
    )
    prediction = emulator.predict(points(ELSEWHERE))
    assert prediction["y3"] == pytest.approx(value, rel=1e-14, abs=0)
    assert not prediction.sd[:, 3].any()
    assert not emulator.run_noise(points(ELSEWHERE))[:, 3].any()
    assert "y3" in "".join(emulator.table.notes)
    assert {check.status for check in validate_emulator(emulator).checks} == {"pass"}
    alone = emulator.select(["y3"])
    assert alone.predict_with_pullback(points(X))[0]["y3"] == pytest.approx(value)
    assert {check.status for check in validate_emulator(alone).checks} == {"pass"}


def test_a_constant_parameter_is_named_and_allowed_only_at_its_value():
    emulator = fit(np.column_stack([X, np.full(40, 0.1)]), smooth(X))
    assert emulator.constant_parameters == {"x3": 0.1}
    assert error(emulator) < 0.005
    assert np.array_equal(emulator.predict(points(X) | {"x3": 0.1}).mean, emulator.predict(points(X)).mean)
    with pytest.raises(InputError, match=r"x3 is 0\.1 in every run"):
        emulator.predict(points(X) | {"x3": 0.2})


def test_replicates_give_the_noise_and_share_a_fold():
    x = np.repeat(X, 2, axis=0)
    emulator = fit(x, smooth(x) + 0.05 * noise((80, 3)), **CHEAP)
    assert emulator.table.replicates == tuple((row, row + 1) for row in range(0, 80, 2))
    assert "Replicates" in "".join(emulator.table.notes)
    assert np.array_equal(emulator.folds[::2], emulator.folds[1::2])
    assert emulator.run_noise(points(ELSEWHERE)) == pytest.approx(0.05, rel=0.3)
    assert error(emulator) < 0.1


def test_replicates_overrule_errors_that_are_too_small():
    x = np.repeat(X, 2, axis=0)
    emulator = fit(x, smooth(x) + 0.05 * noise((80, 3)), np.full((80, 3), 0.005), **CHEAP)
    assert emulator.run_noise(points(ELSEWHERE)) == pytest.approx(0.05, rel=0.3)


def test_near_copies_do_not_flatter_cross_validation():
    x = np.repeat(X, 3, axis=0)
    unpredictable = np.repeat(noise((40, 2)), 3, axis=0) + 1e-3 * noise((120, 2))
    validation = validate_emulator(fit(x, unpredictable, **CHEAP))
    assert validation.scores.nrmse > 0.9
    assert status(validation, "emulator_skill").status == "fail"


def test_failed_runs_and_missing_cells_are_listed_and_the_rest_is_used():
    y = smooth(X)
    y[4], y[7, 1], y[9, 0] = np.nan, np.nan, np.inf
    emulator = fit(X, y)
    assert (emulator.table.failed.tolist(), emulator.table.incomplete.tolist()) == ([4], [7, 9])
    assert all(name in "".join(emulator.table.notes) for name in ("run 5", "run 8 (y1)", "run 10 (y0)"))
    assert error(emulator) < 0.005
    assert np.isnan(validate_emulator(emulator).pulls).sum() == 5


@pytest.mark.parametrize("basis", ["components", "observables"])
def test_a_table_in_which_every_run_lacks_a_cell_is_emulated(basis):
    x = design(60)
    y = smooth(x)
    y[np.arange(60), np.arange(60) % 3] = np.nan
    emulator = fit(x, y, basis=basis, kernel="rbf", transform="none")
    assert error(emulator) < 0.05
    assert rms_pull(emulator) < 2.5


def test_clustered_failures_are_located_and_a_posterior_near_them_is_flagged():
    y = np.where(X[:, :1] > 0.8, np.nan, smooth(X))
    emulator = fit(X, y, kernel="rbf")
    among, away = (points(ELSEWHERE * [0.1, 1, 1] + [start, 0, 0]) for start in (0.9, 0.1))
    assert share_near_failures(emulator, among) > 0.5
    assert failed_runs(emulator, away).status == "pass"
    check = failed_runs(emulator, among)
    assert check.status == "warn"
    assert "all with x0 from 0.8" in check.message


@pytest.mark.parametrize(
    ("cells", "value"),
    [((5, 0), 6.5), ((5, 1), -999), ((5, 2), 1e30), (5, 0), (5, -999), (slice(5, 13), 0)],
    ids=["10 sd", "sentinel", "overflow", "zeros", "sentinel row", "eight rows of zeros"],
)
def test_a_broken_run_is_named_and_does_not_ruin_the_fit(cells, value):
    y = smooth(X)
    y[cells] = value
    emulator = fit(X, y, kernel="rbf", transform="none")
    assert np.array_equal(emulator.table.suspect, y != smooth(X))
    assert np.array_equal(emulator.runs.outputs, y)
    assert error(emulator) < 0.02
    check = status(validate_emulator(emulator), "suspect_runs")
    assert check.status == "warn"
    assert "run 6" in check.message


def test_a_broken_run_is_fitted_on_request_and_still_named():
    y = smooth(X)
    y[5, 1] = -999
    emulator = fit(X, y, kernel="rbf", suspect_runs="keep")
    assert error(emulator) > 1
    assert "run 6" in status(validate_emulator(emulator), "suspect_runs").message


@pytest.mark.parametrize(
    "sound",
    [
        lambda a, b, c: [np.exp(8 * a * b), np.sinh(10 * (a - 0.5) * b)],
        lambda a, b, c: [(a + b > 1) + 0.1 * c, 1 / (a + 0.02) + b],
        lambda a, b, c: [np.maximum(0, a + b - 1), np.maximum(0, a + b - 1) * c],
        lambda a, b, c: [a + 0.01 * np.exp(4 * b) * each for each in noise((6, len(a)))],
    ],
    ids=["tails", "step and pole", "threshold", "uneven noise"],
)
def test_sound_but_wild_runs_are_not_suspected(sound):
    for x in (design(40, seed=1), design(120, seed=2)):
        assert not examine(table(x, np.column_stack(sound(*x.T))), EmulatorSettings()).suspect.any()


def test_a_noisy_grid_is_smoothed_and_its_noise_is_kept_apart():
    emulators = [
        fit(GRID, smooth(GRID) + 0.05 * noise((150, 3), seed), noise="fitted", **CHEAP) for seed in range(4)
    ]
    assert max(map(error, emulators)) < 0.06
    assert 0.7 < np.mean([rms_pull(each) for each in emulators]) < 1.4
    assert emulators[0].run_noise(points(ELSEWHERE)) == pytest.approx(0.05, rel=0.25)


def test_errors_weigh_the_runs():
    x = design(60)
    errors = np.where(np.arange(60)[:, None] % 2, 0.5, 0.005) * np.ones(3)
    y = smooth(x) + errors * noise((60, 3))
    emulator = fit(x, y, errors, kernel="rbf")
    assert not emulator.table.suspect.any()
    assert error(emulator) < min(0.05, error(fit(x, y, **CHEAP)) / 5)


def test_run_noise_follows_the_errors_across_the_box():
    def errors(x):
        return 0.01 * np.exp(2 * x[:, :1]) * np.ones(3)

    emulator = fit(X, smooth(X) + errors(X) * noise((40, 3)), errors(X), kernel="rbf")
    assert emulator.run_noise(points(ELSEWHERE)) == pytest.approx(errors(ELSEWHERE), rel=0.3)


def test_the_reach_holds_the_box_of_a_design_but_not_much_more():
    for x in (design(20), design(200), np.random.default_rng(0).random((40, 3))):
        assert all(
            -0.25 < low <= 0 and 1 <= high < 1.25
            for low, high in Design.of(table(x, smooth(x))).reach.values()
        )
    assert Design.of(table(GRID, smooth(GRID))).reach["x0"] == pytest.approx((0, 1), abs=0.03)


def test_five_runs_are_enough():
    emulator = fit(X[:5], smooth(X[:5]))
    assert np.isfinite(validate_emulator(emulator).scores.nlpd)
    assert rms_pull(emulator) < 3


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:4], smooth(X[:4]), "at least 5 runs"),
        (X[:0], smooth(X[:0]), "at least 5 runs"),
        (X * 0, smooth(X), "fewer than 5 different design points"),
        (X, smooth(X) * [1, np.nan, 1], "column y1"),
        (X, smooth(X) * 0, "nothing to emulate"),
        (np.zeros((5001, 1)), np.zeros((5001, 1)), "5,001 runs are too many.*Average replicates"),
        (X, np.zeros((40, 2001)), "2,001 observables are too many"),
    ],
)
def test_tables_that_cannot_be_emulated_are_refused_with_the_cause(x, y, message):
    for attempt in (require_fittable, fit_emulator):
        with pytest.raises(InputError, match=message):
            attempt(table(x, y))


def test_the_broken_runs_among_those_that_jetscape_rejected_are_found(shared):
    from calib import read_runs
    from calib.formats.tables.reader import read_table

    folder = shared / "data/jetscape_pbpb"
    parameters = read_table(folder / "runs.csv").names[:17]
    parts = [read_runs(folder / name, parameters) for name in ("runs.csv", "rejected_runs.csv")]
    arrays = (np.vstack([getattr(part, name) for part in parts]) for name in ("inputs", "outputs", "errors"))
    account = examine(table(*arrays), EmulatorSettings())
    # In these three, most yields have collapsed; the other rejected runs are like the accepted ones.
    assert np.flatnonzero(np.isnan(account.values).all(axis=1)).tolist() == [391, 398, 400]
    assert account.suspect_rows.min() >= len(parts[0])
