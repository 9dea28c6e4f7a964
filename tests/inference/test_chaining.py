from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from calib import InputError, Posterior, Quantity, chain
from calib.core.posterior import Diagnostics

COUNT = 12000


def stored(columns, converged=True, **quantities):
    diagnostics = Diagnostics("exact", converged, "", dict.fromkeys(columns, COUNT), {})
    chains = np.column_stack(list(columns.values()))[None]
    return Posterior(tuple(columns), chains, diagnostics, quantities=quantities)


def fitted(distribution):
    low, high = distribution.support()
    draws = distribution.rvs(COUNT, random_state=1)
    return chain(stored({"x": draws}, x=Quantity("$x$", "MeV", low, high)), {"y": "x"}).priors["y"]


@pytest.mark.parametrize(
    "distribution",
    [
        stats.t(4, 0.157, 0.005),
        stats.expon(180, 30),
        stats.uniform(2, 5),
        stats.gamma(3),
        stats.loguniform(1e-6, 1),
    ],
    ids=lambda each: each.dist.name,
)
def test_a_marginal_keeps_its_bounds_skew_and_tails(distribution):
    prior, levels = fitted(distribution), np.array([0.002, 0.025, 0.16, 0.5, 0.84, 0.975, 0.998])
    values = prior.from_unit(levels)
    assert prior.bounds == distribution.support()
    assert (prior.label, prior.unit) == ("$x$", "MeV")
    assert np.all(np.abs(distribution.cdf(values) - levels) < 4 * np.sqrt(levels * (1 - levels) / COUNT))
    assert prior.to_unit(values) == pytest.approx(levels, abs=1e-9)
    mass = integrate.quad(lambda x: np.exp(prior.log_density([x]))[0], values[2], values[4], limit=200)[0]
    assert mass == pytest.approx(0.68, abs=1e-6)
    assert np.isfinite(prior.from_unit(np.array([0.0, 1.0]))).all()


def test_the_density_keeps_its_height_at_a_bound_and_far_out():
    assert np.exp(fitted(stats.expon()).log_density([0.0, -1e-9])) == pytest.approx([1, 0], rel=0.12)
    # A normal of the same variance would be off by a factor of 1e20 here.
    assert fitted(stats.t(4)).log_density([15.0]) == pytest.approx(stats.t(4).logpdf(15), abs=1.5)


def test_a_chained_prior_can_be_cut():
    prior = replace(fitted(stats.norm()), low=0.0)
    assert prior.from_unit(np.array([0.5])) == pytest.approx(stats.halfnorm.median(), abs=0.03)
    with pytest.raises(InputError, match="none of"):
        replace(prior, low=1e9)


@pytest.mark.long
def test_a_curved_posterior_keeps_its_shape_and_is_normalised():
    rng = np.random.default_rng(2)
    x = rng.normal(size=COUNT)
    prior = chain(stored({"x": x, "y": x**2 + 0.3 * rng.normal(size=COUNT)}), {"b": "y", "a": "x"})
    b, a = prior.draw(4000, rng).T
    assert np.std(b - a**2) == pytest.approx(0.3, rel=0.25)
    assert stats.kstest(a, "norm").statistic < 0.03

    grid = np.stack(np.meshgrid(np.linspace(-2, 20, 221), np.linspace(-4.5, 4.5, 181)), axis=-1).reshape(
        -1, 2
    )
    masses = np.exp(prior.log_density(grid)) * 0.1 * 0.05
    assert masses.sum() == pytest.approx(1, abs=0.005)
    # The map from the unit cube and the density describe the same distribution.
    assert masses[(grid[:, 0] < 1.05) & (grid[:, 1] > 0.525)].sum() == pytest.approx(
        np.mean((b < 1.05) & (a > 0.525)), abs=0.02
    )


@pytest.mark.long
def test_two_modes_keep_their_weights_and_do_not_mix():
    rng = np.random.default_rng(3)
    points = rng.normal(size=(COUNT, 2)) + np.where(rng.random((COUNT, 1)) < 0.2, [8, -8], 0)
    a, b = chain(stored({"x": points[:, 0], "y": points[:, 1]}), {"a": "x", "b": "y"}).draw(4000, rng).T
    assert np.mean(a > 4) == pytest.approx(0.2, abs=0.025)
    assert np.mean((a > 4) != (b < -4)) < 0.005


def test_a_posterior_whose_study_failed_is_no_prior():
    posterior = stored({"x": np.random.default_rng(0).normal(size=COUNT)})
    failed = replace(posterior.diagnostics, failed_checks={"extrapolation": "It lies beyond the runs."})
    with pytest.raises(InputError, match="fails the check extrapolation"):
        chain(replace(posterior, diagnostics=failed), {"a": "x"})


@pytest.mark.parametrize(
    ("converged", "names", "message"),
    [
        (False, {"a": "n0"}, "did not converge"),
        (True, {"a": "n_0"}, "Did you mean 'n0'"),
        (True, {"a": "constant"}, "different draws"),
        (True, {"a": "n0", "b": "n0"}, "same quantity"),
    ],
)
def test_what_cannot_be_a_prior_is_refused(converged, names, message):
    with pytest.raises(InputError, match=message):
        chain(stored({"n0": np.linspace(0, 1, 500), "constant": np.ones(500)}, converged), names)
