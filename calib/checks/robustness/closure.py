"""Does the method recover parameters that are known?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import bdtr

from calib.checks.robustness.mocks import Mock, RunMocks, prior_mocks, with_likely_errors
from calib.checks.robustness.ranks import JOINT, Flaw, Recoveries, Recovery
from calib.core.checks import Check, Finding, Skipped
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.fitting.refits import (
    FALSE_ALARM,
    NOTHING_FITTED,
    fit_workers,
    reweighted,
    seed_for,
    short_settings,
)
from calib.fitting.settling.stage import Fitter
from calib.inference.sampling.sample import sample
from calib.inference.sampling.search.peaks import Earlier
from calib.inference.sampling.settings import SamplerSettings
from calib.runtime.parallel import Workers

TOLERATED_NARROWNESS, TOLERATED_BIAS = 1.15, 0.25
"""No emulator's errors are exact, and all fits share one emulator, so runs are held to these limits."""
HOPELESS_NARROWNESS, HOPELESS_BIAS = 1.7, 1.3
"""Either leaves a 95% interval 75%, where the check of the emulator's coverage fails too."""
MOST_UNCONVERGED = 0.1
"""Leaving out more fits than this could hide the undercoverage of a 95% interval."""
_FEW_PARAMETERS = 8
_FITS_PER_TASK = 5
_OF_EMULATOR = "Check that all runs come from the same simulator. Add runs, or a [discrepancy] term."
_OF_SAMPLER = 'Try kind = "auto" under [sampler]. If it persists, check that the model is deterministic.'


@dataclass(frozen=True, eq=False)
class Closure(Finding):
    from_runs: tuple[Recoveries, ...]
    """Simulator runs as mock data: a test of the emulator and the likelihood."""
    from_prior: Recoveries | None
    """Simulation-based calibration: a test of the likelihood and the study's sampler."""
    notes: tuple[str, ...]
    check: Check

    @property
    def tests(self) -> tuple[Recoveries, ...]:
        return self.from_runs if self.from_prior is None else (*self.from_runs, self.from_prior)

    def summary(self) -> dict[str, Any]:
        return {
            "fits": sum(len(test) + test.unconverged for test in self.tests),
            "unconverged": sum(test.unconverged for test in self.tests),
            "tests": [test.summary() for test in self.tests],
        }


def closure(
    calibration: Calibration,
    posterior: Posterior,
    *,
    seed: int = 0,
    workers: Workers | None = None,
    run_fits: int | None = None,
    prior_fits: int | None = None,
) -> Closure | Skipped:
    """Fit mock data whose truth is known, and test that it is recovered.

    Args:
        calibration, posterior: The problem, from `Study.calibration`, and its posterior.
        seed: Fixes the mock data.
        workers: Where the work runs; by default, in this process.
        run_fits, prior_fits: How many fits to held-out runs, and to draws from the prior. By default 100
            each, or 50 with more than eight parameters. No run is used twice.
    """
    if not calibration.fitted_terms:
        return (
            Skipped("A log-likelihood function cannot simulate mock data.")
            if calibration.log_likelihood
            else NOTHING_FITTED
        )
    calibration = with_likely_errors(calibration, posterior)
    workers, names = workers or Workers(1), calibration.parameters.names
    usual = 100 if len(names) <= _FEW_PARAMETERS else 50
    run_fits, prior_fits = (usual if given is None else given for given in (run_fits, prior_fits))
    rng = np.random.default_rng(seed_for(seed, "closure"))
    fit = partial(_recover_all, seed, fit_workers(calibration, workers))
    from_runs = tuple(
        fit(short_settings(calibration, posterior), *source)
        for source in _run_mocks(calibration, run_fits, rng, workers)
    )
    from_prior = None
    if prior_fits and (mocks := prior_mocks(calibration, prior_fits, rng)):
        settings = short_settings(calibration, posterior, own_sampler=True)
        from_prior = fit(settings, "draws from the prior", names, mocks)
    if not from_runs and from_prior is None:
        return Skipped("No mock data could be made.")
    notes = []
    if calibration.log_likelihood:
        notes.append("The log-likelihood function cannot simulate mock data, so these fits leave it out.")
    if run_fits and not from_runs and calibration.surrogates:
        notes.append("No run could be held out, so these fits do not test the emulator.")
    return Closure(from_runs, from_prior, tuple(notes), verdict(from_runs, from_prior, notes))


def _run_mocks(
    calibration: Calibration, count: int, rng: np.random.Generator, workers: Workers
) -> Iterator[tuple[str, Sequence[str], list[Mock]]]:
    """Test runs, and cross-validation folds as well where the test runs are few."""
    for term, surrogate in calibration.surrogates.items():
        maker = RunMocks(calibration, term, surrogate)
        if not (count and maker.varied):
            continue
        tests = maker.of_test_runs(count, rng)
        folds = maker.of_folds(count - len(tests), rng, workers) if 2 * len(tests) < count else []
        for kind, mocks in (("test runs", tests), ("cross-validated runs", folds)):
            if mocks:
                yield (
                    f"{kind} of {term.name}" if term.name else kind,
                    list(map(term.renaming, mocks[0].parameters.names)),
                    mocks,
                )


