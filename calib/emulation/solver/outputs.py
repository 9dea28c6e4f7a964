"""Gaussian processes for outputs that have values in the same runs.

Exact outputs share one kernel, and their errors one covariance matrix (Conti and O'Hagan, J. Stat. Plan. Inference 140,
640). Where the runs crowd, that is as accurate as the blend of `fit_emulator`, whose cross-validation a round cannot afford.
"""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.gp.kernels import JITTER
from calib.emulation.gp.processes import Evaluation, Processes, condition
from calib.emulation.gp.training import Form, Targets, train
from calib.runtime.parallel import Workers

_FORM = Form("matern52")
_INDEPENDENT_OUTPUTS = 4
"""The most that outputs are worth in fitting the kernel. Neighbouring bins say much the same."""
_MOST_DIRECTIONS, _LEAST_DIRECTION = 16, 1e-6
"""How many directions of the errors are kept, and the least variance of one, over the largest."""
_LOG_GAIN = 0.8
"""The factor on the held-out misses that logarithms must reach, since they slow the likelihood."""


@dataclass(frozen=True, eq=False)
class OutputProcesses:
    """The arrays are in the outputs, or in their logarithms where those are `logged`."""

    processes: Processes
    logged: Mask
    offset: Array
    loading: Array
    """(processes, their outputs, outputs)"""
    basis: Array
    """The directions of the errors, (outputs, directions)."""
    owners: Indices
    """The process whose variance each direction has."""
    unresolved: Array
    """By process, the variance that it takes for scatter although the solver has none."""

    @classmethod
    def fit(cls, unit: Array, outputs: Array, noise: Array | None = None) -> "OutputProcesses":
        """`noise` is the scatter of each output between repeated calls, if there is any."""
        plain = cls._sharing(unit, outputs, np.zeros(outputs.shape[1], dtype=bool))
        if (positive := (outputs.min(axis=0) > 0) & (outputs.max(axis=0) > 2 * outputs.min(axis=0))).any():
            logs = cls._sharing(unit, outputs, positive)
            gains = logs._log_misses(outputs) - plain._log_misses(outputs)
            if (better := positive & (gains < np.log(_LOG_GAIN))).any():
                plain = logs if np.array_equal(better, positive) else cls._sharing(unit, outputs, better)
        return plain if noise is None else cls._by_component(unit, outputs, plain.logged, noise)

    @classmethod
    def _sharing(cls, unit: Array, outputs: Array, logged: Mask) -> "OutputProcesses":
        values, size = np.log(outputs, out=outputs.copy(), where=logged), outputs.shape[1]
        offset, scale = values.mean(axis=0), _spread(values) * np.sqrt(size)
        values = (values - offset) / scale
        processes = _trained(unit, values[None], min(size, _INDEPENDENT_OUTPUTS))
        variances, axes = np.linalg.eigh(values.T @ processes.weights[0] / len(unit))
        kept = np.flatnonzero(variances > _LEAST_DIRECTION * variances[-1])[-_MOST_DIRECTIONS:]
        basis, owners = scale[:, None] * axes[:, kept] * np.sqrt(variances[kept]), np.zeros_like(kept)
        return cls(processes, logged, offset, np.diag(scale)[None], basis, owners, processes.hyper.nugget)

    @classmethod
    def _by_component(cls, unit: Array, outputs: Array, logged: Mask, noise: Array) -> "OutputProcesses":
        """Each principal component has its own ratio of signal to noise, and so needs its own process."""
        values, (count, size) = np.log(outputs, out=outputs.copy(), where=logged), outputs.shape
        noise = noise / np.where(logged, np.median(outputs[count // 2 :], axis=0), 1)
        offset, scale = values.mean(axis=0), np.maximum(noise, 1e-3 * _spread(values))
        scores, sizes, axes = np.linalg.svd((values - offset) / scale, full_matrices=False)
        # Noise alone would reach this size. Below it, each parameter may still hide a direction.
        kept = min(np.sum(sizes > np.sqrt(count) + np.sqrt(size)) + unit.shape[1], len(sizes))
        loading = (sizes[:, None] * axes * scale)[:kept] / np.sqrt(count)
        processes = _trained(unit, np.sqrt(count) * scores.T[:kept, :, None], 1)
        return cls(processes, logged, offset, loading[:, None], loading.T, np.arange(kept), np.zeros(kept))

    def _log_misses(self, outputs: Array) -> Array:
        """Each output's mean log miss, when every run is predicted from the others."""
        inverse = np.linalg.inv(self._between_runs)
        misses = (self.processes.weights[0] / inverse.diagonal()[:, None]) @ self.loading[0]
        misses = np.where(self.logged, outputs * np.expm1(-misses.clip(-30, 30)), misses)
        return np.asarray(np.log(np.abs(misses) + 1e-300).mean(axis=0))

    @property
    def _between_runs(self) -> Array:
        matrix, prior = self.processes.covariance(0, self.processes.unit)
        np.fill_diagonal(matrix, prior * (1 + JITTER) + self.processes.noise[0])
        return matrix

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """The means (points, outputs) before any exponential, and the variances (points, directions)."""
        means, variances, back = self.processes.evaluate(unit, gradients)
        owned = np.equal.outer(np.arange(len(self.loading)), self.owners)

        def pull_back(by_mean: Array, by_variances: Array) -> Array:
            return back(
                np.einsum("pko,no->pnk", self.loading, by_mean, optimize=True), owned @ by_variances.T
            )

        mean = self.offset + np.tensordot(means, self.loading, ([0, 2], [0, 1]))
        return mean, (variances.T + self.unresolved)[:, self.owners], pull_back

    def least_known(self, unit: Array, count: int) -> Indices:
        """The points of the largest variance, each given the runs and the points before it."""
        cross, _ = self.processes.covariance(0, unit)
        left = replace(self.processes, unit=unit).covariance(0, unit)[0]
        left -= cross @ np.linalg.solve(self._between_runs, cross.T)
        noise, chosen = self.processes.noise[0].mean() + JITTER, list[int]()
        for _ in range(min(count, len(unit))):
            variances = left.diagonal().copy()
            variances[chosen] = -np.inf
            chosen.append(row := int(variances.argmax()))
            left -= np.outer(left[row], left[row]) / (abs(left[row, row]) + noise)
        return np.array(chosen, dtype=np.intp)


def _spread(values: Array) -> Array:
    """Each column's standard deviation, or something small where it is constant."""
    return np.asarray(np.maximum(values.std(axis=0), 1e-9 * np.abs(values).max(axis=0) + 1e-150))


def _trained(unit: Array, values: Array, repeats: float) -> Processes:
    none = np.zeros(values.shape[:2])
    targets = Targets(unit, values, none, none)
    hyper = train(targets, _FORM, None, Workers(1), repeats)
    processes, _ = condition(unit, _FORM, hyper, targets.noise(hyper), values, unit[:1])
    return replace(processes, with_variance=len(values))
