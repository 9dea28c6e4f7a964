"""Sampling a posterior."""

from pathlib import Path

import numpy as np

from calib.core.parallel import Workers
from calib.core.parameters import Parameters
from calib.core.posterior import Diagnostics, Posterior, Quantity
from calib.inference.diagnostics import R_HAT_LIMIT, ess_and_r_hat
from calib.inference.likelihood import Likelihood
from calib.inference.settings import RUNS, SamplerSettings


def sample(
    parameters: Parameters,
    likelihood: Likelihood,
    settings: SamplerSettings | None = None,
    *,
    seed: int,
    workers: Workers | None = None,
    checkpoint: Path | None = None,
) -> Posterior:
    settings = settings or SamplerSettings()
    rng, size = np.random.default_rng(seed), len(parameters.names)

    def density(values):  # type: ignore[no-untyped-def]
        prior, logs = parameters.log_density(values), np.full(len(values), -np.inf)
        if (inside := np.isfinite(prior)).any():
            logs[inside] = likelihood.log_likelihood(parameters.points(values[inside]))
        return np.column_stack([values, logs, prior + logs])

    state, kept = density(parameters.draw(128, rng)), []
    for _ in range(int(300 + size * settings.ess / 12)):
        for half in (0, 1):
            mine, other = state[half::2], state[1 - half :: 2, :size]
            step = (rng.permutation(other) - rng.permutation(other)) * 1.7 / size**0.5 * rng.random((64, 1))
            moved = density(mine[:, :size] + step)
            accept = moved[:, -1] > mine[:, -1] - rng.exponential(size=64)
            mine[accept] = moved[accept]
        kept.append(state.copy())
    chains = np.array(kept[300 :: 1 + len(kept) // 300]).transpose(1, 0, 2).reshape(RUNS, -1, size + 2)
    ess, r_hat = np.array([ess_and_r_hat(chains[:, :, index]) for index in range(size)]).T
    diagnostics = Diagnostics(
        "differential evolution",
        bool(ess.min() >= settings.ess and r_hat.max() <= R_HAT_LIMIT),
        f"R-hat {r_hat.max():.3f}, ESS {ess.min():.0f}.",
        dict(zip(parameters.names, ess.tolist(), strict=True)),
        dict(zip(parameters.names, r_hat.tolist(), strict=True)),
    )
    shown = {name: Quantity(p.label, p.unit, *p.bounds) for name, p in parameters.priors.items()}
    return Posterior(parameters.names, chains[:, :, :size], diagnostics, chains[:, :, size], None, shown)
