"""A Python simulator in a process of its own, so that a crash or a hang costs only one batch.

Each worker keeps its host between batches, so imports and compilation are paid for once.
"""

import os
import random
import secrets
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import numpy as np

from calib.core.errors import InputError
from calib.core.simulator import Batch, Record, Simulator
from calib.runtime.dependencies import Dependencies
from calib.simulation.simulators.processes import Child, RunFailed, ending, last_words, time_limit
from calib.simulation.tracing.sitecustomize import audit_absent_files

_START = "import sys; sys.path[:] = sys.argv[2:]; import calib.simulation.simulators.hosted as h; h.serve(int(sys.argv[1]))"


@dataclass(frozen=True)
class Hosted:
    build: Callable[[], Simulator]
    """Crosses to the host in place of the simulator, which may hold compiled code."""
    timeout: float | None
    token: str = field(default_factory=secrets.token_hex)
    """Tells this campaign's host from one that an earlier campaign left in a worker."""

    def run(self, batch: Batch, place: Path, stamp: str, note: Callable[[Dependencies], None]) -> Record:
        log = _log(place)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        host = _hosts.current
        try:
            if host is None or host.token != self.token or host.child.process.poll() is not None:
                close_host()
                host = _hosts.current = _Host(self.token)
            answer = host.ask(self, batch, log)
        except BaseException:
            close_host()
            raise
        if isinstance(answer, str):
            raise RunFailed(answer)
        record, used = answer
        note(used)
        return record

    def recover(self, batch: Batch, place: Path, stamp: str) -> list[Callable[[], Record]]:
        """A result that was not stored existed only in memory."""
        return []

    def tidy(self, batch: Batch, place: Path) -> None:
        if _log(place).stat().st_size == 0:
            _log(place).unlink()


class _Host:
    def __init__(self, token: str) -> None:
        self.token = token
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-u", "-c", _START, str(theirs.fileno()), *map(str, sys.path)]
            self.child = Child(command, {}, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def ask(self, hosted: Hosted, batch: Batch, log: Path) -> tuple[Record, Dependencies] | str:
        """The batch's record with all that the host has read, or the cause of its failure."""
        try:
            self.connection.send((hosted.build, batch, log))
            # The host answers once when it is ready, so that start-up is outside the time limit.
            answer: tuple[Record, Dependencies] | str | None = self.connection.recv()
            if answer is None:
                if not self.connection.poll(hosted.timeout):
                    raise time_limit(hosted.timeout)
                answer = self.connection.recv()
        except (EOFError, ConnectionError) as error:
            raise RunFailed(ending(self.child.process.wait()) + last_words(log)) from error
        assert answer is not None
        return answer


class _Hosts(threading.local):
    current: _Host | None = None


_hosts = _Hosts()


def close_host() -> None:
    """End this thread's host, if it has one."""
    if host := _hosts.current:
        _hosts.current = None
        host.child.close()
        host.connection.close()


def serve(descriptor: int) -> None:
    """The host's side: run batches until the connection closes."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    audit_absent_files()
    simulator, used = None, Dependencies()
    while True:
        try:
            build, batch, log = connection.recv()
        except EOFError:
            return
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        try:
            with used.recording():
                simulator = simulator or build()
                connection.send(None)
                # Code that draws from the global generators is then repeatable too.
                random.seed(batch.seed)
                np.random.seed(batch.seed)  # noqa: NPY002
                record = {name: np.asarray(array) for name, array in simulator.run(batch).items()}
            connection.send((record, used))
        except Exception as error:
            traceback.print_exc()
            connection.send(
                str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            )


def _log(place: Path) -> Path:
    return place.with_name(f"{place.name}.log")
