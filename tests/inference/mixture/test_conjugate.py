"""The conjugate model against SciPy, the general sampler, and counted draws."""

import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats
from scipy.spatial.distance import jensenshannon

from calib import InputError, Normal, NormalInverseWishart, Parameters, SamplerSettings, sample
from calib.core.scalar_mixture import ScalarMixture
from calib.core.student import StudentT
from calib.inference.likelihoods.function import FunctionLikelihood
from calib.inference.mixture.comparison import distances
from calib.runtime.functions import BoundFunction

SCALE = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


def sampled_population(prior, points):
    """Draws of (mu, Sigma) by the general sampler, from densities that use no conjugacy."""
    size = prior.size
    rows, columns = np.tril_indices(size)
    names = [f"x{index}" for index in range(size + len(rows))]

    def unpack(values):
        root = np.zeros((len(values), size, size))
        root[:, rows, columns] = np.where(rows == columns, np.exp(values[:, size:]), values[:, size:])
        return values[:, :size], root

    def log_target(**given):
        values = np.column_stack([given[name] for name in names])
        mu, root = unpack(values)
        logs, whitening = values[:, size:][:, rows == columns], np.linalg.inv(root)
        offsets = np.concatenate([points - mu[:, None], np.sqrt(prior.kappa) * (prior.mean - mu[:, None])], 1)
        normals = -(len(points) + 1) * logs.sum(1) - 0.5 * ((offsets @ whitening.mT) ** 2).sum((1, 2))
        trace = np.einsum("pij,jk,pik->p", whitening, prior.psi, whitening)
        wishart = -(prior.nu + size + 1) * logs.sum(1) - trace / 2
        jacobian = logs @ (size + 1 - np.arange(size))
        # The last term divides out the sampler's own standard normal priors.
        return normals + wishart + jacobian + 0.5 * (values**2).sum(1)

    posterior = sample(
        Parameters({name: Normal(0, 1) for name in names}),
        FunctionLikelihood(BoundFunction.bind(log_target, names)),
        SamplerSettings(ess=1500, evidence=False),
        seed=1,
    )
    assert posterior.diagnostics.converged
    mu, root = unpack(posterior.draws)
    return mu, root @ root.mT


@pytest.mark.parametrize("size", [2, 3])
def test_the_update_agrees_with_the_general_sampler(size):
    rng = np.random.default_rng(size)
    prior = NormalInverseWishart.checked(2.0, size + 2.0, np.full(size, -0.8), np.eye(size))
    points = rng.multivariate_normal(np.full(size, 0.5), SCALE[:size, :size], 12)
    exact = prior.update(points)
    mu, sigma = sampled_population(prior, points)
    new = mu + np.einsum("pij,pj->pi", np.linalg.cholesky(sigma), rng.standard_normal(mu.shape))

    for level in (0.5, 0.8, 0.95):
        assert np.mean(exact.population_mean.level(mu) < level) == pytest.approx(level, abs=0.035)
        assert np.mean(exact.predictive.level(new) < level) == pytest.approx(level, abs=0.035)
    assert np.abs((mu.mean(0) - exact.mean) / mu.std(0)).max() < 0.08
    assert np.abs((sigma.mean(0) - exact.psi / (exact.nu - size - 1)) / sigma.std(0)).max() < 0.08


def test_draws_of_the_population_follow_scipy():
    prior, rng = NormalInverseWishart.checked(3.0, 7.5, [1.0, 2.0, 3.0], SCALE), np.random.default_rng(1)
    mu, sigma = prior.repeated(8000).draw(rng)
    theirs = stats.invwishart(7.5, SCALE).rvs(8000, rng)
    for row, column in zip(*np.tril_indices(3), strict=True):
        assert stats.ks_2samp(sigma[:, row, column], theirs[:, row, column]).pvalue > 1e-3
    whitened = np.linalg.solve(np.linalg.cholesky(sigma / 3), (mu - prior.mean)[..., None])
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 1e-3


def test_a_weight_of_two_is_the_point_given_twice_and_can_be_undone():
    prior = NormalInverseWishart.checked(1.0, 5.0, np.zeros(3), SCALE)
    a, b = np.array([[1.0, 2.0, 0.5], [-1.0, 0.3, 2.0]])
    twice = prior.update([a, a, b])
    for other in (prior.update([a, b], [2, 1]), prior.add(b, 1).add(a, 3).add(a, -1)):
        assert (other.kappa, other.nu) == (4, 8)
        assert other.mean == pytest.approx(twice.mean)
        assert other.psi == pytest.approx(twice.psi)


