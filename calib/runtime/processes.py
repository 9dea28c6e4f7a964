"""Child processes and temporary folders that end with this process, however it ends."""

import atexit
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

POSIX = os.name == "posix"
"""Whether there are process groups, links and file locks, without which calls cannot be kept apart."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_PR_SET_PDEATHSIG = 1
_KILL_GROUP = "read line; kill -9 0"

_guards: weakref.WeakSet[subprocess.Popen[bytes]] = weakref.WeakSet()
_lifelong: list[subprocess.Popen[bytes]] = []


def _guard(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """A shell that leads a new process group. Its input is a pipe that only we hold, and that closes as we end."""
    guard = subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; {script}", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        process_group=0,
    )
    _guards.add(guard)
    return guard


def _let_go_of_guards() -> None:
    for guard in _guards:
        assert guard.stdin
        guard.stdin.close()


if POSIX:
    os.register_at_fork(after_in_child=_let_go_of_guards)


class Child:
    """A process that ends with this one, together with everything that it starts."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], **options: Any) -> None:
        self._guard = _guard(_KILL_GROUP)
        try:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, **ONE_THREAD, **environment},
                process_group=self._guard.pid,
                **options,
            )
        except BaseException:
            self._guard.communicate()
            raise

    def kill(self) -> None:
        # Until the guard is reaped, its id cannot have passed to another process.
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.process.kill()
        self.process.wait()
        self._guard.communicate()


def take_children_along() -> None:
    """Make the programs that this process starts from now on end with it."""
    if POSIX:
        _lifelong.append(guard := _guard(_KILL_GROUP))
        os.setpgid(0, guard.pid)


def die_with_parent(parent: int) -> None:
    """Tie this process to its parent, whose id is given."""
    if sys.platform == "linux":
        # Unlike a watching thread, the kernel acts even while compiled code holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def private_folder() -> Path:
    """This process's temporary folder."""
    return _private_folder(os.getpid())


@cache
def _private_folder(owner: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="calib-")).resolve()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    if POSIX:
        # In the background it is no child of ours, and so outlives whoever kills our whole family.
        _lifelong.append(sweeper := _guard('exec 3<&0; (read line <&3; rm -rf "$0") &', str(folder)))
        sweeper.wait()
    return folder


def ending(status: int) -> str:
    """An exit status in words."""
    return (
        f"exit status {status}" if status >= 0 else f"ended by signal {-status} ({signal.strsignal(-status)})"
    )
