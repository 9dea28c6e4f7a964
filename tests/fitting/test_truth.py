"""Predictions are of the true value: the model plus its error, given the fitted data."""

import json

import numpy as np
import pandas as pd
import pytest

import calib

X = np.r_[np.linspace(0, 6, 13), 2.2, 2.4, 9.0]
NAMES = [f"y{row}" for row in range(len(X))]
FITTED = slice(13)
KERNEL = 0.25 * np.exp(-0.5 * np.subtract.outer(X, X) ** 2)
TRUE = (
    1
    + 0.2 * X
    + np.linalg.cholesky(KERNEL + 1e-9 * np.eye(len(X))) @ np.random.default_rng(0).normal(size=len(X))
)
STUDY = """
[parameters]
a = { prior = "normal", mean = 1, sd = 3 }
b = { prior = "normal", mean = 0, sd = 1 }
[model]
function = "model.py:predict"
[data]
file = "data.csv"
predict = "unmeasured.csv"
[discrepancy]
size = 0.5
scale = "absolute"
correlation = { length = 1 }
[curves.line]
function = "model.py:line"
x = { values = [2.2, 2.4, 9.0] }
data = ["y*"]
"""


def exact():
    """Kriging, with the line's prior as a part of the kernel."""
    prior = KERNEL + 9 + np.outer(X, X)
    gain = np.linalg.solve(prior[FITTED, FITTED] + 0.05**2 * np.eye(13), prior[FITTED]).T
    return 1 + gain @ (TRUE[FITTED] - 1), prior - gain @ prior[FITTED]


@pytest.fixture
def kriging(line):
    line.write("study.toml", STUDY)
    line.write(
        "model.py",
        "def line(x, a, b):\n    return a + b * x\n"
        f"def predict(a, b):\n    return {{f'y{{i}}': a + b * x for i, x in enumerate({X.tolist()})}}",
    )
    table = pd.DataFrame({"observable": NAMES, "value": TRUE, "error": 0.05, "x": X, "group": "line"})
    table[FITTED].to_csv(line.folder / "data.csv", index=False)
    table[13:][["observable", "x"]].to_csv(line.folder / "unmeasured.csv", index=False)
    line.table = table
    return line


def test_points_joint_draws_and_curves_equal_kriging(kriging):
    assert kriging.run("--jobs", 1).returncode == 0
    (mean, covariance), summary = exact(), kriging.summary()
    found, sd = pd.DataFrame(summary["predictions"]).T, np.sqrt(np.diag(covariance))
    assert (np.abs(found["mean"] - mean) < 0.15 * sd).all()
    assert list(found.sd) == pytest.approx(sd, rel=0.08)
    assert found.model_sd["y13"] > 3 * found.sd["y13"]
    assert list(found.beyond_data[12:]) == [False, False, False, True]
    draws = calib.load_result(kriging.out).predictions
    assert np.allclose(draws, pd.read_csv(kriging.out / "predictions.csv"))
    assert draws.corr().y13.y14 == pytest.approx(covariance[13, 14] / sd[13] / sd[14], abs=0.05)
    curve = summary["curves"]["line"]
    assert (np.abs(curve["median"] - mean[13:]) < 0.2 * sd[13:]).all()
    assert np.ptp(curve["central68"], axis=0) / 2 == pytest.approx(sd[13:], rel=0.12)
    assert curve["beyond_data"] == [False, False, True]
    assert np.ptp(curve["model"]["central68"], axis=0)[0] > 6 * sd[13]


def test_a_curve_may_stay_the_bare_model(kriging):
    kriging.add("observable = false")
    assert "model" not in json.dumps(kriging.result().summary()["curves"])


