"""Prior and posterior predictions against the data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from calib.checks.data.predictive import Predictions
from calib.core.arrays import Array, Mask, positions
from calib.core.data import Data
from calib.core.errors import InputError, did_you_mean
from calib.core.patterns import matches
from calib.formats.numbers import with_errors, with_interval
from calib.report.blocks import Block, Plot, Table
from calib.report.options import PredictionOptions
from calib.report.style import GREY, INK, RED, chosen_panels, frame, grid_size, plain, shared_legend, typeset

_MOST_PANELS, _MOST_NAMED, _LONGEST_NAME = 36, 12, 40
_CROWD = 40
_ROLES = (("fitted", INK, "o"), ("held out", RED, "s"))
_SIGNS = {"upper": "< ", "lower": "> ", "": ""}


@dataclass(frozen=True)
class PredictedPoint:
    """All that is drawn of one observable."""

    name: str
    prior: tuple[float, ...] = ()
    posterior: tuple[float, ...] = ()
    """As `prior`, the 2.5, 16, 50, 84 and 97.5% quantiles."""
    role: str = "predicted"
    value: float = np.nan
    below: float = np.nan
    above: float = np.nan
    pull: float = np.nan
    group: str = ""
    x: float = np.nan
    limit: str = ""
    label: str = ""
    unit: str = ""
    model: tuple[float, ...] = ()
    """The bare model's mean and sd, where the true value differs from it."""
    beyond: bool = False
    """Whether it lies beyond the range of the fitted data."""


Panels = dict[str, list[PredictedPoint]]


def measured_points(data: Data) -> list[PredictedPoint]:
    """With nothing predicted yet."""
    return [
        PredictedPoint(
            name,
            value=value,
            below=float(data.asymmetric.get(name, (error, error))[0]),
            above=float(data.asymmetric.get(name, (error, error))[1]),
            group=group,
            x=x,
            limit=data.limits.get(name, ""),
            label=data.labels.get(name, ""),
            unit=data.units.get(name, ""),
        )
        for name, value, error, group, x in zip(
            data.observables,
            data.values.tolist(),
            data.errors.tolist(),
            data.groups,
            data.x.tolist(),
            strict=True,
        )
    ]


def predicted_points(comparison: Predictions) -> list[PredictedPoint]:
    measured = {
        point.name: replace(point, role=role, pull=pull)
        for role, agreement in (("fitted", comparison.fitted), ("held out", comparison.held_out))
        if agreement
        for point, pull in zip(measured_points(agreement.data), agreement.pulls.tolist(), strict=True)
    }
    measured |= {
        point.name: replace(
            point, value=np.nan, below=np.nan, above=np.nan, group=point.group * bool(np.isfinite(point.x))
        )
        for point in measured_points(comparison.unmeasured)
    }
    differs = not np.allclose(
        [comparison.mean, comparison.sd],
        [comparison.model_mean, comparison.model_sd],
        0,
        0.5 * comparison.model_sd + 1e-300,
        True,
    )
    return [
        replace(
            measured[name],
            prior=tuple(comparison.prior_bands[:, row].tolist()),
            posterior=tuple(comparison.posterior_bands[:, row].tolist()),
            model=(float(comparison.model_mean[row]), float(comparison.model_sd[row])) * differs,
            beyond=bool(comparison.beyond[row]),
        )
        for row, name in enumerate(comparison.observables)
    ]


