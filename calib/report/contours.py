"""Other people's samples, drawn as dashed contours beside a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calib.core.arrays import Array
from calib.core.marginals import joint_density
from calib.report.options import FigureOptions


def outside_style(options: FigureOptions, results: int, index: int) -> dict[str, Any]:
    """The colours go on after those of the `results`."""
    return {"color": options.line(results + index)["color"], "linestyle": "--"}


def draw_outside(axes: Axes, x: Array, y: Array, levels: Sequence[float], style: dict[str, Any]) -> None:
    if joint := joint_density(x, y, [(-np.inf, np.inf)] * 2):
        heights = joint.heights_holding(sorted(set(levels), reverse=True))
        widths = np.linspace(1.3, 0.7, len(heights))[::-1]
        lines = axes.contour(
            joint.x, joint.y, joint.heights, heights, colors=style["color"], linestyles="--", linewidths=widths
        )
        lines.sticky_edges.x.clear()
        lines.sticky_edges.y.clear()
