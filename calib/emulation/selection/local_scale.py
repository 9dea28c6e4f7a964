"""Where in the box the emulator misses by more than its members say, and where by less.

A stationary process has one roughness everywhere, and a simulator seldom does. Pooled over the box, its errors
then have heavy tails. One more process, fitted to the size of each held-out run's misses, rescales the variance.
With its value g, the factor is (1 + exp g) / 2: a few quiet runs must not make the emulator sure of itself.
"""

import numpy as np

from calib.core.arrays import Array
from calib.emulation.gp.processes import Evaluation, Processes
from calib.emulation.gp.training import Form, Targets, train
from calib.emulation.scores import column_means
from calib.emulation.uncertainty import Pair
from calib.runtime.parallel import Workers

_FORM = Form("matern32", degree=0, warp=False)
_SMALLEST_SQUARE = 0.1
"""What is added to a run's mean squared pull, so that lucky hits do not dominate the logarithms."""
_LEAST_SHARE = 0.3
"""The emulator's least share of the residuals' variance for a local scale. Where the rest is noise, a large
miss says little about the emulator."""


def fit_local_scale(
    unit: Array, residuals: Array, variances: Pair, like: Processes | None = None
) -> tuple[Processes | None, Array]:
    """The process, and the factor at each run as the other runs predict it.

    Runs whose residuals are NaN are not used. `like` lends its hyperparameters.
    """
    total = np.where(np.isnan(residuals), np.nan, variances[0] + variances[1])
    squares, share = column_means((residuals**2 / total).T), float(np.nanmean(variances[0] / total))
    rows = np.flatnonzero(~np.isnan(squares))
    logs = np.log(_SMALLEST_SQUARE + squares[rows])
    if share < _LEAST_SHARE or not logs.std() > 0:
        return None, np.ones(len(unit))
    values, none = ((logs - logs.mean()) / logs.std())[None, :, None], np.zeros((1, len(rows)))
    # Part of a miss is always chance.
    targets = Targets(unit[rows], values, none, none + 0.1)
    hyper = like.hyper if like else train(targets, _FORM, None, Workers(1))
    prior = Processes(targets.unit, _FORM, hyper, targets.noise(hyper), values, 0)
    inverse = np.linalg.inv(prior.covariance(0, targets.unit)[0] + np.diag(prior.noise[0]))
    size = share * logs.std()
    weights = size * inverse @ values[0]
    process = Processes(targets.unit, _FORM, hyper, prior.noise, weights[None], 0)
    factors = process.evaluate(unit, False)[0][0, :, 0]
    factors[rows] = size * values[0, :, 0] - weights[:, 0] / inverse.diagonal()
    return process, (1 + np.exp(factors)) / 2


def rescaled(evaluation: Evaluation, scale: Processes, unit: Array, gradients: bool) -> Evaluation:
    """The evaluation with its variance times the local factor."""
    parameters = np.s_[:, : scale.unit.shape[1]]
    (mean, plain, back), (logs, _, scale_back) = evaluation, scale.evaluate(unit[parameters], gradients)
    factor = (1 + np.exp(logs[0])) / 2
    variance = plain * factor

    def both_back(by_mean: Array, by_variance: Array) -> Array:
        by_logs = (factor - 0.5) * np.sum(by_variance * plain, axis=1)[None, :, None]
        gradient = back(by_mean, by_variance * factor)
        gradient[parameters] += scale_back(by_logs, np.empty((0, len(unit))))
        return gradient

    return mean, variance, both_back
