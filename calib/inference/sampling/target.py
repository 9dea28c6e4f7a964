"""The posterior density as the samplers see it: batches of points, counted, and shared among cores."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from calib.core.arrays import Array, Mask
from calib.core.likelihood import DataLikelihood, Likelihood
from calib.core.parameters import Parameters
from calib.inference.likelihoods.gaussian import GaussianLikelihood, with_residuals
from calib.runtime.parallel import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")
_Extra = float | Literal["residuals"] | None
"""What to compute beside the log-likelihood. A number asks for the gradient, and is the step of any
difference in widths of the prior."""

_REMOTE = 1e-7
"""The probability of the prior's far tail, where a model may fail without stopping the run."""
_SECONDS_AN_ENTRY = 1e-7
"""The time that a worker must save for each entry of a covariance that is sent to it."""
_SECONDS_BEFORE_WORKERS, _SECONDS_A_MAP = 3.0, 0.2


@dataclass(frozen=True)
class Sample:
    """Points with their densities. The leading axes are free: (points,), or (chains, draws)."""

    table: Array
    """The free parameters, then the log prior, then the log-likelihood."""

    @classmethod
    def join(cls, samples: Sequence["Sample"], axis: int = 0) -> "Sample":
        return cls(np.concatenate([sample.table for sample in samples], axis))

    @property
    def values(self) -> Array:
        return self.table[..., :-2]

    @property
    def log_prior(self) -> Array:
        return self.table[..., -2]

    @property
    def log_likelihood(self) -> Array:
        return self.table[..., -1]

    def log_density(self, power: float = 1.0) -> Array:
        """The log density of the prior times a positive power of the likelihood."""
        return self.log_prior + power * self.log_likelihood

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Sample":
        return Sample(self.table[rows])

    def reshape(self, *leading: int) -> "Sample":
        return Sample(self.table.reshape(*leading, self.table.shape[-1]))

    @property
    def allowed(self) -> "Sample":
        """The points of a flat sample that neither the prior nor the likelihood rules out."""
        return self[np.isfinite(self.log_density())]

    def thinned(self, most: int, axis: int = 0) -> "Sample":
        length = self.table.shape[axis]
        return Sample(
            self.table.take(np.linspace(0, length - 1, min(most, length)).round().astype(int), axis)
        )

    def updated(self, accepted: Mask, proposed: "Sample") -> "Sample":
        return Sample(np.where(accepted[:, None], proposed.table, self.table))


@dataclass(frozen=True)
class Examples:
    """Points with their whitened residuals, from which a stand-in learns."""

    sample: Sample
    residuals: Array

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        """Those of all parts that lie within the prior. No others have residuals."""
        sample = Sample.join([part.sample for part in parts])
        return cls(sample, _stacked([part.residuals for part in parts]))[np.isfinite(sample.log_prior)]

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(self.sample[rows], self.residuals[rows])


