"""The commands that store an emulator and predict with it."""

from pathlib import Path
from typing import Annotated

import typer

from calib.commands.common import Jobs
from calib.commands.study import StudyFile, Variant, finish


def emulate(
    study: StudyFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to store the emulator.")],
    variant: Variant = "",
    experiment: Annotated[
        str, typer.Option(metavar="NAME", help="Which, if there are several.", show_default=False)
    ] = "",
    jobs: Jobs = None,
) -> None:
    """Fit the emulator of a study's run table, check it, and store it."""
    from calib.checks.emulator.validation import validate_emulator
    from calib.core.checks import worst
    from calib.core.errors import InputError
    from calib.emulation.storage import load_emulator, save_emulator
    from calib.study.calibration import Study
    from calib.study.file.loading import load_study

    loaded = load_study(study, variant, with_data=False)
    if not isinstance(loaded, Study):
        raise InputError("a mixture study has no run table to emulate", file=study)
    if out.is_dir() or (out.exists() and out.stat().st_size):
        try:
            load_emulator(out)
        except InputError as error:
            raise InputError(
                "exists and is not an emulator", file=out, remedy="Choose another --out, or delete it."
            ) from error
    emulator, test_runs = loaded.emulate(experiment, jobs=jobs)
    save_emulator(emulator, out)
    checks = validate_emulator(emulator, test_runs).checks
    lines = [*emulator.notes, *(f"{check.status} {check.name}: {check.message}" for check in checks)]
    finish(worst(check.status for check in checks), "\n".join([*lines, f"Emulator: {out}"]))


def predict(
    emulator: Annotated[Path, typer.Argument(metavar="FILE", help="A stored emulator.")],
    points: Annotated[
        Path,
        typer.Argument(
            metavar="POINTS",
            help="A table with a column for each parameter, or a results folder or posterior.",
        ),
    ],
    with_noise: Annotated[
        bool, typer.Option("--with-noise", help="Add the scatter of one run to the error.")
    ] = False,
    features: Annotated[
        str,
        typer.Option(
            metavar="FILE.py:NAME", help="The function of its features, if it has any.", show_default=False
        ),
    ] = "",
) -> None:
    """Print an emulator's predictions and their errors as CSV: at each point, or over a posterior."""
    import numpy as np

    from calib.core.arrays import Array, as_points
    from calib.core.errors import listing, located
    from calib.emulation.storage import load_emulator
    from calib.formats.tables.reader import format_csv, read_table
    from calib.runtime.plugins import load_function

    model = load_emulator(emulator, load_function(features, Path()) if features else None)
    if points.is_dir() or points.suffix == ".nc":
        from calib.results.prediction import posterior_prediction

        with located(points):
            found, checks = posterior_prediction(model, points, with_noise)
        typer.echo(format_csv(found.reset_index().to_dict("list")), nl=False)
        for check in checks:
            typer.echo(f"{check.status} {check.name}: {check.message}", err=True)
        raise typer.Exit(3 if any(check.status == "fail" for check in checks) else 0)
    table = read_table(points)
    names = [name for name in model.parameters if name in table or name not in model.constant_parameters]
    given = as_points(table.finite(names), names)
    with located(points):
        prediction = model.predict(given)
    errors = np.hypot(prediction.sd, model.run_noise(given)) if with_noise else prediction.sd
    for name in set(names) - set(model.constant_parameters):
        low, high = model.reach[name]
        if outside := [
            table.labels[row] for row in np.flatnonzero((given[name] < low) | (given[name] > high))
        ]:
            typer.echo(
                f"warning: {name} is outside the design on {listing(outside)}; that is extrapolation.",
                err=True,
            )
    columns: dict[str, Array] = {}
    for column, name in enumerate(prediction.observables):
        columns |= {name: prediction.mean[:, column], f"{name}_error": errors[:, column]}
    typer.echo(format_csv(columns), nl=False)


COMMANDS = [emulate, predict]
