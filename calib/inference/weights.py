"""Importance weights that turn draws from one distribution into draws from another, and whether they can be trusted."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import PARETO_LIMIT, log_sum_exp, pareto_smooth, weights_ess


@dataclass(frozen=True, eq=False)
class Weights:
    """Normalised weights, with their tail smoothed."""

    logs: Array
    pareto_k: float
    """The shape of their tail. It is minus infinity where they have none, as after a cut."""

    @classmethod
    def of(cls, log_ratios: Array) -> "Weights":
        """The weights from the logarithm of the wanted density over the sampled one, up to a constant, at each draw."""
        if not np.ptp(log_ratios[np.isfinite(log_ratios)]):
            return cls(log_ratios - log_sum_exp(log_ratios), -np.inf)
        return cls(*pareto_smooth(log_ratios))

    @property
    def values(self) -> Array:
        return np.exp(self.logs)

    @property
    def ess(self) -> float:
        return weights_ess(self.logs)

    def reliable(self, pareto_limit: float = PARETO_LIMIT, fewest: float = 100) -> bool:
        """Whether the tail is light enough (Vehtari et al., JMLR 25(72)), and the effective draws no fewer than `fewest`."""
        return self.pareto_k <= pareto_limit and self.ess >= fewest


def weighted_moments(draws: Array, weights: Array) -> tuple[Array, Array]:
    """The means and variances of standardised draws (draws, parameters), under one row of weights or many."""
    means = weights @ draws
    return means, np.maximum(weights @ draws**2 - means**2, 0)
