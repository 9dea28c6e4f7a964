"""An emulator's scores on runs that it has not seen, and the checks on them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from calib.checks.emulator.nearby import with_favoured_suspects, with_nearby_misses
from calib.checks.emulator.verdicts import check_coverage, check_skill, check_suspects
from calib.core.arrays import Array, Mask, Points
from calib.core.checks import ByExperiment, Check, Finding
from calib.core.errors import InputError, listing
from calib.core.prediction import ForwardModel
from calib.core.runs import RunTable
from calib.emulation.design import is_constant
from calib.emulation.scores import HeldOut, Scores, column_means, score, score_columns
from calib.emulation.surrogate import Surrogate, as_surrogate
from calib.fitting.fit import Fit
from calib.fitting.term import Term

_ABSURD = 10.0
"""The miss that no emulator's own fault makes, in errors and in spreads of the runs."""
_NEAR_FAILURES = 0.1
"""The share of the posterior near failed runs that is large enough to move a 68% interval's end."""


@dataclass(frozen=True, eq=False)
class EmulatorValidation(Finding):
    surrogate: Surrogate
    runs: RunTable
    """The held-out runs: the test runs, or else the training runs."""
    cross_validated: bool
    mean: Array
    emulator_sd: Array
    total_sd: Array
    """The predictions' standard deviations, with each run's own noise."""
    pulls: Array
    """Simulated minus emulated over `total_sd`; NaN for missing, suspect and constant cells."""
    scores: Scores
    by_observable: Mapping[str, Scores]
    mahalanobis: Array
    """Each run's squared distance from its prediction per observable, under the full covariance.

    With many hundreds of observables a sample of the runs has one, and the others NaN.
    """
    checks: tuple[Check, ...]

    @property
    def joint(self) -> float:
        """The mean squared joint distance: near 1 if the covariance between observables is honest."""
        return float(column_means(self.mahalanobis))

    def verdicts(self) -> tuple[Check, ...]:
        return self.checks

    def summary(self) -> dict[str, float]:
        return asdict(self.scores) | {"joint": self.joint}


class EmulatorFindings(ByExperiment):
    def summary(self) -> dict[str, Any]:
        """The scores for summary.json, averaged over the emulators, if there are several."""
        parts = {name: part.summary() for name, part in self.parts.items()}
        means = {key: np.mean([part[key] for part in parts.values()]) for key in next(iter(parts.values()))}
        return means | ({"experiments": parts} if len(parts) > 1 else {})


def check_emulators(fit: Fit) -> EmulatorFindings | None:
    terms = [term for term in fit.calibration.terms if term.surrogate]
    parts = {term.name: _at_result(fit, term) for term in terms}
    return EmulatorFindings(parts) if parts else None


def _at_result(fit: Fit, term: Term) -> EmulatorValidation:
    """The validation, with what the posterior and the data add to its verdicts."""
    validation = validate_emulator(term.model, term.test_runs)
    emulator, (skill, coverage, suspects) = validation.surrogate, validation.checks
    if not len(term.data):
        return validation
    points, outputs = fit.posterior_points, term.outputs_for(term.data.observables)
    # Behind a transform the outputs have no measurements, which could excuse a miss or favour a run.
    variances = dict.fromkeys(outputs, 0.0)
    if not term.transform:
        variances = dict(zip(outputs, term.likelihood.error_covariance(points).diagonal(), strict=True))
        suspects = with_favoured_suspects(suspects, emulator, term.data)
    coverage = with_nearby_misses(coverage, emulator, term.renaming.own_points(points), variances)
    return replace(validation, checks=(skill, coverage, suspects))


def validate_emulator(emulator: ForwardModel, test_runs: RunTable | None = None) -> EmulatorValidation:
    """Score an emulator on runs that it has not seen.

    Args:
        emulator: An `Emulator`, or any other surrogate.
        test_runs: The runs to score on. Without them, it is cross-validated with replicates kept together.

    Returns:
        Its predictions of those runs, their pulls and scores, and the verdicts on them.
    """
    if (surrogate := as_surrogate(emulator)) is None:
        raise InputError(
            "this model is no surrogate", remedy="It needs the attribute `runs` and the method `refit`."
        )
    emulator = surrogate
    training = emulator.table.values
    varied = ~is_constant(training)
    spread = np.where(varied, np.nanstd(training, axis=0), np.nan)
    broken: list[str] = []
    if test_runs is None:
        runs, held_out = emulator.runs, emulator.cross_validation()
        values = np.where(emulator.table.used[:, None], training, np.nan)
    else:
        runs = test_runs.select(emulator.observables)
        values, held_out, broken = _screened(emulator, runs, spread)
    residuals = np.where(varied, values - held_out.mean, np.nan)
    sd = np.where(varied, held_out.total_sd, np.nan)
    rows = zip(runs.observables, score_columns(residuals, sd, spread).tolist(), strict=True)
    by_observable = {name: Scores(*row) for name, row in rows if not np.isnan(row[0])}
    scores = score(residuals, sd, spread)
    # Only errors or replicates vouch for noise. Fitted noise would excuse any failure.
    known_noise = np.where(
        np.isnan(emulator.table.stated[0]), 0, held_out.noise_sd**2 / emulator.noise_inflation
    )
    where = "in cross-validation" if test_runs is None else f"on {len(runs)} test runs"
    cheap = emulator.cheap.table if emulator.cheap else None
    checks = (
        check_skill(
            runs.observables, residuals, values - np.nanmean(training, axis=0), known_noise, scores, where
        ),
        check_coverage(residuals / sd, scores, held_out.mahalanobis, where),
        check_suspects(emulator.table, cheap, broken, [] if test_runs is None else _repeated(emulator, runs)),
    )
    return EmulatorValidation(
        emulator,
        runs,
        test_runs is None,
        held_out.mean,
        held_out.emulator_sd,
        held_out.total_sd,
        residuals / sd,
        scores,
        by_observable,
        held_out.mahalanobis,
        checks,
    )


