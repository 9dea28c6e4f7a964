"""From a run table to an emulator."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from calib.core.errors import InputError, listing
from calib.core.runs import RunTable
from calib.emulation.cheap import CheapModel
from calib.emulation.emulator import Emulator
from calib.emulation.selection.blend import by_loss
from calib.emulation.selection.choice import explain, weigh_cheap_runs
from calib.emulation.selection.search import ModelSearch
from calib.emulation.settings import BUILT_IN, EmulatorSettings
from calib.emulation.table import UnitCube, examine, first_look
from calib.runtime.parallel import Workers
from calib.runtime.plugins import load_plugin

MOST_RUNS = 5000
MOST_OBSERVABLES = 2000
MOST_CELLS = 2_500_000
"""A table of this size takes about 4 GB."""
MOST_PARAMETERS = 100
_MOST_WORK = 3e12
"""Processes times runs cubed."""


def fit_emulator(
    runs: RunTable,
    settings: EmulatorSettings | None = None,
    *,
    cheap_runs: RunTable | None = None,
    seed: int = 0,
    workers: Workers | None = None,
) -> Emulator:
    """Choose, fit and calibrate an emulator.

    Args:
        runs: The training runs.
        settings: By default, everything is chosen by cross-validation.
        cheap_runs: Runs of a cheaper, biased simulator, at any points. They are used if they cut the error.
        seed: Deals the runs into folds, and seeds the networks.
        workers: Where to fit. The numbers do not depend on it.
    """
    settings, cheap = settings or EmulatorSettings(), None
    require_fittable(runs, settings, cheap_runs)
    if cheap_runs is not None:
        cheap = choose_emulator(_shared(cheap_runs, runs), _for_cheap(settings), seed, workers, None)
    return choose_emulator(runs, settings, seed, workers, cheap)


def choose_emulator(
    runs: RunTable, settings: EmulatorSettings, seed: int, workers: Workers | None, cheap: Emulator | None
) -> Emulator:
    with threadpool_limits(1):
        table, cube = examine(runs, settings), UnitCube.around(runs)
        search = ModelSearch(
            table, cube, settings, seed, workers, CheapModel(cheap, runs, cube) if cheap else None
        )
        trials, dropped = search.run()
        account = None
        if cheap:
            linked, also_dropped = search.run(linked=True)
            account = weigh_cheap_runs(search, trials, linked)
            if account.used:
                trials, dropped = trials + linked, dropped + also_dropped
        trials.sort(key=by_loss)
        guide = search.guide(trials)
        blend, weights = search.cross_validation.blend(trials, guide)
        others = [trial for index, trial in enumerate(trials) if index != np.argmax(weights.sum(axis=1))]
        alternative = search.cross_validation.blend(others[:1], guide, scored=False)[0] if others else None
        choice = replace(explain(search, trials, weights, dropped), cheap=account)
        return Emulator(table, settings, seed, cube, choice, blend, alternative, cheap)


def require_fittable(
    runs: RunTable, settings: EmulatorSettings | None = None, cheap_runs: RunTable | None = None
) -> None:
    """Raise at once what a fit would: a table is too large, too short or has nothing to emulate."""
    settings = settings or EmulatorSettings()
    _require_within_limits(runs, settings)
    first_look(runs, settings)
    if settings.kind != BUILT_IN:
        load_plugin("emulators", settings.kind, (BUILT_IN,))
        if cheap_runs is not None:
            raise InputError(
                f"the emulator {settings.kind!r} cannot use cheap runs", remedy="Remove one of the two."
            )
    if cheap_runs is not None:
        require_fittable(_shared(cheap_runs, runs), _for_cheap(settings))


def _shared(cheap: RunTable, runs: RunTable) -> RunTable:
    """The cheap runs, with the observables that the expensive ones have too."""
    if differing := sorted({*cheap.parameters} ^ {*runs.parameters}):
        raise InputError(
            f"the cheap and the expensive runs differ in the parameters {listing(differing)}",
            file=cheap.source,
            remedy="Give both the same columns. One that the cheap simulator ignores may be constant.",
        )
    if not (names := [name for name in runs.observables if name in cheap.observables]):
        raise InputError(
            "the cheap runs have none of the emulated observables",
            file=cheap.source,
            remedy=f"Name their columns as in the expensive runs: {listing(runs.observables)}.",
        )
    return cheap.select(names)


def _for_cheap(settings: EmulatorSettings) -> EmulatorSettings:
    """That the expensive simulator is exact says nothing of the cheap one."""
    return settings.model_copy(update={"noise": "auto"}) if settings.noise == "none" else settings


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
