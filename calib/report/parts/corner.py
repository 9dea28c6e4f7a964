"""The corner plot, of one posterior with its prior or of several laid over each other."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from calib.checks.learning import Update
from calib.core.arrays import Array, positions
from calib.core.errors import InputError, listing
from calib.core.marginals import Interval, density
from calib.core.posterior import Posterior, Quantity
from calib.report.blocks import Plot
from calib.report.contours import draw_outside, outside_style, scaled_density
from calib.report.options import CornerOptions
from calib.report.settings import Published
from calib.report.style import (
    GREY,
    INK,
    axis_label,
    is_logarithmic,
    legend_entries,
    percentages,
    plain,
    typeset,
)

MOST_PARAMETERS = 8
_PANEL, _POSTERIOR, _OUTSIDE = "corner ", "posterior ", "outside"
"""Prefixes of the ids by which a later call finds the panels, and the posteriors that are in them."""
_TRUTH: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": ":"}
_NOTE: dict[str, Any] = {"ha": "right", "va": "top", "size": "small", "style": "italic"}
Grid = dict[tuple[str, str], Axes]
Outside = Mapping[str, Mapping[str, Array]]
"""By name, the samples of outside results."""


@dataclass(frozen=True)
class Backdrop:
    """What a corner plot shows beside the posteriors. All of it belongs to the first."""

    prior_draws: Mapping[str, Array] = field(default_factory=dict)
    learning: Mapping[str, Update] = field(default_factory=dict)
    outside: Outside = field(default_factory=dict)
    published: Sequence[Published] = ()


def by_narrowing(names: Sequence[str], learning: Mapping[str, Update]) -> list[str]:
    """The measured ones first, from the one that the data narrow most. The size of a model error comes last."""
    ranks = {name: (not found.learned, found.width) for name, found in learning.items()}
    return sorted(names, key=lambda name: (name.startswith("model_error"), ranks.get(name, (False, 0.0))))


def best_measured(names: Sequence[str], learning: Mapping[str, Update], count: int) -> list[str]:
    """In their own order."""
    return sorted(by_narrowing(names, learning)[:count], key=names.index)


def corner_plot(
    posteriors: Mapping[str, Posterior],
    backdrop: Backdrop | None = None,
    name: str = "corner",
    options: CornerOptions | None = None,
) -> Plot:
    chosen, beside = options or CornerOptions(), backdrop or Backdrop()
    every = corner_names(posteriors, chosen)
    names = every if chosen.parameters else best_measured(every, beside.learning, MOST_PARAMETERS)
    caption = f"Marginal densities on the diagonal; the contours hold {percentages(chosen.levels)} of the posterior."
    if any({*samples} & {*names} for samples in beside.outside.values()):
        caption += " Dashed lines in colour are the outside results."
    if any({*paper.values} & {*names} for paper in beside.published):
        caption += " Points with error bars are published values."
    if len(every) > len(names):
        caption += (
            f" These are the {len(names)} {'best measured' if beside.learning else 'first'} of {len(every)} quantities;"
            " `parameters` under [report.corner] chooses others."
        )

    def draw(figure: Figure) -> None:
        draw_corner(new_grid(figure, names), posteriors, beside, chosen)

    return Plot(name, caption, draw, corner_size(len(names)))


def corner_names(
    posteriors: Mapping[str, Posterior], options: CornerOptions, drawn: Sequence[str] = ()
) -> list[str]:
    """The names to show. `drawn` are the parameters of a plot that is drawn over."""
    every = list(dict.fromkeys(name for posterior in posteriors.values() for name in posterior.names))
    if not every:
        raise InputError("there is no posterior to draw")
    positions(options.names, [*every, *drawn], "parameter")
    if drawn and (not set(drawn) & set(every) or set(options.parameters or drawn) != set(drawn)):
        raise InputError(f"the figure shows {listing(drawn)}, and not {listing(options.parameters or every)}")
    return list(drawn or dict.fromkeys(options.parameters) or every)


def corner_size(count: int) -> tuple[float, float]:
    side = min(1.6 * count + 1.2, 6.2 + 0.5 * count) if count > 1 else 4.5
    return side, side


def new_grid(figure: Figure, names: Sequence[str]) -> Grid:
    # Fixed margins: automatic layout takes many seconds for a hundred panels.
    if isinstance(figure, Figure):
        figure.set_layout_engine("none")
    left, bottom = np.minimum(1.05 * figure.dpi / np.array(figure.bbox.size), 0.3)
    # A single panel leaves no empty corner for the legend.
    top = 0.98 if len(names) > 1 else 0.8
    grid = figure.add_gridspec(
        len(names), len(names), left=left, bottom=bottom, right=0.98, top=top, wspace=0.08, hspace=0.08
    )
    return {
        (x, y): figure.add_subplot(grid[row, column])
        for row, y in enumerate(names)
        for column, x in enumerate(names[: row + 1])
    }


def given_grid(axes: Any, names: Sequence[str]) -> Grid:
    """The lower triangle of a user's square of axes."""
    square = np.array(axes, dtype=object, ndmin=2)
    if square.shape != (len(names),) * 2:
        raise InputError(
            f"`axes` has the shape {square.shape}, but {listing(names)} need {len(names)} by {len(names)}"
        )
    for unused in square[np.triu_indices(len(names), 1)]:
        if unused is not None and not unused.has_data():
            unused.set_axis_off()
    return {
        (x, y): square[row, column]
        for row, y in enumerate(names)
        for column, x in enumerate(names[: row + 1])
    }


