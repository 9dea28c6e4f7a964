"""The normal log density of a batch of residuals, and its derivatives.

The covariance at each point is `fixed` + the model's own + each of `shapes` times its `excess`, which is the factor that
a sampled size gives it, shaped (points, shapes). Both classes give the same numbers; `LowRank` is the faster.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from calib.core.arrays import Array, Indices
from calib.core.prediction import Cotangent, DenseCovariance, FactoredCovariance

ModelCovariance = DenseCovariance | FactoredCovariance | None
_LOG_TWO_PI = float(np.log(2 * np.pi))
_CACHED_NUMBERS = 50_000


class Whitened(NamedTuple):
    log_density: Array
    residuals: Array
    """Their squares add up to chi-squared."""


class Slopes(NamedTuple):
    log_density: Array
    by_prediction: Cotangent
    by_excess: Array


class Conditional(NamedTuple):
    """The residuals and covariances of some observables, given the `rest`."""

    rest: Whitened
    residuals: Array
    covariances: Array


class Correction(NamedTuple):
    """Adds Q `matrices` Q' / 2 to the derivative by the covariance, where Q is its inverse's columns `rows`."""

    rows: Indices
    matrices: Array


def factorise(fixed: Array, shapes: Array, model: ModelCovariance) -> "LowRank | Dense":
    """Do once the work that is the same for every prediction of one model."""
    if len(shapes) <= 1:
        shape = shapes[0] if len(shapes) else None
        if model is None:
            return LowRank.build(fixed, shape, np.empty((len(fixed), 0)))
        if (
            isinstance(model, FactoredCovariance)
            and model.scale is None
            and model.basis.shape[1] < len(fixed)
        ):
            return LowRank.build(fixed + model.constant, shape, model.basis)
    return Dense(fixed, shapes)


class _Reduced(NamedTuple):
    log_density: Array
    solved: Array
    """The inverse covariance times the residual, in whitened coordinates."""
    precision: Array
    gram: Array
    inner: Array
    sd: Array
    whitened: Array


@dataclass(frozen=True)
class LowRank:
    """Coordinates in which `fixed` is the identity and `shape` is diagonal leave one small matrix a point."""

    whitening: Array
    """A matrix, lower triangular without a `stretch`; or only its diagonal where the errors are independent."""
    stretch: Array | None
    """The diagonal of `shape`."""
    basis: Array
    gram: Array
    constant: float

    @classmethod
    def build(cls, fixed: Array, shape: Array | None, basis: Array) -> "LowRank":
        sd = np.sqrt(np.diag(fixed))
        if all(
            np.count_nonzero(part) == np.count_nonzero(np.diag(part))
            for part in (fixed, shape)
            if part is not None
        ):
            basis, constant = basis / sd[:, None], -0.5 * len(sd) * _LOG_TWO_PI - np.log(sd).sum()
            stretch = None if shape is None else np.diag(shape) / sd**2
            return cls(1 / sd, stretch, basis, basis.T @ basis, float(constant))
        correlation = fixed / np.outer(sd, sd)
        factor = linalg.cholesky(correlation, lower=True, check_finite=False)
        constant = -0.5 * len(sd) * _LOG_TWO_PI - np.log(sd * np.diag(factor)).sum()
        if shape is None:
            stretch, whitening = None, lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        else:
            del factor
            stretch, vectors = linalg.eigh(
                (shape / np.outer(sd, sd)).T, correlation.T, overwrite_a=True, overwrite_b=True
            )
            # A fitted strength adds only off the diagonal, and so shrinks some directions.
            stretch, whitening = np.maximum(stretch, 0 if shape.diagonal().any() else -1 + 1e-12), vectors.T
        whitening /= sd
        basis = whitening @ basis
        return cls(whitening, stretch, basis, basis.T @ basis, float(constant))

    @property
    def work(self) -> float:
        """Roughly, the multiplications for one point."""
        size, rank = self.basis.shape
        return float(self.whitening.size + rank**3 / 3 + size * rank * (2 if self.stretch is None else rank))

    def whiten(self, residuals: Array, model: ModelCovariance, excess: Array) -> Whitened:
        if not self.basis.size:
            # An exact model: with thousands of measurements, each pass over them counts.
            white, volume = self._times(residuals, transposed=True), 0.0
            if self.stretch is not None:
                variances = 1 + excess * self.stretch
                white /= np.sqrt(variances)
                volume = np.log(variances).sum(axis=1)
            return Whitened(self.constant - 0.5 * (volume + np.einsum("pi,pi->p", white, white)), white)
        reduced = self._reduce(residuals, model, excess)
        return Whitened(reduced.log_density, reduced.whitened)

    def slopes(
        self, residuals: Array, model: ModelCovariance, excess: Array, correction: Correction | None = None
    ) -> Slopes:
        log_density, solved, precision, gram, inner, sd, _ = self._reduce(residuals, model, excess)
        middle = np.linalg.inv(inner) * sd[:, :, None] * sd[:, None, :]
        curvature = np.einsum("...ii->...i", gram) - ((gram @ middle) * gram).sum(axis=2)
        by_variances = 0.5 * ((solved @ self.basis) ** 2 - curvature)
        by_excess = np.zeros(len(residuals))
        if self.stretch is not None:
            explained = (middle * self._gram(precision**2 * self.stretch)).sum(axis=(1, 2))
            by_excess = 0.5 * ((solved**2 - precision) @ self.stretch + explained)
        if correction:
            halves, columns = self._halves(precision, inner, sd), self._columns(correction.rows)
            solutions = precision[..., None] * columns - halves.mT @ (halves @ columns)
            along = self.basis.T @ solutions
            by_variances += 0.5 * np.vecdot(along @ correction.matrices, along)
            if self.stretch is not None:
                by_excess += 0.5 * np.vecdot(solutions @ correction.matrices, solutions) @ self.stretch
        return Slopes(log_density, Cotangent(self._times(solved), by_variances), by_excess[:, None])

    def log_pointwise(self, residuals: Array, model: ModelCovariance, excess: Array) -> Array:
        """Of each residual given the others, which needs only the diagonal of the inverse covariance."""
        _, solved, precision, _, inner, sd, _ = self._reduce(residuals, model, excess)
        halves = self._times(self._halves(precision, inner, sd))
        diagonal = precision * self._squares if self._squares.ndim == 1 else precision @ self._squares
        diagonal, scores = diagonal - (halves**2).sum(axis=1), self._times(solved)
        return np.asarray(0.5 * (np.log(diagonal) - _LOG_TWO_PI - scores**2 / diagonal))

    def given_the_rest(
        self, residuals: Array, model: ModelCovariance, excess: Array, rows: Indices
    ) -> Conditional:
        """From the block `rows` of the inverse covariance."""
        others = residuals.copy()
        others[:, rows] = 0
        whole, solved, precision, _, inner, sd, _ = self._reduce(others, model, excess)
        columns = self._columns(rows)
        halves = self._halves(precision, inner, sd) @ columns
        covariances, volumes = _invert((columns.T * precision[..., None, :]) @ columns - halves.mT @ halves)
        scores = solved @ columns
        left = (covariances @ scores[:, :, None])[:, :, 0]
        own = volumes - 0.5 * (np.vecdot(scores, left) + len(rows) * _LOG_TWO_PI)
        # With the best guess of `rows` in their place, only the rest adds to the sum of squares.
        others[:, rows] = -left
        rest = Whitened(whole - own, self._reduce(others, model, excess).whitened)
        return Conditional(rest, left + residuals[:, rows], covariances)

    def draw(self, model: ModelCovariance, excess: Array, rng: np.random.Generator) -> Array:
        white = rng.standard_normal((len(excess), len(self.basis)))
        if self.stretch is not None:
            white *= np.sqrt(1 + excess * self.stretch)
        if isinstance(model, FactoredCovariance):
            white += rng.normal(0, np.sqrt(model.variances)) @ self.basis.T
        if self.whitening.ndim == 1:
            return np.asarray(white / self.whitening)
        if self.stretch is None:
            return np.asarray(
                linalg.solve_triangular(self.whitening, white.T, lower=True, check_finite=False).T
            )
        return np.asarray(linalg.lu_solve(self._factors, white.T, check_finite=False).T)

    @cached_property
    def _factors(self) -> tuple[Array, Indices]:
        return linalg.lu_factor(self.whitening)  # type: ignore[no-any-return]

    @cached_property
    def _squares(self) -> Array:
        return self.whitening**2

    def _columns(self, rows: Indices) -> Array:
        if self.whitening.ndim == 2:
            return self.whitening[:, rows]
        return np.asarray((np.arange(len(self.whitening))[:, None] == rows) * self.whitening[rows])

    def _halves(self, precision: Array, inner: Array, sd: Array) -> Array:
        """The root of what the model's covariance takes from the precision, in whitened coordinates."""
        halves = (self.basis.T * precision[..., None, :]) * sd[:, :, None]
        return np.asarray(np.linalg.solve(np.linalg.cholesky(inner), halves))

    def _times(self, rows: Array, transposed: bool = False) -> Array:
        """Rows times the whitening."""
        if self.whitening.ndim == 1:
            return rows * self.whitening
        if self.stretch is not None or not rows.size:
            return rows @ (self.whitening.T if transposed else self.whitening)
        return times_triangular(rows, self.whitening, transposed)

    def _gram(self, weights: Array) -> Array:
        return (self.basis.T * weights[:, None, :]) @ self.basis

    def _reduce(self, residuals: Array, model: ModelCovariance, excess: Array) -> _Reduced:
        white = self._times(residuals, transposed=True)
        precision, gram = np.ones(white.shape[1]), self.gram
        if self.stretch is not None:
            precision = 1 / (1 + excess * self.stretch)
            gram = self._gram(precision)
        sd = np.sqrt(model.variances) if isinstance(model, FactoredCovariance) else white[:, :0]
        inner = gram * np.einsum("pi,pj->pij", sd, sd)
        np.einsum("pii->pi", inner)[:] += 1
        factor = np.linalg.cholesky(inner)
        shift = solve_factored(factor, (white * precision) @ self.basis * sd)
        # A sum of squares, where Woodbury's difference would cancel if the data are far the more precise.
        white -= (shift * sd) @ self.basis.T
        solved = white * precision
        whitened = np.hstack([white * np.sqrt(precision), shift])
        misfit = np.einsum("pi,pi->p", whitened, whitened)
        volume = np.log(np.einsum("pii->pi", factor)).sum(axis=1) - 0.5 * np.log(precision).sum(axis=-1)
        return _Reduced(self.constant - volume - 0.5 * misfit, solved, precision, gram, inner, sd, whitened)


