"""The peaks of a posterior: a proposal must cover each, and the draws must give each its share."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from calib.core.arrays import Array
from calib.core.posterior import Evidence
from calib.inference.diagnostics import normalised
from calib.inference.sampling.proposals.mixtures import NormalMixture, Proposal
from calib.inference.sampling.target import Sample, Target

NEGLIGIBLE = float(np.log(1e-4))
"""The logarithm of a share of the posterior that need not be followed up."""
_MISSING_SHARE, _MISSING_ERRORS = 0.005, 4
"""The share that a peak must lack to be short of draws, which could move an interval; and by how many errors."""


@dataclass(frozen=True)
class Peaks:
    """Local maxima of the posterior in unbounded coordinates, each with its Laplace approximation."""

    tops: Sample
    normals: NormalMixture
    log_masses: Array
    surveyed: int = 0
    """The number of draws from the prior that the search started from."""

    @property
    def limit(self) -> str:
        """The smallest basin that is excluded: N draws all miss a share 3/N with the probability exp(-3)."""
        return (
            f"A search from {self.surveyed:,} draws of the prior reaches, at 95%, any basin that fills over "
            f"{3 / max(self.surveyed, 3):.1e} of it; a mode with a smaller basin is not excluded."
        )

    def covering(self, fitted: NormalMixture, log_evidence: float) -> Proposal:
        """`fitted`, which stands for the mass `log_evidence`, with a component on each peak that it neglects."""
        coverage = fitted.log_density(self.tops.values) + log_evidence - self.tops.log_density()
        neglected = (coverage < np.log(0.2)) & (self.log_masses > log_evidence + NEGLIGIBLE)
        if not neglected.any():
            return Proposal((fitted,), np.ones(1))
        shares = normalised(np.append(log_evidence, self.log_masses[neglected]))
        own, added = max(shares[0], 0.2), np.maximum(shares[1:], 0.01)
        normals = self.normals
        extra = NormalMixture(
            normals.coordinates, added / added.sum(), normals.means[neglected], normals.factors[neglected]
        )
        return Proposal((fitted, extra), np.array([own, added.sum()]) / (own + added.sum()))

    def shares(self, values: Array) -> Array:
        """The share of the draws that lies in each peak's ellipsoid."""
        latent = self.normals.coordinates.to_latent(values)
        return np.asarray((self.normals.distances(latent) < self._radius).mean(axis=1))

    @property
    def _radius(self) -> float:
        return float(special.chdtri(self.normals.means.shape[1], 0.1))

    def undersampled(
        self, target: Target, shares: Array, ess: float, evidence: Evidence, rng: np.random.Generator
    ) -> str:
        """Name a peak whose ellipsoid, integrated afresh, holds more of the posterior than of the draws."""
        normals = self.normals
        for index in np.flatnonzero(self.log_masses > evidence.log + NEGLIGIBLE):
            steps = rng.standard_normal((256, target.size))
            distances = (steps**2).sum(axis=1)
            latent = normals.means[index] + steps @ normals.factors[index].T
            logs = normals.coordinates.log_density(
                target.evaluate(normals.coordinates.from_latent(latent)), latent
            )
            logs += 0.5 * distances + normals.log_volumes[index] - evidence.log
            weights = np.exp(np.minimum(logs, 100)) * (distances < self._radius)
            expected, seen = min(weights.mean(), 1.0), shares[index]
            relative = weights.var() / len(weights) / (weights.mean() ** 2 + 1e-300) + evidence.error**2
            error = np.sqrt(expected**2 * relative + max(seen * (1 - seen), 1 / ess) / ess)
            if expected - seen > _MISSING_SHARE + _MISSING_ERRORS * error:
                pairs = zip(target.parameters.names, self.tops.values[index], strict=True)
                where = ", ".join(f"{name} = {value:.4g}" for name, value in pairs)
                return f"the mode at {where} has only {seen:.1%} of the draws, fewer than its mass calls for"
        return ""
