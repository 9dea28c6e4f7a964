"""Coordinates in which a posterior looks more nearly normal.

A prior that is stated for a logarithm is worked in that logarithm. A *warped* parameter then has its bounds
sent to infinity. A *straight* one is left as it is, which keeps a narrow ridge straight.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask
from calib.core.parameters import Parameters
from calib.core.priors import Normal, OnLogarithm
from calib.inference.sampling.target import Sample, Target

FINEST_STEP = 1e-7
_ROOT_TWO_PI = float(np.sqrt(2 * np.pi))
_TINY = 1e-300


@dataclass(frozen=True)
class Reparametrisation:
    logged: Mask
    warped: Mask
    low: Array
    high: Array
    centre: Array
    width: Array
    step: float = FINEST_STEP
    """The step of a forward difference."""

    @classmethod
    def unbounded(cls, parameters: Parameters) -> "Reparametrisation":
        given = parameters.priors.values()
        priors = [prior.of_logarithm if isinstance(prior, OnLogarithm) else prior for prior in given]
        low, high, centre, width = np.transpose([(*each.bounds, each.median, each.width) for each in priors])
        normal = np.array([isinstance(prior, Normal) for prior in priors]) & np.isinf(low) & np.isinf(high)
        logged = np.array([isinstance(prior, OnLogarithm) for prior in given])
        return cls(logged, ~normal, low, high, centre, width)

    @property
    def straight(self) -> "Reparametrisation":
        return replace(self, warped=np.zeros_like(self.warped))

    @cached_property
    def _kinds(self) -> list[Mask]:
        """The warped parameters with two bounds, with one, and with none."""
        ends = np.isfinite(self.low).astype(int) + np.isfinite(self.high)
        return [self.warped & (ends == count) for count in (2, 1, 0)]

    @cached_property
    def _anchor(self) -> tuple[Array, Array]:
        """The one bound of each one-sided parameter, and the signed distance from it to the median."""
        sided = self._kinds[1]
        bound = np.where(np.isfinite(self.low), self.low, self.high)[sided]
        return bound, self.centre[sided] - bound

    def to_latent(self, values: Array) -> Array:
        plain = values.copy()
        plain[:, self.logged] = np.log(np.maximum(values[:, self.logged], _TINY))
        boxed, sided, heavy = self._kinds
        latent = (plain - self.centre) / self.width
        if boxed.any():
            above, below = plain[:, boxed] - self.low[boxed], self.high[boxed] - plain[:, boxed]
            nearer = np.maximum(np.minimum(above, below) / (self.high - self.low)[boxed], _TINY)
            latent[:, boxed] = np.copysign(special.ndtri(nearer), above - below)
        if sided.any():
            bound, reach = self._anchor
            latent[:, sided] = np.log(np.maximum((plain[:, sided] - bound) / reach, _TINY))
        if heavy.any():
            latent[:, heavy] = np.arcsinh(latent[:, heavy])
        return latent

    def from_latent(self, latent: Array) -> Array:
        boxed, sided, heavy = self._kinds
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.centre + self.width * latent
            if boxed.any():
                low, high, own = self.low[boxed], self.high[boxed], latent[:, boxed]
                inward = (high - low) * special.ndtr(-np.abs(own))
                values[:, boxed] = np.where(own < 0, low + inward, high - inward)
            if sided.any():
                bound, reach = self._anchor
                values[:, sided] = bound + reach * np.exp(latent[:, sided])
            if heavy.any():
                values[:, heavy] = self.centre[heavy] + self.width[heavy] * np.sinh(latent[:, heavy])
            # Rounding onto a bound, or an overflow, must not reach a model that may be undefined there.
            values[~((values > self.low) & (values < self.high) & (np.abs(values) < 1e100))] = np.nan
            values[:, self.logged] = np.exp(values[:, self.logged])
        return values

    def log_stretch(self, latent: Array, values: Array) -> Array:
        """log |d value / d latent| for each parameter."""
        boxed, sided, heavy = self._kinds
        logs = (
            np.log(np.where(boxed, (self.high - self.low) / _ROOT_TWO_PI, self.width))
            - 0.5 * (boxed * latent) ** 2
        )
        if sided.any():
            logs[:, sided] = np.log(np.abs(self._anchor[1])) + latent[:, sided]
        if heavy.any():
            logs[:, heavy] += np.logaddexp(latent[:, heavy], -latent[:, heavy]) - np.log(2)
        if self.logged.any():
            logs[:, self.logged] += np.log(np.maximum(values[:, self.logged], _TINY))
        return logs

    def log_density(self, sample: Sample, latent: Array) -> Array:
        """The sample's density in these coordinates."""
        logs = sample.log_density() + self.log_stretch(latent, sample.values).sum(axis=1)
        return np.where(np.isnan(logs), -np.inf, logs)

    def with_gradient(self, target: Target, latent: Array) -> tuple[Sample, Array]:
        """The gradient of `log_density`: analytic where the likelihood has one, else by differences."""
        with np.errstate(over="ignore", invalid="ignore"):
            if target.has_gradients:
                sample, slopes = target.with_gradient(self.from_latent(latent), self.step)
                gradient = self._pull_back(latent, sample.values, slopes)
            else:
                around = target.evaluate(self.from_latent(self._stencil(latent)))
                sample, gradient = self._differences(around, latent)
        return sample, np.where(np.isfinite(gradient), gradient, 0.0)

    def _pull_back(self, latent: Array, values: Array, slopes: Array) -> Array:
        boxed, sided, heavy = self._kinds
        stretch = np.exp(self.log_stretch(latent, values))
        stretch[:, sided] *= np.sign(self._anchor[1])
        gradient = slopes * stretch - boxed * latent + sided + heavy * np.tanh(latent)
        gradient[:, self.logged] += stretch[:, self.logged] / values[:, self.logged]
        return np.asarray(gradient)

    def _stencil(self, latent: Array) -> Array:
        size = latent.shape[1]
        return np.asarray(latent[:, None, :] + self.step * np.eye(size + 1, size, -1)).reshape(-1, size)

    def _differences(self, sample: Sample, latent: Array) -> tuple[Sample, Array]:
        logs = self.log_density(sample, self._stencil(latent)).reshape(len(latent), -1)
        slopes = np.nan_to_num((logs[:, 1:] - logs[:, :1]) / self.step, nan=0, posinf=0, neginf=0)
        return sample[:: logs.shape[1]], slopes

    @np.errstate(over="ignore", invalid="ignore")
    def with_covariance(self, target: Target, latent: Array) -> tuple[Sample, Array, Array]:
        """As `with_gradient`, and Gauss and Newton's covariance for a sum of squares. The prior's is about one here."""
        found = target.examples(self.from_latent(self._stencil(latent)))
        residuals = np.where(np.isfinite(found.sample.log_likelihood)[:, None], found.residuals, np.nan)
        stacked = residuals.reshape(len(latent), latent.shape[1] + 1, -1)
        slopes = np.nan_to_num((stacked[:, 1:] - stacked[:, :1]) / self.step)
        precisions, axes = np.linalg.eigh(slopes @ slopes.mT)
        return *self._differences(found.sample, latent), axes / (1 + np.abs(precisions[:, None])) @ axes.mT


