"""How quantities depend on each other, as a mixture of normals fitted to their draws."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from scipy import optimize, special

from calib.core.arrays import Array, Mask
from calib.core.scalar_mixture import ScalarMixture
from calib.inference.densities.support import random_half
from calib.inference.densities.ties import EDGE, normal_scores
from calib.inference.normal_mixture import NormalMixture

Fit = TypeVar("Fit")
_SIZES = (1, 2, 3, 5, 8, 12, 18, 26)
_FEWEST_A_DIMENSION = 5
_NOISE_DRAWS = 12_000
_NOISE_WEIGHT = 10
"""How often each draw of noise counts, so that mass where noise is sparse costs what it should."""
_MOST_HIDDEN = 1.5
"""Minus the log of a mixture's share within the edges, beyond which the fit is penalised: the rest is waste."""


def best_size(fit: Callable[[int], tuple[float, Fit]], sizes: Iterable[int]) -> tuple[float, Fit]:
    """The fit of lowest cost, trying ever more components until two sizes in a row bring no gain."""
    tried: list[tuple[float, Fit]] = []
    for size in sizes:
        tried.append(fit(size))
        if np.argmin([cost for cost, _ in tried]) < len(tried) - 2:
            break
    return min(tried, key=lambda attempt: attempt[0])


