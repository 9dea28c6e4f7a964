"""One event as a file lists it, and the checks and boost that make an `Event` of it."""

import math
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, Mask
from calib.core.errors import InputError
from calib.nuclear.events.event import Collision, Event
from calib.nuclear.events.settings import Frame

PROTON, NEUTRON = 2212, 2112
"""PDG codes."""


def frame_rapidities(collision: Collision) -> dict[Frame, float]:
    """Each frame's rapidity in the nucleon-nucleon centre of mass."""
    y_p, asymmetry = (
        collision.y_p,
        (collision.projectile - collision.target) / (collision.projectile + collision.target),
    )
    return {"cm": 0, "target": -y_p, "projectile": y_p, "nuclei": math.atanh(asymmetry * math.tanh(y_p))}


@dataclass(frozen=True, eq=False)
class ParticleListing:
    """The nucleons alone, in the file's frame."""

    line: int
    collision: Collision
    frame: Frame
    rapidity: float
    """The rapidity of the file's frame, in the nucleon-nucleon centre of mass."""
    impact: float
    position: Array | str
    """The nucleons' positions, or why clusters cannot be found from this file."""
    momentum: Array
    energy: Array
    mass: Array
    is_proton: Mask
    ensemble: int = 0
    total: Array | None = None
    """For a file that does not record its frame: the sums of E, pz and pz squared over all particles."""

    def event(self, correlated: bool) -> Event:
        self._check()
        momentum = self.momentum.copy()
        if self.rapidity:
            momentum[:, 2] = (
                math.cosh(self.rapidity) * momentum[:, 2] + math.sinh(self.rapidity) * self.energy
            )
        position = None if isinstance(self.position, str) else self.position
        return Event(
            self.collision,
            self.impact,
            position,
            momentum,
            self.is_proton,
            self.mass,
            1,
            correlated,
            self.ensemble,
        )

    def _check(self) -> None:
        if not 0 <= self.impact < 1e3:
            raise InputError(f"{self.impact:g} fm is not an impact parameter")
        if not isinstance(self.position, str) and (np.abs(self.position) > 1e6).any():
            raise InputError("a nucleon of this event is over a million fm away, so the file is damaged")
        with np.errstate(over="ignore"):
            on_shell = np.sqrt(np.einsum("ij,ij->i", self.momentum, self.momentum) + self.mass**2)
            # The masses are wide apart because a cascade run lowers them to mimic binding.
            sound = (np.abs(on_shell - self.energy) < 0.01 * self.energy) & (self.energy < 1e6)
            sound &= (self.mass > 0.1) & (self.mass < 5)
        if not sound.all():
            first = np.argmin(sound)
            raise InputError(
                f"nucleon {first + 1} of this event has the energy {self.energy[first]:g}, mass "
                f"{self.mass[first]:g} and momentum {self.momentum[first].tolist()}, which do not fit in GeV",
                remedy="The file is damaged, or its columns are not the standard ones.",
            )
