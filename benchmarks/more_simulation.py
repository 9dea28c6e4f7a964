"""The verdict `more_simulation`: how often it warns with and without cause, and how true its forecast is.

python benchmarks/more_simulation.py [SOUND STUDIES] [STARVED STUDIES]

Each study has its own design, truth and data, for a nonlinear simulator of 3 parameters and 8 observables.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

import calib
from calib import Calibration, more_simulation
from calib.core.arrays import Array, as_points
from calib.study.base import Context

TIMES = np.linspace(0.25, 2, 8)
OBSERVABLES = tuple(f"y{index}" for index in range(len(TIMES)))
KINDS = {"sound": (50, 0.03, 0.03), "starved": (12, 0.002, 0.002)}
"""Runs, the error of a run, and the error of the data."""


def damped(a: Array, b: Array, c: Array) -> Array:
    return np.asarray((1 + a) * np.exp(-b * TIMES[:, None]) * np.cos((1 + 2 * c) * TIMES[:, None])).T


def exact(a: Array, b: Array, c: Array) -> dict[str, Array]:
    return as_points(damped(a, b, c), OBSERVABLES)


def fit(experiment: calib.Experiment, seed: int) -> tuple[Calibration, calib.Posterior]:
    study = calib.Study(parameters=dict.fromkeys("abc", calib.Uniform(0, 1)), experiments=[experiment])
    calibration = study.calibration(Context(seed, calib.Workers(1)))
    settings = calib.SamplerSettings(ess=500, evidence=False)
    return calibration, calib.sample(calibration.parameters, calibration.likelihood, settings, seed=seed)


def trial(seed: int, runs: int, noise: float, error: float) -> tuple[bool, float, float]:
    """Whether it warns, and the forecast and true width with an exact model, over the emulated width."""
    rng = np.random.default_rng(seed)
    inputs = qmc.LatinHypercube(3, rng=rng).random(runs)
    outputs = rng.normal(damped(*inputs.T), noise)
    table = calib.RunTable(tuple("abc"), OBSERVABLES, inputs, outputs, np.full_like(outputs, noise))
    data = calib.Data.from_errors(OBSERVABLES, rng.normal(damped(*rng.random((3, 1)))[0], error), error)
    experiment = calib.Experiment(calib.Runs(table), data, extrapolate=True)
    calibration, posterior = fit(experiment, seed)
    (advice,) = more_simulation(calibration, posterior, seed=seed)
    name, known = advice.parameter, fit(replace(experiment, model=exact), seed)[1]
    return advice.check.status == "warn", advice.exact.widths[name], known[name].std() / posterior[name].std()


def main(counts: list[int]) -> None:
    for (kind, setup), count in zip(KINDS.items(), counts, strict=True):
        warned, forecast, true = np.array([trial(seed, *setup) for seed in range(1, count + 1)]).T
        low, high = np.quantile(forecast / true, [0.1, 0.9])
        print(
            f"{kind}: {warned.sum():.0f} of {count} warn. Width with an exact model: forecast {np.median(forecast):.2f}, "
            f"true {np.median(true):.2f} (medians); 80% of their ratios lie in {low:.2f} to {high:.2f}",
            flush=True,
        )
    print(f"{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    given = [int(each) for each in sys.argv[1:]]
    with threadpool_limits(1):
        main(given + [100, 20][len(given) :])
