"""Two experiments behind emulators of one design."""

import re

import numpy as np
import pytest

import calib
from calib.checks.emulator.shared_runs import check_shared_runs

NAMES, DESIGN = ["y1", "y2"], np.linspace(0, 2, 15)
DATA = calib.Data.from_errors(NAMES, [1, 2], 0.02)


def emulator(seed):
    outputs = np.outer(DESIGN, [1, 2]) + np.random.default_rng(seed).normal(0, 0.2, (15, 2))
    runs = calib.RunTable(["a"], NAMES, DESIGN[:, None], outputs, np.full((15, 2), 0.2))
    return calib.fit_emulator(runs, calib.EmulatorSettings(kernel="rbf", basis="observables"))


def fitted(*experiments, names="a"):
    study = calib.Study(parameters=dict.fromkeys(names, calib.Uniform(0, 2)), experiments=experiments)
    problem = study.calibration()
    posterior = calib.sample(problem.parameters, problem.likelihood, calib.SamplerSettings(ess=400), seed=1)
    return calib.Fit(problem, posterior)


@pytest.mark.parametrize("transform", [None, lambda outputs: {name: outputs[name] for name in NAMES[::-1]}])
def test_the_widening_is_that_of_one_experiment_with_both_measurements(transform):
    model = emulator(0)
    apart = fitted(calib.Experiment(model, DATA), calib.Experiment(model, DATA, transform=transform))
    together = fitted(calib.Experiment(model, calib.Data.from_errors(NAMES, [1, 2], 0.02 / 2**0.5)))
    check, exact = check_shared_runs(apart), together.posterior["a"].std() / apart.posterior["a"].std()
    assert check.status == "warn"
    assert 1 + float(re.findall(r"(\d+)%", check.message)[0]) / 100 == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("rows", [np.arange(15)[::-1], np.delete(np.arange(15), 7)])
def test_the_tables_may_differ_in_order_or_by_a_run(rows):
    model = emulator(0)
    other = model.refit(model.runs.take(rows))
    fit = fitted(calib.Experiment(model, DATA), calib.Experiment(other, DATA))
    assert check_shared_runs(fit).status == "warn"


def test_runs_with_noise_of_their_own_pass():
    fit = fitted(calib.Experiment(emulator(0), DATA), calib.Experiment(emulator(1), DATA))
    assert check_shared_runs(fit).status == "pass"


def test_one_emulator_at_two_points_is_not_judged():
    model = emulator(0)
    other = calib.Experiment(model, DATA, parameters={"a": "b"})
    assert check_shared_runs(fitted(calib.Experiment(model, DATA), other, names="ab")) is None
