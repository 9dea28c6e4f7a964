"""The hard edges of a set of draws: regions that a smooth fit fills, and in which there is no draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import spatial, special

from calib.core.arrays import Array, Indices, Mask, Points, as_matrix

_MOST_EDGES, _STARTS, _STEPS, _SEARCHED = 12, 4, 25, 4000
_BY_CHANCE = 12
"""The draws that a region must lack to count as empty, plus one for each term of its edge. Chance leaves such
a gap once in 1e5."""
_CAUTION = 2.0
"""How many times as much of the fit an edge must cut off as of the draws that its search did not see."""
_BUMPS, _MOST_WAVY = 80, 3
"""The number of bumps whose sums make edges of any shape, and the most dimensions in which so few resolve
anything."""
_PRICE = 2.0
"""The cost of cutting off a draw of the source, in draws of noise. Above 1, only empty places repay an edge."""
_BLUR = 0.2
"""The blur of the fit's draws, in standard deviations. It widens the sliver that the search has to find."""


@dataclass(frozen=True, eq=False)
class Support:
    """A constraint that forbids the far side of some planes, quadrics and free curves, in whitened coordinates."""

    parameters: tuple[str, ...]
    centre: Array
    whitening: Array
    bumps: Array
    """The bumps' centres, (bumps, parameters)."""
    width: float = 1.0
    edges: tuple[Array, ...] = ()
    """Each edge, as the leading coefficients of a sum of `terms` that is positive where forbidden."""

    @classmethod
    def around(cls, names: tuple[str, ...], draws: Array) -> "Support":
        correlation = np.atleast_2d(np.corrcoef(draws.T)) + 1e-10 * np.eye(len(names))
        frame = cls(
            names,
            draws.mean(axis=0),
            np.linalg.inv(np.linalg.cholesky(correlation)) / draws.std(axis=0),
            draws[:0],
        )
        if len(names) > _MOST_WAVY:
            return frame
        points = frame.whitened(draws[:: 1 + len(draws) // _SEARCHED])
        bumps, distances = [], np.linalg.norm(points, axis=1)
        for _ in range(_BUMPS if len(names) > 1 else 0):
            bumps.append(points[distances.argmax()])
            distances = np.minimum(distances, np.linalg.norm(points - bumps[-1], axis=1))
        return replace(frame, bumps=np.reshape(bumps, (-1, len(names))), width=float(distances.max()))

    def terms(self, points: Array) -> Array:
        """The terms of an edge: 1, the coordinates, their products and the bumps. A plane has the first two kinds."""
        first, second = np.triu_indices(points.shape[1])
        bumps = np.exp(-spatial.distance.cdist(points, self.bumps, "sqeuclidean") / (2 * self.width**2))
        return np.column_stack([np.ones(len(points)), points, points[:, first] * points[:, second], bumps])

    def whitened(self, values: Array) -> Array:
        return np.asarray((values - self.centre) @ self.whitening.T)

    def allowed(self, points: Points) -> Mask:
        return _within(self.edges, self.terms(self.whitened(as_matrix(points, self.parameters))))

    def _simple(self, source: Array, noise: Array) -> list[Array]:
        """The planes on one parameter, or on the sum or difference of two, that cut off the most noise."""
        size = source.shape[1]
        axes = np.linalg.inv(self.whitening)
        first, second = np.triu_indices(size, 1)
        normals = np.vstack([axes, axes[first] + axes[second], axes[first] - axes[second]])
        normals = np.vstack([normals, -normals])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        planes = np.column_stack([-(source @ normals.T).max(axis=0), normals])
        return list(100 * planes[np.argsort((noise[:, : size + 1] @ planes.T > 0).sum(axis=0))[-2:]])

    def narrowed(self, source: Array, fitted: Array, ess: float, rng: np.random.Generator) -> "Support":
        """The support with each further edge that cuts off many `fitted` draws and none of the `source`; else itself."""
        some, held = map(self.whitened, _halves(source, ess))
        trial, edges, count = self.whitened(fitted), list(self.edges), len(fitted)
        blurred = trial[:_SEARCHED] + _BLUR * rng.normal(size=trial[:_SEARCHED].shape)
        noise = self.terms(np.vstack([blurred, 2 * rng.normal(size=(_SEARCHED // 8, trial.shape[1]))]))
        every = self.terms(self.whitened(np.unique(source, axis=0)))
        emptiness, searched, unseen = _emptiness(some, trial, trial), self.terms(some), self.terms(held)
        for _ in range(_MOST_EDGES):
            terms, noise = self.terms(trial), noise[_within(edges, noise)]
            starts = _starts(some, trial[np.argsort(-emptiness)[: count // 200]], rng)
            found = [
                _pushed(start, searched, noise)
                for start in (*starts, _log_odds(searched, noise), *self._simple(some, noise))
            ]
            # A search can always find a gap between draws. Those that it did not see show whether it is real.
            gains = [
                ess * (_beyond(edge, terms) - _CAUTION * _beyond(edge, unseen)) - _BY_CHANCE - len(edge)
                for edge in found
            ]
            for index in np.argsort(gains)[::-1][: min(3, int(np.sum(np.array(gains) > 0)))]:
                edge = _pushed(found[index], every, np.vstack([noise, terms]), 5 * _PRICE)
                edge[0] -= (every[:, : len(edge)] @ edge).max() + 1e-9 * np.abs(edge).max()
                if ess * _beyond(edge, terms) > _BY_CHANCE + len(edge):
                    break
            else:
                break
            edges.append(edge)
            kept = _within([edge], terms)
            trial, emptiness = trial[kept], emptiness[kept]
        return replace(self, edges=tuple(edges)) if len(edges) > len(self.edges) else self


def stray_share(source: Array, fitted: Array, ess: float) -> float:
    """A lower limit on the share of the `fitted` draws that lie where the `source` has none, of whatever shape.

    Half of the source shows how empty a place may look by chance, judged by the other half.
    """
    frame = Support.around(("",) * source.shape[1], source)
    known, held = map(frame.whitened, _halves(source, ess))
    reference, trial = np.array_split(frame.whitened(fitted), 2)
    by_chance = np.maximum([0.005, 0.02, 0.05], 5 / len(held))
    limits = np.quantile(_emptiness(known, reference, held), 1 - by_chance)
    shares = np.mean(_emptiness(known, reference, trial)[:, None] > limits, axis=0)
    errors = np.sqrt(by_chance * (1 / min(len(held), ess / 2) + 1 / len(trial)))
    return float((shares - by_chance - 3 * errors).max())


def _halves(source: Array, ess: float) -> list[Array]:
    """Two independent sets: repeats of a draw, and its neighbours in a Markov chain, stay in the same one.

    The first only marks places, and is made distinct. The second measures shares, and keeps its repeats.
    """
    firsts, which, runs = _runs(source, ess)
    halves = source[np.sort(firsts[runs % 2 == 0])], source[runs[which] % 2 == 1]
    return [rows[:: math.ceil(len(rows) / _SEARCHED)] for rows in halves]


def random_half(source: Array, ess: float, rng: np.random.Generator) -> Mask:
    """Half of the draws, independent of the other half."""
    _, which, runs = _runs(source, ess)
    return np.asarray(rng.permutation(runs.max() + 1)[runs[which]] % 2 == 0)


def _runs(source: Array, ess: float) -> tuple[Indices, Indices, Indices]:
    """The first row of each distinct draw, each row's distinct draw, and the run of neighbours that this is in."""
    _, firsts, which = np.unique(source, axis=0, return_index=True, return_inverse=True)
    return firsts, which.ravel(), firsts.argsort().argsort() // max(1, int(4 * len(firsts) / ess) - 3)


def _beyond(edge: Array, terms: Array) -> float:
    return 1 - float(_within([edge], terms).mean())


def _emptiness(source: Array, fitted: Array, points: Array) -> Array:
    """How empty each point's place is: its distance to the source's draws, over that to the fit's."""
    near, usual = (
        spatial.KDTree(draws).query(points, [rank], eps=0.2)[0][:, 0]
        for draws, rank in ((source, 2), (fitted, 8))
    )
    return np.asarray(near / np.maximum(usual, 1e-300))


def _within(edges: Sequence[Array], terms: Array) -> Mask:
    kept = np.ones(len(terms), dtype=bool)
    for edge in edges:
        kept &= terms[:, : len(edge)] @ edge <= 0
    return kept


def _starts(source: Array, seeds: Array, rng: np.random.Generator) -> list[Array]:
    """Planes and balls that face away from the source at some of the emptiest places, and one around it."""
    size, starts = source.shape[1], []
    squares = np.eye(size)[np.triu_indices(size)]
    skew = -(source * (source**2).sum(axis=1, keepdims=True)).mean(axis=0)
    places = [(skew, source[np.argmax(source @ skew)])]
    for seed in rng.permutation(seeds)[:_STARTS]:
        nearest = np.argsort(((source - seed) ** 2).sum(axis=1))[: 10 * size]
        places.append((seed - source[nearest].mean(axis=0), seed))
    for direction, place in places:
        normal = direction / max(np.linalg.norm(direction), 1e-300)
        middle = place + 0.5 * normal
        ball = np.r_[0.25 - middle @ middle, 2 * middle, -squares]
        starts += [8 * np.r_[-normal @ place, normal], 8 * ball]
    outside = np.r_[-np.quantile((source**2).sum(axis=1), 0.99), np.zeros(size), squares]
    return [*starts, 2 * outside]


def _log_odds(source: Array, noise: Array) -> Array:
    """A starting edge that needs no guess: the log odds of noise against source."""
    from sklearn.linear_model import LogisticRegression

    labels = np.repeat([0, 1], [len(source), len(noise)])
    model = LogisticRegression(C=30, solver="newton-cholesky", tol=1e-3)
    model.fit(np.vstack([source, noise])[:, 1:], labels)
    return np.asarray(3 * np.r_[model.intercept_ - 1, model.coef_[0]])


def _pushed(edge: Array, source: Array, noise: Array, price: float = _PRICE) -> Array:
    """A soft edge, moved and sharpened to cut off much noise. A source's draw beyond it costs `price` times as much.

    Fisher scoring moves it by about its own softness a step; a general minimiser jumps to where it cuts nothing.
    """
    rows, count = np.vstack([source[:, : len(edge)], noise[:, : len(edge)]]), len(source)
    price *= len(noise) / count
    weights = np.repeat([price, 1.0], [count, len(noise)])

    def cost(edge: Array) -> tuple[float, Array]:
        beyond = special.expit(heights := rows @ edge)
        lost = np.maximum(heights[:count], 0) - np.log(np.maximum(beyond, 1 - beyond)[:count])
        return float(price * lost.sum() - beyond[count:].sum()), beyond

    loss, beyond = cost(edge)
    for _ in range(_STEPS):
        curvatures = weights * beyond * (1 - beyond)
        near = curvatures > 1e-3
        slope = np.r_[price * beyond[:count], -curvatures[count:]] @ rows
        step = np.linalg.solve(rows[near].T * curvatures[near] @ rows[near] + 1e-3 * np.eye(len(edge)), slope)
        for length in 2.0 ** -np.arange(-1, 8):
            if (tried := cost(edge - length * step))[0] < loss:
                break
        else:
            break
        edge, (loss, beyond) = edge - length * step, tried
    return edge
