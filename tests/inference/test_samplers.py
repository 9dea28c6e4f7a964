import importlib

import numpy as np
import pytest
from inference import targets
from scipy import stats

from calib import (
    Fixed,
    InputError,
    LogUniform,
    Normal,
    Parameters,
    SamplerSettings,
    Uniform,
    Workers,
    bayes_factor,
    sample,
)
from calib.core.likelihood import LikelihoodSum
from calib.core.settings import parse
from calib.inference.sampling import settings as settings_module, target as target_module
from calib.inference.sampling.samplers import external, importance, weighting
from calib.inference.sampling.settings import MOST_DRAWS, for_size


def run(problem, seed=0, workers=None, **settings):
    return sample(
        problem.parameters, problem.likelihood, SamplerSettings(**settings), seed=seed, workers=workers
    )


def assert_right(problem, posterior, tolerance=0.05):
    assert posterior.diagnostics.converged, posterior.diagnostics.message
    assert max(problem.errors(posterior.draws)) < tolerance
    assert abs(posterior.evidence.log - problem.log_evidence) < 4 * posterior.evidence.error < 0.6
    assert len(posterior.draws) <= MOST_DRAWS


HARD = {
    "needle": targets.needle(),
    "curved ridge": targets.banana(),
    "curved ridge in six dimensions": targets.banana(6),
    "on a bound": targets.on_a_bound(),
    "eighteen bent parameters without a gradient": targets.known(
        [Uniform(-10, 10)] * 18,
        lambda x: targets.log_normal(
            np.hstack([x[:, ::2], x[:, 1::2] - np.sin(x[:, ::2])]), 0, np.repeat([1, 0.3], 9)
        ),
        0,
        np.tile([1, np.sqrt(0.09 + (1 - np.exp(-2)) / 2)], 9),
        -18 * np.log(20),
    ),
    "a ridge cut by the box": targets.known(
        [Uniform(0, 1)] * 2, lambda x: targets.log_normal(x.sum(axis=1)[:, None], 1, 1e-4), 0.5, 12**-0.5, 0
    ),
    "mostly ruled out": targets.known(
        [Uniform(0, 1)] * 3,
        lambda x: np.where(x.sum(axis=1) < 0.3, 0, -np.inf),
        0.075,
        0.3 * np.sqrt(3 / 80),
        np.log(0.3**3 / 6),
    ),
    "far in the prior's tail": targets.known(
        [Normal(0, 1)],
        lambda x: targets.log_normal(x, 20, 0.1),
        20 / 1.01,
        101**-0.5,
        stats.norm.logpdf(20, 0, 1.01**0.5),
    ),
    "a billionth of the prior's width": targets.known(
        [Uniform(-1e3, 1e3)] * 2, lambda x: targets.log_normal(x, 1, 1e-6), 1, 1e-6, -2 * np.log(2e3)
    ),
}


@pytest.mark.parametrize("problem", HARD.values(), ids=HARD)
def test_default_settings_on_hard_shapes(problem):
    assert_right(problem, run(problem))


def test_the_needle_is_right_across_as_well_as_along():
    first, second = (run(HARD["needle"]).draws / HARD["needle"].sd).T
    assert np.std(second - 0.99999 * first) == pytest.approx(np.sqrt(1 - 0.99999**2), rel=0.03)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("size", "widths"), [(4, (0.3, 0.3)), (4, (0.2, 1.0)), (4, (1.0, 0.2)), (12, (0.3, 0.6))]
)
@pytest.mark.long
def test_far_modes_get_their_weights(size, widths, seed):
    problem = targets.two_modes(size, widths)
    posterior = run(problem, seed)
    assert_right(problem, posterior)
    assert (posterior["x0"] > 0).mean() == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize(
    "rounded",
    [
        lambda function, x: function(x.astype(np.float32)).astype(np.float32),
        lambda function, x: function(x.round(6)).round(4),
    ],
    ids=["single precision", "printed numbers"],
)
def test_a_function_of_few_digits_keeps_its_narrow_mode(rounded):
    def exact(x):
        return np.logaddexp(targets.log_normal(x, 0.3, 0.03), targets.log_normal(x, 0.7, 0.01))

    sd = np.sqrt(0.2**2 + (0.03**2 + 0.01**2) / 2)
    problem = targets.known([Uniform(0, 1)] * 5, lambda x: rounded(exact, x), 0.5, sd, np.log(2))
    assert_right(problem, run(problem, 1, max_evaluations=500_000))


