"""The planes of the saturation point and of the symmetry energy."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from calib.core.arrays import Array
from calib.core.student import StudentT, is_singular
from calib.inference.mixture.constraints import Constraint, Gaussian, Samples, leaves
from calib.nuclear.saturation.published import PREX_II, SUPERSEDED_RMF
from calib.nuclear.saturation.relations import Boundary, CoesterBand, unitary_gas_bound
from calib.report.parts.mixture_figures import draw_ellipses
from calib.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SERIES, SKY, plain

_FEW_POINTS = 50
_BROWN, _VIOLET = "#7b3f00", "#5e3c99"
_COLOURS = (*SERIES[:-1], _BROWN, _VIOLET)
_SIGMA_LEVELS = 1 - np.exp(-0.5 * np.arange(1, 4) ** 2)
"""The probabilities that the 1, 2 and 3 sigma ellipses of a bivariate normal hold."""


def is_spread(report: Samples | Gaussian) -> bool:
    """Whether a report is one model with errors, as opposed to a few separate points."""
    return isinstance(report, Gaussian) or (
        len(report.points) > _FEW_POINTS and not is_singular(report.covariance)
    )


def central_values(constraints: Sequence[Constraint]) -> Array:
    """One row a model."""
    reports = [leaf for constraint in constraints for leaf in leaves(constraint)]
    rows = [
        report.points if isinstance(report, Samples) and not is_spread(report) else [report.mean]
        for report in reports
    ]
    return np.concatenate([np.empty((0, 2)), *rows])


def _plane(figure: Figure, x: str = "$n_0$ (fm$^{-3}$)", y: str = "$E_0$ (MeV)") -> Axes:
    # Fixed margins, so that labels can be placed before anything is drawn.
    figure.set_layout_engine(None)
    return figure.add_axes((0.09, 0.11, 0.61, 0.86), xlabel=x, ylabel=y)


def _legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))


def _draw_reports(
    axes: Axes,
    constraints: Sequence[Constraint],
    level: float,
    faded: Collection[str] = (),
    colours: Sequence[str] = _COLOURS,
) -> None:
    markers = cycle("osD^vP*")
    for constraint, colour in zip(constraints, cycle(colours)):
        unused = constraint.name in faded
        label, alpha = plain(fill(constraint.name + " (not used)" * unused, 33)), 0.3 if unused else 1.0
        reports = leaves(constraint)
        for spread in filter(is_spread, reports):
            outline = StudentT.normal(spread.mean, spread.covariance).ellipse(level).T
            axes.fill(*outline, facecolor=(colour, 0.22 * alpha), edgecolor=(colour, alpha), label=label)
            label = ""
        if points := [report for report in reports if not is_spread(report)]:
            style: dict[str, Any] = {"marker": next(markers), "markersize": 4.5, "alpha": alpha}
            axes.plot(*central_values(points).T, linestyle="", color=colour, label=label, **style)


def _draw_box(axes: Axes, points: Array) -> None:
    (left, bottom), (right, top) = points.min(axis=0), points.max(axis=0)
    corners = [left, right, right, left], [bottom, bottom, top, top]
    axes.fill(*corners, color=GREY, alpha=0.18, linewidth=0, zorder=0, label="saturation box")


def _freeze_limits(axes: Axes, margin: float) -> Array:
    axes.margins(margin)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    return np.array(axes.get_xlim())


def _label_points(axes: Axes, constraints: Sequence[Constraint], lines: Sequence[Array] = ()) -> None:
    """Put each name at the nearest place that is free of points, other names and the `lines`."""
    named = [leaf for constraint in constraints for leaf in leaves(constraint) if not leaf.covariance.any()][
        :_FEW_POINTS
    ]
    to_points = 72 / axes.figure.dpi
    frame = Bbox(axes.bbox.get_points() * to_points)
    places = [axes.transData.transform(report.mean) * to_points for report in named]
    taken = [Bbox([place - 3, place + 3]) for place in places]
    taken += [
        Bbox([vertex - 1, vertex + 1])
        for line in lines
        for vertex in axes.transData.transform(line) * to_points
    ]
    angles = np.radians([0, 180, 90, 270, 35, 145, -35, 215, -60, 120])
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    for report, place in zip(named, places, strict=True):
        others = np.array([other for other in places if other is not place]).reshape(-1, 2)
        half = np.array([2.4 * len(report.name), 4.5])
        for gap, direction in ((gap, direction) for gap in (6, 13, 22, 34, 48) for direction in directions):
            offset = direction * gap + half * np.sign(direction.round(3))
            box = Bbox([place + offset - half, place + offset + half])
            way = place + np.linspace(0.2, 1, 12)[:, None] * offset
            crossed = gap > 6 and np.linalg.norm(way[:, None] - others, axis=2).min(initial=np.inf) < 5
            crowded = box.count_overlaps(taken) or (len(others) and box.padded(7).count_contains(others))
            if not (crossed or crowded) and frame.count_contains(box.get_points()) == 2:
                break
        taken.append(box)
        leader = {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0, "shrinkB": 2} if gap > 6 else None
        axes.annotate(
            plain(report.name),
            tuple(report.mean),
            tuple(offset),
            textcoords="offset points",
            fontsize=7.5,
            ha="center",
            va="center",
            arrowprops=leader,
        )


def draw_constraints(
    constraints: Sequence[Constraint],
    unused: Collection[str],
    box: Array,
    boundary: Boundary | None,
    figure: Figure,
) -> None:
    axes = _plane(figure)
    _draw_reports(axes, constraints, 0.95, unused)
    for index, model in enumerate(SUPERSEDED_RMF):
        label = "" if index else "FSUGold2, FSUGarnet, RMF0xy\n(superseded, not used)"
        axes.plot(*model.distribution.ellipse(0.95).T, color=GREY, linewidth=0.8, label=label)
    if len(box):
        _draw_box(axes, box)
    _freeze_limits(axes, 0.06)
    if boundary is not None:
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        corners = np.stack(np.meshgrid([left, right], [bottom, top]), axis=-1)
        axes.contour(
            *corners.T,
            boundary.side(corners).T,
            [-1, 0, 1],
            colors=INK,
            linewidths=0.8,
            linestyles=["--", "-", "--"],
        )
        axes.plot([], [], color=INK, linewidth=0.8, label="boundary between\nSkyrme and RMF")
    _legend(axes)


def draw_box(constraints: Sequence[Constraint], figure: Figure) -> None:
    axes = _plane(figure)
    _draw_reports(axes, constraints, 0.95)
    _draw_box(axes, central_values(constraints))
    _freeze_limits(axes, 0.16)
    _label_points(axes, constraints)
    _legend(axes)


def draw_predictions(
    result: StudentT, predictions: Sequence[Constraint], band: CoesterBand | None, figure: Figure
) -> None:
    axes = _plane(figure)
    draw_ellipses(axes, result)
    _draw_reports(axes, predictions, _SIGMA_LEVELS[1], colours=(INK, _BROWN, _VIOLET, SKY, ORANGE))
    density = _freeze_limits(axes, 0.07)
    if band is not None:
        line = band.intercept + band.slope * density
        edges = line - band.half_width, line + band.half_width
        axes.fill_between(
            density, *edges, color=GREY, alpha=0.15, linewidth=0, zorder=0, label="Coester band"
        )
    _label_points(axes, predictions, [result.ellipse(level, 60) for level in (0.8, 0.99)])
    _legend(axes)


def draw_symmetry_energy(
    results: Mapping[str, StudentT], outlines: Mapping[str, Array], figure: Figure
) -> None:
    axes = _plane(figure, "$S_v$ (MeV)", "$L$ (MeV)")
    for (label, result), colour in zip(results.items(), (GREEN, BLUE), strict=False):
        for level, alpha in zip(_SIGMA_LEVELS, (0.55, 0.25), strict=False):
            axes.fill(
                *result.ellipse(level).T, facecolor=(colour, alpha), edgecolor=colour, label=label, zorder=3
            )
            label = ""
    for (name, outline), colour in zip(outlines.items(), cycle((ORANGE, RED, PURPLE, SKY))):
        axes.fill(*outline.T, fill=False, edgecolor=colour, linewidth=1.3, label=plain(name), zorder=4)
    # Wide enough to show where PREX-II and the unitary gas stand.
    axes.update_datalim([(27, 15), (38, 100)])
    right = _freeze_limits(axes, 0.03)[1]
    for sigma, level in enumerate(_SIGMA_LEVELS, start=1):
        label = f"{PREX_II.name}, {sigma}σ ({level:.0%})"
        shade = str(0.66 + 0.095 * sigma)
        axes.fill(
            *PREX_II.distribution.ellipse(level).T, color=shade, linewidth=0, label=label, zorder=-sigma
        )
    symmetry, slope = unitary_gas_bound(np.linspace(0.005, 2, 400))
    axes.plot(symmetry, slope, color=INK, label="unitary-gas bound")
    start, height = map(float, unitary_gas_bound(np.array(1.03)))
    arrow = {"arrowstyle": "<-", "shrinkB": 0}
    axes.annotate(
        "allowed", (start, height), (start + (right - start) / 9, height), va="center", arrowprops=arrow
    )
    _legend(axes)
