"""What the data have measured: which quantities have left their prior, and which combinations of them are fixed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from calib.core.arrays import Array, as_matrix
from calib.core.checks import Finding
from calib.core.marginals import Interval
from calib.fitting.curves import QUANTILES
from calib.fitting.fit import Fit

LITTLE_GAIN, LITTLE_NARROWING = 0.3, 0.7
"""In bits, and as a ratio of widths, at which a normal prior supplies half of the precision."""
_CENTRAL, _BINS = (0.16, 0.84), 32
_DEGENERATE = 0.5
"""The share of a measured parameter's width that is left once others are known, below which they trade."""
_MOST_PARTNERS, _WORTHWHILE = 3, 0.85
"""A further parameter joins a combination, or a product replaces a sum, if that leaves under this share of the width."""


@dataclass(frozen=True)
class Update:
    """A quantity's posterior against its prior. Neither number depends on its unit, or on taking its logarithm."""

    bits: float
    """The Kullback-Leibler divergence, over bins of equal prior probability."""
    width: float
    """The central 68% interval over the prior's, on the scale on which the prior is normal."""
    prior_median: float
    prior_central68: Interval
    shares: tuple[float, ...]
    """The prior's probability below each of the posterior's `QUANTILES`."""

    @property
    def learned(self) -> bool:
        return self.bits >= LITTLE_GAIN or self.width <= LITTLE_NARROWING

    @classmethod
    def of(cls, draws: Array, prior: Array) -> "Update":
        ordered = np.sort(prior)
        after, before = _prior_shares(draws, ordered), _prior_shares(ordered, ordered)
        # One more draw in each bin keeps the ratio finite where a quantity has few values.
        found, expected = (np.histogram(each, _BINS, (0, 1))[0] + 1.0 for each in (after, before))
        bits = special.rel_entr(found / found.sum(), expected / expected.sum()).sum() / np.log(2)
        now, earlier = (np.ptp(special.ndtri(np.quantile(each, _CENTRAL))) for each in (after, before))
        low, median, high = np.quantile(ordered, [_CENTRAL[0], 0.5, _CENTRAL[1]]).tolist()
        shares = tuple(np.quantile(after, QUANTILES).tolist())
        return cls(float(bits), float(now / earlier) if earlier else 1.0, median, (low, high), shares)


def _prior_shares(values: Array, ordered: Array) -> Array:
    """The share of the sorted draws of a prior that lie below each value, with ties counted half."""
    values = np.sort(values)
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return np.asarray((ranks + 1) / (2 * len(ordered) + 2))


def learning_of(draws: Mapping[str, Array], priors: Mapping[str, Array]) -> dict[str, Update]:
    """For each quantity whose prior has been drawn."""
    return {name: Update.of(values, priors[name]) for name, values in draws.items() if name in priors}


@dataclass(frozen=True)
class Combination:
    """A sum of parameters with these `weights`, or their product with the weights as powers."""

    weights: Mapping[str, float]
    product: bool
    quantiles: tuple[float, ...]
    prior_quantiles: tuple[float, ...]
    """As `quantiles`, at 16, 50 and 84%."""

    @property
    def formula(self) -> str:
        (text, _), *others = self.weights.items()
        for name, weight in others:
            size = f"{abs(weight):.12g}"
            if self.product:
                text += f" {'×' if weight > 0 else '/'} {name}" + f"^{size}" * (size != "1")
            else:
                text += f" {'+' if weight > 0 else '−'} " + f"{size} " * (size != "1") + name
        return text


@dataclass(frozen=True)
class Combinations(Finding):
    found: tuple[Combination, ...]

    def summary(self) -> list[dict[str, Any]]:
        def interval(quantiles: tuple[float, ...]) -> dict[str, Any]:
            return {"median": quantiles[1], "central68": quantiles[::2]}

        return [
            {"formula": each.formula, "powers" if each.product else "weights": each.weights}
            | interval(each.quantiles)
            | {"prior": interval(each.prior_quantiles)}
            for each in self.found
        ]