def _screened(emulator: Surrogate, runs: RunTable, spread: Array) -> tuple[Array, HeldOut, list[str]]:
    """Test values without the few runs that no emulator could be blamed for, their predictions, and those runs."""
    values = np.where(np.isfinite(runs.outputs), runs.outputs, np.nan)
    if np.isnan(values).all():
        raise InputError(
            "has no run with a value", file=runs.source, remedy="Add test runs, or leave the file out."
        )
    held_out = emulator.held_out(runs)
    miss = np.abs(values - held_out.mean)
    far = (miss > _ABSURD * held_out.total_sd) & (miss > spread)
    zeros = np.all(np.nan_to_num(values)[:, spread > 0] == 0, axis=1)
    broken: Mask = np.any(far & ((miss > _ABSURD * spread) | zeros[:, None]), axis=1)
    if not emulator.table.set_aside or not 0 < broken.sum() <= max(1, len(runs) // 10) < len(runs):
        return values, held_out, []
    distances = np.where(broken, np.nan, held_out.mahalanobis)
    held_out = HeldOut(held_out.mean, held_out.emulator_sd, held_out.noise_sd, distances)
    return (
        np.where(broken[:, None], np.nan, values),
        held_out,
        [runs.labels[row] for row in np.flatnonzero(broken)],
    )


def _repeated(emulator: Surrogate, runs: RunTable) -> list[str]:
    """Test runs that are copies of training runs, and so test nothing."""
    distances, nearest = emulator.design.nearest(runs.points)
    same = np.isclose(
        runs.outputs, emulator.runs.outputs[nearest[:, 0]], rtol=1e-9, atol=0, equal_nan=True
    ).all(axis=1)
    return [runs.labels[row] for row in np.flatnonzero(same & (distances[:, 0] < 1e-9))]


def share_near_failures(emulator: Surrogate, points: Points) -> float:
    """The share of `points` whose nearest run gave no usable output."""
    table = emulator.table
    return float(
        emulator.design.near_failures(points, np.isin(table.points, table.points[table.used])).mean()
    )


def check_failed_runs(fit: Fit, term: Term) -> Check | None:
    return (
        failed_runs(term.surrogate, term.renaming.own_points(fit.posterior_points))
        if term.surrogate
        else None
    )


def failed_runs(emulator: Surrogate, draws: Points) -> Check | None:
    """Whether the posterior lies where runs failed. None if none did."""
    if not (lost := np.asarray(np.isnan(emulator.table.values).all(axis=1))).any():
        return None
    share = share_near_failures(emulator, draws)
    names = listing(np.array(emulator.runs.labels, dtype=object)[lost])
    message = (
        f"{lost.sum()} of {len(lost)} runs gave no usable output ({names}){_where(emulator, lost)}. "
        f"{share:.0%} of the posterior is nearer to one of them than to any good run."
    )
    if share <= _NEAR_FAILURES:
        return Check("failed_runs", "pass", message)
    remedy = "The emulator only guesses there. Find out why those runs failed, and repeat them."
    return Check("failed_runs", "warn", message, remedy)


def _where(emulator: Surrogate, lost: Mask) -> str:
    """The parameters in which the failed runs crowd into a range that chance would not give."""
    ranges = []
    for name in emulator.cube.names:
        values = emulator.runs.points[name]
        low, high = values[lost].min(), values[lost].max()
        inside = np.mean((values >= low) & (values <= high))
        if lost.sum() * inside ** (lost.sum() - 1) < 0.05 / len(emulator.cube.names):
            ranges.append(f"{name} from {low:.3g} to {high:.3g}")
    return f", all with {' and '.join(ranges)}" if ranges else ""
