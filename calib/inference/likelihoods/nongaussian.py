"""Limits, asymmetric errors and Student-t errors, together with the normal errors that the points share.

The true values are normal about the prediction. Normal measurements condition them exactly, and the others are filtered.
That is exact unless a shared error ties two of those together.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Indices, Points
from calib.core.data import Data
from calib.core.files import content_hash
from calib.core.likelihood import DataLikelihood, Misfit
from calib.core.prediction import ForwardModel, Prediction, draw_normal
from calib.inference.likelihoods.error_model import ErrorModel, ErrorSource
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.likelihoods.normal import Correction, Slopes, Whitened

_MOST_WITH_GRADIENTS = 200
"""Gradients take the cube of the number of these errors, even where the density does not."""


@dataclass(frozen=True, eq=False)
class NonGaussianLikelihood(GaussianLikelihood):
    """As `GaussianLikelihood`, for data with limits or asymmetric errors, or with Student-t errors of `dof`."""

    dof: float | None = None

    def _require_supported(self) -> None:
        pass

    def _declared(self) -> ErrorModel:
        return replace(super()._declared(), dof=self.dof)

    @cached_property
    def differentiable(self) -> bool:
        return super().differentiable and len(self.errors.sites) <= _MOST_WITH_GRADIENTS

    @property
    def fingerprint(self) -> str:
        return content_hash(
            super().fingerprint,
            *(each for _, kind in self.errors.sites.kinds for each in vars(kind).values()),
        )

    def work(self, points: Points) -> float:
        separate = self._untied and self.predict(points).covariance is None
        return super().work(points) + (0 if separate else len(self.errors.sites) ** 2 * len(self.data))

    def _whiten(self, residuals: Array, prediction: Prediction, points: Points) -> Whitened:
        """The residuals of errors that are not normal only guide a stand-in towards the density."""
        if not len(sites := self.errors.sites):
            return super()._whiten(residuals, prediction, points)
        if prediction.covariance is None and self._untied:
            # The Gaussian's density needs no matrix for each point then. The normal errors are taken out of it.
            left, variances = residuals[:, sites.rows], self._variances(prediction, points)[:, sites.rows]
            others = residuals.copy()
            others[:, sites.rows] = 0
            rest = super()._whiten(others, prediction, points)
            rest = rest._replace(log_density=rest.log_density + np.log(2 * np.pi * variances).sum(axis=1) / 2)
            logs, guide = sites.apply("log_density", left, variances), left / np.sqrt(variances)
        else:
            density, model, excess = self._normal(prediction, points)
            rest, *given = density.given_the_rest(residuals, model, excess, sites.rows)
            logs = (found := sites.filter(*given)).by_site(found.moments[0])
            # The turns differ from point to point, and a guide must be smooth. Limits come last, and touch no other.
            guide = np.linalg.solve(np.linalg.cholesky(given[1]), given[0][..., None])[..., 0]
        guide = np.where(sites.limits, np.sqrt(2 * np.abs(logs)), guide)
        return Whitened(rest.log_density + logs.sum(axis=1), np.hstack([rest.residuals, guide]))

    def _slopes(self, residuals: Array, prediction: Prediction, points: Points) -> Slopes:
        """The Gaussian's, with residuals in place of the filtered ones that pull on the prediction as those do."""
        if not len(sites := self.errors.sites):
            return super()._slopes(residuals, prediction, points)
        density, model, excess = self._normal(prediction, points)
        rest, left, covariances = density.given_the_rest(residuals, model, excess, sites.rows)
        found = sites.filter(left, covariances)
        by_left, by_covariances = found.slopes()
        pull, alike = covariances @ by_left[:, :, None], residuals.copy()
        alike[:, sites.rows] -= left + pull[:, :, 0]
        matrices = covariances + 2 * covariances @ by_covariances @ covariances - pull * pull.mT
        slopes = density.slopes(alike, model, excess, Correction(sites.rows, matrices))
        return slopes._replace(log_density=rest.log_density + found.moments[0].sum(axis=1))

    @cached_property
    def _untied(self) -> bool:
        """Whether no error of the data or the discrepancy joins these points to others."""
        errors = self.errors
        return all(
            (np.count_nonzero(matrix[errors.sites.rows], axis=1) <= 1).all()
            for matrix in (errors.fixed, *errors.shapes)
        )

    def pulls(self, points: Points) -> Array:
        prediction, sites = self.predict(points), self.errors.sites
        residuals, variances = self._values - prediction.mean, self._variances(prediction, points)
        pulls = np.asarray(residuals / np.sqrt(variances))
        if len(sites):
            pulls[:, sites.rows] = sites.apply("pull", residuals[:, sites.rows], variances[:, sites.rows])
        return pulls

    def misfit(self, points: Points) -> Misfit:
        """As normal measurements that tell the same about the true values."""
        return self.errors.sites.as_normal(super().misfit(points))

    def chi_squared(self, points: Points) -> tuple[Array, Array]:
        return self.errors.sites.chi_squared(super().misfit(points))

    def log_conditional(self, points: Points, rows: Indices, given: Misfit) -> Array:
        return DataLikelihood.log_conditional(self, points, rows, given)

    def simulate(self, points: Points, rng: np.random.Generator) -> Array:
        prediction, sites = self.predict(points), self.errors.sites
        normal = self._total(prediction, points)
        normal[:, sites.rows, sites.rows] = np.maximum(normal[:, sites.rows, sites.rows] - sites.variances, 0)
        values = prediction.mean - self.errors.offsets + draw_normal(normal, rng)
        if len(sites):
            values[:, sites.rows] += sites.draw(len(values), rng)
        return np.asarray(values)

    def with_values(self, values: ArrayLike, noise: Array | None = None) -> Self:
        """A limit says on which side of its value a measurement fell, so a mock one keeps the value and draws the side."""
        values = np.asarray(values, dtype=float)
        limited = np.isin(self.data.observables, list(self.data.limits))
        mock = super().with_values(np.where(limited, self.data.values, values), noise)
        sites = self.errors.sites.with_sides(values <= self.data.values)
        object.__setattr__(mock, "errors", replace(mock.errors, sites=sites))
        vars(mock).pop("_untied", None)
        return mock


def likelihood_of(
    model: ForwardModel, data: Data, errors: ErrorSource, name: str = "", heavy: bool = False
) -> GaussianLikelihood:
    """The built-in likelihood. `heavy` says that some of the errors are Student-t."""
    kind = NonGaussianLikelihood if heavy or data.limits or data.asymmetric else GaussianLikelihood
    return kind(model, data, name=name, error_model=errors)
