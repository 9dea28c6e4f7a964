"""How well a prior fitted to 6,000 draws keeps their hard edges."""

import time

import numpy as np

from calib import chain
from calib.formats.tables.reader import read_table
from calib.inference.densities.chaining import tabulated

COUNT = 6000
SHAPES = {
    "no edge, 3": ("normal", 3, lambda x: np.ones(len(x), dtype=bool)),
    "plane, 2": ("normal", 2, lambda x: x.sum(axis=1) < 1),
    "plane, 6": ("normal", 6, lambda x: x[:, :2].sum(axis=1) < 1),
    "ordered, 3": ("uniform", 3, lambda x: (np.diff(x) > 0).all(axis=1)),
    "ball, 4": ("normal", 4, lambda x: (x**2).sum(axis=1) < 4),
    "hole, 2": ("normal", 2, lambda x: (x**2).sum(axis=1) > 1),
    "hyperbola, 2": ("uniform", 2, lambda x: x.prod(axis=1) < 0.25),
    "missing quadrant, 2": ("normal", 2, lambda x: x.min(axis=1) < 0),
    "wave, 2": ("normal", 2, lambda x: x[:, 1] < np.sin(3 * x[:, 0])),
    "chessboard, 2": ("uniform", 2, lambda x: np.sin(16 * x).prod(axis=1) > 0),
}

print("| Edge, dimensions | Beyond the edge | Wrongly forbidden | Notice | CPU s |\n|---|---|---|---|---|")
for label, (family, size, allowed) in SHAPES.items():
    rng, names = np.random.default_rng(2), list("abcdef"[:size])
    draws = getattr(rng, family)(size=(40 * COUNT, size))
    source, unseen = np.split(draws[allowed(draws)], [COUNT])
    table, start = read_table(source, names), time.process_time()
    prior = chain(tabulated(table, names), {name: name for name in names})
    seconds, beyond = time.process_time() - start, 1 - allowed(prior.draw(10_000, rng)).mean()
    notice = prior.notices[0].message.split(" of the")[0].lower() if prior.notices else "none"
    print(
        f"| {label} | {beyond:.2%} | {1 - prior.allowed(unseen).mean():.2%} | {notice} | {seconds:.1f} |",
        flush=True,
    )
