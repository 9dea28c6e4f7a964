"""What a likelihood promises to the samplers, and what one of data promises to the checks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix, point_count
from calib.core.data import Data
from calib.core.errors import InputError
from calib.core.files import content_hash
from calib.core.parameters import Parameters
from calib.core.prediction import ForwardModel, Prediction
from calib.core.runs import RunTable

Gradient = dict[str, Array]


class Likelihood(ABC):
    """A subclass gives `parameters` and `log_likelihood`. Independent likelihoods are joined with `+`."""

    @property
    @abstractmethod
    def parameters(self) -> tuple[str, ...]: ...

    @abstractmethod
    def log_likelihood(self, points: Points) -> Array:
        """One value a point: finite, or minus infinity."""

    @property
    def fingerprint(self) -> str:
        """A hash of the content that can be seen without calling the model."""
        return content_hash(type(self).__name__, self.parameters)

    @property
    def differentiable(self) -> bool:
        """Whether `with_gradient` may be called."""
        return False

    def with_gradient(self, points: Points) -> tuple[Array, Gradient]:
        """The log-likelihood and its derivative by each parameter."""
        raise TypeError(f"{type(self).__name__} has no analytic gradient")

    def landmarks(self, parameters: Parameters) -> list[Points]:
        """Sets of points from which the search for peaks starts too, such as an emulator's runs.

        Runs that were added near a narrow peak show it where no draw from the prior does. A set may lack some
        of the `parameters`.
        """
        return []

    @property
    def terms(self) -> tuple["Likelihood", ...]:
        return (self,)

    def __add__(self, other: "Likelihood") -> "LikelihoodSum":
        return LikelihoodSum(self.terms + other.terms)

    def require_defined(self, logs: Array, points: Points, origin: str = "the likelihood") -> None:
        self._refuse(np.isnan(logs), points, origin, "the log-likelihood is NaN")
        self._refuse(logs == np.inf, points, origin, "the log-likelihood is +inf")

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

    def landmarks(self, parameters: Parameters) -> list[Points]:
        return [points for part in self.parts for points in part.landmarks(parameters)]

    def log_likelihood(self, points: Points) -> Array:
        return sum((term.log_likelihood(points) for term in self.terms), np.zeros(point_count(points)))


class Misfit(NamedTuple):
    """Data minus prediction as a normal distribution, at each of many points."""

    residuals: Array
    """(points, observables)"""
    covariances: Array
    """(points, observables, observables)"""

    def _standardised(self) -> tuple[Array, Array, Array]:
        """The correlation form treats observables of very different size alike."""
        sd = np.sqrt(np.einsum("pii->pi", self.covariances))
        return self.residuals / sd, self.covariances / sd[:, :, None] / sd[:, None, :], sd

    @property
    def chi2(self) -> Array:
        pulls, correlations, _ = self._standardised()
        return np.asarray(np.sum(pulls * np.linalg.solve(correlations, pulls[..., None])[..., 0], axis=1))

    @property
    def log_density(self) -> Array:
        return np.asarray(-0.5 * (self.chi2 + np.linalg.slogdet(2 * np.pi * self.covariances)[1]))

    def take(self, rows: Indices | Mask) -> "Misfit":
        return Misfit(self.residuals[rows], self.covariances[rows])

    def given_the_rest(self, parts: Sequence[Indices]) -> list["Misfit"]:
        """Each part of the observables, predicted from all the others too. One inverse serves every part."""
        pulls, correlations, sd = self._standardised()
        precision = np.linalg.inv(correlations)
        scores, found = precision @ pulls[..., None], []
        for rows in parts:
            block, scale = np.linalg.inv(precision[:, rows[:, None], rows]), sd[:, rows]
            residuals = (block @ scores[:, rows])[..., 0] * scale
            found.append(Misfit(residuals, block * scale[:, :, None] * scale[:, None, :]))
        return found


@dataclass(frozen=True, eq=False)
class DataLikelihood(Likelihood):
    """The distribution of data about a model's prediction. The checks use nothing but these methods.

    A subclass gives `log_likelihood`, `simulate` and `pulls`. The defaults of the rest take the measurements
    to be independent, and `data.errors` to be their rough size.

    Args:
        model: A forward model that predicts at least the data's observables.
        data: The measurements.
    """

    model: ForwardModel
    data: Data

    @abstractmethod
    def simulate(self, points: Points, rng: np.random.Generator) -> Array:
        """One mock data set at each point, shaped (points, observables)."""

    @abstractmethod
    def pulls(self, points: Points) -> Array:
        """Each measurement's normal score, (points, observables): unit normal if the model is right."""

    @property
    def nuisance(self) -> tuple[str, ...]:
        """The parameters that it takes besides the model's."""
        return ()

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.model.parameters, *self.nuisance)))

    @property
    def fingerprint(self) -> str:
        return content_hash(
            super().fingerprint, getattr(self.model, "fingerprint", ""), self.data.fingerprint
        )

    def landmarks(self, parameters: Parameters) -> list[Points]:
        runs = getattr(self.model, "runs", None)
        return [runs.points] if isinstance(runs, RunTable) else []

    def predict(self, points: Points) -> Prediction:
        """The model's prediction of the measured observables, in the data's order."""
        return self.model.predict(points).select(self.data.observables)

    def with_values(self, values: ArrayLike, noise: Array | None = None) -> Self:
        """The same likelihood for mock data. `noise` is a covariance that they hold beyond the data's."""
        covariance = self.data.covariance + (0 if noise is None else noise)
        return replace(self, data=replace(self.data, values=np.asarray(values, float), covariance=covariance))

    def error_covariance(self, points: Points) -> Array:
        """Of the data about an exact model, averaged over the points."""
        return self.data.covariance

    def variances(self, points: Points) -> Array:
        """Of each measurement about the prediction, the model's own included: (points, observables)."""
        return self.data.errors**2 + self.predict(points).sd ** 2

    def misfit(self, points: Points) -> Misfit:
        """The pulls in the data's units, with their covariance."""
        sd = np.sqrt(self.variances(points))
        return Misfit(self.pulls(points) * sd, sd[:, :, None] ** 2 * np.eye(len(self.data)))

    def chi_squared(self, points: Points) -> tuple[Array, Array]:
        """The sum of squared pulls at each point, allowing for their correlation, and the number of pulls that count."""
        chi2 = self.misfit(points).chi2
        return chi2, np.full(len(chi2), float(len(self.data)))

    def log_pointwise(self, points: Points) -> Array:
        """The log density of each measurement given the others: (points, observables)."""
        rows = list(np.arange(len(self.data))[:, None])
        given = self.misfit(points).given_the_rest(rows)
        return np.column_stack(
            [self.log_conditional(points, *pair) for pair in zip(rows, given, strict=True)]
        )

    def log_conditional(self, points: Points, rows: Indices, given: Misfit) -> Array:
        """The log density of the data in `rows` given the others, up to a constant. `given` is their misfit."""
        others = self.data.select(np.delete(np.array(self.data.observables, dtype=object), rows).tolist())
        whole = self.log_likelihood(points)
        return whole - replace(self, data=others).log_likelihood(points) if len(others) else whole
