"""How often does closure object to a sound emulator, and how often to a joint 95% region that covers 80%?

    python benchmarks/emulator_false_alarms.py [--studies 100] [--first 0]

Each made-up study has 2 to 8 parameters, an emulator of its own and 100 test runs. The measurements' errors
are 1 to 4 times the emulator's. A fit is the linearised posterior, which is what makes hundreds affordable.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy import special, stats
from threadpoolctl import threadpool_limits

from calib import EmulatorSettings, RunTable, Workers, fit_emulator
from calib.checks.robustness.closure import verdict
from calib.checks.robustness.ranks import Recoveries

FITS, OBSERVABLES, STEP = 100, 16, 1e-4


def sound_study(seed):
    rng = np.random.default_rng(seed)
    count, noise = rng.integers(2, 9), rng.choice([0.02, 0.1])
    names = tuple(f"x{index}" for index in range(count))
    slopes, waves = rng.normal(size=(2, count, OBSERVABLES))
    phases = rng.uniform(0, 2 * np.pi, OBSERVABLES)

    def simulate(x):
        return x @ slopes + 0.5 * np.sin(2 * x @ waves / np.sqrt(count) + phases)

    x = stats.qmc.LatinHypercube(count, rng=rng).random(10 * count + 10)
    y = simulate(x) + noise * rng.normal(size=(len(x), OBSERVABLES))
    runs = RunTable(names, tuple(f"y{index}" for index in range(OBSERVABLES)), x, y, np.full_like(y, noise))
    emulator = fit_emulator(runs, EmulatorSettings(transform="none"), workers=Workers(1))
    truth = rng.random((FITS, count))
    at, *moved = (
        emulator.predict(dict(zip(names, (truth + step).T, strict=True)))
        for step in (0, *(STEP * np.eye(count)))
    )
    jacobian = np.stack([(other.mean - at.mean) / STEP for other in moved], axis=2)
    errors = rng.uniform(1, 4) * at.sd.mean(axis=0)
    misses = simulate(truth) + errors * rng.normal(size=at.mean.shape) - at.mean
    weighted = np.linalg.solve(at.covariance.dense() + np.diag(errors**2), jacobian)
    covariance, score = np.linalg.inv(jacobian.mT @ weighted), np.einsum("fm,fmi->fi", misses, weighted)
    shift = np.einsum("fij,fj->fi", covariance, score)
    pulls = shift / np.sqrt(np.einsum("fii->fi", covariance))
    return Recoveries(
        "test runs", names, special.ndtr(-pulls), pulls, special.chdtr(count, np.vecdot(shift, score))
    )


def with_narrow_region(study, fits, rng):
    """The first `fits` of them, with joint levels whose 95% region holds the truth with a chance of 80%."""
    count = len(study.parameters)
    distances = rng.chisquare(count, fits) * special.chdtri(count, 0.05) / special.chdtri(count, 0.2)
    return replace(
        study, ranks=study.ranks[:fits], pulls=study.pulls[:fits], joint=special.chdtr(count, distances)
    )


def report(label, studies):
    objections = sum(verdict([study], None, []).status != "pass" for study in studies)
    joint = np.mean([study.coverage(0.95)[-1] for study in studies])
    print(f"{label:24} joint coverage {joint:.1%}; closure objects to {objections} of {len(studies)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        sound = [sound_study(arguments.first + index) for index in range(arguments.studies)]
    report("sound", sound)
    generator = np.random.default_rng(arguments.first)
    for fits in (100, 70, 50):
        report(f"too narrow, {fits} fits", [with_narrow_region(study, fits, generator) for study in sound])
