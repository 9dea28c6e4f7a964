"""Small run tables with a known answer."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import qmc

from calib import EmulatorSettings, RunTable, Workers, fit_emulator
from calib.core.prediction import Cotangent

GRID = np.array(list(product(np.linspace(0, 1, 6), np.linspace(0, 1, 5), np.linspace(0, 1, 5))))
ELSEWHERE = np.random.default_rng(99).random((200, 3))


def design(runs=40, inputs=3, seed=0):
    return qmc.LatinHypercube(inputs, rng=seed).random(runs)


def smooth(x):
    a, b, c = x.T
    return np.column_stack(
        [np.sin(3 * a) + b**2 + 0.5 * c + 1, np.exp(a * b) + c, np.cos(2 * c) * (1 + a) - b]
    )


def points(x):
    return {f"x{index}": column for index, column in enumerate(x.T)}


def table(x, y, errors=None):
    return RunTable(tuple(points(x)), tuple(f"y{index}" for index in range(y.shape[1])), x, y, errors)


def fit(x, y, errors=None, **settings):
    return fit_emulator(table(x, y, errors), EmulatorSettings(**settings), workers=Workers(1))


def error(emulator, truth=smooth, x=ELSEWHERE):
    """The worst observable's root mean square error over its spread."""
    return np.max(
        np.sqrt(np.mean((emulator.predict(points(x)).mean - truth(x)) ** 2, axis=0)) / truth(x).std(axis=0)
    )


def rms_pull(emulator, truth=smooth, x=ELSEWHERE):
    prediction = emulator.predict(points(x))
    return np.sqrt(np.mean(((prediction.mean - truth(x)) / prediction.sd) ** 2))


def assert_gradients(emulator, step, **tolerance):
    """Those of a random sum of the means and errors must be its central differences."""
    x = ELSEWHERE[:20]
    by_mean, by_sd = np.random.default_rng(3).normal(size=(2, len(x), len(emulator.observables)))
    prediction, pullback = emulator.predict_with_pullback(points(x))
    covariance, sd = prediction.covariance, prediction.sd
    by_variances = (by_sd * covariance.scale**2 / (2 * sd)) @ covariance.basis**2
    gradient = pullback(Cotangent(by_mean, by_variances, by_sd * sd / covariance.scale))
    for index, move in enumerate(step * np.eye(3)):
        up, down = emulator.predict(points(x + move)), emulator.predict(points(x - move))
        change = np.sum(by_mean * (up.mean - down.mean) + by_sd * (up.sd - down.sd), axis=1)
        assert gradient[f"x{index}"] == pytest.approx(change / (2 * step), **tolerance)


def status(validation, name):
    return next(check for check in validation.checks if check.name == name)
