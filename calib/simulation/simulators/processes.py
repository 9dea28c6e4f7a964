"""Child processes that end with us, together with everything that they start."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

# The guard leads the child's process group and reads a pipe that only we hold open. However we die,
# even by SIGKILL, the pipe closes and the guard kills the group.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -9 0"]
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class RunFailed(Exception):
    """One try at one batch gave no result. The campaign goes on."""


class Child:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], **options: Any) -> None:
        self._guard = subprocess.Popen(
            _GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.process = subprocess.Popen(
                command,
                env={**os.environ, **_ONE_THREAD, **environment},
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


def ending(status: int) -> str:
    """An exit status in words."""
    return (
        f"exit status {status}" if status >= 0 else f"ended by signal {-status} ({signal.strsignal(-status)})"
    )


def time_limit(seconds: float | None) -> RunFailed:
    return RunFailed(f"timed out: passed the time limit of {seconds:g} s")


def last_words(*logs: Path) -> str:
    """The last line of the first log that has one, to follow a cause."""
    for log in logs:
        with suppress(FileNotFoundError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 4096))
            if lines := file.read().decode(errors="replace").strip().splitlines():
                return ": " + "".join(filter(str.isprintable, lines[-1].strip()))[:200]
    return ""
