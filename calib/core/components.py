"""The labelled errors of a set of measurements, of which its covariance is the sum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from pydantic import Field, field_validator, model_validator

from calib.core.arrays import Array, Indices, Mask
from calib.core.errors import InputError
from calib.core.settings import Settings

Scale: TypeAlias = Literal["relative", "absolute"]


class Correlation(Settings):
    """How one source of error is correlated between points: strength × exp(-dx^2 / 2 length^2).

    Args:
        strength: The share of its variance that points have in common, or the name of the parameter that holds it.
        length: In units of the data's `x`. By default the correlation does not fall off.
        within: Which points share it: those of one "group", "all" of the experiment, or all of the "study" that have an
            error of this label.
        scale: "relative" if the error is a share of the true value, and "absolute" if it is added to it. By default a
            percentage is relative, and any other error is as relative as it is seen to follow the measured values.
    """

    strength: float | str = 1.0
    length: float | None = Field(default=None, gt=0)
    within: Literal["group", "all", "study"] = "group"
    scale: Scale | None = None

    @field_validator("strength")
    @classmethod
    def _require_a_share(cls, strength: float | str) -> float | str:
        if not (isinstance(strength, str) or 0 <= strength <= 1):
            raise ValueError(f"a strength lies between 0 and 1, which {strength:g} does not")
        return strength

    @model_validator(mode="after")
    def _require_a_number_across_experiments(self) -> "Correlation":
        if self.within == "study" and isinstance(self.strength, str):
            raise ValueError('within = "study" needs a number as its strength')
        return self

    def matrix(self, groups: Sequence[str], x: Array) -> Array:
        """The correlation of points with these `groups` and `x`. A fitted strength counts as none."""
        matrix = np.full((len(x), len(x)), 0.0 if isinstance(self.strength, str) else self.strength)
        if self.within == "group":
            codes = np.unique(groups, return_inverse=True)[1]
            matrix *= codes[:, None] == codes
        if self.length is not None:
            if np.isnan(x).any():
                raise InputError("a correlation length needs an `x` for every point")
            matrix *= np.exp(-0.5 * ((x[:, None] - x) / self.length) ** 2)
        np.fill_diagonal(matrix, 1.0)
        return matrix


@dataclass(frozen=True, eq=False)
class Component:
    """One source of error."""

    label: str
    sizes: Array
    """Its standard deviation at each point, with the sign of the direction in which it moves the point."""
    correlation: Correlation | Array | None = None
    """A rule or a matrix; None for an independent error."""
    scale: Scale | None = None
    """None where the data do not say."""
    offsets: Array | float = 0.0
    """What its unequal sides make the true value exceed the measured one by, on average."""
    insisted: bool = False
    """Whether the study itself gives the `scale`, so that even an independent error must follow it."""

    @classmethod
    def declared(
        cls, label: str, sizes: Array, rule: Correlation | None, percentage: bool = False
    ) -> "Component":
        scale = (rule and rule.scale) or ("relative" if percentage else None)
        return cls(
            label, sizes, rule if rule and rule.strength else None, scale, insisted=bool(rule and rule.scale)
        )

    @property
    def independent_share(self) -> float:
        """The part of its variance that is surely shared with no other point."""
        if not isinstance(rule := self.correlation, Correlation):
            return float(rule is None)
        return 1.0 if isinstance(rule.strength, str) else 1 - rule.strength

    def covariance(self, groups: Sequence[str], x: Array) -> Array:
        if (rule := self.correlation) is None:
            return np.diag(self.sizes**2)
        return np.asarray(
            (rule.matrix(groups, x) if isinstance(rule, Correlation) else rule)
            * np.outer(self.sizes, self.sizes)
        )

    def times(self, factors: Array) -> "Component":
        return replace(self, sizes=self.sizes * factors, offsets=self.offsets * factors)

    def take(self, rows: Indices) -> "Component":
        """For some of the points. The row -1 stands for a point that lacks this error."""
        rule, kept = self.correlation, rows >= 0
        offsets = np.broadcast_to(self.offsets, self.sizes.shape)[rows] * kept
        rule = rule[np.ix_(rows, rows)] if isinstance(rule, np.ndarray) else rule
        return replace(self, sizes=self.sizes[rows] * kept, correlation=rule, offsets=offsets)


def covariance_of(components: Sequence[Component], groups: Sequence[str], x: Array) -> Array:
    covariance = np.zeros((len(x), len(x)))
    for component in components:
        if component.correlation is None:
            covariance[np.diag_indices(len(x))] += component.sizes**2
        else:
            covariance += component.covariance(groups, x)
    return covariance


def decomposed(
    matrix: Array, values: Array, groups: Sequence[str], x: Array, scale: Scale | None = None
) -> Iterator[Component]:
    """A covariance matrix as an independent part, any normalisations that it holds, and a remainder.

    The parts may differ in whether they follow the measured values, so no one rule could rescale the whole.
    """
    label, sd = "covariance", np.sqrt(np.diag(matrix))
    if np.count_nonzero(matrix) == np.count_nonzero(sd):
        yield Component("error", sd, None, scale)
        return
    from scipy import linalg

    safe = np.where(sd > 0, sd, 1.0)
    # A matrix that only adds to other errors may be singular.
    precision = np.linalg.inv(matrix / np.outer(safe, safe) + 1e-9 * np.eye(len(sd)))
    alone = np.abs(np.diag(precision)) ** -0.5
    largest = linalg.eigvalsh(precision * np.outer(alone, alone), subset_by_index=[len(sd) - 1] * 2)[0]
    own = np.minimum(sd, sd * alone / np.sqrt(max(largest, 1)))
    yield Component(label, own, None, scale)
    rest, codes, shares = (
        matrix - np.diag(own**2),
        np.unique(groups, return_inverse=True)[1],
        np.zeros(len(sd)),
    )
    blocks = [codes == code for code in range(codes.max() + 1)]
    for rows in ([codes >= 0] if len(blocks) > 1 else []) + blocks if scale is None else []:
        # No normalisation is larger than this, or the matrix without it would be no covariance.
        most = 1 / max((pulls := values * rows / safe) @ precision @ pulls, 1e-300)
        share = min(_normalisation(rest, values, safe, codes, x, rows), most)
        if share > 0:
            rest = rest - share * np.outer(values * rows, values * rows)
            if rows.all():
                yield Component(label, np.sqrt(share) * values, Correlation(within="all"), "relative")
            else:
                shares[rows] = share
    if shares.any():
        yield Component(label, np.sqrt(shares) * values, Correlation(), "relative")
    sizes = np.sqrt(np.maximum(np.abs(np.diag(rest)), 1e-12 * safe**2))
    yield Component(label, sizes, rest / np.outer(sizes, sizes), scale)


def _normalisation(matrix: Array, values: Array, sd: Array, groups: Indices, x: Array, rows: Mask) -> float:
    """The squared relative size of an error that moves all `rows` alike: b, where `matrix` is b y y' + a smooth part.

    Second differences along each group remove what is smooth, and leave the scatter of the values y.
    """
    order = np.lexsort((values, np.nan_to_num(x), groups))
    order = order[rows[order]]
    if len(order) < 6:
        return 0.0
    within, weights = groups[order[2:]], (groups[order[2:]] == groups[order[:-2]]) / sd[order[1:-1]]
    seen = np.diff(np.diff(matrix[np.ix_(order, order)], 2, axis=0), 2, axis=1) * np.outer(weights, weights)
    scatter, index = np.diff(values[order], 2) * weights, np.arange(len(within))
    # Only pairs that share no point count; and only those from different groups, where there are several.
    pairs = within[:, None] != within if np.ptp(within) else np.abs(index[:, None] - index) > 2
    expected = np.outer(scatter, scatter) * pairs
    return float(np.sum(seen * expected) / max(np.sum(expected**2), 1e-300))
