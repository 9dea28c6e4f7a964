"""A model that misses its data gets honest intervals by default; a mistake is never absorbed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import qmc

import calib
from calib.fitting.settling.settlement import prepared

X = np.arange(1.0, 13)
NAMES = [f"y{index}" for index in range(len(X))]
PRIORS = {"a": calib.Uniform(-5, 7), "b": calib.Uniform(-1, 1.4)}
MISS = 0.5 * np.array([1, -1, -1, 1, 1.5, -1, 0.5, -1.5, 1, -0.5, -1, 1])


def line(a, b):
    return {name: a + b * x for name, x in zip(NAMES, X, strict=True)}


def experiment(values, model=line, **options):
    table = pd.DataFrame({"observable": NAMES, "x": X, "value": values, "error": 0.1})
    return calib.Experiment(model, table, **options)


def run(*experiments, parameters=PRIORS):
    return calib.Study(parameters=parameters, experiments=experiments).run(jobs=1)


def verdict(result, name):
    return result.verdicts.loc[name]


def test_the_reported_posterior_is_that_with_the_term():
    values = 1 + 0.2 * X + MISS
    result = run(experiment(values))
    [term] = result.findings.calibration.likelihood.terms[0].errors.sampled
    shape, ends = term.shape(12), result.findings.calibration.parameters.priors["model_error"].bounds
    assert np.mean(np.diag(shape)) == pytest.approx(0.01, rel=0.01)
    design, weights, moments = np.column_stack([np.ones(12), X]), [], []
    for size in np.geomspace(*ends, 400):
        covariance = 0.01 * np.eye(12) + size**2 * shape
        spread = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
        best = spread @ design.T @ np.linalg.solve(covariance, values)
        weights.append(
            stats.multivariate_normal(design @ best, covariance).pdf(values) * np.linalg.det(spread) ** 0.5
        )
        moments.append([best[1], best[1] ** 2 + spread[1, 1]])
    mean, square = np.average(moments, axis=0, weights=weights)
    sd = np.sqrt(square - mean**2)
    assert result.marginals["b"].mean == pytest.approx(mean, abs=0.1 * sd)
    assert result.marginals["b"].sd == pytest.approx(sd, rel=0.08)
    assert result.summary()["model_error"]["declared"]["b"]["sd"] == pytest.approx(0.1 / 143**0.5, rel=0.08)
    assert repr(result).startswith("The model misses the data")
    assert result.status == "warn"


def test_size_zero_pins_the_declared_errors_and_says_so():
    result = run(experiment(1 + 0.2 * X + MISS / 2, discrepancy=calib.Discrepancy(size=0)))
    assert result.marginals["b"].sd == pytest.approx(0.1 / 143**0.5, rel=0.08)
    assert verdict(result, "model_error").status == "warn"
    assert repr(result).startswith("These numbers assume")


def test_a_sound_study_is_left_alone():
    values = 1 + 0.2 * X + np.random.default_rng(0).normal(0, 0.1, 12)
    result, pinned = (run(experiment(values, discrepancy=term)) for term in (None, calib.Discrepancy(size=0)))
    assert np.array_equal(result.posterior.chains, pinned.posterior.chains)
    assert result.status == "pass"


@pytest.mark.parametrize("factor", [-1, 1000])
def test_a_wrong_sign_or_unit_fails(factor):
    values = 1 + 0.2 * X
    values[5] *= factor
    result = run(experiment(values))
    assert verdict(result, "model_error").status == "fail"
    assert "y5" in verdict(result, "model_error").message
    assert result.posterior.names == ("a", "b")


def test_only_the_experiment_that_misses_gets_the_term():
    result = run(
        experiment(1 + 0.2 * X + MISS, name="poor"),
        experiment(1 + 0.2 * X, name="good"),
    )
    assert result.posterior.names == ("a", "b", "model_error_poor")
    assert list(verdict(result, "model_error").status) == ["pass", "warn"]


def test_a_posterior_in_a_corner_without_runs_fails():
    a, b = qmc.LatinHypercube(2, rng=3).random(240).T
    runs = pd.DataFrame({"a": a, "b": b, **line(a, b / 4)})[a + b < 1.05]
    parameters = {"a": calib.DesignRange(), "b": calib.DesignRange()}
    far, near = (
        run(experiment(at + at / 4 * X, calib.Runs(runs)), parameters=parameters) for at in (0.88, 0.3)
    )
    assert verdict(far, "extrapolation").status == "fail"
    assert verdict(near, "extrapolation").status == "pass"


def test_a_held_out_point_is_judged_given_those_that_share_its_error():
    covariance = 0.01**2 * np.eye(12) + 1.0
    values = 0.5 + 0.2 * X
    values[6] += 0.3
    data = calib.Data(tuple(NAMES), values, covariance, ("",) * 12, X)
    parameters = {"a": calib.Fixed(0), "b": calib.Uniform(0, 1)}
    result = run(calib.Experiment(line, data, hold_out=["y6"]), parameters=parameters)
    design = np.column_stack([np.ones(12), X])
    rest = np.delete(design, 6, axis=0)
    sd = 0.01 * np.sqrt(1 + design[6] @ np.linalg.solve(rest.T @ rest, design[6]))
    assert result.summary()["predictions"]["y6"]["pull"] == pytest.approx(0.3 / sd, rel=0.02)
    assert verdict(result, "held_out").status == "warn"


def test_a_change_in_a_combination_of_parameters_counts():
    values = 1 + 0.04 * stats.norm.ppf((np.arange(12) + 0.5) / 12)
    experiment = calib.Experiment(
        lambda a, b: dict.fromkeys(NAMES, a + b), calib.Data.from_errors(NAMES, values, 0.01)
    )
    priors = {"a": calib.Normal(0, 1), "b": calib.Normal(1, 1)}
    posterior = calib.Study(parameters=priors, experiments=[experiment]).run(jobs=1).posterior
    assert np.std(posterior["a"] + posterior["b"]) > 0.9 * stats.sem(values)


def test_the_evidence_allows_for_a_model_error_that_moves_no_parameter():
    """Another experiment fixes a. Both models miss, and the one that misses less must win."""
    data = calib.Data.from_errors(NAMES, 1 + MISS - MISS.mean(), 0.1)
    fixing = calib.Experiment(lambda a: {"w": a}, calib.Data.from_errors(["w"], [1], 0.002))

    def fitted(offset):
        missing = calib.Experiment(lambda a: dict.fromkeys(NAMES, a + offset), data)
        return calib.Study(parameters={"a": calib.Uniform(0, 2)}, experiments=[fixing, missing]).run(jobs=1)

    near, far = fitted(0), fitted(0.6)
    assert list(near.verdicts.status["model_error"]) == ["pass", "pass"]
    assert near.posterior.evidence.log > far.posterior.evidence.log


@pytest.mark.parametrize("dof", [None, 4])
@pytest.mark.parametrize(("first", "factor"), [(5, -1), (8, -1), (4, 0.1)])
def test_a_slip_in_many_points_is_not_absorbed(first, factor, dof):
    values, slipped = np.random.default_rng(0).normal(1 + 0.1 * X, 0.1), np.arange(12) >= first
    factors, groups = np.where(slipped, factor, 1), np.where(slipped & (factor > 0), "B", "A")
    data = calib.Data.from_errors(NAMES, factors * values, 0.1 * np.abs(factors), x=X, groups=groups.tolist())
    study = calib.Study(
        parameters=PRIORS,
        experiments=[calib.Experiment(line, data, dof=dof)],
        sampler=calib.SamplerSettings(ess=400),
    )
    assert study.run(jobs=1).verdicts.status["model_error"] == "fail"


def shifted(shifts):
    """Experiments that each fit the line exactly, but for a shift of their own."""
    return [experiment(1 + 0.2 * X + shift, name=f"e{index}") for index, shift in enumerate(shifts)]


def test_an_experiment_that_lies_between_others_that_disagree_does_not_decide_alone():
    shifts = np.array([-1.1, -0.6, 0.0, 0.5, 1.2])
    found = run(*shifted(shifts)).marginals["a"]
    # Shifts of one unknown size give Student's t.
    assert found.mean == pytest.approx(1, abs=0.1)
    assert found.sd == pytest.approx(stats.t(4, scale=stats.sem(shifts)).std(), rel=0.2)


def test_one_experiment_that_is_off_leaves_the_precision_of_those_that_agree():
    result = run(*shifted([0, 0.02, -0.02, 0.01, 2]))
    assert result.posterior.names == ("a", "b", "model_error_e4")
    found = result.marginals["a"]
    declared = run(*shifted([0, 0.02, -0.02, 0.01])).marginals["a"]
    assert found.mean == pytest.approx(declared.mean, abs=0.2 * declared.sd)
    assert found.sd == pytest.approx(declared.sd, rel=0.1)


def test_the_order_of_experiments_that_disagree_does_not_matter():
    experiments = shifted([-0.8, 0.1, 0.9])
    one, other = (run(*each).marginals["a"] for each in (experiments, experiments[::-1]))
    assert one.mean == pytest.approx(other.mean, abs=0.1 * one.sd)
    assert np.ptp(one.central68) == pytest.approx(np.ptp(other.central68), rel=0.1)


def test_errors_that_follow_the_values_bias_many_small_experiments_no_more_than_one_large_one():
    values = (1 + 0.2 * X) * np.random.default_rng(0).normal(1, 0.025, (16, 12))
    tables = [
        pd.DataFrame({"observable": NAMES, "x": X, "value": each, "error": 0.025 * each}) for each in values
    ]
    study = calib.Study(
        parameters=PRIORS,
        experiments=[calib.Experiment(line, table, name=f"e{index}") for index, table in enumerate(tables)],
    )
    terms = prepared(study.calibration()).terms
    assert [term.errors.independent_weight for term in terms] == [1.0] * 16
