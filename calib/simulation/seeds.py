"""The seed of every batch. Stored campaigns depend on these numbers, so they must never change.

Seeds are distinct powers of a primitive root modulo 2**31 - 1, so no two batches of a campaign share one.
Independent random draws would repeat a seed in one of forty campaigns of 10,000 runs.
"""

import hashlib

_PRIME = 2**31 - 1
_ROOT = 1357924681

MOST_BATCHES = 2**13
MOST_RUNS = (_PRIME - 1) // (2 * MOST_BATCHES) - 1


def run_seed(campaign_seed: int, run: int, *, test: bool) -> int:
    start = int.from_bytes(hashlib.sha256(str(campaign_seed).encode()).digest()[:8], "big")
    return pow(_ROOT, start + (2 * run + test) * MOST_BATCHES, _PRIME)


def batch_seed(seed: int, batch: int) -> int:
    """The seed of one batch of a run. Batches count from 0, and the first has the run's own seed."""
    return seed * pow(_ROOT, batch, _PRIME) % _PRIME
