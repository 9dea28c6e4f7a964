from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

import calib
from calib import next_runs
from calib.core.arrays import as_matrix
from calib.emulation.design import Design
from calib.planning.next_runs import Allowed


def extended(runs, points, model):
    outputs = np.column_stack(list(model(**points).values()))
    inputs = np.vstack([runs.inputs, as_matrix(points, runs.parameters)])
    return calib.RunTable(runs.parameters, runs.observables, inputs, np.vstack([runs.outputs, outputs]))


def test_suggested_runs_cut_the_true_error_far_more_than_random_ones(sparse_waves, waves, square):
    emulator = sparse_waves[0].terms[0].surrogate
    near = {name: values[:200] for name, values in sparse_waves[1].points.items()}

    def error(points):
        refitted = calib.fit_emulator(extended(emulator.runs, points, waves), emulator.settings)
        return np.sqrt(
            np.mean((refitted.predict(near).mean - np.transpose(list(waves(**near).values()))) ** 2)
        )

    suggestion = next_runs(*sparse_waves, 5, seed=1)
    assert error(suggestion.points) < 0.3 * np.median([error(square(5, seed)) for seed in range(5)])
    assert suggestion.after.error_ratio < 0.5 * suggestion.now.error_ratio


def test_the_seed_decides_the_points_and_none_repeats(noisy_plane):
    first, again, other = (
        as_matrix(next_runs(*noisy_plane, 25, seed=seed).points, "ab") for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert len(np.unique(first, axis=0)) == 25


def test_points_carry_the_models_names_and_the_fixed_values(fitted, waves):
    parameters = {"x": calib.Uniform(0, 1), "b": calib.Fixed(0.3), "size": calib.Uniform(0, 0.01)}
    calibration, posterior = fitted(
        waves,
        (0.7, 0.3),
        0.01,
        parameters=parameters,
        renames={"a": "x"},
        discrepancy=calib.Discrepancy(size="size", scale="absolute"),
    )
    points = next_runs(calibration, posterior, 3, seed=1).points
    assert list(points) == ["a", "b"]
    assert points["b"].tolist() == [0.3] * 3
    assert abs(points["a"][0] - 0.7) < 0.1


def test_points_stay_within_the_runs_unless_more_is_allowed(fitted, waves):
    calibration, posterior = fitted(waves, (1.0, 0.0), 0.01, runs=12)
    box = calibration.terms[0].surrogate.box
    inside = next_runs(calibration, posterior, 10, seed=1)
    assert all(
        low <= inside.points[n].min() and inside.points[n].max() <= high for n, (low, high) in box.items()
    )
    assert "--campaign" in inside.warnings[0]
    wider = next_runs(calibration, posterior, 10, seed=1, allowed=Allowed(dict.fromkeys("ab", (-5, 5))))
    assert box["a"][1] < wider.points["a"].max() <= 1
    assert 0 <= wider.points["b"].min() < box["b"][0]
    assert not wider.warnings


def test_a_large_batch_leaves_the_prior_within_the_designs_reach(fitted, plane):
    # So broad a posterior fills the design's gaps, by which its margin is judged.
    calibration, posterior = fitted(plane, (0.5, 0.5), 0.2, runs=8, noise=0.001)
    runs = calibration.terms[0].surrogate.runs
    points = next_runs(calibration, posterior, 120, seed=1).points
    assert all(
        low <= 0 and high >= 1 for low, high in Design.of(extended(runs, points, plane)).reach.values()
    )


def test_listed_values_are_kept_until_they_run_out(sparse_waves):
    levels = {"a": [0.1, 0.7], "b": [0.3, 0.9]}
    suggestion = next_runs(*sparse_waves, 6, seed=1, allowed=Allowed(levels=levels))
    assert as_matrix(suggestion.points, "ab")[0].tolist() == [0.7, 0.3]
    assert len(suggestion) == 4
    assert "Only 4 new points" in suggestion.warnings[0]


def test_no_point_goes_near_a_failed_run(sparse_waves):
    runs = sparse_waves[0].terms[0].surrogate.runs.inputs
    suggestion = next_runs(*sparse_waves, 8, seed=1, allowed=Allowed(failed={"a": [0.7], "b": [0.3]}))
    for point in as_matrix(suggestion.points, "ab"):
        assert np.linalg.norm(point - [0.7, 0.3]) > 0.9 * np.linalg.norm(runs - point, axis=1).min()
    assert "failed runs" in suggestion.warnings[-1]


def test_a_failed_row_of_the_table_is_avoided_too(fitted, waves):
    def fail(inputs, outputs):
        inputs[0], outputs[0] = (0.7, 0.3), np.nan

    calibration, posterior = fitted(waves, (0.7, 0.3), 0.01, edit=fail)
    points = as_matrix(next_runs(calibration, posterior, 5, seed=1).points, "ab")
    assert np.linalg.norm(points - [0.7, 0.3], axis=1).min() > 0.03


def test_a_scikit_learn_kernel_gets_suggestions_through_a_quick_emulator(fitted, waves):
    settings = calib.EmulatorSettings(kernel=RBF([0.3, 0.3]), basis="components", transform="none", folds=3)
    points = next_runs(*fitted(waves, (0.7, 0.3), 0.01, settings=settings), 3, seed=1).points
    assert np.linalg.norm(as_matrix(points, "ab")[0] - [0.7, 0.3]) < 0.15


def test_one_of_several_experiments_must_be_named(sparse_waves):
    calibration, posterior = sparse_waves
    both = replace(
        calibration, terms=tuple(replace(calibration.terms[0], name=name) for name in ("low", "high"))
    )
    assert len(next_runs(both, posterior, 2, seed=1, experiment="high")) == 2
    for name, message in (("", "--experiment.*low, high"), ("hihg", "Did you mean 'high'")):
        with pytest.raises(calib.InputError, match=message):
            next_runs(both, posterior, 2, seed=1, experiment=name)
