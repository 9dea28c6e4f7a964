"""The pressure of cold symmetric nuclear matter from its Taylor coefficients at saturation.

This is Eq. 2 of W.-J. Xie and B.-A. Li, arXiv:2001.03669.
"""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, Points, as_matrix
from calib.core.data import Data
from calib.core.errors import InputError
from calib.core.prediction import Cotangent, Prediction, Pullback

PARAMETERS = ("K0", "J0", "Z0", "rho0")


def pressure(reduced_density: Array, points: Points) -> Array:
    """The pressure in MeV/fm^3, shaped (points, densities), for densities in units of rho0."""
    return pressure_curve(reduced_density, *as_matrix(points, PARAMETERS).T[..., None])


def pressure_curve(reduced_density: Array, K0: Array, J0: Array, Z0: Array, rho0: Array) -> Array:
    x = (reduced_density - 1) / 3
    # The factor rho - rho0 is cancelled, so that saturation gives 0 and not 0/0.
    return np.asarray(rho0 * reduced_density**2 / 3 * x * (K0 + J0 * x / 2 + Z0 * x**2 / 6))


@dataclass(frozen=True)
class PressureModel:
    """Predicts each point of `data`, whose `x` is its density in units of rho0."""

    data: Data
    parameters = PARAMETERS

    def __post_init__(self) -> None:
        if not np.all(self.data.x > 0):
            raise InputError("every point needs a positive `x`, its density over rho0", file=self.data.source)

    @property
    def observables(self) -> tuple[str, ...]:
        return self.data.observables

    def predict(self, points: Points) -> Prediction:
        return Prediction(self.observables, pressure(self.data.x, points))

    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        prediction, rho0 = self.predict(points), as_matrix(points, PARAMETERS)[:, -1]

        def pullback(by: Cotangent) -> dict[str, Array]:
            # The pressure is linear in the three coefficients, and proportional to rho0.
            K0, J0, Z0 = np.eye(3)[..., None]
            by_coefficients = pressure_curve(self.data.x, K0, J0, Z0, np.ones(1)) @ by.mean.T * rho0
            return dict(
                zip(PARAMETERS, [*by_coefficients, np.vecdot(by.mean, prediction.mean) / rho0], strict=True)
            )

        return prediction, pullback
