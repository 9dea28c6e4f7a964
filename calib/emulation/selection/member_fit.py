"""Fitting one candidate to one sample of runs."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from calib.core.arrays import Array
from calib.emulation.gp.processes import Processes, condition
from calib.emulation.gp.scikit import fit_scikit
from calib.emulation.gp.training import train
from calib.emulation.networks.ensemble import Networks
from calib.emulation.networks.sampling import Sampling, sample_networks
from calib.emulation.selection.bases import Layout, lay_out, less, standardise
from calib.emulation.selection.cokriging import CheapSource, Link, fit_link
from calib.emulation.selection.members import Block, Candidate, Member, Regression
from calib.emulation.selection.plugin import PluginMember
from calib.emulation.selection.rotation import rotate
from calib.emulation.table import TrainingSet
from calib.emulation.uncertainty import Pair
from calib.runtime.parallel import Workers

_VARIANCE_CELLS = 1_000_000
_MOST_VARIANCES = 16
_LONG = 250
_STEADY = 0.15
_ALIKE = 0.8
"""The cosine between two components from which one's hyperparameters are a good start for the other's."""


@dataclass(frozen=True, eq=False)
class FitTask:
    """Runs to fit, and points to predict. Any features follow the parameters."""

    sample: TrainingSet
    probes: Array
    cheap: tuple[Array, Pair, CheapSource] | None = None
    """The cheap emulator's mean at the runs, and its mean and variance at the probes."""
    links: dict[tuple[object, ...], Link] = field(default_factory=dict)
    """Those fitted so far. Most candidates have the link of an earlier one."""
    folds: tuple[Member, ...] = ()
    """The candidate's fits without each fold of these runs, from which its networks go on."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A member, and what it says at the probe points that it was fitted with."""

    member: Member | PluginMember
    mean: Array
    variance: Array
    noise: Array
    shapes: tuple[Array, Array] | None
    """Roots of the covariances between observables of its errors and of the noise, if it has a view."""


@dataclass(frozen=True, eq=False)
class _Part:
    """A fitted layout. Its variances, at the probes and of a typical run's noise, are by process."""

    processes: Regression
    loading: Array
    at_probes: Array
    white: Array

    def spread(self, variances: Array) -> Array:
        return np.asarray(variances.T @ np.sum(self.loading**2, axis=1))

    def root(self, variances: Array) -> Array:
        return (np.sqrt(variances)[:, None, None] * self.loading).reshape(-1, self.loading.shape[2])


