from dataclasses import dataclass, replace

import numpy as np
import pytest
from inference.targets import SmoothModel
from scipy import stats

from calib import (
    Correlation,
    Data,
    DenseCovariance,
    Discrepancy,
    FactoredCovariance,
    GaussianLikelihood,
    InputError,
    Parameters,
    Prediction,
    Uniform,
)
from calib.core.arrays import as_points
from calib.core.likelihood import LikelihoodSum
from calib.core.settings import parse
from calib.inference.likelihoods import nongaussian, sites
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.inference.likelihoods.gaussian import with_residuals
from calib.inference.sampling.target import Target
from calib.runtime.functions import BoundFunction, FunctionModel

MODELS = {
    "exact": SmoothModel.make(exact=True),
    "low rank": SmoothModel.make(),
    "more components than data": SmoothModel.make(components=6),
    "scaled": SmoothModel.make(scaled=True),
    "scaled without a basis": SmoothModel.make(scaled=True, components=0),
    "large": SmoothModel.make(outputs=110, scaled=True, components=0),
}
DISCREPANCIES = {
    "none": None,
    "fixed": Discrepancy(size=0.3, scale="errors"),
    "sampled": Discrepancy(size="s", correlation=Correlation(length=2.0, within="all")),
    "shared with the model": Discrepancy(size="x1", scale="absolute"),
}
NAMES = ("x0", "x1", "x2", "s")
VALUES = np.random.default_rng(0).uniform(0.1, 1.5, (9, 4))


def measured(model):
    """All but two of the model's observables, in reverse order, with correlated errors."""
    names = model.observables[:1:-1]
    rng = np.random.default_rng(1)
    errors = {"stat": rng.uniform(0.05, 0.2, len(names)), "sys": 0.1}
    return Data.from_errors(
        names, rng.normal(size=len(names)), errors, x=range(len(names)), correlations={"sys": Correlation()}
    )


def plain_covariances(model, data, kind):
    own = model.predict(as_points(VALUES, NAMES)).covariance
    total = np.tile(data.covariance, (len(VALUES), 1, 1))
    if own is not None:
        total += own.dense()[:, :1:-1, :1:-1]
    near = np.exp(-((data.x[:, None] - data.x) ** 2) / 8) * np.outer(abs(data.values), abs(data.values))
    return (
        total
        + {
            "none": 0,
            "fixed": np.diag(0.09 * data.errors**2),
            "sampled": VALUES[:, 3, None, None] ** 2 * near,
            "shared with the model": VALUES[:, 1, None, None] ** 2 * np.eye(len(data)),
        }[kind]
    )


@pytest.mark.parametrize("kind", DISCREPANCIES)
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_path_matches_the_plain_formula_and_its_differences(model, kind):
    data, points = measured(model), as_points(VALUES, NAMES)
    likelihood = GaussianLikelihood(model, data, DISCREPANCIES[kind])
    covariances = plain_covariances(model, data, kind)
    pairs = zip(model.predict(points).mean[:, :1:-1], covariances, strict=True)
    expected = [stats.multivariate_normal(mean, covariance).logpdf(data.values) for mean, covariance in pairs]
    values, gradient = likelihood.with_gradient(points)
    np.testing.assert_allclose(likelihood.covariance(points), covariances, atol=1e-12)
    np.testing.assert_allclose(likelihood.log_likelihood(points), expected, rtol=0, atol=1e-8)
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-8)

    for name, axis in zip(NAMES, np.eye(4), strict=True):
        shifted = [
            likelihood.log_likelihood(as_points(VALUES + 2e-4 * n * axis, NAMES)) for n in (-2, -1, 1, 2)
        ]
        slope = np.array([1, -8, 8, -1]) @ shifted / (12 * 2e-4)
        np.testing.assert_allclose(gradient.get(name, 0), slope, rtol=0, atol=1e-8 * max(1, abs(slope).max()))


@dataclass(frozen=True)
class Uncertain:
    """Predicts `a` for two observables, with the covariance that `spread` makes of it."""

    spread: object
    parameters: tuple = ("a",)
    observables: tuple = ("u", "v")

    def predict(self, points):
        a = np.atleast_1d(points["a"]).astype(float)
        return Prediction(self.observables, np.column_stack([a, a]), self.spread(a))


PAIR = Data.from_errors(["u", "v"], [0, 0], 1.0)


def test_a_larger_model_variance_pays_its_determinant():
    model = Uncertain(lambda a: DenseCovariance(a[:, None, None] ** 2 * np.eye(2)))
    a = np.array([0.0, 3.0, 1000.0])
    expected = 2 * stats.norm.logpdf(0, a, np.hypot(1, a))
    np.testing.assert_allclose(GaussianLikelihood(model, PAIR).log_likelihood({"a": a}), expected)


