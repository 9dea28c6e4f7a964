"""Reading all that a study names, and finding all that is wrong with it in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from calib.core.arrays import Array
from calib.core.checks import Check, merged
from calib.core.errors import InputError, InputErrors, collected, did_you_mean, raise_together
from calib.core.parameters import Parameters
from calib.fitting.calibration import Calibration, Term
from calib.runtime.pointwise import FAILURES
from calib.study.design_limits import design_problems
from calib.study.entries import PROBE_POINTS, DesignRange, Entry, awaits_study, probe_points, resolve
from calib.study.experiment import Experiment
from calib.study.functions import solvers, with_functions
from calib.study.probes import early_probe, names_only
from calib.study.sources import source_of

if TYPE_CHECKING:
    from calib.study.calibration import Study

_Entries: TypeAlias = Mapping[str, Entry | None]
_WIDE_PROBE = 300
"""Points that find the results of a solver that has them in 1% of the prior."""


def read_inputs(study: "Study", entries: _Entries, *, whole: bool = True) -> Calibration:
    """The problem, with no emulator fitted yet. Of a study file that is not `whole`, some parts were unreadable."""
    try:
        return _read_widely(study, entries, entries, whole)
    except FAILURES as error:
        if any(map(awaits_study, entries.values())) and _out_of_domain(study, error):
            # The values were only guessed from another study's prior. Its posterior will be tried when it is known.
            unknown = {name: None if awaits_study(entry) else entry for name, entry in entries.items()}
            with suppress(*FAILURES):
                return _read_widely(study, entries, unknown, whole)
        raise


def _out_of_domain(study: "Study", error: Exception) -> bool:
    """Whether a function refused the points, as a table does beyond its range."""
    problems = error.problems if isinstance(error, InputErrors) else [error]
    causes = (each.__cause__ if isinstance(each, InputError) else each for each in problems)
    return _always_failed(study) or any(isinstance(cause, FAILURES) for cause in causes)


def _always_failed(study: "Study") -> bool:
    return any(solver.always_failed for solver in solvers(study))


def _read_widely(study: "Study", entries: _Entries, probed: _Entries, whole: bool) -> Calibration:
    try:
        return _read(study, entries, probed, whole, PROBE_POINTS)
    except InputError:
        if not _always_failed(study):
            raise
    return _read(study, entries, probed, whole, _WIDE_PROBE)


def _read(study: "Study", entries: _Entries, probed: _Entries, whole: bool, count: int) -> Calibration:
    """`probed` gives the points at which functions are tried until the prior is complete."""
    experiments = study.experiments
    problems: list[InputError] = []
    terms: dict[Experiment, Term] = {}

    def read(experiment: Experiment, probe: Mapping[str, Array]) -> None:
        mismatches: list[InputError] = []
        with collected(problems, place=_place(experiment)):
            terms[experiment] = source_of(experiment).open(experiment, probe, mismatches)
            raise_together(mismatches)
            sound.add(experiment)

    sound: set[Experiment] = set()
    called = any(source_of(given).has_runs and (given.inputs or given.transform) for given in experiments)
    early = early_probe(study, probed, count) if called else names_only(entries, count)
    for experiment in experiments:
        if source_of(experiment).has_runs:
            read(experiment, early)
    if any(source_of(given).has_runs and given not in terms for given in experiments) or not whole:
        # The table that would give their range could not be read, which is the fault to report.
        entries = {name: None if isinstance(entry, DesignRange) else entry for name, entry in entries.items()}
    parameters = resolve(entries, list(terms.values()), problems, study.correlations, study.constraint)
    complete = len(parameters.entries) == len(entries)
    probe = probe_points(parameters, count) if complete else early_probe(study, probed, count)
    if complete and not parameters.names:
        problems.append(
            InputError("no parameter has a prior, so there is nothing to calibrate", place="parameters")
        )

    for experiment in experiments:
        if not source_of(experiment).has_runs:
            read(experiment, probe)
        if term := terms.get(experiment):
            with collected(problems, place=_place(experiment)):
                raise_together(
                    list(_missing_parameters(term, parameters, list(entries), experiment.extrapolate))
                )
                if complete and experiment in sound and len(term.data) and not term.surrogate:
                    # Raises for a model that gives NaN, before any time is spent.
                    term.likelihood.require_defined(term.likelihood.log_likelihood(probe), probe)

    opened, before = [terms[experiment] for experiment in experiments if experiment in terms], len(problems)
    calibration, found = Calibration(parameters, tuple(opened)), list(parameters.notices)
    # A function may take what a model predicts, so it cannot be judged without the models.
    if len(opened) == len(experiments) and (whole or study.experiments):
        calibration, of_functions = with_functions(study, calibration, probe, problems)
        found += of_functions
    with collected(problems):
        if (own := calibration.log_likelihood) and complete and not any(term.surrogate for term in opened):
            own.require_defined(own.log_likelihood(probe), probe)

    parts = (own, calibration.derived, *calibration.curves.values(), *parameters.constraints)
    used = [name for part in parts if part for name in part.parameters]
    used += [name for first, second, _ in study.correlations for name in (first, second)]
    if len(opened) == len(experiments) and len(problems) == before and (opened or own):
        problems += unused(parameters.names, opened, used, whole=whole)
    raise_together(problems)

    notices = [(term.name, notice) for term in opened for notice in term.notices] + [
        ("", notice) for notice in found
    ]
    notices += [
        ("", Check("inputs", "warn", str(problem)))
        for problem in unused(list(parameters.fixed), opened, used)
    ]
    return replace(
        calibration,
        notices=tuple(merged((label, replace(notice, name="inputs")) for label, notice in notices)),
    )


def unused(
    names: Sequence[str], terms: Sequence[Term], also_used: Sequence[str] = (), *, whole: bool = True
) -> Iterator[InputError]:
    """A parameter that nothing takes is nearly always a misspelt one."""
    used = {*also_used, *(name for term in terms for name in term.parameters)}
    columns = [name for term in terms for name in term.columns if name not in used]
    for name in names:
        place = f"parameters.{name}"
        if name not in used and columns:
            yield InputError("no run table has this column", place=place, remedy=did_you_mean(name, columns))
        elif name not in used and whole:
            cause = "no model or function takes this parameter"
            yield InputError(cause, place=place, remedy="Remove it, or check its spelling.")


def _place(experiment: Experiment) -> str:
    return f"experiments.{experiment.name}" if experiment.name else ""


def _missing_parameters(
    term: Term, parameters: Parameters, declared: Sequence[str], extrapolate: bool
) -> Iterator[InputError]:
    if term.surrogate:
        yield from design_problems(parameters, declared, term.surrogate, term.renaming, extrapolate)
    for name in term.nuisance:
        if name not in declared:
            yield InputError(
                f"{name!r} is not a parameter", place="discrepancy.size", remedy=did_you_mean(name, declared)
            )
