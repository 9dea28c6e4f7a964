"""What a mixture's result rests on: the prior, or any one constraint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from calib.core.checks import Check, Finding
from calib.core.errors import InputError
from calib.fitting.changes import Change
from calib.inference.mixture.comparison import moments
from calib.inference.mixture.conjugate import NormalInverseWishart
from calib.inference.mixture.constraints import walk
from calib.inference.mixture.posterior import MixturePosterior

SMALL_WIDENING = 1 / 3
"""The widening that counts as small. It is more than for a sampled study, since with a handful of constraints
each one rightly moves the scatter."""


@dataclass(frozen=True, eq=False)
class MixtureChanges(Finding):
    parameters: tuple[str, ...]
    changes: Sequence[Change]
    check: Check


def left_out(posterior: MixturePosterior, names: Sequence[str], rng: np.random.Generator) -> list[Change]:
    """The change from leaving out each named constraint or member, where the rest still give a finite sd."""
    changes = []
    for name in names:
        with suppress(InputError):
            changes.append(
                Change.of_moments(name, posterior.moments, moments(posterior.mixture.without(name), rng))
            )
    return changes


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


def prior_sensitivity(posterior: MixturePosterior, rng: np.random.Generator) -> MixtureChanges:
    """Update again under neighbouring priors. A prior mean moves by the prior predictive's scale."""
    mixture = posterior.mixture
    changes = [
        Change.of_moments(name, posterior.moments, moments(replace(mixture, prior=prior), rng))
        for name, prior in _other_priors(mixture.prior, mixture.names).items()
    ]
    gains = " and ".join(f"{bits:z.1f} bits on {name}" for name, bits in information_gain(posterior).items())
    sound, worst = _largest(changes, mixture.names)
    message = (
        f"The largest effect comes with the {worst} For the population's mean the constraints bring {gains}."
    )
    if sound:
        return MixtureChanges(
            mixture.names, changes, Check("prior_sensitivity", "pass", f"The prior matters little. {message}")
        )
    remedy = "State the prior with the result and compare variants, or add constraints."
    return MixtureChanges(
        mixture.names,
        changes,
        Check("prior_sensitivity", "warn", f"The prior shapes the result. {message}", remedy),
    )


class ConstraintInfluence(MixtureChanges):
    """The influence of the constraints: one change for each, and for each member of a group."""


def constraint_influence(posterior: MixturePosterior, rng: np.random.Generator) -> ConstraintInfluence:
    """Leave out each constraint, and each member of a group, in turn."""
    mixture = posterior.mixture
    names = [constraint.name for constraint in walk(mixture.constraints)]
    changes = left_out(posterior, names, rng)
    remedy = "Check that constraint's values, and quote the result with and without it."
    if not changes or len(changes) < len(names):
        message = "There are so few constraints that the rest give no finite result without one of them."
        return ConstraintInfluence(
            mixture.names, changes, Check("influence", "warn", message, "Add constraints.")
        )
    sound, worst = _largest(
        [replace(change, label=f"{change.label} left out") for change in changes], mixture.names
    )
    if sound:
        message = f"No single constraint drives the result. The largest effect comes with {worst}"
        return ConstraintInfluence(mixture.names, changes, Check("influence", "pass", message))
    return ConstraintInfluence(
        mixture.names, changes, Check("influence", "warn", f"The result changes with {worst}", remedy)
    )


def _largest(changes: Sequence[Change], names: Sequence[str]) -> tuple[bool, str]:
    """Whether every change is within the limits, and the largest in words."""
    change = max(changes, key=lambda change: change.severity(SMALL_WIDENING).max())
    column = int(np.argmax(change.severity(SMALL_WIDENING)))
    return bool(change.severity(SMALL_WIDENING).max() <= 1), (
        f"{change.label}: {names[column]} moves by {abs(change.shift[column]):.2f} standard deviations and "
        f"becomes {abs(change.widening[column]):.0%} "
        f"{'wider' if change.widening[column] > 0 else 'narrower'}."
    )
