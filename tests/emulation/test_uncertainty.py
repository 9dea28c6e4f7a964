"""The emulator's own uncertainty against known truths, and the checks that judge it."""

from dataclasses import replace

import numpy as np
import pytest
from emulation.made_up_runs import ELSEWHERE, GRID, design, fit, points, rms_pull, smooth, status, table
from scipy.stats import chi2, norm

from calib import InputError, load_emulator, validate_emulator
from calib.emulation import uncertainty
from calib.emulation.uncertainty import (
    Pulls,
    for_joint_regions,
    mahalanobis,
    steadied_noise,
    tail_factor,
    variance_gains,
)

X = design(50)
QUICK = {"kernel": "matern52", "transform": "none"}


def noise(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def rough(x):
    """Twelve observables that share one hard feature, and so one error."""
    hard = np.abs(x[:, :1] + x[:, 1:2] - 1) + np.sin(7 * x[:, 2:] * x[:, :1])
    return hard * np.linspace(1, 2, 12) + x @ noise((3, 12))


@pytest.fixture(scope="module")
def sound():
    return fit(X, smooth(X) + 0.02 * noise((50, 3)), np.full((50, 3), 0.02))


@pytest.fixture(scope="module")
def test_runs():
    return table(ELSEWHERE, smooth(ELSEWHERE) + 0.02 * noise((200, 3), 2), np.full((200, 3), 0.02))


@pytest.mark.parametrize("basis", ["components", "observables"])
def test_errors_that_observables_share_are_correlated_in_the_covariance(basis):
    x = design(50, seed=3)
    prediction = fit(x, rough(x) + 0.002 * noise((50, 12)), basis=basis, **QUICK).predict(points(ELSEWHERE))
    misses = prediction.mean - rough(ELSEWHERE)
    each = np.mean((misses / prediction.sd) ** 2)
    summed = misses.sum(axis=1) ** 2
    assert np.mean(summed / prediction.covariance.dense().sum(axis=(1, 2))) == pytest.approx(each, rel=0.25)
    assert np.mean(summed / np.sum(prediction.sd**2, axis=1)) > 8 * each


@pytest.mark.parametrize("shared_noise", [0.0, 0.6])
def test_the_latent_variance_is_honest_when_noise_exceeds_the_signal(shared_noise):
    mixing = 0.8 * np.cos(np.outer([2, 5, 9], np.linspace(0, 1, 8)) + np.arange(3)[:, None])
    squares = []
    # One table has only a few independent errors, so several are pooled.
    for seed in range(3):
        scatter = noise((150, 9), seed)
        y = (
            smooth(GRID) @ mixing
            + np.sqrt(1 - shared_noise) * scatter[:, 1:]
            + np.sqrt(shared_noise) * scatter[:, :1]
        )
        emulator = fit(GRID, y, np.ones_like(y), folds=3, **QUICK)
        prediction = emulator.predict(points(ELSEWHERE))
        misses = prediction.mean - smooth(ELSEWHERE) @ mixing
        # A calibration feels the error along the directions in which the parameters move the observables.
        along = np.einsum("km,pmn,kn->pk", mixing, prediction.covariance.dense(), mixing)
        squares.append(
            [
                np.mean(each)
                for each in (misses**2, (misses / prediction.sd) ** 2, (misses @ mixing.T) ** 2 / along)
            ]
        )
        assert {check.status for check in validate_emulator(emulator).checks} == {"pass"}
    size, *pulls = np.sqrt(np.mean(squares, axis=0))
    assert size < 0.25
    assert pulls == pytest.approx([1, 1], abs=0.4)


@pytest.mark.parametrize("batches", [6, 1000])
def test_the_stated_error_is_true_on_a_noisy_grid_whose_errors_are_estimates(batches):
    def truth(x):
        return 0.3 * smooth(x) @ noise((3, 10), 5)

    errors = np.sqrt(np.random.default_rng(2).chisquare(batches - 1, (150, 10)) / (batches - 1))
    emulator = fit(GRID, truth(GRID) + noise((150, 10)), errors, basis="observables", **QUICK)
    assert 0.75 < rms_pull(emulator, truth) < 1.3
    assert emulator.run_noise(points(ELSEWHERE)).mean() == pytest.approx(1, abs=0.07)


def test_errors_that_truly_differ_between_runs_are_not_smoothed():
    rng = np.random.default_rng(0)
    variance, true = np.full((300, 4), 0.01), np.tile(rng.choice([0.1, 1.9], (300, 1)), 4)
    residuals = np.sqrt(variance + true) * rng.normal(size=true.shape)
    assert steadied_noise(residuals, (variance, true), np.ones_like(true)) == pytest.approx(true)


def test_what_the_stated_errors_cannot_explain_is_the_emulators_uncertainty():
    def ragged(x):
        return smooth(x) + 0.1 * np.sin(1e4 * x)

    for emulator in (
        fit(X, ragged(X), np.full((50, 3), 1e-3), **QUICK),
        fit(X, ragged(X), np.full((50, 3), 0.07), noise="none", **QUICK),
        fit(X, ragged(X), **QUICK),
    ):
        assert 0.7 < rms_pull(emulator, ragged) < 1.4
        assert emulator.run_noise(points(X)).max() < 2e-3


def test_an_emulator_stored_in_format_1_is_refitted_with_the_noise_that_it_was_fitted_with(root):
    assert load_emulator(root / "tests/stored/emulator-v1.nc").settings.noise == "fitted"


def test_an_error_that_all_observables_share_survives_the_shrinkage_of_their_correlation():
    residuals = np.sqrt(0.2) * noise((400, 1), 2) + np.sqrt(0.8) * noise((400, 40))
    pulls = Pulls.of(residuals, (np.ones_like(residuals), np.zeros_like(residuals)))
    ((correlation, _),) = pulls.correlations(np.ones(400, dtype=bool), None, [1.0], [1.0])
    assert correlation[np.triu_indices(40, 1)].mean() == pytest.approx(0.2, abs=0.04)


def test_gains_recover_known_factors():
    rng = np.random.default_rng(0)
    parts = tuple(np.exp(2 * rng.normal(size=(2, 2000, 2))))
    residuals = np.sqrt(4 * parts[0] + 0.5 * parts[1]) * rng.normal(size=(2000, 2))
    assert variance_gains(residuals, parts) == pytest.approx(np.array([[4, 4], [0.5, 0.5]]), rel=0.15)


def test_a_runs_own_value_has_no_say_in_its_cross_validated_mean():
    y = smooth(X) + 0.02 * noise((50, 3))
    moved = y + 0.08 * (np.arange(50) == 7)[:, None]
    first, second = (fit(X, each, basis="observables", **QUICK).cross_validation() for each in (y, moved))
    assert second.mean[7] == pytest.approx(first.mean[7], abs=1e-12)
    assert np.abs(second.mean - first.mean).max() > 1e-3


def test_scores_follow_their_definitions(sound, test_runs):
    validation = validate_emulator(sound, test_runs)
    spread, misses = sound.runs.outputs.std(axis=0), test_runs.outputs - validation.mean
    sd = validation.total_sd
    assert validation.scores.nrmse == pytest.approx(np.mean(np.sqrt(np.mean(misses**2, axis=0)) / spread))
    assert validation.scores.nlpd == pytest.approx(-norm.logpdf(misses / spread, scale=sd / spread).mean())
    assert validation.by_observable["y1"].coverage95 == np.mean(np.abs(misses / sd)[:, 1] < 1.959964)
    assert validation.scores.coverage68 == pytest.approx(0.68, abs=0.1)
    assert validation.joint == pytest.approx(1, abs=0.35)
    assert {check.status for check in validation.checks} == {"pass"}


@pytest.mark.parametrize(("shift", "verdict"), [(0.022, "warn"), (0.1, "fail")])
def test_coverage_catches_test_runs_from_another_simulator(sound, test_runs, shift, verdict):
    validation = validate_emulator(sound, replace(test_runs, outputs=test_runs.outputs + shift))
    assert status(validation, "emulator_coverage").status == verdict


def test_noisy_test_runs_are_not_held_against_the_emulator(sound):
    noisy = table(ELSEWHERE, smooth(ELSEWHERE) + noise((200, 3)), np.ones((200, 3)))
    validation = validate_emulator(sound, noisy)
    assert validation.scores.nrmse > 1
    assert {check.status for check in validation.checks} == {"pass"}


def test_unexplained_noise_fails_on_skill_although_its_coverage_is_fine():
    validation = validate_emulator(fit(X, noise((50, 4)), **QUICK))
    assert status(validation, "emulator_skill").status == "fail"
    assert status(validation, "emulator_coverage").status == "pass"


def test_one_noisy_observable_passes_with_its_errors_and_is_named_without():
    y = np.column_stack([smooth(X), noise(50)])
    assert (
        status(validate_emulator(fit(X, y, np.tile([0, 0, 0, 1], (50, 1)), **QUICK)), "emulator_skill").status
        == "pass"
    )
    check = status(validate_emulator(fit(X, y, **QUICK)), "emulator_skill")
    assert check.status == "warn"
    assert "y3" in check.message


def test_broken_copied_and_empty_test_runs_are_named(sound, test_runs):
    outputs = test_runs.outputs.copy()
    outputs[3, 1], outputs[8] = -999, np.nan
    validation = validate_emulator(sound, replace(test_runs, outputs=outputs))
    assert [check.status for check in validation.checks] == ["pass", "pass", "warn"]
    assert "run 4" in status(validation, "suspect_runs").message
    assert "copy training runs" in status(validate_emulator(sound, sound.runs), "suspect_runs").message
    with pytest.raises(InputError, match="no run with a value"):
        validate_emulator(sound, replace(test_runs, outputs=outputs * np.nan))


def test_the_real_jet_quenching_table_is_emulated_with_honest_errors(shared):
    from calib import fit_emulator, read_runs

    runs = read_runs(shared / "data/jetscape_qhat/runs.csv", ["A_plus_C", "A_over_A_plus_C", "B", "D", "Q"])
    validation = validate_emulator(fit_emulator(runs))
    assert validation.scores.nrmse < 0.144
    assert 0.92 < validation.scores.coverage95 < 0.98
    assert 0.7 < validation.joint < 1.4


def test_the_error_is_stated_where_the_simulator_is_rough():
    def half_rough(x):
        return smooth(x) + 0.3 * (x[:, :1] > 0.5) * np.sin(1e3 * x @ np.arange(1, 10).reshape(3, 3))

    x = design(120)
    emulator = fit(x, half_rough(x), kernel="matern52", transform="none", basis="components")
    quiet, rough = (ELSEWHERE[np.abs(ELSEWHERE[:, 0] - centre) < 0.2] for centre in (0.2, 0.8))
    assert emulator.predict(points(rough)).sd.mean() > 1.3 * emulator.predict(points(quiet)).sd.mean()
    pooled = replace(emulator, blend=replace(emulator.blend, scale=None))
    assert rms_pull(emulator, half_rough, rough) < 1.2 < rms_pull(pooled, half_rough, rough)


def test_heavy_tails_widen_the_error_until_they_are_covered_unless_they_are_the_noises():
    rng, ones = np.random.default_rng(0), np.ones((20_000, 2))
    normal = rng.normal(size=ones.shape)
    mixed = normal * np.where(rng.random(ones.shape) < 0.25, 1.95, 0.26)
    assert np.mean(np.abs(mixed) < 1.96) < 0.93
    factor = tail_factor(mixed, (ones, 0 * ones))
    assert np.mean(np.abs(mixed) < 1.96 * np.sqrt(factor)) == pytest.approx(0.96, abs=0.001)
    assert tail_factor(normal, (ones, 0 * ones)) == pytest.approx((norm.ppf(0.98) / 1.96) ** 2, abs=0.03)
    assert tail_factor(0.8 * normal, (ones, 0 * ones)) == 1
    assert tail_factor(mixed, (0.02 * ones, 0.98 * ones)) == pytest.approx(1, abs=0.03)


def test_a_sample_of_the_scored_runs_gives_the_joint_distances_where_they_are_costly(monkeypatch):
    monkeypatch.setattr(uncertainty, "_MOST_WORK", 0)
    residuals, ones = noise((200, 3)), np.ones((200, 3))
    residuals[40:] = np.nan
    distances = mahalanobis(residuals, (ones, ones), (np.eye(3), np.eye(3)))
    known = ~np.isnan(distances)
    assert known.sum() == 30
    assert distances[known] == pytest.approx(np.mean(residuals[known] ** 2, axis=1) / 2)


def test_the_joint_region_is_made_to_hold_where_weak_directions_are_understated():
    rng, size = np.random.default_rng(0), 30
    stated, true = (share * np.ones((size, size)) + (1 - share) * np.eye(size) for share in (0.95, 0.9))
    misses = rng.multivariate_normal(np.zeros(size), true, 2000)

    def held(covariance):
        distances = np.sum(misses * np.linalg.solve(covariance, misses.T).T, axis=1)
        return distances / size, np.mean(distances < chi2.ppf(0.95, size))

    distances, before = held(stated)
    correlation, factors = for_joint_regions(stated, distances, size, 1.0)
    assert before < 0.2
    assert held(correlation * np.sqrt(np.outer(factors, factors)))[1] == pytest.approx(0.95, abs=0.02)
    assert factors.max() < 1.13
    assert for_joint_regions(true, held(true)[0], size, 1.0)[1] == pytest.approx(1, abs=0.03)
