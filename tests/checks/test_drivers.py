from dataclasses import replace

import numpy as np
import pytest
from checks import cases
from scipy import stats

import calib
from calib import Calibration, expected_gain, influence, sobol_indices, tension
from calib.fitting.term import Term
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.runtime.functions import BoundFunction, FunctionModel

VALUES = cases.SLOPES @ [0.3, -0.2] + [0.05, -0.1, 0.08, 0.0, -0.06, 0.12]
GROUPS = ["first"] * 3 + ["second"] * 3


def exact_omission(data, rows):
    """The shift, and the chi-square of the omitted points given the rest, from the joint normal of all data."""
    rest = np.delete(np.arange(6), rows)
    (mean, covariance), (without, _) = (
        cases.exact(data),
        cases.exact(data.select([data.observables[i] for i in rest])),
    )
    joint = cases.SLOPES @ cases.SLOPES.T + data.covariance
    whole, part = (
        data.values[i] @ np.linalg.solve(joint[np.ix_(i, i)], data.values[i]) for i in (np.arange(6), rest)
    )
    return (without - mean) / np.sqrt(np.diag(covariance)), whole - part


@pytest.mark.parametrize("outlier", [0.0, 1.5])
def test_leaving_out_correlated_points_matches_the_closed_form(outlier):
    shared = {"error": calib.Correlation(strength=0.4, within="all")}
    data = cases.measured(VALUES + outlier * np.eye(6)[0], correlations=shared)
    found = influence(cases.linear_study(data), cases.exact_posterior(data))
    for row, omission in enumerate(found.omissions):
        shift, chi2 = exact_omission(data, [row])
        assert omission.change.shift == pytest.approx(shift, abs=0.15, rel=0.03)
        assert omission.sigmas == pytest.approx(np.sqrt(chi2), abs=0.15, rel=0.05)
    assert found.check.status == ("warn" if outlier else "pass")
    if outlier:
        assert found.omissions[0].refitted
        assert "contradict: y0" in found.check.message


@pytest.mark.parametrize(("apart", "status"), [(0.0, "pass"), (0.6, "warn")])
def test_tension_is_the_distance_between_the_two_fits(apart, status):
    data = cases.measured(VALUES + apart * cases.SLOPES[:, 0] * (np.arange(6) < 3), groups=GROUPS)
    found = tension(cases.linear_study(data), cases.exact_posterior(data))
    first, second = data.select(data.observables[:3]), data.select(data.observables[3:])
    (alone, own), (rest, other) = cases.exact(first, prior_precision=(0, 0)), cases.exact(second)
    chi2 = (alone - rest) @ np.linalg.solve(own + other, alone - rest)
    assert found.omissions[0].sigmas == pytest.approx(stats.norm.isf(stats.chi2.sf(chi2, 2) / 2), abs=0.25)
    assert found.omissions[0].change.shift == pytest.approx(exact_omission(data, [0, 1, 2])[0], abs=0.2)
    assert found.check.status == status


def test_a_log_likelihood_is_a_data_set():
    data = cases.measured(VALUES)
    own = FunctionLikelihood(BoundFunction.bind(lambda a: -0.5 * ((a - 1) / 0.05) ** 2, ["a"]))
    study = replace(cases.linear_study(data), log_likelihood=own)
    found = tension(study, cases.fitted(study))
    assert [each.change.label for each in found.omissions] == [
        "the data table",
        "the log-likelihood function",
    ]
    assert found.omissions[1].change.shift[0] < -5
    assert found.check.status == "warn"


def test_one_data_set_has_no_tension():
    data = cases.measured(VALUES)
    assert "only one data set" in tension(cases.linear_study(data), cases.exact_posterior(data)).reason


def only_predicted(function, priors):
    parameters = calib.Parameters(priors)
    model = FunctionModel.probe(function, parameters.points(parameters.draw(7, np.random.default_rng(0))))
    none = cases.measured(VALUES).select([])
    return Calibration(parameters, (Term("", model, none, none, model.observables),))


def test_sobol_indices_of_the_ishigami_function():
    def ishigami(x, y, z, b):
        return {"f": np.sin(x) + 7 * np.sin(y) ** 2 + b * z**4 * np.sin(x), "flat": 0 * x + 0.1}

    priors = dict.fromkeys("xyz", calib.Uniform(-np.pi, np.pi)) | {"b": calib.Fixed(0.1)}
    found = sobol_indices(only_predicted(ishigami, priors))
    assert found.first_order[0] == pytest.approx([0.3139, 0.4424, 0], abs=0.03)
    assert found.total[0] == pytest.approx([0.5576, 0.4424, 0.2437], abs=0.03)
    assert np.isnan(found.total[1]).all()


def test_sobol_indices_of_one_parameter_and_one_observable():
    found = sobol_indices(only_predicted(lambda x: {"f": 1e6 + x**2}, {"x": calib.Normal(0, 1)}))
    assert found.total == pytest.approx(np.ones((1, 1)), abs=0.03)


@pytest.mark.parametrize("error", [None, 0.02, 0.5])
def test_the_expected_gain_matches_the_closed_form(error):
    whole = cases.measured(VALUES)
    data, held = whole.select(whole.observables[:3]), whole.select(["y3"])
    study = cases.linear_study(data, held_out=held)
    found = expected_gain(study, cases.exact_posterior(data), error and {"y3": error})
    covariance, slopes, variance = cases.exact(data)[1], cases.SLOPES[3], (error or 0.1) ** 2
    spread = slopes @ covariance @ slopes
    left = 1 - (covariance @ slopes) ** 2 / (spread + variance) / np.diag(covariance)
    prospect = found.measurements[0].prospect
    assert prospect.bits == pytest.approx(0.5 * np.log2(1 + spread / variance), rel=0.06)
    assert prospect.narrowing == pytest.approx(1 - np.sqrt(left), abs=0.03)


@pytest.mark.parametrize("errors", [{"y4": 0.1}, {"y3": 0.0}])
def test_a_wrong_request_for_a_gain_is_refused(errors):
    whole = cases.measured(VALUES)
    study = cases.linear_study(whole.select(["y0"]), held_out=whole.select(["y3"]))
    with pytest.raises(calib.InputError):
        expected_gain(study, cases.exact_posterior(whole), errors)
