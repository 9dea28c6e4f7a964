"""Where the default sampler stops being right: narrow modes, and a long ridge that bends.

    python benchmarks/sampler_shapes.py [--seeds N]

Each target is a plain function on the unit cube or a box, with an exact answer.
"""

import argparse

import numpy as np

from calib.core.functions import BoundFunction
from calib.core.parameters import Parameters
from calib.core.priors import Uniform
from calib.inference.likelihood import FunctionLikelihood
from calib.inference.sample import sample

MODES = {
    "two alike in 4 dimensions": (4, [0.8, 0.2], [0.01, 0.01]),
    "widths 1:5 in 4 dimensions": (4, [0.8, 0.2], [0.008, 0.04]),
    "widths 1:10 in 4 dimensions": (4, [0.8, 0.2], [0.004, 0.04]),
    "three in 10 dimensions": (10, [0.7, 0.2, 0.1], [0.02, 0.03, 0.015]),
}


def run(log_likelihood, size, prior, seed):
    parameters = Parameters({f"x{index}": prior for index in range(size)})
    function = BoundFunction.bind(
        lambda **x: log_likelihood(np.column_stack(list(x.values()))), parameters.names
    )
    return sample(parameters, FunctionLikelihood(function), seed=seed)


def weight_error(size, weights, widths, seed):
    """The worst miss of a mode's weight, for normal modes at random places; NaN if the run failed its check."""
    rng, widths = np.random.default_rng(seed + 100), np.array(widths)[:, None]
    while True:
        centres = rng.uniform(0.15, 0.85, (len(weights), 1, size))
        gaps = np.linalg.norm(centres - centres[:, 0], axis=2) + np.eye(len(weights))
        if gaps.min() > 12 * widths.max():
            break

    def terms(x):
        return (
            np.log(np.array(weights)[:, None] / widths**size)
            - ((x - centres) ** 2).sum(axis=2) / widths**2 / 2
        )

    posterior = run(lambda x: np.logaddexp.reduce(terms(x), axis=0), size, Uniform(0, 1), seed)
    found = np.bincount(terms(posterior.draws).argmax(axis=0), minlength=len(weights)) / len(posterior.draws)
    return np.abs(found - weights).max() if posterior.diagnostics.converged else np.nan


def link(first, second):
    return -100 * (second - first**2) ** 2 - (1 - first) ** 2


def rosenbrock_error(size, seed):
    """The last parameter's sd over its exact value, which a chain of integrals gives, minus one."""
    grid = np.linspace(-5, 5, 2001)
    density, transfer = np.ones(len(grid)), np.exp(link(grid[:, None], grid))
    for _ in range(size - 1):
        density = density @ transfer
    posterior = run(lambda x: link(x[:, :-1], x[:, 1:]).sum(axis=1), size, Uniform(-5, 5), seed)
    error = posterior.draws[:, -1].std() / np.sqrt(np.cov(grid, aweights=density, bias=True)) - 1
    return error if posterior.diagnostics.converged else np.nan


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    for name, modes in MODES.items():
        errors = np.array([weight_error(*modes, seed) for seed in seeds])
        print(
            f"{name}: {np.isnan(errors).sum()} failed their check, {(errors > 0.03).sum()} passed with a mode "
            f"missing, and the rest have weights within {errors[errors <= 0.03].max(initial=0):.3f}",
            flush=True,
        )
    for size in (4, 10):
        errors = " ".join(f"{rosenbrock_error(size, seed):+.0%}" for seed in seeds[:4])
        print(f"Rosenbrock in {size} dimensions, error of the last sd: {errors}", flush=True)


if __name__ == "__main__":
    main()
