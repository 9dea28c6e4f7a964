"""Each of the sampler's rules of thumb, on a case that goes wrong or takes far longer without it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from inference import targets
from scipy import special, stats

import calib
from calib import SamplerSettings, Uniform, sample
from calib.core.arrays import as_matrix, as_points
from calib.core.likelihood import Likelihood
from calib.inference.diagnostics import pareto_smooth
from calib.inference.sampling import sample as sampling
from calib.inference.sampling.audit import regions, tails
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers import guided, importance, metropolis, moves, stage, weighting
from calib.inference.sampling.search.peaks import Earlier
from calib.inference.sampling.standin import regression, source
from calib.inference.sampling.standin.shortfall import seek_shortfall
from calib.inference.sampling.target import Target
from calib.runtime.functions import FunctionModel

FRUGAL = SamplerSettings(frugal=True)


def on_a_plane(function):
    grid = np.array(np.meshgrid(*[np.arange(-5.995, 6, 0.01)] * 2)).reshape(2, -1)
    density = np.exp(function(*grid))
    mean = np.average(grid, axis=1, weights=density)
    sd = np.average((grid.T - mean) ** 2, axis=0, weights=density) ** 0.5
    return targets.known([Uniform(-6, 6)] * 2, lambda x: function(*x.T), mean, sd, np.log(density.mean()))


def calls(problem, seeds=range(3), settings=FRUGAL, **keywords):
    """The median evaluations of fits, each of which must be right."""
    fits = [sample(problem.parameters, problem.likelihood, settings, seed=seed, **keywords) for seed in seeds]
    assert all(fit.diagnostics.converged and max(problem.errors(fit.draws)) < 0.1 for fit in fits)
    return np.median([fit.diagnostics.evaluations for fit in fits])


@pytest.mark.long
def test_a_stand_in_needs_its_defensive_part_for_a_heavy_tail(monkeypatch):
    problem = on_a_plane(lambda a, b: -2 * np.log1p((15 * a) ** 2 / 3) - 2 * b**2)
    usual = calls(problem, range(9))
    monkeypatch.setattr(source, "_WIDE_SHARE", 1e-6)
    assert calls(problem, range(9)) > 1.3 * usual


def test_a_rough_fit_needs_the_tempered_part_of_its_proposal_on_a_bent_ridge(monkeypatch):
    problem, settings, defended = (
        targets.banana(2),
        SamplerSettings(ess=100, r_hat=1.05),
        importance._defended,
    )

    def error_of_the_sd():
        fits = (sample(problem.parameters, problem.likelihood, settings, seed=seed) for seed in range(48))
        return np.mean([problem.errors(fit.draws)[1] for fit in fits])

    usual = error_of_the_sd()
    monkeypatch.setattr(importance, "_defended", lambda job, fitted, _, log: defended(job, fitted, None, log))
    assert error_of_the_sd() > 1.5 * usual


@pytest.mark.long
def test_a_bare_likelihood_is_learnt_sooner_as_a_sum_of_squares(monkeypatch):
    problem = targets.known(
        [Uniform(-10, 10)] * 8,
        lambda x: (
            -0.5
            * (x[:, ::2] ** 2 + (x[:, 1::2] - 2 * np.log(np.cosh(0.8 * x[:, ::2]))) ** 2 / 0.1).sum(axis=1)
        ),
        0,
        1,
        0,
    )
    tried, first = weighting.Weighting._tried, []

    def first_trial(self, job, rng):
        if isinstance(self.source, source.Learnt):
            first.append(self.worth() / self.log_weights.size)
            raise KeyboardInterrupt
        return tried(self, job, rng)

    monkeypatch.setattr(weighting.Weighting, "_tried", first_trial)
    for least in (regression._CONSTANT, np.inf):
        monkeypatch.setattr(regression, "_CONSTANT", least)
        for seed in range(3):
            with pytest.raises(KeyboardInterrupt):
                sample(problem.parameters, problem.likelihood, FRUGAL, seed=seed)
    assert np.median(first[:3]) > 2 * np.median(first[3:])


def test_a_stand_in_needs_its_wall_for_a_cut(monkeypatch):
    problem = on_a_plane(
        lambda a, b: np.where(a + b < -2.5, -0.5 * a**2 - 2 * (b - np.sin(2 * a)) ** 2, -np.inf)
    )
    usual = calls(problem, [0])
    monkeypatch.setattr(regression, "_WALL_MARGIN", 1e3)
    assert calls(problem, [0]) > 3 * usual


def student():
    sd = np.sqrt(stats.t(3).expect(lambda x: x**2, lb=-100, ub=100, conditional=True))
    return targets.known([Uniform(-100, 100)] * 10, lambda x: -2 * np.log1p(x**2 / 3).sum(axis=1), 0, sd, 0)


def test_a_draw_that_outweighs_all_others_sends_the_proposal_back(monkeypatch):
    problem, judged = targets.normal(), weighting.Weighting._judged

    def with_one_heavy_draw(self, job, rng):
        """The first attempt has half of its weight on one draw, which Pareto's k does not see."""
        if self.attempts == 1 and np.ptp(np.sort(self.log_weights, axis=None)[-2:]) < 3:
            self.log_weights[0, 0] = special.logsumexp(self.log_weights)
        return judged(self, job, rng)

    monkeypatch.setattr(weighting.Weighting, "_judged", with_one_heavy_draw)
    monkeypatch.setattr(weighting, "_FAR_SHORT", np.inf)
    usual = calls(problem, [0], SamplerSettings())
    monkeypatch.setattr(importance.Adaptive, "hopeless", 1e-9)
    fit = sample(problem.parameters, problem.likelihood, seed=0)
    assert fit.diagnostics.evaluations > 1.5 * usual


