"""Binding a study: its tables, then its priors, then its functions. Every fault is found in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check, merged
from calib.core.components import Correlation
from calib.core.errors import InputError, InputErrors, collected, did_you_mean, listing, raise_together
from calib.core.parameters import Parameters
from calib.core.prediction import ForwardModel
from calib.core.priors import Fixed, Uniform
from calib.fitting.calibration import Calibration
from calib.fitting.term import Term
from calib.inference.likelihoods.error_model import study_wide
from calib.inference.sampling.cost import calls_a_solver
from calib.runtime.pointwise import FAILURES, Pointwise, origin_of
from calib.study.base import BaseStudy, Context
from calib.study.declaration import Declaration
from calib.study.design_limits import design_problems
from calib.study.emulated.misses import outputs_taken
from calib.study.emulated.source import Emulated, Solvers
from calib.study.entries import (
    PROBE_POINTS,
    DesignRange,
    Entry,
    FromPosterior,
    awaits_study,
    probe_points,
    resolve,
    with_upstream_results,
)
from calib.study.experiment import Experiment
from calib.study.files import Files
from calib.study.functions import with_functions
from calib.study.sources import built, source_of

_Entries: TypeAlias = Mapping[str, Entry | None]
_WIDE_PROBE = 300
"""The number of points that finds the results of a solver that has them in 1% of the prior."""
_SEARCH = 5000
"""The same for a vectorised model, whose points cost little."""
_HARMLESS_SCATTER = 0.01
"""By how much a solver's repeated answers may differ: in errors of the measurement, or in the log-likelihood."""


