"""Each move must leave exact draws of a known target as they are, and a biased twin of it must not."""

from dataclasses import replace

import numpy as np
import pytest
from inference.targets import known, linear, normal
from scipy import stats

from calib import LogNormal, SamplerSettings, Uniform
from calib.inference.normal_mixture import NormalMixture
from calib.inference.sampling.proposals.mixtures import Proposal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.samplers import ensemble, metropolis, moves
from calib.inference.sampling.samplers.stage import Job
from calib.inference.sampling.target import Target

COUNT = 4000
# The posterior is Beta(3, 1) times a log-normal: bounded, skewed and known.
SKEWED = known([Uniform(0, 1), LogNormal(0, 0.5)], lambda x: 2 * np.log(x[:, 0]), [], [], np.nan)
MARGINALS = stats.beta(3, 1), stats.lognorm(0.5)


def stays_exact(move):
    """Whether 15 moves, which must displace most points, keep both marginals."""
    rng, target = np.random.default_rng(0), Target(SKEWED.parameters, SKEWED.likelihood)
    start = current = target.evaluate(np.column_stack([each.rvs(COUNT, rng) for each in MARGINALS]))
    for _ in range(15):
        current = move(target, current, Reparametrisation.unbounded(SKEWED.parameters), rng)
    assert (current.values != start.values).all(axis=1).mean() > 0.9
    pairs = zip(current.values.T, MARGINALS, strict=True)
    return all(stats.kstest(column, marginal.cdf).pvalue > 1e-3 for column, marginal in pairs)


def jump(target, current, coordinates, rng):
    means, factors = np.array([[0.0, 0.3], [1.0, -0.5]]), np.array([np.eye(2), [[0.5, 0], [0.3, 0.8]]])
    warped = Proposal.of(coordinates, NormalMixture(np.array([0.3, 0.7]), means, factors))
    straight = Proposal.of(coordinates.straight, NormalMixture(np.ones(1), means[:1], factors[:1]))
    # Half the power of twice the log likelihood is the same target.
    doubled = Target(SKEWED.parameters, SKEWED.likelihood + SKEWED.likelihood)
    return moves.jump(
        doubled, doubled.evaluate(current.values), warped.with_part(straight, 0.4), 0.5, rng, 2
    )[0]


def differential(target, current, coordinates, rng):
    return moves.differential(target, current, coordinates, rng.standard_normal((100, 2)), rng)


def hamiltonian(target, current, coordinates, rng):
    gradient = coordinates.with_gradient(target, coordinates.to_latent(current.values))[1]
    kernel = moves.Hamiltonian(coordinates, np.array([[1.0, 0.2], [-0.3, 0.7]]), 2.0, 0.9)
    return kernel.move(target, current, gradient, rng).ends


def accept_all(log_ratio, rng):
    return np.isfinite(log_ratio)


@pytest.mark.parametrize("move", [jump, differential, hamiltonian])
def test_a_move_keeps_its_target_only_with_its_acceptance_rule(move, monkeypatch):
    assert stays_exact(move)
    monkeypatch.setattr(moves, "accept", accept_all)
    assert not stays_exact(move)


def variance_after(kernel, steps):
    """Of walkers started on a five-dimensional normal posterior, over its true variance."""
    problem, rng = normal(5), np.random.default_rng(0)
    target = Target(problem.parameters, problem.likelihood)
    walkers = target.evaluate(rng.normal(problem.mean, problem.sd, (400, 5)))
    path = kernel.walk(Job(target, SamplerSettings(), None, None), walkers, steps, False, rng)[0]
    assert (path.values[:, -1] != walkers.values).mean() > 0.9
    return (((path.values[:, steps // 3 :] - problem.mean) / problem.sd) ** 2).mean()


@pytest.mark.parametrize("move", ensemble.MOVES, ids=str)
def test_each_emcee_move_keeps_the_variance(move, monkeypatch):
    monkeypatch.setattr(ensemble, "MOVES", [move])
    assert variance_after(ensemble.Ensembles(), 120) == pytest.approx(1, abs=0.06)


def test_a_stretch_without_its_jacobian_fails_the_same_test(monkeypatch):
    import emcee

    proper = emcee.moves.StretchMove.get_proposal
    monkeypatch.setattr(
        emcee.moves.StretchMove, "get_proposal", lambda *a: (proper(*a)[0], np.zeros(len(a[1])))
    )
    monkeypatch.setattr(ensemble, "MOVES", [("StretchMove", {}, 1)])
    assert variance_after(ensemble.Ensembles(), 120) != pytest.approx(1, abs=0.06)


def test_the_random_walk_keeps_the_variance_only_with_its_acceptance_rule(monkeypatch):
    kernel = metropolis.RandomWalk(np.diag(normal(5).sd))
    assert variance_after(kernel, 120) == pytest.approx(1, abs=0.06)
    monkeypatch.setattr(metropolis, "accept", lambda log_ratio, rng: moves.accept(1.3 * log_ratio, rng))
    assert variance_after(kernel, 120) != pytest.approx(1, abs=0.06)


def test_the_metric_of_a_normal_is_exact_from_few_points_and_too_long_a_step_diverges():
    problem, rng = linear(10), np.random.default_rng(0)
    target, coordinates = (
        Target(problem.parameters, problem.likelihood),
        Reparametrisation.unbounded(problem.parameters),
    )
    latent = coordinates.to_latent(problem.mean + 2 * rng.standard_normal((30, 10)))
    points, gradient = coordinates.with_gradient(target, latent)
    kernel = moves.Hamiltonian.fit(coordinates, latent, gradient, 0.5)
    matrix = problem.likelihood.model.matrix
    precision = (np.eye(10) + matrix @ matrix.T / 0.25) * np.outer(coordinates.width, coordinates.width)
    np.testing.assert_allclose(kernel.factor.T @ precision @ kernel.factor, np.eye(10), atol=1e-6)
    assert not kernel.move(target, points, gradient, rng).diverged.any()
    assert replace(kernel, step=4.0, duration=30).move(target, points, gradient, rng).diverged.mean() > 0.8


def test_one_point_on_a_cliff_does_not_set_the_metric():
    latent, coordinates = (
        np.random.default_rng(0).normal(size=(256, 2)),
        Reparametrisation.unbounded(SKEWED.parameters),
    )
    gradient = -latent
    gradient[0] = 1e4, 0
    factor = moves.Hamiltonian.fit(coordinates, latent, gradient, 0.5).factor
    np.testing.assert_allclose(factor @ factor.T, np.eye(2), atol=0.15)
