"""What was measured and what was not, the best fit, and the combinations that the data fix."""

import json

import numpy as np
import pytest
from scipy import optimize, special

import calib
from calib.checks.learning import Update
from calib.report import page

RNG = np.random.default_rng


def fitted(parameters, log_likelihood, **more):
    settings = calib.SamplerSettings(ess=2000)
    study = calib.Study(parameters=parameters, log_likelihood=log_likelihood, sampler=settings, **more)
    return study.run(jobs=1)


@pytest.mark.parametrize(
    ("mean", "sd", "learned"),
    [(0, 1, False), (0.3, 0.9, False), (0, 0.6, True), (1, 1, True), (0, 1e-4, True)],
)
def test_learning_is_that_of_two_normals_on_any_scale(mean, sd, learned):
    draws, prior = RNG(0).normal(mean, sd, 20_000), RNG(1).normal(size=20_000)
    for scale in (np.asarray, np.exp, special.ndtr):
        found = Update.of(scale(draws), scale(prior))
        assert found.learned == learned
        assert found.width == pytest.approx(sd, abs=0.03)
        if sd > 0.1:
            assert found.bits == pytest.approx((sd**2 + mean**2 - 1 - np.log(sd**2)) / np.log(4), abs=0.04)


def test_a_flag_or_a_constant_is_judged_too():
    prior = 1.0 * (RNG(0).random(1000) < 0.5)
    assert not Update.of(1.0 * (RNG(1).random(4000) < 0.55), prior).learned
    assert Update.of(np.ones(4000), prior).learned
    assert not Update.of(np.ones(4000), np.ones(1000)).learned


def test_a_prior_is_never_shown_as_a_measurement(line, monkeypatch):
    monkeypatch.setattr(page, "save_plot", lambda plot, *paths: [path.touch() for path in paths])
    line.edit("def predict(a, b)", "def predict(a, b, c_0)", "model.py")
    line.edit("b * t for", "b * t + 1e-3 * c_0 for", "model.py")
    line.edit("[model]", 'c_0 = { prior = "normal", mean = 0, sd = 1, low = 0, label = "$c_0$" }\n[model]')
    line.add(
        '[sampler]\ness = 1000\n[[report.published]]\nsource = "Theirs"\nvalues.c_0 = { value = 1, plus = 0.1 }'
    )
    printed = line.run("--jobs", 1).stderr
    summary = line.summary()
    assert {name: each["learned"] for name, each in summary["parameters"].items()} == {
        "a": True,
        "b": True,
        "c_0": False,
    }
    assert "c_0  not measured" in printed
    assert printed.count("not measured") == 1
    assert "at 95%" not in printed
    rows = (line.out / "parameters.tex").read_text().splitlines()
    assert ["$c_0$" in row for row in rows if "not measured" in row] == [True]
    html = (line.out / "report.html").read_text("utf-8")
    assert "not measured (" in html.partition("Beside published values</h2>")[2].partition("<h2")[0]
    assert 'not the data, limit <span class="name" title="c_0">c<sub>0</sub></span>.' in html
    assert "truth" not in html
    loaded = calib.load_result(line.out)
    assert loaded.parameters["learned"].tolist() == [True, True, False]
    assert loaded.best_fit == summary["best_fit"]
    assert str(loaded) in printed
    assert "not measured" in str(calib.average({"one": loaded, "other": loaded}))
    assert "not measured" in [text.get_text() for text in calib.corner(loaded).axes[-1].texts]


@pytest.mark.parametrize(("rate", "offered"), [(0.3, False), (3, False), (12, True)])
def test_a_limit_is_offered_only_if_the_prior_does_not_set_it(rate, offered):
    """Without the prior's upper end, the limit is ln 20 over the rate."""
    check = fitted({"a": calib.Uniform(0, 1)}, lambda a: -rate * a).verdicts.loc["bounds"]
    assert (check.status, "at 95%" in check.message) == ("warn", offered)
    if offered:
        assert float(check.message.split("a < ")[1].split()[0]) == pytest.approx(np.log(20) / rate, rel=0.1)


def test_the_best_fit_lies_on_a_curved_ridge_where_the_medians_do_not():
    def log_likelihood(a, b, c):
        return -0.5 * ((a - 0.2) ** 2 + ((b - a**2) / 0.05) ** 2 + ((c + 0.5 - b) / 0.5) ** 2)

    priors = {"a": calib.Uniform(-3, 3), "b": calib.Normal(1, 2), "c": calib.Uniform(0, 9)}
    exact = optimize.minimize(
        lambda x: (x[1] - 1) ** 2 / 8 - log_likelihood(*x),
        [0.5, 0.3, 0.1],
        bounds=[(-3, 3), (None, None), (0, 9)],
        tol=1e-12,
    )
    result = fitted(priors, log_likelihood)
    assert list(result.summary()["best_fit"].values()) == pytest.approx(exact.x, abs=0.01)
    assert log_likelihood(*result.parameters["median"]) < -5


def test_a_logarithmic_prior_does_not_pull_the_best_fit_to_its_end():
    result = fitted({"a": calib.LogUniform(1e-8, 100)}, lambda a: -0.5 * ((a - 1) / 0.3) ** 2)
    assert result.best_fit["a"] == pytest.approx(1, abs=0.005)


def test_the_best_fit_keeps_to_a_constraint():
    result = fitted(
        {"a": calib.Uniform(0, 1), "b": calib.Uniform(0, 1)},
        lambda a, b: -50 * ((a - 0.6) ** 2 + (b - 0.6) ** 2),
        constraint=lambda a, b: a + b < 1,
    )
    assert 0.98 < sum(result.best_fit.values()) < 1
    assert result.best_fit["a"] == pytest.approx(0.5, abs=0.03)


def test_the_sum_that_the_data_fix_is_found_without_a_bystander():
    priors = {"a": calib.Normal(0, 100), "b": calib.Normal(0, 1), "c": calib.Normal(0, 1)}
    result = fitted(priors, lambda a, b, c: -0.5 * (((b + a / 400 - 0.5) / 0.1) ** 2 + (c / 0.01) ** 2))
    [found] = json.loads(json.dumps(result.summary()["combinations"]))
    assert found["weights"] == pytest.approx({"b": 1, "a": 1 / 400}, rel=0.1)
    assert found["central68"] == pytest.approx([0.395, 0.595], abs=0.015)
    assert f"The data fix {found['formula']} = 0." in str(result)
    assert not result.parameters["learned"]["a"]


def test_a_product_is_found_as_one():
    priors = {"a": calib.Uniform(0.2, 5), "b": calib.Uniform(0.2, 5)}
    [found] = fitted(priors, lambda a, b: -0.5 * ((a**2 * b - 3) / 0.1) ** 2).summary()["combinations"]
    assert found["powers"] == pytest.approx({"a": 1, "b": 0.5}, rel=0.02)
    assert found["median"] == pytest.approx(3**0.5, rel=0.01)


def test_a_tie_in_the_prior_is_no_measurement():
    priors = {"a": calib.Normal(0, 1), "b": calib.Normal(0, 1)}
    result = fitted(priors, lambda a, b: -0.5 * (a / 10) ** 2 + 0 * b, correlations=[("a", "b", 0.98)])
    assert result.summary()["combinations"] == []
