"""Finding broken cells, and filling empty ones, with one quick Gaussian process for all observables."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.gp.processes import Processes
from calib.emulation.gp.training import Form, Targets, train
from calib.runtime.parallel import Workers

_SENTINELS = (-99.0, -999.0, -9999.0, -99999.0, 999.0, 9999.0, 99999.0)
_FAR = 7.0
"""The residual from which a cell is suspect, over the root mean square of the other runs' residuals."""
_FAR_IF_PRESUMED = 4.0
_WORTH_A_LOOK = 6.0
"""The pull from which a cell is examined, over the median pull: four standard deviations."""
_FAR_LOCALLY = 6.0
_STEEPER = 3.0
_BEYOND_DOUBT = 20.0
_FEWEST = 6
_HARMLESS = 0.25
"""The residual, as a share of the observable's spread, below which it cannot ruin a fit."""
_WHOLE_RUN = 0.1
_NOISE_RATIOS = np.logspace(-8, 3, 23)


@dataclass(frozen=True, eq=False)
class Smoother:
    """One covariance matrix, diagonalised so that each observable can have its own noise level."""

    spectrum: Array
    vectors: Array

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
        return cls(np.maximum(spectrum, 0), vectors)

    @cached_property
    def grid(self) -> Array:
        """The spectrum at each noise level."""
        return self.spectrum + _NOISE_RATIOS[:, None]

    @cached_property
    def _precisions(self) -> Array:
        """The diagonal of the inverse covariance at each noise level."""
        return np.asarray((1 / self.grid) @ (self.vectors**2).T)

    def leave_one_out(self, values: Array, absent: Mask) -> tuple[Array, Array]:
        """Each value and its variance as predicted from the other runs that are not `absent`: (observables, runs)."""
        present, grid = np.where(absent, np.nan, values), self.grid
        centre, spread = (
            np.nanmean(present, 1, keepdims=True),
            _positive(np.nanstd(present, 1, keepdims=True)),
        )
        filled, levels = np.where(absent, 0.0, (values - centre) / spread), np.full(len(values), -1)
        rotated, of_gaps = filled @ self.vectors, np.zeros_like(filled)
        # The noise level and the filled-in values depend on each other.
        for _ in range(5):
            amplitudes = rotated**2 @ (1 / grid).T / grid.shape[1] + 1e-300
            best = np.argmin(np.log(amplitudes) + np.log(grid).mean(axis=1), axis=1)
            changed, levels = np.flatnonzero((best != levels) & absent.any(axis=1)), best
            for row in changed:
                gaps = absent[row]
                columns = self.vectors @ (self.vectors[gaps] / grid[best[row]]).T
                gap = np.linalg.inv(columns[gaps])
                filled[row, gaps] -= (change := gap @ (filled[row] @ columns))
                rotated[row] -= change @ self.vectors[gaps]
                of_gaps[row] = np.sum((columns @ gap) * columns, axis=1)
                of_gaps[row, gaps] = gap.diagonal()
            if not changed.size:
                break
        weights = np.where(absent, 0, (rotated / grid[best]) @ self.vectors.T)
        variance = np.where(absent, of_gaps, 1 / np.maximum(self._precisions[best] - of_gaps, 1e-12))
        amplitude = np.take_along_axis(amplitudes, best[:, None], axis=1)
        return centre + spread * (filled - weights * variance), spread**2 * amplitude * np.abs(variance)


def _positive(sizes: Array | np.floating) -> Array:
    return np.where(sizes > 0, sizes, 1.0)


def find_suspects(unit: Array, outputs: Array, variances: Array) -> Mask:
    """The cells that the other runs contradict. `outputs` has no constant column."""
    missing = np.isnan(outputs)
    zeros = np.all((outputs == 0) | missing, axis=1) & (not _fades_to_zero(outputs))
    presumed = (np.isin(outputs, _SENTINELS) | zeros[:, None]) & ~missing
    presumed &= np.sum(~presumed & ~missing, axis=0) >= _FEWEST
    smoother = Smoother.fit(unit, np.where(presumed, np.nan, outputs))
    neighbours = KDTree(unit).query(unit, min(len(unit), 2 * unit.shape[1] + 3))[1]
    columns = _with_first_look(
        [
            _Column(values, np.nan_to_num(stated), marked, smoother, neighbours)
            for values, stated, marked in zip(outputs.T, variances.T, presumed.T, strict=True)
        ]
    )
    suspect = np.column_stack([_suspect_cells(column) for column in columns])
    count, share = suspect.sum(axis=1), _WHOLE_RUN * np.sum(~missing, axis=1)
    whole = (count >= np.maximum(2, share)) | (zeros & (count > 0))
    whole |= _collapsed_runs(columns, np.maximum(_FEWEST, share))
    return np.asarray((suspect | whole[:, None]) & ~missing)


def _with_first_look(columns: list["_Column"]) -> list["_Column"]:
    """The columns with their first predictions. Most need no other, and it is far quicker for all together."""
    values = np.array([np.where(column.presumed, np.nan, column.values) for column in columns])
    looks = zip(*columns[0].smoother.leave_one_out(values, np.isnan(values)), strict=True)
    return [replace(column, first=look) for column, look in zip(columns, looks, strict=True)]


