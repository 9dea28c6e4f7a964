"""Further inputs that a function computes from the parameters."""

import math

import numpy as np
import pytest
from emulation.made_up_runs import ELSEWHERE, assert_gradients, design, error, fit, points, rms_pull, table

import calib
from calib import InputError, load_emulator, save_emulator
from calib.checks.emulator import kinds
from calib.emulation.lookahead import Lookahead
from calib.emulation.ridge import fit_ridge, quadratic_terms
from calib.study.base import Context

X, THERE = design(24), points(ELSEWHERE)
QUICK = {"kernel": "matern52", "basis": "components", "transform": "none", "weighted": False}
FUNCTION = "def kink(x0, x1):\n    return {'t': max(x0 - x1**2, x1**2 - x0), 'one': 1}\n"


def kink(x0, x1):
    return {"t": np.abs(x0 - x1**2), "one": 1}


def truth(x):
    t = kink(*x.T[:2])["t"]
    return np.column_stack([np.sin(4 * t) + x[:, 2], np.exp(t) * (1 + x[:, 2])])


@pytest.fixture(scope="module")
def featured():
    return fit(X, truth(X), features=kink, **QUICK)


def test_the_right_feature_takes_the_place_of_its_parameters(featured):
    assert error(featured, truth) < error(fit(X, truth(X), **QUICK), truth) / 10
    assert 0.3 < rms_pull(featured, truth) < 1.5
    assert featured.blend.members[0].candidate.columns.tolist() == [2, 3]
    assert featured.parameters == tuple(featured.box) == ("x0", "x1", "x2")
    assert_gradients(featured, 1e-5, rel=2e-3, abs=2e-3)


def test_a_feature_that_loses_a_parameter_is_used_beside_it():
    def more(x):
        return truth(x) + 2 * x[:, :1]

    emulator = fit(X, more(X), features=lambda **given: kink(given["x0"], given["x1"]), **QUICK)
    assert "on parameters and features" in emulator.choice.candidates[0].name
    assert error(emulator, more) < 0.1


def test_useless_features_do_no_harm():
    def plain(x):
        return np.column_stack([np.sin(2 * x[:, 0]) + x[:, 1], x[:, 1] * x[:, 2]])

    without = error(fit(X, plain(X), **QUICK), plain)
    useless = fit(X, plain(X), features=lambda x0, x1: {"t": np.sin(300 * x0 * x1)}, **QUICK)
    assert error(useless, plain) < 1.3 * without


def test_other_units_and_a_function_of_numbers_change_nothing(featured):
    def of_numbers(x0, x1):
        return {"t": 7 - 1e6 * math.fabs(x0 - x1**2)}

    other = fit(X, truth(X), features=of_numbers, **QUICK).predict(THERE)
    assert np.abs(other.mean - featured.predict(THERE).mean).max() < 0.1 * np.median(other.sd)


def test_a_stored_emulator_gets_its_features_back_and_knows_them(featured, tmp_path):
    save_emulator(featured, path := tmp_path / "fitted.nc")
    loaded = load_emulator(path, features=kink)
    assert loaded.fingerprint == featured.fingerprint
    assert np.array_equal(loaded.predict(THERE).sd, featured.predict(THERE).sd)
    for other in (loaded.refit(loaded.runs.take(np.arange(20))), loaded.fit_afresh(loaded.runs)):
        assert error(other, truth) < 0.1
    with pytest.raises(InputError, match=r"features of the function kink.*holds no code"):
        load_emulator(path).predict(THERE)
    with pytest.raises(InputError, match="other values of t"):
        load_emulator(path, features=lambda x0, x1: {"t": np.abs(x0 - x1)})


def test_the_refit_without_features_is_the_emulator_that_a_study_without_them_gets(featured):
    label = "without the features"
    other = kinds._model(featured, kinds._rival(featured, label), label)
    assert other.predict(THERE).mean == pytest.approx(fit(X, truth(X), **QUICK).predict(THERE).mean)


