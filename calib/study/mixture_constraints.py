"""One constraint or prediction of a study file, and the value that it describes."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from calib.core.arrays import Array
from calib.core.errors import InputError, did_you_mean, listing, located
from calib.core.settings import Settings
from calib.formats.tables.reader import read_table
from calib.inference.mixture.constraints import Constraint, Gaussian, Group, Samples

Vector = list[float]
_FORMS = ("point", "points", "mean", "file", "members")
_BELONGS_TO = {"sd": "mean", "correlation": "sd", "covariance": "mean", "columns": "file", "labels": "file"}


class ConstraintSpec(Settings):
    point: Vector | None = None
    points: Any = None
    """A list of points, or a table of named ones."""
    mean: Vector | None = None
    sd: Vector | None = None
    correlation: float | list[Vector] | None = None
    covariance: list[Vector] | None = None
    file: str | None = None
    columns: dict[str, str] | None = None
    labels: str | None = None
    members: dict[str, "ConstraintSpec"] | None = None
    weight: float = Field(1.0, gt=0)
    family: str = ""
    source: str = ""
    note: str = ""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = [form for form in _FORMS if getattr(self, form) is not None]
        if len(given) != 1:
            raise ValueError(f"give exactly one of {listing(_FORMS)}; found {listing(given) or 'none'}")
        for key, owner in _BELONGS_TO.items():
            if getattr(self, key) is not None and getattr(self, owner) is None:
                raise ValueError(f"{key} goes with {owner}, which is not given")
        if self.mean is not None and (self.sd is None) == (self.covariance is None):
            raise ValueError("mean needs either sd or covariance. For a value without errors, write point")
        return self

    def files(self, folder: Path) -> list[Path]:
        own = [folder / self.file.partition("#")[0]] if self.file else []
        return own + [path for member in (self.members or {}).values() for path in member.files(folder)]

    def build(self, name: str, names: tuple[str, ...], folder: Path) -> Constraint:
        about = self.model_dump(include={"weight", "family", "source", "note"})
        if self.members is not None:
            members = []
            for key, member in self.members.items():
                with located(None, f"members.{key}"):
                    members.append(member.build(key, names, folder))
            return Group(name, tuple(members), **about)
        if self.mean is not None:
            return Gaussian(name, vector(self.mean, names, "mean"), self._covariance(names), **about)
        labels, points = self._points(name, names, folder)
        if labels is None:
            return Samples(name, points, **about)
        return Group(name, tuple(Samples(*pair) for pair in zip(labels, points, strict=True)), **about)

    def _covariance(self, names: tuple[str, ...]) -> Array:
        if self.covariance is not None:
            return matrix(self.covariance, names, "covariance")
        sd = vector(self.sd, names, "sd")
        if (sd <= 0).any():
            raise InputError(f"every sd must be positive, not {self.sd}")
        if isinstance(self.correlation, list):
            correlation = matrix(self.correlation, names, "correlation")
            if (np.diag(correlation) != 1).any():
                raise InputError("a correlation matrix has 1 on its diagonal")
        elif self.correlation and len(names) != 2:
            raise InputError(f"with {len(names)} quantities the correlation must be a matrix")
        else:
            correlation = np.where(np.eye(len(names)), 1.0, self.correlation or 0.0)
        return np.asarray(correlation * np.outer(sd, sd))

    def _points(
        self, name: str, names: tuple[str, ...], folder: Path
    ) -> tuple[tuple[str, ...] | None, Array]:
        """The points' names, if they have any, and the points."""
        if self.file is not None:
            return self._read(folder / self.file, names)
        if self.point is not None:
            return None, vector(self.point, names, "point")
        if not self.points or not isinstance(self.points, dict | list):
            raise InputError("points must be a list of points, or a table of named points")
        named = self.points
        if isinstance(named, list):
            named = {f"{name} no. {number}": point for number, point in enumerate(named, start=1)}
        return tuple(named), np.array(
            [vector(point, names, f"the point {key}") for key, point in named.items()]
        )

    def _read(self, path: Path, names: tuple[str, ...]) -> tuple[tuple[str, ...] | None, Array]:
        columns = self.columns or {}
        for name in columns:
            if name not in names:
                raise InputError(
                    f"columns names {name!r}, which is no quantity", remedy=did_you_mean(name, names)
                )
        table = read_table(path, names)
        wanted = [columns.get(name, name) for name in names]
        found = [name if name in table else table.find(name) for name in wanted]
        if missing := [name for name, column in zip(wanted, found, strict=True) if column is None]:
            example = ", ".join(f'{name} = "..."' for name in names)
            raise InputError(
                f"has no column {listing(missing)}; its columns are {listing(table.names)}",
                file=path,
                remedy=f"Say which is which with columns = {{ {example} }}.",
            )
        return table.text(self.labels) if self.labels else None, table.finite(
            [column for column in found if column]
        )


class PredictionSpec(ConstraintSpec):
    names: list[str] | None = Field(None, min_length=1)


def vector(given: object, names: tuple[str, ...], what: str) -> Array:
    if not (
        isinstance(given, list)
        and len(given) == len(names)
        and all(type(number) in (int, float) and np.isfinite(number) for number in given)
    ):
        raise InputError(
            f"{what} must hold one number for each of {listing(names)}, not {given!r:.60}",
            remedy="A name that holds a dot needs quotes." if isinstance(given, dict) else "",
        )
    return np.array(given, dtype=float)


def matrix(given: list[Vector], names: tuple[str, ...], what: str) -> Array:
    if len(given) != len(names):
        raise InputError(f"{what} must have one row for each of {listing(names)}")
    return np.array([vector(row, names, f"each row of {what}") for row in given])
