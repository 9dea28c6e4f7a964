"""A quick quadratic regression, for rough estimates."""

import numpy as np

from calib.core.arrays import Array
from calib.emulation.gp.kernels import trend_of

_PENALTIES = np.logspace(-2, 4, 7)


def quadratic_terms(unit: Array) -> Array:
    return trend_of(unit.shape[1], 2).terms(unit)


def fit_ridge(unit: Array, values: Array) -> tuple[Array, Array]:
    """Each column's coefficients, with the penalty of least leave-one-out mean square error, and that error."""
    from sklearn.linear_model import RidgeCV

    ridge = RidgeCV(_PENALTIES, fit_intercept=False, alpha_per_target=True).fit(quadratic_terms(unit), values)
    return np.atleast_2d(ridge.coef_).T, -np.atleast_1d(ridge.best_score_)
