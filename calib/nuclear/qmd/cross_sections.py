"""Free nucleon-nucleon scattering: Cugnon's parametrisation, in the form that SMASH 3.3 uses.

`excess` is s - 4 m^2 in GeV^2, which is the squared relative momentum in the pair's frame.
"""

import math

import numpy as np

from calib.nuclear.qmd.eos import MASS
from calib.nuclear.qmd.jit import inline, kernel

_MASS = MASS / 1000
BOUND_SLOPE, BOUND_FLOOR = 17.05 / _MASS, 30.0
"""A bound on the free cross sections: none exceeds BOUND_SLOPE / |v1 - v2|^2 + BOUND_FLOOR mb, in any frame."""
BOUND_INELASTIC = 25.0
"""A bound on the inelastic cross sections, in mb."""
_PION_MASS, _DELTA_MASS, _DELTA_WIDTH = 138.0, 1232.0, 117.0
_THRESHOLD = (2 * _MASS + _PION_MASS / 1000) ** 2 - 4 * _MASS**2


@inline
def _beam_momentum(excess: float) -> float:
    return math.sqrt((excess + 4 * _MASS * _MASS) * excess) / (2 * _MASS)


@kernel
def free_cross_section(excess: float, like: bool) -> float:
    """The elastic cross section in mb, for pp and nn (`like`) or np. It diverges at threshold, so the caller caps it."""
    p = _beam_momentum(excess)
    if p >= 2:
        return 77 / (p + 1.5)
    if like:
        if p < 0.435:
            return 5.12 * _MASS / excess + 1.67
        return 23.5 + 1000 * (p - 0.7) ** 4 if p < 0.8 else 1250 / (p + 50) - 4 * (p - 1.3) ** 2
    if p < 0.525:
        return 17.05 * _MASS / excess - 6.83
    return 33 + 196 * (0.95 - p) ** 2 * math.sqrt(0.95 - p) if p < 0.8 else 31 / math.sqrt(p)


@kernel
def inelastic_cross_section(excess: float, like: bool) -> float:
    """The total cross section minus the elastic, in mb.

    It levels off near a beam momentum of 2 GeV/c, and is held there.
    """
    if excess <= _THRESHOLD:
        return 0.0
    p = min(_beam_momentum(excess), 2.0)
    if p < 0.8:
        return 0.0
    if not like:
        total = 33 + 196 * abs(p - 0.95) ** 2.5 if p < 1 else 24.2 + 8.9 * p
        return max(0.0, total - 31 / math.sqrt(p))
    total = 23.5 + 24.6 / (1 + math.exp(12 - 10 * p)) if p < 1.5 else 41 + 60 * (p - 0.9) * math.exp(-1.2 * p)
    return max(0.0, total - 1250 / (p + 50) + 4 * (p - 1.3) ** 2)


@kernel
def draw_delta_mass(pair_mass: float, rng: np.random.Generator) -> float:
    """A Delta's mass in MeV: a Breit-Wigner, from the pion's threshold up to all that the pair can give."""
    low = math.atan(2 * (MASS + _PION_MASS - _DELTA_MASS) / _DELTA_WIDTH)
    high = math.atan(2 * (pair_mass - MASS - _DELTA_MASS) / _DELTA_WIDTH)
    while True:
        mass = _DELTA_MASS + _DELTA_WIDTH / 2 * math.tan(low + (high - low) * rng.random())
        # The final state's phase space goes as its momentum, the root of the energy that is left.
        if rng.random() ** 2 * (pair_mass - 2 * MASS - _PION_MASS) <= pair_mass - MASS - mass:
            return mass


@kernel
def draw_cosine(excess: float, like: bool, rng: np.random.Generator) -> float:
    """The cosine of the scattering angle in the pair's frame: exp(B t), with a backward peak."""
    p = _beam_momentum(excess)
    if like:
        slope, backward = 5.5 * p**8 / (7.7 + p**8), 1.0
    else:
        slope = max(0.0, 16.53 * (p - 0.225)) if p < 0.6 else 7.16 - 1.63 * min(p, 1.6)
        backward = 1.0 if p < 0.8 else 0.64 / p**2
    steepness, uniform = slope * excess / 2, rng.random()
    reach = 1 - math.exp(-2 * steepness)
    cosine = 1 - 2 * uniform if steepness < 1e-6 else 1 + math.log(1 - uniform * reach) / steepness
    return -cosine if rng.random() * (1 + backward) < backward else cosine
