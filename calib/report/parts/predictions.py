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
from calib.report.style import (
    GREY,
    INK,
    RED,
    chosen_panels,
    draw_boxes,
    frame,
    grid_size,
    is_logarithmic,
    plain,
    shared_legend,
    typeset,
)

_MOST_PANELS, _MOST_NAMED, _LONGEST_NAME = 24, 12, 40
_FEW, _CROWD, _MANY = 7, 40, 100
"""Counts of points: up to which each pull is written out, above which marks shrink, and above which residuals are drawn."""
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
    worst = sorted(groups, key=lambda title: -max(np.nan_to_num(abs(point.pull)) for point in groups[title]))
    shown = {title: members for title, members in groups.items() if title in worst[:_MOST_PANELS]}
    bare = any(point.model for point in points)
    caption = (
        f"Predictions of the true values ({'prior: 95%; ' * chosen.prior}posterior: 68% and 95%) against the data."
        + " They are the model plus its error, given the fitted data; the dashes are the bare model." * bare
        + " Hatching, or a note in the title, marks what lies beyond the fitted data."
        * any(point.beyond and np.isfinite(point.x) for point in points)
    )
    if any(point.limit for point in points):
        caption += " An arrow is a one-sided limit."
    if chosen.pulls:
        caption += " The pulls, below a panel or over each point, are measured minus predicted, in units of the total error."
    if len(shown) < len(groups):
        caption += (
            f" These {len(shown)} of the {len(groups)} groups have the largest pulls; the table has all."
        )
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
    plots = [Plot("predictions", caption, draw, predictions_size(shown))] if shown else []
    if chosen.pulls and len(groups) > 1 and sum(np.isfinite(point.pull) for point in points) > _MANY:
        plots.insert(0, _pull_plot(groups))
    return [*plots, Table(header, rows, "Each observable's prediction.")]


def _pull_plot(groups: Panels) -> Plot:
    def draw(figure: Figure) -> None:
        axes, points = figure.subplots(), [point for members in groups.values() for point in members]
        axes.axhspan(-2, 2, color=GREY, alpha=0.2, linewidth=0)
        for role, ink, marker in _ROLES:
            if rows := [row for row, point in enumerate(points) if point.role == role]:
                pulls = [points[row].pull for row in rows]
                axes.plot(
                    rows, pulls, marker, color=ink, ms=4 * mark_size(len(points)), label=f"data, {role}"
                )
        name_groups(axes, groups)
        axes.set_ylabel("pull")
        shared_legend(figure, [axes])

    caption = "Every measurement's pull. If errors are honest and independent, 95% lie in the band."
    return Plot("pulls", caption, draw, (9.5, 3.6))


