"""Does the result stay put when the emulator is fitted to fewer runs, or is of another kind?"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from calib.checks.emulator.kinds import Systematic, systematic
from calib.core.arrays import Array
from calib.core.checks import Check, Finding, Skipped
from calib.core.errors import InputError
from calib.core.posterior import Posterior
from calib.emulation.emulator import Emulator
from calib.emulation.surrogate import Surrogate
from calib.fitting.budget import EMULATOR, error_budget
from calib.fitting.calibration import Calibration
from calib.fitting.changes import SMALL_SHIFT, Change, named
from calib.fitting.fit import Fit
from calib.fitting.refits import fit_workers
from calib.fitting.response import Response
from calib.fitting.term import Term
from calib.runtime.forked import Copies
from calib.runtime.parallel import Workers

EXPECTED_SHIFTS = 3.0
"""Of the shifts that the emulator's stated errors lead one to expect: more is no chance."""
LARGE_SHIFT = 3.0
"""A shift that is reported even if the emulator's errors account for it."""
_SUBSETS = 5
_FEW_PARAMETERS, _FEW_RUNS, _MANY_RUNS = 8, 300, 1500
_REMEDY = "Add runs at the posterior (`calib suggest`). Until then, quote the systematic error from `calib validate`."


@dataclass(frozen=True, eq=False)
class Refit:
    change: Change
    dropped: int
    """How many runs were left out; none for another kind of emulator."""
    allowed: Array
    """The largest shift of each parameter that passes."""

    @classmethod
    def of_kind(cls, change: Change) -> "Refit":
        """On the same runs, emulators should agree within the posterior's width. A poorer one may stray as it widens."""
        return cls(change, 0, 1 + EXPECTED_SHIFTS * np.maximum(change.widening, 0))

    @property
    def severity(self) -> Array:
        return np.asarray(np.abs(self.change.shift) / self.allowed)


@dataclass(frozen=True, eq=False)
class Budget:
    """The emulators' share of each variance."""

    parameters: Mapping[str, float]
    observables: Mapping[str, float]

    @classmethod
    def of(cls, fit: Fit) -> "Budget":
        budget, observables = error_budget(fit), dict[str, float]()
        for term in fit.calibration.surrogates:
            response = fit.response(term)
            shares = np.diag(response.model_covariance(term.forward)) / response.total_variance
            observables |= named(map(term.qualified, response.observables), shares)
        shares_of = budget.shares if budget else {}
        return cls(
            {name: shares_of.get(name, {}).get(EMULATOR, 0.0) for name in fit.calibration.parameters.names},
            observables,
        )


@dataclass(frozen=True, eq=False)
class Stability(Finding):
    parameters: tuple[str, ...]
    refits: tuple[Refit, ...]
    budget: Budget
    check: Check
    systematic: Systematic | None = None
    """The spread under other kinds of emulator, which only a thorough check measures."""

    def summary(self) -> dict[str, Any]:
        names = self.parameters
        refits = [
            refit.change.summary(names) | {"allowed": named(names, refit.allowed)} for refit in self.refits
        ]
        kinds = {"systematic": self.systematic.summary()} if self.systematic else {}
        return {"refits": refits, "emulator_share": asdict(self.budget), **kinds}


def emulator_stability(
    calibration: Calibration,
    posterior: Posterior,
    *,
    seed: int = 0,
    workers: Workers | None = None,
    thorough: bool = False,
) -> Stability | Skipped:
    """Sample again with emulators fitted to fewer runs, and measure the shift.

    Args:
        calibration, posterior: The problem, from `Study.calibration`, and its posterior.
        seed: Fixes the refits.
        workers: Where the work runs; by default, in this process.
        thorough: Try every subset, however large the study, and emulators of other kinds.
    """
    return stability_of(Fit(calibration, posterior, seed, workers or Workers(1), thorough))


