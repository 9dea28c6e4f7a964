"""Bands of the curves that a study asks for."""

from collections.abc import Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calib.core.arrays import Array
from calib.core.posterior import Quantity
from calib.fitting.curves import CurveBands, Curves, bands_of
from calib.report.blocks import Plot
from calib.report.contours import draw_outside, outside_style
from calib.report.options import BandOptions
from calib.report.parts.predictions import draw_measurements, hatch_beyond, measured_points
from calib.report.style import (
    GREY,
    INK,
    axis_label,
    frame,
    is_logarithmic,
    legend_above,
    legend_entries,
    percentages,
    plain,
    spans_decades,
    typeset,
)

SIZE = (6.0, 4.1)
_KNOWN_LEVELS = {0.68: [1, 3], 0.95: [0, 4]}
_OUTLINES, _MOST_WITH_TWO_BANDS = ("-", (0, (4, 2)), ":"), 3
_BANDS = "bands"
"""The id of a median line, by which a later call counts the results that are in the axes."""


def curve_blocks(
    curves: Curves,
    options: BandOptions | None = None,
    others: Mapping[str, Mapping[str, CurveBands]] | None = None,
) -> list[Plot]:
    chosen = options or BandOptions()
    results = (
        {"this study": curves.parts, **others}
        if others and any(others.values())
        else {"posterior": curves.parts}
    )
    return overlaid_curves(
        results, chosen.model_copy(update={"curves": chosen.curves or tuple(curves.parts)})
    )


def overlaid_curves(
    results: Mapping[str, Mapping[str, CurveBands]], options: BandOptions | None = None
) -> list[Plot]:
    chosen = options or BandOptions()

    def plot(name: str) -> Plot:
        shown = {label: curves.get(name) for label, curves in results.items()}
        levels = percentages(_levels(chosen, len(shown)))
        caption = f"{name}: the median and the central {levels}, each taken at one x."
        if any(bands.model is not None for bands in filter(None, shown.values())):
            caption += " They are of the true value: the model plus its error, given the fitted data."
        if any(bands.outside for bands in filter(None, shown.values())):
            caption += f" Dashed contours hold {levels} of each outside result."
        if any(bands.defined.min() < 1 for bands in filter(None, shown.values())):
            caption += " Some draws have no value at some x. A band shows the others, and ends where they are under half."
        return Plot(
            f"curve_{name}", caption, lambda figure: draw_bands(figure.subplots(), name, shown, chosen), SIZE
        )

    return list(
        map(plot, chosen.curves or dict.fromkeys(name for curves in results.values() for name in curves))
    )


def _levels(options: BandOptions, results: int) -> list[float]:
    return sorted(set(options.levels or ((0.68, 0.95) if results <= _MOST_WITH_TWO_BANDS else (0.68,))))


def _edges(known: Array, draws: Array | None, level: float) -> Array | None:
    """A central band, from the `known` quantiles if it is one of theirs. None if there are no draws to give it."""
    if level in _KNOWN_LEVELS:
        return known[_KNOWN_LEVELS[level]]
    return None if draws is None else bands_of(draws, [(1 - level) / 2, (1 + level) / 2])


