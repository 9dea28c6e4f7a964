"""The report sections on errors: the fit with and without a model error, the fitted error itself, and the error budget."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.checks.data.predictive import Predictions
from calib.core.arrays import Array, positions
from calib.core.errors import listing
from calib.fitting.budget import PRIOR, ErrorBudget
from calib.fitting.settling.verdicts import ModelError, TermTest, described
from calib.formats.numbers import quoted, with_interval
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.options import CornerOptions, PredictionOptions
from calib.report.parts.changes import short
from calib.report.parts.corner import corner_plot
from calib.report.parts.predictions import (
    Panels,
    PredictedPoint,
    mark_size,
    name_groups,
    predicted_points,
    prediction_panels,
    runs_along_x,
    scale_x,
)
from calib.report.style import BLUE, GREY, INK, SERIES, draw_boxes, plain, shared_legend, typeset

_MOST_TERMS, _MOST_PANELS, _MOST_NAMED = 6, 6, 24


def model_error_blocks(found: ModelError, unmeasured: Collection[str] = ()) -> Iterator[Block]:
    if found.widened is None:
        return
    fits = {"with a model error": found.widened, "declared errors alone": found.declared}
    yield Text(
        "A model that misses its data gives intervals that are too narrow, and often in the wrong place. The study was "
        "therefore fitted with one more error, whose size and shape the data choose. "
        f"The result of this report is the fit {'with' if found.adopted else 'without'} it."
    )
    marginals = [{name: fit.marginal(name) for name in found.declared.names} for fit in fits.values()]
    rows = [(name, *(quoted(fit[name]) for fit in marginals)) for name in marginals[0]]
    caption = "Medians and central 68% intervals."
    if names := [name for name in marginals[0] if name in unmeasured]:
        caption += f" The result does not measure {listing(names, 20)}."
    yield Table(("", *fits), rows, caption)
    sizes = [
        (name or "all", with_interval(size[1], (size[0], size[2])), described(test.shape))
        for name, test in found.parts.items()
        if isinstance(test, TermTest) and (size := test.size)
    ]
    yield Table(("data", "model error / measurement's error", "shape that the data prefer"), sizes)
    yield corner_plot(fits, name="model error", options=CornerOptions(parameters=found.changed))


def fitted_error_blocks(found: Predictions, options: PredictionOptions | None = None) -> Iterator[Block]:
    if found.error_sd is None or not found.fitted:
        return
    caption = (
        "The true value less the bare model (68% and 95%), which is the model's error given the data, with any error of "
        "the emulator. The points are the data less the bare model."
    )
    if len(found.inputs) > 1:
        caption = "The true value less the bare model, which is the model's error given the data, and its uncertainty."
        yield Plot("fitted model error", caption, partial(_draw_map, found), (9.5, 4.0))
        return
    chosen, points = options or PredictionOptions(), predicted_points(found)
    if found.inputs:
        [(column, places)] = found.inputs.items()
        points = [replace(point, x=x) for point, x in zip(points, places.tolist(), strict=True)]
        chosen = chosen.model_copy(update={"x_label": column})
    groups = {
        title: members
        for title, members in prediction_panels(points, PredictionOptions()).items()
        if any(point.role == "fitted" for point in members)
    }
    sizes = dict(zip(found.observables, np.abs(found.mean - found.model_mean), strict=True))
    largest = sorted(
        (title for title, members in groups.items() if runs_along_x(members)),
        key=lambda title: (
            -np.nanmean([sizes[point.name] / (point.below + point.above) for point in groups[title]])
        ),
    )
    curves = {title: members for title, members in groups.items() if title in largest[:_MOST_PANELS]}
    rest = {
        title: [point for point in members if point.role == "fitted"]
        for title, members in groups.items()
        if title not in curves
    }

    def draw(figure: Figure) -> None:
        columns = min(len(curves), 3) or 1
        grid, every = figure.add_gridspec(-(-len(curves) // 3) + bool(rest), columns), []
        for index, (title, members) in enumerate(curves.items()):
            every.append(axes := figure.add_subplot(grid[divmod(index, columns)]))
            members = sorted(members, key=lambda point: point.x)
            scale_x(axes, x := np.array([point.x for point in members]))
            _draw_error(axes, found, members, x, None)
            across = chosen.x_label if isinstance(chosen.x_label, str) else chosen.x_label.get(title, "x")
            axes.set(title=plain(title), xlabel=typeset(across), ylabel=typeset(members[0].unit))
        if rest:
            every.append(axes := figure.add_subplot(grid[-1, :]))
            _draw_in_errors(axes, found, rest)
        shared_legend(figure, every)

    width = 9.5 if len(curves) > 1 or sum(map(len, rest.values())) > 8 else 6.0
    yield Plot(
        "fitted model error", caption, draw, (width, 0.4 + 2.4 * -(-len(curves) // 3) + 3.4 * bool(rest))
    )


def _draw_error(
    axes: Axes, found: Predictions, points: Sequence[PredictedPoint], x: Array, unit: Array | None
) -> None:
    """As a band along `x`; or as bars, in a `unit` for each point."""
    assert found.error_sd is not None
    rows, scale = positions([point.name for point in points], found.observables), 1 if unit is None else unit
    mean, sd = (found.mean - found.model_mean)[rows] / scale, found.error_sd[rows] / scale
    for reach, alpha, label in ((1.96, 0.25, "model error"), (1, 0.45, "")):
        ends = mean - reach * sd, mean + reach * sd
        if unit is None:
            axes.fill_between(x, *ends, color=BLUE, alpha=alpha, linewidth=0, label=label)
        else:
            axes.vlines(x, *ends, BLUE, alpha=alpha, linewidth=min(9, 400 / len(x)), label=label)
    axes.axhline(0, color=GREY, linewidth=0.8)
    values, below, above = np.array([(point.value, point.below, point.above) for point in points]).T
    fitted, size = (
        np.array([point.role == "fitted" and not point.limit for point in points]),
        mark_size(len(x)),
    )
    misses, bars = (values - found.model_mean[rows]) / scale, np.array([below, above]) / scale
    axes.errorbar(
        x[fitted],
        misses[fitted],
        bars[:, fitted],
        fmt="o",
        color=INK,
        ms=3 * size,
        lw=size,
        label="data − model",
    )


def _draw_in_errors(axes: Axes, found: Predictions, groups: Panels) -> None:
    points = [point for members in groups.values() for point in members]
    errors = np.array([(point.below + point.above) / 2 for point in points])
    _draw_error(axes, found, points, np.arange(len(points), dtype=float), errors)
    axes.set_ylabel("in the measurement's errors")
    if len(points) > _MOST_NAMED:
        name_groups(axes, groups)
    else:
        labels = [typeset(point.label) if point.label else short(point.name) for point in points]
        axes.set_xticks(range(len(points)), labels, rotation=30, ha="right", size="small")


def _draw_map(found: Predictions, figure: Figure) -> None:
    (x_label, x), (y_label, y), *_ = found.inputs.items()
    error, size = found.mean - found.model_mean, float(np.clip(12_000 / len(x), 3, 40))
    reach = float(np.nanmax(np.abs(error)))
    sides = (
        (error, "model error", "RdBu_r", -reach, reach),
        (found.error_sd, "its standard deviation", "viridis", 0, None),
    )
    for axes, (values, title, colours, low, high) in zip(figure.subplots(1, 2), sides, strict=True):
        dots = axes.scatter(
            x, y, size, values, marker="s", cmap=colours, vmin=low, vmax=high, linewidths=0, rasterized=True
        )
        axes.set(title=title, xlabel=plain(x_label), ylabel=plain(y_label))
        figure.colorbar(dots, ax=axes)


def _draw_budget(
    shares: Mapping[str, Mapping[str, float]], labels: Mapping[str, str], figure: Figure
) -> None:
    axes, left = figure.subplots(), np.zeros(len(shares))
    colors, rows = iter([color for color in SERIES if color != GREY]), np.arange(len(shares), dtype=float)
    for term in next(iter(shares.values())):
        right = left + [100 * each[term] for each in shares.values()]
        color = GREY if term == PRIOR else next(colors)
        draw_boxes(axes, left, right, rows - 0.35, rows + 0.35, color=color, label=short(term))
        left = right
    axes.set_yticks(rows, [typeset(labels[name]) if name in labels else short(name) for name in shares])
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="share of the variance (%)")
    shared_legend(figure, [axes])


def budget_blocks(budget: ErrorBudget, labels: Mapping[str, str] | None = None) -> Iterator[Block]:
    if budget.shares:
        largest = {
            term: max(shares[term] for shares in budget.shares.values())
            for term in next(iter(budget.shares.values()))
            if term != PRIOR
        }
        terms = sorted(filter(largest.__getitem__, largest), key=lambda term: -largest[term])
        shown, rest = terms[:_MOST_TERMS], terms[_MOST_TERMS:]
        table = {
            name: {term: shares[term] for term in shown}
            | ({"others": sum(shares[term] for term in rest)} if rest else {})
            | {PRIOR: shares[PRIOR]}
            for name, shares in budget.shares.items()
        }
        caption = (
            "Each error's share of each parameter's variance, to first order. The priors of all parameters have the rest, "
            "which includes any outside results and log-likelihood function."
        )
        yield Plot(
            "error budget",
            caption,
            partial(_draw_budget, table, labels or {}),
            (7.5, 1.3 + 0.24 * len(table)),
        )
        rows = [(name, *(f"{share:.0%}" for share in shares.values())) for name, shares in table.items()]
        yield Table(("parameter", *next(iter(table.values()))), rows, summary="The shares as numbers")
    if budget.shifts:
        shifts = [
            (name, f"{shift.mean:+z.2f} ± {shift.sd:.2f}".replace("-", "−"))
            for name, shift in budget.shifts.items()
        ]
        caption = "By how much each shared error has raised its measurements, in units of its size."
        yield Table(("shared error", "fitted shift"), shifts, caption)
