"""A user's function of what other models predict, with their error carried through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from calib.core.arrays import Array, Points, as_matrix, as_points, point_count, positions
from calib.core.errors import InputError
from calib.core.files import content_hash
from calib.core.prediction import (
    Cotangent,
    DenseCovariance,
    Differentiable,
    FactoredCovariance,
    ForwardModel,
    Prediction,
    Pullback,
)
from calib.runtime.differences import Stencil
from calib.runtime.functions import BoundFunction

_STEP, _SMALL_STEP = 3**0.5, 1e-4
"""The steps of the differences, in standard deviations. The first makes the mean and variance of a squared output exact."""


@dataclass(frozen=True, eq=False)
class Joined:
    """A model that joins the observables of independent ones."""

    models: Sequence[ForwardModel]
    sources: Mapping[str, tuple[int, str]]
    """For each observable, which model predicts it, and under what name."""

    @classmethod
    def of(cls, models: Mapping[str, ForwardModel], first: ForwardModel | None = None) -> "Joined":
        """Join models. An observable is EXPERIMENT.NAME, and NAME if only one has it. `first` keeps its names."""
        owners: dict[str, list[tuple[int, str]]] = {}
        for index, (prefix, model) in enumerate(models.items()):
            for name in model.observables:
                for key in (name, f"{prefix}.{name}") if prefix else (name,):
                    owners.setdefault(key, []).append((index, name))
        owners |= {name: [(len(models), name)] for name in (first.observables if first else ())}
        sources = {key: found[0] for key, found in owners.items() if len(found) == 1}
        return cls([*models.values(), *filter(None, [first])], sources)

    def select(self, observables: Sequence[str]) -> "Joined":
        return replace(self, sources={name: self.sources[name] for name in observables})

    @property
    def observables(self) -> tuple[str, ...]:
        return tuple(self.sources)

    @property
    def _used(self) -> dict[int, ForwardModel]:
        return {index: self.models[index] for index, _ in self.sources.values()}

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for model in self._used.values() for name in model.parameters))

    @property
    def fingerprint(self) -> str:
        return content_hash(*(getattr(model, "fingerprint", "") for model in self._used.values()))

    def predict(self, points: Points) -> Prediction:
        owners, names = zip(*self.sources.values(), strict=True) if self.sources else ((), ())
        mean, covariance = np.empty((point_count(points), len(names))), None
        for index, model in self._used.items():
            columns = np.flatnonzero(np.equal(owners, index))
            part = model.predict(points).select([names[column] for column in columns])
            mean[:, columns] = part.mean
            if part.covariance is not None:
                covariance = np.zeros((*mean.shape, len(names))) if covariance is None else covariance
                covariance[:, columns[:, None], columns] = part.covariance.dense()
        return Prediction(self.observables, mean, None if covariance is None else DenseCovariance(covariance))


@dataclass(frozen=True, eq=False)
class Composed:
    """A model that is a `function` of the parameters, and of the observables `function.outputs` of the model `upstream`."""

    function: BoundFunction
    upstream: ForwardModel
    observables: tuple[str, ...]
    stencil: Stencil | None = None
    """The steps in the function's parameters that give its derivatives."""

    @classmethod
    def probe(
        cls, function: BoundFunction, upstream: ForwardModel, points: Mapping[str, Array]
    ) -> "Composed":
        """Try the function at a few points, to learn its observables and to find mistakes early."""
        function = reading(function, upstream, points)
        outputs = outputs_of(function, upstream, points)
        observables = tuple(function.columns(points, outputs))
        function.require_batching(points, outputs)
        stencil = Stencil.around(as_matrix(points, function.parameters))
        return cls(function, narrowed(upstream, function.outputs), observables, stencil)

    def after(self, upstream: ForwardModel) -> "Composed":
        """The same function of another model. It has gradients if that has, unless it is a solver."""
        smooth = isinstance(upstream, Differentiable) and self.stencil and not self.function.may_fail
        return (_DifferentiableComposed if smooth else Composed)(
            self.function, upstream, self.observables, self.stencil
        )

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.upstream.parameters, *self.function.parameters)))

    @property
    def origin(self) -> str:
        return self.function.origin

    @property
    def fingerprint(self) -> str:
        return content_hash(self.function.fingerprint, getattr(self.upstream, "fingerprint", ""))

    def predict(self, points: Points) -> Prediction:
        return self._carried(points, self.upstream.predict(points).select(self.function.outputs))

    def _carried(self, points: Points, given: Prediction) -> Prediction:
        """The upstream error passes through to second order, by the divided differences of Nørgaard et al. (2000)."""
        outputs = np.broadcast_to(given.mean, (point_count(points), len(given.observables)))
        centre = self._at(points, outputs[:, None])[:, 0]
        if given.covariance is None:
            return Prediction(self.observables, centre)
        sd = np.where(given.sd > 0, given.sd, 1.0)
        correlation = given.covariance.dense() / sd[:, :, None] / sd[:, None, :]
        # Unlike eigenvectors, this root varies smoothly from point to point.
        steps = np.linalg.cholesky(correlation + 1e-9 * np.eye(sd.shape[1])).mT * given.sd[:, None, :]
        slopes, bends = self._differences(points, outputs, centre, steps, _STEP)
        if (lost := ~np.isfinite(bends)).any():
            # The wide steps left the function's domain, as below zero for a logarithm.
            slopes[lost] = self._differences(points, outputs, centre, steps, _SMALL_STEP)[0][lost]
            bends[lost] = 0
        slopes = np.where(np.isfinite(centre[:, None]), slopes, 0)
        covariance = slopes.mT @ slopes + (_STEP**2 - 1) / 4 * bends.mT @ bends
        return Prediction(self.observables, centre + bends.sum(axis=1) / 2, DenseCovariance(covariance))

    def draw(self, points: Points, rng: np.random.Generator) -> Array:
        """One exact draw at each point, with the upstream error."""
        outputs = self.upstream.predict(points).select(self.function.outputs).draw(rng)
        return self._at(points, outputs[:, None])[:, 0]

    def jacobian(self, points: Points) -> Array:
        """The derivatives by the upstream outputs, averaged over the points: (observables, outputs)."""
        given = self.upstream.predict(points).select(self.function.outputs)
        scale = np.where(given.sd.mean(axis=0) > 0, given.sd.mean(axis=0), 1.0)
        slopes, _ = self._differences(
            points, given.mean, given.mean[:, :1], np.diag(scale)[None], _SMALL_STEP
        )
        return np.asarray(np.nanmean(slopes, axis=0).T / scale)

    def _differences(
        self, points: Points, outputs: Array, centre: Array, steps: Array, size: float
    ) -> tuple[Array, Array]:
        """First and second derivatives along each step: (points, steps, observables)."""
        with np.errstate(all="ignore"):
            up, down = (self._at(points, outputs[:, None] + sign * size * steps) for sign in (1, -1))
            return (up - down) / (2 * size), (up + down - 2 * centre[:, None]) / size**2

    def _at(self, points: Points, outputs: Array) -> Array:
        """The values for outputs shaped (points, versions, outputs). A point ruled out upstream stays so."""
        count, versions, _ = outputs.shape
        flat, names = outputs.reshape(count * versions, -1), self.function.parameters
        own = np.broadcast_to(as_matrix(points, names), (count, len(names))).repeat(versions, axis=0)
        values, possible = np.full((len(flat), len(self.observables)), np.inf), ~np.isinf(flat).any(axis=1)
        if possible.any():
            given = as_points(own[possible], names), as_points(flat[possible], self.function.outputs)
            columns = self.function.columns(*given)
            order = positions(self.observables, list(columns))
            values[possible] = np.column_stack(list(columns.values()))[:, order]
        return values.reshape(count, versions, -1)


