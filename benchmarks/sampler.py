"""Effective samples a CPU second: the default sampler against the hand-written recipe, and against long chains.

The recipe is recipe.py's emulator under 100 vectorised emcee walkers. Each side has its own emulator, default against
default. We are charged for all sampling: the first fits, settling the errors, the fit itself and that without a model
error. Neither side is charged for fitting its emulator.
"""

from dataclasses import dataclass

import emcee
import numpy as np
from harness import DATA, ROOT, main, part, rounded, table, timed
from recipe import Recipe, fit_recipe

from calib import GaussianLikelihood, Parameters, SamplerSettings, Uniform, Workers, load_study, sample
from calib.fitting.settling.stage import Fitter
from calib.formats.numbers import with_errors
from calib.inference.diagnostics import ess_and_r_hat
from calib.study.base import Context

STUDIES = {
    "jetscape_pbpb": DATA / "jetscape_pbpb",
    "jetscape_qhat": DATA / "jetscape_qhat",
    "fopi-400": ROOT / "studies" / "fopi-400",
}
WALKERS = 100


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    parameters: Parameters
    likelihood: GaussianLikelihood

    @classmethod
    def read(cls, path):
        """The study's runs and data under the recipe's emulator, with a uniform prior over the study's bounds."""
        study = load_study(path)
        [term] = study.outline().terms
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


def run_recipe(problem, steps):
    """Chains shaped (walkers, steps, parameters), without the first quarter."""
    start = problem.parameters.draw(WALKERS, np.random.default_rng(0))
    sampler = emcee.EnsembleSampler(WALKERS, start.shape[1], problem.plain, vectorize=True)
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), steps)
    return sampler.get_chain(discard=steps // 4).transpose(1, 0, 2)


def rate(chains, spent):
    """The smallest ESS a CPU second, and the largest R-hat."""
    ess, r_hat = np.array([ess_and_r_hat(each) for each in np.moveaxis(chains, 2, 0)]).T
    return ess.min() / spent, r_hat.max()


def differences(draws, reference):
    """The worst mean, in sds, and the worst sd."""
    shift = np.abs(draws.mean(axis=0) - reference.mean(axis=0)) / reference.std(axis=0)
    return shift.max(), np.abs(draws.std(axis=0) / reference.std(axis=0) - 1).max()


def agreement(run, name, fit):
    """The row that sets our posterior beside long chains on the exact likelihood."""
    problem, many = fit.calibration, len(fit.calibration.parameters.names) > 8
    settings = SamplerSettings(kind="hmc" if many else "emcee", ess=run.size(5000 if many else 2000, 50))
    # Chains that fail their own audit are no reference.
    attempts = (sample(problem.parameters, problem.likelihood, settings, seed=seed) for seed in range(3))
    exact = next(each for each in attempts if each.diagnostics.converged)
    shift, width = differences(fit.posterior.draws, exact.draws)
    evidences = (with_errors(*each.evidence) for each in (fit.posterior, exact))
    reached = round(min(exact.diagnostics.ess.values()), -2)
    return (
        f"`{name}`",
        "Hamiltonian" if many else "emcee",
        f"{reached:,.0f}",
        f"{shift:.3f} sd",
        f"{width:.1%}",
        *evidences,
    )


@part(needs_data=True, slow=True)
def against_recipe(run):
    agreements, r_hats = [], []

    def row(name):
        path = STUDIES[name] / "study.toml"
        baseline, theirs = rate(*timed(run_recipe, Problem.read(path), run.size(3000, 40)))
        problem = load_study(path).problem(Context(1, Workers(1)))
        fits = [timed(Fitter(seed, Workers(1)).fit, problem) for seed in run.seeds(3, 101)]
        rates, ours = np.transpose([rate(fit.posterior.chains, spent) for fit, spent in fits])
        ratios = rates / baseline * [fit.posterior.diagnostics.converged for fit, _ in fits]
        r_hats.extend(ours)
        agreements.append(agreement(run, name, fits[0][0]))
        return (
            f"`{name}`",
            rounded(baseline),
            f"{theirs:.2f}",
            rounded(np.median(ratios)),
            rounded(ratios.min()),
        )

    header = "study | recipe's rate | its R-hat | our rate over that: median | least"
    yield table(header, map(row, run.cases(STUDIES, ["fopi-400"])))
    yield f"Our R-hat is at most {max(r_hats):.3f}. Beside long chains on the exact likelihood:"
    yield table(
        r"study | long chains | their ESS | means agree to | sds agree to | our $\ln Z$ | theirs", agreements
    )


if __name__ == "__main__":
    main(globals())