def fit_normals(points: Array, components: int, tolerance: float = 5e-4) -> NormalMixture:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(components, tol=tolerance, reg_covar=1e-8, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(points)
    # A component on a few stray points collapses to a spike, so it is given some of the others' width.
    counts, usual = len(points) * model.weights_, np.tensordot(model.weights_, model.covariances_, 1)
    added = (counts < _FEWEST_A_DIMENSION * (points.shape[1] + 1)) / np.sqrt(1 + counts)
    return NormalMixture(
        model.weights_,
        model.means_,
        np.linalg.cholesky(model.covariances_ + added[:, None, None] * usual),
    )


def quasi_random(mixture: NormalMixture, count: int, rng: np.random.Generator) -> Array:
    from scipy.stats import qmc

    unit = qmc.Halton(mixture.means.shape[1] + 1, rng=rng).random(count)
    return mixture.from_standard(unit[:, 0], normal_scores(unit[:, 1:]))


def _noise_contrastive_fit(
    mixture: NormalMixture, points: Array, signs: Array, offsets: Array
) -> NormalMixture:
    """The mixture refitted to tell draws (sign 1) from noise (-1), whose log density is `offsets`.

    A noise-contrastive fit needs no integral of the mixture over where the draws may lie.
    """
    (components, size), count = mixture.means.shape, (signs > 0).sum()
    counts, offsets = np.where(signs > 0, 1, _NOISE_WEIGHT), offsets + math.log(_NOISE_WEIGHT)
    # Each component is varied in its own starting frame, which conditions the problem.
    frames = mixture.whitening @ (points.T - mixture.means[:, :, None])
    heights, eye = mixture.log_heights, np.eye(size)

    def unpacked(free: Array) -> tuple[Array, Array, Array]:
        logits, shifts, cells = np.split(free, [components, components * (size + 1)])
        matrices = cells.reshape(components, size, size)
        return (
            logits,
            shifts.reshape(components, size),
            np.tril(matrices, -1) + eye * np.exp(matrices * eye),
        )

    def cost(free: Array) -> tuple[float, Array]:
        logits, shifts, factors = unpacked(free)
        whitened = factors @ frames - shifts[:, :, None]
        logs = (heights + logits)[:, None] - np.einsum("kip,kip->kp", whitened, whitened) / 2
        parts = np.exp(logs - (top := logs.max(axis=0)))
        margin = signs * (top + np.log(total := parts.sum(axis=0)) - offsets)
        wrong = special.expit(-margin)
        pulls = parts * (-signs * counts * wrong / total / count)
        pulled = pulls[:, None] * whitened
        diagonal = np.einsum("kii->ki", factors)
        masses = np.log(mixture.weights) + logits - np.log(diagonal).sum(axis=1)
        excess = max(np.logaddexp.reduce(masses) - _MOST_HIDDEN, 0.0)
        held = 0.02 * excess * special.softmax(masses)
        by_cell = np.tril(-pulled @ frames.transpose(0, 2, 1)) * (1 - eye + eye * diagonal[:, None])
        slopes = pulls.sum(axis=1) + held, pulled.sum(axis=2), by_cell - eye * held[:, None, None]
        loss = counts @ (np.maximum(-margin, 0) - np.log(np.maximum(wrong, 1 - wrong))) / count
        return loss + 0.01 * excess**2, np.concatenate([slope.ravel() for slope in slopes])

    start = np.zeros(components * (1 + size + size**2))
    options: Any = {"maxiter": 60, "ftol": 3e-6}
    found = optimize.minimize(cost, start, jac=True, bounds=[(-8, 8)] * len(start), options=options)
    logits, shifts, factors = unpacked(found.x)
    roots = mixture.factors @ np.linalg.inv(factors)
    masses = np.log(mixture.weights) + logits - np.log(np.einsum("kii->ki", factors)).sum(axis=1)
    return NormalMixture(
        special.softmax(masses), mixture.means + (roots @ shifts[:, :, None])[:, :, 0], roots
    )


@dataclass(frozen=True, eq=False)
class MixtureDependence:
    """A `mixture` over latent values, whose quantiles under `margins` are those of the parameters' priors."""

    names: tuple[str, ...]
    mixture: NormalMixture
    margins: tuple[ScalarMixture, ...]
    ends: Array
    """The quantiles at which each prior is cut, (2, names)."""
    source: Array
    """The latent values of the draws that it was fitted to, which are worth `ess`."""
    ess: float
    is_copula: bool = True
    inside: float = 1.0
    """The share of the mixture within the edges that it was fitted in."""

    @classmethod
    def fit(
        cls, names: tuple[str, ...], unit: Array, plain: Array, ess: float
    ) -> tuple[float, "MixtureDependence"]:
        """The information criterion and the copula of draws, given as quantiles of their priors and as `plain` values."""
        whole = np.repeat([[0.0], [1.0]], len(names), axis=1)
        normal = NormalMixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1)))
        if len(names) == 1:
            return 0.0, cls(names, normal, normal.margins, whole, normal_scores(unit), ess)

        def cost_of(tie: MixtureDependence) -> tuple[float, MixtureDependence]:
            # One stray draw must not decide the fit of all the others.
            logs = np.maximum(tie.log_density(unit), -math.log(len(unit)))
            free = tie.mixture.free + (0 if tie.is_copula else 2 * len(names))
            return free * math.log(ess) - 2 * ess * float(logs.mean()), tie

        def with_components(points: Array, components: int) -> tuple[float, MixtureDependence]:
            mixture = fit_normals(points, components)
            options = [cls(names, mixture, mixture.margins, whole, points, ess)]
            if points is scores:
                # Restoring the marginals moves a thin ridge off its draws, which may cost more than it gains.
                options.append(replace(options[0], margins=normal.margins * len(names), is_copula=False))
            return min(map(cost_of, options), key=lambda fit: fit[0])

        # Normal scores suit skewed and bounded shapes; the values themselves keep modes and ridges apart.
        scores, values = normal_scores(unit), (plain - plain.mean(axis=0)) / plain.std(axis=0)
        fits = [best_size(partial(with_components, points), _SIZES) for points in (scores, values)]
        cost, best = min(fits, key=lambda fit: fit[0])
        return cost, replace(best, source=best._latent(unit))

    def log_errors(self, unit: Array, rng: np.random.Generator) -> Array:
        """A draw of the error that the finite number of draws leaves in the log density at each point.

        That is the fit to one half of them, over the mean of the fits to both halves.
        """
        half = random_half(self.source, self.ess, rng)
        fits = [fit_normals(self.source[rows], len(self.mixture.weights), 2e-3) for rows in (half, ~half)]
        first, second = (
            replace(self, mixture=own, margins=own.margins if self.is_copula else self.margins).log_density(
                unit
            )
            for own in fits
        )
        return np.asarray(first - np.logaddexp(first, second) + math.log(2))

    def log_bias(self, unit: Array) -> Array:
        """What too few components cost the log density at each point, as far as twice as many show it."""
        if (count := len(self.mixture.weights)) == 1:
            return np.zeros(len(unit))
        fits = [fit_normals(self.source, size) for size in (count, 2 * count)]
        # A fit within edges may be better than any plain one, which then has nothing to say of it.
        gain = np.mean(fits[1].log_density(self.source) - self.mixture.log_density(self.source))
        if gain + math.log(self.inside) < 0:
            return np.zeros(len(unit))
        plain, richer = (fit.log_density(self._latent(unit)) for fit in fits)
        # The richer fit has the lighter tails, so the plain one is left a share.
        return np.asarray(np.logaddexp(richer - plain + math.log(0.9), math.log(0.1)))

    def within(
        self, inside: Callable[[Array], Mask], unit: Array, ess: float, rng: np.random.Generator
    ) -> "MixtureDependence":
        """The dependence refitted to the draws `unit` where `inside` holds, so that it keeps its height up to an edge."""
        draws, smooth = self._latent(unit), self.mixture
        # The broad component lets the fit see what it would put far from the draws.
        spread = np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)) + 1e-10 * np.eye(len(self.names)))
        proposal = NormalMixture(
            np.r_[0.8 * smooth.weights, 0.2],
            np.vstack([smooth.means, draws.mean(axis=0)]),
            np.concatenate([smooth.factors, 2 * spread[None]]),
        )

        def kept(mixture: NormalMixture) -> Array:
            tried = quasi_random(mixture, _NOISE_DRAWS, rng)
            return tried[
                inside(np.column_stack([own.cdf(x) for own, x in zip(self.margins, tried.T, strict=True)]))
            ]

        noise = kept(proposal)
        points, signs = np.vstack([draws, noise]), np.repeat([1.0, -1.0], [len(draws), len(noise)])
        logs = proposal.log_density(points)

        def with_components(components: int) -> tuple[float, NormalMixture]:
            start = fit_normals(draws[:: 1 + len(draws) // 3000], components, 5e-3)
            mixture = _noise_contrastive_fit(start, points, signs, logs + math.log(_NOISE_DRAWS / len(draws)))
            mean = float(mixture.log_density(draws).mean()) - math.log(len(kept(mixture)) / _NOISE_DRAWS)
            return mixture.free * math.log(ess) - 2 * ess * mean, mixture

        best = best_size(with_components, _SIZES[:6])[1]
        return replace(self, mixture=best, is_copula=False, inside=len(kept(best)) / _NOISE_DRAWS)

    def cut(self, ends: Mapping[str, Array]) -> "MixtureDependence":
        """The dependence truncated to two quantiles of some priors.

        The deepest cut goes first, where it wastes no draws.
        """
        limits = np.column_stack([ends.get(name, (0.0, 1.0)) for name in self.names])
        order, old = np.argsort(limits[1] - limits[0], kind="stable"), self.mixture
        roots = old.factors[:, order]
        mixture = NormalMixture(
            old.weights,
            old.means[:, order],
            np.linalg.cholesky(roots @ roots.transpose(0, 2, 1)).astype(float),
        )
        names, margins = zip(*((self.names[index], self.margins[index]) for index in order), strict=True)
        return MixtureDependence(
            names, mixture, margins, limits[:, order], self.source[:, order], self.ess, False, self.inside
        )

    @cached_property
    def _tables(self) -> list[tuple[Array, Array]]:
        """Each margin's normal score at many values, since a sampler needs the inverse at every step."""
        grids = [
            np.unique(margin.centres + margin.scales * np.linspace(-9, 9, 721)[:, None])
            for margin in self.margins
        ]
        return [
            (np.maximum.accumulate(normal_scores(margin.cdf(grid))), grid)
            for margin, grid in zip(self.margins, grids, strict=True)
        ]

    def _latent(self, unit: Array) -> Array:
        scores = np.clip(normal_scores(self.ends[0] + np.ptp(self.ends, axis=0) * unit), -7.5, 7.5)
        return np.column_stack(
            [np.interp(x, *table) for x, table in zip(scores.T, self._tables, strict=True)]
        )

    @cached_property
    def _first(self) -> tuple[float, float]:
        """The start and span of the first coordinate's distribution function within its cut."""
        start, end = self.mixture.margins[0].cdf(self.margins[0].quantile(self.ends[:, 0]))
        start, end = np.where(self.ends[:, 0] == [0, 1], [0, 1], [start, end])
        return float(start), max(float(end - start), EDGE)

    def log_density(self, unit: Array) -> Array:
        latent = self._latent(unit)
        alone = sum(margin.log_density(x) for margin, x in zip(self.margins, latent.T, strict=True))
        stretch = np.log(np.ptp(self.ends, axis=0)).sum() - math.log(self._first[1])
        return np.asarray(self.mixture.log_density(latent) - alone + stretch)

    def from_unit(self, unit: Array) -> Array:
        """Rosenblatt's map: each coordinate is a quantile of its distribution given those before it."""
        mixture, unit = self.mixture, unit.copy()
        unit[:, 0] = self._first[0] + self._first[1] * unit[:, 0]
        log_weights = np.tile(np.log(mixture.weights), (len(unit), 1))
        whitened = np.zeros((len(unit), *mixture.means.shape))
        for index, margin in enumerate(self.margins):
            centres = mixture.means[:, index] + (whitened * mixture.factors[:, index]).sum(axis=2)
            scales = mixture.factors[:, index, index]
            given = ScalarMixture(special.softmax(log_weights, axis=1), centres, scales)
            values = given.quantile(np.clip(unit[:, index], EDGE, 1 - EDGE))
            whitened[:, :, index] = (values[:, None] - centres) / scales
            log_weights -= whitened[:, :, index] ** 2 / 2 + np.log(scales)
            unit[:, index] = margin.cdf(values)
        return np.asarray((unit.clip(0, 1) - self.ends[0]) / np.ptp(self.ends, axis=0))
