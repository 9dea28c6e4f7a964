"""A weighted mean of members with a calibrated covariance, and how it is made from cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.design import is_constant
from calib.emulation.gp.processes import Evaluation, Processes
from calib.emulation.scores import HeldOut, Scores, column_means, score
from calib.emulation.selection.local_scale import fit_local_scale, rescaled
from calib.emulation.selection.member_fit import Fitted
from calib.emulation.selection.members import Candidate, Member
from calib.emulation.selection.plugin import PluginCandidate, PluginMember
from calib.emulation.table import ScreenedRuns
from calib.emulation.uncertainty import (
    Pair,
    Pulls,
    StatedNoise,
    for_joint_regions,
    mahalanobis,
    steadied_noise,
    tail_factor,
    variance_gains,
)

_MOST_MEMBERS = 3
_SMALLEST_WEIGHT = 0.1
_PRIOR_RUNS = 25.0
"""How many runs' worth of evidence ties an observable's weights to the common ones."""


@dataclass(frozen=True, eq=False)
class Blend:
    members: tuple[Member | PluginMember, ...]
    weights: Array
    """Each member's weight, (members, observables)."""
    gains: Array
    """(2, observables): the factors on the members' variance and on the run noise."""
    correlation: Array
    noise_correlation: Array
    held_out: HeldOut | None
    """The cross-validated predictions. None for a refit or a runner-up, which are cross-validated only on
    demand."""
    scale: Processes | None = None
    """A process that sets a factor on the variance that varies over the box."""
    plain: "Blend | None" = None
    """An emulator without the cheap runs, for the `Doubt` about them."""

    @property
    def linked(self) -> bool:
        """Whether it builds on the cheap runs."""
        return any(isinstance(member, Member) and member.link for member in self.members)

    def evaluate(self, unit: Array, gradients: bool, cheap: Evaluation | None = None) -> Evaluation:
        parts = [
            (w, *member.evaluate(unit, gradients, cheap))
            for w, member in zip(self.weights, self.members, strict=True)
        ]

        def back(by_mean: Array, by_variance: Array) -> Array:
            return np.asarray(
                sum(part(w * by_mean, w * self.gains[0] * by_variance) for w, _, _, part in parts)
            )

        # As differences from the first member, so that a constant stays exact.
        mean = parts[0][1] + sum(w * (part - parts[0][1]) for w, part, _, _ in parts[1:])
        evaluation = mean, self.gains[0] * sum(w * part for w, _, part, _ in parts), back
        return evaluation if self.scale is None else rescaled(evaluation, self.scale, unit, gradients)

    def alone(self, member: Member | PluginMember, gains: Array) -> "Blend":
        """One member with its own gains, and these correlations."""
        return Blend(
            (member,), np.ones_like(gains[:1]), gains, self.correlation, self.noise_correlation, None
        )

    def fitted_noise(self, mean: Array) -> Array:
        return np.asarray(
            sum(w * member.noise(mean) for w, member in zip(self.weights, self.members, strict=True))
        )

    def select(self, columns: Indices) -> "Blend":
        square = np.ix_(columns, columns)
        return Blend(
            tuple(member.select(columns) for member in self.members),
            self.weights[:, columns],
            self.gains[:, columns],
            self.correlation[square],
            self.noise_correlation[square],
            None if self.held_out is None else self.held_out.select(columns),
            self.scale,
            None if self.plain is None else self.plain.select(columns),
        )


@dataclass(frozen=True, eq=False)
class Rival:
    """A candidate that could stand alone, with the gains that cross-validation found. It is fitted when it is needed."""

    candidate: Candidate
    gains: Array

    def select(self, columns: Indices) -> "Rival":
        return Rival(self.candidate.select(columns), self.gains[:, columns])


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate's predictions of each fold, when fitted without it."""

    candidate: Candidate | PluginCandidate
    loss: float
    mean: Array
    variance: Array
    noise: Array
    fold_shapes: tuple[Pair | None, ...]
    fold_members: tuple[Member | PluginMember, ...]
    has_shapes: bool
    """Whether it has a view of the correlations between observables."""

    def select(self, columns: Indices) -> "Trial":
        """The predictions and fits of some observables. The loss stays that of all."""
        mean, variance, noise = (each[:, columns] for each in (self.mean, self.variance, self.noise))
        members = tuple(member.select(columns) for member in self.fold_members)
        return replace(self, mean=mean, variance=variance, noise=noise, fold_members=members)


def by_loss(trial: Trial) -> float:
    return trial.loss


