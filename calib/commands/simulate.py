"""`calib simulate`, `calib regenerate` and `calib collect`."""

import errno
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from calib.commands.common import Jobs, Scheduler, say
from calib.core.errors import InputError, listing

CampaignFile = Annotated[Path, typer.Argument(metavar="CAMPAIGN.toml", help="The campaign file.")]

_MOST_LISTED = 10


def simulate(
    campaign: CampaignFile,
    out: Annotated[Path, typer.Option(help="The folder for runs.csv, test.csv, results and logs.")],
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    add: Annotated[
        Path | None, typer.Option(metavar="POINTS.csv", help="Add this table's points to the campaign.")
    ] = None,
    accept_edits: Annotated[
        bool, typer.Option("--accept-edits", help="Keep finished runs though the simulator has changed.")
    ] = False,
    no_repeat: Annotated[
        bool, typer.Option("--no-repeat", help="Do not repeat a finished batch to test the simulator.")
    ] = False,
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Run nothing; write the tables from what has finished.")
    ] = False,
    local: Annotated[bool, typer.Option("--local", help="Run here, though the file has a [queue].")] = False,
) -> None:
    """Run a simulator over a design. Run again, it resumes."""
    from calib.runtime.parallel import Workers
    from calib.simulation import campaign as campaigns

    resume = "Finished runs are kept, and the same command resumes."
    try:
        outcome = campaigns.simulate(
            campaign,
            out,
            workers=Workers(jobs, scheduler),
            add=add,
            accept_edits=accept_edits,
            repeat=not no_repeat,
            tables_only=tables_only,
            local=local,
            say=say,
        )
    except KeyboardInterrupt:
        say(f"Interrupted. {resume}")
        raise typer.Exit(130) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(error.strerror or "", file=out, remedy=f"Make room. {resume}") from error

    if outcome.failures:
        runs = len({failure.run.name for failure in outcome.failures})
        say(f"warning: {_runs(runs)} failed, wholly or in part. See {out / 'failures.csv'}")
        _list([f"{failure.run.name}: {failure.cause}" for failure in outcome.failures])
        say("The same command tries them again.")
    if outcome.unfinished:
        say(f"warning: the tables lack {outcome.unfinished} runs or batches that have not finished")
    say(f"Wrote {_runs(outcome.rows)} to {outcome.runs}")
    if outcome.test_runs:
        say(f"Wrote {_runs(outcome.test_rows)} to {outcome.test_runs}")


def regenerate(
    campaign: CampaignFile,
    table: Annotated[Path, typer.Argument(metavar="TABLE.csv", help="The campaign's runs.csv or test.csv.")],
    run: Annotated[int, typer.Argument(help="The row's number in the column run.")],
) -> None:
    """Simulate one row of a run table afresh from its seed, and print it as CSV."""
    from calib.formats.tables.reader import format_csv
    from calib.simulation import regenerate as regenerating

    fresh = regenerating.regenerate(campaign, table, run)
    sys.stdout.write(format_csv(fresh.columns))
    if fresh.differing:
        say(f"The new run differs from the table's in {listing(fresh.differing)}")
        raise typer.Exit(3)
    say("The new run equals the table's.")


def collect(
    table: Annotated[
        Path, typer.Argument(metavar="FILES.csv", help="A column file, and a column for each parameter.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUNS.csv", help="The run table to write.")],
    folder: Annotated[Path | None, typer.Option(help="Where the files are, if not beside the table.")] = None,
    reader: Annotated[
        str | None, typer.Option(help="table (the default for .csv files), flow, or a plug-in's name.")
    ] = None,
    observable: Annotated[
        list[str] | None, typer.Option(help="A name or pattern to take from event files; repeat for more.")
    ] = None,
    settings: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="The reader's options.")] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace RUNS.csv if it exists.")] = False,
) -> None:
    """Make a run table from existing outputs and a table of each file's parameters."""
    from calib.core.settings import read_toml
    from calib.formats.tables.reader import write_csv
    from calib.runtime.parallel import Workers
    from calib.simulation import collect as collecting

    if out.is_dir() or not out.suffix:
        out /= "runs.csv"
    if out.exists() and (not overwrite or (table.exists() and out.samefile(table))):
        raise InputError("already exists", file=out, remedy="Choose another --out, or add --overwrite.")
    options = (read_toml(settings) if settings else {}) | ({"observables": observable} if observable else {})
    workers = Workers(jobs, scheduler)
    collected = collecting.collect(table, folder=folder, reader=reader, options=options, workers=workers)
    write_csv(out, collected.columns)
    for warning in collected.warnings:
        say(f"warning: {warning}")
    if collected.failures:
        say("warning: these outputs are left out:")
        _list(collected.failures, len(collected.failures))
    say(f"Wrote {_runs(len(collected.columns['run']))} to {out}")


def _runs(count: int) -> str:
    return "1 run" if count == 1 else f"{count} runs"


def _list(lines: Sequence[str], most: int = _MOST_LISTED) -> None:
    for line in lines[:most]:
        say(f"  {line}")
    if len(lines) > most:
        say(f"  and {len(lines) - most} more")


COMMANDS = [simulate, regenerate, collect]
