"""The fast paths against scikit-learn and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from emulation.made_up_runs import ELSEWHERE, design, error, fit, points, smooth
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel

from calib.core.prediction import Cotangent
from calib.emulation.gp.kernels import JITTER, Hyperparameters
from calib.emulation.gp.processes import condition
from calib.emulation.gp.training import Form, Objective, Targets, hyperprior

X = design(30)
RNG = np.random.default_rng(0)
Y = smooth(X) + 0.02 * RNG.normal(size=(30, 3))
SHAPES = {"rbf": np.inf, "matern52": 2.5, "matern32": 1.5}
LENGTHS, AMPLITUDE, NOISE = np.array([0.4, 0.9, 1.7]), 1.3, np.linspace(0.001, 0.02, 30)


def hyperparameters(warps, trend):
    return Hyperparameters(np.r_[np.log(LENGTHS), warps, np.log([AMPLITUDE, *trend, 1, 1e-300])][None])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_warped_process_agrees_with_scikit_learn(shape):
    warps = np.array([2.0, -1.0, 0.5])
    hyper = hyperparameters(warps, [0.7, 1, 1, 1])
    processes, probed = condition(X, Form(shape, 0), hyper, NOISE[None], Y[None], ELSEWHERE)
    mean, variance, _ = replace(processes, with_variance=1).evaluate(ELSEWHERE, False)

    def warp(x):
        return np.log(1 + (np.exp(warps) - 1) * x) / warps

    kernel = AMPLITUDE * Matern(LENGTHS, nu=SHAPES[shape]) + ConstantKernel(0.7)
    oracle = GaussianProcessRegressor(kernel, alpha=NOISE + 2 * JITTER, optimizer=None).fit(warp(X), Y)
    expected_mean, expected_sd = oracle.predict(warp(ELSEWHERE), return_std=True)
    assert mean[0] == pytest.approx(expected_mean, abs=1e-8)
    assert variance[0] == pytest.approx(expected_sd[:, 0] ** 2, abs=1e-8)
    assert probed == pytest.approx(variance, abs=1e-10)


def test_the_likelihood_with_a_linear_trend_agrees_with_scikit_learn():
    form, hyper = Form("matern52", 1), hyperparameters(np.zeros(3), [1, 0.5, 1, 1])
    prior = replace(hyperprior(X, form), centre=hyper.vector[0])
    objective = Objective(Targets(X, Y[None, :, :1], NOISE[None], np.zeros((1, 30))), form, prior)
    value = objective(hyper.vector, np.array([0]))[0][0]
    # The linear terms are 12 (x - 1/2)(x' - 1/2), shared between three inputs.
    kernel = AMPLITUDE * Matern(LENGTHS, nu=2.5) + ConstantKernel(1) + 0.5 * 12 / 3 * DotProduct(0, "fixed")
    oracle = GaussianProcessRegressor(kernel, alpha=NOISE, optimizer=None).fit(X - 0.5, Y[:, 0])
    assert -value - 15 * np.log(2 * np.pi) == pytest.approx(oracle.log_marginal_likelihood_value_, abs=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_hyperparameter_gradients_are_those_of_the_objective(shape):
    unit, form = X * 1.1 - 0.05, Form(shape)
    targets = Targets(unit, np.array([Y[:, :2], Y[:, 1:]]), np.array([NOISE, 2 * NOISE]), np.zeros((2, 30)))
    objective, rows = Objective(targets, form, hyperprior(unit, form), repeats=1.5), np.arange(2)
    vector = objective.prior.centre + 0.5 * np.random.default_rng(1).normal(size=(2, 13))
    steps = 1e-5 * np.eye(13)
    numerical = [(objective(vector + h, rows)[0] - objective(vector - h, rows)[0]) / 2e-5 for h in steps]
    assert objective(vector, rows)[1] == pytest.approx(np.transpose(numerical), abs=1e-5)


def test_an_emulator_with_a_users_kernel_predicts_as_scikit_learn_does():
    kernel = ConstantKernel() * RBF([1.0, 1.0, 1.0]) + WhiteKernel(1e-2)
    errors = np.full((30, 1), 0.01)
    emulator = fit(X, Y[:, :1], errors, kernel=kernel, basis="observables", transform="none")
    alpha = errors[:, 0] ** 2 / Y[:, 0].var() + 1e-10
    oracle = GaussianProcessRegressor(kernel, alpha=alpha, normalize_y=True).fit(X, Y[:, 0])
    mean, sd = oracle.predict(ELSEWHERE, return_std=True)
    prediction = emulator.predict(points(ELSEWHERE))
    assert prediction["y0"] == pytest.approx(mean, abs=1e-5)
    latent = sd**2 - oracle.kernel_.k2.noise_level * Y[:, 0].var() + emulator.blend.members[0].floor
    pooled = replace(emulator, blend=replace(emulator.blend, scale=None)).predict(points(ELSEWHERE))
    assert pooled.sd[:, 0] ** 2 == pytest.approx(emulator.blend.gains[0] * latent, rel=1e-3)


def test_a_users_kernel_without_noise_is_given_some():
    x = np.repeat(X, 2, axis=0)
    y = smooth(x)[:, :1] + 0.02 * np.random.default_rng(2).normal(size=(60, 1))
    emulator = fit(x, y, kernel=ConstantKernel() * Matern([1.0] * 3, nu=2.5), transform="none", folds=3)
    assert error(emulator, lambda x: smooth(x)[:, :1]) < 0.1


def mixed(observables):
    rng = np.random.default_rng(3)
    return np.exp(
        0.3 * smooth(X) @ rng.normal(size=(3, observables)) + 0.02 * rng.normal(size=(30, observables))
    )


@pytest.mark.parametrize(
    ("observables", "settings"),
    [
        (12, {}),
        (20, {"basis": "observables", "transform": "log", "kernel": "matern32"}),
        (210, {"basis": "components", "weighted": True, "transform": "log", "kernel": "matern52"}),
        (2, {"kernel": RBF(1.0, "fixed"), "basis": "observables", "transform": "log", "folds": 3}),
    ],
    ids=["default", "borrowed variances", "low rank", "scikit-learn"],
)
def test_gradients_are_those_of_the_prediction(observables, settings):
    emulator = fit(X * [1, 10, 100], mixed(observables), **settings)
    x = (ELSEWHERE[:6] * 1.2 - 0.1) * [1, 10, 100]
    prediction, pullback = emulator.predict_with_pullback(points(x))
    assert prediction.mean == pytest.approx(emulator.predict(points(x)).mean, rel=1e-12)

    def parts(prediction):
        return prediction.mean, prediction.covariance.variances, prediction.covariance.scale

    rng = np.random.default_rng(4)
    by = [None if part is None else rng.normal(size=part.shape) / part for part in parts(prediction)]

    def total(x):
        pairs = zip(by, parts(emulator.predict(points(x))), strict=True)
        return sum(np.sum(weight * part, axis=1) for weight, part in pairs if part is not None)

    gradients = pullback(Cotangent(*by))
    for name, step in zip(emulator.parameters, np.diag([1e-5, 1e-4, 1e-3]), strict=True):
        numerical = (total(x + step) - total(x - step)) / (2 * step.sum())
        assert gradients[name] == pytest.approx(numerical, abs=1e-4 * np.abs(numerical).max())


def test_borrowed_variances_are_close_to_each_processes_own():
    (member,) = fit(
        X, mixed(24), basis="observables", transform="none", kernel="rbf", noise="fitted"
    ).blend.members
    (block,) = member.blocks
    assert block.processes.with_variance < 24
    own = (
        replace(block.processes, with_variance=24).evaluate(ELSEWHERE, False)[1].T @ block.loading[:, 0] ** 2
    )
    assert np.quantile(np.abs(np.log(member.evaluate(ELSEWHERE, False)[1] / own)), 0.95) < 0.15


def test_the_benchmarks_fused_recipe_gives_scikit_learns_numbers(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    from recipe import fit_recipe

    recipe = fit_recipe(X, mixed(6), [0] * 3, [1] * 3, components=3)
    mean, variances = recipe.predict(ELSEWHERE)
    fused = recipe.fused(points(X), "abcdef").predict(points(ELSEWHERE))
    assert fused.mean == pytest.approx(mean, abs=1e-8)
    assert fused.covariance.dense() == pytest.approx(recipe.covariance(variances), abs=1e-8)
