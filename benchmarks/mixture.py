"""The saturation study: accuracy over seeds, the time of a whole run, and streaming 1e8 draws."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import calib
from calib.inference.mixture.result import solve

STUDY = Path(__file__).resolve().parent.parent / "studies" / "saturation" / "study.toml"


def streaming(mixture, count=10**8):
    start, total, squares = time.process_time(), 0.0, 0.0
    centre = mixture.at_means.mean
    for block in mixture.stream(count, np.random.default_rng(1)):
        total += block.sum(axis=0)
        squares += np.einsum("pi,pi->i", block, block)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    mean, sd = total / count, np.sqrt(squares / count - (total / count) ** 2)
    print(f"{count:.0e} draws: {seconds:.1f} CPU s, peak memory of the process {peak:.0f} MB")
    print(f"  mean less its closed form: {(mean - centre) / mixture.error_of_streamed_mean(count)} errors")
    print(f"  sd over its closed form: {sd / np.sqrt(np.diag(sum(mixture.covariance_parts())))}")
    print(
        f"  {one_realisation_at_a_time(mixture) * count / seconds:.0f} times as fast as a loop over scipy.stats"
    )


def one_realisation_at_a_time(mixture, realisations=1000, each=100):
    """CPU seconds a draw for the plain loop."""
    rng, start = np.random.default_rng(1), time.process_time()
    for _ in range(realisations):
        predictive = mixture.realise(1, rng)[0].predictive
        stats.multivariate_t(predictive.mean, predictive.scale, predictive.df).rvs(each, rng)
    return (time.process_time() - start) / (realisations * each)


def whole_command(command):
    with tempfile.TemporaryDirectory() as out:
        start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [sys.executable, "-m", "calib", command, STUDY, "--out", out], check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"calib {command}: {time.perf_counter() - start:.1f} s, {cpu:.1f} CPU s")


def scatter_over_seeds(variant, seeds=10):
    study = calib.load_study(STUDY, variant=variant)
    results = [solve(study.mixture, np.random.default_rng(seed), study.model) for seed in range(seeds)]
    print(f"{variant or 'default'}: mean, sd and 95% ends, each with its range over {seeds} seeds")
    for name in results[0].marginals:
        rows = np.array(
            [[each.mean, each.sd, *each.central95] for each in (r.marginals[name] for r in results)]
        )
        print(f"  {name:4}", *(f"{column.mean():.6g} ({np.ptp(column):.1g})" for column in rows.T))


if __name__ == "__main__":
    streaming(calib.load_study(STUDY).mixture)
    whole_command("run")
    whole_command("validate")
    scatter_over_seeds(None)
    scatter_over_seeds("hierarchical")
