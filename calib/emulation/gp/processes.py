"""Many Gaussian processes on one design, predicted in one batch with analytic gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg.blas import dtrmm, dtrsm
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from calib.core.arrays import Array, Indices
from calib.emulation.gp.kernels import (
    JITTER,
    TREND_GROUPS,
    Hyperparameters,
    Trend,
    as_left,
    as_right,
    correlate,
)
from calib.emulation.gp.training import Form

Back: TypeAlias = Callable[[Array, Array], Array]
"""A function that takes derivatives by a mean and by a variance to those by the unit-cube inputs, (points,
inputs)."""
Evaluation: TypeAlias = tuple[Array, Array, Back]
"""A mean, a variance, and the way back, which works only if gradients were asked for."""

_CACHE_CELLS = 24_000
_MOST_SHARED_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Processes:
    unit: Array
    """The runs' points in the unit cube, (runs, inputs)."""
    form: Form
    hyper: Hyperparameters
    noise: Array
    """The noise variances, (processes, runs)."""
    weights: Array
    """(processes, runs, outputs): the inverse covariance times the targets."""
    with_variance: int
    """How many leading processes give their variance, which costs runs^2 a point."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: Indices, with_variance: int) -> "Processes":
        taken = Processes(
            self.unit, self.form, self.hyper.take(rows), self.noise[rows], self.weights[rows], with_variance
        )
        vars(taken)["_inverted"] = [self._inverted[row] for row in rows]
        return taken

    @property
    def _trend(self) -> Trend:
        return self.form.trend(self.unit.shape[1])

    @cached_property
    def _terms(self) -> Array:
        return self._trend.terms(self.unit)

    @cached_property
    def _term_variances(self) -> Array:
        return self.hyper.trend[:, self._trend.groups]

    @cached_property
    def _right(self) -> Array:
        return as_right(self.hyper.coordinates(self.unit)[0])

    @cached_property
    def _scaled_weights(self) -> Array:
        return self.weights * self.hyper.amplitude[:, None, None]

    @cached_property
    def _coefficients(self) -> Array:
        return self._term_variances[:, :, None] * (self._terms.T @ self.weights)

    @cached_property
    def _whiteners(self) -> list[Array]:
        """Inverse Cholesky factors: multiplying by one is much quicker than a triangular solve."""
        for row, known in enumerate(self._inverted[: self.with_variance]):
            if not known:
                [factor] = self.take(np.array([row]), 0)._factors()
                known.append(dtrtri(factor, lower=True, overwrite_c=True)[0])
        return [known[0] for known in self._inverted[: self.with_variance]]

    @cached_property
    def _inverted(self) -> list[list[Array]]:
        """A place for each process's whitener, shared by all who `take` it. Checks select many sets of observables."""
        return [[] for _ in self.noise]

    def covariance(self, row: int, unit: Array) -> tuple[Array, Array]:
        """One process's prior covariance between points and the runs, and its variance at the points."""
        return next(self.take(np.array([row]), 0)._covariances(unit))

    def _covariances(self, unit: Array) -> Iterator[tuple[Array, Array]]:
        """The same for each process in turn."""
        terms, hyper = self._trend.terms(unit), self.hyper
        # The groups' matrices serve every process, but on a long table they would fill the memory.
        shared = len(self.noise) > 1 and len(unit) * len(self.unit) <= _MOST_SHARED_CELLS
        trends = self._trend.matrices(terms, self._terms).reshape(TREND_GROUPS, -1) if shared else None
        lefts, variances = as_left(hyper.coordinates(unit)[0]), self._term_variances @ (terms**2).T
        for row, left in enumerate(lefts):
            cross = correlate(self.form.shape, left @ self._right[row], False)[0]
            cross *= hyper.amplitude[row]
            if trends is None:
                cross += (terms * self._term_variances[row]) @ self._terms.T
            else:
                cross += (hyper.trend[row] @ trends).reshape(cross.shape)
            yield cross, hyper.amplitude[row] + variances[row]

    def _factors(self) -> Iterator[Array]:
        for noise, (matrix, prior) in zip(self.noise, self._covariances(self.unit), strict=True):
            np.fill_diagonal(matrix, prior * (1 + JITTER) + noise)
            factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError("a process's covariance is not positive definite")
            yield factor

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """Means (processes, points, outputs), and variances without noise (with_variance, points)."""
        batch = _Batch(self, unit, gradients)
        return batch.mean, batch.variance, batch.pull_back