def _recover_all(
    seed: int,
    workers: Workers,
    settings: SamplerSettings,
    source: str,
    names: Sequence[str],
    mocks: Sequence[Mock],
) -> Recoveries:
    seeded = [(seed_for(seed, source, index), mock) for index, mock in enumerate(mocks)]
    # Fits travel in small batches, which share one copy of the emulator.
    batches = [seeded[start : start + _FITS_PER_TASK] for start in range(0, len(seeded), _FITS_PER_TASK)]
    done = workers.map(partial(_recover, settings, Earlier(seed)), batches, f"Closure with {source}")
    return Recoveries.of(source, names, [recovery for batch in done for recovery in batch])


def _recover(
    settings: SamplerSettings, earlier: Earlier, batch: Sequence[tuple[int, Mock]]
) -> list[Recovery]:
    recoveries = []
    for seed, mock in batch:
        likelihood, first, fit = mock.likelihood, None, None
        if not likelihood:
            fitter = Fitter(earlier.seed, Workers(1), purpose=str(seed), guess=mock.true)
            problem, first = fitter.declared_errors(mock.calibration)
            likelihood = problem.likelihood
            # The first fit is the default sampler's, so it cannot stand for a test of another.
            if first and settings.kind == "auto":
                fit = reweighted(first, problem, seed)
        start = replace(earlier, draws=first.points) if first else earlier
        fit = fit or sample(mock.parameters, likelihood, settings, seed=seed, earlier=start)
        at_truth = float(likelihood.log_likelihood(mock.parameters.points(mock.truth[None]))[0])
        recoveries.append(Recovery.of(fit, mock.truth, at_truth, np.random.default_rng(seed)))
    return recoveries


def verdict(from_runs: Sequence[Recoveries], from_prior: Recoveries | None, notes: Sequence[str]) -> Check:
    """The check on fits to runs, which may be a little off, and to draws from the prior, which may not."""
    tolerances = dict.fromkeys(from_runs, (TOLERATED_NARROWNESS, TOLERATED_BIAS))
    if from_prior is not None:
        tolerances[from_prior] = (1.0, 0.0)
    lost = sum(test.unconverged for test in tolerances)
    total = lost + sum(map(len, tolerances))
    counted = (
        f"{lost} of {total} fits did not converge and are left out."
        if lost
        else f"All {total} fits converged."
    )
    flaws = {test: test.worst_flaw(*tolerated) for test, tolerated in tolerances.items() if len(test)}
    faulty = [test for test, flaw in flaws.items() if flaw.chance < FALSE_ALARM / len(flaws)]
    for test in list(flaws):
        if test not in faulty and (flaw := _region_flaw(test)).chance < FALSE_ALARM:
            flaws[test], faulty = flaw, [*faulty, test]
    if faulty:
        faults = [f"{_coverage(test)} In particular, {flaws[test].statement}." for test in faulty]
        hopeless = any(
            test.worst_flaw(HOPELESS_NARROWNESS, HOPELESS_BIAS).chance < FALSE_ALARM for test in faulty
        )
        message = " ".join(["Known parameters are not recovered.", *faults, counted, *notes])
        remedy = _OF_SAMPLER if faulty == [from_prior] else _OF_EMULATOR
        return Check("closure", "fail" if hopeless else "warn", message, remedy)
    account = " ".join([*(_coverage(test) + _excuse(test) for test in flaws), counted, *notes])
    if lost > MOST_UNCONVERGED * total:
        remedy = "Raise [sampler] max_evaluations, or narrow the priors."
        return Check("closure", "warn", f"Too many closure fits failed for a verdict. {account}", remedy)
    return Check("closure", "pass", f"Known parameters are recovered. {account}")


def _region_flaw(test: Recoveries) -> Flaw:
    """The joint 95% region gets no allowance: errors 15% larger would leave it 86% with 5 parameters, and 77% with 17."""
    held = int(test.covered(0.95)[:, -1].sum())
    return Flaw(
        float(bdtr(held, len(test), 0.95)),
        f"the 95% region of {JOINT} holds the truth in only {held} of {len(test)}",
    )


def _coverage(test: Recoveries) -> str:
    *held, joint = test.coverage(0.95)
    span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(held), max(held))))
    text = f"In {len(test)} fits to {test.source}, 95% intervals hold the truth in {span}"
    return text + (f" and the joint region in {joint:.0%}." if len(held) > 1 else ".")


def _excuse(test: Recoveries) -> str:
    if test.worst_flaw(1.0, TOLERATED_BIAS).chance >= FALSE_ALARM:
        return ""
    return f" That is too few for chance, but errors {TOLERATED_NARROWNESS - 1:.0%} larger could explain it."