def test_first_draws_that_fall_far_short_teach_another_proposal(monkeypatch):
    problem, tried = targets.normal(), weighting.Weighting._tried

    def with_a_lucky_trial(self, job, rng):
        """The first proposal that a trial approves is in truth half as wide as it should be."""
        stage = tried(self, job, rng)
        if stage.attempts > 1 or not stage.planned:
            return stage
        proposal = stage.source.proposal
        narrow = tuple(replace(each, factors=each.factors / 2) for each in proposal.mixtures)
        source = replace(stage.source, proposal=replace(proposal, mixtures=narrow))
        return replace(weighting.Weighting.start(job, source, stage.efficiencies), planned=stage.planned)

    monkeypatch.setattr(weighting.Weighting, "_tried", with_a_lucky_trial)
    settings = SamplerSettings(ess=30_000)
    usual = calls(problem, settings=settings)
    monkeypatch.setattr(weighting, "_FAR_SHORT", np.inf)
    assert calls(problem, settings=settings) > 1.3 * usual


def test_weighted_draws_go_on_until_the_sd_of_a_skewed_posterior_is_settled(monkeypatch):
    problem = targets.known([calib.LogNormal(0, 0.7)], lambda x: -0.01 * np.log(x[:, 0]) ** 2, 0, 1, 0)

    def weighted():
        fit = sample(problem.parameters, problem.likelihood, FRUGAL, seed=0)
        assert "stand-in" in fit.diagnostics.sampler
        return fit.diagnostics.ess["x0"]

    usual = weighted()
    monkeypatch.setattr(stage, "_SD_ERROR", np.inf)
    assert usual > 1.5 * weighted()


@pytest.mark.slow
def test_one_heavy_tail_has_all_tails_covered():
    assert calls(student(), range(101, 121), SamplerSettings())


@dataclass(frozen=True)
class WithSlopes(Likelihood):
    """Its `function` takes a matrix of points, and gives the logarithms and their gradients."""

    function: Callable
    size: int = 10
    differentiable = True

    @property
    def parameters(self):
        return tuple(f"x{index}" for index in range(self.size))

    def log_likelihood(self, points):
        return self.with_gradient(points)[0]

    def with_gradient(self, points):
        logs, slopes = self.function(as_matrix(points, self.parameters))
        return logs, as_points(slopes, self.parameters)


def test_trajectories_neither_end_at_bounds_nor_shorten_their_steps_for_them(monkeypatch):
    marginal, tuned = stats.truncnorm(-2.5, 2.5, 0.5, 0.2), moves.Hamiltonian.tuned
    problem = replace(
        targets.known([Uniform(0, 1)] * 30, None, marginal.mean(), marginal.std(), 0),
        likelihood=WithSlopes(lambda x: (-12.5 * ((x - 0.5) ** 2).sum(axis=1), -25 * (x - 0.5)), 30),
    )

    def cost():
        settings = SamplerSettings(ess=490)
        fits = [sample(problem.parameters, problem.likelihood, settings, seed=seed) for seed in range(4)]
        assert max(problem.errors(np.vstack([fit.draws for fit in fits]))) < 0.1
        return sum(fit.diagnostics.evaluations for fit in fits)

    free = cost()
    monkeypatch.setattr(guided, "_WALLED", 1)
    walled = cost()
    monkeypatch.setattr(
        moves.Hamiltonian, "tuned", lambda self, last: tuned(self, last._replace(walled=last.walled & False))
    )
    assert free < walled < cost() / 1.5


