"""Lines in the planes of the saturation point (n0, E0) and of the symmetry energy (S_v, L)."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Boundary:
    """The line normal . y + offset = 0 between two families. Its margins lie at -1 and +1."""

    normal: Array
    offset: float

    def side(self, points: Array) -> Array:
        return np.asarray(points @ self.normal + self.offset)


def separating_boundary(negative: Array, positive: Array) -> Boundary:
    """The line of widest margin, from a linear support-vector machine on standardised coordinates."""
    from sklearn.svm import SVC

    points = np.concatenate([negative, positive])
    centre, spread = points.mean(axis=0), points.std(axis=0)
    spread[spread == 0] = 1
    machine = SVC(kernel="linear", C=1000).fit(
        (points - centre) / spread, np.arange(len(points)) >= len(negative)
    )
    normal = machine.coef_[0] / spread
    return Boundary(normal, float(machine.intercept_[0] - normal @ centre))


@dataclass(frozen=True)
class CoesterBand:
    """E0 = intercept + slope n0, by least squares through the saturation points of nuclear interactions."""

    intercept: float
    slope: float
    half_width: float
    """The largest residual, so that the band holds every point."""

    @classmethod
    def fit(cls, points: Array) -> "CoesterBand":
        density, energy = points.T
        slope, intercept = np.polyfit(density, energy, 1)
        return cls(float(intercept), float(slope), float(np.abs(energy - intercept - slope * density).max()))


def unitary_gas_bound(u: Array) -> tuple[Array, Array]:
    """(S_v, L) in MeV at which neutron matter touches the unitary gas at the density u n0 (Tews et al.).

    Larger S_v is allowed.
    """
    gas, binding, stiffness = 12.64, -15.5, 270.0
    skewness, excess, root = np.where(u < 1, -750.0, 0.0), u - 1, np.cbrt(u)
    symmetry = gas * (u + 2) / (3 * root) + stiffness * excess**2 / 18 + skewness * excess**3 / 81 - binding
    return symmetry, 2 * gas / root - stiffness * excess / 3 - skewness * excess**2 / 18