def test_the_default_limit_grows_with_the_parameters_and_a_stated_one_does_not():
    assert (
        for_size(SamplerSettings(), 28).max_evaluations == 2 * for_size(SamplerSettings(), 3).max_evaluations
    )
    assert for_size(SamplerSettings(max_evaluations=5_000_000), 80).max_evaluations == 5_000_000


def test_a_heavy_tailed_scale_against_its_bound():
    problem, distribution = targets.heavy_scale()
    # Now and then one far draw puts the sd 20% off, and the audit fails that fit.
    passed = [fit for fit in (run(problem, seed) for seed in range(4)) if fit.diagnostics.converged]
    assert len(passed) >= 3
    for posterior in passed:
        levels = distribution(posterior["x1"])
        assert stats.kstest(levels, "uniform").statistic < 0.015
        assert (levels > 0.99).mean() == pytest.approx(0.01, abs=0.003)
        assert posterior.evidence.log == pytest.approx(problem.log_evidence, abs=0.02)


@pytest.mark.parametrize("kind", ["importance", "hmc", "emcee", "metropolis"])
def test_each_sampler_finds_known_moments_and_evidence(kind):
    problem = targets.normal()
    posterior = run(problem, kind=kind, ess=1000)
    assert_right(problem, posterior, 0.08)
    assert min(posterior.diagnostics.ess.values()) >= 1000
    expected = problem.likelihood.log_likelihood(posterior.points)
    np.testing.assert_allclose(posterior.log_likelihood.ravel(), expected)


@pytest.mark.long
def test_dynesty_agrees_with_the_closed_form_and_the_default():
    pytest.importorskip("dynesty")
    problem = targets.normal(2)
    nested = run(problem, kind="dynesty", ess=400, r_hat=1.02)
    assert_right(problem, nested, 0.12)
    factor = bayes_factor(run(problem).evidence, nested.evidence)
    assert abs(factor.log) < 3 * factor.error


def test_gradients_are_chosen_in_many_dimensions_only():
    few, many = targets.linear(3), targets.linear(12)
    assert run(few).diagnostics.sampler == "importance sampling"
    posterior = run(many)
    assert posterior.diagnostics.sampler == "Hamiltonian Monte Carlo"
    assert_right(many, posterior, 0.07)


def test_trajectories_reach_the_ends_of_a_curved_ridge():
    assert_right(targets.banana(), run(targets.banana(), kind="hmc"), 0.1)


@pytest.mark.parametrize("problem", [targets.two_modes(), targets.linear(3)], ids=["no gradient", "gradient"])
def test_chains_take_over_from_heavy_tailed_weights(problem, monkeypatch):
    monkeypatch.setattr(weighting, "heavy_tail", lambda *_: "the weights have a heavy tail")
    monkeypatch.setattr(importance.Adaptive, "most_attempts", 1)
    posterior = run(problem)
    assert posterior.diagnostics.markov
    assert_right(problem, posterior, 0.07)
    forced = run(problem, kind="importance").diagnostics
    assert not forced.converged
    assert "heavy tail" in forced.message


def test_the_tail_diagnostic_catches_a_proposal_that_is_too_narrow():
    def verdict(width):
        draws = width * np.random.default_rng(0).standard_normal((40_000, 6))
        logs = (stats.norm.logpdf(draws) - stats.norm.logpdf(draws, 0, width)).sum(axis=1)
        return bool(weighting.heavy_tail(logs, 2000))

    assert verdict(0.4)
    assert not verdict(1.2)


