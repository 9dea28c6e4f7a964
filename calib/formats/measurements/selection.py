"""Which points a study takes from a file, and what it calls them."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from calib.core.errors import InputError, listing
from calib.formats.measurements.naming import Bin, fill, match_name
from calib.formats.measurements.points import Point
from calib.formats.tables.recognise import ColumnKeys


class Selection(ColumnKeys):
    variable: int | str | list[int | str] | None = None
    """HEPData: dependent variables by name or by number from 1. The default is all that have errors."""
    qualifiers: dict[str, str | float] = Field(default_factory=dict)
    """HEPData: only variables with these qualifiers."""
    axis: int | str | None = None
    """HEPData: the independent variable that gives the bins. The default is the first."""
    names: str | dict[str, float | str | tuple[float, float]] | None = None
    """A pattern such as "v2_{low}to{high}", or each wanted observable's x or bin edges."""
    group: str | None = None
    """A pattern for the points' group."""
    pattern: str | list[str] = Field(default_factory=list)
    """A pattern such as "{group}_pt{x}", which takes each point's group and x from its name."""

    def named(self, points: Sequence[Point]) -> list[Point]:
        """The wanted points in the file's order, under their names and groups."""
        if isinstance(self.names, dict):
            rows = sorted((_row_at(points, name, wanted), name) for name, wanted in self.names.items())
            points = [replace(points[row], name=name) for row, name in rows]
        elif self.names is not None:
            points = [replace(point, name=_filled(self.names, point)) for point in points]
        for pattern in [self.pattern] if isinstance(self.pattern, str) else self.pattern[::-1]:
            found = [match_name(pattern, point.name) for point in points]
            if found.count(None) == len(found):
                remedy = (
                    "It takes {group}, {x}, {low}, {high} and *. "
                    + f"The names are {listing(point.name for point in points)}."
                )
                raise InputError(f"no name fits the pattern {pattern!r}", remedy=remedy)
            points = [
                point if fields is None else _placed(point, pattern, fields)
                for point, fields in zip(points, found, strict=True)
            ]
        if self.group is not None:
            points = [replace(point, group=_filled(self.group, point)) for point in points]
        return list(points)


def _placed(point: Point, pattern: str, fields: dict[str, str]) -> Point:
    low, high = (float(fields.get(edge, "nan")) for edge in ("low", "high"))
    cell = Bin(float(fields.get("x", low / 2 + high / 2)), low, high)
    # Without {group}, the points of one pattern are one group.
    group = fields.get("group") or point.group or pattern.partition("{")[0].strip("_* ")
    return replace(point, group=group, bin=cell if cell.fields else point.bin)


def _filled(pattern: str, point: Point) -> str:
    return fill(pattern, {**point.fields, **point.bin.fields})


def _row_at(points: Sequence[Point], name: str, wanted: float | str | tuple[float, float]) -> int:
    rows = [row for row, point in enumerate(points) if point.bin.matches(wanted)]
    if len(rows) == 1:
        return rows[0]
    bins = dict.fromkeys(point.bin.fields.get("bin", "none") for point in points)
    raise InputError(
        f"{len(rows)} points lie at {wanted}, where {name!r} is wanted",
        remedy="Choose one `variable`." if rows else f"The bins are {listing(bins, 12)}.",
    )
