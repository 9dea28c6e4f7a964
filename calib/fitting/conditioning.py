"""Every error term, given the fitted data. That turns the model's predictions into those of the true values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from calib.core.arrays import Array, Indices, Points, as_matrix, point_count, positions
from calib.core.components import Component
from calib.core.data import Data, stacked
from calib.core.prediction import ForwardModel
from calib.fitting.blocks import TermBlock
from calib.fitting.term import Term
from calib.inference.likelihoods.terms import UNMEASURED

_MOST_WORK, _MOST_BINS, _MOST_ENTRIES = 2e10, 48, 1_000_000


@dataclass(frozen=True, eq=False)
class ConditionalNormal:
    """A normal distribution of some observables at each draw. The draws of one bin have the same covariance."""

    means: Array
    """(draws, observables)"""
    variances: Array
    bins: list[tuple[Indices, Array]]
    """The draws of each bin, and the covariance of the observables that were not fitted, which come last."""

    @property
    def sd(self) -> Array:
        """Over all draws."""
        return np.asarray(np.sqrt(self.means.var(axis=0) + self.variances.mean(axis=0)))

    @property
    def covariance(self) -> Array:
        """That of the observables that were not fitted, over all draws."""
        within = sum(len(rows) * covariance for rows, covariance in self.bins) / len(self.means)
        return np.asarray(within + np.cov(self.means[:, -len(self.bins[0][1]) :], rowvar=False))

    def draw(self, rng: np.random.Generator) -> Array:
        """One value at each draw. Those of the observables that were not fitted are drawn jointly."""
        normal = rng.standard_normal(self.means.shape)
        errors = np.sqrt(self.variances) * normal
        for rows, covariance in self.bins:
            if count := len(covariance):
                sd = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
                values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
                errors[rows, -count:] = (
                    normal[rows, -count:] @ (vectors * np.sqrt(np.maximum(values, 0))).T * sd
                )
        return np.asarray(self.means + errors)


class OutsideMeasurements(NamedTuple):
    """Outside results as normal measurements of some of a model's `observables`: `picks` times those."""

    observables: tuple[str, ...]
    picks: Array
    values: Array
    """(draws, measurements). They vary where a result measures parameters too."""
    covariance: Array


