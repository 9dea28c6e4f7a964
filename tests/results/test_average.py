"""Averages of two linear models with normal priors, for which everything has a closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

import calib
from calib.inference.averaging import stacking_errors, stacking_weights

X, ERROR = np.linspace(0, 1, 24), 0.1
NAMES = [f"y{row}" for row in range(len(X))]
Y = 1 + 0.5 * X**1.5 + np.random.default_rng(3).normal(0, ERROR, len(X))
POWERS = {"line": 1, "parabola": 2.2}


def fitted(power, values=Y, unit=""):
    def model(a, b):
        return {name: a + b * x**power for name, x in zip(NAMES, X, strict=True)}

    data = calib.Data.from_errors(NAMES, values, ERROR)
    return calib.Study(
        parameters={"a": calib.Normal(0, 2, unit=unit), "b": calib.Normal(0, 2)},
        experiments=[calib.Experiment(model, data, discrepancy=calib.Discrepancy(size=0))],
        curves={"y": calib.Curve(lambda x, a, b: a + b * x**power, [0.5, 2])},
    ).run(jobs=1)


def exact(power):
    """The log evidence, each point's density given the others, and the posterior's mean and covariance."""
    design = np.column_stack([np.ones(len(X)), X**power])
    total = 4 * design @ design.T + ERROR**2 * np.eye(len(X))
    precision, covariance = np.linalg.inv(total), np.linalg.inv(design.T @ design / ERROR**2 + np.eye(2) / 4)
    others = stats.norm.pdf(precision @ Y / np.diag(precision), scale=np.diag(precision) ** -0.5)
    return (
        stats.multivariate_normal.logpdf(Y, cov=total),
        others,
        covariance @ design.T @ Y / ERROR**2,
        covariance,
    )


@pytest.fixture(scope="module")
def results():
    return {label: fitted(power, unit="m") for label, power in POWERS.items()}


@pytest.mark.parametrize("method", ["evidence", "stacking"])
def test_weights_posterior_and_curves_match_the_closed_form(results, method):
    logs, others, means, covariances = map(np.array, zip(*map(exact, POWERS.values()), strict=True))
    best = optimize.minimize_scalar(lambda w: -np.log([w, 1 - w] @ others).sum(), bounds=(0, 1)).x
    weights = special.softmax(logs) if method == "evidence" else np.array([best, 1 - best])
    assert weights.min() > 0.1
    average = calib.average(results, method)
    found = np.array(list(average.summary()["average"]["weights"].values()))
    assert found == pytest.approx(weights, abs=0.01 if method == "evidence" else 0.05)
    variance = found @ (covariances[:, 0, 0] + (means[:, 0] - found @ means[:, 0]) ** 2)
    assert average.marginals["a"].mean == pytest.approx(found @ means[:, 0], abs=0.002)
    assert average.marginals["a"].sd == pytest.approx(variance**0.5, rel=0.03)
    rows = np.array([[1, 2.0**power] for power in POWERS.values()])
    centres, sds = (rows * means).sum(axis=1), np.sqrt(np.einsum("mi,mij,mj->m", rows, covariances, rows))
    levels = stats.norm.cdf(average.findings.curves["y"].posterior[:, 1, None], centres, sds) @ found
    assert levels == pytest.approx([0.025, 0.16, 0.5, 0.84, 0.975], abs=0.025)


@pytest.mark.parametrize(("count", "gap"), [(12, 0.01), (12, 3), (2000, 0.5)])
def test_the_error_of_a_stacking_weight_equals_quadrature(count, gap):
    logs = stats.norm.logpdf(np.random.default_rng(0).normal(size=count), [[0], [gap]])
    best, grid = stacking_weights(logs), np.linspace(0, 1, 1001)
    shares = special.softmax(np.log(np.c_[grid, 1 - grid] @ np.exp(logs)).sum(axis=1))
    assert stacking_errors(logs, best) == pytest.approx((shares @ (grid - best[0]) ** 2) ** 0.5, rel=0.05)


def test_stacking_says_when_the_data_do_not_decide(results):
    twins = calib.average({"line": results["line"], "twin": fitted(1.01)}, "stacking")
    assert twins.verdicts.loc["weights", "status"] == "warn"
    assert "do not decide" in twins.verdicts.loc["weights", "message"]
    assert min(twins.summary()["average"]["errors"].values()) > 0.28
    assert (
        calib.average({"line": results["line"], "far": fitted(0)}, "stacking").verdicts.loc[
            "weights", "status"
        ]
        == "pass"
    )


def test_prior_odds_multiply_the_evidence(results):
    even, odd = (
        calib.average(results, prior=prior).summary()["average"]["weights"]
        for prior in (None, {"line": 3, "parabola": 1})
    )
    assert odd["line"] / odd["parabola"] == pytest.approx(3 * even["line"] / even["parabola"])


def changed(result, **changes):
    return replace(result, findings=replace(result.findings, **changes))


def test_what_cannot_be_averaged_is_refused_by_name(results):
    line = results["line"]
    extras, posterior = line.findings.extras, line.posterior
    curves = replace(extras["curves"], parts={"y": replace(line.findings.curves["y"], x=np.array([0.5, 3]))})
    for other, message in [
        (fitted(1, Y + 0.01), "'other' and 'line' cannot be averaged: they fit different data"),
        (changed(line, extras={"closure": calib.Check("closure", "fail", "")}), "'other' fails closure"),
        (changed(line, posterior=replace(posterior, evidence=None)), "'other' has no evidence"),
        (changed(line, posterior=replace(posterior, names=("c", "d"))), "share no parameter"),
        (
            changed(line, posterior=replace(posterior, quantities={"a": calib.Quantity(unit="km")})),
            "a has different units",
        ),
        (changed(line, extras={"curves": curves}), "the curve y has another x"),
    ]:
        with pytest.raises(calib.InputError, match=message):
            calib.average({"line": line, "other": other})


def test_loose_weights_fail_and_warnings_are_inherited(results):
    line = results["line"]
    rough = replace(line.posterior, evidence=line.posterior.evidence._replace(error=1.0))
    other = changed(line, posterior=rough, extras={"bounds": calib.Check("bounds", "warn", "At a bound.")})
    verdicts = calib.average({"line": line, "other": other}).verdicts
    assert verdicts.loc[["weights", "bounds"], "status"].tolist() == ["fail", "warn"]
