"""The runs of each emulator, drawn over the posterior."""

from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.checks.findings import Findings
from calib.core.arrays import Array
from calib.fitting.term import Term
from calib.report.blocks import Plot, Section
from calib.report.options import CornerOptions
from calib.report.parts.corner import best_measured, draw_contours
from calib.report.style import BLUE, INK, axis_label, grid_size, panels, shared_legend, titled

_MOST_PARAMETERS, _MOST_RUNS = 3, 2000


def runs_section(findings: Findings) -> Section | None:
    terms = findings.calibration.fitted_terms if findings.calibration else ()
    plots = [plot for term in terms if (plot := _plot(findings, term))]
    return Section("The runs and the posterior", plots) if plots else None


def _plot(findings: Findings, term: Term) -> Plot | None:
    if not term.surrogate:
        return None
    posterior, step = findings.posterior, 1 + len(term.surrogate.runs) // _MOST_RUNS
    runs: dict[str, Array] = {
        name: values[::step]
        for own, values in term.surrogate.runs.points.items()
        if (name := term.renaming(own)) in posterior.names
    }
    if not (names := best_measured(list(runs), findings.learning, _MOST_PARAMETERS)):
        return None
    pairs = list(combinations(names, 2)) or [(names[0], "")]

    def panel(axes: Axes, x: str, y: str) -> None:
        axes.set_xlabel(axis_label(x, posterior.quantity(x)))
        if y:
            draw_contours(axes, x, y, posterior, {"color": BLUE}, CornerOptions().levels, filled=True)
            axes.set_ylabel(axis_label(y, posterior.quantity(y)))
        else:
            axes.fill_between(*posterior.density(x), color=BLUE, alpha=0.4, linewidth=0)
            axes.set_yticks([])
        axes.use_sticky_edges = False
        axes.plot(runs[x], runs[y] if y else np.zeros(len(runs[x])), ".", ms=2.5, color=INK, label="runs")
        axes.fill([], [], color=BLUE, alpha=0.4, linewidth=0, label="posterior")

    def draw(figure: Figure) -> None:
        every = panels(figure, len(pairs), 3)
        for axes, pair in zip(every, pairs, strict=True):
            panel(axes, *pair)
        shared_legend(figure, every)

    caption = (
        "Where the simulator was run, against the posterior (68% and 95%). The emulator is surest near runs."
    )
    if len(term.surrogate.parameters) > 2:
        caption += " These are projections: a run inside a contour may be far away in another parameter."
    if len(runs) > len(names):
        caption += f" They show the {len(names)} best measured of {len(runs)} parameters."
    return Plot(
        titled("runs", term.name),
        f"{term.name}: " * bool(term.name) + caption,
        draw,
        grid_size(len(pairs), 3, 3.0, 2.6),
    )
