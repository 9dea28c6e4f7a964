"""What other people's data say: the density of their samples, with their prior divided out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from calib.core.arrays import Array, as_points
from calib.core.parameters import Parameters
from calib.core.posterior import Quantity
from calib.core.priors import Prior
from calib.core.student import StudentT, sobol
from calib.inference.densities.fitted_prior import FittedPrior

_NODES, _DRAWS, _WIDENING = 2**14, 8000, 9.0
"""The nodes of each part of the normalising integral, the draws that are kept of it, and the factor on the samples'
covariance in the part that covers the tails."""


@dataclass(frozen=True, eq=False)
class TheirLikelihood:
    """The `density` of some `samples` over their `priors`, normalised as a density of the same quantities.

    It then equals that of the same measurement under a flat prior, and so does the evidence.
    """

    density: Parameters
    samples: Array
    ess: float
    priors: Mapping[str, Prior] = field(default_factory=dict)

    @cached_property
    def ranges(self) -> Array:
        """The ends of the samples, shaped (2, quantities)."""
        return np.array(
            [own.sampled for own in self.density.priors.values() if isinstance(own, FittedPrior)]
        ).T

    def log_density(self, values: Array) -> Array:
        return (
            self._unnormalised(values) - self._integral[0]
            if self.priors
            else self.density.log_density(values)
        )

    @property
    def draws(self) -> Array:
        """The samples that they would have had under a flat prior."""
        return self._integral[1] if self.priors else self.samples

    @property
    def shown(self) -> Array:
        """As many of `draws` as a figure needs."""
        rows = np.linspace(0, len(self.draws) - 1, min(len(self.draws), _DRAWS))
        return self.draws.take(rows.astype(int), axis=0)

    @property
    def extrapolated(self) -> float:
        """The share of it that lies beyond the samples."""
        return float(((self.draws < self.ranges[0]) | (self.draws > self.ranges[1])).any(axis=1).mean())

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        return self.draws.mean(axis=0), np.atleast_2d(np.cov(self.draws.T))

    @cached_property
    def _factors(self) -> dict[str, FittedPrior]:
        """For each quantity with a prior, its own density over that prior.

        This is fitted itself: in a ratio of two densities, the least error in the tails would outgrow the peak. Heavy
        tails would do the same along a ridge between two such quantities.
        """
        columns, several = as_points(self.samples, self.density.names), len(self.priors) > 1
        return {
            name: FittedPrior.fit(columns[name], self.ess, Quantity("", "", *prior.bounds), prior, several)
            for name, prior in self.priors.items()
        }

    @cached_property
    def _margins(self) -> Parameters:
        return Parameters(self.density.priors | self._factors)

    def _unnormalised(self, values: Array) -> Array:
        logs = self.density.log_density(values)
        inside = np.isfinite(logs)
        for name, factor in self._factors.items():
            given = values[inside, self.density.names.index(name)]
            logs[inside] += factor.log_density(given) - self.density.priors[name].log_density(given)
        return logs

    @cached_property
    def _integral(self) -> tuple[float, Array]:
        """The logarithm of the norm, and draws, by importance sampling from three densities."""
        rng, size = np.random.default_rng(0), len(self.density.names)
        centre, spread = self.samples.mean(axis=0), _WIDENING * np.atleast_2d(np.cov(self.samples.T))
        spread += 1e-9 * np.diag(np.diag(spread))
        wide = centre + special.ndtri(sobol(_NODES, size, rng)) @ np.linalg.cholesky(spread).T
        nodes = np.vstack(
            [wide, *(own.from_unit(sobol(_NODES, size, rng)) for own in (self.density, self._margins))]
        )
        proposals = (
            StudentT.normal(centre, spread).log_density(nodes),
            self.density.log_density(nodes) + np.log(self.density.allowed_share),
            self._margins.log_density(nodes),
        )
        logs = self._unnormalised(nodes) - np.logaddexp.reduce(proposals)
        chosen = np.searchsorted(np.cumsum(special.softmax(logs)), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        return float(special.logsumexp(logs) - np.log(_NODES)), rng.permutation(nodes[chosen])
