"""What surrounds every call of users' code, so that the call leaves the process as it found it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from calib.runtime.dependencies import unrecorded
from calib.runtime.isolation import place_for_call
from calib.runtime.supervisor import announce


class Exited(RuntimeError):
    """Users' code called `sys.exit`."""


@contextmanager
def calling(origin: str, folder: str | None = None) -> Iterator[None]:
    """Run the block as the code that `origin` names. It expects to be in `folder`, or else in the working directory."""
    place = place_for_call(folder)
    before, outer = os.getcwd(), announce(origin)  # noqa: PTH109
    try:
        if place != before:
            os.chdir(place)
        with np.errstate():
            yield
    except SystemExit as stop:
        given = "" if stop.code is None else repr(stop.code)
        raise Exited(f"it called sys.exit({given})").with_traceback(stop.__traceback__) from None
    finally:
        announce(outer)
        with unrecorded():
            os.chdir(before)
