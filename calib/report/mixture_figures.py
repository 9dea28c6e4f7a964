"""Figures of a mixture study: predictive distributions, changes of the result, and closure."""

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
from scipy import special

from calib.core.arrays import Array
from calib.core.marginals import joint_density
from calib.inference.mixture.comparison import Change
from calib.inference.mixture.constraints import leaves
from calib.inference.mixture.result import LEVELS
from calib.inference.mixture.scalar import ScalarMixture
from calib.inference.mixture.student import StudentT
from calib.report.blocks import Plot
from calib.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SERIES, axis_label, panels, plain
from calib.validation.mixture import MixtureFindings
from calib.validation.mixture_closure import MixtureClosure, coverage
from calib.validation.mixture_sensitivity import MOST_SHIFT, MOST_WIDENING, severity

LEVEL_COLOURS = dict(zip(LEVELS, (GREEN, PURPLE, BLUE, RED), strict=True))
_MOST_QUANTITIES, _MOST_CHANGES = 4, 20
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
    reported = np.array([leaf.mean for each in mixture.constraints for leaf in leaves(each)]).reshape(
        -1, len(reach)
    )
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


def changes_plot(name: str, caption: str, changes: Sequence[Change], found: MixtureFindings) -> Plot:
    largest = sorted(changes, key=lambda each: -severity(each).max())[:_MOST_CHANGES]
    shown = [each for each in changes if each in largest]
    caption += " The grey bands hold the changes that count as small."
    if len(shown) < len(changes):
        caption += f" These are the largest {len(shown)} of {len(changes)}."
    return Plot(name, caption, partial(_draw_changes, shown, found), (8.0, 1.1 + 0.24 * len(shown)))


def _draw_changes(changes: Sequence[Change], found: MixtureFindings, figure: Figure) -> None:
    names, rows = found.result.mixture.names, np.arange(len(changes))
    sides = (
        ([each.shift for each in changes], MOST_SHIFT, "shift of the mean (standard deviations)"),
        (
            [100 * each.widening for each in changes],
            100 * MOST_WIDENING,
            "change of the standard deviation (%)",
        ),
    )
    for axes, (values, limit, label) in zip(panels(figure, 2, 2), sides, strict=True):
        axes.axvspan(-limit, limit, color=GREY, alpha=0.15, linewidth=0)
        axes.axvline(0, color=GREY, linewidth=0.8)
        for index, (name, column) in enumerate(zip(names, np.transpose(values), strict=True)):
            style: dict[str, Any] = {"marker": "osD^v"[index % 5], "color": SERIES[index % len(SERIES)]}
            shown = axis_label(name, found.quantity(name)).partition(" (")[0]
            axes.plot(
                column, rows + 0.4 * (index + 0.5) / len(names) - 0.2, ls="", ms=4.5, label=shown, **style
            )
        axes.set(xlabel=label, ylim=(len(changes) - 0.5, -0.5), yticks=[])
    figure.axes[0].set_yticks(rows, [plain(each.name) for each in changes])
    figure.axes[1].legend(loc="upper left", bbox_to_anchor=(1, 1))


def closure_plot(closure: MixtureClosure) -> Plot:
    caption = (
        "Left: the rank of the truth in each mock study, for the conjugate update. Then how often a central "
        "interval holds the truth, less its level. The grey bands are the 95% binomial scatter."
    )
    if closure.ranks_with_errors:
        caption += (
            " With the reported errors, curves above the band mean intervals that are wider than needed."
        )
    return Plot("closure", caption, partial(_draw_closure, closure), (9.5, 3.6))


def _draw_closure(closure: MixtureClosure, figure: Figure) -> None:
    sets = {"Exact points": closure.ranks, "With the reported errors": closure.ranks_with_errors}
    sets = {title: ranks for title, ranks in sets.items() if ranks}
    histogram, *others = panels(figure, 1 + len(sets), 3)
    bins, levels, z = 10, np.linspace(0, 1, 51), special.ndtri(0.975)
    for index, (name, ranks) in enumerate(closure.ranks.items()):
        counts, edges = np.histogram(ranks, bins, (0, 1))
        histogram.stairs(counts, edges, baseline=None, color=SERIES[index % len(SERIES)], label=plain(name))
    expected = len(ranks) / bins
    scatter = z * np.sqrt(expected * (1 - 1 / bins))
    histogram.axhspan(expected - scatter, expected + scatter, color=GREY, alpha=0.25, linewidth=0)
    histogram.set(xlabel="rank of the truth", ylabel="mock studies", ylim=(0, None))
    for axes, (title, by_name) in zip(others, sets.items(), strict=True):
        for index, ranks in enumerate(by_name.values()):
            excess = [coverage(ranks, level) - level for level in levels]
            axes.plot(levels, excess, color=SERIES[index % len(SERIES)], linewidth=1)
        band = z * np.sqrt(levels * (1 - levels) / len(ranks))
        axes.fill_between(levels, -band, band, color=GREY, alpha=0.25, linewidth=0)
        axes.set(title=title, xlabel="level of the interval", ylabel="coverage − level")
    figure.legend(loc="outside upper center", ncols=6)
