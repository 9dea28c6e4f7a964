"""Measurements whose own errors are not normal, of true values that are jointly normal.

Their density comes from assumed-density filtering: each in turn is integrated over its true value, and passes its first two
moments on to the next. The turns follow from the residuals, so the order of the rows does not matter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.core.data import Data
from calib.core.errors import InputError, listing
from calib.core.likelihood import Misfit
from calib.inference.likelihoods.distributions import Distribution, Limit, Student, TwoPiece

_SYMMETRIC = 0.05
"""Sides that differ by less than this share of the error differ by rounding, and move a mean by under 0.04 errors."""
_SWEEPS, _STEP = 15, 0.7
"""The most sweeps of expectation propagation, and their damping."""
_SILENT = 1e6
"""A measurement whose variance is this many times the true value's says nothing of it."""
_KINDS = (TwoPiece, Student, Limit)


@dataclass(frozen=True, eq=False)
class Sites:
    """For each distribution that occurs, the rows that have it."""

    kinds: tuple[tuple[Indices, Distribution], ...] = ()

    @classmethod
    def of(cls, data: Data, dof: float | None, own: Array) -> "Sites":
        """`own` is the independent error of each point, which is what a Student-t describes. Shared errors stay normal."""
        names, sd = np.array(data.observables, dtype=object), data.errors
        sides = np.reshape(
            [data.asymmetric.get(name, (error, error)) for name, error in zip(names, sd, strict=True)],
            (-1, 2),
        ).T
        limited = np.isin(names, list(data.limits))
        uneven = ~limited & (np.abs(sides[1] - sides[0]) > _SYMMETRIC * sd)
        heavy = ~(limited | uneven) & bool(dof)
        if not (limited | uneven | heavy).any():
            return cls()
        alone = np.count_nonzero(data.covariance, axis=1) == 1
        own = np.where(heavy, own, np.where(alone, sd, [data.independent.get(name, 0.0) for name in names]))
        if (tied := (limited | uneven | heavy) & ~(own > 1e-4 * sd)).any():
            raise InputError(
                f"only a symmetric normal error can be correlated, which that of {listing(names[tied])} is not",
                file=data.source,
                remedy="Give its independent and its shared part a label each.",
            )
        below, above = np.sqrt(np.maximum(sides**2 - sd**2 + own**2, 1e-12 * own**2))
        signs = np.array([1.0 if data.limits.get(name) == "upper" else -1.0 for name in names])
        every = TwoPiece(own, below, above), Student(own, np.full(len(own), dof or 1.0)), Limit(own, signs)
        rows = map(np.flatnonzero, (uneven, heavy, limited))
        return cls(
            tuple((index, kind.take(index)) for index, kind in zip(rows, every, strict=True) if len(index))
        )

    @classmethod
    def joined(cls, parts: Sequence[tuple[Indices, "Sites"]]) -> "Sites":
        """Those of several experiments, each at its rows."""
        kinds = []
        for kind in _KINDS:
            found = [
                (place[rows], each)
                for place, part in parts
                for rows, each in part.kinds
                if type(each) is kind
            ]
            if found:
                columns = (
                    np.concatenate([getattr(each, part.name) for _, each in found]) for part in fields(kind)
                )
                kinds.append((np.concatenate([rows for rows, _ in found]), kind(*columns)))
        return cls(tuple(kinds))

    @cached_property
    def rows(self) -> Indices:
        """All of them, in the order that the arrays of the methods below have."""
        return np.concatenate([np.empty(0, dtype=np.intp), *(rows for rows, _ in self.kinds)])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def variances(self) -> Array:
        """The normal errors that hold their places."""
        return np.concatenate([np.empty(0), *(kind.sd**2 for _, kind in self.kinds)])

    @cached_property
    def limits(self) -> Mask:
        return np.array([isinstance(kind, Limit) for rows, kind in self.kinds for _ in rows], dtype=bool)

    def _spans(self) -> Iterator[tuple[slice, Distribution]]:
        start = 0
        for rows, kind in self.kinds:
            yield slice(start, start := start + len(rows)), kind

    def apply(self, method: str, residuals: Array, totals: Array) -> Array:
        """A method of each distribution, for residuals (points, sites) and their variances with the normal errors."""
        return np.concatenate(
            [
                getattr(kind, method)(residuals[:, span], kind.true_variance(totals[:, span]))
                for span, kind in self._spans()
            ],
            axis=-1,
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([kind.draw(count, rng) for _, kind in self.kinds])

    def with_sides(self, below: Mask) -> "Sites":
        """Each limit as an upper one where its row lies `below` it, and else as a lower one."""
        return Sites(
            tuple(
                (
                    rows,
                    replace(kind, sign=np.where(below[rows], 1.0, -1.0)) if isinstance(kind, Limit) else kind,
                )
                for rows, kind in self.kinds
            )
        )

    def filter(self, residuals: Array, covariances: Array) -> "Filter":
        """From the residuals (points, sites) and covariances that are left given the normal measurements."""
        orders, turns = [], list[Distribution]()
        for span, kind in self._spans():
            order = np.argsort(kind.turns(residuals[:, span], covariances[:, span, span]), axis=1)
            orders.append(span.start + order)
            turns += map(kind.take, order.T)
        order, each = np.hstack(orders), np.arange(len(residuals))[:, None]
        residuals, covariances = (
            residuals[each, order],
            covariances[each[:, :, None], order[:, :, None], order[:, None]],
        )
        moments = np.zeros((3, *residuals.shape))
        for index, site in enumerate(turns):
            earlier, row = covariances[:, :index, index:], covariances[:, index, index:]
            row += ((moments[2, :, :index] * earlier[:, :, 0])[:, None] @ earlier)[:, 0]
            moments[:, :, index] = site.moments(residuals[:, index], site.true_variance(row[:, 0]))
            residuals[:, index + 1 :] += row[:, 1:] * moments[1, :, index, None]
        return Filter(turns, np.argsort(order, axis=1), residuals, covariances, moments)

    def as_normal(self, misfit: Misfit) -> Misfit:
        """The normal measurements that tell the same about the true values, by expectation propagation (Minka 2001).

        A limit that is kept, or an outlier of a Student-t, becomes a measurement with a vast error.
        """
        if not len(self):
            return misfit
        [(residuals, covariances)] = misfit.given_the_rest([self.rows])
        diagonal = np.arange(len(self))
        true = np.maximum(covariances[:, diagonal, diagonal] - self.variances, 0)
        largest = _SILENT * (true + self.variances)
        # The first sweep sees each measurement alone.
        variances, shifts = self._matched(residuals, true, largest)
        for _ in range(_SWEEPS if np.count_nonzero(np.abs(covariances).sum(axis=0)) > len(self) else 0):
            scale = np.sqrt(true + variances)
            current = covariances / scale[:, :, None] / scale[:, None]
            current[:, diagonal, diagonal] = 1
            precision = np.linalg.inv(current)
            alone = scale**2 / precision[:, diagonal, diagonal]
            left = (precision @ ((residuals + shifts) / scale)[..., None])[..., 0] / scale * alone - shifts
            matched, moved = self._matched(left, np.maximum(alone - variances, 0), largest)
            weights = (1 - _STEP) / variances, _STEP / matched
            variances = 1 / (weights[0] + weights[1])
            shifts = (weights[0] * shifts + weights[1] * moved) * variances
        residuals, covariances = misfit.residuals.copy(), misfit.covariances.copy()
        residuals[:, self.rows] += shifts
        covariances[:, self.rows, self.rows] += variances - self.variances
        return Misfit(residuals, covariances)

    def log_ratio(self, misfit: Misfit, normal: Misfit) -> Array:
        """The log density of the measurements over that of the `normal` ones that `as_normal` put in their place."""
        given = normal.given_the_rest(list(self.rows[:, None]))
        left, total = (np.hstack([each[part].reshape(-1, 1) for each in given]) for part in (0, 1))
        shifts, widened = (after - before for before, after in zip(misfit, normal, strict=True))
        totals = total - widened[:, self.rows, self.rows]
        own = self.apply("log_density", left - shifts[:, self.rows], totals)
        return np.asarray(np.sum(own + 0.5 * (left**2 / total + np.log(2 * np.pi * total)), axis=1))

    def _matched(self, residuals: Array, true: Array, largest: Array) -> tuple[Array, Array]:
        """The variance and the shift of a normal measurement with each site's slope and curvature."""
        _, slope, curvature = self.apply("moments", residuals, true + self.variances)
        precision = np.maximum(-curvature, 1 / largest)
        for span, kind in self._spans():
            if kind.heavy:
                # In a heavy tail the curvature has the wrong sign, and the secant takes its place.
                secant = -slope[:, span] / np.where(
                    np.abs(residuals[:, span]) > 1e-3 * kind.sd, residuals[:, span], np.inf
                )
                precision[:, span] = np.maximum(precision[:, span], secant)
        variances = np.maximum(1 / precision - true, 1e-2 * self.variances)
        return variances, -slope * (variances + true) - residuals

    def chi_squared(self, misfit: Misfit) -> tuple[Array, Array]:
        """The sum of squared normal scores, each given the measurements before it, and how many of them count."""
        count, size = misfit.residuals.shape
        if not len(self):
            return misfit.chi2, np.full(count, float(size))
        [given] = misfit.given_the_rest([self.rows])
        rest = np.delete(np.arange(size), self.rows)
        normal = (
            Misfit(misfit.residuals[:, rest], misfit.covariances[:, rest[:, None], rest]).chi2
            if len(rest)
            else 0
        )
        scores = self.filter(*given).scores
        # A limit that is kept could not have added to the sum.
        return normal + np.sum(scores**2, axis=1), size - np.sum(self.limits & (scores == 0), axis=1).astype(
            float
        )


@dataclass(frozen=True, eq=False)
class Filter:
    """What each site met when its turn came. The arrays run over the turns, which differ from point to point."""

    turns: Sequence[Distribution]
    places: Indices
    """Each site's turn, (points, sites)."""
    residuals: Array
    covariances: Array
    """The upper triangle, with the normal errors."""
    moments: Array
    """(3, points, turns)"""

    def by_site(self, values: Array) -> Array:
        return np.take_along_axis(values, self.places, axis=1)

    @property
    def totals(self) -> Array:
        return np.asarray(np.einsum("pii->pi", self.covariances))

    @property
    def scores(self) -> Array:
        """Each site's normal score."""
        pairs = zip(self.turns, self.residuals.T, self.totals.T, strict=True)
        return self.by_site(
            np.transpose([site.pull(left, site.true_variance(total)) for site, left, total in pairs])
        )

    def slopes(self) -> tuple[Array, Array]:
        """The derivatives of the summed log density by the residuals and the covariances that were filtered."""
        by_residuals, by_covariances = np.zeros_like(self.residuals), np.zeros_like(self.covariances)
        for index, site in reversed(list(enumerate(self.turns))):
            later, (_, slope, curvature) = slice(index + 1, None), self.moments[:, :, index, None]
            shared, variance = (
                self.covariances[:, index, later],
                site.true_variance(self.covariances[:, index, index]),
            )
            carried = (by_covariances[:, later, later] @ shared[:, :, None])[:, :, 0]
            by_moments = (
                np.ones(len(shared)),
                np.vecdot(shared, by_residuals[:, later]),
                np.vecdot(shared, carried),
            )
            own = np.sum(site.slopes(self.residuals[:, index], variance) * by_moments, axis=1)
            by_residuals[:, index], by_covariances[:, index, index] = own
            by_shared = 0.5 * slope * by_residuals[:, later] + curvature * carried
            by_covariances[:, index, later] = by_covariances[:, later, index] = by_shared
        each = np.arange(len(by_residuals))[:, None, None]
        return self.by_site(by_residuals), by_covariances[each, self.places[:, :, None], self.places[:, None]]
