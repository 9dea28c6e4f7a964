"""The corner plot, of one posterior with its prior or of several laid over each other."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from calib.core.arrays import Array, positions
from calib.core.errors import InputError, listing
from calib.core.marginals import Interval, density, joint_density
from calib.core.posterior import Posterior
from calib.report.blocks import Plot
from calib.report.contours import draw_outside, outside_style
from calib.report.options import CornerOptions
from calib.report.style import GREY, INK, axis_label, legend_entries, plain, typeset

_MOST_PARAMETERS = 20
_PANEL, _POSTERIOR, _OUTSIDE = "corner ", "posterior ", "outside"
"""Prefixes of the ids by which a later call finds the panels, and the posteriors that are in them."""
_TRUTH: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": ":"}
Grid = dict[tuple[str, str], Axes]
Outside = Mapping[str, Mapping[str, Array]]
"""By name, the samples of outside results."""


def corner_plot(
    posteriors: Mapping[str, Posterior],
    prior_draws: Mapping[str, Array] | None = None,
    name: str = "corner",
    options: CornerOptions | None = None,
    outside: Outside | None = None,
) -> Plot:
    chosen = options or CornerOptions()
    every = corner_names(posteriors, chosen)
    names = every if chosen.parameters else every[:_MOST_PARAMETERS]
    levels = " and ".join(f"{100 * level:g}%" for level in sorted(chosen.levels))
    caption = f"Marginal densities on the diagonal; the contours hold {levels} of the posterior."
    if any({*samples} & {*names} for samples in (outside or {}).values()):
        caption += " Dashed lines in colour are the outside results."
    if len(every) > len(names):
        caption += f" Only the first {len(names)} of {len(every)} parameters are shown."

    def draw(figure: Figure) -> None:
        draw_corner(new_grid(figure, names), posteriors, prior_draws or {}, chosen, outside)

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
    side = min(1.9 * count + 1.2, 7.5 + 0.45 * count) if count > 1 else 4.5
    return side, side


def new_grid(figure: Figure, names: Sequence[str]) -> Grid:
    # Fixed margins: automatic layout takes many seconds for a hundred panels.
    if isinstance(figure, Figure):
        figure.set_layout_engine("none")
    left, bottom = np.minimum(1.15 * figure.dpi / np.array(figure.bbox.size), 0.3)
    grid = figure.add_gridspec(
        len(names), len(names), left=left, bottom=bottom, right=0.98, top=0.98, wspace=0.08, hspace=0.08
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
    grid: Grid,
    posteriors: Mapping[str, Posterior],
    priors: Mapping[str, Array],
    options: CornerOptions,
    outside: Outside | None = None,
) -> None:
    names, figure = [x for x, y in grid if x == y], next(iter(grid.values())).figure
    diagonal, crowded = [grid[name, name] for name in names], len(names) > 6
    earlier = len(
        {id_ for axes in diagonal for line in axes.lines if _POSTERIOR in (id_ := line.get_gid() or "")}
    )
    filled = len(posteriors) == 1 and not earlier if options.filled is None else options.filled
    ranges = {name: _range(name, grid[name, name], posteriors, options, outside or {}) for name in names}
    for index, (label, posterior) in enumerate(posteriors.items()):
        line = options.line(index if options.colors else earlier + index)
        for (x, y), axes in grid.items():
            if x == y and x in posterior.names:
                curve = posterior.density(x)
                axes.plot(
                    *curve, linewidth=1.4, label=typeset(label), gid=f"{_POSTERIOR}{earlier + index}", **line
                )
                if filled:
                    axes.fill_between(*curve, color=line["color"], alpha=0.2, linewidth=0)
            elif x in posterior.names and y in posterior.names:
                _contours(axes, x, y, posterior, line, options.levels, filled)
    for index, (label, samples) in enumerate((outside or {}).items()):
        style = outside_style(options, earlier + len(posteriors), index)
        for (x, y), axes in grid.items():
            if x == y and x in samples:
                axes.plot(
                    *density(samples[x], -np.inf, np.inf),
                    linewidth=1.3,
                    label=plain(label),
                    gid=_OUTSIDE,
                    **style,
                )
            elif x in samples and y in samples:
                draw_outside(axes, samples[x], samples[y], options.levels, style)
    for (x, y), axes in grid.items():
        if x == y:
            _finish_diagonal(axes, x, posteriors, priors.get(x) if options.prior else None)
        else:
            axes.set_ylim(ranges[y])
        axes.set_xlim(ranges[x])
        if x in options.truths:
            axes.axvline(options.truths[x], label="truth", **_TRUTH)
        if x != y and y in options.truths:
            axes.axhline(options.truths[y], **_TRUTH)
            if x in options.truths:
                axes.plot(options.truths[x], options.truths[y], "s", color=INK, ms=3.5)
        for axis, name, shown in ((axes.xaxis, x, y == names[-1]), (axes.yaxis, y, x == names[0] != y)):
            if shown and (name in options.labels or not axis.get_label_text()):
                label = _label(name, posteriors, options, 13 if crowded else 24)
                axis.set_label_text(label, fontsize="small" if crowded else "large")
            if not axes.get_gid():
                axis.set_ticks([])
                if shown:
                    axis.set_major_locator(MaxNLocator(3 if crowded else 4, prune="both"))
                    axis.set_tick_params(labelsize="small" if crowded else "medium")
                    if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
                        formatter.set_useOffset(False)
        axes.tick_params("x", labelrotation=45)
        axes.spines[["top", "right", *["left"] * (x == y)]].set_visible(False)
        axes.set_gid(_PANEL + json.dumps([x, y]))
    figure.align_labels(list(grid.values()))
    for legend in [legend for legend in figure.legends if legend.get_gid() == _PANEL]:
        legend.remove()
    if options.legend:
        entries = legend_entries(diagonal)
        figure.legend(entries.values(), entries, loc="upper right", fontsize="large", frameon=False).set_gid(
            _PANEL
        )


def _label(name: str, posteriors: Mapping[str, Posterior], options: CornerOptions, wrap: int) -> str:
    if name in options.labels:
        return typeset(options.labels[name])
    described = [posterior.quantity(name) for posterior in posteriors.values() if name in posterior.names]
    if not described:
        return name
    # A table of samples has no labels, so the first that says more than the name is taken.
    return axis_label(name, max(described, key=lambda given: given.label != name or bool(given.unit)), wrap)


def _range(
    name: str, diagonal: Axes, posteriors: Mapping[str, Posterior], options: CornerOptions, outside: Outside
) -> Interval:
    if name in options.ranges:
        return options.ranges[name]
    ends = list(diagonal.get_xlim()) if diagonal.get_gid() else []
    if holders := [posterior for posterior in posteriors.values() if name in posterior.names]:
        marks = [np.quantile(posterior[name], [0.002, 0.998]) for posterior in holders]
        low, high = float(np.min(marks)), float(np.max(marks))
        margin = 0.15 * (high - low) or 0.1 * abs(high) or 1.0
        bounds = [posterior.quantity(name) for posterior in holders]
        ends += [
            max(low - margin, min(bound.low for bound in bounds)),
            min(high + margin, max(bound.high for bound in bounds)),
        ]
        for samples in (own[name] for own in outside.values() if name in own):
            # A vague result must not squeeze the posterior into a line.
            ends += np.quantile(samples, [0.01, 0.99]).clip(2 * low - high, 2 * high - low).tolist()
    if name in options.truths and not min(ends) < (truth := options.truths[name]) < max(ends):
        ends.append(truth + 0.05 * (truth - float(np.mean(ends))))
    return min(ends), max(ends)


def _finish_diagonal(axes: Axes, name: str, posteriors: Mapping[str, Posterior], prior: Array | None) -> None:
    heights = [
        np.max(line.get_ydata())
        for line in axes.lines
        if (line.get_gid() or "").startswith((_POSTERIOR, _OUTSIDE))
    ]
    top = max(heights, default=1.0)
    holder = next((posterior for posterior in posteriors.values() if name in posterior.names), None)
    if holder and prior is not None and len(prior := prior[np.isfinite(prior)]):
        quantity = holder.quantity(name)
        curve = density(prior, quantity.low, quantity.high)
        axes.plot(*curve, color=GREY, linestyle="--", label="prior")
        top = np.clip(curve[1].max(), top, 3 * top)
    axes.set_ylim(0, 1.06 * top)


def _contours(
    axes: Axes,
    x: str,
    y: str,
    posterior: Posterior,
    line: Mapping[str, Any],
    shares: Sequence[float],
    filled: bool,
) -> None:
    bounds = [(quantity.low, quantity.high) for quantity in map(posterior.quantity, (x, y))]
    if (joint := joint_density(posterior[x], posterior[y], bounds)) is None:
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
