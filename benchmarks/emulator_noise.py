"""Is the emulator's stated error the true one, on made-up grids where the noise exceeds the signal?

    python benchmarks/emulator_noise.py [--seeds 20] [--first 0] [CASE ...]

Each table has 252 grid points in three parameters and 12 observables. The figure is the root mean square of
the stated error over that of the true one, on 300 points of the box.
"""

import argparse
import time
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from calib import EmulatorSettings, RunTable, Workers, fit_emulator

GRID = np.array(list(product(np.linspace(0, 1, 6), np.linspace(0, 1, 6), np.linspace(0, 1, 7))))
NAMES, OBSERVABLES = ("a", "b", "c"), 12
CASES = {
    "gentle": {},
    "wavy": {"frequency": 2.5},
    "faint": {"signal": 0.25},
    "clustered": {"extra": 60, "shared": 0.3},
    "rough errors": {"batches": 10},
    "components": {"basis": "auto"},
}


def made_up(rng, signal=0.7, frequency=1.0, extra=0, shared=0.0, batches=None, basis="observables"):
    """Signals of up to `signal` times the noise, and the settings to fit them with."""
    waves, phases = frequency * rng.normal(size=(3, 8)), rng.uniform(0, 2 * np.pi, 8)
    mixing = rng.normal(size=(8, OBSERVABLES))
    mixing *= (
        signal * rng.uniform(0.4, 1.3, OBSERVABLES) / (np.cos(GRID @ waves + phases) @ mixing).std(axis=0)
    )

    def truth(x):
        return np.cos(x @ waves + phases) @ mixing

    x = np.vstack([GRID, rng.normal([0.3, 0.7, 0.6], 0.1, (extra, 3)).clip(0, 1)])
    errors = np.tile(0.8 + 0.4 * x[:, :1], OBSERVABLES)
    scatter = np.sqrt(1 - shared) * rng.normal(size=errors.shape) + np.sqrt(shared) * rng.normal(
        size=(len(x), 1)
    )
    outputs = truth(x) + errors * scatter
    if batches:
        errors = errors * np.sqrt(rng.chisquare(batches - 1, errors.shape) / (batches - 1))
    runs = RunTable(NAMES, tuple(f"y{index}" for index in range(OBSERVABLES)), x, outputs, errors)
    return runs, EmulatorSettings(basis=basis), truth


def measure(case, seed):
    """The stated error and the true one, in units of a run's."""
    rng = np.random.default_rng(seed)
    runs, settings, truth = made_up(rng, **CASES[case])
    x = rng.random((300, 3))
    prediction = fit_emulator(runs, settings, workers=Workers(1)).predict(dict(zip(NAMES, x.T, strict=True)))
    return np.sqrt([np.mean(prediction.sd**2), np.mean((prediction.mean - truth(x)) ** 2)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    print("              stated / true: least  median  most   true error   CPU s a fit")
    for case in arguments.cases:
        start, seeds = time.process_time(), range(arguments.first, arguments.first + arguments.seeds)
        stated, true = np.transpose([measure(case, seed) for seed in seeds])
        least, median, most = np.quantile(stated / true, [0, 0.5, 1])
        seconds = (time.process_time() - start) / len(seeds)
        print(
            f"{case:28} {least:5.2f} {median:7.2f} {most:5.2f} {true.mean():12.3f} {seconds:13.1f}",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
