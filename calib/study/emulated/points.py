"""Where a round calls a solver: at the posterior, at peaks that the emulator only suspects, and at boundaries.

Points are rows of a fit's free parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from calib.core.arrays import Array, as_matrix
from calib.core.likelihood import DataLikelihood
from calib.core.parameters import Parameters
from calib.emulation.solver.emulator import SolverEmulator
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.fitting.term import Term
from calib.inference.likelihoods.gaussian import with_residuals
from calib.study.emulated.comparison import Rebind
from calib.study.emulated.misses import Corrected

_CANDIDATES = 8
"""The draws from which each call is picked. With more, all calls would lie far out in the tails."""
_STARTS, _STEPS, _DIFFERENCE, _EDGE = 60, 15, 1e-5, 1e-3
_PLAUSIBLE, _CAUTION = 12.0, 3.0
"""A peak is plausible within this chi-squared of the best fit, with so many times the emulator's error."""
_MOST_LEADS = 3
_CLOUD, _SPREAD = 1500, 0.5
SETTLED = 0.12
"""The share of the posterior that may lie between the good runs and the failed ones. At most half is misjudged."""


def first_design(parameters: Parameters, count: int, rng: np.random.Generator) -> Array:
    """A Latin hypercube in the prior's quantiles. Draws take the place of points that it forbids."""
    from scipy.stats import qmc

    unit = qmc.LatinHypercube(len(parameters.names), rng=rng).random(count)
    values = parameters.from_unit(unit)
    values = values[parameters.allowed(values)]
    return np.vstack([values, parameters.draw(count - len(values), rng)])


def own_points(calibration: Calibration, terms: list[Term], values: Array) -> Array:
    """The different points at which these terms call their one solver, for some values of the free parameters."""
    points = calibration.parameters.points(values)
    rows = np.vstack([as_matrix(term.renaming.own_points(points), term.model.parameters) for term in terms])
    rows = rows[np.isfinite(rows).all(axis=1)]
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]


def _log_densities(fit: Fit) -> Array:
    calibration, draws, logs = fit.calibration, fit.draws(), fit.posterior.log_likelihood
    logs = (
        calibration.likelihood.log_likelihood(calibration.parameters.points(draws)) if logs is None else logs
    )
    return logs.ravel() + calibration.parameters.log_density(draws)


def best_draw(fit: Fit) -> Array:
    """The draw of the highest posterior density."""
    return np.asarray(fit.draws()[np.argmax(_log_densities(fit))])


def distinct_draws(fit: Fit, count: int, rng: np.random.Generator) -> Array:
    """Random draws, of which none repeats another or the best fit."""
    draws = np.vstack([best_draw(fit), rng.permutation(fit.draws())[: max(5 * count, 1000)]])
    return draws[np.sort(np.unique(draws, axis=0, return_index=True)[1])][1 : count + 1]


def at_posterior(fit: Fit, terms: Sequence[Term], count: int, rng: np.random.Generator) -> Array:
    """The best fit, and the draws that the emulators know least. These teach the most, and are the hardest test."""
    draws = distinct_draws(fit, _CANDIDATES * count, rng)
    points = fit.calibration.parameters.points(draws)
    ranks = np.column_stack(
        [_emulator(term).least_known(term.renaming.own_points(points), count) for term in terms]
    )
    return np.vstack([best_draw(fit), draws[list(dict.fromkeys(ranks.ravel()))[: count - 1]]])


def leads(fit: Fit, terms: Sequence[Term], rng: np.random.Generator) -> Array:
    """Peaks of the emulators' means that might fit the data, and at which the emulators are too unsure to tell.

    The posterior gives such a place little weight, since a vague prediction seldom hits many data at once.
    """
    calibration, best = fit.calibration, best_draw(fit)
    parameters, fitted = calibration.parameters, [term for term in terms if len(term.data)]
    if not fitted:
        return np.empty((0, len(best)))
    bare = calibration
    for term in fitted:
        bare = bare.with_term(replace(term, model=Corrected(term.model, np.zeros(1), exact=True)))
    # The size of an error would grow to fit anything.
    held = np.isin(parameters.names, [name for term in calibration.terms for name in term.nuisance])

    def values_at(unit: Array) -> Array:
        return np.where(held, best, parameters.from_unit(unit))

    def residuals(unit: Array) -> Array:
        points = parameters.points(values_at(unit))
        with np.errstate(all="ignore"):
            return np.hstack([_whitened(block.likelihood, points) for block in bare.blocks])

    values = values_at(_descended(residuals, rng.random((_STARTS, len(best)))))
    values = np.vstack([best, values[parameters.allowed(values)]])
    points, cautious = parameters.points(values), calibration
    for term in fitted:
        cautious = cautious.with_term(replace(term, model=_emulator(term).less_sure(_CAUTION)))
    with np.errstate(all="ignore"):
        chi2 = sum(np.sum(_whitened(block.likelihood, points) ** 2, axis=1) for block in cautious.blocks)
        unsure = sum(
            np.sum(
                term.likelihood.predict(points).sd ** 2 / term.likelihood.error_covariance(points).diagonal(),
                axis=1,
            )
            for term in fitted
        )
    chi2, unsure = np.asarray(chi2), np.asarray(unsure)
    values = values[(chi2 < chi2[0] + _PLAUSIBLE) & (unsure > np.maximum(1, 4 * unsure[0]))]
    # Many descents end at one peak.
    widths, found = np.array([prior.width for prior in parameters.priors.values()]), list[Array]()
    used = np.isin(parameters.names, [name for term in fitted for name in term.forward.parameters])
    for value in values:
        if all(np.abs((value - other) / widths)[used].max() > 0.3 for other in found):
            found.append(value)
    return np.reshape(found[:_MOST_LEADS], (-1, len(best)))


