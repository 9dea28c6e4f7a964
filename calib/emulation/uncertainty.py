"""The size of the emulator's errors and their correlation, from cross-validated residuals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.special import chdtri, ndtri

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.ridge import fit_ridge, quadratic_terms
from calib.emulation.scores import column_means

Pair: TypeAlias = tuple[Array, Array]
"""Two arrays of one kind: for the emulator's error, and for the run noise."""

_COMMON_WIDTHS = np.array([1.0, 0.5])
_OWN_WIDTHS = np.array([0.5, 0.3])
_PLUG_IN = 1.15
"""The factor by which a process's variance falls short on made-up tables, as it takes its hyperparameters as
known."""
_FAITH_IN_ERRORS = (1.0, 0.75, 0.5, 0.25, 0.0)
_LARGEST_SQUARE = 100.0
_COVERED = 0.96
"""The share of residuals that 95% intervals are made to hold. A run's observables miss together, so where
single intervals hold just 95%, a joint region holds less."""
_MOST_WIDENING = 1.12
"""The factor by which a typical observable's variance may rise for the sake of the joint region. It takes a normal
interval from 96% to 97%."""
_TOWARDS_MODEL = (0.02, 0.1, 0.25, 0.5, 0.75, 1.0)
_TOWARDS_INDEPENDENCE = (0.003, 0.02, 0.1, 0.3, 0.7, 1.0)
_ENOUGH_VALUES = 60_000
"""The number of held-out values that settle the choice of shrinkage. Each further fold would cost the cube of
the observables."""
_MOST_WORK, _FEWEST_DISTANCES = 5e10, 30
"""The work, in runs times observables cubed, beyond which a sample of the runs gives the joint distances; and
the least size of that sample."""


def variance_gains(residuals: Array, variances: Pair) -> Array:
    """Factors (2, observables) on the emulator's variance and on the noise that fit the residuals.

    Where the residuals are mostly noise, so is the emulator's variance: it is that noise carried through the
    fit, which the process knows better than the residuals could tell. Its prior narrows accordingly.
    """
    centre = np.array([_PLUG_IN, 1.0])
    parts = np.stack(variances, axis=-1) * centre
    scored = ~np.isnan(residuals) & (parts.sum(axis=2) > 0)
    parts, squares = np.where(scored[:, :, None], parts, 1.0), np.where(scored, residuals, 0) ** 2
    share = np.sum(scored * (parts[:, :, 0] / parts.sum(axis=2)) ** 2, axis=0) / np.maximum(
        scored.sum(axis=0), 1
    )
    freedom = np.column_stack([share**0.25, np.ones_like(share)])

    def score(logs: Array) -> tuple[Array, Array]:
        scaled = parts * np.exp(freedom * logs)
        total = scaled.sum(axis=2)
        shares = freedom * scaled * (scored / total)[:, :, None]
        gradient = 0.5 * np.einsum("nmk,nm->mk", shares, np.minimum(squares / total, _LARGEST_SQUARE) - 1)
        return gradient, 0.5 * shares.transpose(1, 2, 0) @ shares.transpose(1, 0, 2)

    # Observables err together, so all of them count as a few in what they have in common.
    worth = min(1.0, 3 / max(1, scored.any(axis=0).sum()))
    common, own = np.zeros(2), np.zeros((residuals.shape[1], 2))
    for _ in range(8):
        gradient, information = score(common)
        curvature = worth * information.sum(axis=0) + np.diag(_COMMON_WIDTHS**-2)
        common += np.linalg.solve(curvature, worth * gradient.sum(axis=0) - common / _COMMON_WIDTHS**2).clip(
            -1, 1
        )
    for _ in range(8):
        gradient, information = score(common + own)
        pull = (gradient - own / _OWN_WIDTHS**2)[:, :, None]
        own += np.linalg.solve(information + np.diag(_OWN_WIDTHS**-2), pull)[:, :, 0].clip(-1, 1)
    return np.asarray((centre * np.exp(freedom * (common + own))).T)


