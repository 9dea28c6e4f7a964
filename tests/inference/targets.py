"""Posteriors whose moments and evidence are known in closed form or by quadrature."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from calib import (
    Data,
    FactoredCovariance,
    GaussianLikelihood,
    Likelihood,
    Normal,
    Parameters,
    Prediction,
    ScipyPrior,
    Uniform,
)
from calib.core.arrays import as_matrix, as_points
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.runtime.functions import BoundFunction


@dataclass(frozen=True)
class Known:
    parameters: Parameters
    likelihood: Likelihood
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float

    def errors(self, draws):
        """The worst miss of a mean in standard deviations, and of a standard deviation as a share."""
        means = np.abs(draws.mean(axis=0) - self.mean) / self.sd
        return means.max(), np.abs(draws.std(axis=0) / self.sd - 1).max()


def known(priors, log_likelihood, mean, sd, log_evidence):
    """`log_likelihood` takes a (points, parameters) matrix."""
    parameters = Parameters({f"x{index}": prior for index, prior in enumerate(priors)})

    def function(**points):
        return log_likelihood(np.column_stack(list(points.values())))

    likelihood = FunctionLikelihood(BoundFunction.bind(function, parameters.names))
    return Known(parameters, likelihood, np.asarray(mean), np.asarray(sd), log_evidence)


def log_normal(x, mean, sd):
    return (-0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


def normal(size=3):
    """A normal prior times a normal likelihood."""
    centre, sd = np.linspace(-1, 1, size), np.linspace(0.2, 0.8, size)
    variance = 1 / (1 / 4 + 1 / sd**2)
    log_evidence = stats.norm.logpdf(centre, 0, np.sqrt(4 + sd**2)).sum()
    return known(
        [Normal(0, 2)] * size,
        lambda x: log_normal(x, centre, sd),
        variance * centre / sd**2,
        np.sqrt(variance),
        log_evidence,
    )


def two_modes(size=4, widths=(0.3, 0.3), weight=0.8):
    """The mode of this weight lies at +5 in every parameter, and the other at -5."""

    def log_likelihood(x):
        major, minor = log_normal(x, 5, widths[0]), log_normal(x, -5, widths[1])
        return np.logaddexp(np.log(weight) + major, np.log(1 - weight) + minor)

    mean = 5 * (2 * weight - 1)
    sd = np.sqrt(25 + weight * widths[0] ** 2 + (1 - weight) * widths[1] ** 2 - mean**2)
    return known([Uniform(-10, 10)] * size, log_likelihood, [mean] * size, [sd] * size, -size * np.log(20))


def needle():
    """A correlation of 0.99999 with scales 1e4 apart, off the centre of its box."""
    sd, rho = np.array([100, 0.01]), 0.99999

    def log_likelihood(x):
        first, second = (x / sd).T
        across = stats.norm.logpdf(second, rho * first, np.sqrt(1 - rho**2))
        return stats.norm.logpdf(first) + across - np.log(sd.prod())

    return known([Uniform(-600, 1400), Uniform(-0.1, 0.06)], log_likelihood, [0, 0], sd, -np.log(2000 * 0.16))


def banana(size=2, bend=1.0, width=0.1):
    """x0 is standard normal, and each other parameter follows bend * x0^2 closely."""

    def log_likelihood(x):
        return log_normal(x[:, :1], 0, 1) + log_normal(x[:, 1:], bend * x[:, :1] ** 2, width)

    rest = size - 1
    priors = [Uniform(-6, 6), *[Uniform(-5, 40 * bend)] * rest]
    mean, sd = [0, *[bend] * rest], [1, *[np.sqrt(2 * bend**2 + width**2)] * rest]
    return known(priors, log_likelihood, mean, sd, -np.log(12) - rest * np.log(40 * bend + 5))


def on_a_bound():
    """A unit exponential, piled on the lower end of its prior."""
    return known([Uniform(0, 50)], lambda x: -x[:, 0], [1], [1], -np.log(50))


SCATTERED, SCATTER_ERROR = np.array([0.3, -0.4, 0.5]), 1.0


def heavy_scale():
    """A mean and an extra scatter with a half-Cauchy prior. Three points leave it a heavy tail, and a peak at 0.

    Also returns the scatter's distribution function, with the mean integrated out exactly.
    """
    scatter = np.geomspace(1e-7, 1e5, 20_001)
    variance = SCATTER_ERROR**2 + scatter**2
    count, centre = len(SCATTERED), SCATTERED.mean()
    density = np.exp(-0.5 * count * SCATTERED.var() / variance) * (2 * np.pi * variance) ** (-(count - 1) / 2)
    density *= stats.norm.pdf(centre, 0, np.sqrt(100**2 + variance / count)) / np.sqrt(count)
    mass = np.cumsum(density * stats.halfcauchy.pdf(scatter, scale=5) * np.gradient(scatter))

    def log_likelihood(x):
        return log_normal(SCATTERED, x[:, :1], np.hypot(SCATTER_ERROR, x[:, 1:]))

    priors = [Normal(0, 100), ScipyPrior("halfcauchy", {"scale": 5})]
    problem = known(priors, log_likelihood, [np.nan] * 2, [np.nan] * 2, np.log(mass[-1]))
    return problem, lambda values: np.interp(values, scatter, mass / mass[-1])


@dataclass(frozen=True)
class SmoothModel:
    """A nonlinear forward model with gradients, in every form of factored covariance."""

    parameters: tuple
    observables: tuple
    slopes: np.ndarray
    """(parameters, 2 x observables + components): the phases of the mean, the scale and the variances."""
    constant: np.ndarray
    basis: np.ndarray
    scaled: bool
    exact: bool

    @classmethod
    def make(cls, inputs=3, outputs=7, components=2, scaled=False, exact=False):
        rng = np.random.default_rng(5)
        root = 0.1 * rng.standard_normal((outputs, outputs - 2))
        names = tuple(f"x{index}" for index in range(inputs)), tuple(f"y{index}" for index in range(outputs))
        slopes = 0.4 * rng.standard_normal((inputs, 2 * outputs + components))
        return cls(
            *names, slopes, root @ root.T, 0.2 * rng.standard_normal((outputs, components)), scaled, exact
        )

    def predict(self, points):
        return self.predict_with_pullback(points)[0]

    def predict_with_pullback(self, points):
        phases, count = as_matrix(points, self.parameters) @ self.slopes, len(self.observables)
        mean, scale, variances = np.split(np.sin(phases), [count, 2 * count], axis=1)
        covariance = FactoredCovariance(
            self.constant, self.basis, 1.1 + variances, 1.5 + scale if self.scaled else None
        )

        def pullback(by):
            parts = zip((by.mean, by.scale, by.variances), (mean, scale, variances), strict=True)
            by_sine = np.hstack([np.zeros_like(like) if part is None else part for part, like in parts])
            return as_points((by_sine * np.cos(phases)) @ self.slopes.T, self.parameters)

        return Prediction(self.observables, mean, None if self.exact else covariance), pullback


@dataclass(frozen=True)
class LinearModel:
    parameters: tuple
    observables: tuple
    matrix: np.ndarray

    def predict(self, points):
        return self.predict_with_pullback(points)[0]

    def predict_with_pullback(self, points):
        prediction = Prediction(self.observables, as_matrix(points, self.parameters) @ self.matrix)
        return prediction, lambda by: as_points(by.mean @ self.matrix.T, self.parameters)


def linear(size):
    """A correlated normal posterior with analytic gradients."""
    rng = np.random.default_rng(2)
    parameters = Parameters({f"x{index}": Normal(0, 1) for index in range(size)})
    matrix, values = rng.standard_normal((size, size + 2)), rng.standard_normal(size + 2)
    model = LinearModel(parameters.names, tuple(f"y{index}" for index in range(size + 2)), matrix)
    likelihood = GaussianLikelihood(model, Data.from_errors(model.observables, values, 0.5))
    covariance = np.linalg.inv(np.eye(size) + matrix @ matrix.T / 0.25)
    log_evidence = stats.multivariate_normal(cov=matrix.T @ matrix + 0.25 * np.eye(size + 2)).logpdf(values)
    mean = covariance @ matrix @ values / 0.25
    return Known(parameters, likelihood, mean, np.sqrt(np.diag(covariance)), log_evidence)


def funnel(size):
    def log_likelihood(x):
        return log_normal(x[:, 1:], 0, np.exp(x[:, :1] / 2))

    return known([Normal(0, 3), *[Uniform(-30, 30)] * (size - 1)], log_likelihood, 0, 1, 0)
