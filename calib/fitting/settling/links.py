"""The errors that the emulators of several experiments share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import linalg

from calib.core.arrays import Array, Points, arrays, positions
from calib.emulation.joint import Overlap, correlation_between, joint_correlation
from calib.emulation.surrogate import Surrogate
from calib.emulation.uncertainty import as_correlation
from calib.fitting.blocks import ModelLink, few_of, tied
from calib.fitting.calibration import Calibration
from calib.fitting.term import Term

_DRAWS = 32


def overlaps(calibration: Calibration) -> dict[tuple[Term, Term], Overlap]:
    """The pairs of experiments whose emulators rest on the same design."""
    emulators = _emulators(calibration.fitted_terms)
    found = {
        (first, second): Overlap.of(emulators[first], emulators[second])
        for first, second in combinations(emulators, 2)
    }
    return {pair: overlap for pair, overlap in found.items() if overlap}


def _emulators(terms: Sequence[Term]) -> dict[Term, Surrogate]:
    return {term: term.whole or term.surrogate for term in terms if term.surrogate and not term.distribution}


def links_at(calibration: Calibration, points: Points) -> tuple[ModelLink, ...]:
    """One link for each group of experiments that share an error and have an uncertain model, at draws of a posterior."""
    pairs, points = overlaps(calibration), {name: values[:_DRAWS] for name, values in arrays(points).items()}
    groups = tied(calibration.fitted_terms, [(first.name, second.name) for first, second in pairs])
    links = (_link(group, pairs, points) for group in groups if len(group) > 1)
    return tuple(filter(None, links))


def _link(
    terms: Sequence[Term], pairs: Mapping[tuple[Term, Term], Overlap], points: Points
) -> ModelLink | None:
    paired = [term for term in terms if any(term in pair for pair in pairs)]
    covariances, names = [_shared_covariance(paired, pairs, points)] if paired else [], list[str]()
    for term in (*paired, *(term for term in terms if term not in paired)):
        own = (
            None
            if term in paired
            else term.forward.predict(few_of(points, len(term.forward.observables))).covariance
        )
        covariances += [own.mean()] if own else []
        names += map(term.qualified, term.forward.observables) if own or term in paired else []
    if not covariances:
        return None
    return ModelLink(
        tuple(term.name for term in terms), tuple(names), as_correlation(linalg.block_diag(*covariances))
    )


def _shared_covariance(
    terms: Sequence[Term], pairs: Mapping[tuple[Term, Term], Overlap], points: Points
) -> Array:
    """Of all that the terms observe: the correlation at one point, times that between the points that they ask about."""
    emulators = _emulators(terms)
    distinct = list({id(emulator): emulator for emulator in emulators.values()}.values())
    index = {
        term: next(number for number, each in enumerate(distinct) if each is emulators[term])
        for term in terms
    }
    own = {term: term.renaming.own_points(points) for term in terms}
    between, apart = np.eye(len(terms)), {}
    for (first, second), overlap in pairs.items():
        if first in terms:
            both = [
                correlation_between(
                    emulators[a], own[a], {**own[a], **{name: own[b][name] for name in overlap.columns}}
                )
                for a, b in ((first, second), (second, first))
            ]
            row, column = terms.index(first), terms.index(second)
            between[row, column] = between[column, row] = np.mean(both)
            if index[first] != index[second] and (index[second], index[first]) not in apart:
                apart[index[first], index[second]] = overlap
    values, vectors = np.linalg.eigh(between)
    between = as_correlation((vectors * np.maximum(values, 0)) @ vectors.T)
    correlation = (
        joint_correlation(distinct, apart)
        if apart
        else linalg.block_diag(*(each.correlations[0] for each in distinct))
    )
    starts = np.cumsum([0, *(len(each.observables) for each in distinct)])
    rows, slopes = [], []
    for term in terms:
        outputs = term.transform.function.outputs if term.transform else term.model.observables
        rows.append(starts[index[term]] + positions(outputs, emulators[term].observables))
        through = (
            replace(term.transform, upstream=term.model).jacobian(own[term])
            if term.transform
            else np.eye(len(outputs))
        )
        slopes.append(np.nan_to_num(through) * term.model.predict(own[term]).select(outputs).sd.mean(axis=0))
    owner, every, slope = (
        np.repeat(range(len(terms)), list(map(len, rows))),
        np.concatenate(rows),
        linalg.block_diag(*slopes),
    )
    return np.asarray(slope @ (correlation[np.ix_(every, every)] * between[np.ix_(owner, owner)]) @ slope.T)
