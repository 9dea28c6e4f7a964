"""How far a prediction lies from a result, and what a mixture predicts without one constraint."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.core.student import StudentT, is_singular, sobol
from calib.inference.mixture.constraints import Constraint, Gaussian, Samples
from calib.inference.mixture.model import Mixture
from calib.inference.mixture.posterior import mix

_NODES = 16384


@dataclass(frozen=True, eq=False)
class PredictionDistance:
    prediction: Samples | Gaussian
    level: float
    """The probability of the smallest credible ellipsoid that contains the prediction's mean."""
    jensen_shannon: float | None = None
    """The root of the Jensen-Shannon divergence in bits: 0 for equal distributions, 1 for disjoint ones."""
    jeffreys: float | None = None
    """The sum of the two Kullback-Leibler divergences, in nats."""


def compare(result: StudentT, prediction: Samples | Gaussian, rng: np.random.Generator) -> PredictionDistance:
    """Set a prediction beside the result. For the distances, samples are taken as the normal with their moments."""
    level = float(result.level(prediction.mean))
    if is_singular(prediction.covariance):
        return PredictionDistance(prediction, level)
    normal = StudentT.normal(prediction.mean, prediction.covariance)
    return PredictionDistance(prediction, level, *distances(result, normal, rng))


def distances(result: StudentT, normal: StudentT, rng: np.random.Generator) -> tuple[float, float]:
    """The Jensen-Shannon and Jeffreys distances, by quasi-random quadrature."""
    unit = sobol(_NODES, len(result.mean) + 1, rng)
    from_result, from_normal = result.from_unit(unit), normal.from_unit(unit)
    own = result.log_density(from_result)
    forward = own - normal.log_density(from_result)
    backward = normal.log_density(from_normal) - result.log_density(from_normal)
    bits = 1 - (np.logaddexp(0, -forward).mean() + np.logaddexp(0, -backward).mean()) / (2 * math.log(2))
    # The heavy tails dominate the mean of the normal's log density, so that term is taken in closed form.
    spread = np.trace(np.linalg.solve(normal.scale, result.covariance))
    cross = normal.log_density(result.mean) - spread / 2
    return math.sqrt(max(bits, 0)), max(float(own.mean() - cross + backward.mean()), 0)


def moments(mixture: Mixture, rng: np.random.Generator) -> tuple[Array, Array]:
    """The predictive mean and covariance. Only a hierarchical mixture needs realisations for them."""
    if mixture.hierarchical:
        return mix(mixture, rng, 8192).moments
    within, between = mixture.covariance_parts()
    return mixture.at_means.mean, within + between


def held_out_prediction(mixture: Mixture, constraint: Constraint) -> StudentT:
    """What the other constraints predict for this one, with their reported errors added to their scatter."""
    others = [other for other in mixture.constraints if other is not constraint]
    rest = mixture.prior.update([other.mean for other in others], [other.weight for other in others])
    return replace(rest, psi=rest.psi + sum(other.weight * other.covariance for other in others)).predictive
