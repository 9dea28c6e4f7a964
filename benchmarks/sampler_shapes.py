"""The default sampler on posteriors that mislead samplers, against their exact means and sds.

    python benchmarks/sampler_shapes.py [--seeds N] [--first SEED] [--frugal] [--validate] [NAME ...]

A fit is right if it passes with every mean within 0.1 sd and every sd within 10%. With --validate, a frugal fit must
pass the wider search of `calib validate` too.
"""

import argparse
import time
from functools import partial

import numpy as np
from scipy import stats

from calib import Calibration, Fit, Normal, Parameters, SamplerSettings, ScipyPrior, Uniform, sample
from calib.checks.wider_search import wider_search
from calib.inference.likelihoods.gaussian import FunctionLikelihood
from calib.runtime.functions import BoundFunction


def mixed(weights, means, variances):
    """The mean and sd of a mixture, with a row for each component."""
    weights = np.asarray(weights) / np.sum(weights)
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def log_normal(x, centre, width):
    return (-0.5 * ((x - centre) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))).sum(axis=1)


def narrow_mode():
    centres = np.array([[0.640907, 0.457076, 0.486985, 0.667988], [0.457275, 0.821911, 0.366621, 0.228265]])

    def log_likelihood(x):
        narrow, wide = log_normal(x, centres[0], 0.004), log_normal(x, centres[1], 0.04)
        return np.logaddexp(np.log(0.8) + narrow, np.log(0.2) + wide)

    return [Uniform(0, 1)] * 4, log_likelihood, mixed([0.8, 0.2], centres, np.c_[[0.004, 0.04]] ** 2)


def plateau():
    def log_likelihood(x):
        return np.logaddexp(np.log(0.9) + log_normal(x, 0.3, 0.02), np.log(0.1))

    return [Uniform(0, 1)] * 6, log_likelihood, mixed([0.9, 0.1], np.c_[[0.3, 0.5]], np.c_[[0.02**2, 1 / 12]])


def islands():
    def log_likelihood(x):
        large, small = (np.abs(x - 0.3) < 0.05).all(axis=1), (np.abs(x - 0.7) < 0.01).all(axis=1)
        return np.where(large, 0.0, np.where(small, np.log(125), -np.inf))

    return [Uniform(0, 1)] * 3, log_likelihood, mixed([1, 1], np.c_[[0.3, 0.7]], np.c_[[0.1, 0.02]] ** 2 / 12)


def funnel():
    def log_likelihood(x):
        return -0.5 * (x[:, 1:] ** 2).sum(axis=1) * np.exp(-x[:, 0]) - 4.5 * x[:, 0]

    v = np.linspace(-20, 20, 2001)
    edge = 30 * np.exp(-v / 2)
    inside = 1 - 2 * stats.norm.sf(edge)
    variance = np.exp(v) * (1 - 2 * edge * stats.norm.pdf(edge) / inside)
    first = np.arange(10) == 0
    exact = mixed(stats.norm.pdf(v, 0, 3) * inside**9, np.outer(v, first), np.outer(variance, ~first))
    return [Normal(0, 3), *[Uniform(-30, 30)] * 9], log_likelihood, exact


def rosenbrock(size):
    def link(first, second):
        return -100 * (second - first**2) ** 2 - (1 - first) ** 2

    grid = np.linspace(-5, 5, 2001)
    transfer, before, after = np.exp(link(grid[:, None], grid)), [np.ones(len(grid))], [np.ones(len(grid))]
    for _ in range(size - 1):
        before.append(before[-1] @ transfer)
        after.insert(0, transfer @ after[0])
    exact = np.transpose([mixed(density, grid, 0) for density in np.multiply(before, after)])
    return [Uniform(-5, 5)] * size, lambda x: link(x[:, :-1], x[:, 1:]).sum(axis=1), exact


def schools():
    values, errors = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], dtype=float)

    def log_likelihood(x):
        return log_normal(x[:, 2:], x[:, :1], x[:, 1:2]) + log_normal(x[:, 2:], values, errors)

    # Given the mean and the scale, each school's effect is normal.
    mu, tau = (
        axis.reshape(-1, 1) for axis in np.meshgrid(np.arange(-20, 30, 0.5), np.arange(0.025, 100, 0.05))
    )
    logs = (
        log_normal(values, mu, np.hypot(tau, errors)) + log_normal(mu, 0, 5) - np.log1p(tau[:, 0] ** 2 / 25)
    )
    own = tau**2 / (tau**2 + errors**2)
    means, variances = np.c_[mu, tau, mu + own * (values - mu)], np.c_[0 * mu, 0 * tau, own * errors**2]
    priors = [Normal(0, 5), ScipyPrior("halfcauchy", {"scale": 5}), *[Uniform(-100, 100)] * 8]
    return priors, log_likelihood, mixed(np.exp(logs), means, variances)


def student():
    def log_likelihood(x):
        return -2 * np.log1p(x**2 / 3).sum(axis=1)

    grid = np.linspace(-100, 100, 20_001)
    return [Uniform(-100, 100)] * 10, log_likelihood, mixed(np.exp(log_likelihood(grid[:, None])), grid, 0)


SHAPES = {
    "narrow_mode": narrow_mode,
    "plateau": plateau,
    "islands": islands,
    "funnel": funnel,
    "rosenbrock8": partial(rosenbrock, 8),
    "rosenbrock10": partial(rosenbrock, 10),
    "schools": schools,
    "student": student,
}


def run(priors, log_likelihood, exact, settings, seed, validate=False):
    """Whether it passed, the worst error of a mean and of an sd, the evaluations and the CPU seconds."""
    parameters = Parameters({f"x{index}": prior for index, prior in enumerate(priors)})
    function = BoundFunction.bind(
        lambda **x: log_likelihood(np.column_stack(list(x.values()))), parameters.names
    )
    start, (mean, sd) = time.process_time(), exact
    posterior = sample(parameters, FunctionLikelihood(function), settings, seed=seed)
    draws, known = posterior.draws, posterior.diagnostics
    errors = np.abs([(draws.mean(axis=0) - mean) / sd, draws.std(axis=0) / sd - 1]).max(axis=1)
    fit = Fit(
        Calibration(parameters, log_likelihood=FunctionLikelihood(function), sampler=settings),
        posterior,
        seed,
    )
    passed = known.converged and not (validate and wider_search(fit).status == "fail")
    return passed, *errors, known.evaluations, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(SHAPES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=101)
    parser.add_argument("--frugal", action="store_true")
    parser.add_argument("--validate", action="store_true")
    given = parser.parse_args()
    settings = SamplerSettings(frugal=given.frugal)
    for name in given.names:
        shape, seeds = SHAPES[name](), range(given.first, given.first + given.seeds)
        passed, means, sds, evaluations, seconds = map(
            np.array, zip(*(run(*shape, settings, seed, given.validate) for seed in seeds), strict=True)
        )
        wrong = passed & (np.maximum(means, sds) >= 0.1)
        print(
            f"{name}: {(passed & ~wrong).sum()} right, {(~passed).sum()} failed, {wrong.sum()} passed but wrong "
            f"{np.array(seeds)[wrong]}; worst passing mean {means[passed].max(initial=0):.3f} sd, "
            f"sd {sds[passed].max(initial=0):.1%}; median {np.median(evaluations):,.0f} evaluations, "
            f"{np.median(seconds):.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
