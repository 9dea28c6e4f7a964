"""Groups of quantities that are independent of each other, and so are fitted apart.

One mixture for all would need the product of the groups' components. With fewer, it ties what is not tied.
"""

import math

import numpy as np
from scipy import sparse, special

from calib.core.arrays import Array
from calib.inference.densities.dependence import MixtureDependence

_DEGREES, _BY_CHANCE = (1, 2, 4), 1e-3
"""The degrees of the polynomials whose correlations test a pair, and the chance of joining independent groups."""


def fit_ties(
    names: tuple[str, ...], unit: Array, plain: Array, ess: float
) -> tuple[MixtureDependence, tuple[MixtureDependence, ...]]:
    """One copula of all the quantities, and the ties that cost least: that one, or one for each independent group."""
    cost, whole = MixtureDependence.fit(names, unit, plain, ess)
    if len(names) < 3 or len(set(labels := _groups(unit, ess))) == 1:
        return whole, (whole,) * (len(names) > 1)
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    parts = [
        MixtureDependence.fit(tuple(names[index] for index in own), unit[:, own], plain[:, own], ess)
        for own in groups
        if len(own) > 1
    ]
    # One normal term ties nothing that the draws do not show, and keeps correlations that are too weak for the test.
    if len(whole.mixture.weights) == 1 or cost < sum(own for own, _ in parts):
        return whole, (whole,)
    return whole, tuple(tie for _, tie in parts)


def _groups(unit: Array, ess: float) -> Array:
    """Each quantity's group, by Neyman's smooth test of independence on every pair."""
    size, most = unit.shape[1], max(_DEGREES)
    basis = np.polynomial.legendre.legvander(2 * unit - 1, most)[:, :, 1:].reshape(len(unit), -1)
    squares = ess * np.corrcoef(basis.T).reshape(size, most, size, most) ** 2
    chances = [special.chdtrc(own**2, squares[:, :own, :, :own].sum(axis=(1, 3))) for own in _DEGREES]
    tied = np.min(chances, axis=0) < _BY_CHANCE / math.comb(size, 2) / len(_DEGREES)
    return np.asarray(sparse.csgraph.connected_components(tied, directed=False)[1])
