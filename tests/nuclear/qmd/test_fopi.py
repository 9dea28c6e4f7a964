import runpy
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import calib
from calib import Correlation, Data, InputError, Plot, Posterior, RunTable, Table, fit_emulator
from calib.core.posterior import Diagnostics
from calib.fitting.term import Term
from calib.nuclear.fopi import held_out_curves, measured_v2n
from calib.nuclear.report.fopi import sections
from calib.nuclear.report.fopi_runs import run_plots
from calib.nuclear.report.fopi_v2n import V2nStudy
from calib.runtime.functions import as_model
from calib.study.file.loading import variant_names

PARTS, V2N = ("v20_b0.00-0.25_ut0.8", "v22_b0.00-0.25_ut0.8"), "v2n_b0.00-0.25_ut0.8"


@pytest.mark.parametrize("energy", [250, 400])
def test_the_shipped_tables_hold_the_papers_design(root, energy):
    runs, tests = (pd.read_csv(root / f"simulations/qmd-{energy}/{name}.csv") for name in ("runs", "test"))
    grid = product(range(180, 381, 40), [0.6, 0.7, 0.8, 0.9, 0.95], [0.6, 0.7, 0.8, 0.9, 1.0])
    assert set(grid) < set(zip(runs["K0"], runs["m_star"], runs["F"], strict=True))
    assert len(tests) == 20
    assert np.corrcoef(runs["F"], runs["vartl_b0.00-0.15"])[0, 1] > 0.5


@pytest.mark.parametrize("study", ["fopi-250", "fopi-400", "fopi-joint"])
def test_every_variant_is_sound(root, study):
    file = root / "studies" / study / "study.toml"
    assert {"paper", "uniform_K0", "discrepancy"} <= set(variant_names(file))
    for variant in variant_names(file):
        calib.load_study(file, variant=variant).check()


def test_the_demo_and_its_sections(root):
    study = calib.load_study(root / "studies/fopi-400/study.toml")
    result = study.run(jobs=1)
    verdicts = result.verdicts["status"]
    assert result.status != "fail"
    assert verdicts["goodness_of_fit"] == verdicts["extrapolation"] == "pass"
    for name, (low, high) in ("m_star", (0.6, 1)), ("F", (0.4, 1)):
        assert low + 0.02 < np.quantile(result.posterior[name], 0.025)
        assert np.quantile(result.posterior[name], 0.975) < high - 0.02
    summary = result.summary()
    assert set(summary["fopi_curves"]["model"]) == {"v1(y0)", "v2(ut0)", "yield"}
    assert (
        max(summary["parameters"][name]["error_budget"]["emulator"] for name in ("K0", "m_star", "F")) < 0.05
    )

    found = sections(result.findings, study.report.sections["fopi"], root)
    assert [section.title for section in found] == [
        "The runs against FOPI",
        "Held out: FOPI's curves",
        "Held out: v2n",
    ]
    for block in (block for section in found for block in section.blocks if isinstance(block, Plot)):
        block.draw(figure := Figure())
        assert figure.axes


def test_the_correction_follows_a_known_difference(root):
    mean_difference = runpy.run_path(str(root / "studies/fopi-joint/correct.py"))["mean_difference"]
    rng = np.random.default_rng(1)
    runs = pd.DataFrame(rng.uniform(-1, 1, (2000, 3)), columns=["K0", "m_star", "F"]).assign(
        events=[1, 4] * 1000
    )
    difference = 1 + 2 * runs["F"] + rng.normal(0, runs["events"] ** -0.5)
    mean, error = mean_difference(runs, difference.to_numpy(), np.array([[0, 0, 0.5]]))
    assert error == pytest.approx(np.sqrt((1 + 3 * 0.5**2) / 5000), rel=0.1)
    assert mean == pytest.approx(2, abs=3 * error)
    assert mean_difference(runs, difference.to_numpy(), rng.normal(0, 1, (5000, 3)))[1] == pytest.approx(
        2, rel=0.05
    )


@pytest.mark.parametrize(("v22", "status"), [(0.1, "pass"), (0.15, "warn")])
def test_the_measured_v2n_is_judged_with_its_shared_error(v22, status):
    """An offset that all points share moves v20 and leaves v22 alone."""
    y0 = np.arange(0.05, 0.8, 0.1)
    names = [f"v2f_b0.25-0.45_ut0.8_y+{y:.2f}" for y in y0]
    errors = {"shared": 0.005, "own": 1e-5}
    data = Data.from_errors(names, -0.05 + 0.1 * y0**2, errors, correlations={"shared": Correlation()})
    points = {"a": np.random.default_rng(1).normal(-0.045, 0.002, 4000)}
    model = as_model(lambda a: {name: a + v22 * y**2 for name, y in zip(names, y0, strict=True)}, points)
    term = Term("", model, data.select([]), data)
    found = measured_v2n(term, points)
    assert (found.measured, found.error) == pytest.approx((0.15, 0.005), rel=1e-3)
    assert found.pull == pytest.approx((0.15 - 0.045 - v22) / np.hypot(0.005, 0.002), rel=0.03)
    assert found.verdicts()[0].status == held_out_curves(term, points).verdicts()[0].status == status


@pytest.fixture(scope="module")
def noisy_study():
    """v20 = -0.1 F and v22 = 0.05, so v2n is 0.1 at F = 0.5. The runs' own v2n averages about 0.22 there."""
    rng, F = np.random.default_rng(1), np.linspace(0, 1, 100)
    errors = np.tile([0.01, 0.2], (100, 1))
    outputs = np.column_stack([-0.1 * F, np.full(100, 0.05)]) + rng.normal(0, errors)
    settings = calib.EmulatorSettings(basis="observables", kernel="rbf", transform="none")
    emulator = fit_emulator(RunTable(("F",), PARTS, F[:, None], outputs, errors), settings)
    term = Term("", emulator, Data.from_errors(PARTS[:1], [-0.05], [0.01]), Data.from_errors([], [], []))
    posterior = Posterior(("F",), rng.normal(0.5, 0.02, (2, 500, 1)), Diagnostics("exact", True, "", {}, {}))
    fresh = RunTable(("F",), PARTS, [[0.5]], [[-0.05, 0.05]], [[0.001, 0.01]])
    return V2nStudy(term, posterior, {}, 0.8, fresh, Data.from_errors([V2N], [0.4], [0.01]))


def test_v2n_is_predicted_without_the_bias_of_noise(noisy_study):
    blocks = [*noisy_study.blocks(), *run_plots(noisy_study.term)]
    [(name, predicted, fresh, fresh_pulls, _, pull)] = next(
        block for block in blocks if isinstance(block, Table)
    ).rows
    assert name == V2N
    assert float(predicted.split()[0]) == pytest.approx(0.1, abs=0.05)
    assert fresh == "0.100 ± 0.011"
    assert max(abs(float(part)) for part in fresh_pulls.split(",")) < 3 < float(pull)
    for plot in (block for block in blocks if isinstance(block, Plot)):
        plot.draw(figure := Figure(layout="constrained"))
        assert figure.axes


def test_a_measurement_that_is_not_predicted_is_refused(noisy_study):
    with pytest.raises(InputError, match=V2N):
        replace(noisy_study, measured=Data.from_errors(["v2n_b0.00-0.25"], [0.1], [0.01])).blocks()
