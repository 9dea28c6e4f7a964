"""Skipping distant pairs. Sorted along the beam, each block is a thin slab that few others reach.

No pair within reach is missed, however badly the nucleons are sorted. Some beyond it count too.
"""

import math

from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import WIDTH
from calib.nuclear.qmd.system import EXCITATION, OLDER_TAG, POSITION, TAG, VELOCITY, System
from calib.nuclear.qmd.vectors import Table

_Z = POSITION + 2


@kernel
def find_neighbours(system: System, phase: Table, reach: float, flight: float) -> None:
    """List for each block those from itself on that come within `reach` along z during `flight` fm/c."""
    extents, neighbours = system.extents, system.neighbours
    for block in range(len(extents)):
        low, high = math.inf, -math.inf
        for i in range(block * WIDTH, (block + 1) * WIDTH):
            end = phase[_Z, i] + flight * system.work[VELOCITY + 2, i]
            low, high = min(low, min(phase[_Z, i], end)), max(high, max(phase[_Z, i], end))
        extents[block, 0], extents[block, 1] = low, high
    for block in range(len(extents)):
        count = 0
        for other in range(block, len(extents)):
            neighbours[block, count + 1] = other * WIDTH
            count += max(extents[other, 0] - extents[block, 1], extents[block, 0] - extents[other, 1]) < reach
        neighbours[block, 0] = count


@inline
def slots(system: System, block: int) -> range:
    """The places in `system.neighbours[block]` that hold a neighbour's first column."""
    return range(1, system.neighbours[block, 0] + 1)


@inline
def _reorder(system: System, table: Table, row: int) -> None:
    for i in system.columns:
        system.row_sums[0, i] = table[row, system.order[i]]
    for i in system.columns:
        table[row, i] = system.row_sums[0, i]


@kernel
def sort_along_beam(system: System) -> None:
    """Sort each species along z, by insertion: the order changes little between calls."""
    order, z = system.order, system.row_sums[0]
    for i in system.columns:
        place, first = i, 0 if i < system.first_neutron else system.first_neutron
        while place > first and z[place - 1] > system.phase[_Z, i]:
            order[place], z[place] = order[place - 1], z[place - 1]
            place -= 1
        order[place], z[place] = i, system.phase[_Z, i]
    for row in range(6):
        _reorder(system, system.phase, row)
        _reorder(system, system.rates, row)
        _reorder(system, system.older_rates, row)
    for row in (TAG, OLDER_TAG, EXCITATION):
        _reorder(system, system.work, row)
