"""Telling a wrong sign or unit from a model that misses, so that no fitted term absorbs it.

A slip is one more explanation of the misfit. It is blamed only if a fit of the corrected data has a greater evidence than
any error of the model gives.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Mask
from calib.core.data import Data
from calib.core.errors import InputError, listing
from calib.fitting.calibration import Calibration
from calib.fitting.settling.family import ErrorTrial
from calib.fitting.settling.regression import LinearProblem
from calib.fitting.settling.settlement import Settlement, Settler
from calib.fitting.term import Term
from calib.inference.likelihoods.shapes import Shape

_CLEAR = 5.0
"""A miss of this many errors is no chance."""
_FACTORS = (-1.0, 10.0, 0.1, 100.0, 0.01, 1000.0, 0.001)
_MOST_SUSPECTS, _MOST_REFITS = 3, 2
_SCATTER = {Shape("independent", "errors"): 1.0}


class _Slip(NamedTuple):
    rows: Mask
    factor: float
    """What corrects them."""
    with_errors: bool
    """Whether their errors slipped too."""
    log_prior: float

    @property
    def log_odds(self) -> float:
        """The prior, and the change of variables from the corrected values to the given ones."""
        return float(self.log_prior + self.rows.sum() * np.log(abs(self.factor)))

    def corrected(self, data: Data) -> Data:
        factors = np.where(self.rows, self.factor, 1.0)
        return data.remade(
            data.values * factors, [part.times(factors) if self.with_errors else part for part in data.parts]
        )


def likely_mistake(
    settler: Settler, found: Settlement, term: Term, pilot: Callable[[Calibration], Array]
) -> str:
    """What looks mistaken in one experiment, in words, or nothing. `pilot` gives draws of a first fit to any problem."""
    weighing, data = found.weighings[term.name], term.data
    trial = weighing.trial
    if (
        not weighing.weight
        or len(data) == len(data.limits)
        or np.abs(trial.regression.pulls[trial.rows]).max() < _CLEAR
    ):
        return ""
    centre = np.array(list(settler.linear.expected(term).values()))
    guesses = sorted(
        ((_guess(trial, centre, data, slip), slip) for slip in _slips(trial, data)), key=lambda pair: -pair[0]
    )
    # A nonlinear model may follow the corrected data where its linearisation cannot, so the guess is lenient.
    least = _guess(trial, centre, data, _Slip(np.zeros(len(data), dtype=bool), 1.0, False, 0.0)) + 1
    for slip in [slip for guess, slip in guesses[:_MOST_REFITS] if guess > least]:
        try:
            corrected = settler.declared.with_term(replace(term, data=slip.corrected(data), measured=None))
        except InputError:
            continue
        other = Settler(corrected, pilot(corrected))
        others = [name for name in found.weighings if name != term.name]
        state = other.settle(others)
        [own] = (each for each in state.likely.terms if each.name == term.name)
        _, mended = other.trial(state.likely, state.regressions, own, len(own.errors.shaped))
        if _with_scatter(mended) + slip.log_odds > weighing.log_evidence + weighing.log_gain + 1:
            names = listing(np.array(data.observables)[slip.rows], 4)
            return f"the model would fit with {names} times {slip.factor:g}."
    return ""


def _with_scatter(trial: ErrorTrial) -> float:
    """The log evidence with the declared errors, or with an independent error added."""
    weighing = trial.weigh(_SCATTER, {})
    return float(weighing.log_evidence + np.logaddexp(0, weighing.log_bayes_factor) - np.log(2))


def _guess(trial: ErrorTrial, centre: Array, data: Data, slip: _Slip) -> float:
    """The slip's log evidence in the linearised study, with independent errors."""
    rows = np.flatnonzero(~np.isin(data.observables, list(data.limits)))
    factors, columns = np.where(slip.rows, slip.factor, 1.0)[rows], trial.regression.columns[trial.rows[rows]]
    columns[:, -1] = factors * data.values[rows] - centre[rows]
    errors = data.errors[rows] * (np.abs(factors) if slip.with_errors else 1)
    spectrum = LinearProblem(trial.regression.prior, columns, np.diag(errors**2)).with_error(
        np.arange(len(rows)), errors
    )
    return spectrum.averaged(0.1, 1e6)[0] + slip.log_odds


def _slips(trial: ErrorTrial, data: Data) -> Iterator[_Slip]:
    """A factor on everything, one group or one point; and the sign of all that is negative, or positive."""
    usable = ~np.isin(data.observables, list(data.limits))
    groups, index = np.array(data.groups, dtype=object), np.arange(len(data))
    suspects = np.argsort(-np.abs(trial.regression.pulls[trial.rows]))[:_MOST_SUSPECTS]
    kinds = [([usable], 1), ([usable & (index == row) for row in suspects], len(data))]
    kinds += [([usable & (groups == group) for group in set(groups)], len(set(groups)))] * (
        len(set(groups)) > 1
    )
    clear = np.abs(data.values) > _CLEAR * data.errors
    for sets, count in kinds:
        for rows in (rows for rows in sets if clear[rows].any()):
            for factor in _FACTORS:
                for with_errors in (True,) if factor < 0 else (True, False):
                    yield _Slip(rows, factor, with_errors, -np.log(count * len(_FACTORS)))
    for rows in usable & (data.values < 0), usable & (data.values > 0):
        if clear[rows].any() and (usable & ~rows).any():
            yield _Slip(rows, -1.0, True, -np.log(len(_FACTORS)))