def name_groups(axes: Axes, groups: Panels) -> None:
    """Label an axis along which the points of all groups follow each other, one step apart."""
    ends, step = np.cumsum([0, *map(len, groups.values())]) - 0.5, -(-len(groups) // (3 * _MOST_NAMED))
    if step == 1:
        axes.vlines(ends[1:-1], 0, 1, GREY, linewidth=0.5, transform=axes.get_xaxis_transform())
    names = [plain(title[:_LONGEST_NAME]) for title in groups][::step]
    axes.set_xticks(((ends[1:] + ends[:-1]) / 2)[::step], names, rotation=40, ha="right", size="small")
    axes.set_xlim(ends[0], ends[-1])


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
    guessed = len({(point.group, point.unit) for point in chosen.values()}) == 1
    if guessed and len(groups) > _MOST_PANELS and len(chosen) > _MANY:
        # Names such as Z50N82 tell no groups apart.
        return {"all": sorted(chosen.values(), key=lambda point: _natural(point.name))}
    if len(groups) > _MOST_NAMED and all(len(members) == 1 for members in groups.values()):
        alone = [point for (point,) in groups.values()]
        starts = range(0, len(alone), _MOST_NAMED)
        return {f"from {alone[start].name}": alone[start : start + _MOST_NAMED] for start in starts}
    return groups


def _natural(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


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
    positions([*options.ranges, *options.labels, *(options.log or ()), *across], titles, "panel")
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


def mark_size(count: int) -> float:
    """The size of marks, which must not hide the bands where they crowd."""
    return float(np.clip((_CROWD / count) ** 0.5, 0.2, 1))


def _columns(count: int) -> int:
    return min(count, 2 if count == 4 else 3)


def predictions_size(groups: Panels) -> tuple[float, float]:
    if (count := len(groups)) == 1 and len(next(iter(groups.values()))) > _MANY:
        return 10.0, 5.0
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
        for index, points in enumerate(groups.values()):
            row, column = divmod(index, columns)
            written = len(points) <= _FEW and len(results) == 1 and not runs_along_x(points)
            if written or not any(np.isfinite(point.pull) for point in points):
                tops.append(figure.add_subplot(grid[2 * row : 2 * row + 2, column]))
                continue
            tops.append(top := figure.add_subplot(grid[2 * row, column]))
            top.tick_params(labelbottom=False)
            bottoms[index] = figure.add_subplot(
                grid[2 * row + 1, column], sharex=top, ylabel="pull" * (not column)
            )
    else:
        tops = chosen_panels(figure, axes, list(groups), columns)
        options = options.model_copy(update={"pulls": False})
    by_name = {label: {point.name: point for point in points} for label, points in results.items()}
    for top, bottom, (title, points) in zip(tops, bottoms, groups.items(), strict=True):
        _panel(top, bottom, title, points, by_name, options)
    if options.legend:
        shared_legend(figure, tops, inside=not own)


def runs_along_x(points: Sequence[PredictedPoint]) -> bool:
    x = [point.x for point in points]
    return bool(len(x) > 1 and np.isfinite(x).all() and len(set(x)) == len(x))


def scale_x(axes: Axes, x: Array) -> None:
    """A logarithmic axis, if that spreads the sorted `x` more evenly."""
    if x[0] > 0 and x[-1] > 12 * x[0] and _unevenness(np.log(x)) < _unevenness(x):
        axes.set_xscale("log")


def _less(point: PredictedPoint, base: float) -> PredictedPoint:
    prior, posterior = (tuple(np.subtract(each, base)) for each in (point.prior, point.posterior))
    model = point.model and (point.model[0] - base, point.model[1])
    return replace(point, prior=prior, posterior=posterior, model=model, value=point.value - base)


def _baselines(points: Sequence[PredictedPoint]) -> dict[str, float]:
    """The model's value of each point, if their errors would be too small to see; else nothing."""
    bands = np.array([point.posterior for point in points])
    widths = np.fmax(bands[:, 4] - bands[:, 0], [point.below + point.above for point in points])
    if np.median(widths) >= 0.02 * np.ptp(bands[:, 2]):
        return {}
    return {point.name: point.model[0] if point.model else point.posterior[2] for point in points}


def _panel(
    top: Axes,
    bottom: Axes | None,
    title: str,
    points: list[PredictedPoint],
    results: Mapping[str, Mapping[str, PredictedPoint]],
    options: PredictionOptions,
) -> None:
    if along_x := runs_along_x(points):
        points = sorted(points, key=lambda point: point.x)
        scale_x(top, x := np.array([point.x for point in points]))
    else:
        x = np.arange(len(points), dtype=float)
    _name_axes(top, bottom or top, title, points, along_x, options)
    centres = np.ravel([(point.posterior[2], point.value) for point in points])
    log = is_logarithmic(
        title, options.log, np.zeros(1) if options.ranges.get(title, (1, 1))[0] <= 0 else centres
    )
    crowded = max(map(len, results.values())) > _MANY and not (log and (along_x or options.log))
    bases = _baselines(points) if crowded and title not in options.ranges else {}
    if bases:
        points, log = [_less(point, bases[point.name]) for point in points], False
        top.set_ylabel(f"{top.get_ylabel() or 'value'} − model")

    def band(at: Array, low: Array, high: Array, width: float, **style: Any) -> None:
        if along_x:
            top.fill_between(at, low, high, linewidth=0, **style)
        else:
            draw_boxes(top, at - width / 2, at + width / 2, low, high, **style)

    shown, pulls, width = [], [2.8], (0.7 if len(x) <= _MANY else 1) / len(results)
    for index, (label, found) in enumerate(results.items()):
        if not (rows := [row for row, point in enumerate(points) if point.name in found]):
            continue
        own, color = [found[points[row].name] for row in rows], options.line(index)["color"]
        own = [_less(point, bases[point.name]) for point in own] if bases else own
        at = x[rows] + (0 if along_x else width * (index - (len(results) - 1) / 2))
        posterior = np.array([point.posterior for point in own]).T
        band(at, posterior[0], posterior[4], width, color=color, alpha=0.25, zorder=2, label=typeset(label))
        band(at, posterior[1], posterior[3], width, color=color, alpha=0.45, zorder=2)
        shown += [posterior[0], posterior[4]]
        if all(point.model for point in own):
            shown.append(bare := np.array([point.model[0] for point in own]))
            form = "--" if along_x or bases else "_"
            top.plot(
                at, bare, form, color=color, lw=1, ms=10 * mark_size(len(x)), zorder=2.5, label="bare model"
            )
        for role, ink, marker in _ROLES:
            pull = np.array([point.pull if point.role == role else np.nan for point in own])
            pulls += np.abs(pull).tolist()
            if bottom:
                bottom.plot(
                    at, pull, marker, color=color if len(results) > 1 else ink, ms=3 * mark_size(len(x))
                )
            elif options.pulls:
                _write_pulls(top, at, pull, ink)
    if along_x and (beyond := np.array([point.beyond for point in points])).all():
        top.set_title(f"{top.get_title()} (beyond the fitted data)")
    elif along_x:
        hatch_beyond(top, x, beyond)
    prior = np.array([point.prior for point in points]).T
    if with_prior := options.prior and not bases:
        band(x, prior[0], prior[4], 0.7, color=GREY, alpha=0.25, zorder=1, label="prior")
    if bottom:
        bottom.axhspan(-2, 2, color=GREY, alpha=0.2, linewidth=0)
        bottom.set_ylim(-1.15 * np.nanmax(pulls), 1.15 * np.nanmax(pulls))
    truths = np.array([options.truths.get(point.name, np.nan) - bases.get(point.name, 0) for point in points])
    if np.isfinite(truths).any():
        top.plot(x, truths, "x", color=INK, ms=5, zorder=4, label=typeset(options.truth_label))
    for role, ink, marker in _ROLES:
        if rows := [row for row, point in enumerate(points) if point.role == role]:
            draw_measurements(top, x[rows], [points[row] for row in rows], f"data, {role}", ink, marker)
    bars = [(point.value - point.below, point.value + point.above) for point in points]
    ends = np.concatenate([*shown, truths, np.ravel(bars)])
    if log:
        top.set_yscale("log")
    top.autoscale_view(scalex=False)
    if limits := options.ranges.get(title) or frame(ends, prior if with_prior else ends, log):
        top.set_ylim(limits)


def _write_pulls(axes: Axes, x: Array, pulls: Array, color: str) -> None:
    """In a line between the panel and its title."""
    for at, pull in zip(x[np.isfinite(pulls)], pulls[np.isfinite(pulls)], strict=True):
        text = f"{pull:+z.1f}σ".replace("-", "−")
        axes.text(
            at,
            1.01,
            text,
            transform=axes.get_xaxis_transform(),
            color=color,
            ha="center",
            va="bottom",
            size="small",
        )
        axes.set_title(axes.get_title(), pad=15)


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
        weight = mark_size(len(x))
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
        for values in (
            {point.label for point in points},
            {point.unit for point in points} - ({""} if along_x else set()),
        )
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