def fit_member(candidate: Candidate, task: FitTask, start: Member | None, workers: Workers) -> Fitted:
    """Fit a candidate, with hyperparameters searched from those of `start`."""
    sample, probes = (
        replace(task.sample, unit=candidate.taken(task.sample.unit)),
        candidate.taken(task.probes),
    )
    start = start if start and start.candidate.inputs == candidate.inputs else None
    # A refit may bring values that have no logarithm.
    positive = np.all(sample.absent | (sample.outputs > 0), axis=0) & ~sample.absent.all(axis=0)
    candidate = replace(candidate, logged=candidate.logged & positive)
    standard, offset, scale = standardise(sample, candidate.logged)
    link, cheap, carried = None, None, np.empty((0, len(scale)))
    if candidate.linked and task.cheap:
        at_runs, at_probes, source = task.cheap
        if (key := (candidate.logged.tobytes(), candidate.inputs, candidate.mixed)) not in task.links:
            task.links[key] = fit_link(
                standard, scale, candidate.logged, at_runs, source, bool(candidate.mixed)
            )[0]
        link = task.links[key]
        standard, shift, scale = less(standard, scale, link.part(at_runs))
        offset, cheap, carried = offset + shift, (*at_probes, no_gradient), link.error_root(source)
    parts = []
    for index, layout in enumerate(lay_out(standard, candidate)):
        earlier = _earlier(start, index, layout.loading * scale)
        if index == 0 and candidate.sampling:
            part = _fit_networks(layout, candidate.sampling, task.folds, probes, workers)
        else:
            if index == 0 and candidate.basis == "rotated" and len(layout.loading) > 1:
                layout, earlier = rotate(layout, standard, candidate.form, earlier, workers)
            part = _fit_processes(candidate, layout, earlier, probes, workers)
        parts.append(replace(part, loading=part.loading * scale))

    white = np.sum([part.spread(part.white) for part in parts], axis=0)
    misfit = _misfit(white, standard, scale)
    # The directions of the leading components are estimates too, which leaves an error in the remainder,
    # in proportion to the signal that they carry.
    leak = float(np.sum(np.clip(1 - parts[0].white, 0, 1))) / len(sample.unit)
    floor = misfit + sum(part.spread(leak * part.white) for part in parts[1:])
    known = floor + sum(part.spread(part.at_probes) for part in parts)
    remainders = [_thin_remainder(part, known, len(sample.unit)) for part in parts[1:]]
    blocks, constants = zip(_thin(parts[0]), *remainders, strict=True)
    # A refit would thin the cheap runs, which the folds have not done.
    folds = None if link else task.folds or None
    member = Member(candidate, offset, blocks, floor + sum(constants), white - misfit, link, folds)

    bare = tuple(Block(part.processes, part.loading, np.zeros((0, len(scale)))) for part in parts)
    # The processes' variances at the probes are known already, and go in as a floor.
    mean, variance, _ = replace(member, blocks=bare, floor=known).evaluate(task.probes, False, cheap)
    shapes = (
        _shapes(parts, leak, misfit / np.where(white > 0, white, 1), carried)
        if candidate.basis != "observables"
        else None
    )
    return Fitted(member, mean, variance, member.noise(mean), shapes)


def no_gradient(by_mean: Array, by_variance: Array) -> Array:
    raise AssertionError("a fit takes no gradients")


def _shapes(parts: list[_Part], leak: float, misfit_share: Array, carried: Array) -> tuple[Array, Array]:
    noise = np.concatenate([part.root(part.white) for part in parts])
    errors = [
        part.root(part.at_probes.mean(axis=1) + leak * part.white * (part is not parts[0])) for part in parts
    ]
    return np.concatenate([*errors, noise * np.sqrt(misfit_share), carried]), noise


def _earlier(start: Member | None, index: int, loading: Array) -> Any:
    """For each new process, the kernel or hyperparameters of the one in `start` that points most nearly the same way.

    Hyperparameters are NaN where none comes close.
    """
    if start is None or index >= len(start.blocks) or not len(start.blocks[index].loading):
        return None
    block = start.blocks[index]
    new, old = map(_directions, (loading, block.loading))
    overlap = np.abs(new @ old.T)
    nearest = block.processes.take(overlap.argmax(axis=1), 0)
    if not isinstance(nearest, Processes):
        return getattr(nearest, "kernels", None)
    # The remainder has one process, whichever way its first component points.
    return np.where((overlap.max(axis=1, keepdims=True) > _ALIKE) | (index > 0), nearest.hyper.vector, np.nan)


def _directions(loading: Array) -> Array:
    """Unit vectors, with each observable in units of its own size."""
    size = np.sqrt(np.sum(loading**2, axis=(0, 1)))
    scaled = loading[:, 0] / np.where(size > 0, size, np.inf)
    return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-300))


def _fit_processes(
    candidate: Candidate, layout: Layout, start: Any, probes: Array, workers: Workers
) -> _Part:
    targets, typical = layout.targets, np.median(layout.targets.stated, axis=1)
    if candidate.kernel is not None and layout.emphasis is None:
        custom, variances = fit_scikit(targets, candidate.kernel, start, probes)
        return _Part(custom, layout.loading, variances, custom.white + typical)
    if layout.emphasis is None:
        hyper = train(targets, candidate.form, start, workers)
    else:
        weighted = replace(targets, values=targets.values * np.sqrt(layout.emphasis))
        hyper = train(weighted, candidate.form, start, workers, repeats=1 / np.sum(layout.emphasis**2))
    processes, variances = condition(
        targets.unit, candidate.form, hyper, targets.noise(hyper), targets.values, probes
    )
    return _Part(processes, layout.loading, variances, hyper.error_factor * typical + hyper.nugget)


