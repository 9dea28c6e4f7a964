"""Mixtures fitted to weighted points, from which importance sampling and jumps draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.inference.sampling.proposals.reparametrisation import (
    Reparametrisation,
    best_coordinates,
    moments,
    safe_factor,
)

# Each component is a normal distribution but for this share, which is a Student t and bounds the weights.
_TAIL_SHARE, _TAIL_DEGREES, _TAIL_WIDTH = 0.08, 3.0, 1.2
_MOST_COMPONENTS = 32


@dataclass(frozen=True)
class NormalMixture:
    coordinates: Reparametrisation
    weights: Array
    means: Array
    """The components' means, (components, parameters)."""
    factors: Array
    """Lower Cholesky factors of the covariances."""

    @classmethod
    def join(cls, mixtures: Sequence["NormalMixture"], shares: Sequence[float] = ()) -> "NormalMixture":
        """One mixture from several. In equal shares by default. They must have the same coordinates."""
        pairs = zip(shares or [1 / len(mixtures)] * len(mixtures), mixtures, strict=True)
        return cls(
            mixtures[0].coordinates,
            np.concatenate([share * mixture.weights for share, mixture in pairs]),
            np.concatenate([mixture.means for mixture in mixtures]),
            np.concatenate([mixture.factors for mixture in mixtures]),
        )

    @cached_property
    def _inverses(self) -> Array:
        return np.asarray(np.linalg.inv(self.factors), dtype=float)

    @cached_property
    def log_volumes(self) -> Array:
        """The logarithm of each normal distribution's normaliser."""
        return _log_volumes(self.factors)

    def distances(self, latent: Array) -> Array:
        """Squared Mahalanobis distances, shaped (components, points)."""
        white = (self._inverses.reshape(-1, latent.shape[1]) @ latent.T).reshape(*self.means.shape, -1)
        white -= self._inverses @ self.means[:, :, None]
        return np.asarray(np.einsum("kip,kip->kp", white, white))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        components = rng.choice(len(self.weights), count, p=self.weights)
        latent = rng.standard_normal((count, self.means.shape[1]))
        tail = np.flatnonzero(rng.random(count) < _TAIL_SHARE)
        latent[tail] *= _TAIL_WIDTH * np.sqrt(_TAIL_DEGREES / rng.chisquare(_TAIL_DEGREES, (len(tail), 1)))
        for index in np.unique(components):
            rows = np.flatnonzero(components == index)
            latent[rows] = self.means[index] + latent[rows] @ self.factors[index].T
        return self.coordinates.from_latent(latent)

    def log_density(self, values: Array) -> Array:
        """The log density in the parameters themselves."""
        latent, size = self.coordinates.to_latent(values), values.shape[1]
        spread, power = _TAIL_DEGREES * _TAIL_WIDTH**2, (_TAIL_DEGREES + size) / 2
        height = special.gammaln(power) - special.gammaln(_TAIL_DEGREES / 2) - size / 2 * np.log(spread / 2)
        shares = np.log(self.weights) - self.log_volumes
        # Blocks that stay in the processor's cache.
        logs, block = np.empty(len(values)), int(np.clip(200_000 // self.means.size, 32, 2048))
        for start in range(0, len(values), block):
            distances = self.distances(latent[start : start + block])
            tails = (shares + np.log(_TAIL_SHARE) + height)[:, None] - power * np.log1p(distances / spread)
            cores = (shares + np.log1p(-_TAIL_SHARE))[:, None] - 0.5 * distances
            top = tails.max(axis=0)
            logs[start : start + block] = top + np.log((_exp(tails - top) + _exp(cores - top)).sum(axis=0))
        return np.asarray(logs - self.coordinates.log_stretch(latent, values).sum(axis=1))


@dataclass(frozen=True)
class Proposal:
    """Mixtures that may each have coordinates of their own."""

    parts: tuple[NormalMixture, ...]
    shares: Array

    def with_part(self, part: NormalMixture, share: float) -> "Proposal":
        return Proposal((*self.parts, part), np.append(self.shares * (1 - share), share))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from the proposal. One that falls outside the bounds holds NaN."""
        if len(self.parts) == 1:
            return self.parts[0].draw(count, rng)
        counts = rng.multinomial(count, self.shares)
        return rng.permutation(
            np.vstack([part.draw(n, rng) for part, n in zip(self.parts, counts, strict=True)])
        )

    def log_density(self, values: Array) -> Array:
        """The log density; zero for a draw outside the bounds, so that its weight is zero as its prior is."""
        logs, inside = np.zeros(len(values)), np.isfinite(values).all(axis=1)
        terms = [part.log_density(values[inside]) for part in self.parts] + np.log(self.shares)[:, None]
        logs[inside] = np.logaddexp.reduce(terms, axis=0)
        return logs


def resample(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Systematic resampling. Copies stay side by side, where an autocorrelation estimate sees them."""
    total = np.cumsum(weights)
    levels = (np.arange(count) + rng.random()) / count * total[-1] * (1 - 1e-15)
    return np.asarray(np.searchsorted(total, levels, "right"))


def fit_mixture(
    unbounded: Reparametrisation, values: Array, weights: Array, effective: float, rng: np.random.Generator
) -> NormalMixture:
    """A mixture with as many components as pay, by Akaike's criterion, for points worth `effective` independent ones."""
    size = values.shape[1]
    each = (size + 1) * (size + 2) // 2
    limit = max(6000, 100 * each)
    rows = np.unique(resample(weights, limit, rng), return_counts=True) if len(values) > limit else None
    if rows is not None:
        values, weights = values[rows[0]], rows[1] / limit
    kept = weights > 1e-6 / len(weights)
    values, weights = values[kept], weights[kept] / weights[kept].sum()
    effective = min(effective, 1 / (weights**2).sum())

    coordinates = best_coordinates(unbounded, values, weights)
    latent = coordinates.to_latent(values)
    mean, covariance = moments(latent, weights)
    factor = safe_factor(covariance)
    white = np.asarray(np.linalg.solve(factor, (latent - mean).T), dtype=float)
    standard = (latent - mean) / np.linalg.norm(factor, axis=1)

    best = NormalMixture(coordinates, np.ones(1), mean[None], factor[None])
    best_score = -0.5 * size * (1 + np.log(2 * np.pi)) - each / effective
    most = int(np.clip(effective / (5 * each), 2, _MOST_COMPONENTS))
    for count in sorted({min(most, 3), min(most, 10), most}):
        fit = _expectation_maximisation(white, weights, _clusters(standard, weights, count, rng), effective)
        score, shares, means, factors = fit
        score -= 1.5 * len(shares) * each / effective
        if score > best_score:
            best, best_score = (
                NormalMixture(coordinates, shares, mean + means @ factor.T, factor @ factors),
                score,
            )
        elif count > 3:
            break
    return best


def fit_quickly(
    coordinates: Reparametrisation, values: Array, key: Array, count: int, rng: np.random.Generator
) -> NormalMixture:
    """A mixture of about `count` components for equally weighted points: the better of slices along `key`, and clusters."""
    latent, weights = coordinates.to_latent(values), np.full(len(values), 1 / len(values))
    mean, covariance = moments(latent, weights)
    factor = safe_factor(covariance)
    white = np.asarray(np.linalg.solve(factor, (latent - mean).T), dtype=float)
    slices = np.argsort(np.argsort(key, kind="stable")) * count // len(key)
    standard = (latent - mean) / np.linalg.norm(factor, axis=1)
    starts = 1.0 * (np.arange(count)[:, None] == slices), _clusters(standard, weights, count, rng)
    fits = (_expectation_maximisation(white, weights, start, len(key) / 3, rounds=4) for start in starts)
    _, shares, means, factors = max(fits, key=lambda fit: fit[0])
    return NormalMixture(coordinates, shares, mean + means @ factor.T, factor @ factors)


def _clusters(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Membership, shaped (clusters, points), of centres that are seeded far from each other (k-means++)."""
    distances, chances = [], weights
    nearest = np.full(len(points), np.inf)
    for _ in range(count):
        offsets = points - points[resample(chances, 1, rng)[0]]
        distances.append(np.einsum("pi,pi->p", offsets, offsets))
        nearest = np.minimum(nearest, distances[-1])
        chances = weights * (nearest + 1e-12)
    return np.asarray(np.arange(count)[:, None] == np.argmin(distances, axis=0), dtype=float)


def _expectation_maximisation(
    points: Array, weights: Array, membership: Array, effective: float, rounds: int = 25
) -> tuple[float, Array, Array, Array]:
    """For whitened (parameters, points): the mean log density, and the shares, means and factors."""
    size, score = len(points), -np.inf
    for _ in range(rounds):
        membership *= weights
        # A component needs more points than dimensions, or it collapses onto them.
        counts = membership.sum(axis=1) ** 2 / ((membership**2).sum(axis=1) + 1e-300)
        counts *= effective * (weights @ weights)
        alive = counts >= min(1.5 * size + 2, counts.max())
        membership, counts = membership[alive], counts[alive]
        shares = membership.sum(axis=1)
        membership /= shares[:, None]
        shares /= shares.sum()
        means = membership @ points.T
        # One component at a time, whose arrays stay in the processor's cache.
        pairs = zip(means[:, :, None], np.sqrt(membership), strict=True)
        covariances = np.array([(scaled := (points - mean) * root) @ scaled.T for mean, root in pairs])
        covariances *= (1 + (size + 1) / counts)[:, None, None]
        factors = np.linalg.cholesky(covariances + 1e-12 * np.eye(size))
        pairs = zip(means[:, :, None], np.linalg.inv(factors), strict=True)
        whitened = (inverse @ (points - mean) for mean, inverse in pairs)
        squares = np.array([np.einsum("ip,ip->p", white, white) for white in whitened])
        logs = (np.log(shares) - _log_volumes(factors))[:, None] - 0.5 * squares
        top = logs.max(axis=0)
        membership = _exp(logs - top)
        total = membership.sum(axis=0)
        membership /= total
        before, score = score, float(weights @ (top + np.log(total)))
        if score - before < 0.002:
            break
    return score, shares, means, factors


def _log_volumes(factors: Array) -> Array:
    logs = np.log(np.einsum("kii->ki", factors)).sum(axis=1)
    return np.asarray(logs + 0.5 * factors.shape[1] * np.log(2 * np.pi))


def _exp(logs: Array) -> Array:
    """The exponential, clipped, because an underflow is many times slower than the rest."""
    return np.exp(np.maximum(logs, -300))
