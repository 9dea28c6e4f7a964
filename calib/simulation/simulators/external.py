"""An external program as the simulator."""

import itertools
import shutil
import subprocess
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from os import devnull
from pathlib import Path

from calib.core.errors import InputError, listing, located
from calib.core.simulator import Batch, OutputReader, Record
from calib.runtime.dependencies import Dependencies
from calib.runtime.processes import Child, ending
from calib.simulation.simulators.failures import RunFailed, last_words, time_limit
from calib.simulation.simulators.placeholders import fill
from calib.simulation.spec import Campaign, CommandSpec
from calib.simulation.tracing import traced
from calib.simulation.watch import beside, is_code

_STDOUT, _STDERR = "stdout.log", "stderr.log"
_FINISHED = ".finished"


@dataclass(frozen=True)
class ExternalProgram:
    """Runs a program, each try in a new folder, so that no log is overwritten and no stale output is read."""

    spec: CommandSpec
    here: Path
    templates: Mapping[str, str]
    reader: OutputReader

    def run(self, batch: Batch, place: Path, stamp: str, note: Callable[[Dependencies], None]) -> Record:
        folder = _new_try(place)
        values = self._values(batch)
        for name in (*self.templates, *self.spec.links):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, template in self.templates.items():
            (folder / name).write_text(
                fill(template, values).text, encoding="utf-8", errors="surrogateescape"
            )
        for name, target in self.spec.links.items():
            (folder / name).symlink_to(beside(self.here, target))
        note(self._execute(folder, values))
        (folder / _FINISHED).write_text(stamp)
        return self._read(folder, batch)

    def recover(self, batch: Batch, place: Path, stamps: Collection[str]) -> list[Callable[[], Record]]:
        return [
            partial(self._read, folder, batch)
            for folder in _tries(place)
            if (folder / _FINISHED).is_file() and (folder / _FINISHED).read_text("ascii", "replace") in stamps
        ]

    def tidy(self, batch: Batch, place: Path) -> None:
        if self.spec.keep == "logs":
            for folder in _tries(place):
                (folder / _FINISHED).unlink(missing_ok=True)
                for file in self._outputs(folder, batch):
                    # The program may have made a link of its own to the user's files.
                    ours = file.parent.resolve().is_relative_to(folder.resolve())
                    if ours and file.name not in (_STDOUT, _STDERR):
                        file.unlink()

    def receives(self, batch: Batch) -> set[str]:
        """The names that reach the program. Raises InputError for a placeholder that cannot be filled."""
        used: set[str] = set()
        for key, text in [*self._texts(), ("output", self.spec.output)]:
            with located(None, f"simulator.{key}"):
                used |= {name for name, _ in fill(text, self._values(batch)).formats}
        return used

    def formats(self, batch: Batch) -> dict[str, set[str]]:
        """The formats in which each name reaches the program."""
        found: dict[str, set[str]] = {}
        for _, text in self._texts():
            for name, specification in fill(text, self._values(batch)).formats:
                found.setdefault(name, set()).add(specification)
        return found

    def _texts(self) -> list[tuple[str, str]]:
        texts = [("command", argument) for argument in self.spec.command]
        texts += [(f"environment.{name}", text) for name, text in self.spec.environment.items()]
        return texts + [(f"inputs.{name}", text) for name, text in self.templates.items()]

    def _values(self, batch: Batch) -> dict[str, object]:
        events = {} if batch.events is None else {"events": batch.events}
        return {**batch.parameters, "seed": batch.seed, "here": str(self.here), **events}

    def _execute(self, folder: Path, values: Mapping[str, object]) -> Dependencies:
        command = [fill(argument, values).text for argument in self.spec.command]
        environment = {name: fill(text, values).text for name, text in self.spec.environment.items()}
        used = Dependencies()
        with (
            traced(folder, environment, used) as environment,
            (folder / (self.spec.stdin or devnull)).open("rb") as stdin,
            (folder / _STDOUT).open("wb") as stdout,
            (folder / _STDERR).open("wb") as stderr,
        ):
            try:
                child = Child(
                    command,
                    {"PWD": str(folder), **environment},
                    cwd=folder,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
            except (OSError, ValueError) as error:
                raise RunFailed(f"the program could not be started: {error}") from error
            with closing(child):
                status = _wait(child.process, self.spec.timeout)
        if status is None:
            raise time_limit(self.spec.timeout)
        if status != 0:
            raise RunFailed(ending(status) + last_words(folder / _STDERR, folder / _STDOUT))
        return used

    def _outputs(self, folder: Path, batch: Batch) -> list[Path]:
        name = fill(self.spec.output, self._values(batch)).text
        files = [folder / name] if (folder / name).is_file() else filter(Path.is_file, folder.glob(name))
        # A pattern may reach into what is linked.
        links = [folder / link for link in self.spec.links]
        return sorted(file for file in files if not any(map(file.is_relative_to, links)))

    def _read(self, folder: Path, batch: Batch) -> Record:
        files = self._outputs(folder, batch)
        if not files:
            words = last_words(folder / _STDERR, folder / _STDOUT)
            raise RunFailed(f"exit status 0, but the output {self.spec.output} is missing{words}")
        try:
            return self.reader.read(files, batch.events)
        except InputError as error:
            cause = str(error).replace(f"{folder}/", "").rstrip(".")
            raise RunFailed(cause + last_words(folder / _STDERR, folder / _STDOUT)) from error


def external_program(campaign: Campaign, spec: CommandSpec, reader: OutputReader) -> ExternalProgram:
    here = campaign.here
    for key, files in (("inputs", spec.inputs), ("links", spec.links)):
        if absent := [file for file in files.values() if not beside(here, file).exists()]:
            raise InputError(
                f"there is no file {listing(absent)}",
                place=f"simulator.{key}",
                remedy="Paths are relative to the campaign file.",
            )
    for argument in spec.command:
        own = Path(argument).as_posix() in {*spec.inputs, *spec.links}
        on_path = "/" not in argument and shutil.which(argument)
        if not (own or on_path or Path(argument).is_absolute()) and is_code(here / argument):
            raise InputError(
                f"{argument!r} will not be found, because each run starts in a folder of its own",
                place="simulator.command",
                remedy=f'Write "{{here}}/{Path(argument)}".',
            )
    templates = {
        name: beside(here, file).read_text(encoding="utf-8-sig", errors="surrogateescape")
        for name, file in spec.inputs.items()
    }
    return ExternalProgram(spec, here, templates, reader)


def _wait(process: subprocess.Popen[bytes], timeout: float | None) -> int | None:
    """The exit status, or None after the timeout. Popen's own limit polls, which would add up to 50 ms to each run."""
    if timeout is None:
        return process.wait()
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    waiter.join(timeout)
    return process.returncode


def _try_folders(place: Path) -> Iterator[Path]:
    return (place.with_name(f"{place.name}.try-{number}") for number in itertools.count(1))


def _tries(place: Path) -> Iterator[Path]:
    return itertools.takewhile(Path.is_dir, _try_folders(place))


def _new_try(place: Path) -> Path:
    folders = _try_folders(place)
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir(parents=True)
            return folder
