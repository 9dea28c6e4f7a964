"""What a report is made of. All text is plain: the page escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Text:
    """A paragraph of plain `text`."""

    text: str


@dataclass(frozen=True)
class Table:
    """A `header` and `rows` of plain text, with a `caption`. With a `summary`, it is folded away under that line."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    summary: str = ""


@dataclass(frozen=True)
class Listing:
    """Fixed-width text, folded away until the reader opens it."""

    title: str
    text: str


@dataclass(frozen=True)
class Plot:
    """A figure with a `name` and a `caption`. `draw` fills an empty Matplotlib figure of that `size`."""

    name: str
    """The stem of the saved files."""
    caption: str
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (7.0, 4.0)
    """The width and height, in inches."""


@dataclass(frozen=True)
class Picture:
    """A plot that is drawn already."""

    name: str
    caption: str
    size: tuple[float, float]
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The files' content by suffix. The page shows ".png"."""


Block = Text | Table | Listing | Plot | Picture


@dataclass(frozen=True)
class Section:
    """A part of the report: a `title`, and `blocks` of text, tables and plots."""

    title: str
    blocks: Sequence[Block]
    finding: str = ""
    """The name of the finding that it shows, if it shows one."""
