"""The prior and posterior predictive distributions of a mixture study."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpecBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from calib.checks.mixture.findings import MixtureFindings
from calib.core.arrays import Array
from calib.core.marginals import joint_density
from calib.core.scalar_mixture import ScalarMixture
from calib.core.student import StudentT
from calib.inference.mixture.constraints import leaves
from calib.inference.mixture.result import LEVELS
from calib.report.blocks import Plot
from calib.report.style import BLUE, GREEN, INK, ORANGE, PURPLE, RED, axis_label

LEVEL_COLOURS = dict(zip(LEVELS, (GREEN, PURPLE, BLUE, RED), strict=True))
_MOST_QUANTITIES = 4
_POINTS: dict[str, Any] = {"marker": "o", "markersize": 3, "linestyle": "", "color": ORANGE}


def draw_ellipses(axes: Axes, distribution: StudentT) -> None:
    for level, colour in LEVEL_COLOURS.items():
        axes.plot(
            *distribution.ellipse(level).T, color=colour, linewidth=1.2, label=f"this study, {level:.0%}"
        )


def predictive_plot(found: MixtureFindings) -> Plot:
    size = min(len(found.result.mixture.names), _MOST_QUANTITIES)
    caption = (
        "What the prior alone (left) and the posterior (right) predict for the next model, on the same axes. "
        "Dashed lines end the central intervals, and ellipses hold the stated probabilities."
    )
    if not found.result.posterior.exact and size > 1:
        caption += (
            " The ellipses on the right are the fitted t's; the thin contours are from the mixture's draws."
        )
    return Plot(
        "predictive", caption, partial(_draw_predictive, found, size), (9.5, 2.6 + 1.3 * min(size, 2))
    )


def _draw_predictive(found: MixtureFindings, size: int, figure: Figure) -> None:
    # Fixed margins: automatic layout would cost more than the drawing.
    figure.set_layout_engine(None)
    result, prior = found.result, found.result.mixture.prior.predictive
    names = result.mixture.names[:size]
    of_prior = [
        ScalarMixture(np.ones(1), prior.mean[[index]], np.sqrt(prior.scale[index, [index]]), prior.df)
        for index in range(size)
    ]
    sides = {
        "Prior predictive": (0.08, prior, of_prior, None),
        "Posterior predictive": (
            0.58,
            result.summary,
            [result.posterior.predictive(name) for name in names],
            None if result.posterior.exact else found.draws,
        ),
    }
    for title, (left, joint, marginals, draws) in sides.items():
        grid = figure.add_gridspec(
            size, size, left=left, right=left + 0.4, bottom=0.14, top=0.84, wspace=0.07, hspace=0.07
        )
        _draw_triangle(figure, grid, found, joint, marginals, draws)
        figure.text(left + 0.2, 0.87, title, ha="center", fontsize=11)
    handles = [Line2D([], [], color=colour, label=f"{level:.0%}") for level, colour in LEVEL_COLOURS.items()]
    handles += [Line2D([], [], label="reported values", **_POINTS)] if size > 1 else []
    figure.legend(handles=handles, loc="upper center", ncols=5, fontsize=9)


def _draw_triangle(
    figure: Figure,
    grid: GridSpecBase,
    found: MixtureFindings,
    joint: StudentT,
    marginals: Sequence[ScalarMixture],
    draws: Mapping[str, Array] | None,
) -> None:
    summary, mixture = found.result.summary, found.result.mixture
    reach = 1.35 * summary.radius(0.99) * np.sqrt(np.diag(summary.scale))
    ranges = np.column_stack([summary.mean - reach, summary.mean + reach])
    reported = np.array(
        [leaf.mean for constraint in mixture.constraints for leaf in leaves(constraint)]
    ).reshape(-1, len(reach))
    for column, row in combinations_with_replacement(range(len(marginals)), 2):
        axes, x, y = figure.add_subplot(grid[row, column]), mixture.names[column], mixture.names[row]
        if row == column:
            _draw_marginal(axes, marginals[row], np.linspace(ranges[row, 0], ranges[row, 1], 200))
        else:
            axes.plot(reported[:, column], reported[:, row], **_POINTS)
            draw_ellipses(axes, joint.marginal([column, row]))
            if draws and (smooth := joint_density(draws[x], draws[y], [(-np.inf, np.inf)] * 2, cells=120)):
                heights = smooth.heights_holding(LEVELS[2::-1])
                axes.contour(smooth.x, smooth.y, smooth.heights, heights, colors=INK, linewidths=0.5)
            axes.set_ylim(*ranges[row])
        axes.set_xlim(*ranges[column])
        for axis, name, shown in (
            (axes.xaxis, x, row == len(marginals) - 1),
            (axes.yaxis, y, column == 0 < row),
        ):
            axis.set_ticks([])
            if shown:
                axis.set_major_locator(MaxNLocator(4 if len(marginals) < 3 else 2, prune="both"))
                axis.set_label_text(axis_label(name, found.quantity(name)))


def _draw_marginal(axes: Axes, marginal: ScalarMixture, grid: Array) -> None:
    axes.plot(grid, marginal.density(grid), color=INK, linewidth=1.2)
    ends = marginal.quantile(0.5 + np.outer([-0.5, 0.5], LEVELS)).ravel()
    axes.vlines(ends, 0, marginal.density(ends), 2 * list(LEVEL_COLOURS.values()), "--", linewidth=1)
    axes.set_ylim(bottom=0)
    axes.spines["left"].set_visible(False)
