"""What a forward model returns for a batch of points, and the protocols of a forward model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from calib.core.arrays import Array, Indices, Points, point_count, positions


@dataclass(frozen=True)
class DenseCovariance:
    """A model's own covariance, as `matrices` shaped (points, observables, observables)."""

    matrices: Array
    """The covariance at each point, (points, observables, observables)."""

    def dense(self) -> Array:
        """The covariance as whole matrices.

        Returns:
            An array shaped (points, observables, observables).
        """
        return self.matrices

    def mean(self) -> Array:
        """Average over the points.

        Returns:
            One matrix, shaped (observables, observables).
        """
        return np.asarray(self.matrices.mean(axis=0))

    def diagonal(self) -> Array:
        """The variances.

        Returns:
            An array shaped (points, observables).
        """
        return np.einsum("pii->pi", self.matrices)  # type: ignore[no-any-return]

    def select(self, columns: Indices) -> "DenseCovariance":
        """Keep some observables.

        Args:
            columns: Their positions.

        Returns:
            Their covariance, in that order.
        """
        return DenseCovariance(self.matrices[:, columns[:, None], columns])


@dataclass(frozen=True)
class FactoredCovariance:
    """At each point, S (constant + basis diag(variances) basis^T) S with S = diag(scale).

    `constant` and `basis` are the same in every prediction of one model, so that a likelihood can
    factorise them once. Principal components have no scale; one process an observable has no basis
    columns, its standard deviations as the scale and its error correlation as the constant.
    """

    constant: Array
    """The part that all points share, (observables, observables)."""
    basis: Array
    """The directions whose variances change, (observables, components)."""
    variances: Array
    """The variance along each direction, (points, components)."""
    scale: Array | None = None
    """The diagonal of S, (points, observables); None for ones."""

    def dense(self) -> Array:
        """Multiply the factors out.

        Returns:
            The matrices, shaped (points, observables, observables).
        """
        inner = self.constant + (self.basis * self.variances[:, None, :]) @ self.basis.T
        return inner if self.scale is None else inner * self.scale[:, :, None] * self.scale[:, None, :]

    def mean(self) -> Array:
        """Average over the points, without forming the matrix of each.

        Returns:
            One matrix, shaped (observables, observables).
        """
        if self.scale is None:
            return np.asarray(self.constant + (self.basis * self.variances.mean(axis=0)) @ self.basis.T)
        total = self.constant * (self.scale.T @ self.scale)
        for direction, variances in zip(self.basis.T, self.variances.T, strict=True):
            total += np.outer(direction, direction) * ((self.scale.T * variances) @ self.scale)
        return np.asarray(total / len(self.scale))

    def diagonal(self) -> Array:
        """The variances, without forming the matrices.

        Returns:
            An array shaped (points, observables).
        """
        inner = np.diag(self.constant) + self.variances @ (self.basis**2).T
        return inner if self.scale is None else inner * self.scale**2

    def select(self, columns: Indices) -> "FactoredCovariance":
        """Keep some observables.

        Args:
            columns: Their positions.

        Returns:
            Their covariance in that order, still factored.
        """
        scale = None if self.scale is None else self.scale[:, columns]
        return FactoredCovariance(
            self.constant[np.ix_(columns, columns)], self.basis[columns], self.variances, scale
        )


@dataclass(frozen=True)
class Prediction:
    """What a forward model returns.

    Args:
        observables: The names of the columns.
        mean: Shaped (points, observables).
        covariance: The model's own uncertainty, without the scatter of a single run. None for an exact
            model.
    """

    observables: tuple[str, ...]
    mean: Array
    covariance: DenseCovariance | FactoredCovariance | None = None

    @property
    def sd(self) -> Array:
        return np.zeros_like(self.mean) if self.covariance is None else np.sqrt(self.covariance.diagonal())

    def __getitem__(self, observable: str) -> Array:
        """The mean of one observable at every point."""
        return self.mean[:, int(positions([observable], self.observables)[0])]

    def select(self, observables: Sequence[str]) -> "Prediction":
        """Keep some observables.

        Args:
            observables: Their names.

        Returns:
            Their prediction, in that order.
        """
        if tuple(observables) == self.observables:
            return self
        columns = positions(observables, self.observables)
        covariance = None if self.covariance is None else self.covariance.select(columns)
        return Prediction(tuple(observables), self.mean[:, columns], covariance)

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw once at each point, with the model's uncertainty.

        Args:
            rng: The source of randomness.

        Returns:
            Values shaped (points, observables). Those of an exact model are its mean.
        """
        return self.mean if self.covariance is None else self.mean + draw_normal(self.covariance.dense(), rng)


def draw_normal(covariances: Array, rng: np.random.Generator) -> Array:
    """One zero-mean draw for each of a stack of covariances, which may be singular and unevenly scaled."""
    sd = np.sqrt(np.einsum("pii->pi", covariances))
    safe = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariances / safe[:, :, None] / safe[:, None, :])
    normal = np.sqrt(np.maximum(values, 0)) * rng.standard_normal(values.shape)
    return np.asarray(sd * np.einsum("pij,pj->pi", vectors, normal))


@runtime_checkable
class ForwardModel(Protocol):
    """Anything with the names of its `parameters` and `observables`, and `predict` for a batch of points."""

    @property
    def parameters(self) -> tuple[str, ...]: ...

    @property
    def observables(self) -> tuple[str, ...]: ...

    def predict(self, points: Points) -> Prediction:
        """Predict the observables at a batch of points.

        Args:
            points: The values of each parameter. Names that the model does not use are ignored.

        Returns:
            The mean at each point, with the model's own covariance if it has one.
        """


@dataclass(frozen=True, eq=False)
class ConstantModel:
    """A model that predicts the same values everywhere: one run's outputs, or a placeholder for a model not built yet."""

    observables: tuple[str, ...]
    values: Array
    parameters = ()

    def predict(self, points: Points) -> Prediction:
        return Prediction(self.observables, np.tile(self.values, (point_count(points), 1)))


@dataclass(frozen=True)
class Cotangent:
    """Derivatives of one number a point by the parts of a prediction; each has that part's shape."""

    mean: Array
    variances: Array | None = None
    scale: Array | None = None
    matrices: Array | None = None


Pullback = Callable[[Cotangent], Mapping[str, Array]]
"""A function that carries a sensitivity back to the derivatives by each parameter."""


@runtime_checkable
class Differentiable(Protocol):
    """A forward model with gradients."""

    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]: ...
