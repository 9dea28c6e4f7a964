from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import calib
from calib.core.arrays import as_matrix
from calib.emulation.lookahead import Lookahead
from calib.planning.forecast import VarianceForecast


def lookahead_of(emulator):
    return Lookahead.of(emulator, emulator.observables)


def least_squares_variance(design, targets):
    rows, at = (np.column_stack([np.ones(len(each)), each]) for each in (design, targets))
    return np.einsum("ti,ij,tj->t", at, np.linalg.inv(rows.T @ rows), at)


def test_a_noisy_plane_gains_from_runs_as_least_squares_does(noisy_plane, square):
    emulator, targets, added = noisy_plane[0].terms[0].surrogate, square(200, 1), square(45, 2)
    old, at = emulator.runs.inputs, as_matrix(targets, "ab")
    expected = least_squares_variance(np.vstack([old, as_matrix(added, "ab")]), at) / least_squares_variance(
        old, at
    )
    assert lookahead_of(emulator).left_by_runs(targets, added).mean() == pytest.approx(
        expected.mean(), rel=0.2
    )


def test_events_divide_the_variance_only_where_it_is_noise(noisy_plane, sparse_waves, square):
    noisy, smooth = (
        lookahead_of(each[0].terms[0].surrogate).left_by_events(square(200, 1), 2).mean()
        for each in (noisy_plane, sparse_waves)
    )
    assert noisy == pytest.approx(0.5, abs=0.08)
    assert smooth > 0.8


def test_each_choice_is_the_best_by_brute_force(sparse_waves, square):
    lookahead = lookahead_of(sparse_waves[0].terms[0].surrogate)
    lookahead = replace(
        lookahead, parts=tuple(replace(part, floor=0 * part.floor) for part in lookahead.parts)
    )
    targets, candidates = square(40, 1), square(15, 2)
    losses = np.random.default_rng(0).random((40, 2)) ** 4

    def loss(rows):
        added = {name: values[rows] for name, values in candidates.items()}
        return np.sum(losses * lookahead.left_by_runs(targets, added))

    best = []
    for _ in range(4):
        best.append(min(set(range(15)) - set(best), key=lambda row: loss([*best, row])))
    assert lookahead.choose(targets, losses, candidates, 4).tolist() == best


def test_an_error_that_is_all_unresolved_spreads_the_batch(sparse_waves, square):
    lookahead = lookahead_of(sparse_waves[0].terms[0].surrogate)
    lookahead = replace(
        lookahead, parts=tuple(replace(part, floor=part.floor + 1e3) for part in lookahead.parts)
    )
    candidates = square(200, 2)
    rows = lookahead.choose(square(200, 1), np.ones((200, 2)), candidates, 6)
    assert pdist(as_matrix(candidates, "ab")[rows]).min() > 0.15


def test_the_width_with_an_exact_model_is_the_closed_form(noisy_plane):
    calibration, posterior = noisy_plane
    forecast = VarianceForecast.of(
        calibration.terms[0], calibration.parameters, posterior, np.random.default_rng(0)
    )
    for name in "ab":
        assert forecast.exact.widths[name] < 0.8
        assert forecast.exact.widths[name] * posterior[name].std() == pytest.approx(
            0.01 / np.sqrt(2), rel=0.07
        )
    sd = calibration.terms[0].surrogate.predict({"a": [0.5], "b": [0.5]}).sd
    assert forecast.now.error_ratio == pytest.approx(np.sqrt(np.mean(sd**2)) / 0.01, rel=0.05)


def test_a_discrepancy_counts_with_the_errors_of_the_data(fitted, plane):
    ratios = []
    for error, discrepancy in ((0.05, None), (0.03, calib.Discrepancy(size=0.04, scale="absolute"))):
        calibration, posterior = fitted(plane, (0.5, 0.5), error, noise=0.05, discrepancy=discrepancy)
        forecast = VarianceForecast.of(
            calibration.terms[0], calibration.parameters, posterior, np.random.default_rng(0)
        )
        ratios.append(forecast.now.error_ratio)
    assert ratios[0] == pytest.approx(ratios[1], rel=0.03)
