"""From stored records to runs.csv, test.csv and failures.csv."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from calib.core.errors import InputError, did_you_mean
from calib.core.simulator import Record
from calib.formats.tables.reader import format_csv
from calib.simulation.batches import why_short
from calib.simulation.folder import Folder
from calib.simulation.plan import BatchJob, PlannedRun
from calib.simulation.rows import Columns, RunRow, columns_of
from calib.simulation.simulators.building import Simulation
from calib.simulation.simulators.results import names_in


@dataclass(frozen=True)
class Failure:
    run: PlannedRun
    batch: int | None
    """The batch that failed, or None if the batches finished but could not be combined."""
    cause: str
    logs: Path
    """The run's logs, relative to the campaign's folder."""


@dataclass
class Tables:
    rows: dict[str, list[RunRow]] = field(default_factory=lambda: {"runs.csv": [], "test.csv": []})
    failures: list[Failure] = field(default_factory=list)
    unusable: list[BatchJob] = field(default_factory=list)
    """Jobs whose stored record is damaged or short."""
    required: tuple[str, ...] = ()
    unfinished: int = 0
    """Batches that have neither a record nor a known cause of failure."""


def tabulate(
    jobs: Sequence[Sequence[BatchJob]],
    folder: Folder,
    simulation: Simulation,
    required: tuple[str, ...],
    causes: Mapping[str, str],
) -> Tables:
    """The tables' rows and failures. `jobs` holds each run's batches, and `causes` says why a record is missing."""
    stored = folder.stored()
    plain: dict[str, Record | None] = {}
    if simulation.plain:
        plain = {job.record: folder.load_record(job.record) for batches in jobs for job in batches}
        # Unless the observables are listed, an output is short if it lacks any that another has.
        found = dict.fromkeys(name for record in plain.values() if record for name in names_in(record))
        if found and (unknown := [name for name in required if name not in found]):
            raise InputError(
                f"no finished run gives {unknown[0]!r}",
                place="simulator.observables",
                remedy=did_you_mean(unknown[0], found),
            )
        required = required or tuple(found)
    tables = Tables(required=required)
    for batches in jobs:
        run, records = batches[0].run, []
        logs = (folder.work / run.name).relative_to(folder.out)
        for job in batches:
            record = plain[job.record] if plain else folder.load_record(job.record)
            fault = "its stored result is damaged" if record is None else why_short(record, required)
            if record is not None and not fault:
                records.append(record)
            elif job.record in stored:
                tables.unusable.append(job)
                tables.failures.append(Failure(run, job.index, causes.get(job.record, fault), logs))
            elif job.record in causes:
                tables.failures.append(Failure(run, job.index, causes[job.record], logs))
            else:
                tables.unfinished += 1
        if records:
            size = batches[0].batch.events
            events = {} if size is None else {"events": size * len(records)}
            given = {"run": run.number, "seed": run.seed, **events, **simulation.as_simulated(run.parameters)}
            try:
                tables.rows[run.table].append(
                    RunRow(given, simulation.combine(records), simulation.warn(records))
                )
            except InputError as error:
                tables.failures.append(Failure(run, None, str(error), logs))
    return tables


def write_tables(tables: Tables, folder: Folder) -> None:
    contents = {name: rows and columns_of(rows, tables.required) for name, rows in tables.rows.items()}
    for name, columns in {**contents, "failures.csv": _failure_columns(tables.failures)}.items():
        if columns:
            folder.write_table(name, format_csv(columns))
        # Among the unfinished batches may be those that failed in an earlier session.
        elif not (name == "failures.csv" and tables.unfinished):
            folder.remove_table(name)


def _failure_columns(failures: Sequence[Failure]) -> Columns:
    rows = [
        RunRow(
            {
                "table": failure.run.table,
                "run": failure.run.number,
                "batch": failure.batch,
                "seed": failure.run.seed,
                **failure.run.parameters,
                "cause": failure.cause,
                "logs": failure.logs.as_posix(),
            },
            {},
        )
        for failure in failures
    ]
    return columns_of(rows) if rows else {}
