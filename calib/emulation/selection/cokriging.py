"""Co-kriging: each observable is a linear function of a cheaper simulator's, plus a difference that is emulated as usual.

The cheap runs have an emulator of their own, which never sees the expensive ones, so they may lie anywhere.
"""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.design import is_constant
from calib.emulation.gp.processes import Evaluation
from calib.emulation.screening import Smoother
from calib.emulation.table import TrainingSet

_ROUNDS, _MOST_RUNS = 3, 300
_KNEE = 0.1
"""Where a link's logarithm turns straight, as a share of the smallest cheap prediction at a run."""
_COMPONENTS = 12
_PRIOR_VARIANCES = np.r_[0, np.logspace(-1, 7, 9)]
"""Of a component's coefficient, over that of the process which takes the rest."""


@dataclass(frozen=True, eq=False)
class CheapSource:
    """What a link needs to know of the cheap emulator, apart from its predictions.

    Those have a column for each expensive observable, with its namesake or zero, and then one for each cheap one.
    """

    namesakes: Indices
    """Each expensive observable's position among the cheap ones, or -1."""
    typical: Array
    """The cheap observables at some of their own runs."""
    error_root: Array
    """A root of the typical covariance of its errors, (directions, cheap observables)."""


@dataclass(frozen=True, eq=False)
class Link:
    """The map from the cheap emulator's prediction to its part in a member's transformed observables."""

    slope: Array
    """On each observable's namesake; or a matrix, (cheap observables, observables)."""
    knee: Array
    """Each regressor's knee. If it is positive the logarithm is taken, which goes on straight below it, so
    that any value has one."""
    spread: Array | None = None
    """With a matrix: what each regressor's variance adds to each observable's."""

    def _columns(self, cheap: Array) -> Array:
        return cheap[:, : len(self.knee)] if self.spread is None else cheap[:, -len(self.knee) :]

    def regressor(self, mean: Array) -> tuple[Array, Array, Array]:
        """The transformed prediction, and its first two derivatives."""
        logged = self.knee > 0
        above = np.where(logged, np.maximum(mean, self.knee), 1.0)
        value = np.where(logged, np.log(above) + mean / above - 1, mean)
        return value, 1 / above, np.where(logged & (mean > self.knee), -(above**-2.0), 0)

    def part(self, cheap_mean: Array) -> Array:
        return _times(self.regressor(self._columns(cheap_mean))[0], self.slope)

    def carry(self, cheap: Evaluation) -> Evaluation:
        (mean, variance), cheap_back = map(self._columns, cheap[:2]), cheap[2]
        (value, first, second), spread = (
            self.regressor(mean),
            self.slope**2 if self.spread is None else self.spread,
        )

        def back(by_mean: Array, by_variance: Array) -> Array:
            by_value, by_own = _times(by_mean, self.slope.T), _times(by_variance, spread.T)
            by_cheap = np.zeros((2, *cheap[0].shape))
            self._columns(by_cheap[0])[:] = first * (by_value + 2 * by_own * second * variance)
            self._columns(by_cheap[1])[:] = by_own * first**2
            return cheap_back(*by_cheap)

        return _times(value, self.slope), _times(first**2 * variance, spread), back

    def error_root(self, source: CheapSource) -> Array:
        """A root of the covariance that the cheap emulator's error typically adds to the transformed observables."""
        columns = source.namesakes if self.spread is None else slice(None)
        first = self.regressor(np.median(source.typical, axis=0)[columns])[1]
        return _times(source.error_root[:, columns] * first, self.slope)

    def select(self, columns: Indices) -> "Link":
        if self.spread is None:
            return Link(self.slope[columns], self.knee[columns])
        return Link(self.slope[:, columns], self.knee, self.spread[:, columns])


def _times(values: Array, factors: Array) -> Array:
    return np.asarray(values * factors if factors.ndim == 1 else values @ factors)


def fit_link(
    standard: TrainingSet, scale: Array, logged: Mask, cheap: Array, source: CheapSource, mixed: bool
) -> tuple[Link, float]:
    """Regress each observable on the `cheap` predictions at the runs, by generalised least squares.

    The regressors are its namesake and, if `mixed`, the leading components of all cheap observables. What counts is how
    smooth the difference becomes, and not how small: a large bias is harmless if it is simple. Also returns minus the
    log evidence of a typical observable.
    """
    named, cheap = source.namesakes >= 0, cheap[:, len(scale) :]
    lowest, with_log = cheap.min(axis=0), np.full(cheap.shape[1], logged.any())
    with_log[source.namesakes[named]] = logged[named]
    knee = np.where(with_log & (lowest > 0), _KNEE * lowest, 0)
    regressors, typical = (Link(knee, knee).regressor(each)[0] for each in (cheap, source.typical))
    size = np.where(is_constant(regressors), np.inf, regressors.std(axis=0))
    regressors, varied = regressors - regressors.mean(axis=0), scale > 0
    analysis = _whitening(typical) if mixed else np.empty((len(knee), 0))
    own, shared, loss = np.zeros(len(scale)), np.zeros((analysis.shape[1], len(scale))), 0.0
    if varied.any():
        x = ((regressors / size)[:, source.namesakes] * named)[:, varied]
        own[varied], shared[:, varied], loss = _regress(standard, varied, x, regressors @ analysis)
    own *= scale / size[source.namesakes]
    if not mixed:
        return Link(own, knee[source.namesakes] * named), loss
    slope = analysis @ shared * scale
    slope[source.namesakes[named], named] += own[named]
    # The regressors' errors are correlated. Their variances get weights that give the right sum where they are typical.
    link = Link(slope, knee, slope**2)
    variances = np.sum(replace(link, slope=np.eye(len(knee))).error_root(source) ** 2, axis=0)
    right = np.sum(link.error_root(source) ** 2, axis=0)
    return replace(link, spread=slope**2 * right / np.maximum(variances @ slope**2, 1e-300)), loss


