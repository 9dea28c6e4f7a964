"""`calib confirm`."""

from pathlib import Path
from typing import Annotated

import typer

from calib.commands.common import Jobs, Scheduler, say
from calib.commands.study import StudyFile, finish
from calib.commands.suggest import ExperimentName


def confirm(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of an earlier run.")],
    campaign: Annotated[
        Path | None,
        typer.Option(metavar="CAMPAIGN.toml", help="Make the runs with this campaign's simulator."),
    ] = None,
    runs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the runs that were made at the written points.")
    ] = None,
    points: Annotated[int, typer.Option("--points", "-n", metavar="N", help="How many runs.")] = 10,
    experiment: ExperimentName = "",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Test an emulated result against real runs at its best fit and at posterior draws."""
    from calib.workflows import confirming

    done = confirming.confirm(
        study,
        out,
        count=points,
        campaign=campaign,
        runs=runs,
        experiment=experiment,
        jobs=jobs,
        scheduler=scheduler,
        say=say,
    )
    if done.result is None:
        named = f" --experiment {experiment}" * bool(experiment)
        say(
            f"Wrote {done.points}. Run these points, and then: calib confirm {study} --out {out}{named} --runs RUNS.csv"
        )
        return
    passed = [
        check.message
        for check in done.result.checks
        if (check.name, check.status) == ("confirmation", "pass")
    ]
    table = [f"The runs, which may join the study's under `runs` in [model]: {done.runs}"] * bool(done.runs)
    finish(
        done.result.status, "\n".join([str(done.result), *passed, *table, f"Report: {out / 'report.html'}"])
    )


COMMANDS = [confirm]
