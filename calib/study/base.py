"""What every kind of study shares: its name and seed, and how it is run."""

import os
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from calib.checks.findings import Findings
from calib.core.arrays import Array
from calib.core.errors import InputError, located
from calib.core.files import write_text
from calib.fitting.calibration import Calibration
from calib.report.provenance import Provenance
from calib.report.settings import ReportSettings
from calib.results.publishing import occupying
from calib.results.result import Result, require_room_for_result
from calib.results.styling import require_figure_options
from calib.runtime.dependencies import collecting
from calib.runtime.parallel import Workers, cpu_seconds, one_thread
from calib.runtime.plugins import forget_outdated_code

RUNS = "runs"


def runs_folder(results: Path, shared: Path | None = None) -> Path:
    """Where the results in a folder keep their solvers' calls. A `shared` folder is noted there for later commands."""
    note = results / "cache" / "runs-folder.txt"
    if shared:
        write_text(note, os.path.relpath(shared, results))
    return shared or Path(os.path.normpath(results / (note.read_text("utf-8") if note.is_file() else RUNS)))


@dataclass(frozen=True)
class Context:
    """How one run of a study is carried out."""

    seed: int
    workers: Workers = field(default_factory=Workers)
    validate: bool = False
    """Whether the costly checks are wanted."""
    cache: Path | None = None
    """A folder for fitted emulators and the sampler's checkpoint."""
    runs: Path | None = None
    """A folder for the calls of emulated solvers."""
    replay: bool = False
    """Whether only the problem of the result in `cache` is wanted, for which no solver needs further calls."""
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float, emulate=0.0, sample=0.0))

    @contextmanager
    def timer(self, stage: str) -> Iterator[None]:
        start = cpu_seconds()
        yield
        self.seconds[stage] += cpu_seconds() - start

    @classmethod
    def of_results(cls, folder: Path, seed: int, workers: Workers) -> "Context":
        """For going back to the results in `folder`."""
        return cls(seed, workers, cache=folder / "cache", runs=runs_folder(folder), replay=True)

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    @property
    def checkpoint(self) -> Path | None:
        return self.cache and self.cache / "checkpoint.nc"

    def remove_checkpoints(self) -> None:
        """Of the study's own fit, and of those with a model error."""
        for path in self.cache.glob("checkpoint*.nc") if self.cache else ():
            path.unlink(missing_ok=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class BaseStudy(ABC):
    name: str = "study"
    variant: str = ""
    description: str = ""
    seed: int = 1
    report: ReportSettings = field(default_factory=ReportSettings)
    provenance: Provenance = field(default_factory=Provenance)

    @abstractmethod
    def analyse(self, context: Context) -> Findings:
        """Find the posterior, and run the checks."""

    def bound(self, context: Context | None = None) -> Self:
        """The study for one operation, throughout which it reads each of its files once."""
        return self

    def outline(self) -> Calibration | None:
        """The problem with its inputs read and nothing fitted, if it is one for a sampler."""
        return None

    def rough_values(self) -> Mapping[str, Array]:
        """A few plausible values of what the posterior will hold, for checking a study that builds on this one."""
        return {}

    def check(self) -> list[str]:
        """Raise InputError for every fault in the input, without sampling; else return things to know."""
        self.check_report()
        return []

    def check_report(self) -> None:
        """Refuse report settings that could not be drawn."""
        self.report.check(self, self.provenance.folder)
        require_figure_options(
            self.report, self.provenance.folder, getattr(self, "parameters", ()), self.outline
        )

    def chosen_seed(self, seed: int | None) -> int:
        """The given seed, or else the study's own."""
        seed = self.seed if seed is None else seed
        if seed < 0:
            raise InputError(f"the seed cannot be negative, as {seed} is")
        return seed

    def run(
        self,
        out: str | Path | None = None,
        *,
        seed: int | None = None,
        validate: bool = False,
        jobs: int | None = None,
        scheduler: str | None = None,
        restart: bool = False,
        on_result: Callable[[Result], None] | None = None,
    ) -> Result:
        """Calibrate and check.

        Args:
            out: The folder in which the results are saved. With it, an interrupted run resumes.
            seed: In place of the study's own.
            validate: Add the costly checks: closure, stability and sensitivity.
            jobs: Local processes; by default one per core.
            scheduler: The address of a dask scheduler to work on.
            restart: Discard the checkpoint of an interrupted run.
            on_result: Called as soon as the result is known and checked, before it is drawn and saved.

        Returns:
            The posterior with its checks.
        """
        seed, folder = self.chosen_seed(seed), None if out is None else Path(out)
        context = Context(
            seed,
            Workers(jobs, scheduler),
            validate,
            folder and folder / "cache",
            folder and runs_folder(folder),
        )
        if folder:
            require_room_for_result(folder, self.provenance)
        with occupying(folder) if folder else nullcontext():
            result = self._result(context, restart)
            try:
                if on_result:
                    on_result(result)
            finally:
                # A closed pipe, as behind `head`, must not cost the result.
                if folder:
                    result.save(folder, jobs=jobs)
            with located(self.provenance.file):
                result.findings.raise_if_aborted()
            context.remove_checkpoints()
        return result

    def _result(self, context: Context, restart: bool) -> Result:
        forget_outdated_code()
        with located(self.provenance.file), one_thread(), context.timer("total"):
            with collecting() as used:
                study = self.bound(context)
                study.check_report()
                if restart:
                    context.remove_checkpoints()
                findings = study.analyse(context)
            used.require_unedited()
        for warning in used.about_turns():
            print(f"note: {warning}", file=sys.stderr)
        provenance = self.provenance.with_files(used.files)
        return Result(
            findings, self.description, self.report, provenance, context.seed, dict(context.seconds)
        )
