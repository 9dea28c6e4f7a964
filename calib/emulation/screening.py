"""Finding broken cells, and filling empty ones, with one quick Gaussian process for all observables."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from calib.core.arrays import Array, Mask
from calib.core.parallel import Workers
from calib.emulation.processes import Processes
from calib.emulation.training import Form, Targets, train

_SENTINELS = (-99.0, -999.0, -9999.0, -99999.0, 999.0, 9999.0, 99999.0)
_FAR = 7.0
"""A suspect's residual over the root mean square of the other runs' residuals."""
_FAR_IF_PRESUMED = 4.0
_WORTH_A_LOOK = 4.0
_HARMLESS = 0.25
"""A residual below this share of the observable's spread cannot ruin a fit."""
_WHOLE_RUN = 0.1
_NOISE_RATIOS = np.logspace(-8, 3, 23)


@dataclass(frozen=True, eq=False)
class Smoother:
    """One covariance matrix, diagonalised so that each observable can have its own noise level."""

    spectrum: Array
    vectors: Array
    squares: Array

    @classmethod
    def fit(cls, unit: Array, outputs: Array) -> "Smoother":
        low, middle, high = np.nanquantile(outputs, [0.1, 0.5, 0.9], axis=0)
        tamed = np.clip(np.where(np.isnan(outputs), middle, outputs), 2 * low - middle, 2 * high - middle)
        left, sizes, _ = np.linalg.svd((tamed - tamed.mean(axis=0)) / _positive(tamed.std(axis=0)), False)
        scores = left * sizes * np.sqrt(len(unit)) / _positive(np.linalg.norm(sizes))
        none, form = np.zeros((1, len(unit))), Form()
        hyper = train(Targets(unit, scores[None], none, none), form, None, Workers(1))
        matrix, _ = Processes(unit, form, hyper, none, scores[None], 0).covariance(0, unit)
        spectrum, vectors = np.linalg.eigh(matrix)
        return cls(np.maximum(spectrum, 0), vectors, vectors**2)

    def leave_one_out(self, values: Array, absent: Mask) -> tuple[Array, Array]:
        """Each run's value and variance as predicted from the other runs that are not `absent`."""
        centre, spread = values[~absent].mean(), _positive(values[~absent].std())
        filled = np.where(absent, 0.0, (values - centre) / spread)
        rows = self.vectors[absent]
        # The noise level and the filled-in values depend on each other.
        for _ in range(4 if absent.any() else 1):
            rotated = filled @ self.vectors
            grid = self.spectrum + _NOISE_RATIOS[:, None]
            amplitudes = np.mean(rotated**2 / grid, axis=1) + 1e-300
            best = np.argmin(np.log(amplitudes) + np.log(grid).mean(axis=1))
            columns = self.vectors @ (rows / grid[best]).T
            gap = np.linalg.inv(columns[absent])
            filled[absent] -= gap @ (filled @ columns)
        weights = self.vectors @ (filled @ self.vectors / grid[best])
        precision = self.squares @ (1 / grid[best]) - np.sum((columns @ gap) * columns, axis=1)
        variance = 1 / np.maximum(precision, 1e-12)
        variance[absent], weights[absent] = gap.diagonal(), 0
        return centre + spread * (filled - weights * variance), spread**2 * amplitudes[best] * np.abs(
            variance
        )


def _positive(sizes: Array | np.floating) -> Array:
    return np.where(sizes > 0, sizes, 1.0)