def stability_of(fit: Fit) -> Stability | Skipped:
    calibration, thorough, emulators = fit.calibration, fit.thorough, fit.calibration.surrogates
    if not emulators:
        return Skipped("No fitted data are predicted by an emulator.")
    responses = {term.name: fit.response(term) for term in emulators}
    names, runs = calibration.parameters.names, max(len(emulator.runs) for emulator in emulators.values())
    small = len(names) <= _FEW_PARAMETERS and runs <= _FEW_RUNS
    large = runs > (_MANY_RUNS if len(names) <= _FEW_PARAMETERS else _FEW_RUNS)
    count = _SUBSETS if thorough or small else 1 if large else 2
    tasks = list(range(min(count, max(emulator.folds.max() for emulator in emulators.values()) + 1)))
    if not fit.posterior.diagnostics.converged:
        tasks = []
    workers = fit_workers(calibration, Copies(fit.workers.jobs) if not (large or thorough) else fit.workers)
    # Other processes need none of the findings so far.
    bare = Fit(calibration, fit.posterior, fit.seed)
    task = partial(_refit, bare, responses, workers)
    refits = tuple(refit for refit in workers.map(task, tasks, "Refitting the emulator") if refit)
    kinds, budget = systematic(bare, workers) if thorough and tasks else None, Budget.of(fit)
    refits += tuple(Refit.of_kind(each.change) for each in (kinds.refits if kinds else ()))
    check = _verdict(names, refits, budget)
    if kinds:
        check = replace(check, message=f"{check.message} {kinds.statement}".strip())
    return Stability(names, refits, budget, check, kinds)


def _other_emulator(emulator: Surrogate, subset: int, workers: Workers) -> Surrogate:
    runs = emulator.runs.take(emulator.folds % _SUBSETS != subset)
    # A lone refit runs in this process, and so has the cores to itself.
    return emulator.refit(runs, workers) if isinstance(emulator, Emulator) else emulator.refit(runs)


def _refit(
    fit: Fit,
    responses: Mapping[str, Response],
    workers: Workers,
    subset: int,
) -> Refit | None:
    """`subset` is the fold to drop. None if the other runs are too few."""
    calibration = fit.calibration
    changed, variance, dropped, total = calibration, np.zeros(len(calibration.parameters.names)), 0, 0
    for term, surrogate in calibration.surrogates.items():
        try:
            other = _other_emulator(surrogate, subset, workers)
        except InputError:
            return None
        refitted, lost = replace(term, model=other), len(surrogate.runs) - len(other.runs)
        changed = changed.with_term(refitted)
        variance += _shift_variance(responses[term.name], term, refitted, lost / len(other.runs))
        dropped, total = dropped + lost, total + len(surrogate.runs)
    label = f"without fold {subset + 1} ({dropped} of {total} runs)"
    change = fit.change_to(fit.refit(changed, "stability", label), label)
    # The same holds for the posterior's mean, and covers what the linear estimate misses.
    expected = np.sqrt(np.maximum(variance, (1 + change.widening) ** 2 - 1))
    return Refit(change, dropped, np.minimum(SMALL_SHIFT + EXPECTED_SHIFTS * expected, LARGE_SHIFT))


def _shift_variance(response: Response, whole: Term, other: Term, lost: float) -> Array:
    """`lost` is the number of runs dropped for each run kept."""
    before, after = response.variance_from(whole.forward), response.variance_from(other.forward)
    # More runs move a sound prediction by the variance that they remove, which is at least that of a mean.
    return np.maximum(after - before, lost * before)


def _verdict(names: Sequence[str], refits: Sequence[Refit], budget: Budget) -> Check:
    most = max(names, key=budget.parameters.__getitem__)
    share = f"The emulator's error makes up {budget.parameters[most]:.0%} of the variance of {most}"
    share += ", and less of the others." if len(names) > 1 else "."
    judged = [refit for refit in refits if refit.change.reliable]
    if not judged:
        cause = "the runs are too few to drop any, or the sampler did not converge"
        message = f"Whether the result depends on the emulator is not known: {cause}. {share}"
        return Check("emulator_stability", "warn", message, "Add runs, or raise [sampler] max_evaluations.")
    if len(judged) < len(refits):
        share += f" {len(refits) - len(judged)} of {len(refits)} refits did not converge and are not judged."
    worst = max(judged, key=lambda refit: refit.severity.max())
    column = int(worst.severity.argmax())
    moves = (
        f"{worst.change.label}, {names[column]} moves by {abs(worst.change.shift[column]):.1f} standard deviations, "
        f"where {worst.allowed[column]:.1f} are allowed. {share}"
    )
    if worst.severity.max() > 1:
        return Check("emulator_stability", "warn", f"The result depends on the emulator: {moves}", _REMEDY)
    tried = f"{len(judged)} refit{'s' * (len(judged) > 1)}"
    return Check(
        "emulator_stability",
        "pass",
        f"The result holds in {tried} of the emulator. Nearest to its limit: {moves}",
    )
