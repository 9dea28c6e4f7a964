"""The main figures as functions of any results. They use Matplotlib's current style, and return the figure."""

from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from calib.checks.emulator.validation import EmulatorFindings, EmulatorValidation, validate_emulator
from calib.checks.findings import Findings
from calib.core.arrays import positions
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.posterior import Diagnostics, Posterior
from calib.core.settings import parse
from calib.emulation.surrogate import Surrogate
from calib.report.options import BandOptions, CornerOptions, FigureOptions, PredictionOptions
from calib.report.parts import curves as curve_figure
from calib.report.parts.corner import (
    Backdrop,
    corner_names,
    corner_size,
    draw_corner,
    drawn_grid,
    given_grid,
    new_grid,
)
from calib.report.parts.emulator import HeldOutRuns, draw_emulator, emulator_size
from calib.report.parts.predictions import (
    draw_predictions,
    prediction_panels,
    predictions_size,
    require_predicted,
)
from calib.report.style import chosen_panels, grid_size
from calib.results.overlays import marked, open_findings, open_table
from calib.results.stored import drawn

Results: TypeAlias = Any
"""One source, a list of them, or a mapping from each one's label to it."""
Ranges: TypeAlias = Mapping[str, Sequence[float]]
Options = TypeVar("Options", bound=FigureOptions)


def corner(
    results: Results,
    parameters: Sequence[str] = (),
    *,
    ranges: Ranges | None = None,
    colors: Any = None,
    labels: Mapping[str, str] | None = None,
    truths: Mapping[str, float] | None = None,
    truth_label: str = "truth",
    levels: Sequence[float] = (0.68, 0.95),
    log: Sequence[str] | None = None,
    filled: bool | None = None,
    prior: bool = True,
    legend: bool = True,
    weights: str | None = None,
    figure: Figure | None = None,
    axes: Any = None,
) -> Figure:
    """Marginal densities and contours of one posterior, or of several laid over each other.

    Args:
        results: A `Result`, a results folder, a `Posterior`, a table of samples or `PublishedSamples`; or several, by
            label.
        parameters: Which to show, in order. By default all, derived quantities included.
        ranges, labels, truths: Each by parameter.
        colors: One for each result.
        truth_label: What the legend calls the `truths`, such as the source of published values.
        levels: The probability inside each contour.
        log: The parameters to put on a logarithmic scale. By default, those that span decades.
        filled: Whether to fill the contours; by default, only of a single result.
        prior, legend: Whether to draw them. The prior is the first result's, unless a figure is drawn over.
        weights: The tables' column of weights: by default `weight` or `weights`; "" for none.
        figure: An empty figure or subfigure to fill, or an earlier corner plot to draw over.
        axes: A square array of axes to fill instead.

    Returns:
        The Matplotlib figure.
    """
    options = _options(CornerOptions, locals())
    grid = drawn_grid(figure) if figure is not None and axes is None else {}
    earlier = [x for x, y in grid if x == y]
    opened = _opened(results, earlier or options.parameters, weights)
    posteriors = {label: findings.posterior for label, findings in opened.items()}
    names = corner_names(posteriors, options, earlier)
    first = next(iter(opened.values()))
    priors = next((found.prior_draws for found in opened.values() if found.prior_draws), {})
    backdrop = (
        Backdrop() if grid else Backdrop(priors, first.learning, drawn(first.extras.get("outside_results")))
    )
    if axes is not None:
        grid = given_grid(axes, names)
    elif not grid:
        figure = _figure(figure, None, corner_size(len(names)))
        if figure.axes:
            raise InputError(
                "the figure is neither empty nor a corner plot", remedy="Give its panels as `axes`."
            )
        grid = new_grid(figure, names)
    draw_corner(grid, posteriors, backdrop, _with_legend_if_failed(options, opened))
    return _figure(figure, list(grid.values()), (0, 0))


