"""How well a prior that is fitted to draws keeps their hard edges."""

import numpy as np
from harness import main, part, table, timed

import calib
from calib.formats.samples.reader import open_samples
from calib.formats.tables.reader import read_table
from calib.inference.densities.chaining import tabulated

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


def row(label, count):
    family, size, allowed = SHAPES[label]
    rng, names = np.random.default_rng(2), list("abcdef"[:size])
    draws = getattr(rng, family)(size=(40 * count, size))
    source, unseen = np.split(draws[allowed(draws)], [count])
    samples = read_table(source, names)
    prior, spent = timed(
        lambda: calib.chain(
            tabulated(open_samples(calib.PublishedSamples(samples)).rows(names)),
            {name: name for name in names},
        )
    )
    beyond = 1 - allowed(prior.draw(10_000, rng)).mean()
    notice = prior.notices[0].message.split(" of the")[0].lower() if prior.notices else "none"
    return label, f"{beyond:.2%}", f"{1 - prior.allowed(unseen).mean():.2%}", notice, f"{spent:.1f}"


@part()
def edges(run):
    rows = (row(label, run.size(6000, 200)) for label in run.cases(SHAPES, ["plane, 2"]))
    yield table("Edge, dimensions | Beyond the edge | Wrongly forbidden | Notice | CPU s", rows)


if __name__ == "__main__":
    main(globals())
