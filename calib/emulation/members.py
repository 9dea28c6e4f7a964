"""One way of emulating a table: an output transform, a basis, and processes on that basis."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from calib.core.arrays import Array, Indices, Mask
from calib.core.parallel import Workers
from calib.emulation.processes import Evaluation, Processes, condition
from calib.emulation.ridge import fit_ridge
from calib.emulation.scikit import ScikitProcesses, fit_scikit
from calib.emulation.table import Sample, is_constant
from calib.emulation.training import Form, Targets, train

_COMPONENTS = 8
_IGNORED = 1e6
"""The noise variance that takes a standardised cell out of a fit."""
_VARIANCE_CELLS = 1_000_000
_MOST_VARIANCES = 16
_UNEXPLAINED = 0.7
"""Scatter of unknown origin above this share of an observable's variance is not taken for noise."""


@dataclass(frozen=True, eq=False)
class Candidate:
    basis: str
    logged: Mask
    """The observables that are emulated by their logarithm."""
    form: Form
    components: int | None = None
    kernel: Any = None
    """A scikit-learn kernel, which takes the place of `form`."""
    weighted: bool = True
    """Whether components are taken in units of each observable's scatter, or of its whole spread."""

    @property
    def name(self) -> str:
        shapes = {"matern52": "Matérn 5/2", "matern32": "Matérn 3/2", "rbf": "RBF"}
        components = "weighted principal components" if self.weighted else "principal components"
        basis = components if self.basis == "components" else "one process an observable"
        kernel = shapes[self.form.shape] if self.kernel is None else str(self.kernel)
        return f"{basis}, {kernel}" + ", log outputs" * bool(self.logged.any())


@dataclass(frozen=True, eq=False)
class Block:
    processes: Processes | ScikitProcesses
    loading: Array
    """(processes, outputs, observables): what each output adds to the transformed observables."""
    spread: Array
    """(processes with a variance, observables): what each variance adds to theirs."""

    def select(self, columns: Indices) -> "Block":
        loading, spread = self.loading[:, :, columns], self.spread[:, columns]
        varied = np.flatnonzero(spread.any(axis=1))
        rows = np.concatenate([varied, np.setdiff1d(np.flatnonzero(loading.any(axis=(1, 2))), varied)])
        return Block(self.processes.take(rows, len(varied)), loading[rows], spread[varied])


@dataclass(frozen=True, eq=False)
class Member:
    """A fitted candidate. All of its arrays are in the transformed observables."""

    candidate: Candidate
    offset: Array
    blocks: tuple[Block, ...]
    floor: Array
    """The part of the emulator's variance that is the same everywhere."""
    white: Array
    """The variance of a run's noise, as fitted."""

    def evaluate(self, unit: Array, gradients: bool) -> Evaluation:
        """The mean and the emulator's variance, each (points, observables)."""
        parts = [block.processes.evaluate(unit, gradients) for block in self.blocks]
        inner, inner_variance = np.tile(self.offset, (len(unit), 1)), np.tile(self.floor, (len(unit), 1))
        for block, (means, variances, _) in zip(self.blocks, parts, strict=True):
            inner += np.tensordot(means, block.loading, ([0, 2], [0, 1]))
            inner_variance += variances.T @ block.spread
        logged = self.candidate.logged
        mean = np.exp(np.minimum(inner, 300), out=inner, where=logged)
        slope = np.where(logged, mean, 1.0)
        variance = inner_variance * slope**2

        def back(by_mean: Array, by_variance: Array) -> Array:
            by_inner = by_mean * slope + 2 * logged * by_variance * variance
            by_inner_variance = (by_variance * slope**2).T
            gradient = np.zeros_like(unit)
            for block, (_, _, block_back) in zip(self.blocks, parts, strict=True):
                by_means = np.tensordot(block.loading, by_inner, (2, 1)).transpose(0, 2, 1)
                gradient += block_back(by_means, block.spread @ by_inner_variance)
            return gradient

        return mean, variance, back

    def noise(self, mean: Array) -> Array:
        return self.white * np.where(self.candidate.logged, mean, 1.0) ** 2

    def select(self, columns: Indices) -> "Member":
        candidate = replace(self.candidate, logged=self.candidate.logged[columns])
        blocks = tuple(block.select(columns) for block in self.blocks)
        return Member(candidate, self.offset[columns], blocks, self.floor[columns], self.white[columns])


