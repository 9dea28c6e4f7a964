"""Errors as experimenters publish them, against closed forms and quadrature."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import calib

X = np.linspace(0, 4, 40)
NAMES = [f"y{row}" for row in range(len(X))]
CURVE = np.exp(-X)
QUICK = calib.SamplerSettings(ess=490)
SHARED = {"sys": calib.Correlation()}


def decay(a):
    return dict(zip(NAMES, a * CURVE[:, None], strict=True))


def study(data, parameters=None, model=decay, **options):
    priors = {"a": calib.Uniform(0, 300)} | (parameters or {})
    return calib.Study(
        parameters=priors, experiments=[calib.Experiment(model, data, **options)], sampler=QUICK
    )


def scattered(size, seed=0):
    return 100 * CURVE * (1 + size * np.random.default_rng(seed).standard_normal(len(X)))


def least_squares(values, covariance):
    weights = np.linalg.solve(covariance, CURVE)
    return weights @ values / (weights @ CURVE), (weights @ CURVE) ** -0.5


def with_factor(values, covariance, size):
    """By quadrature, the amplitude's mean and sd if the model has a factor 1 ± `size`."""
    (product, error), grid = least_squares(values, covariance), np.linspace(1, 300, 3000)
    weights = stats.norm.pdf(product, grid, np.hypot(error, size * grid))
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


def assert_near(result, mean, sd):
    assert result.marginals["a"].mean == pytest.approx(mean, abs=0.2 * sd)
    assert result.marginals["a"].sd == pytest.approx(sd, rel=0.12)


@pytest.mark.parametrize("form", ["labelled", "printed", "matrix"])
@pytest.mark.parametrize("relative", [True, False])
def test_a_shared_error_biases_neither_way(relative, form):
    """The same numbers as a share of the values, and as an added background, need opposite treatments."""
    values = scattered(0.05)
    errors = {"stat": 5 * CURVE, "sys": 0.15 * (values if relative else 100 * CURVE)}
    if form == "printed":
        errors["sys"] = np.array([float(f"{size:.2g}") for size in errors["sys"]])
    data = calib.Data.from_errors(NAMES, values, errors, x=X, correlations=SHARED)
    if form == "matrix":
        data = calib.Data(data.observables, values, data.covariance, data.groups, X)
    mean, sd = least_squares(values, np.diag(errors["stat"] ** 2) + 15**2 * np.outer(CURVE, CURVE))
    if relative:
        mean, sd = with_factor(values, np.diag(errors["stat"] ** 2), 0.15)
    result = study(data).run(jobs=1)
    assert result.marginals["a"].mean == pytest.approx(mean, abs=0.3 * sd)
    if form != "matrix":
        assert result.summary()["error_scale"]["powers"]["sys"] == pytest.approx(float(relative), abs=0.1)
    assert abs(least_squares(values, data.covariance)[0] - mean) > 2 * sd or not relative


def test_a_matrix_may_hold_a_normalisation_beside_an_offset():
    values = scattered(0.05) + 3
    stat, offset = np.diag((5 * CURVE) ** 2), np.full((len(X), len(X)), 3.0**2)
    data = calib.Data(tuple(NAMES), values, stat + offset + np.outer(values, values) / 100, ("",) * len(X), X)
    assert_near(study(data).run(jobs=1), *with_factor(values, stat + offset, 0.1))


def test_a_declared_scale_overrules_the_data():
    values = scattered(0.05)
    rule = {"sys": calib.Correlation(scale="absolute")}
    data = calib.Data.from_errors(
        NAMES, values, {"stat": 5 * CURVE, "sys": 0.1 * values}, x=X, correlations=rule
    )
    assert_near(
        study(data, discrepancy=calib.Discrepancy(size=0)).run(jobs=1),
        *least_squares(values, data.covariance),
    )