def best_coordinates(
    unbounded: Reparametrisation, values: Array, weights: Array | None = None
) -> Reparametrisation:
    """Warp or straighten each parameter, whichever lets one normal distribution fit the points better."""
    size, candidates = values.shape[1], (unbounded.straight, unbounded)
    latents = [coordinates.to_latent(values) for coordinates in candidates]
    stretches = [each.log_stretch(z, values) for each, z in zip(candidates, latents, strict=True)]
    costs = np.average(stretches, 1, weights)
    covariance = moments(np.hstack(latents), weights)[1]

    def entropy(choices: Mask) -> Array:
        columns = np.arange(size) + size * choices
        volume = np.linalg.slogdet(covariance[columns[:, :, None], columns[:, None, :]])[1]
        return np.asarray(0.5 * volume + costs.ravel()[columns].sum(axis=1))

    ends, flips = [], np.eye(size + 1, size, -1, dtype=bool)
    for coordinates in candidates:
        warped = coordinates.warped
        for _ in range(size):
            if not (best := int(np.argmin(entropy(warped ^ flips)))):
                break
            warped = warped ^ flips[best]
        ends.append(warped)
    return replace(unbounded, warped=ends[int(np.argmin(entropy(np.array(ends))))] & unbounded.warped)


def moments(points: Array, weights: Array | None = None) -> tuple[Array, Array]:
    return np.average(points, 0, weights), np.atleast_2d(np.cov(points.T, aweights=weights, bias=True))


def safe_factor(covariance: Array) -> Array:
    """A Cholesky factor, also where the points behind the covariance were too few to span the space."""
    variances = np.diag(covariance)
    jitter = np.diag(1e-13 * len(variances) * variances + 1e-40)
    return np.asarray(np.linalg.cholesky(covariance + jitter), dtype=float)
