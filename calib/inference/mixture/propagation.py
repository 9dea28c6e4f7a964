"""Carrying a distribution through a forward model, together with the model's own uncertainty."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, Mask, as_points
from calib.core.errors import InputError, listing
from calib.core.marginals import Marginal, summarise
from calib.core.prediction import ForwardModel, Prediction
from calib.core.scalar_mixture import ScalarMixture


@dataclass(frozen=True, eq=False)
class Propagated:
    names: tuple[str, ...]
    mean: Array
    covariance: Array
    marginals: dict[str, Marginal]
    model_share: Array
    """For each name, the part of its variance that is the model's own uncertainty."""
    lost: float
    """The probability for which the model has no answer. It is left out."""


def defined(prediction: Prediction) -> Mask:
    return np.asarray(np.isfinite(prediction.mean + prediction.sd).all(axis=1))


def propagate(
    model: ForwardModel, names: tuple[str, ...], nodes: Array, rng: np.random.Generator
) -> Propagated:
    """Average the model's normal distribution over equally weighted `nodes`, shaped (nodes, names)."""
    prediction = model.predict(as_points(nodes, names))
    kept = defined(prediction)
    if kept.mean() < 0.5:
        raise InputError(
            f"the model gives no finite {listing(model.observables)} for {1 - kept.mean():.0%} of the "
            "posterior",
            remedy=f"Check the order and the units of {listing(names)}, and the range that the model covers.",
        )
    means, sds = prediction.mean[kept], prediction.sd[kept]
    covariance = np.atleast_2d(np.cov(means.T, bias=True))
    if prediction.covariance is not None:
        covariance = covariance + prediction.covariance.dense()[kept].mean(axis=0)
    marginals = {
        name: _marginal(mean, sd, rng)
        for name, mean, sd in zip(model.observables, means.T, sds.T, strict=True)
    }
    share = (sds**2).mean(axis=0) / np.maximum(np.diag(covariance), np.finfo(float).tiny)
    return Propagated(
        model.observables, means.mean(axis=0), covariance, marginals, share, float(1 - kept.mean())
    )


def _marginal(means: Array, sds: Array, rng: np.random.Generator) -> Marginal:
    # Components far narrower than their spread make no smooth density; the nodes then serve as draws.
    if sds.min() <= 0.05 * means.std():
        return summarise(means + sds * rng.standard_normal(len(means)))
    return ScalarMixture(np.full(len(means), 1 / len(means)), means, sds).merged().summarise()
