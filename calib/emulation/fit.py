"""From a run table to an emulator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from calib.core.errors import InputError, did_you_mean, listing
from calib.core.runs import RunTable
from calib.emulation.cheap import ParameterMap
from calib.emulation.design import Design, UnitCube
from calib.emulation.emulator import Emulator
from calib.emulation.features import Features
from calib.emulation.settings import BUILT_IN, EmulatorSettings
from calib.emulation.table import first_look
from calib.runtime.parallel import Workers
from calib.runtime.plugins import load_plugin

CheapParameters: TypeAlias = Mapping[str, str | float]

MOST_RUNS = 5000
MOST_OBSERVABLES = 2000
MOST_CELLS = 2_500_000
"""The most cells that a run table may have. A table of this size takes about 4 GB."""
MOST_PARAMETERS = 100
_MOST_UNRELATED = 300
_MOST_WORK = 3e12
"""The most work that a fit may take, in processes times runs cubed."""


def fit_emulator(
    runs: RunTable,
    settings: EmulatorSettings | None = None,
    *,
    cheap_runs: RunTable | None = None,
    cheap_parameters: CheapParameters | None = None,
    seed: int = 0,
    workers: Workers | None = None,
) -> Emulator:
    """Choose, fit and calibrate an emulator.

    Args:
        runs: The training runs.
        settings: By default, everything is chosen by cross-validation.
        cheap_runs: Runs of a cheaper simulator or of another system, at any points. They are used if they cut the error.
        cheap_parameters: For parameters of the cheap runs: their name in `runs`, or the value at which to hold them.
        seed: Deals the runs into folds, and seeds the networks.
        workers: Where to fit. The numbers do not depend on it.

    Returns:
        The emulator, which is a forward model of the table's observables.
    """
    settings = settings or EmulatorSettings()
    require_fittable(runs, settings, cheap_runs, cheap_parameters)
    if cheap_runs is None:
        return Emulator.chosen(runs, settings, seed, workers, None)
    aligned, held = _aligned(cheap_runs, runs, cheap_parameters or {})
    cheap = Emulator.chosen(aligned, _for_cheap(settings, aligned), seed, workers, None)
    return Emulator.chosen(runs, settings, seed, workers, cheap, held)


def require_fittable(
    runs: RunTable,
    settings: EmulatorSettings | None = None,
    cheap_runs: RunTable | None = None,
    cheap_parameters: CheapParameters | None = None,
) -> None:
    """Raise at once what a fit would: a table is too large, too short or has nothing to emulate."""
    settings = settings or EmulatorSettings()
    _require_within_limits(runs, settings)
    first_look(runs, settings)
    if settings.features and not Features.of(settings.features, runs, UnitCube.around(runs)).names:
        raise InputError(
            "no feature varies among the runs",
            place="emulator.features",
            remedy="Return a dictionary of the quantities that the simulator responds to.",
        )
    if settings.kind != BUILT_IN:
        load_plugin("emulators", settings.kind, (BUILT_IN,))
        if cheap_runs is not None:
            raise InputError(
                f"the emulator {settings.kind!r} cannot use cheap runs", remedy="Remove one of the two."
            )
    if cheap_runs is not None:
        aligned = _aligned(cheap_runs, runs, cheap_parameters or {})[0]
        require_fittable(aligned, _for_cheap(settings, aligned))
    elif cheap_parameters:
        raise InputError("cheap_parameters goes with cheap_runs", remedy="Add those, or remove it.")


def _aligned(cheap: RunTable, runs: RunTable, given: CheapParameters) -> tuple[RunTable, ParameterMap]:
    """The cheap runs under the expensive ones' names, and the values of the parameters that only they have."""
    for name, value in given.items():
        for each, table in ((name, cheap), *([(value, runs)] if isinstance(value, str) else [])):
            if each not in table.parameters:
                cause, remedy = (
                    f"{table.source} has no parameter {each!r}",
                    did_you_mean(each, table.parameters),
                )
                raise InputError(cause, place="cheap_parameters", remedy=remedy)
        low, high = Design.of(cheap).reach[name]
        if not isinstance(value, str) and not low <= value <= high:
            cause = f"{name} = {value:g} lies outside the cheap runs"
            raise InputError(cause, place="cheap_parameters", remedy=f"Keep it between {low:g} and {high:g}.")
    held = {name: float(value) for name, value in given.items() if not isinstance(value, str)}
    names = tuple(name if name in held else str(given.get(name, name)) for name in cheap.parameters)
    cheap, box = replace(cheap, parameters=names), Design.of(runs).box
    ours, theirs = (
        [name for name in box if name not in names],
        [name for name in names if name not in (*box, *held)],
    )
    if theirs or any(not np.isclose(*box[name], atol=0) for name in ours):
        raise InputError(
            f"the cheap and the expensive runs differ in the parameters {listing(sorted(ours + theirs))}",
            file=cheap.source,
            remedy="Match their names with `cheap_parameters`, which can also hold one of the cheap runs' at a value. "
            "For one that the cheap simulator ignores, add a constant column.",
        )
    constants = np.tile([box[name][0] for name in ours], (len(cheap), 1))
    cheap = replace(cheap, parameters=(*names, *ours), inputs=np.hstack([cheap.inputs, constants]))
    # Where every observable has a namesake, the others would add little but time.
    if set(runs.observables) <= set(cheap.observables) and len(cheap.observables) > _MOST_UNRELATED:
        cheap = cheap.select(runs.observables)
    return cheap, tuple((name, value, 0.0) for name, value in held.items())


def _for_cheap(settings: EmulatorSettings, cheap: RunTable) -> EmulatorSettings:
    """The settings for the cheap runs. That the expensive simulator is exact says nothing of the cheap one."""
    changes: dict[str, object] = {"noise": "auto"} if settings.noise == "none" else {}
    if settings.features and not Features.of(settings.features, cheap, UnitCube.around(cheap)).names:
        changes["features"] = None
    return settings.model_copy(update=changes)


def _require_within_limits(runs: RunTable, settings: EmulatorSettings) -> None:
    count, observables = runs.outputs.shape
    processes = observables if settings.basis == "observables" else min(observables, settings.components or 0)
    fewer_runs = "Average replicates into one run with an error, or keep the runs nearest to the data."
    fewer_observables = "Emulate only the observables that are compared with data, or merge bins."
    limits = [
        (count, MOST_RUNS, "runs", fewer_runs),
        (observables, MOST_OBSERVABLES, "observables", fewer_observables),
        (count * observables, MOST_CELLS, "values", fewer_observables),
        (len(runs.parameters), MOST_PARAMETERS, "parameters", "Check which columns are parameters."),
        (
            processes,
            int(_MOST_WORK / max(count, 1000) ** 3),
            "processes",
            "Leave `basis` and `components` out.",
        ),
    ]
    for size, most, what, remedy in limits:
        if size > most:
            raise InputError(
                f"{size:,} {what} are too many for an emulator of this table: the limit is {most:,}",
                file=runs.source,
                remedy=remedy,
            )
