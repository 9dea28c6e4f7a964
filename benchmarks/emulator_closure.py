"""Do the intervals hold the true parameters, with jetscape_pbpb's test runs as mock data?

    python benchmarks/emulator_closure.py [--runs 32] [--emulator FILE] [--jobs N]

This is the closure check of `calib validate`, with the default sampler, on the test runs alone.
"""

import argparse
from dataclasses import replace

import numpy as np
from emulator_tables import DATA

import calib
from calib import closure, sample
from calib.runtime.parallel import cpu_seconds
from calib.study.base import Context


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--emulator", help="a stored emulator of the table, to save fitting one")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    study, workers = calib.load_study(DATA / "jetscape_pbpb" / "study.toml"), calib.Workers(arguments.jobs)
    if arguments.emulator:
        stored = calib.StoredEmulator(arguments.emulator, DATA / "jetscape_pbpb" / "test.csv")
        study = replace(study, experiments=[replace(study.experiments[0], model=stored)])
    calibration = study.calibration(Context(study.seed, workers=workers))
    posterior = sample(calibration.parameters, calibration.likelihood, seed=study.seed, workers=workers)
    print(f"The posterior took {cpu_seconds():.0f} CPU s.", flush=True)
    found = closure(calibration, posterior, workers=workers, run_fits=arguments.runs, prior_fits=0)
    (fits,) = found.from_runs
    for level in (0.68, 0.9, 0.95):
        covered = fits.covered(level)
        # The parameters of one run miss together.
        by_run = covered[:, :-1].mean(axis=1)
        print(
            f"{level:.0%} intervals hold the truth in {by_run.mean():.1%} ± {by_run.std() / np.sqrt(len(fits)):.1%} "
            f"of {covered[:, :-1].size} cases, and the joint region in {covered[:, -1].sum()} of {len(fits)}"
        )
    print(
        *(f"{check.status}: {check.message}" for check in found.verdicts()),
        f"{cpu_seconds():.0f} CPU s",
        sep="\n",
    )


if __name__ == "__main__":
    main()
