"""Mock studies with a known truth: made from the prior and the model, or from runs that the emulator never saw."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from calib.checks.emulator.validation import validate_emulator
from calib.core.arrays import Array, Indices, Mask, positions
from calib.core.data import NO_DATA
from calib.core.errors import InputError
from calib.core.likelihood import Likelihood, LikelihoodSum
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior
from calib.core.prediction import ConstantModel
from calib.core.priors import Fixed, Prior, Uniform
from calib.core.runs import RunTable
from calib.emulation.surrogate import Surrogate
from calib.fitting.calibration import Calibration
from calib.fitting.changes import named
from calib.fitting.term import Term
from calib.inference.likelihoods.following import scatter
from calib.runtime.composition import Composed
from calib.runtime.parallel import Workers
from calib.runtime.renaming import Renaming

_RUNS_PER_STEP, _MOST_STEPS = 20, 5
_FEWEST_VALUES = 10
_UNEVEN_BY_CHANCE = 0.05
_LIKELY = (0.005, 0.995)
_SMOOTH = 0.1
"""Points whose variance about a curve is below this share of what they declare digitise a band."""


@dataclass(frozen=True, eq=False)
class Mock:
    """A study of mock data, and the values of its free parameters that made them."""

    calibration: Calibration
    truth: Array
    likelihood: Likelihood | None = None
    """The study's own likelihood with other values. None where its errors depend on them, and are settled anew."""
    true: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By experiment, the observables without errors. A first fit that starts from them seldom needs a second."""

    @property
    def parameters(self) -> Parameters:
        return self.calibration.parameters


def with_likely_errors(calibration: Calibration, posterior: Posterior) -> Calibration:
    """The problem with each parameter that only sets an error held to the values that the real data allow.

    A model error's prior may reach a hundred times further. Such mock data resemble no measurement, and hide any fault.
    """
    entries, terms = dict(calibration.parameters.entries), calibration.fitted_terms
    modelled = {name for term in terms for name in term.forward.parameters}
    for name in {name for term in terms for name in term.nuisance} - modelled:
        if name in posterior.names and np.ptp(ends := np.quantile(posterior[name], _LIKELY)):
            entries[name] = Uniform(*ends)
    return replace(calibration, parameters=replace(calibration.parameters, entries=entries))


def _follows(term: Term) -> bool:
    """Whether mock data need errors of their own. Those of a smooth band were not computed from fluctuating values."""
    measured = any(each.matters for each in term.errors.following) and scatter(term.data) > _SMOOTH
    return not term.distribution and (term.errors.follows(term.data) or measured)


def _at_truth(term: Term, true: Array) -> Term:
    """The term with every error that follows the values at the size that it has for the `true` ones."""
    # Not by `expected` alone, which keeps an error within a small factor of the real data's.
    errors = replace(term.errors, expected=named(term.data.observables, true), independent_weight=1.0)
    return replace(_as_published(term, true), errors=errors)


def _as_published(term: Term, values: Array, noise: Array | None = None) -> Term:
    """The term with mock data, whose errors are computed from their values as an experimenter's would be."""
    data, errors = (
        term.errors.remeasured(term.data, values, noise),
        replace(term.errors, expected={}, typical={}),
    )
    return replace(term, data=data, measured=None, held_out=NO_DATA, predicted=(), errors=errors)


def prior_mocks(calibration: Calibration, count: int, rng: np.random.Generator) -> list[Mock]:
    """Truths at which a model is infinite are ruled out, here as in the fits."""
    calibration = replace(calibration, log_likelihood=None, derived=None, curves={})
    parameters, terms = calibration.parameters, calibration.fitted_terms
    truths = parameters.draw(10 * count, rng)
    mocks = []
    for truth in truths[np.isfinite(calibration.likelihood.log_likelihood(parameters.points(truths)))][
        :count
    ]:
        point = parameters.points(truth[None])
        if any(term.distribution for term in terms) or not any(map(_follows, terms)):
            parts = (
                block.likelihood.with_values(block.likelihood.simulate(point, rng)[0])
                for block in calibration.blocks
            )
            mocks.append(Mock(calibration, truth, LikelihoodSum(tuple(parts))))
        else:
            # A truth that makes an error vanish could not have been published.
            with suppress(InputError, np.linalg.LinAlgError):
                mocks.append(_measured_at(calibration, truth, rng))
    return mocks


