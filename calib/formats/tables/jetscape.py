"""JETSCAPE's Design, Prediction, Data and Covariance files: numbers under `# Keyword value` lines."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from calib.core.arrays import Array
from calib.core.errors import InputError, located
from calib.formats.measurements.naming import Bin, fill, numbered
from calib.formats.tables.delimited import split_at
from calib.formats.tables.layout import Grid
from calib.formats.tables.reader import TextTable, from_grid
from calib.formats.tables.sources import read_lines

_KINDS = {
    "Parameter": "Design",
    "Label": "Data",
    "Data1": "Covariance",
    "Data": "Prediction",
    "design point": "Prediction",
}
DESIGN_POINT = "design point"
"""The column by which designs and predictions are joined."""
DEFAULT_NAMES = "{name}_{group}_{axis}{bin}"


@dataclass(frozen=True)
class JetscapeFile:
    path: Path
    kind: str
    keywords: dict[str, str]
    grid: Grid

    def require(self, kind: str) -> "JetscapeFile":
        if self.kind != kind:
            raise InputError(
                f"is a JETSCAPE {self.kind} file, but a {kind} file is needed here", file=self.path
            )
        return self

    def table(self) -> TextTable:
        line = self.keywords.get("Parameter" if self.kind == "Design" else "Label", "")
        names, width = line.split(), self.grid.rows[0].width if self.grid.rows else 0
        if self.kind == "Data":
            # A label may hold blanks, and two errors may share one.
            names = _labels(line) if len(names) > width else names
            names = [re.sub(r"(,low|,high)(_\d+)$", r"\2\1", name) for name in numbered(names)]
        with located(self.path):
            names = names or [f"#{column + 1}" for column in range(width)]
            return from_grid(Grid(self.grid.rows, separator=" "), str(self.path), names)

    def identified(self, table: TextTable) -> TextTable:
        """The table with the design point of each run. A design that lists none counts its rows from 0."""
        ids = re.findall(r"\d+", self.keywords.get(DESIGN_POINT, ""))
        if ids and len(ids) != len(table):
            cause = f"lists {len(ids)} design points, but holds {len(table)}"
            raise InputError(cause, file=self.path, remedy="List one for each run.")
        if self.kind == "Design":
            ids = ids or list(map(str, range(len(table))))
        return replace(table, columns={DESIGN_POINT: tuple(ids), **table.columns}) if ids else table

    def data_file(self) -> Path | None:
        """A prediction's Data file, beside it or in ../Data: the one that it names, or else shares its name's end."""
        near = [path for place in ("Data*", "../Data/Data*") for path in sorted(self.path.parent.glob(place))]
        stated = [self.referred("Data")] if self.keywords.get("Data") else []
        own = re.sub(r"_+(?:values|errors)$", "", self.path.stem)
        found = [*stated, *(path for path in near if stated and path.name == stated[0].name)]
        found += sorted(
            (path for path in near if own.endswith(path.stem[4:] or "/")), key=lambda path: -len(path.stem)
        )
        return next(filter(Path.is_file, found), None)

    def matrix(self) -> Array:
        table = self.table()
        return table.matrix(table.names)

    def referred(self, keyword: str) -> Path:
        """The file beside this one that a line such as `# Data NAME` names."""
        if not (name := Path(self.keywords.get(keyword, "")).name):
            raise InputError(f"has no line '# {keyword} FILE'", file=self.path, remedy="Add it.")
        return self.path.with_name(name)

    def bins(self) -> list[Bin]:
        table = self.table()
        if "x" in table:
            return [Bin(x) for x in table.finite(["x"])[:, 0].tolist()]
        return [Bin(low / 2 + high / 2, low, high) for low, high in table.finite(["xmin", "xmax"]).tolist()]

    def fields(self) -> dict[str, str]:
        """What a pattern for names can use, besides the bin."""
        axis, name = [*self.keywords.get("XY", "").split(), "x", "y"][:2]
        centrality = "to".join(re.split(r"\s+|to", self.keywords.get("Centrality", "")))
        system = self.keywords.get("System", "")
        group = "_".join(filter(None, (system, centrality))) or self.path.stem
        return {
            "name": name,
            "axis": axis.lower(),
            "system": system,
            "centrality": centrality,
            "group": group,
            "file": self.path.stem.removeprefix("Data_"),
        }


def _labels(line: str) -> list[str]:
    """The columns of a Data file whose labels hold blanks. The two sides of an error show where its label begins."""
    both_sides = r"((\S(?:(?!,low|,high).){0,200}),low)\s+(\2,high)\b"
    found = re.finditer(both_sides + r"|\S+,(?:low|high)\b|\S+,.*?,(?:low|high)\b|\S+", line)
    return [name for match in found for name in ((match[1], match[3]) if match[1] else (match[0],))]


def recognise(path: Path, lines: list[str]) -> JetscapeFile | None:
    keywords = {}
    for line in lines:
        if match := re.match(r"#\s*(?:Design point indices.*:|design_point(?=\d))(.*)", line):
            keywords[DESIGN_POINT] = match[1]
        elif match := re.match(r"#\s*(\S+)(.*)", line):
            keywords[match[1]] = match[2].strip()
        elif line.strip():
            break
    kind = next((kind for keyword, kind in _KINDS.items() if keyword in keywords), None)
    if kind is None or not (
        re.fullmatch(r"\d\.\d", keywords.get("Version", "")) or "xmin xmax y" in keywords.get("Label", "")
    ):
        return None
    grid = split_at(lines, " ")
    # Another program's table may open with a version too, but then it names its columns itself.
    return JetscapeFile(path, kind, keywords, grid) if not grid.rows or grid.rows[0].numbers else None


def prediction_table(prediction: JetscapeFile, names: str | None) -> TextTable:
    """A Prediction file as a row a run. The file has a column a run, and a row for each point of its Data file."""
    matrix, path = prediction.matrix(), prediction.data_file()
    own = re.sub(r"^Prediction_|_+(?:values|errors)$", "", prediction.path.stem)
    fields, names = (
        [{"file": own}] * len(matrix),
        names or ("{file}_{index}" if path is None else DEFAULT_NAMES),
    )
    if path is not None:
        with located(path):
            if (data := recognise(path, read_lines(path))) is None:
                raise InputError("is not a JETSCAPE Data file")
        fields = [data.fields() | cell.fields for cell in data.require("Data").bins()]
    with located(prediction.path):
        if len(matrix) != len(fields):
            cause = f"has {len(matrix)} rows, but {path and path.name} has {len(fields)} points"
            raise InputError(cause, remedy="It needs a row for each point, and a column for each run.")
        observables = [fill(names, point | {"index": str(row)}) for row, point in enumerate(fields, 1)]
        if len(set(observables)) < len(observables):
            raise InputError("two points get the same name", remedy="Use {bin} or {index} in `names`.")
    columns = dict(zip(observables, matrix, strict=True))
    return prediction.identified(
        TextTable(columns, range(1, matrix.shape[1] + 1), str(prediction.path), "run")
    )