def drawn_grid(figure: Figure) -> Grid:
    """The panels of a corner plot that is in the figure already."""
    ids = {axes: axes.get_gid() or "" for axes in figure.axes}
    return {
        tuple(json.loads(id_[len(_PANEL) :])): axes for axes, id_ in ids.items() if id_.startswith(_PANEL)
    }


def draw_corner(
    grid: Grid, posteriors: Mapping[str, Posterior], backdrop: Backdrop, options: CornerOptions
) -> None:
    names = [x for x, y in grid if x == y]
    diagonal = [grid[name, name] for name in names]
    earlier = len(
        {id_ for axes in diagonal for line in axes.lines if _POSTERIOR in (id_ := line.get_gid() or "")}
    )
    filled = len(posteriors) == 1 and not earlier if options.filled is None else options.filled
    logs = [name for name in names if _is_logarithmic(name, grid[name, name], posteriors, options)]
    ranges = {
        name: _range(name, grid[name, name], posteriors, options, backdrop, name in logs) for name in names
    }
    for index, (label, posterior) in enumerate(posteriors.items()):
        line = options.line(index if options.colors else earlier + index)
        for (x, y), axes in grid.items():
            if x == y and x in posterior.names:
                curve = _marginal(
                    posterior[x], posterior.quantity(x), x in logs, posterior.diagnostics.ess.get(x, np.nan)
                )
                axes.plot(
                    *curve, linewidth=1.4, label=typeset(label), gid=f"{_POSTERIOR}{earlier + index}", **line
                )
                if filled:
                    axes.fill_between(*curve, color=line["color"], alpha=0.2, linewidth=0)
                if not index and x in backdrop.learning and not backdrop.learning[x].learned:
                    axes.text(
                        0.98, 0.98, "not measured", transform=axes.transAxes, color=line["color"], **_NOTE
                    )
            elif x in posterior.names and y in posterior.names:
                draw_contours(axes, x, y, posterior, line, options.levels, filled, logs)
    for index, (label, samples) in enumerate(backdrop.outside.items()):
        style = outside_style(options, earlier + len(posteriors), index)
        for (x, y), axes in grid.items():
            if x == y and x in samples:
                curve = _marginal(samples[x], Quantity(), x in logs)
                axes.plot(*curve, linewidth=1.3, label=plain(label), gid=_OUTSIDE, **style)
            elif x in samples and y in samples:
                draw_outside(axes, samples[x], samples[y], options.levels, style, (x in logs, y in logs))
    for index, paper in enumerate(backdrop.published):
        color = options.line(earlier + len(posteriors) + len(backdrop.outside) + index)["color"]
        _published(grid, paper, color, 0.08 + 0.3 * index / len(backdrop.published))
    for (x, y), axes in grid.items():
        if x in logs:
            axes.set_xscale("log")
        if x == y:
            prior = backdrop.prior_draws.get(x) if options.prior else None
            _finish_diagonal(axes, x, posteriors, prior, x in logs)
        else:
            axes.set(ylim=ranges[y], **({"yscale": "log"} if y in logs else {}))
        axes.set_xlim(ranges[x])
        _truths(axes, x, y, options)
        _name_axes(axes, (x, y), names, posteriors, options)
    diagonal[0].figure.align_labels(
        [axes for axes in grid.values() if axes.get_xlabel() or axes.get_ylabel()]
    )
    _legend(diagonal, options)


