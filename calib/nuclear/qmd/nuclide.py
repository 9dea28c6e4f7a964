"""Which nucleus: its name, size and binding energy."""

import math
import re
from typing import NamedTuple

from calib.core.errors import InputError

_ELEMENTS = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y
    Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re
    Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf
"""


class Nuclide(NamedTuple):
    mass_number: int
    charge: int

    @classmethod
    def named(cls, name: str) -> "Nuclide":
        """The nuclide with a name such as Au197, Au-197 or 197Au."""
        symbols = _ELEMENTS.split()
        parts = sorted(re.findall(r"[0-9]+|[^0-9\s-]+", name))
        if len(parts) != 2 or not parts[0].isdecimal() or parts[1].capitalize() not in symbols:
            raise InputError(f"{name!r} does not name a nucleus", remedy="Write it as in Au197 or 197Au.")
        nuclide = cls(int(parts[0]), symbols.index(parts[1].capitalize()) + 1)
        if not nuclide.charge <= nuclide.mass_number <= 300 or (nuclide != (1, 1) and nuclide.binding <= 0):
            raise InputError(f"{name} is not a bound nucleus", remedy="Check its mass number.")
        return nuclide

    @property
    def radius(self) -> float:
        """The radius of the sphere in which the centroids are drawn, in fm."""
        return float(1.125 * self.mass_number ** (1 / 3))

    @property
    def charge_radius(self) -> float:
        """The rms radius in fm, from Nerlo-Pomorska and Pomorski's fit to measured ones (nucl-th/9401015)."""
        a, z = self
        return math.sqrt(0.6) * 1.240 * (1 - 0.191 * (1 - 2 * z / a) + 1.646 / a) * math.cbrt(a)

    @property
    def binding(self) -> float:
        """The binding energy per nucleon, in MeV, from the Bethe-Weizsaecker formula without pairing."""
        a, z = self
        return float(
            15.75 - 17.8 / a ** (1 / 3) - 0.711 * z * (z - 1) / a ** (4 / 3) - 23.7 * (1 - 2 * z / a) ** 2
        )
