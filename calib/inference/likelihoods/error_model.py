"""The error model: what an experiment declares of its errors and what a first fit has settled, as named terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Protocol

import numpy as np

from calib.core.arrays import Array, Points, positions
from calib.core.components import Component, Correlation, covariance_of
from calib.core.data import Data
from calib.inference.likelihoods.discrepancy import AUTO, Discrepancy
from calib.inference.likelihoods.following import Following, own_errors, with_independent_floor
from calib.inference.likelihoods.shapes import ShapedError
from calib.inference.likelihoods.sites import Sites
from calib.inference.likelihoods.terms import Errors, ErrorTerm, Relative, Rows


class ErrorSource(Protocol):
    """Gives the errors of any of its measurements."""

    def on(self, data: Data) -> Errors: ...


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """One experiment's errors. The first two fields are declared, and `calib.fitting.settling` sets the rest."""

    discrepancies: tuple[Discrepancy, ...] = ()
    dof: float | None = None
    following: tuple[Following, ...] = ()
    """For each of the data's components, how it follows the measured values."""
    independent_weight: float = 0.0
    """How far the independent errors that follow them are rescaled, unless they are declared relative."""
    expected: Mapping[str, float] = field(default_factory=dict)
    """The prediction of each observable that relative errors are taken of. By default it is the measured value."""
    typical: Points = field(default_factory=dict)
    """One point of the fit that gave `expected`. With it, shared relative errors follow each prediction."""
    shaped: tuple[ShapedError, ...] = ()
    """The fitted model error, and the discrepancies over `inputs`."""
    provisional: str | None = None
    """In a first fit, which has no prediction yet, whatever follows the values is independent. This names the size of
    one more independent error, or is empty for none."""

    @property
    def automatic(self) -> bool:
        """Whether the study leaves the model's error, or a part of it, to the data."""
        return not self.discrepancies or any(term.size == AUTO for term in self.discrepancies)

    @property
    def sized(self) -> tuple[Discrepancy, ...]:
        """The discrepancies that have a size."""
        return tuple(term for term in self.discrepancies if term.size != AUTO)

    def follows(self, data: Data) -> bool:
        """Whether any error depends on `expected`."""
        following = [
            (part, each) for part, each in zip(data.parts, self.following, strict=False) if each.matters
        ]
        scales = {term.scale for term in self.sized if term.size}
        return (
            any(part.correlation is not None or self._weight(part) for part, _ in following)
            or "relative" in scales
            or ("errors" in scales and bool(following))
        )

    def _weight(self, component: Component) -> float:
        return 1.0 if component.correlation is not None or component.insisted else self.independent_weight

    def components(self, data: Data, expected: Array, fully: bool = False) -> list[Component]:
        """The data's labelled errors as they would be at `expected`; with `fully`, the independent ones too."""
        pairs = zip(data.parts, self.following, strict=False)
        rescaled = [
            each.rescaled(part, data, expected, 1.0 if fully else self._weight(part)) for part, each in pairs
        ]
        return [*rescaled, *data.parts[len(rescaled) :]]

    def rows(self, data: Data) -> Rows:
        expected = np.array(
            [self.expected.get(*pair) for pair in zip(data.observables, data.values, strict=True)]
        )
        parts = self.components(data, expected, fully=True) if self.expected else data.parts
        whole = np.array([part.sizes**2 for part in parts])
        alone, powers = np.array([part.independent_share * part.sizes**2 for part in parts]), 0 * whole
        for row, each in zip(powers, self.following, strict=False):
            row[:] = each.powers(data)
        errors, own = np.sqrt(whole.sum(axis=0)), np.sqrt(alone.sum(axis=0))
        return Rows(
            data,
            expected,
            errors,
            np.maximum(own, 1e-2 * errors * (own < 1e-4 * errors)),
            *(np.average(powers, 0, variances + 1e-300) for variances in (whole, alone)),
        )

    def on(self, data: Data) -> Errors:
        rows, first = self.rows(data), self.provisional is not None
        parts = self.components(data, rows.expected) if self.expected else list(data.parts)
        if first:
            for index, each in enumerate(self.following):
                parts[index] = replace(parts[index], correlation=None) if each.matters else parts[index]
        changed = [(old, new) for old, new in zip(data.parts, parts, strict=True) if old is not new]
        floors = [
            floor
            for old, new in changed
            if old.correlation is not None and (floor := with_independent_floor(old, new))
        ]
        fixed = data.covariance
        if changed:
            before, after = ([pair[side] for pair in changed] for side in (0, 1))
            fixed = (
                fixed
                - covariance_of(before, data.groups, data.x)
                + covariance_of(after + floors, data.groups, data.x)
            )
        powers = [each.powers(data) if each.matters else None for each in self.following]
        terms = [
            term
            for part, own in zip_longest((*parts, *floors), powers[: len(parts)])
            for term in _terms_of(part, data, own)
        ]
        # A discrepancy over inputs is independent until its lengths are fitted.
        unshaped = [term for term in self.sized if term.size and not (term.inputs and self.shaped)]
        of_model = [term.term(rows, first and term.scale != "absolute") for term in unshaped]
        of_model += [each.term(rows) for each in self.shaped]
        if self.provisional:
            of_model.append(ErrorTerm("model_error", rows.own**2, None, True, self.provisional))
        fixed = sum((term.shape(len(data)) for term in of_model if not term.parameters), fixed)
        # A Student-t describes only what is surely the point's own.
        own = np.sqrt(
            sum(part.sizes**2 * (0 if _fitted_strength(part) else part.independent_share) for part in parts)
        )
        return Errors(
            (*terms, *of_model),
            fixed,
            np.zeros(len(data)) + sum(part.offsets for part in parts),
            rows.expected,
            Sites.of(data, self.dof, own),
            sum(each.log_weight for each in self.shaped),
            self.typical,
        )

    def remeasured(self, data: Data, values: Array, noise: Array | None = None) -> Data:
        """Mock data with these `values`, and the errors that an experimenter would compute from them.

        A limit keeps its value, and says on which side the mock one fell. `noise` is a further covariance.
        """
        limited = np.isin(data.observables, list(data.limits))
        sides = dict(zip(data.observables, values <= data.values, strict=True))
        values, parts = np.where(limited, data.values, values), list(data.parts)
        for index, each in enumerate(self.following):
            if parts[index].correlation is None:
                sizes = np.hypot([values, data.values], (1 - each.powers(data)) * own_errors(data))
                parts[index] = parts[index].times(
                    (sizes[0] / np.where(sizes[1], sizes[1], 1)) ** each.powers(data)
                )
            else:
                parts[index] = each.rescaled(parts[index], data, values)
        if noise is not None:
            sd = np.sqrt(np.diag(noise))
            parts.append(Component("run", sd, noise / np.maximum(np.outer(sd, sd), 1e-300), "absolute"))
        return replace(
            data.remade(values, parts),
            limits={name: "upper" if sides[name] else "lower" for name in data.limits},
        )


