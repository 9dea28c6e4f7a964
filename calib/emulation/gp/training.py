"""Hyperparameters at their posterior mode, by Newton steps with the average-information matrix.

That matrix costs one product with the inverse covariance, which the gradient needs anyway, and it
brings the search down to about ten steps.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from calib.core.arrays import Array, Indices
from calib.emulation.gp.kernels import JITTER, Hyperparameters, as_left, as_right, correlate, trend_of
from calib.runtime.parallel import Workers

MOST_RUNS = 600
"""The most runs that hyperparameters are fitted to. A longer table is thinned to this many."""
FEW_RUNS = 100
"""The number of runs below which no search is cut short: the hyperparameters then often have several modes,
and a search is quick."""
_MOST_STEPS = 40
_TOLERANCE, _ROUGH = 0.2, 3.0
"""The gain in log posterior that a step must promise for the search to go on: in a full search, and in a
rough one."""
_LONGEST_STEP = 2.0
_BATCH_CELLS = 60_000
_SKETCH_COLUMNS = 4


@dataclass(frozen=True)
class Form:
    """The choices that fix a covariance function, up to its hyperparameters."""

    shape: str = "matern52"
    degree: int = 2
    warp: bool = True


@dataclass(frozen=True, eq=False)
class Targets:
    """What a set of processes is fitted to. The outputs of one process share its covariance function."""

    unit: Array
    """The runs' points in the unit cube, (runs, inputs)."""
    values: Array
    """The values to fit, (processes, runs, outputs)."""
    stated: Array
    """(processes, runs): the variance from stated errors, up to a fitted factor."""
    added: Array
    """(processes, runs): the variance of filled-in cells."""

    def take(self, rows: Indices | slice) -> "Targets":
        return Targets(self.unit, self.values[rows], self.stated[rows], self.added[rows])

    def noise(self, hyper: Hyperparameters) -> Array:
        return hyper.error_factor[:, None] * self.stated + hyper.nugget[:, None] + self.added


@dataclass(frozen=True, eq=False)
class Hyperprior:
    """Independent normals on the hyperparameter vector, within bounds. Equal bounds fix a value."""

    centre: Array
    width: Array
    low: Array
    high: Array


def hyperprior(unit: Array, form: Form) -> Hyperprior:
    inputs = unit.shape[1]
    # Shorter than the step between a grid's levels, a process cannot be told from noise.
    steps = [np.median(np.diff(np.union1d(column.round(6), [0, 1]))) for column in unit.T]
    bend = 7.0 if form.warp else 0.0
    used = trend_of(inputs, form.degree).groups
    # The centre, width and bounds of: each input's log length and its warp; the log variances of the stationary
    # part, the constant and the trend's three groups; the log factor on stated errors; the log nugget.
    rows = [
        *((np.log(np.sqrt(inputs)), 1.0, np.log(0.7 * step), np.log(1e3)) for step in steps),
        # Nothing checks a warp between the few levels of a grid.
        *((0.0, 1.5 if step < 0.1 else 0.7, -bend, bend) for step in steps),
        (np.log(1.0), 1.5, -25.0, 10.0),
        (0.0, 1.0, 0.0, 0.0),
        *(
            (np.log(variance), 2.0, -25.0, 5.0) if group in used else (-25.0, 1.0, -25.0, -25.0)
            for group, variance in ((1, 0.3), (2, 0.05), (3, 0.05))
        ),
        (0.0, 0.4, -7.0, 7.0),
        (np.log(0.005), 3.0, -25.0, 2.0),
    ]
    return Hyperprior(*np.array(rows).T)


