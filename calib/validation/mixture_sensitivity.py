"""What a mixture's result rests on: the prior, or any one constraint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.inference.mixture.comparison import Change, influence, moments
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.constraints import walk
from calib.inference.mixture.posterior import MixturePosterior

MOST_SHIFT, MOST_WIDENING = 0.5, 1 / 3


@dataclass(frozen=True, eq=False)
class Sensitivity:
    changes: Sequence[Change]
    check: Check


def severity(change: Change) -> Array:
    """For each quantity, the larger of the shift and the widening, in units of its limit."""
    return np.maximum(np.abs(change.shift) / MOST_SHIFT, np.abs(change.widening) / MOST_WIDENING)


def _other_priors(prior: NormalInverseWishart, names: Sequence[str]) -> dict[str, NormalInverseWishart]:
    steps = np.diag(np.sqrt(np.diag(prior.predictive_scale)))
    moved = {
        f"prior mean of {name} {way}": replace(prior, mean=prior.mean + sign * step)
        for name, step in zip(names, steps, strict=True)
        for way, sign in (("raised", 1), ("lowered", -1))
    }
    return moved | {
        "prior scatter doubled": replace(prior, psi=prior.psi * 4),
        "prior scatter halved": replace(prior, psi=prior.psi / 4),
        "kappa doubled": replace(prior, kappa=prior.kappa * 2),
        "kappa halved": replace(prior, kappa=prior.kappa / 2),
        "nu raised by one": replace(prior, nu=prior.nu + 1),
    }


def information_gain(posterior: MixturePosterior) -> Mapping[str, float]:
    """For each quantity, the Kullback-Leibler divergence of the population's mean from its prior, in bits."""
    gains, levels = {}, (np.arange(400) + 0.5) / 400
    for column, name in enumerate(posterior.mixture.names):
        after, before = (
            posterior.population_mean(name),
            posterior.mixture.prior.population_mean.marginal([column]),
        )
        values = after.quantile(levels)
        gains[name] = float(
            np.mean(after.log_density(values) - before.log_density(values[:, None])) / np.log(2)
        )
    return gains


def prior_sensitivity(posterior: MixturePosterior, rng: np.random.Generator) -> Sensitivity:
    """Update again under neighbouring priors. A prior mean moves by the prior predictive's scale."""
    mixture = posterior.mixture
    changes = [
        Change.of(name, posterior.moments, moments(replace(mixture, prior=prior), rng))
        for name, prior in _other_priors(mixture.prior, mixture.names).items()
    ]
    gains = " and ".join(f"{bits:z.1f} bits on {name}" for name, bits in information_gain(posterior).items())
    sound, worst = _largest(changes, mixture.names)
    message = (
        f"The largest effect comes with the {worst} For the population's mean the constraints bring {gains}."
    )
    if sound:
        return Sensitivity(
            changes, Check("prior_sensitivity", "pass", f"The prior matters little. {message}")
        )
    remedy = "State the prior with the result and compare variants, or add constraints."
    return Sensitivity(
        changes, Check("prior_sensitivity", "warn", f"The prior shapes the result. {message}", remedy)
    )


def constraint_influence(posterior: MixturePosterior, rng: np.random.Generator) -> Sensitivity:
    """Leave out each constraint, and each member of a group, in turn."""
    mixture = posterior.mixture
    names = [each.name for each in walk(mixture.constraints)]
    changes = influence(mixture, posterior.moments, names, rng)
    remedy = "Check that constraint's values, and quote the result with and without it."
    if not changes or len(changes) < len(names):
        message = "There are so few constraints that the rest give no finite result without one of them."
        return Sensitivity(changes, Check("influence", "warn", message, "Add constraints."))
    sound, worst = _largest([replace(each, name=f"{each.name} left out") for each in changes], mixture.names)
    if sound:
        message = f"No single constraint drives the result. The largest effect comes with {worst}"
        return Sensitivity(changes, Check("influence", "pass", message))
    return Sensitivity(changes, Check("influence", "warn", f"The result changes with {worst}", remedy))


def _largest(changes: Sequence[Change], names: Sequence[str]) -> tuple[bool, str]:
    """Whether every change is within the limits, and the largest in words."""
    change = max(changes, key=lambda each: severity(each).max())
    column = int(np.argmax(severity(change)))
    return bool(severity(change).max() <= 1), (
        f"{change.name}: {names[column]} moves by {abs(change.shift[column]):.2f} standard deviations and "
        f"becomes {abs(change.widening[column]):.0%} "
        f"{'wider' if change.widening[column] > 0 else 'narrower'}."
    )
