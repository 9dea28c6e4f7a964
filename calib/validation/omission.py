"""The posterior without a part of the data, and how well it predicts that part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.core.parallel import Workers
from calib.core.posterior import Posterior
from calib.inference.diagnostics import pareto_smooth, weights_ess
from calib.inference.proposal import resample
from calib.validation.calibration import Calibration, Term
from calib.validation.refits import Change, free_draws, seed_for, short_fit, short_settings, thinned

MOST_REFITS = 24
_FEWEST_EFFECTIVE, _PARETO_LIMIT = 200, 0.5
"""At the usual limit of 0.7, smoothed weights can miss a quarter of a shift, and a refit is cheap."""
_MOST_ENTRIES, _MOST_WORK = 10_000_000, 2e10
_REPLICATES = 40_000


@dataclass(frozen=True, eq=False)
class Part:
    label: str
    term: Term | None
    """None for the user's log-likelihood."""
    rows: Indices


@dataclass(frozen=True, eq=False)
class Omission:
    change: Change
    points: int
    refitted: bool
    """Or else reweighted."""
    p_value: float
    """The chance of data this far from what the rest predict, along the directions that parameters can move."""

    @property
    def sigmas(self) -> float:
        return float(abs(special.ndtri(max(self.p_value, 1e-300) / 2)))


@dataclass(frozen=True, eq=False)
class _Conditional:
    """Some data given the term's other data, at each of many points, in units of their errors."""

    residuals: Array
    covariances: Array

    @property
    def log_density(self) -> Array:
        weighted = np.linalg.solve(self.covariances, self.residuals[..., None])[..., 0]
        return np.asarray(
            -0.5 * (np.sum(self.residuals * weighted, axis=1) + np.linalg.slogdet(self.covariances)[1])
        )

    def take(self, rows: Indices) -> "_Conditional":
        return _Conditional(self.residuals[rows], self.covariances[rows])

    def p_value(self, dimensions: int, rng: np.random.Generator) -> float:
        """Misfit that no parameter could mend is left to the goodness of fit."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.covariances.mean(axis=0)))
        white = self.residuals @ whiten.T
        directions = np.linalg.svd(white - white.mean(axis=0), full_matrices=False)[2][:dimensions]
        along, projection = white @ directions.T, directions @ whiten
        noise = np.sum(projection @ self.covariances * projection, axis=2)
        mean, variance = along.mean(axis=0), 1 + along.var(axis=0)
        chi2 = np.sum(mean**2 / variance)
        # The prediction may have heavier tails than a normal distribution, which replicates of it show.
        rows = rng.integers(len(along), size=_REPLICATES)
        replicates = along[rows] - mean + np.sqrt(noise[rows]) * rng.standard_normal((len(rows), len(mean)))
        beyond = np.sum(np.sum(replicates**2 / variance, axis=1) >= chi2)
        return float(max(special.chdtrc(len(mean), chi2), beyond / _REPLICATES if beyond > 2 else 0))


def leave_out(
    calibration: Calibration,
    posterior: Posterior,
    parts: Sequence[Part],
    *,
    refit: bool,
    seed: int,
    workers: Workers,
) -> tuple[Omission, ...]:
    """Reweight, and fit again where that is unreliable, or everywhere if `refit`; the least even weights go first."""
    found: dict[Part, tuple[float, Omission]] = {}
    for term in calibration.terms:
        if own := [part for part in parts if part.term is term]:
            draws = free_draws(calibration, posterior, _affordable(term, own))
            for part, given in zip(own, _conditionals(calibration, term, draws, own), strict=True):
                found[part] = _reweighted(
                    part, draws, given, np.random.default_rng(seed_for(seed, part.label))
                )
    doubtful = [part for part in parts if refit or part not in found or not found[part][1].change.reliable]
    doubtful = sorted(doubtful, key=lambda part: found[part][0] if part in found else 0)[:MOST_REFITS]
    refits = workers.map(partial(_refitted, calibration, posterior, seed), doubtful, "Leaving out data")
    omissions = {part: each for part, (_, each) in found.items()} | dict(zip(doubtful, refits, strict=True))
    return tuple(omissions[part] for part in parts)


def _affordable(term: Term, parts: Sequence[Part]) -> int:
    entries = sum(len(part.rows) ** 2 for part in parts)
    return int(np.clip(min(_MOST_ENTRIES / entries, _MOST_WORK / len(term.data) ** 3), 50, 4000))


def _conditionals(
    calibration: Calibration, term: Term, draws: Array, parts: Sequence[Part]
) -> list[_Conditional]:
    """One inverse at each point serves every part. Points where the model is infinite are dropped."""
    likelihood, errors = term.likelihood_of(term.data), term.data.errors
    pieces: list[list[tuple[Array, Array]]] = [[] for _ in parts]
    step = max(1, _MOST_ENTRIES // 4 // len(errors) ** 2)
    for start in range(0, len(draws), step):
        points = calibration.parameters.points(draws[start : start + step])
        residuals = (term.data.values - likelihood.predict(points).mean) / errors
        finite = (np.abs(residuals) < 1e120).all(axis=1)
        precision = np.linalg.inv(likelihood.covariance(points)[finite] / np.outer(errors, errors))
        scores = precision @ residuals[finite, :, None]
        for part, piece in zip(parts, pieces, strict=True):
            covariances = np.linalg.inv(precision[:, part.rows[:, None], part.rows])
            piece.append(((covariances @ scores[:, part.rows])[..., 0], covariances))
    return [_Conditional(*(np.concatenate(each) for each in zip(*piece, strict=True))) for piece in pieces]


def _reweighted(
    part: Part, draws: Array, given: _Conditional, rng: np.random.Generator
) -> tuple[float, Omission]:
    logs, shape = pareto_smooth(-given.log_density)
    worth, weights = weights_ess(logs), np.exp(logs)
    change = Change.between(
        part.label, draws, draws, weights, shape <= _PARETO_LIMIT and worth >= _FEWEST_EFFECTIVE
    )
    p_value = given.take(resample(weights, len(draws), rng)).p_value(draws.shape[1], rng)
    return worth, Omission(change, len(part.rows), False, p_value)


def _refitted(calibration: Calibration, posterior: Posterior, seed: int, part: Part) -> Omission:
    term, seed = part.term, seed_for(seed, part.label)
    if term is None:
        rest = replace(calibration, log_likelihood=None)
    else:
        others = np.delete(np.array(term.data.observables, dtype=object), part.rows)
        rest = calibration.with_term(replace(term, data=term.data.select(list(others))))
    fit = short_fit(rest, short_settings(calibration, posterior), seed)
    change = Change.between(
        part.label, free_draws(calibration, posterior), fit.draws, None, fit.diagnostics.converged
    )
    p_value = np.nan
    if term is not None:
        (given,) = _conditionals(
            calibration, term, thinned(fit.draws, min(_affordable(term, [part]), 1000)), [part]
        )
        p_value = given.p_value(len(fit.names), np.random.default_rng(seed)) if len(given.residuals) else 0.0
    return Omission(change, len(part.rows), True, p_value)


def largest_shift(names: Sequence[str], omission: Omission) -> str:
    column = int(np.abs(omission.change.shift).argmax())
    return f"{names[column]} moves by {abs(omission.change.shift[column]):.1f} standard deviations"


def unjudged(omissions: Sequence[Omission]) -> str:
    lost = sum(not each.change.reliable for each in omissions)
    return f" {lost} of {len(omissions)} estimates are unreliable and are not judged." if lost else ""
