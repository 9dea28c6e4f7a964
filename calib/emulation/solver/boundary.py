"""Where a solver's outputs have values, as learnt from the runs that have them and those that lack them."""

import warnings
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.spatial.distance import cdist

from calib.core.arrays import Array, Mask

_HARDNESS, _MOST_STEPS = 1e6, 200_000


class FailureBoundary(Protocol):
    def side(self, features: Array) -> Array:
        """At least 1 at the runs with values, and at most -1 at the others. Between the two, no run has told."""


@dataclass(frozen=True)
class _Threshold:
    column: int
    middle: float
    half_gap: float

    def side(self, features: Array) -> Array:
        return np.asarray((features[:, self.column] - self.middle) / self.half_gap)


@dataclass(frozen=True, eq=False)
class _Surface:
    """A support vector machine on the first features. It is too smooth to follow failures that strike at random."""

    scale: Array
    vectors: Array
    weights: Array
    offset: float

    def side(self, features: Array) -> Array:
        distances = cdist(features[:, : len(self.scale)] / self.scale, self.vectors, "sqeuclidean")
        return np.asarray(np.exp(-distances) @ self.weights + self.offset)


def fit_boundary(features: Array, parameters: int, good: Mask) -> FailureBoundary:
    """`features` holds the `parameters` of each run, and then its emulated outputs.

    Most solvers fail where one quantity passes a limit, as a level does when it is no longer bound. Few runs find that.
    """
    spread = np.maximum(features.std(axis=0), 1e-150)
    signed = np.hstack([features, -features])
    low, high = signed[~good].max(axis=0), signed[good].min(axis=0)
    best = int(np.argmax((high - low) / np.tile(spread, 2)))
    if high[best] > low[best]:
        sign, column = (1, best) if best < len(spread) else (-1, best - len(spread))
        return _Threshold(column, sign * (high[best] + low[best]) / 2, sign * (high[best] - low[best]) / 2)

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC

    scale = 3 * np.sqrt(parameters) * spread[:parameters]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        machine = SVC(C=_HARDNESS, gamma=1, max_iter=_MOST_STEPS).fit(features[:, :parameters] / scale, good)
    return _Surface(scale, machine.support_vectors_, machine.dual_coef_[0], float(machine.intercept_[0]))
