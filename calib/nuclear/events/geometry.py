"""Checks of the frame and the reaction plane, for files that record neither."""

import math

import numpy as np

from calib.core.errors import InputError
from calib.nuclear.events.event import Event
from calib.nuclear.events.listing import ParticleListing, frame_rapidities

SIGNIFICANCE = 4
"""The standard deviations at which a file is refused. Chance must not refuse one file among thousands."""
LEAST_B0 = 0.1
"""The least b0 that counts, since more central events have no plane to speak of."""


class Geometry:
    """Gathers evidence on the frame and the reaction plane over a file's events."""

    def __init__(self) -> None:
        self._total = np.zeros(3)
        self._events = 0
        self._deflections = np.zeros((2, 2))
        """Squares summed over events, of momenta and of positions, along x and y, in units of their noise."""

    def add(self, event: Event, listing: ParticleListing) -> None:
        collision = event.collision
        if listing.total is None or len(event.momentum) < max(
            (collision.projectile + collision.target) / 2, 20
        ):
            return
        self._total += listing.total
        self._require_frame(listing)
        if event.impact > LEAST_B0 * collision.b_max:
            self._events += 1
            side = np.sign(event.momentum[:, 2])
            for row, vectors in enumerate((event.momentum, event.position)):
                if vectors is not None:
                    noise = (vectors[:, :2] ** 2).sum(axis=0) + 1e-300
                    self._deflections[row] += (side @ vectors[:, :2]) ** 2 / noise

    def _require_frame(self, listing: ParticleListing) -> None:
        """Refuse a frame in which all particles together do not move as the two nuclei did."""
        (energy, pz, square), frames = self._total, frame_rapidities(listing.collision)
        if not (energy > 0 and np.isfinite(self._total).all()):
            raise InputError("the particles' energies are not those of a collision, so the file is damaged")
        # The noise is that of independent particles, since a list may leave some out.
        noise = SIGNIFICANCE * math.sqrt(square) / energy
        misses = {name: abs(pz / energy - math.tanh(frames["nuclei"] - own)) for name, own in frames.items()}
        best, far = min(misses, key=misses.__getitem__), math.tanh(listing.collision.y_p) / 2
        if misses[listing.frame] > min(misses[best], far) + noise:
            raise InputError(
                f"the particles' total momentum does not fit {listing.collision} in the {listing.frame} frame",
                remedy="Check the energy and nuclei, and give the frame: cm (SMASH's center of velocity), nuclei "
                f"(its center of mass), target or projectile. The best fit is {best}.",
            )

    def require_fixed_plane(self) -> None:
        """Refuse events whose forward and backward nucleons part along y by more than chance."""
        chance = 2 * self._events + 2 * SIGNIFICANCE**2
        if any(along_y > max(chance, along_x / 4) for along_x, along_y in self._deflections):
            raise InputError(
                "the reaction plane is not x-z in these events, so their flow would average away",
                remedy="The file does not record the angle. Run SMASH with Random_Reaction_Plane: False.",
            )