def _fitted_strength(component: Component) -> str:
    rule = component.correlation
    return rule.strength if isinstance(rule, Correlation) and isinstance(rule.strength, str) else ""


def _terms_of(component: Component, data: Data, powers: Array | None) -> list[ErrorTerm]:
    """One term, and a second for the share that is fitted. With `powers` it follows the prediction."""
    matrix = None if component.correlation is None else partial(component.covariance, data.groups, data.x)
    label, variances, shared = component.label, component.sizes**2, 1 - component.independent_share

    def relative(share: float) -> Relative | None:
        return Relative(powers, share * variances) if powers is not None and share else None

    terms = [ErrorTerm(label, variances, matrix, component=component, relative=relative(shared))]
    if name := _fitted_strength(component):
        between = partial(_between, component, data)
        terms.append(ErrorTerm(label, 0 * variances, between, False, name, 1, relative=relative(1)))
    return terms


def _between(component: Component, data: Data) -> Array:
    """What a strength of one adds between the points."""
    assert isinstance(component.correlation, Correlation)
    whole = replace(component, correlation=component.correlation.model_copy(update={"strength": 1.0}))
    return whole.covariance(data.groups, data.x) - np.diag(component.sizes**2)


def study_wide(components: Sequence[Component]) -> dict[str, Correlation]:
    """The rule of each label that is declared as shared between experiments."""
    rules = ((part.label, part.correlation) for part in components)
    return {label: rule for label, rule in rules if isinstance(rule, Correlation) and rule.within == "study"}


@dataclass(frozen=True, eq=False)
class JointErrors:
    """The errors of several experiments, whose observables go by their experiment's prefix and their own name."""

    parts: Sequence[tuple[str, ErrorModel, Data]]
    """Each experiment's prefix, error model and measurements."""

    def on(self, data: Data) -> Errors:
        found, wanted = [], set(data.observables)
        for prefix, model, own in self.parts:
            if names := [name for name in own.observables if prefix + name in wanted]:
                errors = model.on(own if len(names) == len(own) else own.select(names))
                named = tuple(
                    term if _is_study_wide(term) else replace(term, name=prefix + term.name)
                    for term in errors.terms
                )
                found.append(
                    (
                        positions([prefix + name for name in names], data.observables),
                        replace(errors, terms=named),
                    )
                )
        errors = Errors.joined(found, len(data))
        terms, fixed = [term for term in errors.terms if not _is_study_wide(term)], errors.fixed
        shared = [term for term in errors.terms if _is_study_wide(term)]
        for label in dict.fromkeys(term.name for term in shared):
            sizes, relative = np.zeros((2, len(data)))
            for term in (term for term in shared if term.name == label):
                assert term.component
                sizes[term.rows], rule = term.component.sizes, term.component.correlation
                relative[term.rows] = term.relative.shares if term.relative else 0
                fixed = fixed - term.shape(len(data))
            # Only the points that have this error need an x.
            [whole, *_] = _terms_of(
                Component(label, sizes, rule),
                replace(data, x=np.where(sizes == 0, 0, data.x)),
                relative if relative.any() else None,
            )
            terms.append(whole)
            fixed = fixed + whole.shape(len(data))
        return replace(errors, terms=tuple(terms), fixed=fixed)


def _is_study_wide(term: ErrorTerm) -> bool:
    return bool(term.component and study_wide([term.component]))