def test_a_percentage_is_a_declaration_and_doubt_is_reported(tmp_path):
    """Ragged errors on a flat curve: only the % sign can tell that they are shares of the values."""
    rng = np.random.default_rng(1)
    values, shares = 100 + rng.normal(0, 1, len(X)), rng.uniform(7, 13, len(X)).round(1)
    verdicts = []
    for errors in ([f"{share}%" for share in shares], shares * values / 100):
        table = pd.DataFrame(
            {"observable": NAMES, "value": values, "error_stat": 1, "error_sys": errors, "x": X}
        )
        table.to_csv(tmp_path / "data.csv", index=False)
        data = calib.DataSource(file=str(tmp_path / "data.csv"), correlations=SHARED)
        result = study(data, model=lambda a: dict.fromkeys(NAMES, a)).run(jobs=1)
        verdicts.append(result.summary().get("error_scale"))
    assert verdicts[0] is None
    assert 0.1 < verdicts[1]["powers"]["sys"] < 0.9


def test_independent_errors_that_follow_the_values_do_not_pull_the_fit_down():
    values = scattered(0.15)
    data = calib.Data.from_errors(NAMES, values, 0.15 * values, x=X)
    right, declared = (
        least_squares(values, np.diag((15 * CURVE) ** 2)),
        least_squares(values, data.covariance),
    )
    assert declared[0] < right[0] - right[1]
    assert_near(study(data).run(jobs=1), *right)
    assert_near(study(data, discrepancy=calib.Discrepancy(size=0)).run(jobs=1), *declared)


def test_a_relative_discrepancy_is_a_share_of_the_prediction():
    values = scattered(0.3)
    data = calib.Data.from_errors(NAMES, values, 0.1 * CURVE, x=X)
    mean = np.mean(values / CURVE)
    assert_near(
        study(data, discrepancy=calib.Discrepancy(size=0.3)).run(jobs=1), mean, 0.3 * mean / len(X) ** 0.5
    )


def test_closure_computes_its_errors_from_its_mock_values():
    """With the rescaling switched off in its fits, the bias that experimenters' errors cause must show."""
    values = scattered(0.05)
    data = calib.Data.from_errors(
        NAMES, values, {"stat": 0.05 * values, "sys": 0.15 * values}, x=X, correlations=SHARED
    )
    calibration = study(data, {"a": calib.Uniform(50, 200)}).calibration()
    posterior = calib.sample(calibration.parameters, calibration.likelihood, QUICK, seed=1)
    assert calib.closure(calibration, posterior, prior_fits=20).check.status == "pass"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("calib.fitting.settling.stage.needs_pilot", lambda calibration: False)
        assert calib.closure(calibration, posterior, prior_fits=20).check.status != "pass"


def test_too_small_a_scatter_warns_and_the_shared_part_can_be_fitted():
    values = 1.06 * scattered(0.01)
    plain = study(calib.Data.from_errors(NAMES, values, 0.06 * values, x=X)).run(jobs=1)
    assert "may be shared" in plain.verdicts.message["goodness_of_fit"]
    assert plain.status == "warn"
    data = calib.Data.from_errors(
        NAMES, values, 0.06 * values, x=X, correlations={"error": calib.Correlation(strength="share")}
    )
    result = study(data, {"share": calib.Uniform(0, 1)}).run(jobs=1)
    level, shares, amplitudes = (
        np.mean(values / CURVE),
        1 - np.geomspace(1e-3, 1, 300),
        np.linspace(80, 130, 101),
    )
    logs = [
        stats.multivariate_normal(cov=(0.06 * level) ** 2 * ((1 - share) * np.eye(len(X)) + share)).logpdf(
            values / CURVE - amplitudes[:, None]
        )
        for share in shares
    ]
    weights = np.exp(logs - np.max(logs)) * (1 - shares)[:, None]
    mean = np.average(amplitudes, weights=weights.sum(axis=0))
    assert_near(result, mean, np.sqrt(np.average((amplitudes - mean) ** 2, weights=weights.sum(axis=0))))
    assert result.marginals["share"].mean == pytest.approx(
        np.average(shares, weights=weights.sum(axis=1)), abs=0.003
    )
    with pytest.raises(calib.InputError, match="between 0 and 1"):
        study(data, {"share": calib.Uniform(0, 2)}).check()


