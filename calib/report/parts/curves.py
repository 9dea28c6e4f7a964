"""Bands of the curves that a study asks for."""

from collections.abc import Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calib.core.posterior import Quantity
from calib.fitting.curves import CurveBands, Curves
from calib.report.blocks import Plot
from calib.report.contours import draw_outside, outside_style
from calib.report.options import BandOptions
from calib.report.parts.predictions import draw_measurements, hatch_beyond, measured_points
from calib.report.style import GREY, INK, axis_label, frame, legend_entries, plain, typeset

SIZE = (6.0, 3.8)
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
        caption = f"{name}: the median and the central 68% and 95% bands, each taken at one x."
        if any(bands.model is not None for bands in filter(None, shown.values())):
            caption += " They are of the true value: the model plus its error, given the fitted data."
        if any(bands.outside for bands in filter(None, shown.values())):
            caption += " Dashed contours hold 68% and 95% of each outside result."
        if any(bands.defined.min() < 1 for bands in filter(None, shown.values())):
            caption += " Some draws have no value at some x. A band shows the others, and ends where they are under half."
        return Plot(
            f"curve_{name}", caption, lambda figure: draw_bands(figure.subplots(), name, shown, chosen), SIZE
        )

    return list(
        map(plot, chosen.curves or dict.fromkeys(name for curves in results.values() for name in curves))
    )


def draw_bands(axes: Axes, name: str, results: Mapping[str, CurveBands | None], options: BandOptions) -> None:
    """The prior, the data and the labels are those of the first result that has the curve."""
    first = next(filter(None, results.values()))
    earlier = sum(line.get_gid() == _BANDS for line in axes.lines)
    alone, swap = len(results) == 1 and not earlier, options.swap_axes
    fill = partial(axes.fill_betweenx if swap else axes.fill_between, linewidth=0)

    def plot(x: Any, y: Any, **style: Any) -> None:
        axes.plot(*((y, x) if swap else (x, y)), **style)

    for index, (label, bands) in enumerate(results.items()):
        if bands is None:
            continue
        line, order = options.line(index if options.colors else earlier + index), np.argsort(bands.x)
        x, quantiles = bands.x[order], bands.posterior[:, order]
        for rows, alpha, level in (([1, 3], 0.45, "68%"), ([0, 4], 0.2, "95%")):
            text = f"{typeset(label)}, {level}" if alone else None
            fill(x, *quantiles[rows], color=line["color"], alpha=alpha if alone else 0.7 * alpha, label=text)
        if count := min(options.draws, len(bands.draws)):
            draws = bands.draws[np.linspace(0, len(bands.draws) - 1, count).astype(int)]
            plot(x, draws[:, order].T, color=line["color"], linewidth=0.4, alpha=0.5)
        plot(x, quantiles[2], linewidth=1.2, gid=_BANDS, label=None if alone else typeset(label), **line)
        if alone and bands.model is not None:
            plot(
                x, bands.model[2, order], color=line["color"], linewidth=1, linestyle="--", label="bare model"
            )
        if alone and bands.beyond is not None:
            hatch_beyond(axes, x, bands.beyond[order], swap)
    if name in options.truths:
        plot(*options.truths[name], color=INK, linestyle=":", label="truth")
    log = first.log or name in options.log
    if not earlier:
        _measurements(first, axes, swap)
        for index, (label, samples) in enumerate(first.outside.items()):
            style = outside_style(options, len(results), index)
            x, y = samples.T[:: -1 if swap else 1]
            draw_outside(axes, x, y, (0.68, 0.95), style)
            axes.plot([], [], linewidth=1.3, label=plain(label), **style)
        if options.prior and np.isfinite(first.prior).any():
            _prior(first, axes, swap, log)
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
    axes.margins(**{along: 0})  # type: ignore[arg-type]
    axes.set(**settings)
    if name in options.ranges:
        axes.set(**{f"{across}lim": options.ranges[name]})
    if options.legend:
        entries = legend_entries([axes])
        axes.legend(entries.values(), entries, frameon=False)


def _prior(bands: CurveBands, axes: Axes, swap: bool, log: bool) -> None:
    """A wide prior must not flatten the posterior, so it widens the view only so far."""
    order, before = np.argsort(bands.x), axes.dataLim.frozen()
    fill = axes.fill_betweenx if swap else axes.fill_between
    low, high = bands.prior[[1, 3]][:, order]
    fill(bands.x[order], low, high, color=GREY, alpha=0.25, linewidth=0, zorder=0, label="prior, 68%")
    if limits := frame(bands.posterior, bands.prior[[1, 3]], log):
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
