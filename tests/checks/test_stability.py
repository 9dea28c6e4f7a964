from dataclasses import replace

import numpy as np
import pytest
from checks import cases

import calib
from calib import Skipped, emulator_stability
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


def test_the_runner_up_is_tried_only_when_thorough():
    settings = calib.EmulatorSettings(basis="components", transform="none", folds=3)
    study = cases.emulated_study(calib.fit_emulator(cases.runs_at(cases.design(24, 2)), settings))
    posterior = cases.fitted(study)
    cheap, thorough = (emulator_stability(study, posterior, thorough=each).refits for each in (False, True))
    assert [each.dropped for each in thorough] == [8, 8, 8, 0]
    assert np.array_equal([e.change.shift for e in cheap], [e.change.shift for e in thorough[:3]])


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
