"""Random-walk Metropolis-Hastings in the parameters themselves, from draws of the prior."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array
from calib.inference.sampling.proposals.reparametrisation import safe_factor
from calib.inference.sampling.samplers.chains import Kernel, chain_sampler, without_stragglers
from calib.inference.sampling.samplers.moves import accept
from calib.inference.sampling.samplers.stage import Job
from calib.inference.sampling.target import Sample, Target

_ACCEPTANCE = 0.3


@dataclass(frozen=True)
class RandomWalk(Kernel):
    """A normal step, whose shape and size are learnt during warm-up."""

    name = "Metropolis-Hastings"
    factor: Array
    """Of the step's covariance."""

    def walk(
        self, job: Job, walkers: Sample, steps: int, tune: bool, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        factor, path = self.factor, []
        for _ in range(steps):
            proposed = job.target.evaluate(
                walkers.values + rng.standard_normal(walkers.values.shape) @ factor.T
            )
            accepted = accept(proposed.log_density() - walkers.log_density(), rng)
            walkers = walkers.updated(accepted, proposed)
            factor = factor * np.exp(0.3 * (accepted.mean() - _ACCEPTANCE)) if tune else factor
            path.append(walkers.table)
        return Sample(np.stack(path, axis=1)), RandomWalk(factor)

    def adapted(
        self, job: Job, window: Sample, ess: float, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        late, size = window.values[:, window.table.shape[1] // 2 :], job.target.size
        # About each walker's own mean, since walkers in separate modes would inflate the step.
        centred = (late - late.mean(axis=1, keepdims=True)).reshape(-1, size)
        covariance = centred.T @ centred / len(centred) + 0.01 * self.factor @ self.factor.T
        return without_stragglers(window, rng), RandomWalk(2.38 / size**0.5 * safe_factor(covariance))


def _start(target: Target) -> RandomWalk:
    return RandomWalk(0.3 * np.diag([prior.width for prior in target.parameters.priors.values()]))


METROPOLIS = chain_sampler(_start, lambda parameters, settings: settings.walkers or 16)