@dataclass(frozen=True, eq=False)
class Fitted:
    """A member, and what it says at the probe points that it was fitted with."""

    member: Any
    mean: Array
    variance: Array
    noise: Array
    shapes: tuple[Array, Array] | None
    """Roots of the covariances between observables of its errors and of the noise, if it has a view."""


@dataclass(frozen=True, eq=False)
class _Layout:
    """Targets for some processes, and the way from their outputs back to the standardised observables."""

    targets: Targets
    loading: Array
    emphasis: Array | None = None
    """Each output's share of the variance, where one process has many."""


def fit_member(
    candidate: Candidate, sample: Sample, probes: Array, start: Member | None, workers: Workers
) -> Fitted:
    """Fit a candidate, with hyperparameters searched from those of `start`."""
    standard, offset, scale = _standardise(sample, candidate.logged)
    layouts = (
        _components(standard, candidate) if candidate.basis == "components" else [_observables(standard)]
    )
    blocks, variances, roots, noise_roots = [], [], [], []
    for index, layout in enumerate(layouts):
        loading = layout.loading * scale
        earlier = _earlier(start, index, loading)
        processes, at_probes, white = _fit_processes(candidate, layout, earlier, probes, workers)
        blocks.append(Block(processes, loading, np.zeros((0, len(scale)))))
        variances.append(at_probes)
        # The directions of the components are estimates too, which leaves an error in the remainder.
        leak = white * (1 + len(layouts[0].loading)) / len(sample.unit) * (index > 0)
        at_probes += leak[:, None] * 0
        roots.append(
            (np.sqrt(at_probes.mean(axis=1) + leak)[:, None, None] * loading).reshape(-1, len(scale))
        )
        noise_roots.append((np.sqrt(white)[:, None, None] * loading).reshape(-1, len(scale)))
        floor = leak @ np.sum(loading**2, axis=1)
    noise_root = np.concatenate(noise_roots)
    white = np.sum(noise_root**2, axis=0)
    misfit = _misfit(white, standard, scale)
    bare = Member(candidate, offset, tuple(blocks), floor + misfit, white - misfit)
    mean = bare.evaluate(probes, False)[0]
    inner = bare.floor + sum(
        v.T @ np.sum(b.loading**2, axis=1) for v, b in zip(variances, blocks, strict=True)
    )
    thinned = [_thin(block, each) for block, each in zip(blocks, variances, strict=True)]
    member = replace(bare, blocks=tuple(t[0] for t in thinned), floor=bare.floor + sum(t[1] for t in thinned))
    root = np.concatenate([*roots, noise_root * np.sqrt(misfit / np.where(white > 0, white, 1))])
    shapes = (root, noise_root) if candidate.basis == "components" else None
    return Fitted(member, mean, inner * np.where(candidate.logged, mean, 1) ** 2, member.noise(mean), shapes)


def _standardise(sample: Sample, logged: Mask) -> tuple[Sample, Array, Array]:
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
    return Sample(sample.unit, (outputs - offset) / divisor, stated, sample.absent, filling), offset, scale


def _observables(sample: Sample) -> _Layout:
    varied = sample.outputs.any(axis=0)
    stated, added = np.nan_to_num(sample.stated).T[varied], _IGNORED * sample.absent.T[varied]
    targets = Targets(sample.unit, sample.outputs.T[varied, :, None], stated, added)
    return _Layout(targets, np.eye(len(varied))[varied, None, :])


def _components(sample: Sample, candidate: Candidate) -> list[_Layout]:
    """A process for each leading component, and one that all the others share."""
    runs = len(sample.unit)
    # In units of what a quadratic leaves unexplained, noisy observables cannot take over the components.
    rough = np.sqrt(fit_ridge(sample.unit, sample.outputs)[1] + 1e-4) if candidate.weighted else 1.0
    left, sizes, directions = np.linalg.svd(sample.outputs / rough, full_matrices=False)
    rank = max(1, int(np.sum(sizes > 1e-9 * sizes[0])))
    directions = directions * sample.outputs.any(axis=0)
    scores, sd = left[:, :rank] * np.sqrt(runs), np.maximum(sizes[:rank], 1e-300) / np.sqrt(runs)
    loading = sd[:, None] * directions[:rank] * rough
    directions = directions / rough
    stated, added = (
        np.minimum(directions[:rank] ** 2 @ variances.T, _IGNORED * sd[:, None] ** 2)
        / np.maximum(sd[:, None] ** 2, 1e-300)
        for variances in (np.nan_to_num(sample.stated), sample.filling)
    )
    # Noise that is shared between observables leaves far less in the late components than its errors say.
    stated /= np.maximum(1, np.median(stated, axis=1, keepdims=True))
    count = min(rank, candidate.components or _COMPONENTS)
    leading = Targets(sample.unit, scores.T[:count, :, None], stated[:count], added[:count])
    layouts = [_Layout(leading, loading[:count, None, :])]
    if count < rank:
        emphasis = sd[count:] ** 2 / np.sum(sd[count:] ** 2)
        rest = Targets(
            sample.unit, scores[None, :, count:], *(emphasis[None] @ v[count:] for v in (stated, added))
        )
        layouts.append(_Layout(rest, loading[None, count:], emphasis))
    return layouts


