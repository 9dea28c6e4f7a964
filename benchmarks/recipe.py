"""The emulator that most heavy-ion analyses write by hand, in plain scikit-learn: the baseline.

Standardise, keep 10 principal components, fit constant x RBF + white noise to each without restarts,
and add back the covariance of the discarded components.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from calib import FactoredCovariance, Prediction
from calib.core.arrays import as_points
from calib.core.files import content_hash
from calib.emulation.design import UnitCube
from calib.emulation.gp.kernels import JITTER, TREND_GROUPS, Hyperparameters
from calib.emulation.gp.processes import Processes
from calib.emulation.gp.training import Form


@dataclass(frozen=True)
class Recipe:
    low: np.ndarray
    high: np.ndarray
    offset: np.ndarray
    basis: np.ndarray
    """(observables, components)"""
    discarded: np.ndarray
    regressors: list

    def predict(self, x):
        """The mean (points, observables), and the components' variances with their white noise."""
        unit = (x - self.low) / (self.high - self.low)
        means, sds = zip(*(each.predict(unit, return_std=True) for each in self.regressors), strict=True)
        return self.offset + np.array(means).T @ self.basis.T, np.array(sds).T ** 2

    def covariance(self, variances):
        return self.discarded + (self.basis * variances[:, None, :]) @ self.basis.T

    def log_posterior(self, x, values, covariance):
        """For a prior that is uniform on the box, up to a constant."""
        inside = np.all((x > self.low) & (x < self.high), axis=1)
        result = np.full(len(x), -np.inf)
        if inside.any():
            mean, variances = self.predict(x[inside])
            factor = np.linalg.cholesky(covariance + self.covariance(variances))
            pulls = np.linalg.solve(factor, (values - mean)[:, :, None])[:, :, 0]
            result[inside] = -0.5 * np.sum(pulls**2, axis=1) - np.log(np.einsum("pii->pi", factor)).sum(
                axis=1
            )
        return result

    def fused(self, parameters, observables):
        """The same numbers from nucalib's batched processes, as a forward model with gradients."""
        unit = self.regressors[0].X_train_
        count, inputs = len(self.regressors), unit.shape[1]
        theta = np.array([each.kernel_.theta for each in self.regressors])
        amplitude, white = np.exp(theta[:, 0]), np.exp(theta[:, -1])
        unused = np.full((count, TREND_GROUPS + 2), -np.inf)
        vector = np.hstack([theta[:, 1:-1], np.zeros((count, inputs)), theta[:, :1], unused])
        noise = (white + self.regressors[0].alpha - JITTER * amplitude)[:, None] * np.ones(len(unit))
        weights = np.array([each.alpha_ for each in self.regressors])[:, :, None]
        processes = Processes(unit, Form("rbf", 0, False), Hyperparameters(vector), noise, weights, count)
        cube = UnitCube(tuple(parameters), self.low, self.high - self.low)
        return FusedRecipe(cube.names, tuple(observables), self, cube, processes, white - JITTER * amplitude)


@dataclass(frozen=True)
class FusedRecipe:
    parameters: tuple
    observables: tuple
    recipe: Recipe
    cube: UnitCube
    processes: Processes
    white: np.ndarray

    @property
    def fingerprint(self):
        return content_hash(self.processes.hyper.vector, self.processes.weights, self.recipe.basis)

    def predict(self, points):
        return self.predict_with_pullback(points, gradients=False)[0]

    def predict_with_pullback(self, points, gradients=True):
        recipe = self.recipe
        means, variances, back = self.processes.evaluate(self.cube.scale(points), gradients)
        covariance = FactoredCovariance(recipe.discarded, recipe.basis, variances.T + self.white)

        def pullback(by):
            by_variance = np.zeros_like(variances) if by.variances is None else by.variances.T
            gradient = back((by.mean @ recipe.basis).T[:, :, None], by_variance)
            return as_points(gradient / self.cube.width, self.parameters)

        mean = recipe.offset + means[:, :, 0].T @ recipe.basis.T
        return Prediction(self.observables, mean, covariance), pullback


def fit_recipe(inputs, outputs, low, high, components=10):
    low, high = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    offset, scale = outputs.mean(axis=0), outputs.std(axis=0)
    pca = PCA(whiten=True, svd_solver="full")
    scores = pca.fit_transform((outputs - offset) / scale)
    loading = (pca.components_ * np.sqrt(pca.explained_variance_)[:, None] * scale).T
    kernel = ConstantKernel() * RBF(np.ones(inputs.shape[1]), (0.1, 100)) + WhiteKernel(1e-2, (1e-4, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        unit = (inputs - low) / (high - low)
        regressors = [GaussianProcessRegressor(kernel).fit(unit, each) for each in scores.T[:components]]
    rest = loading[:, components:]
    return Recipe(low, high, offset, loading[:, :components], rest @ rest.T, regressors)
