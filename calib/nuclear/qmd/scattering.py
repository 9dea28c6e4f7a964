"""One collision: its final state, Pauli blocking, and the conservation of energy."""

import math
from typing import TypeAlias

import numpy as np

from calib.nuclear.qmd.cross_sections import draw_cosine, draw_delta_mass
from calib.nuclear.qmd.eos import HBAR, MASS, MOMENTUM_RANGE, Interaction
from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import WIDTH, Lanes, as_bits, broadcast, fma, load, log2, store, total, where
from calib.nuclear.qmd.meanfield import peak_overlap
from calib.nuclear.qmd.system import COLUMN, MOMENTUM, NEAR_FIRST, NEAR_SECOND, POSITION, VELOCITY, System
from calib.nuclear.qmd.vectors import LN2, Table, Vector, add_scaled, dot, gaussian, offset, one_of

Triple: TypeAlias = tuple[float, float, float]
Pair: TypeAlias = tuple[int, int]

_LAST_NEWTON_STEP = 0.03
"""The relative step at which Newton's method ends. About 0.1 MeV is then left."""
_CORE = math.pi * HBAR / (4 * math.pi / 3) ** (2 / 3)
"""The product of distance and momentum difference, in MeV fm, for which (4 pi / 3)^2 r^3 p^3 = h^3 / 8."""


@inline
def triple(table: Table, row: int, i: int) -> Triple:
    return np.float64(table[row, i]), np.float64(table[row + 1, i]), np.float64(table[row + 2, i])


@inline
def mix(a: float, u: Triple, b: float, v: Triple) -> Triple:
    return a * u[0] + b * v[0], a * u[1] + b * v[1], a * u[2] + b * v[2]


@inline
def inner(u: Triple, v: Triple) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@inline
def energy_of(momentum: Triple) -> float:
    return math.sqrt(MASS * MASS + inner(momentum, momentum))


@inline
def _in_lanes(u: Triple) -> Vector:
    return broadcast(u[0]), broadcast(u[1]), broadcast(u[2])


@inline
def _turned(axis: Triple, cosine: float, rng: np.random.Generator) -> Triple:
    """`axis` turned by the angle of `cosine`, at a random azimuth."""
    squared = inner(axis, axis)
    while True:
        point = (2 * rng.random() - 1, 2 * rng.random() - 1, 2 * rng.random() - 1)
        across = mix(1.0, point, -inner(point, axis) / squared, axis)
        if inner(point, point) < 1 and inner(across, across) > 1e-6:
            sine = math.sqrt(max(0.0, 1 - cosine * cosine) * squared / inner(across, across))
            return mix(cosine, axis, sine, across)


@kernel
def scattered(
    first: Triple, second: Triple, gain: float, like: bool, isotropic: bool, rng: np.random.Generator
) -> Triple:
    """The first nucleon's momentum after a free collision that adds the energy `gain` to the pair's motion."""
    both, energy = mix(1.0, first, 1.0, second), energy_of(first) + energy_of(second)
    mass = math.sqrt(energy * energy - inner(both, both))
    before = mix(1.0, first, (inner(first, both) / (energy + mass) - energy_of(first)) / mass, both)
    cosine = 2 * rng.random() - 1 if isotropic else draw_cosine(4e-6 * inner(before, before), like, rng)
    after = _turned(before, cosine, rng)
    if gain:
        energy += gain
        mass = math.sqrt(energy * energy - inner(both, both))
        after = mix(
            math.sqrt(max(0.0, mass * mass / 4 - MASS * MASS) / inner(after, after)), after, 0.0, after
        )
    return mix(1.0, after, inner(after, both) / (energy + mass) / mass + 0.5, both)


@kernel
def draw_excitation(first: Triple, second: Triple, gain: float, rng: np.random.Generator) -> float:
    """The energy that leaves the motion when a new Delta's extra mass is taken from the pair's invariant mass."""
    both, energy = mix(1.0, first, 1.0, second), energy_of(first) + energy_of(second) + gain
    mass = math.sqrt(energy * energy - inner(both, both))
    left = mass - (draw_delta_mass(mass, rng) - MASS)
    return energy - math.sqrt(left * left + inner(both, both))


@inline
def _squared_distances(system: System, i: int, j: int, time: float) -> Lanes:
    """The squared distances from nucleon i to the block at j, `time` into the step."""
    apart = offset(one_of(system.phase, POSITION, i), system.phase, POSITION, j)
    closing = offset(one_of(system.work, VELOCITY, i), system.work, VELOCITY, j)
    apart = add_scaled(apart, broadcast(time), closing)
    return dot(apart, apart)


@inline
def _others(system: System, pair: Pair, j: int) -> Lanes:
    column = load(system.work, COLUMN, j)
    return (column != pair[0]) & (column != pair[1])


