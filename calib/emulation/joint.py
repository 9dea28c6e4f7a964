"""How the errors of several emulators are correlated, where they were fitted to the same design."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from calib.core.arrays import Array, Indices, Points
from calib.emulation.design import Overlap as Overlap
from calib.emulation.lookahead import Lookahead
from calib.emulation.surrogate import Surrogate

_RUNS_A_DIRECTION, _MOST_DIRECTIONS = 5, 20
_MOST_PROCESSES = 8


def joint_correlation(emulators: Sequence[Surrogate], overlaps: Mapping[tuple[int, int], Overlap]) -> Array:
    """The correlation of all observables' errors at one point. Each emulator keeps its own.

    Between two, it is that of their cross-validated misses at the same runs, along the leading directions of each.
    """
    loadings, scores = zip(*map(_leading, emulators), strict=True)
    ends = np.cumsum([0, *(each.shape[1] for each in loadings)])
    between = np.zeros((ends[-1], ends[-1]))
    for (first, second), overlap in overlaps.items():
        ours, theirs = scores[first][overlap.first], scores[second][overlap.second]
        seen = (
            ours.T
            @ theirs
            / np.maximum(np.outer(*(np.linalg.norm(each, axis=0) for each in (ours, theirs))), 1e-300)
        )
        between[ends[first] : ends[first + 1], ends[second] : ends[second + 1]] = _beyond_chance(
            seen, len(np.unique(overlap.second))
        )
    between = _admissible(between + between.T, ends)
    rows = np.cumsum([0, *map(len, loadings)])
    basis = np.zeros((rows[-1], ends[-1]))
    for index, each in enumerate(loadings):
        basis[rows[index] : rows[index + 1], ends[index] : ends[index + 1]] = each
    correlation = basis @ between @ basis.T
    for index, emulator in enumerate(emulators):
        correlation[rows[index] : rows[index + 1], rows[index] : rows[index + 1]] = emulator.correlations[0]
    return correlation


def _beyond_chance(seen: Array, runs: int) -> Array:
    """Correlations between two sets of directions, with what chance would give faded out.

    A false one would sharpen the difference of two experiments. The canonical correlations are held against the largest
    that chance gives (Wachter 1980), and each entry that is left against its own error.
    """

    def faded(values: Array, chance: float) -> Array:
        odds = (np.arctanh(values.clip(-0.9999, 0.9999)) / np.arctanh(min(chance, 0.99))) ** 8
        return np.asarray(values * odds / (1 + odds))

    ours, theirs = np.minimum(np.array(seen.shape) / runs, 0.5)
    left, values, right = np.linalg.svd(seen, full_matrices=False)
    strong = (left * faded(values, np.sqrt(ours * (1 - theirs)) + np.sqrt(theirs * (1 - ours)))) @ right
    return np.asarray(strong + faded(seen - strong, np.tanh(2.5 / np.sqrt(runs))))


def _leading(emulator: Surrogate) -> tuple[Array, Array]:
    """The loadings (observables, directions) of its errors' principal directions, and each run's miss along them."""
    held_out, table = emulator.cross_validation(), emulator.table
    pulls = (table.values - held_out.mean) / np.where(held_out.total_sd > 0, held_out.total_sd, np.inf)
    values, vectors = np.linalg.eigh(emulator.correlations[0])
    count = int(
        np.clip(
            table.used.sum() // _RUNS_A_DIRECTION,
            1,
            min(_MOST_DIRECTIONS, np.sum(values > 1e-4 * values[-1])),
        )
    )
    values, vectors = values[-count:], vectors[:, -count:]
    scores = np.nan_to_num(pulls).clip(-5, 5) @ vectors * table.used[:, None]
    # The nearest scores that are uncorrelated, as the directions are said to be.
    left, _, right = np.linalg.svd(scores, full_matrices=False)
    return vectors * np.sqrt(values), left @ right


def _admissible(between: Array, ends: Indices) -> Array:
    """The nearest correlation whose diagonal blocks are still the identity, and which is positive."""
    values, vectors = np.linalg.eigh(between + np.eye(len(between)))
    matrix = (vectors * np.maximum(values, 0.01)) @ vectors.T
    for start, end in pairwise(ends):
        values, vectors = np.linalg.eigh(matrix[start:end, start:end])
        root = (vectors / np.sqrt(values)) @ vectors.T
        matrix[start:end] = root @ matrix[start:end]
        matrix[:, start:end] = matrix[:, start:end] @ root
    return np.asarray(matrix)


def correlation_between(emulator: Surrogate, first: Points, second: Points) -> float:
    """The correlation of the emulator's errors at pairs of points, averaged over the pairs and the observables."""
    here, there = emulator.cube.scale(first), emulator.cube.scale(second)
    if np.allclose(here, there, rtol=0, atol=1e-9):
        return 1.0
    lookahead = Lookahead.of(emulator, emulator.observables)
    total = np.maximum(np.mean(lookahead.emulator.predict(first).sd ** 2, axis=0), 1e-300)
    weighted = [
        (float(np.sum(part.weight * spread / total)), process)
        for part in lookahead.parts
        for spread, process in zip(part.spread, part.processes, strict=True)
    ]
    sums = np.zeros(3)
    for weight, process in sorted(weighted, key=lambda pair: -pair[0])[:_MOST_PROCESSES]:
        (variance, root), (other, other_root) = process.conditioned(here), process.conditioned(there)
        shared = process.kernel(here, there)[0].diagonal() - np.sum(root * other_root, axis=0)
        sums += weight * np.mean([shared, variance, other], axis=1)
    return float(np.clip(sums[0] / np.sqrt(max(sums[1] * sums[2], 1e-300)), -1, 1))
