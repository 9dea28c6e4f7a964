"""Do 90% intervals hold the true parameters, with jetscape_pbpb's test runs as mock data?

    python benchmarks/emulator_closure.py [--runs 32] [--draws 300] [--emulator FILE]

The mock data are a test run plus a draw of ALICE's errors. The likelihood has those errors and the
emulator's covariance; it is not told of the run's own noise. Each mock data set gets one Hamiltonian
chain from the centre of the box, and all chains move in one batch, which is cheaper than full runs.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from emulator_tables import DATA, load
from scipy.special import ndtr
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from calib.core.arrays import as_matrix
from calib.core.parallel import cpu_seconds
from calib.core.settings import read_toml
from calib.emulation.fit import fit_emulator
from calib.emulation.storage import load_emulator
from calib.emulation.table import UnitCube
from calib.formats.data import read_data
from calib.inference.diagnostics import bulk_ess
from calib.inference.likelihood import GaussianLikelihood

WARM_UP, LEAPS = 60, 8


@dataclass(frozen=True)
class Residuals:
    """The emulator minus one mock data set a point, so that one likelihood of zeros serves them all."""

    emulator: object
    mocks: np.ndarray
    parameters: tuple
    observables: tuple

    def predict(self, points):
        prediction = self.emulator.predict(points)
        return replace(prediction, mean=prediction.mean - self.mocks)

    def predict_with_pullback(self, points):
        prediction, pullback = self.emulator.predict_with_pullback(points)
        return replace(prediction, mean=prediction.mean - self.mocks), pullback


@dataclass(frozen=True)
class Posteriors:
    """In the coordinates z in which the uniform prior is a standard normal."""

    likelihood: GaussianLikelihood
    prior: UnitCube

    def __call__(self, z):
        values, gradient = self.likelihood.with_gradient(self.prior.points(ndtr(z)))
        slopes = as_matrix(gradient, self.prior.names) * self.prior.width * norm.pdf(z)
        return values - 0.5 * np.sum(z**2, axis=1), slopes - z

    def curvature(self, z):
        """The Gauss-Newton matrix."""
        steps = np.vstack([np.zeros(z.shape[1]), 1e-4 * np.eye(z.shape[1])])
        means = np.stack(
            [self.likelihood.predict(self.prior.points(ndtr(z + h))).mean for h in steps], axis=2
        )
        jacobian = (means[:, :, 1:] - means[:, :, :1]) / 1e-4
        covariance = self.likelihood.covariance(self.prior.points(ndtr(z)))
        return jacobian.mT @ np.linalg.solve(covariance, jacobian) + np.eye(z.shape[1])


def run_chains(posteriors, count, draws, rng):
    """Draws in the unit cube, (draws, mock data sets, parameters)."""
    z = np.zeros((count, len(posteriors.prior.names)))
    for _ in range(8):
        metric = posteriors.curvature(z)
        step = np.linalg.solve(metric, posteriors(z)[1][:, :, None])[:, :, 0]
        z += 0.5 * step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
    (value, gradient), size, kept = posteriors(z), np.full((count, 1), 0.2), []
    for turn in range(WARM_UP + draws):
        if turn < WARM_UP and turn % 5 == 0:
            metric = 0.8 * metric + 0.2 * posteriors.curvature(z)
            root = np.linalg.inv(np.linalg.cholesky(metric))
        leap, momentum = size * rng.uniform(0.6, 1.4, size.shape), rng.standard_normal(z.shape)
        energy, trial, slope = 0.5 * np.sum(momentum**2, axis=1) - value, z, gradient
        for _ in range(LEAPS):
            momentum = momentum + 0.5 * leap * np.einsum("cij,cj->ci", root, slope)
            trial = trial + leap * np.einsum("cji,cj->ci", root, momentum)
            height, slope = posteriors(trial)
            momentum = momentum + 0.5 * leap * np.einsum("cij,cj->ci", root, slope)
        chance = np.exp(np.minimum(0, energy - 0.5 * np.sum(momentum**2, axis=1) + height))
        moved = rng.random(count) < chance
        z[moved], value[moved], gradient[moved] = trial[moved], height[moved], slope[moved]
        if turn < WARM_UP:
            size *= np.exp((chance[:, None] - 0.8) / np.sqrt(turn + 4))
        else:
            kept.append(ndtr(z))
    return np.array(kept)


def report(chains, truth, names):
    distances = 2 * np.abs(np.mean(chains < truth, axis=0) - 0.5)
    for level in (0.68, 0.9):
        by_run = np.mean(distances < level, axis=1)
        error = by_run.std() / np.sqrt(len(by_run))
        print(
            f"{level:.0%} intervals hold the truth in {by_run.mean():.1%} ± {error:.1%} of {truth.size} cases"
        )
    widths = chains.std(axis=0).mean(axis=0) * np.sqrt(12)
    for name, share, width in zip(names, np.mean(distances < 0.9, axis=0), widths, strict=True):
        print(f"  {name:32} {share:4.0%}   posterior sd / prior sd {width:.2f}")
    sizes = [bulk_ess(chain[None]) for chain in chains.reshape(len(chains), -1).T]
    print(
        f"ESS: median {np.median(sizes):.0f}, 5th percentile {np.quantile(sizes, 0.05):.0f}; {cpu_seconds():.0f} CPU s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=32)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--emulator", help="a stored emulator of the table, to save fitting one")
    arguments = parser.parse_args()
    emulator = (
        load_emulator(arguments.emulator) if arguments.emulator else fit_emulator(load("jetscape_pbpb"))
    )
    data = read_data(DATA / "jetscape_pbpb" / "data.csv")
    test = load("jetscape_pbpb", "test.csv").select(data.observables).take(np.arange(arguments.runs))
    priors = read_toml(DATA / "jetscape_pbpb" / "study.toml")["parameters"]
    low, high = np.array([[each["low"], each["high"]] for each in priors.values()]).T
    prior, rng = UnitCube(tuple(priors), low, high - low), np.random.default_rng(0)
    mocks = test.outputs + data.errors * rng.standard_normal(test.outputs.shape)
    model = Residuals(emulator.select(data.observables), mocks, emulator.parameters, data.observables)
    posteriors = Posteriors(GaussianLikelihood(model, replace(data, values=np.zeros(len(data)))), prior)
    with threadpool_limits(1):
        report(run_chains(posteriors, len(test), arguments.draws, rng), prior.scale(test.points), prior.names)


if __name__ == "__main__":
    main()
