"""The table of checks. A new check is a file with its function, and one line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from calib.checks.best_fit import best_fit
from calib.checks.bounds import check_bounds, check_convergence
from calib.checks.data.fitted_density import check_fitted_density
from calib.checks.data.influence import influence
from calib.checks.data.outside import outside_results
from calib.checks.data.predictive import check_predictions
from calib.checks.data.repeated_data import check_repeated_data
from calib.checks.data.source_range import check_source_range
from calib.checks.data.tension import tension
from calib.checks.emulator.extrapolation import check_extrapolation
from calib.checks.emulator.stability import stability_of
from calib.checks.emulator.validation import check_emulators, check_failed_runs
from calib.checks.inputs import check_derived, check_failed_calls, check_inputs
from calib.checks.learning import combinations
from calib.checks.modes import check_modes
from calib.checks.robustness.closure import closure
from calib.checks.robustness.prior_sensitivity import prior_sensitivity
from calib.core.checks import Aborted, ByExperiment, Finding, Skipped
from calib.fitting.bands import curve_bands
from calib.fitting.budget import error_budget
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.planning.gain import expected_gain
from calib.planning.history import history_match
from calib.planning.more_simulation import more_simulation
from calib.planning.sobol import sobol_indices


@dataclass(frozen=True)
class CheckEntry:
    run: Callable[[Fit], Finding | None]
    costly: bool = False
    """Whether only `calib validate` runs it."""
    needs_convergence: bool = False


def per_experiment(check: Callable[[Fit, Term], Finding | None]) -> Callable[[Fit], Finding | None]:
    def run(fit: Fit) -> Finding | None:
        parts = {term.name: found for term in fit.calibration.terms if (found := check(fit, term))}
        return ByExperiment(parts) if parts else None

    return run


def _more_simulation(fit: Fit) -> Finding | None:
    advice = more_simulation(fit.calibration, fit.posterior, seed=fit.seed)
    return ByExperiment({part.experiment: part for part in advice}) if advice else None


def _history(fit: Fit) -> Finding | None:
    return (
        history_match(fit.calibration, fit.posterior, seed=fit.seed)
        if "more_simulation" in fit.found
        else None
    )


def _refitting(check: Callable[..., Finding]) -> Callable[[Fit], Finding]:
    return lambda fit: check(fit.calibration, fit.posterior, seed=fit.seed, workers=fit.workers)


def _stability(fit: Fit) -> Finding | None:
    return stability_of(fit) if fit.thorough or fit.calibration.surrogates else None


CHECKS = {
    "convergence": CheckEntry(check_convergence),
    "modes": CheckEntry(check_modes, needs_convergence=True),
    "combinations": CheckEntry(combinations, needs_convergence=True),
    "curves": CheckEntry(curve_bands),
    "predictions": CheckEntry(check_predictions),
    "outside_results": CheckEntry(outside_results, needs_convergence=True),
    "error_budget": CheckEntry(error_budget),
    "emulator": CheckEntry(check_emulators),
    "failed_runs": CheckEntry(per_experiment(check_failed_runs)),
    "extrapolation": CheckEntry(per_experiment(check_extrapolation)),
    "repeated_data": CheckEntry(check_repeated_data),
    "source_range": CheckEntry(check_source_range),
    "fitted_density": CheckEntry(check_fitted_density),
    "bounds": CheckEntry(check_bounds),
    "inputs": CheckEntry(check_inputs),
    "derived": CheckEntry(check_derived),
    "failed_calls": CheckEntry(check_failed_calls),
    "best_fit": CheckEntry(best_fit),
    "emulator_stability": CheckEntry(_stability),
    "closure": CheckEntry(_refitting(closure), costly=True),
    "prior_sensitivity": CheckEntry(
        lambda fit: prior_sensitivity(fit.calibration, fit.posterior, seed=fit.seed), True, True
    ),
    "influence": CheckEntry(_refitting(influence), costly=True, needs_convergence=True),
    "tension": CheckEntry(_refitting(tension), costly=True, needs_convergence=True),
    "sobol": CheckEntry(lambda fit: sobol_indices(fit.calibration, seed=fit.seed), costly=True),
    "expected_gain": CheckEntry(
        lambda fit: expected_gain(fit.calibration, fit.posterior, seed=fit.seed), True, True
    ),
    "more_simulation": CheckEntry(_more_simulation, costly=True),
    "history_matching": CheckEntry(_history, costly=True),
}


def run_checks(fit: Fit, table: Mapping[str, CheckEntry] = CHECKS) -> dict[str, Finding]:
    """What each check found, by its name in summary.json."""
    for name, entry in table.items():
        if fit.thorough or not entry.costly:
            unconverged = entry.needs_convergence and not fit.posterior.diagnostics.converged
            try:
                found = Skipped("The posterior did not converge.") if unconverged else entry.run(fit)
            except Exception as error:
                found = Aborted.of(name, error)
            if found is not None:
                fit = fit.with_findings({name: found})
    return dict(fit.found)
