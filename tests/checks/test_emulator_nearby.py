import numpy as np
import pytest
from checks import cases

import calib
from calib import Calibration, Fit
from calib.checks.emulator.validation import check_emulators

X = cases.design(40, 1)


def smooth(x):
    return np.column_stack([3 * x[:, 0] + 0.3 * np.sin(5 * x[:, 1]), 2 * x[:, 1] - x[:, 0]])


def stepped(x):
    return smooth(x) + np.outer(x[:, 0] + x[:, 1] > 1.5, [0.4, 0])


def emulate(outputs, **settings):
    runs = calib.RunTable(("a", "b"), ("p", "q"), X, outputs)
    return calib.fit_emulator(runs, cases.CHEAP.model_copy(update=settings), workers=calib.Workers(1))


def verdicts(emulator, values, centre, error=0.01):
    parameters = calib.Parameters({"a": calib.Uniform(0, 1), "b": calib.Uniform(0, 1)})
    term = cases.term_of(emulator, calib.Data.from_errors(("p", "q"), values, error))
    posterior = cases.as_posterior(np.random.default_rng(0).normal(centre, 0.01, (200, 2)))
    found = check_emulators(Fit(Calibration(parameters, (term,)), posterior))
    return {check.name: check for check in found.verdicts()}


@pytest.fixture(scope="module")
def with_step():
    return emulate(stepped(X), suspect_runs="keep")


@pytest.mark.parametrize(
    ("centre", "error", "status"),
    [((0.75, 0.75), 0.01, "fail"), ((0.3, 0.3), 0.01, "pass"), ((0.75, 0.75), 1, "pass")],
)
def test_a_step_fails_where_the_posterior_lies_on_it_and_the_data_feel_it(with_step, centre, error, status):
    values = stepped(np.array([centre]))[0]
    assert verdicts(with_step, values, centre, error)["emulator_coverage"].status == status


def test_a_run_that_is_set_aside_fails_if_the_data_favour_it():
    outputs, row = smooth(X), np.abs(X - 0.5).sum(axis=1).argmin()
    outputs[row, 1] += 6
    emulator = emulate(outputs)
    assert verdicts(emulator, smooth(X)[row], X[row])["suspect_runs"].status == "warn"
    check = verdicts(emulator, outputs[row] - 0.2, X[row])["suspect_runs"]
    assert check.status == "fail"
    assert check.message.startswith(f"The values set aside in run {row + 1} ")
