"""Limits, two-piece and Student-t errors against scipy's densities, folded with the model's error by quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

import calib
from calib.runtime.functions import as_model

POINTS = {"a": np.array([-3.0, 0.2, 1.0, 1.7, 9.0])}


def measured(names, values, covariance, x=None, **keys):
    return calib.Data(
        names, values, covariance, ("",) * len(names), np.ones(len(names)) if x is None else x, **keys
    )


class Identity:
    parameters = ("a",)

    def __init__(self, covariance):
        self.covariance = np.atleast_2d(covariance)
        self.observables = tuple("yz"[: len(self.covariance)])

    def predict(self, points):
        a = np.atleast_1d(points["a"])
        own = (
            calib.DenseCovariance(np.tile(self.covariance, (len(a), 1, 1))) if self.covariance.any() else None
        )
        return calib.Prediction(self.observables, np.tile(a[:, None], len(self.covariance)), own)


def two_piece(true):
    return 2 / (0.3 + 1.2) * stats.norm.pdf((true - 1) / np.where(true > 1, 1.2, 0.3))


KINDS = {
    "upper": ({"limits": {"y": "upper"}}, None, lambda true: stats.norm.cdf(1, true, 0.5)),
    "lower": ({"limits": {"y": "lower"}}, None, lambda true: stats.norm.sf(1, true, 0.5)),
    "two-piece": ({"asymmetric": {"y": (0.3, 1.2)}}, None, two_piece),
    "student": ({}, 3, lambda true: stats.t.pdf(1, 3, true, 0.5)),
}


@pytest.mark.parametrize("sd", [0, 0.1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_one_point_equals_quadrature(kind, sd):
    keys, dof, density = KINDS[kind]
    data = measured(("y",), np.array([1.0]), np.array([[0.25]]), **keys)
    found = np.exp(calib.NonGaussianLikelihood(Identity(sd**2), data, dof=dof).log_likelihood(POINTS))
    z = np.linspace(-12, 12, 20001)
    exact = [integrate.trapezoid(density(a + sd * z) * stats.norm.pdf(z), z) for a in POINTS["a"]]
    assert found == pytest.approx(exact, rel=2e-3, abs=1e-30)


def test_a_limit_shares_the_models_error_with_a_measurement():
    own = np.array([[1, 0.8], [0.8, 1]])
    data = measured(("y", "z"), np.array([1.0, 2.0]), np.diag([0.25, 0.09]), limits={"y": "upper"})
    y, z = np.meshgrid(*[np.linspace(-6, 6, 601)] * 2)
    weights = stats.multivariate_normal([0, 0], own).pdf(np.dstack([y, z])) * 0.02**2
    exact = [
        np.sum(weights * stats.norm.cdf(1, a + y, 0.5) * stats.norm.pdf(2, a + z, 0.3)) for a in (0, 1, 3)
    ]
    found = calib.NonGaussianLikelihood(Identity(own), data).log_likelihood({"a": np.array([0.0, 1, 3])})
    assert np.exp(found) == pytest.approx(exact, rel=1e-3)


def test_student_points_that_share_the_models_error_are_close_to_quadrature():
    own = 0.3**2 * np.array([[1, 0.8], [0.8, 1]])
    data = measured(("y", "z"), np.array([1.0, 2.0]), np.eye(2) * 0.25)
    y, z = np.meshgrid(*[np.linspace(-2, 2, 401)] * 2)
    weights = stats.multivariate_normal([0, 0], own).pdf(np.dstack([y, z])) * 0.01**2
    at = np.linspace(-1, 4, 11)
    exact = [np.sum(weights * stats.t.pdf(1, 4, a + y, 0.5) * stats.t.pdf(2, 4, a + z, 0.5)) for a in at]
    found = calib.NonGaussianLikelihood(Identity(own), data, dof=4).log_likelihood({"a": at})
    assert found == pytest.approx(np.log(exact), abs=0.03)


def test_a_correlated_limit_is_refused():
    data = measured(("y", "z"), np.ones(2), np.array([[1, 0.5], [0.5, 1]]), limits={"y": "upper"})
    with pytest.raises(calib.InputError, match="can be correlated"):
        calib.NonGaussianLikelihood(Identity(np.zeros((2, 2))), data)


def test_several_discrepancies_with_a_fitted_length_add_up():
    x = np.array([1.0, 3.0])
    data = measured(("y", "z"), np.array([1.0, 2.0]), np.eye(2) * 0.25, x=x)
    terms = [
        calib.Discrepancy(size="s", scale="absolute", power=2, length="l"),
        calib.Discrepancy(size=0.1, scale="relative"),
    ]
    likelihood = calib.GaussianLikelihood(Identity(np.zeros((2, 2))), data, terms)
    for size, length in (0.1, 0.5), (0.4, 4.0):
        kernel = np.exp(-0.5 * (np.subtract.outer(x, x) / length) ** 2)
        covariance = data.covariance + size**2 * np.outer(x**2, x**2) * kernel + np.diag([0.01, 0.04])
        exact = stats.multivariate_normal([1.5, 1.5], covariance).logpdf(data.values)
        point = {"a": np.array([1.5]), "s": np.array([size]), "l": np.array([length])}
        assert likelihood.log_likelihood(point) == pytest.approx([exact])


@pytest.mark.parametrize("limit", ["", "upper"])
def test_a_shared_error_leaves_the_rest_of_a_points_error_as_it_is(tmp_path, limit):
    rows = f"a,190,390,{390 if limit else 120},50,{limit}\nb,300,40,40,80,\n"
    (file := tmp_path / "data.csv").write_text(
        f"observable,value,error_stat_plus,error_stat_minus,error_norm,limit\n{rows}"
    )
    data = calib.read_data(calib.DataSource(file=str(file), correlations={"norm": {"within": "all"}}))
    points = {"t": np.array([-100.0, 150, 400, 900])}
    model = as_model(lambda t: {"a": t, "b": 0.5 * t + 200}, points)
    shared = np.linspace(-12, 12, 20001)[:, None]
    true = points["t"] + 50 * shared
    own = stats.norm.pdf((true - 190) / np.where(true > 190, 390, 120)) / 255
    own = stats.norm.cdf((190 - true) / 390) if limit else own
    other = stats.norm.pdf(300, 0.5 * points["t"] + 200 + 80 * shared, 40)
    exact = np.trapezoid(stats.norm.pdf(shared) * own * other, shared, axis=0)
    assert calib.NonGaussianLikelihood(model, data).log_likelihood(points) == pytest.approx(
        np.log(exact), abs=1e-5
    )
