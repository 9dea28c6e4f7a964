"""The Hamiltonian's coefficients, solved from the incompressibility and the effective mass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array
from calib.nuclear.qmd.settings import ModelSettings

MASS = 938.0
HBAR = 197.327
CHARGE_SQUARED = 1.44
SATURATION_DENSITY = 0.16
SATURATION_ENERGY = -16.0
MOMENTUM_RANGE = 5e-4
"""The range parameter t5 of the momentum dependence, in (MeV/c)^-2."""
FERMI_MOMENTUM: float = HBAR * (1.5 * math.pi**2 * SATURATION_DENSITY) ** (1 / 3)


class Interaction(NamedTuple):
    """The Hamiltonian's coefficients.

    A nucleon's bulk energy is linear u + curved (u^gamma - u) / (gamma - 1), finite at gamma = 1.
    """

    linear: float
    curved: float
    gamma: float
    t4: float
    symmetry: float
    surface: float
    width: float
    """L, the variance of a wave packet's density along each axis, in fm^2."""


def solve_interaction(K0: float, m_star: float, settings: ModelSettings) -> Interaction:
    """The coefficients for which symmetric matter saturates at the right point with this K0 and m*/m."""
    t4 = (1 / m_star - 1) * FERMI_MOMENTUM / (MASS * _potential_slope())
    value, slope, curvature = _derivatives(lambda u: _fermi_gas_energy(u, t4))
    curved = value - slope - SATURATION_ENERGY
    # Rounding to float32 hides the last digits, in which quadrature differs between machines.
    solved = np.array([SATURATION_ENERGY - value, curved, (K0 / 9 - curvature) / curved, t4], np.float32)
    linear, curved, gamma, t4 = solved.tolist()
    return Interaction(
        linear,
        curved,
        gamma,
        t4,
        settings.symmetry_strength,
        settings.surface_strength,
        settings.packet_width,
    )


def _integrate(integrand: Callable[[Array], Array]) -> float:
    """The integral from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    return float(weights @ integrand((nodes + 1) / 2)) / 2


def _pair_term(momentum: Array) -> Array:
    return np.log1p(MOMENTUM_RANGE * momentum**2) ** 2


def _potential_slope() -> float:
    """dU/dp at the Fermi surface for t4 = 1: only the sphere's surface contributes to the derivative."""
    return float(
        3 / FERMI_MOMENTUM * _integrate(lambda x: 2 * x * (2 * x**2 - 1) * _pair_term(2 * FERMI_MOMENTUM * x))
    )


def _fermi_gas_energy(u: float, t4: float) -> float:
    """Kinetic and momentum-dependent energy of a nucleon, at u times saturation density."""
    fermi = FERMI_MOMENTUM * u ** (1 / 3)
    kinetic = _integrate(lambda x: 3 * x**2 * (fermi * x) ** 2 / (np.hypot(MASS, fermi * x) + MASS))
    pairs = _integrate(lambda x: 24 * x**2 * (1 - 1.5 * x + x**3 / 2) * _pair_term(2 * fermi * x))
    return float(kinetic + t4 / 2 * u * pairs)


def _derivatives(function: Callable[[float], float], step: float = 0.02) -> tuple[float, float, float]:
    """Value, slope and curvature at 1, by five-point differences."""
    a, b, c, d, e = (function(1 + k * step) for k in range(-2, 3))
    return c, (a - 8 * b + 8 * d - e) / (12 * step), (16 * (b + d) - a - e - 30 * c) / (12 * step**2)
