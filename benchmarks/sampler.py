"""Effective samples a CPU second: the default sampler against the hand-written recipe.

    python benchmarks/sampler.py [STUDY.toml ...] [--seeds N] [--emcee ESS] [--steps N]

The recipe is recipe.py's emulator under 100 vectorised emcee walkers. Our sampler runs on that same emulator;
targets.py compares default with default. Both sides are charged for their warm-up, and neither for fitting the
emulator. With several seeds, the scatter of the means checks the reported ESS.
--emcee adds a long emcee run on the same posterior, and compares means, widths and evidence.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import emcee
import numpy as np
from recipe import Recipe, fit_recipe
from threadpoolctl import threadpool_limits

from calib import GaussianLikelihood, Parameters, SamplerSettings, Uniform, load_study, sample
from calib.inference.diagnostics import ess_and_r_hat

ROOT = Path(__file__).resolve().parent.parent
STUDIES = (
    ROOT / "studies/fopi-400/study.toml",
    ROOT.parent / "shared/data/jetscape_qhat/study.toml",
    ROOT.parent / "shared/data/jetscape_pbpb/study.toml",
)
WALKERS, STEPS = 100, 3000


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    parameters: Parameters
    likelihood: GaussianLikelihood

    @classmethod
    def read(cls, path):
        """The study's runs and data under the recipe's emulator, with a uniform prior over the study's bounds."""
        study = load_study(path)
        [experiment] = study.experiments
        term = experiment.model.open(experiment, dict.fromkeys(study.parameters), [])
        runs, data = term.surrogate.runs.select(term.data.observables), term.data
        bounds = np.array([study.parameters[name].bounds for name in runs.parameters])
        recipe = fit_recipe(runs.inputs, runs.outputs, *bounds.T)
        parameters = Parameters(
            {name: Uniform(*each) for name, each in zip(runs.parameters, bounds, strict=True)}
        )
        return cls(
            recipe, parameters, GaussianLikelihood(recipe.fused(runs.parameters, runs.observables), data)
        )

    def plain(self, values):
        return self.recipe.log_posterior(values, self.likelihood.data.values, self.likelihood.data.covariance)

    def mismatch(self, values):
        """How far the two log densities are from differing by a constant."""
        return np.ptp(self.plain(values) - self.likelihood.log_likelihood(self.parameters.points(values)))


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def run_recipe(problem, steps):
    """Chains shaped (walkers, steps, parameters), without the first quarter."""
    start = problem.parameters.draw(WALKERS, np.random.default_rng(0))
    sampler = emcee.EnsembleSampler(WALKERS, start.shape[1], problem.plain, vectorize=True)
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), steps)
    return sampler.get_chain(discard=steps // 4).transpose(1, 0, 2)


def rate(label, chains, seconds):
    ess, r_hat = np.array([ess_and_r_hat(each) for each in np.moveaxis(chains, 2, 0)]).T
    speed = ess.min() / seconds
    print(
        f"  {label:8} ESS {ess.min():6.0f}  R-hat {r_hat.max():.3f}  {seconds:6.2f} s  {speed:8.1f} ESS/s",
        flush=True,
    )
    return speed


def scatter(posteriors):
    """The variance of the means between seeds, over what the reported ESS predicts. Near 1 confirms it."""
    means = np.array([each.draws.mean(axis=0) for each in posteriors])
    predicted = [each.draws.var(axis=0) / list(each.diagnostics.ess.values()) for each in posteriors]
    ratio = (means.var(axis=0, ddof=1) / np.mean(predicted, axis=0)).mean()
    print(f"  scatter of means / predicted variance: {ratio:.2f} over {len(posteriors)} seeds")
    if all(each.evidence for each in posteriors):
        logs, errors = np.array([each.evidence for each in posteriors]).T
        print(f"  ln Z {logs.mean():.3f}: scatter {logs.std(ddof=1):.4f}, reported error {errors.mean():.4f}")


def differences(draws, reference):
    """The worst mean, in sds, and the worst sd."""
    shift = np.abs(draws.mean(axis=0) - reference.mean(axis=0)) / reference.std(axis=0)
    return shift.max(), np.abs(draws.std(axis=0) / reference.std(axis=0) - 1).max()


def cross_check(problem, posteriors, ess):
    settings = SamplerSettings(kind="emcee", ess=ess, max_evaluations=5_000_000)
    reference, seconds = timed(sample, problem.parameters, problem.likelihood, settings, seed=0)
    shift, width = differences(np.vstack([each.draws for each in posteriors]), reference.draws)
    print(f"  {reference.diagnostics.message} {seconds:.0f} s")
    print(f"  against emcee: means within {shift:.3f} sd, sds within {width:.1%}")
    print(f"  ln Z: ours {posteriors[0].evidence}, emcee with bridge sampling {reference.evidence}")


def measure(path, options):
    problem = Problem.read(path)
    print(
        f"{path.parent.name}: {len(problem.parameters.names)} parameters, {len(problem.likelihood.data)} observables"
    )
    baseline = rate("recipe", *timed(run_recipe, problem, options.steps))
    posteriors, speeds = [], []
    for seed in range(options.seeds):
        posterior, seconds = timed(sample, problem.parameters, problem.likelihood, seed=seed)
        speeds.append(rate(f"seed {seed}", posterior.chains, seconds))
        posteriors.append(posterior)
    print(f"  {posteriors[0].diagnostics.message}")
    print(f"  converged: {sum(each.diagnostics.converged for each in posteriors)} of {len(posteriors)}")
    print(f"  the two log densities agree to {problem.mismatch(posteriors[0].draws[::100]):.1e}")
    ratios = np.array(speeds) / baseline
    print(f"  ours / recipe: median {np.median(ratios):.0f}, least {ratios.min():.0f}")
    if options.seeds > 2:
        scatter(posteriors)
    if options.emcee:
        cross_check(problem, posteriors, options.emcee)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="*", type=Path, default=STUDIES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=STEPS, help="of the recipe's walkers")
    parser.add_argument("--emcee", type=int, default=0, metavar="ESS")
    options = parser.parse_args()
    with threadpool_limits(1):
        for path in options.studies:
            if path.exists():
                measure(path, options)
            else:
                print(f"{path} is absent: skipped")


if __name__ == "__main__":
    main()
