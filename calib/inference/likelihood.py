"""Likelihoods: Gaussian around a forward model, a user's own function, and sums of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import field_validator

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix, positions
from calib.core.data import Correlation, Data
from calib.core.errors import InputError, listing, located
from calib.core.files import content_hash
from calib.core.functions import BoundFunction, FunctionModel
from calib.core.plugins import UserFunction
from calib.core.prediction import Differentiable, ForwardModel, Prediction, Sensitivity, draw_normal
from calib.core.settings import Settings
from calib.inference.normal import Dense, LowRank, factorise

Gradient = dict[str, Array]


class Likelihood(ABC):
    @property
    @abstractmethod
    def parameters(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content that can be seen without calling the model."""

    @abstractmethod
    def log_likelihood(self, points: Points) -> Array:
        """One value a point: finite, or minus infinity."""

    @property
    def differentiable(self) -> bool:
        """Whether `with_gradient` may be called."""
        return False

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        """The log-likelihood and its derivative by each parameter."""
        raise TypeError(f"{type(self).__name__} has no analytic gradient")

    @property
    def terms(self) -> tuple["Likelihood", ...]:
        return (self,)

    def __add__(self, other: "Likelihood") -> "LikelihoodSum":
        return LikelihoodSum(self.terms + other.terms)

    def _refuse(self, faulty: Mask, points: Points, term: str, cause: str) -> None:
        if faulty.any():
            names = self.parameters or tuple(points)
            values = as_matrix(points, names)[np.argmax(faulty)]
            raise InputError(
                f"{cause} at {', '.join(f'{n} = {v:.6g}' for n, v in zip(names, values, strict=True))}",
                file=term,
                remedy="Correct the function or narrow the priors. A log-likelihood may return -inf "
                "for a point that is ruled out.",
            )


@dataclass(frozen=True)
class LikelihoodSum(Likelihood):
    """Independent measurements. With no terms, the posterior is the prior."""

    parts: tuple[Likelihood, ...] = ()

    @property
    def terms(self) -> tuple[Likelihood, ...]:
        return tuple(term for part in self.parts for term in part.terms)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for term in self.terms for name in term.parameters))

    @property
    def fingerprint(self) -> str:
        return content_hash(*(term.fingerprint for term in self.terms))

    @property
    def differentiable(self) -> bool:
        return all(term.differentiable for term in self.terms)

    def log_likelihood(self, points: Points) -> Array:
        return sum((term.log_likelihood(points) for term in self.terms), _zeros(points))

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        total, gradient = _zeros(points), Gradient()
        for term in self.terms:
            values, slopes = term.with_gradient(points)
            total += values
            gradient |= {name: gradient.get(name, 0) + slope for name, slope in slopes.items()}
        return total, gradient


def _zeros(points: Points) -> Array:
    return np.zeros(max((np.size(values) for values in points.values()), default=1))


def _function_fingerprint(bound: BoundFunction) -> str:
    function = bound.function
    identity = (function.name, function.content) if isinstance(function, UserFunction) else None
    return content_hash(identity, bound.parameters)


@dataclass(frozen=True)
class FunctionLikelihood(Likelihood):
    """A user's own log-likelihood. The evidence means something only if it is normalised."""

    function: BoundFunction
    name: str = ""

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.function.parameters

    @property
    def fingerprint(self) -> str:
        return _function_fingerprint(self.function)

    def log_likelihood(self, points: Points) -> Array:
        values = self.function.column(*self.function.call(points), "the log-likelihood")
        what = f"the log-likelihood {self.name!r}" if self.name else "the log-likelihood"
        self._refuse(np.isnan(values), points, self.function.origin, f"{what} is NaN")
        self._refuse(values == np.inf, points, self.function.origin, f"{what} is +inf")
        return values


class Discrepancy(Settings):
    """What the model may miss even at the true parameters, as one more normal error on each observable."""

    size: float | str
    """A standard deviation, or the name of the parameter that holds it."""
    scale: Literal["absolute", "relative", "errors"] = "relative"
    """The unit of `size`: that of the data, each measured value, or each measurement's error."""
    correlation: Correlation | None = None

    @field_validator("size")
    @classmethod
    def _require_not_negative(cls, size: float | str) -> float | str:
        if isinstance(size, float) and size < 0:
            raise ValueError(f"a standard deviation cannot be negative, as {size:g} is")
        return size

    def shape(self, data: Data) -> Array:
        """The covariance for a size of one."""
        unit = {"absolute": np.ones(len(data)), "relative": np.abs(data.values), "errors": data.errors}
        with located(data.source, "discrepancy"):
            matrix = self.correlation.matrix(data.groups, data.x) if self.correlation else np.eye(len(data))
        return np.asarray(matrix * np.outer(unit[self.scale], unit[self.scale]))


@dataclass
class _Covariance:
    """The part that does not come from the model, and its factorisation once the model's form is seen."""

    fixed: Array
    shape: Array | None = None
    factorised: LowRank | Dense | None = None

    def density(self, prediction: Prediction) -> LowRank | Dense:
        if self.factorised is None:
            self.factorised = factorise(self.fixed, self.shape, prediction.covariance)
        return self.factorised


