"""One collision of two nuclei, from approach to the end time."""

import math

import numpy as np

from calib.core.arrays import Array
from calib.nuclear.events.event import Collision, Event
from calib.nuclear.qmd.cascade import collision_rules, empty_agenda
from calib.nuclear.qmd.eos import MASS, solve_interaction
from calib.nuclear.qmd.nuclei import draw_nucleus
from calib.nuclear.qmd.nuclide import Nuclide
from calib.nuclear.qmd.propagation import propagate
from calib.nuclear.qmd.settings import ModelSettings, QmdParameters
from calib.nuclear.qmd.system import empty_system

_GAP = 3.0
"""The gap between the two spheres of centroids at the start, along the beam and before contraction, in fm."""


class Transport:
    """A generator of events in the nucleon-nucleon centre of mass. It reuses its memory: one to a thread."""

    def __init__(
        self,
        energy: float,
        projectile: Nuclide,
        target: Nuclide,
        parameters: QmdParameters,
        settings: ModelSettings,
    ) -> None:
        self.collision = Collision(energy, projectile.mass_number, target.mass_number)
        self.interaction = solve_interaction(parameters.K0, parameters.m_star, settings)
        self.rules = collision_rules(parameters.F, settings)
        self._measured_radius = settings.radius == "measured"
        self.steps = settings.steps()
        self._nuclei = [
            (nucleus, empty_system(nucleus.charge, nucleus.mass_number - nucleus.charge))
            for nucleus in (projectile, target)
        ]
        is_proton = np.concatenate([system.is_proton for _, system in self._nuclei])
        self._protons_first = np.argsort(~is_proton, kind="stable")
        self._tags = np.repeat([-1.0, -2.0], [projectile.mass_number, target.mass_number])
        self.system = empty_system(int(is_proton.sum()), int((~is_proton).sum()))
        self.agenda = empty_agenda(self.system)

    def event(self, b: float, rng: np.random.Generator, weight: float = 1.0) -> Event:
        """A fresh event at the impact parameter b, in fm."""
        self.prepare(b, rng)
        self.advance(self.steps, rng)
        return self.snapshot(b, weight)

    def prepare(self, b: float, rng: np.random.Generator) -> None:
        """Set two new nuclei on course, the projectile at x > 0 and moving along +z."""
        position, momentum = np.concatenate([self._approaching(side, b, rng) for side in (0, 1)], axis=1)
        order = self._protons_first
        self.system.place(position[order], momentum[order], self._tags[order])
        self.agenda.counts[:] = 0

    def advance(self, steps: Array, rng: np.random.Generator) -> None:
        propagate(self.system, self.agenda, steps, self.interaction, self.rules, rng)

    def snapshot(self, b: float, weight: float = 1.0) -> Event:
        system = self.system
        return Event(
            self.collision, b, system.position, system.momentum / 1000, system.is_proton, weight=weight
        )

    def _approaching(self, side: int, b: float, rng: np.random.Generator) -> Array:
        """Positions and momenta of the projectile (side 0) or the target, contracted and boosted."""
        nucleus, system = self._nuclei[side]
        radius = draw_nucleus(system, nucleus, self.interaction, rng, self._measured_radius)
        position, momentum = system.position, system.momentum
        sign, gamma = 1 - 2 * side, math.sqrt(1 + self.collision.u_p**2)
        position[:, 0] += sign * b / 2
        position[:, 2] = (position[:, 2] - sign * (radius + _GAP / 2)) / gamma
        energy = np.sqrt(MASS**2 + (momentum**2).sum(axis=1))
        momentum[:, 2] = gamma * momentum[:, 2] + sign * self.collision.u_p * energy
        return np.array([position, momentum])
