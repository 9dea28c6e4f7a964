"""Whether the posterior stays where the samples behind a prior or a likelihood are."""

from collections.abc import Iterator

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import listing
from calib.fitting.fit import Fit
from calib.inference.densities.fitted_prior import FittedPrior

WARN_BEYOND, FAIL_BEYOND = 0.05, 0.5
"""Shares of the posterior. The fewest samples that are accepted leave 2% of their own distribution beyond them."""
_MODEL_ERRORS = 2.0
"""A prediction within so many of its own errors still meets the samples."""


def check_source_range(fit: Fit) -> Check | None:
    shares = [
        (
            float(np.mean((values + slack < low) | (values - slack > high))),
            f"{name} ({low:.3g} to {high:.3g})",
        )
        for name, (low, high), values, slack in _fitted_quantities(fit)
    ]
    if not shares:
        return None
    if (worst := max(shares)[0]) <= WARN_BEYOND:
        return Check(
            "source_range", "pass", "The posterior lies within the range of the samples that it builds on."
        )
    beyond = listing(text for share, text in shares if share > WARN_BEYOND)
    return Check(
        "source_range",
        "fail" if worst > FAIL_BEYOND else "warn",
        f"{worst:.0%} of the posterior lies beyond the samples of {beyond}, where their density is only a guess.",
        "The samples conflict with the rest of the study: check their units and definition. If they are right, "
        "give that source as a formula.",
    )


def _fitted_quantities(fit: Fit) -> Iterator[tuple[str, tuple[float, float], Array, Array | float]]:
    """Each one's name, the range of its samples, and its values in the posterior with their slack."""
    points, rng = fit.posterior_points, np.random.default_rng([fit.seed, 7])
    for name, prior in fit.calibration.parameters.priors.items():
        if isinstance(prior, FittedPrior):
            yield name, prior.sampled, np.asarray(points[name]), 0.0
    for each in fit.calibration.outside:
        values, errors = each.places(points, rng)
        for column, name in enumerate(each.density.names):
            low, high = each.theirs.ranges[:, column]
            yield f"{name} in {each.label}", (low, high), values[:, column], _MODEL_ERRORS * errors[:, column]