@pytest.mark.parametrize(
    ("problem", "kind"),
    [(targets.banana(), "auto"), (targets.linear(9), "auto"), (targets.normal(2), "metropolis")],
)
def test_the_reported_ess_and_evidence_error_match_the_scatter_between_seeds(problem, kind):
    posteriors = [run(problem, seed, kind=kind, ess=200) for seed in range(12)]
    pulls = [
        (each.draws.mean(axis=0) - problem.mean) / problem.sd * np.sqrt(list(each.diagnostics.ess.values()))
        for each in posteriors
    ]
    evidence = [(each.evidence.log - problem.log_evidence) / each.evidence.error for each in posteriors]
    assert 0.5 < np.sqrt(np.mean(np.square(pulls))) < 1.5
    assert 0.5 < np.sqrt(np.mean(np.square(evidence))) < 1.7


@pytest.mark.parametrize("kind", ["emcee", "metropolis"])
def test_chains_that_agree_but_miss_a_mode_fail(kind):
    diagnostics = run(targets.two_modes(4, (0.15, 1.0)), kind=kind, ess=500).diagnostics
    assert max(diagnostics.r_hat.values()) <= 1.01
    assert not diagnostics.converged
    assert "the mode at x0 = " in diagnostics.message


def test_walkers_that_never_cross_between_modes_fail():
    posterior = run(targets.two_modes(), kind="metropolis", max_evaluations=150_000)
    assert not posterior.diagnostics.converged
    assert posterior.evidence is None


@pytest.mark.parametrize("limit", [1, 7000])
@pytest.mark.parametrize("kind", ["auto", "hmc", "emcee", "metropolis"])
def test_a_run_that_meets_its_limit_says_so_and_what_to_do(kind, limit):
    diagnostics = run(targets.normal(), kind=kind, max_evaluations=limit).diagnostics
    assert not diagnostics.converged
    assert "raise max_evaluations" in diagnostics.message
    # The search for peaks and one round always run; a whole run takes over 60,000.
    assert diagnostics.evaluations < 40_000


@pytest.mark.parametrize("kind", ["emcee", "metropolis"])
def test_no_walker_starts_or_stays_where_the_likelihood_is_zero(kind):
    problem = targets.known(
        [Uniform(0, 10)], lambda x: np.where(x[:, 0] < 1, 0, -np.inf), 0.5, 12**-0.5, -np.log(10)
    )
    assert_right(problem, run(problem, kind=kind, ess=400), 0.08)


def test_a_likelihood_that_is_zero_everywhere_is_refused():
    with pytest.raises(InputError, match="zero at all of"):
        run(
            targets.known([Uniform(0, 1)], lambda x: np.full(len(x), -np.inf), 0, 0, 0),
            max_evaluations=10_000,
        )


def test_nan_stops_a_run_unless_the_prior_all_but_rules_the_point_out():
    lowest = []

    def problem(sd):
        def log_likelihood(x):
            lowest.append(x.min())
            return 0 * np.sqrt(x[:, 0]) + targets.log_normal(x, 240, sd)

        return targets.known(
            [Normal(240, sd)], log_likelihood, 240, sd / 2**0.5, stats.norm.logpdf(0, 0, sd * 2**0.5)
        )

    assert_right(problem(30), run(problem(30)))
    assert min(lowest) < 0
    with pytest.raises(InputError, match="the log-likelihood is NaN at x0 = -"):
        run(problem(100))


def test_a_basin_that_few_draws_of_the_prior_reach_is_found():
    centres = np.random.default_rng(0).uniform(0.2, 0.8, (2, 10))

    def log_likelihood(x):
        return np.logaddexp(targets.log_normal(x, centres[0], 0.03), targets.log_normal(x, centres[1], 0.014))

    problem = targets.known([Uniform(0, 1)] * 10, log_likelihood, 0, 1, np.log(2))
    draws = problem.parameters.draw(100_000, np.random.default_rng(1))
    share = (
        targets.log_normal(draws, centres[1], 0.014) > targets.log_normal(draws, centres[0], 0.03)
    ).mean()
    assert 5e-4 < share < 3e-3
    assert run(problem).evidence.log == pytest.approx(np.log(2), abs=0.02)


