"""How much of the posterior's uncertainty is the emulator's, by linear propagation at the posterior."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, Points
from calib.core.posterior import Posterior
from calib.core.prediction import ForwardModel
from calib.fitting.calibration import Calibration
from calib.fitting.linear import Linearised
from calib.fitting.term import Term

_DRAWS = 1000
_MOST_ENTRIES = 4_000_000


@dataclass(frozen=True, eq=False)
class Response:
    """How the posterior's means answer to an error in one term's predictions."""

    observables: tuple[str, ...]
    points: Points
    slopes: Array
    """(parameters, observables), in posterior standard deviations for each unit of an observable."""
    total_variance: Array
    """Of each observable: data, model and discrepancy."""

    @classmethod
    def of(cls, calibration: Calibration, term: Term, posterior: Posterior) -> "Response":
        likelihood, parameters = term.likelihood, calibration.parameters
        draws = calibration.free_draws(posterior, _DRAWS)
        few = calibration.free_draws(posterior, int(np.clip(_MOST_ENTRIES // len(term.data) ** 2, 4, 200)))
        total = likelihood.misfit(parameters.points(few)).covariances.mean(axis=0)
        errors = np.sqrt(np.diag(total))
        linear = Linearised(draws, likelihood.predict(parameters.points(draws)).mean)
        # The derivative of a posterior mean by the data is its covariance with the likelihood's score.
        slopes = np.linalg.solve(total / np.outer(errors, errors), (linear.between / errors).T).T / errors
        return cls(term.data.observables, parameters.points(few), slopes, errors**2)

    def model_covariance(self, model: ForwardModel) -> Array:
        covariance = model.predict(self.points).select(self.observables).covariance
        size = len(self.observables)
        return np.zeros((size, size)) if covariance is None else covariance.dense().mean(axis=0)

    def variance_from(self, model: ForwardModel) -> Array:
        """What the model's own error adds to each parameter's variance, over the posterior's variance."""
        return np.asarray(np.sum(self.slopes @ self.model_covariance(model) * self.slopes, axis=1))


@dataclass(frozen=True, eq=False)
class Budget:
    """The emulators' share of each variance."""

    parameters: Mapping[str, float]
    observables: Mapping[str, float]


def error_budget(calibration: Calibration, responses: Mapping[str, Response]) -> Budget:
    shares = np.zeros(len(calibration.parameters.names))
    observables: dict[str, float] = {}
    for term in calibration.terms:
        if response := responses.get(term.name):
            shares += response.variance_from(term.forward)
            own = np.diag(response.model_covariance(term.forward)) / response.total_variance
            observables |= {
                term.qualified(name): float(share)
                for name, share in zip(response.observables, own, strict=True)
            }
    return Budget(
        dict(zip(calibration.parameters.names, np.minimum(shares, 1).tolist(), strict=True)), observables
    )
