"""The evidence from importance weights or from posterior draws, and Bayes factors."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from calib.core.arrays import Array
from calib.core.posterior import Evidence
from calib.inference.diagnostics import bulk_ess, log_sum_exp, weights_ess


class BayesFactor(NamedTuple):
    log: float
    """The natural logarithm; positive favours the first model."""
    error: float

    @property
    def verdict(self) -> str:
        """Its strength on the scale of Kass and Raftery (JASA 90, 773), with two errors taken off."""
        sure = abs(self.log) - 2 * self.error
        scale = ((5, "very strong"), (3, "strong"), (1, "positive"))
        return next((words for least, words in scale if sure >= least), "inconclusive")


def bayes_factor(first: Evidence, second: Evidence) -> BayesFactor:
    """The odds for one model over another. Both must be fits to the same data.

    Args:
        first, second: The `evidence` of each one's posterior.

    Returns:
        The natural logarithm of the odds for the first, with its error and its strength in words.
    """
    return BayesFactor(first.log - second.log, math.hypot(first.error, second.error))


def from_weights(log_weights: Array) -> Evidence:
    """The evidence, as the mean of independent importance weights."""
    variance = max(1 / weights_ess(log_weights) - 1 / len(log_weights), 0)
    return Evidence(log_sum_exp(log_weights) - math.log(len(log_weights)), math.sqrt(variance))


def bridge(at_posterior: Array, at_proposal: Array) -> Evidence:
    """Meng and Wong's optimal bridge, from log(posterior / proposal) at draws from each.

    `at_posterior` is shaped (chains, draws), and must not have been used to fit the proposal.
    """
    effective = float(np.fmin(bulk_ess(at_posterior), at_posterior.size))
    odds = math.log(effective / len(at_proposal))

    def terms(log_evidence: float) -> tuple[Array, Array]:
        shift = odds - log_evidence
        return special.expit(-at_posterior - shift), special.expit(at_proposal + shift)

    def imbalance(log_evidence: float) -> float:
        posterior, proposal = terms(log_evidence)
        return float(effective * posterior.mean() - proposal.sum())

    highest = max(at_posterior.max(), at_proposal.max())
    log_evidence = optimize.brentq(imbalance, at_posterior.min() - 50, highest + 50)
    posterior, proposal = terms(log_evidence)
    variance = posterior.var() / posterior.mean() ** 2 / effective
    variance += proposal.var() / proposal.mean() ** 2 / len(proposal)
    return Evidence(log_evidence, math.sqrt(variance))
