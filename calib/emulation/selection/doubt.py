"""The doubt about structure that only the cheap runs show.

Cross-validation tests a link at the expensive runs alone. Between them the cheap simulator may have a bump that the real
one lacks, or shares. Such a place shows as a difference from the emulator without cheap runs that is far beyond that
emulator's error. No run says which of the two is right, so the square of the difference joins the variance.
"""

import numpy as np

from calib.core.arrays import Array
from calib.emulation.gp.processes import Evaluation

_SURPRISE = 3.0
"""The difference, in standard deviations, of which half the square counts. The rest fades in smoothly."""


def doubt(difference: Array, variance: Array) -> tuple[Array, Array, Array]:
    """The variance to add, and its derivatives by the difference and by the variance that this should have."""
    variance = np.maximum(variance, 1e-300)
    odds = np.minimum(difference**2 / variance / _SURPRISE**2, 1e30) ** 4
    share = odds / (1 + odds)
    rise = 4 * share / (1 + odds)
    return share * difference**2, 2 * difference * (share + rise), -rise * difference**2 / variance


def doubted(linked: Evaluation, plain: Evaluation) -> Evaluation:
    """The `linked` evaluation with that variance."""
    (mean, variance, back), (plain_mean, plain_variance, plain_back) = linked, plain
    added, by_difference, by_expected = doubt(mean - plain_mean, variance + plain_variance)

    def both_back(by_mean: Array, by_variance: Array) -> Array:
        moved, widened = by_variance * by_difference, by_variance * by_expected
        return back(by_mean + moved, by_variance + widened) + plain_back(-moved, widened)

    return mean, variance + added, both_back
