"""The report section on history matching."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap, Normalize, PowerNorm
from matplotlib.figure import Figure

from calib.core.arrays import Array
from calib.core.posterior import Quantity
from calib.core.priors import LogUniform, Prior
from calib.formats.numbers import to_precision
from calib.planning.history import BINS, HistoryMatch
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.style import BLUE, ORANGE, RED, axis_label

_MOST_OBSERVABLES = 8
_RULED_OUT = "#c9cdd1"
# The break in the middle is the cutoff.
_IMPLAUSIBILITY = LinearSegmentedColormap.from_list(
    "implausibility",
    [(0, "#003a5c"), (0.25, BLUE), (0.5, "#bfe0f4"), (0.5, "#fbe3b0"), (0.75, ORANGE), (1, RED)],
)


def history_blocks(match: HistoryMatch) -> list[Block]:
    method = (
        "A point's implausibility is its largest miss of any measurement, in units of the data's, the emulator's and "
        f"the discrepancy's errors together. Above {match.cutoff:.2g} it is ruled out."
    )
    strongest = sorted(match.by_observable.items(), key=lambda item: -item[1])[:_MOST_OBSERVABLES]
    blocks: list[Block] = [Text(f"{match.sentence} {method}"), _maps(match)]
    if match.ranges:
        rows = [
            (name, _span(side.bounds, side), _span(match.ranges[name], side))
            for name, side in match.sides.items()
        ]
        blocks.append(
            Table(
                ("parameter", "box", "not ruled out"),
                rows,
                "The extent of the points found that are not ruled out.",
            )
        )
    blocks.append(
        Table(
            ("observable", "rules out by itself"),
            [(name, f"{share:.0%}") for name, share in strongest],
            "The measurements that rule out most of the box.",
        )
    )
    return blocks


def _span(ends: tuple[float, float], side: Prior) -> str:
    return " to ".join(
        to_precision(end, end if isinstance(side, LogUniform) else side.width, 3) for end in ends
    )


def _maps(match: HistoryMatch) -> Plot:
    names = [name for name in match.sides if any(name in pair for pair in match.maps)]
    if len(names) == 1:
        return _profile(match, names[0])
    by_depth = PowerNorm(0.5, 0, 100 * (max(plane.depth.max() for plane in match.maps.values()) or 1))

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(names), len(names), squeeze=False)
        for (x, y), plane in match.maps.items():
            column, row = names.index(x), names.index(y)
            below, above = grid[row, column], grid[column, row]
            least = _mesh(below, match, (x, y), plane.least.clip(0, 1e6), Normalize(0, 2 * match.cutoff))
            least.set_cmap(_IMPLAUSIBILITY)
            depth = _mesh(
                above, match, (y, x), np.where(plane.depth > 0, 100 * plane.depth, np.nan).T, by_depth
            )
            below.tick_params(labelleft=column == 0, labelbottom=row == len(names) - 1)
            above.tick_params(
                labelleft=False, labelbottom=False, labeltop=column == 0, labelright=row == len(names) - 1
            )
            above.tick_params(which="both", left=False, bottom=False, top=True, right=True)
        for index, name in enumerate(names):
            grid[index, index].set_axis_off()
            grid[index, index].text(0.5, 0.5, _label(match, name), ha="center", va="center", size=10)
        figure.colorbar(
            least, ax=grid, location="bottom", shrink=0.6, extend="max", label="least implausibility"
        )
        figure.colorbar(depth, ax=grid, shrink=0.6, label="share not ruled out (%)", format="%g")

    caption = (
        "Below the diagonal, the least implausibility found over all other parameters: orange cells are ruled out "
        "whatever those are. Above it, the share of them that is not ruled out; grey where no evenly spread point is left."
    )
    if len(names) < len(match.sides):
        caption += f" These are the {len(names)} best constrained of the {len(match.sides)} parameters."
    side = 3.0 + 1.1 * len(names)
    return Plot("history matching", caption, draw, (side, side))


def _mesh(axes: Axes, match: HistoryMatch, pair: tuple[str, str], values: Array, norm: Normalize) -> QuadMesh:
    edges = [match.sides[name].from_unit(np.linspace(0, 1, BINS + 1)) for name in pair]
    axes.set(facecolor=_RULED_OUT, xscale=_scale(match, pair[0]), yscale=_scale(match, pair[1]))
    return axes.pcolormesh(*edges, values.T, norm=norm, cmap="YlGnBu", rasterized=True)


def _profile(match: HistoryMatch, name: str) -> Plot:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        edges = match.sides[name].from_unit(np.linspace(0, 1, BINS + 1))
        axes.stairs(match.maps[name, name].least.diagonal(), edges, baseline=None, color=BLUE)
        axes.axhline(match.cutoff, color=RED, linestyle="--")
        axes.set(xlabel=_label(match, name), ylabel="least implausibility", xscale=_scale(match, name))
        axes.set_ylim(0, 3 * match.cutoff)

    return Plot("history matching", "Values above the dashed line are ruled out.", draw, (5.5, 3.0))


def _label(match: HistoryMatch, name: str) -> str:
    return axis_label(name, Quantity(match.sides[name].label, match.sides[name].unit), 13)


def _scale(match: HistoryMatch, name: str) -> str:
    return "log" if isinstance(match.sides[name], LogUniform) else "linear"
