"""The stand-in for costly likelihoods, and frugal runs, against closed forms and quadrature."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import calib
from calib import FactoredCovariance, GaussianLikelihood, Parameters, SamplerSettings, sample
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.inference.likelihoods.gaussian import with_residuals
from calib.inference.sampling import sample as sampling
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.standin import source as learning
from calib.inference.sampling.standin.regression import StandIn, fit_regression
from calib.inference.sampling.target import Target
from calib.runtime.functions import BoundFunction, FunctionModel

FRUGAL = SamplerSettings(frugal=True)
PLANE = Parameters({"a": calib.Uniform(-6, 6), "b": calib.Uniform(-6, 6)})


def of_plane(function):
    return FunctionLikelihood(BoundFunction.bind(function, PLANE.names))


def bent(a, b):
    return -0.5 * a**2 - 2 * (b - np.sin(2 * a)) ** 2


def assert_is_quadrature(posterior, function):
    grid = np.array(np.meshgrid(*[np.arange(-5.995, 6, 0.01)] * 2)).reshape(2, -1)
    density = np.exp(function(*grid))
    mean = np.average(grid, axis=1, weights=density)
    sd = np.average((grid.T - mean) ** 2, axis=0, weights=density) ** 0.5
    assert posterior.diagnostics.converged, posterior.diagnostics.message
    assert np.abs(posterior.draws.mean(axis=0) - mean) / sd == pytest.approx([0, 0], abs=0.08)
    assert posterior.draws.std(axis=0) == pytest.approx(sd, rel=0.07)
    assert posterior.evidence.log == pytest.approx(np.log(density.mean()), abs=0.08)


class Uncertain:
    """A linear model with a covariance of its own, as an emulator has."""

    parameters, observables = tuple("abcdefghi"), tuple(f"y{row}" for row in range(60))
    slopes = np.random.default_rng(0).standard_normal((9, 60)) / 4

    def predict(self, points):
        values = np.column_stack([points[name] for name in self.parameters])
        own = FactoredCovariance(np.zeros((60, 60)), np.ones((60, 1)), np.full((len(values), 1), 0.5))
        return calib.Prediction(self.observables, values @ self.slopes, own)


UNCERTAIN = GaussianLikelihood(
    Uncertain(), calib.Data.from_errors(Uncertain.observables, np.ones(60), np.ones(60))
)


@pytest.mark.parametrize(
    "function",
    [
        bent,
        lambda a, b: np.logaddexp(-8 * ((a - 2) ** 2 + b**2), -1 - 2 * ((a + 2) ** 2 + (b - 1) ** 2)),
        lambda a, b: np.where(a + b < 0.5, bent(a, b), -np.inf),
    ],
    ids=["bent", "two modes", "cut"],
)
def test_a_frugal_run_is_right_with_few_calls(function):
    calls = []
    posterior = sample(PLANE, of_plane(lambda a, b: calls.append(len(a)) or function(a, b)), FRUGAL, seed=1)
    assert_is_quadrature(posterior, function)
    assert "stand-in" in posterior.diagnostics.sampler
    assert sum(calls) <= posterior.diagnostics.evaluations < 15_000


def test_a_frugal_fit_of_three_like_lines_finds_all_six_orders():
    energies, names = np.linspace(0, 1, 30), tuple(f"y{row}" for row in range(30))

    def lines(a, b, c):
        heights = sum(np.exp(-0.5 * ((energies[:, None] - centre) / 0.07) ** 2) for centre in (a, b, c))
        return dict(zip(names, heights, strict=True))

    parameters = Parameters(dict.fromkeys("abc", calib.Uniform(0, 1)))
    data = calib.Data.from_errors(names, np.ravel(list(lines(0.2, 0.5, 0.8).values())), np.full(30, 0.1))
    likelihood = GaussianLikelihood(FunctionModel(BoundFunction.bind(lines, parameters.names), names), data)
    draws = sample(parameters, likelihood, FRUGAL, seed=1).draws
    shares = np.unique(np.argsort(draws), axis=0, return_counts=True)[1] / len(draws)
    assert shares == pytest.approx([1 / 6] * 6, abs=0.03)


def test_a_bare_log_likelihood_is_learnt_as_a_sum_of_squares():
    def ridges(a, b, c, d):
        return -0.5 * (a**2 + c**2 + (b - a**2 / 2) ** 2 / 0.04 + (d - c**2 / 2) ** 2 / 0.04)

    parameters, rng = Parameters(dict.fromkeys("abcd", calib.Uniform(-4, 6))), np.random.default_rng(0)
    target = Target(parameters, FunctionLikelihood(BoundFunction.bind(ridges, parameters.names)))
    examples = target.examples(parameters.draw(1500, rng))
    a, b, c, d = rng.standard_normal((4, 500))
    draws = np.array([a, a**2 / 2 + 0.2 * b, c, c**2 / 2 + 0.2 * d])

    def error(seek_residuals):
        fit = fit_regression(Reparametrisation.unbounded(parameters), examples, None, seek_residuals, rng)
        return np.std(fit.evaluate(draws.T, False)[0] - ridges(*draws))

    assert 10 * error(True) < error(False)


def test_the_weights_correct_a_stand_in_that_is_wrong(monkeypatch):
    def shifted(*arguments):
        regression = fit_regression(*arguments)
        return replace(
            regression, centre=regression.centre + np.array([0, 0.3]) / regression.coordinates.width
        )

    monkeypatch.setattr(learning, "fit_regression", shifted)
    posterior = sample(PLANE, of_plane(bent), FRUGAL, seed=1)
    assert "stand-in" in posterior.diagnostics.sampler
    assert_is_quadrature(posterior, bent)


def test_what_no_stand_in_can_learn_is_sampled_directly():
    def comb(a, b):
        return np.where(np.sin(300 * a) > 0.995, bent(a, b), bent(a, b) - 30)

    posterior = sample(PLANE, of_plane(comb), SamplerSettings(frugal=True, ess=200), seed=1)
    assert posterior.diagnostics.message.startswith("The likelihood was sampled directly")


def test_a_tail_that_the_draws_lack_ends_the_shortcut(monkeypatch):
    def cut(*arguments):
        source, draws, logs = weighted(*arguments)
        return source, draws, np.where(draws.values[..., 0] < 1.9, logs, -np.inf)

    weighted = learning.Learnt.weighted
    monkeypatch.setattr(learning.Learnt, "weighted", cut)
    monkeypatch.setattr(learning.Learnt, "most_attempts", 2)
    posterior = sample(PLANE, of_plane(bent), FRUGAL, seed=1)
    assert "missed a tail" in posterior.diagnostics.message
    assert_is_quadrature(posterior, bent)


def test_a_solver_gets_a_stand_in_unless_told_otherwise():
    solver, settings = of_plane(calib.Pointwise(bent)), SamplerSettings(ess=100)
    assert "stand-in" in sample(PLANE, solver, settings, seed=1).diagnostics.sampler
    assert "stand-in" not in sample(PLANE, of_plane(bent), settings, seed=1).diagnostics.sampler
    settings = SamplerSettings(ess=100, frugal=False)
    assert "stand-in" not in sample(PLANE, solver, settings, seed=1).diagnostics.sampler
    with pytest.raises(ValueError, match="frugal"):
        SamplerSettings(frugal=True, kind="emcee")


@pytest.mark.parametrize(("misfit", "most"), [(0.0, 12_000), (0.1, 90_000)])
def test_a_frugal_study_counts_its_checks_in(misfit, most):
    calls, times = [], np.arange(1.0, 7)

    def decay(size, rate):
        calls.append((size, rate))
        return {f"y{t:g}": size * np.exp(-rate * t) for t in times}

    # A misfit brings a wide search, and a second fit with a model error.
    data = calib.Data.from_errors(
        list(decay(1, 1)), 2 * np.exp(-0.3 * times) + (misfit or 0.01) * (-1) ** times, [0.02] * 6
    )
    result = calib.Study(
        parameters={"size": calib.Uniform(0, 5), "rate": calib.Uniform(0, 1)},
        experiments=[calib.Experiment(calib.Pointwise(decay), data)],
        sampler=FRUGAL,
    ).run(jobs=1)
    assert ("model_error" in result.posterior.names) == bool(misfit)
    assert result.posterior.diagnostics.converged
    assert len(calls) < most


def test_a_large_model_with_a_covariance_gets_a_stand_in_by_default():
    parameters = Parameters({name: calib.Normal(0, 1) for name in Uncertain.parameters})
    posterior = sample(parameters, UNCERTAIN, SamplerSettings(ess=400), seed=1)
    slopes, noise = Uncertain.slopes, np.eye(60) + 0.5
    covariance = np.linalg.inv(np.eye(9) + slopes @ np.linalg.solve(noise, slopes.T))
    mean, sd = covariance @ slopes @ np.linalg.solve(noise, np.ones(60)), np.diag(covariance) ** 0.5
    assert "stand-in" in posterior.diagnostics.sampler
    assert np.abs((posterior.draws.mean(axis=0) - mean) / sd).max() < 0.1
    assert posterior.draws.std(axis=0) == pytest.approx(sd, rel=0.08)
    exact = stats.multivariate_normal(np.zeros(60), noise + slopes.T @ slopes).logpdf(np.ones(60))
    assert posterior.evidence.log == pytest.approx(exact, abs=0.1)
    points = parameters.points(posterior.draws[:5])
    assert posterior.log_likelihood.ravel()[:5] == pytest.approx(UNCERTAIN.log_likelihood(points))


@pytest.mark.parametrize("size", [10, 60])
def test_the_defensive_part_is_within_reach_in_any_number_of_parameters(size):
    """For a normal likelihood, the part's true share of the mass is a closed form."""

    class Parabola:
        def evaluate(self, values, gradient):
            return -0.5 * (values**2).sum(axis=1), None

    draws = np.random.default_rng(0).standard_normal((4000, size))
    stand_in = StandIn(tuple(map(str, range(size))), Parabola()).defending(draws, 0.35)
    odds = np.exp((1 - stand_in._power) * stand_in.knee) * stand_in._power ** (-size / 2)
    assert 0.35 < odds / (1 + odds) < 0.85


