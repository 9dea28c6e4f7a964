"""The Coulomb energy e^2 erf(x) / r of all pairs of proton packets, with x^2 = s = r^2 / 4L."""

import math

from calib.nuclear.qmd.eos import CHARGE_SQUARED
from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import WIDTH, Lanes, broadcast, fma, load, sqrt, store, total, where
from calib.nuclear.qmd.system import COLUMN, MOMENTUM, POSITION, System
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

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


@inline
def _erf_slope(s: Lanes) -> Lanes:
    """-(1/x) d/dx [erf(x) / x]."""
    x = sqrt(s)
    t = 1 / fma(x, 0.3275911, 1)  # Abramowitz and Stegun, 7.1.26
    tail = t * fma(
        fma(fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592
    )
    far = (1 - gaussian(s * (-1 / LN2)) * fma(x, _TWO_OVER_ROOT_PI, tail)) / (s * x)
    series = fma(fma(fma(fma(fma(s, -1 / 780, 1 / 132), s, -1 / 27), s, 1 / 7), s, -2 / 5), s, 2 / 3)
    return where(s < 0.5, series * _TWO_OVER_ROOT_PI, far)


@kernel
def add_coulomb_forces(system: System, phase: Table, width: float) -> None:
    per_area, unit = broadcast(1 / (4 * width)), broadcast(-CHARGE_SQUARED / (8 * width * math.sqrt(width)))
    for i in range(system.first_neutron):
        here, column, reaction = one_of(phase, POSITION, i), broadcast(i), zero()
        for j in range(i - i % WIDTH, system.first_neutron, WIDTH):
            apart = offset(here, phase, POSITION, j)
            pull = where(
                load(system.work, COLUMN, j) > column, _erf_slope(dot(apart, apart) * per_area) * unit, 0
            )
            reaction = add_scaled(reaction, pull, apart)
            add_to_block(system.rates, MOMENTUM, j, pull, apart)
        store_total(system.row_sums, MOMENTUM, i, reaction)
    for row in range(MOMENTUM, MOMENTUM + 3):
        for j in range(0, system.first_neutron, WIDTH):
            store(system.rates, row, j, load(system.rates, row, j) - load(system.row_sums, row, j))


@kernel
def coulomb_energy(system: System, width: float) -> float:
    energy = 0.0
    for i in range(system.first_neutron):
        here, row = one_of(system.phase, POSITION, i), broadcast(0)
        for j in range(i - i % WIDTH, system.first_neutron, WIDTH):
            apart = offset(here, system.phase, POSITION, j)
            s = dot(apart, apart) * (1 / (4 * width))
            erf_over_x = fma(s, _erf_slope(s), gaussian(s * (-1 / LN2)) * _TWO_OVER_ROOT_PI)
            row = row + where(load(system.work, COLUMN, j) > i, erf_over_x, 0)
        energy += total(row)
    return energy * CHARGE_SQUARED / math.sqrt(4 * width)
