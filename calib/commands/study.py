"""The commands that make, check and run a study."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calib.commands.common import Jobs, Scheduler

if TYPE_CHECKING:
    from calib.core.checks import Status

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Variant = Annotated[
    str, typer.Option(metavar="NAME", help="A variant that the study defines.", show_default=False)
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="In place of the study's seed.")]
Restart = Annotated[bool, typer.Option("--restart", help="Discard the checkpoint of an interrupted run.")]


def say(message: object) -> None:
    typer.echo(str(message), err=True)


def finish(status: "Status", message: str) -> None:
    say(message)
    if status == "fail":
        raise typer.Exit(3)


def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the study.")],
    runs: Annotated[Path | None, typer.Option(metavar="FILE", help="Start from your own run table.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Your measurements.")] = None,
    test_runs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Runs kept for judging the emulator.")
    ] = None,
    parameters: Annotated[
        str, typer.Option(metavar="A,B", help="The columns that are parameters.", show_default=False)
    ] = "",
) -> None:
    """Start a study: a small example, or one for your own files."""
    from calib.core.errors import InputError
    from calib.workflows.starter import example_study, study_for_runs

    if runs:
        path, names = study_for_runs(
            folder, runs, data, test_runs, [name.strip() for name in parameters.split(",") if name]
        )
        typer.echo(
            f"The parameters are {', '.join(names)}. Check them and their priors in the study file.", err=True
        )
    elif data or test_runs or parameters:
        raise InputError("--data, --test-runs and --parameters need --runs")
    else:
        path = example_study(folder)
    typer.echo(f"Wrote {path}. Next: calib run {path} --out {folder / 'results'}", err=True)


def check(study: StudyFile, variant: Variant = "") -> None:
    """Find every problem in a study's inputs, without sampling."""
    from calib.workflows.comparison import load_variants

    studies = load_variants(study, [variant] if variant else [])
    for notice in dict.fromkeys(notice for study in studies.values() for notice in study.check()):
        typer.echo(f"note: {notice}", err=True)
    typer.echo(f"No problems in {study} ({', '.join(studies)}).", err=True)


def run(
    study: StudyFile,
    out: Out,
    variant: Variant = "",
    seed: Seed = None,
    jobs: Jobs = None,
    restart: Restart = False,
) -> None:
    """Calibrate, check, and write the posterior and its report."""
    from calib.study.file.loading import load_study

    result = load_study(study, variant).run(out, seed=seed, jobs=jobs, restart=restart, on_result=say)
    finish(result.status, f"Report: {out / 'report.html'}")


def validate(
    study: StudyFile,
    out: Out,
    variant: Variant = "",
    seed: Seed = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    restart: Restart = False,
) -> None:
    """All that `run` gives, plus closure, stability and sensitivity."""
    from calib.study.file.loading import load_study

    loaded = load_study(study, variant)
    result = loaded.run(
        out, seed=seed, validate=True, jobs=jobs, scheduler=scheduler, restart=restart, on_result=say
    )
    finish(result.status, f"Report: {out / 'report.html'}")


def report(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of an earlier run.")],
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="By default, that of the run.")] = None,
    jobs: Jobs = None,
) -> None:
    """Draw earlier results again with the study's present settings, without sampling."""
    from calib.results.stored import read_folder
    from calib.study.file.loading import load_study
    from calib.workflows.redrawing import redraw

    variant = read_folder(out).findings.variant if variant is None else variant
    result = redraw(load_study(study, variant), out, jobs=jobs)
    finish(result.status, f"{result}\nReport: {out / 'report.html'}")


def compare(
    study: StudyFile,
    out: Out,
    variant: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this variant; may be repeated.")
    ] = None,
    seed: Seed = None,
    jobs: Jobs = None,
    restart: Restart = False,
    same_data: Annotated[
        bool,
        typer.Option(
            "--same-data", help="Different log-likelihood functions fit the same data: give Bayes factors."
        ),
    ] = False,
    average: Annotated[
        str | None, typer.Option(metavar="METHOD", help="Average them too: by evidence or stacking.")
    ] = None,
) -> None:
    """Run a study and its variants, and compare them in a table and a plot."""
    from calib.core.checks import worst
    from calib.core.errors import located
    from calib.results import averaging
    from calib.results.publishing import retire
    from calib.results.result import require_room_for_result
    from calib.workflows.comparison import load_variants, require_averageable, run_variants, save_comparison

    studies = load_variants(study, variant or [])
    if average is not None:
        with located(study):
            require_averageable(studies, average)
        require_room_for_result(out / "average", next(iter(studies.values())).provenance)
    results = run_variants(studies, out, seed=seed, jobs=jobs, restart=restart)
    lines = [f"{name}: {result.status}" for name, result in results.items()]
    if (out / "average").is_dir() and average is None and (earlier := retire(out / "average")):
        lines.append(f"The average of an earlier comparison has moved to {earlier}")
    try:
        if average is not None:
            with located(study):
                mixed = averaging.average(results, average, same_data=same_data)
            results[mixed.findings.variant] = mixed
            lines += [str(mixed), f"Average: {mixed.save(out / 'average')}"]
    finally:
        # The comparison stands even if the average is refused.
        lines.append(f"Comparison: {save_comparison(results, out, same_data=same_data)}")
    finish(worst(result.status for result in results.values()), "\n".join(lines))


COMMANDS = [new, check, run, validate, report, compare]