@dataclass(frozen=True, eq=False)
class Binding:
    """The stages from a declared `study` to its problem. Each is done once, when it is first needed."""

    study: Declaration
    whole: bool = True
    """False for a study file of which some parts were unreadable."""
    files: Files = field(default_factory=Files)
    context: Context | None = None
    """The run that it serves, if the study is not only checked."""

    @cached_property
    def solvers(self) -> Solvers:
        return Solvers(self.study.provenance.file or Path("study"), self.context)

    @cached_property
    def outline(self) -> Calibration:
        """The problem, with no emulator fitted and no other study run."""
        return self._bind(self.study.parameters)

    def built(self, context: Context) -> Calibration:
        """The problem, with the studies that its priors come from run and its emulators fitted."""
        study, problems = self.study, list[InputError]()
        self._begin(context)
        if len((problem := self.outline).parameters.entries) < len(study.parameters):
            # A solver must forget its failures at the points that were guessed from another study's prior.
            self._begin(context)
            problem = self._bind(with_upstream_results(study.parameters, context.workers.jobs))
        with context.timer("emulate"):
            problem = replace(problem, terms=built(study.experiments, problem.terms, context))
        if any(term.surrogate for term in problem.terms):
            problem, _ = with_functions(
                study, self.files, problem, probe_points(problem.parameters), problems
            )
        raise_together(problems)
        return problem

    def with_models(self, problem: Calibration, models: Mapping[str, ForwardModel]) -> Calibration:
        """The problem with other models for some experiments, in all functions that take their outputs too."""
        study, problems = self.study, list[InputError]()
        terms = tuple(
            replace(term, model=models[term.name]) if term.name in models else term for term in problem.terms
        )
        problem = replace(problem, terms=terms)
        if study.log_likelihood or study.external or study.derived or study.curves:
            probe = {
                name: values
                for name, values in probe_points(problem.parameters).items()
                if name in study.parameters
            }
            problem, _ = with_functions(study, self.files, problem, probe, problems, allowed=True)
        raise_together(problems)
        return problem

    def _begin(self, context: Context) -> None:
        for solver in self.study.solvers:
            solver.begin(context.workers)

    @cached_property
    def _tables(self) -> tuple[dict[str, list[tuple[float, float]]], dict[Experiment, InputError]]:
        """The first stage: each parameter's range in every run table, and the fault of each unreadable table."""
        ranges: dict[str, list[tuple[float, float]]] = {}
        faults = {}
        for experiment in self.study.experiments:
            names, problems = (
                {name: name for name in self.study.parameters} | {**experiment.parameters},
                list[InputError](),
            )
            with collected(problems, place=_place(experiment)):
                for own, values in source_of(experiment).columns(experiment, self.files, list(names)).items():
                    if own in names and len(finite := values[np.isfinite(values)]):
                        ranges.setdefault(names[own], []).append((float(finite.min()), float(finite.max())))
            if problems:
                faults[experiment] = problems[0]
        return ranges, faults

    def _priors(self, entries: _Entries, problems: list[InputError]) -> Parameters:
        """The second stage: the joint prior of those entries that can be resolved."""
        study, (ranges, faults) = self.study, self._tables
        if faults or not self.whole:
            # The table that would give their range could not be read, which is the fault to report.
            entries = {
                name: None if isinstance(entry, DesignRange) and name not in ranges else entry
                for name, entry in entries.items()
            }
        return resolve(entries, ranges, self.files, problems, study.correlations, study.constraint)

    def rough_points(self, entries: _Entries, count: int = PROBE_POINTS) -> dict[str, Array]:
        """Points at which to try functions while a prior is faulty or waits for another study.

        A parameter is NaN only if nothing tells its range.
        """
        rough = dict(entries)
        for name, entry in entries.items():
            if isinstance(entry, FromPosterior) and isinstance(entry.source, BaseStudy):
                rough[name] = _middle(
                    self.files.once(_rough_values, entry.source).get(entry.name or name), entry
                )
        return names_only(entries, count) | probe_points(self._priors(rough, []), count)

    def _bind(self, entries: _Entries) -> Calibration:
        """Try the functions at a few points, and at others only if those lay outside a function's domain."""
        problems = list(self._tables[1].values())
        parameters = self._priors(entries, problems)
        complete = len(parameters.entries) == len(entries)
        if complete and not parameters.names:
            cause = "no parameter has a prior, so there is nothing to calibrate"
            problems.append(InputError(cause, place="parameters"))
        guesses = [entries]
        if any(map(awaits_study, entries.values())):
            # Values that were guessed from another study's prior may be refused. Its posterior is tried later.
            guesses.append({name: None if awaits_study(entry) else entry for name, entry in entries.items()})
        errors = []
        for guess in guesses:
            for count in PROBE_POINTS, _WIDE_PROBE:
                probe = probe_points(parameters, count) if complete else self.rough_points(guess, count)
                try:
                    return self._functions(parameters, probe, list(problems))
                except FAILURES as error:
                    fault = error
                if not (
                    unsolved := any(solver.always_failed for solver in self.study.solvers)
                    or self.solvers.always_failed
                ):
                    break
            errors.append(fault)
            if not (unsolved or _is_refusal(fault)):
                break
        raise errors[0]

    def _functions(
        self, parameters: Parameters, probe: Mapping[str, Array], problems: list[InputError]
    ) -> Calibration:
        """The third stage: models and functions are tried at `probe`, and matched with the data."""
        study, declared, terms = self.study, list(self.study.parameters), list[Term]()
        complete = len(parameters.entries) == len(declared)
        for experiment in (given for given in study.experiments if given not in self._tables[1]):
            with collected(problems, place=_place(experiment)):
                faults: list[InputError] = []
                source = self.solvers if isinstance(experiment.model, Emulated) else source_of(experiment)
                terms.append(term := source.open(experiment, self.files, probe, faults))
                raise_together(
                    [*faults, *_missing_parameters(term, parameters, declared, experiment.extrapolate)]
                )
                if complete and len(term.data) and not (term.surrogate or source is self.solvers):
                    term.likelihood.require_defined(logs := term.likelihood.log_likelihood(probe), probe)
                    if np.isinf(logs).all() and not calls_a_solver(term.forward):
                        _require_values(term, probe_points(parameters, _SEARCH))
        all_open, before = len(terms) == len(study.experiments), len(problems)
        calibration, found = Calibration(parameters, tuple(terms)), list(parameters.notices)
        # A function may take what a model predicts, so it cannot be judged without the models.
        if all_open and (self.whole or study.experiments):
            calibration, of_functions = with_functions(study, self.files, calibration, probe, problems)
            found += of_functions
        with collected(problems):
            if (
                (own := calibration.log_likelihood)
                and complete
                and not (self.solvers.calls or any(term.surrogate for term in terms))
            ):
                own.require_defined(own.log_likelihood(probe), probe)
        parts = (own, calibration.derived, *calibration.curves.values(), *parameters.constraints)
        used = [name for part in parts if part for name in part.parameters]
        used += [name for first, second, _ in study.correlations for name in (first, second)]
        if all_open and len(problems) == before and (terms or own):
            problems += unused(parameters.names, terms, used, whole=self.whole)
        problems += _shared_labels(terms)
        problems += _random_solvers(study, calibration) if all_open else ()
        raise_together(problems)
        found += [
            Check("inputs", "warn", str(problem)) for problem in unused(list(parameters.fixed), terms, used)
        ]
        notices = [(term.name, notice) for term in terms for notice in term.notices] + [
            ("", notice) for notice in found
        ]
        return replace(
            calibration,
            notices=tuple(merged((label, replace(notice, name="inputs")) for label, notice in notices)),
        )


