"""Solves SMASH's potential for an incompressibility and an effective mass, and starts SMASH. Usage: run.py K0 M_STAR

With u the density over that of saturation, a nucleon of wave number k has the potential

    U = A u + B u^tau + 2 C u <1 / (1 + |k - k'|^2 / Lambda^2)>,

where the mean is over the k' of cold symmetric matter.
"""

import math
import os
import sys
from pathlib import Path
from string import Template

MASS, HBAR = 938.0, 197.327
DENSITY = 0.168
"""In fm^-3. It is compiled into SMASH."""
BINDING = -16.0
LAMBDA = 2.11952307496017
"""In fm^-1, as in SMASH's own example."""
FERMI = (1.5 * math.pi**2 * DENSITY) ** (1 / 3)


def kinetic(k: float) -> float:
    return math.hypot(MASS, HBAR * k) - MASS


def momentum_term(k: float, u: float = 1.0) -> float:
    """The last term of U, for C = 1."""
    own, edge = k / LAMBDA, FERMI * u ** (1 / 3) / LAMBDA
    far, near = own + edge, own - edge
    logarithm = (1 - far * near) / (4 * own) * math.log((1 + far**2) / (1 + near**2))
    return 3 * u / edge**3 * (edge + logarithm - math.atan(far) + math.atan(near))


def coefficients(K0: float, m_star: float) -> dict[str, float]:
    """Those for which matter saturates with this K0, and with m*/m = 1 / (1 + (m/p) dU/dp) at the Fermi surface."""
    step, shells = 1e-4, 2000
    slope = (momentum_term(FERMI + step) - momentum_term(FERMI - step)) / (2 * step)
    C = (1 / m_star - 1) * HBAR**2 * FERMI / (MASS * slope)

    def fermi_energy(u: float) -> float:
        k = FERMI * u ** (1 / 3)
        return kinetic(k) + C * momentum_term(k, u)

    radii = [(shell + 0.5) / shells for shell in range(shells)]
    mean_energy = (
        sum(3 * x**2 * (kinetic(FERMI * x) + C * momentum_term(FERMI * x) / 2) for x in radii) / shells
    )
    # At saturation the Fermi energy equals the mean energy, and its slope in u is K0 / 9. The rest is for A, B and tau:
    potential = BINDING - fermi_energy(1)  # A + B
    energy = BINDING - mean_energy  # A / 2 + B / (tau + 1)
    stiffness = K0 / 9 - (fermi_energy(1 + step) - fermi_energy(1 - step)) / (2 * step)  # A + B tau
    tau = (stiffness - potential) / (potential - 2 * energy) - 1
    if tau <= 0:
        sys.exit(f"No potential that vanishes at zero density has K0 = {K0:g} and m* = {m_star:g}.")
    B = (stiffness - potential) / (tau - 1)
    return {"A": potential - B, "B": B, "tau": tau, "C": C, "Lambda": LAMBDA}


if __name__ == "__main__":
    # Plain decimals, since YAML does not read 1e-05 as a number everywhere.
    values = {name: f"{value:.12f}" for name, value in coefficients(*map(float, sys.argv[1:])).items()}
    Path("config.yaml").write_text(Template(Path("template.yaml").read_text()).substitute(values))
    files = ["-i", "config.yaml", "-p", "particles.txt", "-d", "decaymodes.txt", "-o", "out"]
    os.execv("./smash", ["./smash", *files, "-f", "-n"])
