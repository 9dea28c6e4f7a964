import warnings

import numpy as np
import pytest
from scipy import signal, stats

from calib import bayes_factor
from calib.core.posterior import Evidence
from calib.inference.diagnostics import bulk_ess, pareto_smooth, r_hat, weights_ess
from calib.inference.evidence import bridge, from_weights


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("arviz")


def autoregressive(memory, length=1001, seed=0):
    noise = np.random.default_rng(seed).standard_normal((4, length + 200))
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[:, 200:]


CHAINS = {
    "independent": autoregressive(0),
    "sticky": autoregressive(0.95),
    "antithetic": autoregressive(-0.5),
    "shifted": autoregressive(0.5) + np.array([[0], [0], [0], [1]]),
    "wider": autoregressive(0.5) * np.array([[1], [1], [1], [3]]),
    "tied": autoregressive(0.5).round(),
    "heavy": np.sinh(3 * autoregressive(0.7)),
    "short": autoregressive(0.9, 20),
}


@pytest.mark.parametrize("chains", CHAINS.values(), ids=CHAINS)
def test_r_hat_and_ess_match_arviz(arviz, chains):
    assert r_hat(chains) == pytest.approx(float(arviz.rhat(chains)), rel=1e-9)
    assert bulk_ess(chains) == pytest.approx(float(arviz.ess(chains, method="bulk")), rel=0.01)


def test_ess_matches_the_closed_form():
    assert bulk_ess(autoregressive(0.8, 50_000)) == pytest.approx(200_000 * 0.2 / 1.8, rel=0.05)


@pytest.mark.parametrize("chains", [np.ones((4, 100)), np.full((4, 100), np.nan), autoregressive(0, 3)])
def test_draws_that_say_nothing_give_nan(chains):
    assert np.isnan([r_hat(chains), bulk_ess(chains)]).all()


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_smoothing_matches_arviz_and_finds_the_shape(arviz, shape):
    logs = np.log(stats.genpareto(shape).rvs(20_000, np.random.default_rng(1)))
    smoothed, found = pareto_smooth(logs)
    assert found == pytest.approx(shape, abs=0.2)
    expected, expected_shape = arviz.psislw(logs.copy())
    assert found == pytest.approx(float(expected_shape), abs=1e-6)
    np.testing.assert_allclose(smoothed, expected, atol=1e-6)


def test_equal_weights_have_no_tail_and_one_dominant_weight_has_the_worst():
    assert pareto_smooth(np.zeros(1000))[1] < 0
    assert weights_ess(np.zeros(1000)) == pytest.approx(1000)
    assert pareto_smooth(np.append(0.0, np.full(999, -np.inf)))[1] > 1


def test_the_errors_of_both_evidence_estimates_match_their_scatter():
    def log_ratio(x):
        return 3 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 0.5, 1.5)

    pulls = []
    for seed in range(150):
        proposed = log_ratio(np.random.default_rng([seed, 1]).normal(0.5, 1.5, 1000))
        both = from_weights(proposed), bridge(log_ratio(autoregressive(0.6, 500, seed)), proposed)
        pulls.append([(each.log - 3) / each.error for each in both])
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(pulls), axis=0)), 1, atol=0.2)


def test_a_bayes_factor_claims_no_more_than_its_error_allows():
    assert bayes_factor(Evidence(-2, 0.3), Evidence(-8, 0.4)) == pytest.approx((6, 0.5))
    assert bayes_factor(Evidence(-8, 0.01), Evidence(-4, 0.01)).verdict == "strong"
    assert bayes_factor(Evidence(-8, 2.0), Evidence(-4, 0.01)).verdict == "inconclusive"