def test_data_far_more_precise_than_the_model_lose_no_digits():
    model = Uncertain(lambda a: FactoredCovariance(np.zeros((2, 2)), np.ones((2, 1)), np.ones((len(a), 1))))
    likelihood = GaussianLikelihood(model, Data.from_errors(["u", "v"], [0, 0], 1e-9))
    assert np.diff(likelihood.log_likelihood({"a": [0.0, 1.0]})) == pytest.approx(-0.5, abs=1e-8)


def test_an_indefinite_model_covariance_is_refused():
    model = Uncertain(lambda a: DenseCovariance(np.tile([[1.0, 5.0], [5.0, 1.0]], (len(a), 1, 1))))
    with pytest.raises(InputError, match="not positive definite"):
        GaussianLikelihood(model, PAIR).log_likelihood({"a": 0.0})


def function_model(function):
    return FunctionModel.probe(function, {"a": np.array([1.0, 2.0])})


@pytest.mark.parametrize("errors", [np.array([100, 1e-4]), np.full(200, 1e-3)])
def test_small_and_uneven_errors_all_count(errors):
    names = [f"y{index}" for index in range(len(errors))]
    model = function_model(lambda a: {name: a * error for name, error in zip(names, errors, strict=True)})
    likelihood = GaussianLikelihood(model, Data.from_errors(names, 0 * errors, errors))
    assert likelihood.log_likelihood({"a": 10.0}) == pytest.approx(
        stats.norm.logpdf(0, 10 * errors, errors).sum()
    )


def test_a_missing_prediction_rules_a_point_out_while_a_missing_log_likelihood_names_it():
    model = function_model(lambda a: {"u": a, "v": np.select([a < 0, a > 5], [np.nan, np.inf], a)})
    gaussian = GaussianLikelihood(model, PAIR, name="flow")
    assert np.isneginf(gaussian.log_likelihood({"a": [1.0, 6.0, -2.5]})).tolist() == [False, True, True]

    def mine(a):
        return np.select([a < 0, a > 9, a > 5], [np.nan, np.inf, -np.inf], 0)

    own = FunctionLikelihood(BoundFunction.bind(mine, ["a"]))
    assert own.log_likelihood({"a": [6.0]}) == -np.inf
    for a, fault in ((-3.0, "NaN at a = -3"), (10.0, r"\+inf at a = 10")):
        with pytest.raises(InputError, match=f"mine: the log-likelihood is {fault}"):
            own.log_likelihood({"a": [1.0, a]})


def test_likelihoods_add_with_their_gradients():
    first, second = (GaussianLikelihood(MODELS[name], measured(MODELS[name])) for name in ("exact", "scaled"))
    points = as_points(VALUES, NAMES)
    total = LikelihoodSum() + first + second
    assert total.terms == (first, second)
    np.testing.assert_allclose(
        total.log_likelihood(points), sum(each.log_likelihood(points) for each in total.terms)
    )


def test_a_plain_function_leaves_the_other_terms_their_gradients():
    first, second = (GaussianLikelihood(MODELS[name], measured(MODELS[name])) for name in ("exact", "scaled"))
    plain = FunctionLikelihood(BoundFunction.bind(lambda x2: np.sin(x2), NAMES))
    target = Target(Parameters(dict.fromkeys(NAMES, Uniform(-9, 9))), first + second + plain)
    points, column = as_points(VALUES, NAMES), NAMES.index("x2")
    expected = sum(term.with_gradient(points)[1]["x2"] for term in (first, second)) + np.cos(points["x2"])
    assert target.has_gradients
    np.testing.assert_allclose(target.with_gradient(VALUES, 1e-7)[1][:, column], expected, atol=1e-5)


@pytest.mark.parametrize("kind", DISCREPANCIES)
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_errors_that_are_all_but_normal_give_the_normal_density(model, kind):
    data, points = measured(model), as_points(VALUES, NAMES)
    shared = np.isin(np.arange(len(data)), [1, 4])
    data = replace(
        data, covariance=data.covariance * (np.outer(shared, shared) | np.eye(len(data), dtype=bool))
    )
    near = {name: (0.9999 * sd, sd) for name, sd in zip(data.observables, data.errors, strict=True)}
    normal = GaussianLikelihood(model, data, DISCREPANCIES[kind])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sites, "_SYMMETRIC", 0)
        uneven = {name: near[name] for name, tied in zip(near, shared, strict=True) if not tied}
        other = nongaussian.NonGaussianLikelihood(
            model, replace(data, asymmetric=uneven), DISCREPANCIES[kind]
        )
    assert len(other.errors.sites) == len(data) - 2
    assert other.log_likelihood(points) == pytest.approx(normal.log_likelihood(points), rel=1e-3, abs=1e-3)
    squares = [np.sum(with_residuals(each, points).residuals ** 2, axis=1) for each in (other, normal)]
    assert squares[0] == pytest.approx(squares[1], rel=1e-2)