def _suspect_cells(column: "_Column") -> Mask:
    far = column.far_cells()
    if far.any() and (logs := column.logarithm()):
        # The tail of a quantity that spans decades is no fault.
        far &= np.isnan(logs.values) | replace(logs, lenient=False).far_cells()
    return far


def _collapsed_runs(columns: list["_Column"], fewest: Array) -> Mask:
    """Runs that are off by a large factor in many observables, which may be few standard deviations."""
    logs = [each for column in columns if (each := column.logarithm())]
    collapsed = np.zeros(len(fewest), dtype=bool)
    if len(logs) >= _FEWEST:
        collapsed = np.sum([log.far_cells() for log in _with_first_look(logs)], axis=0) >= fewest
    if collapsed.any():
        # A logarithm alone would blame a run for merely coming close to zero.
        collapsed &= np.any([replace(column, lenient=False).far_cells() for column in columns], axis=0)
    return collapsed


def _fades_to_zero(outputs: Array) -> bool:
    """Whether every observable keeps its sign and comes close to zero, as below a threshold."""
    others = np.ma.masked_equal(np.ma.masked_invalid(outputs), 0)
    one_sign = (others.min(axis=0) > 0) | (others.max(axis=0) < 0)
    return bool(np.all(one_sign & (abs(others).min(axis=0) <= 0.5 * others.std(axis=0))))


@dataclass(frozen=True, eq=False)
class _Column:
    values: Array
    stated: Array
    presumed: Mask
    """Cells that look like a placeholder, of which there may be any number."""
    smoother: Smoother
    neighbours: Indices
    lenient: bool = True
    first: tuple[Array, Array] | None = None
    """The predictions and their variances without the presumed cells."""

    def logarithm(self) -> "_Column | None":
        """The column on a logarithmic scale; None unless nearly all values are positive."""
        if np.mean(self.values[~np.isnan(self.values) & ~self.presumed] > 0) <= 0.9:
            return None
        positive = np.where(self.values > 0, self.values, np.nan)
        return replace(
            self,
            values=np.log(positive),
            stated=self.stated / positive**2,
            presumed=self.presumed & (positive > 0),
            first=None,
        )

    def far_cells(self) -> Mask:
        """The cells that are far off. The worst runs go in turn, so that none hides another; the innocent then return."""
        present = ~np.isnan(self.values)
        out, accused = self.presumed.copy(), np.zeros_like(present)
        if np.sum(present & ~out) < _FEWEST:
            return accused
        for _ in range(1 + np.clip(present.sum() // 8, 1, 40)):
            far, oddness = self._judge(out)
            accused |= far
            if not oddness.any() or np.sum(present & ~out) <= _FEWEST:
                break
            out[np.argsort(-oddness)[: min(np.count_nonzero(oddness), 1 + len(out) // 200)]] = True
        while accused.any() and not np.array_equal(confirmed := self._judge(accused)[0], accused):
            accused = confirmed
        return accused

    def _judge(self, out: Mask) -> tuple[Mask, Array]:
        """Which of the runs `out` the rest contradict, and the pulls of those of the rest that stand out."""
        values, rest = self.values, ~(out | np.isnan(self.values))
        if self.first and np.array_equal(out, self.presumed):
            predicted, variance = self.first
        else:
            (predicted,), (variance,) = self.smoother.leave_one_out(values[None], ~rest[None])
        miss, spread = np.abs(values - predicted), values[rest].std()
        pull = miss / np.sqrt(variance + self.stated + 1e-300)
        harmful = miss > _HARMLESS * spread
        # With few runs to compare with, chance alone gives larger ratios.
        limit = np.where(self.presumed, _FAR_IF_PRESUMED, _FAR) * (1 + 10 / rest.sum())
        far = out & harmful & (pull > limit * _rms(pull[rest])) & (miss > limit * _rms(miss[rest]))
        for row in np.flatnonzero(
            far & self.lenient & ~self.presumed & (miss < _BEYOND_DOUBT * np.ptp(values[rest]))
        ):
            far[row] = not self._has_excuse(int(row), predicted, rest)
        odd = rest & harmful & (pull > _WORTH_A_LOOK * np.median(pull[rest]))
        return far, np.where(odd, pull, 0)

    def _has_excuse(self, row: int, predicted: Array, rest: Mask) -> bool:
        """Whether a run may miss and yet be right: real functions have steps, steep flanks and noisy corners."""
        near = self.neighbours[row][self.neighbours[row] != row]
        sound, misses = self.values[near[rest[near]]], self.values - predicted
        on_a_step = sound.size > 0 and sound.min() <= self.values[row] <= sound.max()
        rise = (predicted[row] - np.median(self.values[rest])) * np.sign(misses[row])
        local_miss = np.quantile(np.nan_to_num(np.abs(misses[near])), 0.75)
        return bool(on_a_step or abs(misses[row]) < max(_STEEPER * rise, _FAR_LOCALLY * local_miss))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def fill_cells(unit: Array, outputs: Array) -> tuple[Array, Array]:
    """The table with its empty cells predicted, and the variance of each prediction."""
    missing = np.isnan(outputs)
    if not missing.any():
        return outputs, np.zeros_like(outputs)
    means, variances = Smoother.fit(unit, outputs).leave_one_out(outputs.T, missing.T)
    predicted, sd = means.T, np.sqrt(variances.T)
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
