"""Choosing, pinning, refitting, storing and plugging in."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from emulation.made_up_runs import ELSEWHERE, design, error, fit, points, rms_pull, smooth, table
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, RationalQuadratic

from calib import (
    EmulatorSettings,
    ForwardModel,
    InputError,
    Prediction,
    Workers,
    fit_emulator,
    load_emulator,
    save_emulator,
    validate_emulator,
)
from calib.core.arrays import as_matrix
from calib.core.prediction import Cotangent, Differentiable
from calib.core.settings import parse
from calib.emulation.selection import search as selection

X = design()
Y = smooth(X) + 0.01 * np.random.default_rng(0).normal(size=(40, 3))
THERE = points(ELSEWHERE)


@pytest.fixture(scope="module")
def emulator():
    return fit(X, Y)


def assert_same(first, second):
    one, other = first.predict(THERE), second.predict(THERE)
    assert other.mean == pytest.approx(one.mean, rel=1e-10)
    assert other.covariance.dense() == pytest.approx(one.covariance.dense(), rel=1e-7)
    assert second.run_noise(THERE) == pytest.approx(first.run_noise(THERE))


def test_it_is_a_differentiable_forward_model_that_travels_to_workers(emulator):
    assert isinstance(emulator, ForwardModel)
    assert isinstance(emulator, Differentiable)
    assert_same(emulator, pickle.loads(pickle.dumps(emulator)))


def test_a_remembered_prediction_is_safe_from_its_caller_and_from_other_emulators(emulator):
    first = emulator.predict(THERE).mean
    expected, first[:] = first.copy(), 0
    assert fit(X, Y + 5).predict(THERE).mean == pytest.approx(expected + 5, abs=0.2)
    np.testing.assert_array_equal(emulator.predict(THERE).mean, expected)


def test_long_batches_and_single_points_agree(emulator):
    x = np.random.default_rng(1).random((600, 3))
    single = emulator.predict({name: values[599] for name, values in points(x).items()})
    assert emulator.predict(points(x)).mean[599:] == pytest.approx(single.mean)


def test_the_logarithm_is_chosen_where_it_helps_and_the_choice_is_explained():
    def steep(x):
        return np.exp(3 * smooth(x))

    emulator = fit(X, steep(X))
    chosen = [each for each in emulator.choice.candidates if each.weight > 0]
    assert sum(each.weight for each in chosen) == pytest.approx(1)
    assert all("log outputs" in each.name and each.name in emulator.choice.summary for each in chosen)
    assert error(emulator, steep) < error(fit(X, steep(X), transform="none"), steep) / 5


def test_every_choice_can_be_pinned():
    pinned = {"kernel": "matern32", "components": 1, "weighted": False, "transform": "log", "trend": "linear"}
    emulator = fit(X, Y, warp=False, **pinned)
    assert [each.name for each in emulator.choice.candidates] == [
        "principal components, Matérn 3/2, log outputs"
    ]
    (member,) = emulator.blend.members
    assert member.candidate.logged.tolist() == [True, True, False]
    assert member.candidate.form.degree == 1
    assert [block.loading.shape[:2] for block in member.blocks] == [(1, 1), (1, 2)]
    assert not member.blocks[0].processes.hyper.warps.any()
    assert emulator.runner_up() is None
    assert 0.5 < rms_pull(emulator) < 1.5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kernel": "matern"}, "Did you mean 'matern"),
        ({"kernel": 3}, "or a scikit-learn kernel"),
        ({"basis": "observables", "components": 3}, "`components` does not apply"),
        ({"options": {"a": 1}}, "for a plug-in"),
        ({"kind": "mine", "kernel": "rbf"}, "`kernel` does not apply"),
        ({"folds": 1}, "folds"),
    ],
)
def test_settings_that_make_no_sense_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        parse(EmulatorSettings, given)


def test_a_kernel_for_the_wrong_number_of_parameters_is_refused():
    with pytest.raises(InputError, match="the 3 varied parameters"):
        fit(X, Y, kernel=RBF([1.0, 1.0]))


def test_settings_that_differ_only_beyond_a_kernels_printed_digits_have_other_fingerprints():
    assert len({EmulatorSettings(kernel=RBF(length)).fingerprint for length in (1.0, 1.0, 1.00001)}) == 2


def test_the_numbers_do_not_depend_on_the_workers(monkeypatch):
    monkeypatch.setattr(selection, "_SMALL", 0)
    settings = EmulatorSettings(kernel="rbf", transform="none")
    alone, shared = (fit_emulator(table(X, Y), settings, workers=Workers(jobs)) for jobs in (1, 2))
    assert alone.fingerprint == shared.fingerprint
    assert fit_emulator(table(X, Y + 1e-9), settings, workers=Workers(1)).fingerprint != alone.fingerprint


def test_the_order_of_runs_and_columns_does_not_matter():
    rng = np.random.default_rng(2)
    y = smooth(X) @ rng.normal(size=(3, 14)) + 0.02 * rng.normal(size=(40, 14))
    rows, columns = rng.permutation(40), rng.permutation(14)
    first = fit(X, y, kernel="matern52", transform="none").predict(THERE)
    second = fit(X[rows], y[rows][:, columns], kernel="matern52", transform="none").predict(THERE)
    assert second.mean == pytest.approx(first.mean[:, columns], abs=1e-7)
    assert second.sd == pytest.approx(first.sd[:, columns], rel=1e-5)


def test_a_selection_predicts_the_same_with_fewer_processes():
    whole = fit(X, Y, basis="observables", kernel="rbf", transform="none")
    part = whole.select(["y2", "y0"])
    assert len(part.blend.members[0].blocks[0].loading) == 2
    expected = whole.predict(THERE).select(["y2", "y0"])
    assert part.predict(THERE).mean == pytest.approx(expected.mean)
    assert part.predict(THERE).covariance.dense() == pytest.approx(expected.covariance.dense())
    assert error(part.refit(whole.runs), lambda x: smooth(x)[:, [2, 0]]) < 0.05


def test_a_refit_keeps_the_choices_and_follows_the_new_runs(emulator):
    x = design(60, seed=5)
    refit = emulator.refit(table(x, smooth(x) - 2))
    assert refit.choice == emulator.choice
    assert error(refit, lambda x: smooth(x) - 2) < 0.02
    assert validate_emulator(refit).mean.shape == (60, 3)


def test_a_refit_drops_a_logarithm_that_the_new_runs_do_not_have():
    refit = fit(X, Y, transform="log", kernel="rbf").refit(table(X, Y - 2))
    assert error(refit, lambda x: smooth(x) - 2) < 0.05


def test_the_runner_up_is_another_good_emulator(emulator):
    other = emulator.runner_up()
    assert other.fingerprint != emulator.fingerprint
    assert error(other) < 0.06
    assert validate_emulator(other).scores.coverage95 > 0.85


def test_a_loaded_emulator_is_whole(emulator, tmp_path):
    private = replace(emulator.runs, source=str(tmp_path / "runs.csv"))
    save_emulator(replace(emulator, table=replace(emulator.table, runs=private)), tmp_path / "fitted.nc")
    assert str(tmp_path).encode() not in (tmp_path / "fitted.nc").read_bytes()
    loaded = load_emulator(tmp_path / "fitted.nc")
    assert (loaded.fingerprint, loaded.choice, loaded.settings) == (
        emulator.fingerprint,
        emulator.choice,
        emulator.settings,
    )
    assert validate_emulator(loaded).scores == validate_emulator(emulator).scores
    assert_same(emulator.runner_up(), loaded.runner_up())
    assert_same(*(each.refit(emulator.runs.take(np.arange(30))) for each in (emulator, loaded)))


def test_a_users_kernel_is_stored(tmp_path):
    kernel = (
        ConstantKernel(2.0) * RBF([1.0, 2.0, 3.0], (0.1, 50)) + RationalQuadratic(alpha_bounds="fixed") ** 2
    )
    fitted = fit(X[:20], Y[:20, :1], kernel=kernel, transform="none", folds=3)
    save_emulator(fitted, tmp_path / "fitted.nc")
    loaded = load_emulator(tmp_path / "fitted.nc")
    assert (loaded.fingerprint, loaded.settings.fingerprint) == (
        fitted.fingerprint,
        fitted.settings.fingerprint,
    )
    assert_same(fitted, loaded)
    assert_same(fitted.refit(fitted.runs), loaded.refit(fitted.runs))


def test_a_kernel_class_of_the_users_own_works_but_is_not_stored(tmp_path):
    class Mine(RBF):
        pass

    fitted = fit(X, Y[:, :1], kernel=Mine(), transform="none", folds=3)
    assert error(fitted, lambda x: smooth(x)[:, :1]) < 0.2
    with pytest.raises(InputError, match="Mine cannot be stored"):
        save_emulator(fitted, tmp_path / "fitted.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_emulator_of_each_format_gives_the_same_numbers(root, version):
    """That of format 2 has small networks on top of cheap runs, whose components are rotated."""
    loaded = load_emulator(root / f"tests/stored/emulator-v{version}.nc")
    recorded = np.loadtxt(root / f"tests/stored/emulator-v{version}.txt")
    prediction = loaded.predict(points(recorded[:, :3]))
    found = np.hstack([prediction.mean, prediction.sd, loaded.run_noise(points(recorded[:, :3]))])
    assert found == pytest.approx(recorded[:, 3:], rel=1e-6)


def test_a_stored_emulator_with_features_and_another_system_gives_the_same_numbers(root):
    loaded = load_emulator(root / "tests/stored/emulator-v3.nc", lambda x0, x1: {"t": np.sin(3 * x1) + x0})
    recorded = np.loadtxt(root / "tests/stored/emulator-v3.txt")
    prediction = loaded.predict(points(recorded[:, :3]))
    assert np.hstack([prediction.mean, prediction.sd]) == pytest.approx(recorded[:, 3:], rel=1e-5)


def test_an_emulator_of_format_1_is_refitted_and_validated(root):
    loaded = load_emulator(root / "tests/stored/emulator-v1.nc")
    assert error(loaded.refit(loaded.runs)) < 0.2
    assert validate_emulator(loaded.runner_up()).scores.nrmse < 0.3


@dataclass(frozen=True)
class Plane:
    parameters: tuple
    observables: tuple
    coefficients: np.ndarray

    def predict(self, points):
        return Prediction(
            self.observables,
            self.coefficients[0] + as_matrix(points, self.parameters) @ self.coefficients[1:],
        )


def fit_plane(runs, options, seed):
    terms = np.column_stack([np.ones(len(runs)), runs.inputs])
    return Plane(runs.parameters, runs.observables, np.linalg.lstsq(terms, runs.outputs, options["rcond"])[0])


def test_a_registered_emulator_is_calibrated_stored_and_differentiated(tmp_path, monkeypatch):
    record = tmp_path / "planes-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: planes\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[calib.emulators]\nplane = {__name__}:fit_plane\n")
    monkeypatch.syspath_prepend(tmp_path)
    fitted = fit(X, Y, kind="plane", options={"rcond": 1e-9})
    plane = fit_plane(table(X, Y), {"rcond": 1e-9}, 0)
    prediction, pullback = fitted.predict_with_pullback(THERE)
    assert prediction.mean == pytest.approx(plane.predict(THERE).mean)
    assert pullback(Cotangent(np.ones((200, 3))))["x1"] == pytest.approx(plane.coefficients[2].sum())
    assert 0.7 < rms_pull(fitted) < 1.3
    save_emulator(fitted, tmp_path / "fitted.nc")
    assert_same(fitted.select(["y1"]), load_emulator(tmp_path / "fitted.nc").select(["y1"]))
    with pytest.raises(InputError, match="Did you mean 'plane'"):
        fit(X, Y, kind="plain")


def test_a_prediction_that_is_asked_for_again_is_not_computed_again_and_cannot_be_spoilt(monkeypatch):
    emulator, many = fit(X, Y, folds=3), np.random.default_rng(1).random((600, 3))
    expected = np.vstack([emulator.predict(points(part)).mean for part in np.split(many, 3)])
    emulator.predict(points(many)).mean[:] = 0
    assert emulator.predict(points(many[::-1])).mean == pytest.approx(expected[::-1])
    monkeypatch.setattr(type(emulator), "_evaluate", None)
    assert emulator.predict(points(many)).mean == pytest.approx(expected)


def test_copies_of_the_process_fit_the_same_emulator(monkeypatch):
    alone = fit(X, Y, folds=3)
    monkeypatch.setattr(selection, "_SMALL", X.size * len(X))
    shared = fit_emulator(table(X, Y), EmulatorSettings(folds=3), workers=Workers(2))
    assert shared.fingerprint == alone.fingerprint
