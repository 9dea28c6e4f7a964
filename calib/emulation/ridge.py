"""A quick quadratic regression, for rough estimates."""

import numpy as np

from calib.core.arrays import Array
from calib.emulation.kernels import trend_of

_PENALTIES = np.logspace(-2, 4, 7)


def quadratic_terms(unit: Array) -> Array:
    return trend_of(unit.shape[1], 2).terms(unit)


def fit_ridge(unit: Array, values: Array) -> tuple[Array, Array]:
    """Each column's coefficients, with the penalty of least leave-one-out mean square error, and that error."""
    left, sizes, right = np.linalg.svd(quadratic_terms(unit), full_matrices=False)
    rotated = left.T @ values
    errors = [
        np.mean(((values - (left * kept) @ rotated) / (1 - left**2 @ kept)[:, None]) ** 2, axis=0)
        for kept in sizes**2 / (sizes**2 + _PENALTIES[:, None])
    ]
    shrink = sizes[:, None] / (sizes[:, None] ** 2 + _PENALTIES[np.argmin(errors, axis=0)])
    return right.T @ (shrink * rotated), np.min(errors, axis=0)