def names_only(entries: _Entries, count: int = PROBE_POINTS) -> dict[str, Array]:
    """A probe that will do where no function is called."""
    return dict.fromkeys(entries, np.full(count, np.nan))


def _require_values(term: Term, points: Mapping[str, Array]) -> None:
    """A missing value rules out its point, but a model that leaves no point is faulty."""
    with np.errstate(all="ignore"):
        known = np.isfinite(term.forward.predict(points).select(term.data.observables).mean)
    if not known.all(axis=1).any():
        lacking = np.array(term.data.observables)[known.mean(axis=0) == known.mean(axis=0).min()]
        raise InputError(
            f"the prediction of {listing(lacking)} is NaN or infinite, which rules out all of "
            f"{len(known):,} draws from the prior",
            file=getattr(term.forward, "origin", None),
            remedy="Correct the function, or move the priors to where it has values.",
        )


def _random_solvers(study: Declaration, calibration: Calibration) -> Iterator[InputError]:
    """A solver answers each point once, so that its noise would pass for narrow peaks of the likelihood."""
    judged: list[tuple[object, Mapping[str, float]]] = [(study.log_likelihood, {"": _HARMLESS_SCATTER})]
    for experiment, term in zip(study.experiments, calibration.terms, strict=True):
        measured = dict(zip(term.data.observables, _HARMLESS_SCATTER * term.data.errors, strict=True))
        outputs = dict.fromkeys(outputs_taken(calibration, term)[0], 0.0) | (
            {} if term.transform else measured
        )
        inputs = dict.fromkeys(term.renaming.computed, 0.0)
        judged += [(experiment.model, outputs), (experiment.transform, measured), (experiment.inputs, inputs)]
    for solver, allowed in judged:
        scatter = solver.scatter if isinstance(solver, Pointwise) else {}
        if isinstance(solver, Pointwise) and (
            names := [name for name in allowed if scatter.get(name, 0) > allowed[name]]
        ):
            yield InputError(
                f"is random: at the same point, its {min(names) or 'result'} differs by {scatter[min(names)]:.2g}",
                file=origin_of(solver),
                remedy="A model with random output needs emulate = true in [model], which takes its noise into account.",
            )


def _is_refusal(error: Exception) -> bool:
    """Whether a function refused the points, as a table does beyond its range."""
    problems = error.problems if isinstance(error, InputErrors) else [error]
    return any(
        isinstance(each.__cause__ if isinstance(each, InputError) else each, FAILURES) for each in problems
    )


def _rough_values(study: BaseStudy) -> Mapping[str, Array]:
    with suppress(InputError):
        return study.rough_values()
    return {}


def _middle(values: Array | None, entry: FromPosterior) -> Entry | None:
    """A prior between the quartiles of `values`, within the entry's cuts."""
    if values is None or not np.isfinite(values).any():
        return None
    low, high = np.quantile(values[np.isfinite(values)], [0.25, 0.75]).clip(entry.low, entry.high)
    return Uniform(low, high) if low < high else Fixed(low)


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
    sizes = {name for each in term.errors.sized for name in each.parameters}
    for name in term.nuisance:
        if name not in declared:
            yield InputError(
                f"{name!r} is not a parameter",
                place="discrepancy.size" if name in sizes else "data.correlations",
                remedy=did_you_mean(name, declared),
            )
    for part in term.data.components:
        if isinstance(rule := part.correlation, Correlation) and (
            entry := parameters.entries.get(str(rule.strength))
        ):
            low, high = (entry.value, entry.value) if isinstance(entry, Fixed) else entry.bounds
            if low < 0 or high > 1:
                cause = f"it is the strength of the error {part.label!r}, and so must lie between 0 and 1"
                yield InputError(
                    cause, place=f"parameters.{rule.strength}", remedy="Give it low = 0, high = 1."
                )


def _shared_labels(terms: Sequence[Term]) -> Iterator[InputError]:
    """Experiments that share a labelled error must say the same of it."""
    rules: dict[str, set[tuple[object, object]]] = {}
    for term in terms:
        for label, rule in study_wide(term.data.components).items():
            rules.setdefault(label, set()).add((rule.strength, rule.length))
    for label in (label for label in rules if len(rules[label]) > 1):
        cause = f'the error {label!r} has within = "study", but not the same strength and length in every experiment'
        yield InputError(cause, place="data.correlations", remedy="Give it the same in each.")
