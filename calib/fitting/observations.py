"""Each measurement's own log-likelihood and replicate at draws of the posterior, for leave-one-out and for ArviZ."""

import numpy as np

from calib.core.arrays import positions
from calib.core.posterior import Posterior
from calib.fitting.calibration import Calibration
from calib.formats.stored.posterior import Observations

_MOST_DRAWS, _MOST_WORK = 2000, 2e7
"""The second bounds draws times the cube of the number of measurements."""
_ALL_DRAWS_UP_TO = 10**6, 10**9
"""The draws times the measurements, and times their cube, up to which quick functions are asked at every draw."""


def observations_of(calibration: Calibration, posterior: Posterior, seed: int) -> Observations | None:
    """Where errors are shared, a measurement's density is given the others, as leave-one-out needs."""
    chains = posterior.chains
    if not (blocks := calibration.blocks):
        return None
    most = np.clip(_MOST_WORK / max(len(block.data) for block in blocks) ** 3, 100, _MOST_DRAWS)
    # Some of ArviZ's functions need the same draws in every group.
    count, sizes = chains[..., 0].size, np.array([len(block.data) for block in blocks], dtype=float)
    quick = not (
        calibration.solvers or calibration.sampler.frugal or any(t.surrogate for t in calibration.terms)
    )
    if quick and (count * np.array([sizes.sum(), (sizes**3).sum()]) <= _ALL_DRAWS_UP_TO).all():
        most = count
    kept = np.unique(
        np.linspace(0, chains.shape[1] - 1, max(int(most) // len(chains), 2)).round().astype(int)
    )
    draws = chains[:, kept][..., positions(calibration.parameters.names, posterior.names)]
    flat, rng = draws.reshape(-1, draws.shape[-1]), np.random.default_rng([seed, 5])
    logs, replicates = [], []
    for block in blocks:
        likelihood, size = block.likelihood, len(block.data)
        batches = map(calibration.parameters.points, np.array_split(flat, 1 + len(flat) * size**2 // 10**7))
        parts = [(likelihood.log_pointwise(points), likelihood.simulate(points, rng)) for points in batches]
        logs.append(np.vstack([part[0] for part in parts]))
        replicates.append(np.vstack([part[1] for part in parts]))
    terms = [term for block in blocks for term in block.terms]
    names = [f"{term.name}.{name}" if term.name else name for term in terms for name in term.data.observables]
    values = np.concatenate([term.data.values for term in terms])
    shape = (*draws.shape[:2], len(names))
    return Observations(
        names, values, kept, np.hstack(logs).reshape(shape), np.hstack(replicates).reshape(shape)
    )
