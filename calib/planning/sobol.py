"""Which parameters move which observables, across the prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from calib.core.arrays import Array, Mask
from calib.core.checks import Finding, Skipped
from calib.core.parameters import Parameters
from calib.core.priors import Fixed
from calib.fitting.calibration import Calibration
from calib.fitting.changes import named
from calib.fitting.refits import seed_for
from calib.fitting.term import Term

_BATCH = 2048
_CANDIDATES = 48
"""The number of values of one parameter among which it is drawn, given the others."""


@dataclass(frozen=True, eq=False)
class Sobol(Finding):
    """Shares of each observable's variance, (observables, parameters); NaN if it is constant or not finite."""

    parameters: tuple[str, ...]
    observables: tuple[str, ...]
    first_order: Array
    total: Array
    """The total indices, with the parameter's interactions."""
    statement: str

    def summary(self) -> dict[str, Any]:
        return {
            order: {
                name: named(self.parameters, row) for name, row in zip(self.observables, rows, strict=True)
            }
            for order, rows in (("first_order", self.first_order), ("total", self.total))
        }


def sobol_indices(calibration: Calibration, *, seed: int = 0, points: int = 2048) -> Sobol | Skipped:
    """The shares of the variance of the models' means that each parameter explains, across the prior.

    Where the prior ties parameters, the first order is what knowing one of them explains, through the others
    too, and the total is what is left when all the others are known. The first may then be the larger.

    Args:
        calibration: The problem, from `Study.calibration`.
        seed: Fixes the points.
        points: How many in each set; a power of two.

    Returns:
        The first-order and total indices, or `Skipped` if no model depends on a free parameter.
    """
    terms, joint = [term for term in calibration.terms if term.observables], calibration.parameters
    used = {name for term in terms for name in term.forward.parameters}
    if not used & set(joint.names):
        return Skipped("No model predicts an observable from the free parameters.")
    rng = np.random.default_rng(seed_for(seed, "sobol"))
    if used & set(joint.tied):
        names = tuple(name for name in joint.names if name in used or name in joint.tied)
        indices = _dependent(partial(_means, joint, terms), joint, names, points, rng)
    else:
        own = Parameters(
            {name: entry for name, entry in joint.entries.items() if name in used or isinstance(entry, Fixed)}
        )
        names, indices = own.names, _independent(partial(_means, own, terms), own, points, rng)
    observables = tuple(term.qualified(name) for term in terms for name in term.observables)
    shares = indices.max(axis=0) if used & set(joint.tied) else indices[1]
    return Sobol(names, observables, indices[0], indices[1], _statement(names, observables, shares))


def _independent(
    predict: Callable[[Array], Array], parameters: Parameters, points: int, rng: np.random.Generator
) -> Array:
    """The indices under independent priors, (first order and total, observables, parameters)."""
    from scipy import stats

    size = len(parameters.names)
    first, second = np.split(stats.qmc.Sobol(2 * size, rng=rng).random(points), 2, axis=1)
    crossed = [np.where(np.arange(size) == column, second, first) for column in range(size)]
    values = np.array([predict(parameters.from_unit(unit)) for unit in (first, second, *crossed)])
    varied = _varied(values)
    indices = np.full((2, len(varied), size), np.nan)
    if varied.any():
        # SciPy squeezes out an axis of length one and then fails, so each is doubled.
        doubled = np.tile(values[:, varied], (1, 2, 1))
        result = stats.sobol_indices(
            func={"f_A": doubled[0], "f_B": doubled[1], "f_AB": np.tile(doubled[2:], (2, 1, 1))}, n=points
        )
        indices[:, varied] = np.clip([result.first_order, result.total_order], 0, 1)[:, : varied.sum(), :size]
    return indices


def _dependent(
    predict: Callable[[Array], Array],
    parameters: Parameters,
    names: tuple[str, ...],
    points: int,
    rng: np.random.Generator,
) -> Array:
    """The indices under tied priors, from the definitions, with the model called only at draws from the joint prior."""
    draws = parameters.draw(4 * points, rng)
    base, bins, first, total = predict(draws), 2 ** int(np.log2(points) // 2), [], []
    moved = [predict(_redrawn(parameters, draws[:points], name, rng)) for name in names]
    with np.errstate(all="ignore"):
        variance = base.var(axis=1)
        for name, other in zip(names, moved, strict=True):
            binned = base[:, np.argsort(draws[:, parameters.names.index(name)])].reshape(len(base), bins, -1)
            first.append(1 - binned.var(axis=2, ddof=1).mean(axis=1) / variance)
            total.append(((base[:, :points] - other) ** 2).mean(axis=1) / (2 * variance))
    varied = _varied(np.array([*np.split(base, 4, axis=1), *moved]))
    return np.where(varied[:, None], np.clip([first, total], 0, 1).transpose(0, 2, 1), np.nan)


def _redrawn(parameters: Parameters, draws: Array, name: str, rng: np.random.Generator) -> Array:
    """The draws with one parameter drawn afresh, given the others. It stays if no candidate is allowed."""
    column, prior, count = parameters.names.index(name), parameters.priors[name], _CANDIDATES
    if name not in parameters.tied:
        return np.where(np.arange(draws.shape[1]) == column, rng.permutation(draws), draws)
    tried = np.repeat(draws, count, axis=0)
    strata = np.sort(prior.from_unit((np.arange(32 * count) + 0.5) / (32 * count))).reshape(count, 32)
    tried[:, column] = strata[:, rng.integers(32, size=len(draws))].T.ravel()
    logs = (parameters.log_density(tried) - prior.log_density(tried[:, column])).reshape(-1, count)
    chosen = tried[count * np.arange(len(draws)) + (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)]
    return np.where(np.isfinite(logs.max(axis=1, keepdims=True)), chosen, draws)


def _varied(values: Array) -> Mask:
    """The observables that are finite and not constant, from (sets, observables, points)."""
    with np.errstate(all="ignore"):
        moves = values[0].std(axis=1) > 1e-12 * np.abs(values[0]).max(axis=1)
    return np.asarray(np.isfinite(values).all(axis=(0, 2)) & moves)


def _means(parameters: Parameters, terms: list[Term], values: Array) -> Array:
    """The models' means, (observables, points)."""
    batches = [parameters.points(batch) for batch in np.split(values, range(_BATCH, len(values), _BATCH))]
    return np.vstack(
        [
            np.vstack([term.forward.predict(batch).select(term.observables).mean for batch in batches]).T
            for term in terms
        ]
    )


def _statement(names: tuple[str, ...], observables: tuple[str, ...], total: Array) -> str:
    if np.isnan(total).all():
        return "No observable has a finite variance across the prior."
    best = [
        f"{name} shows most in {observables[row]} ({total[row, column]:.0%} of its variance)"
        for column, (name, row) in enumerate(zip(names, np.nanargmax(total, axis=0), strict=True))
    ]
    return f"{'; '.join(best)}."
