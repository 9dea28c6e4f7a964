"""The multivariate Student t distribution, whose limit for infinite degrees of freedom is the normal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from calib.core.arrays import Array, frozen
from calib.core.errors import InputError

_MOST_DF = 1000.0


def positive_definite(matrix: ArrayLike, size: int, what: str) -> Array:
    """The matrix, checked in its correlation form so that unequal units do not matter."""
    try:
        matrix = frozen(matrix)
    except ValueError as error:
        raise InputError(f"{what} must be {size} rows of {size} numbers") from error
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise InputError(f"{what} must be {size} rows of {size} numbers")
    if (np.diag(matrix) <= 0).any():
        raise InputError(f"the diagonal of {what} must be positive")
    correlation = correlation_of(matrix)
    if np.abs(correlation - correlation.T).max() > 1e-8:
        raise InputError(f"{what} is not symmetric")
    if is_singular(matrix):
        raise InputError(
            f"{what} is not positive definite", remedy="Check that each correlation lies between -1 and 1."
        )
    return matrix


def is_singular(covariance: Array) -> bool:
    return not (np.diag(covariance).all() and np.linalg.eigvalsh(correlation_of(covariance))[0] > 1e-12)


def correlation_of(covariance: Array) -> Array:
    sd = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / np.outer(sd, sd))


def standard_log_density(squared_radius: Array, df: float, size: int) -> Array:
    if math.isinf(df):
        return -0.5 * (squared_radius + size * math.log(2 * math.pi))
    constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
    return np.asarray(constant - (df + size) / 2 * np.log1p(squared_radius / df))


def standard_from_unit(unit: Array, df: float) -> Array:
    """Map (points, size + 1) uniform numbers to (points, size) of the standard t."""
    normal = special.ndtri(unit[:, 1:])
    if math.isinf(df):
        return np.asarray(normal)
    return np.asarray(normal * np.sqrt(df / (2 * special.gammaincinv(df / 2, unit[:, :1]))))


def sobol(count: int, size: int, rng: np.random.Generator) -> Array:
    """Quadrature nodes strictly inside the unit cube; `count` is a power of two."""
    from scipy.stats import qmc

    return np.asarray(qmc.Sobol(size, rng=rng).random(count) + 2.0**-31)


@dataclass(frozen=True, eq=False)
class StudentT:
    df: float
    mean: Array
    scale: Array
    """The scale matrix. It is the covariance only for infinite `df`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", frozen(self.mean))
        object.__setattr__(self, "scale", positive_definite(self.scale, len(self.mean), "the matrix"))

    @classmethod
    def normal(cls, mean: ArrayLike, covariance: ArrayLike) -> "StudentT":
        return cls(math.inf, frozen(mean), frozen(covariance))

    @classmethod
    def fit(cls, draws: Array, moments: tuple[Array, Array] | None = None) -> "StudentT":
        """The t with the draws' mean and covariance (or the exact `moments`) and the likeliest `df`."""
        mean, covariance = moments or (draws.mean(axis=0), np.atleast_2d(np.cov(draws.T)))
        squared, size = cls.normal(mean, covariance).squared_radius(draws), len(mean)

        def cost(inverse_df: float) -> float:
            shrink = 1 - 2 * inverse_df
            densities = standard_log_density(squared / shrink, 1 / inverse_df, size)
            return size / 2 * math.log(shrink) - float(densities.mean())

        best = optimize.minimize_scalar(cost, bounds=(1 / _MOST_DF, 0.499), method="bounded").x
        return cls(float(1 / best), mean, covariance * (1 - 2 * best))

    @property
    def covariance(self) -> Array:
        return self.scale / (1 - 2 / self.df) if self.df > 2 else np.full_like(self.scale, np.inf)

    @property
    def root(self) -> Array:
        return np.asarray(np.linalg.cholesky(self.scale), dtype=float)

    def marginal(self, columns: Sequence[int]) -> "StudentT":
        return StudentT(self.df, self.mean[list(columns)], self.scale[np.ix_(columns, columns)])

    def squared_radius(self, points: Array) -> Array:
        return np.asarray((((points - self.mean) @ np.linalg.inv(self.root).T) ** 2).sum(axis=-1))

    def log_density(self, points: Array) -> Array:
        standard = standard_log_density(self.squared_radius(points), self.df, len(self.mean))
        return np.asarray(standard - np.log(np.diag(self.root)).sum())

    def from_unit(self, unit: Array) -> Array:
        """Map uniform points to draws. `unit` has one column more than the distribution."""
        return self.mean + standard_from_unit(unit, self.df) @ self.root.T

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        standard = rng.standard_normal((count, len(self.mean)))
        if math.isfinite(self.df):
            standard *= np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        return self.mean + standard @ self.root.T

    def radius(self, level: float) -> float:
        """The radius of the ellipsoid that holds `level`. Its half-axes are this times the roots of the eigenvalues."""
        size = len(self.mean)
        if math.isinf(self.df):
            return math.sqrt(special.chdtri(size, 1 - level))
        return math.sqrt(size * special.fdtri(size, self.df, level))

    def level(self, points: Array) -> Array:
        """The probability within the smallest ellipsoid that contains each point."""
        squared, size = self.squared_radius(points), len(self.mean)
        if math.isinf(self.df):
            return np.asarray(special.chdtr(size, squared))
        return np.asarray(special.fdtr(size, self.df, squared / size))

    def ellipse(self, level: float, count: int = 181) -> Array:
        """(count, 2) points around the region that holds `level` of a bivariate distribution."""
        angle = np.linspace(0, 2 * np.pi, count)
        circle = self.radius(level) * np.column_stack([np.cos(angle), np.sin(angle)])
        return np.asarray(self.mean + circle @ self.root.T)
