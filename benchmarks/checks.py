"""How often the costly checks catch a planted fault, and how often they warn on a sound study.

Each seed makes a new simulator with 3 parameters and 12 observables in 3 groups, new runs and new data.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from harness import DATA, main, part, table
from recipe import fit_recipe
from scipy.stats import qmc

import calib

NAMES = ("a", "b", "c")
OBSERVABLES = tuple(f"y{index}" for index in range(12))
GROUPS = tuple(f"set {index // 4 + 1}" for index in range(12))
RUNS, TEST_RUNS, RUN_NOISE = 30, 100, 0.02
PRECISE, COARSE = 0.02, 0.1
"""Data errors, for observables whose spread across the prior is about 0.5."""
QHAT = DATA / "jetscape_qhat"

CHECKS = {
    "closure": calib.closure,
    "emulator_stability": partial(calib.emulator_stability, thorough=True),
    "prior_sensitivity": lambda *study, seed: calib.prior_sensitivity(*study),
    "influence": calib.influence,
    "tension": calib.tension,
}


def calibration_of(priors, model, data):
    experiment = calib.Experiment(model, data, extrapolate=True)
    return calib.Study(parameters=priors, experiments=[experiment]).calibration()


class Toy:
    """Each observable is a plane and a wave across the unit cube."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng([seed, 8])
        self.slopes, self.waves = rng.normal(0, 1, (3, 12)), rng.normal(0, 2.5, (3, 12))
        self.phases, self.truth = rng.uniform(0, 2 * np.pi, 12), rng.uniform(0.25, 0.75, 3)

    def __call__(self, x):
        return x @ self.slopes + 0.3 * np.sin(x @ self.waves + self.phases)

    def runs(self, count, offset=0.0):
        x = qmc.LatinHypercube(3, rng=self.rng).random(count)
        outputs = self(x + offset) + self.rng.normal(0, RUN_NOISE, (count, 12))
        return calib.RunTable(NAMES, OBSERVABLES, x, outputs, np.full(outputs.shape, RUN_NOISE))

    def study(self, error, *, tests=True, offset=0.0, understated=1.0, added=0.0, prior=None):
        """`offset` moves the parameters of the training runs alone; `added` goes on the data."""
        runs = self.runs(RUNS, offset)
        values = self(self.truth) + self.rng.normal(0, error, 12) + added
        data = calib.Data.from_errors(OBSERVABLES, values, error / understated, groups=GROUPS)
        model = calib.Runs(runs, self.runs(TEST_RUNS) if tests else None)
        priors = {name: calib.Uniform(0, 1) for name in NAMES} | ({"a": prior} if prior else {})
        return calibration_of(priors, model, data)


def sound(seed):
    """Precise and coarse data, with test runs and without, in turn. Every third has one normal prior."""
    toy = Toy(seed)
    prior = None if seed % 3 else calib.Normal(toy.rng.normal(toy.truth[0], 0.1), 0.1, 0, 1)
    return toy.study((PRECISE, COARSE)[seed % 2], tests=seed % 4 < 2, prior=prior)


def variance_cut(seed):
    study = Toy(seed).study(PRECISE)
    (term,) = study.terms
    blend = replace(term.model.blend, gains=term.model.blend.gains * [[0.1], [1]])
    return study.with_term(replace(term, model=replace(term.model, blend=blend)))


def biased_runs(seed):
    """The training runs are off by 0.04 in one parameter, about one posterior standard deviation."""
    return Toy(seed).study(COARSE, offset=np.array([0.04, 0, 0]))


def biased_observable(seed):
    """The simulator misses one observable by 8 errors."""
    return Toy(seed).study(COARSE, added=8 * COARSE * (np.arange(12) == seed % 12))


def errors_understated(seed):
    return Toy(seed).study(3 * COARSE, understated=3)


