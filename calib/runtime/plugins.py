"""Finding code by name: entry points of installed packages, and `file.py:function` references."""

import secrets
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, wraps
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

from calib.core.errors import InputError, did_you_mean, listing
from calib.runtime.calls import Exited
from calib.runtime.dependencies import changed
from calib.runtime.usercode import Rebuilt, UserCode

_THIS_PROCESS = secrets.token_hex(8)
_loaded: dict[tuple[object, ...], UserCode] = {}


def load_plugin(group: str, name: str, built_in: tuple[str, ...] = ()) -> Any:
    """What a package registered as `name` in the entry-point group `calib.GROUP`."""
    registered = _registered(group, tuple(sys.path))
    if name not in registered.names:
        raise InputError(
            f"{name!r} is not one of the installed {group}",
            remedy=did_you_mean(name, [*built_in, *sorted(registered.names)]),
        )
    return registered[name].load()


@cache
def _registered(group: str, search_path: tuple[str, ...]) -> EntryPoints:
    """A group's entry points. The search takes milliseconds, and hundreds of closure fits each ask for their sampler."""
    return entry_points(group=f"calib.{group}")


@dataclass(frozen=True)
class UserFunction:
    """A function in a user's file. It travels to workers as a reference and is loaded there."""

    file: Path
    name: str
    content: str
    """The file's hash."""
    loaded_with: tuple[tuple[Path, str], ...] = field(default=(), repr=False)
    """The hash of each module and file that running the file has read."""
    loaded_by: str = field(default=_THIS_PROCESS, repr=False)
    """The process that loaded it. A worker that outlives a run must not serve the next one from memory."""

    def resolve(self) -> Callable[..., Any]:
        """A callable with the function's own signature."""
        return wraps(self._find(self._code()))(lambda *args, **keywords: self(*args, **keywords))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        code = self._code()
        function = self._find(code)
        try:
            with code.active(f"{self.file}:{self.name}"):
                return function(*args, **keywords)
        except Rebuilt:
            raise
        except Exception as error:
            raise _user_error(error, self.file) from error

    def _code(self) -> UserCode:
        key = self.file, self.loaded_by, self.loaded_with
        if key not in _loaded:
            if edited := changed(dict(self.loaded_with)):
                raise InputError(
                    f"{listing(edited)} has changed since it was loaded", remedy="Load it and run again."
                )
            _loaded[key] = _run_file(self.file)
        return _loaded[key]

    def _find(self, code: UserCode) -> Callable[..., Any]:
        function = getattr(code.module, self.name, None)
        if not callable(function):
            members = vars(code.module).items()
            defined = [key for key, value in members if isinstance(value, types.FunctionType)]
            raise InputError(
                f"defines no function {self.name!r}", file=self.file, remedy=did_you_mean(self.name, defined)
            )
        return function  # type: ignore[no-any-return]


def load_function(reference: str, folder: Path) -> UserFunction:
    """Load `file.py:name`, with the file relative to `folder`. This runs the file."""
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise InputError(f"{reference!r} does not name a function", remedy='Write it as "model.py:predict".')
    path = (folder / file).absolute()
    if not path.is_file():
        raise InputError(f"there is no file {path}", remedy="Paths are relative to the file that names them.")
    earlier = (code for key, code in _loaded.items() if key[:2] == (path, _THIS_PROCESS))
    code = next((code for code in earlier if not changed(code.dependencies.files)), None) or _run_file(path)
    function = UserFunction(path, name, code.loaded_with[path], tuple(code.loaded_with.items()))
    _loaded[path, _THIS_PROCESS, function.loaded_with] = code
    function.resolve()
    return function


def forget_outdated_code() -> None:
    """Drop code that may remember an old version of a module or file, so that its next call loads it afresh."""
    for key, code in list(_loaded.items()):
        if code.dependencies.edited or code.outdated():
            _loaded.pop(key, None)


def _run_file(path: Path) -> UserCode:
    try:
        return UserCode(path)
    except Rebuilt:
        raise
    except Exception as error:
        raise _user_error(error, path) from error


def _user_error(error: Exception, file: Path) -> InputError:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
    ]
    return InputError(described(error), file=file, place=f"line {lines[-1]}" if lines else "")


def described(error: BaseException) -> str:
    """An exception of users' code, in words."""
    return str(error) if isinstance(error, Exited | InputError) else f"{type(error).__name__}: {error}"
