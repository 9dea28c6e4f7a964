"""From a campaign's `[simulator]` table to something that runs batches."""

import json
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from calib.core.errors import InputError, listing, located
from calib.core.simulator import Batch, Estimate, OutputReader, Record
from calib.runtime.dependencies import Dependencies
from calib.runtime.plugins import load_function, load_plugin
from calib.simulation.folder import Folder, batch_size
from calib.simulation.points import read_points
from calib.simulation.simulators.external import external_program
from calib.simulation.simulators.hosted import Hosted
from calib.simulation.simulators.placeholders import as_written, fill
from calib.simulation.simulators.results import Function, ResultTable
from calib.simulation.solver.runner import estimates
from calib.simulation.spec import Campaign, CommandSpec, FunctionSimulatorSpec, PluginSpec, Point, SolverSpec
from calib.simulation.totals import Totals

Combine: TypeAlias = Callable[[Sequence[Record]], Mapping[str, Estimate]]

Warn: TypeAlias = Callable[[Sequence[Record]], Mapping[str, str]]


def warner(source: object) -> Warn:
    """The optional method by which a simulator or reader says, by kind, what there is to know about a run."""
    method: Warn = getattr(source, "warnings", lambda records: {})
    return method


class Runner(Protocol):
    """What travels to workers. `place` starts the paths of a batch's files; `stamp` identifies its inputs."""

    def run(self, batch: Batch, place: Path, stamp: str, note: Callable[[Dependencies], None]) -> Record:
        """Run a batch. `note` is told what the simulator has read, before anything marks it as finished."""

    def recover(self, batch: Batch, place: Path, stamps: Collection[str]) -> list[Callable[[], Record]]:
        """A reading of each earlier try that ran to its end under one of these stamps."""

    def tidy(self, batch: Batch, place: Path) -> None:
        """Remove what is not needed once the batch's record is stored."""


@dataclass(frozen=True)
class Simulation:
    runner: Runner
    combine: Combine
    running: dict[str, Any]
    """The settings that decide what is simulated."""
    reading: dict[str, Any]
    """The settings that decide how a program's files are read, which can be done again without running it."""
    plain: bool
    """Whether records are plain numbers, whose names show if an output is short."""
    warnings: tuple[str, ...] = ()
    loaded: tuple[Path, ...] = ()
    """What a function's file has read on loading."""
    formats: Mapping[str, set[str]] = field(default_factory=dict)
    warn: Warn = field(default=warner(None))

    def as_simulated(self, point: Point) -> Point:
        """The point as the simulator got it, since a placeholder's format may round it."""
        return {name: as_written(value, self.formats.get(name, ())) for name, value in point.items()}

    def require_fillable(self, points: Iterable[Point]) -> None:
        """Refuse a format that some point cannot take, such as d for a test point between a grid's integers."""
        for point in {tuple(map(type, point.values())): point for point in points}.values():
            for name in point.keys() & self.formats.keys():
                for specification in filter(None, self.formats[name]):
                    with located(None, f"{name} = {point[name]}"):
                        fill(f"{{{name}:{specification}}}", point)


def prepare(campaign: Campaign, folder: Folder, *, local: bool = True) -> Simulation:
    """Check all that can be checked before anything runs. `folder` may hold earlier results."""
    spec = campaign.simulator
    with located(campaign.file):
        if isinstance(spec, CommandSpec):
            simulation = _command(campaign, spec, local)
        elif isinstance(spec, FunctionSimulatorSpec):
            simulation = _function(campaign, spec)
        elif isinstance(spec, SolverSpec):
            loaded = tuple(path for path, _ in getattr(spec.runner.function, "loaded_with", ()))
            simulation = Simulation(spec.runner, estimates, {}, {}, plain=False, loaded=loaded)
        else:
            simulation = _plugin(campaign, spec, folder)
        return _with_totals(simulation, campaign, folder)


def _with_totals(simulation: Simulation, campaign: Campaign, folder: Folder) -> Simulation:
    design, totals = campaign.design, campaign.simulator.totals
    if totals and not simulation.plain:
        cause = "only the numbers of a function or a result table can be totals"
        raise InputError(cause, place="simulator.totals", remedy="Leave it out.")
    size = batch_size(design, folder.load_state() if folder.stored() else None)
    if not (simulation.plain and design.events and size):
        return simulation
    if totals is None and size != design.events:
        warning = (
            "every observable is averaged over the batches. List those that are totals, such as counts, "
            "under totals in [simulator], or set totals = []"
        )
        return replace(simulation, warnings=(*simulation.warnings, warning))
    return replace(simulation, combine=Totals(simulation.combine, totals or (), design.events / size))