@pytest.mark.parametrize("df", [3.0, 9.0, np.inf])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_ellipsoids_hold_their_level_of_counted_draws(df, size):
    ours = StudentT(df, np.arange(size), SCALE[:size, :size])
    theirs = stats.multivariate_t(ours.mean, ours.scale, df)
    draws = theirs.rvs(40000, random_state=1).reshape(-1, size)
    assert ours.log_density(draws[:5]) == pytest.approx(theirs.logpdf(draws[:5]))
    for level in (0.5, 0.8, 0.95, 0.99):
        inside = ours.squared_radius(draws) < ours.radius(level) ** 2
        assert inside.mean() == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / 40000))


def test_the_drawn_ellipse_encloses_its_level():
    ours = StudentT(9.0, np.array([0.157, -15.97]), np.array([[2.09e-5, 3.06e-4], [3.06e-4, 3.06e-2]]))
    draws = stats.multivariate_t(ours.mean, ours.scale, 9).rvs(40000, random_state=2)
    assert Path(ours.ellipse(0.95)).contains_points(draws).mean() == pytest.approx(0.95, abs=0.004)
    assert ours.radius(0.95) == pytest.approx(2.91770, abs=1e-5)


def test_a_t_is_recovered_from_its_draws():
    fitted = StudentT.fit(stats.multivariate_t([1, 2, 3], SCALE, 7).rvs(40000, random_state=3))
    assert fitted.df == pytest.approx(7, abs=0.4)
    assert fitted.scale == pytest.approx(SCALE, abs=0.04)


def test_a_scalar_mixture_is_summarised_as_its_draws_are():
    rng = np.random.default_rng(4)
    centres, scales = rng.gamma(2, size=3000), rng.uniform(0.5, 1.0, 3000)
    whole = ScalarMixture(np.full(3000, 1 / 3000), centres, scales, 6.0)
    summary = whole.merged().summarise()
    draws = (centres + scales * rng.standard_t(6, (200, 3000))).ravel()
    assert summary.central95 == pytest.approx(whole.quantile([0.025, 0.975]), abs=1e-4 * summary.sd)
    assert summary.central95 == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.02)
    assert (summary.mean, summary.sd) == pytest.approx((draws.mean(), draws.std()), abs=0.005)
    assert np.diff(whole.cdf(summary.hpd68)) == pytest.approx(0.68, abs=1e-4)
    assert np.divide(*whole.density(summary.hpd68)) == pytest.approx(1, abs=2e-3)
    assert whole.density(summary.mode) >= whole.density(summary.mode + np.array([-0.01, 0.01])).max()


def test_distances_match_a_sum_over_a_grid():
    result, normal = (
        StudentT(9.0, np.zeros(2), SCALE[:2, :2]),
        StudentT.normal([1.5, -0.5], np.diag([1.0, 3.0])),
    )
    grid = np.stack(np.meshgrid(*[np.linspace(-30, 30, 401)] * 2), axis=-1)
    p = stats.multivariate_t(result.mean, result.scale, 9).logpdf(grid)
    q = stats.multivariate_normal(normal.mean, normal.scale).logpdf(grid)
    expected = (
        jensenshannon(np.exp(p).ravel(), np.exp(q).ravel(), 2),
        np.sum((np.exp(p) - np.exp(q)) * (p - q)) * 0.15**2,
    )
    assert distances(result, normal, np.random.default_rng(1)) == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize(
    ("kappa", "nu", "psi", "message"),
    [
        (0, 4, np.eye(2), "kappa"),
        (1, 1, np.eye(2), "nu must be above 1"),
        (1, 4, [[1, 2], [2, 1]], "positive definite"),
        (1, 4, [[1, 0.1], [0, 1]], "symmetric"),
        (1, 4, np.eye(3), "2 rows"),
    ],
)
def test_an_improper_prior_is_refused(kappa, nu, psi, message):
    with pytest.raises(InputError, match=message):
        NormalInverseWishart.checked(kappa, nu, [0, 0], psi)
