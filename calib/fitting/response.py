"""A fit linearised: how its parameters answer to an error in the data or in the predictions."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Points
from calib.core.likelihood import Misfit
from calib.core.posterior import Posterior
from calib.core.prediction import ForwardModel
from calib.fitting.blocks import TermBlock, few_of
from calib.fitting.calibration import Calibration
from calib.fitting.linear import Linearised, solved
from calib.fitting.term import Term

_MOST_PREDICTIONS = 2_000_000


@dataclass(frozen=True, eq=False)
class Response:
    """How the posterior's means answer to an error in some observables."""

    observables: tuple[str, ...]
    points: Points
    slopes: Array
    """(parameters, observables), in posterior standard deviations for each unit of an observable."""
    misfit: Misfit
    """The mean residuals, and their covariance from all errors."""
    predictions: Array
    """(draws, observables)"""

    @classmethod
    def of(cls, calibration: Calibration, block: TermBlock, posterior: Posterior) -> "Response":
        # The checks call a solver at a thousand draws anyway.
        most = 1000 if calibration.solvers else int(np.clip(_MOST_PREDICTIONS // len(block.data), 1000, 4000))
        draws = calibration.free_draws(posterior, most)
        points = calibration.parameters.points(draws)
        misfit, linear = (
            block.typical_misfit(points),
            Linearised(draws, block.likelihood.predict(points).mean),
        )
        # The derivative of a posterior mean by the data is its covariance with the likelihood's score.
        slopes = solved(misfit.covariances[0], linear.between.T).T
        return cls(
            block.data.observables, few_of(points, len(block.data)), slopes, misfit, linear.predictions
        )

    def of_term(self, block: TermBlock, term: Term) -> "Response":
        """The part for one of the block's terms, under its own names."""
        rows, (residuals, covariances) = block.rows(term), self.misfit
        misfit = Misfit(residuals[:, rows], covariances[:, rows[:, None], rows])
        return replace(
            self,
            observables=term.data.observables,
            slopes=self.slopes[:, rows],
            misfit=misfit,
            predictions=self.predictions[:, rows],
        )

    @property
    def total_variance(self) -> Array:
        return np.asarray(self.misfit.covariances[0].diagonal())

    def model_covariance(self, model: ForwardModel) -> Array:
        covariance = model.predict(self.points).select(self.observables).covariance
        size = len(self.observables)
        return np.zeros((size, size)) if covariance is None else covariance.mean()

    def share_of(self, covariance: Array) -> Array:
        """What an error with this covariance adds to each parameter's variance, over the posterior's variance."""
        return np.asarray(np.sum(self.slopes @ covariance * self.slopes, axis=1))

    def variance_from(self, model: ForwardModel) -> Array:
        return self.share_of(self.model_covariance(model))
