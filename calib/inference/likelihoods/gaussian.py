"""The normal likelihood of data about a forward model."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix, positions
from calib.core.errors import InputError, listing, located
from calib.core.files import content_hash
from calib.core.likelihood import DataLikelihood, Gradient, Likelihood, Misfit
from calib.core.prediction import Cotangent, DenseCovariance, Differentiable, Prediction
from calib.inference.likelihoods.discrepancy import Discrepancy
from calib.inference.likelihoods.error_model import ErrorModel, ErrorSource
from calib.inference.likelihoods.normal import Dense, LowRank, ModelCovariance, Slopes, Whitened, factorise
from calib.inference.likelihoods.relative import RelativeErrors
from calib.inference.likelihoods.terms import Errors, ErrorTerm


@dataclass(frozen=True, eq=False)
class GaussianLikelihood(DataLikelihood):
    """Normalised, with the covariances of the data, the model and the discrepancy added.

    Built by hand, it takes the data's errors as the numbers that they are. `Study.calibration` gives one in which
    relative errors are shares of the prediction.

    Args:
        model: A forward model that predicts at least the data's observables.
        data: The measurements.
        discrepancy: What the model may miss even at the true parameters: one `Discrepancy`, or several.
        name: Names the experiment in messages.
        error_model: What a study has settled of the errors. It takes the place of `discrepancy`.
    """

    discrepancy: Discrepancy | Sequence[Discrepancy] | None = None
    name: str = ""
    error_model: ErrorSource | None = field(default=None, kw_only=True, repr=False)
    errors: Errors = field(init=False, repr=False)
    _columns: Indices = field(init=False, repr=False)
    _factorised: list[LowRank | Dense] = field(init=False, repr=False, default_factory=list)

    def __post_init__(self) -> None:
        if not len(self.data):
            raise InputError("there are no data points to fit", file=self.data.source)
        self._require_supported()
        with located(self.data.source):
            columns = positions(self.data.observables, self.model.observables, "modelled observable")
        object.__setattr__(self, "_columns", columns)
        object.__setattr__(self, "errors", (self.error_model or self._declared()).on(self.data))

    def _declared(self) -> ErrorModel:
        given = self.discrepancy
        terms = tuple(given) if isinstance(given, Sequence) else (given,) if given else ()
        if any(term.inputs for term in terms):
            raise InputError(
                "the lengths of a discrepancy's inputs are fitted by a study", remedy="Use calib.Experiment."
            )
        return ErrorModel(terms)

    def _require_supported(self) -> None:
        if self.data.limits:
            remedy = "Use calib.Experiment, or calib.NonGaussianLikelihood."
            cause = f"{listing(self.data.limits)} is a limit, which a Gaussian cannot describe"
            raise InputError(cause, file=self.data.source, remedy=remedy)

    @property
    def nuisance(self) -> tuple[str, ...]:
        return self.errors.parameters

    @property
    def fingerprint(self) -> str:
        return content_hash(super().fingerprint, self.errors.fixed, self.errors.shapes, self.errors.offsets)

    @property
    def _own_density(self) -> bool:
        """False for a subclass with a density of its own, which no short cut may bypass."""
        return type(self).log_likelihood is GaussianLikelihood.log_likelihood

    @property
    def plain(self) -> bool:
        """Whether it is the normal density, with no error that a parameter sets."""
        return self._own_density and not (self.nuisance or len(self.errors.sites))

    @cached_property
    def _lengths(self) -> bool:
        """Whether a correlation length is sampled. No factorisation can serve every point then."""
        return any(term.length for term in self.errors.sampled)

    @cached_property
    def differentiable(self) -> bool:
        consistent = self._own_density or type(self).with_gradient is not GaussianLikelihood.with_gradient
        return consistent and isinstance(self.model, Differentiable) and not self._lengths

    def with_values(self, values: ArrayLike, noise: Array | None = None) -> Self:
        """The same likelihood for mock data, whose errors stay as the real data made them."""
        mock, errors = copy(self), self.errors
        object.__setattr__(mock, "data", replace(self.data, values=np.asarray(values, dtype=float)))
        if noise is not None:
            term = ErrorTerm("run", noise.diagonal(), noise.copy)
            object.__setattr__(
                mock, "errors", replace(errors, terms=(*errors.terms, term), fixed=errors.fixed + noise)
            )
            object.__setattr__(mock, "_factorised", [])
        vars(mock)["_relative"] = None
        return mock

    def predict(self, points: Points) -> Prediction:
        return super().predict(self._broadcast(points))

    def covariance(self, points: Points) -> Array:
        """The whole covariance, shaped (points, observables, observables)."""
        return self._total(self.predict(points), points)

    def error_covariance(self, points: Points) -> Array:
        return self.errors.mean_covariance(points)

    def variances(self, points: Points) -> Array:
        return self._variances(self.predict(points), points)

    def pulls(self, points: Points) -> Array:
        prediction = self.predict(points)
        return np.asarray((self._values - prediction.mean) / np.sqrt(self._variances(prediction, points)))

    def misfit(self, points: Points) -> Misfit:
        prediction = self.predict(points)
        return Misfit(self._values - prediction.mean, self._total(prediction, points))

    def log_conditional(self, points: Points, rows: Indices, given: Misfit) -> Array:
        return given.log_density if self._own_density else super().log_conditional(points, rows, given)

    def chi_squared(self, points: Points) -> tuple[Array, Array]:
        chi2 = np.sum(self._whitened(points).residuals ** 2, axis=1)
        return chi2, np.full(len(chi2), float(len(self.data)))

    def simulate(self, points: Points, rng: np.random.Generator) -> Array:
        prediction = self.predict(points)
        density, model, excess = self._normal(prediction, points)
        if isinstance(density, LowRank):
            return np.asarray(prediction.mean - self.errors.offsets + density.draw(model, excess, rng))
        normal = rng.standard_normal(prediction.mean.shape)
        factors = np.linalg.cholesky(self._total(prediction, points))
        return np.asarray(prediction.mean - self.errors.offsets + (factors @ normal[:, :, None])[:, :, 0])

    def log_pointwise(self, points: Points) -> Array:
        if self._own_density and not (self._lengths or len(self.errors.sites)):
            prediction = self.predict(points)
            density, model, excess = self._normal(prediction, points)
            if isinstance(density, LowRank):
                return density.log_pointwise(self._values - prediction.mean, model, excess)
        return super().log_pointwise(points)

    def log_likelihood(self, points: Points) -> Array:
        return self._whitened(points).log_density

    def work(self, points: Points) -> float:
        """Roughly, the multiplications that each point takes after the model's own. It predicts at `points`."""
        return self._normal(self.predict(points), points)[0].work + (
            self._relative.work if self._relative else 0
        )

    @cached_property
    def _relative(self) -> RelativeErrors | None:
        errors, point = self.errors, self.errors.typical
        terms = [term for term in errors.terms if term.relative]
        if not (terms and point):
            return None
        [residuals], [covariance] = self.misfit(point)
        parts = [term.shared_relative(point, len(errors)) for term in terms]
        relative, variances = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        values = residuals + self.predict(point).mean[0]
        return RelativeErrors.of(relative, variances, covariance, errors.expected, values)

    @property
    def _values(self) -> Array:
        return self.data.values + self.errors.offsets

    def _whitened(self, points: Points) -> Whitened:
        prediction = self.predict(points)
        residuals, possible = self._residuals(prediction, points)
        try:
            followed = self._relative and self._relative.at(self._values - residuals)
            values, whitened = self._whiten(
                residuals - followed.shifts if followed else residuals, prediction, points
            )
        except np.linalg.LinAlgError as error:
            raise self._indefinite() from error
        if followed:
            values, whitened = values + followed.log_density, np.hstack([whitened, followed.residuals])
        return Whitened(self._checked(values, possible, points), whitened)

    def _whiten(self, residuals: Array, prediction: Prediction, points: Points) -> Whitened:
        density, model, excess = self._normal(prediction, points)
        return density.whiten(residuals, model, excess)

    def _slopes(self, residuals: Array, prediction: Prediction, points: Points) -> Slopes:
        density, model, excess = self._normal(prediction, points)
        return density.slopes(residuals, model, excess)

    def _normal(
        self, prediction: Prediction, points: Points
    ) -> tuple[LowRank | Dense, ModelCovariance, Array]:
        """The density, with the model's covariance and the factors of the sampled terms."""
        errors, count = self.errors, len(prediction.mean)
        if self._lengths:
            density = Dense(np.zeros_like(errors.fixed), errors.shapes[:0])
            return density, DenseCovariance(self._total(prediction, points)), np.empty((count, 0))
        if not self._factorised:
            # Only now is the form of the model's covariance known.
            self._factorised.append(factorise(errors.fixed, errors.shapes, prediction.covariance))
        return self._factorised[0], prediction.covariance, errors.factors(points, count)

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        if not (self.differentiable and isinstance(self.model, Differentiable)):
            return super().with_gradient(points)
        whole, pullback = self.model.predict_with_pullback(self._broadcast(points))
        prediction = whole.select(self.data.observables)
        residuals, possible = self._residuals(prediction, points)
        try:
            followed = self._relative and self._relative.at(self._values - residuals)
            slopes = self._slopes(residuals - followed.shifts if followed else residuals, prediction, points)
        except np.linalg.LinAlgError as error:
            raise self._indefinite() from error

        def widened(part: Array) -> Array:
            full = np.zeros_like(whole.mean)
            full[:, self._columns] = part
            return full

        by, values = slopes.by_prediction, slopes.log_density
        if followed:
            by, values = replace(by, mean=followed.pull_back(by.mean)), values + followed.log_density
        variances = None if whole.covariance is None else by.variances
        scale = None if by.scale is None else widened(by.scale)
        matrices = None
        if by.matrices is not None:
            matrices = np.zeros((*whole.mean.shape, whole.mean.shape[1]))
            matrices[:, self._columns[:, None], self._columns] = by.matrices
        gradient = dict(pullback(Cotangent(widened(by.mean), variances, scale, matrices)))
        for term, by_factor in zip(self.errors.sampled, slopes.by_excess.T, strict=False):
            by_size = term.power * np.asarray(points[term.parameter]) ** (term.power - 1) * by_factor
            gradient[term.parameter] = gradient.get(term.parameter, 0) + by_size
        return self._checked(values, possible, points), gradient

    def _broadcast(self, points: Points) -> Points:
        """A scan of the discrepancy size alone still needs one prediction a point."""
        if not self.nuisance:
            return points
        return {**points, **dict(zip(self.parameters, as_matrix(points, self.parameters).T, strict=True))}

    def _variances(self, prediction: Prediction, points: Points) -> Array:
        return np.asarray(self.errors.variances(points, len(prediction.mean)) + prediction.sd**2)

    def _total(self, prediction: Prediction, points: Points) -> Array:
        total = self.errors.covariance(points, len(prediction.mean))
        return total if prediction.covariance is None else total + prediction.covariance.dense()

    @property
    def _term(self) -> str:
        return f"{getattr(self.model, 'origin', 'the model')} for {self.name or self.data.source}"

    def _residuals(self, prediction: Prediction, points: Points) -> tuple[Array, Mask]:
        """Data minus model, and the points whose prediction is neither missing nor so vast as to rule them out."""
        residuals = self._values - prediction.mean
        possible = np.asarray(np.einsum("pi,pi->p", residuals, residuals) < 1e200)
        residuals[~possible] = 0
        return residuals, possible

    def _checked(self, values: Array, possible: Mask, points: Points) -> Array:
        values = np.where(possible, values + self.errors.log_weight, -np.inf)
        self._refuse(np.isnan(values), points, self._term, "the covariance holds NaN")
        return values

    def _indefinite(self) -> InputError:
        return InputError(
            "the sum of its covariance and the data's is not positive definite",
            file=self._term,
            remedy="Check the covariance that the model returns, and that no data error is all but zero.",
        )


def with_residuals(term: Likelihood, points: Points) -> Whitened:
    """Any term's log-likelihood, and its whitened residuals if it has any, from one call of its model."""
    if isinstance(term, GaussianLikelihood) and term._own_density:
        return term._whitened(points)
    logs = term.log_likelihood(points)
    return Whitened(logs, np.empty((len(logs), 0)))
