"""Reweighting in place of a short refit."""

from dataclasses import replace

import numpy as np
import pytest
from checks import cases

import calib
from calib.fitting.refits import reweighted

VALUES = cases.SLOPES @ [0.3, -0.2]


@pytest.fixture(scope="module")
def first():
    return cases.fitted(cases.linear_study(cases.measured(VALUES)))


def test_a_small_change_of_the_errors_gives_the_exact_posterior(first):
    data = cases.measured(VALUES + 0.03, 0.08)
    found, (mean, covariance) = reweighted(first, cases.linear_study(data), 0), cases.exact(data)
    sd = np.sqrt(covariance.diagonal())
    assert (found.draws.mean(axis=0) - mean) / sd == pytest.approx(0, abs=0.12)
    assert found.draws.std(axis=0) == pytest.approx(sd, rel=0.08)


@pytest.mark.parametrize(("shift", "error"), [(0.5, 0.1), (0, 0.6)], ids=["moved", "widened"])
def test_a_posterior_that_lies_beyond_the_draws_is_refused(first, shift, error):
    assert reweighted(first, cases.linear_study(cases.measured(VALUES + shift, error)), 0) is None


def test_other_bounds_are_refused(first):
    bounded = calib.Parameters(dict.fromkeys("ab", calib.Uniform(-9, 9)))
    assert (
        reweighted(first, replace(cases.linear_study(cases.measured(VALUES)), parameters=bounded), 0) is None
    )


def test_a_fit_of_the_very_problem_needs_no_weights(first):
    assert reweighted(first, cases.linear_study(cases.measured(VALUES)), 0) is first