class _DifferentiableComposed(Composed):
    def predict_with_pullback(self, points: Points) -> tuple[Prediction, Pullback]:
        """The gradient takes the function to be straight across the upstream error, which the density does not.

        It only steers a sampler's moves, and the density judges them.
        """
        assert self.stencil
        whole, upstream_back = cast(Differentiable, self.upstream).predict_with_pullback(points)
        given, names, count = (
            whole.select(self.function.outputs),
            self.function.parameters,
            point_count(points),
        )
        size, columns = len(given.observables), positions(given.observables, whole.observables)
        arguments = np.hstack(
            [np.broadcast_to(part, (count, part.shape[1])) for part in (given.mean, as_matrix(points, names))]
        )
        scale = np.mean(np.abs(np.nan_to_num(given.mean, posinf=0, neginf=0)) + given.sd, axis=0)
        stencil = Stencil(np.r_[np.zeros(size), self.stencil.centre], np.r_[scale, self.stencil.spread])
        with np.errstate(all="ignore"):
            slopes = stencil.derivatives(
                lambda matrix: self._at(as_points(matrix[:, size:], names), matrix[:, None, :size])[:, 0],
                arguments,
            )[1]

        def pullback(by: Cotangent) -> dict[str, Array]:
            by_arguments, by_mean = (
                np.einsum("pao,po->pa", slopes, by.mean),
                np.zeros((count, len(whole.observables))),
            )
            by_mean[:, columns], by_variances, by_scale = by_arguments[:, :size], None, None
            if isinstance(covariance := given.covariance, FactoredCovariance) and by.matrices is not None:
                matrices = slopes[:, :size] @ by.matrices @ slopes[:, :size].mT
                basis = (
                    covariance.basis
                    if covariance.scale is None
                    else covariance.scale[:, :, None] * covariance.basis
                )
                by_variances = np.sum(matrices @ basis * basis, axis=1)
                if covariance.scale is not None:
                    by_scale, inner = np.zeros_like(by_mean), replace(covariance, scale=None).dense()
                    by_scale[:, columns] = 2 * np.einsum("pij,pj->pi", matrices * inner, covariance.scale)
            gradient = dict(upstream_back(Cotangent(by_mean, by_variances, by_scale)))
            for name, slope in as_points(by_arguments[:, size:], names).items():
                gradient[name] = gradient.get(name, 0.0) + slope
            return gradient

        return self._carried(points, given), pullback


