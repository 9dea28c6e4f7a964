"""How far a result moves when one thing in its study is changed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.inference.weights import weighted_moments

SMALL_SHIFT = 0.5
"""In posterior standard deviations. A shift this small leaves over 90% of the posterior in its 95% interval."""


def named(names: Iterable[str], values: Array) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def largest_change(before: Array, after: Array) -> tuple[float, float]:
    """The shift and the widening of draws, each in the direction where it is largest.

    Data often fix only a combination of parameters, whose change no single one of them shows.
    """
    centre, sd = before.mean(axis=0), np.maximum(before.std(axis=0), 1e-300)
    _, spreads, axes = np.linalg.svd((before - centre) / sd / np.sqrt(len(before)), full_matrices=False)
    white = (after - centre) / sd @ axes.T / np.maximum(spreads, 1e-12)
    widest = np.linalg.eigvalsh(np.atleast_2d(np.cov(white.T)))[-1]
    return float(np.linalg.norm(white.mean(axis=0))), float(np.sqrt(widest) - 1)


@dataclass(frozen=True, eq=False)
class Change:
    """Arrays run over the free parameters."""

    label: str
    shift: Array
    """Of each mean, in standard deviations of the study's own posterior."""
    widening: Array
    """The relative change of each standard deviation."""
    reliable: bool = True

    @classmethod
    def between(
        cls, label: str, before: Array, after: Array, weights: Array | None = None, reliable: bool = True
    ) -> "Change":
        sd = np.maximum(before.std(axis=0), 1e-300)
        moved = (after - before.mean(axis=0)) / sd
        shift, variance = weighted_moments(
            moved, np.full(len(moved), 1 / len(moved)) if weights is None else weights
        )
        return cls(label, shift, np.sqrt(variance) - 1, reliable)

    @classmethod
    def of_moments(cls, label: str, before: tuple[Array, Array], after: tuple[Array, Array]) -> "Change":
        """From each result's mean and covariance."""
        sd = np.sqrt(np.diag(before[1]))
        return cls(label, (after[0] - before[0]) / sd, np.sqrt(np.diag(after[1])) / sd - 1)

    def severity(self, small_widening: float) -> Array:
        """The larger of the shift and the widening, each in units of what counts as small."""
        return np.asarray(
            np.maximum(np.abs(self.shift) / SMALL_SHIFT, np.abs(self.widening) / small_widening)
        )

    def summary(self, names: Sequence[str]) -> dict[str, Any]:
        numbers = {"shift": named(names, self.shift), "widening": named(names, self.widening)}
        return {"label": self.label, **numbers, "reliable": bool(self.reliable)}