def test_the_budget_and_the_shifts_equal_their_closed_forms():
    values, rule = scattered(0.05) + 4, {"sys": calib.Correlation(scale="absolute")}
    data = calib.Data.from_errors(NAMES, values, {"stat": 5 * CURVE + 1, "sys": 3.0}, x=X, correlations=rule)
    summary = (
        replace(study(data, {"a": calib.Normal(100, 3)}), sampler=calib.SamplerSettings())
        .run(jobs=1)
        .summary()
    )
    design, weights = np.column_stack([CURVE, np.full(len(X), 3.0)]), (5 * CURVE + 1) ** -2
    covariance = np.linalg.inv(design.T * weights @ design + np.diag([1 / 9, 1]))
    gain = covariance @ design.T * weights
    shares = {
        "stat": gain[0] ** 2 @ (1 / weights),
        "sys": covariance[0, 1] ** 2,
        "prior": covariance[0, 0] ** 2 / 9,
    }
    assert summary["parameters"]["a"]["error_budget"] == pytest.approx(
        {name: share / covariance[0, 0] for name, share in shares.items()}, abs=0.06
    )
    shift = {"mean": gain[1] @ (values - 100 * CURVE), "sd": covariance[1, 1] ** 0.5}
    assert summary["error_budget"]["shifts"]["sys"] == pytest.approx(shift, rel=0.05)


def test_a_shared_error_with_unequal_sides_has_the_moments_of_its_two_pieces(tmp_path):
    rows = "".join(f"y{row},10,0.01,2,0.4\n" for row in range(6))
    (file := tmp_path / "data.csv").write_text(
        f"observable,value,error_stat,error_sys_plus,error_sys_minus\n{rows}"
    )
    added = {"sys": calib.Correlation(scale="absolute")}
    result = study(
        calib.DataSource(file=str(file), correlations=added), model=lambda a: dict.fromkeys(NAMES, a)
    ).run(jobs=1)
    grid = np.linspace(-5, 15, 4001)
    weights = stats.norm.pdf(grid / np.where(grid > 0, 2, 0.4))
    mean = np.average(grid, weights=weights)
    assert_near(result, 10 + mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights)))


def test_student_errors_under_a_shared_one_equal_quadrature_in_any_order():
    x, rng = np.linspace(-1, 1, 12), np.random.default_rng(0)
    values, slopes = x + 1 + 0.1 * rng.standard_t(4, 12) + 1.2 * (x == -1), np.linspace(0.7, 1.3, 13)
    shifts = np.linspace(-1, 3, 2001)[:, None, None]
    densities = stats.t.pdf(values, 4, slopes[:, None] * x + shifts, 0.1).prod(axis=2) * stats.norm.pdf(
        shifts[:, 0], 0, 2
    )
    exact, found = np.log(np.trapezoid(densities, shifts[:, 0], axis=0)), []
    for order in (np.arange(12), np.arange(12)[::-1], rng.permutation(12)):
        data = calib.Data.from_errors(
            NAMES[:12], values, {"stat": 0.1, "sys": 2.0}, correlations=SHARED
        ).select([NAMES[row] for row in order])
        declared = study(
            data,
            model=lambda a: dict(zip(NAMES, a * x[:, None], strict=False)),
            dof=4,
            discrepancy=calib.Discrepancy(size=0),
        )
        found.append(declared.calibration().likelihood.log_likelihood({"a": slopes}))
    assert found[1:] == [pytest.approx(found[0], abs=1e-6)] * 2
    assert special.logsumexp(found[0]) == pytest.approx(special.logsumexp(exact), abs=0.25)
    means = [special.softmax(logs) @ slopes for logs in (found[0], exact)]
    sds = [np.sqrt(special.softmax(logs) @ (slopes - means[1]) ** 2) for logs in (found[0], exact)]
    assert means[0] == pytest.approx(means[1], abs=0.2 * sds[1])
    assert sds[0] == pytest.approx(sds[1], rel=0.15)
    assert declared.run(jobs=1).verdicts.status["goodness_of_fit"] != "fail"


