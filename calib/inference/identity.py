"""The one test of whether two problems are the same: for resuming a run, drawing it again, or comparing evidences."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array
from calib.core.likelihood import Likelihood
from calib.core.parameters import Parameters
from calib.inference.sampling.target import Target

_ROUNDING = 1e-4
"""The change of a log density that counts as rounding. It shifts no mean by more than that many standard
deviations."""


@dataclass(frozen=True, eq=False)
class Identity:
    """A problem, known by hashes of what can be seen of it and by its densities at some points.

    The densities catch what no hash sees, such as a table that compiled code reads, and ignore what does not matter,
    such as a label.
    """

    aspects: Mapping[str, str]
    """A hash of each thing that must stay the same, under the words by which a message names it."""
    probes: Array
    """Points, each followed by its log prior and its log-likelihood."""

    @classmethod
    def of(
        cls, parameters: Parameters, likelihood: Likelihood, points: Array, aspects: Mapping[str, str]
    ) -> "Identity":
        return cls(dict(aspects), Target(parameters, likelihood).evaluate(points).table)

    def changed_aspects(self, aspects: Mapping[str, str | None]) -> list[str]:
        """Those of another problem's `aspects` that differ from this one's."""
        return [name for name, key in aspects.items() if self.aspects.get(name) != key]

    def changed_densities(self, parameters: Parameters, likelihood: Likelihood) -> list[str]:
        """Which of the prior and the likelihood differs, for a problem with the same free parameters.

        A density that was not recorded is NaN, and need only be finite.
        """
        now = Target(parameters, likelihood).evaluate(self.probes[:, :-2]).table
        same = np.isclose(now, self.probes, rtol=1e-6, atol=_ROUNDING) | (
            np.isnan(self.probes) & np.isfinite(now)
        )
        if not same[:, -2].all():
            return ["the priors"]
        return [] if same[:, -1].all() else ["the values that the model or the likelihood gives"]
