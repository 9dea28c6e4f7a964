"""Co-kriging: each observable is a multiple of a cheaper simulator's, plus a difference that is emulated as usual.

The cheap runs have an emulator of their own, which never sees the expensive ones, so they may lie anywhere.
"""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.design import is_constant
from calib.emulation.gp.processes import Evaluation
from calib.emulation.screening import Smoother
from calib.emulation.table import TrainingSet

_ROUNDS, _MOST_RUNS = 3, 300
_KNEE = 0.1
"""Where a link's logarithm turns straight, as a share of the smallest cheap prediction at a run."""


@dataclass(frozen=True, eq=False)
class Link:
    """The map from the cheap emulator's prediction to its part in a member's transformed observables."""

    slope: Array
    knee: Array
    """Each observable's knee. If it is positive the logarithm is taken, which goes on straight below it, so
    that any value has one."""

    def regressor(self, mean: Array) -> tuple[Array, Array, Array]:
        """The transformed prediction, and its first two derivatives."""
        logged = self.knee > 0
        above = np.where(logged, np.maximum(mean, self.knee), 1.0)
        value = np.where(logged, np.log(above) + mean / above - 1, mean)
        return value, 1 / above, np.where(logged & (mean > self.knee), -(above**-2.0), 0)

    def carry(self, cheap: Evaluation) -> Evaluation:
        cheap_mean, cheap_variance, cheap_back = cheap
        value, first, second = (self.slope * part for part in self.regressor(cheap_mean))

        def back(by_mean: Array, by_variance: Array) -> Array:
            return cheap_back(
                first * (by_mean + 2 * by_variance * second * cheap_variance), by_variance * first**2
            )

        return value, first**2 * cheap_variance, back

    def select(self, columns: Indices) -> "Link":
        return Link(self.slope[columns], self.knee[columns])


def fit_link(standard: TrainingSet, scale: Array, logged: Mask, cheap: Array) -> Link:
    """Each observable's slope on the `cheap` predictions at the runs, by generalised least squares.

    What counts is how smooth the difference becomes, and not how small: a large bias is harmless if it is simple.
    """
    lowest = cheap.min(axis=0)
    link = Link(np.zeros(len(scale)), np.where(logged & (lowest > 0), _KNEE * lowest, 0))
    regressor = link.regressor(cheap)[0]
    if not (usable := (scale > 0) & ~is_constant(regressor)).any():
        return link
    size = regressor[:, usable].std(axis=0)
    x, y = (regressor - regressor.mean(axis=0))[:, usable] / size, standard.outputs[:, usable]
    slopes, rows = np.mean(x * y, axis=0), np.random.default_rng(0).permutation(len(x))[:_MOST_RUNS]
    x, y, absent = x[rows], y[rows], standard.absent[rows][:, usable]
    for _ in range(_ROUNDS):
        smoother = Smoother.fit(standard.unit[rows], np.where(absent, 0, y - slopes * x))
        slopes, variances = np.transpose(
            [smoother.slope(*columns) for columns in zip(x.T, y.T, absent.T, strict=True)]
        )
    # A slope within its error would only add the cheap simulator's structure to the difference.
    slopes *= np.maximum(0, 1 - variances / np.maximum(slopes**2, 1e-300))
    full = np.zeros(len(scale))
    full[usable] = slopes * scale[usable] / size
    return replace(link, slope=full)
