"""The derivatives of a user's vectorised function, from one call of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array

_STEP = 1e-6
"""As a share of an argument's spread."""


@dataclass(frozen=True, eq=False)
class Stencil:
    """One small step in each argument. It leads towards `centre`, so that it never leaves the function's domain."""

    centre: Array
    spread: Array
    """Zero for an argument that does not vary, which gets no step."""

    @classmethod
    def around(cls, points: Array) -> "Stencil":
        return cls(points.mean(axis=0), np.nan_to_num(np.ptp(points, axis=0)))

    def derivatives(self, function: Callable[[Array], Array], points: Array) -> tuple[Array, Array]:
        """The values (points, outputs) and their slopes (points, arguments, outputs), which are zero where it has none."""
        varied, (count, size) = np.flatnonzero(self.spread), points.shape
        moved = np.repeat(points[:, None], 1 + len(varied), axis=1)
        steps = _STEP * np.where(points > self.centre, -self.spread, self.spread)
        moved[:, 1 + np.arange(len(varied)), varied] += steps[:, varied]
        values = function(moved.reshape(count * (1 + len(varied)), size)).reshape(count, 1 + len(varied), -1)
        slopes = np.zeros((count, size, values.shape[2]))
        with np.errstate(all="ignore"):
            slopes[:, varied] = (values[:, 1:] - values[:, :1]) / steps[:, varied, None]
        return values[:, 0], np.where(np.isfinite(slopes), slopes, 0)
