"""Work is done once, and its result is shown as soon as it is known."""

import numpy as np
import pytest

import calib
from calib.fitting.settling import stage
from calib.study import sources
from calib.workflows.comparison import run_variants

NAMES = [f"y{row}" for row in range(8)]
X = np.linspace(0, 1, 8)


def study(wiggle=0.0, slope=1.0, **keywords):
    data = calib.Data.from_errors(NAMES, 2 * X + wiggle * (-1) ** np.arange(8), 0.1)
    experiment = calib.Experiment(lambda a: dict(zip(NAMES, np.outer(slope * X, a), strict=True)), data)
    return calib.Study(
        parameters={"a": calib.Uniform(0, 5)},
        experiments=[experiment],
        sampler=calib.SamplerSettings(ess=500),
        **keywords,
    )


@pytest.fixture
def full_fits(monkeypatch):
    def counted(parameters, likelihood, settings, **keywords):
        found.extend([parameters.names] * (not settings.rough))
        return calib.sample(parameters, likelihood, settings, **keywords)

    found = []
    monkeypatch.setattr(stage, "sample", counted)
    return found


def test_a_study_with_a_misfit_is_sampled_in_full_once(full_fits):
    study(wiggle=0.5).run(jobs=1)
    assert full_fits == [("a", "model_error")]


def test_variants_share_a_fit_only_if_it_is_the_same(full_fits, tmp_path, monkeypatch):
    monkeypatch.setattr(calib.Result, "save", lambda *_, **__: None)
    studies = {
        "plain": study(),
        "derived": study(derived=calib.Derived(lambda a: {"twice": 2 * a})),
        "steeper": study(slope=2.0),
    }
    results = run_variants(studies, tmp_path, jobs=1)
    assert len(full_fits) == 2
    assert np.array_equal(results["derived"].posterior["twice"], 2 * results["plain"].posterior["a"])
    assert results["steeper"].posterior["a"].mean() == pytest.approx(1, abs=0.01)


def test_variants_share_an_emulator_only_of_the_same_runs(tmp_path, monkeypatch):
    def counted(runs, *arguments, **keywords):
        fitted.append(len(runs))
        return calib.fit_emulator(runs, *arguments, **keywords)

    def emulated(runs, high):
        a = np.linspace(0, 5, runs)
        experiment = calib.Experiment(
            calib.Runs({"a": a, "y": np.sqrt(1 + a)}), calib.Data.from_errors(["y"], [2], 0.05)
        )
        return calib.Study(
            parameters={"a": calib.Uniform(0, high)},
            experiments=[experiment],
            sampler=calib.SamplerSettings(ess=200),
        )

    fitted = []
    monkeypatch.setattr(sources, "fit_emulator", counted)
    monkeypatch.setattr(calib.Result, "save", lambda *_, **__: None)
    results = run_variants(
        {"wide": emulated(12, 5), "cut": emulated(12, 3), "more": emulated(14, 5)}, tmp_path, jobs=1
    )
    assert fitted == [12, 14]
    assert results["cut"].posterior["a"].max() < 3 < results["wide"].posterior["a"].max()
    assert list((tmp_path / "cut/cache").glob("emulator-*.nc"))


def test_the_result_is_shown_before_it_is_drawn_and_a_closed_pipe_does_not_cost_it(tmp_path):
    def show(result):
        assert result.checks
        assert not list(tmp_path.rglob("*.png"))
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        study().run(tmp_path, jobs=1, on_result=show)
    assert calib.load_result(tmp_path).posterior["a"].mean() == pytest.approx(2, abs=0.01)
