"""A user's functions are tried only where they are meant to work, and a fault in one costs no posterior."""

import json
import math
import sys

import numpy as np
import pytest
from scipy import optimize, stats

import calib
from calib.inference.sampling import sample as sampling
from calib.results import result as results

DATA = calib.Data.from_errors(["y"], [1.0], [0.1])
DESIGN = np.random.default_rng(0).uniform(0, 2, (25, 2))
RUNS = calib.Runs({"a": DESIGN[:, 0], "k": DESIGN[:, 1], "y": DESIGN.sum(axis=1)})


def study(model=lambda a: {"y": a}, parameters=None, data=DATA, experiment=None, **keywords):
    return calib.Study(
        parameters=parameters or {"a": calib.Uniform(0, 2)},
        experiments=[calib.Experiment(model, data, **(experiment or {}))],
        sampler=calib.SamplerSettings(ess=400),
        **keywords,
    )


def root(value):
    """The value, from a solver that refuses NaN."""
    return optimize.brentq(lambda x: x - value, -50, 50)


@pytest.mark.parametrize(
    "keywords",
    [
        {"derived": calib.Derived(lambda a: {"twice": 2 * a[0]})},
        {"derived": calib.Derived(lambda a: {"twice": 2 * a[-1]})},
        {"curves": {"integral": calib.Curve(lambda x, a: np.cumsum(a * x, axis=0), [1, 2, 3])}},
    ],
)
def test_a_function_that_mixes_the_points_is_refused(keywords):
    with pytest.raises(calib.InputError, match="another result for the same point"):
        study(**keywords).check()


def test_a_solver_may_fail_in_most_of_the_prior():
    result = study(calib.Pointwise(lambda a: {"y": a} if 0.7 < a < 1.1 else None)).run(jobs=1)
    assert result.marginals["a"].mean == pytest.approx(stats.truncnorm(-3, 1, 1, 0.1).mean(), abs=0.01)
    with pytest.raises(calib.InputError, match="no result at any of 300 points: it returned None"):
        study(calib.Pointwise(lambda a: None)).check()


def test_a_solver_takes_a_prior_from_a_study_that_has_not_run():
    upstream = study(derived=calib.Derived(lambda a: {"half": a / 2}))
    solver = calib.Pointwise(lambda b: {"y": root(2 * b)})
    result = study(solver, {"b": calib.FromPosterior(upstream, "half")}).run(jobs=1)
    assert result.marginals["b"].sd == pytest.approx(0.05 / 2**0.5, rel=0.1)


def within_table(a):
    if np.any((a < 0.2) | (a > 1.8)):
        raise ValueError("beyond the table")
    return {"z": a}


@pytest.mark.parametrize("model", [within_table, calib.Pointwise(within_table)])
def test_a_model_need_only_work_over_the_posterior_that_its_prior_comes_from(model):
    upstream = study(parameters={"a": calib.Uniform(-20, 3)})
    data = calib.Data.from_errors(["z"], [1.0], [0.1])
    result = study(model, {"a": calib.FromPosterior(upstream)}, data).run(jobs=1)
    assert result.status == "pass"
    assert result.marginals["a"].sd == pytest.approx(0.1 / 2**0.5, rel=0.1)


def test_functions_around_a_run_table_see_only_points_of_the_prior():
    seen = []

    def inputs(a, b):
        seen.append((a, b))
        return {"k": root(a - b)}

    around = {
        "inputs": calib.Pointwise(inputs),
        "transform": calib.Pointwise(lambda outputs, a: {"y": outputs["y"] + root(a)}),
        "extrapolate": True,
    }
    parameters = {"a": calib.DesignRange(), "b": calib.Uniform(0, 2)}
    study(RUNS, parameters, experiment=around, constraint=lambda a, b: b < a).check()
    assert seen
    assert all(0 <= b < a <= 2 for a, b in seen)


def test_a_transform_is_not_tried_on_a_failed_run():
    table = dict(RUNS.table, y=np.r_[np.nan, RUNS.table["y"][1:]])
    parameters = dict.fromkeys("ak", calib.DesignRange())
    around = {"transform": lambda outputs: {"y": [root(y) for y in outputs["y"]]}}
    assert study(calib.Runs(table), parameters, experiment=around).outline().terms[0].observables == ("y",)


@pytest.mark.parametrize(("taken", "status"), [("y", "pass"), ("z", "warn")])
def test_only_a_nan_that_the_likelihood_needs_is_a_failure(taken, status):
    result = study(
        calib.Pointwise(lambda a: {"y": a, "z": a if a < 1.5 else math.nan}),
        derived=calib.Derived(lambda predicted: {"d": predicted[taken]}),
        external=[calib.External({"d": np.random.default_rng(0).normal(1, 0.2, 500)})],
    ).run(jobs=1)
    assert result.verdicts.loc["failed_calls"].status == status


