from dataclasses import replace

import numpy as np
import pytest
from checks import cases

import calib
from calib import Skipped, emulator_stability
from calib.checks.emulator.kinds import RECIPE
from calib.emulation.recipe import Recipe
from calib.fitting.budget import error_budget


def test_a_sound_emulator_passes(emulator):
    study = cases.emulated_study(emulator)
    found = emulator_stability(study, cases.fitted(study))
    assert found.check.status == "pass"
    assert [each.dropped for each in found.refits] == [8] * 5


def test_a_shift_of_many_standard_deviations_is_measured_in_full(emulator):
    moved = emulator.refit(cases.runs_at(cases.design(40, 1), offset=np.array([0.25, 0])))
    study = cases.emulated_study(replace(emulator, blend=moved.blend))
    posterior = cases.fitted(study)
    found = emulator_stability(study, posterior)
    expected = 0.25 / posterior["a"].std()
    assert expected > 10
    assert [each.change.shift[0] for each in found.refits] == pytest.approx([expected] * 5, rel=0.1)
    assert found.check.status == "warn"
    assert " a moves by" in found.check.message


def test_other_kinds_are_tried_only_when_thorough():
    settings = calib.EmulatorSettings(basis="components", transform="none", folds=3)
    study = cases.emulated_study(calib.fit_emulator(cases.runs_at(cases.design(24, 2)), settings))
    posterior = cases.fitted(study)
    cheap, thorough = (emulator_stability(study, posterior, thorough=each).refits for each in (False, True))
    assert [each.dropped for each in thorough] == [8, 8, 8, 0, 0]
    assert np.array_equal([e.change.shift for e in cheap], [e.change.shift for e in thorough[:3]])


def test_the_systematic_error_of_a_biased_emulator_is_its_bias(emulator):
    moved = emulator.refit(cases.runs_at(cases.design(40, 1), offset=np.array([0.06, 0])))
    sound, biased = (
        cases.emulated_study(emulator),
        cases.emulated_study(replace(emulator, blend=moved.blend, rivals=())),
    )
    grid = {name: values.ravel() for name, values in zip("ab", np.mgrid[0:1:201j, 0:1:201j], strict=True)}
    recipe = cases.emulated_study(Recipe.like(emulator, calib.Workers(1)))
    evidences = [np.log(np.exp(each.likelihood.log_likelihood(grid)).sum()) for each in (biased, recipe)]
    found = emulator_stability(biased, cases.fitted(biased), thorough=True)
    errors = found.summary()["systematic"]
    assert errors["parameters"] == pytest.approx({"a": 0.06, "b": 0}, abs=0.008)
    assert errors["kinds"][RECIPE]["log_evidence_change"] == pytest.approx(
        evidences[1] - evidences[0], abs=0.3
    )
    assert found.refits[-1].severity[0] > 1
    assert "largest systematic error is that of a" in found.check.message
    assert emulator_stability(sound, cases.fitted(sound), thorough=True).check.status == "pass"


def test_the_recipe_is_that_of_scikit_learn(emulator):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    recipe, x = Recipe.like(emulator, calib.Workers(1)), cases.design(20, 5)
    hyper, runs, points = recipe.processes.hyper, emulator.runs, dict(zip("ab", x.T, strict=True))
    scores = np.linalg.lstsq(recipe.basis, (runs.outputs - runs.outputs.mean(axis=0)).T)[0]
    assert np.cov(scores, bias=True) == pytest.approx(np.eye(6), abs=1e-9)
    found = [
        GaussianProcessRegressor(size * RBF(lengths) + WhiteKernel(noise) + 1.0, optimizer=None)
        .fit(emulator.design.unit, values)
        .predict(emulator.cube.scale(points), return_std=True)
        for size, lengths, noise, values in zip(
            hyper.amplitude, hyper.lengths, hyper.nugget, scores, strict=True
        )
    ]
    means, sds = np.transpose(found, (1, 2, 0))
    prediction = recipe.predict(points)
    assert prediction.mean == pytest.approx(runs.outputs.mean(axis=0) + means @ recipe.basis.T, abs=1e-4)
    assert prediction.sd**2 == pytest.approx(sds**2 @ recipe.basis.T**2, rel=1e-2)


def test_refits_that_do_not_converge_give_no_pass(emulator):
    study = cases.emulated_study(emulator)
    starved = replace(study, sampler=calib.SamplerSettings(max_evaluations=10))
    check = emulator_stability(starved, cases.fitted(study)).check
    assert check.status == "warn"
    assert "not known" in check.message


def test_the_budget_matches_the_linear_closed_form():
    data = cases.measured(np.zeros(6), 0.1)
    study = cases.linear_study(data, cases.Linear(variance=0.03))
    shares = error_budget(calib.Fit(study, cases.exact_posterior(data, 0.03))).shares
    covariance = cases.exact(data, 0.03)[1]
    gain = covariance @ cases.SLOPES.T / 0.04
    assert [each["emulator"] for each in shares.values()] == pytest.approx(
        0.03 * np.diag(gain @ gain.T) / np.diag(covariance), rel=0.12
    )
    assert [each["emulator"] / each["error"] for each in shares.values()] == pytest.approx([3] * len(shares))


def test_an_exact_model_is_skipped():
    data = cases.measured(np.zeros(6))
    assert isinstance(emulator_stability(cases.linear_study(data), cases.exact_posterior(data)), Skipped)