@dataclass(frozen=True, eq=False)
class GaussianLikelihood(Likelihood):
    """Normalised, with the covariances of the data, the model and the discrepancy added."""

    model: ForwardModel
    data: Data
    discrepancy: Discrepancy | None = None
    name: str = ""
    _covariance: _Covariance = field(init=False, repr=False)
    _columns: Indices = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not len(self.data):
            raise InputError("there are no data points to fit", file=self.data.source)
        with located(self.data.source):
            columns = positions(self.data.observables, self.model.observables, "modelled observable")
        covariance = _Covariance(self.data.covariance)
        if self.discrepancy and isinstance(self.discrepancy.size, str):
            covariance.shape = self.discrepancy.shape(self.data)
        elif self.discrepancy:
            covariance.fixed = covariance.fixed + float(self.discrepancy.size) ** 2 * self.discrepancy.shape(
                self.data
            )
        object.__setattr__(self, "_columns", columns)
        object.__setattr__(self, "_covariance", covariance)

    @property
    def _sampled_size(self) -> tuple[str, ...]:
        size = self.discrepancy.size if self.discrepancy else None
        return (size,) if isinstance(size, str) else ()

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.model.parameters, *self._sampled_size)))

    @property
    def fingerprint(self) -> str:
        if isinstance(self.model, FunctionModel):
            model = _function_fingerprint(self.model.function)
        else:
            model = getattr(self.model, "fingerprint", "")
        covariance = self._covariance
        return content_hash(model, self.parameters, self.data.fingerprint, covariance.fixed, covariance.shape)

    @cached_property
    def differentiable(self) -> bool:
        return isinstance(self.model, Differentiable)

    def with_values(self, values: ArrayLike) -> "GaussianLikelihood":
        """The same likelihood for mock data. A relative discrepancy keeps the size that the real data gave."""
        mock = replace(self, data=replace(self.data, values=np.asarray(values, dtype=float)))
        object.__setattr__(mock, "_covariance", self._covariance)
        return mock

    def predict(self, points: Points) -> Prediction:
        """The model's prediction of the measured observables, in the data's order."""
        return self.model.predict(self._broadcast(points)).select(self.data.observables)

    def covariance(self, points: Points) -> Array:
        """The whole covariance, shaped (points, observables, observables)."""
        return self._total(self.predict(points), points)

    def simulate(self, points: Points, rng: np.random.Generator) -> Array:
        """One mock data set at each point, shaped (points, observables)."""
        prediction = self.predict(points)
        return prediction.mean + draw_normal(self._total(prediction, points), rng)

    def log_likelihood(self, points: Points) -> Array:
        prediction = self.predict(points)
        residuals, possible = self._residuals(prediction, points)
        excess = self._size(points, len(residuals)) ** 2
        try:
            values = self._covariance.density(prediction).log_density(
                residuals, prediction.covariance, excess
            )
        except np.linalg.LinAlgError as error:
            raise self._indefinite() from error
        return self._checked(values, possible, points)

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        if not isinstance(self.model, Differentiable):
            return super().with_gradient(points)
        whole, pullback = self.model.predict_with_pullback(self._broadcast(points))
        prediction = whole.select(self.data.observables)
        residuals, possible = self._residuals(prediction, points)
        size = self._size(points, len(residuals))
        try:
            slopes = self._covariance.density(prediction).slopes(residuals, prediction.covariance, size**2)
        except np.linalg.LinAlgError as error:
            raise self._indefinite() from error

        def widened(part: Array) -> Array:
            full = np.zeros_like(whole.mean)
            full[:, self._columns] = part
            return full

        by = slopes.by_prediction
        variances = None if whole.covariance is None else by.variances
        scale = None if by.scale is None else widened(by.scale)
        gradient = dict(pullback(Sensitivity(widened(by.mean), variances, scale)))
        for name in self._sampled_size:
            gradient[name] = gradient.get(name, 0) + 2 * size * slopes.by_excess
        return self._checked(slopes.log_density, possible, points), gradient

    def _broadcast(self, points: Points) -> Points:
        """A scan of the discrepancy size alone still needs one prediction a point."""
        if not self._sampled_size:
            return points
        return {**points, **dict(zip(self.parameters, as_matrix(points, self.parameters).T, strict=True))}

    def _size(self, points: Points, count: int) -> Array:
        return np.broadcast_to(as_matrix(points, self._sampled_size).sum(axis=1), count)

    def _total(self, prediction: Prediction, points: Points) -> Array:
        total = np.tile(self._covariance.fixed, (len(prediction.mean), 1, 1))
        if self._covariance.shape is not None:
            total += self._size(points, len(total))[:, None, None] ** 2 * self._covariance.shape
        return total if prediction.covariance is None else total + prediction.covariance.dense()

    @property
    def _term(self) -> str:
        model = self.model.function.origin if isinstance(self.model, FunctionModel) else "the model"
        return f"{model} for {self.name or self.data.source}"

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
