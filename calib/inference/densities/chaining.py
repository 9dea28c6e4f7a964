"""Draws as a density: a smooth prior for each quantity, a dependence to tie them, and their hard edges."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask
from calib.core.checks import Check
from calib.core.errors import InputError, listing
from calib.core.parameters import Parameters
from calib.core.posterior import Diagnostics, Posterior, Quantity
from calib.formats.samples.reader import WeightedRows
from calib.inference.densities.dependence import MixtureDependence
from calib.inference.densities.fitted_prior import FittedPrior
from calib.inference.densities.independence import fit_ties
from calib.inference.densities.support import Support, stray_share
from calib.inference.densities.ties import normal_scores
from calib.inference.diagnostics import ess_and_r_hat

_FEWEST_DRAWS = 100
_MOST_FITTED, _MOST_RESAMPLED, _TRIAL_DRAWS = 8000, 100_000, 2**13
_SORTED = 20
"""The effective draws below which a table's order shows that it was sorted, and is no Markov chain."""
_FEWEST_STEPS = 20
"""The fewest different values of a rounded column. A column with fewer is discrete."""
_REFITS = 3
_REAL_SHARE = 0.005
"""The `stray_share` from which a fit gets a warning. That is a lower limit: the truth is twice as much or more."""


def chain(
    posterior: Posterior, names: Mapping[str, str], cuts: Mapping[str, tuple[float, float]] | None = None
) -> Parameters:
    """Fit a joint prior to a posterior's draws.

    Args:
        posterior: The source. It must have converged, and failed no check.
        names: For each new parameter, the name of its quantity in the source.
        cuts: A low and a high end for any new parameter. They truncate the joint distribution.

    Returns:
        The joint prior of the keys of `names`.
    """
    if not posterior.diagnostics.converged:
        raise InputError(
            "this posterior did not converge, so it cannot serve as a prior",
            remedy="Run its study again until the convergence check passes.",
        )
    if failed := posterior.diagnostics.failed_checks:
        raise InputError(
            f"this posterior's study fails the check {listing(failed)}, so it cannot serve as a prior",
            remedy="Read its report, mend its study and run it again.",
        )
    if len(set(names.values())) < len(names):
        raise InputError("two parameters take the same quantity of their source", remedy="Keep one of them.")
    columns = {new: posterior[old] for new, old in names.items()}
    ess = min(len(posterior.draws), *(posterior.diagnostics.ess.get(old, np.inf) for old in names.values()))
    for new, draws in columns.items():
        if not np.isfinite(draws).all() or len(np.unique(draws)) < _FEWEST_DRAWS:
            raise InputError(
                f"{names[new]!r} needs at least {_FEWEST_DRAWS} different draws, all finite, to become a "
                "prior",
                remedy="Give a constant as a fixed value.",
            )
    quantities = tuple((new, posterior.quantity(old)) for new, old in names.items())
    priors, fitted = _fitted(quantities, np.array(list(columns.values()), dtype=float).tobytes(), ess)
    cut = {
        name: replace(priors[name], low=max(low, priors[name].low), high=min(high, priors[name].high))
        for name, (low, high) in (cuts or {}).items()
        if low > priors[name].bounds[0] or high < priors[name].bounds[1]
    }
    if not cut:
        return fitted
    ends = {name: priors[name].to_unit(np.array(prior.bounds)) for name, prior in cut.items()}
    dependences = tuple(tie.cut(ends) for tie in fitted.dependences if isinstance(tie, MixtureDependence))
    return replace(fitted, entries=priors | cut, dependences=dependences)


@lru_cache(maxsize=8)
def _fitted(
    quantities: tuple[tuple[str, Quantity], ...], content: bytes, ess: float
) -> tuple[dict[str, FittedPrior], Parameters]:
    """Each quantity's prior, and the joint prior. Cached by content, since a study may ask for them more than once."""
    columns = dict(zip(dict(quantities), np.frombuffer(content).reshape(len(quantities), -1), strict=True))
    priors = {name: FittedPrior.fit(columns[name], ess, quantity) for name, quantity in quantities}
    return priors, _joint(columns, priors, ess)


