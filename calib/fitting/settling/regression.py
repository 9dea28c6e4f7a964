"""A linear model with normal errors and priors. Its evidence is a closed form, for any size of one further error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special
from scipy.linalg import lapack

from calib.core.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What is known of the coefficients d, as the quadratic form exp(log_scale - (d, -1)' gram (d, -1) / 2).

    Leading axes of `gram` and `log_scale` hold alternatives.
    """

    gram: Array
    log_scale: Array | float
    bounds: Array
    """The lowest and the highest value of the first coefficients, which are the parameters."""

    def updated(self, gram: Array, log_scale: Array | float) -> "Knowledge":
        return replace(self, gram=self.gram + gram, log_scale=self.log_scale + log_scale)

    @cached_property
    def covariance(self) -> Array:
        precision = self.gram[..., :-1, :-1]
        scale = np.sqrt(np.einsum("...ii->...i", precision))
        scale = scale[..., None] * scale[..., None, :]
        return np.asarray(np.linalg.inv(precision / scale + 1e-14 * np.eye(scale.shape[-1])) / scale)

    @cached_property
    def mean(self) -> Array:
        return np.asarray((self.covariance @ self.gram[..., :-1, -1:])[..., 0])

    @property
    def sd(self) -> Array:
        return np.asarray(np.sqrt(np.abs(np.einsum("...ii->...i", self.covariance))))

    @property
    def log_integral(self) -> Array:
        """Over the bounds, each of which is taken by itself."""
        least = self.gram[..., -1, -1] - np.vecdot(self.mean, self.gram[..., :-1, -1])
        count = self.bounds.shape[1]
        low, high = ((end - self.mean[..., :count]) / self.sd[..., :count] for end in self.bounds)
        # The nearer tail first, so that nothing underflows far outside.
        near, far = np.minimum(high, -low), np.minimum(low, -high)
        inside = special.log_ndtr(near) + np.log(
            np.maximum(-np.expm1(special.log_ndtr(far) - special.log_ndtr(near)), 1e-300)
        )
        volume = np.linalg.slogdet(self.covariance)[1]
        return np.asarray(self.log_scale + 0.5 * (volume - least) + inside.sum(axis=-1))


@dataclass(frozen=True, eq=False)
class LinearProblem:
    """Residuals that are linear in the coefficients, with errors of this `covariance`."""

    prior: Knowledge
    columns: Array
    """The slopes, and then the residuals: (observables, coefficients + 1)."""
    covariance: Array
    log_ratio: float = 0.0
    """What the evidence gains where normal errors hold the place of others."""

    @classmethod
    def join(cls, parts: Sequence["LinearProblem"]) -> "LinearProblem":
        """One problem of several with the same prior, whose errors are independent of each other."""
        columns, covariances = [each.columns for each in parts], [each.covariance for each in parts]
        return cls(parts[0].prior, np.vstack(columns), linalg.block_diag(*covariances))

    def take(self, rows: Indices) -> "LinearProblem":
        return LinearProblem(self.prior, self.columns[rows], self.covariance[np.ix_(rows, rows)])

    @cached_property
    def _whitening(self) -> Array:
        """The inverse Cholesky factor, or only its diagonal where the errors are independent."""
        sd = np.sqrt(self.covariance.diagonal())
        if np.count_nonzero(self.covariance) == len(sd):
            return np.asarray(1 / sd)
        factor = linalg.cholesky(self.covariance / np.outer(sd, sd), lower=True, check_finite=False)
        return np.asarray(lapack.dtrtri(factor, lower=True)[0] / sd)

    @cached_property
    def _white(self) -> Array:
        whitening = self._whitening
        return np.asarray(
            whitening[:, None] * self.columns if whitening.ndim == 1 else whitening @ self.columns
        )

    @cached_property
    def information(self) -> tuple[Array, float]:
        """What the data add to the prior, as the arguments of `Knowledge.updated`."""
        whitening = self._whitening
        return self._white.T @ self._white, float(
            np.log(whitening if whitening.ndim == 1 else whitening.diagonal()).sum() + self.log_ratio
        )

    @cached_property
    def posterior(self) -> Knowledge:
        return self.prior.updated(*self.information)

    @property
    def pulls(self) -> Array:
        """What the best fit leaves of each residual, over its error."""
        return np.asarray(
            self.columns @ np.append(-self.posterior.mean, 1) / np.sqrt(self.covariance.diagonal())
        )

    def with_error(self, rows: Indices, root: Array) -> "Spectrum":
        """With one more error on `rows`: root root' times a squared size. A vector is a diagonal root."""
        whitening, white = self._whitening, self._white
        if whitening.ndim == root.ndim == 1:
            rest = np.delete(white, rows, axis=0)
            return Spectrum(self, (root * whitening[rows]) ** 2, white[rows], rest.T @ rest)
        if whitening.ndim == 1:
            basis = np.zeros((len(white), root.shape[1]))
            basis[rows] = whitening[rows, None] * root
        else:
            basis = whitening[:, rows] * root if root.ndim == 1 else whitening[:, rows] @ root
        values, vectors = np.linalg.eigh(basis.T @ basis)
        kept = values > 1e-13 * values[-1]
        directions = basis @ (vectors[:, kept] / np.sqrt(values[kept]))
        along = directions.T @ white
        # The rest is formed outright, since a difference of squares would cancel for precise data.
        rest = white - directions @ along
        return Spectrum(self, values[kept], along, rest.T @ rest)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A regression in the coordinates in which a further error is diagonal too, so that each size costs little."""

    regression: LinearProblem
    variances: Array
    along: Array
    rest: Array

    def log_evidences(self, sizes: Array) -> Array:
        stretch = 1 + sizes[:, None] ** 2 * self.variances
        gram = self.rest + (self.along.T / stretch[:, None, :]) @ self.along
        log_scale = self.regression.information[1] - 0.5 * np.log(stretch).sum(axis=1)
        return self.regression.prior.updated(gram, log_scale).log_integral

    def averaged(self, low: float, high: float, knee: float = np.inf) -> tuple[float, float]:
        """The log evidence and the size's geometric mean, under a prior that is log-uniform up to the `knee`."""
        nodes = np.linspace(np.log(low), np.log(high), 25)
        logs = self.log_evidences(np.exp(nodes))
        for _ in range(3):
            # Many data fix the size far more finely than the grid.
            top = int(logs.argmax())
            around = [max(top - 1, 0), min(top + 1, len(nodes) - 1)]
            if logs[top] - logs[around].min() < 1:
                break
            finer = np.linspace(nodes[around[0]], nodes[around[1]], 12)[1:-1]
            order = np.argsort(np.append(nodes, finer))
            nodes, logs = (
                np.append(nodes, finer)[order],
                np.append(logs, self.log_evidences(np.exp(finer)))[order],
            )
        prior = (1 + np.exp(nodes) / knee) ** -0.5
        heights = np.exp(logs - logs.max()) * prior
        area = np.trapezoid(heights, nodes)
        return float(logs.max() + np.log(area / np.trapezoid(prior, nodes))), float(
            np.exp(np.trapezoid(heights * nodes, nodes) / area)
        )
