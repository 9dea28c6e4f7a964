"""Reading all that a study names, and finding all that is wrong with it in one pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check, merged
from calib.core.errors import InputError, collected, did_you_mean, raise_together
from calib.core.functions import BoundFunction
from calib.core.parameters import Parameters
from calib.core.renaming import rename
from calib.core.runs import RunTable
from calib.inference.likelihood import FunctionLikelihood, GaussianLikelihood
from calib.study.derived import Derived
from calib.study.design_limits import design_problems
from calib.study.entries import UNKNOWN, Entry, resolve
from calib.study.experiment import Experiment, Loaded, load_exact, load_with_runs, rests_on_runs

_PROBE_POINTS = 7


class UnusedParameter(InputError):
    """Not a fault if the part of the study that would use it could not be read."""


@dataclass(frozen=True)
class Inputs:
    parameters: Parameters
    experiments: Sequence[Loaded]
    log_likelihood: FunctionLikelihood | None
    derived: BoundFunction | None
    notices: Sequence[Check]


def read_inputs(
    entries: Mapping[str, Entry],
    experiments: Sequence[Experiment],
    log_likelihood: Callable[..., Any] | None,
    derived: Derived | None,
    *,
    may_sample: bool,
) -> Inputs:
    problems: list[InputError] = []
    read: dict[Experiment, Loaded] = {}
    # Run tables come first, as a prior may take its range from them, and functions are tried on the prior.
    for experiment in filter(rests_on_runs, experiments):
        with collected(problems, place=_place(experiment)):
            read[experiment] = load_with_runs(experiment, list(entries))
    parameters = resolve(entries, list(read.values()), problems, may_sample=may_sample)
    probe = _probe(parameters)
    complete = UNKNOWN not in parameters.entries.values()
    if complete and not parameters.names:
        problems.append(
            InputError("no parameter has a prior, so there is nothing to calibrate", place="parameters")
        )

    for experiment in experiments:
        with collected(problems, place=_place(experiment)):
            if not rests_on_runs(experiment):
                read[experiment] = load_exact(experiment, probe)
            if experiment in read:
                raise_together(list(_mismatches(read[experiment], parameters)))
                if complete:
                    _try_likelihood(read[experiment], probe)
    own, bound, before = None, None, len(problems)
    with collected(problems):
        if log_likelihood:
            own = FunctionLikelihood(BoundFunction.bind(log_likelihood, list(probe)))
            own.function.require_batching(probe)
            if complete:
                own.log_likelihood(probe)
    with collected(problems):
        bound = derived.bind(probe) if derived else None

    loaded = [read[each] for each in experiments if each in read]
    used = [name for each in (own, bound) if each for name in each.parameters]
    if len(loaded) == len(experiments) and len(problems) == before and (loaded or own):
        problems += unused(parameters.names, loaded, used)
    raise_together(problems)
    fixed = [name for name in parameters.fixed if parameters.entries[name] is not UNKNOWN]
    notices = [
        (each.experiment.name, replace(notice, name="inputs")) for each in loaded for notice in each.notices
    ]
    notices += [("", Check("inputs", "warn", str(problem))) for problem in unused(fixed, loaded, used)]
    return Inputs(parameters, loaded, own, bound, merged(notices))


def unused(
    names: Sequence[str], experiments: Sequence[Loaded], also_used: Sequence[str] = ()
) -> Iterator[InputError]:
    """A parameter that nothing takes is nearly always a misspelt one."""
    used = {*also_used, *(name for each in experiments for name in each.parameters)}
    columns = [name for each in experiments for name in each.columns if name not in used]
    for name in names:
        if name not in used and columns:
            remedy = did_you_mean(name, columns)
            yield InputError("no run table has this column", place=f"parameters.{name}", remedy=remedy)
        elif name not in used:
            cause = "no model or function takes this parameter"
            yield UnusedParameter(
                cause, place=f"parameters.{name}", remedy="Remove it, or check its spelling."
            )


def _place(experiment: Experiment) -> str:
    return f"experiments.{experiment.name}" if experiment.name else ""


def _probe(parameters: Parameters) -> dict[str, Array]:
    if not parameters.names:
        return parameters.points(np.empty((_PROBE_POINTS, 0)))
    return parameters.points(parameters.draw(_PROBE_POINTS, np.random.default_rng(0)))


def _mismatches(loaded: Loaded, parameters: Parameters) -> Iterator[InputError]:
    experiment = loaded.experiment
    yield from loaded.problems
    if loaded.runs is not None:
        yield from design_problems(parameters, loaded.runs, experiment.parameters, experiment.extrapolate)
    size = experiment.discrepancy and experiment.discrepancy.size
    if isinstance(size, str) and size not in parameters.entries:
        remedy = did_you_mean(size, parameters.entries)
        yield InputError(f"{size!r} is not a parameter", place="discrepancy.size", remedy=remedy)


def _try_likelihood(loaded: Loaded, probe: Mapping[str, Array]) -> None:
    """Raises for a model that gives NaN, before any time is spent."""
    if len(loaded.data) and not isinstance(loaded.model, RunTable):
        model = rename(loaded.model, loaded.experiment.parameters)
        GaussianLikelihood(model, loaded.data, loaded.experiment.discrepancy).log_likelihood(probe)
