"""The `calib` command."""

import sys

import typer

from calib.commands import emulator, flow, qmd, simulate, study, suggest
from calib.core.errors import InputError

app = typer.Typer(
    help="Bayesian calibration of expensive physics models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _module in (study, emulator, simulate, suggest, flow, qmd):
    for _command in _module.COMMANDS:
        app.command()(_command)


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
