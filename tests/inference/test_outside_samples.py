import numpy as np
import pytest
from scipy import stats

import calib
from calib import DenseCovariance, External, InputError
from calib.inference.densities.support import stray_share
from calib.runtime.functions import FunctionModel

RNG = np.random.default_rng
COVARIANCE = np.array([[0.25, 0.2], [0.2, 0.25]])
DRAWS = RNG(0).multivariate_normal([1, 2], COVARIANCE, 8000)


class Doubling:
    """R = 2 b, with an error of its own."""

    parameters, observables = ("b",), ("R",)

    def __init__(self, sd):
        self.sd = sd

    def predict(self, points):
        errors = DenseCovariance(np.full((len(points["b"]), 1, 1), self.sd**2)) if self.sd else None
        return calib.Prediction(self.observables, 2 * points["b"][:, None], errors)


@pytest.mark.parametrize("sd", [0, 0.8])
def test_samples_of_a_parameter_and_a_derived_quantity_give_the_closed_form(sd):
    table = {"radius": DRAWS[:, 1], "a": DRAWS[:, 0], "chi2": DRAWS[:, 0] ** 2}
    likelihood = External(table, {"R": "radius"}, name="x").likelihood(["a", "b"], Doubling(sd))
    assert [notice.message for notice in likelihood.notices] == [
        "external.x uses a, R, and ignores the columns chi2."
    ]
    parameters = calib.Parameters(dict.fromkeys("ab", calib.Normal(0, 1)))
    posterior = calib.sample(parameters, likelihood, calib.SamplerSettings(ess=499), seed=1)
    slopes, errors = np.diag([1, 2]), COVARIANCE + np.diag([0, sd**2])
    covariance = np.linalg.inv(np.eye(2) + slopes @ np.linalg.solve(errors, slopes))
    assert posterior.draws.mean(axis=0) == pytest.approx(
        covariance @ slopes @ np.linalg.solve(errors, [1, 2]), abs=0.06
    )
    assert np.cov(posterior.draws.T) == pytest.approx(covariance, rel=0.2)
    exact = stats.multivariate_normal([1, 2], errors + slopes**2).logpdf([0, 0])
    assert posterior.evidence.log == pytest.approx(exact, abs=0.08)


def test_narrow_modes_and_a_hard_edge_are_not_smoothed():
    rng = RNG(1)
    draws = np.r_[1 + 0.3 * np.abs(rng.normal(size=7000)), rng.normal(5, 0.02, 3000)]
    model = FunctionModel.probe(lambda a: {"R": np.where(a < 9, a, np.nan)}, {"a": np.arange(3.0)})
    likelihood = External({"R": draws}).likelihood(["a"], model)
    at = np.array([0.99, 1.01, 1.3, 5, 5.02, 10])
    exact = 0.7 * stats.halfnorm.pdf(at, 1, 0.3) + 0.3 * stats.norm.pdf(at, 5, 0.02)
    assert np.exp(likelihood.log_likelihood({"a": at})) == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(
    ("columns", "message"),
    [(None, "none of its columns"), ({"A": "x"}, "Did you mean 'a'"), ({"a": "y"}, "no column 'y'")],
)
def test_samples_that_match_nothing_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        External({"x": DRAWS[:, 0]}, columns).likelihood(["a"], None)


def test_a_fit_that_fills_empty_places_is_measured():
    source, same, filled = RNG(2).random((3, 10_000, 2))
    source, same = (points[np.sin(12 * points).prod(axis=1) > -0.5] for points in (source, same))
    empty = np.mean(np.sin(12 * filled).prod(axis=1) <= -0.5)
    assert empty / 2 < stray_share(source, filled, len(source)) < empty
    assert stray_share(source, same, len(source)) < 0
