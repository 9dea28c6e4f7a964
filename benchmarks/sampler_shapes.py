"""The default sampler, and the frugal one, on posteriors that mislead samplers, against their exact means and sds.

A fit is right if it passes with every mean within 0.1 sd and every sd within 10%.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from harness import main, part, rounded, table
from scipy import stats

import calib
from calib import Normal, ScipyPrior, Uniform
from calib.core.posterior import Diagnostics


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


TWO_MODES = "two modes of widths 1:10"
SHAPES = {
    (TWO_MODES, 4): narrow_mode,
    ("a peak on a flat floor", 6): plateau,
    ("two islands between cuts", 3): islands,
    ("Neal's funnel", 10): funnel,
    ("Rosenbrock", 8): partial(rosenbrock, 8),
    ("Rosenbrock", 10): partial(rosenbrock, 10),
    ("eight schools, centred", 10): schools,
    ("Student's t with 3 degrees of freedom", 10): student,
}
"""By name and number of parameters, what gives the priors, the log-likelihood, and the exact means and sds."""


@dataclass(frozen=True)
class Attempt:
    diagnostics: Diagnostics
    errors: np.ndarray
    """The error of the worst mean, in sds, and of the worst sd."""

    @property
    def verdict(self):
        if not self.diagnostics.converged:
            return "failed"
        return "right" if self.errors.max() < 0.1 else "wrong"


def attempts(run, shape, seeds, frugal, solver=False):
    priors, log_likelihood, (mean, sd) = SHAPES[shape]()
    names = [f"x{index}" for index in range(len(priors))]
    settings = calib.SamplerSettings(frugal=frugal, **run.size({}, {"ess": 100, "max_evaluations": 150_000}))

    def function(**x):
        logs = log_likelihood(np.column_stack([x[name] for name in names]))
        return logs[0] if solver else logs

    calibration = calib.Study(
        parameters=dict(zip(names, priors, strict=True)),
        log_likelihood=calib.Pointwise(function) if solver else function,
        sampler=settings,
    ).calibration()
    for seed in seeds:
        posterior = calib.sample(calibration.parameters, calibration.likelihood, settings, seed=seed)
        draws = posterior.draws
        errors = np.abs([(draws.mean(axis=0) - mean) / sd, draws.std(axis=0) / sd - 1]).max(axis=1)
        yield Attempt(posterior.diagnostics, errors)


def counted(found):
    return [sum(each.verdict == verdict for each in found) for verdict in ("right", "failed", "wrong")]


@part()
def default(run):
    def row(shape):
        found = list(attempts(run, shape, run.seeds(20, 2001), frugal=False))
        mean, sd = np.max([each.errors * each.diagnostics.converged for each in found], axis=0)
        evaluations = np.median([each.diagnostics.evaluations for each in found])
        return *shape, *counted(found), f"{mean:.3f}", f"{sd:.1%}", f"{evaluations / 1e6:.1f} million"

    header = "posterior | parameters | right | failed | passed but wrong | worst mean, in sds | worst sd | evaluations"
    yield table(header, map(row, run.cases(SHAPES, list(SHAPES))))


@part()
def frugal_modes(run):
    def missed(frugal, solver):
        found = attempts(run, (TWO_MODES, 4), run.seeds(20, 101), frugal, solver)
        return sum(each.verdict == "wrong" for each in found)

    yield (
        f"**With `frugal = true`, {missed(True, False)} of {len(run.seeds(20))} fits miss the narrow one of the two modes, "
        f"and pass.** With a solver's default search, {missed(None, True)} do."
    )


@part()
def frugal_shapes(run):
    def row(shape):
        found = list(attempts(run, shape, run.seeds(3, 301), frugal=True))
        calls = rounded(np.median([each.diagnostics.evaluations for each in found]))
        learnt = any("stand-in" in each.diagnostics.sampler for each in found)
        return *shape, *counted(found), calls if learnt else "direct"

    others = [shape for shape in SHAPES if shape[0] != TWO_MODES]
    header = "posterior | parameters | right with `frugal` | failed | passed but wrong | median calls"
    yield table(header, map(row, run.cases(others)))


if __name__ == "__main__":
    main(globals())
