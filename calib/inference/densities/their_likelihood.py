"""What other people's data say: the density of their samples, with their prior divided out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from calib.core.arrays import Array
from calib.core.parameters import Parameters
from calib.core.priors import Prior
from calib.core.student import StudentT, sobol
from calib.inference.densities.fitted_prior import FittedPrior

_NODES, _DRAWS, _WIDENING = 2**14, 8000, 9.0
"""The nodes of each half of the normalising integral, the draws that are kept of it, and the factor on the samples'
covariance in the half that covers the tails."""


@dataclass(frozen=True, eq=False)
class TheirLikelihood:
    """The `density` of some `samples` over their `priors`, normalised as a density of the same quantities.

    It then equals that of the same measurement under a flat prior, and so does the evidence.
    """

    density: Parameters
    samples: Array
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
        return self.draws[np.linspace(0, len(self.draws) - 1, min(len(self.draws), _DRAWS)).astype(int)]

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        return self.draws.mean(axis=0), np.atleast_2d(np.cov(self.draws.T))

    def _unnormalised(self, values: Array) -> Array:
        logs = self.density.log_density(values)
        inside = np.isfinite(logs)
        for name, prior in self.priors.items():
            column, own = self.density.names.index(name), self.density.priors[name]
            given = values[inside, column]
            nearest = given.clip(*self.ranges[:, column])
            # Beyond the samples both densities vanish. Their ratio may fall there, but nothing shows that it rises.
            ratios = [own.log_density(x) - np.maximum(prior.log_density(x), -1e300) for x in (given, nearest)]
            logs[inside] += np.minimum(*ratios) - own.log_density(given)
        return logs

    @cached_property
    def _integral(self) -> tuple[float, Array]:
        """The logarithm of the norm, and draws. A limit has no finite norm, so it ends one span beyond the samples."""
        rng, size = np.random.default_rng(0), len(self.density.names)
        centre, spread = self.samples.mean(axis=0), _WIDENING * np.atleast_2d(np.cov(self.samples.T))
        spread += 1e-9 * np.diag(np.diag(spread))
        wide = centre + special.ndtri(sobol(_NODES, size, rng)) @ np.linalg.cholesky(spread).T
        near = self.density.from_unit(sobol(_NODES, size, rng))
        nodes, (low, high) = np.vstack([wide, near]), self.ranges
        nodes = nodes[((nodes > 2 * low - high) & (nodes < 2 * high - low)).all(axis=1)]
        proposal = np.logaddexp(
            StudentT.normal(centre, spread).log_density(nodes),
            self.density.log_density(nodes) + np.log(self.density.allowed_share),
        )
        logs = self._unnormalised(nodes) - proposal
        chosen = np.searchsorted(np.cumsum(special.softmax(logs)), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        return float(special.logsumexp(logs) - np.log(_NODES)), rng.permutation(nodes[chosen])
