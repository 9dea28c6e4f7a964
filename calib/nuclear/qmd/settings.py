"""The three calibrated parameters, and the choices that are held fixed."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from calib.core.arrays import Array
from calib.core.settings import Settings

_DILUTE_STRETCH = 2.5


class QmdParameters(Settings):
    K0: float = Field(ge=150, le=450)
    """Incompressibility, in MeV."""
    m_star: float = Field(ge=0.55, le=1)
    """m*/m at the Fermi surface of saturated matter."""
    F: float = Field(ge=0, le=2)
    """The factor on the free elastic cross sections."""


class ModelSettings(Settings):
    packet_width: float = Field(default=2.0, ge=1, le=3)
    """The variance L of a wave packet along each axis, in fm^2."""
    radius: Literal["measured", "uniform"] = "measured"
    """How the nuclei are sized. The nuclei's density, packets included, has the measured rms radius; or the
    centroids alone fill a sphere at saturation density, which the packets then enlarge."""
    symmetry_strength: float = Field(default=32.0, ge=0, le=60)
    """The strength C_s of the symmetry term, in MeV."""
    surface_strength: float = Field(default=21.86, ge=0, le=40)
    """The strength g_sur of the surface term, in MeV fm^2."""
    like_cap: float = Field(default=60.0, gt=0, le=300)
    """The largest free pp and nn cross section, in mb."""
    unlike_cap: float = Field(default=180.0, gt=0, le=300)
    """The largest free np cross section, in mb."""
    angles: Literal["near_isotropic", "cugnon"] = "near_isotropic"
    """Elastic angles: Cugnon's for pp serve every pair, much as in UrQMD; or np has his forward and backward peaks."""
    inelastic: bool = True
    """Whether NN -> N Delta takes place. F does not scale it."""
    blocking_core: bool = False
    """Whether also to refuse a final state within h^3 / 8 of a like nucleon. Right in cold matter; overblocks
    hot matter."""
    step: float = Field(default=1.0, ge=0.01, le=1.5)
    """The time step while the matter is dense, in fm/c."""
    dense_time: float = Field(default=50.0, ge=0)
    """When the step grows by the factor `_DILUTE_STRETCH`, in fm/c."""
    end_time: float = Field(default=200.0, gt=0, le=2000)

    def steps(self) -> Array:
        dense = min(self.dense_time, self.end_time)
        stages = [(dense, self.step), (self.end_time - dense, _DILUTE_STRETCH * self.step)]
        return np.concatenate(
            [np.diff(np.linspace(0, span, math.ceil(span / step) + 1)) for span, step in stages]
        )
