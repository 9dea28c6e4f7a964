"""Simulation-based calibration of a mixture: does it recover populations that its own prior makes up?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.progress import progress
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.constraints import Constraint, Samples
from calib.inference.mixture.model import Mixture

Fit = Callable[[Mixture, np.random.Generator], NormalInverseWishart]
"""Returns the stack of distributions whose equal mixture is the posterior."""
_FALSE_ALARM = 0.01


@dataclass(frozen=True, eq=False)
class MixtureClosure:
    """A rank is the posterior probability below the truth, in one mock study."""

    ranks: Mapping[str, Array]
    """With constraints that are exact points. These must be uniform."""
    ranks_with_errors: Mapping[str, Array]
    """With the reported errors and weights; empty if there are no errors. These must not undercover."""
    check: Check


def coverage(ranks: Array, level: float) -> float:
    return float(np.mean(np.abs(ranks - 0.5) <= level / 2))


def _fit(mixture: Mixture, rng: np.random.Generator) -> NormalInverseWishart:
    return mixture.realise_posterior(256 if mixture.uncertain else 1, rng)[0]


def closure(mixture: Mixture, rng: np.random.Generator, fits: int = 1000, fit: Fit = _fit) -> MixtureClosure:
    count = max(int(np.ceil(mixture.weights.sum())), 1)
    points = tuple(Samples(str(index), mixture.prior.mean) for index in range(count))
    ranks = _ranks(replace(mixture, constraints=points), fits, fit, rng)
    with_errors = _ranks(mixture, fits // 2, fit, rng) if mixture.uncertain else {}
    with_errors = {name: each for name, each in with_errors.items() if not name.startswith("scatter")}
    return MixtureClosure(ranks, with_errors, _verdict(ranks, with_errors))


def _ranks(mixture: Mixture, fits: int, fit: Fit, rng: np.random.Generator) -> dict[str, Array]:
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
    return dict(zip(labels, np.array(rows).T, strict=True))


def _mock(constraint: Constraint, truth: Array, rng: np.random.Generator) -> Samples:
    """The same report, moved so that the truth is one of its own draws."""
    drawn = constraint.draw(257 if constraint.covariance.any() else 2, rng)
    return Samples(constraint.name, drawn[1:] + (truth - drawn[0]), weight=constraint.weight)


def _verdict(ranks: Mapping[str, Array], with_errors: Mapping[str, Array]) -> Check:
    from scipy import stats

    chances = {name: float(stats.kstest(each, "uniform").pvalue) for name, each in ranks.items()}
    worst = min(chances, key=chances.__getitem__)
    if chances[worst] < _FALSE_ALARM / len(chances):
        message = (
            f"In {len(ranks[worst])} mock studies the ranks of the truth for '{worst}' are not uniform (a "
            f"chance of {chances[worst]:.1g}); its 95% interval holds it in "
            f"{coverage(ranks[worst], 0.95):.0%}."
        )
        remedy = "Repeat with another seed. If it persists, the update is wrong for this prior."
        return Check("closure", "fail" if chances[worst] < 1e-6 else "warn", message, remedy)
    held = [coverage(each, 0.95) for each in ranks.values()]
    message = (
        f"In {len(ranks[worst])} mock studies drawn from the prior, the conjugate update's 95% intervals "
        f"hold the truth in {min(held):.0%} to {max(held):.0%}, and its ranks are uniform."
    )
    if not with_errors:
        return Check("closure", "pass", message)
    held, count = (
        [coverage(each, 0.95) for each in with_errors.values()],
        len(next(iter(with_errors.values()))),
    )
    message += f" With the reported errors added, they hold it in {min(held):.0%} to {max(held):.0%}."
    if min(held) < stats.binom.ppf(_FALSE_ALARM / len(held), count, 0.95) / count:
        remedy = "The intervals are too narrow. Weights above 1 count a constraint more than once."
        return Check("closure", "warn", message, remedy)
    in_middle_half = np.mean([coverage(each, 0.5) for each in with_errors.values()])
    if in_middle_half > stats.binom.ppf(0.99, count, 0.5) / count:
        message += " The intervals are on the wide side."
    return Check("closure", "pass", message)