def funnel_with_slopes(x):
    squares = (x[:, 1:] ** 2).sum(axis=1) * np.exp(-x[:, 0])
    return -squares / 2 - 4.5 * x[:, 0], np.column_stack([squares / 2 - 4.5, -x[:, 1:] * np.exp(-x[:, :1])])


FUNNEL = calib.Parameters(
    {"x0": calib.Normal(0, 1.8)} | {f"x{index}": Uniform(-60, 60) for index in range(1, 10)}
)


def test_a_short_step_now_and_then_frees_points_from_a_neck(monkeypatch):
    target, coordinates = (
        Target(FUNNEL, WithSlopes(funnel_with_slopes)),
        Reparametrisation.unbounded(FUNNEL).straight,
    )
    kernel = moves.Hamiltonian(coordinates, np.diag(1 / coordinates.width), duration=1.5, step=0.3)

    def freed():
        rng = np.random.default_rng(0)
        start = np.column_stack([np.full(100, -6), rng.normal(0, np.exp(-3), (100, 9))])
        points, gradient = coordinates.with_gradient(target, coordinates.to_latent(start))
        for _ in range(100):
            points, gradient, *_ = kernel.move(target, points, gradient, rng)
        return np.mean(points.values[:, 0] > -5)

    assert freed() > 0.05
    monkeypatch.setattr(moves, "_SHORT_SHARE", 0)
    assert freed() == 0


@pytest.mark.slow
def test_chains_need_jumps_from_their_longer_runs_to_finish_a_funnel(monkeypatch):
    def converged():
        likelihood, settings = WithSlopes(funnel_with_slopes), SamplerSettings(max_evaluations=2_000_000)
        return sum(sample(FUNNEL, likelihood, settings, seed=seed).diagnostics.converged for seed in range(8))

    usual, refined = converged(), guided.Guided.refined
    monkeypatch.setattr(
        guided.Guided, "refined", lambda self, *given: refined(self, *given) if self.problem else self
    )
    assert usual > converged()


@pytest.mark.slow
def test_chains_with_gradients_get_the_sds_of_heavy_tails():
    likelihood = WithSlopes(lambda x: (-2 * np.log1p(x**2 / 3).sum(axis=1), -4 * x / (3 + x**2)))
    assert calls(replace(student(), likelihood=likelihood), range(6), SamplerSettings())


def test_chains_run_on_until_the_sd_of_a_skewed_posterior_is_settled(monkeypatch):
    exact = stats.lognorm(0.7).mean(), stats.lognorm(0.7).std()
    problem = targets.known([calib.LogNormal(0, 0.7)], lambda x: 0 * x[:, 0], *exact, 0)

    def ess():
        fit = sample(problem.parameters, problem.likelihood, SamplerSettings(kind="hmc"), seed=0)
        assert fit.diagnostics.converged
        return fit.diagnostics.ess["x0"], problem.errors(fit.draws)[1]

    reached, error = ess()
    # The kurtosis is 21, so an error of 2.5% in the sd takes about 8,000 draws.
    assert reached > 4000 and error < 0.08
    monkeypatch.setattr(stage, "_SD_ERROR", np.inf)
    assert ess()[0] < 4000


def test_walkers_are_fetched_from_a_side_peak_of_no_mass(monkeypatch):
    problem = targets.known(
        [Uniform(-6, 6)] * 2,
        lambda x: np.logaddexp(targets.log_normal(x, 0, 0.1), targets.log_normal(x, -4, 0.1) - 30),
        0,
        0.1,
        0,
    )
    settings = SamplerSettings(kind="metropolis", max_evaluations=400_000)
    assert calls(problem, [0], settings)
    monkeypatch.setattr(metropolis, "without_stragglers", lambda window, rng: window[:, -1])
    assert not sample(problem.parameters, problem.likelihood, settings, seed=0).diagnostics.converged


def cost_of_funnels():
    """The evaluations of eight fits. One that fails counts with its whole limit."""
    problem, settings = targets.funnel(10), SamplerSettings(max_evaluations=4_000_000)
    fits = (
        sample(problem.parameters, problem.likelihood, settings, seed=seed).diagnostics for seed in range(8)
    )
    return sum(fit.evaluations if fit.converged else settings.max_evaluations for fit in fits)


