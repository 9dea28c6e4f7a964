"""A solver that a study wants emulated, and the folder of its calls."""

import inspect
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from calib.core.arrays import Array, as_matrix
from calib.core.errors import InputError, InputErrors
from calib.core.files import content_hash
from calib.core.prediction import ConstantModel
from calib.core.settings import Settings, parse
from calib.emulation.solver.emulator import noise_of
from calib.fitting.term import Term
from calib.runtime.functions import BoundFunction
from calib.runtime.parallel import Workers
from calib.runtime.plugins import UserFunction
from calib.runtime.pointwise import Pointwise, origin_of
from calib.runtime.processes import private_folder
from calib.simulation.solver.calls import Calls
from calib.simulation.solver.runner import SEED, SolverRunner
from calib.simulation.spec import QueueSpec
from calib.study.base import Context
from calib.study.experiment import Experiment, ModelSource
from calib.study.files import Files

_FIRST_TRIES = (1, 2, 4, 8, 16, 32, 64)
"""The calls in all after each step of the search for a first result. The last finds one in 5% of the prior."""


class EmulateSettings(Settings):
    """The keys of `[model] emulate`."""

    budget: int | None = Field(None, ge=10, le=5000)
    batch: int | None = Field(None, ge=6, le=500)
    folder: Path | None = None
    queue: QueueSpec | None = None


@dataclass(frozen=True, eq=False)
class Emulated(ModelSource):
    """A slow function. It is called in rounds, as few times as possible, until real runs confirm its emulator.

    Args:
        function: Takes one point, and `seed` if it names that. It fails at a point as a `Pointwise` solver does.
        budget: The most calls; by default 50 for each parameter, and 100 more.
        batch: The calls at the posterior in each round; by default 3 more than it has parameters, and at least 6.
        folder: Where its calls are kept; by default `runs` among the results.
        queue: The keys of a campaign's `[queue]`, to make the calls as jobs on a cluster.
        vectorised: Whether it takes arrays. By default it gets floats, and arrays of one point if it refuses those.
    """

    function: Callable[..., Any]
    budget: int | None = None
    batch: int | None = None
    folder: str | Path | None = None
    queue: Mapping[str, Any] | QueueSpec | None = None
    vectorised: bool | None = None
    settings: EmulateSettings = field(init=False, repr=False)
    has_runs = False

    def __post_init__(self) -> None:
        if isinstance(self.function, Pointwise):
            object.__setattr__(self, "vectorised", False)
            object.__setattr__(self, "function", self.function.function)
        if not callable(self.function):
            raise InputError(f"{self.function!r:.60} is not a function, and so cannot be emulated")
        keys = {key: getattr(self, key) for key in EmulateSettings.model_fields}
        object.__setattr__(self, "settings", parse(EmulateSettings, keys, place="emulate"))

    def open(
        self, experiment: Experiment, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        return Solvers(Path("study"), None).open(experiment, files, probe, problems)


@dataclass(frozen=True, eq=False)
class _Unsolved(ConstantModel):
    """Has the names, so that a study can be checked after one call."""

    parameters: tuple[str, ...] = ()  # type: ignore[assignment]
    origin: str = ""


@dataclass(frozen=True, eq=False)
class Solvers:
    """The calls of a study's emulated solvers. Without a `context` the study is only checked, and none is kept."""

    study_file: Path
    context: Context | None
    calls: dict[str, Calls] = field(default_factory=dict)
    """By experiment. Those that have one solver share its calls."""
    found: dict[Calls, int] = field(default_factory=dict)
    """How many calls each folder held already."""

    @property
    def always_failed(self) -> bool:
        return any(not calls.table().observables for calls in self.found if len(calls))

    def open(
        self, experiment: Experiment, files: Files, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Term:
        source, own = experiment.model, experiment.renaming(probe).own_points(probe)
        assert isinstance(source, Emulated)
        # What can be found wrong without a call comes first.
        experiment.measurements(files)
        target = source.function.resolve() if isinstance(source.function, UserFunction) else source.function
        seeded = SEED not in own and SEED in inspect.signature(target).parameters
        taken = BoundFunction.bind(source.function, [*own, *[SEED] * seeded]).parameters
        names = tuple(sorted(name for name in taken if name in own))
        if not names:
            raise InputError("takes none of the study's parameters", file=origin_of(source.function))
        if not len(points := (points := as_matrix(own, names))[np.isfinite(points).all(axis=1)]):
            # A prior is faulty, which is reported elsewhere.
            raise InputErrors([])
        runner = SolverRunner(source.function, source.vectorised, seeded)
        calls = self.calls[experiment.name] = self._calls(runner, names, source.settings)
        outputs = _first_outputs(calls, points, source.settings.budget)
        model = _Unsolved(tuple(outputs), np.array(list(outputs.values())), names, origin_of(source.function))
        return experiment.term(model, files, probe, problems)

    def _calls(self, runner: SolverRunner, names: tuple[str, ...], settings: EmulateSettings) -> Calls:
        for calls in self.found:
            if (calls.runner.function, calls.parameters) == (runner.function, names):
                return calls
        function, context = runner.function, self.context
        label = origin_of(function, short=True)
        # Two functions may have one name.
        namesakes = sum(calls.origin == label for calls in self.found)
        stem = re.sub(r"\W", "", re.split("[: ]", label)[-1])[:40]
        name = f"{stem}-{content_hash(label, names, namesakes)[:6]}"
        if context and (folder := settings.folder or context.runs):
            calls = Calls(
                runner, names, folder / name, self.study_file, context.workers, context.say, settings.queue
            )
            calls.resume(lambda runs: noise_of(runs)[0], not context.replay)
        else:
            # The variants of one study file are checked with the same call.
            key = content_hash(function, function.loaded_with) if isinstance(function, UserFunction) else None
            folder = private_folder() / (secrets.token_hex(8) if context or not key else key)
            workers, say = (context.workers, context.say) if context else (Workers(1), print)
            if context and settings.queue:
                raise InputError(
                    "jobs on a cluster need a folder for their results", remedy="Give `run` its `out`."
                )
            calls = Calls(runner, names, folder / name, self.study_file, workers, say)
        if context and context.replay and not len(calls):
            cause = f"holds no calls of {label}, from which the result's emulator would be fitted again"
            raise InputError(cause, file=calls.out, remedy="Put them back, or run the study again.")
        self.found[calls] = len(calls)
        return calls


def _first_outputs(calls: Calls, points: Array, budget: int | None) -> dict[str, float]:
    """A value for each output. The solver is called at as few of the `points` as that takes."""
    for count in _FIRST_TRIES:
        if (runs := calls.table()).observables:
            break
        tried = {tuple(row) for row in runs.inputs}
        new = np.array([row for row in points[:count] if tuple(row) not in tried])
        if len(new := new[: None if budget is None else max(0, budget - len(runs))]):
            calls.add(new)
    if not (runs := calls.table()).observables:
        raise InputError(
            f"has no result at any of {len(runs)} points: {calls.first_failure}",
            file=origin_of(calls.runner.function),
            remedy="Correct it, or narrow the priors.",
        )
    first = np.isfinite(runs.outputs).argmax(axis=0)
    values = np.nan_to_num(runs.outputs[first, np.arange(len(first))], nan=1.0)
    return dict(zip(runs.observables, values.tolist(), strict=True))
