"""The nucleons of one event, laid out for the vector kernels.

A table has a column a nucleon: protons, then neutrons, each padded to whole blocks of `WIDTH` columns. A
block then holds one species. The padding is particles so far away that they touch nothing.
"""

from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.nuclear.qmd.lanes import WIDTH
from calib.nuclear.qmd.vectors import Table

POSITION, MOMENTUM = 0, 3
"""The first rows of position and momentum in `phase`, `midpoint` and `rates`."""
VELOCITY, ENERGY, COLUMN, DENSITY, BULK_ENERGY, BULK_SLOPE, NEAR_FIRST, NEAR_SECOND = 0, *range(3, 10)
"""Rows of `work`. COLUMN counts from 0."""
TAG, OLDER_TAG = 10, 11
"""More rows. TAG numbers a nucleon's last collision, or is negative and stands for its nucleus. OLDER_TAG
numbers the one before, if those two were still approaching. A nucleon may not hit one whose TAG is either."""
EXCITATION = 12
"""The row of the energy that a nucleon keeps out of the motion while it stands for a Delta."""
_FAR = 1e5


class System(NamedTuple):
    phase: Table
    midpoint: Table
    rates: Table
    """The time derivative of `phase` that is due to the potential energy."""
    older_rates: Table
    """`rates` one step earlier."""
    row_sums: Table
    """The sums along rows. They are kept apart from the column sums, because reading a block just after
    writing one of its numbers stalls."""
    work: Table
    overlaps: Table
    """exp(-r^2 / 4L) of the pairs, in the order in which the kernels visit them."""
    extents: Array
    """The least and greatest z of each block."""
    neighbours: Indices
    """For each block, how many blocks it reaches, and then their first columns."""
    order: Indices
    first_neutron: int
    size: int
    columns: Indices
    """Where the real nucleons stand."""

    @property
    def position(self) -> Array:
        return self.phase[POSITION:MOMENTUM, self.columns].T.astype(float)

    @property
    def momentum(self) -> Array:
        return self.phase[MOMENTUM:, self.columns].T.astype(float)

    @property
    def is_proton(self) -> Mask:
        return self.columns < self.first_neutron

    @property
    def excitation(self) -> Array:
        return np.array(self.work[EXCITATION, self.columns], dtype=float)

    def place(self, position: Array, momentum: Array, tags: Array) -> None:
        """Start afresh from these nucleons, protons first. Tags are negative."""
        self.phase[:] = 0
        self.phase[POSITION + 2] = _FAR * np.arange(1, self.size + 1)
        self.phase[:, self.columns] = np.hstack([position, momentum]).T
        self.work[TAG, self.columns] = tags
        self.work[OLDER_TAG] = self.work[EXCITATION] = 0


def empty_system(protons: int, neutrons: int) -> System:
    first_neutron = _whole_blocks(protons)
    size = first_neutron + _whole_blocks(neutrons)
    columns = np.concatenate([np.arange(protons), first_neutron + np.arange(neutrons)])
    phase, midpoint, rates, older_rates, row_sums, work = (
        _aligned(rows, size) for rows in (6, 6, 6, 6, 6, EXCITATION + 1)
    )
    work[COLUMN] = np.arange(size)
    blocks = size // WIDTH
    overlaps = _aligned(1, size * (size + WIDTH) // 2)
    slabs = np.zeros((blocks, 2)), np.zeros((blocks, blocks + 1), np.intp), np.arange(size)
    system = System(
        phase, midpoint, rates, older_rates, row_sums, work, overlaps, *slabs, first_neutron, size, columns
    )
    system.place(np.zeros((len(columns), 3)), np.zeros((len(columns), 3)), np.full(len(columns), -1.0))
    return system


def _whole_blocks(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _aligned(rows: int, columns: int) -> Table:
    """Zeros in which no block straddles two cache lines."""
    memory = np.zeros(rows * columns + WIDTH, np.float32)
    start = -memory.ctypes.data // memory.itemsize % WIDTH
    return memory[start : start + rows * columns].reshape(rows, columns)
