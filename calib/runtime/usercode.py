"""Running a user's Python file as a script would run, but with modules and a search path of its own."""

import importlib
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from calib.core.errors import InputError
from calib.core.files import content_hash
from calib.runtime.calls import calling
from calib.runtime.dependencies import (
    Dependencies,
    Hashes,
    await_next_tick,
    changed,
    current_hash,
    is_installed,
    loaded_libraries,
    note_read,
    report_use,
    unrecorded,
)

# `sys.modules` and `sys.path` belong to the whole process, so its threads take turns.
_turn = threading.RLock()
_first_builds: Hashes = {}
_libraries: dict[Path, set[Path]] = {}
"""The compiled libraries that each file's code has brought into this process, where they stay."""
_last_origins: dict[str, str | None] = {}
"""The file that each name of a user's module last stood for."""


class Rebuilt(InputError):
    """Compiled code has changed on disk, while this process holds its earlier build."""


class UserCode:
    """A file's module, the user's other modules that it has imported, and all that they have read."""

    def __init__(self, file: Path) -> None:
        self.file, self.dependencies = file, Dependencies()
        version = current_hash(file)
        self.module = ModuleType(_module_name(file, version))
        self.module.__file__ = str(file)
        self._path = [str(file.parent), *sys.path]
        self._modules = {self.module.__name__: self.module}
        self._names = {self.module.__name__}
        self._beside = {path.name.partition(".")[0] for path in file.parent.glob("[!_]*")}
        self._folder: str | None = None
        """The directory that the file has changed to on loading, if any."""
        self._numpy_errors: dict[str, Any] = {}
        self._filters, self._calls = list(warnings.filters), 0
        importlib.invalidate_caches()
        await_next_tick()
        self.dependencies.files[file] = version
        with self.active(str(file)):
            folder, errors = Path.cwd(), np.geterr()
            exec(_SourceLoader(self.module.__name__, str(file)).get_code(""), vars(self.module))
            self._folder = None if Path.cwd() == folder else str(Path.cwd())
            self._numpy_errors = dict(np.geterr().items() - errors.items())
        self.loaded_with = {file: version, **self.dependencies.files}

    def outdated(self) -> bool:
        """Whether a file that it has read since loading has changed."""
        files = self.dependencies.files
        return bool(changed({path: files[path] for path in files.keys() - self.loaded_with.keys()}))

    @contextmanager
    def active(self, origin: str) -> Iterator[None]:
        """Run the block with this code's modules, search path, directory and treatment of warnings."""
        with calling(origin, self._folder), np.errstate(**self._numpy_errors), _turn:
            # Listing them takes a millisecond, and nearly all are loaded by the first call.
            libraries = loaded_libraries() if self._calls.bit_count() <= 1 else None
            self._take_names()
            hidden = {name: sys.modules.pop(name) for name in self._namesakes()}
            sys.modules.update(self._modules)
            outer_path, sys.path = sys.path, self._path
            outer_filters, warnings.filters = warnings.filters, self._filters
            sys.meta_path.insert(0, self)
            try:
                with self.dependencies.recording():
                    yield
                    if libraries is not None:
                        self._note_libraries(libraries)
                    self._calls += 1
            finally:
                sys.meta_path.remove(self)
                self._path, sys.path = sys.path, outer_path
                warnings.filters = outer_filters
                self._modules = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
                sys.modules.update(hidden)
        report_use(self.dependencies)

    def _note_libraries(self, before: set[Path]) -> None:
        loaded, own = loaded_libraries(), _libraries.setdefault(self.file, set())
        own |= loaded - before
        with unrecorded():
            if loaded - own:
                own |= loaded & {path.resolve() for path in self.dependencies.files}
        for path in filter(Path.exists, own):
            note_read(path)
            # Other workers may be building again a library that the code builds for itself.
            if path in self.dependencies.files or not self._calls:
                with unrecorded():
                    _require_first_build(path)

    def _take_names(self) -> None:
        """End joblib's workers if they may hold an earlier load, or other code's modules of the same names."""
        origins = {name: vars(module).get("__file__") for name, module in self._modules.items()}
        if not self._calls or any(_last_origins.get(name, file) != file for name, file in origins.items()):
            # joblib's public function would start an executor in order to return it.
            reusable = sys.modules.get("joblib.externals.loky.reusable_executor")
            if executor := getattr(reusable, "_executor", None):
                with unrecorded():
                    executor.shutdown()
        _last_origins.update(origins)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The import system's own answer. A module that is the user's is noted, and read from its source."""
        with unrecorded():
            if name in sys.stdlib_module_names and name in self._beside:
                # Libraries must still find `random`, whatever the user has called a script.
                path = [entry for entry in sys.path if entry != str(self.file.parent)]
            finders = (finder for finder in sys.meta_path if not isinstance(finder, UserCode))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None or not _is_users(spec):
            return spec
        if "." not in name or name.partition(".")[0] in self._names:
            self._names.add(name)
        if spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _SourceLoader(name, spec.origin)
        elif spec.origin:
            note_read(Path(spec.origin))
            if isinstance(spec.loader, ExtensionFileLoader):
                _require_first_build(Path(spec.origin))
        return spec

    def _namesakes(self) -> list[str]:
        """Modules that someone else has imported under a name that means another one here."""
        names = [
            name
            for name in sys.modules.keys() & (self._beside | self._names)
            if name in self._names or self._shadows(name)
        ]
        packages = tuple(f"{name}." for name in names if hasattr(sys.modules[name], "__path__"))
        inside = [name for name in sys.modules if name.startswith(packages)] if packages else []
        return list({*names, *inside})

    def _shadows(self, name: str) -> bool:
        theirs = getattr(sys.modules[name], "__spec__", None)
        if not (theirs and _is_users(theirs)):
            return False
        ours = PathFinder.find_spec(name, [str(self.file.parent)])
        # A folder without __init__.py counts only if no module has its name.
        return bool(ours and (ours.has_location or not theirs.has_location))


class _SourceLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """The module's code, without the bytecode cache, which misses an edit made within the same second."""
        return compile(Path(self.path).read_bytes(), self.path, "exec", dont_inherit=True)


def _module_name(file: Path, version: str) -> str:
    """The name by which a script would import it, and so a pool's processes or numba's cache, unless that is taken."""
    name = file.stem
    with unrecorded():
        other = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name)
    taken = name in sys.stdlib_module_names or name.startswith("__") or (other and not _is_users(other))
    if taken or "." in name or file.suffix != ".py":
        return f"calib_user_{content_hash(file, version)[:12]}"
    return name


def _is_users(spec: ModuleSpec) -> bool:
    places = [spec.origin or ""] if spec.has_location else spec.submodule_search_locations or []
    return any(not is_installed(Path(place)) for place in places)


def _require_first_build(path: Path) -> None:
    if _first_builds.setdefault(path, current_hash(path)) != current_hash(path):
        raise Rebuilt(
            "was rebuilt, and Python cannot load it a second time",
            file=path,
            remedy="Restart Python, and any dask workers.",
        )
