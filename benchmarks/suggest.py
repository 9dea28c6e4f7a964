"""How many runs a given posterior accuracy takes: suggested runs against a Latin hypercube.

python benchmarks/suggest.py [SEEDS]

The simulator is a Breit-Wigner resonance that interferes with a sloping background: 5 parameters, 12
energies. Each seed draws its own truth and data. The known posterior is sampled with the exact formula.
The error of a posterior is the largest Wasserstein distance of a marginal from the known one, in known
standard deviations. Both designs climb one ladder of sizes, and stop where the error is first within ACCURACY.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
from scipy.stats import wasserstein_distance
from threadpoolctl import threadpool_limits

import calib
from calib import next_runs
from calib.core.arrays import Array, as_matrix, as_points
from calib.simulation.designs import latin_hypercube
from calib.simulation.spec import Range
from calib.study.base import Context

BOX = {
    "mass": (-0.6, 0.6),
    "width": (0.6, 1.6),
    "strength": (0.6, 1.8),
    "phase": (0.0, 1.5),
    "slope": (-0.2, 0.2),
}
ENERGIES = np.linspace(-1.5, 1.5, 12)
OBSERVABLES = tuple(f"sigma_{index}" for index in range(len(ENERGIES)))
DATA_ERROR, RUN_ERROR = 0.04, 0.008
"""Both relative."""
ACCURACY = 0.2
LADDER = (20, 28, 40, 56, 80, 112, 160, 224, 320)
PRIORS = {name: calib.Uniform(*ends) for name, ends in BOX.items()}


def cross_section(inputs: Array) -> Array:
    mass, width, strength, phase, slope = inputs.T[:, :, None]
    resonance = strength * np.exp(1j * phase) * (width / 2) / (mass - ENERGIES - 0.5j * width)
    return np.asarray(0.5 + np.abs(resonance + 1 + slope * ENERGIES) ** 2)


def exact(mass: Array, width: Array, strength: Array, phase: Array, slope: Array) -> dict[str, Array]:
    return as_points(cross_section(np.column_stack([mass, width, strength, phase, slope])), OBSERVABLES)


class Problem:
    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)
        low, high = np.array(list(BOX.values())).T
        truth = cross_section(low + (high - low) * self.rng.uniform(0.1, 0.9, (1, len(BOX))))[0]
        measured = self.rng.normal(truth, DATA_ERROR * truth)
        self.data = calib.Data.from_errors(OBSERVABLES, measured, DATA_ERROR * truth)
        self.known = self.fit(calib.Experiment(exact, self.data), ess=8000)[1]

    def fit(self, experiment: calib.Experiment, ess: int = 1000):
        study = calib.Study(parameters=PRIORS, experiments=[experiment])
        calibration = study.calibration(Context(self.seed, calib.Workers(1)))
        settings = calib.SamplerSettings(ess=ess, evidence=False)
        return calibration, calib.sample(
            calibration.parameters, calibration.likelihood, settings, seed=self.seed
        )

    def fit_runs(self, inputs: Array, outputs: Array):
        table = calib.RunTable(tuple(BOX), OBSERVABLES, inputs, outputs, RUN_ERROR * outputs)
        return self.fit(calib.Experiment(calib.Runs(table), self.data))

    def simulate(self, inputs: Array) -> Array:
        values = cross_section(inputs)
        return self.rng.normal(values, RUN_ERROR * values)

    def hypercube(self, runs: int) -> Array:
        ranges = {name: Range(low=low, high=high) for name, (low, high) in BOX.items()}
        return np.array([[point[name] for name in BOX] for point in latin_hypercube(ranges, runs, self.seed)])

    def error(self, posterior: calib.Posterior) -> float:
        known = self.known
        return max(wasserstein_distance(posterior[name], known[name]) / known[name].std() for name in BOX)

    def hypercube_errors(self) -> Iterator[float]:
        """A fresh, optimised hypercube of each size."""
        for runs in LADDER:
            inputs = self.hypercube(runs)
            yield self.error(self.fit_runs(inputs, self.simulate(inputs))[1])

    def suggested_errors(self) -> Iterator[float]:
        """The smallest hypercube, and one suggested batch for each further rung."""
        inputs = self.hypercube(LADDER[0])
        outputs = self.simulate(inputs)
        for count in np.diff(LADDER).tolist():
            calibration, posterior = self.fit_runs(inputs, outputs)
            yield self.error(posterior)
            new = as_matrix(next_runs(calibration, posterior, count, seed=self.seed).points, tuple(BOX))
            inputs, outputs = np.vstack([inputs, new]), np.vstack([outputs, self.simulate(new)])
        yield self.error(self.fit_runs(inputs, outputs)[1])


def climb(errors: Iterator[float]) -> tuple[float, str]:
    """The runs needed, or infinity beyond the ladder, and the errors on the way."""
    seen = []
    for runs, error in zip(LADDER, errors, strict=True):
        seen.append(f"{error:.2f}")
        if error <= ACCURACY:
            return runs, " ".join(seen)
    return np.inf, " ".join(seen)


def main(seeds: int) -> None:
    needed = []
    for seed in range(1, seeds + 1):
        problem = Problem(seed)
        suggested, hypercube = climb(problem.suggested_errors()), climb(problem.hypercube_errors())
        needed.append((suggested[0], hypercube[0]))
        print(f"seed {seed:2}  suggested {suggested[0]:4g} ({suggested[1]})", end="  ")
        print(f"hypercube {hypercube[0]:4g} ({hypercube[1]})", flush=True)
    suggested_runs, hypercube_runs = np.array(needed).T
    # A hypercube that fails on every rung counts as needing the last, which is against the suggestions.
    ratios = suggested_runs / np.minimum(hypercube_runs, LADDER[-1])
    print(f"median runs: suggested {np.median(suggested_runs):g}, hypercube {np.median(hypercube_runs):g}")
    print(
        f"median ratio {np.median(ratios):.2f} (from {ratios.min():.2f} to {ratios.max():.2f}); the target is 0.5"
    )
    print(f"{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