def _whitened(likelihood: DataLikelihood, points: dict[str, Array]) -> Array:
    logs, residuals = with_residuals(likelihood, points)
    residuals = residuals if residuals.size else likelihood.pulls(points)
    return np.where(np.isfinite(logs)[:, None], np.nan_to_num(residuals).clip(-1e9, 1e9), 1e9)


def _descended(residuals: Callable[[Array], Array], unit: Array) -> Array:
    """Levenberg and Marquardt's method within the unit cube, for all starts at once."""
    count, size = unit.shape
    unit, damping = unit.clip(_EDGE, 1 - _EDGE), np.full(count, 0.01)
    for _ in range(_STEPS):
        stencil = unit[:, None] + _DIFFERENCE * np.eye(size + 1, size, -1)
        found = residuals(stencil.reshape(-1, size)).reshape(count, size + 1, -1)
        slopes = (found[:, 1:] - found[:, :1]) / _DIFFERENCE
        gradient = (slopes @ found[:, 0, :, None])[:, :, 0]
        slopes *= ~((unit <= _EDGE) & (gradient > 0) | (unit >= 1 - _EDGE) & (gradient < 0))[:, :, None]
        curvature = slopes @ slopes.mT
        curvature += np.eye(size) * (damping[:, None, None] * curvature + 1)
        trial = (unit - np.linalg.solve(curvature, slopes @ found[:, 0, :, None])[:, :, 0]).clip(
            _EDGE, 1 - _EDGE
        )
        better = np.sum(residuals(trial) ** 2, axis=1) < np.sum(found[:, 0] ** 2, axis=1)
        unit, damping = (
            np.where(better[:, None], trial, unit),
            np.where(better, damping / 5, 10 * damping + 1e-3),
        )
    return unit


def at_boundaries(
    fit: Fit, terms: Sequence[Term], rebind: Rebind, rng: np.random.Generator
) -> tuple[Array, float]:
    """Points that would tell where outputs cease to have values, and the share of the posterior that depends on it.

    One lies well beyond the boundary, since no draw of the posterior would show that it has been put in the wrong place.
    """
    calibration, draws = fit.calibration, fit.draws()
    parameters, bounded = calibration.parameters, [term for term in terms if _emulator(term).bounded]
    if not bounded:
        return draws[:0], 0.0
    centres, first, second = draws[rng.integers(len(draws), size=(3, _CLOUD))]
    cloud = centres + rng.choice([0.2 * _SPREAD, _SPREAD, 2 * _SPREAD], (_CLOUD, 1)) * (first - second)
    cloud = cloud[np.isfinite(parameters.log_density(cloud))]
    points = parameters.points(cloud)
    sides = np.hstack([_emulator(term).sides(term.renaming.own_points(points)) for term in bounded])
    if (sides > 1).all():
        return draws[:0], 0.0

    def log_density(leaning: float) -> Array:
        models = {term.name: replace(_emulator(term), leaning=leaning) for term in bounded}
        with np.errstate(all="ignore"):
            return rebind(calibration, models).likelihood.log_likelihood(points) + parameters.log_density(
                cloud
            )

    narrow, wide, unbounded = map(log_density, (-0.9, 0.9, 1e300))
    floor = np.quantile(_log_densities(fit), 0.02)
    with np.errstate(invalid="ignore"):
        effects = np.nan_to_num(-np.expm1(-np.abs(wide - narrow))) * (
            inside := np.maximum(narrow, wide) > floor
        )
    doubt, chosen = float(effects.sum() / max(inside.sum(), 1)), list[int]()
    if doubt > SETTLED / 2:
        likely = rng.choice(len(cloud), 12, p=effects / effects.sum())
        nearness = np.abs(sides[likely]).min(axis=1)
        chosen += [int(likely[row]) for row in np.argsort(nearness)[[0, 3, 6]]]
    if (
        beyond := (unbounded > floor) & (unbounded > np.maximum(narrow, wide) + 1)
    ).sum() > 0.01 * inside.sum():
        chosen.append(int(rng.choice(np.flatnonzero(beyond))))
    return cloud[list(dict.fromkeys(chosen))], doubt


def _emulator(term: Term) -> SolverEmulator:
    assert isinstance(term.model, SolverEmulator)
    return term.model
