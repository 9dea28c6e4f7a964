"""Pure neutron matter from chiral effective field theory, as a forward model from (n0, E0) to (S_v, L).

A Gaussian process in the Fermi momentum k interpolates the table, and a second one stands for the orders
that the expansion omits (Drischler et al., arXiv:2004.07232 and 2004.07805).
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy import linalg, optimize

from calib.core.arrays import Array, Points, as_matrix
from calib.core.errors import InputError, listing, located
from calib.core.prediction import DenseCovariance, Prediction
from calib.core.settings import Settings, parse
from calib.formats.tables.reader import TableSource, read_table

HBAR_C = 197.3269718
POWERS = {"LO": 0, "NLO": 2, "N2LO": 3, "N3LO": 4, "N4LO": 5}
"""The power of the expansion parameter at each order."""
_PUBLISHED = {500: (1.0, 0.973), 450: (0.8684060649936118, 0.7631421388401067)}
"""cbar and length for each cutoff, as Drischler et al., Phys. Rev. C 110, 044320, use them."""


class _Options(Settings):
    cutoff: Literal[450, 500] | None = None
    cbar: float | None = Field(None, gt=0)
    length: float | None = Field(None, gt=0)
    breakdown: float = Field(600.0, gt=0)


def fermi_momentum(density: Array) -> Array:
    return np.cbrt(3 * np.pi**2 * density)


def _reference_energy(k: Array) -> Array:
    return np.asarray(16 * (k / fermi_momentum(np.array(0.16))) ** 2)


@dataclass(frozen=True, eq=False)
class EnergyTable:
    density: Array
    """The densities in fm^-3, rising."""
    orders: dict[str, Array]
    """Energy per neutron in MeV, from the lowest order given to the highest."""

    @classmethod
    def read(cls, source: TableSource) -> "EnergyTable":
        table = read_table(source)
        found = {order: name for order in POWERS if (name := table.find(order))}
        with located(table.source):
            if not (found and (density_name := table.find("n"))):
                raise InputError(
                    f"has the columns {listing(table.names)}",
                    remedy="It needs n (in fm^-3), and the energy per neutron under one or more of "
                    f"{listing(POWERS)}.",
                )
            matrix = table.finite([density_name, *found.values()])
            density, *energies = matrix[np.argsort(matrix[:, 0])].T
            if len(density) < 6 or density[0] <= 0 or not np.diff(density).all():
                raise InputError("needs at least six densities, all positive and different")
        return cls(density, dict(zip(found, energies, strict=True)))

    def fit_truncation(self, breakdown_momentum: float) -> tuple[float, float]:
        """(cbar, length) from the order-by-order corrections at five evenly spaced rows."""
        if len(self.orders) < 3 or list(self.orders) != list(POWERS)[: len(self.orders)]:
            raise InputError(
                f"the truncation error cannot be learnt from {listing(self.orders)} alone",
                remedy="Give every order from LO to at least N2LO, or set the options cbar and length.",
            )
        rows = np.linspace(1, len(self.density) - 1, 5).round().astype(int)
        k, powers = fermi_momentum(self.density[rows]), np.array([POWERS[order] for order in self.orders])
        steps = np.diff(np.array(list(self.orders.values()))[:, rows], axis=0)
        coefficients = steps / (_reference_energy(k) * (k / breakdown_momentum) ** powers[1:, None])

        def variance_and_cost(length: float) -> tuple[float, float]:
            correlation = np.exp(-0.5 * ((k[:, None] - k) / length) ** 2) + 5e-4 * np.eye(len(k))
            squares = np.sum(coefficients.T * np.linalg.solve(correlation, coefficients.T))
            # The mean under a scaled inverse chi-squared prior with 10 degrees of freedom and scale 0.8.
            variance = (10 * 0.8**2 + squares) / (10 + coefficients.size - 2)
            return variance, squares / variance + len(steps) * np.linalg.slogdet(variance * correlation)[1]

        best = optimize.minimize_scalar(lambda length: variance_and_cost(length)[1], bounds=(0.05, 5)).x
        return float(np.sqrt(variance_and_cost(best)[0])), float(best)


class NeutronMatter:
    """S_v = E/N(n0) - E0 and L = 3 n0 d(E/N)/dn, in MeV. Both are NaN for an n0 outside the table.

    Give `cutoff` (500, the default, or 450) or a `table` of your own. `cbar` and `length` (fm^-1) set the
    size and the correlation of the truncation error, and `breakdown` (MeV) the scale of the expansion.
    """

    parameters: ClassVar[tuple[str, ...]] = ("n0", "E0")
    observables: ClassVar[tuple[str, ...]] = ("S_v", "L")

    def __init__(self, table: "TableSource | None" = None, **options: Any) -> None:
        given = parse(_Options, options)
        if table is not None and given.cutoff is not None:
            raise InputError(
                "cutoff picks one of the built-in tables", remedy="Give cutoff or table, not both."
            )
        cutoff = given.cutoff or 500
        self.cutoff = cutoff if table is None else None
        built_in = Path(__file__).with_name("saturation") / f"neutron_matter_{cutoff}.csv"
        self.table = EnergyTable.read(built_in if table is None else table)
        self.breakdown_momentum = given.breakdown / HBAR_C
        if fermi_momentum(self.table.density[-1]) >= self.breakdown_momentum:
            raise InputError(
                f"the density {self.table.density[-1]:g} lies beyond the breakdown scale of "
                f"{given.breakdown:g} MeV",
                remedy="Give densities in fm^-3, and drop the rows at which the expansion diverges.",
            )
        if given.cbar and given.length:
            cbar, length = given.cbar, given.length
        elif table is None and "breakdown" not in options:
            cbar, length = _PUBLISHED[cutoff]
        else:
            cbar, length = self.table.fit_truncation(self.breakdown_momentum)
        self.cbar, self.length = given.cbar or cbar, given.length or length
        self.order, self._energies = list(self.table.orders.items())[-1]

    def __repr__(self) -> str:
        numbers = self.table.density.tolist(), self._energies.tolist(), self.breakdown_momentum
        return f"NeutronMatter{(self.order, self.cbar, self.length, *numbers)}"

    def predict(self, points: Points) -> Prediction:
        density, binding = as_matrix(points, self.parameters).T
        mean, covariance = self.energy_and_slope(density)
        mean[:, 0] -= binding
        return Prediction(self.observables, mean, DenseCovariance(covariance))

    def energy_and_slope(self, density: Array) -> tuple[Array, Array]:
        """The mean (densities, 2) and covariance of E/N and L = k d(E/N)/dk. The pressure is n L / 3."""
        covered = np.clip(density, self.table.density[0], self.table.density[-1])
        k = fermi_momentum(covered)
        whitening, whitened = self._conditioned
        explained = np.stack([kernel @ whitening.T for kernel in self._kernel(k)], axis=1)
        mean = np.where((covered == density)[:, None], explained @ whitened, np.nan)
        return mean, self._variance_of_all_orders(k) - explained @ explained.mT

    def _kernel(self, k: Array) -> tuple[Array, Array]:
        """The calculated orders' covariance between k and the table's rows, and k times its derivative."""
        rows, k = fermi_momentum(self.table.density), k[:, None]
        base = self.cbar**2 * _reference_energy(k) * _reference_energy(rows)
        base *= np.exp(-0.5 * ((k - rows) / self.length) ** 2)
        # As in the published analysis the first power is kept, though the expansion has no such order.
        powers = np.arange(POWERS[self.order] + 1)
        own, of_rows = (
            (k / self.breakdown_momentum) ** powers,
            (rows / self.breakdown_momentum) ** powers[:, None],
        )
        value = base * (own @ of_rows)
        return value, base * (own * (2 + powers) @ of_rows) - value * k * (k - rows) / self.length**2

    @cached_property
    def _conditioned(self) -> tuple[Array, Array]:
        noise = np.maximum(0.02, 0.001 * np.abs(self._energies))
        root = np.linalg.cholesky(self._kernel(fermi_momentum(self.table.density))[0] + np.diag(noise**2))
        whitening = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
        return whitening, whitening @ self._energies

    def _variance_of_all_orders(self, k: Array) -> Array:
        """The prior covariance of (E/N, L): calculated and omitted orders form one geometric series."""
        x = (k / self.breakdown_momentum) ** 2
        variance, growth = (self.cbar * _reference_energy(k)) ** 2 / (1 - x), 2 + x / (1 - x)
        of_slope = growth**2 + x / (1 - x) ** 2 + (k / self.length) ** 2
        return np.asarray(
            np.array([[np.ones_like(k), growth], [growth, of_slope]]).T * variance[:, None, None]
        )
