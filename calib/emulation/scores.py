"""How well predictions match held-out runs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from calib.core.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions of runs by an emulator that never saw them: arrays of (runs, observables)."""

    mean: Array
    emulator_sd: Array
    noise_sd: Array
    mahalanobis: Array
    """Each run's squared distance from its prediction, per observable."""
    widening: Array | None = None
    """Each run's factor on the emulator's variance that is due to large misses, nearby or in the tails."""

    @property
    def total_sd(self) -> Array:
        return np.asarray(np.hypot(self.emulator_sd, self.noise_sd))

    def select(self, columns: Indices) -> "HeldOut":
        """The predictions of some observables. The joint distances stay those of all."""
        return replace(
            self, **{name: getattr(self, name)[:, columns] for name in ("mean", "emulator_sd", "noise_sd")}
        )


@dataclass(frozen=True)
class Scores:
    nrmse: float
    """The root mean square error over the observable's standard deviation in the training runs."""
    coverage68: float
    coverage95: float
    nlpd: float
    """The mean negative log predictive density, in units of that standard deviation."""


def column_means(values: Array) -> Array:
    """Each column's mean over its cells that are not NaN; NaN, without a warning, where there are none."""
    count = np.sum(~np.isnan(values), axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(count > 0, count, np.nan))


def score_columns(residuals: Array, sd: Array, spread: Array) -> Array:
    """The four scores of each observable, (observables, 4). NaN residuals are not scored."""
    pulls = np.abs(residuals) / sd
    covered = [np.where(np.isnan(pulls), np.nan, pulls <= ndtri(0.5 + level / 2)) for level in (0.68, 0.95)]
    density = 0.5 * pulls**2 + np.log(np.sqrt(2 * np.pi) * sd / spread)
    nrmse = np.sqrt(column_means((residuals / spread) ** 2))
    return np.column_stack([nrmse, *map(column_means, covered), column_means(density)])


def score(residuals: Array, sd: Array, spread: Array) -> Scores:
    return Scores(*column_means(score_columns(residuals, sd, spread)).tolist())
