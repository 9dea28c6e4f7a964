"""A mixture carried to its end: summaries by quadrature, and draws to store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from calib.core.arrays import Array, as_points, positions
from calib.core.errors import InputError, listing
from calib.core.marginals import Marginal
from calib.core.prediction import ForwardModel, draw_normal
from calib.core.student import StudentT, sobol
from calib.inference.mixture.model import Mixture
from calib.inference.mixture.posterior import REALISATIONS, MixturePosterior, mix
from calib.inference.mixture.propagation import Propagated, defined, propagate

LEVELS = (0.5, 0.8, 0.95, 0.99)
_NODES = 65536


@dataclass(frozen=True, eq=False)
class MixtureResult:
    posterior: MixturePosterior
    model: ForwardModel | None
    marginals: Mapping[str, Marginal]
    """The marginals of a new prediction and of what the model derives from it."""
    errors: Mapping[str, float]
    """The Monte Carlo error of each mixed quantity's 95% ends, whichever is larger."""
    summary: StudentT
    """The t with the posterior predictive's mean and covariance; the predictive itself if that is exact."""
    held: Mapping[float, float]
    """For each level, the share of the posterior predictive within the summary's ellipsoid."""
    derived: Propagated | None

    @property
    def mixture(self) -> Mixture:
        return self.posterior.mixture

    @property
    def elliptical(self) -> bool:
        """Whether the summary t can stand for the mixture."""
        return _describes(self.held)

    def joint(self, names: Sequence[str]) -> StudentT:
        """The joint distribution of some mixed quantities, as the summary t, or of some derived ones, as a normal."""
        if self.derived and set(names) <= set(self.derived.names):
            columns = positions(names, self.derived.names)
            return StudentT.normal(
                self.derived.mean[columns], self.derived.covariance[np.ix_(columns, columns)]
            )
        return self.summary.marginal(positions(names, self.mixture.names, "mixed quantity").tolist())

    def draw(self, count: int, rng: np.random.Generator, population: bool = False) -> dict[str, Array]:
        """Joint draws of every quantity, where the model has an answer; on request, of mu and Sigma too."""
        blocks: list[dict[str, Array]] = []
        while (missing := count - sum(len(block[self.mixture.names[0]]) for block in blocks)) > 0:
            blocks.append(self._draw_once(min(missing + 100, 100_000), rng, population))
        return {name: np.concatenate([block[name] for block in blocks])[:count] for name in blocks[0]}

    def _draw_once(self, count: int, rng: np.random.Generator, population: bool) -> dict[str, Array]:
        mu, sigma = self.posterior.draw_population(count, rng)
        points, kept = as_points(mu + draw_normal(sigma, rng), self.mixture.names), np.ones(count, dtype=bool)
        if self.model is not None:
            kept = defined(self.model.predict(points))
            points = {name: values[kept] for name, values in points.items()}
            points |= as_points(self.model.predict(points).draw(rng), self.model.observables)
        return points | (_population_columns(self.mixture.names, mu[kept], sigma[kept]) if population else {})


def _describes(held: Mapping[float, float]) -> bool:
    return max(abs(share - level) for level, share in held.items()) <= 0.01


def _population_columns(names: Sequence[str], mu: Array, sigma: Array) -> dict[str, Array]:
    sd = np.sqrt(np.einsum("pii->pi", sigma))
    columns = as_points(mu, [f"mu_{name}" for name in names]) | as_points(
        sd, [f"sd_{name}" for name in names]
    )
    for i, j in combinations(range(len(names)), 2):
        columns[f"corr_{names[i]}_{names[j]}"] = sigma[:, i, j] / (sd[:, i] * sd[:, j])
    return columns


def solve(
    mixture: Mixture,
    rng: np.random.Generator,
    model: ForwardModel | None = None,
    realisations: int = REALISATIONS,
) -> MixtureResult:
    if model is not None and (clash := set(model.observables) & set(mixture.names)):
        raise InputError(f"the model derives {listing(sorted(clash))}, which the mixture already has")
    posterior = mix(mixture, rng, realisations)
    mean, covariance = posterior.moments
    nodes = posterior.nodes(_NODES, rng)
    summary = posterior.stack[0].predictive if posterior.exact else StudentT.fit(nodes, (mean, covariance))
    squared = summary.squared_radius(nodes)
    held = {level: float(np.mean(squared <= summary.radius(level) ** 2)) for level in LEVELS}

    marginals = {name: posterior.marginal(name) for name in mixture.names}
    errors = {name: posterior.quantile_error(name, marginals[name].central95) for name in mixture.names}
    if _describes(held):
        # The published recipe averages the model over the t. A lumpy mixture keeps its own nodes.
        nodes = summary.from_unit(sobol(_NODES, len(mean) + 1, rng))
    derived = None if model is None else propagate(model, mixture.names, nodes, rng)
    marginals |= derived.marginals if derived else {}
    return MixtureResult(posterior, model, marginals, errors, summary, held, derived)