@pytest.fixture(scope="module")
def usual_cost():
    return cost_of_funnels()


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch",
    [
        (importance.Adaptive, "growth", 1),
        (tails, "_COPIED", 0),
        (tails, "_BODY_SHARE", 1e-9),
        (stage.Job, "covers_cheaply", False),
    ],
    ids=lambda switch: switch[1],
)
def test_a_funnel_fails_or_takes_longer_without_each_rule_of_the_proposal(switch, usual_cost, monkeypatch):
    monkeypatch.setattr(*switch)
    assert cost_of_funnels() > 1.1 * usual_cost


def chained_ridges(size, stiffness):
    """Rosenbrock's density, whose marginals follow from one integral at each link."""

    def link(first, second):
        return -stiffness * (second - first**2) ** 2 - (1 - first) ** 2

    grid = np.linspace(-5, 5, 2001)
    transfer, before, after = np.exp(link(grid[:, None], grid)), [np.ones(len(grid))], [np.ones(len(grid))]
    for _ in range(size - 1):
        before.append(before[-1] @ transfer)
        after.insert(0, transfer @ after[0])
    density = np.multiply(before, after)
    mean, square = (density @ grid**power / density.sum(axis=1) for power in (1, 2))
    return targets.known(
        [Uniform(-5, 5)] * size,
        lambda x: link(x[:, :-1], x[:, 1:]).sum(axis=1),
        mean,
        np.sqrt(square - mean**2),
        0,
    )


@pytest.mark.slow
def test_the_end_of_a_long_ridge_needs_more_particles_than_other_tails(monkeypatch):
    problem = chained_ridges(10, 100)

    def worst():
        fits = (sample(problem.parameters, problem.likelihood, seed=seed) for seed in range(16))
        return max(max(problem.errors(fit.draws)) for fit in fits if fit.diagnostics.converged)

    assert worst() < 0.1
    monkeypatch.setattr(tails, "_MOST_BATCHES", 1)
    assert worst() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("size", "stiffness"), [(5, 30), (6, 10), (7, 100)])
def test_a_stand_in_does_not_pass_with_part_of_a_ridge_unlearnt(size, stiffness):
    problem, settings = chained_ridges(size, stiffness), SamplerSettings(frugal=True, max_evaluations=150_000)
    fits = [sample(problem.parameters, problem.likelihood, settings, seed=seed) for seed in range(1, 9)]
    errors = [max(problem.errors(fit.draws)) for fit in fits if fit.diagnostics.converged]
    assert errors
    assert max(errors) < 0.1


def test_the_search_finds_where_a_stand_in_is_too_low_though_its_weights_are_even():
    def normal(x):
        return -0.5 * (x**2).sum(axis=1)

    def target(function):
        problem = targets.known([Uniform(-9, 9)] * 6, function, 0, 1, 0)
        return Target(problem.parameters, problem.likelihood)

    rng = np.random.default_rng(0)
    exact, cut = target(normal), target(lambda x: normal(x) - 30 * np.maximum(x[:, 0] - 1.5, 0))
    draws = rng.normal(size=(300, 6))
    drawn = exact.examples(draws[draws[:, 0] < 1.5])
    assert seek_shortfall(exact, cut, drawn, 256, rng)[1] > regions.SHORTFALL
    assert seek_shortfall(exact, exact, drawn, 256, rng)[1] < regions.SHORTFALL


def test_the_defensive_part_gets_its_share_though_one_draw_lies_vastly_low():
    logs = np.append(-np.random.default_rng(0).chisquare(4, 1000) / 2, -1e37)
    fitted = SimpleNamespace(evaluate=lambda values, gradient: (logs, None))
    defended = regression.StandIn(tuple("abcd"), fitted).defending(np.empty((1001, 4)), 0.4)
    assert defended._wide_share(logs).mean() == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("logs", [[0, 1e30], [-1e30, -1e30], [0, np.inf], [-np.inf, -np.inf]])
def test_a_stand_in_that_has_run_wild_still_gets_a_defensive_part(logs):
    fitted = SimpleNamespace(evaluate=lambda values, gradient: (np.array(logs, dtype=float), None))
    assert np.isfinite(regression.StandIn(("a",), fitted).defending(np.empty((2, 1)), 0.4).knee)


