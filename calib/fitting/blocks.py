"""Experiments that share an error, and so have one likelihood together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from calib.core.arrays import Array, Indices, Points, point_count, positions
from calib.core.data import Data, stacked
from calib.core.files import content_hash
from calib.core.likelihood import DataLikelihood, Misfit
from calib.core.prediction import (
    Cotangent,
    Differentiable,
    FactoredCovariance,
    ForwardModel,
    Prediction,
    Pullback,
)
from calib.fitting.term import Term
from calib.inference.likelihoods.error_model import JointErrors, study_wide
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.likelihoods.nongaussian import likelihood_of
from calib.inference.likelihoods.terms import Errors

MOST_ENTRIES = 4_000_000
"""The numbers that the covariances of one batch of points may hold."""


@dataclass(frozen=True, eq=False)
class ModelLink:
    """The correlation between the errors of several experiments' models, where the posterior lies."""

    experiments: tuple[str, ...]
    observables: tuple[str, ...]
    """Under their qualified names."""
    correlation: Array


@dataclass(frozen=True, eq=False)
class JointModel:
    """Several models as one. Each keeps the size of its error, and `correlation` holds between all observables."""

    parts: Sequence[tuple[ForwardModel, Sequence[str]]]
    """Each model, and those of its observables that are wanted."""
    observables: tuple[str, ...]
    correlation: Array | None
    """None if all are exact."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for model, _ in self.parts for name in model.parameters))

    @property
    def fingerprint(self) -> str:
        return content_hash(*(getattr(model, "fingerprint", "") for model, _ in self.parts), self.correlation)

    def predict(self, points: Points) -> Prediction:
        return self._joined([model.predict(points) for model, _ in self.parts], point_count(points))

    def _joined(self, predictions: Sequence[Prediction], count: int) -> Prediction:
        chosen = [whole.select(names) for whole, (_, names) in zip(predictions, self.parts, strict=True)]
        mean = np.hstack([np.broadcast_to(part.mean, (count, len(part.observables))) for part in chosen])
        if self.correlation is None:
            return Prediction(self.observables, mean)
        sd = np.hstack([np.broadcast_to(part.sd, (count, len(part.observables))) for part in chosen])
        covariance = FactoredCovariance(
            self.correlation, np.empty((mean.shape[1], 0)), np.empty((count, 0)), sd
        )
        return Prediction(self.observables, mean, covariance)


class _DifferentiableJointModel(JointModel):
    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        found = [cast(Differentiable, model).predict_with_pullback(points) for model, _ in self.parts]

        def pullback(by: Cotangent) -> dict[str, Array]:
            gradient: dict[str, Array] = {}
            start = 0
            for (whole, back), (_, names) in zip(found, self.parts, strict=True):
                span, columns = slice(start, start := start + len(names)), positions(names, whole.observables)
                by_mean, by_sd = np.zeros((2, *whole.mean.shape))
                by_mean[:, columns], by_sd[:, columns] = (
                    by.mean[:, span],
                    0 if by.scale is None else by.scale[:, span],
                )
                for name, slope in back(_through_sd(whole, by_mean, by_sd)).items():
                    gradient[name] = gradient.get(name, 0.0) + slope
            return gradient

        return self._joined([whole for whole, _ in found], point_count(points)), pullback


def _through_sd(prediction: Prediction, by_mean: Array, by_sd: Array) -> Cotangent:
    """The derivatives by a prediction's parts, from those by its means and standard deviations."""
    if not isinstance(covariance := prediction.covariance, FactoredCovariance):
        by_diagonal = by_sd / np.where(prediction.sd > 0, 2 * prediction.sd, np.inf)
        return Cotangent(
            by_mean, matrices=by_diagonal[:, None] * np.eye(by_sd.shape[1]) if covariance else None
        )
    scale, sd = 1.0 if covariance.scale is None else covariance.scale, prediction.sd
    by_variances = (by_sd * scale**2 / np.where(sd > 0, 2 * sd, np.inf)) @ covariance.basis**2
    return Cotangent(
        by_mean, by_variances, None if covariance.scale is None else by_sd * sd / np.where(scale, scale, 1)
    )


