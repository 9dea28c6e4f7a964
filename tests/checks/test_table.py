import json

import numpy as np
import pytest
from checks import cases

import calib
from calib import closure
from calib.checks.table import CHECKS, CheckEntry

COSTLY = ("closure", "prior_sensitivity", "influence", "tension", "sobol", "expected_gain")
QUICK = calib.SamplerSettings(ess=200)


def emulated():
    data = cases.measured(cases.simulate(np.array([0.45, 0.55])), 0.03, groups=["$<b>"] * 3 + ["other"] * 3)
    runs = calib.Runs(
        cases.runs_at(cases.design(30, 1)), cases.runs_at(cases.design(10, 2), seed=2), emulator=cases.CHEAP
    )
    experiment = calib.Experiment(model=runs, data=data, hold_out=["y5"])
    return calib.Study(
        parameters=dict.fromkeys("ab", calib.Uniform(0, 1)), experiments=[experiment], sampler=QUICK
    )


def test_a_plain_run_checks_stability_alone():
    result = emulated().run(jobs=1)
    names = {check.name for check in result.checks}
    assert "emulator_stability" in names
    assert not names & set(COSTLY)
    assert len(result.summary()["emulator_stability"]["refits"]) == 5


@pytest.mark.long
def test_validate_writes_every_figure_and_number(tmp_path, monkeypatch):
    few = CheckEntry(lambda fit: closure(fit.calibration, fit.posterior, run_fits=5, prior_fits=5))
    monkeypatch.setitem(CHECKS, "closure", few)
    emulated().run(tmp_path, validate=True, jobs=1)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert {*COSTLY[:4], "emulator_stability"} <= {check["name"] for check in summary["checks"]}
    assert not any("skipped" in summary[name] for name in COSTLY)
    assert summary["closure"]["fits"] == 10
    figures = {path.stem for path in (tmp_path / "figures").glob("*.png")}
    assert {
        "closure_test_runs",
        "stability",
        "information",
        "without_each_data_set",
        "sobol",
        "expected_gain",
    } <= figures
    assert "$&lt;b&gt;" in (tmp_path / "report.html").read_text()


def test_checks_that_do_not_apply_say_why_and_give_no_verdict():
    study = calib.Study(
        parameters={"a": calib.Uniform(-9, 9)}, log_likelihood=lambda a: -(a**2), sampler=QUICK
    )
    summary = study.run(validate=True, jobs=1).summary()
    skipped = {name for name in (*COSTLY, "emulator_stability") if summary[name].get("skipped")}
    assert skipped == {*COSTLY, "emulator_stability"} - {"prior_sensitivity"}
    assert not skipped & {check["name"] for check in summary["checks"]}
