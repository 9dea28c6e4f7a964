"""A Python simulator in a host process, so that a crash or a hang costs only one batch.

Each worker keeps its host between batches, so imports and compilation are paid for once.
"""

import os
import random
import secrets
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from calib.core.errors import InputError
from calib.core.simulator import Batch, Record, Simulator
from calib.runtime.calls import calling
from calib.runtime.dependencies import Dependencies, unrecorded
from calib.runtime.host import Crashed, Progress, close_host, in_host
from calib.simulation.folder import TURNS
from calib.simulation.simulators.failures import RunFailed, last_words, time_limit

_built: list[Simulator] = []
_used = Dependencies()
"""In a host, its one simulator and all that this has read."""


@dataclass(frozen=True)
class Hosted:
    build: Callable[[], Simulator]
    """Makes the simulator, and crosses to the host in its place, since that may hold compiled code."""
    timeout: float | None
    token: str = field(default_factory=secrets.token_hex)
    """Tells this campaign's host from one that an earlier campaign left in a worker."""

    def run(self, batch: Batch, place: Path, stamp: str, note: Callable[[Dependencies], None]) -> Record:
        log = _log(place)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        try:
            answer = in_host(partial(self._run, batch, log), place.parents[1] / TURNS, self.token)
        except TimeoutError:
            raise time_limit(self.timeout) from None
        except Crashed as crash:
            close_host()
            raise RunFailed(f"the simulator ended its process: {crash}{last_words(log)}") from crash
        if isinstance(answer, str):
            raise RunFailed(answer)
        record, used = answer
        note(used)
        return record

    def recover(self, batch: Batch, place: Path, stamps: Collection[str]) -> list[Callable[[], Record]]:
        """Nothing, since a result that was not stored existed only in memory."""
        return []

    def tidy(self, batch: Batch, place: Path) -> None:
        if _log(place).stat().st_size == 0:
            _log(place).unlink()

    def _run(self, batch: Batch, log: Path, progress: Progress) -> tuple[Record, Dependencies] | str:
        """The batch's record with all that the host has read, or the cause of its failure."""
        with unrecorded(), log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        try:
            with calling("the simulator"), _used.recording():
                if not _built:
                    _built.append(self.build())
                # Start-up, and the wait for a turn, are outside the time limit.
                progress.limit(self.timeout)
                # Code that draws from the global generators is then repeatable too.
                random.seed(batch.seed)
                np.random.seed(batch.seed)  # noqa: NPY002
                return {name: np.asarray(array) for name, array in _built[0].run(batch).items()}, _used
        except Exception as error:
            traceback.print_exc()
            return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        finally:
            progress.limit(None)


def _log(place: Path) -> Path:
    return place.with_name(f"{place.name}.log")
