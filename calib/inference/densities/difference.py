"""The tension between an outside result and a prediction, whatever their shapes.

It follows Raveri and Doux, Physical Review D 104, 043504: the density of their difference is fitted, and the
p-value is its mass below the height that it has at zero.
"""

import math

import numpy as np
from scipy import special

from calib.core.arrays import Points, point_count
from calib.inference.densities.dependence import best_size, fit_normals, quasi_random
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.normal_mixture import NormalMixture

_PAIRS, _WORTH, _TRIALS, _FEWEST = 4000, 500, 20_000, 20
"""The differences that are fitted, what they are taken to be worth, the draws from their fit, and the fewest that
measure a share."""


def chance_of_no_difference(outside: ExternalLikelihood, points: Points, rng: np.random.Generator) -> float:
    """The p-value of an `outside` result, given `points` from a posterior that did not use it."""
    pairs = outside.differences(points, math.ceil(_PAIRS / point_count(points)), rng)
    defined = pairs[np.isfinite(pairs).all(axis=2)]
    # That the prediction has no value at all, as above a star's largest mass, is a one-sided miss.
    limit = 2 * max(len(defined), 0.5) / pairs[..., 0].size
    if len(defined) < _FEWEST * pairs.shape[2]:
        return min(limit, 1.0)
    # A sum of normals blurs a sharp end, so where hardly a difference passes zero, their count is a limit too.
    if (passing := np.minimum((defined > 0).sum(axis=0), (defined < 0).sum(axis=0)).min()) < _FEWEST / 4:
        limit = min(limit, 2 * defined.shape[1] * (passing + 1) / len(defined))
    # Tamed, so that the long tail of a wide prior does not take all the components.
    centre, scale = np.median(defined, axis=0), np.ptp(np.quantile(defined, [0.05, 0.95], axis=0), axis=0)
    scaled, zero = (np.arcsinh((values - centre) / (4 * scale)) for values in (defined, 0 * defined[:1]))

    def with_components(components: int) -> tuple[float, NormalMixture]:
        mixture = fit_normals(scaled, components)
        return mixture.free * math.log(_WORTH) - 2 * _WORTH * float(
            mixture.log_density(scaled).mean()
        ), mixture

    mixture = best_size(with_components, (1, 2, 3, 5))[1]
    heights, height = mixture.log_density(quasi_random(mixture, _TRIALS, rng)), mixture.log_density(zero)[0]
    if (below := int(np.sum(heights < height))) >= _FEWEST:
        return min(below / _TRIALS, limit)
    # Beyond the draws' reach the tail goes on as a normal one does.
    size, drop = scaled.shape[1], np.sort(heights)[_FEWEST] - height
    return min(float(special.chdtrc(size, special.chdtri(size, _FEWEST / _TRIALS) + 2 * drop)), limit)
