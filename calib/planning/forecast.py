"""An emulator's error against the data's where the posterior lives, and what a smaller one would gain."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, Points, as_matrix
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior
from calib.core.prediction import Prediction
from calib.emulation.lookahead import Lookahead
from calib.emulation.surrogate import Surrogate
from calib.emulation.uncertainty import as_correlation
from calib.fitting.linear import Linearised
from calib.fitting.term import Term

_DRAWS, _TARGETS, _CORRELATION_DRAWS = 1000, 256, 16


@dataclass(frozen=True)
class Forecast:
    error_ratio: float
    """The emulator's error over the data's: sqrt(tr(C^-1 S) / n) for their covariances S and C."""
    widths: Mapping[str, float]
    """Each parameter's posterior standard deviation, over its present one."""


@dataclass(frozen=True, eq=False)
class VarianceForecast:
    """One emulator, seen from a posterior."""

    term: Term
    emulator: Surrogate
    parameters: Parameters
    draws: Array
    """Of the free parameters, in random order."""

    @classmethod
    def of(
        cls, term: Term, parameters: Parameters, posterior: Posterior, rng: np.random.Generator
    ) -> "VarianceForecast":
        assert term.surrogate is not None
        draws = rng.permutation(as_matrix(posterior.points, parameters.names))[:_DRAWS]
        return cls(term, term.surrogate.select(term.outputs_for(term.data.observables)), parameters, draws)

    def own(self, values: Array) -> dict[str, Array]:
        """Values of the free parameters as the emulator's inputs, under its names."""
        given = self.term.renaming.own_points(self.parameters.points(values))
        return {name: np.asarray(given[name]) for name in self.emulator.parameters if name in given}

    @cached_property
    def lookahead(self) -> Lookahead:
        return Lookahead.of(self.emulator, self._outputs)

    @cached_property
    def observable_ratios(self) -> dict[str, float]:
        """Each observable's emulator error over the data's."""
        error = self._observed(self._error(np.ones_like(self._variances)))
        ratios = np.sqrt(error.diagonal() / self._declared_covariance.diagonal())
        return dict(zip(self.term.data.observables, ratios.tolist(), strict=True))

    @cached_property
    def now(self) -> Forecast:
        return self._forecast(np.ones_like(self._variances))

    @cached_property
    def exact(self) -> Forecast:
        """With the simulator itself in place of the emulator."""
        return self._forecast(np.zeros_like(self._variances))

    def with_runs(self, added: Points) -> Forecast:
        return self._forecast(self.lookahead.left_by_runs(self.own(self.draws[:_TARGETS]), added))

    def with_events(self, factor: float) -> Forecast:
        return self._forecast(self.lookahead.left_by_events(self.own(self.draws[:_TARGETS]), factor))

    def choose(self, candidates: Mapping[str, Array], count: int) -> dict[str, Array]:
        """The candidates that most reduce the error ratio, best first."""
        # Other draws than the forecast's, which would otherwise flatter the choice.
        targets = self.own(self.draws[-_TARGETS:])
        error = self._error(np.ones_like(self._variances))
        shares = np.maximum(
            np.sum(self._jacobian.T @ self._data_precision @ self._jacobian * error, axis=1), 0
        )
        relative = self._predict(targets).sd ** 2 / np.maximum(error.diagonal(), 1e-300)
        rows = self.lookahead.choose(targets, shares * relative, candidates, count)
        return {name: values[rows] for name, values in candidates.items()}

    @property
    def _outputs(self) -> tuple[str, ...]:
        return self.term.outputs_for(self.term.data.observables)

    @cached_property
    def _jacobian(self) -> Array:
        points = self.parameters.points(self.draws[:_CORRELATION_DRAWS])
        return self.term.jacobian(self.term.renaming.own_points(points))

    def _observed(self, error: Array) -> Array:
        return self._jacobian @ error @ self._jacobian.T if self.term.transform else error

    def _predict(self, points: Points) -> Prediction:
        return self.emulator.predict(points).select(self._outputs)

    @cached_property
    def _variances(self) -> Array:
        return self._predict(self.own(self.draws[:_TARGETS])).sd ** 2

    @cached_property
    def _data_covariance(self) -> Array:
        """With the discrepancy, which hides an emulator's error as the data's errors do."""
        return self.term.likelihood.error_covariance(self.parameters.points(self.draws))

    @cached_property
    def _data_precision(self) -> Array:
        return _inverse(self._declared_covariance)

    @cached_property
    def _declared_covariance(self) -> Array:
        """Without a model error that was fitted unasked: it may be the emulator's own, and must not excuse it."""
        unasked = {each.parameter: 0.0 for each in self.term.errors.shaped if each.name == "model_error"}
        return self.term.likelihood.error_covariance({**self.parameters.points(self.draws), **unasked})

    @cached_property
    def _correlation(self) -> Array:
        covariance = self._predict(self.own(self.draws[:_CORRELATION_DRAWS])).covariance
        assert covariance is not None
        return as_correlation(covariance.mean())

    def _error(self, remaining: Array) -> Array:
        sd = np.sqrt(np.mean(self._variances * remaining, axis=0))
        return np.asarray(self._correlation * np.outer(sd, sd))

    @cached_property
    def _linearised(self) -> Linearised:
        return Linearised(self.draws, self.term.likelihood.predict(self.parameters.points(self.draws)).mean)

    def _forecast(self, remaining: Array) -> Forecast:
        precision, slopes = self._linearised.precision, self._linearised.slopes
        present, later = (self._observed(self._error(left)) for left in (np.ones_like(remaining), remaining))
        change = _inverse(self._data_covariance + later) - _inverse(self._data_covariance + present)
        values, vectors = np.linalg.eigh(slopes @ change @ slopes.T)
        gained = (vectors * np.maximum(values, 0)) @ vectors.T
        widths = np.sqrt(np.linalg.inv(precision + gained).diagonal() / np.linalg.inv(precision).diagonal())
        ratio = np.sqrt(np.sum(self._data_precision * later) / len(later))
        return Forecast(float(ratio), dict(zip(self.parameters.names, widths.tolist(), strict=True)))


def _inverse(covariance: Array) -> Array:
    """Through the correlation form, which treats observables of very different size alike."""
    sizes = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
    return np.asarray(np.linalg.inv(covariance / sizes) / sizes)
