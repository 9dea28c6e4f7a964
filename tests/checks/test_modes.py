import json
import re

import numpy as np
import pytest

import calib
from calib import Calibration, Fit, Posterior
from calib.checks.modes import check_modes
from calib.core.marginals import summarise, valleys
from calib.core.posterior import Diagnostics


def found_in(draws, ess=None):
    names = tuple(f"x{index}" for index in range(draws.shape[1]))
    diagnostics = Diagnostics("exact", True, "", dict.fromkeys(names, ess or len(draws)), {})
    parameters = calib.Parameters(dict.fromkeys(names, calib.Normal(0, 1)))
    return check_modes(Fit(Calibration(parameters), Posterior(names, draws[None], diagnostics)))


def test_the_two_roots_of_a_square_are_never_one_interval(tmp_path):
    study = calib.Study(
        parameters={"a": calib.Normal(1, 5)},
        log_likelihood=lambda a: -0.5 * (a**2 - 25) ** 2,
    )
    result = study.run(jobs=1)
    upper = 1 / (1 + np.exp(-0.4))  # The prior's odds between +5 and -5.
    assert result.verdicts.status["modes"] == "warn"
    assert result.parameters.filter(regex="_low|_high").isna().all(axis=None)
    assert "2 separate modes" in repr(result)
    assert re.search(r"a  −(5.00|4.99)\d? .* \((39|40)", repr(result))

    result.save(tmp_path)
    modes = json.loads((tmp_path / "summary.json").read_text())["modes"]
    assert [mode["weight"] for mode in modes] == pytest.approx([upper, 1 - upper], abs=0.01)
    assert modes[1]["parameters"]["a"]["central68"] == pytest.approx([-5.1, -4.9], abs=0.02)
    assert result.marginals["a"].summary()["central68"] is None
    for name, tables in ("report.html", 2), ("parameters.tex", 1):
        assert (tmp_path / name).read_text().count("(mode with ") == 2 * tables
    stored = np.loadtxt(tmp_path / "getdist" / "chains_1.txt")
    exact = (
        0.5 * (stored[:, 2] ** 2 - 25) ** 2 + (stored[:, 2] - 1) ** 2 / 50 + np.log(5 * np.sqrt(2 * np.pi))
    )
    np.testing.assert_allclose(stored[:, 1], exact)


@pytest.mark.parametrize("weight", [0.5, 0.21, 0.03])
def test_modes_that_overlap_in_every_parameter_are_named(weight):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(20_000, 4)) * [1, 20, 20, 20]
    draws[: int(weight * len(draws)), 0] += 10
    draws = draws @ np.linalg.qr(rng.normal(size=(4, 4))).Q
    assert not any(summarise(column, ess=len(column)).modes for column in draws.T)
    assert [mode.weight for mode in found_in(draws).modes] == pytest.approx([1 - weight, weight], abs=0.002)


def test_each_mode_of_a_grid_counts():
    rng = np.random.default_rng(0)
    found = found_in(rng.integers(3, size=(9000, 2)) + 0.05 * rng.normal(size=(9000, 2)))
    assert [mode.weight for mode in found.modes] == pytest.approx([1 / 9] * 9, abs=0.015)
    assert "in 5 more" in found.check.message


SINGLE = {
    "flat": lambda rng: rng.random((2000, 3)),
    "heavy tails": lambda rng: rng.standard_cauchy((2000, 3)),
    "six decades": lambda rng: 10 ** (6 * rng.random((2000, 3))),
    "ring": lambda rng: np.sin(2 * np.pi * rng.random((2000, 1)) + [0, np.pi / 2]),
    "shoulder": lambda rng: rng.normal(size=(2000, 1)) + 3 * rng.integers(2, size=(2000, 1)),
    "counts": lambda rng: 1.0 * rng.poisson(3, (2000, 1)),
}


@pytest.mark.parametrize("draw", SINGLE.values(), ids=SINGLE)
def test_one_mode_is_left_whole_even_where_draws_repeat(draw):
    found = found_in(np.repeat(draw(np.random.default_rng(1)), 10, axis=0), ess=2000)
    assert (found.check.status, found.headline(), found.summary()) == ("pass", "", None)


def test_the_copies_of_one_heavy_draw_are_no_mode():
    rng = np.random.default_rng(0)
    bulk = rng.standard_normal(20_000)
    assert valleys(np.sort(np.r_[bulk, rng.normal(5, 0.05, 200)]), 10_000)
    assert not valleys(np.sort(np.r_[bulk, rng.normal(5, 0.05, 110), np.full(90, 5.0)]), 10_000)
