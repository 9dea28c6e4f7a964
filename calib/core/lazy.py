"""Dotted names after a bare `import calib`, without importing a module before it is used."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def submodules(package: str) -> Callable[[str], Any]:
    """A `__getattr__` for the package, which imports a submodule when it is first named."""

    def load(name: str) -> Any:
        if find_spec(f"{package}.{name}") is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return load
