"""A quick quadratic regression, for rough estimates."""

import numpy as np

from calib.core.arrays import Array
from calib.emulation.gp.kernels import trend_of

_PENALTIES = np.logspace(-2, 4, 7)


def quadratic_terms(unit: Array) -> Array:
    return trend_of(unit.shape[1], 2).terms(unit)


def fit_ridge(unit: Array, values: Array) -> tuple[Array, Array]:
    """Each column's coefficients, with the penalty of least leave-one-out mean square error, and that error."""
    left, sizes, right = np.linalg.svd(quadratic_terms(unit), full_matrices=False)
    along = left.T @ values
    kept = sizes**2 / (sizes**2 + _PENALTIES[:, None])
    errors = np.array(
        [
            np.mean(((values - (left * each) @ along) / (1 - left**2 @ each)[:, None]) ** 2, axis=0)
            for each in kept
        ]
    )
    penalties = _PENALTIES[errors.argmin(axis=0)]
    return right.T @ (sizes[:, None] / (sizes[:, None] ** 2 + penalties) * along), errors.min(axis=0)
