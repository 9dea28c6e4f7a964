"""The effort of a fit: the one place where its settings, and the kind of its likelihood, turn into sizes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calib.inference.sampling.cost import arithmetic, calls_a_solver, is_costly
from calib.inference.sampling.search.peaks import Earlier
from calib.inference.sampling.settings import SamplerSettings
from calib.inference.sampling.target import Target

_SURVEY, _SHORT_SURVEY, _SOLVER_SURVEY = 4000, 1500, 50_000
"""Draws from the prior: for an emulator; for a fit that is frugal, or that builds on a wider search; and the most
for a solver."""
_FOR_FUNCTIONS, _GROWTH, _MOST_GROWTH = 2.5, 3, 25
"""A user's function can hide a narrow basin, whose share of the prior falls as a power. So its survey is larger by
the first factor, and by the second for each further parameter, up to the third."""
_SURVEY_SHARE = 0.05
"""The survey's largest share of `max_evaluations`, by which a study says that its likelihood is not cheap."""
_SURVEY_WORK = 1e11
"""The most multiplications that a survey may take, and as many for its probes: a second or two."""


@dataclass(frozen=True)
class Effort:
    survey: int
    """Draws from the prior."""
    allowed: int
    most_drawn: int
    """Under cuts the survey goes on, until so many draws are `allowed` or so many have been made."""
    climbers: int
    probes: int
    """Evaluations for finding the draws that no peak accounts for."""
    examples: int
    """The draws of the survey from which a stand-in learns; none without one."""
    particles: int
    """Of tempering."""
    walkers: int
    """In each run of Hamiltonian chains. Others have twice as many."""
    batch: int
    """The evaluations by which a proposal is tried before it is fitted again."""
    surplus: float
    """The ESS that is aimed at, over that requested: the ends of intervals need more draws than means do."""
    pool: float
    """The ESS of a stand-in's own draws, over the number that are weighted. If it is large, no call is a repeat."""
    thorough_fits: bool
    """Whether a stand-in is fitted with all care, which takes seconds and saves calls."""
    tails: int
    tail_calls: int
    """How many tails are audited, and the exact evaluations for each where a stand-in guides them."""

    @classmethod
    def of(
        cls,
        target: Target,
        settings: SamplerSettings,
        earlier: Earlier | None = None,
        *,
        direct: bool = False,
        wide: bool = False,
    ) -> Self:
        """Choose the sizes.

        Args:
            target, settings: What is to be sampled, and how precisely.
            earlier: Another fit of the same models, which may have searched them already.
            direct: Rules out a stand-in.
            wide: Asks for a solver's search, though the settings are frugal.
        """
        size, rough, smooth, automatic = target.size, settings.rough, target.smooth, settings.kind == "auto"
        terms = (size + 1) * (size + 2) // 2
        solver = settings.frugal is None and automatic and calls_a_solver(target.likelihood)
        sparing = not direct and bool(settings.frugal or solver)
        costly = sparing or (not direct and is_costly(target, rough))
        stand_in = not direct and (settings.kind == "stand-in" or (automatic and costly))

        # A training batch has several evaluations for each term of a quadratic, if those are few.
        wanted = 3 * terms if sparing or rough else max(6 * terms, 1000)
        batch = int(np.clip(wanted, 128 if rough else 256, max(1.2 * terms, 1100)))
        particles = int(np.clip(10 * terms, 320 if rough else 1000, 4000))
        survey = int(np.clip(2 * settings.ess, 600, _SURVEY) * (1 if smooth else _FOR_FUNCTIONS))
        climbers, probes = (12, 0) if rough else (24, survey)
        if sparing and (rough or (settings.frugal and not wide)):
            survey, climbers, probes = _SHORT_SURVEY, 6, 4 * _SHORT_SURVEY
        elif not (smooth or rough):
            most = min(_SURVEY_SHARE * settings.max_evaluations, _SURVEY_WORK / arithmetic(target))
            most = min(most, _SOLVER_SURVEY) if sparing else most
            survey = int(max(_SURVEY, min(survey * min(_GROWTH ** (size - 1), _MOST_GROWTH), most)))
            probes = survey if sparing else int(min(_FOR_FUNCTIONS * survey, 1.4 * most))
        if earlier and (earlier.peaks or (rough and stand_in)):
            survey, probes = min(survey, _SHORT_SURVEY // (3 if rough else 1)), 0
            climbers = earlier.climbers if rough and stand_in else climbers // 2
        surplus = 20.0
        if costly or is_costly(target, False):
            # With many parameters the search and the training cost more than the draws do.
            surplus = 2 if rough else min(max(size / 2, 5), 10)
        return cls(
            survey=max(survey, 2 * batch * stand_in),
            allowed=0 if rough or sparing else survey // 2 if smooth else survey // 50,
            most_drawn=settings.max_evaluations // 4,
            climbers=climbers,
            probes=probes,
            examples=stand_in * max(2 * batch, _SHORT_SURVEY),
            particles=particles,
            walkers=8 if rough else 16,
            batch=batch if stand_in else int(max(np.clip(settings.ess, 600, 2000), particles / 2)),
            surplus=1.1 if sparing else surplus,
            pool=5 if sparing and not rough else 0.9,
            thorough_fits=sparing and not rough,
            tails=0 if rough else 2 if smooth else 4,
            tail_calls=250 if sparing else 1000,
        )

    def expected_calls(self, size: int, ess: int) -> int:
        """Roughly, the calls of a fit with a stand-in: its search, its training, its draws and its tails."""
        climbs = 2 * self.climbers * (size + 1) * (15 + 3 * size)
        return int(self.survey + min(self.probes, self.survey) + climbs + 7 * self.batch + 2 * ess)
