"""The step of a difference. Single precision, a solver's tolerance and printed numbers all hide a short one."""

import numpy as np

from calib.inference.sampling.proposals.reparametrisation import FINEST_STEP, Reparametrisation
from calib.inference.sampling.target import Sample, Target

_STEPS = np.geomspace(1e-2, FINEST_STEP, 11)
_POINTS = 8
_SMOOTH = 0.6
"""The ratio of successive changes of a slope above which it is noisy. A smooth function's is 0.32."""
_LEAST_NOISE = 1e-11
"""The least noise that counts, as a share of the log-likelihood. Less is the rounding of double precision."""
_MOST_NOISE, _COARSEST_INPUT = 0.01, 1e-4
"""The most noise in the log-likelihood, and the coarsest rounding of an input in widths of the prior.
Anything rougher is the function's own shape."""


def difference_step(target: Target, coordinates: Reparametrisation, draws: Sample) -> float:
    """The step for differences: shortened, at the highest draws, until the slope stops settling."""
    if target.smooth:
        return FINEST_STEP
    best = draws[np.argsort(-draws.log_likelihood, kind="stable")[:_POINTS]]
    directions = np.random.default_rng(0).standard_normal(best.values.shape) / np.sqrt(target.size)
    latent = coordinates.to_latent(best.values) + _STEPS[:, None, None] * directions
    logs = target.evaluate(coordinates.from_latent(latent.reshape(-1, target.size))).log_likelihood
    slopes = (logs.reshape(len(_STEPS), -1) - best.log_likelihood) / _STEPS[:, None]
    # Points beside a cut, or on a flat floor, tell nothing.
    slopes = slopes[:, np.isfinite(slopes).all(axis=0) & (slopes[0] != 0)]
    if not slopes.size:
        return FINEST_STEP
    changes = np.median(np.abs(np.diff(slopes, axis=0)), axis=1)
    noise = changes[1:] * _STEPS[2:]
    noisy = (changes[1:] > _SMOOTH * changes[:-1]) & (
        noise > _LEAST_NOISE * (1 + np.median(np.abs(best.log_likelihood)))
    )
    noisy &= noise < _MOST_NOISE + _COARSEST_INPUT * np.median(np.abs(slopes[0]))
    return float(_STEPS[np.argmax(noisy)]) if noisy.any() else FINEST_STEP
