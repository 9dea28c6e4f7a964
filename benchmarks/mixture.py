"""The saturation study's mixture: the speed of its draws, its scatter over seeds, and what its checks catch."""

from collections import Counter
from dataclasses import replace

import numpy as np
from harness import ROOT, in_new_process, main, own_peak_megabytes, part, rounded, table, timed
from scipy import stats

import calib
from calib import mix
from calib.checks.mixture.closure import closure
from calib.checks.mixture.sensitivity import constraint_influence, prior_sensitivity
from calib.inference.mixture.constraints import Gaussian, Samples
from calib.inference.mixture.result import solve

STUDY = ROOT / "studies" / "saturation" / "study.toml"
CASES = (
    ("Sound", "any of the three"),
    ("An update that counts the data twice", "`closure`"),
    ("`kappa = 100`", "`prior_sensitivity`"),
    ("One value 10 standard deviations out", "`influence`"),
)


def streamed(count):
    """The CPU seconds and peak megabytes of the mean and variance of `count` draws."""
    mixture = calib.load_study(STUDY).mixture

    def moments():
        total = squares = 0.0
        for block in mixture.stream(count, np.random.default_rng(1)):
            total += block.sum(axis=0)
            squares += np.einsum("pi,pi->i", block, block)
        return total / count, squares / count - (total / count) ** 2

    (mean, variance), spent = timed(moments)
    np.testing.assert_array_less(abs(mean - mixture.at_means.mean), 5 * mixture.error_of_streamed_mean(count))
    np.testing.assert_allclose(variance, np.diag(sum(mixture.covariance_parts())), rtol=0.05)
    return spent, own_peak_megabytes()


def plain_loop(mixture, realisations, each):
    rng = np.random.default_rng(1)
    for _ in range(realisations):
        predictive = mixture.realise(1, rng)[0].predictive
        stats.multivariate_t(predictive.mean, predictive.scale, predictive.df).rvs(each, rng)


@part()
def streaming(run):
    count, realisations, each = run.size(10**8, 10**5), run.size(1000, 10), 100
    spent, peak = in_new_process(streamed, count)
    plain = timed(plain_loop, calib.load_study(STUDY).mixture, realisations, each)[1] / (realisations * each)
    yield (
        f"Streaming {count:,} draws and taking their mean and variance takes {spent:.1f} CPU s and {peak:.0f} MB. "
        f"That is {plain * count / spent:.0f} times as fast as a `scipy.stats` call for each realisation."
    )


@part()
def scatter(run):
    def row(weighting):
        study = calib.load_study(STUDY, variant="" if weighting == "equal" else weighting)
        results = [solve(study.mixture, np.random.default_rng(seed), study.model) for seed in run.seeds(10)]
        ends = [[result.marginals[name].central95 for name in ("n0", "E0", "S_v", "L")] for result in results]
        return weighting, *(rounded(most, 1) for most in np.ptp(ends, axis=0).max(axis=1))

    header = "weighting | `n0` (fm⁻³) | `E0` (MeV) | `S_v` (MeV) | `L` (MeV)"
    yield table(header, map(row, run.cases(["equal", "hierarchical"])))


def counting_twice(mixture, rng):
    return mixture.at_means.update([each.mean for each in mixture.constraints]).repeated(1)


def warnings(mixture, seed, fits):
    """Which of `CASES` warn, on a mock study of 16 functionals from a population that prior A expects."""
    rng, prior, sd = np.random.default_rng(seed), mixture.prior, np.sqrt(np.diag(mixture.prior.psi) / 2)
    means = prior.mean + sd * (rng.normal(size=2) + np.hypot(1, 0.3) * rng.normal(size=(16, 2)))
    reports = tuple(Gaussian(str(index), mean, np.diag(0.3 * sd) ** 2) for index, mean in enumerate(means))
    sound = replace(mixture, constraints=reports)
    stray = replace(sound, constraints=(*reports, Samples("stray", means.mean(axis=0) + sd * [10, 0])))
    rigid = replace(sound, prior=replace(prior, kappa=100))
    findings = (
        [
            closure(sound, rng, fits),
            prior_sensitivity(mix(sound, rng, 1024), rng),
            constraint_influence(mix(sound, rng, 1024), rng),
        ],
        [closure(sound, rng, fits, counting_twice)],
        [prior_sensitivity(mix(rigid, rng, 1024), rng)],
        [constraint_influence(mix(stray, rng, 1024), rng)],
    )
    return [
        case
        for case, found in zip(CASES, findings, strict=True)
        if any(each.check.status != "pass" for each in found)
    ]


@part()
def verdicts(run):
    mixture, seeds = calib.load_study(STUDY).mixture, run.seeds(40)
    counts = Counter(case for seed in seeds for case in warnings(mixture, seed, run.size(150, 20)))
    yield table("Case | Check | Warned", [(*case, f"{counts[case]} of {len(seeds)}") for case in CASES])


if __name__ == "__main__":
    main(globals())
