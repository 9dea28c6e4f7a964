"""Heat maps of how each parameter answers to each change in a study."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from calib.core.arrays import Array
from calib.fitting.changes import Change
from calib.report.blocks import Plot
from calib.report.style import plain

_MOST_ROWS, _MOST_NUMBERED = 24, 8
_LONGEST_LABEL = 48


def short(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return plain(label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}")


def heat_map(
    axes: Axes, values: Array, columns: Sequence[str], limits: tuple[float, float], form: str
) -> AxesImage:
    """Draw a heat map. Cells hold their numbers, in the format `form`, where there is room."""
    signed = limits[0] < 0
    # A square root brings out small shares beside a dominant one.
    norm = Normalize(*limits) if signed else PowerNorm(0.5, *limits)
    image = axes.imshow(values, "RdBu_r" if signed else "Blues", norm, aspect="auto")
    slanted = len(columns) > 4 or max(map(len, columns)) > 8
    axes.set_xticks(range(len(columns)), [short(column) for column in columns])
    if slanted:
        for label in axes.get_xticklabels():
            label.set(rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(columns) <= _MOST_NUMBERED and len(values) <= 2 * _MOST_ROWS:
        for (row, column), value in np.ndenumerate(values):
            if np.isfinite(value):
                colour = "white" if abs(value) > (0.65 if signed else 0.4) * limits[1] else "black"
                axes.text(
                    column,
                    row,
                    format(value, form),
                    ha="center",
                    va="center",
                    size=7,
                    color=colour,
                    in_layout=False,
                )
    return image


def changes_plot(name: str, caption: str, parameters: Sequence[str], changes: Sequence[Change]) -> Plot:
    sizes = [max(np.abs(change.shift).max(), 2 * np.abs(change.widening).max()) for change in changes]
    shown = [changes[row] for row in sorted(np.argsort(sizes)[-_MOST_ROWS:])]
    if len(shown) < len(changes):
        caption += f" These are the largest {len(shown)} of {len(changes)}."
    if not all(change.reliable for change in shown):
        caption += " A question mark means that the estimate is unreliable."

    def draw(figure: Figure) -> None:
        sides = (
            ([change.shift for change in shown], 2, "shift of the mean (standard deviations)", "z.2f"),
            (
                [100 * change.widening for change in shown],
                100,
                "change of the standard deviation (%)",
                "z.0f",
            ),
        )
        every = figure.subplots(1, 2)
        for axes, (values, limit, title, form) in zip(every, sides, strict=True):
            image = heat_map(axes, np.array(values), parameters, (-limit, limit), form)
            axes.set_title(title)
            if len(parameters) > _MOST_NUMBERED:
                figure.colorbar(image, ax=axes, aspect=40, extend="both")
        every[0].set_yticks(
            range(len(shown)), [short(change.label) + " ?" * (not change.reliable) for change in shown]
        )

    return Plot(name, caption, draw, (min(6.8 + 0.45 * len(parameters), 10.8), 1.3 + 0.22 * len(shown)))
