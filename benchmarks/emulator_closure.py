"""Do 90% intervals hold the true parameters, with jetscape_pbpb's test runs as mock data?

    python benchmarks/emulator_closure.py [--runs 30] [--ess 100] [--jobs N] [--emulator FILE]

The mock data are a test run plus a draw of ALICE's errors. The likelihood has those errors and the
emulator's covariance; it is not told of the run's own noise.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
from emulator_tables import DATA, load

from calib.core.parallel import Workers, cpu_seconds
from calib.core.parameters import Parameters
from calib.core.priors import Uniform
from calib.core.settings import read_toml
from calib.emulation.fit import fit_emulator
from calib.emulation.storage import load_emulator
from calib.formats.data import read_data
from calib.inference.likelihood import GaussianLikelihood
from calib.inference.sample import sample
from calib.inference.settings import SamplerSettings


def ranks(emulator, data, test, parameters, settings, row):
    """The share of the posterior below each true value."""
    noise = data.errors * np.random.default_rng(row).standard_normal(len(data))
    likelihood = GaussianLikelihood(emulator, replace(data, values=test.outputs[row] + noise))
    posterior = sample(parameters, likelihood, settings, seed=row)
    return np.mean(posterior.draws < [test.points[name][row] for name in posterior.names], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--ess", type=int, default=100)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--emulator", help="a stored emulator of the table, to save fitting one")
    arguments = parser.parse_args()
    workers, test = Workers(arguments.jobs), load("jetscape_pbpb", "test.csv")
    if arguments.emulator:
        emulator = load_emulator(arguments.emulator)
    else:
        emulator = fit_emulator(load("jetscape_pbpb"), workers=workers)
    data = read_data(DATA / "jetscape_pbpb" / "data.csv")
    priors = read_toml(DATA / "jetscape_pbpb" / "study.toml")["parameters"]
    parameters = Parameters({name: Uniform(each["low"], each["high"]) for name, each in priors.items()})
    settings = SamplerSettings(ess=arguments.ess, r_hat=1.1, evidence=False)
    task = partial(ranks, emulator, data, test.select(data.observables), parameters, settings)
    distances = 2 * np.abs(np.array(workers.map(task, range(arguments.runs), "Closure")) - 0.5)
    for level in (0.68, 0.9):
        by_run = np.mean(distances < level, axis=1)
        error = by_run.std() / np.sqrt(len(by_run))
        print(
            f"{level:.0%} intervals hold the truth in {by_run.mean():.1%} ± {error:.1%} of {distances.size} cases"
        )
    for name, share in zip(parameters.names, np.mean(distances < 0.9, axis=0), strict=True):
        print(f"  {name:32} {share:.0%}")
    print(f"{cpu_seconds():.0f} CPU s")


if __name__ == "__main__":
    main()
