"""The peaks of a posterior: a proposal must cover each, and the draws must give each its share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from calib.core.arrays import Array
from calib.inference.diagnostics import normalised
from calib.inference.normal_mixture import NormalMixture
from calib.inference.sampling.proposals.mixtures import Proposal
from calib.inference.sampling.proposals.reparametrisation import Reparametrisation
from calib.inference.sampling.target import Sample

NEGLIGIBLE = float(np.log(1e-4))
"""The logarithm of a share of the posterior that need not be followed up."""
_COVERED, _LEAST_SHARE = 0.2, 0.01
"""A proposal covers a peak if it has this share of the posterior's density there. If not, the peak gets at least
the second share of the draws, which is enough to weigh it."""


@dataclass(frozen=True)
class Peaks:
    """Local maxima of the posterior in unbounded `coordinates`, each with its Laplace approximation."""

    names: tuple[str, ...]
    coordinates: Reparametrisation
    tops: Sample
    normals: NormalMixture
    log_masses: Array
    surveyed: int
    """The number of draws from the prior that the search started from."""

    @property
    def limit(self) -> str:
        """The smallest basin that is excluded: N draws all miss a share 3/N with the probability exp(-3)."""
        return (
            f"A search from {self.surveyed:,} draws of the prior reaches, at 95%, any basin that fills over "
            f"{3 / max(self.surveyed, 3):.1e} of it; a mode with a smaller basin is not excluded."
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from the Laplace approximations: half of them by mass, and half evenly."""
        normals = self.normals.take(np.arange(len(self.tops)), self.normals.weights + 1 / len(self.tops))
        values = Proposal.of(self.coordinates, normals).draw(count, rng)
        return np.asarray(values[np.isfinite(values).all(axis=1)])

    def covering(self, fitted: Proposal, log_evidence: float) -> Proposal:
        """`fitted`, which stands for the mass `log_evidence`, with a component on each peak that it neglects."""
        coverage = fitted.log_density(self.tops.values) + log_evidence - self.tops.log_density()
        neglected = (coverage < np.log(_COVERED)) & (self.log_masses > log_evidence + NEGLIGIBLE)
        if not neglected.any():
            return fitted
        shares = normalised(np.append(log_evidence, self.log_masses[neglected]))
        added = np.maximum(shares[1:], _LEAST_SHARE)
        extra = Proposal.of(self.coordinates, self.normals.take(neglected, added))
        return Proposal.join([fitted, extra], [max(shares[0], _COVERED), added.sum()])


@dataclass(frozen=True)
class Earlier:
    """What an earlier fit of the same models leaves to the next. A solver remembers its answers at all of it."""

    seed: int
    """Fixes the survey."""
    draws: Mapping[str, Array] = field(default_factory=dict)
    peaks: Peaks | None = None
    """What a `search` has found, after which a short one will do."""
    climbers: int = 0
    """The exact climbs of a brief fit with a stand-in. One refit of many can afford none, and climbs on that."""
