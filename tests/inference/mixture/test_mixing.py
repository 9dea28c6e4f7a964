"""Mixing against full enumeration and quadrature, and the checks against their faults."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from calib import Mixture, NormalInverseWishart, mix
from calib.checks.mixture import findings as checks
from calib.checks.mixture.closure import closure
from calib.checks.mixture.sensitivity import constraint_influence, information_gain, prior_sensitivity
from calib.inference.mixture.constraints import Gaussian, Group, Samples
from calib.inference.mixture.result import solve

PRIOR = NormalInverseWishart.checked(1.0, 4.0, [0.0, 0.0], np.eye(2))
RNG = np.random.default_rng


def population(seed, count=20, error=0.2, **options):
    """A sound study: reports of a population that the prior expects."""
    means = RNG(seed).normal(size=(count, 2)) * np.hypot(0.7, error)
    reports = tuple(
        Gaussian(f"model {index}", mean, error**2 * np.eye(2)) for index, mean in enumerate(means)
    )
    return Mixture(("x", "y"), PRIOR, reports, **options)


def with_report(mixture, report):
    return replace(mixture, constraints=(*mixture.constraints, report))


def enumerated(choices, hierarchical):
    """The chance and the predictive t of every realisation; the evidence by the chain rule."""
    chances, predictives = [], []
    for realisation in itertools.product(*choices):
        chance, belief = 1.0, PRIOR
        for point, own_chance in realisation:
            t = belief.predictive
            chance *= own_chance * (
                stats.multivariate_t(t.mean, t.scale, t.df).pdf(point) if hierarchical else 1
            )
            belief = belief.update([point])
        chances.append(chance)
        predictives.append(belief.predictive)
    return np.array(chances) / sum(chances), predictives


@pytest.mark.parametrize("hierarchical", [False, True])
def test_both_weightings_match_a_full_enumeration(hierarchical):
    sets = RNG(1).normal(size=(4, 3, 2)) * 1.5
    group = Group("group", (Samples("often", [0.5, 0.5], weight=3), Samples("seldom", [4.0, -3.0])))
    constraints = (
        *(Samples(str(index), each) for index, each in enumerate(sets)),
        group,
        Samples("one", [1, 0]),
    )
    choices = [[(point, 1 / 3) for point in each] for each in sets] + [
        [([0.5, 0.5], 0.75), ([4, -3], 0.25)],
        [([1, 0], 1)],
    ]
    chances, ts = enumerated(choices, hierarchical)
    mean = chances @ [t.mean for t in ts]
    covariance = np.tensordot(chances, [t.covariance + np.outer(t.mean - mean, t.mean - mean) for t in ts], 1)

    posterior = mix(Mixture(("x", "y"), PRIOR, constraints, hierarchical), RNG(2))
    assert posterior.moments[0] == pytest.approx(mean, abs=0.006 if hierarchical else 1e-12)
    assert posterior.moments[1] == pytest.approx(covariance, abs=0.015 if hierarchical else 1e-12)
    end = posterior.marginal("x").central95[1]
    below = chances @ stats.t.cdf(end, ts[0].df, [t.mean[0] for t in ts], [t.scale[0, 0] ** 0.5 for t in ts])
    assert below == pytest.approx(0.975, abs=4e-4)


def test_a_very_wide_report_hardly_moves_the_hierarchical_posterior():
    narrow = population(1, count=6, hierarchical=True)
    wide = with_report(narrow, Gaussian("wide", np.zeros(2), 25 * np.eye(2)))
    assert mix(wide, RNG(1)).moments[1] == pytest.approx(mix(narrow, RNG(1)).moments[1], abs=0.02)


def test_streamed_draws_have_the_weighted_moments_and_the_stated_error():
    mixture = population(2, count=5, error=0.8)
    mixture = replace(
        mixture,
        constraints=tuple(replace(each, weight=0.5 + 0.4 * i) for i, each in enumerate(mixture.constraints)),
    )
    draws = np.concatenate(list(mixture.stream(1_000_123, RNG(1), each=5)))
    assert draws.shape == (1_000_123, 2)
    assert np.cov(draws.T) == pytest.approx(sum(mixture.covariance_parts()), abs=0.01)
    means = np.concatenate(list(mixture.stream(1_000_000, RNG(1)))).reshape(1000, 1000, 2).mean(axis=1)
    assert means.std(axis=0) == pytest.approx(mixture.error_of_streamed_mean(1000), rel=0.08)
    assert means.mean(axis=0) == pytest.approx(mixture.at_means.mean, abs=0.012)


@pytest.mark.parametrize("hierarchical", [False, True])
def test_the_monte_carlo_error_is_the_scatter_over_seeds(hierarchical):
    mixture = population(3, count=3, error=0.6, hierarchical=hierarchical)
    posteriors = [mix(mixture, RNG(seed), 2048) for seed in range(30)]
    ends = [each.predictive("x").quantile(0.975) for each in posteriors]
    errors = [each.quantile_error("x", [end]) for each, end in zip(posteriors, ends, strict=True)]
    assert np.mean(errors) == pytest.approx(np.std(ends), rel=0.35)


def test_sound_studies_seldom_get_a_warning():
    warned = 0
    for seed in range(15):
        posterior = mix(mixture := population(seed), RNG(seed), 256)
        verdicts = [checks.goodness_of_fit(mixture), checks.prior_conflict(mixture)]
        verdicts += [check(posterior, RNG(seed)).check for check in (prior_sensitivity, constraint_influence)]
        warned += any(each.status != "pass" for each in verdicts)
    assert warned < 2


@pytest.mark.parametrize("seed", range(5))
def test_an_outlier_and_an_overbearing_prior_are_caught(seed):
    outlying = with_report(population(seed), Samples("stray", [9.0, 0.0]))
    for verdict in (
        checks.goodness_of_fit(outlying),
        constraint_influence(mix(outlying, RNG(1), 256), RNG(1)).check,
    ):
        assert verdict.status == "warn"
        assert "stray" in verdict.message
    for prior in (replace(PRIOR, kappa=100.0, psi=PRIOR.psi * 3), replace(PRIOR, psi=PRIOR.psi * 30)):
        posterior = mix(replace(population(seed), prior=prior), RNG(1), 256)
        assert prior_sensitivity(posterior, RNG(1)).check.status == "warn"


def test_mistyped_values_are_caught():
    group = Group("group", (Samples("fine", [0.1, 0.2]), Samples("typo", [160.0, 0.2])))
    verdict = checks.goodness_of_fit(with_report(population(1), group))
    assert (verdict.status, verdict.message[:5]) == ("fail", "typo:")
    assert (
        checks.prior_conflict(replace(population(1), prior=replace(PRIOR, mean=np.array([99.0, 0])))).status
        == "warn"
    )


def test_wide_errors_and_a_lumpy_mixture_are_pointed_out():
    lumpy = with_report(population(1, count=4), Samples("either", [[0.0, 0.0]] * 3 + [[60.0, 0.0]]))
    equal, hierarchical = (
        solve(replace(lumpy, hierarchical=each), RNG(1), None, 4096) for each in (False, True)
    )
    assert checks.weighting(equal, hierarchical).status == "warn"
    assert checks.ellipses(equal).status == "warn"
    assert checks.ellipses(hierarchical).status == "pass"


def test_collapsed_evidence_weights_fail_convergence():
    mixture = with_report(
        population(1, count=4, hierarchical=True), Gaussian("vague", np.zeros(2), 1e5 * np.eye(2))
    )
    assert checks.convergence(solve(mixture, RNG(1), None, 4096)).status == "fail"


def test_closure_passes_the_update_and_catches_an_overconfident_one():
    def counting_twice(mixture, rng):
        return mixture.at_means.update([each.mean for each in mixture.constraints]).repeated(1)

    points = Mixture(("x", "y"), PRIOR, tuple(Samples(str(index), [0, 0]) for index in range(4)))
    for seed in range(3):
        assert closure(points, RNG(seed), 300).check.status == "pass"
        assert closure(points, RNG(seed), 300, counting_twice).check.status != "pass"


def test_closure_with_errors_catches_constraints_that_count_too_often():
    mixture = population(1, count=3, error=0.6)
    assert closure(mixture, RNG(1), 300).check.status == "pass"
    overcounted = replace(mixture, constraints=tuple(replace(each, weight=6) for each in mixture.constraints))
    assert closure(overcounted, RNG(1), 300).check.status == "warn"


def test_the_information_gain_matches_quadrature():
    mixture = Mixture(
        ("x", "y"), PRIOR, tuple(Samples(str(i), each) for i, each in enumerate(RNG(1).normal(size=(9, 2))))
    )
    after, before = (
        stats.t(t.df, t.mean[0], t.scale[0, 0] ** 0.5)
        for t in (mixture.at_means.population_mean, PRIOR.population_mean)
    )
    expected = after.expect(lambda x: after.logpdf(x) - before.logpdf(x)) / np.log(2)
    assert information_gain(mix(mixture, RNG(1)))["x"] == pytest.approx(expected, abs=0.005)