@dataclass(frozen=True, eq=False)
class Conditioning:
    """The errors of a `block` given its data, at draws of the posterior.

    A factorisation at each draw would take too long, so draws with like sizes of the errors borrow that of the middle one.
    """

    block: TermBlock
    points: Points
    outside: Callable[[Term, Points], OutsideMeasurements | None] = lambda term, points: None

    @cached_property
    def _bins(self) -> list[tuple[Indices, int, Array, Array]]:
        """Each bin's draws, the middle one, the Cholesky factor there, and the draws' whitened residuals."""
        likelihood, count = self.block.likelihood, point_count(self.points)
        prediction = likelihood.predict(self.points)
        sizes = np.hstack(
            [
                as_matrix(self.points, likelihood.nuisance) * np.ones((count, 1)),
                prediction.sd.mean(axis=1)[:, None],
            ]
        )
        varied = (
            np.ptp(sizes, axis=0).any()
            or self.block.data.limits
            or any(term.errors.dof for term in self.block.terms)
        )
        number = (
            min(count, int(np.clip(_MOST_WORK / len(self.block.data) ** 3, 3, _MOST_BINS))) if varied else 1
        )
        ranks = sizes.argsort(axis=0, kind="stable").argsort(axis=0) * (np.ptp(sizes, axis=0) > 0)
        # The model's own error counts only where no size is sampled.
        order = np.argsort(ranks[:, : max(len(likelihood.nuisance), 1)].sum(axis=1), kind="stable")
        bins, draws = [], np.array_split(order, number)
        middles = [rows[len(rows) // 2] for rows in draws]
        misfits = (
            pair
            for points in self._batches(middles, len(self.block.data))
            for pair in zip(*likelihood.misfit(points), strict=True)
        )
        for rows, middle, (residuals, covariance) in zip(draws, middles, misfits, strict=True):
            factor = np.linalg.cholesky(covariance)
            residuals = residuals + prediction.mean[middle] - prediction.mean[rows]
            bins.append((rows, middle, factor, linalg.solve_triangular(factor, residuals.T, lower=True)))
        return bins

    def _at(self, rows: Indices | list[int]) -> dict[str, Array]:
        count = point_count(self.points)
        return {name: np.broadcast_to(each, count)[rows].astype(float) for name, each in self.points.items()}

    def _batches(self, rows: list[int], observables: int) -> Iterator[dict[str, Array]]:
        """The points in batches that leave room for a covariance at each."""
        size = max(1, _MOST_ENTRIES // observables**2)
        return (self._at(rows[start : start + size]) for start in range(0, len(rows), size))

    def _covariances(
        self, term: Term, data: Data, measured: bool, model: ForwardModel | None
    ) -> Iterator[Array]:
        """In each bin, among the block's observables with `data` as those of `term`."""
        errors, names = self.block.errors_with({term: data}), self.block.data_with({term: data}).observables
        terms = [
            each
            for each in errors.terms
            if each.of_model or (measured and not each.name.endswith(f": {UNMEASURED}") and each.name)
        ]
        fixed = errors.mean_covariance(self.points, [each for each in terms if not each.parameters])
        sampled = [each for each in terms if each.parameters]
        for points in self._batches([middle for _, middle, _, _ in self._bins], len(names)):
            own = model and model.predict(points).select(names).covariance
            for row, matrix in enumerate(own.dense() if own else np.zeros(point_count(points))):
                point = {name: values[[row]] for name, values in points.items()}
                yield fixed + errors.mean_covariance(point, sampled) + matrix

    def _outside_rows(
        self,
        term: Term,
        wanted: tuple[str, ...],
        outside: OutsideMeasurements,
        rows: Indices,
        middle: int,
        factor: Array,
        white: Array,
        cross: Array,
    ) -> tuple[Array, Array] | None:
        """The further rows of a bin's `cross` and `white` with the outside results as data. None for an exact model."""
        block = self.block
        model = block.model_with(
            {term: tuple(dict.fromkeys((*term.data.observables, *wanted, *outside.observables)))}
        )
        if (covariance := (whole := model.predict(self._at([middle]))).covariance) is None:
            return None
        fitted = positions(block.data.observables, whole.observables)
        own, theirs = (block.rows(term, names, whole.observables) for names in (wanted, outside.observables))
        with_all = outside.picks @ covariance.dense()[0, theirs]
        shared = linalg.solve_triangular(factor, with_all[:, fitted].T, lower=True)
        root = np.linalg.cholesky(
            with_all[:, theirs] @ outside.picks.T + outside.covariance - shared.T @ shared
        )
        residuals = outside.values[rows].T - outside.picks @ model.predict(self._at(rows)).mean[:, theirs].T
        return np.linalg.solve(root, with_all[:, own] - shared.T @ cross), np.linalg.solve(
            root, residuals - shared.T @ white
        )

    def given(
        self, term: Term, data: Data, means: Array, *, measured: bool = False, of_model: bool = True
    ) -> ConditionalNormal:
        """The distribution of some observables, given the fitted data.

        Args:
            term: Whose observables they are.
            data: The term's fitted data, followed by further points.
            means: The bare model's values at each draw: for all of `data`, or only for the further points.
            measured: Whether the measurements are meant, with the errors that they share with the fitted ones. By default
                it is the true values.
            of_model: Whether the forward model predicts them, so that its own error is a part.
        """
        block, further = self.block, len(data) - len(term.data)
        names = block.data_with({term: data}).observables
        fitted, own = (
            positions(block.data.observables, names),
            block.rows(term, data.observables[-means.shape[1] :], names),
        )
        model = block.model_with({term: data.observables}) if of_model else None
        means, variances, bins = means.copy(), np.empty(means.shape), []
        outside = self.outside(term, self.points) if of_model else None
        for (rows, middle, factor, white), covariance in zip(
            self._bins, self._covariances(term, data, measured, model), strict=True
        ):
            cross = linalg.solve_triangular(
                factor, covariance[np.ix_(fitted, own)], lower=True, check_finite=False
            )
            if outside and (
                more := self._outside_rows(
                    term, data.observables[-means.shape[1] :], outside, rows, middle, factor, white, cross
                )
            ):
                cross, white = np.vstack([cross, more[0]]), np.vstack([white, more[1]])
            means[rows] += white.T @ cross
            variances[rows] = np.maximum(covariance[own, own] - np.sum(cross**2, axis=0), 0)
            last = slice(len(own) - further, None)
            bins.append((rows, covariance[np.ix_(own[last], own[last])] - cross[:, last].T @ cross[:, last]))
        return ConditionalNormal(means, variances, bins)


def with_held_out(term: Term) -> Data:
    """The fitted data and then the held-out, with the errors that they share."""
    if not len(term.held_out):
        return term.data
    names = (*term.data.observables, *term.held_out.observables)
    return term.measured.select(names) if term.measured else stacked([term.data, term.held_out])


def with_unmeasured(
    term: Term, measured: Data, places: Data, values: Array, spreads: Array | None = None
) -> Data:
    """`measured`, and then points at `places` where the model gives `values`, with the errors that they would be given.

    Those errors only serve a term that is in units of them. They are read off between the fitted points of the group; or
    else by the `spreads` across the prior, of the fitted and then of the further points.
    """
    fitted, own = term.data, term.errors.rows(term.data).own
    errors = np.full(len(places), np.exp(np.mean(np.log(own))))
    if spreads is not None and (varied := spreads[: len(fitted)] > 0).any():
        errors = np.median(own[varied] / spreads[: len(fitted)][varied]) * spreads[len(fitted) :]
    for group in set(places.groups) & set(fitted.groups):
        known = np.flatnonzero((np.array(fitted.groups) == group) & np.isfinite(fitted.x))
        known, rows = (
            known[np.argsort(fitted.x[known])],
            (np.array(places.groups) == group) & np.isfinite(places.x),
        )
        if len(known):
            errors[rows] = np.exp(np.interp(places.x[rows], fitted.x[known], np.log(own[known])))
    errors = np.maximum(errors, 1e-9 * own.min())
    placed = replace(
        places,
        values=np.nan_to_num(values, posinf=0, neginf=0),
        covariance=np.diag(errors**2),
        components=(Component(UNMEASURED, errors),),
    )
    return stacked([measured, placed])


def unmeasured_places(term: Term) -> Data:
    """Where the predicted observables lie. One without a group joins the data's, if those have only one."""
    listed, groups = term.unmeasured, set(term.data.groups)
    names = [name for name in term.predicted if name not in listed.observables]
    own = [next(iter(groups)) if len(groups) == 1 else f"{name} alone" for name in names]
    if len(groups) == 1:
        listed = replace(listed, groups=tuple(group or next(iter(groups)) for group in listed.groups))
    return stacked([listed, Data.from_errors(names, np.zeros(len(names)), 1.0, groups=own)]).select(
        term.predicted
    )