def test_further_runs_are_judged_in_the_features(featured):
    here, mirrored = np.array([[0.9, 0.2, 0.02]]), np.array([[0.95, 0.3, 0.02]])
    lookahead = Lookahead.of(featured, ["y0"])
    same_feature, same_parameters = (
        lookahead.left_by_runs(points(here), points(each)).item() for each in (mirrored, here)
    )
    assert same_feature == pytest.approx(same_parameters, rel=0.1)
    assert same_feature < 0.6


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x0: {"t": np.log(x0 - 0.5)}, "'t' has no finite value at run"),
        (lambda x0: {"t": math.log(x0 - 0.5)}, "'t' has no finite value at run"),
        (lambda x0: {"t": 0 * x0}, "no feature varies"),
        (lambda x0: x0, "not a mapping"),
        (lambda x9: {"t": x9}, "x9"),
        (lambda: {"t": 1}, "none of the run table's parameters"),
    ],
)
def test_a_faulty_function_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        fit(X, truth(X), features=function)


def test_a_point_without_a_feature_is_refused(featured):
    def holed(x0, x1):
        return {"t": np.where(x0 == 0.5, np.nan, kink(x0, x1)["t"])}

    with pytest.raises(InputError, match=r"no finite value at x0 = 0\.5, x1 = 0\.25"):
        featured.with_features(holed).predict({"x0": 0.5, "x1": 0.25, "x2": 0.5})


def test_a_study_file_names_them_for_runs_and_for_a_stored_emulator(featured, tmp_path, cli):
    np.savetxt(
        tmp_path / "runs.csv", np.hstack([X, truth(X)]), delimiter=",", header="x0,x1,x2,y0,y1", comments=""
    )
    (tmp_path / "model.py").write_text(FUNCTION)
    (tmp_path / "points.csv").write_text("x0,x1,x2\n0.8,0.3,0.5\n")
    head = '[parameters]\nx0 = {}\nx1 = {}\nx2 = {}\n[emulator]\nfeatures = "model.py:kink"\n'
    quick = "".join(
        f"{key} = {str(value).lower() if value is False else repr(value)}\n" for key, value in QUICK.items()
    )
    (study := tmp_path / "study.toml").write_text(
        f'{head}{quick}[model]\nruns = "runs.csv"\n[variants.stored]\nmodel.emulator = "fitted.nc"\n'
    )
    save_emulator(calib.load_study(study, with_data=False).emulate(jobs=1)[0], tmp_path / "fitted.nc")
    stored = calib.load_study(study, "stored", with_data=False).calibration().terms[0].model
    assert stored.predict(THERE).mean == pytest.approx(featured.predict(THERE).mean, abs=1e-5)
    arguments = "predict", tmp_path / "fitted.nc", tmp_path / "points.csv"
    assert "model.py:kink" in cli(*arguments).stderr
    printed = cli(*arguments, "--features", tmp_path / "model.py:kink").stdout.splitlines()[1]
    assert float(printed.split(",")[0]) == pytest.approx(truth(np.array([[0.8, 0.3, 0.5]]))[0, 0], abs=0.03)


def test_edited_features_are_not_served_from_the_cache(tmp_path):
    data = calib.Data.from_errors(["y0", "y1"], [1.2, 2.0], 0.1)

    def emulator_with(features):
        runs = calib.Runs(table(X, truth(X)), emulator=calib.EmulatorSettings(features=features, **QUICK))
        study = calib.Study(
            parameters={name: calib.Uniform(0.1, 0.9) for name in THERE},
            experiments=[calib.Experiment(runs, data)],
        )
        return study.binding.built(Context(0, calib.Workers(1), False, tmp_path)).terms[0].model

    first, edited, again = map(emulator_with, (kink, lambda x0, x1: {"t": x0 * x1}, kink))
    assert first.fingerprint == again.fingerprint != edited.fingerprint
    assert len(list(tmp_path.glob("emulator-*"))) == 2


def test_the_ridge_fit_is_scikit_learns():
    from sklearn.linear_model import RidgeCV

    values = truth(X) + np.random.default_rng(0).normal(0, [0.01, 3], (len(X), 2))
    theirs = RidgeCV(np.logspace(-2, 4, 7), fit_intercept=False, alpha_per_target=True).fit(
        quadratic_terms(X), values
    )
    coefficients, errors = fit_ridge(X, values)
    assert coefficients == pytest.approx(theirs.coef_.T)
    assert errors == pytest.approx(-theirs.best_score_)