@dataclass(frozen=True, eq=False)
class _Calibrated:
    """What some runs make of the trials, and the predictions of every run that follow."""

    weights: Array
    gains: Array
    scale: Processes | None
    mean: Array
    variances: Pair
    widening: Array


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The training runs as judges of the trials."""

    table: ScreenedRuns
    folds: Indices
    unit: Array
    """The runs' points in the unit cube."""

    @cached_property
    def varied(self) -> Mask:
        return ~is_constant(self.table.values)

    @cached_property
    def values(self) -> Array:
        return np.where(self.table.used[:, None] & self.varied, self.table.values, np.nan)

    @cached_property
    def spread(self) -> Array:
        return np.where(self.varied, np.nanstd(self.table.values, axis=0), 1.0)

    @cached_property
    def _trust(self) -> Array:
        """Each cell's weight as a judge: a run with a large error says little about any candidate."""
        stated = np.nan_to_num(self.table.stated)
        return np.asarray(1 / (stated + stated.min(axis=0) + (0.05 * self.spread) ** 2))

    @cached_property
    def _smooth_noise(self) -> Array:
        unit, used = self.unit, self.table.used
        return np.asarray(StatedNoise.fit(unit[used], self.table.stated[used]).variance(unit) * self.varied)

    def gain(self, trials: Sequence[Trial], mean: Array) -> float:
        """By what share a blend's error falls with one more prediction, on the runs where that is not NaN."""
        rows, best = np.asarray(~np.isnan(mean).all(axis=1)), min(trials, key=by_loss)
        mean = np.where(rows[:, None], mean, best.mean)
        before, after = (
            self.loss(np.where(rows[:, None], self._mix(each, self.weights(each, rows))[0], np.nan))
            for each in (trials, [*trials, replace(best, mean=mean, loss=self.loss(mean))])
        )
        return 1 - after / max(before, 1e-300)

    def loss(self, mean: Array) -> float:
        """The held-out nrmse, with noisy runs weighted down."""
        squares = ((self.values - mean) / self.spread) ** 2
        means = column_means(self._trust * squares) / column_means(self._trust + 0 * squares)
        return float(np.nanmean(np.sqrt(means)))

    def blended_errors(self, trials: Sequence[Trial]) -> Array:
        """Each observable's nrmse, with each fold's weights taken from the other folds."""
        mean = np.empty_like(self.values)
        for held in (self.folds == fold for fold in np.unique(self.folds)):
            mean[held] = self._mix(trials, self.weights(trials, ~held))[0][held]
        return np.asarray(np.sqrt(column_means((self.values - mean) ** 2)) / self.spread)

    def scores(self, trial: Trial) -> tuple[Scores, Array]:
        """A trial's scores by itself, and its gains."""
        found = self._calibrate([trial], np.ones(len(self.folds), dtype=bool), local=False)
        sd = np.sqrt(found.variances[0] + found.variances[1])
        return score(self.values - found.mean, np.where(self.varied, sd, 1.0), self.spread), found.gains

    def _mix(self, trials: Sequence[Trial], weights: Array) -> tuple[Array, Pair]:
        mean, variance, noise = (
            np.asarray(sum(w * getattr(trial, part) for w, trial in zip(weights, trials, strict=True)))
            for part in ("mean", "variance", "noise")
        )
        # An observable may be constant in one fold's training runs and not in the table.
        variance = np.where(variance > 0, variance, self.spread**2) * self.varied
        return mean, (variance, np.where(np.isnan(self.table.stated), noise, self.table.stated) * self.varied)

    def weights(self, trials: Sequence[Trial], rows: Mask) -> Array:
        """Stacking: the weights (trials, observables) with the smallest held-out error on `rows`."""
        if len(trials) == 1:
            return np.ones((1, len(self.spread)))
        variance, noise = self._mix([min(trials, key=by_loss)], np.ones((1, len(self.spread))))[1]
        # Halfway to inverse variances: poorly predicted runs count, but do not decide alone.
        scale = np.sqrt(np.where(self.varied, 2 * noise + variance + np.median(variance, axis=0), 1.0))[rows]
        misses = np.nan_to_num(np.array([(self.values - trial.mean)[rows] / scale for trial in trials]))
        products = misses.transpose(2, 0, 1) @ misses.transpose(2, 1, 0)
        products /= np.maximum(np.einsum("mcc->mc", products).min(axis=1), 1e-300)[:, None, None]
        pooled, kept = np.mean(products[self.varied], axis=0), np.arange(len(trials))
        while True:
            common = _on_simplex(pooled[np.ix_(kept, kept)])
            if len(kept) <= _MOST_MEMBERS and common.min() >= _SMALLEST_WEIGHT:
                break
            kept = np.delete(kept, common.argmin())
        # Each observable may depart from the common weights, as far as its own runs justify.
        away = np.eye(len(kept)) - common[:, None]
        penalty = _PRIOR_RUNS / rows.sum() * away.T @ away
        weights = np.zeros((len(trials), len(self.spread)))
        weights[kept] = np.transpose(
            [_on_simplex(product[np.ix_(kept, kept)] + penalty) for product in products]
        )
        return weights

    def blend(
        self, trials: Sequence[Trial], guide: Trial, whole: Callable[[Trial], Fitted]
    ) -> tuple[Blend, Array]:
        """The calibrated blend and all weights.

        `guide` gives the model's view of the correlations, and `whole` fits a trial's candidate to all runs.
        """
        every = np.ones(len(self.folds), dtype=bool)
        found = self._calibrate(trials, every)
        weights, pulls = found.weights, Pulls.of(self.values - found.mean, found.variances)
        shrinkage = pulls.shrinkage(self.folds, guide.fold_shapes)
        (correlations,) = pulls.correlations(every, whole(guide).shapes, shrinkage[:1], shrinkage[1:])
        kept = np.flatnonzero(weights.any(axis=1))
        members = tuple(whole(trials[index]).member for index in kept.tolist())
        held_out = self._held_out(trials, guide, shrinkage, found.scale)
        share = float(pulls.share[self.varied].mean())
        correlation, wider = for_joint_regions(
            correlations[0], held_out.mahalanobis, int(self.varied.sum()), share
        )
        # On the runs that set them, the corrections look better than they are, the more so the fewer the runs.
        wider = wider * tail_factor(
            self.values - held_out.mean, (wider * held_out.emulator_sd**2, held_out.noise_sd**2)
        )
        gains = np.array([wider * found.gains[0], found.gains[1]])
        return Blend(
            members, weights[kept], gains, correlation, correlations[1], held_out, found.scale
        ), weights

    def _calibrate(
        self, trials: Sequence[Trial], rows: Mask, local: bool = True, like: Processes | None = None
    ) -> _Calibrated:
        weights = self.weights(trials, rows)
        mean, (variance, noise) = self._mix(trials, weights)
        residuals = np.where(rows[:, None], self.values - mean, np.nan)
        noise = steadied_noise(residuals, (variance, noise), self._smooth_noise)
        gains = variance_gains(residuals[rows], (variance[rows], noise[rows]))
        variance, noise = gains[0] * variance, gains[1] * noise
        scale, factors = None, np.ones(len(rows))
        if local:
            scale, factors = fit_local_scale(self.unit, residuals, (variance, noise), like)
        wider = tail_factor(residuals, (factors[:, None] * variance, noise))
        gains[0] *= wider
        widening = wider * factors
        return _Calibrated(weights, gains, scale, mean, (widening[:, None] * variance, noise), widening)

    def _held_out(
        self, trials: Sequence[Trial], guide: Trial, shrinkage: tuple[float, float], scale: Processes | None
    ) -> HeldOut:
        """Each fold with weights, gains and correlations from the other folds, so that none flatters it."""
        parts, (distances, widening) = np.empty((3, *self.values.shape)), np.empty((2, len(self.folds)))
        for fold, shapes in enumerate(guide.fold_shapes):
            held = self.folds == fold
            found = self._calibrate(trials, ~held, scale is not None, scale)
            mean, variances = found.mean, found.variances
            residuals = self.values - mean
            (correlations,) = Pulls.of(residuals, variances).correlations(
                ~held, shapes, shrinkage[:1], shrinkage[1:]
            )
            sds = np.sqrt(variances[0][held]), np.sqrt(variances[1][held])
            parts[:, held], widening[held] = (mean[held], *sds), found.widening[held]
            distances[held] = mahalanobis(residuals[held], sds, correlations)
        return HeldOut(parts[0], parts[1], parts[2], distances, widening)


def _on_simplex(quadratic: Array) -> Array:
    """The non-negative weights of sum 1 that minimise a quadratic form."""
    sizes = np.sqrt(quadratic.diagonal() + 1e-12)
    values, vectors = np.linalg.eigh(quadratic / np.outer(sizes, sizes))
    root = np.sqrt(np.maximum(values, 1e-12))[:, None] * vectors.T
    # Any multiple of the best weights is best for its own sum, so the sum need only be held loosely.
    weights = nnls(np.vstack([root, sizes.min() / sizes]), np.eye(len(root) + 1)[-1])[0] / sizes
    return np.asarray(weights / weights.sum())