def _fit_networks(
    layout: Layout, sampling: Sampling, folds: tuple[Member, ...], probes: Array, workers: Workers
) -> _Part:
    earlier = [each for fold in folds if isinstance(each := fold.blocks[0].processes, Networks)]
    networks, mixing, white = sample_networks(layout.targets, sampling, workers, earlier)
    loading, variances = (mixing @ layout.loading[:, 0])[:, None], networks.evaluate(probes, False)[1]
    return _Part(replace(networks, with_variance=0), loading, variances, white)


def _misfit(white: Array, standard: TrainingSet, scale: Array) -> Array:
    """The part of the fitted white variance that is the emulator's failing and not the runs' noise."""
    stated = np.median(standard.stated, axis=0) * scale**2
    beyond_stated = np.maximum(0, white - stated * (1.2 + 2 * np.sqrt(2 / len(standard.unit))))
    return np.where(np.isnan(stated), white * (not standard.scatter_is_noise), beyond_stated)


def _thin_remainder(part: _Part, total: Array, runs: int) -> tuple[Block, Array]:
    """In a long table, replace by a constant each variance that hardly moves the `total` at the probes."""
    variance = part.spread(part.at_probes)
    if runs <= _LONG or np.any(variance.std(axis=0) > _STEADY * total.mean(axis=0)):
        return _thin(part)
    return Block(part.processes, part.loading, variance[:0]), variance.mean(axis=0)


def _thin(part: _Part) -> tuple[Block, Array]:
    """Let a few processes' variances, and a constant, stand for all: they rise and fall alike."""
    variances, squares = part.at_probes, np.sum(part.loading**2, axis=1)
    every = np.arange(len(variances))
    count = len(every)
    if not isinstance(part.processes, Networks):
        count = int(np.clip(_VARIANCE_CELLS // len(part.processes.unit) ** 2, 2, _MOST_VARIANCES))
    if len(every) <= count:
        return Block(part.processes.take(every, len(every)), part.loading, squares), np.zeros(
            squares.shape[1]
        )
    if count < _MOST_VARIANCES:
        # With this many runs, variances are most of the cost of a prediction.
        count = min(count, max(2, len(every) // 5))
    chosen = _representatives(variances, squares, count)
    sources = np.vstack([variances[chosen], np.ones(variances.shape[1])])
    sizes, ones = sources.mean(axis=1), np.ones(variances.shape[1])
    # Least squares in relative terms, as a variance spans decades.
    mixes = [
        nnls(sources.T / sizes * (variance.mean() / variance)[:, None], ones)[0] * variance.mean() / sizes
        for variance in variances
    ]
    spread = np.array(mixes).T @ squares
    order = np.concatenate([chosen, np.setdiff1d(every, chosen)])
    return Block(part.processes.take(order, len(chosen)), part.loading[order], spread[:-1]), spread[-1]


def _representatives(variances: Array, squares: Array, count: int) -> list[int]:
    """In turn, the process that matters most among those least like the ones already taken."""
    size = squares.T @ variances.mean(axis=1)
    importance = variances.mean(axis=1) * (squares @ (1 / np.where(size > 0, size, np.inf)))
    profiles = np.log(variances) - np.log(variances).mean(axis=1, keepdims=True)
    chosen: list[int] = []
    distance = np.mean(profiles**2, axis=1) + 1e-9
    for _ in range(count):
        chosen.append(int(np.argmax(np.where(distance < 0, -1, importance * distance))))
        distance = np.minimum(distance, np.mean((profiles - profiles[chosen[-1]]) ** 2, axis=1))
        distance[chosen] = -1
    return chosen
