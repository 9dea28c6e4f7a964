"""Small studies whose answers are known."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import calib
from calib import Calibration
from calib.core.arrays import as_matrix
from calib.core.posterior import Diagnostics
from calib.fitting.term import Term
from calib.runtime.renaming import Renaming

SLOPES = np.array([[1.0, 0.2], [0.8, -0.5], [0.1, 1.0], [1.0, 1.0], [-0.6, 0.9], [0.5, 0.4]])
OBSERVABLES = tuple(f"y{index}" for index in range(6))
CHEAP = calib.EmulatorSettings(kernel="rbf", basis="components", transform="none")


@dataclass(frozen=True)
class Linear:
    """With `variance`, the model states that much independent error of its own."""

    variance: float = 0.0
    parameters = ("a", "b")
    observables = OBSERVABLES

    def predict(self, points):
        mean = as_matrix(points, self.parameters) @ SLOPES.T
        own = calib.DenseCovariance(np.tile(self.variance * np.eye(6), (len(mean), 1, 1)))
        return calib.Prediction(OBSERVABLES, mean, own if self.variance else None)


def measured(values, error=0.1, **options):
    return calib.Data.from_errors(OBSERVABLES, values, error, **options)


def term_of(model, data, held_out=None, discrepancy=None, renames=None, **options):
    gaussian = partial(calib.GaussianLikelihood, discrepancy=discrepancy)
    return Term(
        "", model, data, held_out or data.select([]), (), gaussian, Renaming(renames or {}), **options
    )


def linear_study(data, model=None, held_out=None, **options):
    """Both priors are unit normals."""
    term = term_of(model or Linear(), data, held_out, **options)
    return Calibration(calib.Parameters({"a": calib.Normal(0, 1), "b": calib.Normal(0, 1)}), (term,))


def exact(data, extra_variance=0.0, prior_precision=(1.0, 1.0)):
    """The mean and covariance of a linear study's posterior."""
    slopes = SLOPES[[OBSERVABLES.index(name) for name in data.observables]]
    weighted = slopes.T @ np.linalg.inv(data.covariance + extra_variance * np.eye(len(data)))
    covariance = np.linalg.inv(weighted @ slopes + np.diag(prior_precision))
    return covariance @ weighted @ data.values, covariance


def as_posterior(draws, names=("a", "b"), converged=True):
    return calib.Posterior(names, draws[None], Diagnostics("exact", converged, "", {}, {}))


def exact_posterior(data, extra_variance=0.0):
    """With a derived quantity in front, which no check may mistake for a parameter."""
    draws = np.random.default_rng(0).multivariate_normal(*exact(data, extra_variance), 20_000)
    return as_posterior(np.column_stack([100 * draws.sum(axis=1), draws]), ("sum", "a", "b"))


def simulate(x):
    return x @ SLOPES.T + 0.2 * np.sin(6 * x @ SLOPES[::-1].T)


def runs_at(x, noise=0.005, offset=0.0, seed=0):
    outputs = simulate(x + offset) + np.random.default_rng(seed).normal(0, noise, (len(x), 6))
    return calib.RunTable(("a", "b"), OBSERVABLES, x, outputs, np.full(outputs.shape, noise))


def design(count, seed):
    rng = np.random.default_rng(seed)
    return np.column_stack([(rng.permutation(count) + rng.random(count)) / count for _ in "ab"])


def emulated_study(emulator, error=0.03, **options):
    data = measured(simulate(np.array([0.45, 0.55])), error)
    parameters = calib.Parameters({"a": calib.Uniform(0, 1), "b": calib.Uniform(0, 1)})
    return Calibration(parameters, (term_of(emulator, data, **options),))


def fitted(study):
    return calib.sample(study.parameters, study.likelihood, calib.SamplerSettings(ess=200), seed=0)