def test_a_fault_in_a_derived_quantity_keeps_the_posterior(tmp_path):
    def beyond_its_table(a):
        if (a > 1.98).any():
            raise ValueError("beyond the table")
        return {"d": a}

    with pytest.raises(ValueError, match="beyond the table"):
        study(derived=calib.Derived(beyond_its_table)).run(tmp_path, jobs=1)
    assert calib.load_result(tmp_path).verdicts.loc["derived"].status == "fail"
    mended = calib.redraw(study(derived=calib.Derived(lambda a: {"d": 3 * a})), tmp_path, jobs=1)
    assert mended.status == "pass"
    assert mended.marginals["d"].mean == pytest.approx(3, abs=0.05)
    assert not calib.load_posterior(tmp_path / "posterior.nc").diagnostics.failed_checks


def test_a_likelihood_that_cannot_simulate_keeps_the_posterior(tmp_path):
    class Unfinished(calib.GaussianLikelihood):
        def simulate(self, points, rng):
            raise NotImplementedError

    with pytest.raises(calib.InputError, match="could not be replicated"):
        study(experiment={"likelihood": Unfinished}).run(tmp_path, jobs=1)
    assert calib.load_result(tmp_path).marginals["a"].sd == pytest.approx(0.1, rel=0.1)


def test_a_new_derived_function_reaches_each_mode(tmp_path):
    def with_factor(factor):
        derived = calib.Derived(lambda a: {"d": factor * a})
        return study(lambda a: {"y": a**2}, {"a": calib.Uniform(-2, 2)}, derived=derived)

    with_factor(1).run(tmp_path, jobs=1)
    calib.redraw(with_factor(10), tmp_path, jobs=1)
    modes = json.loads((tmp_path / "summary.json").read_text())["modes"]
    assert sorted(mode["parameters"]["d"]["mean"] for mode in modes) == pytest.approx([-10, 10], abs=0.2)


def test_two_spellings_of_one_result_keep_its_correlation(line):
    line.run()
    line.write(
        "next.toml",
        """
        [parameters]
        a = { prior = "posterior", file = "out" }
        b = { prior = "posterior", file = "out/posterior.nc" }
        [model]
        function = "model.py:predict"
        [data]
        file = "data.csv"
        """,
    )
    draws = (
        calib.load_study(line.folder / "next.toml").outline().parameters.draw(4000, np.random.default_rng(0))
    )
    exact = line.exact()[1]
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(exact[0, 1] / exact.diagonal().prod() ** 0.5, abs=0.02)


def test_a_posterior_alone_remembers_that_its_study_failed(tmp_path):
    result = study(checks={"mine": lambda fit: calib.Check("mine", "fail", "Wrong.")}).run(jobs=1)
    calib.save_posterior(result.posterior, tmp_path / "theirs.nc")
    for source in result.posterior, tmp_path / "theirs.nc":
        with pytest.raises(calib.InputError, match="fails the check mine"):
            study(parameters={"a": calib.FromPosterior(source)}).check()


def missed(discrepancy=None, **fixed):
    """A constant, fitted to a wave of twice the errors."""
    x, names = np.linspace(0, 1, 12), [f"y{row}" for row in range(12)]
    data = calib.Data.from_errors(names, 1 + 0.2 * np.sin(7 * x), 0.08, x=x)
    parameters = {"a": calib.Uniform(0, 2)} | {name: calib.Fixed(value) for name, value in fixed.items()}
    return study(lambda a: dict.fromkeys(names, a), parameters, data, {"discrepancy": discrepancy})


def test_a_fixed_parameter_as_a_size_is_judged_as_its_number_is():
    number, named = (
        given.run(jobs=1).summary()["model_error"]
        for given in (missed(calib.Discrepancy(size=0.01)), missed(calib.Discrepancy(size="size"), size=0.01))
    )
    factors = [found["experiments"]["model"]["log_bayes_factor"] for found in (number, named)]
    assert factors[0] > 1
    assert factors[1] == pytest.approx(factors[0], abs=0.01)
    assert not named["adopted"]


def test_auto_beside_a_fixed_discrepancy_is_fitted():
    alone, beside = (
        missed(terms).run(jobs=1)
        for terms in (None, [calib.Discrepancy(size=0), calib.Discrepancy(size="auto")])
    )
    assert beside.marginals["model_error"].median == pytest.approx(alone.marginals["model_error"].median)


def test_the_fit_with_a_model_error_is_kept_until_it_is_saved_or_restarted(tmp_path, monkeypatch):
    def interrupted(stage, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr(*stage, lambda *_, **__: sys.exit())
            with pytest.raises(SystemExit):
                missed().run(tmp_path, jobs=1, **keywords)
        return len(list(tmp_path.glob("cache/*.nc")))

    monkeypatch.setattr(sampling, "CHECKPOINT_SECONDS", 0)
    assert interrupted((results.Result, "save")) == 1
    assert interrupted((calib.Study, "analyse"), restart=True) == 0


@pytest.mark.parametrize("keyword", ["groups", "x"])
def test_data_need_a_group_and_an_x_for_each_point(keyword):
    with pytest.raises(calib.InputError, match=f"{keyword} has shape"):
        calib.Data.from_errors(["a", "b"], [1, 2], 1, **{keyword: [1]})
