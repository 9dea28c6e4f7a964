"""A user's table of points to run."""

from calib.core.errors import InputError
from calib.formats.tables.reader import TableSource, read_table
from calib.simulation.spec import Campaign, Point, Range


def read_points(source: TableSource, campaign: Campaign) -> list[Point]:
    """The columns of the varied parameters. Other columns, such as an id or a score, are ignored."""
    table = read_table(source)
    names = [name for name in campaign.parameters if name in campaign.varied or name in table]
    if not len(table):
        raise InputError("holds no points", file=table.source)
    points = []
    for label, row in zip(table.labels, table.finite(names).tolist(), strict=True):
        point = {}
        for name, value in zip(names, row, strict=True):
            allowed = campaign.parameters[name]
            low, high = allowed.bounds or (value, value)
            if allowed.value not in (None, value):
                cause = f"{name} is {value}, but the campaign fixes it at {allowed.value}"
                raise InputError(cause, file=table.source, place=label, remedy="Remove the column.")
            if not low <= value <= high:
                cause = f"{name} is {value}, outside the campaign's range of {low} to {high}"
                raise InputError(cause, file=table.source, place=label, remedy="Correct or remove the row.")
            if name in campaign.varied:
                point[name] = as_given(value, allowed)
        points.append(point)
    return points


def as_given(value: float, allowed: Range) -> float:
    """A listed value keeps its type, so that an integer reaches the program as one."""
    return next((listed for listed in allowed.values or () if listed == value), value)
