"""Simulation-based calibration of a mixture: does it recover populations that its own prior makes up?"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from calib.checks.robustness.closure import Closure
from calib.checks.robustness.ranks import Recoveries
from calib.core.arrays import Array
from calib.core.checks import Check
from calib.fitting.refits import FALSE_ALARM
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.constraints import Constraint, Samples
from calib.inference.mixture.model import Mixture
from calib.runtime.progress import progress

Update = Callable[[Mixture, np.random.Generator], NormalInverseWishart]
"""A function that returns the stack of distributions whose equal mixture is the posterior."""
_CERTAIN = 1e-6
"""The chance below which a flaw fails the check: so small that no seed would give it."""


class MixtureClosure(Closure):
    """A mixture's closure tests.

    `from_prior` has constraints that are exact points, and `from_runs` the reported errors, if there are any.
    """

    def summary(self) -> Any:
        return None


def _fit(mixture: Mixture, rng: np.random.Generator) -> NormalInverseWishart:
    return mixture.realise_posterior(256 if mixture.uncertain else 1, rng)[0]


def closure(
    mixture: Mixture, rng: np.random.Generator, fits: int = 1000, fit: Update = _fit
) -> MixtureClosure:
    count = max(int(np.ceil(mixture.weights.sum())), 1)
    points = tuple(Samples(str(index), mixture.prior.mean) for index in range(count))
    exact = _ranks("constraints that are exact points", replace(mixture, constraints=points), fits, fit, rng)
    if not mixture.uncertain:
        return MixtureClosure((), exact, (), _verdict(exact, None))
    # Reported errors count towards the scatter, so only the locations can be recovered.
    with_errors = _ranks("constraints with their errors", mixture, fits // 2, fit, rng, locations_only=True)
    return MixtureClosure((with_errors,), exact, (), _verdict(exact, with_errors))


def _ranks(
    source: str,
    mixture: Mixture,
    fits: int,
    fit: Update,
    rng: np.random.Generator,
    locations_only: bool = False,
) -> Recoveries:
    rows = []
    with progress("Closure", fits) as show:
        for mu, sigma in zip(*mixture.prior.repeated(fits).draw(rng), strict=True):
            root = np.linalg.cholesky(sigma)
            new, *truths = mu + rng.standard_normal((len(mixture.constraints) + 1, len(mu))) @ root.T
            mock = tuple(_mock(*pair, rng) for pair in zip(mixture.constraints, truths, strict=True))
            stack = fit(replace(mixture, constraints=mock), rng)
            psi = np.einsum("pii->pi", stack.psi)
            of_mean = np.sqrt(psi / (stack.kappa * stack.df))
            below = [
                special.stdtr(stack.df, (new - stack.mean) / (of_mean * np.sqrt(stack.kappa + 1))),
                special.stdtr(stack.df, (mu - stack.mean) / of_mean),
                special.chdtrc(stack.df, psi / np.diag(sigma)),
            ]
            rows.append(np.mean(below, axis=1).ravel())
            show(len(rows))
    labels = [f"{what} {name}" for what in ("next", "mean of", "scatter of") for name in mixture.names]
    count = len(mixture.names) * (2 if locations_only else 3)
    ranks = np.array(rows)[:, :count]
    return Recoveries(source, tuple(labels[:count]), ranks, -special.ndtri(ranks.clip(1e-12, 1 - 1e-12)))


def _mock(constraint: Constraint, truth: Array, rng: np.random.Generator) -> Samples:
    """The same report, moved so that the truth is one of its own draws."""
    drawn = constraint.draw(257 if constraint.covariance.any() else 2, rng)
    return Samples(constraint.name, drawn[1:] + (truth - drawn[0]), weight=constraint.weight)


def _verdict(exact: Recoveries, with_errors: Recoveries | None) -> Check:
    def held(test: Recoveries) -> str:
        return f"{test.coverage(0.95).min():.0%} to {test.coverage(0.95).max():.0%}"

    if (flaw := exact.worst_flaw()).chance < FALSE_ALARM:
        message = f"In {len(exact)} mock studies {flaw.statement} (a chance of {flaw.chance:.1g})."
        remedy = "Repeat with another seed. If it persists, the update is wrong for this prior."
        return Check("closure", "fail" if flaw.chance < _CERTAIN else "warn", message, remedy)
    message = (
        f"In {len(exact)} mock studies drawn from the prior, the conjugate update's 95% intervals "
        f"hold the truth in {held(exact)}, and its ranks are uniform."
    )
    if with_errors is None:
        return Check("closure", "pass", message)
    message += f" With the reported errors added, they hold it in {held(with_errors)}."
    if with_errors.worst_flaw(bias=np.inf).chance < FALSE_ALARM:
        remedy = "The intervals are too narrow. Weights above 1 count a constraint more than once."
        return Check("closure", "warn", message, remedy)
    in_middle_half = round(with_errors.coverage(0.5).mean() * len(with_errors))
    if special.bdtrc(in_middle_half - 1, len(with_errors), 0.5) < FALSE_ALARM:
        message += " The intervals are on the wide side."
    return Check("closure", "pass", message)