def prediction_blocks(comparison: Predictions, options: PredictionOptions | None = None) -> list[Block]:
    points, chosen = predicted_points(comparison), options or PredictionOptions()
    groups = prediction_panels(points, chosen)
    shown = dict(list(groups.items())[:_MOST_PANELS])
    bare = any(point.model for point in points)
    caption = (
        f"Predictions of the true values ({'prior: 95%; ' * chosen.prior}posterior: 68% and 95%) against the data."
        + " They are the model plus its error, given the fitted data; the dashes are the bare model." * bare
        + " Hatching marks what lies beyond the fitted data, where nothing has tested them."
        * any(point.beyond and np.isfinite(point.x) for point in points)
    )
    if any(point.limit for point in points):
        caption += " An arrow is a one-sided limit."
    if chosen.pulls:
        caption += " Below each panel, the pulls: measured minus predicted, in units of the total error."
    if len(shown) < len(groups):
        caption += f" The first {len(shown)} of {len(groups)} groups are drawn; the table has all."
    rows = [
        (
            point.name,
            point.unit,
            point.role + ", beyond the data" * point.beyond,
            _measured(point),
            with_interval(point.posterior[2], (point.posterior[1], point.posterior[3])),
            *([with_errors(point.model[0], point.model[1], point.model[1])] if point.model else []),
            f"{point.pull:+z.1f}".replace("-", "−") if np.isfinite(point.pull) else "–",
        )
        for point in points
    ]

    def draw(figure: Figure) -> None:
        draw_predictions(figure, None, shown, {"posterior": points}, chosen)

    header = ("observable", "unit", "role", "measured", "predicted, 68%", *["bare model"] * bare, "pull")
    plots = [Plot("predictions", caption, draw, predictions_size(len(shown)))] if shown else []
    return [*plots, Table(header, rows, "Each observable's prediction.")]


def _measured(point: PredictedPoint) -> str:
    if not np.isfinite(point.value):
        return "–"
    return _SIGNS[point.limit] + with_errors(point.value, point.above, point.below)


def prediction_panels(points: Sequence[PredictedPoint], options: PredictionOptions) -> Panels:
    """The chosen points by the data's groups; else by the name without its bin, as in "v2_0to5"."""
    groups: Panels = {}
    titles = _titles(points)
    chosen = {
        point.name: point
        for pattern in options.observables or ["*"]
        for point in points
        if pattern == titles[point.name] or matches(point.name, pattern)
    }
    for name, point in chosen.items():
        groups.setdefault(titles[name], []).append(point)
    if len(groups) > _MOST_NAMED and all(len(members) == 1 for members in groups.values()):
        alone = [point for (point,) in groups.values()]
        starts = range(0, len(alone), _MOST_NAMED)
        return {f"from {alone[start].name}": alone[start : start + _MOST_NAMED] for start in starts}
    return groups


def require_predicted(points: Sequence[PredictedPoint], options: PredictionOptions) -> None:
    """Refuse an option that names nothing."""
    names, titles = [point.name for point in points], list(_titles(points).values())
    for pattern in options.observables:
        if pattern not in titles and not any(matches(name, pattern) for name in names):
            raise InputError(
                f"no observable or group matches {pattern!r}", remedy=did_you_mean(pattern, [*titles, *names])
            )
    titles += prediction_panels(points, options)
    across = () if isinstance(options.x_label, str) else options.x_label
    positions([*options.ranges, *options.labels, *options.log, *across], titles, "panel")
    positions(list(options.truths), names)


def _titles(points: Sequence[PredictedPoint]) -> dict[str, str]:
    """Each name's panel. v2 and v3 stay apart, but y2 and y3 do not if the count goes on to y10."""
    names, titles = {point.name for point in points}, {}
    for point in points:
        stem = re.sub(
            r"[_\s\[(-]+[a-z]{0,2}[-+<>]?\d.*$|(?<=[a-z])\d{2,}$", "", point.name, flags=re.IGNORECASE
        )
        counted = re.fullmatch(r"(.*[a-zA-Z])\d", point.name)
        if counted and stem == point.name and f"{counted[1]}10" in names:
            stem = counted[1]
        titles[point.name] = point.group or stem or point.name
    return titles


def _weight(count: int) -> float:
    """The size of marks, which must not hide the bands where they crowd."""
    return float(np.clip((_CROWD / count) ** 0.5, 0.2, 1))


def _columns(count: int) -> int:
    return min(count, 2 if count == 4 else 3)


def predictions_size(count: int) -> tuple[float, float]:
    return grid_size(count, _columns(count), 3.4 if count > 2 else 4.6, 3.2)