def test_without_data_the_prior_is_drawn():
    parameters = Parameters({"a": LogUniform(1, 100, unit="MeV"), "b": Fixed(2)})
    posterior = sample(parameters, LikelihoodSum(), seed=0)
    assert stats.kstest(posterior["a"], stats.loguniform(1, 100).cdf).pvalue > 0.01
    assert (posterior.names, posterior.evidence, posterior.quantity("a").unit) == (("a",), (0, 0), "MeV")


def test_fixed_parameters_reach_the_model_but_not_the_sampler():
    problem = targets.linear(3)
    parameters = Parameters({**problem.parameters.entries, "x1": Fixed(0.5)})
    posterior = sample(parameters, problem.likelihood, SamplerSettings(kind="emcee", ess=200), seed=0)
    assert posterior.names == ("x0", "x2")
    expected = problem.likelihood.log_likelihood({**posterior.points, "x1": 0.5})
    np.testing.assert_allclose(posterior.log_likelihood.ravel(), expected)


@pytest.mark.parametrize("kind", ["auto", "emcee"])
@pytest.mark.long
def test_the_seed_alone_sets_the_numbers(kind, monkeypatch):
    problem, options = targets.normal(2), {"kind": kind, "ess": 100, "r_hat": 1.05}
    alone = run(problem, 1, **options)
    assert len(np.unique(alone.chains[:, -1, 0])) == 4
    assert not np.array_equal(run(problem, 2, **options).draws[-1], alone.draws[-1])

    maps = []

    class Counted(Workers):
        def map(self, *arguments):
            maps.append(self)
            return super().map(*arguments)

    monkeypatch.setattr(target_module, "_SECONDS_BEFORE_WORKERS", -1)
    monkeypatch.setattr(target_module, "_SECONDS_A_MAP", -1)
    shared = run(problem, 1, Counted(2), **options)
    assert maps
    np.testing.assert_array_equal(shared.chains, alone.chains)
    assert (shared.diagnostics, shared.evidence) == (alone.diagnostics, alone.evidence)


def test_a_plug_in_is_run_until_its_draws_suffice_and_is_checked_like_the_rest(monkeypatch):
    def use(draw):
        for module in (settings_module, external, importlib.import_module("calib.inference.sampling.sample")):
            monkeypatch.setattr(
                module, "load_plugin", lambda *_: lambda target, settings, rng: external.Run(draw(rng))
            )

    problem = targets.normal()
    use(lambda rng: rng.normal(problem.mean, problem.sd, (300, 3)))
    assert_right(problem, run(problem, kind="mine"), 0.07)
    use(lambda rng: rng.normal(-5, 0.3, (1000, 4)))
    assert "the mode at" in run(targets.two_modes(), kind="mine").diagnostics.message
    use(lambda rng: np.zeros((1000, 3)))
    assert not run(problem, kind="mine", max_evaluations=10_000).diagnostics.converged
    use(lambda rng: np.zeros(10))
    with pytest.raises(InputError, match=r"shaped \(draws, 3\)"):
        run(problem, kind="mine")


def test_bad_settings_and_parameters_are_named():
    problem = targets.normal()
    with pytest.raises(InputError, match=r"sampler\.kind.*Did you mean 'emcee'"):
        parse(SamplerSettings, {"kind": "emce"}, place="sampler")
    with pytest.raises(InputError, match="at least 6 walkers"):
        run(problem, kind="emcee", walkers=5)
    with pytest.raises(InputError, match="dynesty needs at least 20 walkers"):
        external.live_points(3, SamplerSettings(kind="dynesty", walkers=3))
    with pytest.raises(InputError, match="no free parameter"):
        sample(Parameters({"x0": Fixed(1)}), problem.likelihood, seed=0)
    with pytest.raises(InputError, match="needs the parameter 'x1'"):
        sample(Parameters({"x0": Normal(0, 1)}), problem.likelihood, seed=0)
