"""The campaign file."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, StrictFloat, StrictInt, field_validator, model_validator

from calib.core.errors import did_you_mean
from calib.core.settings import Settings, parse, read_toml
from calib.simulation.seeds import MOST_RUNS

Number: TypeAlias = StrictInt | StrictFloat
"""A parameter's value. Integers stay integers, because a program may be unable to read 3.0 where it expects 3."""
Count: TypeAlias = Annotated[int, Field(ge=1)]
Point: TypeAlias = dict[str, float]

BOOKKEEPING = ("run", "seed", "events")
"""The columns that say how a row was made."""


class Range(Settings):
    """What one parameter may be: fixed, one of some values, or anything between bounds."""

    value: Number | None = None
    values: Annotated[list[Number], Field(min_length=1)] | None = None
    low: float | None = None
    high: float | None = None
    log: bool = False
    unit: str = ""
    label: str = ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("give both low and high")
        if self.value is not None and (self.values or self.bounds):
            raise ValueError("a fixed value cannot also have values or bounds")
        if self.values and len(set(self.values)) < len(self.values):
            raise ValueError("a value is listed twice")
        if self.low is not None and self.high is not None:
            if self.low >= self.high:
                raise ValueError("low must be less than high. To fix a parameter, give its value")
            if self.values and not self.low <= min(self.values) <= max(self.values) <= self.high:
                raise ValueError("the values must lie between low and high")
        if self.log and not (self.bounds and self.bounds[0] > 0):
            raise ValueError("log needs bounds or values above zero")
        return self

    @property
    def bounds(self) -> tuple[float, float] | None:
        if self.low is not None and self.high is not None:
            return self.low, self.high
        return (min(self.values), max(self.values)) if self.values else None


class DesignSpec(Settings):
    kind: Literal["lhs", "sobol", "grid", "table"] = "lhs"
    runs: Annotated[int, Field(ge=1, le=MOST_RUNS)] | None = None
    file: str | None = None
    test_runs: Annotated[int, Field(ge=0, le=MOST_RUNS)] = 0
    events: Count | None = None
    events_per_batch: Count | None = None
    test_events: Count | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.kind == "table") != (self.file is not None):
            raise ValueError('kind = "table" and file go together')
        if self.kind in ("lhs", "sobol") and self.runs is None:
            raise ValueError(f'kind = "{self.kind}" needs the number of runs')
        if self.kind == "table" and self.runs is not None:
            raise ValueError("a table has one run for each row. Leave out runs")
        if self.events is None and (self.events_per_batch or self.test_events):
            raise ValueError("events_per_batch and test_events need events")
        return self


class _SimulatorSpec(Settings):
    timeout: Annotated[float, Field(gt=0, le=1e8)] | None = None
    retries: Annotated[int, Field(ge=0)] = 0
    watch: list[str] = Field(default_factory=list)
    unwatch: list[str] = Field(default_factory=list)
    totals: list[str] | None = None
    observables: Annotated[list[str], Field(min_length=1)] | None = None


class ReaderSpec(Settings):
    model_config = ConfigDict(extra="allow")
    kind: str


class CommandSpec(_SimulatorSpec):
    command: Annotated[list[str], Field(min_length=1)]
    output: str = "result.csv"
    reader: ReaderSpec | None = None
    inputs: dict[str, str] = Field(default_factory=dict)
    links: dict[str, str] = Field(default_factory=dict)
    environment: dict[str, str] = Field(default_factory=dict)
    stdin: str | None = None
    keep: Literal["all", "logs"] = "all"

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError('no shell splits the command, so write a list: ["{here}/program", "{seed}"]')
        return command

    @model_validator(mode="after")
    def _inside_the_run_folder(self) -> Self:
        for name in (self.output, *self.inputs, *self.links):
            path = Path(name)
            if path.is_absolute() or ".." in path.parts or not path.parts or "{here}" in name:
                raise ValueError(f"{name!r} must name a file inside the run's own folder")
        for key, names in (("output", [self.output]), ("input", self.inputs), ("link", self.links)):
            for name, link in itertools.product(names, self.links):
                if Path(name).is_relative_to(link) and (key, name) != ("link", link):
                    raise ValueError(
                        f"the {key} {name!r} would be written through the link {link!r}, which all runs share. "
                        'Link only the files that the program reads, as in links = { "data/eos.dat" = '
                        '"data/eos.dat" }. Each run then has a folder data of its own. If it needs an empty '
                        'folder, start the command with "sh", "-c", "mkdir out; ..."'
                    )
        if self.stdin is not None and self.stdin not in {*self.inputs, *self.links}:
            raise ValueError(f"stdin must be one of the inputs or links, and {self.stdin!r} is not")
        return self


class FunctionSimulatorSpec(_SimulatorSpec):
    function: str


class PluginSpec(_SimulatorSpec):
    model_config = ConfigDict(extra="allow")
    kind: str


