"""A collision system, and the nucleons that one collision leaves."""

import math
from dataclasses import dataclass

from calib.core.arrays import Array, Mask
from calib.core.errors import InputError

NUCLEON_MASS = 0.938
"""The nucleon's mass, in GeV."""


@dataclass(frozen=True)
class Collision:
    energy: float
    """The beam's kinetic energy in GeV per nucleon, on a fixed target."""
    projectile: int = 197
    """A mass number, as is `target`."""
    target: int = 197

    def __post_init__(self) -> None:
        if not 1e-6 <= self.energy < 1e12:
            raise InputError(f"{self.energy:g} GeV per nucleon is not a beam energy")
        if not (1 <= self.projectile <= 300 and 1 <= self.target <= 300):
            raise InputError(f"{self.projectile} and {self.target} are not the mass numbers of two nuclei")

    def __str__(self) -> str:
        return f"A = {self.projectile} on A = {self.target} at {self.energy:g} GeV/nucleon"

    @property
    def u_p(self) -> float:
        """The projectile's four-velocity in the nucleon-nucleon centre of mass."""
        return math.sqrt(self.energy / (2 * NUCLEON_MASS))

    @property
    def y_p(self) -> float:
        return math.asinh(self.u_p)

    @property
    def b_max(self) -> float:
        """The impact parameter, in fm, at which b0 is 1."""
        return 1.15 * (math.cbrt(self.projectile) + math.cbrt(self.target))


@dataclass(frozen=True, eq=False)
class Event:
    """Final nucleons in the nucleon-nucleon centre of mass. The projectile comes in along +z at x > 0."""

    collision: Collision
    impact: float
    """The impact parameter, in fm."""
    position: Array | None
    """The positions, shaped (nucleons, 3), in fm, at one common time; None where that is not known."""
    momentum: Array
    """The momenta, shaped (nucleons, 3), in GeV/c."""
    is_proton: Mask
    mass: Array | float = NUCLEON_MASS
    weight: float = 1.0
    """The density b db over the one that the impact parameter was drawn from."""
    correlated: bool = False
    """Whether it is resampled together with the event before it."""
    ensemble: int = 0
    """Its number among the parallel ensembles that SMASH counts as one event."""
