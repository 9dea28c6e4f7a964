"""Mixtures fitted to weighted points, from which importance sampling and jumps draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.inference.normal_mixture import NormalMixture
from calib.inference.sampling.proposals.reparametrisation import (
    Reparametrisation,
    best_coordinates,
    moments,
    safe_factor,
)
from calib.inference.sampling.target import Sample, Target

_TAIL_SHARE, _TAIL_DEGREES, _TAIL_WIDTH = 0.08, 3.0, 1.2
"""Each component is a normal distribution but for this share, which is a Student t and bounds the weights."""
_MOST_COMPONENTS = 32
_CACHED_NUMBERS = 200_000


@dataclass(frozen=True)
class Proposal:
    """Mixtures of normal distributions with heavy tails, as a density of the parameters."""

    coordinates: tuple[Reparametrisation, ...]
    mixtures: tuple[NormalMixture, ...]
    shares: Array

    @classmethod
    def of(cls, coordinates: Reparametrisation, mixture: NormalMixture) -> "Proposal":
        return cls((coordinates,), (mixture,), np.ones(1))

    @classmethod
    def join(cls, proposals: Sequence["Proposal"], shares: Sequence[float] = ()) -> "Proposal":
        """One proposal from several, by default in equal shares. Parts in the same coordinates become one."""
        parts: dict[bytes, list[tuple[Reparametrisation, NormalMixture, float]]] = {}
        for share, each in zip(shares or [1.0] * len(proposals), proposals, strict=True):
            for part in zip(each.coordinates, each.mixtures, share * each.shares, strict=True):
                parts.setdefault(part[0].warped.tobytes(), []).append(part)
        coordinates, mixtures, totals = [], [], []
        for alike in parts.values():
            frames, own, weights = zip(*alike, strict=True)
            coordinates.append(frames[0])
            totals.append(sum(weights))
            mixtures.append(NormalMixture.join(own, np.divide(weights, totals[-1])))
        return cls(tuple(coordinates), tuple(mixtures), np.divide(totals, sum(totals)))

    def with_part(self, part: "Proposal", share: float) -> "Proposal":
        return Proposal.join([self, part], [1 - share, share])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from the proposal. One that falls outside the bounds holds NaN."""
        values = rng.standard_normal((count, len(self.coordinates[0].width)))
        tail = np.flatnonzero(rng.random(count) < _TAIL_SHARE)
        values[tail] *= _TAIL_WIDTH * np.sqrt(_TAIL_DEGREES / rng.chisquare(_TAIL_DEGREES, (len(tail), 1)))
        parts = np.searchsorted(np.cumsum(self.shares)[:-1], rng.random(count))
        for index, (coordinates, mixture) in enumerate(zip(self.coordinates, self.mixtures, strict=True)):
            rows = np.flatnonzero(parts == index)
            values[rows] = coordinates.from_latent(mixture.from_standard(rng.random(len(rows)), values[rows]))
        return values

    def log_density(self, values: Array) -> Array:
        """The log density; zero for a draw outside the bounds, so that its weight is zero as its prior is."""
        logs, inside = np.zeros(len(values)), np.isfinite(values).all(axis=1)
        terms = [
            _log_density(*part, values[inside]) for part in zip(self.coordinates, self.mixtures, strict=True)
        ]
        logs[inside] = np.logaddexp.reduce(terms + np.log(self.shares)[:, None], axis=0)
        return logs

    def weighted(self, target: Target, count: int, rng: np.random.Generator) -> tuple[Sample, Array]:
        """Draws with their log importance weights."""
        draws = target.evaluate(self.draw(count, rng))
        return draws, draws.log_density() - self.log_density(draws.values)