def bands(
    results: Results,
    curves: Sequence[str] = (),
    *,
    ranges: Ranges | None = None,
    colors: Any = None,
    labels: Mapping[str, str] | None = None,
    truths: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
    truth_label: str = "truth",
    levels: Sequence[float] | None = None,
    log: Sequence[str] | None = None,
    draws: int = 0,
    swap_axes: bool = False,
    prior: bool = True,
    legend: bool = True,
    figure: Figure | None = None,
    axes: Any = None,
) -> Figure:
    """The median and the central bands of a study's curves, a panel for each.

    Args:
        results: A `Result` or a results folder; or several, by label.
        curves: Which to show. By default all.
        ranges, labels: Of the values, by curve.
        colors: One for each result.
        truths: By curve, the x and y values of a line.
        truth_label: What the legend calls those lines.
        levels: The probability inside each band. By default 68% and 95%; for over three results, 68% alone.
        log: The curves to put on a logarithmic scale. By default, those that span decades.
        draws: How many single posterior curves to add.
        swap_axes: Whether x runs upwards, as the mass does in a mass-radius diagram.
        prior, legend: Whether to draw them. The prior is the first result's.
        figure, axes: Where to draw. Axes may hold anything already.

    Returns:
        The Matplotlib figure.
    """
    options, opened = _options(BandOptions, locals()), _opened(results)
    found = _each(opened, "curves", lambda findings: findings.curves)
    every = list(dict.fromkeys(name for parts in found.values() for name in parts))
    positions(options.names, every, "curve")
    names = list(options.curves) or every
    figure = _figure(
        figure, axes, curve_figure.SIZE if len(names) == 1 else grid_size(len(names), 3, 4.2, 3.2)
    )
    for panel, name in zip(chosen_panels(figure, axes, names, 3), names, strict=True):
        shown = {label: parts.get(name) for label, parts in found.items()}
        curve_figure.draw_bands(panel, name, shown, _with_legend_if_failed(options, opened))
    return figure


def plot_predictions(
    results: Results,
    observables: Sequence[str] = (),
    *,
    experiment: str | None = None,
    ranges: Ranges | None = None,
    colors: Any = None,
    labels: Mapping[str, str] | None = None,
    truths: Mapping[str, float] | None = None,
    x_label: str | Mapping[str, str] = "x",
    truth_label: str = "truth",
    log: Sequence[str] | None = None,
    pulls: bool = True,
    prior: bool = True,
    legend: bool = True,
    figure: Figure | None = None,
    axes: Any = None,
) -> Figure:
    """Predictions against the data, a panel for each group of observables.

    Args:
        results: A `Result` or a results folder; or several, by label. The data and prior are the first one's.
        observables: Names, groups or patterns such as "v2_*". By default all.
        experiment: Which, if the study has several.
        ranges, labels: Of the values, by the panel's title.
        colors: One for each result.
        truths: By observable.
        x_label: For all panels, or by title.
        truth_label: What the legend calls the `truths`.
        log: The panels to put on a logarithmic scale. By default, those that span decades.
        pulls, prior, legend: Whether to draw them. Axes that exist already get no pulls.
        figure, axes: Where to draw. Axes may hold anything already.

    Returns:
        The Matplotlib figure.
    """
    options, opened = _options(PredictionOptions, locals()), _opened(results)
    found = _each(
        opened,
        "predictions",
        lambda findings: _of_experiment(drawn(findings.extras.get("predictions")), experiment),
    )
    first: dict[str, Any] = {}
    for points in found.values():
        first |= {point.name: point for point in points if point.name not in first}
    require_predicted(list(first.values()), options)
    groups = prediction_panels(list(first.values()), options)
    figure = _figure(figure, axes, predictions_size(groups))
    draw_predictions(figure, axes, groups, found, _with_legend_if_failed(options, opened))
    return figure


