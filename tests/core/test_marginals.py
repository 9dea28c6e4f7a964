import numpy as np
import pytest
from scipy import stats

from calib.core.marginals import density, joint_density, summarise

RNG = np.random.default_rng


def test_a_pile_at_a_bound_keeps_its_height_mode_and_interval():
    draws = RNG(1).exponential(size=20_000)
    marginal = summarise(draws, low=0)
    assert density(draws, 0, np.inf)[1][0] == pytest.approx(1, abs=0.06)
    assert marginal.mode == 0
    assert marginal.hpd90 == pytest.approx((0, np.log(10)), abs=0.05)
    assert marginal.hpd90[0] == 0


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_skewed_density(scale):
    marginal, exact = summarise(scale * RNG(2).gamma(4, size=40_000), low=0), stats.gamma(4, scale=scale)
    low, high = marginal.hpd68
    assert marginal.mode == pytest.approx(3 * scale, rel=0.08)
    assert exact.cdf(high) - exact.cdf(low) == pytest.approx(0.68, abs=0.01)
    assert exact.pdf(low) / exact.pdf(high) == pytest.approx(1, abs=0.1)


def test_heavy_tails_do_not_blur_the_mode():
    assert summarise(5 + RNG(3).standard_cauchy(20_000)).mode == pytest.approx(5, abs=0.2)


def test_a_constant_is_its_own_summary():
    marginal = summarise(np.full(100, 0.1))
    assert (marginal.mode, *marginal.hpd68) == pytest.approx((0.1, 0.1, 0.1))


@pytest.mark.parametrize("correlation", [0, 0.9999])
def test_contours_enclose_their_share(correlation):
    exact = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])
    joint = joint_density(*exact.rvs(30_000, random_state=4).T, [(-np.inf, np.inf)] * 2)
    mass = exact.pdf(np.dstack([joint.x, joint.y]))
    shares = [
        mass[joint.heights >= height].sum() / mass.sum() for height in joint.heights_holding([0.95, 0.68])
    ]
    assert shares == pytest.approx([0.95, 0.68], abs=0.03)