@dataclass(frozen=True, eq=False)
class TermBlock:
    """Terms whose errors are independent of all others'. In a block of several, observables go by qualified names."""

    terms: tuple[Term, ...]
    link: ModelLink | None = None

    def prefix(self, term: Term) -> str:
        return term.qualified("") if len(self.terms) > 1 else ""

    def rows(
        self, term: Term, names: Sequence[str] | None = None, among: Sequence[str] | None = None
    ) -> Indices:
        """Where the observables of `term` stand; by default its fitted ones, among the block's."""
        prefix, names = self.prefix(term), term.data.observables if names is None else names
        return positions([prefix + name for name in names], self.data.observables if among is None else among)

    @cached_property
    def data(self) -> Data:
        return self.data_with({})

    def data_with(self, others: Mapping[Term, Data]) -> Data:
        """The fitted data, with `others` in place of those of some terms."""
        parts = [others.get(term, term.data) for term in self.terms]
        return parts[0] if len(parts) == 1 else stacked(parts, list(map(self.prefix, self.terms)))

    def _errors(self, others: Mapping[Term, Data]) -> JointErrors:
        return JointErrors(
            [(self.prefix(term), term.errors, others.get(term, term.data)) for term in self.terms]
        )

    def errors_with(self, others: Mapping[Term, Data]) -> Errors:
        """The errors of `data_with(others)`."""
        source = self._errors(others) if len(self.terms) > 1 else self.terms[0].errors
        return source.on(self.data_with(others))

    def model_with(self, others: Mapping[Term, Sequence[str]]) -> ForwardModel:
        """A model of the fitted observables, with `others` in place of those of some terms."""
        wanted = {term: others.get(term, term.data.observables) for term in self.terms}
        parts = [(term.forward_of(names), names) for term, names in wanted.items()]
        if len(parts) == 1:
            return parts[0][0]
        observables = tuple(term.qualified(name) for term, names in wanted.items() for name in names)
        correlation = None
        if self.link:
            known = np.flatnonzero(np.isin(observables, self.link.observables))
            rows, correlation = (
                positions([observables[row] for row in known], self.link.observables),
                np.eye(len(observables)),
            )
            correlation[np.ix_(known, known)] = self.link.correlation[np.ix_(rows, rows)]
        smooth = all(isinstance(model, Differentiable) for model, _ in parts)
        return (_DifferentiableJointModel if smooth else JointModel)(parts, observables, correlation)

    @cached_property
    def likelihood(self) -> DataLikelihood:
        if len(self.terms) == 1:
            return self.terms[0].likelihood
        name, heavy = (
            " and ".join(term.name for term in self.terms),
            any(term.errors.dof for term in self.terms),
        )
        return likelihood_of(self.model_with({}), self.data, self._errors({}), name, heavy)

    def model_covariance(self, points: Points) -> Array | None:
        """The models' own covariance, averaged over some of the points. None if they are exact."""
        covariance = self.likelihood.predict(few_of(points, len(self.data))).covariance
        return None if covariance is None else covariance.mean()

    def typical_misfit(self, points: Points) -> Misfit:
        """One normal misfit for all the points: their mean residual and their mean covariance."""
        likelihood = self.likelihood
        if not isinstance(likelihood, GaussianLikelihood):
            misfit = likelihood.misfit(few_of(points, len(self.data)))
            return Misfit(misfit.residuals.mean(axis=0)[None], misfit.covariances.mean(axis=0)[None])
        errors, own = likelihood.errors, self.model_covariance(points)
        residuals = self.data.values + errors.offsets - likelihood.predict(points).mean.mean(axis=0)
        return errors.sites.as_normal(
            Misfit(residuals[None], (errors.mean_covariance(points) + (0 if own is None else own))[None])
        )


def few_of(points: Points, observables: int) -> dict[str, Array]:
    """As many of the points, evenly spread, as leave room for one covariance matrix each."""
    count = point_count(points)
    rows = np.linspace(0, count - 1, min(count, int(np.clip(MOST_ENTRIES // observables**2, 4, 200)))).astype(
        int
    )
    return {name: np.broadcast_to(values, count)[rows].astype(float) for name, values in points.items()}


def blocks_of(terms: Sequence[Term], links: Sequence[ModelLink]) -> list[TermBlock]:
    """Join the terms that a link or a labelled error ties together."""
    groups = tied(terms, [link.experiments for link in links])
    return [
        TermBlock(
            group, next((link for link in links if {*link.experiments} & {term.name for term in group}), None)
        )
        for group in groups
    ]


def tied(terms: Sequence[Term], ties: Sequence[Sequence[str]]) -> list[tuple[Term, ...]]:
    """The groups of terms that `ties` of names, and labelled errors with `within = "study"`, join."""
    labels: dict[str, list[str]] = {}
    for term in terms:
        for label in study_wide(term.data.components):
            labels.setdefault(label, []).append(term.name)
    owners = {term.name: index for index, term in enumerate(terms)}
    for tie in (*ties, *labels.values()):
        joined = {owners[name] for name in tie if name in owners}
        owners = {name: min(joined) if owner in joined else owner for name, owner in owners.items()}
    return [
        tuple(term for term in terms if owners[term.name] == owner)
        for owner in dict.fromkeys(owners.values())
    ]
