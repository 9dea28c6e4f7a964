"""Equally weighted draws from a posterior, with what is known of their quality."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from calib.core.arrays import Array, as_points, frozen, positions
from calib.core.marginals import Marginal, density, summarise

if TYPE_CHECKING:
    from pandas import DataFrame


class Evidence(NamedTuple):
    log: float
    error: float


@dataclass(frozen=True)
class Diagnostics:
    """What is known of the draws' quality. `ess` and `r_hat` are by parameter name."""

    sampler: str
    converged: bool
    message: str
    """What was done; if not converged, why not and what to do."""
    ess: Mapping[str, float]
    r_hat: Mapping[str, float]
    markov: bool = True
    """Whether the draws of a chain are in the order of its steps, so that a trace means something."""
    evaluations: int = 0
    failed_checks: Mapping[str, str] = field(default_factory=dict)
    """The message of each check that the study failed, so that a posterior that travels alone still says so."""
    measurements: tuple[str, ...] = field(default=(), repr=False)
    """The measurements that a study's posterior rests on, so that another that builds on it does not fit them
    again."""


@dataclass(frozen=True)
class Quantity:
    """The `label` and `unit` of a parameter or derived quantity, and the `low` and `high` end of its density."""

    label: str = ""
    unit: str = ""
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True, eq=False)
class Posterior:
    """Equally weighted draws. `posterior["K0"]` gives one column, and `marginal("K0")` its summary.

    Args:
        names: The parameters, then any derived quantities.
        chains: Shaped (chains, draws, names), after warm-up. Chains are independent of each other.
        diagnostics: The sampler's own account.
        log_likelihood: Shaped (chains, draws).
        evidence: Its natural logarithm and error.
        quantities: The label, unit and bounds of each name.
        log_prior: Shaped (chains, draws).
        sampled: The names that are parameters, if known. The others are derived from them.
    """

    names: tuple[str, ...]
    chains: Array
    diagnostics: Diagnostics
    log_likelihood: Array | None = None
    evidence: Evidence | None = None
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    log_prior: Array | None = None
    sampled: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "chains", frozen(self.chains))

    @property
    def draws(self) -> Array:
        """The draws with the chains joined, (draws, names)."""
        return self.chains.reshape(-1, len(self.names))

    @property
    def points(self) -> dict[str, Array]:
        return as_points(self.draws, self.names)

    def to_dataframe(self) -> "DataFrame":
        """The draws as a pandas table.

        Returns:
            A row for each draw, and a column for each name.
        """
        from pandas import DataFrame

        return DataFrame(self.points)

    def __getitem__(self, name: str) -> Array:
        return self.draws[:, int(positions([name], self.names, "parameter")[0])]

    def quantity(self, name: str) -> Quantity:
        """Describe one quantity.

        Args:
            name: A parameter or derived quantity.

        Returns:
            Its label, unit and bounds. The label is the name, unless one was given.
        """
        described = self.quantities.get(name, Quantity())
        return replace(described, label=described.label or name)

    def marginal(self, name: str) -> Marginal:
        """Summarise one quantity's draws.

        Args:
            name: A parameter or derived quantity.

        Returns:
            Its mean, sd, median, mode and intervals, and the same for each separate mode.
        """
        quantity = self.quantity(name)
        return summarise(self[name], quantity.low, quantity.high, self.diagnostics.ess.get(name, np.nan))

    def density(self, name: str) -> tuple[Array, Array]:
        """Estimate one quantity's marginal density.

        Args:
            name: A parameter or derived quantity.

        Returns:
            A grid, and the density on it.
        """
        quantity = self.quantity(name)
        return density(self[name], quantity.low, quantity.high, self.diagnostics.ess.get(name, np.nan))

    def subsample(self, count: int, rng: np.random.Generator) -> Array:
        """Choose draws at random, none of them twice.

        Args:
            count: The most to choose.
            rng: The source of randomness.

        Returns:
            The draws, shaped (draws, names).
        """
        draws = self.draws
        return draws[rng.choice(len(draws), min(count, len(draws)), replace=False)]