def test_a_column_holds_points_out_and_the_gain_allows_for_what_the_data_fix(kriging):
    kriging.table.assign(**{"Hold Out": [False] * 13 + ["TRUE", "true", "yes"]}).to_csv(
        kriging.folder / "data.csv", index=False
    )
    kriging.edit('predict = "unmeasured.csv"\n', "")
    result = kriging.result()
    assert [entry["role"] for entry in result.summary()["predictions"].values()][12:] == [
        "fitted",
        *["held_out"] * 3,
    ]
    gains = {
        each.observable: each.prospect.bits
        for each in calib.expected_gain(result.findings.calibration, result.posterior).measurements
    }
    design, total = np.column_stack([np.ones(len(X)), X]), KERNEL + 0.05**2 * np.eye(len(X))

    def information(rows):
        return np.linalg.slogdet(
            design[rows].T @ np.linalg.solve(total[np.ix_(rows, rows)], design[rows]) + np.diag([1 / 9, 1])
        )[1]

    bits = {
        NAMES[row]: (information([*range(13), row]) - information([*range(13)])) / np.log(4)
        for row in (13, 14, 15)
    }
    assert gains == pytest.approx(bits, rel=0.12, abs=0.002)


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("unmeasured.csv", "observable,x\ny99,1\n", "no modelled observable 'y99'"),
        ("unmeasured.csv", "observable,x\ny1,1\n", "y1 is measured too"),
        ("unmeasured.csv", "observable,value\ny14,1\n", "what was not measured"),
        ("unmeasured.csv", "observable,x\ny14,inf\n", "x is infinite"),
        ("unmeasured.csv", "x\n1\n", "no column 'observable'"),
        ("unmeasured.csv", "observable\ny14\ny14\n", "listed twice"),
        ("data.csv", "observable,value,error,x,hold_out\ny1,1,1,1,perhaps\n", "neither true nor false"),
    ],
)
def test_faulty_tables_are_refused(kriging, file, text, said):
    kriging.write(file, text)
    done = kriging.cli("check", kriging.study)
    assert (done.returncode, said in " ".join(done.stderr.split())) == (2, True)


def test_a_fitted_model_error_reaches_unmeasured_points_and_their_gain():
    x, rng = np.linspace(0, 1, 31), np.random.default_rng(0)
    names = [f"y{row}" for row in range(31)]
    table = pd.DataFrame({"observable": names, "value": rng.normal(1 + x, 0.06), "error": 0.01, "x": x})

    def fitted(data, **options):
        experiment = calib.Experiment(
            lambda a, b: dict(zip(names, a + b * x[:, None], strict=True)), data, ["y15"], **options
        )
        result = calib.Study(
            parameters=dict.fromkeys("ab", calib.Uniform(0, 2)), experiments=[experiment]
        ).run(jobs=1)
        gain = calib.expected_gain(result.findings.calibration, result.posterior, {"y15": 0.01})
        return result.summary()["predictions"]["y15"]["sd"], gain.measurements[0].prospect.bits

    held, rest = fitted(table), table.drop(index=15)
    unplaced, pinned = fitted(rest), fitted(rest.assign(error=0.06), discrepancy=calib.Discrepancy(size=0))
    assert held[0] == pytest.approx(np.std(table.value - 1 - x), rel=0.25)
    assert fitted(rest, predict=table.loc[[15], ["observable", "x"]]) == pytest.approx(held, rel=0.3)
    assert unplaced[0] > 0.9 * held[0]
    assert unplaced[1] < 0.5 * pinned[1]


@pytest.mark.parametrize("size", ["auto", 1.0])
def test_a_discrepancy_over_two_inputs_gets_a_length_for_each(size):
    rng = np.random.default_rng(0)
    N, Z = rng.permutation(np.mgrid[:14, :14].reshape(2, -1).T).T
    apart = 3**0.5 * np.hypot(np.subtract.outer(N, N) / 2, np.subtract.outer(Z, Z) / 10)
    true = (
        5 + N + np.linalg.cholesky((1 + apart) * np.exp(-apart) + 0.003 * np.eye(196)) @ rng.normal(size=196)
    )
    table = pd.DataFrame(
        {"observable": [f"m{row}" for row in range(196)], "value": true, "error": 0.001, "N": N, "Z": Z}
    )
    experiment = calib.Experiment(
        lambda a, b: dict(zip(table.observable, a + b * N[:, None], strict=True)),
        table[:140],
        predict=table[140:][["observable", "N", "Z"]],
        discrepancy=calib.Discrepancy(inputs=["N", "Z"], size=size, scale="absolute"),
    )
    priors = {"a": calib.Uniform(-10, 20), "b": calib.Uniform(-2, 4)}
    summary = (
        calib.Study(parameters=priors, experiments=[experiment], sampler=calib.SamplerSettings(ess=400))
        .run(jobs=1)
        .summary()
    )
    found = pd.DataFrame(summary["predictions"]).T[140:]
    pulls = ((found["mean"] - true[140:]) / found.sd).astype(float)
    assert 0.6 < pulls.std() < 1.4
    assert found.sd.mean() < 0.35 * np.std(found.model_mean - true[140:])
    if size == "auto":
        lengths = summary["model_error"]["experiments"]["model"]["lengths"]
        assert lengths["Z"] > 2.5 * lengths["N"]
