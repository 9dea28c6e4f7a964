"""What cheap runs buy, on made-up pairs of simulators with 8 parameters and 6 observables.

    python benchmarks/emulator_cheap.py [--seeds 8] [--first 0] [CORRELATION ...]

The cheap simulator is the expensive one plus a bias that is just as hard to emulate. 45 expensive and 300 cheap
runs are set against the 45 alone, and against the 60 that cost the same if a cheap run costs a twentieth.
"""

import argparse

import numpy as np
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

from calib import RunTable, Workers, fit_emulator, validate_emulator

PARAMETERS, OBSERVABLES, FEATURES = 8, 6, 12
NAMES = [f"x{index}" for index in range(PARAMETERS)], [f"y{index}" for index in range(OBSERVABLES)]


def simulators(rng):
    """Two functions of one family, whose observables have unit variance and no correlation with the other's."""
    waves = rng.normal(size=(2, PARAMETERS, FEATURES)) * 2 * 0.8 ** np.arange(PARAMETERS)[:, None]
    phases = rng.uniform(0, 2 * np.pi, (2, 1, FEATURES))
    mixing = rng.normal(size=(2, FEATURES, OBSERVABLES)) * 0.8 ** np.arange(FEATURES)[:, None]

    def raw(x):
        return np.sin(x @ waves + phases) @ mixing

    sample = raw(rng.random((5000, PARAMETERS)))
    mean, sd = sample.mean(axis=1, keepdims=True), sample.std(axis=1, keepdims=True)
    overlap = np.mean(np.prod((sample - mean) / sd, axis=0), axis=0)

    def pair(x):
        first, second = (raw(x) - mean) / sd
        return first, (second - overlap * first) / np.sqrt(1 - overlap**2)

    return pair


def measure(seed, correlations):
    """For each correlation: the error over that of 60 runs and of the 45 alone, coverage, and whether they were used."""
    rng = np.random.default_rng(seed)
    pair = simulators(rng)

    def runs(count, correlation=1.0):
        x = qmc.LatinHypercube(PARAMETERS, rng=np.random.default_rng([seed, count])).random(count)
        return RunTable(*NAMES, x, np.tensordot([correlation, np.sqrt(1 - correlation**2)], pair(x), 1))

    def judged(count, cheap_runs=None):
        emulator, test = fit_emulator(runs(count), cheap_runs=cheap_runs, workers=Workers(1)), runs(1000)
        error = np.sqrt(np.mean((emulator.predict(test.points).mean - test.outputs) ** 2, axis=0)).mean()
        return error, validate_emulator(emulator, test).scores.coverage95, emulator.blend.linked

    alone = np.array([judged(count)[0] for count in (60, 45)])
    both = [judged(45, runs(300, correlation)) for correlation in correlations]
    return [(*(error / alone - 1), *rest) for error, *rest in both]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("correlations", nargs="*", type=float, default=[0.96, 0.86, 0])
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        found = np.array(
            [measure(arguments.first + index, arguments.correlations) for index in range(arguments.seeds)]
        )
    print(
        "correlation   change of the error, median (worst): against 60 runs, against 45   coverage95   used"
    )
    for correlation, rows in zip(arguments.correlations, found.transpose(1, 0, 2), strict=True):
        changes = "  ".join(f"{np.median(each):+6.0%} ({each.max():+4.0%})" for each in rows.T[:2])
        print(
            f"{correlation:11} {changes:>68} {rows[:, 2].mean():12.3f} {rows[:, 3].sum():4.0f} of {len(rows)}"
        )