@dataclass(frozen=True, eq=False)
class Objective:
    """Minus the log posterior of the hyperparameters, for several processes at once."""

    targets: Targets
    form: Form
    prior: Hyperprior
    repeats: float = 1.0
    """How many independent outputs those of one process are worth. Their mean squares add up to 1."""
    tolerance: float = _TOLERANCE

    @cached_property
    def _trend_matrices(self) -> Array:
        unit = self.targets.unit
        trend = trend_of(unit.shape[1], self.form.degree)
        terms = trend.terms(unit)
        matrices = np.array([terms[:, trend.groups == g] @ terms[:, trend.groups == g].T for g in range(4)])
        _diagonal(matrices)[:] *= 1 + JITTER
        return matrices

    def __call__(self, vector: Array, rows: Indices) -> tuple[Array, Array, Array]:
        """The value, gradient and approximate Hessian for the processes `rows`."""
        hyper, targets = Hyperparameters(vector), self.targets.take(rows)
        coordinates, _ = hyper.coordinates(targets.unit)
        stationary, slope = correlate(self.form.shape, as_left(coordinates) @ as_right(coordinates), True)
        slope = slope * hyper.amplitude[:, None, None]
        stationary *= hyper.amplitude[:, None, None]
        _diagonal(stationary)[:] *= 1 + JITTER
        _diagonal(slope)[:] = 0
        inverse = np.tensordot(hyper.trend, self._trend_matrices, 1)
        inverse += stationary
        _diagonal(inverse)[:] += targets.noise(hyper)
        log_determinant = _invert(inverse)
        weights = inverse @ targets.values
        value = 0.5 * (np.sum(weights * targets.values, axis=(1, 2)) + log_determinant)

        parts = _Derivatives(hyper, targets, coordinates, stationary, slope, self._trend_matrices)
        gradient = 0.5 * parts.contract(inverse - weights @ weights.transpose(0, 2, 1))
        moved = [parts.apply(column) for column in _sketch(weights)]
        hessian = 0.5 * sum(trial.transpose(0, 2, 1) @ (inverse @ trial) for trial in moved)

        pull = (vector - self.prior.centre) / self.prior.width
        return (
            self.repeats * value + 0.5 * np.sum(pull**2, axis=1),
            self.repeats * gradient + pull / self.prior.width,
            self.repeats * hessian + np.diag(self.prior.width**-2.0),
        )


@dataclass(frozen=True, eq=False)
class _Derivatives:
    """The derivatives of the covariance matrix by every hyperparameter, which are never formed."""

    hyper: Hyperparameters
    targets: Targets
    coordinates: Array
    stationary: Array
    slope: Array
    trends: Array

    @cached_property
    def _motion(self) -> tuple[Array, Array]:
        """Each coordinate, and its derivative, for the log lengths and then the warps."""
        by_warp = self.hyper.coordinates_by_warp(self.targets.unit)
        return np.tile(self.coordinates, 2), np.concatenate([-self.coordinates, by_warp], axis=2)

    @cached_property
    def _noises(self) -> Array:
        stated = self.hyper.error_factor[:, None] * self.targets.stated
        return np.stack([stated, np.broadcast_to(self.hyper.nugget[:, None], stated.shape)], axis=2)

    def contract(self, matrices: Array) -> Array:
        """The trace of each derivative times a symmetric matrix, which is overwritten."""
        place, motion = self._motion
        by_amplitude = np.einsum("pij,pij->p", matrices, self.stationary)[:, None]
        by_trend = matrices.reshape(len(matrices), -1) @ self.trends.reshape(len(self.trends), -1).T
        by_noise = np.einsum("pi,pik->pk", _diagonal(matrices), self._noises)
        matrices *= self.slope
        pulled = np.tile(matrices @ self.coordinates, 2) - matrices.sum(axis=2)[:, :, None] * place
        by_motion = 2 * np.sum(motion * pulled, axis=1)
        return np.concatenate([by_motion, by_amplitude, by_trend * self.hyper.trend, by_noise], axis=1)

    def apply(self, vectors: Array) -> Array:
        """Each derivative times a vector: (processes, runs, hyperparameters)."""
        place, motion = self._motion
        column, count = vectors[:, :, None], place.shape[2]
        stack = np.concatenate([place * motion, motion, self.coordinates, np.ones_like(column)], axis=2)
        both, moved, placed, plain = np.split(self.slope @ (stack * column), [count, 2 * count, -1], axis=2)
        by_motion = place * moved + motion * np.tile(placed, 2) - both - place * motion * plain
        by_amplitude = self.stationary @ column
        by_trend = (self.trends @ vectors.T).T * self.hyper.trend[:, None, :]
        return np.concatenate([by_motion, by_amplitude, by_trend, self._noises * column], axis=2)


def _diagonal(matrices: Array) -> Array:
    return np.einsum("pii->pi", matrices)  # type: ignore[no-any-return]


def _invert(matrices: Array) -> Array:
    """Invert in place. Returns the log determinants, infinite where a matrix is not positive definite."""
    log_determinants = np.full(len(matrices), np.inf)
    for index, matrix in enumerate(matrices):
        factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            log_determinants[index] = 2 * np.log(factor.diagonal()).sum()
            dpotri(factor, lower=True, overwrite_c=True)
    matrices += matrices.transpose(0, 2, 1).copy()
    _diagonal(matrices)[:] *= 0.5
    return log_determinants


