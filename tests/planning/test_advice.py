import numpy as np

import calib
from calib import Fit, more_simulation
from calib.checks.table import CHECKS, run_checks
from calib.report.page import Page, write_page
from calib.report.sections import sections_of


def test_a_sparse_design_needs_points_and_warns(sparse_waves):
    (advice,) = more_simulation(*sparse_waves, seed=1)
    assert (advice.best, advice.check.status) == ("points", "warn")
    assert "calib suggest" in advice.check.remedy
    assert advice.region["a"][0] < 0.7 < advice.region["a"][1]


def test_noisy_runs_gain_from_events(fitted, plane):
    (advice,) = more_simulation(*fitted(plane, (0.5, 0.5), 0.15, runs=30, noise=0.4), seed=1)
    assert (advice.best, advice.check.status) == ("either", "pass")
    assert "Raise `events`" in advice.check.remedy


def test_an_emulator_far_better_than_the_data_needs_nothing(fitted, waves):
    (advice,) = more_simulation(*fitted(waves, (0.7, 0.3), 0.2, runs=50, noise=0.01), seed=1)
    assert (advice.best, advice.check.status) == ("nothing", "pass")


def test_an_emulator_without_skill_is_not_told_that_nothing_would_help(fitted):
    def rough(a, b):
        return {"u": np.sin(90 * a * b), "v": np.cos(70 * a + 110 * b)}

    (advice,) = more_simulation(*fitted(rough, (0.5, 0.5), 0.2, noise=0.001), seed=1)
    assert not advice.widths_tell
    assert (advice.best, advice.check.status) == ("points", "warn")


def advise(calibration, posterior):
    table = {name: CHECKS[name] for name in ("more_simulation", "history_matching")}
    return run_checks(Fit(calibration, posterior, seed=1, thorough=True), table)


def test_validate_gets_a_verdict_a_summary_and_figures(sparse_waves, tmp_path):
    found = advise(*sparse_waves)
    checks = [check for finding in found.values() for check in finding.verdicts()]
    assert [check.name for check in checks] == ["more_simulation"]
    assert found["more_simulation"].summary()["model"]["best"] == "points"
    write_page(Page("study", "", "warn", checks, list(sections_of(found))), tmp_path)
    assert "More points would help" in (tmp_path / "report.html").read_text()
    assert len(list(tmp_path.glob("figures/*.png"))) == 3


def test_an_exact_model_gets_no_advice(plane, sparse_waves):
    experiment = calib.Experiment(plane, calib.Data.from_errors(["sum"], [1.0], 0.1))
    study = calib.Study(parameters=dict.fromkeys("ab", calib.Uniform(0, 1)), experiments=[experiment])
    assert advise(study.calibration(), sparse_waves[1]) == {}
