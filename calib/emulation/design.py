"""Where a table of runs can stand in for its simulator."""

import numpy as np

from calib.core.arrays import Array
from calib.core.runs import RunTable

_WIDEST_MARGIN = 0.25


def design_box(runs: RunTable) -> dict[str, tuple[float, float]]:
    """The range of each parameter in the design."""
    return {name: (float(values.min()), float(values.max())) for name, values in runs.points.items()}


def design_reach(runs: RunTable) -> dict[str, tuple[float, float]]:
    """The box, and the margin that a design like this one ordinarily leaves empty."""
    points = len(np.unique(runs.inputs, axis=0))
    margins = {name: _margin(np.unique(values), points) for name, values in runs.points.items()}
    return {
        name: (low - margins[name], high + margins[name]) for name, (low, high) in design_box(runs).items()
    }


def _margin(levels: Array, points: int) -> float:
    """In a Latin hypercube or a random design, the gap at an edge is like the gaps inside."""
    # A grid's wide gaps say nothing of its edges.
    most = _WIDEST_MARGIN if len(levels) > points / 2 else min(_WIDEST_MARGIN, 4 / points)
    return float(min(2 * np.diff(levels).max(initial=0), most * (levels[-1] - levels[0])))