def _sketch(weights: Array) -> list[Array]:
    """A few sums of the outputs, which are uncorrelated, to replace all of them in the Hessian."""
    count = min(weights.shape[2], _SKETCH_COLUMNS)
    if count > 1:
        # A component's sign is arbitrary, and would make the fit depend on the order of the observables.
        weights = weights * np.sign(np.sum(weights * weights * weights, axis=1, keepdims=True))
    return [weights[:, :, start::count].sum(axis=2) for start in range(count)]


def shortened(targets: Targets) -> Targets:
    """The runs that set the hyperparameters."""
    if len(targets.unit) <= MOST_RUNS:
        return targets
    runs = np.random.default_rng(0).permutation(len(targets.unit))[:MOST_RUNS]
    return Targets(targets.unit[runs], *(a[:, runs] for a in (targets.values, targets.stated, targets.added)))


def train(
    targets: Targets,
    form: Form,
    start: Array | None,
    workers: Workers,
    repeats: float = 1.0,
    rough: bool = False,
) -> Hyperparameters:
    """The mode for each process, searched from its row of `start` unless that is NaN. A `rough` search ends early."""
    targets = shortened(targets)
    objective = Objective(
        targets,
        form,
        hyperprior(targets.unit, form),
        repeats,
        _ROUGH if rough and len(targets.unit) >= FEW_RUNS else _TOLERANCE,
    )
    count = len(targets.values)
    size = max(1, _BATCH_CELLS // len(targets.unit) ** 2)
    batches = [np.arange(first, min(first + size, count)) for first in range(0, count, size)]
    # Tasks of several batches share the trend matrices.
    tasks = [batches[first : first + 8] for first in range(0, len(batches), 8)]
    found = workers.map(partial(_search_batches, objective, start), tasks, "Fitting Gaussian processes")
    return Hyperparameters(np.concatenate(found))


def _search_batches(objective: Objective, start: Array | None, batches: list[Indices]) -> Array:
    return np.concatenate(
        [_search(objective, rows, None if start is None else start[rows]) for rows in batches]
    )


def _search(objective: Objective, rows: Indices, given: Array | None) -> Array:
    start = np.tile(objective.prior.centre, (len(rows), 1))
    start[:, -1] = np.log(0.03)
    start[:, : objective.targets.unit.shape[1]] -= np.log(2)
    cold = np.ones(len(rows), dtype=bool) if given is None else np.isnan(given[:, 0])
    if given is not None:
        start[~cold] = given[~cold]
    best, value = _descend(objective, rows, start)
    # From long length scales, quick variation ends up as noise; so look again from short ones.
    hyper, stated = Hyperparameters(best), objective.targets.stated[rows].mean(axis=1)
    again = np.flatnonzero(cold & (hyper.nugget + (hyper.error_factor - 2) * stated > 0.05))
    if again.size and hyper.inputs <= 8:
        start[:, : hyper.inputs] -= np.log(5)
        other, other_value = _descend(objective, rows[again], start[again])
        better = other_value < value[again]
        best[again[better]] = other[better]
    return best


def _descend(objective: Objective, rows: Indices, start: Array) -> tuple[Array, Array]:
    prior = objective.prior
    vector = np.clip(start, prior.low, prior.high)
    value, gradient, hessian = objective(vector, rows)
    damping = np.zeros(len(rows))
    active = np.flatnonzero(np.isfinite(value))
    for _ in range(_MOST_STEPS):
        step = _step(prior, vector[active], gradient[active], hessian[active], damping[active])
        promising = -0.5 * np.sum(step * gradient[active], axis=1) > objective.tolerance
        active, step = active[promising], step[promising]
        if not active.size:
            break
        step /= np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP)
        trial = np.clip(vector[active] + step, prior.low, prior.high)
        new_value, new_gradient, new_hessian = objective(trial, rows[active])
        promised = -np.sum(step * gradient[active], axis=1)
        gained = value[active] - new_value
        damping[active] = np.where(gained > 0.15 * promised, damping[active] / 3, 4 * damping[active] + 1)
        better = gained > 0
        moved = active[better]
        vector[moved], value[moved] = trial[better], new_value[better]
        gradient[moved], hessian[moved] = new_gradient[better], new_hessian[better]
    return vector, value


def _step(prior: Hyperprior, vector: Array, gradient: Array, hessian: Array, damping: Array) -> Array:
    free = ~((vector <= prior.low) & (gradient >= 0) | (vector >= prior.high) & (gradient <= 0))
    matrices = hessian * free[:, :, None] * free[:, None, :]
    _diagonal(matrices)[:] += damping[:, None] * (1 + 0.05 * _diagonal(matrices)) + ~free
    return np.asarray(-np.linalg.solve(matrices, (gradient * free)[:, :, None])[:, :, 0])
