"""How the main figures look: the keywords of the figure functions, and the tables under `[report]`."""

import os
from collections.abc import Collection
from typing import Annotated, Any

from matplotlib.colors import is_color_like, to_hex
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from calib.core.settings import Settings
from calib.report.style import SERIES


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | float) else given


def _colors(given: Any) -> list[str]:
    colors = [given] if is_color_like(given) or not isinstance(given, list | tuple) else given
    for color in colors:
        if not is_color_like(color):
            raise ValueError(
                f'{color!r} is no colour. Give a name such as "crimson", or a code such as "#0072b2"'
            )
    return [to_hex(color) for color in colors]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("a range is [low, high], with low below high")
    return ends


def _paired(line: tuple[tuple[float, ...], ...]) -> tuple[tuple[float, ...], ...]:
    if len(line[0]) != len(line[1]):
        raise ValueError(f"there are {len(line[0])} values of x and {len(line[1])} of the curve")
    return line


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Levels = Annotated[
    tuple[Annotated[float, Field(gt=0, le=0.995)], ...], BeforeValidator(_listed), Field(min_length=1)
]
Range = Annotated[tuple[float, float], AfterValidator(_rising)]


class FigureOptions(Settings):
    """The options that all figures share. Mappings are by the name of what a panel shows."""

    colors: Annotated[tuple[str, ...], BeforeValidator(_colors)] = ()
    labels: dict[str, str] = Field(default_factory=dict)
    ranges: dict[str, Range] = Field(default_factory=dict)
    legend: bool = True

    def line(self, index: int) -> dict[str, Any]:
        """The line style of the result at this place. The default colours follow the chosen ones."""
        colors = [*self.colors, *(color for color in SERIES if color not in self.colors)]
        return {"color": colors[index % len(colors)], "linestyle": ("-", "--", ":")[index // len(colors) % 3]}


class CornerOptions(FigureOptions):
    parameters: Names = ()
    truths: dict[str, float] = Field(default_factory=dict)
    truth_label: str = "truth"
    levels: Levels = (0.68, 0.95)
    log: Names | None = None
    """The quantities on logarithmic axes; by default, those that span decades."""
    filled: bool | None = None
    """Whether to fill the contours; by default, only for a single result."""
    prior: bool = True

    @property
    def names(self) -> list[str]:
        """All the names that the options mention."""
        return [*self.parameters, *self.ranges, *self.labels, *self.truths, *(self.log or ())]

    def among(self, names: Collection[str]) -> "CornerOptions":
        """The options without those of any other name."""
        kept: dict[str, Any] = {
            key: {name: value for name, value in getattr(self, key).items() if name in names}
            for key in ("ranges", "labels", "truths")
        }
        kept["log"] = self.log and tuple(name for name in self.log if name in names)
        return self.model_copy(
            update=kept | {"parameters": tuple(name for name in self.parameters if name in names)}
        )


class BandOptions(FigureOptions):
    curves: Names = ()
    levels: Levels | None = None
    """The probability inside each band; by default 68% and 95%, and for many results 68% alone."""
    log: Names | None = None
    truth_label: str = "truth"
    truths: dict[str, Annotated[tuple[tuple[float, ...], tuple[float, ...]], AfterValidator(_paired)]] = (
        Field(default_factory=dict)
    )
    """The true curves by name, each as its x values and its y values."""
    draws: int = Field(default=0, ge=0)
    swap_axes: bool = False
    prior: bool = True

    @property
    def names(self) -> list[str]:
        return [*self.curves, *self.ranges, *self.labels, *self.truths, *(self.log or ())]


class PredictionOptions(FigureOptions):
    observables: Names = ()
    """The observables to show: names, groups or patterns."""
    log: Names | None = None
    truth_label: str = "truth"
    truths: dict[str, float] = Field(default_factory=dict)
    """The true values, by observable."""
    x_label: str | dict[str, str] = "x"
    pulls: bool = True
    prior: bool = True


class Overlay(Settings):
    """Other results to lay over the study's: a results folder, a stored posterior or a table of samples."""

    file: str
    columns: dict[str, str] = Field(default_factory=dict)
    """The other's name for each of the study's that it calls otherwise."""
    weights: str | None = None
    log_weights: str | None = None
    skip: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"file": os.fspath(given)} if isinstance(given, str | os.PathLike) else given