def test_whitened_residuals_square_to_chi_squared():
    points = dict(zip(Uncertain.parameters, np.random.default_rng(1).random((9, 4)), strict=True))
    assert (with_residuals(UNCERTAIN, points).residuals ** 2).sum(axis=1) == pytest.approx(
        UNCERTAIN.misfit(points).chi2
    )


def test_the_gradient_of_a_stand_in_matches_its_differences():
    parameters, rng = (
        Parameters({"a": calib.LogUniform(0.1, 9), "b": calib.Normal(0, 2)}),
        np.random.default_rng(0),
    )
    examples = Target(parameters, of_plane(bent)).examples(parameters.draw(500, rng))
    regression = fit_regression(Reparametrisation.unbounded(parameters), examples, None, False, rng)
    stand_in = StandIn(parameters.names, regression, knee=-3.0)
    values = parameters.draw(50, rng)
    for name, step in zip("ab", 3e-3 * np.eye(2), strict=True):
        above, below = (stand_in.log_likelihood(parameters.points(values + sign * step)) for sign in (1, -1))
        slopes = stand_in.with_gradient(parameters.points(values))[1][name]
        assert slopes == pytest.approx((above - below) / 6e-3, rel=0.03, abs=0.05)


@pytest.mark.parametrize("rounds", [2, 3, 4])
def test_a_frugal_run_resumes_with_the_same_draws(tmp_path, monkeypatch, rounds):
    def interrupting(self, state):
        save(self, state)
        if state.rounds == rounds:
            raise KeyboardInterrupt

    whole, save = sample(PLANE, of_plane(bent), FRUGAL, seed=1), sampling.Checkpoint.save
    monkeypatch.setattr(sampling, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(sampling.Checkpoint, "save", interrupting)
    with pytest.raises(KeyboardInterrupt):
        sample(PLANE, of_plane(bent), FRUGAL, seed=1, checkpoint=tmp_path / "state.nc")
    resumed = sample(PLANE, of_plane(bent), FRUGAL, seed=1, checkpoint=tmp_path / "state.nc")
    assert np.array_equal(resumed.draws, whole.draws)
