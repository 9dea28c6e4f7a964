"""Chains that alternate a local move with a jump between modes."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.inference.sampling.proposals.mixtures import Proposal, fit_mixture
from calib.inference.sampling.samplers.chains import Chains, Kernel, Pace
from calib.inference.sampling.samplers.moves import Hamiltonian, differential, jump
from calib.inference.sampling.samplers.stage import Job
from calib.inference.sampling.settings import RUNS
from calib.inference.sampling.target import Sample

_DIVERGENT_SHARE, _DIVERGENT_BY_CHANCE = 0.005, 3
"""The share of the trajectories that may diverge, and how many more by chance, before chains avoid real mass."""
_WALLED, _WALLS_COST = 0.1, 1.5
"""Where this share of the draws falls beyond a bound, so do many trajectories. They then move in coordinates without
bounds, unless those bend a ridge so that they get longer by the second factor."""
FIRST_STEP = 0.5


def start_guided(
    job: Job, particles: Sample, log_evidence: float, step: float | None, rng: np.random.Generator
) -> Chains:
    """Start chains from the particles. `step` is that of the leapfrog, or None for moves without gradients."""
    gradients = step is not None
    kernel = Guided.fit(job, particles, len(particles) / 2, log_evidence, step, rng)
    count = RUNS * (job.settings.walkers or job.effort.walkers * (1 if gradients else 2))
    walkers = particles[rng.choice(len(particles), count, replace=count > len(particles))]
    return Chains.start(kernel, walkers, 12 if gradients else 50)


@dataclass(frozen=True)
class Guided(Kernel):
    proposal: Proposal
    log_evidence: float
    archive: Array
    hamiltonian: Hamiltonian | None
    trajectories: int = 0
    divergences: int = 0
    """Both count since the kernel was fitted, or its step was halved."""

    @classmethod
    def fit(
        cls,
        job: Job,
        points: Sample,
        ess: float,
        log_evidence: float,
        step: float | None,
        rng: np.random.Generator,
    ) -> "Guided":
        fitted = fit_mixture(job.coordinates, points.values, None, max(ess, 50), rng)
        coordinates, values, moves = fitted.coordinates[0], rng.permutation(points.values)[:4000], None
        if step is not None:
            walled = np.isnan(fitted.draw(400, rng)).any(axis=1).mean() > _WALLED
            for each in (coordinates, job.coordinates)[: 1 + walled]:
                latent = each.to_latent(values[: max(256, 16 * job.target.size)])
                found = Hamiltonian.fit(each, latent, each.with_gradient(job.target, latent)[1], step)
                moves = moves if moves and found.duration > _WALLS_COST * moves.duration else found
        return cls(job.proposal(fitted, log_evidence), log_evidence, coordinates.to_latent(values), moves)

    @property
    def name(self) -> str:  # type: ignore[override]
        return "Hamiltonian Monte Carlo" if self.hamiltonian else "differential evolution"

    @property
    def pace(self) -> Pace:
        return Pace(8, 5) if self.hamiltonian else Pace(50, 50)

    @property
    def problem(self) -> str:
        if self.divergences > _DIVERGENT_SHARE * self.trajectories + _DIVERGENT_BY_CHANCE:
            return f"{self.divergences / self.trajectories:.1%} of the trajectories diverged"
        return ""

    def walk(
        self, job: Job, walkers: Sample, steps: int, tune: bool, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        target, coordinates, hamiltonian = job.target, self.proposal.coordinates[0], self.hamiltonian
        gradient, stale = np.empty_like(walkers.values), np.ones(len(walkers), dtype=bool)
        path, divergences = [], self.divergences
        for _ in range(steps):
            if hamiltonian:
                if stale.any():
                    latent = hamiltonian.coordinates.to_latent(walkers.values[stale])
                    gradient[stale] = hamiltonian.coordinates.with_gradient(target, latent)[1]
                moved = hamiltonian.move(target, walkers, gradient, rng)
                walkers, gradient = moved.ends, moved.gradient
                divergences += int(moved.diverged.sum())
                hamiltonian = hamiltonian.tuned(moved) if tune else hamiltonian
            else:
                walkers = differential(target, walkers, coordinates, self.archive, rng)
            # A jump needs no gradient, so several cost little beside one trajectory.
            jumps = int(np.ceil(hamiltonian.steps / 2)) if hamiltonian else 1
            walkers, stale = jump(target, walkers, self.proposal, 1.0, rng, jumps)
            path.append(walkers.table)
        trajectories = self.trajectories + steps * len(walkers)
        kernel = replace(self, hamiltonian=hamiltonian, trajectories=trajectories, divergences=divergences)
        return Sample(np.stack(path, axis=1)), kernel

    def refined(self, job: Job, kept: Sample, ess: float, rng: np.random.Generator) -> Kernel:
        if self.hamiltonian and self.problem:
            shorter = replace(self.hamiltonian, step=self.hamiltonian.step / 2)
            return replace(self, hamiltonian=shorter, trajectories=0, divergences=0)
        better = Guided.fit(job, kept.reshape(-1), max(2 * ess, len(kept)), self.log_evidence, None, rng)
        return replace(self, proposal=better.proposal, archive=better.archive)

    def adapted(
        self, job: Job, window: Sample, ess: float, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        step = self.hamiltonian.step if self.hamiltonian else None
        points = window[:, window.table.shape[1] // 4 :].reshape(-1)
        return window[:, -1], Guided.fit(job, points, max(2 * ess, len(window)), self.log_evidence, step, rng)
