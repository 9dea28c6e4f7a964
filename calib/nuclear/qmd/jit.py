"""How the model's loops are compiled."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from calib.core.files import content_hash, file_hash

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath, so that a seed gives the same event on every processor. No reference counting (_nrt),
# which would cost more than the short loops do; kernels therefore allocate nothing.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINE: Any = {"forceinline": True, "no_cpython_wrapper": True}


def inline(function: Function) -> Function:
    """Compile a piece of an inner loop. Only compiled code can call it."""
    return cast(Function, numba.njit(**_OPTIONS, **_INLINE)(function))


def kernel(function: Function) -> Function:
    """A compiled function that Python can call, cached on disk."""
    # numba names its cache after the function and would miss an edit to the files that it calls into.
    function.__qualname__ += f"_{_source_hash()}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


@cache
def _source_hash() -> str:
    return content_hash(*map(file_hash, sorted(Path(__file__).parent.glob("*.py"))))[:12]
