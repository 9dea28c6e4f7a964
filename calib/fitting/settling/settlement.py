"""From the draws of a first fit to the errors of the study. It is a pure function, so a stored result can repeat it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import special

from calib.core.arrays import Array
from calib.core.priors import LogUniform
from calib.fitting.blocks import TermBlock
from calib.fitting.calibration import Calibration
from calib.fitting.conditioning import unmeasured_places
from calib.fitting.settling.disagreement import Portion, disagreement
from calib.fitting.settling.family import ErrorTrial, ErrorWeighing
from calib.fitting.settling.lengths import shapes_over_inputs
from calib.fitting.settling.linear_study import LinearStudy
from calib.fitting.settling.links import links_at
from calib.fitting.settling.regression import LinearProblem
from calib.fitting.term import Term
from calib.inference.likelihoods.discrepancy import AUTO
from calib.inference.likelihoods.following import (
    Following,
    independent_bias,
    independent_weight,
    measured_share,
)
from calib.inference.likelihoods.shapes import Placement, Shape, ShapedError, prior_spreads

MODEL_ERROR = "model_error"
_SETTLED = 0.02
"""A prediction that moves by less than this share of itself leaves a relative error as it is."""
_MOST_PASSES = 4


def prepared(calibration: Calibration) -> Calibration:
    """The problem with each error's dependence on the measured values read from the data."""
    found = {
        term: tuple(Following.of(part, term.data) for part in term.data.parts)
        for term in calibration.fitted_terms
        if not term.distribution
    }
    biases = {
        term: independent_bias(term.data, each) for term, each in found.items() if term.errors.automatic
    }
    weight = independent_weight(list(biases.values()))
    for term, following in found.items():
        errors = replace(
            term.errors, following=following, independent_weight=weight if biases.get(term) else 0.0
        )
        calibration = calibration.with_term(replace(term, errors=errors))
    return calibration


def tested_terms(calibration: Calibration) -> list[Term]:
    """The experiments that are tested for a model error. One that fits a discrepancy's size allows for it already."""
    free = set(calibration.parameters.names)
    return [
        term
        for term in calibration.fitted_terms
        if not term.distribution
        and (term.errors.automatic or not any(free & {*each.parameters} for each in term.errors.sized))
    ]


def size_name(calibration: Calibration, term: Term) -> str:
    """The parameter that holds the size of an experiment's model error."""
    name = f"{MODEL_ERROR}_{term.name}" if term.name else MODEL_ERROR
    while name in calibration.parameters.entries and name not in calibration.added:
        name += "_"
    return name


def with_sizes(calibration: Calibration, ends: Mapping[str, tuple[float, float]]) -> Calibration:
    """The problem with a parameter for the model error of some experiments, by their names."""
    sizes = {
        size_name(calibration, term): LogUniform(*ends[term.name], label=f"model error {term.name}".strip())
        for term in calibration.terms
        if term.name in ends
    }
    parameters = replace(calibration.parameters, entries={**calibration.parameters.entries, **sizes})
    return (
        replace(calibration, parameters=parameters, added=(*calibration.added, *sizes))
        if sizes
        else calibration
    )


class Settlement(NamedTuple):
    calibration: Calibration
    weighings: Mapping[str, ErrorWeighing]
    """By experiment, for those that were tested."""
    likely: Calibration
    """The problem with each model error at its likely size, and not sampled."""
    regressions: Mapping[TermBlock, LinearProblem]
    """That problem, linearised."""


