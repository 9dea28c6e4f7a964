"""The built-in likelihoods: Gaussian around a forward model, and a user's own function."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix, point_count, positions
from calib.core.data import Data
from calib.core.errors import InputError, listing, located
from calib.core.files import content_hash
from calib.core.likelihood import DataLikelihood, Gradient, Likelihood, Misfit
from calib.core.prediction import Cotangent, DenseCovariance, Differentiable, Prediction
from calib.inference.likelihoods.discrepancy import AUTO, ErrorTerm, covariance_of, parameters_of
from calib.inference.likelihoods.normal import Dense, LowRank, ModelCovariance, Slopes, Whitened, factorise
from calib.runtime.composition import Joined, outputs_of
from calib.runtime.functions import BoundFunction


@dataclass(frozen=True)
class FunctionLikelihood(Likelihood):
    """A user's own log-likelihood. The evidence means something only if it is normalised."""

    function: BoundFunction
    upstream: Joined = field(default_factory=lambda: Joined.of({}))
    """The exact models whose observables it takes."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.function.parameters, *self.upstream.parameters)))

    @property
    def fingerprint(self) -> str:
        return content_hash(self.function.fingerprint, self.upstream.fingerprint)

    def log_likelihood(self, points: Points) -> Array:
        function, count = self.function, point_count(points)
        outputs = outputs_of(function, self.upstream, points) if function.outputs else {}
        possible = ~np.isinf(list(outputs.values())).any(axis=0) if outputs else slice(None)
        own, taken = [
            {name: np.broadcast_to(row, count)[possible] for name, row in part.items()}
            for part in (points, outputs)
        ]
        values = np.full(count, -np.inf)
        if values[possible].size:
            values[possible] = function.column(*function.call(own, taken), "the log-likelihood", -np.inf)
        self.require_defined(values, points, function.origin)
        return values


@dataclass
class _Covariance:
    """The part that does not come from the model: `fixed`, the squared `size` times `shape`, and the `others`."""

    data: Data
    fixed: Array
    size: tuple[str, ...] = ()
    shape: Array | None = None
    others: tuple[ErrorTerm, ...] = ()
    """Further terms with parameters. No factorisation can serve every point then."""
    factorised: LowRank | Dense | None = None

    def density(self, prediction: Prediction) -> LowRank | Dense:
        """Factorised once the form of the model's covariance is seen."""
        if self.factorised is None:
            self.factorised = factorise(self.fixed, self.shape, prediction.covariance)
        return self.factorised


