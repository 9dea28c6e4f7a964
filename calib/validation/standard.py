"""The checks that every calibration gets."""

from collections.abc import Iterator, Mapping, Sequence

from calib.core.arrays import Points
from calib.core.checks import Check, merged
from calib.core.posterior import Posterior
from calib.core.renaming import own_points
from calib.validation.bounds import check_bounds, check_convergence, check_extrapolation
from calib.validation.calibration import Calibration, Term
from calib.validation.emulator import EmulatorValidation, check_failed_runs
from calib.validation.predictive import Comparison, check_data_range, check_goodness_of_fit, check_held_out


def standard_checks(
    calibration: Calibration,
    posterior: Posterior,
    comparisons: Sequence[Comparison],
    emulators: Mapping[str, EmulatorValidation],
    prior_points: Points,
    posterior_points: Points,
) -> list[Check]:
    def of_term(term: Term, comparison: Comparison) -> Iterator[Check | None]:
        if comparison.fitted:
            yield check_goodness_of_fit(comparison.fitted)
            yield check_data_range(term, prior_points)
        if comparison.held_out:
            yield check_held_out(comparison.held_out)
        if term.emulator:
            yield from emulators[term.name].checks
            yield check_failed_runs(term.emulator, own_points(posterior_points, term.renames))
            yield check_extrapolation(calibration, term, posterior)

    by_term = merged(
        (term.name, check)
        for term, comparison in zip(calibration.terms, comparisons, strict=True)
        for check in of_term(term, comparison)
        if check
    )
    return [check_convergence(posterior), *by_term, check_bounds(calibration, posterior)]
