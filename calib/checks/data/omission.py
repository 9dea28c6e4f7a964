"""The posterior without a part of the data, and how well it predicts that part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.core.checks import Check, Finding
from calib.core.likelihood import LikelihoodSum, Misfit
from calib.fitting.blocks import TermBlock
from calib.fitting.calibration import Calibration
from calib.fitting.changes import Change
from calib.fitting.fit import Fit
from calib.fitting.linear import leading_directions
from calib.fitting.refits import fit_workers, seed_for
from calib.fitting.term import Term
from calib.inference.densities.difference import chance_of_no_difference
from calib.inference.densities.external import ExternalLikelihood
from calib.inference.sampling.proposals.mixtures import resample

MOST_REFITS = 24
_FEWEST_EFFECTIVE, _PARETO_LIMIT = 200, 0.5
"""At the usual limit of 0.7, smoothed weights can miss a quarter of a shift, and a refit is cheap."""
_MOST_ENTRIES, _MOST_WORK = 10_000_000, 2e10
_REPLICATES, _OUTSIDE_DRAWS = 40_000, 2000


@dataclass(frozen=True, eq=False)
class Part:
    label: str
    term: Term | None
    """None for an outside result, and for the user's log-likelihood."""
    rows: Indices
    outside: ExternalLikelihood | None = None


def outside_parts(calibration: Calibration) -> list[Part]:
    return [Part(each.label, None, np.arange(len(each.compared)), each) for each in calibration.outside]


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
class Omissions(Finding):
    parameters: tuple[str, ...]
    omissions: tuple[Omission, ...]
    check: Check

    def summary(self) -> dict[str, Any]:
        entries = [
            omission.change.summary(self.parameters)
            | {"p_value": omission.p_value, "refitted": omission.refitted}
            for omission in self.omissions
        ]
        return {"left_out": entries}


def _p_value(given: Misfit, dimensions: int, rng: np.random.Generator) -> float:
    """Of some data given the rest. Misfit that no parameter could mend is left to the goodness of fit."""
    whiten = np.linalg.inv(np.linalg.cholesky(given.covariances.mean(axis=0)))
    white = given.residuals @ whiten.T
    directions = leading_directions(white, dimensions)
    along, projection = white @ directions.T, directions @ whiten
    noise = np.sum(projection @ given.covariances * projection, axis=2)
    mean, variance = along.mean(axis=0), 1 + along.var(axis=0)
    chi2 = np.sum(mean**2 / variance)
    # The prediction may have heavier tails than a normal distribution, which replicates of it show.
    rows = rng.integers(len(along), size=_REPLICATES)
    replicates = along[rows] - mean + np.sqrt(noise[rows]) * rng.standard_normal((len(rows), len(mean)))
    beyond = np.sum(np.sum(replicates**2 / variance, axis=1) >= chi2)
    return float(max(special.chdtrc(len(mean), chi2), beyond / _REPLICATES if beyond > 2 else 0))


def leave_out(
    fit: Fit, parts: Sequence[Part], *, refit: bool, most: int = MOST_REFITS
) -> tuple[Omission, ...]:
    """Reweight, and fit again where that is unreliable, or everywhere if `refit`; the least even weights go first."""
    calibration = fit.calibration
    found = {part: _reweighted_outside(fit, part, part.outside) for part in parts if part.outside}
    for term in calibration.terms:
        if own := [part for part in parts if part.term is term]:
            block = calibration.block_of(term)
            draws = fit.draws(_affordable(block, own))
            points = calibration.parameters.points(draws)
            for part, given in zip(own, _given_the_rest(calibration, term, draws, own), strict=True):
                found[part] = _reweighted(
                    fit,
                    part,
                    given,
                    block.likelihood.log_conditional(points, block.rows(term)[part.rows], given),
                )
    doubtful = [part for part in parts if refit or part not in found or not found[part][1].change.reliable]
    doubtful = sorted(doubtful, key=lambda part: found[part][0] if part in found else 0)[:most]
    refits = fit_workers(calibration, fit.workers).map(partial(_refitted, fit), doubtful, "Leaving out data")
    omissions = {part: omission for part, (_, omission) in found.items()} | dict(
        zip(doubtful, refits, strict=True)
    )
    return tuple(omissions[part] for part in parts)


def _affordable(block: TermBlock, parts: Sequence[Part]) -> int:
    entries = sum(len(part.rows) ** 2 for part in parts)
    return int(np.clip(min(_MOST_ENTRIES / entries, _MOST_WORK / len(block.data) ** 3), 50, 4000))