def _is_logarithmic(
    name: str, diagonal: Axes, posteriors: Mapping[str, Posterior], options: CornerOptions
) -> bool:
    if diagonal.get_gid():
        return diagonal.get_xscale() == "log"
    draws = np.concatenate([[], *(each[name] for each in posteriors.values() if name in each.names)])
    positive = draws.min(initial=1) > 0 and options.ranges.get(name, (1, 1))[0] > 0
    return bool(positive) and is_logarithmic(name, options.log, draws)


def _marginal(draws: Array, quantity: Quantity, log: bool, ess: float = np.nan) -> tuple[Array, Array]:
    """The density along the axis as it is drawn, at as many points as the eye needs."""
    if log:
        low = np.log(quantity.low) if quantity.low > 0 else -np.inf
        grid, heights = density(np.log(draws[draws > 0]), low, np.log(quantity.high), ess)
    else:
        grid, heights = density(draws, quantity.low, quantity.high, ess)
    # Every third point keeps both ends.
    step = 3 if (len(grid) - 1) % 3 == 0 else 1
    return (np.exp(grid) if log else grid)[::step], heights[::step]


def _published(grid: Grid, paper: Published, color: str, height: float) -> None:
    style: dict[str, Any] = {"color": color, "linewidth": 1.2, "zorder": 4}
    for (x, y), axes in grid.items():
        if (across := paper.values.get(x)) and (up := paper.values.get(y)):
            level, place = (height, axes.get_xaxis_transform()) if x == y else (up.value, axes.transData)
            axes.plot(across.interval, [level] * 2, transform=place, **style)
            axes.plot(across.value, level, "o", ms=3.5, transform=place, label=plain(paper.source), **style)
            if x != y:
                axes.plot([across.value] * 2, up.interval, **style)


def _truths(axes: Axes, x: str, y: str, options: CornerOptions) -> None:
    if x in options.truths:
        axes.axvline(options.truths[x], label=typeset(options.truth_label), **_TRUTH)
    if x != y and y in options.truths:
        axes.axhline(options.truths[y], **_TRUTH)
        if x in options.truths:
            axes.plot(options.truths[x], options.truths[y], "s", color=INK, ms=3.5)


def _name_axes(
    axes: Axes,
    pair: tuple[str, str],
    names: Sequence[str],
    posteriors: Mapping[str, Posterior],
    options: CornerOptions,
) -> None:
    (x, y), crowded = pair, len(names) > 6
    for axis, name, shown in ((axes.xaxis, x, y == names[-1]), (axes.yaxis, y, x == names[0] != y)):
        if shown and (name in options.labels or not axis.get_label_text()):
            label = _label(name, posteriors, options, 13 if crowded else 20)
            axis.set_label_text(label, fontsize="small" if crowded else "large")
        if axes.get_gid():
            continue
        axis.set_minor_locator(NullLocator())
        if not shown:
            axis.set_major_locator(NullLocator())
            continue
        count = 3 if crowded else 4
        axis.set_major_locator(
            LogLocator(numticks=count + 1) if axis.get_scale() == "log" else MaxNLocator(count, prune="both")
        )
        axis.set_tick_params(
            labelsize="small" if crowded else "medium", labelrotation=45 * (axis is axes.xaxis)
        )
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_useOffset(False)
    axes.spines[["top", "right", *["left"] * (x == y)]].set_visible(False)
    axes.set_gid(_PANEL + json.dumps([x, y]))


def _legend(diagonal: Sequence[Axes], options: CornerOptions) -> None:
    figure = diagonal[0].figure
    for legend in [legend for legend in figure.legends if legend.get_gid() == _PANEL]:
        legend.remove()
    if options.legend:
        entries, small = legend_entries(diagonal), len(diagonal) < 3
        figure.legend(
            entries.values(),
            entries,
            loc="upper right",
            fontsize="small" if small and (len(entries) > 2 or max(map(len, entries)) > 16) else "large",
            ncols=1 + (len(diagonal) == 1 and len(entries) > 4),
            frameon=False,
        ).set_gid(_PANEL)


