"""Saying so when users' code ends the process, as Fortran's STOP or a segmentation fault does.

It needs only the standard library, since the command forks its supervisor before NumPy starts any thread.
"""

import atexit
import ctypes
import mmap
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from calib.runtime.processes import POSIX, die_with_parent, ending

_PR_SET_CHILD_SUBREAPER = 36
_BOARD_BYTES = 1024
_SECONDS_A_SIGNAL = 0.5
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")

_board = mmap.mmap(-1, _BOARD_BYTES)
"""Names the code that is running. Forked processes share it."""
_watched = False
_running = ""


def announce(origin: str) -> str:
    """Note which of the users' functions is running, or "" for none. Returns the previous one."""
    global _running
    if not _watched and POSIX:
        _catch_exit()
    before, _running = _running, origin
    text = origin.encode(errors="replace")[: _BOARD_BYTES - 1] + b"\0"
    _board[: len(text)] = text
    return before


def is_watched() -> None:
    """Declare that another process reports how this one ends."""
    global _watched
    _watched = True


def ending_signals() -> list[signal.Signals]:
    """The signals that ask a process to end, without those that it was told to ignore, as by nohup."""
    numbers = (getattr(signal, name) for name in _PASSED_ON)
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def supervise() -> None:
    """Go on in a child process. This one waits, and ends as the child does unless users' code has ended it."""
    parent, numbers = os.getpid(), ending_signals()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    if not (child := os.fork()):
        die_with_parent(parent)
        is_watched()
        if signal.SIGINT in numbers:
            signal.signal(signal.SIGINT, _Interrupter())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    received = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in numbers:
        signal.signal(number, pass_on)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    while (ended := os.wait())[0] != child:
        pass
    status, origin = (
        os.waitstatus_to_exitcode(ended[1]),
        _board[: _board.find(b"\0", 0)].decode(errors="replace"),
    )
    if received or origin:
        for orphan in list(_descendants(parent)):
            with suppress(OSError):
                if os.getpgid(orphan) == os.getpgrp():
                    os.kill(orphan, signal.SIGTERM)
    if origin and not received:
        _give_up(origin, ending(status))
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)


class _Interrupter:
    """Raises KeyboardInterrupt once for a Ctrl-C that arrives twice, from the terminal and from the supervisor."""

    last = -_SECONDS_A_SIGNAL

    def __call__(self, *_: object) -> None:
        if (now := time.monotonic()) > self.last + _SECONDS_A_SIGNAL:
            self.last = now
            raise KeyboardInterrupt


def _descendants(process: int) -> Iterator[int]:
    with suppress(OSError):
        for listing in Path(f"/proc/{process}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                yield child
                yield from _descendants(child)


def _give_up(origin: str, how: str) -> None:
    message = (
        f"error: {origin}: the process ended while this was running: {how}. Mend it, or narrow the priors. With "
        "vectorised = false in a study file, only the point at which this happens is lost.\n"
    )
    os.write(2, message.encode())
    os._exit(2)


@cache
def _catch_exit() -> None:
    """In a user's script, where nothing supervises, keep compiled code's exit(0) from passing for success."""
    library, owner = ctypes.CDLL(None), os.getpid()

    def report(_: int) -> None:
        if _running and os.getpid() == owner:
            _give_up(_running, "it called exit, as Fortran's STOP does")

    at_exit = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(report)

    def withdraw() -> None:
        # The C library must not call into Python once that has shut down.
        announce("")
        library["__cxa_finalize"](at_exit)

    library["__cxa_atexit"](at_exit, None, at_exit)
    atexit.register(withdraw)
