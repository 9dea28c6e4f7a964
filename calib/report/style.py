"""The look of the figures, and text that is safe to put in them."""

import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.transforms import ScaledTranslation

from calib.core.arrays import Array
from calib.core.errors import InputError, listing
from calib.core.posterior import Quantity

# The palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
GREY, INK = "#9aa0a6", "#202124"
SERIES = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK, GREY)

_LEGEND_POINTS = 8
SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    # A title at a fixed height is not measured against every tick.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 5),
    "legend.frameon": False,
    "legend.fontsize": _LEGEND_POINTS,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


def plain(text: str) -> str:
    """A user's name, with nothing in it read as mathematics."""
    return text.replace("$", r"\$")


@cache
def typeset(label: str) -> str:
    """A user's label: $mathematics$ where it parses, and otherwise the text as typed."""
    if "$" in label:
        try:
            MathTextParser("path").parse(label)
        except (ValueError, RecursionError):
            return plain(label)
    return label


def axis_label(name: str, quantity: Quantity, wrap: int = 0) -> str:
    label = plain(broken(name, wrap)) if quantity.label in ("", name) else typeset(quantity.label)
    return f"{label} ({typeset(quantity.unit)})" if quantity.unit else label


def broken(name: str, width: int) -> str:
    """A long name on several lines, broken after underscores. A width of 0 leaves it whole."""
    lines = [""]
    for word in name.replace("_", "_\0").split("\0"):
        if width and lines[-1] and len(lines[-1]) + len(word) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(lines)


def panels(figure: Figure, count: int, columns: int) -> list[Axes]:
    columns = min(columns, count)
    grid = figure.add_gridspec(math.ceil(count / columns), columns)
    return [figure.add_subplot(grid[divmod(index, columns)]) for index in range(count)]


def grid_size(count: int, columns: int, width: float, height: float) -> tuple[float, float]:
    """The size of a figure of `panels`, from the size of one panel, with room for a legend."""
    return max(width * min(columns, count), 5.5), height * math.ceil(count / columns) + 0.4


def draw_boxes(axes: Axes, left: Array, right: Array, bottom: Array, top: Array, **style: Any) -> None:
    """Rectangles as one artist, which is far quicker than a bar for each."""
    corners = np.transpose([(left, bottom), (right, bottom), (right, top), (left, top)], (2, 0, 1))
    axes.add_collection(PolyCollection(list(corners), linewidth=0, **style))


def frame(shown: Array, prior: Array, log: bool = False) -> tuple[float, float] | None:
    """Limits that hold all that is `shown`, and of the prior only as much as does not flatten it."""
    with np.errstate(all="ignore"):
        shown, prior = (np.log(shown), np.log(prior)) if log else (shown, prior)
    shown, prior = shown[np.isfinite(shown)], prior[np.isfinite(prior)]
    if not len(shown) or not (span := np.ptp(shown)) > 0:
        return None
    low = max(prior.min(initial=shown.min()), shown.min() - 0.5 * span) - 0.05 * span
    high = min(prior.max(initial=shown.max()), shown.max() + 0.5 * span) + 0.05 * span
    return (np.exp(low), np.exp(high)) if log else (low, high)


def spans_decades(values: Array) -> bool:
    """Whether a linear axis would squash most of these values against zero."""
    if not len(values := values[np.isfinite(values)]) or values.min() <= 0:
        return False
    low, middle, high = np.quantile(values, [0.025, 0.5, 0.975])
    return bool(high > 100 * low and high > 10 * middle)


def is_logarithmic(name: str, chosen: Collection[str] | None, values: Array) -> bool:
    """As the user has chosen, or else as the values need."""
    return spans_decades(values) if chosen is None else name in chosen


def chosen_panels(figure: Figure, axes: Any, names: Sequence[str], columns: int) -> list[Axes]:
    """A panel for each name: the user's `axes`, else those that the figure has, else new ones."""
    if axes is None and not figure.axes:
        return panels(figure, len(names), columns)
    given: list[Axes] = list(np.ravel(np.array(figure.axes if axes is None else axes, dtype=object)))
    if len(given) < len(names):
        raise InputError(
            f"there are {len(given)} axes for the {len(names)} panels {listing(names)}",
            remedy="Choose fewer panels, or give more axes.",
        )
    return given[: len(names)]


def legend_entries(axes: Sequence[Axes]) -> dict[str, Any]:
    """Each label once, with the prior and the truth last."""
    entries = {
        label: handle
        for panel in axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    return dict(sorted(entries.items(), key=lambda entry: entry[0].startswith(("prior", "truth"))))


def shared_legend(figure: Figure, axes: Sequence[Axes], inside: bool = False) -> None:
    """Above the panels; or, `inside` a user's figure, above the first alone."""
    if inside:
        legend_above(axes[0], legend_entries(axes))
    elif entries := legend_entries(axes):
        figure.legends.clear()
        columns = _legend_columns(entries, figure.bbox.width / figure.dpi)
        figure.legend(
            entries.values(),
            entries,
            loc="outside upper center",
            ncols=columns,
            fontsize=_LEGEND_POINTS,
            frameon=False,
        )


def legend_above(axes: Axes, entries: dict[str, Any]) -> None:
    """Over the panel and its title, where it covers nothing."""
    figure, lift = axes.figure, 0.25 * bool(axes.get_title())
    axes.legend(
        entries.values(),
        entries,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        bbox_transform=axes.transAxes + ScaledTranslation(0, lift, figure.dpi_scale_trans),
        ncols=_legend_columns(entries, 1.15 * axes.bbox.width / figure.dpi),
        fontsize=_LEGEND_POINTS,
        columnspacing=1.0,
        handlelength=1.5,
        frameon=False,
    )


def _legend_columns(labels: Collection[str], inches: float) -> int:
    """As many as fit, with the rows filled evenly."""
    column = 0.5 + 0.0075 * _LEGEND_POINTS * max(map(len, labels), default=0)
    rows = math.ceil(len(labels) / max(int(inches / column), 1))
    return math.ceil(len(labels) / rows) if rows else 1


def percentages(levels: Collection[float]) -> str:
    return " and ".join(f"{100 * level:g}%" for level in sorted(set(levels)))


def titled(title: str, experiment: str) -> str:
    return f"{title}: {experiment}".replace("?:", "?") if experiment else title