def _joint(columns: Mapping[str, Array], priors: Mapping[str, FittedPrior], ess: float) -> Parameters:
    """The joint prior: the smooth fit or, where that spills over an edge, one fitted again within the edges."""
    from scipy.stats import qmc

    names, source = tuple(columns), np.column_stack(list(columns.values()))
    rows = np.linspace(0, len(source) - 1, min(len(source), _MOST_FITTED)).astype(int)
    unit = np.column_stack([priors[name].to_unit(columns[name][rows]) for name in names])
    plain = np.column_stack([priors[name].on_axis(columns[name][rows]) for name in names])
    smooth, ties = fit_ties(names, unit, plain, worth := min(ess, len(rows)))
    fitted = Parameters(priors, ties)
    low, high = np.transpose([prior.seen for prior in priors.values()])
    # A fixed stream, since the same draws must always give the same prior.
    rng = np.random.default_rng(0)
    support, cube = Support.around(names, source), qmc.Sobol(len(names), rng=rng).random(_TRIAL_DRAWS)

    scores = np.linspace(-6, 6, 601)
    quantiles = {name: prior.from_unit(special.ndtr(scores)) for name, prior in priors.items()}

    def trial_draws() -> Array:
        values = fitted.from_unit(cube)
        kept = values[fitted.allowed(values)]
        values = np.vstack([kept, fitted.draw(len(cube) - len(kept), rng)])
        return np.asarray(values[((values >= low) & (values <= high)).all(axis=1)])

    def inside(unit: Array) -> Mask:
        pairs = zip(names, normal_scores(unit).T, strict=True)
        return support.allowed({name: np.interp(own, scores, quantiles[name]) for name, own in pairs})

    trial = trial_draws()
    for _ in range(_REFITS):
        if (narrower := support.narrowed(source, trial, ess, rng)) is support:
            break
        support = narrower
        again = Parameters(priors, (smooth.within(inside, unit, worth, rng),), (support,))
        # If the edges only trim a smooth shape, the first fit is the better one.
        options = again, replace(fitted, constraints=(support,))
        # Against independent groups, a joint fit must pay for its further terms.
        price = math.log(worth) / worth / 2 * (len(ties) != 1 or ties[0] is not smooth) * (len(names) > 1)
        fitted = max(
            options, key=lambda option: option.log_density(source[rows]).mean() - price * _free(option)
        )
        trial = trial_draws()
    if (share := stray_share(source, trial, ess)) < _REAL_SHARE:
        return fitted
    message = f"At least {share:.1%} of the density fitted to the draws of {listing(names)} lies where they have none."
    remedy = "Give more draws, or state the edge as the constraint of [prior]."
    return replace(fitted, notices=(Check("fitted_density", "warn", message, remedy),))


def _free(prior: Parameters) -> float:
    return sum(tie.mixture.free for tie in prior.dependences if isinstance(tie, MixtureDependence))


def tabulated(table: WeightedRows) -> Posterior:
    """Weighted rows as equally weighted draws, under the table's names."""
    names, draws, shares = table.names, table.draws, table.shares
    # Repeated rows, as a Metropolis chain or resampling leaves them, count as one heavier row.
    rows = np.unique(draws, axis=0, return_inverse=True)[1].ravel()
    # In one rounded column, though, equal values are no sign of a repeated draw.
    rows = rows if len(names) > 1 else np.arange(len(draws))
    ess = 1 / float((np.bincount(rows, shares) ** 2).sum())
    if ess < _FEWEST_DRAWS - 0.5:
        raise InputError(
            f"its rows are worth {ess:.0f} independent samples, and {_FEWEST_DRAWS} are needed",
            file=table.source,
            remedy="Give more samples, or their mean and sd as a normal distribution.",
        )
    offsets = np.random.default_rng(0).uniform(-0.5, 0.5, draws.shape)[rows]
    draws = np.column_stack([_unrounded(*pair) for pair in zip(draws.T, offsets.T, strict=True)])
    if np.ptp(shares):
        count = min(4 * len(draws), _MOST_RESAMPLED)
        draws = draws[np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)]
    with np.errstate(all="ignore"):
        in_order = [ess_and_r_hat(column[None])[0] for column in draws.T]
    if min(in_order) > _SORTED:
        ess = min(ess, max(min(in_order), _FEWEST_DRAWS))
    return Posterior(names, draws[None], Diagnostics("table", True, "", dict.fromkeys(names, ess), {}))


def _unrounded(values: Array, offsets: Array) -> Array:
    """Rounded values, spread over their last digit, so that the gaps between them are not taken for edges."""
    gaps = np.diff(np.unique(values))
    if len(gaps) < _FEWEST_STEPS or np.isclose(gaps / (step := np.median(gaps)), 1, rtol=1e-4).mean() < 0.25:
        return values
    spread = values + step * offsets
    return np.where((spread < values.min()) | (spread > values.max()), values - step * offsets, spread)
