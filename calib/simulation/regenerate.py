"""Making one row of a run table again from its seed."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from calib.core.errors import InputError
from calib.core.simulator import Batch, Record
from calib.formats.tables.reader import TextTable, read_table
from calib.runtime.host import close_host
from calib.simulation.folder import Folder, batch_size
from calib.simulation.plan import batch_count
from calib.simulation.points import as_given
from calib.simulation.rows import Columns, RunRow, columns_of
from calib.simulation.seeds import batch_seed
from calib.simulation.simulators.building import Runner, prepare
from calib.simulation.simulators.failures import RunFailed
from calib.simulation.spec import Campaign, Point, load_campaign

_MOST_SKIPPED_BATCHES = 10


@dataclass(frozen=True)
class Regenerated:
    columns: Columns
    """The new row."""
    differing: tuple[str, ...]
    """The columns in which it differs from the table's by more than rounding."""


def regenerate(campaign: Campaign | str | Path, table: str | Path, run: int) -> Regenerated:
    """Simulate one row of a run table again from its seed. Nothing is stored.

    Args:
        campaign: A campaign file, or a loaded one.
        table: Its runs.csv or test.csv.
        run: The row's number in the column `run`.

    Returns:
        The new row, and the columns in which it differs from the table's.
    """
    campaign = campaign if isinstance(campaign, Campaign) else load_campaign(campaign)
    folder = Folder(Path(table).parent)
    simulation, rows = prepare(campaign, folder), read_table(table)
    numbers = rows.numbers("run").tolist()
    if run not in numbers:
        raise InputError(f"has no run {run}", file=table, remedy="Take the number from the column run.")
    row = numbers.index(run)
    made = {"run": run, "seed": round(_cell(rows, "seed", row))}
    point = campaign.complete(
        {name: as_given(_cell(rows, name, row), axis) for name, axis in campaign.varied.items()}
    )
    if size := campaign.design.events and batch_size(campaign.design, folder.load_state()):
        made["events"] = round(_cell(rows, "events", row))
    try:
        records = _records(
            simulation.runner, point, made["seed"], size, batch_count(campaign, made.get("events"), size)
        )
    except RunFailed as failure:
        raise InputError(f"run {run} failed: {failure}", file=campaign.file) from failure
    finally:
        close_host()
    listed = campaign.simulator.observables if simulation.plain else None
    columns = columns_of([RunRow(made | simulation.as_simulated(point), simulation.combine(records))], listed)
    differing = [
        name for name, (new,) in columns.items() if name in rows and _differ(new, rows.numbers(name)[row])
    ]
    return Regenerated(columns, tuple(differing))


def _records(runner: Runner, point: Point, seed: int, size: int | None, wanted: int) -> list[Record]:
    """The records of one run. A batch that always fails is passed over, as it is missing from the table's row too."""
    records: list[Record] = []
    skipped = 0
    with tempfile.TemporaryDirectory() as scratch:
        while len(records) < wanted:
            index = len(records) + skipped
            try:
                records.append(
                    runner.run(
                        Batch(point, batch_seed(seed, index), size),
                        Path(scratch, "run", str(index)),
                        "",
                        lambda used: None,
                    )
                )
            except RunFailed:
                skipped += 1
                if size is None or skipped > _MOST_SKIPPED_BATCHES:
                    raise
    return records


def _cell(table: TextTable, name: str, row: int) -> float:
    return float(table.finite([name])[row, 0])


def _differ(new: float | str | None, old: float) -> bool:
    value = math.nan if new is None else float(new)
    return not (math.isclose(value, old, rel_tol=1e-9) or (math.isnan(value) and math.isnan(old)))