@pytest.mark.parametrize("dof", [None, 3])
@pytest.mark.parametrize("kind", DISCREPANCIES)
@pytest.mark.parametrize("name", ["exact", "low rank", "scaled"])
def test_limits_and_uneven_errors_have_the_gradient_of_their_density(name, kind, dof):
    model = MODELS[name]
    data = measured(model)
    first, _, third, fourth, _ = data.observables
    shapes = {"limits": {first: "upper", fourth: "lower"}, "asymmetric": {third: (0.1, 0.3)}}
    data = replace(data, covariance=np.diag(data.errors**2), **shapes)
    likelihood = nongaussian.NonGaussianLikelihood(model, data, DISCREPANCIES[kind], dof=dof)
    logs, gradient = likelihood.with_gradient(as_points(VALUES, NAMES))
    assert logs == pytest.approx(likelihood.log_likelihood(as_points(VALUES, NAMES)))
    for parameter, step in zip(NAMES, 1e-5 * np.eye(4), strict=True):
        up, down = (likelihood.log_likelihood(as_points(VALUES + move, NAMES)) for move in (step, -step))
        assert gradient.get(parameter, 0 * up) == pytest.approx((up - down) / 2e-5, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("kind", DISCREPANCIES)
@pytest.mark.parametrize("name", ["exact", "low rank", "scaled"])
def test_mock_data_follow_the_whole_covariance(name, kind):
    model = MODELS[name]
    likelihood = GaussianLikelihood(model, measured(model), DISCREPANCIES[kind])
    point = as_points(VALUES[:1], NAMES)
    mock = likelihood.simulate(as_points(VALUES[[0] * 20_000], NAMES), np.random.default_rng(0))
    mean, covariance = likelihood.predict(point).mean[0], likelihood.covariance(point)[0]
    white = np.linalg.solve(np.linalg.cholesky(covariance), (mock - mean).T)
    np.testing.assert_allclose(white @ white.T / len(mock), np.eye(len(mean)), atol=0.04)

    refit = likelihood.with_values(mock[0])
    assert refit.log_likelihood(point) == pytest.approx(
        stats.multivariate_normal(mean, covariance).logpdf(mock[0])
    )
    assert refit.fingerprint != likelihood.fingerprint


def test_the_discrepancy_alone_can_be_scanned():
    likelihood = GaussianLikelihood(
        function_model(lambda a: {"u": a, "v": a}), PAIR, Discrepancy(size="s", scale="absolute")
    )
    sizes = np.array([0.0, 1.0, 2.0])
    expected = 2 * stats.norm.logpdf(0, 1, np.hypot(1, sizes))
    np.testing.assert_allclose(likelihood.log_likelihood({"a": 1.0, "s": sizes}), expected)


def test_bad_input_is_named():
    with pytest.raises(InputError, match="cannot be negative"):
        parse(Discrepancy, {"size": -1})
    with pytest.raises(InputError, match=r"no modelled observable 'vv'.*Did you mean 'v'"):
        GaussianLikelihood(Uncertain(None), Data.from_errors(["vv"], [0], 1.0))


@pytest.mark.parametrize("shared", [0, 0.5])
@pytest.mark.parametrize("components", [0, 2])
@pytest.mark.parametrize("size", [0, "size"])
def test_each_measurement_given_the_others_is_a_ratio_of_densities(shared, components, size):
    rng, names = np.random.default_rng(0), tuple("vwxyz")
    own = FactoredCovariance(np.zeros((5, 5)), rng.normal(size=(5, components)), rng.random((3, components)))

    class Model:
        parameters, observables = (), names

        def predict(self, points):
            return Prediction(names, np.zeros((3, 5)), own if components else None)

    data = replace(
        Data.from_errors(names, rng.normal(size=5), 1), covariance=np.diag(1 + rng.random(5)) + shared
    )
    likelihood, points = GaussianLikelihood(Model(), data, Discrepancy(size=size)), {"size": rng.random(3)}
    for found, covariance in zip(
        likelihood.log_pointwise(points), likelihood.covariance(points), strict=True
    ):
        whole = stats.multivariate_normal.logpdf(data.values, cov=covariance)
        others = [
            stats.multivariate_normal.logpdf(data.values[kept], cov=covariance[kept][:, kept])
            for kept in ~np.eye(5, dtype=bool)
        ]
        assert found == pytest.approx(whole - np.array(others))
