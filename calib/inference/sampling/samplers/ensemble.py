"""emcee: independent ensembles, each started from the prior."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from calib.core.arrays import Array
from calib.inference.sampling.samplers.chains import Kernel, chain_sampler
from calib.inference.sampling.samplers.stage import Job
from calib.inference.sampling.settings import RUNS, SamplerSettings, walker_count
from calib.inference.sampling.target import Sample, Target

MOVES: tuple[tuple[str, dict[str, float], float], ...] = (
    ("DEMove", {}, 0.8),
    ("DEMove", {"gamma0": 1.0}, 0.1),
    ("StretchMove", {}, 0.1),
)
"""emcee's moves, with their options and shares. A step of a whole difference crosses between modes. emcee's
snooker move is left out: it is biased."""


def ensemble_size(parameters: int, settings: SamplerSettings) -> int:
    return walker_count(settings, max(32, 4 * parameters), max(2 * parameters, 4), parameters)


@dataclass(frozen=True)
class Ensembles(Kernel):
    name = "emcee"

    def walk(
        self, job: Job, walkers: Sample, steps: int, tune: bool, rng: np.random.Generator
    ) -> tuple[Sample, Kernel]:
        seeds = rng.integers(2**32, size=RUNS).tolist()
        runs = list(zip(walkers.reshape(RUNS, -1).table, seeds, strict=True))
        return Sample.join(job.target.map_runs(partial(_run, steps), runs, steps * len(walkers))), self


EMCEE = chain_sampler(lambda target: Ensembles(), ensemble_size)


def _run(steps: int, target: Target, run: tuple[Array, int]) -> Sample:
    import emcee

    def log_density(values: Array) -> Array:
        sample = target.evaluate(values)
        return np.column_stack([sample.log_density(), sample.table[:, -2:]])

    walkers, seed = Sample(run[0]), run[1]
    moves = [(getattr(emcee.moves, name)(**options), share) for name, options, share in MOVES]
    sampler = emcee.EnsembleSampler(len(walkers), target.size, log_density, moves=moves, vectorize=True)
    # emcee takes a seed only in this form, and ignores any other.
    random_state = np.random.RandomState(seed).get_state()
    state = emcee.State(walkers.values, walkers.log_density(), walkers.table[:, -2:], random_state, copy=True)
    states = sampler.sample(state, iterations=steps, store=False, skip_initial_state_check=True)
    return Sample(np.stack([np.hstack([state.coords, state.blobs]) for state in states], axis=1))
