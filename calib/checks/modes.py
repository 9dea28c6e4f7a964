"""Whether the posterior falls into separate modes, and their weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calib.core.arrays import Array, Indices
from calib.core.checks import Check, Finding
from calib.core.marginals import Marginal, summarise_mode, valleys
from calib.core.posterior import Posterior
from calib.fitting.fit import Fit
from calib.formats.numbers import percentage, quoted

_MOST_NAMED = 4
"""The most modes that the verdict names. The report and summary.json have them all."""


class Mode(NamedTuple):
    weight: float
    marginals: Mapping[str, Marginal]
    """The marginal of each parameter and derived quantity, within the mode."""


@dataclass(frozen=True)
class Modes(Finding):
    check: Check
    modes: tuple[Mode, ...] = ()
    """The modes, the heaviest first; none if there is only one."""

    def headline(self) -> str:
        if not self.modes:
            return ""
        return f"The posterior has {len(self.modes)} separate modes, which no single interval describes."

    def summary(self) -> list[dict[str, Any]] | None:
        return [
            {
                "weight": weight,
                "parameters": {name: marginal.summary() for name, marginal in marginals.items()},
            }
            for weight, marginals in self.modes
        ] or None


def check_modes(fit: Fit) -> Finding:
    posterior, names = fit.posterior, fit.calibration.parameters.names
    draws = fit.calibration.free_draws(posterior)
    ess = min(posterior.diagnostics.ess.get(name, len(draws)) for name in names)
    groups = sorted(_groups(draws, np.arange(len(draws)), ess / len(draws)), key=len, reverse=True)
    if len(groups) == 1:
        return Modes(Check("modes", "pass", "The draws form one mode."))

    modes = tuple(_mode(posterior, rows, ess) for rows in groups)
    apart = [name for name in names if _differs([mode.marginals[name] for mode in modes])] or names
    places = [
        f"{percentage(weight)} at " + ", ".join(f"{name} = {quoted(marginals[name])}" for name in apart)
        for weight, marginals in modes[:_MOST_NAMED]
    ]
    if rest := modes[_MOST_NAMED:]:
        places.append(f"{percentage(sum(mode.weight for mode in rest))} in {len(rest)} more")
    message = f"There are {len(modes)} separate modes: {'; '.join(places)}."
    remedy = "Quote each mode with its weight. If physics rules one out, say so in the prior."
    return Modes(Check("modes", "warn", message, remedy), modes)


def _groups(draws: Array, rows: Indices, worth: float) -> Iterator[Indices]:
    """Part the rows at the valleys of any projection, and each part again. One draw is `worth` so many independent."""
    for projection in _projections(draws[rows]):
        if cuts := valleys(np.sort(projection), worth * len(rows)):
            sides = np.searchsorted(cuts, projection)
            for side in np.unique(sides):
                yield from _groups(draws, rows[sides == side], worth)
            return
    yield rows


def _projections(draws: Array) -> Iterator[Array]:
    """Each parameter, then directions that part modes which overlap in every parameter."""
    yield from draws.T
    if draws.shape[1] > 1:
        centred = draws - draws.mean(axis=0)
        white = np.linalg.svd(centred / (centred.std(axis=0) + 1e-300), full_matrices=False).U
        # The axes of the fourth moments (Cardoso's FOBI) show two equal modes, and the skew two unequal ones.
        squares = (white**2).sum(axis=1)
        yield from (white @ np.linalg.eigh((white.T * squares) @ white).eigenvectors).T
        yield white @ (squares @ white)


def _mode(posterior: Posterior, rows: Indices, ess: float) -> Mode:
    total, marginals = len(posterior.draws), {}
    for name in posterior.names:
        quantity = posterior.quantity(name)
        marginals[name] = summarise_mode(posterior[name][rows], total, quantity.low, quantity.high, ess)
    return Mode(len(rows) / total, marginals)


def _differs(marginals: list[Marginal]) -> bool:
    """Whether the central 68% intervals have no point in common."""
    lows, highs = zip(*(marginal.central68 for marginal in marginals), strict=True)
    return bool(max(lows) > min(highs))
