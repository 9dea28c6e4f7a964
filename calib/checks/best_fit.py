"""The joint best fit: the point of highest posterior density. The medians of a curved posterior can fit badly."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from calib.core.arrays import Array
from calib.core.checks import Finding
from calib.core.errors import InputError
from calib.core.priors import OnLogarithm
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit

_STARTS, _STEPS, _SOLVER_STEPS = 8, 40, 8
_DIFFERENCE, _INSIDE = 1e-3, 1e-6
"""In the posterior's standard deviations: the step of a derivative, and the distance kept from a bound."""


@dataclass(frozen=True)
class BestFit(Finding):
    point: Mapping[str, float]
    """Each free parameter's value."""

    def summary(self) -> dict[str, float]:
        return dict(self.point)


def best_fit(fit: Fit) -> BestFit:
    """Climb from the best draw. A prior stated for a logarithm counts in that, or it would pull the fit to its low end."""
    calibration, posterior, draws = fit.calibration, fit.posterior, fit.draws()
    density = _Density(calibration, draws)
    if posterior.log_likelihood is None:
        starts = fit.draws(25 * _STARTS)
    else:
        heights = posterior.log_likelihood.ravel() + density.log_prior(draws)
        starts = draws[np.argsort(-heights)[:_STARTS]]
    # A model may refuse points that no draw came near. The best that it has answered then stands.
    with suppress(InputError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        density(starts)
        _climb(density, draws, _SOLVER_STEPS if calibration.solvers else _STEPS)
    point = starts[0] if density.best is None else density.best
    return BestFit(dict(zip(calibration.parameters.names, point.tolist(), strict=True)))


class _Density:
    """The log posterior, which remembers the best point that it was asked for."""

    def __init__(self, calibration: Calibration, draws: Array) -> None:
        priors = calibration.parameters.priors.values()
        self.calibration, self.logarithmic = calibration, [isinstance(prior, OnLogarithm) for prior in priors]
        margin, (low, high) = _INSIDE * draws.std(axis=0), np.array([prior.bounds for prior in priors]).T
        self.low = np.minimum(low + margin, draws.min(axis=0))
        self.high = np.maximum(high - margin, draws.max(axis=0))
        self.best: Array | None = None
        self.height = -np.inf

    def log_prior(self, values: Array) -> Array:
        jacobian = np.log(values[:, self.logarithmic]).sum(axis=1)
        return np.asarray(self.calibration.parameters.log_density(values) + jacobian)

    def __call__(self, values: Array) -> Array:
        heights = self.log_prior(values)
        if (inside := np.isfinite(heights)).any():
            points = self.calibration.parameters.points(values[inside])
            heights[inside] += self.calibration.likelihood.log_likelihood(points)
        heights[~np.isfinite(heights)] = -np.inf
        if heights.max() > self.height:
            self.best, self.height = values[heights.argmax()], float(heights.max())
        return heights


def _climb(density: _Density, draws: Array, steps: int) -> None:
    """In coordinates in which the posterior is round, so that a narrow ridge takes no more steps than a ball."""
    if (start := density.best) is None:
        return
    sd, height = draws.std(axis=0), density.height
    root = np.linalg.cholesky(np.atleast_2d(np.corrcoef(draws.T)) + 1e-12 * np.eye(len(sd)))
    # Each parameter's width if the others are held.
    shifts = np.diag(_DIFFERENCE * sd / np.linalg.norm(np.linalg.inv(root), axis=0))

    def place(round_: Array) -> Array:
        return np.asarray((start + sd * (root @ round_)).clip(density.low, density.high))

    def depth(round_: Array) -> float:
        return float(min(height - density(place(round_)[None])[0], 1e3))

    def slope(round_: Array) -> Array:
        ends = [(place(round_) + side * shifts).clip(density.low, density.high) for side in (1, -1)]
        above, below = density(np.vstack(ends)).reshape(2, -1)
        rise = np.nan_to_num((above - below) / np.diagonal(ends[0] - ends[1]), posinf=0, neginf=0)
        return np.asarray(-(rise * sd) @ root)

    bounded = np.isfinite(density.low) | np.isfinite(density.high)
    low, high = (((end - start) / sd)[bounded] for end in (density.low, density.high))
    limits = [optimize.LinearConstraint(root[bounded], low, high)] if bounded.any() else []
    options = {"maxiter": steps, "ftol": 1e-5}
    optimize.minimize(depth, 0 * start, jac=slope, method="SLSQP", constraints=limits, options=options)