def output_reader(kind: str | None, options: Mapping[str, Any]) -> OutputReader:
    """A registered reader of event files, or without `kind` the reader of result tables."""
    if kind is None:
        return ResultTable(options.get("observables", ()))
    reader: OutputReader = load_plugin("outputs", kind)(**options)
    return reader


def _command(campaign: Campaign, spec: CommandSpec, local: bool) -> Simulation:
    options = dict(spec.reader.model_extra or {}) if spec.reader else {}
    kind = spec.reader.kind if spec.reader else None
    with located(campaign.file, "simulator.reader"):
        reader = output_reader(kind, options | _selection(spec))
    program = external_program(campaign, spec, reader)
    example = _example(campaign)
    warnings = _check_received(campaign, program.receives(example))
    name = spec.command[0].replace("{here}", str(campaign.here))
    made_by_run = Path(name).as_posix() in spec.links or "{" in name
    if local and not made_by_run and not shutil.which(name, path=spec.environment.get("PATH")):
        raise InputError(
            f"{name} is not executable" if Path(name).exists() else f"there is no program {name!r}",
            place="simulator.command",
            remedy='Give an executable\'s path, as in "{here}/program", with each argument as its own item.',
        )
    options.pop("observables", None)
    running = spec.model_dump(include={"command", "inputs", "links", "environment", "stdin"})
    reading = {"output": spec.output, "kind": kind, "options": options}
    formats = program.formats(example)
    return Simulation(
        program,
        reader.combine,
        running,
        reading,
        kind is None,
        warnings,
        formats=formats,
        warn=warner(reader),
    )


def _function(campaign: Campaign, spec: FunctionSimulatorSpec) -> Simulation:
    with located(campaign.file, "simulator.function"):
        function = load_function(spec.function, campaign.here)
    simulator = Function(function)
    _check_received(campaign, simulator.receives(_example(campaign)))
    runner = Hosted(partial(Function, function, spec.observables or ()), spec.timeout)
    loaded = tuple(path for path, _ in function.loaded_with)
    return Simulation(runner, simulator.combine, {"function": spec.function}, {}, plain=True, loaded=loaded)


def _plugin(campaign: Campaign, spec: PluginSpec, folder: Folder) -> Simulation:
    options = dict(spec.model_extra or {})
    state = folder.load_state() if folder.stored() else None
    stored = state.identity["simulator"] if state else {}
    with located(campaign.file, "simulator"):
        factory = load_plugin("simulators", spec.kind)
        # A folder keeps the physics that its results were made with, whatever the defaults have become.
        revisions = getattr(factory, "earlier_revisions", {}) if stored.get("kind") == spec.kind else {}
        earlier = revisions.get(stored.get("revision"), {})
        build = partial(factory, **{**earlier, **options}, **_selection(spec))
        simulator = build()
        if check := getattr(simulator, "check", None):
            check(_example(campaign))
    running = {
        "kind": spec.kind,
        "revision": stored["revision"] if earlier else getattr(simulator, "revision", None),
        **{key: value for key, value in options.items() if (key, value) not in earlier.items()},
    }
    kept = ", ".join(f"{key} = {json.dumps(value)}" for key, value in earlier.items() if key not in options)
    warning = (
        f"this folder was made with an earlier revision of {spec.kind}, so it goes on with {kept}. "
        "For the present defaults, choose a new --out folder"
    )
    runner = Hosted(build, spec.timeout)
    return Simulation(
        runner,
        simulator.combine,
        running,
        {},
        plain=False,
        warnings=(warning,) if kept else (),
        warn=warner(simulator),
    )


def _selection(spec: CommandSpec | PluginSpec) -> dict[str, list[str]]:
    return {"observables": spec.observables} if spec.observables else {}


def _example(campaign: Campaign) -> Batch:
    """A batch like those to come, for checks."""
    if campaign.design.file is not None:
        point = read_points(campaign.here / campaign.design.file, campaign)[0]
    else:
        point = {name: (axis.values or axis.bounds or (1.0,))[0] for name, axis in campaign.varied.items()}
    return Batch(campaign.complete(point), 1, batch_size(campaign.design, None))


def _check_received(campaign: Campaign, received: set[str]) -> tuple[str, ...]:
    if campaign.design.events and (absent := sorted({"seed", "events"} - received)):
        raise InputError(
            f"the simulator is not given {' or '.join(absent)}, so its batches could not be merged",
            place="design.events",
            remedy="Use {seed} and {events} in the command or an input; a function takes them as keywords.",
        )
    unused = [name for name in campaign.varied if name not in received]
    warning = f"no command or input passes on the parameter {listing(unused)}. Write {{NAME}}, without a $"
    return (warning,) if unused else ()
