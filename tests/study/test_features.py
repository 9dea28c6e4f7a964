"""What a study file can say, each against least squares or another closed form."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calib


def assert_matches(result, mean, covariance, names=("a", "b")):
    draws = np.column_stack([result.posterior[name] for name in names])
    sd = np.sqrt(np.diag(covariance))
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 0.1 * sd)
    assert draws.std(axis=0) == pytest.approx(sd, rel=0.06)


def test_a_script_gives_the_same_draws_as_the_file(line):
    def predict(a, b):
        return {f"y_{t}": a + b * t for t in range(1, 7)}

    study = calib.Study(
        parameters={"a": calib.Uniform(0, 2), "b": calib.Uniform(-1, 1)},
        experiments=[calib.Experiment(predict, pd.read_csv(line.folder / "data.csv"))],
    )
    scripted = study.run(jobs=2)
    assert_matches(scripted, *line.exact())
    np.testing.assert_allclose(scripted.posterior.draws, line.result().posterior.draws, rtol=1e-9)
    assert not np.allclose(study.run(seed=2).posterior.draws[:100], scripted.posterior.draws[:100])


def test_held_out_and_ignored_points_are_not_fitted(line):
    line.measure([1.2, 1.4, 1.6, 1.8, 50, 9])
    line.add('ignore = "y_5"\nhold_out = ["y_6"]')
    result = line.result()
    assert_matches(result, *line.exact(slice(4)))
    assert [check.name for check in result.checks if check.status != "pass"] == ["held_out"]


def test_an_unmeasured_observable_is_predicted(line):
    line.edit("y_6,2.2,0.1\n", "", "data.csv")
    line.add('hold_out = ["y_6"]')
    comparison = line.result().findings.extras["predictions"].parts[""]
    sd = np.sqrt([1, 6] @ line.exact(slice(5))[1] @ [1, 6])
    assert comparison.observables[-1] == "y_6"
    assert comparison.posterior_bands[1:4, -1] == pytest.approx([2.2 - sd, 2.2, 2.2 + sd], abs=0.2 * sd)


def test_a_discrepancy_widens_the_errors(line):
    line.add('[discrepancy]\nsize = 0.2\nscale = "absolute"')
    assert_matches(line.result(), *line.exact(error=np.hypot(0.1, 0.2)))


def test_a_log_likelihood_adds_to_the_data(line):
    line.write("extra.py", "def log_likelihood(b):\n    return -0.5 * ((b - 0.2) / 0.01) ** 2\n")
    line.add('[likelihood]\nfunction = "extra.py:log_likelihood"')
    mean, covariance = line.exact()
    assert_matches(line.result(), mean, np.linalg.inv(np.linalg.inv(covariance) + np.diag([0, 1e4])))


def test_a_log_likelihood_stands_alone(line):
    line.write("model.py", "from numpy import *\ndef log_likelihood(a): return where(a > 1, -3 * a, -inf)")
    line.write(
        "study.toml",
        '[parameters]\na = { low = 0, high = 9 }\n[likelihood]\nfunction = "model.py:log_likelihood"',
    )
    assert line.cli("validate", line.study, "--out", line.out, "--jobs", 1).returncode == 0
    assert line.summary()["parameters"]["a"]["mean"] == pytest.approx(1 + 1 / 3, abs=0.02)
    assert line.summary()["evidence"]["log"] == pytest.approx(-3 - np.log(27), abs=0.05)


def test_derived_quantities_join_the_parameters(line):
    line.write(
        "extra.py",
        "from numpy import *\ndef more(a, b): return {'end': a + 6 * b, 'bad': where(a > 1, a, nan)}",
    )
    line.add('[derived]\nfunction = "extra.py:more"\nquantities.end = { unit = "m" }')
    result = line.result()
    assert_matches(result, 2.2, [[[1, 6] @ line.exact()[1] @ [1, 6]]], names=["end"])
    assert result.summary()["parameters"]["end"]["ess"] > 1000
    assert "bad" in next(check for check in result.checks if check.name == "derived").message


def test_experiments_share_some_parameters_and_rename_others(line):
    line.use_runs()
    line.write(
        "study.toml",
        """
        [parameters]
        a = { low = 0, high = 2 }
        b = { low = -1, high = 1 }
        other_b = {}
        [experiments.one]
        model.function = "model.py:predict"
        data.file = "data.csv"
        [experiments.two]
        model = { runs = "runs.csv", parameters = { b = "other_b" } }
        data.file = "falling.csv"
        """,
    )
    times = np.arange(1, 7)
    line.write(
        "falling.csv", "observable,value,error\n" + "".join(f"y_{t},{1 - 0.3 * t},0.1\n" for t in times)
    )
    design = np.vstack([np.column_stack([times**0, times * first, times * (1 - first)]) for first in (1, 0)])
    result = line.result()
    assert_matches(result, [1, 0.2, -0.3], 0.01 * np.linalg.inv(design.T @ design), ("a", "b", "other_b"))
    assert [check.message[:5] for check in result.checks if check.name == "goodness_of_fit"] == [
        "[one]",
        "[two]",
    ]


def test_a_variant_replaces_a_parameter_whole(line):
    line.add(
        '[variants.gamma]\nparameters.a = { prior = "scipy.gamma", a = 25, scale = 0.25 }\ndata.hold_out = "*"'
    )
    assert (
        stats.kstest(line.result("gamma").posterior["a"][::10], stats.gamma(25, scale=0.25).cdf).statistic
        < 0.04
    )


def test_a_stored_posterior_is_a_joint_prior(line):
    calib.save_posterior(line.result().posterior, line.folder / "first.nc")
    line.add(
        "[variants.again]\n"
        + "".join(f'parameters.{n} = {{ prior = "posterior", file = "first.nc" }}\n' for n in "ab")
    )
    mean, covariance = line.exact()
    assert_matches(line.result("again"), mean, covariance / 2)


def test_a_stored_emulator_predicts_and_calibrates(line):
    line.use_runs()
    stored = line.folder / "fitted.nc"
    with_data = line.study.read_text()
    line.edit('[data]\nfile = "data.csv"', "")
    assert line.cli("emulate", line.study, "--out", stored).returncode == 0
    line.write("points.csv", "b,note,a\n0.5,x,1\n0,y,7\n")
    plain, noisy = (
        line.cli("predict", stored, line.folder / "points.csv", *more) for more in ([], ["--with-noise"])
    )
    table = pd.read_csv(io.StringIO(plain.stdout))
    assert table.y_4[0] == pytest.approx(3, abs=1e-3)
    assert np.all(pd.read_csv(io.StringIO(noisy.stdout)).y_4_error >= table.y_4_error)
    assert "a is outside the design on line 3" in plain.stderr
    line.write("study.toml", with_data.replace('runs = "runs.csv"', 'emulator = "fitted.nc"'))
    assert_matches(line.result(), *line.exact())


@pytest.mark.long
def test_compare_gives_the_bayes_factor_of_a_wider_prior(line):
    line.add(
        '[variants."wide/../a"]\nparameters.a = { low = -7, high = 13 }\n[variants.fewer]\ndata.ignore = "y_1"'
    )
    assert line.cli("compare", line.study, "--out", line.out).returncode == 0
    table = pd.read_csv(line.out / "comparison.csv").groupby("variant").first()
    assert table.log_bayes_factor["wide/../a"] == pytest.approx(-np.log(10), abs=0.05)
    assert np.isnan(table.log_bayes_factor["fewer"])
    assert (line.out / "wide_a" / "report.html").is_file()
    assert (line.out / "figures" / "overlay.pdf").is_file()


def test_a_package_can_register_a_model(line, monkeypatch):
    (line.folder / "lines-1.0.dist-info").mkdir()
    line.write("lines-1.0.dist-info/METADATA", "Name: lines\nVersion: 1.0\n")
    line.write("lines-1.0.dist-info/entry_points.txt", "[calib.models]\nline = lines_plugin:Line\n")
    line.write(
        "lines_plugin.py",
        """
        import numpy as np
        import calib

        class Line:
            parameters = ("a", "b")

            def __init__(self, count):
                self.times = np.arange(1, count + 1)
                self.observables = tuple(f"y_{t}" for t in self.times)

            def predict(self, points):
                return calib.Prediction(self.observables, points["a"][:, None] + np.outer(points["b"], self.times))
        """,
    )
    monkeypatch.syspath_prepend(line.folder)
    line.edit('function = "model.py:predict"', 'kind = "line"\noptions.count = 6')
    assert_matches(line.result(), *line.exact())