def conflict(seed):
    """One data set comes from parameters that differ by 0.25 each."""
    toy = Toy(seed)
    other = toy.truth + np.where(toy.truth < 0.5, 0.25, -0.25)
    return toy.study(COARSE / 2, added=(toy(other) - toy(toy.truth)) * (np.arange(12) < 4))


def prior_edge(seed):
    """The prior ends 0.05 short of the truth."""
    toy = Toy(seed)
    return toy.study(COARSE, prior=calib.Uniform(toy.truth[0] + 0.05, 1))


def prior_misplaced(seed):
    """A normal prior is centred five of its widths from the truth."""
    toy = Toy(seed)
    return toy.study(COARSE, prior=calib.Normal(toy.truth[0] + 0.25, 0.05, 0, 1))


@dataclass(frozen=True, eq=False)
class RecipeEmulator(calib.Surrogate):
    """The plain recipe, with what the stability check asks of an emulator."""

    runs: calib.RunTable
    bounds: np.ndarray
    dealt: np.ndarray

    @property
    def folds(self):
        return self.dealt

    @cached_property
    def model(self):
        runs = self.runs
        return fit_recipe(runs.inputs, runs.outputs, *self.bounds).fused(runs.parameters, runs.observables)

    def refit(self, runs):
        return replace(self, runs=runs)

    def predict(self, points):
        return self.model.predict(points)


def recipe_on_qhat(seed):
    """Each seed deals the runs into other folds."""
    priors = calib.load_study(QHAT / "study.toml").parameters
    runs, data = (
        calib.read_runs(QHAT / "runs.csv", parameters=list(priors)),
        calib.read_data(QHAT / "data.csv"),
    )
    box = np.transpose([priors[name].bounds for name in runs.parameters])
    emulator = RecipeEmulator(runs, box, np.random.default_rng(seed).permutation(len(runs)) % 5)
    return calibration_of(priors, emulator, data)


SCENARIOS = {
    "sound": (sound, *CHECKS),
    "emulator's variance cut tenfold": (variance_cut, "closure", "emulator_stability"),
    "training runs biased by 4% of one parameter's range": (biased_runs, "closure"),
    "simulator misses one observable by 8 errors": (biased_observable, "influence", "tension"),
    "data errors understated threefold": (errors_understated, "influence", "tension"),
    "one data set from other parameters": (conflict, "influence", "tension"),
    "prior ends short of the truth": (prior_edge, "prior_sensitivity"),
    "normal prior five widths from the truth": (prior_misplaced, "prior_sensitivity"),
}
"""What makes each study, and the checks that it gets."""


def warnings(run, seed, scenario, *names):
    """The checks among `names` that do not pass."""
    study, settings = scenario(seed), calib.SamplerSettings(ess=run.size(500, 100))
    posterior = calib.sample(study.parameters, study.likelihood, settings, seed=seed)
    fits = run.size(None, 2)
    # Fits to draws from the prior take the model on trust, so they cannot see a fault in it.
    checks = CHECKS | {
        "closure": partial(calib.closure, run_fits=fits, prior_fits=fits if scenario is sound else 0)
    }
    return [name for name in names if checks[name](study, posterior, seed=seed).check.status != "pass"]


def rates(run, scenarios):
    def row(label):
        found = [warnings(run, seed, *scenarios[label]) for seed in run.seeds(10)]
        counts = [sum(name in each for each in found) if name in scenarios[label] else "" for name in CHECKS]
        return label, len(found), *counts, sum(map(bool, found))

    header = " | ".join(["study", "seeds", *(f"`{name}`" for name in CHECKS), "any"])
    return table(header, map(row, run.cases(scenarios, list(scenarios)[:2])))


@part()
def made_up(run):
    yield rates(run, SCENARIOS)


@part(needs_data=True)
def recipe(run):
    yield rates(run, {"the plain recipe on `jetscape_qhat`": (recipe_on_qhat, "emulator_stability")})


if __name__ == "__main__":
    main(globals())
