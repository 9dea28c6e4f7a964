"""Gradients of the priors and of the maps that remove their bounds."""

from dataclasses import dataclass

import numpy as np
import pytest
from inference.targets import SmoothModel
from scipy import special, stats

from calib import Data, GaussianLikelihood, LogNormal, LogUniform, Normal, Parameters, ScipyPrior, Uniform
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.target import Target

PRIORS = {
    "uniform": (Uniform(2, 7), stats.uniform(loc=2, scale=5)),
    "normal": (Normal(1, 2), stats.norm(1, 2)),
    "cut normal": (Normal(0.16, 0.05, 0, 0.3), stats.truncnorm(-3.2, 2.8, loc=0.16, scale=0.05)),
    "normal cut above": (Normal(0, 1, high=0.5), stats.truncnorm(-np.inf, 0.5)),
    "log-uniform": (LogUniform(0.01, 10), stats.loguniform(0.01, 10)),
    "log-normal": (LogNormal(0.3, 0.5), stats.lognorm(0.5, scale=np.exp(0.3))),
    "gamma": (ScipyPrior("gamma", {"a": 2.5, "scale": 0.25}), stats.gamma(2.5, scale=0.25)),
    "student": (ScipyPrior("t", {"df": 4}), stats.t(4)),
}
PARAMETERS = Parameters({f"x{index}": prior for index, (prior, _) in enumerate(PRIORS.values())})


def differences(function, at, step=1e-4):
    return sum(weight * function(at + n * step) for n, weight in ((-2, 1), (-1, -8), (1, 8), (2, -1))) / 12


@pytest.mark.parametrize(("prior", "reference"), PRIORS.values(), ids=PRIORS)
def test_prior_slopes_match_scipy(prior, reference):
    values = reference.ppf(np.linspace(0.05, 0.95, 8))
    step = 1e-4 * np.abs(values)
    np.testing.assert_allclose(prior.log_density(values), reference.logpdf(values), atol=1e-10)
    np.testing.assert_allclose(
        prior.slope(values), differences(reference.logpdf, values, step) / step, 1e-8, 1e-8
    )


@dataclass(frozen=True)
class NormalCopula:
    names = ("b", "a")

    def log_density(self, unit):
        scores = special.ndtri(unit)
        return stats.multivariate_normal(cov=[[1, 0.6], [0.6, 1]]).logpdf(scores) - stats.norm.logpdf(
            scores
        ).sum(1)


def test_the_gradient_of_dependent_priors_is_that_of_their_joint_normal():
    parameters = Parameters({"a": Normal(0, 1), "b": Normal(0, 2)}, (NormalCopula(),))
    values = np.random.default_rng(0).standard_normal((10, 2))
    np.testing.assert_allclose(
        parameters.gradient(values), -values @ np.linalg.inv([[1, 1.2], [1.2, 4]]), 1e-7
    )


@pytest.mark.parametrize("warped", [True, False])
def test_a_chart_keeps_each_prior_normalised(warped):
    latent = np.linspace(-30, 30, 60_001)[:, None]
    for prior, _ in PRIORS.values():
        coordinates = Reparametrisation.unbounded(Parameters({"x": prior}))
        coordinates = coordinates if warped else coordinates.straight
        values = coordinates.from_latent(latent)
        density = np.exp(prior.log_density(values) + coordinates.log_stretch(latent, values))
        assert np.nansum(density) * 1e-3 == pytest.approx(1, abs=2e-3)
        central = np.isfinite(values[:, 0]) & (np.abs(latent[:, 0]) < 4)
        np.testing.assert_allclose(coordinates.to_latent(values[central]), latent[central], atol=1e-9)


@pytest.mark.parametrize("warped", [True, False])
def test_the_gradient_in_a_chart_matches_differences(warped):
    model = SmoothModel.make(inputs=len(PRIORS), scaled=True)
    target = Target(
        PARAMETERS, GaussianLikelihood(model, Data.from_errors(model.observables, [0.1] * 7, 0.3))
    )
    coordinates = Reparametrisation.unbounded(PARAMETERS)
    coordinates = coordinates if warped else coordinates.straight
    latent = coordinates.to_latent(
        PARAMETERS.from_unit(np.random.default_rng(0).uniform(0.1, 0.9, (6, len(PRIORS))))
    )

    def log_density(at):
        return coordinates.log_density(target.evaluate(coordinates.from_latent(at)), at)

    expected = [differences(log_density, latent, 1e-4 * axis) / 1e-4 for axis in np.eye(len(PRIORS))]
    np.testing.assert_allclose(coordinates.with_gradient(target, latent)[1].T, expected, rtol=1e-8, atol=1e-8)
