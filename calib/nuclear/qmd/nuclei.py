"""Initial nuclei, drawn afresh for each event and selected by their binding energy."""

import math

import numpy as np

from calib.core.errors import InputError
from calib.nuclear.qmd.eos import HBAR, SATURATION_DENSITY, Interaction
from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import WIDTH, as_bits, load
from calib.nuclear.qmd.meanfield import motion_energy, peak_overlap, static_energy, sum_overlaps
from calib.nuclear.qmd.nuclide import Nuclide
from calib.nuclear.qmd.scattering import Triple, inner, occupation
from calib.nuclear.qmd.system import COLUMN, DENSITY, MOMENTUM, POSITION, System
from calib.nuclear.qmd.vectors import dot, offset, one_of

_SPACING = 1.5
"""The least distance between two centroids as they are drawn, in fm."""
_BINDING_TOLERANCE = 0.05
"""How far a nucleus may miss its binding energy, in MeV a nucleon."""
_SCALES = (0.4, 1.1)
"""The range in which the local Fermi momenta may be scaled to give the binding energy."""
_VACANT, _MOMENTUM_TRIES = 0.5, 20
"""The occupation below which a momentum is kept, and the number of draws whose best is taken failing that."""
_TRIES = 2000
_LEAST_SHRINKAGE = 0.3
"""The least factor on the centroids' radius. A packet alone is as large as a carbon nucleus, so the lightest
nuclei cannot shrink to their radius."""


def shrinkage(nucleus: Nuclide, width: float, mean_square: float) -> float:
    """The factor that takes centroids of this mean square radius to the measured one, packets included."""
    return math.sqrt(max((nucleus.charge_radius**2 - 3 * width) / mean_square, _LEAST_SHRINKAGE**2))


def draw_nucleus(
    system: System,
    nucleus: Nuclide,
    interaction: Interaction,
    rng: np.random.Generator,
    measured: bool = True,
) -> float:
    """Fill `system` with the nucleus at rest at the origin. Returns the radius of its sphere of centroids."""
    if nucleus.mass_number == 1:
        system.phase[:, system.columns] = 0
        return nucleus.radius
    for _ in range(_TRIES):
        if _draw_positions(system, nucleus.radius, rng):
            size = 1.0
            if measured:
                size = shrinkage(nucleus, interaction.width, np.square(system.position).sum(axis=1).mean())
                system.phase[:MOMENTUM, system.columns] *= np.float32(size)
            _draw_momenta(system, interaction.width, rng)
            if scale := _binding_scale(system, nucleus, interaction):
                system.phase[MOMENTUM:] *= np.float32(scale)
                return size * nucleus.radius
    raise InputError(
        f"the model cannot bind a nucleus with A = {nucleus.mass_number} and Z = {nucleus.charge} "
        f"by {nucleus.binding:.1f} MeV a nucleon",
        remedy="Take a heavier nucleus nearer to stability, or a smaller packet_width.",
    )


@inline
def _in_ball(radius: float, rng: np.random.Generator) -> Triple:
    while True:
        point = (2 * rng.random() - 1, 2 * rng.random() - 1, 2 * rng.random() - 1)
        if inner(point, point) < 1:
            return radius * point[0], radius * point[1], radius * point[2]


@inline
def _set(system: System, row: int, i: int, value: Triple) -> None:
    system.phase[row, i], system.phase[row + 1, i], system.phase[row + 2, i] = value


@inline
def _centre(system: System, first_row: int) -> None:
    for row in range(first_row, first_row + 3):
        mean = 0.0
        for i in system.columns:
            mean += system.phase[row, i] / len(system.columns)
        for i in system.columns:
            system.phase[row, i] -= mean


@kernel
def _draw_positions(system: System, radius: float, rng: np.random.Generator) -> bool:
    """Draw the centroids within `radius`. Returns False if the sphere jammed."""
    for i in system.columns:
        for _ in range(_TRIES):
            _set(system, POSITION, i, _in_ball(radius, rng))
            here, crowded = one_of(system.phase, POSITION, i), 0
            for j in range(0, i, WIDTH):
                apart = offset(here, system.phase, POSITION, j)
                crowded |= as_bits((dot(apart, apart) < _SPACING**2) & (load(system.work, COLUMN, j) < i))
            if not crowded:
                break
        else:
            return False
    # Latecomers are pushed to the surface, so the places are dealt out again to mix the species.
    for count in range(len(system.columns), 1, -1):
        i, k = system.columns[count - 1], system.columns[int(rng.random() * count)]
        for row in range(POSITION, MOMENTUM):
            system.phase[row, i], system.phase[row, k] = system.phase[row, k], system.phase[row, i]
    _centre(system, POSITION)
    return True


@kernel
def _draw_momenta(system: System, width: float, rng: np.random.Generator) -> None:
    """Draw momenta uniformly in each nucleon's local Fermi sphere, avoiding the parts of phase space that are taken."""
    sum_overlaps(system, system.phase, width)
    protons = 0
    for i in system.columns:
        protons += i < system.first_neutron
        system.phase[MOMENTUM, i] = 1e5  # Out of the way until it is drawn.
    for i in system.columns:
        share = (protons if i < system.first_neutron else len(system.columns) - protons) / len(system.columns)
        density = share * SATURATION_DENSITY * (system.work[DENSITY, i] + peak_overlap(width))
        fermi, least = HBAR * (3 * math.pi**2 * density) ** (1 / 3), math.inf
        for _ in range(_MOMENTUM_TRIES):
            momentum = _in_ball(fermi, rng)
            filled = occupation(system, (i, i), i, momentum, 0.0, width)
            if filled < least:
                least = filled
                _set(system, MOMENTUM, i, momentum)
            if filled < _VACANT:
                break
    _centre(system, MOMENTUM)


def _binding_scale(system: System, nucleus: Nuclide, interaction: Interaction) -> float:
    """The factor on the momenta that gives the binding energy, or 0 if it is outside `_SCALES`."""
    allowed = -nucleus.binding * nucleus.mass_number - static_energy(system, interaction)
    scale = 1.0
    while allowed > 0 and _SCALES[0] <= scale <= _SCALES[1]:
        energy = motion_energy(system, interaction, scale)
        if abs(energy - allowed) < _BINDING_TOLERANCE * nucleus.mass_number:
            return scale
        scale *= math.sqrt(allowed / energy)
    return 0.0