def plot_emulator(
    results: Results,
    observables: Sequence[str] = (),
    *,
    experiment: str | None = None,
    ranges: Ranges | None = None,
    colors: Any = None,
    labels: Mapping[str, str] | None = None,
    legend: bool = True,
    figure: Figure | None = None,
    axes: Any = None,
) -> Figure:
    """Emulated against simulated values, for runs that the emulator has not seen.

    Args:
        results: A `Result`, a results folder, an `Emulator` or what `validate_emulator` returns; or several, by label.
        observables: Which to show. By default up to twelve, from the best to the worst.
        experiment: Which, if the study has several emulators.
        ranges, labels: By observable.
        colors: One for each result.
        legend: Whether to name the results, if there are several.
        figure, axes: Where to draw.

    Returns:
        The Matplotlib figure.
    """
    options, opened = _options(FigureOptions, locals()), _opened(results)
    found: dict[str, HeldOutRuns] = _each(
        opened,
        "emulator",
        lambda findings: _of_experiment(drawn(findings.extras.get("emulator")), experiment),
    )
    names = ([observables] if isinstance(observables, str) else list(observables)) or next(
        iter(found.values())
    ).sample()
    positions(
        [*names, *options.ranges, *options.labels],
        [name for runs in found.values() for name in runs.observables],
    )
    figure = _figure(figure, axes, emulator_size(len(names)))
    draw_emulator(
        figure, axes, names, found, options.model_copy(update={"legend": legend and len(found) > 1})
    )
    return figure


def _options(schema: type[Options], arguments: Mapping[str, Any]) -> Options:
    return parse(schema, {key: arguments[key] for key in schema.model_fields if arguments[key] is not None})


def _with_legend_if_failed(options: Options, opened: Mapping[str, Findings]) -> Options:
    failed = any(findings.status == "fail" for findings in opened.values())
    return options.model_copy(update={"legend": options.legend or failed})


def _opened(
    results: Results, wanted: Collection[str] = (), weights: str | None = None
) -> dict[str, Findings]:
    """The results' findings by label.

    Of a table, only the `wanted` columns are read, or else those that the other results have.
    """
    # A mapping of columns is one table.
    labelled = isinstance(results, Mapping) and not any(map(_is_column, results.values()))
    sources = list(
        results.values() if labelled else results if isinstance(results, list | tuple) else [results]
    )
    if not sources:
        raise InputError("there is no result to draw")
    found = [_of_emulator(source) or open_findings(source) for source in sources]
    wanted = wanted or [name for findings in filter(None, found) for name in findings.posterior.names]
    opened: dict[str, Findings] = {}
    for index, (source, known) in enumerate(zip(sources, found, strict=True)):
        findings = known or open_table(source, wanted, weights)
        own = Path(source).name if isinstance(source, str | PathLike) else findings.variant or findings.name
        label = str(list(results)[index]) if labelled else "posterior" if len(sources) == 1 else own
        label = marked(label or f"result {index + 1}", findings)
        opened[f"{label} ({index + 1})" if label in opened else label] = findings
    return opened


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or (getattr(value, "ndim", 0) == 1 and not value.dtype.names)


def _of_emulator(source: Any) -> Findings | None:
    source = validate_emulator(source) if isinstance(source, Surrogate) else source
    if not isinstance(source, EmulatorValidation):
        return None
    nothing = Posterior((), np.empty((0, 0, 0)), Diagnostics("", True, "", {}, {}))
    return Findings("", "", nothing, {}, {}, {"emulator": EmulatorFindings({"": source})})


def _each(opened: Mapping[str, Findings], name: str, part_of: Callable[[Findings], Any]) -> dict[str, Any]:
    found = {label: part_of(findings) for label, findings in opened.items()}
    if lacking := [label for label, part in found.items() if not part]:
        raise InputError(
            f"{listing(map(repr, lacking))} holds no {name} to draw",
            remedy="Give the result of a study that has them. A posterior or a table of samples has none, "
            "nor has a folder without findings.nc.",
        )
    return found


def _of_experiment(parts: Mapping[str, Any], experiment: str | None) -> Any:
    if not parts or list(parts) == [""] or (len(parts) == 1 and experiment is None):
        return next(iter(parts.values()), None)
    if experiment is None or experiment not in parts:
        cause = f"there is no experiment {experiment!r}" if experiment else "name the `experiment` to draw"
        raise InputError(cause, remedy=did_you_mean(experiment or "", parts))
    return parts[experiment]


def _figure(figure: Figure | None, axes: Any, size: tuple[float, float]) -> Figure:
    """The figure to draw in. A new one is pyplot's, so that `plt.show` and notebooks show it."""
    if axes is not None:
        return np.ravel(np.array(axes, dtype=object))[0].figure  # type: ignore[no-any-return]
    if figure is not None:
        return figure
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")
