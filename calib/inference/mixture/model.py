"""The mixture model: a prior for the population of models, and one observation from each constraint."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError, listing
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.constraints import Constraint, walk, without

_BLOCK_DRAWS = 200_000


@dataclass(frozen=True, eq=False)
class Mixture:
    """Models' predictions, taken as draws from one normal population.

    Args:
        names: The quantities, in the order of every vector and matrix.
        prior: Of the population's mean and covariance.
        constraints: One observation each.
        hierarchical: Whether a realisation of the constraints is weighted by its evidence. Otherwise all
            count equally.
    """

    names: tuple[str, ...]
    prior: NormalInverseWishart
    constraints: tuple[Constraint, ...]
    hierarchical: bool = False

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise InputError(f"the names {listing(self.names)} are not all different")
        sizes = {"the prior": self.prior.size} | {
            repr(constraint.name): len(constraint.mean) for constraint in self.constraints
        }
        for what, size in sizes.items():
            if size != len(self.names):
                raise InputError(f"{what} has {size} quantities, but the mixture has {listing(self.names)}")
        counts = Counter(constraint.name for constraint in walk(self.constraints))
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f"more than one constraint is called {listing(map(repr, repeated))}",
                remedy="Give each its own name. A model that is listed twice counts twice.",
            )
        if self.prior.df + self.weights.sum() <= 2:
            raise InputError(
                "the prior and the constraints are too weak to give a finite standard deviation",
                remedy=f"Raise nu or add constraints: nu plus the weights must exceed {len(self.names) + 1}.",
            )

    @cached_property
    def weights(self) -> Array:
        return np.array([constraint.weight for constraint in self.constraints], dtype=float)

    @cached_property
    def uncertain(self) -> tuple[Constraint, ...]:
        """The constraints that are more than one point. Without any, the posterior is in closed form."""
        return tuple(constraint for constraint in self.constraints if constraint.covariance.any())

    @cached_property
    def after_points(self) -> NormalInverseWishart:
        """The prior, updated with the constraints that are one point."""
        exact = [constraint for constraint in self.constraints if not constraint.covariance.any()]
        return self.prior.update([point.mean for point in exact], [point.weight for point in exact])

    @cached_property
    def at_means(self) -> NormalInverseWishart:
        """The posterior if every constraint were a point at its mean."""
        return self.prior.update([constraint.mean for constraint in self.constraints], self.weights)

    def without(self, *names: str) -> "Mixture":
        """Leave out constraints, or members of groups.

        Args:
            names: Their names.

        Returns:
            The mixture of the rest.
        """
        return replace(self, constraints=without(self.constraints, names))

    def covariance_parts(self) -> tuple[Array, Array]:
        """Split the predictive covariance under equal weighting.

        Returns:
            The mean covariance of a realisation's t, and the covariance of its centre.
        """
        centred = self.at_means
        psi, of_centre = centred.psi, np.zeros_like(centred.psi)
        for constraint in self.uncertain:
            share = constraint.weight / centred.kappa
            psi = psi + constraint.weight * (1 - share) * constraint.covariance
            of_centre = of_centre + share**2 * constraint.covariance
        return psi * (centred.kappa + 1) / (centred.kappa * (centred.df - 2)), of_centre

    def realise(self, count: int, rng: np.random.Generator) -> NormalInverseWishart:
        """Update the prior with one independent draw from every constraint, many times over.

        Args:
            count: How many realisations.
            rng: The source of randomness.

        Returns:
            A stack of posteriors, one for each realisation.
        """
        stack = self.after_points.repeated(count)
        for constraint in self.uncertain:
            stack = stack.add(constraint.draw(count, rng), constraint.weight)
        return stack

    def realise_posterior(self, count: int, rng: np.random.Generator) -> tuple[NormalInverseWishart, float]:
        """As `realise`, but weighted by the evidence if the mixture is hierarchical.

        Args:
            count: How many realisations.
            rng: The source of randomness.

        Returns:
            A stack whose equal mixture is the posterior, and the fewest effective realisations on the way.
        """
        return (
            _weigh_by_evidence(self, count, rng) if self.hierarchical else (self.realise(count, rng), count)
        )

    def stream(self, count: int, rng: np.random.Generator, each: int = 100) -> Iterator[Array]:
        """Draw from the posterior predictive in blocks, so that any number fits in memory.

        Args:
            count: How many draws in all.
            rng: The source of randomness.
            each: How many draws in a row share one realisation.

        Yields:
            Blocks shaped (draws, names).
        """
        rows, size = max(_BLOCK_DRAWS // each, 2000), len(self.names)
        while count > 0:
            stack = self.realise_posterior(rows, rng)[0]
            root = np.linalg.cholesky(stack.predictive_scale * (stack.df / 2))
            step = max(_BLOCK_DRAWS // (4 * each), 1)
            for start in range(0, min(rows, -(-count // each)), step):
                part = slice(start, start + step)
                draws = root[part] @ rng.standard_normal((len(root[part]), size, each))
                draws /= np.sqrt(rng.standard_gamma(stack.df / 2, (len(draws), 1, each)))
                draws += stack.mean[part, :, None]
                # Each quantity stays contiguous, which makes the caller's sums and histograms fast.
                block = draws.transpose(1, 0, 2).reshape(size, -1).T[:count]
                count -= len(block)
                yield block

    def error_of_streamed_mean(self, count: int, each: int = 100) -> Array:
        """The Monte Carlo error of the mean of `stream`, under equal weighting.

        Args:
            count, each: As given to `stream`.

        Returns:
            The standard error for each name.
        """
        within, between = self.covariance_parts()
        return np.sqrt((np.diag(within) + each * np.diag(between)) / count)


def _weigh_by_evidence(
    mixture: Mixture, count: int, rng: np.random.Generator, sweeps: int = 2
) -> tuple[NormalInverseWishart, float]:
    """A stack weighted by its evidence.

    It is resampled after each constraint, since one weight for them all collapses when errors are wide.
    """
    precision = np.linalg.inv(mixture.at_means.psi)
    narrowest_first = sorted(
        mixture.uncertain, key=lambda constraint: np.trace(precision @ constraint.covariance)
    )
    stack, fewest = mixture.after_points.repeated(count), float(count)
    points = np.empty((len(narrowest_first), count, len(mixture.names)))
    for index, constraint in enumerate(narrowest_first):
        points[index] = constraint.draw(count, rng)
        before, stack = stack.log_evidence, stack.add(points[index], constraint.weight)
        gain = stack.log_evidence - before
        weights = np.exp(gain - gain.max())
        fewest = min(fewest, weights.sum() ** 2 / (weights @ weights))
        total = np.cumsum(weights)
        chosen = rng.permutation(
            np.searchsorted(total, (np.arange(count) + rng.random()) / count * total[-1])
        )
        stack, points = stack[chosen], points[:, chosen]

    # Metropolis steps that propose from each constraint's own distribution tell the copies apart again.
    evidence = stack.log_evidence
    for _ in range(sweeps):
        for index, constraint in enumerate(narrowest_first):
            rest, proposed = stack.add(points[index], -constraint.weight), constraint.draw(count, rng)
            new_evidence = rest.add(proposed, constraint.weight).log_evidence
            accepted = new_evidence - evidence > -rng.exponential(size=count)
            points[index, accepted], evidence[accepted] = proposed[accepted], new_evidence[accepted]
            stack = rest.add(points[index], constraint.weight)
    return stack, fewest
