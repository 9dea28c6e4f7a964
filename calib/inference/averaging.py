"""Weights for several models of the same data, and their mixture.

Stacking follows Yao, Vehtari, Simpson and Gelman, Bayesian Analysis 13, 917.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from calib.core.arrays import Array
from calib.core.posterior import Evidence
from calib.inference.weights import Weights

_SHRINKAGES, _DRAWS = 0.5 ** np.arange(9), 1500


def evidence_weights(evidences: Sequence[Evidence], prior: Array) -> tuple[Array, Array]:
    """Each model's posterior probability, and its error from those of the evidences."""
    logs, errors = np.array(evidences).T
    weights = special.softmax(logs + np.log(prior))
    slopes = np.diag(weights) - np.outer(weights, weights)
    return weights, np.sqrt(slopes**2 @ errors**2)


def leave_one_out(log_pointwise: Array) -> tuple[Array, Array]:
    """From (draws, measurements): each one's log density as the others predict it, and the Pareto k of that estimate."""
    weights = [Weights.of(-logs) for logs in log_pointwise.T]
    densities = special.logsumexp([each.logs for each in weights] + log_pointwise.T, axis=1)
    return np.asarray(densities), np.array([each.pareto_k for each in weights])


def stacking_weights(log_densities: Array) -> Array:
    """From (models, measurements): the mixture that best predicts each measurement from the others."""
    densities, count = special.softmax(log_densities, axis=0), len(log_densities)

    def loss(weights: Array) -> tuple[float, Array]:
        mixed = weights @ densities
        return -np.log(mixed).mean(), -(densities / mixed).mean(axis=1)

    best = optimize.minimize(
        loss,
        np.full(count, 1 / count),
        jac=True,
        method="SLSQP",
        bounds=[(1e-12, 1)] * count,
        constraints=optimize.LinearConstraint(np.ones(count), 1, 1),
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return np.asarray(best.x / best.x.sum())


def stacking_errors(log_densities: Array, best: Array) -> Array:
    """How far each weight may lie from the `best`, for all that these measurements say.

    It is the root mean square distance under a flat prior on the weights, with the stacking score as their
    log-likelihood. Resampling the measurements would miss models that predict alike, of which the same one always wins.
    """
    densities, count = special.softmax(log_densities, axis=0), len(best)
    # Draws from copies of the simplex that shrink towards the best weights, since many measurements pin them there.
    flat = np.random.default_rng(0).dirichlet(np.ones(count), (len(_SHRINKAGES), _DRAWS))
    trials = best + _SHRINKAGES[:, None, None] * (flat - best)
    scores = np.concatenate([np.log(own @ densities + 1e-300).sum(axis=1) for own in trials])
    weights = trials.reshape(-1, count)
    within = (weights[:, None] >= (1 - _SHRINKAGES[:, None]) * best - 1e-12).all(axis=2)
    shares = special.softmax(scores - np.log(within @ _SHRINKAGES ** (1 - count)))
    return np.asarray(np.sqrt(shares @ (weights - best) ** 2))


def mixed_draws(draws: Sequence[Array], weights: Array) -> Array:
    """Rows of each in proportion to its weight, and as many in all as the longest has."""
    counts = np.diff(np.round(np.cumsum([0, *weights]) * max(map(len, draws)))).astype(int)
    rng = np.random.default_rng(0)
    # At random, since a stride could fall in step with an ensemble's walkers.
    parts = [
        rows[np.resize(rng.permutation(len(rows)), count)] for rows, count in zip(draws, counts, strict=True)
    ]
    return rng.permutation(np.concatenate(parts))
