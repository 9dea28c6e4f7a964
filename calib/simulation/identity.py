"""Whether a folder's results belong to a campaign file as it now stands."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from calib.core.errors import InputError, listing, located
from calib.simulation.folder import Folder, State, batch_size, digest
from calib.simulation.simulators.building import Simulation
from calib.simulation.spec import Campaign, CommandSpec
from calib.simulation.watch import Watcher


def _fresh_state(
    campaign: Campaign, simulation: Simulation, watcher: Watcher, events_per_batch: int | None
) -> State:
    # A grid's values may change, as its points are matched one by one.
    ignored = {"unit", "label", *(["values"] if campaign.design.kind == "grid" else [])}
    identity = _as_stored(
        {
            "seed": campaign.seed,
            "parameters": {
                name: parameter.model_dump(exclude=ignored, exclude_defaults=True)
                for name, parameter in campaign.parameters.items()
            },
            "design": {"kind": campaign.design.kind, "events_per_batch": events_per_batch},
            "simulator": {key: value for key, value in simulation.running.items() if value not in (None, {})},
        }
    )
    with located(campaign.file):
        files = watcher.declared(simulation.loaded)
    key = digest(identity, {name: file.sha256 for name, file in files.items()})
    return State(key=key, identity=identity, reading=_as_stored(simulation.reading), files=files)


def open_state(
    campaign: Campaign, simulation: Simulation, folder: Folder, *, accept_edits: bool
) -> tuple[State, list[str]]:
    """The folder's state, or a new one if it holds no results; and any warnings."""
    design, old = campaign.design, folder.load_state()
    watcher = Watcher(campaign, folder.out)
    has_results = bool(folder.stored())
    new = _fresh_state(campaign, simulation, watcher, batch_size(design, old if has_results else None))
    warnings = [
        f"the folder {name} is too large to be watched unasked. List it under watch or unwatch in [simulator]"
        for name in watcher.too_large()
    ]
    if old is None:
        return new, warnings

    changes = list(_differences(old.identity, new.identity))
    edited = watcher.changed(old.files)
    if not has_results:
        same_points = old.identity["parameters"] == new.identity["parameters"]
        added = tuple(run for run in old.runs if run.added and same_points)
        base = new if changes or edited else old
        return base.model_copy(update={"reading": new.reading, "runs": added, "tests": ()}), warnings

    spec = campaign.simulator
    if isinstance(spec, CommandSpec) and spec.keep == "logs":
        changes += _differences(old.reading, new.reading, "simulator.reader")
    if changes:
        raise InputError(
            f"has changed since the results in {folder.out} were made: {'; '.join(changes[:6])}",
            file=campaign.file,
            remedy="Undo the change, or choose a new --out folder.",
        )
    if edited and not accept_edits:
        raise InputError(
            f"{listing(edited)} has changed since the results in {folder.out} were made",
            file=campaign.file,
            remedy="Choose a new --out folder. If finished runs would come out the same, add --accept-edits. "
            "If it is no input, list it under unwatch in [simulator].",
        )
    if edited:
        files = watcher.anew(old.files) | new.files
        return old.model_copy(update={"reading": new.reading, "files": files}), warnings
    warnings += [
        f"{name} has grown since the campaign began. If it is an input and not a log, use a new --out folder"
        for name in watcher.grown(old.files)
    ]
    if old.reading != new.reading:
        warnings.append("the output or its reader has changed, so the kept files are read again")
    # A log that was empty at first is no input now.
    newly_watched = {name: file for name, file in new.files.items() if not (file.may_grow and file.size)}
    return old.model_copy(update={"reading": new.reading, "files": newly_watched | old.files}), warnings


def _as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(settings, default=str)))


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        was, now = ("absent" if value is None else json.dumps(value) for value in (old, new))
        yield f"{key} was {was} and is now {now}"
