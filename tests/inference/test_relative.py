"""Shared relative errors, against a covariance that is written out at each point and a factor that is sampled."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import calib
from calib.core.arrays import as_matrix, as_points
from calib.core.prediction import DenseCovariance, Prediction
from calib.inference.likelihoods.error_model import ErrorModel, JointErrors
from calib.inference.likelihoods.following import Following
from calib.inference.likelihoods.nongaussian import likelihood_of
from calib.inference.likelihoods.shapes import Placement, Shape, ShapedError

X = np.linspace(0, 1, 24)
NAMES = tuple(f"y{row}" for row in range(len(X)))
GROUPS = np.repeat(["one", "two"], 12)
WAVES = np.cos(np.pi * np.arange(9)[:, None] * X)
TRUE = np.r_[np.log(100), np.full(8, 0.1)]


@dataclass(frozen=True)
class Spectrum:
    """An amplitude and a shape, with an error of its own that may grow with the first coefficient."""

    size: int = 3
    error: float = 0.0
    growth: float = 0.0
    observables = NAMES

    @property
    def parameters(self):
        return tuple(f"c{index}" for index in range(self.size))

    def covariance(self, values):
        return self.error**2 * np.exp(self.growth * values[:, :1, None] - np.abs(X[:, None] - X))

    def predict(self, points):
        values = as_matrix(points, self.parameters)
        own = DenseCovariance(self.covariance(values)) if self.error else None
        return Prediction(NAMES, np.exp(values @ WAVES[: self.size]), own)

    def predict_with_pullback(self, points):
        prediction = self.predict(points)

        def pullback(by):
            slopes = (by.mean * prediction.mean) @ WAVES[: self.size].T
            if self.error:
                slopes[:, 0] += self.growth * np.sum(
                    by.matrices * prediction.covariance.matrices, axis=(1, 2)
                )
            return as_points(slopes, self.parameters)

        return prediction, pullback


def measured(size, rule, **options):
    values = np.exp(TRUE[:size] @ WAVES[:size]) * np.random.default_rng(0).normal(1, 0.03, len(X))
    errors = {"stat": np.full(len(X), 3.0), "norm": 0.1 * values}
    rules = {"norm": calib.Correlation(scale="relative", **rule)}
    return calib.Data.from_errors(NAMES, values, errors, groups=GROUPS, x=X, correlations=rules, **options)


def settled(model, data, *discrepancies, dof=None):
    typical = as_points(TRUE[None, : model.size], model.parameters) | {"share": np.array([0.7])}
    return ErrorModel(
        discrepancies,
        dof,
        tuple(Following({}, float(part.scale == "relative")) for part in data.parts),
        expected=dict(zip(NAMES, model.predict(typical).mean[0], strict=True)),
        typical=typical,
    )


def scattered(model):
    values = TRUE[:3] + np.random.default_rng(1).normal(0, [0.15, 0.02, 0.02], (20, 3))
    return values, as_points(values, model.parameters) | {"share": np.full(20, 0.7)}


def written_out(model, data, values, correlation, independent=0.0):
    """Only the share of the error that is `independent` keeps its size at the truth."""
    at_truth, logs = np.exp(TRUE[:3] @ WAVES[:3]), []
    for mean, own in zip(np.exp(values @ WAVES[:3]), model.covariance(values), strict=True):
        fixed = own + np.diag(9 + 0.01 * independent * at_truth**2)
        logs.append(
            stats.multivariate_normal(mean, fixed + 0.01 * correlation * np.outer(mean, mean)).logpdf(
                data.values
            )
        )
    return logs


SAME = (GROUPS[:, None] == GROUPS).astype(float)
RULES = {
    "all": ({"within": "all"}, 1.0, 0.0),
    "groups": ({}, SAME, 0.0),
    "partly": ({"strength": 0.7}, 0.7 * SAME, 0.3),
    "fitted": ({"strength": "share"}, 0.7 * SAME, 0.3),
    "smooth": ({"length": 0.3}, SAME * np.exp(-0.5 * ((X[:, None] - X) / 0.3) ** 2), 0.0),
}


@pytest.mark.parametrize("error", [0.0, 4.0])
@pytest.mark.parametrize(("rule", "correlation", "independent"), RULES.values(), ids=RULES)
def test_the_density_is_that_of_a_covariance_that_follows_the_prediction(
    rule, correlation, independent, error
):
    model, data = Spectrum(error=error), measured(3, rule)
    values, points = scattered(model)
    exact, likelihood = (
        written_out(model, data, values, correlation, independent),
        likelihood_of(model, data, settled(model, data)),
    )
    np.testing.assert_allclose(likelihood.log_likelihood(points), exact, atol=0.1)
    # The fixed covariance, which mock data of the same likelihood keep, is far from it.
    assert np.abs(likelihood.with_values(data.values).log_likelihood(points) - exact).max() > 0.5


def test_a_relative_discrepancy_follows_too():
    model, shared = Spectrum(), calib.Discrepancy(size=0.1, correlation=calib.Correlation())
    data = calib.Data.from_errors(NAMES, measured(3, {}).values, 3.0, groups=GROUPS, x=X)
    values, points = scattered(model)
    found = likelihood_of(model, data, settled(model, data, shared)).log_likelihood(points)
    np.testing.assert_allclose(found, written_out(model, data, values, SAME), atol=0.1)


def test_a_discrepancy_in_units_of_errors_that_are_percentages_is_a_relative_one():
    model, (_, points) = Spectrum(), scattered(Spectrum())
    values = np.exp(TRUE[:3] @ WAVES[:3])
    data = calib.Data.from_errors(NAMES, values, 0.02 * values, groups=GROUPS, x=X)
    found = [
        likelihood_of(
            model,
            data,
            replace(
                settled(model, data, calib.Discrepancy(correlation=calib.Correlation(), **shared)),
                following=(Following({}, 1.0),),
            ),
        ).log_likelihood(points)
        for shared in ({"size": 5, "scale": "errors"}, {"size": 0.1})
    ]
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize("size", [0.7, 1.0, 1.5])
def test_only_the_relative_shapes_of_a_model_error_follow_and_at_any_size(size):
    model, (values, points) = Spectrum(), scattered(Spectrum())
    data = calib.Data.from_errors(NAMES, measured(3, {}).values, 3.0, groups=GROUPS, x=X)
    errors = settled(model, data)
    layout = Placement.of(
        errors.rows(data), np.ones(len(X)), dict(zip(NAMES, GROUPS, strict=True)), np.exp(values @ WAVES[:3])
    )
    shapes = {
        Shape("flat", "relative"): 0.01,
        Shape("flat", "absolute"): 4,
        Shape("independent", "errors"): 1,
    }
    errors = replace(
        errors,
        shaped=(ShapedError("model_error", layout, shapes, "size"),),
        typical=errors.typical | {"size": np.ones(1)},
    )
    found = likelihood_of(model, data, errors).log_likelihood(points | {"size": np.full(20, size)})
    exact = [
        stats.multivariate_normal(
            mean,
            9 * np.eye(len(X)) + size**2 * (SAME * (0.01 * np.outer(mean, mean) + 4) + 9 * np.eye(len(X))),
        ).logpdf(data.values)
        for mean in np.exp(values @ WAVES[:3])
    ]
    np.testing.assert_allclose(found, exact, atol=0.25)


def test_an_error_that_experiments_share_follows_in_both():
    model, data = Spectrum(), measured(3, {"within": "study"})
    errors, (values, points) = settled(model, data), scattered(model)
    joint = JointErrors([("", errors, data.select(names)) for names in (NAMES[:12], NAMES[12:])])
    found = likelihood_of(model, data, joint).log_likelihood(points)
    np.testing.assert_allclose(found, written_out(model, data, values, 1.0), atol=0.1)


@pytest.mark.parametrize("dof", [None, 4])
@pytest.mark.parametrize("model", [Spectrum(), Spectrum(error=0.04, growth=2)], ids=["exact", "uncertain"])
def test_the_gradient_equals_differences(model, dof):
    data = measured(3, {"length": 0.3}, limits={"y5": "upper"} if dof else {})
    likelihood, (_, points) = (
        likelihood_of(model, data, settled(model, data, dof=dof), heavy=bool(dof)),
        scattered(model),
    )
    logs, slopes = likelihood.with_gradient(points)
    np.testing.assert_allclose(logs, likelihood.log_likelihood(points))
    for name in model.parameters:
        up, down = (likelihood.log_likelihood(points | {name: points[name] + step}) for step in (1e-6, -1e-6))
        np.testing.assert_allclose(slopes[name], (up - down) / 2e-6, rtol=1e-4, atol=1e-3)


def test_predictions_far_off_are_ruled_out_and_stop_nothing():
    model, data = Spectrum(), measured(3, {"length": 0.3})
    values = np.array([[-50.0, 0, 0], [50, 0, 0], [5, 40, -40], [900, 0, 0]])
    with np.errstate(over="ignore"):
        logs = likelihood_of(model, data, settled(model, data)).log_likelihood(
            as_points(values, model.parameters)
        )
    assert (logs < -1000).all()


def amplitude(data):
    """Its posterior beside eight coefficients of a shape, where each group repeats the same 24 points."""

    def spectrum(**given):
        shape = np.exp(np.column_stack([given[f"c{index}"] for index in range(1, 9)]) @ WAVES[1:])
        return dict(zip(data.observables, given["A"] * np.tile(shape, len(data) // len(X)).T, strict=True))

    priors = {"A": calib.Uniform(10, 300)} | {f"c{index}": calib.Uniform(-1, 1) for index in range(1, 9)}
    study = calib.Study(
        parameters=priors,
        experiments=[calib.Experiment(spectrum, data)],
        sampler=calib.SamplerSettings(ess=490),
    )
    return study.run(jobs=1).marginals["A"]


@pytest.mark.parametrize("as_percentages", [False, True])
def test_normalisations_that_nobody_declared_give_the_amplitude_of_their_scatter(as_percentages):
    factors, rng = np.array([0.72, 0.86, 0.97, 1.05, 1.13, 1.27]), np.random.default_rng(2)
    true = np.outer(factors, np.exp(TRUE @ WAVES)).ravel()
    values = rng.normal(true, 0.02 * true if as_percentages else 2)
    found = amplitude(
        calib.Data.from_errors(
            [f"y{row}" for row in range(len(true))],
            values,
            0.02 * values if as_percentages else 2.0,
            groups=np.repeat(list("abcdef"), len(X)),
            x=np.tile(X, 6),
        )
    )
    # Each group fixes the amplitude times a factor. Those are normal about one, with a log-uniform sd that is summed out.
    grid = np.linspace(10, 300, 3000)
    density = grid**-6.0 * np.sum((100 * factors / grid[:, None] - 1) ** 2, axis=1) ** -3
    mean = np.average(grid, weights=density)
    assert found.mean == pytest.approx(mean, abs=2.5)
    assert found.sd == pytest.approx(np.average((grid - mean) ** 2, weights=density) ** 0.5, rel=0.2)


def test_many_other_parameters_do_not_lower_an_amplitude():
    """With the error at one size, the eight coefficients would take the amplitude to 90."""
    found = amplitude(data := measured(9, {"within": "all"}))
    # The data fix the amplitude times the factor, which is normal about one.
    product = np.exp(np.linalg.lstsq((WAVES * data.values).T, np.log(data.values) * data.values)[0][0])
    grid = np.linspace(40, 300, 2000)
    density = stats.norm.pdf(product / grid, 1, 0.1) / grid
    mean = np.average(grid, weights=density)
    assert found.mean == pytest.approx(mean, abs=2)
    assert found.sd == pytest.approx(np.average((grid - mean) ** 2, weights=density) ** 0.5, rel=0.12)


def test_one_shared_error_may_be_relative_in_one_group_and_added_in_another():
    model, data = Spectrum(), measured(3, {"within": "all"})
    errors = replace(settled(model, data), following=(Following({}, 0.0), Following({"one": 1.0}, 0.0)))
    (values, points), exact = scattered(model), []
    for mean in np.exp(values @ WAVES[:3]):
        shared = 0.1 * np.where(GROUPS == "one", mean, data.values)
        exact.append(
            stats.multivariate_normal(mean, 9 * np.eye(len(X)) + np.outer(shared, shared)).logpdf(data.values)
        )
    np.testing.assert_allclose(
        likelihood_of(model, data, errors).log_likelihood(points), exact, rtol=0.005, atol=0.1
    )


def test_an_error_whose_fitted_share_is_nil_follows_nothing():
    model, data = Spectrum(), measured(3, {"strength": "share"})
    errors, (_, points) = settled(model, data), scattered(model)
    likelihood = likelihood_of(model, data, replace(errors, typical=errors.typical | {"share": np.zeros(1)}))
    np.testing.assert_array_equal(
        likelihood.log_likelihood(points), likelihood.with_values(data.values).log_likelihood(points)
    )