@inline
def _species(system: System, i: int) -> Pair:
    return (0, system.first_neutron) if i < system.first_neutron else (system.first_neutron, system.size)


@kernel
def in_core(system: System, pair: Pair, i: int, momentum: Triple, time: float) -> bool:
    """Whether nucleon i, with `momentum`, would share a cell of phase space with a like one outside `pair`."""
    (start, stop), moving = _species(system, i), _in_lanes(momentum)
    for j in range(start, stop, WIDTH):
        relative = offset(moving, system.phase, MOMENTUM, j)
        volume = _squared_distances(system, i, j, time) * dot(relative, relative)
        if as_bits(_others(system, pair, j) & (volume < _CORE * _CORE)):
            return True
    return False


@kernel
def occupation(system: System, pair: Pair, i: int, momentum: Triple, time: float, width: float) -> float:
    """How full phase space is at nucleon i's place and `momentum`, counting its species outside `pair`."""
    start, stop = _species(system, i)
    moving, filled = _in_lanes(momentum), broadcast(0)
    in_space, in_momentum = broadcast(-1 / (2 * width * LN2)), broadcast(-2 * width / (HBAR * HBAR * LN2))
    for j in range(start, stop, WIDTH):
        relative = offset(moving, system.phase, MOMENTUM, j)
        exponent = fma(
            _squared_distances(system, i, j, time), in_space, dot(relative, relative) * in_momentum
        )
        filled = filled + where(_others(system, pair, j), gaussian(exponent), 0)
    return 4.0 * float(total(filled))


@inline
def _nucleon_energy(
    system: System, near: int, momentum: Triple, along: Triple, strength: float
) -> tuple[float, float]:
    """One partner's kinetic and momentum-dependent energy, and its derivative in the direction `along`."""
    moving, direction = _in_lanes(momentum), _in_lanes(along)
    value, slope = broadcast(0), broadcast(0)
    for j in range(0, system.size, WIDTH):
        relative = offset(moving, system.phase, MOMENTUM, j)
        argument = fma(dot(relative, relative), MOMENTUM_RANGE, 1)
        logarithm = log2(argument)
        weighted = logarithm * load(system.work, near, j)
        value = fma(weighted, logarithm, value)
        slope = fma(weighted, dot(relative, direction) / argument, slope)
    energy = energy_of(momentum)
    return (
        energy + strength * LN2 * LN2 * total(value),
        inner(momentum, along) / energy + strength * 4 * MOMENTUM_RANGE * LN2 * total(slope),
    )


@kernel
def _pair_energy(
    system: System, both: Triple, half: Triple, strength: float, mutual: float
) -> tuple[float, float]:
    """The energy that depends on the momenta both / 2 +- half, and its derivative by ln |half|."""
    first = _nucleon_energy(system, NEAR_FIRST, mix(0.5, both, 1.0, half), half, strength)
    second = _nucleon_energy(system, NEAR_SECOND, mix(0.5, both, -1.0, half), half, strength)
    argument = 1 + 4 * MOMENTUM_RANGE * inner(half, half)
    logarithm = math.log(argument)
    return (
        first[0] + second[0] + strength * mutual * logarithm * logarithm,
        first[1] - second[1] + strength * mutual * 4 * logarithm * (argument - 1) / argument,
    )


@kernel
def conserving_scale(
    system: System, pair: Pair, half: Triple, gain: float, time: float, interaction: Interaction
) -> float:
    """The factor on the outgoing half relative momentum that raises the Hamiltonian by `gain`; 0 if none does."""
    if interaction.t4 == 0:
        return 1.0
    (i, k), scale = pair, broadcast(-1 / (4 * interaction.width * LN2))
    for j in range(0, system.size, WIDTH):
        store(system.work, NEAR_FIRST, j, gaussian(_squared_distances(system, i, j, time) * scale))
        store(system.work, NEAR_SECOND, j, gaussian(_squared_distances(system, k, j, time) * scale))
    mutual = np.float64(system.work[NEAR_FIRST, k])
    for row in (NEAR_FIRST, NEAR_SECOND):
        system.work[row, i] = system.work[row, k] = 0
    first, second = triple(system.phase, MOMENTUM, i), triple(system.phase, MOMENTUM, k)
    both, strength = mix(1.0, first, 1.0, second), interaction.t4 * peak_overlap(interaction.width)
    target = gain + _pair_energy(system, both, mix(0.5, first, -0.5, second), strength, mutual)[0]
    factor = 1.0
    for _ in range(6):
        energy, slope = _pair_energy(system, both, mix(factor, half, 0.0, half), strength, mutual)
        if slope <= 0:
            break
        # Newton's method in factor^2, in which the energy is nearly linear.
        change = math.sqrt(min(4.0, max(0.1, 1 + 2 * (target - energy) / slope)))
        factor *= change
        if abs(change - 1) < _LAST_NEWTON_STEP:
            return factor
    return 0.0