def tail_factor(residuals: Array, variances: Pair) -> float:
    """The factor, of at least 1, on the emulator's variance with which 95% intervals hold `_COVERED` of the residuals.

    It fades with the emulator's share in them: the tails of the noise are not the emulator's to cover.
    """
    total = np.where(np.isnan(residuals), np.nan, variances[0] + variances[1])
    excess = np.nanquantile(residuals**2 / total, _COVERED) / ndtri(0.975) ** 2
    return float(max(1, excess) ** np.nanmean(variances[0] / total))


def steadied_noise(residuals: Array, variances: Pair, smooth: Array) -> Array:
    """Each run's noise variance, drawn towards the `smooth` one as far as that predicts the residuals better.

    Errors that come from a few batches scatter. The runs with small ones would blame their misses on the emulator.
    """
    variance, noise = variances
    known = smooth > 0
    if not known.any():
        return noise
    relative = np.where(known & (noise > 0), noise / np.where(known, smooth, 1), 1.0)
    options = [
        noise * relative ** (faith - 1) * np.mean(relative ** (1 - faith), axis=0)
        for faith in _FAITH_IN_ERRORS
    ]

    def loss(option: Array) -> float:
        total = np.where(np.isnan(residuals) | ~known, np.nan, variance + option)
        size = column_means(np.minimum(residuals**2 / total, _LARGEST_SQUARE))
        return float(np.nansum(np.log(total * np.maximum(size, 1e-300))))

    return np.asarray(min(options, key=loss))


def as_correlation(covariance: Array) -> Array:
    sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
    correlation = covariance / np.outer(*[np.where(sd > 0, sd, np.inf)] * 2)
    np.fill_diagonal(correlation, 1.0)
    return np.asarray(0.5 * (correlation + correlation.T))


@dataclass(frozen=True, eq=False)
class Pulls:
    """Residuals in units of their predicted standard deviation."""

    values: Array
    """The pulls, (runs, observables); zero where there is none."""
    share: Array
    """The emulator's part of each observable's variance."""

    @classmethod
    def of(cls, residuals: Array, variances: Pair) -> "Pulls":
        total = np.where(variances[0] + variances[1] > 0, variances[0] + variances[1], np.inf)
        values = np.nan_to_num(residuals / np.sqrt(total)).clip(-10, 10)
        return cls(values, np.mean(variances[0] / total, axis=0).clip(1e-9, 1 - 1e-9))

    def correlations(
        self, rows: Mask, roots: Pair | None, independence: Sequence[float], towards_model: Sequence[float]
    ) -> Iterator[Pair]:
        """Update the model's correlations with the pulls of `rows`, for each pair of amounts of shrinkage.

        A residual is error plus noise. One step of expectation-maximisation divides it between them.
        """
        seen = self.values[rows].T @ self.values[rows] / rows.sum()
        models = (
            [as_correlation(seen)] * 2 if roots is None else [as_correlation(root.T @ root) for root in roots]
        )
        # Beyond the Marchenko-Pastur edge, a direction is no accident of having few runs.
        values, vectors = np.linalg.eigh(seen)
        leading = vectors[:, values > (1 + np.sqrt(len(seen) / rows.sum())) ** 2]
        for amount in independence:
            # Residuals that are mostly noise cannot show that the errors are independent.
            amounts = (amount * (1 if roots is None else max(self.share.mean(), 0.02)), amount)
            priors = self._weigh(
                [(1 - a) * model + a * np.eye(len(seen)) for a, model in zip(amounts, models, strict=True)]
            )
            surprise, factor = seen - priors[0] - priors[1], cho_factor(priors[0] + priors[1])
            # Errors that all observables share look like a change of the parameters, so these are never shrunk.
            excess, rotation = np.linalg.eigh(leading.T @ surprise @ leading)
            shared = leading @ rotation * np.sqrt(np.maximum(excess, 0))
            gains = [cho_solve(factor, prior).T for prior in priors]
            changes = [(gain @ surprise @ gain.T, (gain @ shared) @ (gain @ shared).T) for gain in gains]
            for a in towards_model:
                error, noise = (
                    as_correlation(prior + (1 - a) * whole + a * kept)
                    for prior, (whole, kept) in zip(priors, changes, strict=True)
                )
                yield error, noise

    def _weigh(self, correlations: Sequence[Array]) -> list[Array]:
        sds = (np.sqrt(self.share), np.sqrt(1 - self.share))
        return [correlation * np.outer(sd, sd) for correlation, sd in zip(correlations, sds, strict=True)]

    def shrinkage(self, folds: Indices, roots: Sequence[Pair | None]) -> tuple[float, float]:
        """The amounts, towards independence and towards the model, that predict each fold from the others."""
        options = list(product(_TOWARDS_INDEPENDENCE, _TOWARDS_MODEL))
        losses = np.zeros(len(options))
        for fold, root in enumerate(roots):
            held = self.values[folds == fold]
            pairs = self.correlations(folds != fold, root, _TOWARDS_INDEPENDENCE, _TOWARDS_MODEL)
            for index, pair in enumerate(pairs):
                factor = cholesky(np.add(*self._weigh(pair)), lower=True, check_finite=False)
                squares = np.sum(solve_triangular(factor, held.T, lower=True, check_finite=False) ** 2)
                losses[index] += 0.5 * squares + len(held) * np.log(factor.diagonal()).sum()
            if self.values[folds <= fold].size > _ENOUGH_VALUES:
                break
        return options[np.argmin(losses)]


