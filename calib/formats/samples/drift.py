"""A drift along the rows of samples, which burn-in shows, and so do nested samples without their weights."""

from collections.abc import Sequence

import numpy as np

from calib.core.arrays import Array, Mask

_BLOCKS, _HEADS = 32, (1, 2, 4, 8, 16)
_SIGNIFICANT = 6.0
"""In errors that 16 blocks estimate. Student's t passes it by chance once in 30,000."""
_SHIFT, _WIDENING = 0.05, 0.03
"""The least effect of the first rows on a mean, in standard deviations, and on a width, that counts."""
_FAR, _FEWEST_FAR = 0.15, 3
"""How far beyond the later rows, in their spans, so many first rows must lie to show a start far from the bulk."""
_WEIGHTLESS = 0.01
"""The share of the weight below which the first tenth of the rows is a nested sampler's way in, weighted as it should be."""


def drifting_share(chains: Sequence[Array], weights: Sequence[Array]) -> tuple[int, float] | None:
    """A column whose first rows are unlike its last half, and the share of the rows that are; None if there is none.

    The `chains`, each shaped (rows, columns), are laid side by side. The scatter between blocks of the last half shows
    what chance does, whatever the rows' correlation.
    """
    draws, shares = np.vstack(chains), np.concatenate(weights)
    places = np.concatenate([np.arange(len(chain)) / len(chain) for chain in chains])
    if (
        max(map(len, chains)) < 2 * _BLOCKS
        or shares[places < 0.1].sum() < _WEIGHTLESS * shares.sum()
        or all(map(_is_sorted, chains))
    ):
        return None
    found = []
    for column, values in enumerate(draws.T):
        heads = [
            *_unlike_heads(values, places),
            _far_start([chain[:, column] for chain in chains], values, places),
        ]
        found += [(head, column) for head in heads if head and _matters(values, shares, places >= head)]
    return max(found)[::-1] if found else None


def _is_sorted(chain: Array) -> bool:
    steps = np.diff(chain, axis=0)
    return bool(((steps >= 0).all(axis=0) ^ (steps <= 0).all(axis=0)).any())


def _unlike_heads(values: Array, places: Array) -> list[float]:
    """The ends of those stretches of first rows that have another centre or another width."""
    low, middle, high = np.quantile(values[places >= 0.5], [0.16, 0.5, 0.84])
    # Tamed, so that one draw from a heavy tail does not move its block.
    scores, blocks = np.arcsinh((values - middle) / ((high - low) / 2 or 1)), (places * _BLOCKS).astype(int)
    half, ends = _BLOCKS // 2, []
    for statistic in scores, np.abs(scores):
        means = np.bincount(blocks, statistic) / np.bincount(blocks)
        steps, late = np.arange(half), means[half:]
        scatter = late - np.polyval(np.polyfit(steps, late, 1), steps)
        memory = scatter[1:] @ scatter[:-1] / (scatter @ scatter or 1)
        # So few blocks, with a line taken out, show too little of their correlation.
        memory = np.clip(memory + (2 + 4 * memory) / half, 0, 0.8)
        variance = scatter @ scatter / (half - 2) * (1 + memory) / (1 - memory)
        variance = max(variance, statistic[places >= 0.5].var() * _BLOCKS / len(values))
        for start, end in zip((0, *_HEADS), _HEADS, strict=False):
            error = np.sqrt(variance * (1 / (end - start) + 1 / half))
            if abs(means[start:end].mean() - late.mean()) > _SIGNIFICANT * error:
                ends.append(end / _BLOCKS)
    return ends


def _far_start(chains: Sequence[Array], values: Array, places: Array) -> float:
    """The largest share of a chain that passes before it reaches the later rows, if it starts far from them."""
    low, high = values[places >= 0.5].min(), values[places >= 0.5].max()
    margin, shares = _FAR * (high - low), [0.0]
    for chain in chains:
        if (np.maximum(low - chain, chain - high)[:_FEWEST_FAR] > margin).all():
            shares.append(float(np.argmax((chain >= low) & (chain <= high))) / len(chain))
    return max(shares)


def _matters(values: Array, shares: Array, kept: Mask) -> bool:
    if not shares[kept].any():
        return True
    (mean, sd), (later, spread) = (_moments(values, own) for own in (shares, shares * kept))
    return abs(mean - later) > _SHIFT * spread or abs(sd - spread) > _WIDENING * spread


def _moments(values: Array, shares: Array) -> tuple[float, float]:
    mean = float(np.average(values, weights=shares))
    return mean, float(np.average((values - mean) ** 2, weights=shares)) ** 0.5
