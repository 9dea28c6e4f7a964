import numpy as np
import pytest

import calib
from calib import Plot, history_match, implausibility
from calib.planning.history import BINS, default_cutoff
from calib.report.page import save_plot
from calib.report.parts.history import history_blocks


def exact(model, values, error, parameters=None, **options):
    data = calib.Data.from_errors(list(values), list(values.values()), error)
    parameters = parameters or dict.fromkeys("ab", calib.Uniform(0, 1))
    return calib.Study(
        parameters=parameters, experiments=[calib.Experiment(model, data, **options)]
    ).calibration()


def test_a_band_across_the_square_leaves_its_area():
    match = history_match(exact(lambda a, b: {"y": a + b}, {"y": 1.0}, 0.1), seed=1)
    assert match.cutoff == pytest.approx(3)
    assert match.ruled_out == pytest.approx(0.7**2, abs=0.003)
    assert f"{match.ruled_out:.1%}" in match.sentence


def test_maps_look_through_the_hidden_parameters():
    parameters = dict.fromkeys("abc", calib.Uniform(0, 1))
    calibration = exact(lambda a, b, c: {"y": 2 * a + 0 * b + c}, {"y": 1.0}, 0.05, parameters)
    match = history_match(calibration, seed=1)
    nearest = np.arange(BINS) / BINS
    least, depth = match.maps["a", "b"].least, match.maps["a", "b"].depth
    assert least.mean(axis=1) == pytest.approx(np.maximum(2 * nearest - 1, 0) / 0.05, abs=0.5)
    assert depth[2:6].mean() == pytest.approx(0.3, abs=0.01)
    assert not depth[10:].any()
    assert match.ranges["a"] == pytest.approx((0, 0.575), abs=0.01)


def test_the_truth_is_as_safe_among_many_observables_as_with_one():
    pulls = np.abs(np.random.default_rng(0).normal(size=(50_000, 66))).max(axis=1)
    assert np.mean(pulls > default_cutoff(66)) == pytest.approx(0.0027, rel=0.25)


def test_emulator_and_discrepancy_widen_the_errors(noisy_plane):
    point = {"a": np.array([0.6]), "b": np.array([0.5])}
    prediction = noisy_plane[0].terms[0].surrogate.predict(point)
    expected = (prediction["sum"] - 1) / np.hypot(0.01, prediction.sd[:, 0])
    assert implausibility(noisy_plane[0], point)["sum"] == pytest.approx(expected)

    parameters = dict.fromkeys(("a", "b", "size"), calib.Uniform(0, 1))
    discrepancy = calib.Discrepancy(size="size", scale="absolute")
    calibration = exact(lambda a, b: {"y": a + b}, {"y": 1.0}, 0.03, parameters, discrepancy=discrepancy)
    assert implausibility(calibration, point | {"size": np.array([0.04])})["y"] == pytest.approx([2])


def test_a_region_too_small_to_hit_is_told_from_none(plane):
    calibration = exact(plane, {"sum": 1.0, "difference": 0.2}, 1e-6)
    posterior = calib.sample(
        calibration.parameters, calibration.likelihood, calib.SamplerSettings(ess=100), seed=1
    )
    tiny = history_match(calibration, posterior, seed=1)
    assert tiny.ranges["a"] == pytest.approx((0.6, 0.6), abs=1e-5)
    assert "nearly all" in tiny.sentence
    assert "cannot match" in history_match(exact(plane, {"sum": 3.0}, 0.1), seed=1).sentence


@pytest.mark.parametrize(
    ("prior", "left"),
    [(calib.LogUniform(0.01, 100), np.log(1.3 / 0.7) / np.log(1e4)), (calib.Normal(1, 1), 0.6 / 6.18)],
)
def test_one_parameter_with_a_logarithmic_or_unbounded_prior(prior, left, tmp_path):
    match = history_match(exact(lambda a: {"y": a}, {"y": 1.0}, 0.1, {"a": prior}), seed=1)
    assert 1 - match.ruled_out == pytest.approx(left, rel=0.01)
    (plot,) = [block for block in history_blocks(match) if isinstance(block, Plot)]
    save_plot(plot, tmp_path / "map.png")
    assert (tmp_path / "map.png").stat().st_size > 5000