def _whitening(values: Array) -> Array:
    """The matrix that gives the leading principal components of `values`, with unit variance."""
    size = np.where(is_constant(values), np.inf, values.std(axis=0))
    _, sizes, directions = np.linalg.svd((values - values.mean(axis=0)) / size, full_matrices=False)
    count = min(_COMPONENTS, int(np.sum(sizes > 1e-6 * sizes[0])))
    return np.asarray(directions[:count].T / size[:, None] * np.sqrt(len(values)) / sizes[:count])


def _regress(standard: TrainingSet, columns: Mask, x: Array, z: Array) -> tuple[Array, Array, float]:
    """The coefficients of each column's own regressor in `x` and of the shared ones `z`, and the loss."""
    rows = np.random.default_rng(0).permutation(len(x))[:_MOST_RUNS]
    x, y, z, absent = x[rows], standard.outputs[rows][:, columns], z[rows], standard.absent[rows][:, columns]
    own, shared, losses = np.mean(x * y, axis=0), np.zeros((z.shape[1], y.shape[1])), np.zeros(y.shape[1])
    patterns, kinds = np.unique(absent, axis=1, return_inverse=True)
    for _ in range(_ROUNDS):
        smoother = Smoother.fit(standard.unit[rows], np.where(absent, 0, y - own * x - z @ shared))
        for kind, pattern in enumerate(patterns.T):
            alike = kinds.ravel() == kind
            own[alike], shared[:, alike], losses[alike] = _solve(
                smoother, x[:, alike], y[:, alike], z, pattern
            )
    return own, shared, float(losses.mean())


def _solve(smoother: Smoother, x: Array, y: Array, z: Array, absent: Mask) -> tuple[Array, Array, Array]:
    """One regression for each column, with the noise level and the prior on `z` that have the largest evidence."""
    count, freedom = y.shape[1], np.sum(~absent) - 2
    if freedom < 1:
        return np.zeros(count), np.zeros((z.shape[1], count)), np.zeros(count)
    # A constant is free, and each absent value is one more unknown.
    free = np.column_stack([smoother.vectors[absent].T, smoother.vectors.sum(axis=0)])
    rotated, priors = (
        smoother.vectors.T @ np.hstack([x, y, z]),
        _PRIOR_VARIANCES[: None if z.size else 1, None],
    )
    least = np.full((len(priors), count), np.inf)
    own, shared = np.zeros_like(least), np.zeros((len(priors), z.shape[1], count))
    for spectrum in smoother.grid:
        root = np.sqrt(spectrum)[:, None]
        basis, white = np.linalg.qr(free / root)[0], rotated / root
        x, y, z = np.split(white - basis @ (basis.T @ white), [count, 2 * count], axis=1)
        left, sizes, right = np.linalg.svd(z, full_matrices=False)
        along, kept = (left.T @ x, left.T @ y), 1 / (1 + priors * sizes**2)
        rest = x - left @ along[0], y - left @ along[1]
        xx, xy, yy = (
            np.sum(rest[a] * rest[b], axis=0) + kept @ (along[a] * along[b])
            for a, b in ((0, 0), (0, 1), (1, 1))
        )
        amplitude = np.maximum(yy - xy**2 / np.maximum(xx, 1e-300), 1e-14 * yy) / freedom + 1e-30
        loss = 0.5 * (
            len(y) * np.log(amplitude) + np.log(spectrum).sum() - np.log(kept).sum(axis=1, keepdims=True)
        )
        # A unit normal prior, for where the process can imitate x.
        precision = xx / amplitude + 1
        slope = xy / amplitude / precision
        # A slope within its error would only add the cheap simulator's structure to the difference.
        slope *= np.maximum(0, 1 - 1 / np.maximum(precision * slope**2, 1e-300))
        found = right.T @ ((priors * sizes * kept)[:, :, None] * (along[1] - slope[:, None] * along[0]))
        better = loss < least
        least, own = np.where(better, loss, least), np.where(better, slope, own)
        shared = np.where(better[:, None], found, shared)
    # What suits the other observables counts as much as one's own evidence.
    best, each = np.argmin(least + least.mean(axis=1, keepdims=True), axis=0), np.arange(count)
    return own[best, each], shared[best, :, each].T, least[best, each]