def times_triangular(rows: Array, lower: Array, transposed: bool) -> Array:
    """Rows times a lower triangular matrix, or its transpose, at half the cost of a full product."""
    columns = rows.reshape(-1, rows.shape[-1]).T
    return np.asarray(
        blas.dtrmm(1.0, lower, columns, lower=True, trans_a=not transposed).T.reshape(rows.shape)
    )


def solve_factored(factors: Array, right: Array) -> Array:
    """Solve with a stack of Cholesky factors, a row at a time for all points together."""
    lower, answer = factors.transpose(1, 2, 0), right.T.copy()
    for row in range(len(answer)):
        answer[row] /= lower[row, row]
        answer[row + 1 :] -= lower[row + 1 :, row] * answer[row]
    for row in reversed(range(len(answer))):
        answer[row] /= lower[row, row]
        answer[:row] -= lower[row, :row] * answer[row]
    return answer.T


@dataclass(frozen=True)
class Dense:
    """One factorisation a point, in blocks small enough to stay in the processor's cache."""

    fixed: Array
    shapes: Array

    @property
    def work(self) -> float:
        return len(self.fixed) ** 3 / 3

    def whiten(self, residuals: Array, model: ModelCovariance, excess: Array) -> Whitened:
        return self._leading(residuals, model, excess, residuals.shape[1])[0]

    def given_the_rest(
        self, residuals: Array, model: ModelCovariance, excess: Array, rows: Indices
    ) -> Conditional:
        """From the end of a Cholesky factor in which `rows` come last."""
        order = np.concatenate([np.delete(np.arange(len(self.fixed)), rows), rows])
        square = np.ix_(order, order)
        ordered = Dense(self.fixed[square], self.shapes[:, order[:, None], order])
        others = residuals[:, order]
        others[:, len(order) - len(rows) :] = 0
        rest, ends = ordered._leading(others, model and model.select(order), excess, len(order) - len(rows))
        products = ends @ ends[:, :-1].mT
        return Conditional(rest, products[:, -1] + residuals[:, rows], products[:, :-1])

    def _leading(
        self, residuals: Array, model: ModelCovariance, excess: Array, kept: int
    ) -> tuple[Whitened, Array]:
        """For the first `kept` observables; and the factor's block for the others, above their whitened residuals."""
        count, size = residuals.shape
        whitened, diagonals = np.array(residuals, order="C"), np.empty((count, size))
        ends = np.empty((count, size + 1 - kept, size - kept))
        for rows in self._blocks(count):
            factors = self._total(model, excess, rows)[0].mT
            # In place, in Fortran order. NumPy's own routine spends half of its time on copies.
            for factor, row in zip(factors, whitened[rows], strict=True):
                if lapack.dpotrf(factor, lower=True, clean=kept < size, overwrite_a=True)[1]:
                    raise np.linalg.LinAlgError("the covariance is not positive definite")
                blas.dtrsv(factor, row, lower=True, overwrite_x=True)
            diagonals[rows], ends[rows, :-1] = np.einsum("pii->pi", factors), factors[:, kept:, kept:]
        whitened, ends[:, -1] = whitened[:, :kept], whitened[:, kept:]
        volumes = np.log(diagonals[:, :kept]).sum(axis=1) + 0.5 * kept * _LOG_TWO_PI
        return Whitened(-volumes - 0.5 * np.vecdot(whitened, whitened), whitened), ends

    def slopes(
        self, residuals: Array, model: ModelCovariance, excess: Array, correction: Correction | None = None
    ) -> Slopes:
        count, size = residuals.shape
        model = model or FactoredCovariance(
            np.zeros_like(self.fixed), np.empty((size, 0)), np.empty((count, 0))
        )
        given, by_matrices = model, None
        if isinstance(model, DenseCovariance):
            by_matrices, model = (
                np.empty_like(model.matrices),
                FactoredCovariance(self.fixed, np.empty((size, 0)), np.empty((count, 0))),
            )
        scale = np.ones_like(residuals) if model.scale is None else model.scale
        by_mean, by_scale = np.empty((2, count, size))
        by_variances, volume, by_excess = (
            np.empty_like(model.variances),
            np.zeros(count),
            np.zeros(excess.shape),
        )
        for rows in self._blocks(count):
            total, inner = self._total(given, excess, rows)
            inverse, volume[rows] = _invert(total)
            by_mean[rows] = solved = (inverse @ residuals[rows, :, None])[:, :, 0]
            # Twice the derivative by the covariance matrix.
            twice = np.einsum("pi,pj->pij", solved, solved) - inverse
            if correction:
                columns = inverse[:, :, correction.rows]
                twice += columns @ correction.matrices[rows] @ columns.mT
            if by_matrices is not None:
                by_matrices[rows] = twice / 2
            by_scale[rows] = ((twice * inner) @ scale[rows, :, None])[:, :, 0]
            basis = scale[rows, :, None] * model.basis
            by_variances[rows] = 0.5 * np.einsum("pik,pik->pk", twice @ basis, basis)
            by_excess[rows] = 0.5 * np.tensordot(twice, self.shapes, ([1, 2], [1, 2]))
        log_density = -volume - 0.5 * ((residuals * by_mean).sum(axis=1) + size * _LOG_TWO_PI)
        sensitivity = Cotangent(by_mean, by_variances, None if model.scale is None else by_scale, by_matrices)
        return Slopes(log_density, sensitivity, by_excess)

    def _blocks(self, count: int) -> list[slice]:
        step = max(1, _CACHED_NUMBERS // self.fixed.size)
        return [slice(start, start + step) for start in range(0, count, step)]

    def _total(self, model: ModelCovariance, excess: Array, rows: slice) -> tuple[Array, Array]:
        """The whole covariance at some of the points, and the model's part before it is scaled."""
        if model is None:
            inner = np.zeros((len(excess[rows]), 1, 1))
        elif isinstance(model, DenseCovariance):
            inner = model.matrices[rows]
        elif model.basis.size:
            inner = (model.basis * model.variances[rows, None, :]) @ model.basis.T
            inner += model.constant
        else:
            inner = np.broadcast_to(model.constant, (len(excess[rows]), *self.fixed.shape))
        if isinstance(model, FactoredCovariance) and model.scale is not None:
            total = np.einsum("pi,pj->pij", model.scale[rows], model.scale[rows], order="C")
            total *= inner
        else:
            total = np.array(np.broadcast_to(inner, (len(inner), *self.fixed.shape)), float, order="C")
        factors = np.column_stack([np.ones(len(total)), excess[rows]])
        blas.dgemm(1.0, self._terms.T, factors.T, 1.0, total.reshape(len(total), -1).T, overwrite_c=True)
        return total, inner

    @cached_property
    def _terms(self) -> Array:
        """`fixed` and the `shapes` as rows, which one product adds to a covariance."""
        return np.concatenate([self.fixed[None], self.shapes]).reshape(-1, self.fixed.size)


def _invert(matrices: Array) -> tuple[Array, Array]:
    """The inverses of positive definite matrices, and half of each log determinant."""
    factors = np.linalg.cholesky(matrices)
    volumes = np.log(np.einsum("pii->pi", factors)).sum(axis=1)
    for factor in factors:
        # The transpose is in Fortran order, which LAPACK overwrites without a copy.
        lapack.dtrtri(factor.T, lower=False, overwrite_c=True)
    return factors.transpose(0, 2, 1) @ factors, volumes