def _log_density(coordinates: Reparametrisation, mixture: NormalMixture, values: Array) -> Array:
    latent, size = coordinates.to_latent(values), values.shape[1]
    spread, power = _TAIL_DEGREES * _TAIL_WIDTH**2, (_TAIL_DEGREES + size) / 2
    height = special.gammaln(power) - special.gammaln(_TAIL_DEGREES / 2) - size / 2 * np.log(spread / 2)
    logs, block = np.empty(len(values)), int(np.clip(_CACHED_NUMBERS // mixture.means.size, 32, 2048))
    for start in range(0, len(values), block):
        distances, heights = mixture.distances(latent[start : start + block]), mixture.log_heights[:, None]
        tails = heights + (np.log(_TAIL_SHARE) + height) - power * np.log1p(distances / spread)
        cores = heights + np.log1p(-_TAIL_SHARE) - 0.5 * distances
        top = tails.max(axis=0)
        logs[start : start + block] = top + np.log((_exp(tails - top) + _exp(cores - top)).sum(axis=0))
    return np.asarray(logs - coordinates.log_stretch(latent, values).sum(axis=1))


def resample(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Systematic resampling. Copies stay side by side, where an autocorrelation estimate sees them."""
    total = np.cumsum(weights)
    levels = (np.arange(count) + rng.random()) / count * total[-1] * (1 - 1e-15)
    return np.asarray(np.searchsorted(total, levels, "right"))


def fit_mixture(
    unbounded: Reparametrisation,
    values: Array,
    weights: Array | None,
    effective: float,
    rng: np.random.Generator,
) -> Proposal:
    """A mixture with as many components as pay, by Akaike's criterion, for points worth `effective` independent ones."""
    size, weights = values.shape[1], np.full(len(values), 1 / len(values)) if weights is None else weights
    each = (size + 1) * (size + 2) // 2
    if len(values) > (limit := max(6000, 50 * each)):
        rows, copies = np.unique(resample(weights, limit, rng), return_counts=True)
        values, weights = values[rows], copies / limit
    kept = weights > 1e-6 / len(weights)
    values, weights = values[kept], weights[kept] / weights[kept].sum()
    effective = min(effective, 1 / (weights**2).sum())
    points = _Whitened(best_coordinates(unbounded, values, weights), values, weights)
    best = NormalMixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None])
    best_score = -0.5 * size * (1 + np.log(2 * np.pi)) - each / effective
    most = int(np.clip(effective / (5 * each), 2, _MOST_COMPONENTS))
    for count in sorted({min(most, 3), min(most, 10), most}):
        score, fit = _expectation_maximisation(
            points.white, weights, _clusters(points.standard, weights, count, rng), effective
        )
        score -= 1.5 * fit.free / effective
        if score > best_score:
            best, best_score = fit, score
        elif count > 3:
            break
    return points.restored(best)


def fit_quickly(
    coordinates: Reparametrisation, values: Array, count: int, rng: np.random.Generator
) -> Proposal:
    """A mixture of about `count` components for equally weighted points."""
    points = _Whitened(coordinates, values, weights := np.full(len(values), 1 / len(values)))
    start = _clusters(points.standard, weights, count, rng)
    return points.restored(
        _expectation_maximisation(points.white, weights, start, len(values) / 3, rounds=4)[1]
    )


class _Whitened:
    """Points in some coordinates: `standard` has unit variances, and `white`, transposed, no correlation either."""

    def __init__(self, coordinates: Reparametrisation, values: Array, weights: Array) -> None:
        latent = coordinates.to_latent(values)
        mean, covariance = moments(latent, weights)
        self.coordinates, self.mean, self.factor = coordinates, mean, safe_factor(covariance)
        self.white = np.asarray(np.linalg.inv(self.factor) @ (latent - mean).T, dtype=float)
        self.standard = (latent - mean) / np.linalg.norm(self.factor, axis=1)

    def restored(self, fit: NormalMixture) -> Proposal:
        means, factors = self.mean + fit.means @ self.factor.T, self.factor @ fit.factors
        return Proposal.of(self.coordinates, NormalMixture(fit.weights, means, factors))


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
) -> tuple[float, NormalMixture]:
    """For whitened (parameters, points): the mean log density, and the mixture."""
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
        fit = NormalMixture(shares, means, np.linalg.cholesky(covariances + 1e-12 * np.eye(size)))
        pairs = zip(means[:, :, None], fit.whitening, strict=True)
        whitened = (inverse @ (points - mean) for mean, inverse in pairs)
        logs = fit.log_heights[:, None] - 0.5 * np.array(
            [np.einsum("ip,ip->p", each, each) for each in whitened]
        )
        top = logs.max(axis=0)
        membership = _exp(logs - top)
        total = membership.sum(axis=0)
        membership /= total
        before, score = score, float(weights @ (top + np.log(total)))
        if score - before < 0.002:
            break
    return score, fit


def _exp(logs: Array) -> Array:
    """The exponential, clipped, because an underflow is many times slower than the rest."""
    return np.exp(np.maximum(logs, -300))