def condition(
    unit: Array, form: Form, hyper: Hyperparameters, noise: Array, values: Array, probes: Array
) -> tuple[Processes, Array]:
    """Processes through `values`, and the variance of each at `probes`, while its factor is at hand."""
    prior = Processes(unit, form, hyper, noise, values, with_variance=0)
    weights, variances = np.empty_like(values), np.empty((len(values), len(probes)))
    for row, (factor, (cross, variance)) in enumerate(
        zip(prior._factors(), prior._covariances(probes), strict=True)
    ):
        weights[row] = dpotrs(factor, values[row], lower=True)[0]
        whitened = dtrsm(1.0, factor, cross.T, lower=True, overwrite_b=True)
        variances[row] = _remaining(variance, np.einsum("ij,ij->j", whitened, whitened))
    return replace(prior, weights=weights), variances


def _remaining(prior: Array, explained: Array) -> Array:
    return np.asarray(np.maximum(prior - explained, 0) + JITTER * prior)


class _Batch:
    """One prediction, in pieces that fit the cache, and what its gradient needs."""

    def __init__(self, processes: Processes, unit: Array, gradients: bool) -> None:
        self.processes, self.unit, self.gradients = processes, unit, gradients
        self.coordinates, self.stretch = processes.hyper.coordinates(unit)
        self.terms = processes._trend.terms(unit)
        count, runs, _ = processes.weights.shape
        varied = processes.with_variance
        self.mean = self.terms @ processes._coefficients
        self.explained = np.empty((varied, len(unit)))
        self.cross = np.empty((varied, len(unit), runs))
        """The covariances with the runs, which become K^-1 k where gradients are wanted."""
        if varied:
            trends = processes._trend.matrices(self.terms, processes._terms).reshape(TREND_GROUPS, -1)
            np.matmul(processes.hyper.trend[:varied], trends, out=self.cross.reshape(varied, -1))
        self.pieces: list[tuple[slice, Array, Array | None]] = []
        left, size = as_left(self.coordinates), max(1, _CACHE_CELLS // max(1, len(unit) * runs))
        for start, end in ((0, varied), (varied, count)):
            for first in range(start, end, size):
                self._predict(slice(first, min(first + size, end)), left)
        prior = processes._term_variances[:varied] @ (self.terms**2).T
        self.variance = _remaining(prior + processes.hyper.amplitude[:varied, None], self.explained)

    def _predict(self, rows: slice, left: Array) -> None:
        processes = self.processes
        value, slope = correlate(processes.form.shape, left[rows] @ processes._right[rows], self.gradients)
        self.mean[rows] += value @ processes._scaled_weights[rows]
        solved = self._explain(rows, value) if rows.start < processes.with_variance else None
        if self.gradients:
            self.pieces.append((rows, slope, solved))

    def _explain(self, rows: slice, correlation: Array) -> Array | None:
        """Record the variance that the runs explain. For gradients, return K^-1 k."""
        processes = self.processes
        cross = self.cross[rows]
        cross += correlation * processes.hyper.amplitude[rows, None, None]
        for whitener, covariance in zip(processes._whiteners[rows], cross, strict=True):
            dtrmm(1.0, whitener, covariance.T, lower=True, overwrite_b=True)
        self.explained[rows] = np.vecdot(cross, cross)
        if not self.gradients:
            return None
        for whitener, covariance in zip(processes._whiteners[rows], cross, strict=True):
            dtrmm(1.0, whitener, covariance.T, lower=True, trans_a=True, overwrite_b=True)
        return cross

    def pull_back(self, by_mean: Array, by_variance: Array) -> Array:
        processes, inputs = self.processes, self.unit.shape[1]
        by_explained = -2 * by_variance * processes.hyper.amplitude[: len(by_variance), None]
        sums = np.empty((*self.mean.shape[:2], inputs + 1))
        for rows, slope, solved in self.pieces:
            weights, right = processes._scaled_weights[rows], processes._right[rows, : inputs + 1]
            if weights.shape[2] == 1:
                sums[rows] = (slope @ (right * weights.mT).mT) * by_mean[rows]
            else:
                sums[rows] = (slope * (by_mean[rows] @ weights.mT)) @ right.mT
            if solved is not None:
                sums[rows] += by_explained[rows, :, None] * ((slope * solved) @ right.mT)
        by_coordinates = sums[:, :, :inputs] - sums[:, :, inputs:] * self.coordinates
        by_terms = np.tensordot(by_mean, processes._coefficients, ([0, 2], [0, 2]))
        by_terms += 2 * self.terms * (by_variance.T @ processes._term_variances[: len(by_variance)])
        by_groups = by_variance.T[:, None] * processes.hyper.trend[: len(by_variance)].T
        by_trends = np.ascontiguousarray(by_groups) @ self.cross.swapaxes(0, 1)
        for group, span in enumerate(processes._trend.spans if len(by_variance) else ()):
            by_terms[:, span] -= 2 * by_trends[:, group] @ processes._terms[:, span]
        return np.asarray(
            np.einsum("pbi,pbi->bi", by_coordinates, self.stretch)
            + processes._trend.pull_back(self.unit, by_terms)
        )