def for_joint_regions(correlation: Array, distances: Array, observables: int, share: float) -> Pair:
    """A correlation, and factors on the variances, with which the joint 95% region holds 95% of the held-out runs.

    Few runs show few of the directions in which an emulator errs, and some runs miss in all directions at once. The
    covariance grows by the factor that their `distances` ask for: in the weakest directions first, and in the strong ones
    as far as single intervals can bear. It fades where the emulator's `share` of the misses is small.
    """
    wanted = np.nanquantile(distances, 0.95) * observables / chdtri(observables, 0.05)
    factor = float(np.clip(wanted, 1, _LARGEST_SQUARE) ** min(1, 2 * share))
    values, vectors = np.linalg.eigh(correlation)
    knees = np.logspace(-4, 4, 65)[:, None]
    options = values * (1 + (factor - 1) * knees / (knees + np.abs(values)))
    lifted = options[max(0, np.sum(options.mean(axis=1) <= _MOST_WIDENING) - 1)]
    covariance = (vectors * lifted) @ vectors.T
    return as_correlation(covariance), covariance.diagonal()


def mahalanobis(residuals: Array, sds: Pair, correlations: Pair) -> Array:
    """Each run's squared distance from its prediction, over the number of its observables; NaN if left out."""
    distances = np.full(len(residuals), np.nan)
    scored = np.flatnonzero(~np.isnan(residuals).all(axis=1))
    most = max(_FEWEST_DISTANCES, int(_MOST_WORK / residuals.shape[1] ** 3))
    for row in np.random.default_rng(0).permutation(scored)[:most]:
        residual, error, noise = residuals[row], sds[0][row], sds[1][row]
        total = np.hypot(error, noise)
        kept = ~np.isnan(residual) & (total > 0)
        if kept.any():
            shares = [sd[kept] / total[kept] for sd in (error, noise)]
            matrix = sum(
                correlation[kept][:, kept] * np.outer(s, s)
                for correlation, s in zip(correlations, shares, strict=True)
            )
            pulls = residual[kept] / total[kept]
            distances[row] = pulls @ cho_solve(cho_factor(matrix), pulls) / kept.sum()
    return distances


@dataclass(frozen=True, eq=False)
class StatedNoise:
    """The noise variance that the table's errors imply at any point: log-quadratic in the inputs."""

    level: Array
    """Each observable's factor on the exponential of the quadratic; NaN for one without stated errors."""
    coefficients: Array
    """The quadratic's coefficients, (terms, observables)."""

    @classmethod
    def fit(cls, unit: Array, stated: Array) -> "StatedNoise":
        typical = stated.mean(axis=0)
        relative = np.where(typical > 0, stated / np.where(typical > 0, typical, 1), 1.0)
        logs = np.log(np.maximum(relative, 1e-2 * np.median(relative, axis=0) + 1e-12))
        coefficients, _ = fit_ridge(unit, logs - logs.mean(axis=0))
        return cls(np.mean(stated / np.exp(quadratic_terms(unit) @ coefficients), axis=0), coefficients)

    def variance(self, unit: Array) -> Array:
        return np.asarray(self.level * np.exp(quadratic_terms(unit.clip(0, 1)) @ self.coefficients))
