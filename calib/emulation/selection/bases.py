"""From a table's outputs to the targets of Gaussian processes: standardised columns, or their components."""

from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Mask
from calib.emulation.design import is_constant
from calib.emulation.gp.training import Targets
from calib.emulation.ridge import fit_ridge
from calib.emulation.selection.members import Candidate
from calib.emulation.table import TrainingSet

_COMPONENTS = 8
_IGNORED = 1e6
"""The noise variance that takes a standardised cell out of a fit."""


@dataclass(frozen=True, eq=False)
class Layout:
    """Targets for some processes, and the way from their outputs back to the standardised observables."""

    targets: Targets
    loading: Array
    emphasis: Array | None = None
    """Each output's share of the variance, where one process has many."""
    analysis: Array | None = None
    """(processes, observables): the way to the leading components from the standardised observables."""


def standardise(sample: TrainingSet, logged: Mask) -> tuple[TrainingSet, Array, Array]:
    """The sample in transformed, standardised outputs, with their offsets and scales (0 if constant)."""
    present = np.where(sample.absent, np.inf, sample.outputs)
    outputs = np.where(
        logged, np.maximum(sample.outputs, np.fmin(0.5 * present.min(axis=0), 1e300)), sample.outputs
    )
    slope = np.where(logged, outputs, 1.0)
    outputs = np.log(outputs, out=outputs, where=logged)
    constant = is_constant(outputs)
    offset = np.where(constant, outputs[0], outputs.mean(axis=0))
    scale = np.where(constant, 0.0, outputs.std(axis=0))
    divisor = np.where(constant, np.inf, scale)
    stated, filling = (variance / (slope * divisor) ** 2 for variance in (sample.stated, sample.filling))
    return (
        replace(sample, outputs=(outputs - offset) / divisor, stated=stated, filling=filling),
        offset,
        scale,
    )


def less(standard: TrainingSet, scale: Array, baseline: Array) -> tuple[TrainingSet, Array, Array]:
    """What `baseline` leaves of a standardised sample, standardised in turn."""
    variances = {name: getattr(standard, name) * scale**2 for name in ("stated", "filling")}
    left = replace(standard, outputs=standard.outputs * scale - baseline, **variances)
    return standardise(left, np.zeros(len(scale), dtype=bool))


def lay_out(sample: TrainingSet, candidate: Candidate) -> list[Layout]:
    """The layouts of a standardised sample in the candidate's basis."""
    return [_observables(sample)] if candidate.basis == "observables" else _components(sample, candidate)


def mix(layout: Layout, sample: TrainingSet, matrix: Array) -> Layout:
    """The leading components times `matrix`, again with unit variance."""
    assert layout.analysis is not None
    scores = layout.targets.values[:, :, 0].T
    matrix = matrix / (scores @ matrix).std(axis=0)
    analysis = matrix.T @ layout.analysis
    targets = Targets(sample.unit, (scores @ matrix).T[:, :, None], *_carried_variances(sample, analysis))
    return Layout(targets, np.linalg.solve(matrix, layout.loading[:, 0])[:, None], analysis=analysis)


def _carried_variances(sample: TrainingSet, analysis: Array) -> tuple[Array, Array]:
    """The variances of each component, from stated errors and from filled-in cells."""
    stated, added = (
        np.minimum(analysis**2 @ variances.T, _IGNORED)
        for variances in (np.nan_to_num(sample.stated), sample.filling)
    )
    # Noise that is shared between observables leaves far less in the late components than its errors say.
    return stated / np.maximum(1, np.median(stated, axis=1, keepdims=True)), added


def _observables(sample: TrainingSet) -> Layout:
    # If nothing varies in a fold, processes without a loading stand in.
    varied = np.flatnonzero(sample.outputs.any(axis=0) | ~sample.outputs.any())
    stated, added = np.nan_to_num(sample.stated).T[varied], np.where(sample.absent.T[varied], _IGNORED, 0.0)
    targets = Targets(sample.unit, sample.outputs.T[varied, :, None], stated, added)
    return Layout(targets, np.eye(sample.outputs.shape[1])[varied, None, :])


def _components(sample: TrainingSet, candidate: Candidate) -> list[Layout]:
    """A process for each leading component, and one that all the others share."""
    runs = len(sample.unit)
    # In units of what a quadratic leaves unexplained, noisy observables cannot take over the components.
    rough = np.sqrt(fit_ridge(sample.unit, sample.outputs)[1] + 1e-4) if candidate.weighted else 1.0
    left, sizes, directions = np.linalg.svd(sample.outputs / rough, full_matrices=False)
    rank = max(1, int(np.sum(sizes > 1e-9 * sizes[0])))
    directions = directions * sample.outputs.any(axis=0)
    scores, sd = left[:, :rank] * np.sqrt(runs), np.maximum(sizes[:rank], 1e-300) / np.sqrt(runs)
    loading = sd[:, None] * directions[:rank] * rough
    analysis = directions[:rank] / rough / np.maximum(sd[:, None], 1e-100)
    stated, added = _carried_variances(sample, analysis)
    count = min(rank, candidate.components or _COMPONENTS)
    leading = Targets(sample.unit, scores.T[:count, :, None], stated[:count], added[:count])
    layouts = [Layout(leading, loading[:count, None, :], analysis=analysis[:count])]
    if count < rank:
        emphasis = sd[count:] ** 2 / np.sum(sd[count:] ** 2)
        rest = Targets(
            sample.unit, scores[None, :, count:], *(emphasis[None] @ v[count:] for v in (stated, added))
        )
        layouts.append(Layout(rest, loading[None, count:], emphasis))
    return layouts
