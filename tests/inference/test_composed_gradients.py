"""Gradients through a model's `inputs` and `transform`."""

import numpy as np
import pytest
from checks.cases import CHEAP, design, runs_at, simulate

import calib
from calib.core.arrays import as_points

NAMES = ("p", "q", "size")
POINTS = np.random.default_rng(0).uniform([0.5, 0.3, 0.9], [0.8, 0.7, 1.1], (6, 3))


@pytest.fixture(scope="module")
def emulator():
    return calib.fit_emulator(runs_at(design(30, 1)), CHEAP)


def inputs(p, b):
    return {"a": p**2 + 0.1 * b}


def straight(outputs, size):
    return {"u": outputs["y0"] - 2 * outputs["y3"] + size, "v": outputs["y1"] + outputs["y5"], "unused": size}


def curved(outputs, size):
    return {"u": size * outputs["y0"] / outputs["y3"], "v": np.log(outputs["y5"] + 1)}


def likelihood_of(emulator, transform, experiments=1, **options):
    values = dict(zip(emulator.observables, simulate(np.array([0.45, 0.55])), strict=True))
    values = (
        {name: value for name, value in transform(values, 1.0).items() if name != "unused"}
        if transform
        else values
    )
    shared = {"correlations": {"norm": calib.Correlation(within="study")}} if experiments > 1 else {}
    errors = {"stat": [0.02] * len(values), "norm": [0.01] * len(values)}
    data = calib.Data.from_errors(list(values), list(values.values()), errors, **shared)
    options = {
        "parameters": {"b": "q"},
        "inputs": inputs,
        "transform": transform,
        "extrapolate": True,
    } | options
    priors = {"p": calib.Uniform(0.3, 0.9), "q": calib.Uniform(0.1, 0.9)}
    return (
        calib.Study(
            parameters=priors | ({"size": calib.Uniform(0.8, 1.2)} if transform else {}),
            experiments=[
                calib.Experiment(emulator, data, name=f"e{index}", **options) for index in range(experiments)
            ],
        )
        .calibration()
        .likelihood.terms[0]
    )


@pytest.mark.parametrize(
    ("transform", "options", "tolerance"),
    [
        (None, {}, 1e-3),
        (straight, {}, 1e-3),
        (straight, {"dof": 4}, 1e-3),
        (straight, {"experiments": 2}, 1e-3),
        (curved, {}, 0.05),
    ],
)
def test_the_gradient_is_that_of_the_density(emulator, transform, options, tolerance):
    likelihood = likelihood_of(emulator, transform, **options)
    values, gradient = likelihood.with_gradient(as_points(POINTS, NAMES))
    assert values == pytest.approx(likelihood.log_likelihood(as_points(POINTS, NAMES)))
    count = 2 + bool(transform)
    up, down = (
        np.array(
            [likelihood.log_likelihood(as_points(POINTS + step, NAMES)) for step in size * np.eye(3)[:count]]
        )
        for size in (1e-5, -1e-5)
    )
    expected, found = (up - down) / 2e-5, np.array([gradient[name] for name in NAMES[:count]])
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


def test_a_solver_is_not_called_for_gradients(emulator):
    assert not likelihood_of(emulator, None, inputs=calib.Pointwise(inputs)).differentiable
