"""Calling a study's solvers in rounds, until real runs at the posterior confirm their emulators.

Each round is first a test of the emulators that the earlier calls gave, and then joins those calls. It follows from them and
from the seed alone, so a loop that is stopped and started again makes the same calls.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, as_matrix
from calib.core.checks import Check
from calib.core.errors import InputError, listing
from calib.core.runs import RunTable
from calib.emulation.solver.emulator import SolverEmulator, noise_of
from calib.fitting.calibration import Calibration
from calib.fitting.changes import Change
from calib.fitting.fit import Fit
from calib.fitting.settling.stage import Fitter
from calib.fitting.term import Term
from calib.inference.sampling.settings import SamplerSettings
from calib.results.publishing import occupying
from calib.simulation.solver.calls import Calls
from calib.study.base import Context
from calib.study.binding import Binding
from calib.study.emulated.comparison import FEWEST_RUNS, NAME, Comparison
from calib.study.emulated.confirmation import Confirmation
from calib.study.emulated.ledger import Counts, Entry, Ledger
from calib.study.emulated.misses import Misses, misses_of, outputs_taken
from calib.study.emulated.points import SETTLED, at_boundaries, at_posterior, first_design, leads, own_points
from calib.study.emulated.source import Emulated, EmulateSettings

_ROUGH = SamplerSettings(ess=300, r_hat=1.05, evidence=False, max_evaluations=200_000)
_SAME_SHIFT, _SAME_WIDTH = 0.35, 0.3
"""How far the result may lie from the rough fit that was tested, whose own sampling error is a good part of this."""


@dataclass(frozen=True, eq=False)
class _Round:
    fit: Fit
    trained: Counts
    values: Array
    """The points, of which the first `tests` are the best fit and draws."""
    tests: int
    doubt: float
    """The share of the posterior for which it is not known whether the solver has values."""
    calls: Mapping[Calls, Array]

    @property
    def used(self) -> Counts:
        return {
            calls.out.name: self.trained[calls.out.name] + len(points) for calls, points in self.calls.items()
        }

    def was_made(self) -> bool:
        made = (
            (calls.points[self.trained[calls.out.name] :][: len(points)], points)
            for calls, points in self.calls.items()
        )
        return all(np.array_equal(*pair) for pair in made)


@dataclass(frozen=True, eq=False)
class Rounds:
    binding: Binding
    problem: Calibration
    """With placeholders for the solvers."""
    context: Context
    _history: list[tuple[float, float]] = field(default_factory=list)
    """When each round ended, and by what factor it missed."""

    @cached_property
    def _terms(self) -> dict[Calls, list[Term]]:
        calls = self.binding.solvers.calls
        return {
            each: [term for term in self.problem.terms if calls.get(term.name) is each]
            for each in calls.values()
        }

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self.context.cache, f"{self.binding.study.variant} {self.context.seed}".strip())

    def _settings(self, calls: Calls) -> EmulateSettings:
        names = [term.name for term in self._terms[calls]]
        source = next(each.model for each in self.binding.study.experiments if each.name in names)
        assert isinstance(source, Emulated)
        return source.settings

    def _size(self, calls: Calls) -> int:
        """How many of a solver's parameters the study varies."""
        draws = self.problem.parameters.draw(8, np.random.default_rng(0))
        return int(np.sum(np.ptp(own_points(self.problem, self._terms[calls], draws), axis=0) > 0))

    def _budget(self, calls: Calls) -> int:
        return self._settings(calls).budget or 50 * (self._size(calls) + 2) * len(self._terms[calls])

    def _batch(self, calls: Calls) -> int:
        return self._settings(calls).batch or max(6, self._size(calls) + 3)

    def _left(self, calls: Calls, counts: Counts, start: Counts) -> int:
        return self._budget(calls) - counts[calls.out.name] + start.get(calls.out.name, 0)

    @property
    def _counts(self) -> Counts:
        return {calls.out.name: len(calls) for calls in self._terms}

    def run(self, fitted: Callable[[Calibration], Fit] | None) -> tuple[Calibration, Fit]:
        """The problem with its last emulators, and what `fitted` makes of it, with the finding `confirmation`."""
        with ExitStack() as stack:
            for calls in self._terms:
                stack.enter_context(occupying(calls.out))
            start, this = self._resumed()
            self._history.append((time.monotonic(), np.inf))
            while True:
                self._ledger.write(Entry(start=start, trained=this.trained, used=this.used))
                comparison, fault = self._tested(this)
                problem, following = self._emulated(this.used), None
                fault = fault or self._unexplored(this, problem)
                if comparison:
                    self.context.say(self._progress(this, start, comparison, fault))
                if fault and (following := self._planned(self._counts, start)).tests:
                    this = following
                    continue
                fit = (fitted or self._roughly)(problem)
                if not (fault := fault or _moved(this.fit, fit)):
                    break
                if (
                    following
                    or not (
                        following := self._planned(
                            self._counts, start, fit if this.used == self._counts else None
                        )
                    ).tests
                ):
                    break
                this = following
        self._ledger.write(Entry(start=start, trained=this.trained, used=this.used, confirmed=not fault))
        if fault and not fitted:
            check = self._verdict(this, comparison, fault)
            raise InputError(check.message, remedy=check.remedy)
        return problem, fit.with_findings(
            {NAME: Confirmation(self._verdict(this, comparison, fault), comparison)}
        )

    def replayed(self) -> Calibration:
        """The problem that the last run of this study ended with."""
        entry, counts = self._ledger.read(), self._counts
        if not (entry and entry.used and entry.used.keys() == counts.keys()):
            cause = "holds no record of the calls that its emulator was fitted to"
            raise InputError(cause, file=self.context.cache, remedy="Run the study again.")
        return self._emulated(entry.used)

    def _resumed(self) -> tuple[Counts, _Round]:
        entry, counts = self._ledger.read(), self._counts
        found = {calls.out.name: self.binding.solvers.found[calls] for calls in self._terms}
        if entry and entry.trained and entry.trained.keys() == found.keys():
            within = all(0 < entry.trained[name] <= found[name] for name in found)
            if within and self._covered(entry.trained):
                last = self._planned(entry.trained, entry.start)
                if last.was_made() if last.tests and entry.trained != counts else entry.trained == counts:
                    return entry.start, last
        unfinished = entry and not entry.confirmed
        start = {
            name: min(entry.start.get(name, count), count) if entry and unfinished else count
            for name, count in found.items()
        }
        self._ledger.write(Entry(start=start))
        for calls in self._terms:
            self._design(calls, start)
        return start, self._planned(self._counts, start)

    def _lacking(self, calls: Calls, runs: RunTable) -> str:
        """What keeps these runs from being a first design for this study."""
        terms, size = self._terms[calls], self._size(calls)
        fitted = [
            name
            for term in terms
            for name in outputs_taken(self.problem, term)[0]
            if name in term.data.observables
        ]
        known = np.isfinite(runs.select(fitted).outputs).all(axis=1) & np.isfinite(runs.outputs).any(axis=1)
        if len(np.unique(runs.inputs[known], axis=0)) < size + 3:
            return f"only {known.sum()} of {len(runs)} calls of {calls.origin} give all that is measured"
        draws = own_points(self.problem, terms, self.problem.parameters.draw(400, np.random.default_rng(0)))
        low, high = np.quantile(draws, [0.25, 0.75], axis=0)
        if (short := (runs.inputs.min(axis=0) > low) | (runs.inputs.max(axis=0) < high)).any():
            return f"the calls of {calls.origin} do not span the prior of {listing(np.array(calls.parameters)[short])}"
        return ""

    def _covered(self, counts: Counts) -> bool:
        return not any(self._lacking(calls, calls.table(counts[calls.out.name])) for calls in self._terms)

    def _design(self, calls: Calls, start: Counts) -> None:
        """Spread calls over the prior until enough have results. One is made twice, to see whether it is random."""
        terms, size = self._terms[calls], self._size(calls)
        while (lack := self._lacking(calls, runs := calls.table())) or not noise_of(runs)[1]:
            left, good = self._left(calls, self._counts, start), np.isfinite(runs.outputs).sum(axis=1)
            again = runs.inputs[[good.argmax()] * (not noise_of(runs)[1])]
            wanted = max(3 * size + 4, self._batch(calls)) - (len(runs) == 1)
            count = min(wanted, max((left - self._batch(calls)) // len(terms) - len(again), size + 2)) * bool(
                lack
            )
            if count * len(terms) + len(again) > left:
                raise InputError(
                    f"the budget of {self._budget(calls)} calls is too small for a first emulator: {lack}"
                    + f" (the first failure: {calls.first_failure})" * bool(calls.first_failure),
                    place="model.emulate",
                    remedy="Raise `budget`, or narrow the priors to where the solver has results.",
                )
            values = first_design(
                self.problem.parameters, count, np.random.default_rng([self.context.seed, len(runs)])
            )
            self.context.say(
                f"Calling {calls.origin} at {count * len(terms) + len(again)} points across the prior."
            )
            calls.add(np.vstack([own_points(self.problem, terms, values), again]))

    def _emulated(self, counts: Counts) -> Calibration:
        models = {}
        with self.context.timer("emulate"):
            for calls, terms in self._terms.items():
                runs = calls.table(counts[calls.out.name])
                for term in terms:
                    fitted, used = outputs_taken(self.problem, term)
                    names = [name for name in runs.observables if name in used] or runs.observables
                    models[term.name] = SolverEmulator.fit(runs.select(names), fitted, calls.origin)
            return self.binding.with_models(self.problem, models)

    def _roughly(self, problem: Calibration) -> Fit:
        with self.context.timer("emulate"):
            return Fitter(self.context.seed, self.context.workers).fit(replace(problem, sampler=_ROUGH))

    def _solved(self, fit: Fit) -> list[Term]:
        return [term for term in fit.calibration.terms if term.name in self.binding.solvers.calls]

    def _planned(self, counts: Counts, start: Counts, fit: Fit | None = None) -> _Round:
        """The round that follows so many calls. It has no tests if the budget leaves too few."""
        fit = fit or self._roughly(self._emulated(counts))
        terms, rng = self._solved(fit), np.random.default_rng([self.context.seed, *counts.values(), 1])
        noisy = {term.name for term in terms if getattr(term.model, "noise", None) is not None}
        repeats = {calls: 1 + any(term.name in noisy for term in own) for calls, own in self._terms.items()}
        most = min(
            self._left(calls, counts, start) // (len(own) * repeats[calls])
            for calls, own in self._terms.items()
        )
        with self.context.timer("emulate"):
            tests = at_posterior(fit, terms, max(map(self._batch, self._terms)), rng)
            edges, doubt = at_boundaries(fit, terms, self.binding.with_models, rng)
            values = np.vstack([tests, edges, leads(fit, terms, rng)])[: most if most >= FEWEST_RUNS else 0]
        calls = {
            calls: own_points(fit.calibration, own, values).repeat(repeats[calls], axis=0)
            for calls, own in self._terms.items()
        }
        return _Round(fit, counts, values, min(len(tests), len(values)), doubt, calls)

    def _tested(self, this: _Round) -> tuple[Comparison | None, str]:
        """Make a round's calls. Returns their comparison with the emulators, and why it does not confirm those."""
        if not this.tests:
            return None, "none is left for a test"
        for calls, points in this.calls.items():
            if len(calls) == this.trained[calls.out.name]:
                self.context.remove_checkpoints()
                calls.add(points)

        def misses(values: Array) -> list[Misses]:
            return [
                misses_of(term, this.fit.calibration, values, calls.table(this.used[calls.out.name]))
                for term in self._solved(this.fit)
                for calls in [self.binding.solvers.calls[term.name]]
            ]

        tests, others = np.split(this.values, [this.tests])
        comparison = Comparison(this.fit, self.binding.with_models, tests, misses(tests))
        with self.context.timer("emulate"):
            fault = comparison.fault()
        if not fault and (
            this.doubt > SETTLED or (len(others) and any(each.unexpected.any() for each in misses(others)))
        ):
            fault = "it is not yet known where the solver's outputs cease to have values"
        return comparison, fault

    def _unexplored(self, this: _Round, problem: Calibration) -> str:
        """Whether the emulators, with this round's calls, still suspect another peak."""
        models = {term.name: term.model for term in problem.terms if term.name in self.binding.solvers.calls}
        fit = replace(this.fit, calibration=self.binding.with_models(this.fit.calibration, models))
        rng = np.random.default_rng([self.context.seed, *this.used.values(), 2])
        return "another peak may fit the data too" if len(leads(fit, self._solved(fit), rng)) else ""

    def _verdict(self, this: _Round, comparison: Comparison | None, fault: str) -> Check:
        total = sum(this.used.values())
        if not fault:
            assert comparison
            message = f"{comparison.agreement} The result rests on {total} calls, these included."
            hidden = " So few cannot rule out a narrow mode elsewhere that would need no model error."
            return Check(NAME, "pass", message + hidden * bool(this.fit.calibration.added))
        budget = max(map(self._budget, self._terms))
        remedy = f"Set emulate = {{ budget = {2 * budget} }} in [model]. The same command then carries on from these calls."
        if comparison and not comparison.exact:
            remedy += " Less noise in each call helps as much."
        message = (
            f"The budget ran out after {total} calls, before real runs had confirmed the emulator: {fault}."
        )
        return Check(NAME, "fail", message, remedy)

    def _progress(self, this: _Round, start: Counts, comparison: Comparison, fault: str) -> str:
        self._history.append((time.monotonic(), comparison.excess))
        spent = sum(count - start.get(name, 0) for name, count in this.used.items())
        budget, size = sum(map(self._budget, self._terms)), sum(map(len, this.calls.values()))
        text = f"{spent} calls of at most {budget}."
        if not fault:
            return f"{text} Real runs at the posterior agree with the emulator."
        (before, _), (now, excess) = self._history[-2:]
        # The miss falls by about the same factor in each round.
        steps = len(self._history) - 2
        fall = np.clip((self._history[1][1] / max(excess, 1e-9)) ** (1 / steps), 1.5, 10) if steps else 5
        rounds = min(int(np.log(max(excess, 1)) / np.log(fall)) + 1, max(budget - spent, 0) // size)
        left = f" Perhaps {rounds * size} more calls, in {_duration(rounds * (now - before))}." * bool(rounds)
        return f"{text} Not yet confirmed: {fault}.{left}"


def _moved(tested: Fit, fit: Fit) -> str:
    """Whether the result lies elsewhere than the fit that was tested."""
    names = [name for name in tested.calibration.parameters.names if name not in tested.calibration.added]
    change = Change.between(
        "", as_matrix(tested.posterior.points, names), as_matrix(fit.posterior.points, names)
    )
    moved = (np.abs(change.shift) > _SAME_SHIFT) | (np.abs(change.widening) > _SAME_WIDTH)
    return f"the last of them moved {listing(np.array(names)[moved], 3)}" if moved.any() else ""


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds > 5400 else (60, "min") if seconds > 90 else (1, "s")
    return f"{max(seconds / size, 1):.0f} {unit}"
