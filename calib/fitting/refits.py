"""What all refits of a study share: their settings, their seeds, and where they run."""

from calib.core.checks import Skipped
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.inference.sampling.cost import calls_a_solver
from calib.inference.sampling.settings import SamplerSettings
from calib.runtime.parallel import Workers

FALSE_ALARM = 0.01
"""The chance that each test may take of a warning on a sound study."""
_SHORT_ESS, _SHORT_R_HAT = 100, 1.05
_FEWEST_EVALUATIONS = 200_000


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