class SolverSpec(_SimulatorSpec):
    """A study's own solver, with its `SolverRunner`. No campaign file can name one."""

    runner: Any


SimulatorSpec: TypeAlias = CommandSpec | FunctionSimulatorSpec | PluginSpec | SolverSpec
_SIMULATORS: dict[str, type[SimulatorSpec]] = {
    "command": CommandSpec,
    "function": FunctionSimulatorSpec,
    "kind": PluginSpec,
}


QUEUE_KINDS = {
    name.lower(): f"{name}Cluster" for name in ("SLURM", "PBS", "HTCondor", "SGE", "LSF", "OAR", "Moab")
}
"""The class of dask-jobqueue for each."""


class QueueSpec(Settings):
    """The table `[queue]`. Further keys, such as `walltime`, `queue` and `account`, go to dask-jobqueue."""

    model_config = ConfigDict(extra="allow")
    kind: str
    jobs: Count
    """The most that wait or run at once."""
    cores: Count = 1
    memory: str

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind not in QUEUE_KINDS:
            raise ValueError(f"unknown kind {self.kind!r}. {did_you_mean(self.kind, QUEUE_KINDS)}")
        for key, value in (self.model_extra or {}).items():
            if key in ("processes", "nanny", "n_workers"):
                raise ValueError(f"leave out {key}: each of the `jobs` runs a batch on each of its `cores`")
            if (self.kind, key) == ("htcondor", "job_extra_directives"):
                if not isinstance(value, dict):
                    raise ValueError(
                        f'for HTCondor, {key} must be a table, such as {{ "+MaxRuntime" = 28800 }}'
                    )
            elif key.startswith(("job_script_", "job_extra_", "worker_extra_")) and not isinstance(
                value, list
            ):
                raise ValueError(f"{key} must be a list of lines")
        return self


class _File(Settings):
    name: str = ""
    description: str = ""
    seed: Annotated[int, Field(ge=0)] = 1
    parameters: Annotated[dict[str, Range], Field(min_length=1)]
    design: DesignSpec
    simulator: dict[str, Any]
    queue: QueueSpec | None = None

    @field_validator("parameters")
    @classmethod
    def _free_names(cls, parameters: dict[str, Range]) -> dict[str, Range]:
        for name in parameters:
            if name.lower() in (*BOOKKEEPING, "here", "") or name.lower().endswith("_error"):
                raise ValueError(f"the name {name!r} is reserved. Call this parameter something else")
        return parameters

    @field_validator("simulator")
    @classmethod
    def _one_simulator(cls, simulator: dict[str, Any]) -> dict[str, Any]:
        if len(_SIMULATORS.keys() & simulator.keys()) != 1:
            raise ValueError("give exactly one of command, function and kind")
        for key in ("events", "events_per_batch", "test_events"):
            if key in simulator:
                raise ValueError(f"{key} belongs under [design]")
        return simulator

    @model_validator(mode="after")
    def _parameters_suit_design(self) -> Self:
        kind = self.design.kind
        varied = {name: parameter for name, parameter in self.parameters.items() if parameter.value is None}
        if not varied and kind in ("lhs", "sobol", "table"):
            raise ValueError("every parameter is fixed, so there is nothing to vary")
        for name, axis in varied.items():
            if kind == "grid" and not axis.values:
                raise ValueError(f"a grid needs the values of {name!r}, such as values = [0, 0.5, 1]")
            if kind != "table" and not axis.bounds:
                raise ValueError(f"{name!r} needs low and high, or a fixed value")
        if kind == "grid":
            size = math.prod(len(axis.values or ()) for axis in varied.values())
            if size > MOST_RUNS:
                raise ValueError(f"the grid has {size} points, and a campaign holds at most {MOST_RUNS}")
            if self.design.runs not in (None, size):
                raise ValueError(f"the grid has {size} points, not {self.design.runs}. Leave out design.runs")
        return self


@dataclass(frozen=True)
class Campaign:
    """A validated campaign file."""

    file: Path
    seed: int
    parameters: dict[str, Range]
    design: DesignSpec
    simulator: SimulatorSpec
    queue: QueueSpec | None = None

    @property
    def here(self) -> Path:
        """The folder that relative paths start from."""
        return self.file.absolute().parent

    @property
    def varied(self) -> dict[str, Range]:
        return {name: parameter for name, parameter in self.parameters.items() if parameter.value is None}

    def complete(self, point: Point) -> Point:
        """The point with the fixed parameters too, in the order of the campaign file."""
        return {
            name: point[name] if parameter.value is None else parameter.value
            for name, parameter in self.parameters.items()
        }


def load_campaign(path: str | Path) -> Campaign:
    given = parse(_File, read_toml(path), path)
    (key,) = _SIMULATORS.keys() & given.simulator.keys()
    simulator = parse(_SIMULATORS[key], given.simulator, path, "simulator")
    return Campaign(Path(path), given.seed, given.parameters, given.design, simulator, given.queue)
