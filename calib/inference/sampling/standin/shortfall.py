"""The search for a shortfall: how far a stand-in's logarithm lies below the exact one.

Its own draws avoid the places where it is too low, so its weights cannot show them.
"""

import numpy as np

from calib.core.arrays import Array
from calib.inference.sampling.target import Examples, Target

_GENERATIONS, _CHILDREN = 8, 4
_OUTWARDS = 0.3
"""The most by which a child lies further out than its parent, since fits fail at the edge of what they have seen."""


def seek_shortfall(
    target: Target, stand_in: Target, drawn: Examples, calls: int, rng: np.random.Generator
) -> tuple[Examples, float]:
    """Breed points from the stand-in's draws, selecting those with the heaviest weights.

    Returns the draws with the new points, and the greatest log weight over that of a typical draw.
    """
    values, count, heights = drawn.sample.values, calls // _GENERATIONS, drawn.sample.log_density()
    if not np.isfinite(heights).any():
        return drawn, np.inf
    # Far below the posterior a heavy weight does no harm.
    lowest = np.median(heights[np.isfinite(heights)]) - np.sqrt(target.size)

    def log_weights(examples: Examples) -> Array:
        return examples.sample.log_likelihood - stand_in.evaluate(examples.sample.values).log_likelihood

    def scores(examples: Examples) -> Array:
        return np.asarray(log_weights(examples) - 2 * np.maximum(lowest - examples.sample.log_density(), 0))

    found = drawn
    for _ in range(_GENERATIONS):
        best = np.argsort(-scores(found), kind="stable")[: count // _CHILDREN]
        parents = found.sample.values[rng.choice(best, count)]
        one, other = values[rng.integers(len(values), size=(2, count))]
        across, outwards = rng.random((2, count, 1))
        steps = across * (one - other) / np.sqrt(target.size)
        steps += _OUTWARDS * outwards * (parents - values.mean(axis=0))
        found = Examples.join([found, target.examples(parents + steps)])
    return found, float(scores(found).max() - np.median(log_weights(drawn)[np.isfinite(heights)]))
