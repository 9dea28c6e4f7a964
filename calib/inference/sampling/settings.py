"""The `[sampler]` table of a study."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from calib.core.errors import InputError
from calib.core.settings import Settings
from calib.runtime.plugins import load_plugin

RUNS = 4
"""The number of runs that every sampler makes, which R-hat compares."""
MOST_DRAWS = 40_000
FEW_PARAMETERS = 8
"""The most parameters for which importance sampling gives more effective draws a second than gradients do."""
FEW_TO_COVER = 14
"""The most parameters for which all tails are covered. Beyond it, that takes millions of evaluations."""
ROUGH_BELOW = 500
"""The requested ESS below which a fit gives only a mean or a rank, so that a smaller warm-up and search do."""


class SamplerSettings(Settings):
    """The keys of `[sampler]` (docs/inference.md) as keywords."""

    kind: str = "auto"
    ess: int = Field(default=2000, ge=50, le=1_000_000)
    """The bulk effective sample size that every parameter must reach."""
    r_hat: float = Field(default=1.01, gt=1, le=1.1)
    """The most that any parameter's R-hat may be."""
    max_evaluations: int = Field(default=5_000_000, ge=1)
    """The limit on evaluations of the likelihood. The round of work that passes this limit is the last. The
    default grows beyond 14 parameters."""
    evidence: bool = True
    walkers: int | None = Field(default=None, ge=1, le=100_000)
    """The walkers in each run of a Markov chain sampler; live points for dynesty."""
    frugal: bool | None = None
    """Whether to call the model as few times as possible, with a short search. False samples even a solver directly."""

    @model_validator(mode="after")
    def _require_auto_if_frugal(self) -> Self:
        if self.frugal and self.kind != "auto":
            raise ValueError(f'frugal = true needs kind = "auto", not "{self.kind}"')
        return self

    @field_validator("kind")
    @classmethod
    def _require_known(cls, kind: str) -> str:
        try:
            load_plugin("samplers", kind)
        except InputError as error:
            raise ValueError(str(error)) from error
        return kind

    @property
    def most_draws(self) -> int:
        """How many draws are kept."""
        return max(MOST_DRAWS, 4 * self.ess)

    @property
    def rough(self) -> bool:
        """Whether the fit is rough: one of hundreds, which gets a smaller warm-up."""
        return self.ess < ROUGH_BELOW


def for_size(settings: SamplerSettings, parameters: int) -> SamplerSettings:
    """The settings with a higher default limit for many parameters, which lengthen chains and the covers of tails."""
    if "max_evaluations" in settings.model_fields_set or parameters <= FEW_TO_COVER:
        return settings
    limit = settings.max_evaluations * parameters // FEW_TO_COVER
    return settings.model_copy(update={"max_evaluations": limit})


def walker_count(settings: SamplerSettings, usual: int, least: int, parameters: int) -> int:
    if (stated := settings.walkers) and stated < least:
        cause = f"{settings.kind} needs at least {least} walkers for {parameters} parameters, not {stated}"
        raise InputError(cause, place="sampler.walkers", remedy="Raise it, or leave it out.")
    return stated or usual