def draw_bands(axes: Axes, name: str, results: Mapping[str, CurveBands | None], options: BandOptions) -> None:
    """The prior, the data and the labels are those of the first result that has the curve."""
    first = next(filter(None, results.values()))
    earlier = sum(line.get_gid() == _BANDS for line in axes.lines)
    alone, swap = len(results) == 1 and not earlier, options.swap_axes
    fill = partial(axes.fill_betweenx if swap else axes.fill_between, linewidth=0)
    levels = _levels(options, len(results))

    def plot(x: Any, y: Any, **style: Any) -> None:
        axes.plot(*((y, x) if swap else (x, y)), **style)

    for index, (label, bands) in enumerate(results.items()):
        if bands is None:
            continue
        line, order = options.line(index if options.colors else earlier + index), np.argsort(bands.x)
        x, color = bands.x[order], line["color"]
        for rank, level in enumerate(levels):
            edges = np.asarray(_edges(bands.posterior, bands.draws, level))[:, order]
            if alone:
                fill(
                    x,
                    *edges,
                    color=color,
                    alpha=0.45 / (1 + 1.25 * rank),
                    label=f"{typeset(label)}, {percentages([level])}",
                )
                continue
            # Fills that overlap turn to mud, so outlines carry each band.
            if not rank:
                fill(x, *edges, color=color, alpha=0.3 / max(len(results), 2))
            plot(x, edges.T, color=color, linewidth=0.8, linestyle=_OUTLINES[rank % len(_OUTLINES)])
        if count := min(options.draws, len(bands.draws)):
            draws = bands.draws[np.linspace(0, len(bands.draws) - 1, count).astype(int)]
            plot(x, draws[:, order].T, color=color, linewidth=0.4, alpha=0.5)
        median = bands.posterior[2, order]
        plot(
            x,
            median,
            linewidth=1.2 if alone else 1.8,
            gid=_BANDS,
            label=None if alone else typeset(label),
            **line,
        )
        if alone and bands.model is not None:
            plot(x, bands.model[2, order], color=color, linewidth=1, linestyle="--", label="bare model")
        if alone and bands.beyond is not None:
            hatch_beyond(axes, x, bands.beyond[order], swap)
    for rank, level in enumerate(() if alone else levels):
        plot(
            [],
            [],
            color=INK,
            linewidth=0.8,
            linestyle=_OUTLINES[rank % len(_OUTLINES)],
            label=percentages([level]),
        )
    if name in options.truths:
        plot(*options.truths[name], color=INK, linestyle=":", label=typeset(options.truth_label))
    from_zero = options.ranges.get(name, (1, 1))[0] <= 0
    log = first.log or is_logarithmic(
        name, options.log, np.zeros(1) if from_zero or earlier else first.posterior[1:4]
    )
    if not earlier:
        _measurements(first, axes, swap)
        for index, (label, samples) in enumerate(first.outside.items()):
            style = outside_style(options, len(results), index)
            x, y = samples.T[:: -1 if swap else 1]
            draw_outside(axes, x, y, levels, style)
            axes.plot([], [], linewidth=1.3, label=plain(label), **style)
        if options.prior and np.isfinite(first.prior).any():
            _prior(first, levels[-1], axes, swap, log)
    along, across = ("y", "x") if swap else ("x", "y")
    ylabel = (
        typeset(options.labels[name])
        if name in options.labels
        else axis_label("", Quantity(first.label, first.unit))
    )
    settings: dict[str, Any] = {
        f"{along}label": axis_label("", Quantity(first.x_label, first.x_unit)),
        f"{across}label": ylabel,
    }
    if log:
        settings[f"{across}scale"] = "log"
    if not earlier and spans_decades(first.x):
        settings[f"{along}scale"] = "log"
    axes.margins(**{along: 0})  # type: ignore[arg-type]
    axes.set(**settings)
    if name in options.ranges:
        axes.set(**{f"{across}lim": options.ranges[name]})
    if options.legend:
        legend_above(axes, legend_entries([axes]))


def _prior(bands: CurveBands, level: float, axes: Axes, swap: bool, log: bool) -> None:
    """At the posterior's widest level. A wide prior must not flatten the posterior, so it widens the view only so far."""
    if (edges := _edges(bands.prior, bands.prior_draws, level)) is None:
        return
    order, before = np.argsort(bands.x), axes.dataLim.frozen()
    fill, label = axes.fill_betweenx if swap else axes.fill_between, f"prior, {percentages([level])}"
    fill(bands.x[order], *edges[:, order], color=GREY, alpha=0.25, linewidth=0, zorder=0, label=label)
    if limits := frame(bands.posterior, edges, log):
        axes.dataLim.set(before)
        axes.update_datalim(
            [(end, x) if swap else (x, end) for end in limits for x in bands.x[order[[0, -1]]]]
        )
        axes.autoscale_view()


def _measurements(bands: CurveBands, axes: Axes, swap: bool) -> None:
    markers = cycle("os^Dv")
    for data in bands.data:
        points = measured_points(data)
        for group in dict.fromkeys(data.groups):
            chosen = [point for point in points if point.group == group]
            x = np.array([point.x for point in chosen])
            draw_measurements(
                axes, x, chosen, plain(f"data, {group}" if group else "data"), INK, next(markers), swap
            )
