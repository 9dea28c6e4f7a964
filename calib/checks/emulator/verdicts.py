"""The verdicts on an emulator: skill, coverage and suspect runs."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import listing
from calib.emulation.scores import Scores, column_means
from calib.emulation.table import ScreenedRuns
from calib.fitting.refits import FALSE_ALARM

_NO_SKILL = 0.7
"""The share of the explainable variance left unexplained from which an observable lacks skill."""
_NOISE_MARGIN, _NOISE_SIGMAS = 1.5, 4
"""A mean square counts as more than noise beyond this factor, plus so many of its own standard errors."""
_WARN_COVERAGE, _FAIL_COVERAGE = 0.90, 0.75
"""The coverages of the 95% intervals that warn and that fail: what errors 1.2 and 1.7 times the stated ones
give."""
_WARN_JOINT = 3.0
"""The squared joint distance that warns: what errors 1.7 times the stated ones would give."""


def check_skill(
    observables: Sequence[str], residuals: Array, deviations: Array, noise: Array, scores: Scores, where: str
) -> Check:
    """Compare with predicting the training mean, whose misses are `deviations`, beyond the known `noise`."""
    scored = ~np.isnan(residuals)
    error, baseline, noise = (
        column_means(np.where(scored, squares, np.nan)) for squares in (residuals**2, deviations**2, noise)
    )
    ceiling = noise * (_NOISE_MARGIN + _NOISE_SIGMAS * np.sqrt(2 / np.maximum(scored.sum(axis=0), 1)))
    informative = np.maximum(baseline, error) > ceiling
    lacking = (error > ceiling) & (error - noise > _NO_SKILL * (baseline - noise))
    message = f"The emulator's error {where} is {scores.nrmse:.2g} of the observables' spread."
    if not scored.any():
        message = "These observables are the same in every run, and are carried as constants."
    if noisy := int(np.sum(scored.any(axis=0) & ~informative)):
        message += f" {noisy} of {len(observables)} observables vary little more than the runs' own noise."
    if not lacking.any():
        return Check("emulator_skill", "pass", message)
    names = listing(name for name, lacks in zip(observables, lacking, strict=True) if lacks)
    return Check(
        "emulator_skill",
        "fail" if lacking.sum() > 0.5 * (informative.sum() + 0.5 * noisy) else "warn",
        f"{message} It predicts {lacking.sum()} of {len(observables)} little better than their mean does: {names}.",
        "If that is simulation noise, give NAME_error columns. Otherwise add runs, narrow the parameters' "
        "ranges, or check that the rows of inputs and outputs belong together.",
    )


def check_coverage(pulls: Array, scores: Scores, mahalanobis: Array, where: str) -> Check:
    runs = int(np.sum(~np.isnan(pulls).all(axis=1)))
    if not runs:
        return Check("emulator_coverage", "pass", "Constant observables have no intervals to check.")
    joint = float(np.nanmedian(mahalanobis))
    message = (
        f"The 68% and 95% intervals hold {scores.coverage68:.0%} and {scores.coverage95:.0%} of the values {where}. "
        f"For all observables together, the median squared distance is {joint:.2g} per observable (about 1 is honest)."
    )
    # The observables of one run tend to miss together, so each run counts once.
    unlikely = bdtr(np.ceil(scores.coverage95 * runs), runs, 0.95) < FALSE_ALARM
    remedy = "Add training runs, and check that these runs come from the same simulator, settings and box."
    if unlikely and scores.coverage95 < _FAIL_COVERAGE:
        return Check(
            "emulator_coverage", "fail", f"{message} The emulator is far too sure of itself.", remedy
        )
    if (unlikely and scores.coverage95 < _WARN_COVERAGE) or joint > _WARN_JOINT * (1 + 3 / runs):
        return Check("emulator_coverage", "warn", f"{message} The emulator is too sure of itself.", remedy)
    return Check("emulator_coverage", "pass", message)


def check_suspects(
    table: ScreenedRuns,
    cheap: ScreenedRuns | None,
    broken_tests: Sequence[str],
    repeated_tests: Sequence[str],
) -> Check:
    fate = "have no weight in the fit or its scores" if table.set_aside else "are fitted all the same"
    findings = [
        f"Values that the other {what} contradict {fate}: {each.name_cells(each.suspect)}."
        for what, each in (("runs", table), ("cheap runs", cheap))
        if each and each.suspect.any()
    ]
    any_suspect = bool(findings)
    if broken_tests:
        findings.append(f"Test runs far from any other are left out of the scores: {listing(broken_tests)}.")
    if repeated_tests:
        findings.append(f"Test runs that copy training runs flatter the scores: {listing(repeated_tests)}.")
    if not findings:
        return Check("suspect_runs", "pass", "No run is contradicted by the others.")
    remedy = "Look at these runs, and repeat or remove those that are broken."
    if any_suspect and table.set_aside:
        remedy += ' If they are right, set suspect_runs = "keep" under [emulator] and add runs near them.'
    return Check("suspect_runs", "warn", " ".join(findings), remedy)
