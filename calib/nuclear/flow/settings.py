"""Every choice in the flow analysis. The defaults are the reference definitions."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from calib.core.arrays import Array
from calib.core.settings import Settings

MOST_BINS = 200


class TallySettings(Settings):
    """What must be chosen before events are counted. The default classes and cuts are FOPI's."""

    b0: Annotated[tuple[tuple[NonNegativeFloat, PositiveFloat], ...], Field(min_length=1, max_length=20)] = (
        (0.0, 0.15),
        (0.0, 0.25),
        (0.25, 0.45),
        (0.45, 0.55),
    )
    """Classes low <= b0 < high. They may overlap."""
    ut0: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1, max_length=20)] = (0.4, 0.8)
    all_protons: bool = False
    r_pp: PositiveFloat = 2.8
    r_np: PositiveFloat = 3.8
    r_nn: PositiveFloat = 3.8
    p_link: PositiveFloat = 0.25
    bin_width: PositiveFloat = 0.1
    y0_max: PositiveFloat = 1.0
    vartl_range: PositiveFloat = 1.0
    ut0_bins: int = Field(default=0, ge=0, le=MOST_BINS)
    """How many bins v2(ut0) has, from ut0 = 0 up."""
    ut0_width: PositiveFloat = 0.08
    mid_range: PositiveFloat = 0.4
    """The largest |y0| that v2(ut0) takes."""

    @model_validator(mode="after")
    def _check_classes_and_bins(self) -> Self:
        for low, high in self.b0:
            if low >= high:
                raise ValueError(f"the b0 class from {low:g} to {high:g} is empty: give its low edge first")
        if len(set(self.b0)) < len(self.b0) or len(set(self.ut0)) < len(self.ut0):
            raise ValueError("a b0 class or ut0 cut is given twice")
        if 2 * self.y0_max > MOST_BINS * self.bin_width:
            raise ValueError(f"y0_max and bin_width make more than {MOST_BINS} bins")
        self._require_whole_bins("y0_max", self.y0_max)
        return self

    def _require_whole_bins(self, name: str, reach: float) -> None:
        bins = reach / self.bin_width
        if reach > self.y0_max or bins < 0.5 or abs(bins - round(bins)) > 1e-6:
            raise ValueError(
                f"{name} ({reach:g}) must be a multiple of bin_width ({self.bin_width:g}) "
                f"and at most y0_max ({self.y0_max:g})"
            )

    @property
    def bins(self) -> int:
        return 2 * round(self.y0_max / self.bin_width)

    @property
    def y0(self) -> Array:
        """The bin centres."""
        return ((np.arange(self.bins, dtype=np.float64) - (self.bins - 1) / 2) * self.bin_width).round(9)

    @property
    def ut0_centres(self) -> Array:
        return ((np.arange(self.ut0_bins, dtype=np.float64) + 0.5) * self.ut0_width).round(9)

    def for_tally(self) -> "TallySettings":
        return TallySettings(**{name: getattr(self, name) for name in TallySettings.model_fields})


class FlowSettings(TallySettings):
    """The settings of a tally, with the choices that can still be changed once a tally is made."""

    fit_range: PositiveFloat = 0.5
    v1_order: Literal[1, 3, 5] = 3
    v2_order: Literal[2, 4, 6] = 4
    quadratic_range: PositiveFloat = 0.8
    vartl_axes: Literal["x", "xy"] = "x"

    @model_validator(mode="after")
    def _check_fits(self) -> Self:
        terms = max(self.v1_order + 1, self.v2_order + 2) // 2
        for name, needed in ("fit_range", terms), ("quadratic_range", 2):
            reach = getattr(self, name)
            self._require_whole_bins(name, reach)
            if round(reach / self.bin_width) < needed:
                raise ValueError(f"{name} ({reach:g}) holds too few bins for a fit of {needed} terms")
        return self
