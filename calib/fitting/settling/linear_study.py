"""A whole study, linearised across the draws of a first fit. Any errors can then be tried without calling a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from calib.core.arrays import Array
from calib.core.likelihood import Misfit
from calib.fitting.blocks import TermBlock
from calib.fitting.calibration import Calibration
from calib.fitting.linear import Linearised, leading_directions
from calib.fitting.settling.regression import Knowledge, LinearProblem
from calib.fitting.term import Term
from calib.inference.likelihoods.gaussian import GaussianLikelihood

_PRIOR_DRAWS, _PREDICTED_DRAWS, _TRIED_DRAWS = 4000, 128, 32
_MOST_BENDS = 8
"""The number of directions in which the predictions may depart from a plane. Each gets a coefficient."""
_WIDEST = 100.0
"""In the first fit's standard deviations, the most that the prior counts for when errors are made normal."""


@dataclass(frozen=True, eq=False)
class LinearStudy:
    """The coefficients are the parameters, standardised by the `draws`, and then those of the bends."""

    calibration: Calibration
    draws: Array

    @cached_property
    def points(self) -> dict[str, Array]:
        return self.calibration.parameters.points(self.draws)

    @cached_property
    def _frame(self) -> Linearised:
        return Linearised(self.draws, self.draws)

    @cached_property
    def _prior_draws(self) -> Array:
        return self.calibration.parameters.draw(_PRIOR_DRAWS, np.random.default_rng(0))

    @cached_property
    def prior_predictions(self) -> dict[str, Array]:
        """By experiment, all its observables at some draws from the prior."""
        points = self.calibration.parameters.points(self._prior_draws[:_PREDICTED_DRAWS])
        with np.errstate(all="ignore"):
            return {term.name: _predicted(term, points) for term in self.calibration.fitted_terms}

    @cached_property
    def _planes(self) -> dict[str, tuple[Array, Array]]:
        """By experiment, the mean of all its observables, and their slopes (coefficients, observables)."""
        names, planes, bends = self.calibration.parameters.names, {}, {}
        for term in self.calibration.fitted_terms:
            used = np.isin(names, term.forward.parameters)
            linear = Linearised(
                self.draws[:, used], np.nan_to_num(_predicted(term, self.points), posinf=0, neginf=0)
            )
            slopes = np.zeros((len(names), len(term.observables)))
            slopes[used] = linear.slopes
            planes[term] = linear.centre, slopes
            bends[term] = linear.predictions - linear.centre - self._frame.standard @ slopes
        pulls = np.hstack([bend[:, : len(term.data)] / term.data.errors for term, bend in bends.items()])
        scores = pulls @ leading_directions(pulls, _MOST_BENDS).T
        scores = scores[:, scores.std(axis=0) > 1e-4]
        scores /= scores.std(axis=0) * len(scores)
        return {
            term.name: (centre, np.vstack([slopes, scores.T @ bends[term]]))
            for term, (centre, slopes) in planes.items()
        }

    @cached_property
    def prior(self) -> Knowledge:
        """A normal distribution like the prior, within its bounds, times the likelihoods that are not of data."""
        parameters, prior = self.calibration.parameters, self._frame.standardised(self._prior_draws)
        size, count = len(next(iter(self._planes.values()))[1]), prior.shape[1]
        # Quantiles give the spread, since a prior may have no variance.
        low, centre, high = np.quantile(prior, [0.05, 0.5, 0.95], axis=0)
        sd, ranks = (high - low) / 3, prior.argsort(axis=0).argsort(axis=0)
        correlation = np.atleast_2d(np.corrcoef(ranks.T)) if parameters.tied else np.eye(count)
        root = np.linalg.inv(np.linalg.cholesky(correlation + 1e-9 * np.eye(count))) / sd
        rows = np.eye(size, size + 1)
        rows[:count, :count], rows[:count, -1] = root, root @ centre
        bounds = self._frame.standardised(np.transpose([each.bounds for each in parameters.priors.values()]))
        return Knowledge(rows.T @ rows + self._further(size), float(np.log(root.diagonal()).sum()), bounds)

    def _further(self, size: int) -> Array:
        """The gram of a parabola through the likelihoods that are not of data."""
        gram, own = np.zeros((size + 1, size + 1)), self.calibration.log_likelihood
        used = np.flatnonzero(np.isin(self.calibration.parameters.names, own.parameters if own else ()))
        pairs = list(combinations_with_replacement([*used, size], 2))
        if (
            not own
            or 2 * len(pairs) > len(self.draws)
            or not np.isfinite(logs := own.log_likelihood(self.points)).all()
        ):
            return gram
        values = np.zeros((len(self.draws), size + 1))
        values[:, used], values[:, -1] = self._frame.standard[:, used], -1
        first, second = np.transpose(pairs)
        gram[first, second] = np.linalg.lstsq(values[:, first] * values[:, second], logs.max() - logs)[0]
        gram += gram.T
        curvatures, axes = np.linalg.eigh(gram[:-1, :-1])
        gram[:-1, :-1] = (axes * np.maximum(curvatures, 0)) @ axes.T
        return gram

    @cached_property
    def _model_covariances(self) -> dict[tuple[str, ...], Array | None]:
        return {_key(block): block.model_covariance(self.points) for block in self.calibration.blocks}

    def _centre(self, block: TermBlock) -> Array:
        """The first fit's mean prediction of the block's data."""
        return np.concatenate([self._planes[term.name][0][: len(term.data)] for term in block.terms])

    def regression(self, block: TermBlock) -> LinearProblem:
        """The data of a block of this study, whose terms may have other errors, with the prior alone."""
        slopes = np.vstack([self._planes[term.name][1][:, : len(term.data)].T for term in block.terms])
        if not isinstance(likelihood := block.likelihood, GaussianLikelihood):
            [residuals], [covariance] = block.typical_misfit(self.points)
            return LinearProblem(self.prior, np.column_stack([slopes, residuals]), covariance)
        errors, own = likelihood.errors, self._model_covariances[_key(block)]
        residuals = block.data.values + errors.offsets - self._centre(block)
        covariance = errors.mean_covariance(self.points) + (0 if own is None else own)
        log_ratio = 0.0
        if len(errors.sites):
            free = (
                slopes
                @ np.linalg.inv(self.prior.gram[:-1, :-1] + np.eye(slopes.shape[1]) / _WIDEST**2)
                @ slopes.T
            )
            misfit = Misfit(residuals[None], (covariance + free)[None])
            normal = errors.sites.as_normal(misfit)
            covariance = covariance + np.diag((normal.covariances - misfit.covariances)[0].diagonal())
            residuals, log_ratio = normal.residuals[0], float(errors.sites.log_ratio(misfit, normal)[0])
        return LinearProblem(self.prior, np.column_stack([slopes, residuals]), covariance, log_ratio)

    def posterior(self, regressions: Mapping[TermBlock, LinearProblem]) -> Knowledge:
        known = self.prior
        for regression in regressions.values():
            known = known.updated(*regression.information)
        return known

    def expected(self, term: Term, known: Knowledge | None = None) -> dict[str, float]:
        """The prediction of each observable at the best fit, or by default at the first fit."""
        centre, slopes = self._planes[term.name]
        return dict(
            zip(
                term.observables,
                (centre if known is None else centre + known.mean @ slopes).tolist(),
                strict=True,
            )
        )

    def holds_for(self, regressions: Mapping[TermBlock, LinearProblem]) -> bool:
        """Whether the models are still linear, within these errors, across the posterior that they give."""
        known, parameters, count = (
            self.posterior(regressions),
            self.calibration.parameters,
            self.draws.shape[1],
        )
        values, vectors = np.linalg.eigh(known.covariance[:count, :count])
        normal = np.random.default_rng(0).standard_normal((4 * _TRIED_DRAWS, count))
        standard = known.mean[:count] + normal @ (vectors * np.sqrt(np.maximum(values, 0))).T
        tried = self.draws.mean(axis=0) + standard * self.draws.std(axis=0)
        kept = np.flatnonzero(parameters.allowed(tried))[:_TRIED_DRAWS]
        squares = np.zeros(len(kept))
        for block, regression in regressions.items() if len(kept) else ():
            with np.errstate(all="ignore"):
                predicted = block.likelihood.predict(parameters.points(tried[kept])).mean
            misses = np.nan_to_num(
                predicted - self._centre(block) - standard[kept] @ regression.columns[:, :count].T
            ).clip(-1e100, 1e100)
            # The bends of the first fit count too: they must not excuse a misfit.
            misses = np.vstack([misses, regression.columns[:, count:-1].T])
            found = LinearProblem(self.prior, misses.T, regression.covariance).information[0].diagonal()
            squares += found[: len(kept)] + found[len(kept) :].sum()
        return bool(len(kept) and np.median(squares) < 1)

    def distance_to(self, draws: Array) -> float:
        """The largest gap between the means of the first fit and of other `draws`, in their joint standard deviations."""
        return float(
            np.max(
                np.abs(draws.mean(axis=0) - self.draws.mean(axis=0))
                / np.hypot(draws.std(axis=0), self.draws.std(axis=0))
            )
        )


def _predicted(term: Term, points: dict[str, Array]) -> Array:
    mean = term.forward.predict(points).select(term.observables).mean
    return np.broadcast_to(mean, (len(next(iter(points.values()))), mean.shape[1]))


def _key(block: TermBlock) -> tuple[str, ...]:
    return tuple(term.name for term in block.terms)
