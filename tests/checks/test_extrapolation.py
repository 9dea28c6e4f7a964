"""Designs that do not fill their box."""

import numpy as np
import pytest
from scipy.stats import qmc

import calib
from calib.checks.emulator.extrapolation import judge_extrapolation
from calib.study.sources import _Unfitted

SLANTS = {
    "sheared": (lambda s, t, a, c: (s, t, a, c - a), (0.5, 0.5, 0.2, -0.6), (0.5, 0.5, 0.2, -0.1)),
    "ordered": (
        lambda s, t, a, c: (s, t, np.minimum(a, c), np.maximum(a, c)),
        (0.5, 0.5, 0.7, 0.35),
        (0.5, 0.5, 0.5, 0.55),
    ),
    "turned": (lambda s, t, a, c: (s, t, a + c, a - c), (0.5, 0.5, 1.8, 0.8), (0.5, 0.5, 1.4, 0.4)),
    "of three": (lambda s, t, a, c: (s, t, a, 0.5 * c + a + t), (0.5, 0.2, 0.2, 1.3), (0.5, 0.2, 0.2, 0.7)),
}


def verdict(inputs, point):
    names = tuple("stab"[index] if index < 4 else f"x{index}" for index in range(inputs.shape[1]))
    runs = calib.RunTable(names, ("y",), inputs, inputs[:, :1])
    return judge_extrapolation(
        _Unfitted(runs), {name: np.array([x]) for name, x in zip(names, point, strict=True)}
    )


@pytest.mark.parametrize(("slant", "outside", "inside"), SLANTS.values(), ids=SLANTS)
def test_an_empty_corner_of_a_slanted_design_is_outside_it(slant, outside, inside):
    inputs = np.column_stack(slant(*qmc.LatinHypercube(4, rng=1).random(45).T))
    assert verdict(inputs, inside).status == "pass"
    found = verdict(inputs, outside)
    assert (found.status, "slanted" in found.message) == ("fail", True)


@pytest.mark.parametrize(("runs", "parameters"), [(10, 2), (25, 17), (45, 4), (400, 17)])
def test_a_design_that_fills_its_box_is_seldom_taken_for_slanted(runs, parameters):
    designs = np.random.default_rng(0).random((20, runs, parameters))
    corner = np.r_[0.97, 0.03, np.full(parameters - 2, 0.5)]
    assert sum("slanted" in verdict(inputs, corner).message for inputs in designs) == 0
