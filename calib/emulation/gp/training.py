"""Hyperparameters at their posterior mode, by Newton steps with the average-information matrix.

That matrix costs one product with the inverse covariance, which the gradient needs anyway, and it
brings the search down to about ten steps.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from calib.core.arrays import Array, Indices
from calib.emulation.gp.kernels import JITTER, Hyperparameters, Trend, as_left, as_right, correlate, trend_of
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
_LAST = 1.0
"""A step that promises less than this is the last, and is taken on trust. That spares a third of all evaluations."""
_LONGEST_STEP = 2.0
_BATCH_CELLS = 60_000
_SKETCH_COLUMNS = 4


@dataclass(frozen=True)
class Form:
    """The choices that fix a covariance function, up to its hyperparameters."""

    shape: str = "matern52"
    degree: int = 2
    warp: bool = True
    products: bool | None = None
    """True if a quadratic trend has products however many the inputs."""

    def trend(self, inputs: int) -> Trend:
        return trend_of(inputs, self.degree, self.products)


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
    gaps = np.diff(np.sort(np.vstack([unit.round(6), np.zeros(inputs), np.ones(inputs)]), axis=0), axis=0)
    # The median of the gaps that are not zero.
    gaps, count = np.sort(gaps, axis=0)[::-1], np.count_nonzero(gaps, axis=0)
    steps = (gaps[(count - 1) // 2, np.arange(inputs)] + gaps[count // 2, np.arange(inputs)]) / 2
    bend = 7.0 if form.warp else 0.0
    used = form.trend(inputs).groups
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
        trend = self.form.trend(unit.shape[1])
        terms = trend.terms(unit)
        matrices = trend.matrices(terms, terms)
        _diagonal(matrices)[:] *= 1 + JITTER
        return matrices

    def __call__(self, vector: Array, rows: Indices) -> tuple[Array, Array, Array]:
        """The value, gradient and approximate Hessian for the processes `rows`."""
        hyper, targets, trends = Hyperparameters(vector), self.targets.take(rows), self._trend_matrices
        coordinates, by_warp = hyper.coordinates_and_by_warp(targets.unit)
        stationary, slope = correlate(self.form.shape, as_left(coordinates) @ as_right(coordinates), True)
        stationary *= hyper.amplitude[:, None, None]
        slope = (
            stationary
            if slope is stationary
            else np.multiply(slope, hyper.amplitude[:, None, None], out=slope)
        )
        inverse = (hyper.trend @ trends.reshape(len(trends), -1)).reshape(stationary.shape)
        inverse += stationary
        _diagonal(inverse)[:] += targets.noise(hyper) + JITTER * hyper.amplitude[:, None]
        log_determinant = _invert(inverse)
        weights = inverse @ targets.values
        fit = 0.5 * ((weights * targets.values).sum(axis=(1, 2)) + log_determinant)
        pull = (vector - self.prior.centre) / self.prior.width
        parts = _Derivatives(hyper, targets, coordinates, by_warp, stationary, slope, trends)

        outer = weights * weights.mT if weights.shape[2] == 1 else weights @ weights.mT
        gradient = 0.5 * parts.contract(np.subtract(inverse, outer, out=outer))
        hessian = 0.5 * sum(moved.mT @ (inverse @ moved) for moved in map(parts.apply, _sketch(weights)))
        return (
            self.repeats * fit + 0.5 * (pull**2).sum(axis=1),
            self.repeats * gradient + pull / self.prior.width,
            self.repeats * hessian + np.diag(self.prior.width**-2.0),
        )


class _Derivatives:
    """The derivatives of the covariance matrix by every hyperparameter, which are never formed."""

    def __init__(
        self,
        hyper: Hyperparameters,
        targets: Targets,
        coordinates: Array,
        by_warp: Array,
        stationary: Array,
        slope: Array,
        trends: Array,
    ) -> None:
        self.hyper, self.coordinates, self.by_warp = hyper, coordinates, by_warp
        self.stationary, self.slope, self.trends = stationary, slope, trends
        self.noises = np.empty((*targets.stated.shape, 3))
        self.noises[:, :, 0], self.noises[:, :, 2] = JITTER * hyper.amplitude[:, None], hyper.nugget[:, None]
        self.noises[:, :, 1] = hyper.error_factor[:, None] * targets.stated

    def contract(self, matrices: Array) -> Array:
        """The trace of each derivative times a symmetric matrix, which is overwritten."""
        place, flat = self.coordinates, matrices.reshape(len(matrices), -1)
        by_noise = (_diagonal(matrices)[:, None] @ self.noises)[:, 0]
        by_amplitude = np.vecdot(flat, self.stationary.reshape(flat.shape))[:, None] + by_noise[:, :1]
        by_trend = flat @ self.trends.reshape(len(self.trends), -1).T * self.hyper.trend
        matrices *= self.slope
        # A run's distance from itself does not change, and its large entry would only add rounding.
        _diagonal(matrices)[:] = 0
        pulled = 2 * (matrices @ place - matrices.sum(axis=2)[:, :, None] * place)
        by_lengths, by_warps = -(place * pulled).sum(axis=1), (self.by_warp * pulled).sum(axis=1)
        return np.concatenate([by_lengths, by_warps, by_amplitude, by_trend, by_noise[:, 1:]], axis=1)

    def apply(self, vectors: Array) -> Array:
        """Each derivative times a vector: (processes, runs, hyperparameters)."""
        place, warp, column, size = self.coordinates, self.by_warp, vectors[:, :, None], self.hyper.inputs
        placed, warped = place * column, warp * column
        sums = self.slope @ np.concatenate([placed, warped, place * placed, place * warped, column], axis=2)
        placed, warped, squares, products = (
            sums[:, :, start : start + size] for start in range(0, 4 * size, size)
        )
        pulled = placed - place * sums[:, :, -1:]
        by_lengths = squares - place * (placed + pulled)
        by_warps = place * warped + warp * pulled - products
        by_trend = (self.trends @ vectors.T).T * self.hyper.trend[:, None, :]
        by_noise = self.noises * column
        by_amplitude = self.stationary @ column + by_noise[:, :, :1]
        return np.concatenate([by_lengths, by_warps, by_amplitude, by_trend, by_noise[:, :, 1:]], axis=2)


def _diagonal(matrices: Array) -> Array:
    return np.einsum("pii->pi", matrices)  # type: ignore[no-any-return]


def _invert(matrices: Array) -> Array:
    """Invert in place. Returns the log determinants, infinite where a matrix is not positive definite."""
    diagonals = np.full(matrices.shape[:2], np.inf)
    for index, matrix in enumerate(matrices):
        factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            diagonals[index] = factor.diagonal()
            dpotri(factor, lower=True, overwrite_c=True)
    matrices += matrices.transpose(0, 2, 1).copy()
    _diagonal(matrices)[:] *= 0.5
    return np.asarray(2 * np.log(diagonals).sum(axis=1))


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
        promise = -0.5 * np.sum(step * gradient[active], axis=1)
        step /= np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP)
        trial, going = np.clip(vector[active] + step, prior.low, prior.high), promise > objective.tolerance
        # A damped step follows one that did not keep its promise.
        last = going & (promise < _LAST) & (damping[active] == 0) & (len(objective.targets.unit) >= FEW_RUNS)
        vector[active[last]] = trial[last]
        active, step, trial = (each[going & ~last] for each in (active, step, trial))
        if not active.size:
            break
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
