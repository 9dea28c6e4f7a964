"""From a run table to an emulator."""

from calib.core.errors import InputError, listing
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.emulation.settings import BUILT_IN, EmulatorSettings
from calib.emulation.table import first_look
from calib.runtime.parallel import Workers
from calib.runtime.plugins import load_plugin

MOST_RUNS = 5000
MOST_OBSERVABLES = 2000
MOST_CELLS = 2_500_000
"""The most cells that a run table may have. A table of this size takes about 4 GB."""
MOST_PARAMETERS = 100
_MOST_WORK = 3e12
"""The most work that a fit may take, in processes times runs cubed."""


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

    Returns:
        The emulator, which is a forward model of the table's observables.
    """
    settings, cheap = settings or EmulatorSettings(), None
    require_fittable(runs, settings, cheap_runs)
    if cheap_runs is not None:
        cheap = Emulator.chosen(_shared(cheap_runs, runs), _for_cheap(settings), seed, workers, None)
    return Emulator.chosen(runs, settings, seed, workers, cheap)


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
    """The settings for the cheap runs. That the expensive simulator is exact says nothing of the cheap one."""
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
