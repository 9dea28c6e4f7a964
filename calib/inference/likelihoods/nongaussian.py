"""Limits, asymmetric errors and Student-t errors, together with the model's own normal error.

The true values are normal about the prediction, with the model's covariance and the discrepancy. Normal measurements
condition them exactly, and the others are filtered. That is exact unless the model's errors tie two of those together.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from calib.core.arrays import Array, Indices, Points
from calib.core.data import Data
from calib.core.errors import InputError, listing
from calib.core.files import content_hash
from calib.core.likelihood import DataLikelihood, Misfit
from calib.core.prediction import ForwardModel, Prediction, draw_normal
from calib.core.student import standard_log_density
from calib.inference.likelihoods.discrepancy import ErrorTerm
from calib.inference.likelihoods.filtering import Filter, Site
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.likelihoods.normal import Correction, Slopes, Whitened

_SYMMETRIC = 0.05
"""Sides that differ by less than this share of the error differ by rounding, and move a mean by under 0.04 errors."""
_MOST_WITH_GRADIENTS = 200
"""Gradients take the cube of the number of these errors, even where the density does not."""
_NODES = np.linspace(0, 1, 64)


class _Error(Protocol):
    """Of one measurement. `residual` is measured minus predicted, and `variance` that of the prediction."""

    def log_density(self, residual: Array, variance: Array) -> Array: ...

    def pull(self, residual: Array, variance: Array) -> Array: ...

    def draw(self, count: int, rng: np.random.Generator) -> Array: ...


class _Limit(NamedTuple):
    sd: float
    sign: int
    """1 for an upper limit."""

    def log_density(self, residual: Array, variance: Array) -> Array:
        return np.asarray(special.log_ndtr(self.sign * residual / np.sqrt(self.sd**2 + variance)))

    def pull(self, residual: Array, variance: Array) -> Array:
        """Zero where the limit is kept."""
        return np.asarray(self.sign * np.minimum(self.sign * residual, 0) / np.sqrt(self.sd**2 + variance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(0, self.sd, count)


class _TwoPiece(NamedTuple):
    below: float
    above: float
    """The widths for true values below and above the measurement."""

    def log_density(self, residual: Array, variance: Array) -> Array:
        sides = []
        for sd, sign in (self.below, 1), (self.above, -1):
            total = sd**2 + variance
            on_this_side = special.log_ndtr(
                sign * residual * sd / np.sqrt(np.maximum(variance, 1e-30 * total) * total)
            )
            sides.append(np.log(2 * sd / sum(self)) + _normal(residual, total) + on_this_side)
        return np.asarray(np.logaddexp(*sides))

    def pull(self, residual: Array, variance: Array) -> Array:
        return np.asarray(residual / np.sqrt(np.where(residual > 0, self.below, self.above) ** 2 + variance))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        sides = np.where(rng.random(count) < self.below / sum(self), self.below, -self.above)
        return np.asarray(sides * np.abs(rng.standard_normal(count)))


class _Student(NamedTuple):
    scale: float
    dof: float

    def _as_normals(self, residual: Array, variance: Array) -> tuple[Array, Array]:
        """Log weights and variances: a t is a normal whose precision is gamma distributed."""
        dof, half = self.dof, self.dof / 2
        # The trapezoid rule in the log precision, reaching down to where this residual needs it.
        low = (
            np.log((dof + 1) / (dof + 1 + (residual / self.scale) ** 2))
            - 24 / (dof + 1)
            - 7 / np.sqrt(dof + 1)
        )
        span = (np.log1p(8 / np.sqrt(dof) + 30 / dof) - low)[:, None]
        logs = low[:, None] + span * _NODES
        weights = (
            half * (np.log(half) + logs - np.exp(logs)) - special.gammaln(half) + np.log(span * _NODES[1])
        )
        return weights, self.scale**2 * np.exp(-logs) + variance[:, None]

    def log_density(self, residual: Array, variance: Array) -> Array:
        if not variance.any():
            return np.asarray(
                standard_log_density((residual / self.scale) ** 2, self.dof, 1) - np.log(self.scale)
            )
        weights, variances = self._as_normals(residual, variance)
        terms = weights + _normal(residual[:, None], variances)
        top = terms.max(axis=1)
        return np.asarray(top + np.log(np.exp(terms - top[:, None]).sum(axis=1)))

    def pull(self, residual: Array, variance: Array) -> Array:
        weights, variances = self._as_normals(residual, variance)
        tail = special.logsumexp(
            weights + special.log_ndtr(-np.abs(residual)[:, None] / np.sqrt(variances)), axis=1
        )
        return np.asarray(np.copysign(special.ndtri_exp(tail), residual))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.scale * rng.standard_t(self.dof, count)


def _normal(residual: Array, variance: Array) -> Array:
    return np.asarray(-0.5 * (residual**2 / variance + np.log(2 * np.pi * variance)))


def _own_errors(data: Data) -> list[float]:
    """What a limit or an asymmetric error shares with other points stays normal."""
    return [
        data.independent.get(name, sd) if np.count_nonzero(row) > 1 else sd
        for name, sd, row in zip(data.observables, data.errors.tolist(), data.covariance, strict=True)
    ]


def _errors_of(data: Data, dof: float | None) -> dict[int, _Error]:
    """By row, for the measurements that are not normal."""
    errors: dict[int, _Error] = {}
    for row, (name, sd, own) in enumerate(zip(data.observables, data.errors, _own_errors(data), strict=True)):
        below, above = data.asymmetric.get(name, (sd, sd))
        if name in data.limits:
            errors[row] = _Limit(own, 1 if data.limits[name] == "upper" else -1)
        elif abs(above - below) > _SYMMETRIC * sd:
            sides = (max(side**2 - sd**2 + own**2, 1e-12 * own**2) ** 0.5 for side in (below, above))
            errors[row] = _TwoPiece(*sides)
        elif dof:
            errors[row] = _Student(sd, dof)
    return errors


@dataclass(frozen=True, eq=False)
class NonGaussianLikelihood(GaussianLikelihood):
    """As `GaussianLikelihood`, for data with limits or asymmetric errors, or with Student-t errors of `dof`."""

    dof: float | None = None
    _errors: dict[int, _Error] = field(init=False, repr=False)

    def _require_supported(self) -> None:
        object.__setattr__(self, "_errors", _errors_of(self.data, self.dof))
        if tied := [
            self.data.observables[row]
            for row, error in self._errors.items()
            if np.count_nonzero(self.data.covariance[row]) > 1
            and (isinstance(error, _Student) or self.data.observables[row] not in self.data.independent)
        ]:
            raise InputError(
                f"only a symmetric normal error can be correlated with other points, which that of {listing(tied)} is not",
                file=self.data.source,
                remedy="Make the shared error a parameter of the model, or a correlated [discrepancy] of fixed size.",
            )

    @cached_property
    def differentiable(self) -> bool:
        return super().differentiable and len(self._errors) <= _MOST_WITH_GRADIENTS

    @property
    def fingerprint(self) -> str:
        return content_hash(super().fingerprint, self.dof)

    @cached_property
    def _own_variances(self) -> Array:
        """The normal stand-ins in the data's covariance, which the other errors replace."""
        return (
            np.where(np.isin(np.arange(len(self.data)), list(self._errors)), _own_errors(self.data), 0) ** 2
        )

    def _normal_part(self, prediction: Prediction, points: Points) -> Array:
        return self._total(prediction, points) - np.diag(self._own_variances)

    def work(self, points: Points) -> float:
        separate = self._untied and self.predict(points).covariance is None
        return super().work(points) + (0 if separate else len(self._errors) ** 2 * len(self.data))

    @property
    def _sites(self) -> list[Site]:
        return [Site(error.log_density, self._own_variances[row]) for row, error in self._errors.items()]

    def _whiten(self, residuals: Array, prediction: Prediction, points: Points) -> Whitened:
        """The residuals of errors that are not normal only guide a stand-in towards the density."""
        rows = np.array(list(self._errors), dtype=int)
        if not rows.size or (prediction.covariance is None and self._untied):
            # The Gaussian's density needs no matrix for each point then. The stand-ins are taken out of it.
            left, variances = residuals[:, rows], self._variances(prediction, points)[:, rows]
            rest = super()._whiten(np.where(self._own_variances > 0, 0, residuals), prediction, points)
            rest = rest._replace(log_density=rest.log_density + np.log(2 * np.pi * variances).sum(axis=1) / 2)
            logs = np.empty_like(left)
            for index, site in enumerate(self._sites):
                logs[:, index] = site.density(left[:, index], site.variance(variances[:, index]))
        else:
            density, model, excess = self._normal(prediction, points)
            rest, *given = density.given_the_rest(residuals, model, excess, rows)
            found = Filter.run(self._sites, *given)
            left, variances, logs = found.residuals, np.einsum("pii->pi", found.covariances), found.moments[0]
        limits = [isinstance(error, _Limit) for error in self._errors.values()]
        guide = np.where(limits, np.sqrt(2 * np.abs(logs)), left / np.sqrt(variances))
        return Whitened(rest.log_density + logs.sum(axis=1), np.hstack([rest.residuals, guide]))

    def _slopes(self, residuals: Array, prediction: Prediction, points: Points) -> Slopes:
        """The Gaussian's, with residuals in place of the filtered ones that pull on the prediction as those do."""
        if not self._errors:
            return super()._slopes(residuals, prediction, points)
        (density, model, excess), rows = self._normal(prediction, points), np.array(list(self._errors))
        rest, left, covariances = density.given_the_rest(residuals, model, excess, rows)
        found = Filter.run(self._sites, left, covariances)
        by_left, by_covariances = found.slopes()
        pull, alike = covariances @ by_left[:, :, None], residuals.copy()
        alike[:, rows] -= left + pull[:, :, 0]
        matrices = covariances + 2 * covariances @ by_covariances @ covariances - pull * pull.mT
        slopes = density.slopes(alike, model, excess, Correction(rows, matrices))
        return slopes._replace(log_density=rest.log_density + found.moments[0].sum(axis=1))

    @cached_property
    def _untied(self) -> bool:
        """Whether no error of the data or the discrepancy joins these points to others."""
        own, rows = self._covariance, list(self._errors)
        matrices = [matrix for matrix in (own.fixed, own.shape) if matrix is not None]
        return not own.others and all(
            (np.count_nonzero(matrix[rows], axis=1) <= 1).all() for matrix in matrices
        )

    def _pulls(self, residuals: Array, variances: Array) -> Array:
        pulls = residuals / np.sqrt(variances)
        for row, error in self._errors.items():
            pulls[:, row] = error.pull(
                residuals[:, row], np.maximum(variances[:, row] - self._own_variances[row], 0)
            )
        return pulls

    def pulls(self, points: Points) -> Array:
        prediction = self.predict(points)
        return self._pulls(self.data.values - prediction.mean, self._variances(prediction, points))

    def misfit(self, points: Points) -> Misfit:
        residuals, covariances = super().misfit(points)
        variances = np.einsum("pii->pi", covariances)
        # A limit that is kept says nothing of its neighbours.
        value = ~np.isin(self.data.observables, list(self.data.limits))
        tied = np.outer(value, value) | np.eye(len(value), dtype=bool)
        return Misfit(self._pulls(residuals, variances) * np.sqrt(variances), covariances * tied)

    def log_conditional(self, points: Points, rows: Indices, given: Misfit) -> Array:
        return DataLikelihood.log_conditional(self, points, rows, given)

    def simulate(self, points: Points, rng: np.random.Generator) -> Array:
        prediction = self.predict(points)
        values = prediction.mean + draw_normal(self._normal_part(prediction, points), rng)
        for row, error in self._errors.items():
            values[:, row] += error.draw(len(values), rng)
        return values

    def with_values(self, values: ArrayLike, noise: Array | None = None) -> Self:
        """A limit says on which side of its value a measurement fell, so a mock one keeps the value and draws the side."""
        values, errors = np.array(values, dtype=float), dict(self._errors)
        for row, error in self._errors.items():
            if isinstance(error, _Limit):
                errors[row] = error._replace(sign=1 if values[row] <= self.data.values[row] else -1)
                values[row] = self.data.values[row]
        mock = super().with_values(values, noise)
        object.__setattr__(mock, "_errors", errors)
        vars(mock).pop("_untied", None)
        return mock


@dataclass(frozen=True)
class Errors:
    """The built-in distribution of an experiment's data: Gaussian wherever the data allow it."""

    discrepancies: tuple[ErrorTerm, ...] = ()
    dof: float | None = None
    name: str = ""

    def __call__(self, model: ForwardModel, data: Data) -> GaussianLikelihood:
        if _errors_of(data, self.dof):
            return NonGaussianLikelihood(model, data, self.discrepancies, self.name, self.dof)
        return GaussianLikelihood(model, data, self.discrepancies, self.name)

    def with_term(self, term: ErrorTerm) -> "Errors":
        return replace(self, discrepancies=(*self.discrepancies, term))