def narrowed(upstream: ForwardModel, observables: Sequence[str]) -> ForwardModel:
    return upstream.select(observables) if isinstance(upstream, Joined) else upstream


def outputs_of(
    function: BoundFunction, upstream: ForwardModel, points: Points, rng: np.random.Generator | None = None
) -> dict[str, Array]:
    """What `function` takes from `upstream`: the mean, or with `rng` a draw."""
    prediction = narrowed(upstream, function.outputs).predict(points).select(function.outputs)
    return as_points(prediction.draw(rng) if rng else prediction.mean, function.outputs)


def reading(function: BoundFunction, upstream: ForwardModel, points: Points, x: Any = None) -> BoundFunction:
    """The function with only those outputs that it reads, so that no other is emulated or computed for it."""
    read = set(function.keywords)
    if function.mapping:
        # One that needs a real dictionary is given everything.
        with suppress(InputError, TypeError, AttributeError):
            outputs = outputs_of(function, upstream, points)
            function.call(points, outputs, x, view=lambda given: _Recorded(given, read.add))
            if read:
                return replace(function, outputs=tuple(name for name in function.outputs if name in read))
    return function


@dataclass(frozen=True, eq=False)
class _Recorded(Mapping[str, Array]):
    given: Mapping[str, Array]
    record: Callable[[str], None]

    def __getitem__(self, name: str) -> Array:
        self.record(name)
        return self.given[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.given)

    def __len__(self) -> int:
        return len(self.given)
