"""Whether the posterior stays where the samples behind a prior or a likelihood are."""

from collections.abc import Iterator

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import listing
from calib.fitting.fit import Fit
from calib.inference.densities.external import ExternalLikelihood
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
    points, own = fit.posterior_points, fit.calibration.log_likelihood
    external = [term for term in (own.terms if own else ()) if isinstance(term, ExternalLikelihood)]
    sources = [(fit.calibration.parameters, None), *((term.density, term.derived) for term in external)]
    for density, model in sources:
        prediction = model.predict(points) if model else None
        for name, prior in density.priors.items():
            if not isinstance(prior, FittedPrior):
                continue
            if prediction and name in prediction.observables:
                slack = _MODEL_ERRORS * prediction.select([name]).sd[:, 0]
                yield name, prior.sampled, prediction[name], slack
            else:
                yield name, prior.sampled, np.asarray(points[name]), 0.0
