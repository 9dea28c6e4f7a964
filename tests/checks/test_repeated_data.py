import numpy as np
import pytest

import calib


def line(a):
    return {f"y{row}": a * row for row in range(1, 7)}


def measured(*rows):
    return calib.Data.from_errors([f"y{row}" for row in rows], 1.01 * np.array(rows), np.full(len(rows), 0.5))


def run(prior, *data):
    experiments = [calib.Experiment(line, each, name=f"e{row}") for row, each in enumerate(data)]
    return calib.Study(
        parameters={"a": prior}, experiments=experiments, sampler=calib.SamplerSettings(ess=300)
    ).run(jobs=1)


def status(result):
    return next((check.status for check in result.checks if check.name == "repeated_data"), None)


@pytest.mark.parametrize(
    ("second", "expected"), [((4, 5, 6), None), ((3, 4, 5), "warn"), ((1, 2, 3), "fail")]
)
def test_measurements_in_two_experiments(second, expected):
    assert status(run(calib.Uniform(0, 2), measured(1, 2, 3), measured(*second))) == expected


def test_measurements_behind_a_prior_are_remembered_through_a_file_and_a_further_study(tmp_path):
    first = run(calib.Uniform(0, 2), measured(1, 2))
    calib.save_posterior(first.posterior, tmp_path / "first.nc")
    second = run(calib.FromPosterior(tmp_path / "first.nc"), measured(3, 4))
    assert status(second) is None
    assert status(run(calib.FromPosterior(second), measured(1, 2, 5, 6))) == "fail"


def test_an_average_remembers_the_measurements_of_its_members():
    members = {f"to {high}": run(calib.Uniform(0, high), measured(1, 2)) for high in (2, 3)}
    assert status(run(calib.FromPosterior(calib.average(members)), measured(1, 2))) == "fail"


def test_residuals_that_are_all_alike_do_not_fail():
    zeros = calib.Data.from_errors(["y1", "y2"], [0, 0], 1)
    assert status(run(calib.Normal(0, 1), zeros, zeros)) == "warn"
