"""Curves, steps around the model, solvers and outside samples against closed forms, alone and through an emulator."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import qmc

import calib

TIMES = np.arange(1, 7)
both = pytest.mark.parametrize("emulated", [False, True])


def assert_normal(found, mean, sd):
    assert found["mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert found["sd"] == pytest.approx(sd, rel=0.08)


def assert_posterior(summary, names, mean, covariance):
    for name, centre, variance in zip(names, mean, np.diag(covariance), strict=True):
        assert_normal(summary["parameters"][name], centre, variance**0.5)


@both
def test_curves_derived_quantities_and_predictions(line, emulated):
    if emulated:
        line.use_runs()
    line.write(
        "more.py",
        """
        import numpy as np
        def straight(x, a, b): return np.where(x < 9, a + b * x, np.nan)
        def through(x, y_1, y_3): return y_1 + (y_3 - y_1) / 2 * (x - 1)
        def rise(predicted, a): return {"rise": predicted["y_6"] - a}
        """,
    )
    line.add("""
        hold_out = ["y_6"]
        [derived]
        function = "more.py:rise"
        [curves.straight]
        function = "more.py:straight"
        x = { low = 0, high = 10, points = 3, label = "t", unit = "s" }
        [curves.through]
        function = "more.py:through"
        x = { values = [0, 5] }
        """)
    assert line.run().returncode == 0
    summary, (mean, covariance) = line.summary(), line.exact(slice(5))
    for name in "straight", "through":
        curve = summary["curves"][name]
        for index, x in enumerate([0, 5]):
            sd = np.sqrt([1, x] @ covariance @ [1, x])
            expected = mean @ [1, x] + sd * np.array([-1.96, -1, 0, 1, 1.96])
            (low, high), (lowest, highest) = curve["central68"], curve["central95"]
            found = [row[index] for row in (lowest, low, curve["median"], high, highest)]
            assert found == pytest.approx(expected, abs=0.25 * sd)
    assert summary["curves"]["straight"]["prior"]["central95"][1][0] == pytest.approx(1.95, abs=0.02)
    assert summary["curves"]["straight"]["median"][2] is None
    assert pd.read_csv(line.out / "curves" / "straight.csv")["median"][1] == pytest.approx(2, abs=0.02)
    assert_normal(summary["parameters"]["rise"], 1.2, 6 * covariance[1, 1] ** 0.5)
    held = summary["predictions"]["y_6"]
    assert (held["role"], held["measured"], held["error"]) == (
        "held_out",
        pytest.approx(2.2),
        pytest.approx(0.1),
    )
    assert_normal(held, 2.2, np.sqrt([1, 6] @ covariance @ [1, 6]))
    assert (held["emulator_sd"] > 0) == emulated


@both
def test_another_parametrisation_and_an_offset(line, emulated):
    if emulated:
        line.use_runs()
    line.edit('a = { prior = "uniform", low = 0, high = 2 }', "end = { low = 0.6, high = 1.9 }")
    line.edit(
        'b = { prior = "uniform", low = -1, high = 1 }',
        "b = { low = 0, high = 0.4 }\nshift = { prior = 'normal', mean = 0, sd = 0.05 }",
    )
    line.edit("[model]", '[model]\ninputs = "steps.py:to_design"\ntransform = "steps.py:observe"')
    line.write(
        "steps.py",
        """
        def to_design(end, b): return {"a": end - b}
        def observe(outputs, shift, **others):
            slope = (outputs["y_6"] - outputs["y_1"]) / 5
            return {f"y_{t}": outputs["y_1"] + slope * (t - 1) + shift for t in range(1, 7)}
        """,
    )
    design = np.column_stack([np.ones(6), TIMES - 1])
    covariance = np.linalg.inv(design.T @ np.linalg.solve(0.01 * np.eye(6) + 0.05**2, design))
    result = line.result()
    assert_posterior(result.summary(), ["end", "b"], [1.2, 0.2], covariance)
    assert result.status == "pass"
    if emulated:
        assert result.findings.calibration.terms[0].model.observables == ("y_1", "y_6")
        line.edit("low = 0.6", "low = -0.6")
        with pytest.raises(calib.InputError, match="of the prior lies outside the design"):
            line.result()


class Uncertain:
    parameters, observables = ("a",), ("u", "v")
    covariance = np.array([[0.09, 0.03], [0.03, 0.04]])

    def predict(self, points):
        a = np.atleast_1d(points["a"])
        own = calib.DenseCovariance(np.tile(self.covariance, (len(a), 1, 1)))
        return calib.Prediction(self.observables, np.column_stack([a, 2 * a]), own)


def test_the_models_error_passes_through_a_transform():
    def observe(outputs):
        return {
            "sum": outputs["u"] + 2 * outputs["v"],
            "square": outputs["u"] ** 2,
            "log": np.log(outputs["v"]),
        }

    data = {"observable": ["sum"], "value": [1.0], "error": [0.1]}
    study = calib.Study(
        parameters={"a": calib.Uniform(0.05, 3)},
        experiments=[calib.Experiment(Uncertain(), data, transform=observe)],
    )
    found = study.calibration().terms[0].forward.predict({"a": np.array([0.1, 2])})
    assert found.sd[:, 0] ** 2 == pytest.approx([0.09 + 4 * 0.03 + 4 * 0.04] * 2, rel=1e-6)
    assert found["square"] == pytest.approx(np.array([0.01, 4]) + 0.09, rel=1e-6)
    assert found.sd[:, 1] ** 2 == pytest.approx(4 * np.array([0.01, 4]) * 0.09 + 2 * 0.09**2, rel=1e-6)
    assert found.sd[1, 2] == pytest.approx(0.2 / 4, rel=0.01)
    assert np.isfinite(found.sd).all()


def test_a_solver_is_called_once_a_point_and_its_failures_are_ruled_out():
    calls = []

    def solve(a):
        calls.append(a)
        if a > 1:
            raise RuntimeError("no solution")
        return {"y": a, "z": 2 * a}

    result = calib.Study(
        parameters={"a": calib.Uniform(0, 4 / 3)},
        experiments=[
            calib.Experiment(calib.Pointwise(solve), {"observable": ["y"], "value": [0.9], "error": [0.2]})
        ],
        log_likelihood=calib.Pointwise(lambda z: stats.norm.logpdf(z, 1.8, 0.4) if z > 0 else None),
        derived=calib.Derived(lambda z: {"half": z / 2}),
        curves={"ray": calib.Curve(calib.Pointwise(lambda x, z: z * x), [1, 2])},
    ).run(jobs=1)
    sd = 0.2 / 2**0.5
    exact = stats.truncnorm(-0.9 / sd, 0.1 / sd, 0.9, sd)
    assert_normal(result.summary()["parameters"]["half"], exact.mean(), exact.std())
    assert result.summary()["curves"]["ray"]["median"][1] == pytest.approx(4 * exact.median(), abs=0.06)
    # Two points are solved again, to see whether the solver is random.
    assert len(calls) - len(set(calls)) == 2
    message = result.verdicts.loc["failed_calls"].message
    assert "no solution" in message
    assert float(message.split("%")[0].split()[-1]) == pytest.approx(25, abs=4)


def test_a_fault_in_a_solver_is_not_a_failure_to_solve(line):
    line.write(
        "model.py",
        "def predict(a, b):\n    return {f'y_{t}': a + b * t if a < 1.5 else c for t in range(1, 7)}",
    )
    line.edit("[model]", "[model]\nvectorised = false")
    with pytest.raises(calib.InputError, match="NameError"):
        line.result()


@both
def test_outside_samples_of_a_prediction_with_a_correlated_prior(line, emulated):
    if emulated:
        line.use_runs()
    pd.DataFrame({"theirs": stats.norm(2.3, 0.05).ppf((np.arange(4000) + 0.5) / 4000)}).to_csv(
        line.folder / "s.csv", index=False
    )
    line.edit('"uniform", low = 0, high = 2', '"normal", mean = 1, sd = 0.1, low = 0, high = 2')
    line.edit('"uniform", low = -1, high = 1', '"normal", mean = 0.2, sd = 0.1, low = -1, high = 1')
    line.edit('[data]\nfile = "data.csv"', '[external.late]\nfile = "s.csv"\ncolumns = { y_6 = "theirs" }')
    line.add('[prior]\ncorrelations = [["a", "b", 0.7]]')
    prior, row = 0.01 * np.array([[1, 0.7], [0.7, 1]]), np.array([1, 6])
    gain = prior @ row / (row @ prior @ row + 0.05**2)
    assert_posterior(
        line.result().summary(), "ab", [1, 0.2] + 0.1 * gain, prior - np.outer(gain, row @ prior)
    )


def test_a_log_likelihood_may_not_ignore_an_emulators_error(line):
    line.use_runs()
    line.write("own.py", "def logl(y_1): return -y_1**2")
    line.add('[likelihood]\nfunction = "own.py:logl"')
    with pytest.raises(calib.InputError, match="emulated observable"):
        line.result()


@pytest.mark.long
def test_closure_passes_with_a_limit_student_errors_a_constraint_and_a_transform():
    rng = np.random.default_rng(5)
    a, b = qmc.LatinHypercube(2, rng=rng).random(60).T
    runs = {
        "a": a,
        "b": b,
        "u": np.sin(2 * a) + b + rng.normal(0, 0.01, 60),
        "v": a * b - b + rng.normal(0, 0.01, 60),
    }
    runs |= {"u_error": np.full(60, 0.01), "v_error": np.full(60, 0.01)}

    def observe(outputs, norm):
        return {"p": norm * outputs["u"], "q": norm * outputs["v"], "r": outputs["u"] - outputs["v"]}

    data = calib.Data(
        ("p", "q", "r"),
        np.array([1.14, -0.18, 1.5]),
        np.eye(3) * 0.05**2,
        ("",) * 3,
        np.arange(3.0),
        limits={"r": "upper"},
    )
    result = calib.Study(
        parameters={"a": calib.DesignRange(), "b": calib.DesignRange(), "norm": calib.Normal(1, 0.03)},
        experiments=[calib.Experiment(calib.Runs(runs), data, dof=5, transform=observe)],
        constraint=lambda a, b: a + b < 1.4,
    ).run(validate=True)
    assert result.verdicts.loc["closure"].status == "pass"
    assert result.status != "fail"
    assert {"more_simulation", "emulator_stability", "influence"} <= set(result.verdicts.index)


@pytest.mark.long
def test_arviz_gets_the_exact_leave_one_out_density(line):
    az = pytest.importorskip("arviz")
    values = np.array([1.3, 1.35, 1.62, 1.7, 2.05, 2.2])
    line.measure(values)
    line.result().save(line.out)
    stored, exact = az.from_netcdf(line.out / "posterior.nc"), 0.0
    design = np.column_stack([np.ones(6), TIMES])
    for row in range(6):
        rest = np.delete(design, row, axis=0)
        inverse = np.linalg.inv(rest.T @ rest)
        mean = design[row] @ inverse @ rest.T @ np.delete(values, row)
        exact += stats.norm.logpdf(values[row], mean, 0.1 * np.sqrt(1 + design[row] @ inverse @ design[row]))
    assert az.loo(stored).elpd_loo == pytest.approx(exact, abs=0.25)
    assert list(stored.observed_data.observable) == [f"y_{t}" for t in TIMES]
    assert az.plot_ppc(stored, num_pp_samples=5).lines
    assert calib.load_posterior(line.out / "posterior.nc").names == ("a", "b")


def test_batches_of_runs_and_a_discrepancy_that_follows_a_column(line):
    line.use_runs()
    runs = pd.read_csv(line.folder / "runs.csv")
    runs[:4].to_csv(line.folder / "runs.csv", index=False)
    runs[4:].iloc[:, ::-1].to_csv(line.folder / "more.csv", index=False)
    line.edit('"runs.csv"', '["runs.csv", "more.csv"]')
    pd.read_csv(line.folder / "data.csv").assign(Q=TIMES**2).to_csv(line.folder / "data.csv", index=False)
    line.add('[[discrepancy]]\nsize = 0.01\nscale = "absolute"\ncolumn = "Q"')
    design, result = np.column_stack([np.ones(6), TIMES]), line.result()
    covariance = np.linalg.inv(design.T / (0.01 + (0.01 * TIMES**2) ** 2) @ design)
    assert_posterior(result.summary(), "ab", [1, 0.2], covariance)
    assert len(result.findings.calibration.terms[0].model.runs) == 30
    assert result.status == "pass"


def test_a_refused_run_table_is_the_only_fault_reported(line):
    line.use_runs(lambda table: table.assign(a="?"))
    line.edit('a = { prior = "uniform", low = 0, high = 2 }', "a = {}")
    with pytest.raises(calib.InputError) as refusal:
        line.result()
    assert "runs.csv" in str(refusal.value)
    assert "has no prior" not in str(refusal.value)
