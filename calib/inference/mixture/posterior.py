"""The posterior of a mixture: moments and quantiles that need no draws of the t distributions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, positions
from calib.core.errors import InputError
from calib.core.marginals import Marginal
from calib.core.scalar_mixture import ScalarMixture
from calib.core.student import sobol, standard_from_unit
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.model import Mixture

REALISATIONS = 65536
_BATCHES = 16


@dataclass(frozen=True, eq=False)
class MixturePosterior:
    mixture: Mixture
    stack: NormalInverseWishart
    """Equally weighted components, in `batches` independent runs of equal length."""
    batches: int
    fewest_effective: float
    """The smallest effective number of realisations in any batch."""

    @property
    def exact(self) -> bool:
        return not self.mixture.uncertain

    @property
    def resolved(self) -> bool:
        """Whether weighting by the evidence left enough realisations to estimate the error."""
        return not self.mixture.hierarchical or self.fewest_effective >= 10

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and covariance of a new prediction; in closed form unless hierarchical."""
        if self.exact or not self.mixture.hierarchical:
            within, between = self.mixture.covariance_parts()
            return self.mixture.at_means.mean, within + between
        within = self.stack.predictive_scale.mean(axis=0) / (1 - 2 / self.stack.df)
        return self.stack.mean.mean(axis=0), within + np.cov(self.stack.mean.T, bias=True)

    def _components(self, name: str) -> tuple[Array, Array]:
        column = int(positions([name], self.mixture.names, "quantity")[0])
        return self.stack.mean[:, column], np.sqrt(self.stack.predictive_scale[:, column, column])

    def predictive(self, name: str) -> ScalarMixture:
        """The marginal distribution of the next model's prediction."""
        return self._equal_mixture(*self._components(name)).merged()

    def population_mean(self, name: str) -> ScalarMixture:
        """The marginal distribution of mu."""
        centres, scales = self._components(name)
        return self._equal_mixture(centres, scales / np.sqrt(self.stack.kappa + 1)).merged()

    def _equal_mixture(self, centres: Array, scales: Array) -> ScalarMixture:
        return ScalarMixture(
            np.full(centres.shape[-1], 1 / centres.shape[-1]), centres, scales, self.stack.df
        )

    def marginal(self, name: str) -> Marginal:
        mean, covariance = self.moments
        summary, column = self.predictive(name).summarise(), self.mixture.names.index(name)
        return replace(summary, mean=float(mean[column]), sd=float(np.sqrt(covariance[column, column])))

    def quantile_error(self, name: str, quantiles: Sequence[float]) -> float:
        """The largest Monte Carlo error among these predictive quantiles, from the scatter of the batches."""
        if self.exact:
            return 0.0
        batches = self._equal_mixture(
            *(numbers.reshape(self.batches, -1) for numbers in self._components(name))
        )
        errors = [batches.cdf(value).std(ddof=1) / batches.density(value).mean() for value in quantiles]
        return float(max(errors) / np.sqrt(self.batches))

    def draw_population(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws of mu (count, names) and Sigma (count, names, names)."""
        return self.stack[rng.integers(len(self.stack.mean), size=count)].draw(rng)

    def nodes(self, count: int, rng: np.random.Generator) -> Array:
        """Equally weighted quasi-random nodes for integrals over a new prediction."""
        unit = sobol(count, len(self.mixture.names) + 2, rng)
        by_width = np.argsort(self.stack.log_evidence)
        chosen = self.stack[by_width[(unit[:, -1] * len(by_width)).astype(int)]]
        root = np.linalg.cholesky(chosen.predictive_scale)
        return np.asarray(
            chosen.mean + np.einsum("pij,pj->pi", root, standard_from_unit(unit[:, :-1], chosen.df))
        )


def mix(mixture: Mixture, rng: np.random.Generator, realisations: int = REALISATIONS) -> MixturePosterior:
    """Find the posterior of a mixture.

    Args:
        mixture: The prior and the constraints.
        rng: The source of randomness.
        realisations: How many draws of the constraints. None are needed if they are all points.

    Returns:
        The posterior, which gives moments, marginals and draws.
    """
    if not mixture.uncertain:
        return MixturePosterior(mixture, mixture.after_points.repeated(1), 1, np.inf)
    if realisations < 2 * _BATCHES:
        raise InputError(f"realisations must be at least {2 * _BATCHES}, not {realisations}")
    stacks, effective = zip(
        *(mixture.realise_posterior(-(-realisations // _BATCHES), rng) for _ in range(_BATCHES)), strict=True
    )
    means, psis = (
        np.concatenate([stack.mean for stack in stacks]),
        np.concatenate([stack.psi for stack in stacks]),
    )
    return MixturePosterior(mixture, replace(stacks[0], mean=means, psi=psis), _BATCHES, min(effective))
