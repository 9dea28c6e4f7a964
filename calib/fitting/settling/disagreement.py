"""Experiments that disagree: whether one of them is off, or all are by about as much.

Tested only one by one, all would be blamed for one that is off. Where all are, one that happens to lie between the others
would need no error, and would then decide the result alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from calib.core.arrays import Array, Indices
from calib.fitting.settling.family import UNITS, ErrorTrial, ErrorWeighing, faded, largest_size, over_sizes
from calib.fitting.settling.regression import LinearProblem
from calib.inference.likelihoods.shapes import Shape

_SHAPES = [each for unit in UNITS for each in (Shape("flat", unit, shared=True), Shape("smooth", unit, 1.0))]
"""Those that parameters can mimic. An experiment shows any other by itself."""
_KEPT = 3**-0.5
"""The part of an error of all experiments below which no size may fall, since no experiment's own data can show that it
is spared. From this floor, a log-uniform size gives its data the weight that the whole error would."""


class _Cause(NamedTuple):
    experiment: int | None
    """None for all."""
    shape: Shape
    log_evidence: float
    size: float


class Portion(NamedTuple):
    """One experiment's part of the errors that a disagreement asks for."""

    whole: ErrorWeighing
    common: ErrorWeighing
    """What of that all have."""
    experiments: int

    def joined(self, own: ErrorWeighing, beyond: ErrorWeighing) -> ErrorWeighing:
        """The experiment's `own` weighing given the others, with this part and what it asks for `beyond` that."""
        counted = [each for each in (self.whole, beyond) if each.weight]
        weight, variances = max(each.weight for each in counted), dict[Shape, float]()
        for each in sorted(counted, key=lambda each: -each.weight * each.size**2):
            for shape, variance in each.variances.items():
                variances[shape] = variances.get(shape, 0) + variance * each.weight / weight
        both = replace(
            own, log_bayes_factor=max(each.log_bayes_factor for each in counted), variances=variances
        )
        share = (self.common.size / both.size) ** 2 * self.whole.weight / weight
        # From n experiments, a size that all have exceeds s with a chance that falls as s^(1 - n).
        greatest = own.reach[1] ** (1 - share + share / (self.experiments - 1))
        return replace(both, reach=(max(own.reach[0], _KEPT * share**0.5), greatest))


def disagreement(
    trials: Sequence[ErrorTrial], joint: LinearProblem, starts: Sequence[int]
) -> dict[int, Portion]:
    """By their places, the experiments that have a part of the errors that the disagreement asks for.

    Args:
        trials: One for each experiment.
        joint: All data, with the errors that each experiment asks for alone.
        starts: Where each trial's regression begins in `joint`.
    """
    causes, none = list(_causes(trials, joint, starts)), float(joint.posterior.log_integral)
    logs = np.array([cause.log_evidence for cause in causes]) - np.log(2 * len(_SHAPES))
    factor, chances = float(special.logsumexp(logs) - none), faded(logs)

    def part(trial: ErrorTrial, experiments: set[int | None]) -> ErrorWeighing:
        variances = dict[Shape, float]()
        for cause, chance in ((causes[row], chance) for row, chance in chances):
            if cause.experiment in experiments:
                variances[cause.shape] = variances.get(cause.shape, 0) + chance * cause.size**2
        return ErrorWeighing(trial, none, factor, factor, variances)

    parts = (
        Portion(part(each, {index, None}), part(each, {None}), len(trials))
        for index, each in enumerate(trials)
    )
    return {index: each for index, each in enumerate(parts) if each.whole.weight and each.whole.variances}


def _causes(trials: Sequence[ErrorTrial], joint: LinearProblem, starts: Sequence[int]) -> Iterator[_Cause]:
    """All experiments together are as likely to be off as any one alone."""
    largest = largest_size(joint.pulls)

    def averaged(rows: Indices, root: Array, unit: float) -> tuple[float, float]:
        return over_sizes(joint.with_error(rows, root), unit, largest)

    for shape in _SHAPES:
        if not all(shape.sizes(trial.places).any() for trial in trials):
            continue
        own, roots = zip(*(trial.root({shape: 1.0}) for trial in trials), strict=True)
        rows = [start + each for start, each in zip(starts, own, strict=True)]
        units = [trial.unit(shape) for trial in trials]
        # The most precise experiment would decide the result, so the prior is in its errors.
        yield _Cause(None, shape, *averaged(np.concatenate(rows), linalg.block_diag(*roots), min(units)))
        for index, (log_evidence, size) in enumerate(map(averaged, rows, roots, units)):
            yield _Cause(index, shape, log_evidence - np.log(len(trials)), size)
