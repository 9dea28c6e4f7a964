"""What the checks that fit a study again share: short fits, their seeds, and how far a result moved."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, positions
from calib.core.files import content_hash
from calib.core.posterior import Posterior
from calib.inference.sample import sample
from calib.inference.settings import SamplerSettings
from calib.validation.calibration import Calibration, Term

FALSE_ALARM = 0.01
"""The chance that each test may take of a warning on a sound study."""
_SHORT_ESS, _SHORT_R_HAT = 100, 1.05
_FEWEST_EVALUATIONS = 200_000


@dataclass(frozen=True)
class Skipped:
    """What a check returns where it does not apply."""

    reason: str


NOTHING_FITTED = Skipped("No data are fitted, so the result is the prior.")


@dataclass(frozen=True, eq=False)
class Change:
    """How the free parameters moved when one thing in the study was changed."""

    label: str
    shift: Array
    """Of each mean, in standard deviations of the study's own posterior."""
    widening: Array
    """The relative change of each standard deviation."""
    reliable: bool = True

    @classmethod
    def between(
        cls, label: str, before: Array, after: Array, weights: Array | None = None, reliable: bool = True
    ) -> "Change":
        sd = np.maximum(before.std(axis=0), 1e-300)
        moved = (after - before.mean(axis=0)) / sd
        shift = np.average(moved, axis=0, weights=weights)
        spread = np.sqrt(np.average((moved - shift) ** 2, axis=0, weights=weights))
        return cls(label, shift, spread - 1, reliable)


def qualified(term: Term, name: str) -> str:
    """An observable's or group's name, with its experiment's where the study has several."""
    return f"{term.name}: {name}" if term.name else name


def seed_for(seed: int, *task: str | int) -> int:
    """A seed of the task's own, so that no number depends on where or in what order tasks run."""
    return int(content_hash(seed, *task)[:15], 16)


def free_draws(calibration: Calibration, posterior: Posterior, most: int | None = None) -> Array:
    """The free parameters without derived quantities, thinned evenly to at most `most` draws."""
    draws = posterior.draws[:, positions(calibration.parameters.names, posterior.names, "parameter")]
    return draws if most is None else thinned(draws, most)


def thinned(draws: Array, most: int) -> Array:
    return draws.take(np.linspace(0, len(draws) - 1, min(most, len(draws))).astype(int), axis=0)


def short_settings(
    calibration: Calibration, posterior: Posterior, own_sampler: bool = False
) -> SamplerSettings:
    """Enough for a mean or a rank. No short fit may take much longer than the study's own did."""
    own = calibration.sampler
    limit = min(own.max_evaluations, max(_FEWEST_EVALUATIONS, posterior.diagnostics.evaluations))
    changes = {"ess": _SHORT_ESS, "r_hat": _SHORT_R_HAT, "evidence": False, "max_evaluations": limit}
    return (own if own_sampler else SamplerSettings()).model_copy(update=changes)


def short_fit(calibration: Calibration, settings: SamplerSettings, seed: int) -> Posterior:
    """It starts from the prior, since the new posterior may lie where the old one has no draws."""
    return sample(calibration.parameters, calibration.likelihood, settings, seed=seed)
