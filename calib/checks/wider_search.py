"""The search for peaks that a frugal fit could not afford."""

import numpy as np

from calib.core.checks import Check, Skipped
from calib.fitting.fit import Fit
from calib.fitting.refits import seed_for
from calib.inference.sampling.cost import is_frugal
from calib.inference.sampling.search.survey import CLIMBERS, find_peaks, survey
from calib.inference.sampling.target import Target
from calib.runtime.progress import progress

_DRAWS = 50_000
"""With as many probes, about the calls that closure takes."""


def wider_search(fit: Fit) -> Check | Skipped | None:
    calibration, posterior = fit.calibration, fit.posterior
    if not is_frugal(calibration.sampler, calibration.likelihood):
        return None
    if not posterior.evidence:
        return Skipped("It needs the evidence.")
    target = Target(calibration.parameters, calibration.likelihood)
    rng = np.random.default_rng(seed_for(fit.seed, "wider_search"))
    limit = calibration.sampler.max_evaluations
    count = min(_DRAWS, limit // 2)
    with progress("Searching for modes", 2 * count) as target.watch:
        peaks = find_peaks(target, survey(target, count, 1, 0, limit, rng), CLIMBERS, count)
    draws = calibration.free_draws(posterior)
    ess = min(posterior.diagnostics.ess[name] for name in calibration.parameters.names)
    if missed := peaks.undersampled(target, peaks.shares(draws), ess, posterior.evidence, rng):
        message = f"A wider search than the fit's own finds that {missed}."
        return Check("wider_search", "fail", message, "Set frugal = false under [sampler].")
    return Check("wider_search", "pass", f"No further mode is found. {peaks.limit}")