def _given_the_rest(
    calibration: Calibration, term: Term, draws: Array, parts: Sequence[Part]
) -> list[Misfit]:
    """In batches that fit in memory. Points where the model is infinite are dropped."""
    block = calibration.block_of(term)
    step, batches = max(1, _MOST_ENTRIES // 4 // len(block.data) ** 2), []
    for batch in np.split(draws, range(step, len(draws), step)):
        misfit = block.likelihood.misfit(calibration.parameters.points(batch))
        finite = np.asarray((np.abs(misfit.residuals / block.data.errors) < 1e120).all(axis=1))
        batches.append(misfit.take(finite).given_the_rest([block.rows(term)[part.rows] for part in parts]))
    return [Misfit(*map(np.concatenate, zip(*pieces, strict=True))) for pieces in zip(*batches, strict=True)]


def _reweighted(fit: Fit, part: Part, given: Misfit, log_densities: Array) -> tuple[float, Omission]:
    change, weights = fit.reweight(part.label, -log_densities, _PARETO_LIMIT, _FEWEST_EFFECTIVE)
    rng = np.random.default_rng(seed_for(fit.seed, part.label))
    p_value = _p_value(given.take(resample(weights.values, len(log_densities), rng)), len(change.shift), rng)
    return weights.ess, Omission(change, len(part.rows), False, p_value)


def _without(calibration: Calibration, outside: ExternalLikelihood | None) -> Calibration:
    """Without one outside result, or else without the user's own log-likelihood."""
    others = tuple(each for each in calibration.quantities.further if each is not outside)
    kept = others if outside else tuple(calibration.outside)
    return replace(calibration, log_likelihood=LikelihoodSum(kept) if kept else None)


def _reweighted_outside(fit: Fit, part: Part, outside: ExternalLikelihood) -> tuple[float, Omission]:
    calibration, rng = fit.calibration, np.random.default_rng(seed_for(fit.seed, part.label))
    draws = fit.draws(_OUTSIDE_DRAWS)
    points = calibration.parameters.points(draws)
    # The whole likelihood, since other outside results may be conditioned on this one.
    before, after = (
        each.likelihood.log_likelihood(points) for each in (calibration, _without(calibration, outside))
    )
    with np.errstate(invalid="ignore"):
        ratios = np.where(np.isfinite(before), after - before, -np.inf)
    # Weights cannot bring back what a hard edge of the samples has ruled out.
    cuts = np.isinf(outside.log_likelihood(fit.prior_points)).any()
    change, weights = fit.reweight(part.label, ratios, _PARETO_LIMIT, np.inf if cuts else _FEWEST_EFFECTIVE)
    rest = calibration.parameters.points(draws[resample(weights.values, len(draws), rng)])
    return weights.ess, Omission(change, len(part.rows), False, chance_of_no_difference(outside, rest, rng))


def _refitted(fit: Fit, part: Part) -> Omission:
    calibration = fit.calibration
    term = part.term
    if term is None:
        rest = _without(calibration, part.outside)
    else:
        others = np.delete(np.array(term.data.observables, dtype=object), part.rows)
        rest = calibration.with_term(replace(term, data=term.data.select(list(others))))
    without = fit.refit(rest, part.label)
    change = fit.change_to(without, part.label)
    p_value, rng = np.nan, np.random.default_rng(seed_for(fit.seed, part.label))
    if part.outside:
        points = calibration.parameters.points(without.draws(_OUTSIDE_DRAWS))
        p_value = chance_of_no_difference(part.outside, points, rng)
    if term is not None:
        (given,) = _given_the_rest(
            calibration,
            term,
            without.draws(min(_affordable(calibration.block_of(term), [part]), 1000)),
            [part],
        )
        p_value = _p_value(given, len(change.shift), rng) if len(given.residuals) else 0.0
    return Omission(change, len(part.rows), True, p_value)


def largest_shift(names: Sequence[str], omission: Omission) -> str:
    column = int(np.abs(omission.change.shift).argmax())
    return f"{names[column]} moves by {abs(omission.change.shift[column]):.1f} standard deviations"


def unjudged(omissions: Sequence[Omission]) -> str:
    lost = sum(not omission.change.reliable for omission in omissions)
    return f" {lost} of {len(omissions)} estimates are unreliable and are not judged." if lost else ""
