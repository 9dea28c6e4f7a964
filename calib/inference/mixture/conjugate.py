"""The normal-inverse-Wishart distribution of a normal population's mean and covariance."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from calib.core.arrays import Array, Indices, frozen
from calib.core.errors import InputError
from calib.core.student import StudentT, positive_definite


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """Sigma is inverse-Wishart(nu, psi), and mu given Sigma is normal(mean, Sigma / kappa).

    `mean` and `psi` may have a leading axis, for a stack of distributions that share kappa and nu.
    """

    kappa: float
    nu: float
    mean: Array
    psi: Array

    @classmethod
    def checked(cls, kappa: float, nu: float, mean: ArrayLike, psi: ArrayLike) -> "NormalInverseWishart":
        """Make the distribution from a user's numbers, or raise `InputError`.

        Args:
            kappa: How many observations the mean is worth; positive.
            nu: The degrees of freedom; above the number of quantities less one.
            mean: The centre of mu.
            psi: The scale matrix of Sigma; positive definite.

        Returns:
            The distribution.
        """
        mean = frozen(mean)
        if not kappa > 0:
            raise InputError(f"kappa must be positive, not {kappa:g}")
        if not nu > len(mean) - 1:
            raise InputError(f"nu must be above {len(mean) - 1} for {len(mean)} quantities, not {nu:g}")
        return cls(kappa, nu, mean, positive_definite(psi, len(mean), "psi"))

    @property
    def size(self) -> int:
        return int(self.mean.shape[-1])

    @property
    def df(self) -> float:
        """The degrees of freedom of the t distributions of mu and of a new point."""
        return self.nu - self.size + 1

    @property
    def predictive_scale(self) -> Array:
        return self.psi * ((self.kappa + 1) / (self.kappa * self.df))

    @property
    def predictive(self) -> StudentT:
        """The distribution of a new point of the population."""
        return StudentT(self.df, self.mean, self.predictive_scale)

    @property
    def population_mean(self) -> StudentT:
        """The distribution of mu."""
        return StudentT(self.df, self.mean, self.psi / (self.kappa * self.df))

    @property
    def log_evidence(self) -> Array:
        """The log evidence of the points that led here, up to a term that depends only on the prior and their weights."""
        return np.asarray(-self.nu / 2 * np.linalg.slogdet(self.psi)[1])

    def update(self, points: ArrayLike, weights: ArrayLike = 1.0) -> "NormalInverseWishart":
        """The conjugate update with some observations.

        Args:
            points: The observations, shaped (points, size).
            weights: How many times each counts.

        Returns:
            The posterior.
        """
        points = np.asarray(points, dtype=float)
        if not len(points):
            return self
        weights = np.broadcast_to(np.asarray(weights, dtype=float), len(points))
        centre = weights @ points / weights.sum()
        moved = self.add(centre, float(weights.sum()))
        return replace(moved, psi=moved.psi + (weights * (points - centre).T) @ (points - centre))

    def add(self, point: Array, weight: float) -> "NormalInverseWishart":
        """Update each of a stack with its own point.

        Args:
            point: One observation for each distribution.
            weight: How many times it counts. A negative weight takes a point out again.

        Returns:
            The stack of posteriors.
        """
        kappa, offset = self.kappa + weight, point - self.mean
        spread = np.einsum("...i,...j->...ij", offset, offset * (self.kappa * weight / kappa))
        return NormalInverseWishart(
            kappa, self.nu + weight, self.mean + offset * (weight / kappa), self.psi + spread
        )

    def repeated(self, count: int) -> "NormalInverseWishart":
        """Stack copies of the distribution.

        Args:
            count: How many.

        Returns:
            The stack, whose `mean` and `psi` have a leading axis.
        """
        return replace(self, mean=np.tile(self.mean, (count, 1)), psi=np.tile(self.psi, (count, 1, 1)))

    def __getitem__(self, rows: Indices | int) -> "NormalInverseWishart":
        return replace(self, mean=self.mean[rows], psi=self.psi[rows])

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw once from each of a stack, by Bartlett's decomposition.

        Args:
            rng: The source of randomness.

        Returns:
            mu in the shape of `mean`, and Sigma in that of `psi`.
        """
        diagonal = np.arange(self.size)
        bartlett = np.tril(rng.standard_normal(self.psi.shape), -1)
        bartlett[..., diagonal, diagonal] = np.sqrt(rng.chisquare(self.nu - diagonal, self.mean.shape))
        root = np.linalg.cholesky(self.psi) @ np.linalg.inv(bartlett).mT
        shift = np.einsum("...ij,...j->...i", root, rng.standard_normal(self.mean.shape))
        return self.mean + shift / np.sqrt(self.kappa), root @ root.mT