@dataclass
class Target:
    parameters: Parameters
    likelihood: Likelihood
    workers: Workers | None = None
    evaluations: int = 0
    batch: int = 256
    """The points in a batch; a quarter as many for gradients. Rounding depends on it, so it is the same for
    any number of workers."""
    watch: Callable[[int], None] | None = None
    """A function that is told of the evaluations so far, after each batch."""
    _seconds: float = 0.0
    _seconds_each: float = 0.0

    @property
    def size(self) -> int:
        return len(self.parameters.names)

    @property
    def has_gradients(self) -> bool:
        """Whether some term has an analytic gradient. Those of the others are then taken by differences."""
        return any(term.differentiable for term in self.likelihood.terms)

    @property
    def smooth(self) -> bool:
        """Whether every term has an analytic gradient, as emulators do.

        Such terms are quick, and hide no narrow basin.
        """
        return all(term.differentiable for term in self.likelihood.terms)

    @property
    def sum_of_squares(self) -> bool:
        """Whether all terms are normal, with errors that no parameter sets, so that their residuals say all."""
        return all(isinstance(term, GaussianLikelihood) and term.plain for term in self.likelihood.terms)

    def evaluate(self, values: Array) -> Sample:
        """Evaluate a (points, parameters) matrix. The likelihood never sees a point that the prior rules out."""
        return self._answers(values, None)[0]

    def examples(self, values: Array) -> Examples:
        return Examples(*self._answers(values, "residuals"))

    def with_gradient(self, values: Array, step: float) -> tuple[Sample, Array]:
        """The sample, and the gradient of its log density; zero outside the prior."""
        sample, gradient = self._answers(values, step)
        if (inside := np.isfinite(sample.log_prior)).any():
            gradient[inside] += self.parameters.gradient(values[inside])
        return sample, gradient

    def map_runs(
        self, run: Callable[["Target", Item], Result], items: Sequence[Item], cost: int
    ) -> list[Result]:
        """Independent runs, each with a target of its own, that take about `cost` evaluations in all."""
        task = partial(_counted, run, self.parameters, self.likelihood)
        answers = self._map(task, items, cost)
        self.evaluations += sum(count for _, count in answers)
        return [result for result, _ in answers]

    def _answers(self, values: Array, extra: _Extra) -> tuple[Sample, Array]:
        with np.errstate(all="ignore"):
            log_prior = self.parameters.log_density(values)
        task, gradient = partial(_batch, self.parameters, self.likelihood, extra), isinstance(extra, float)
        asked, size = values[inside := np.isfinite(log_prior)], self.batch // 4 if gradient else self.batch
        batches = [asked[start : start + size] for start in range(0, len(asked), size)]
        self.evaluations += len(asked)
        # An emulator takes longer to rebuild in another process than to predict a batch here.
        answers = map(task, batches) if self.smooth or not batches else self._map(task, batches, len(asked))
        answer = _stacked([np.empty((0, 1 + self.size * gradient)), *answers])
        table = np.full((len(values), self.size + 2), -np.inf)
        further = np.zeros((len(values), answer.shape[1] - 1))
        table[:, :-2], table[inside, -2] = values, log_prior[inside]
        table[inside, -1], further[inside] = answer[:, 0], answer[:, 1:]
        return Sample(table), further

    def _map(self, task: Callable[[Item], Result], items: Sequence[Item], cost: int) -> list[Result]:
        """Apply `task` to the items. Timing decides only where the items run, never what they give."""
        expected = cost * self._seconds_each
        long = expected > _SECONDS_A_MAP and self._seconds + expected > _SECONDS_BEFORE_WORKERS
        # Each task takes a copy of the data's matrices along.
        entries = sum(
            len(term.data) ** 2 for term in self.likelihood.terms if isinstance(term, DataLikelihood)
        )
        if self.workers and long and len(items) > 1 and expected > len(items) * entries * _SECONDS_AN_ENTRY:
            return self.workers.map(task, items)
        start = time.perf_counter()
        results = []
        for done, item in enumerate(items, 1):
            results.append(task(item))
            if self.watch:
                self.watch(self.evaluations - cost + cost * done // len(items))
        spent = time.perf_counter() - start
        self._seconds += spent
        if len(items) > 1 or not self._seconds_each:
            self._seconds_each = spent / cost
        return results


def _batch(parameters: Parameters, likelihood: Likelihood, extra: _Extra, values: Array) -> Array:
    """The log-likelihood in the first column, then any derivatives or residuals."""

    def call(rows: Array) -> Array:
        # NaN is reported with its point, so numpy's warnings would add only noise.
        with np.errstate(all="ignore"):
            if isinstance(extra, float):
                slopes = [_with_slopes(parameters, term, rows, extra) for term in likelihood.terms]
                return np.asarray(sum(slopes))
            points, residuals = parameters.points(rows), []
            if extra == "residuals":
                parts = [with_residuals(term, points) for term in likelihood.terms]
                logs, residuals = np.sum([part[0] for part in parts], axis=0), [part[1] for part in parts]
            else:
                logs = likelihood.log_likelihood(points)
        if not (logs < np.inf).all():
            likelihood.require_defined(logs, points)
        return np.column_stack([logs, *residuals])

    with suppress(ValueError, ArithmeticError):
        return call(values)
    # Heavy-tailed proposals reach points that no draw from the prior would, such as a negative mass 8 sd out.
    unit = np.array([prior.to_unit(x) for prior, x in zip(parameters.priors.values(), values.T, strict=True)])
    remote = (np.minimum(unit, 1 - unit) < _REMOTE).any(axis=0)
    answers = [] if remote.all() else [call(values[~remote])]
    for row in np.flatnonzero(remote):
        answers.append(np.full((1, 1), -np.inf))
        with suppress(ValueError, ArithmeticError):
            answers[-1] = call(values[row : row + 1])
    return _stacked(answers)[np.argsort(np.argsort(remote, kind="stable"))]


def _stacked(answers: Sequence[Array]) -> Array:
    """The batches' answers as one table. Where every point failed, the absent later columns are filled with zeros."""
    width = max(answer.shape[1] for answer in answers)
    return np.concatenate(
        [np.pad(each, ((0, 0), (0, lack))) if (lack := width - each.shape[1]) else each for each in answers]
    )


def _with_slopes(parameters: Parameters, term: Likelihood, values: Array, relative: float) -> Array:
    points = parameters.points(values)
    if term.differentiable:
        logs, slopes = term.with_gradient(points)
    else:
        logs, slopes = term.log_likelihood(points), {}
        term.require_defined(logs, points)
        for name, prior in parameters.priors.items():
            if name in term.parameters:
                # Towards the median, so that no step leaves the prior.
                step = np.copysign(relative * prior.width, prior.median - points[name])
                slope = (term.log_likelihood(points | {name: points[name] + step}) - logs) / step
                slopes[name] = np.where(np.isfinite(slope), slope, 0.0)
    return np.column_stack([logs, *(slopes.get(name, np.zeros(len(values))) for name in parameters.names)])


def _counted(
    run: Callable[[Target, Item], Result], parameters: Parameters, likelihood: Likelihood, item: Item
) -> tuple[Result, int]:
    target = Target(parameters, likelihood)
    return run(target, item), target.evaluations
