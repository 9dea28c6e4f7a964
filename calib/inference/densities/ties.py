"""What a study states about several parameters at once: correlations, and a hard constraint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import special

from calib.core.arrays import Array, Mask, Points
from calib.core.errors import InputError, did_you_mean, listing
from calib.runtime.functions import BoundFunction, one_row


@dataclass(frozen=True, eq=False)
class NormalCopula:
    """A dependence in which the normal scores of `names` are correlated, with the Cholesky factor `root`."""

    names: tuple[str, ...]
    root: Array
    is_copula = True

    @classmethod
    def of(cls, correlations: Sequence[tuple[str, str, float]], known: Sequence[str]) -> "NormalCopula":
        """The copula of (name, name, correlation) triples. Pairs that are not listed are uncorrelated."""
        pairs: dict[frozenset[str], float] = {}
        for given in correlations:
            match given:
                case (str(first), str(second), Real()) if first != second:
                    pair, value = frozenset((first, second)), float(given[2])
                case _:
                    remedy = 'Write a list of them, such as [["a", "b", 0.7]].'
                    raise InputError(f"{given!r} is not two different names and a number", remedy=remedy)
            for name in (first, second):
                if name not in known:
                    raise InputError(f"{name!r} is not a parameter", remedy=did_you_mean(name, known))
            if not -1 < value < 1:
                raise InputError(
                    f"the correlation of {first} and {second} is {value:g}, not strictly between -1 and 1",
                    remedy="If one fixes the other, compute it in the model.",
                )
            if pairs.setdefault(pair, value) != value:
                raise InputError(f"{first} and {second} are given two correlations", remedy="Keep one.")
        names = tuple(name for name in known if any(name in pair for pair in pairs))
        matrix = np.array([[pairs.get(frozenset((a, b)), float(a == b)) for a in names] for b in names])
        if np.linalg.eigvalsh(matrix)[0] < 1e-12:
            raise InputError(
                f"the correlations of {listing(names)} contradict each other: they are not positive definite",
                remedy="A pair that is not listed has the correlation 0. List it, or weaken the others.",
            )
        return cls(names, np.linalg.cholesky(matrix))

    def log_density(self, unit: Array) -> Array:
        scores = normal_scores(unit)
        whitened = scores @ np.linalg.inv(self.root).T
        return np.asarray((scores**2 - whitened**2).sum(axis=1) / 2 - np.log(np.diag(self.root)).sum())

    def from_unit(self, unit: Array) -> Array:
        return np.asarray(special.ndtr(normal_scores(unit) @ self.root.T).clip(EDGE, 1 - EDGE))


EDGE = 1e-15
"""The least distance from an end of the unit interval that rounding lets a distribution function resolve."""


def normal_scores(unit: Array) -> Array:
    return np.asarray(special.ndtri(np.clip(unit, EDGE, 1 - EDGE)))


@dataclass(frozen=True)
class FunctionConstraint:
    """A user's function of the parameters, true where they are allowed."""

    function: BoundFunction

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.function.parameters

    def allowed(self, points: Points) -> Mask:
        with np.errstate(all="ignore"):
            values = self.function.column(*self.function.call(points), "the result", failed=0)
        if (other := (values != 0) & (values != 1)).any():
            raise InputError(
                f"returned {values[other][0]:g}, where a constraint must be true or false",
                file=self.function.origin,
                remedy="Return a comparison that is true where allowed, such as (a + b < 1) & (a > 0).",
            )
        return np.asarray(values == 1)

    def require_pointwise(self, probe: Mapping[str, Array]) -> None:
        """Refuse a function whose answer at one point depends on the others."""
        for row, together in enumerate(self.allowed(probe)):
            if self.allowed(one_row(probe, row))[0] != together:
                raise InputError(
                    "gives another result for the same point when it is called with fewer points",
                    file=self.function.origin,
                    remedy="Look for all() or any() without an axis. Join conditions with & and |.",
                )
