"""What all refits of a study share: their settings, their seeds, where they run, and when weights will do."""

import numpy as np

from calib.core.checks import Skipped
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.inference.identity import Identity
from calib.inference.sampling.cost import calls_a_solver
from calib.inference.sampling.samplers.weighting import resampled
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.target import Sample, Target
from calib.inference.sampling.verdict import as_posterior, quantities
from calib.runtime.parallel import Workers

FALSE_ALARM = 0.01
"""The chance that each test may take of a warning on a sound study."""
_SHORT_ESS, _SHORT_R_HAT = 100, 1.05
_FEWEST_EVALUATIONS = 200_000
_REWEIGHTED, _PROBES = 2000, 32


NOTHING_FITTED = Skipped("No data are fitted, so the result is the prior.")


def seed_for(seed: int, *task: str | int) -> int:
    """A seed of the task's own, so that no number depends on where or in what order tasks run."""
    return int(content_hash(seed, *task)[:15], 16)


def short_settings(
    calibration: Calibration, posterior: Posterior, own_sampler: bool = False
) -> SamplerSettings:
    """Enough for a mean or a rank. No short fit may take much longer than the study's own did."""
    own = calibration.sampler
    limit = min(own.max_evaluations, max(_FEWEST_EVALUATIONS, posterior.diagnostics.evaluations))
    changes = {"ess": _SHORT_ESS, "r_hat": _SHORT_R_HAT, "evidence": False, "max_evaluations": limit}
    return (own if own_sampler else SamplerSettings(frugal=own.frugal)).model_copy(update=changes)


def fit_workers(calibration: Calibration, workers: Workers | None) -> Workers:
    """A solver shares its own calls among the cores, and remembers its answers only in this process."""
    return workers if workers and not calls_a_solver(calibration.likelihood) else Workers(1)


def is_fit_of(problem: Calibration, posterior: Posterior) -> bool:
    """Whether some draws have the densities that this problem, of the same parameters, gives them."""
    stated = _with_densities(posterior).reshape(-1).thinned(_PROBES).table
    return not Identity({}, stated).changed_densities(problem.parameters, problem.likelihood)


def _with_densities(posterior: Posterior) -> Sample:
    assert posterior.log_prior is not None and posterior.log_likelihood is not None
    return Sample(np.dstack([posterior.chains, posterior.log_prior, posterior.log_likelihood]))


def reweighted(earlier: Posterior, problem: Calibration, seed: int) -> Posterior | None:
    """A short fit of `problem` from the draws of one with the same bounds and other errors; None if they are unfit."""
    described = quantities(problem.parameters)
    if not earlier.diagnostics.converged or list(described.items()) != list(earlier.quantities.items()):
        return None
    if is_fit_of(problem, earlier):
        return earlier
    before = _with_densities(earlier)
    before = before.thinned(_REWEIGHTED // len(before), 1)
    values, copies = np.unique(before.reshape(-1).values, axis=0, return_inverse=True)
    after = Target(problem.parameters, problem.likelihood).evaluate(values)[copies].reshape(len(before), -1)
    if not np.isfinite(logs := after.log_density() - before.log_density()).all():
        return None
    settings = SamplerSettings(ess=_SHORT_ESS, r_hat=_SHORT_R_HAT)
    draws = resampled("reweighting", after, logs, settings, np.random.default_rng(seed))
    message = f"An earlier fit was reweighted ({draws.account})."
    return as_posterior(draws, described, True, message, len(values)) if draws.satisfies(settings) else None
