"""The error budget: each term's share of each parameter's variance, and how far each shared error has shifted its data."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Finding
from calib.core.components import Correlation
from calib.fitting.blocks import TermBlock
from calib.fitting.fit import Fit
from calib.fitting.linear import solved
from calib.fitting.response import Response
from calib.inference.likelihoods.gaussian import GaussianLikelihood

EMULATOR, PRIOR = "emulator", "prior"


class Shift(NamedTuple):
    """By how much a shared error has raised its measurements, in units of its declared size."""

    mean: float
    sd: float


@dataclass(frozen=True, eq=False)
class ErrorBudget(Finding):
    shares: Mapping[str, Mapping[str, float]]
    """By parameter, and then by term. They add up to one; `prior` is the rest, with any further likelihood."""
    shifts: Mapping[str, Shift]

    def summary(self) -> dict[str, Any]:
        return {"shifts": {name: shift._asdict() for name, shift in self.shifts.items()}}


def error_budget(fit: Fit) -> ErrorBudget | None:
    """Propagate each term's covariance through the linearised fit."""
    calibration = fit.calibration
    if not calibration.blocks:
        return None
    names, shifts = calibration.parameters.names, dict[str, Shift]()
    parts: dict[str, Array] = defaultdict(lambda: np.zeros(len(names)))
    for block, response in fit.responses.items():
        prefix = block.terms[0].qualified("") if len(block.terms) == 1 else ""
        if (own := block.model_covariance(response.points)) is not None:
            parts[EMULATOR] += response.share_of(own)
        for name, share in _shares(block, response, own):
            # A label of the user's must not be taken for one of the two fixed names.
            parts[prefix + (f"error_{name}" if name in (EMULATOR, PRIOR) else name)] += share
        shifts |= {prefix + name: shift for name, shift in _shifts(block, response)}
    # Sampling noise, or a model that bends, can take the sum beyond one.
    total = np.maximum(np.sum(list(parts.values()), axis=0), 1)
    shares = {name: np.maximum(share, 0) / total for name, share in parts.items()}
    shares[PRIOR] = np.maximum(1 - np.sum(list(shares.values()), axis=0), 0)
    modelled = {name for term in calibration.fitted_terms for name in term.forward.parameters}
    sizes = {name for term in calibration.fitted_terms for name in term.nuisance} - modelled
    by_parameter = {
        name: {term: float(share[column]) for term, share in shares.items()}
        for column, name in enumerate(names)
        if name not in sizes
    }
    return ErrorBudget(by_parameter, shifts)


def _shares(block: TermBlock, response: Response, own: Array | None) -> Iterator[tuple[str, Array]]:
    likelihood, [total] = block.likelihood, response.misfit.covariances
    if not isinstance(likelihood, GaussianLikelihood):
        yield "data", response.share_of(total - (0 if own is None else own))
        return
    errors, sites = likelihood.errors, likelihood.errors.sites
    # A limit that is kept, or an outlier, counts with a larger error than it declares.
    stretch = np.ones(len(errors))
    declared = errors.mean_covariance(response.points).diagonal() + (0 if own is None else own.diagonal())
    stretch[sites.rows] += (total.diagonal() - declared)[sites.rows] / sites.variances
    for term in errors.terms:
        if term.matrix or term.parameters:
            yield term.name, response.share_of(errors.mean_covariance(response.points, [term]))
        else:
            rows = slice(None) if term.rows is None else term.rows
            yield (
                term.name,
                response.slopes[:, rows] ** 2 @ (term.variances * (1 if term.of_model else stretch[rows])),
            )


def _shifts(block: TermBlock, response: Response) -> Iterator[tuple[str, Shift]]:
    """One for each set of points that share a labelled error. Where it varies among them, this is its mean."""
    likelihood, ([residuals], [total]) = block.likelihood, response.misfit
    if not isinstance(likelihood, GaussianLikelihood):
        return
    errors, groups, found = likelihood.errors, np.array(block.data.groups, dtype=object), []
    for term in errors.terms:
        if (
            term.component
            and isinstance(rule := term.component.correlation, Correlation)
            and term.name != "covariance"
        ):
            sizes = np.zeros(len(errors))
            sizes[slice(None) if term.rows is None else term.rows] = term.component.sizes
            shape = errors.mean_covariance(
                response.points, [each for each in errors.terms if each.name == term.name]
            )
            apart = set(groups[sizes != 0]) if rule.within == "group" else set()
            for group in sorted(apart) if len(apart) > 1 else [None]:
                if (along := sizes if group is None else sizes * (groups == group)).any():
                    weights, name = (
                        along / (along @ along),
                        term.name if group is None else f"{term.name} ({group.rpartition(': ')[2]})",
                    )
                    found.append((name, weights, shape @ weights))
    gains = solved(total, np.transpose([cross for _, _, cross in found])).T if found else ()
    for (name, weights, cross), gain in zip(found, gains, strict=True):
        variance = weights @ cross - gain @ cross + np.var(response.predictions @ gain)
        yield name, Shift(float(gain @ residuals), float(np.sqrt(max(variance, 0))))
