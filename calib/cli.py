"""The `calib` command."""

import gc
import sys

import typer

from calib.commands import confirm, emulator, flow, qmd, simulate, study, suggest
from calib.core.errors import InputError
from calib.runtime.processes import POSIX
from calib.runtime.supervisor import supervise

_OBJECTS_A_COLLECTION = 100_000

app = typer.Typer(
    help="Bayesian calibration of expensive physics models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _module in (study, emulator, simulate, suggest, confirm, flow, qmd):
    for _command in _module.COMMANDS:
        app.command()(_command)


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    # Once NumPy is loaded, this is part of another program, which must not be forked.
    if POSIX and "numpy" not in sys.modules:
        supervise()
        # Imports and figures make millions of objects that stay. Searching them for cycles so often finds none.
        gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        remedy = "Look for a very large number among the settings, such as points, walkers or draws."
        print(f"error: {InputError(f'there is not enough memory. {error}', remedy=remedy)}", file=sys.stderr)
        sys.exit(2)
