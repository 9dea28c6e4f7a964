"""What a report is made of. All text is plain: the page escapes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Listing:
    """Fixed-width text, folded away until the reader opens it."""

    title: str
    text: str


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of the saved files."""
    caption: str
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (7.0, 4.0)
    """In inches."""


Block = Text | Table | Listing | Plot


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
