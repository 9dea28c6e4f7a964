"""Whether a measurement counts twice: in two experiments, or in one and in the result that a prior comes from."""

from itertools import combinations, product
from typing import NamedTuple

from calib.core.checks import Check
from calib.core.errors import listing
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.inference.densities.fitted_prior import FittedPrior


class _Source(NamedTuple):
    name: str
    measurements: frozenset[str]
    parameters: frozenset[str]


def all_measurements(calibration: Calibration) -> tuple[str, ...]:
    """Those that are fitted, and those behind the priors."""
    sources = _experiments(calibration) + _priors(calibration)
    return tuple(sorted({each for source in sources for each in source.measurements}))


def check_repeated_data(fit: Fit) -> Check | None:
    """Rounded numbers can agree by chance, and residuals are all 0 ± 1, so only a good part of a varied set fails."""
    experiments, overlaps = _experiments(fit.calibration), []
    for first, second in [*combinations(experiments, 2), *product(experiments, _priors(fit.calibration))]:
        if first.parameters & second.parameters and (both := first.measurements & second.measurements):
            varied = len({each.rpartition(" = ")[2] for each in both}) > 1
            certain = varied and len(both) > min(len(first.measurements), len(second.measurements)) / 4
            overlaps.append((certain, f"Both {first.name} and {second.name} hold {listing(sorted(both))}."))
    if not overlaps:
        return None
    certain, message = max(overlaps)
    return Check(
        "repeated_data",
        "fail" if certain else "warn",
        f"{message} A measurement that counts twice makes the intervals too narrow.",
        "Keep each measurement in one place. To compare two models of the same data, run a study for each.",
    )


def _experiments(calibration: Calibration) -> list[_Source]:
    return [
        _Source(
            f"the experiment {term.name}" if term.name else "the data",
            frozenset(
                map("{} = {:.6g} ± {:.6g}".format, term.data.observables, term.data.values, term.data.errors)
            ),
            frozenset(term.parameters) & frozenset(calibration.parameters.names),
        )
        for term in calibration.fitted_terms
    ]


def _priors(calibration: Calibration) -> list[_Source]:
    return [
        _Source(f"the result behind the prior of {name}", frozenset(prior.measurements), frozenset([name]))
        for name, prior in calibration.parameters.priors.items()
        if isinstance(prior, FittedPrior)
    ]