def _measured_at(calibration: Calibration, truth: Array, rng: np.random.Generator) -> Mock:
    terms = {term.name: term for term in calibration.fitted_terms}
    point = calibration.parameters.points(truth[None])
    true = {name: term.likelihood.predict(point).mean[0] for name, term in terms.items()}
    exact = replace(calibration, terms=tuple(_at_truth(term, true[name]) for name, term in terms.items()))
    for block in exact.blocks:
        values = block.likelihood.simulate(point, rng)[0]
        for term in block.terms:
            terms[term.name] = _as_published(terms[term.name], values[block.rows(term)])
    by_name = {name: named(term.data.observables, true[name]) for name, term in terms.items()}
    return Mock(replace(calibration, terms=tuple(terms.values())), truth, true=by_name)


@dataclass(frozen=True, eq=False)
class DesignPrior(Prior):
    """The spread of one parameter over a design, as a histogram."""

    histogram: Any

    @classmethod
    def of(cls, values: Array) -> Prior:
        """Each value stands for the stretch that reaches halfway to its neighbours, so none lies on a bound.

        The prior is flat if the values bear that out. Steps that are mere chance would only hinder a sampler.
        """
        from scipy import stats

        distinct, counts = np.unique(values, return_counts=True)
        below, steps = (
            np.cumsum(counts)[:-1] / len(values),
            int(np.clip(len(values) // _RUNS_PER_STEP, 2, _MOST_STEPS)),
        )
        cuts = np.unique(np.abs(below[:, None] - np.arange(1, steps) / steps).argmin(axis=0))
        first, last = max(cuts[0], 1), min(cuts[-1] + 1, len(distinct) - 2)
        low = distinct[0] - (distinct[first] - distinct[0]) / (2 * first)
        high = distinct[-1] + (distinct[-1] - distinct[last]) / (2 * (len(distinct) - 1 - last))
        edges = np.r_[low, (distinct[cuts] + distinct[cuts + 1]) / 2, high]
        if stats.kstest((values - low) / (high - low), "uniform").pvalue > _UNEVEN_BY_CHANCE:
            return Uniform(float(low), float(high))
        return cls(stats.rv_histogram((np.diff(np.r_[0, below[cuts], 1]), edges), density=False))

    @property
    def bounds(self) -> tuple[float, float]:
        return float(self.histogram.a), float(self.histogram.b)

    def from_unit(self, unit: Array) -> Array:
        return np.asarray(self.histogram.ppf(unit))

    def to_unit(self, values: Array) -> Array:
        return np.asarray(self.histogram.cdf(values))

    def log_density_inside(self, values: Array) -> Array:
        return np.asarray(self.histogram.logpdf(values))

    def slope(self, values: Array) -> Array:
        return np.zeros(values.shape)


@dataclass(frozen=True, eq=False)
class RunMocks:
    """Makes mock data of one term's runs. It works in the emulator's own parameter names."""

    calibration: Calibration
    term: Term
    emulator: Surrogate

    @property
    def varied(self) -> tuple[str, ...]:
        """The emulator's parameters that the study fits."""
        free, renaming = self.calibration.parameters.priors, self.term.renaming
        return tuple(
            own for own in self.emulator.cube.names if renaming(own) in free or own in renaming.computed
        )

    def of_test_runs(self, count: int, rng: np.random.Generator) -> list[Mock]:
        if self.term.test_runs is None:
            return []
        validation = validate_emulator(self.emulator, self.term.test_runs)
        runs, sound = validation.runs, np.isfinite(validation.pulls)
        rows = self._usable(sound, rng)
        return list(self._mocks(self.emulator, runs, sound, rows[:count], self._priors(runs.take(rows)), rng))

    def of_folds(self, count: int, rng: np.random.Generator, workers: Workers) -> list[Mock]:
        """As few folds as give `count` runs. One of each set of replicates is taken."""
        runs, table, folds = self.emulator.runs, self.emulator.table, self.emulator.folds
        sound = np.isfinite(table.values) & ~table.suspect & table.used[:, None]
        rows = self._usable(sound, rng)
        rows = rows[np.sort(np.unique(table.points[rows], return_index=True)[1])]
        priors, rows = self._priors(runs.take(rows)), rows[np.argsort(folds[rows], kind="stable")][:count]
        needed = np.unique(folds[rows]).tolist()
        blind = workers.map(partial(_without_fold, self.emulator), needed, "Fitting emulators for closure")
        return [
            mock
            for fold, emulator in zip(needed, blind, strict=True)
            if emulator
            for mock in self._mocks(emulator, runs, sound, rows[folds[rows] == fold], priors, rng)
        ]

    def _usable(self, sound: Mask, rng: np.random.Generator) -> Indices:
        """The runs with a value of some fitted observable, in random order."""
        fitted = positions(self.term.outputs_for(self.term.data.observables), self.emulator.observables)
        usable = sound[:, fitted].all(axis=1) if self.term.transform else sound[:, fitted].any(axis=1)
        return rng.permutation(np.flatnonzero(usable))

    def _priors(self, truths: RunTable) -> dict[str, Prior]:
        """Coverage is nominal only under the prior that the truths come from, which here is their design."""
        priors: dict[str, Prior] = {}
        for name in self.varied:
            values = truths.points[name]
            if len(values) < _FEWEST_VALUES or not np.ptp(values):
                values = np.append(values, self.emulator.runs.points[name])
            priors[name] = DesignPrior.of(values)
        return priors

    def _mocks(
        self,
        emulator: Surrogate,
        runs: RunTable,
        sound: Mask,
        rows: Indices,
        priors: dict[str, Prior],
        rng: np.random.Generator,
    ) -> Iterator[Mock]:
        term, noise = self.term, emulator.held_out(runs).noise_sd
        for row in rows:
            kept = set(np.array(runs.observables, dtype=object)[sound[row]])
            data = term.data.select(
                [name for name in term.data.observables if term.transform or name in kept]
            )
            outputs = term.outputs_for(data.observables)
            columns = positions(outputs, runs.observables)
            of_run = emulator.correlations[1] * np.outer(noise[row], noise[row])
            known = dict(zip(runs.parameters, runs.inputs[row].tolist(), strict=True))
            fixed = {name: Fixed(value) for name, value in known.items() if name not in priors}
            further = [*(term.transform.function.parameters if term.transform else ()), *term.nuisance]
            entries = self.calibration.parameters.entries
            nuisance = {name: entries[term.renaming(name)] for name in further if name not in known}
            drawn = {
                name: entry.value if isinstance(entry, Fixed) else float(entry.from_unit(rng.random(1))[0])
                for name, entry in nuisance.items()
            }
            parameters = Parameters({**priors, **fixed, **nuisance})
            truth = np.array([(drawn | known)[name] for name in parameters.names])
            # The run brings its noise with it, so only the other errors are drawn.
            the_run = term.observed(ConstantModel(outputs, runs.outputs[row, columns]))
            alone = replace(term, data=data, renaming=Renaming(), whole=None)
            true = the_run.predict(drawn | known).select(data.observables).mean[0]
            try:
                measured = _at_truth(alone, true) if _follows(alone) else alone
                values = measured.likelihood_about(the_run, measured.data).simulate(drawn | known, rng)[0]
            except (InputError, np.linalg.LinAlgError):
                continue  # A truth that makes an error vanish could not have been published.
            model, scatter = term.observed(emulator.select(outputs)), of_run[np.ix_(columns, columns)]
            if isinstance(model, Composed):
                slopes = model.jacobian(drawn | known)[positions(data.observables, model.observables)]
                scatter = slopes @ scatter @ slopes.T
            alone = replace(alone, model=emulator.select(outputs))
            study = Calibration(parameters, (alone,), sampler=self.calibration.sampler)
            if _follows(alone):
                study = study.with_term(_as_published(alone, values, scatter))
                yield Mock(study, truth, true={alone.name: named(data.observables, true)})
            else:
                yield Mock(study, truth, alone.likelihood_about(model, data).with_values(values, scatter))


def _without_fold(emulator: Surrogate, fold: int) -> Surrogate | None:
    """A fit from the start: `refit` would keep choices and error scales that were learnt from this fold too."""
    try:
        blind = emulator.fit_afresh(emulator.runs.take(emulator.folds != fold))
    except InputError:
        return None
    return blind if blind.cube.names == emulator.cube.names else None
