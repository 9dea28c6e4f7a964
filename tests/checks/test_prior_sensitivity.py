import numpy as np
import pytest
from checks import cases
from scipy import stats

import calib
from calib import Calibration, Skipped, prior_sensitivity
from calib.checks.robustness.prior_sensitivity import information_gain

RNG = np.random.default_rng


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (0, 0.6), (1.5, 0.3), (0, 0.001), (12, 0.1)])
def test_the_gain_is_the_divergence_of_two_normals(mean, sd):
    bits = (-np.log(sd) + (sd**2 + mean**2 - 1) / 2) / np.log(2)
    assert information_gain(calib.Normal(0, 1), RNG(0).normal(mean, sd, 20_000)) == pytest.approx(
        bits, abs=0.06
    )


def test_scaling_the_prior_matches_the_closed_form():
    data = cases.measured(cases.SLOPES @ [4.0, 0.0], 1.0)
    found = prior_sensitivity(cases.linear_study(data), cases.exact_posterior(data))
    mean, covariance = cases.exact(data)
    by_label = {each.change.label: each.change for each in found.changes}
    for label, precision in (("widened", 1.25**-2), ("narrowed", 1.25**2)):
        moved, other = cases.exact(data, prior_precision=(precision, 1))
        change = by_label[f"prior of a {label}"]
        assert change.shift == pytest.approx((moved - mean) / np.sqrt(np.diag(covariance)), abs=0.05)
        assert change.widening == pytest.approx(np.sqrt(np.diag(other) / np.diag(covariance)) - 1, abs=0.04)
    assert found.check.status == "warn"
    assert "The prior of a shapes the result" in found.check.message


def with_draws(prior, values, **options):
    terms = cases.linear_study(cases.measured(np.zeros(6)), **options).terms
    study = Calibration(calib.Parameters({"a": prior, "b": calib.Fixed(0)}), terms)
    return prior_sensitivity(study, cases.as_posterior(values[:, None], ("a",)))


def test_a_result_piled_on_an_edge_follows_it():
    found = with_draws(calib.Uniform(2, 30), 2 + RNG(0).exponential(1, 20_000))
    assert found.changes[0].change.shift[0] == pytest.approx(np.log(0.84 / 0.16) / 2, abs=0.05)
    assert "a is set by its prior's edge at 2" in found.check.message


def test_a_narrow_result_near_an_edge_passes():
    assert with_draws(calib.Uniform(0, 1), RNG(0).normal(0.03, 0.005, 20_000)).check.status == "pass"


def test_a_discrepancy_near_zero_passes():
    values = RNG(0).exponential(0.05, 20_000)
    assert (
        with_draws(calib.Uniform(0, 1), values, discrepancy=calib.Discrepancy(size="a")).check.status
        == "pass"
    )


def test_data_that_say_nothing_are_reported():
    found = with_draws(calib.LogUniform(1, 100), stats.loguniform(1, 100).rvs(20_000, RNG(0)))
    assert found.check.status == "warn"
    assert "say little about a" in found.check.message


def test_uneven_weights_are_called_unreliable():
    found = with_draws(calib.Normal(0, 1), RNG(0).normal(40, 0.5, 20_000))
    assert not any(each.change.reliable for each in found.changes)
    assert "unreliable" in found.check.message


def test_without_data_it_is_skipped():
    study = Calibration(calib.Parameters({"a": calib.Normal(0, 1)}))
    assert isinstance(prior_sensitivity(study, cases.as_posterior(np.zeros((4, 1)), ("a",))), Skipped)


def test_the_edge_sets_K0_in_the_pressure_variant(root):
    study = calib.load_study(root / "studies/pressure/study.toml", "uniform_K0").calibration()
    check = prior_sensitivity(study, cases.fitted(study)).check
    assert check.status == "warn"
    assert "K0 is set by its prior's edge at 220" in check.message
