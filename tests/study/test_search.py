"""Searches that must not miss: from a table's runs, for a solver, and before a model is blamed."""

import numpy as np
import pytest
from scipy import stats

import calib
from calib.core.likelihood import LikelihoodSum
from calib.fitting.landmarks import runs_of
from calib.inference.sampling import sample as sampling

UNIT = calib.Uniform(0, 1)


class Well(calib.Surrogate):
    """An emulator whose last run lies in a well that no draw from the prior finds."""

    runs = calib.RunTable(
        ("u", "v"),
        ("y",),
        np.vstack([np.random.default_rng(0).random((9, 2)), [0.81, 0.49]]),
        np.zeros((10, 1)),
    )

    def predict(self, points):
        distance = np.hypot(points["u"] - 0.81, points["v"] - 0.49)
        mean = 0.3 * points["u"] - 0.3 * points["v"] + 10 * np.exp(-0.5 * (distance / 1e-5) ** 2)
        return calib.Prediction(("y",), mean[:, None])

    def refit(self, runs):
        return self


def test_the_search_starts_from_the_runs(monkeypatch):
    likelihood = calib.GaussianLikelihood(Well(), calib.Data.from_errors(["y"], [12.0], 1.0))

    def reaches_the_well():
        peaks = sampling.search(
            calib.Parameters({"u": UNIT, "v": UNIT}), likelihood, calib.SamplerSettings(ess=100), seed=0
        )
        return np.allclose(peaks.tops.values[peaks.log_masses.argmax()], [0.81, 0.49], atol=1e-4)

    assert reaches_the_well()
    monkeypatch.setattr(calib.GaussianLikelihood, "landmarks", lambda *_: [])
    assert not reaches_the_well()


@pytest.mark.parametrize(
    ("mapping", "inverse"),
    [
        ({"parameters": {"u": "b", "v": "a"}}, lambda u, v: (v, u)),
        ({"inputs": lambda a, b: {"u": a**2, "v": b**2}}, lambda u, v: (u**0.5, v**0.5)),
    ],
    ids=["renamed", "inputs"],
)
def test_runs_are_mapped_to_the_parameters_of_the_study(mapping, inverse):
    points = np.random.default_rng(0).random((30, 2)).round(3)
    points[:4] = [[0, 0], [0, 1], [1, 0], [1, 1]]
    table = calib.RunTable(("u", "v"), ("y",), points, points.sum(axis=1, keepdims=True))
    experiment = calib.Experiment(calib.Runs(table), calib.Data.from_errors(["y"], [1.0], 0.1), **mapping)
    outline = calib.Study(parameters={"a": UNIT, "b": UNIT}, experiments=[experiment]).outline()
    found = runs_of(outline.terms[0], outline.parameters)
    np.testing.assert_allclose([found["a"], found["b"]], inverse(*points.T), atol=5e-3)
    assert len(LikelihoodSum((outline.likelihood,)).landmarks(outline.parameters)) == 1


@pytest.mark.long
def test_a_solver_gets_a_wide_search_unless_it_is_frugal():
    """The narrow mode's basin is a ten-thousandth of the prior."""

    def two_modes(a, b):
        wide, narrow = (
            -((a - m) ** 2 + (b - m) ** 2) / (2 * s * s) - 2 * np.log(s) for m, s in ((3, 0.7), (8, 0.005))
        )
        return np.logaddexp(wide, narrow + np.log(9))

    def share(frugal):
        parameters, settings = dict.fromkeys("ab", calib.Uniform(0, 10)), calib.SamplerSettings(frugal=frugal)
        result = calib.Study(
            parameters=parameters, log_likelihood=calib.Pointwise(two_modes), sampler=settings
        ).run(jobs=1)
        assert result.posterior.diagnostics.converged
        return np.mean(result.posterior["a"] > 7.5)

    assert share(None) == pytest.approx(0.9, abs=0.03)
    assert share(True) < 0.01


@pytest.mark.parametrize("frugal", [None, True])
def test_a_missed_resonance_is_not_taken_for_a_model_error(frugal):
    x, centre = np.linspace(0, 1, 20), np.array([0.72, 0.31, 0.85])
    names = [f"y{row}" for row in range(20)]

    def model(a, b, c):
        height = np.exp(-((a - centre[0]) ** 2 + (b - centre[1]) ** 2 + (c - centre[2]) ** 2) / (2 * 0.01**2))
        return dict(
            zip(names, a + b * x + c * np.cos(3 * x) + height * (0.06 * np.sin(25 * x) - 0.4), strict=True)
        )

    values = np.array(list(model(*centre).values())) + stats.norm.rvs(0, 0.004, 20, random_state=1)
    result = calib.Study(
        parameters=dict.fromkeys("abc", UNIT),
        experiments=[calib.Experiment(calib.Pointwise(model), calib.Data.from_errors(names, values, 0.004))],
        sampler=calib.SamplerSettings(frugal=frugal),
    ).run(jobs=1)
    assert result.posterior.names == ("a", "b", "c")
    np.testing.assert_allclose(result.posterior.draws.mean(axis=0), centre, atol=0.004)


@pytest.mark.parametrize(("limit", "said"), [(1e-6, True), (3600, False)])
def test_a_fit_that_would_take_hours_says_so_before_its_search(limit, said, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sampling, "_LONG_SECONDS", limit)
    monkeypatch.setattr(sampling, "survey", stop)
    with pytest.raises(KeyboardInterrupt):
        calib.Study(parameters={"a": UNIT}, log_likelihood=calib.Pointwise(lambda a: -a)).run(jobs=1)
    assert ("emulate = true" in capsys.readouterr().err) == said