@dataclass(frozen=True, eq=False)
class GaussianLikelihood(DataLikelihood):
    """Normalised, with the covariances of the data, the model and the discrepancy added.

    Args:
        model: A forward model that predicts at least the data's observables.
        data: The measurements.
        discrepancy: What the model may miss even at the true parameters: one `Discrepancy`, or several.
        name: Names the experiment in messages.
    """

    discrepancy: ErrorTerm | Sequence[ErrorTerm] | None = None
    name: str = ""
    _covariance: _Covariance = field(init=False, repr=False)
    _columns: Indices = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not len(self.data):
            raise InputError("there are no data points to fit", file=self.data.source)
        self._require_supported()
        with located(self.data.source):
            columns = positions(self.data.observables, self.model.observables, "modelled observable")
        covariance = _Covariance(self.data, self.data.covariance)
        for term in self._terms:
            shape = term.shape(self.data)
            if term.length or (isinstance(term.size, str) and covariance.size):
                covariance.others += (term,)
            elif isinstance(term.size, str):
                covariance.size, covariance.shape = (term.size,), shape
            else:
                covariance.fixed = covariance.fixed + term.size**2 * shape
        object.__setattr__(self, "_columns", columns)
        object.__setattr__(self, "_covariance", covariance)

    def _require_supported(self) -> None:
        if self.data.limits:
            remedy = "Use calib.Experiment, or calib.NonGaussianLikelihood."
            cause = f"{listing(self.data.limits)} is a limit, which a Gaussian cannot describe"
            raise InputError(cause, file=self.data.source, remedy=remedy)

    @cached_property
    def _terms(self) -> list[ErrorTerm]:
        given = self.discrepancy
        return [
            term for term in (given if isinstance(given, Sequence) else [given]) if term and term.size != AUTO
        ]

    @cached_property
    def nuisance(self) -> tuple[str, ...]:
        return parameters_of(self._terms)

    @property
    def fingerprint(self) -> str:
        covariance = self._covariance
        others = (term.shape(self.data) for term in covariance.others)
        return content_hash(super().fingerprint, covariance.fixed, covariance.shape, *others)

    @cached_property
    def differentiable(self) -> bool:
        return isinstance(self.model, Differentiable) and not self._covariance.others

    def with_values(self, values: ArrayLike, noise: Array | None = None) -> Self:
        """A discrepancy keeps the size that the real data gave it."""
        mock, own = copy(self), self._covariance
        object.__setattr__(mock, "data", replace(self.data, values=np.asarray(values, dtype=float)))
        if noise is not None:
            object.__setattr__(mock, "_covariance", replace(own, fixed=own.fixed + noise, factorised=None))
        return mock

    def predict(self, points: Points) -> Prediction:
        return super().predict(self._broadcast(points))

    def covariance(self, points: Points) -> Array:
        """The whole covariance, shaped (points, observables, observables)."""
        return self.misfit(points).covariances

    def error_covariance(self, points: Points) -> Array:
        own = self._covariance
        others = (covariance_of(term, own.data, points).mean(axis=0) for term in own.others)
        return sum(
            others,
            own.fixed if own.shape is None else own.fixed + np.mean(self._size(points) ** 2) * own.shape,
        )

    def variances(self, points: Points) -> Array:
        return self._variances(self.predict(points), points)

    def pulls(self, points: Points) -> Array:
        prediction = self.predict(points)
        return np.asarray((self.data.values - prediction.mean) / np.sqrt(self._variances(prediction, points)))

    def misfit(self, points: Points) -> Misfit:
        prediction = self.predict(points)
        return Misfit(self.data.values - prediction.mean, self._total(prediction, points))

    def log_conditional(self, points: Points, rows: Indices, given: Misfit) -> Array:
        return given.log_density

    def simulate(self, points: Points, rng: np.random.Generator) -> Array:
        prediction = self.predict(points)
        density, model, excess = self._normal(prediction, points)
        if isinstance(density, LowRank):
            return np.asarray(prediction.mean + density.draw(model, excess, rng))
        normal = rng.standard_normal(prediction.mean.shape)
        factors = np.linalg.cholesky(self._total(prediction, points))
        return np.asarray(prediction.mean + (factors @ normal[:, :, None])[:, :, 0])

    def log_pointwise(self, points: Points) -> Array:
        if type(self) is GaussianLikelihood and not self._covariance.others:
            prediction = self.predict(points)
            density, model, excess = self._normal(prediction, points)
            if isinstance(density, LowRank):
                return density.log_pointwise(self.data.values - prediction.mean, model, excess)
        return super().log_pointwise(points)

    def log_likelihood(self, points: Points) -> Array:
        return self._whitened(points).log_density

    def work(self, points: Points) -> float:
        """Roughly, the multiplications that each point takes after the model's own. It predicts at `points`."""
        own = self._covariance
        return (Dense(own.fixed, None) if own.others else own.density(self.predict(points))).work

    def _whitened(self, points: Points) -> Whitened:
        prediction = self.predict(points)
        residuals, possible = self._residuals(prediction, points)
        try:
            values, whitened = self._whiten(residuals, prediction, points)
        except np.linalg.LinAlgError as error:
            raise self._indefinite() from error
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
        """The density, with the model's covariance and the squared size that it takes."""
        own, excess = self._covariance, np.broadcast_to(self._size(points), len(prediction.mean)) ** 2
        if own.others:
            return (
                Dense(np.zeros_like(own.fixed), None),
                DenseCovariance(self._total(prediction, points)),
                excess,
            )
        return own.density(prediction), prediction.covariance, excess

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        if not (self.differentiable and isinstance(self.model, Differentiable)):
            return super().with_gradient(points)
        whole, pullback = self.model.predict_with_pullback(self._broadcast(points))
        prediction = whole.select(self.data.observables)
        residuals, possible = self._residuals(prediction, points)
        size = np.broadcast_to(self._size(points), len(residuals))
        try:
            slopes = self._slopes(residuals, prediction, points)
        except np.linalg.LinAlgError as error:
            raise self._indefinite() from error

        def widened(part: Array) -> Array:
            full = np.zeros_like(whole.mean)
            full[:, self._columns] = part
            return full

        by = slopes.by_prediction
        variances = None if whole.covariance is None else by.variances
        scale = None if by.scale is None else widened(by.scale)
        gradient = dict(pullback(Cotangent(widened(by.mean), variances, scale)))
        for name in self.nuisance:
            gradient[name] = gradient.get(name, 0) + 2 * size * slopes.by_excess
        return self._checked(slopes.log_density, possible, points), gradient

    def _broadcast(self, points: Points) -> Points:
        """A scan of the discrepancy size alone still needs one prediction a point."""
        if not self.nuisance:
            return points
        return {**points, **dict(zip(self.parameters, as_matrix(points, self.parameters).T, strict=True))}

    def _size(self, points: Points) -> Array:
        """The sampled size of the discrepancy, or one zero."""
        return np.asarray(as_matrix(points, self._covariance.size).sum(axis=1))

    def _variances(self, prediction: Prediction, points: Points) -> Array:
        fixed, shape = self._covariance.fixed, self._covariance.shape
        sampled = 0 if shape is None else self._size(points)[:, None] ** 2 * shape.diagonal()
        for term in self._covariance.others:
            sampled = sampled + np.einsum("pii->pi", covariance_of(term, self._covariance.data, points))
        return np.asarray(fixed.diagonal() + prediction.sd**2 + sampled)

    def _total(self, prediction: Prediction, points: Points) -> Array:
        total = np.tile(self._covariance.fixed, (len(prediction.mean), 1, 1))
        if self._covariance.shape is not None:
            total += self._size(points)[:, None, None] ** 2 * self._covariance.shape
        for term in self._covariance.others:
            total += covariance_of(term, self._covariance.data, points)
        return total if prediction.covariance is None else total + prediction.covariance.dense()

    @property
    def _term(self) -> str:
        return f"{getattr(self.model, 'origin', 'the model')} for {self.name or self.data.source}"

    def _residuals(self, prediction: Prediction, points: Points) -> tuple[Array, Mask]:
        """Data minus model, and the points whose prediction is not so vast as to rule them out."""
        residuals = self.data.values - prediction.mean
        possible = np.asarray((np.abs(residuals) < 1e100).all(axis=1))
        if not possible.all():
            faulty = np.asarray(np.isnan(residuals).any(axis=1))
            names = listing(np.array(self.data.observables)[np.isnan(residuals[np.argmax(faulty)])])
            self._refuse(faulty, points, self._term, f"the prediction of {names} is NaN")
            residuals[~possible] = 0
        return residuals, possible

    def _checked(self, values: Array, possible: Mask, points: Points) -> Array:
        values = np.where(possible, values, -np.inf)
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
    # A subclass with a density of its own must be asked for it.
    if (
        isinstance(term, GaussianLikelihood)
        and type(term).log_likelihood is GaussianLikelihood.log_likelihood
    ):
        return term._whitened(points)
    logs = term.log_likelihood(points)
    return Whitened(logs, np.empty((len(logs), 0)))