def _label(name: str, posteriors: Mapping[str, Posterior], options: CornerOptions, wrap: int) -> str:
    if name in options.labels:
        return typeset(options.labels[name])
    described = [posterior.quantity(name) for posterior in posteriors.values() if name in posterior.names]
    if not described:
        return name
    # A table of samples has no labels, so the first that says more than the name is taken.
    return axis_label(name, max(described, key=lambda given: given.label != name or bool(given.unit)), wrap)


def _range(
    name: str,
    diagonal: Axes,
    posteriors: Mapping[str, Posterior],
    options: CornerOptions,
    backdrop: Backdrop,
    log: bool,
) -> Interval:
    if name in options.ranges:
        return options.ranges[name]

    def along(values: Any) -> Array:
        return np.log(np.maximum(values, 1e-300)) if log else np.asarray(values)

    ends = along(diagonal.get_xlim()).tolist() if diagonal.get_gid() else []
    if holders := [posterior for posterior in posteriors.values() if name in posterior.names]:
        marks = along([np.quantile(posterior[name], [0.002, 0.998]) for posterior in holders])
        low, high = float(np.min(marks)), float(np.max(marks))
        margin = 0.15 * (high - low) or 0.1 * abs(high) or 1.0
        bounds = along(
            [(each.low, each.high) for each in (posterior.quantity(name) for posterior in holders)]
        )
        ends += [max(low - margin, bounds.min()), min(high + margin, bounds.max())]
        others = [np.quantile(own[name], [0.01, 0.99]) for own in backdrop.outside.values() if name in own]
        others += [
            np.array(paper.values[name].interval) for paper in backdrop.published if name in paper.values
        ]
        # A vague result must not squeeze the posterior into a line.
        ends += along(others).clip(2 * low - high, 2 * high - low).ravel().tolist()
    if name in options.truths and not min(ends) < (truth := float(along(options.truths[name]))) < max(ends):
        ends.append(truth + 0.05 * (truth - float(np.mean(ends))))
    return (np.exp(min(ends)), np.exp(max(ends))) if log else (min(ends), max(ends))


def _finish_diagonal(
    axes: Axes, name: str, posteriors: Mapping[str, Posterior], prior: Array | None, log: bool
) -> None:
    heights = [
        np.max(line.get_ydata())
        for line in axes.lines
        if (line.get_gid() or "").startswith((_POSTERIOR, _OUTSIDE))
    ]
    # Another's spike must not flatten the first result.
    top = min(max(heights), 5 * heights[0]) if heights else 1.0
    holder = next((posterior for posterior in posteriors.values() if name in posterior.names), None)
    if holder and prior is not None and len(prior := prior[np.isfinite(prior) & ((prior > 0) | (not log))]):
        curve = _marginal(prior, holder.quantity(name), log)
        axes.plot(*curve, color=GREY, linestyle="--", label="prior")
        top = np.clip(curve[1].max(), top, 3 * top)
    axes.set_ylim(0, (1.2 if axes.texts else 1.06) * top)


def draw_contours(
    axes: Axes,
    x: str,
    y: str,
    posterior: Posterior,
    line: Mapping[str, Any],
    shares: Sequence[float],
    filled: bool,
    logs: Collection[str] = (),
) -> None:
    bounds = [(quantity.low, quantity.high) for quantity in map(posterior.quantity, (x, y))]
    if (joint := scaled_density(posterior[x], posterior[y], bounds, (x in logs, y in logs))) is None:
        return
    levels = joint.heights_holding(sorted(set(shares), reverse=True))
    surface, steps = (joint.x, joint.y, joint.heights), np.linspace(1, 0, len(levels))[::-1]
    if filled:
        fills = [to_rgba(line["color"], 0.22 + 0.33 * step) for step in steps]
        axes.contourf(*surface, [*levels, np.inf], colors=fills)
    else:
        axes.contour(
            *surface, levels, colors=line["color"], linestyles=line["linestyle"], linewidths=0.6 + 0.7 * steps
        )
