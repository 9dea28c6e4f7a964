"""Each standard check speaks up for its fault, and stays quiet without it."""

import numpy as np
import pytest


@pytest.mark.parametrize("emulated", [False, True])
def test_a_sound_study_passes(line, emulated):
    if emulated:
        line.use_runs()
    assert {check.status for check in line.verdicts().values()} == {"pass"}


def test_tension_warns_and_names_the_point(line):
    line.measure([1.2, 1.4, 2.2, 1.8, 2.0, 2.2])
    line.add("[discrepancy]\nsize = 0")
    check = line.verdicts()["goodness_of_fit"]
    assert check.status == "warn"
    assert "y_3 (+" in check.message


def test_many_small_misses_warn_too(line):
    line.measure(1 + 0.2 * np.arange(1, 7) + 0.155 * np.array([1, -1, 1, -1, 1, -1]))
    line.add("[discrepancy]\nsize = 0")
    result = line.result()
    assert 0.01 < result.findings.extras["predictions"].parts[""].fitted.p_value < 0.05
    assert result.verdicts.status["goodness_of_fit"] == "warn"


def test_chi2_is_that_of_least_squares_plus_the_parameters(line):
    values = np.array([1.3, 1.3, 1.7, 1.7, 2.1, 2.1])
    line.measure(values)
    least = np.polyfit(np.arange(1, 7), values, 1, full=True)[1][0] / 0.01
    assert line.result().findings.extras["predictions"].parts[""].fitted.chi2 == pytest.approx(
        least + 2, abs=0.4
    )


@pytest.mark.long
def test_data_far_outside_the_runs_fail_with_results_written(line):
    line.use_runs()
    line.measure([1.2, 1.4, 1.6, 1.8, 2.0, 60])
    assert line.run().returncode == 3
    failed = {
        check["name"]: check["message"] for check in line.summary()["checks"] if check["status"] == "fail"
    }
    assert "y_6" in failed["data_range"]
    assert "do not trust" in (line.out / "report.html").read_text()


@pytest.mark.parametrize(("emulated", "kind"), [(False, "prior's bound 2"), (True, "design's edge 2")])
def test_a_posterior_against_a_bound_gets_a_limit(line, emulated, kind):
    if emulated:
        line.use_runs()
    line.measure(2.1 + 0.2 * np.arange(1, 7))
    check = line.verdicts()["bounds"]
    assert check.status == "warn"
    assert kind in check.message
    assert "a > 1.8" in check.message


def test_a_wide_prior_needs_asking_for_and_its_mass_outside_is_reported(line):
    line.use_runs()
    line.edit("low = 0, high = 2", "low = -8, high = 10")
    refusal = line.run()
    assert refusal.returncode == 2
    assert "parameters.a" in refusal.stderr
    assert "extrapolate" in refusal.stderr
    line.edit("[data]", "extrapolate = true\n[data]")
    assert line.verdicts()["extrapolation"].status == "pass"
    line.measure(4 + 0.2 * np.arange(1, 7))
    assert line.verdicts()["extrapolation"].status == "fail"


def test_a_constant_column_can_be_fixed_but_not_calibrated(line):
    line.use_runs(lambda table: table.assign(c=0.1))
    line.edit("[model]", "c = { low = 0, high = 1 }\n[model]")
    assert "every run has c = 0.1" in line.run().stderr
    line.edit("{ low = 0, high = 1 }", "{ value = 0.1 }")
    assert line.result().status == "pass"


def test_a_varied_column_that_the_study_forgot_is_named(line):
    line.use_runs(lambda table: table.assign(**{f"y_{t}": table[f"y_{t}"] + table.a**2 for t in (1, 2)}))
    line.edit('a = { prior = "uniform", low = 0, high = 2 }', "")
    assert "column a is not a parameter" in line.cli("check", line.study).stderr


def test_a_run_cut_short_fails_convergence(line):
    line.add('[sampler]\nkind = "emcee"\nmax_evaluations = 3000')
    assert line.verdicts()["convergence"].status == "fail"