def find_suspects(unit: Array, outputs: Array, variances: Array) -> Mask:
    """The cells that the other runs contradict. `outputs` has no constant column."""
    missing = np.isnan(outputs)
    zeros = np.all((outputs == 0) | missing, axis=1) & (np.sum(~missing, axis=1) >= 2)
    presumed = (np.isin(outputs, _SENTINELS) | zeros[:, None]) & ~missing
    presumed &= np.sum(~presumed & ~missing, axis=0) >= 4
    smoother = Smoother.fit(unit, np.where(presumed, np.nan, outputs))
    neighbours = KDTree(unit).query(unit, min(len(unit), 2 * unit.shape[1] + 3))[1]
    suspect = np.zeros_like(missing)
    for column, values in enumerate(outputs.T):
        stated = np.nan_to_num(variances[:, column])
        far = _far_cells(smoother, values, stated, presumed[:, column])
        if far.any() and np.mean(values[~missing[:, column] & ~presumed[:, column]] > 0) > 0.9:
            # The tail of a quantity that spans decades is no fault.
            logs = np.log(np.where(values > 0, values, np.nan))
            relative = stated / np.where(values > 0, values, 1) ** 2
            far &= ~(values > 0) | _far_cells(smoother, logs, relative, presumed[:, column] & (values > 0))
        for row in np.flatnonzero(far & ~presumed[:, column]):
            # Nor is a step, where a run agrees with its neighbours on one side.
            near = values[neighbours[row]][~(far | missing[:, column])[neighbours[row]]]
            far[row] = not (near.size and near.min() <= values[row] <= near.max())
        suspect[:, column] = far
    count = suspect.sum(axis=1)
    whole = (count >= np.maximum(2, _WHOLE_RUN * np.sum(~missing, axis=1))) | (zeros & (count > 0))
    return np.asarray((suspect | whole[:, None]) & ~missing)


def _far_cells(smoother: Smoother, values: Array, stated: Array, presumed: Mask) -> Mask:
    """Take out the worst runs one by one, so that none can hide another, and then judge them."""
    missing = np.isnan(values)
    out, verdict = presumed.copy(), np.zeros_like(presumed)
    for _ in range(1 + max(1, min(int(np.sum(~missing)) // 8, 40))):
        rest = ~(out | missing)
        if rest.sum() < 6:
            return verdict | presumed & (values != 0)
        predicted, variance = smoother.leave_one_out(values, ~rest)
        miss = np.abs(values - predicted)
        pull = miss / np.sqrt(variance + stated + 1e-300)
        # With few runs to compare with, chance alone gives larger ratios.
        limit = np.where(presumed, _FAR_IF_PRESUMED, _FAR) * (1 + 10 / rest.sum())
        far = (pull > limit * _rms(pull[rest])) & (miss > limit * _rms(miss[rest]))
        verdict |= out & far & (miss > _HARMLESS * values[rest].std())
        worst = np.argmax(np.where(rest, pull, -1))
        if not pull[worst] > _WORTH_A_LOOK * 1.48 * np.median(pull[rest]):
            break
        out[worst] = True
    return verdict


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def fill_cells(unit: Array, outputs: Array) -> tuple[Array, Array]:
    """The table with its empty cells predicted, and the variance of each prediction."""
    missing = np.isnan(outputs)
    if not missing.any():
        return outputs, np.zeros_like(outputs)
    smoother = Smoother.fit(unit, outputs)
    pairs = [smoother.leave_one_out(*column) for column in zip(outputs.T, missing.T, strict=True)]
    predicted, sd = np.array([pair[0] for pair in pairs]).T, np.sqrt([pair[1] for pair in pairs]).T
    # How a run's other observables miss their predictions says how this one would.
    pulls = np.where(missing, 0, outputs - predicted) / _positive(sd)
    sizes = _positive(np.sqrt(np.mean(pulls**2, axis=0)))
    pulls, sd = pulls / sizes, sd * sizes
    shrink = min(0.5, 0.2 * outputs.shape[1] / len(outputs) + 0.02)
    precision = np.linalg.inv((1 - shrink) * pulls.T @ pulls / len(pulls) + shrink * np.eye(len(sizes)))
    filled, variances = outputs.copy(), np.zeros_like(outputs)
    for row in np.flatnonzero(missing.any(axis=1)):
        gaps = missing[row]
        covariance = np.linalg.inv(precision[np.ix_(gaps, gaps)])
        filled[row, gaps] = predicted[row, gaps] - sd[row, gaps] * (covariance @ precision[gaps] @ pulls[row])
        variances[row, gaps] = sd[row, gaps] ** 2 * covariance.diagonal()
    return filled, variances
