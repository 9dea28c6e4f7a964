"""Work that the variants of a study have in common is done once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Value = TypeVar("Value")
_done: ContextVar[dict[str, Any] | None] = ContextVar("done", default=None)


@contextmanager
def reusing() -> Iterator[None]:
    """Within this block, `reused` keeps its values."""
    token = _done.set({})
    try:
        yield
    finally:
        _done.reset(token)


def reused(
    key: Callable[[], str], make: Callable[[], Value], holds: Callable[[Value], bool] = lambda _: True
) -> Value:
    """The value that was made for the same `key`, a hash of all that it depends on, if it still `holds`."""
    if (done := _done.get()) is None:
        return make()
    if (name := key()) not in done or not holds(done[name]):
        done[name] = make()
    value: Value = done[name]
    return value
