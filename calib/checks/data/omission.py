"""The posterior without a part of the data, and how well it predicts that part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.core.checks import Check, Finding
from calib.core.likelihood import Misfit
from calib.fitting.blocks import TermBlock
from calib.fitting.calibration import Calibration
from calib.fitting.changes import Change
from calib.fitting.fit import Fit
from calib.fitting.linear import leading_directions
from calib.fitting.refits import fit_workers, seed_for
from calib.fitting.term import Term
from calib.inference.sampling.proposals.mixtures import resample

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


def leave_out(fit: Fit, parts: Sequence[Part], *, refit: bool) -> tuple[Omission, ...]:
    """Reweight, and fit again where that is unreliable, or everywhere if `refit`; the least even weights go first."""
    calibration = fit.calibration
    found: dict[Part, tuple[float, Omission]] = {}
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
    doubtful = sorted(doubtful, key=lambda part: found[part][0] if part in found else 0)[:MOST_REFITS]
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


def _refitted(fit: Fit, part: Part) -> Omission:
    calibration = fit.calibration
    term = part.term
    if term is None:
        rest = replace(calibration, log_likelihood=None)
    else:
        others = np.delete(np.array(term.data.observables, dtype=object), part.rows)
        rest = calibration.with_term(replace(term, data=term.data.select(list(others))))
    without = fit.refit(rest, part.label)
    change = fit.change_to(without, part.label)
    p_value = np.nan
    if term is not None:
        (given,) = _given_the_rest(
            calibration,
            term,
            without.draws(min(_affordable(calibration.block_of(term), [part]), 1000)),
            [part],
        )
        rng = np.random.default_rng(seed_for(fit.seed, part.label))
        p_value = _p_value(given, len(change.shift), rng) if len(given.residuals) else 0.0
    return Omission(change, len(part.rows), True, p_value)


def largest_shift(names: Sequence[str], omission: Omission) -> str:
    column = int(np.abs(omission.change.shift).argmax())
    return f"{names[column]} moves by {abs(omission.change.shift[column]):.1f} standard deviations"


def unjudged(omissions: Sequence[Omission]) -> str:
    lost = sum(not omission.change.reliable for omission in omissions)
    return f" {lost} of {len(omissions)} estimates are unreliable and are not judged." if lost else ""
