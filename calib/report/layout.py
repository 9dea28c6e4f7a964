"""Laying a report's figure out once. Left alone, Matplotlib measures every tick many times for each file."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, FixedFormatter, FixedLocator, LogLocator, NullLocator
from matplotlib.transforms import Bbox, ScaledTranslation

_MOST_STEPS = 5
_WIDE = 300
"""The ratio of its ends above which a logarithmic axis needs no minor ticks."""


class _Panel(Axes):
    """Axes whose decorations are measured once, for all passes of the layout."""

    _margins: Any = None

    def get_tightbbox(self, *args: Any, **keywords: Any) -> Bbox | None:
        if not keywords.get("for_layout_only") or self.get_aspect() != "auto":
            return super().get_tightbbox(*args, **keywords)
        if self._margins is None:
            if (box := super().get_tightbbox(*args, **keywords)) is None:
                return None
            self._margins = box.get_points() - self.bbox.get_points()
        return Bbox(self.bbox.get_points() + self._margins)


class ReportFigure(Figure):
    """A figure that is filled, then fixed by `settle`, then saved in any number of formats."""

    def add_subplot(self, *args: Any, **keywords: Any) -> Any:
        plain = not (
            {"projection", "polar", "axes_class"} & keywords.keys() or (args and isinstance(args[0], Axes))
        )
        return super().add_subplot(*args, **keywords, **({"axes_class": _Panel} if plain else {}))

    def settle(self) -> None:
        renderer = FigureCanvasAgg(self).get_renderer()  # type: ignore[no-untyped-call]
        panels = [axes for axes in self.axes if isinstance(axes, _Panel) and axes.axison]
        every = [axis for axes in panels for axis in (axes.xaxis, axes.yaxis)]
        for axis in every:
            _fix_ticks(axis)
        for axis in every:
            _fix_label(axis, renderer)
        if engine := self.get_layout_engine():
            engine.execute(self)
        self.set_layout_engine(None)
        for axis in every:
            # Drawing measures them again only to place a common factor such as 1e6.
            if not axis.get_major_formatter().get_offset():
                for tick in axis.majorTicks:
                    tick.label1.set_in_layout(False)


def _fix_ticks(axis: Axis) -> None:
    locator, formatter = axis.get_major_locator(), axis.get_major_formatter()
    if isinstance(locator, FixedLocator | NullLocator):
        return
    if isinstance(locator, AutoLocator):
        locator.set_params(nbins=max(min(axis.get_tick_space(), _MOST_STEPS), 2))
    low, high = sorted(axis.get_view_interval())
    if isinstance(locator, LogLocator) and high > _WIDE * low:
        axis.set_minor_locator(NullLocator())
    places, slack = locator(), 1e-10 * (low if axis.get_scale() == "log" else high - low)
    labels = formatter.format_ticks(list(places))
    seen = [row for row, place in enumerate(places) if low - slack <= place <= high + slack]
    fixed = FixedFormatter([labels[row] for row in seen])
    fixed.set_offset_string(formatter.get_offset())
    axis.set_major_locator(FixedLocator([places[row] for row in seen]))
    axis.set_major_formatter(fixed)


def _fix_label(axis: Axis, renderer: Any) -> None:
    """Pin the label at its present distance from the axes."""
    axes, label, across = axis.axes, axis.label, int(axis is axis.axes.xaxis)
    if label.get_text():
        axis.get_tightbbox(renderer)
    place, shift = [0.5, 0.5], [0.0, 0.0]
    place[across] = side = int(axis.get_label_position() in ("top", "right"))
    anchor = label.get_transform().transform(label.get_position())
    shift[across] = (anchor[across] - axes.bbox.get_points()[side, across]) / axes.figure.dpi
    offset = ScaledTranslation(shift[0], shift[1], axes.figure.dpi_scale_trans)
    axis.set_label_coords(place[0], place[1], axes.transAxes + offset)