def _earlier(start: Member | None, index: int, loading: Array) -> Processes | ScikitProcesses | None:
    """For each new process, the one in `start` that points most nearly the same way."""
    if start is None or index >= len(start.blocks) or not len(start.blocks[index].loading):
        return None
    block = start.blocks[index]
    size = np.sqrt(np.sum(loading**2, axis=(0, 1)))
    new, old = (each[:, 0] / np.where(size > 0, size, np.inf) for each in (loading, block.loading))
    overlap = np.abs(new @ old.T) / np.maximum(np.linalg.norm(old, axis=1), 1e-300)
    return block.processes.take(overlap.argmax(axis=1), 0)


def _fit_processes(
    candidate: Candidate,
    layout: _Layout,
    earlier: Processes | ScikitProcesses | None,
    probes: Array,
    workers: Workers,
) -> tuple[Processes | ScikitProcesses, Array, Array]:
    """Processes, their variances at the probes, and the noise variance of a typical run."""
    targets, typical = layout.targets, np.median(layout.targets.stated, axis=1)
    if candidate.kernel is not None and layout.emphasis is None:
        kernels = earlier.kernels if isinstance(earlier, ScikitProcesses) else None
        custom, variances = fit_scikit(targets, candidate.kernel, kernels, probes)
        return custom, variances, custom.white + typical
    start = earlier.hyper.vector if isinstance(earlier, Processes) else None
    if layout.emphasis is None:
        hyper = train(targets, candidate.form, start, workers)
    else:
        weighted = replace(targets, values=targets.values * np.sqrt(layout.emphasis))
        hyper = train(weighted, candidate.form, start, workers, repeats=1 / np.sum(layout.emphasis**2))
    processes, variances = condition(
        targets.unit, candidate.form, hyper, targets.noise(hyper), targets.values, probes
    )
    return processes, variances, hyper.error_factor * typical + hyper.nugget


def _misfit(white: Array, standard: Sample, scale: Array) -> Array:
    """The part of the fitted white variance that is the emulator's failing and not the runs' noise."""
    stated = np.median(standard.stated, axis=0) * scale**2
    beyond_stated = np.maximum(0, white - stated * (1.2 + 2 * np.sqrt(2 / len(standard.unit))))
    return np.where(np.isnan(stated), white * (white > _UNEXPLAINED * scale**2), beyond_stated)


def _thin(block: Block, variances: Array) -> tuple[Block, Array]:
    """Let a few processes' variances, and a constant, stand for all: they rise and fall alike."""
    squares = np.sum(block.loading**2, axis=1)
    count = int(np.clip(_VARIANCE_CELLS // len(block.processes.unit) ** 2, 2, _MOST_VARIANCES))
    if len(variances) <= count:
        whole = block.processes.take(np.arange(len(variances)), len(variances))
        return Block(whole, block.loading, squares), np.zeros(squares.shape[1])
    size = squares.T @ variances.mean(axis=1)
    importance = variances.mean(axis=1) * (squares @ (1 / np.where(size > 0, size, np.inf)))
    profiles = np.log(variances) - np.log(variances).mean(axis=1, keepdims=True)
    chosen, distance = [], np.mean(profiles**2, axis=1) + 1e-9
    for _ in range(count):
        chosen.append(int(np.argmax(importance * distance)))
        distance = np.minimum(distance, np.mean((profiles - profiles[chosen[-1]]) ** 2, axis=1))
        distance[chosen] = -1
    sources = np.vstack([variances[chosen], np.ones(variances.shape[1])])
    norms = sources.mean(axis=1)
    mixes = [
        nnls((sources / norms[:, None] * each.mean() / each).T, np.ones(len(each)))[0] * each.mean() / norms
        for each in variances
    ]
    spread = np.array(mixes).T @ squares
    order = np.concatenate([chosen, np.setdiff1d(np.arange(len(variances)), chosen)])
    return Block(block.processes.take(order, count), block.loading[order], spread[:-1]), spread[-1]