def test_even_weights_pass_whatever_the_shape_of_their_tail(monkeypatch):
    logs = np.log1p(np.minimum(1e-4 * stats.pareto(0.8).rvs(2400, random_state=0), 1))
    assert pareto_smooth(logs)[1] > 0.7
    assert not weighting.heavy_tail(logs, 2000)
    monkeypatch.setattr(weighting, "_ORDINARY", 0)
    assert weighting.heavy_tail(logs, 2000)


def test_a_sum_of_squares_is_climbed_in_fewer_calls(monkeypatch):
    matrix, names = np.random.default_rng(0).normal(size=(8, 30)) / 2, [f"y{row}" for row in range(30)]
    parameters, count = calib.Parameters(dict.fromkeys("abcdefgh", Uniform(-0.5, 0.5))), []

    def model(**points):
        count.append(len(points["a"]))
        return dict(zip(names, np.tanh(np.column_stack(list(points.values())) @ matrix).T, strict=True))

    forward = FunctionModel.probe(model, parameters.points(parameters.draw(3, np.random.default_rng(0))))
    likelihood = calib.GaussianLikelihood(forward, calib.Data.from_errors(names, np.zeros(30), 0.02))

    def climbing():
        count.clear()
        peaks = sampling.search(parameters, likelihood, SamplerSettings(ess=100), seed=0)
        np.testing.assert_allclose(peaks.tops.values, np.zeros((1, 8)), atol=2e-3)
        return sum(count) - peaks.surveyed

    usual = climbing()
    monkeypatch.setattr(Target, "sum_of_squares", False)
    assert climbing() > 2 * usual


def test_a_good_guess_saves_the_tempering_and_a_bad_one_costs_only_its_trial(monkeypatch):
    problem = targets.known([Uniform(-1e3, 1e3)] * 3, lambda x: targets.log_normal(x, 1, 0.01), 1, 0.01, 0)
    good = dict(
        zip(problem.parameters.names, np.random.default_rng(0).normal(1, 0.015, (3, 1000)), strict=True)
    )
    bad, settings = {name: values + 500 for name, values in good.items()}, SamplerSettings(ess=200)
    cold, warm, misled = (
        calls(problem, [0], settings, earlier=Earlier(0, guess)) for guess in ({}, good, bad)
    )
    assert warm < cold - 2000
    assert misled < cold + 3000


def test_a_guess_does_not_hide_a_mode_that_it_lacks():
    problem = targets.two_modes()
    guess = dict(
        zip(problem.parameters.names, np.random.default_rng(0).normal(-5, 0.3, (4, 1000)), strict=True)
    )
    assert calls(problem, [0], SamplerSettings(max_evaluations=400_000), earlier=Earlier(0, guess))


def two_modes(x):
    """30% of the mass about +2, and the rest in a narrower mode about -2."""
    widths = np.array([[[1.0]], [[0.7]]])
    z = (x - [[[2]], [[-2]]]) / widths
    logs = np.log([[0.3], [0.7]]) - (z**2 / 2 + np.log(widths)).sum(axis=2)
    return special.logsumexp(logs, axis=0), -(special.softmax(logs, axis=0)[:, :, None] * z / widths).sum(
        axis=0
    )


@pytest.mark.parametrize("guessed", [False, True], ids=["from the peaks", "from one mode"])
def test_chains_with_gradients_weigh_two_modes_without_tempering(guessed):
    likelihood = WithSlopes(two_modes, 12)
    names, rng = likelihood.parameters, np.random.default_rng(0)
    guess = Earlier(0, as_points(rng.normal(2, 1, (1000, 12)), names)) if guessed else None
    fit = sample(calib.Parameters(dict.fromkeys(names, Uniform(-8, 8))), likelihood, seed=0, earlier=guess)
    assert fit.diagnostics.converged and "Hamiltonian" in fit.diagnostics.sampler
    assert np.mean(fit.draws.mean(axis=1) < 0) == pytest.approx(0.7, abs=0.03)


def test_the_stand_in_is_a_sampler_like_any_other():
    problem = targets.normal()
    posterior = sample(
        problem.parameters, problem.likelihood, SamplerSettings(kind="stand-in", ess=400), seed=0
    )
    assert "stand-in" in posterior.diagnostics.sampler
    assert max(problem.errors(posterior.draws)) < 0.1
    assert posterior.evidence.log == pytest.approx(problem.log_evidence, abs=0.1)
