"""A process of its own for users' code, so that a crash or a hang costs only one call.

The host imports NumPy once and forks the process that does the work, which is thus replaced in milliseconds.
"""

import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from calib.runtime.dependencies import Dependencies, collecting, report_use
from calib.runtime.isolation import isolated
from calib.runtime.parallel import add_cpu_seconds
from calib.runtime.plugins import forget_outdated_code
from calib.runtime.processes import Child, ending
from calib.runtime.supervisor import is_watched

Result = TypeVar("Result")

_START = "import sys; sys.path[:] = sys.argv[2:]; import calib.runtime.host as h; h.serve(int(sys.argv[1]))"
_AGAIN = b"again"


class Crashed(Exception):
    """The process ended with this exit `status` during a task, which had last reached this `step`."""

    def __init__(self, status: int, step: int = -1) -> None:
        super().__init__(status, step)
        self.status, self.step = status, step

    def __str__(self) -> str:
        return ending(self.status)


@dataclass(frozen=True)
class Progress:
    """How a task in a host tells the process that waits for it where it stands."""

    _connection: Connection
    _step: mmap.mmap

    def reach(self, step: int) -> None:
        self._step[:] = step.to_bytes(8, signed=True)

    def limit(self, seconds: float | None) -> None:
        """Give the task this much time from now on, or no limit."""
        self._connection.send(("limit", seconds))


class _Host:
    def __init__(self, setting: object) -> None:
        self.setting, self.owner = setting, os.getpid()
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-u", "-c", _START, str(theirs.fileno()), *map(str, sys.path)]
            self.child = Child(command, {}, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def ask(self, request: object) -> tuple[str, Any]:
        try:
            self.connection.send(request)
            kind, value = "limit", None
            while kind == "limit":
                if value is not None and not self.connection.poll(value):
                    raise TimeoutError
                kind, value = self.connection.recv()
            if kind == "crashed":
                self.connection.send_bytes(_AGAIN)
        except (EOFError, ConnectionError) as error:
            raise Crashed(self.child.process.wait()) from error
        return kind, value


class _Hosts(threading.local):
    current: _Host | None = None


_hosts = _Hosts()


def in_host(task: Callable[[Progress], Result], turns: Path, token: str = "") -> Result:
    """Run a task in this thread's host, isolated from others with the same `turns`.

    The host is kept while the `token` and the environment stay the same. Raises what the task raises, `Crashed`, or
    TimeoutError.
    """
    host, setting = _hosts.current, (os.getpid(), token, Path.cwd(), sys.path.copy(), os.environ.copy())
    try:
        if host is None or host.setting != setting or host.child.process.poll() is not None:
            close_host()
            host = _hosts.current = _Host(setting)
        kind, value = host.ask((task, turns))
    except BaseException:
        close_host()
        raise
    if kind != "done":
        raise value
    answer: tuple[Result, Dependencies, float] = value
    report_use(answer[1])
    add_cpu_seconds(answer[2])
    return answer[0]


def close_host() -> None:
    """End this thread's host, if it has one."""
    host, _hosts.current = _hosts.current, None
    if host and host.owner == os.getpid():
        host.child.close()
        host.connection.close()


def serve(descriptor: int) -> None:
    """The host's side: keep one process at work until the connection closes."""
    os.set_inheritable(descriptor, False)
    is_watched()
    connection, step = Connection(descriptor), mmap.mmap(-1, 8)
    try:
        while True:
            worker = multiprocessing.get_context("fork").Process(target=_work, args=(connection, step))
            worker.start()
            # `join` would also wait for the processes that users' code has forked.
            status = os.waitstatus_to_exitcode(os.waitpid(worker.pid or 0, 0)[1])
            connection.send(("crashed", Crashed(status, int.from_bytes(step, signed=True))))
            # A request that the dead process left unread has had its answer.
            while connection.recv_bytes() != _AGAIN:
                pass
    except (EOFError, ConnectionError):
        os.killpg(0, signal.SIGKILL)


def _work(connection: Connection, step: mmap.mmap) -> None:
    progress, reported = Progress(connection, step), 0.0
    # Users' pools start as they would in a script.
    multiprocessing.set_start_method(None, force=True)
    while True:
        progress.reach(-1)
        try:
            task, turns = connection.recv()
        except (EOFError, ConnectionError):
            os._exit(0)
        try:
            forget_outdated_code()
            with collecting() as used:
                result = isolated(lambda: task(progress), turns)  # noqa: B023
            before, reported = reported, time.process_time()
            connection.send(("done", (result, used, reported - before)))
        except Exception as error:
            connection.send(("raised", error))