def test_limits_that_are_kept_do_not_hide_a_bad_fit():
    values = np.r_[np.array([1, -1, 1, -1]) * 0.2 + 1, np.full(12, 50.0)]
    found = []
    for count in (4, 16):
        data = calib.Data.from_errors(
            NAMES[:count], values[:count], 0.1, limits=dict.fromkeys(NAMES[4:count], "upper")
        )
        declared = study(
            data,
            {"a": calib.Uniform(0, 2)},
            lambda a: dict.fromkeys(NAMES, a),
            discrepancy=calib.Discrepancy(size=0),
        )
        found.append(declared.run(jobs=1).findings.extras["predictions"].parts[""].fitted)
    assert (found[1].points, found[1].p_value) == (4, pytest.approx(found[0].p_value, rel=0.2))
    assert found[1].p_value < 0.005


def test_a_subclass_with_a_density_of_its_own_is_never_bypassed():
    class Tempered(calib.GaussianLikelihood):
        def log_likelihood(self, points):
            return super().log_likelihood(points) / 4

    a = np.linspace(0, 1, 12)
    emulator = calib.fit_emulator(calib.RunTable(("a",), ("y",), a[:, None], a[:, None]))
    likelihood = Tempered(emulator, calib.Data.from_errors(["y"], [0.5], 0.02))
    posterior = calib.sample(
        calib.Parameters({"a": calib.Uniform(0, 1)}),
        likelihood,
        calib.SamplerSettings(kind="hmc", ess=400),
        seed=1,
    )
    assert posterior["a"].std() == pytest.approx(0.04, rel=0.12)


def test_a_sign_is_not_blamed_where_the_priors_forbid_the_cure():
    values = 0.5 * np.array([1, -1] * 6) + np.random.default_rng(0).normal(0, 0.01, 12)
    data = calib.Data.from_errors(NAMES[:12], values, 0.01)
    result = study(data, {"a": calib.Uniform(0, 1)}, lambda a: dict.fromkeys(NAMES, 0.001 * a)).run(jobs=1)
    assert result.verdicts.status["model_error"] != "fail"


def test_a_whole_table_in_the_wrong_unit_fails_through_a_nonlinear_model():
    data = calib.Data.from_errors(NAMES, 1000 * scattered(0.02), 2000 * CURVE, x=X)
    result = study(
        data,
        {"k": calib.Uniform(0.2, 3)},
        lambda a, k: dict(zip(NAMES, a * np.exp(-k * X[:, None]), strict=True)),
    ).run(jobs=1)
    assert "times 0.001" in result.verdicts.message["model_error"]
    assert result.status == "fail"


@pytest.mark.long
def test_the_width_grows_gradually_with_the_misfit():
    noise, widths = np.random.default_rng(3).standard_normal(len(X)), []
    for size in np.linspace(1.15, 1.45, 21):
        data = calib.Data.from_errors(NAMES, 100 * CURVE + size * noise / noise.std(), 1.0, x=X)
        widths.append(study(data).run(jobs=1).marginals["a"].sd)
    assert widths[-1] > 1.3 * widths[0]
    assert np.max(np.abs(np.diff(np.log(widths)))) < 0.3 * np.log(widths[-1] / widths[0])


@pytest.mark.parametrize("of_truth", [True, False])
def test_errors_are_rescaled_only_if_they_follow_the_measured_values(of_truth):
    """Without an x, errors that are 6% of the truth grow with the measured values too."""
    x, names = np.linspace(0, 1, 30), [f"y{row}" for row in range(30)]
    true = 10 * np.exp(-4 * x)
    values = true * (1 + 0.06 * np.random.default_rng(0).standard_normal(30))
    printed = np.array([float(f"{error:.2g}") for error in 0.06 * (true if of_truth else values)])
    experiment = calib.Experiment(
        lambda size: dict(zip(names, np.outer(np.exp(-4 * x), size), strict=True)),
        calib.Data.from_errors(names, values, printed),
    )
    [term] = (
        calib.Study(parameters={"size": calib.Uniform(0, 30)}, experiments=[experiment]).calibration().terms
    )
    np.testing.assert_allclose(np.sqrt(term.likelihood.errors.fixed.diagonal()), 0.06 * true, rtol=0.06)
