"""The saturation study: accuracy over seeds, the time of a whole run, 1e8 draws, and the checks."""

import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

import calib
from calib import mix
from calib.checks.mixture.closure import closure
from calib.checks.mixture.sensitivity import constraint_influence, prior_sensitivity
from calib.inference.mixture.constraints import Gaussian, Samples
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
    ratio = one_realisation_at_a_time(mixture) * count / seconds
    print(f"  {ratio:.0f} times as fast as a loop over scipy.stats")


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


def verdict_rates(mixture, seeds=40):
    """Mock studies of 16 functionals from a population that prior A expects, with and without a fault."""
    prior, sd = mixture.prior, np.sqrt(np.diag(mixture.prior.psi) / 2)
    warnings = Counter()
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        means = prior.mean + sd * (rng.normal(size=2) + np.hypot(1, 0.3) * rng.normal(size=(16, 2)))
        reports = tuple(
            Gaussian(str(index), mean, np.diag(0.3 * sd) ** 2) for index, mean in enumerate(means)
        )
        sound = replace(mixture, constraints=reports)
        stray = replace(sound, constraints=(*reports, Samples("stray", means.mean(axis=0) + sd * [10, 0])))
        rigid = replace(sound, prior=replace(prior, kappa=100))
        verdicts = {
            "sound, any check": [
                closure(sound, rng, 150).check,
                prior_sensitivity(mix(sound, rng, 1024), rng).check,
                constraint_influence(mix(sound, rng, 1024), rng).check,
            ],
            "update that counts the data twice, closure": [closure(sound, rng, 150, counting_twice).check],
            "kappa = 100, prior_sensitivity": [prior_sensitivity(mix(rigid, rng, 1024), rng).check],
            "one value 10 sd out, influence": [constraint_influence(mix(stray, rng, 1024), rng).check],
        }
        warnings.update({case: int(any(v.status != "pass" for v in each)) for case, each in verdicts.items()})
    for case, count in warnings.items():
        print(f"{case}: a warning in {count} of {seeds}")


def counting_twice(mixture, rng):
    return mixture.at_means.update([each.mean for each in mixture.constraints]).repeated(1)


if __name__ == "__main__":
    streaming(calib.load_study(STUDY).mixture)
    whole_command("run")
    whole_command("validate")
    scatter_over_seeds("")
    scatter_over_seeds("hierarchical")
    verdict_rates(calib.load_study(STUDY).mixture)
