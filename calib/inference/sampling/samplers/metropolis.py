"""Random-walk Metropolis-Hastings in the parameters themselves, from draws of the prior."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.core.parameters import Parameters
from calib.inference.sampling.proposals.reparametrisation import safe_factor
from calib.inference.sampling.samplers.chains import Kernel, chain_sampler, without_stragglers
from calib.inference.sampling.samplers.moves import accept
from calib.inference.sampling.samplers.stage import Job
from calib.inference.sampling.settings import RUNS
from calib.inference.sampling.target import Sample


@dataclass(frozen=True)
class RandomWalk(Kernel):
    """Each run learns its normal step from its own walkers during warm-up."""

    name = "Metropolis-Hastings"
    factors: Array
    """The factors of each run's step covariance, (runs, parameters, parameters)."""
    scales: Array
    """The scale of each run's step, (runs,)."""

    @classmethod
    def start(cls, parameters: Parameters) -> "RandomWalk":
        widths = np.diag([prior.width for prior in parameters.priors.values()])
        return cls(np.tile(widths, (RUNS, 1, 1)), np.full(RUNS, 0.3))

    def walk(
        self, job: Job, walkers: Sample, steps: int, tune: bool, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        scales, path = self.scales, []
        for _ in range(steps):
            normal = rng.standard_normal(walkers.reshape(RUNS, -1).values.shape) * scales[:, None, None]
            step = (normal @ self.factors.transpose(0, 2, 1)).reshape(len(walkers), -1)
            proposed = job.target.evaluate(walkers.values + step)
            accepted = accept(proposed.log_density() - walkers.log_density(), rng)
            walkers = walkers.updated(accepted, proposed)
            if tune:
                scales = scales * np.exp(0.3 * (accepted.reshape(RUNS, -1).mean(axis=1) - 0.3))
            path.append(walkers.table)
        return Sample(np.stack(path, axis=1)), replace(self, scales=scales)

    def adapted(
        self, job: Job, window: Sample, ess: float, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        late, size = window.values[:, window.table.shape[1] // 2 :], job.target.size
        # About each walker's own mean, since walkers in separate modes would inflate the step.
        centred = (late - late.mean(axis=1, keepdims=True)).reshape(RUNS, -1, size)
        covariances = centred.transpose(0, 2, 1) @ centred / centred.shape[1]
        before = self.factors * self.scales[:, None, None]
        covariances += 0.01 * before @ before.transpose(0, 2, 1)
        factors = np.array([safe_factor(covariance) for covariance in covariances])
        return without_stragglers(window, rng), RandomWalk(factors, np.full(RUNS, 2.38 / size**0.5))


METROPOLIS = chain_sampler(
    lambda target: RandomWalk.start(target.parameters), lambda parameters, settings: settings.walkers or 16
)
