"""A study's runs in the study's own parameters, from which the search for peaks starts."""

from dataclasses import dataclass

import numpy as np

from calib.core.arrays import Array, Points, as_matrix, as_points, positions
from calib.core.likelihood import LikelihoodSum
from calib.core.parameters import Parameters
from calib.core.runs import RunTable
from calib.fitting.term import Term

_GUESSES, _STEPS = 1024, 8
_DIFFERENCE, _LONGEST_STEP = 1e-5, 0.2
"""In the prior's unit cube."""


@dataclass(frozen=True)
class StudyLikelihood(LikelihoodSum):
    """The sum of a study's likelihoods, which knows the runs behind any of them."""

    experiments: tuple[Term, ...] = ()

    def landmarks(self, parameters: Parameters) -> list[Points]:
        return [runs_of(term, parameters) for term in self.experiments if _has_runs(term)]


def _has_runs(term: Term) -> bool:
    return isinstance(getattr(term.model, "runs", None), RunTable)


def runs_of(term: Term, parameters: Parameters) -> Points:
    """The runs of an emulated term. Through `inputs`, they are the points whose inputs come nearest to each run."""
    runs, renaming = getattr(term.model, "runs"), term.renaming  # noqa: B009
    if not renaming.inputs:
        return {renaming(own): values for own, values in runs.points.items()}
    names = [own for own, values in runs.points.items() if np.ptp(values)]
    used = [name for name in renaming.parameters(names) if name in parameters.priors]
    wanted, columns = as_matrix(runs.points, names), positions(used, parameters.names)
    scale = wanted.std(axis=0)

    def values(unit: Array) -> Array:
        whole = np.full((len(unit), len(parameters.names)), 0.5)
        whole[:, columns] = unit
        return parameters.from_unit(whole)

    def inputs(unit: Array) -> Array:
        with np.errstate(all="ignore"):
            found = as_matrix(renaming.own_points(parameters.points(values(unit))), names) / scale
        return np.asarray(np.nan_to_num(found, nan=1e9).clip(-1e9, 1e9))

    guesses, goal = np.random.default_rng(0).random((_GUESSES, len(used))), wanted / scale
    at_guesses = inputs(guesses)
    unit = guesses[((at_guesses**2).sum(axis=1) - 2 * goal @ at_guesses.T).argmin(axis=1)]
    for _ in range(_STEPS if used else 0):
        # Gauss and Newton's method, for all runs at once.
        stencil = unit[:, None] + _DIFFERENCE * np.eye(len(used) + 1, len(used), -1)
        found = inputs(stencil.reshape(-1, len(used)).clip(0, 1)).reshape(len(unit), -1, len(names))
        slopes = (found[:, 1:] - found[:, :1]) / _DIFFERENCE
        steps = ((goal - found[:, 0])[:, None] @ np.linalg.pinv(slopes, 1e-6))[:, 0]
        steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
        unit = (unit + steps).clip(2 * _DIFFERENCE, 1 - 2 * _DIFFERENCE)
    return as_points(values(unit)[:, columns], used)