def draw_predictions(
    figure: Figure,
    axes: Any,
    groups: Panels,
    results: Mapping[str, Sequence[PredictedPoint]],
    options: PredictionOptions,
) -> None:
    """The data and the prior are those of `groups`. Axes that exist already get no pulls."""
    columns, own = _columns(len(groups)), axes is None and not figure.axes
    bottoms: list[Axes | None] = [None] * len(groups)
    if own and options.pulls:
        rows, tops = -(-len(groups) // columns), []
        grid = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
        for index in range(len(groups)):
            row, column = divmod(index, columns)
            tops.append(top := figure.add_subplot(grid[2 * row, column]))
            top.tick_params(labelbottom=False)
            bottoms[index] = figure.add_subplot(
                grid[2 * row + 1, column], sharex=top, ylabel="pull" * (not column)
            )
    else:
        tops = chosen_panels(figure, axes, list(groups), columns)
    by_name = {label: {point.name: point for point in points} for label, points in results.items()}
    for top, bottom, (title, points) in zip(tops, bottoms, groups.items(), strict=True):
        _panel(top, bottom, title, points, by_name, options)
    if options.legend:
        shared_legend(figure, tops, inside=not own)


def _panel(
    top: Axes,
    bottom: Axes | None,
    title: str,
    points: list[PredictedPoint],
    results: Mapping[str, Mapping[str, PredictedPoint]],
    options: PredictionOptions,
) -> None:
    x = np.array([point.x for point in points])
    along_x = bool(len(x) > 1 and np.isfinite(x).all() and len(set(x)) == len(x))
    if along_x:
        points, x = [points[row] for row in np.argsort(x)], np.sort(x)
        if x[0] > 0 and x[-1] > 12 * x[0] and _unevenness(np.log(x)) < _unevenness(x):
            top.set_xscale("log")
    else:
        x = np.arange(len(points), dtype=float)
    _name_axes(top, bottom or top, title, points, along_x, options)

    def band(at: Array, low: Array, high: Array, width: float, **style: Any) -> None:
        if along_x:
            top.fill_between(at, low, high, linewidth=0, **style)
        else:
            top.bar(at, high - low, width, low, linewidth=0, **style)

    shown, pulls, width = [], [2.8], 0.7 / len(results)
    for index, (label, found) in enumerate(results.items()):
        if not (rows := [row for row, point in enumerate(points) if point.name in found]):
            continue
        own, color = [found[points[row].name] for row in rows], options.line(index)["color"]
        at = x[rows] + (0 if along_x else width * (index - (len(results) - 1) / 2))
        posterior = np.array([point.posterior for point in own]).T
        band(at, posterior[0], posterior[4], width, color=color, alpha=0.25, zorder=2, label=typeset(label))
        band(at, posterior[1], posterior[3], width, color=color, alpha=0.45, zorder=2)
        shown += [posterior[0], posterior[4]]
        if all(point.model for point in own):
            shown.append(bare := np.array([point.model[0] for point in own]))
            top.plot(
                at, bare, "--" if along_x else "_", color=color, lw=1, ms=10, zorder=2.5, label="bare model"
            )
        for role, ink, marker in _ROLES:
            pull = np.array([point.pull if point.role == role else np.nan for point in own])
            pulls += np.abs(pull).tolist()
            if bottom:
                bottom.plot(
                    at, pull, marker, color=color if len(results) > 1 else ink, ms=3 * _weight(len(x))
                )
    if along_x:
        hatch_beyond(top, x, np.array([point.beyond for point in points]))
    prior = np.array([point.prior for point in points]).T
    if options.prior:
        band(x, prior[0], prior[4], 0.7, color=GREY, alpha=0.25, zorder=1, label="prior")
    if bottom:
        bottom.axhspan(-2, 2, color=GREY, alpha=0.2, linewidth=0)
        bottom.set_ylim(-1.15 * np.nanmax(pulls), 1.15 * np.nanmax(pulls))
    if np.isfinite(truths := np.array([options.truths.get(point.name, np.nan) for point in points])).any():
        top.plot(x, truths, "x", color=INK, ms=5, zorder=4, label="truth")
    for role, ink, marker in _ROLES:
        if rows := [row for row, point in enumerate(points) if point.role == role]:
            draw_measurements(top, x[rows], [points[row] for row in rows], f"data, {role}", ink, marker)
    bars = [(point.value - point.below, point.value + point.above) for point in points]
    ends = np.concatenate([*shown, truths, np.ravel(bars)])
    if title in options.log:
        top.set_yscale("log")
    if limits := options.ranges.get(title) or frame(
        ends, prior if options.prior else ends, title in options.log
    ):
        top.set_ylim(limits)


def hatch_beyond(axes: Axes, x: Array, beyond: Mask, swap: bool = False) -> None:
    """Mark the stretches of an ordered `x` that lie beyond the data."""
    span = axes.axhspan if swap else axes.axvspan
    for start, end in np.flatnonzero(np.diff(np.r_[0, beyond, 0])).reshape(-1, 2):
        ends = x[max(start - 1, 0)], x[min(end, len(x) - 1)]
        span(
            *ends,
            facecolor="none",
            edgecolor=GREY,
            hatch="//",
            linewidth=0,
            alpha=0.5,
            zorder=0.5,
            label="beyond the data",
        )


def draw_measurements(
    axes: Axes,
    x: Array,
    points: Sequence[PredictedPoint],
    label: str,
    color: str,
    marker: str,
    swap: bool = False,
) -> None:
    """Error bars, and arrows for limits. With `swap` the values run along the horizontal axis."""
    value, below, above = np.array([(point.value, point.below, point.above) for point in points]).T
    exact, order = np.array([not point.limit for point in points]), slice(None, None, -1 if swap else 1)
    if exact.any():
        bars: dict[str, Any] = {"xerr" if swap else "yerr": np.array([below, above])[:, exact]}
        across, up = (x[exact], value[exact])[order]
        weight = _weight(len(x))
        bars |= {"ms": 3 * weight, "lw": weight, "ecolor": to_rgba(color, weight**2)}
        axes.errorbar(across, up, fmt=marker, color=color, label=label, **bars)
    for row in np.flatnonzero(~exact).tolist():
        place = (x[row], value[row])[order]
        # The arrow's length is in points, since it means nothing.
        tip = (0, -16 if points[row].limit == "upper" else 16)[order]
        arrow = {"arrowstyle": "<|-", "color": color, "shrinkA": 0, "shrinkB": 0, "lw": 1}
        axes.plot(
            *place, "|" if swap else "_", color=color, ms=9, zorder=3, label=None if exact.any() else label
        )
        axes.annotate("", place, tip, textcoords="offset points", arrowprops=arrow)  # type: ignore[arg-type]


def _unevenness(x: Array) -> float:
    return float(np.std(np.diff(x)) / np.ptp(x))


def _name_axes(
    top: Axes,
    bottom: Axes,
    title: str,
    points: Sequence[PredictedPoint],
    along_x: bool,
    options: PredictionOptions,
) -> None:
    """A label or unit that all points share goes on the axis; one that differs goes under its point."""
    label, unit = (
        values.pop() if len(values) == 1 else ""
        for values in ({point.label for point in points}, {point.unit for point in points})
    )
    top.set_title(plain(title))
    shared = label * (len(points) > 1)
    text = f"{shared} ({unit})" if shared and unit else shared or unit
    top.set_ylabel(typeset(options.labels.get(title, text)))
    if along_x:
        text = options.x_label if isinstance(options.x_label, str) else options.x_label.get(title, "x")
        bottom.set_xlabel(typeset(text))
        return
    names = [point.name for point in points]
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    common = names[0][: len(list(alike))].rfind("_") + 1 if len(names) > 1 else 0
    step = -(-len(names) // _MOST_NAMED)
    ticks = [
        (typeset(point.label) if point.label and not shared else plain(point.name[common:][:_LONGEST_NAME]))
        + (f" ({typeset(point.unit)})" if point.unit and not unit else "")
        for point in points[::step]
    ]
    tilted = sum(map(len, ticks)) > 30
    bottom.set_xticks(
        range(0, len(names), step),
        ticks,
        rotation=40 * tilted,
        ha="right" if tilted else "center",
        size="small",
    )
    bottom.set_xlim(-0.8, len(names) - 0.2)
