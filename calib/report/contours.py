"""Contours on linear or logarithmic axes, and other people's samples drawn as dashed ones beside a result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.core.arrays import Array
from calib.core.marginals import Interval, JointDensity, joint_density
from calib.report.options import FigureOptions


def outside_style(options: FigureOptions, results: int, index: int) -> dict[str, Any]:
    """The colours go on after those of the `results`."""
    return {"color": options.line(results + index)["color"], "linestyle": "--"}


def scaled_density(
    x: Array, y: Array, bounds: Sequence[Interval], logs: tuple[bool, bool]
) -> JointDensity | None:
    """The density over two axes as they are drawn: of the logarithm, where `logs` says so."""
    if not any(logs):
        return joint_density(x, y, bounds)
    kept = np.all([values > 0 for values, log in zip((x, y), logs, strict=True) if log], axis=0)
    across, up = (
        np.log(values[kept]) if log else values[kept] for values, log in zip((x, y), logs, strict=True)
    )
    with np.errstate(divide="ignore"):
        ends = [
            tuple(np.log(np.maximum(each, 0))) if log else each
            for each, log in zip(bounds, logs, strict=True)
        ]
    if not kept.any() or not (joint := joint_density(across, up, ends)):
        return None
    return replace(
        joint, x=np.exp(joint.x) if logs[0] else joint.x, y=np.exp(joint.y) if logs[1] else joint.y
    )


def draw_outside(
    axes: Axes,
    x: Array,
    y: Array,
    levels: Sequence[float],
    style: dict[str, Any],
    logs: tuple[bool, bool] = (False, False),
) -> None:
    if joint := scaled_density(x, y, [(-np.inf, np.inf)] * 2, logs):
        heights = joint.heights_holding(sorted(set(levels), reverse=True))
        # As lines, which the view and the legend's place allow for. A contour set would claim its whole grid.
        contours = Figure().subplots().contour(joint.x, joint.y, joint.heights, heights).allsegs
        for pieces, width in zip(contours[::-1], np.linspace(1.3, 0.7, len(heights)), strict=True):
            for piece in pieces:
                axes.plot(*piece.T, linewidth=width, **style)