def combinations(fit: Fit) -> Combinations | None:
    """For each parameter that the data would fix far better if a few others were known, what they do fix."""
    if getattr(fit.found.get("modes"), "modes", ()):
        # Any two modes lie on a line.
        return None
    names = [name for name in fit.calibration.parameters.names if name not in fit.calibration.added]
    draws, prior = as_matrix(fit.posterior.points, names), as_matrix(fit.prior_draws, names)
    learning = learning_of(dict(zip(names, draws.T, strict=True)), fit.prior_draws)
    positive = np.flatnonzero((draws > 0).all(axis=0) & (prior > 0).all(axis=0))
    sums = _Scale(names, draws, prior, False)
    products = _Scale(
        [names[column] for column in positive],
        np.log(draws[:, positive]),
        np.log(prior[:, positive]),
        True,
    )
    found: list[Combination] = []
    for name in sorted(names, key=lambda name: -learning[name].width):
        if any(name in each.weights for each in found):
            continue
        scale, (members, left, of_prior) = sums, sums.partners(name)
        if name in products.names and (other := products.partners(name))[1] < _WORTHWHILE * left:
            scale, (members, left, of_prior) = products, other
        if (
            len(members) > 1
            and of_prior < LITTLE_NARROWING
            and (left < _DEGENERATE or not learning[name].learned)
        ):
            found.append(scale.combination(members))
    return Combinations(tuple(found))


class _Scale:
    """The draws of some parameters, or of their logarithms, in the posterior's standard deviations."""

    def __init__(self, names: list[str], draws: Array, prior: Array, logarithmic: bool) -> None:
        self.names, self.draws, self.prior, self.logarithmic = names, draws, prior, logarithmic
        self.sd = np.maximum(draws.std(axis=0), 1e-300)
        standard = [(each - each.mean(axis=0)) / self.sd for each in (draws, prior)]
        self.covariances = [each.T @ each / len(each) + 1e-13 * np.eye(len(names)) for each in standard]

    def _precisions(self, members: list[int]) -> list[Array]:
        """The first member's row of the posterior's and the prior's inverse covariance among the members."""
        return [np.linalg.inv(each[np.ix_(members, members)])[0] for each in self.covariances]

    def partners(self, name: str) -> tuple[list[int], float, float]:
        """The parameter with those that narrow it most; and its width given them, over its own and over the prior's."""
        members, left = [self.names.index(name)], 1.0
        while len(members) <= _MOST_PARTNERS:
            others = (other for other in range(len(self.names)) if other not in members)
            trials = [(float(self._precisions([*members, other])[0][0] ** -0.5), other) for other in others]
            if not trials or min(trials)[0] > _WORTHWHILE * left:
                break
            left = min(trials)[0]
            members.append(min(trials)[1])
        return members, left, left * float(self._precisions(members)[1][0] ** 0.5)

    def combination(self, members: list[int]) -> Combination:
        # The data's precision is the posterior's less the prior's, which would tilt the direction.
        row = np.subtract(*self._precisions(members)) / self.sd[members]
        # The member that weighs most leads. One that is not measured would seem to be, at the head of the formula.
        order = np.argsort(-np.abs(row) * self.prior[:, members].std(axis=0))
        members, exact = [members[place] for place in order], row[order] / row[order[0]]
        draws = self.draws[:, members]
        # As few digits as leave it as narrow, since the formula is what gets quoted.
        for digits in range(2, 13):
            weights = np.array([float(f"{weight:.{digits}g}") for weight in exact])
            if np.std(draws @ weights) < 1.02 * np.std(draws @ exact):
                break
        ends = [np.quantile(each @ weights, [0.16, 0.5, 0.84]) for each in (draws, self.prior[:, members])]
        with np.errstate(over="ignore"):
            after, before = (tuple((np.exp(each) if self.logarithmic else each).tolist()) for each in ends)
        named = {self.names[member]: float(weight) for member, weight in zip(members, weights, strict=True)}
        return Combination(named, self.logarithmic, after, before)