@dataclass(frozen=True, eq=False)
class Settler:
    """Settles the errors of a `declared` problem, which is `prepared`, by `draws` of its free parameters."""

    declared: Calibration
    draws: Array
    _input_shapes: dict[tuple[str, int], dict[Shape, float]] = field(default_factory=dict)

    @cached_property
    def linear(self) -> LinearStudy:
        links = links_at(self.declared, self.declared.parameters.points(self.draws))
        return LinearStudy(replace(self.declared, links=links, pilot=self.draws), self.draws)

    def settle(self, tested: Collection[str] = ()) -> Settlement:
        """With the model error that the data ask for in each of the `tested` experiments.

        The prediction that relative errors are shares of, the weights of errors that are not normal and the model errors
        each depend on the others, so they are found in turn. Experiments take their turns together, so that their
        order does not matter.
        """
        linear = self.linear
        state = self._with_expected(linear.calibration, None)
        for term in state.fitted_terms:
            state = self._with_shaped(
                state, term.name, term.errors.shaped or self._declared_shapes(state, term)
            )
        base = {term.name: term.errors.shaped for term in state.fitted_terms}
        for term in (
            term
            for term in state.fitted_terms
            if term.name in tested and (term.errors.dof or term.data.limits)
        ):
            # Without a first guess at the misfit, every point would pass for an outlier.
            state = self._with_shaped(state, term.name, (*base[term.name], self._first_guess(state, term)))
        weighings: dict[str, ErrorWeighing] = {}
        several, regressions = len(state.fitted_terms) > 1, self.regressions(state)
        for turn in range(_MOST_PASSES):
            parts = self._disagreement(state, regressions, tested) if turn == 1 and len(tested) > 1 else {}
            for term in (term for term in state.fitted_terms if term.name in parts):
                own = term.errors.shaped[len(base[term.name]) :]
                part = _adopted(parts[term.name][0], parts[term.name][1].whole)
                state = self._with_shaped(state, term.name, (*base[term.name], *part, *own))
            regressions = self.regressions(state) if parts else regressions
            found = {
                term.name: self._weigh(
                    state, regressions, term, len(base[term.name]), alone=several and not turn
                )
                for term in state.fitted_terms
                if term.name in tested and turn < 2
            }
            for term in (term for term in state.fitted_terms if term.name in parts):
                beyond = self._weigh(state, regressions, term, len(base[term.name]) + 1, alone=False)[1]
                layout, weighing = found[term.name]
                found[term.name] = layout, parts[term.name][1].joined(weighing, beyond)
            for name, (layout, weighing) in found.items():
                weighings[name] = weighing
                state = self._with_shaped(state, name, (*base[name], *_adopted(layout, weighing)))
            before, state = (
                state,
                self._with_expected(state, self.regressions(state) if found else regressions),
            )
            regressions = self.regressions(state)
            unsteady = (
                bool(found)
                and not turn
                and (
                    several
                    or any(
                        len(block.terms[0].data.limits) or block.terms[0].errors.dof for block in state.blocks
                    )
                )
            )
            if not (unsteady or _moved(before, state)):
                break
        return Settlement(self._sampled(state, weighings), weighings, state, regressions)

    def regressions(self, state: Calibration) -> dict[TermBlock, LinearProblem]:
        return {block: self.linear.regression(block) for block in state.blocks}

    def _disagreement(
        self, state: Calibration, regressions: Mapping[TermBlock, LinearProblem], tested: Collection[str]
    ) -> dict[str, tuple[Placement, Portion]]:
        """The parts that the `tested` experiments have of the errors that their disagreement asks for."""
        terms = [term for term in state.fitted_terms if term.name in tested]
        tried = (self.trial(state, regressions, term, len(term.errors.shaped)) for term in terms)
        layouts, trials = zip(*tried, strict=True)
        ends = dict(zip(regressions, accumulate(len(block.data) for block in regressions), strict=True))
        starts = [ends[block] - len(block.data) for block in map(state.block_of, terms)]
        parts = disagreement(trials, LinearProblem.join(list(regressions.values())), starts)
        return {terms[index].name: (layouts[index], part) for index, part in parts.items()}

    def _with_expected(
        self, state: Calibration, regressions: Mapping[TermBlock, LinearProblem] | None
    ) -> Calibration:
        known = None if regressions is None else self.linear.posterior(regressions)
        for term, declared in zip(state.fitted_terms, self.declared.fitted_terms, strict=True):
            expected, weight = self.linear.expected(term, known), declared.errors.independent_weight
            if weight:
                weight *= measured_share(
                    term.data,
                    term.errors.following,
                    np.array([expected[name] for name in term.data.observables]),
                )
            state = state.with_term(
                replace(term, errors=replace(term.errors, expected=expected, independent_weight=weight))
            )
        return state

    @staticmethod
    def _with_shaped(state: Calibration, name: str, shaped: tuple[ShapedError, ...]) -> Calibration:
        term = next(term for term in state.terms if term.name == name)
        return (
            state.with_term(replace(term, errors=replace(term.errors, shaped=shaped)))
            if shaped != term.errors.shaped
            else state
        )

    def trial(
        self,
        state: Calibration,
        regressions: Mapping[TermBlock, LinearProblem],
        term: Term,
        kept: int = 0,
        alone: bool = False,
    ) -> tuple[Placement, ErrorTrial]:
        """The data of `term` with only the first `kept` of its shaped errors: `alone`, or given all other data."""
        block, rows = state.block_of(term), term.errors.rows(term.data)
        regression, own = regressions[block], block.rows(term)
        covariance = regression.covariance.copy() if term.errors.shaped[kept:] else regression.covariance
        for each in term.errors.shaped[kept:]:
            covariance[np.ix_(own, own)] -= each.term(rows).shape(len(own))
        if alone:
            regression, own = replace(regression, covariance=covariance).take(own), np.arange(len(own))
        else:
            others = {other: each for other, each in regressions.items() if other is not block}
            regression = replace(regression, prior=self.linear.posterior(others), covariance=covariance)
        prior = self.linear.prior_predictions[term.name]
        # A point whose error dwarfs the observable, as that of a limit which is kept does, says nothing.
        scale = np.hypot(rows.expected, prior_spreads(prior[:, : len(own)]))
        sites, widened = (
            np.isin(term.data.observables, list(term.data.limits)),
            regression.covariance.diagonal()[own],
        )
        weights = (
            scale**2
            / (scale**2 + rows.own**2)
            * np.where(sites, np.minimum(10 * rows.errors**2 / widened, 1), 1)
            + 1e-12
        )
        parts = term.data, term.held_out, unmeasured_places(term)
        groups = {
            name: group for data in parts for name, group in zip(data.observables, data.groups, strict=True)
        }
        layout = Placement.of(rows, weights, groups, prior)
        return layout, ErrorTrial(regression, own, layout.place(rows), weights)

    def _shapes_over(self, trial: ErrorTrial, term: Term, index: int) -> dict[Shape, float]:
        """They are fitted once, since that takes long and the turns hardly change them."""
        if (term.name, index) not in self._input_shapes:
            self._input_shapes[term.name, index] = shapes_over_inputs(trial, term.errors.discrepancies[index])
        return self._input_shapes[term.name, index]

    def _declared_shapes(self, state: Calibration, term: Term) -> tuple[ShapedError, ...]:
        """The discrepancies over inputs that have a declared size."""
        wanted = {
            index: each
            for index, each in enumerate(term.errors.discrepancies)
            if each.inputs and each.size not in (AUTO, 0)
        }
        if not wanted:
            return ()
        others = tuple(each for each in term.errors.discrepancies if not each.inputs)
        state = state.with_term(bare := replace(term, errors=replace(term.errors, discrepancies=others)))
        layout, trial = self.trial(state, self.regressions(state), bare)
        found = []
        for index, each in wanted.items():
            shape = next(iter(self._shapes_over(trial, term, index)))
            size, name = (1.0, each.size) if isinstance(each.size, str) else (each.size, "")
            found.append(ShapedError("discrepancy", layout, {shape: size**2}, name))
        return tuple(found)

    def _first_guess(self, state: Calibration, term: Term) -> ShapedError:
        """An independent error as large as the typical residual."""
        rows, block = term.errors.rows(term.data), state.block_of(term)
        layout, _ = self.trial(
            state, {block: self.linear.regression(block)}, term, len(term.errors.shaped), alone=True
        )
        pulls = ((term.data.values - rows.expected) / rows.errors)[
            ~np.isin(term.data.observables, list(term.data.limits))
        ]
        excess = np.median(pulls**2) / special.chdtri(1, 0.5) - 1 if len(pulls) else 0
        return ShapedError(MODEL_ERROR, layout, {Shape("independent", "errors"): max(float(excess), 1e-6)})

    def _weigh(
        self,
        state: Calibration,
        regressions: Mapping[TermBlock, LinearProblem],
        term: Term,
        kept: int,
        alone: bool,
    ) -> tuple[Placement, ErrorWeighing]:
        layout, trial = self.trial(state, regressions, term, kept, alone)
        for index, each in enumerate(term.errors.discrepancies):
            if each.inputs and each.size == AUTO:
                return layout, trial.weigh(self._shapes_over(trial, term, index), {})
        further = trial.further_shapes(compared=len(state.fitted_terms) > 1 and not alone)
        return layout, trial.weigh(trial.family(bool(term.errors.dof)), further)

    def _sampled(self, state: Calibration, weighings: Mapping[str, ErrorWeighing]) -> Calibration:
        """The problem with the size of each model error as a parameter."""
        # A draw, and not the median itself, since a solver remembers its answer there.
        apart = np.abs(self.draws.argsort(axis=0).argsort(axis=0) - len(self.draws) / 2)
        ends, typical = {}, self.declared.parameters.points(self.draws[[np.argmin(np.sum(apart**2, axis=1))]])
        for term in state.fitted_terms:
            if (weighing := weighings.get(term.name)) and weighing.weight:
                ends[term.name] = (
                    weighing.size * min(weighing.ceiling, 1) * weighing.reach[0],
                    weighing.size * weighing.ceiling,
                )
                typical[size_name(state, term)] = np.array([weighing.size * min(weighing.ceiling, 1)])
                error = replace(
                    term.errors.shaped[-1],
                    variances=weighing.scaled(1 / weighing.size),
                    parameter=size_name(state, term),
                    log_weight=weighing.log_weight(*ends[term.name]),
                )
                state = self._with_shaped(state, term.name, (*term.errors.shaped[:-1], error))
        terms = tuple(replace(term, errors=replace(term.errors, typical=typical)) for term in state.terms)
        return with_sizes(replace(state, terms=terms), ends)


def _adopted(layout: Placement, weighing: ErrorWeighing) -> tuple[ShapedError, ...]:
    if not weighing.weight:
        return ()
    return (ShapedError(MODEL_ERROR, layout, weighing.scaled(min(weighing.ceiling, 1))),)


def _moved(before: Calibration, after: Calibration) -> bool:
    """Whether the predictions moved so far that an error which depends on them is out of date."""
    for old, new in zip(before.fitted_terms, after.fitted_terms, strict=True):
        if not new.distribution and (new.errors.shaped or new.errors.follows(new.data)):
            was, now = (
                np.array([term.errors.expected[name] for name in new.data.observables]) for term in (old, new)
            )
            if (np.abs(now - was) > _SETTLED * np.hypot(now, new.data.errors)).mean() > 0.1:
                return True
    return False
