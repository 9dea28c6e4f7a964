"""The potential energy and its gradient, summed over each pair once."""

import math

import numpy as np

from calib.nuclear.qmd.coulomb import add_coulomb_forces, coulomb_energy
from calib.nuclear.qmd.eos import MASS, MOMENTUM_RANGE, SATURATION_DENSITY, Interaction
from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import WIDTH, broadcast, exp2, fma, load, log2, store, total, where
from calib.nuclear.qmd.slabs import find_neighbours, slots
from calib.nuclear.qmd.system import BULK_ENERGY, BULK_SLOPE, COLUMN, DENSITY, MOMENTUM, POSITION, System
from calib.nuclear.qmd.vectors import (
    LN2,
    Table,
    add_scaled,
    add_to_block,
    dot,
    gaussian,
    offset,
    one_of,
    store_total,
    zero,
)

_REACH = 4.0
"""The distance beyond which slabs do not interact, in standard deviations of the overlap."""


@inline
def peak_overlap(width: float) -> float:
    """rho_ij / rho0 of two packets at one place."""
    area = 4 * math.pi * width
    return 1 / (area * math.sqrt(area) * SATURATION_DENSITY)


@kernel
def sum_overlaps(system: System, phase: Table, width: float) -> None:
    """Fill `overlaps`, and DENSITY with u."""
    find_neighbours(system, phase, _REACH * math.sqrt(2 * width), 0.0)
    work, overlaps = system.work, system.overlaps
    for j in range(0, system.size, WIDTH):
        store(work, DENSITY, j, broadcast(0))
    scale = broadcast(-1 / (4 * width * LN2))
    pair = 0
    for i in range(system.size):
        here, column, density = one_of(phase, POSITION, i), broadcast(i), broadcast(0)
        for slot in slots(system, i // WIDTH):
            j = system.neighbours[i // WIDTH, slot]
            apart = offset(here, phase, POSITION, j)
            overlap = where(load(work, COLUMN, j) > column, gaussian(dot(apart, apart) * scale), 0)
            store(overlaps, 0, pair, overlap)
            store(work, DENSITY, j, load(work, DENSITY, j) + overlap)
            density = density + overlap
            pair += WIDTH
        system.row_sums[0, i] = total(density)
    for j in range(0, system.size, WIDTH):
        store(work, DENSITY, j, (load(work, DENSITY, j) + load(system.row_sums, 0, j)) * peak_overlap(width))


@inline
def _fill_bulk(system: System, interaction: Interaction) -> None:
    """Each nucleon's bulk energy, and its derivative by u."""
    for j in range(0, system.size, WIDTH):
        u = load(system.work, DENSITY, j)
        log_u = log2(u + 1e-12) * LN2
        x = log_u * (interaction.gamma - 1)
        series = fma(fma(fma(fma(fma(x, 1 / 720, 1 / 120), x, 1 / 24), x, 1 / 6), x, 1 / 2), x, 1)
        # (u^(gamma - 1) - 1) / (gamma - 1), without the cancellation near gamma = 1
        bend = log_u * where(x * x < 0.25, series, (exp2(x / LN2) - 1) / x)
        slope = fma(fma(bend, interaction.gamma, 1), interaction.curved, interaction.linear)
        store(system.work, BULK_ENERGY, j, u * fma(bend, interaction.curved, interaction.linear))
        store(system.work, BULK_SLOPE, j, slope)


@kernel
def fill_rates(system: System, phase: Table, interaction: Interaction) -> None:
    """Put dV/dp and -dV/dr at `phase` in `system.rates`."""
    sum_overlaps(system, phase, interaction.width)
    _fill_bulk(system, interaction)
    rates, work, overlaps, width = system.rates, system.work, system.overlaps, interaction.width
    for row in range(6):
        for j in range(0, system.size, WIDTH):
            store(rates, row, j, broadcast(0))
    # Factors common to all pairs are applied at the end.
    force_unit = peak_overlap(width) / (2 * width)
    velocity_unit = peak_overlap(width) * interaction.t4 * 4 * MOMENTUM_RANGE * LN2
    surface = broadcast(-interaction.surface / (4 * width * width))
    t4 = broadcast(interaction.t4 * LN2 * LN2)
    pair = 0
    for i in range(system.size):
        here, moving = one_of(phase, POSITION, i), one_of(phase, MOMENTUM, i)
        force, velocity = zero(), zero()
        own = work[BULK_SLOPE, i] + 2.5 * interaction.surface / width
        like, unlike = broadcast(own + interaction.symmetry), broadcast(own - interaction.symmetry)
        last_like = system.first_neutron if i < system.first_neutron else system.size
        for slot in slots(system, i // WIDTH):
            j = system.neighbours[i // WIDTH, slot]
            relative = offset(moving, phase, MOMENTUM, j)
            argument = fma(dot(relative, relative), MOMENTUM_RANGE, 1)
            logarithm, overlap = log2(argument), load(overlaps, 0, pair)
            drag = logarithm * (overlap / argument)
            velocity = add_scaled(velocity, drag, relative)
            add_to_block(rates, POSITION, j, drag, relative)

            apart = offset(here, phase, POSITION, j)
            squared = dot(apart, apart)
            strength = fma(squared, surface, load(work, BULK_SLOPE, j) + (like if j < last_like else unlike))
            push = overlap * fma(logarithm * t4, logarithm, strength)
            force = add_scaled(force, push, apart)
            add_to_block(rates, MOMENTUM, j, push, apart)
            pair += WIDTH
        store_total(system.row_sums, POSITION, i, velocity)
        store_total(system.row_sums, MOMENTUM, i, force)
    for row in range(6):
        for j in range(0, system.size, WIDTH):
            net = load(system.row_sums, row, j) - load(rates, row, j)
            store(rates, row, j, net * (velocity_unit if row < MOMENTUM else force_unit))
    add_coulomb_forces(system, phase, width)


@kernel
def static_energy(system: System, interaction: Interaction) -> float:
    """The terms that depend on positions alone. This also brings `overlaps` up to date."""
    sum_overlaps(system, system.phase, interaction.width)
    _fill_bulk(system, interaction)
    width, energy, pair = interaction.width, 0.0, 0
    for i in range(system.size):
        here, nuclear = one_of(system.phase, POSITION, i), broadcast(0)
        for slot in slots(system, i // WIDTH):
            j = system.neighbours[i // WIDTH, slot]
            apart = offset(here, system.phase, POSITION, j)
            s, overlap = dot(apart, apart) * (1 / (4 * width)), load(system.overlaps, 0, pair)
            sign = 1 if (i < system.first_neutron) == (j < system.first_neutron) else -1
            nuclear = fma(
                overlap, fma(1.5 - s, interaction.surface / width, sign * interaction.symmetry), nuclear
            )
            pair += WIDTH
        energy += system.work[BULK_ENERGY, i] + peak_overlap(width) * total(nuclear)
    return energy + coulomb_energy(system, width)


@kernel
def motion_energy(system: System, interaction: Interaction, scale: float) -> float:
    """The kinetic and momentum-dependent terms, with all momenta times `scale`. Needs current `overlaps`."""
    phase, energy, pair = system.phase, 0.0, 0
    t5 = broadcast(MOMENTUM_RANGE * scale * scale)
    for i in range(system.size):
        moving, pairs = one_of(phase, MOMENTUM, i), broadcast(0)
        for slot in slots(system, i // WIDTH):
            j = system.neighbours[i // WIDTH, slot]
            relative = offset(moving, phase, MOMENTUM, j)
            logarithm = log2(fma(dot(relative, relative), t5, 1))
            pairs = fma(logarithm * load(system.overlaps, 0, pair), logarithm, pairs)
            pair += WIDTH
        squared = np.float64(
            phase[3, i] * phase[3, i] + phase[4, i] * phase[4, i] + phase[5, i] * phase[5, i]
        )
        energy += math.sqrt(MASS * MASS + scale * scale * squared) - MASS
        energy += peak_overlap(interaction.width) * interaction.t4 * LN2 * LN2 * total(pairs)
    return energy
