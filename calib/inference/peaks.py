"""The search for every peak that draws from the prior lead to, and the check that none lacks its draws."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from calib.core.arrays import Array, Indices
from calib.core.errors import InputError
from calib.core.posterior import Evidence
from calib.inference.chart import Chart
from calib.inference.diagnostics import log_sum_exp, normalised
from calib.inference.proposal import Mixture, Proposal
from calib.inference.target import Sample, Target

_MOST_PEAKS = 24
_NEGLIGIBLE = float(np.log(1e-4))
_WIDEST = 2.0
"""No peak is taken to be wider than this, in coordinates where the prior's width is about one."""


@dataclass(frozen=True)
class Survey:
    """The draws from the prior that the likelihood allows."""

    sample: Sample
    unit: Array
    """The points of the unit cube that they came from."""
    drawn: int


def survey(target: Target, count: int, least: int, limit: int, rng: np.random.Generator) -> Survey:
    """Draw `count` points, and more until `least` of them have a finite likelihood."""
    samples, units, drawn = [], [], 0
    while (found := sum(map(len, units))) < least:
        if drawn >= max(min(limit, 1_000_000), count):
            raise InputError(
                f"the likelihood is zero at {f'all but {found}' if found else 'all'} of {drawn:,} draws "
                "from the prior, so sampling cannot start",
                remedy="Narrow the priors to the allowed region, or check where the model gives infinity.",
            )
        unit = rng.random((max(count, drawn // 2), target.size))
        sample = target.evaluate(target.parameters.from_unit(unit))
        allowed = np.isfinite(sample.log_likelihood)
        samples.append(sample[allowed])
        units.append(unit[allowed])
        drawn += len(unit)
    return Survey(Sample.join(samples), np.vstack(units), drawn)


@dataclass(frozen=True)
class Peaks:
    """Local maxima of the posterior in unbounded coordinates, each with its Laplace approximation."""

    tops: Sample
    normals: Mixture
    log_masses: Array

    def covering(self, fitted: Mixture, log_evidence: float) -> Proposal:
        """`fitted`, which stands for the mass `log_evidence`, with a component on each peak that it neglects."""
        coverage = fitted.log_density(self.tops.values) + log_evidence - self.tops.log_density()
        neglected = (coverage < np.log(0.2)) & (self.log_masses > log_evidence + _NEGLIGIBLE)
        if not neglected.any():
            return Proposal((fitted,), np.ones(1))
        shares = normalised(np.append(log_evidence, self.log_masses[neglected]))
        own, added = max(shares[0], 0.2), np.maximum(shares[1:], 0.01)
        normals = self.normals
        extra = Mixture(
            normals.chart, added / added.sum(), normals.means[neglected], normals.factors[neglected]
        )
        return Proposal((fitted, extra), np.array([own, added.sum()]) / (own + added.sum()))

    def shares(self, values: Array) -> Array:
        """The share of the draws that lies in each peak's ellipsoid."""
        latent = self.normals.chart.to_latent(values)
        return np.asarray((self.normals.distances(latent) < self._radius).mean(axis=1))

    @property
    def _radius(self) -> float:
        return float(special.chdtri(self.normals.means.shape[1], 0.1))

    def shortfall(
        self, target: Target, shares: Array, ess: float, evidence: Evidence, rng: np.random.Generator
    ) -> str:
        """Name a peak whose ellipsoid, integrated afresh, holds more of the posterior than of the draws."""
        normals = self.normals
        for index in np.flatnonzero(self.log_masses > evidence.log + _NEGLIGIBLE):
            steps = rng.standard_normal((256, target.size))
            distances = (steps**2).sum(axis=1)
            latent = normals.means[index] + steps @ normals.factors[index].T
            logs = normals.chart.log_density(target.evaluate(normals.chart.from_latent(latent)), latent)
            logs += 0.5 * distances + normals.log_volumes[index] - evidence.log
            weights = np.exp(np.minimum(logs, 100)) * (distances < self._radius)
            expected, seen = min(weights.mean(), 1.0), shares[index]
            relative = weights.var() / len(weights) / (weights.mean() ** 2 + 1e-300) + evidence.error**2
            error = np.sqrt(expected**2 * relative + max(seen * (1 - seen), 1 / ess) / ess)
            if expected - seen > 0.005 + 4 * error:
                pairs = zip(target.parameters.names, self.tops.values[index], strict=True)
                where = ", ".join(f"{name} = {value:.4g}" for name, value in pairs)
                return f"the mode at {where} has only {seen:.1%} of the draws, fewer than its mass calls for"
        return ""


def find_peaks(target: Target, chart: Chart, start: Survey, climbers: int) -> Peaks:
    latent = chart.to_latent(start.sample.values)
    rows = _basin_leaders(start.unit, start.sample.log_likelihood, climbers)
    tops, latent, heights, covariances = _climb(target, chart, latent[rows], start.sample[rows])
    chosen: list[int] = []
    factors, masses = [], []
    open_ = np.isfinite(heights)
    while open_.any() and len(chosen) < _MOST_PEAKS:
        row = int(np.argmax(np.where(open_, heights, -np.inf)))
        factor = _laplace(target, chart, latent[row], covariances[row])
        chosen.append(row)
        factors.append(factor)
        masses.append(heights[row] + np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum())
        open_ &= (np.linalg.solve(factor, (latent - latent[row]).T) ** 2).sum(axis=0) > 2
        open_ &= heights + target.size * np.log(np.sqrt(2 * np.pi) * _WIDEST) > max(masses) + _NEGLIGIBLE
    logs = np.array(masses)
    kept = logs > log_sum_exp(logs) + 2 * _NEGLIGIBLE
    normals = Mixture(chart, normalised(logs[kept]), latent[chosen][kept], np.array(factors)[kept])
    return Peaks(tops[chosen][kept], normals, logs[kept])


def _basin_leaders(unit: Array, heights: Array, count: int) -> Indices:
    """The points furthest from any higher point (Preuss's nearest-better rule), which lead separate basins."""
    order = np.argsort(-heights, kind="stable")[:8192]
    points = unit[order].astype(np.float32)
    squares = (points**2).sum(axis=1)
    gaps = np.empty(len(points))
    for start in range(0, len(points), 128):
        block, end = points[start : start + 128], start + 128
        distances = (-2 * block) @ points[:end].T
        distances += squares[:end]
        distances[:, start:][np.triu_indices(len(block))] = np.inf
        gaps[start:end] = distances.min(axis=1) + squares[start:end]
    return order[np.argsort(-gaps, kind="stable")[:count]]


def _climb(target: Target, chart: Chart, latent: Array, start: Sample) -> tuple[Sample, Array, Array, Array]:
    """BFGS from all points in one batch. Steps start short, so that each stays in its basin."""
    count, size = latent.shape
    latent, tops, heights = latent.copy(), start.table.copy(), chart.log_density(start, latent)
    slopes = chart.with_gradient(target, latent)[1]
    inverses, reach = np.tile(np.eye(size), (count, 1, 1)), np.full(count, 0.1)
    rows, quiet = np.arange(count), np.zeros(count, dtype=int)
    for _ in range(60 + 10 * size):
        steps = np.einsum("pij,pj->pi", inverses[rows], slopes[rows])
        promise, lengths = (steps * slopes[rows]).sum(axis=1), np.linalg.norm(steps, axis=1)
        quiet[rows] = np.where(promise < 0.01, quiet[rows] + 1, 0)
        going = (quiet[rows] < 2) & (reach[rows] > 1e-9) & (lengths > 0)
        if not going.any():
            break
        rows, steps, lengths = rows[going], steps[going], lengths[going]
        taken = np.minimum(lengths, reach[rows])
        steps *= (taken / lengths)[:, None]
        sample, slope = chart.with_gradient(target, latent[rows] + steps)
        height = chart.log_density(sample, latent[rows] + steps)
        # A step that failed still tells of the curvature.
        inverses[rows] = _bfgs(inverses[rows], steps, (slopes[rows] - slope) * np.isfinite(height)[:, None])
        better = height > heights[rows]
        reach[rows] = np.where(better, np.clip(2.5 * taken, reach[rows], 1.0), taken / 3)
        moved = rows[better]
        latent[moved] += steps[better]
        tops[moved], heights[moved], slopes[moved] = sample.table[better], height[better], slope[better]
    return Sample(tops), latent, heights, inverses


def _bfgs(inverses: Array, steps: Array, changes: Array) -> Array:
    with np.errstate(all="ignore"):
        curvature = (steps * changes).sum(axis=1)[:, None, None]
        turn = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None, :] / curvature
        updated = (
            turn @ inverses @ turn.transpose(0, 2, 1) + steps[:, :, None] * steps[:, None, :] / curvature
        )
        sound = (curvature > 0) & (np.abs(updated).max(axis=(1, 2), keepdims=True) < 1e6)
    return np.where(sound, updated, inverses)


def _laplace(target: Target, chart: Chart, top: Array, covariance: Array) -> Array:
    """A Cholesky factor of the peak's covariance, from gradients half a standard deviation to each side."""
    variances, axes = np.linalg.eigh(covariance)
    axes = axes * np.sqrt(np.clip(variances, 1e-18, _WIDEST**2))
    for _ in range(4):
        slopes = chart.with_gradient(target, top + 0.5 * np.vstack([-axes.T, axes.T]))[1]
        curvature = (slopes[: len(top)] - slopes[len(top) :]) @ axes
        precisions, turn = np.linalg.eigh((curvature + curvature.T) / 2)
        directions, widths, _ = np.linalg.svd(axes @ turn / np.sqrt(np.clip(np.abs(precisions), 0.01, 1e6)))
        axes = directions * np.clip(widths, 1e-12, _WIDEST)
        if precisions[0] > 0.3 and precisions[-1] < 3:
            break
    lower = np.linalg.qr(axes.T, mode="r").T
    return np.asarray(lower * np.sign(np.diag(lower)))
