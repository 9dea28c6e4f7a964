"""Progress bars on standard error. They show on a terminal only, so logs stay clean."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_showing: ContextVar[bool] = ContextVar("showing", default=False)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount done so far. Only the outermost bar is drawn."""
    if _showing.get() or not sys.stderr.isatty():
        yield lambda done: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    token = _showing.set(True)
    try:
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(description), total=total)
            yield lambda done: bar.update(task, completed=done)
    finally:
        _showing.reset(token)
