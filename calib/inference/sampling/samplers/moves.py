"""Metropolis-Hastings moves of a whole batch of points. Each leaves its target unchanged."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Mask
from calib.inference.sampling.proposals.mixtures import Proposal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation, moments, safe_factor
from calib.inference.sampling.target import Sample, Target

_MOST_STEPS = 64
_SHORT_SHARE, _SHORT_STEP = 0.05, 0.2
"""Now and then a much shorter step lets a point into, or out of, a narrow neck."""


def accept(log_ratio: Array, rng: np.random.Generator) -> Mask:
    return log_ratio > -rng.standard_exponential(len(log_ratio))


def jump(
    target: Target,
    current: Sample,
    proposal: Proposal,
    power: float,
    rng: np.random.Generator,
    times: int = 1,
) -> tuple[Sample, Mask]:
    """Independent draws from the proposal, under a `power` of the likelihood. Also returns which points moved."""
    count = len(current)
    offered = Sample.join([current, target.evaluate(proposal.draw(times * count, rng))])
    weights, rows = offered.log_density(power) - proposal.log_density(offered.values), np.arange(count)
    for candidates in np.arange(count, len(offered)).reshape(times, count):
        rows = np.where(accept(weights[candidates] - weights[rows], rng), candidates, rows)
    return offered[rows], rows >= count


def differential(
    target: Target, current: Sample, coordinates: Reparametrisation, archive: Array, rng: np.random.Generator
) -> Sample:
    """A step along the difference of two fixed latent points (ter Braak and Vrugt, Stat. Comput. 18, 435)."""
    count, size = current.values.shape
    first, second = archive[rng.integers(len(archive), size=(2, count))]
    scales = 2.38 / np.sqrt(2 * size) * np.exp(0.3 - rng.exponential(0.8, count))
    # A whole difference carries a point from one mode to its place in another.
    scales[rng.random(count) < 0.05] = 1
    here = coordinates.to_latent(current.values)
    there = here + scales[:, None] * (first - second)
    proposed = target.evaluate(coordinates.from_latent(there))
    change = coordinates.log_density(proposed, there) - coordinates.log_density(current, here)
    return current.updated(accept(change, rng), proposed)


class Trajectories(NamedTuple):
    ends: Sample
    gradient: Array
    accepted: Mask
    diverged: Mask
    """Where the step was too long for the curvature. Chains that often diverge avoid such places."""
    walled: Mask
    """Which crossed a bound or a cut. No shorter step would have had them accepted."""


@dataclass(frozen=True)
class Hamiltonian:
    """Leapfrog trajectories of random length, with a dense metric."""

    coordinates: Reparametrisation
    factor: Array
    """The matrix that maps a momentum to a velocity in latent coordinates."""
    duration: float
    step: float

    @classmethod
    def fit(
        cls, coordinates: Reparametrisation, latent: Array, gradient: Array, step: float
    ) -> "Hamiltonian":
        """The moves whose metric suits these points.

        It is the geometric mean of their covariance and their gradients' inverse covariance. For a normal
        distribution that is exact with few points, and it follows the stiff directions of others.
        """
        factor = safe_factor(moments(latent)[1])
        white = gradient @ factor
        # One point on a cliff must not set the metric for all.
        norms = np.linalg.norm(white, axis=1, keepdims=True)
        white *= np.minimum(1, 4 * np.median(norms) / (norms + 1e-300))
        stiffness, axes = np.linalg.eigh(moments(white)[1])
        shrink = np.maximum(stiffness, 0.3) ** -0.25
        return cls(coordinates, factor @ axes * shrink, float(np.pi / 2 / shrink.min()), step)

    @property
    def steps(self) -> float:
        return min(self.duration / self.step, _MOST_STEPS)

    def tuned(self, last: Trajectories) -> "Hamiltonian":
        accepted = (last.accepted[~last.walled].sum() + 0.5) / ((~last.walled).sum() + 1)
        change = accepted - 0.75 - min(15 * last.diverged.mean(), 0.5)
        return replace(self, step=float(np.clip(self.step * np.exp(change), 1e-6, 1.5)))

    def move(
        self, target: Target, current: Sample, gradient: Array, rng: np.random.Generator
    ) -> Trajectories:
        """Follow one trajectory from each point. `gradient` is the current points', and the moved points' is returned."""
        latent = self.coordinates.to_latent(current.values)
        momentum = rng.standard_normal(latent.shape)
        kinetic = 0.5 * (momentum**2).sum(axis=1)
        before = self.coordinates.log_density(current, latent) - kinetic
        shortened = np.where(rng.random(len(latent)) < _SHORT_SHARE, _SHORT_STEP, 1.0)
        step = (self.step * shortened * rng.uniform(0.7, 1.3, len(latent)))[:, None]
        count = int(np.ceil(self.steps * rng.uniform(0.6, 1.2)))
        proposed, force, walled = current, gradient, np.zeros(len(latent), dtype=bool)
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(count):
                momentum = momentum + step / 2 * (force @ self.factor)
                latent = latent + step * (momentum @ self.factor.T)
                proposed, force = self.coordinates.with_gradient(target, latent)
                momentum = momentum + step / 2 * (force @ self.factor)
                walled |= np.isinf(proposed.log_density())
            gained = 0.5 * (momentum**2).sum(axis=1) - kinetic
            change = self.coordinates.log_density(proposed, latent) - kinetic - gained - before
        accepted = accept(change, rng)
        # A point that merely ends beyond a wall has gained no speed.
        diverged = ~(change > -25) & ~(gained < 25)
        gradient = np.where(accepted[:, None], force, gradient)
        return Trajectories(
            current.updated(accepted, proposed), gradient, accepted, diverged, walled & ~diverged
        )
