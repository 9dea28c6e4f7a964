"""`calib suggest` and `calib refine`."""

from pathlib import Path
from typing import Annotated

import typer

from calib.commands.common import Jobs, Scheduler, say
from calib.commands.simulate import CampaignFile
from calib.commands.study import Out, Seed, StudyFile, Variant, finish
from calib.core.errors import InputError

ExperimentName = Annotated[
    str, typer.Option(metavar="NAME", help="Whose runs, if the study has several tables.", show_default=False)
]


def suggest(
    study: StudyFile,
    points: Annotated[int, typer.Option("--points", "-n", metavar="N", help="How many points.")] = 10,
    out: Annotated[
        Path | None,
        typer.Option(metavar="POINTS.csv", help="The table to write; by default, standard output."),
    ] = None,
    campaign: Annotated[
        Path | None, typer.Option(metavar="CAMPAIGN.toml", help="Keep to this campaign's ranges and values.")
    ] = None,
    failed: Annotated[
        Path | None, typer.Option(metavar="FAILURES.csv", help="Keep away from these failed points.")
    ] = None,
    experiment: ExperimentName = "",
    variant: Variant = "",
    seed: Seed = None,
    jobs: Jobs = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace POINTS.csv if it exists.")] = False,
) -> None:
    """Propose the runs that most reduce the emulator's error where the posterior lives."""
    from calib.formats.tables.reader import format_csv, write_csv
    from calib.study.file.loading import load_study
    from calib.workflows import suggestion as suggesting

    loaded = load_study(study, variant)
    if out and (out.is_dir() or not out.suffix):
        out /= "points.csv"
    if out and out.exists():
        inputs = [study.parent / name for name in loaded.provenance.hashes]
        if any(path and path.exists() and out.samefile(path) for path in (*inputs, campaign, failed)):
            raise InputError(
                "is an input, and would be overwritten", file=out, remedy="Choose another --out."
            )
        if not overwrite:
            raise InputError("already exists", file=out, remedy="Choose another --out, or add --overwrite.")
    found = suggesting.suggest(
        loaded,
        points,
        experiment=experiment,
        campaign=campaign,
        failed=failed,
        seed=seed,
        jobs=jobs,
    )
    for line in (found.sentence, *(f"warning: {warning}" for warning in found.warnings)):
        say(line)
    if out:
        write_csv(out, found.points)
        say(f"Wrote {out}. Next: calib simulate {campaign or 'CAMPAIGN.toml'} --out FOLDER --add {out}")
    else:
        typer.echo(format_csv(found.points), nl=False)


def refine(
    study: StudyFile,
    campaign: CampaignFile,
    out: Out,
    budget: Annotated[int, typer.Option(metavar="N", help="Points in all, the campaign's design included.")],
    batch: Annotated[int, typer.Option(metavar="N", help="Points to add between fits.")] = 10,
    tolerance: Annotated[
        float, typer.Option(metavar="R", help="Stop once the emulator's error is below R times the data's.")
    ] = 0.0,
    experiment: ExperimentName = "",
    variant: Variant = "",
    seed: Seed = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate, fit and suggest in turn until the budget is spent. Run again, it resumes."""
    from calib.workflows import refinement

    try:
        done = refinement.refine(
            study,
            campaign,
            out,
            budget=budget,
            batch=batch,
            tolerance=tolerance,
            variant=variant,
            experiment=experiment,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            say=say,
        )
    except KeyboardInterrupt:
        say("Interrupted. Finished runs are kept, and the same command resumes.")
        raise typer.Exit(130) from None
    runs = done.campaign.runs
    if done.campaign.failures:
        say(f"warning: some runs failed. See {runs.with_name('failures.csv')}")
    finish(
        done.result.status, f"{done.result}\n{done.campaign.rows} runs: {runs}\nReport: {out / 'report.html'}"
    )


COMMANDS = [suggest, refine]
