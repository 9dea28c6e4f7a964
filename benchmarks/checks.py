"""How often the costly checks catch a planted fault, and how often they warn on a sound study.

    python benchmarks/checks.py [--seeds 20] [--first 0] [SCENARIO ...]
    python benchmarks/checks.py --time STUDY.toml ...

Each seed makes a new simulator with 3 parameters and 12 observables in 3 groups, new runs and new data.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from recipe import fit_recipe
from scipy.stats import qmc

import calib
from calib import Calibration, closure, emulator_stability, influence, prior_sensitivity, tension
from calib.fitting.term import Term

NAMES = ("a", "b", "c")
OBSERVABLES = tuple(f"y{index}" for index in range(12))
GROUPS = tuple(f"set {index // 4 + 1}" for index in range(12))
RUNS, TEST_RUNS, RUN_NOISE = 30, 100, 0.02
PRECISE, COARSE = 0.02, 0.1
"""Data errors, for observables whose spread across the prior is about 0.5."""
QHAT = Path(__file__).resolve().parents[2] / "shared" / "data" / "jetscape_qhat"

CHECKS = {
    "closure": lambda *study, seed: closure(*study, seed=seed),
    "emulator_stability": lambda *study, seed: emulator_stability(*study, seed=seed, thorough=True),
    "prior_sensitivity": lambda *study, seed: prior_sensitivity(*study),
    "influence": influence,
    "tension": tension,
}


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
        emulator = calib.fit_emulator(self.runs(RUNS, offset), workers=calib.Workers(1))
        values = self(self.truth) + self.rng.normal(0, error, 12) + added
        data = calib.Data.from_errors(OBSERVABLES, values, error / understated, groups=GROUPS)
        term = Term("", emulator, data, data.select([]), test_runs=self.runs(TEST_RUNS) if tests else None)
        priors = {name: calib.Uniform(0, 1) for name in NAMES} | ({"a": prior} if prior else {})
        return Calibration(calib.Parameters(priors), (term,))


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
    return Calibration(calib.Parameters(priors), (Term("", emulator, data, data.select([])),))


SCENARIOS = {
    sound: tuple(CHECKS),
    variance_cut: ("closure", "emulator_stability"),
    biased_runs: ("closure",),
    biased_observable: ("influence", "tension"),
    errors_understated: ("influence", "tension"),
    conflict: ("influence", "tension"),
    prior_edge: ("prior_sensitivity",),
    prior_misplaced: ("prior_sensitivity",),
    recipe_on_qhat: ("emulator_stability",),
}
"""The checks that each scenario runs."""


def warnings(scenario, names, seed):
    study = scenario(seed)
    posterior = calib.sample(study.parameters, study.likelihood, calib.SamplerSettings(ess=500), seed=seed)
    checks = CHECKS
    if scenario is not sound:
        # Fits to draws from the prior take the model on trust, so they cannot see a fault in it.
        checks = CHECKS | {"closure": lambda *each, seed: closure(*each, seed=seed, prior_fits=0)}
    verdicts = [checks[name](study, posterior, seed=seed).check for name in names]
    return [each.name for each in verdicts if each.status != "pass"]


def report_rates(scenario, seeds, skipped):
    if scenario is recipe_on_qhat and not QHAT.is_dir():
        print(f"{scenario.__name__}: skipped, since {QHAT} is absent")
        return
    names, start = [name for name in SCENARIOS[scenario] if name not in skipped], time.process_time()
    found = [warnings(scenario, names, seed) for seed in seeds]
    counts = Counter(name for each in found for name in each)
    parts = ", ".join(f"{name} {counts[name]}" for name in names)
    warned, seconds = sum(map(bool, found)), time.process_time() - start
    print(
        f"{scenario.__name__}: a warning in {warned} of {len(found)} ({parts}); {seconds:.0f} CPU s",
        flush=True,
    )


def report_time(path, cheap_only):
    """With no cache, so the time of `calib validate` includes the emulator's fit and the report."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        result = calib.load_study(path).run(folder, validate=not cheap_only)
        summary = json.loads((Path(folder) / "summary.json").read_text())
    wall, cpu = time.perf_counter() - start, summary["cpu_seconds"]["total"]
    fits = summary.get("closure", {}).get("fits", 0)
    print(f"{path}: {wall:.0f} s, {cpu:.0f} CPU s, {fits} closure fits", flush=True)
    for check in result.checks:
        if check.name in CHECKS:
            print(f"  {check.status} {check.name}: {check.message}")
    if result.findings.calibration.surrogates:
        start = time.process_time()
        emulator_stability(result.findings.calibration, result.posterior, seed=result.seed)
        print(f"  the stability check of a plain run: {time.process_time() - start:.1f} CPU s")


def main():
    by_name = {each.__name__: each for each in SCENARIOS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(by_name))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--skip", action="append", default=[], choices=list(CHECKS))
    parser.add_argument("--time", nargs="+", metavar="STUDY.toml", help="time `calib validate` instead")
    parser.add_argument("--plain", action="store_true", help="with --time, time `calib run`")
    arguments = parser.parse_args()
    for path in arguments.time or ():
        report_time(path, arguments.plain)
    for name in arguments.scenarios or (() if arguments.time else by_name):
        report_rates(by_name[name], range(arguments.first, arguments.first + arguments.seeds), arguments.skip)


if __name__ == "__main__":
    main()
