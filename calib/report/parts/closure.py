"""The report section on closure: ranks, coverage and bias in fits to mock data."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from calib.checks.robustness.closure import Closure
from calib.checks.robustness.ranks import LEVELS, Recoveries
from calib.core.arrays import Array
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.parts.changes import short
from calib.report.style import BLUE, GREY, INK, SERIES

_COLUMNS = 6
_OF_RUNS = (
    "Each fit takes one simulator run that its emulator never saw, adds the measurement's errors, and counts the "
    "run's own noise in the covariance. Runs are not draws from the study's prior, so these fits use the spread of "
    "the runs as their prior: only then must a sound method reach the nominal coverage."
)
_OF_PRIOR = (
    "Each fit draws a truth from the study's prior, simulates data from the likelihood, and runs the study's "
    "sampler (simulation-based calibration). This tests the inference, and takes the model on trust."
)


def closure_blocks(closure: Closure, method: str = "") -> list[Block]:
    blocks: list[Block] = [Text(closure.check.message)]
    for test in closure.tests:
        blocks += _blocks(test, method or (_OF_PRIOR if test is closure.from_prior else _OF_RUNS))
    return blocks


def _binomial_band(count: int, chances: Array | float) -> Array:
    """The least and the most successes that the central 95% allow, for each chance."""
    below = special.bdtr(np.arange(count + 1), count, np.asarray(chances)[..., None])
    return np.array([np.sum(below < tail, axis=-1) for tail in (0.025, 0.975)])


def _blocks(test: Recoveries, method: str) -> Iterator[Block]:
    yield Text(
        f"Mock data from {test.source}: {len(test)} fits converged and {test.unconverged} did not. {method}"
    )
    if not len(test):
        return
    caption = (
        f"Closure with {test.source}. Above, the rank of the truth: flat is right, a U means intervals that are too "
        "narrow, and a slope a bias. Below, coverage, and the mean error of each parameter. Grey bands hold 95% of "
        "the scatter that a sound method shows."
    )
    rows, count = math.ceil(len(test.parameters) / _COLUMNS), len(test.parameters)
    yield Plot(
        f"closure {test.source}", caption, partial(_draw, test), (9.5, 1.5 * rows + max(2.8, 0.2 * count))
    )
    biases = [f"{bias:+z.2f} ± {error:.2f}" for bias, error in zip(test.bias, test.bias_error, strict=True)]
    held = [[f"{share:.0%}" for share in test.coverage(level)] for level in LEVELS]
    bands = ["{:.0%} to {:.0%}".format(*_binomial_band(len(test), level) / len(test)) for level in LEVELS]
    yield Table(
        ("", *(f"inside {level:.0%}" for level in LEVELS), "bias (standard deviations)"),
        [*zip(test.quantities, *held, [*biases, ""], strict=False), ("binomial 95% band", *bands, "")],
        "Intervals are central."
        + " The joint region holds the points of highest likelihood." * (test.joint is not None),
    )


def _draw(test: Recoveries, figure: Figure) -> None:
    count = len(test.parameters)
    rows = math.ceil(count / _COLUMNS)
    grid = figure.add_gridspec(2, 1, height_ratios=(rows, max(2.0, 0.15 * count)))
    above, below = grid[0].subgridspec(rows, min(max(count, 3), _COLUMNS)), grid[1].subgridspec(1, 2)
    bins = 10 if len(test) >= 80 else 5
    counts = np.array([np.histogram(ranks, bins, (0, 1))[0] for ranks in test.ranks.T])
    band = _binomial_band(len(test), 1 / bins)
    for index, name in enumerate(test.parameters):
        axes = figure.add_subplot(above[divmod(index, _COLUMNS)])
        axes.axhspan(*band, color=GREY, alpha=0.25, linewidth=0)
        axes.stairs(counts[index], np.linspace(0, 1, bins + 1), color=_colour(index, count), linewidth=1.4)
        axes.set(
            xticks=[0, 0.5, 1], ylim=(0, 1.1 * max(counts.max(), band[1])), xlabel=f"rank of {short(name)}"
        )
        axes.xaxis.label.set_fontsize(8)
        axes.set_ylabel("" if index % _COLUMNS else "fits")
    _draw_coverage(figure.add_subplot(below[0]), test)
    axes = figure.add_subplot(below[1])
    axes.barh(range(count), 3.92 * test.bias_error, 1.0, -1.96 * test.bias_error, color=GREY, alpha=0.25)
    axes.axvline(0, color=GREY, lw=0.8)
    axes.scatter(test.bias, range(count), c=[_colour(index, count) for index in range(count)], zorder=3)
    reach = max(1.0, 1.1 * np.abs(test.bias).max())
    axes.set(xlabel="bias (standard deviations)", xlim=(-reach, reach), ylim=(count - 0.5, -0.5))
    axes.set_yticks(range(count), [short(name) for name in test.parameters])


def _colour(index: int, count: int) -> str:
    return SERIES[index] if count <= _COLUMNS else BLUE


def _draw_coverage(axes: Axes, test: Recoveries) -> None:
    levels = np.linspace(0, 1, 101)
    low, high = _binomial_band(len(test), levels) / len(test)
    axes.fill_between(levels, low, high, color=GREY, alpha=0.25, linewidth=0)
    curves, count = np.transpose([test.coverage(level) for level in levels]), len(test.parameters)
    for index, curve in enumerate(curves[:count]):
        axes.plot(levels, curve, color=_colour(index, count), linewidth=1)
    for joint in curves[count:]:
        axes.plot(levels, joint, "--", color=INK, linewidth=1.2, label=test.quantities[-1])
        axes.legend(loc="upper left")
    axes.set(xlabel="level of the interval", ylabel="share that holds the truth", xlim=(0, 1), ylim=(0, 1))
