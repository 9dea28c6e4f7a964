"""Other people's samples, drawn as dashed contours beside a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.core.arrays import Array
from calib.core.marginals import joint_density
from calib.report.options import FigureOptions


def outside_style(options: FigureOptions, results: int, index: int) -> dict[str, Any]:
    """The colours go on after those of the `results`."""
    return {"color": options.line(results + index)["color"], "linestyle": "--"}


def draw_outside(axes: Axes, x: Array, y: Array, levels: Sequence[float], style: dict[str, Any]) -> None:
    if joint := joint_density(x, y, [(-np.inf, np.inf)] * 2):
        heights = joint.heights_holding(sorted(set(levels), reverse=True))
        # As lines, which the view and the legend's place allow for. A contour set would claim its whole grid.
        contours = Figure().subplots().contour(joint.x, joint.y, joint.heights, heights).allsegs
        for pieces, width in zip(contours[::-1], np.linspace(1.3, 0.7, len(heights)), strict=True):
            for piece in pieces:
                axes.plot(*piece.T, linewidth=width, **style)
