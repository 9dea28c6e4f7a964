"""Calls of a black-box model for an effective sample size of 2,000: `frugal` against nautilus.

    python benchmarks/frugal.py [SIZE ...] [--seeds N] [--nautilus CALLS]

The posterior is a bent, correlated normal distribution in a wide box, whose means and sds are known. It is given
once as a model with data, and once as a bare log-likelihood, which is all that nautilus sees of either.
nautilus has its default settings, but stops at the same effective sample size.
"""

import argparse
import time

import numpy as np

from calib import Data, GaussianLikelihood, Parameters, SamplerSettings, Uniform, sample
from calib.inference.likelihoods.gaussian import FunctionLikelihood
from calib.runtime.functions import BoundFunction, FunctionModel

EDGE, ESS, SIZES = 10.0, 2000, (3, 8, 15)


class Bent:
    """Every second coordinate of a correlated normal point is moved by a curve of the one before it."""

    def __init__(self, size):
        rng = np.random.default_rng(size)
        rotation = np.linalg.qr(rng.standard_normal((size, size))).Q
        self.size, self.factor = size, rotation * np.geomspace(0.2, 1, size)
        self.names = [f"x{index}" for index in range(size)]

    def _bend(self, x):
        # Not a polynomial, which the stand-in would fit exactly.
        shift = np.zeros_like(x)
        shift[:, 1::2] = 2 * np.log(np.cosh(0.8 * x[:, : self.size // 2 * 2 : 2]))
        return shift

    def outputs(self, x):
        return np.linalg.solve(self.factor, (x - self._bend(x)).T).T

    def log_likelihood(self, x):
        return -0.5 * (self.outputs(x) ** 2).sum(axis=1)

    def errors(self, draws, weights=None):
        """The worst mean, in sds, and the worst sd, against a million direct draws."""
        straight = np.random.default_rng(0).standard_normal((1_000_000, self.size)) @ self.factor.T
        exact = straight + self._bend(straight)
        mean = np.average(draws, axis=0, weights=weights)
        sd = np.average((draws - mean) ** 2, axis=0, weights=weights) ** 0.5
        shift, ratio = (mean - exact.mean(axis=0)) / exact.std(axis=0), sd / exact.std(axis=0)
        return np.abs(shift).max(), np.abs(ratio - 1).max()

    def likelihood(self, with_data):
        def matrix(x):
            return np.column_stack([x[name] for name in self.names])

        if not with_data:
            return FunctionLikelihood(
                BoundFunction.bind(lambda **x: self.log_likelihood(matrix(x)), self.names)
            )
        outputs = tuple(f"y{index}" for index in range(self.size))
        bound = BoundFunction.bind(
            lambda **x: dict(zip(outputs, self.outputs(matrix(x)).T, strict=True)), self.names
        )
        data = Data.from_errors(outputs, np.zeros(self.size), np.ones(self.size))
        return GaussianLikelihood(FunctionModel(bound, outputs), data)


def ours(problem, with_data, seed):
    parameters = Parameters({name: Uniform(-EDGE, EDGE) for name in problem.names})
    start, settings = time.process_time(), SamplerSettings(frugal=True, ess=ESS)
    posterior = sample(parameters, problem.likelihood(with_data), settings, seed=seed)
    seconds, known = time.process_time() - start, posterior.diagnostics
    assert known.converged, known.message
    return known.evaluations, min(known.ess.values()), *problem.errors(posterior.draws), seconds


def theirs(problem, seed, most):
    from nautilus import Sampler

    start = time.process_time()
    sampler = Sampler(
        lambda unit: EDGE * (2 * unit - 1), problem.log_likelihood, problem.size, vectorized=True, seed=seed
    )
    if not sampler.run(n_eff=ESS, n_like_max=most):
        print(f"  nautilus was stopped unfinished, at {sampler.n_like:,} calls:")
    draws, logs, _ = sampler.posterior()
    seconds = time.process_time() - start
    return sampler.n_like, sampler.n_eff, *problem.errors(draws, np.exp(logs)), seconds


def show(label, runs):
    calls, ess, means, sds, seconds = np.transpose(runs)
    print(
        f"  {label:15} median {np.median(calls):,.0f} calls (most {calls.max():,.0f}), ESS at least {ess.min():,.0f}, "
        f"worst mean {means.max():.3f} sd, sd {sds.max():.1%}, {np.median(seconds):.1f} CPU s",
        flush=True,
    )


def measure(size, seeds, most_calls):
    """The most calls of ours, and those of nautilus, which is not run if `most_calls` is zero."""
    problem, most = Bent(size), 0
    print(f"{size} parameters", flush=True)
    for label, with_data in ("model and data", True), ("log-likelihood", False):
        show(label, runs := [ours(problem, with_data, seed) for seed in range(101, 101 + seeds)])
        most = max(most, *(run[0] for run in runs))
    if not most_calls:
        return most, 0
    show("nautilus", [run := theirs(problem, 101, most_calls)])
    return most, run[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sizes", nargs="*", type=int, default=SIZES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--nautilus", type=float, default=0, metavar="CALLS", help="one seed, stopped there")
    given = parser.parse_args()
    for size in given.sizes:
        measure(size, given.seeds, given.nautilus)
