"""What further runs would do to an emulator's variance.

A Gaussian process's variance depends on where the runs are and not on what they give, so with the
hyperparameters held it is known before anything is simulated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import dger
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from calib.core.arrays import Array, Indices, Points
from calib.emulation.design import spacing
from calib.emulation.emulator import Emulator
from calib.emulation.fit import fit_emulator
from calib.emulation.gp.kernels import JITTER
from calib.emulation.gp.processes import Processes
from calib.emulation.selection.members import Member
from calib.emulation.settings import EmulatorSettings
from calib.emulation.surrogate import Surrogate
from calib.runtime.parallel import Workers

_NEIGHBOURS = 5
_MOST_PROCESSES = 16
"""The most processes that steer the choice of points. The others' variances rise and fall much like theirs."""
_QUICK_SETTINGS = EmulatorSettings.model_validate(
    {"kernel": "matern52", "basis": "components", "transform": "none"}
)


Kernel: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""The prior covariance between two sets of points, and the prior variance at the first."""


@dataclass(frozen=True, eq=False)
class _Process:
    kernel: Kernel
    runs: Array
    noise: Array

    @classmethod
    def fitted(
        cls, processes: Processes, row: int, runs: Array, inputs: Callable[[Array], Array]
    ) -> "_Process":
        """`inputs` leads from points such as the `runs` to those that the processes take."""
        single = processes.take(np.array([row]), 0)
        return cls(
            lambda first, second: replace(single, unit=inputs(second)).covariance(0, inputs(first)),
            runs,
            single.noise[0],
        )

    @classmethod
    def unresolved(cls, runs: Array, noise: float) -> "_Process":
        """Structure of unit variance that is finer than the spacing of the runs, so that a fit takes it for scatter."""
        length = spacing(runs) / 2

        def kernel(first: Array, second: Array) -> tuple[Array, Array]:
            return np.exp(-0.5 * cdist(first, second, "sqeuclidean") / length**2), np.ones(len(first))

        return cls(kernel, runs, np.full(len(runs), noise))

    def noise_at(self, unit: Array) -> Array:
        """The noise variance of a new run at each point, taken to be that of its neighbours."""
        nearest = KDTree(self.runs).query(unit, k=min(_NEIGHBOURS, len(self.runs)))[1]
        return np.asarray(np.median(self.noise[nearest], axis=1))

    def with_runs(self, added: Array) -> "_Process":
        return _Process(
            self.kernel, np.vstack([self.runs, added]), np.concatenate([self.noise, self.noise_at(added)])
        )

    def with_events(self, factor: float) -> "_Process":
        return replace(self, noise=self.noise / factor)

    @cached_property
    def _factor(self) -> Array:
        matrix, prior = self.kernel(self.runs, self.runs)
        np.fill_diagonal(matrix, prior * (1 + JITTER) + self.noise)
        return np.asarray(cholesky(matrix, lower=True, overwrite_a=True, check_finite=False))

    def conditioned(self, unit: Array) -> tuple[Array, Array]:
        """The variance at the points, and the root (runs, points) of the covariance that the runs explain."""
        cross, prior = self.kernel(unit, self.runs)
        root = solve_triangular(self._factor, cross.T, lower=True, check_finite=False)
        return np.maximum(prior - np.sum(root**2, axis=0), 0) + JITTER * prior, root


@dataclass(frozen=True, eq=False)
class _MemberVariance:
    """One member of the emulator's blend."""

    processes: tuple[_Process, ...]
    spread: Array
    """What each process's variance adds to each observable's, (processes, observables)."""
    floor: Array
    """The variance of what the processes do not resolve."""
    weight: Array

    @classmethod
    def of(cls, emulator: Emulator, member: Any, weight: Array) -> "_MemberVariance":
        blocks, runs = member.blocks, emulator.design.unit[emulator.table.used]
        if member.candidate.columns is None:
            runs = blocks[0].processes.unit

        def inputs(unit: Array) -> Array:
            return np.asarray(member.candidate.taken(emulator.inputs(unit)))

        processes = (
            _Process.fitted(block.processes, row, runs, inputs)
            for block in blocks
            for row in range(len(block.spread))
        )
        return cls(tuple(processes), np.vstack([block.spread for block in blocks]), member.floor, weight)

    def variance(
        self, unit: Array, change: Callable[[_Process], _Process] = lambda process: process
    ) -> Array:
        """The variance of the processes alone, (points, observables)."""
        variances = [change(process).conditioned(unit)[0] for process in self.processes]
        return np.asarray(np.maximum(np.reshape(variances, (-1, len(unit))).T @ self.spread, 1e-300))


def _is_built_in(member: object) -> bool:
    return isinstance(member, Member) and all(
        isinstance(block.processes, Processes) for block in member.blocks
    )


class _GreedyCovariance:
    """One process's covariance between targets and candidates, kept up as candidates are taken."""

    def __init__(self, process: _Process, targets: Array, weights: Array, candidates: Array) -> None:
        self.process, self.candidates = process, candidates
        variance, self.root = process.conditioned(candidates)
        self.noise = process.noise_at(candidates) + 1e-6 * variance
        self.variance = variance
        cross = process.kernel(targets, candidates)[0] - process.conditioned(targets)[1].T @ self.root
        self.cross = np.asfortranarray(np.sqrt(weights)[:, None] * cross)

    def gains(self) -> Array:
        """How much of the targets' weighted variance a run at each candidate would remove."""
        return np.asarray(np.einsum("tc,tc->c", self.cross, self.cross) / (self.variance + self.noise))

    def take(self, index: int) -> None:
        size = np.sqrt(self.variance[index] + self.noise[index])
        prior = self.process.kernel(self.candidates, self.candidates[index : index + 1])[0][:, 0]
        row = (prior - self.root[:, index] @ self.root) / size
        self.cross = dger(-1.0, self.cross[:, index] / size, row, a=self.cross, overwrite_a=True)
        self.variance = np.maximum(self.variance - row**2, 0)
        self.root = np.vstack([self.root, row])


@dataclass(frozen=True, eq=False)
class Lookahead:
    emulator: Emulator
    parts: tuple[_MemberVariance, ...]

    @classmethod
    def of(cls, surrogate: Surrogate, observables: Sequence[str]) -> "Lookahead":
        """The look-ahead for a surrogate.

        Our own processes speak for a blend's other members; without any, an emulator is fitted to its runs.
        """
        emulator = surrogate.select(observables)
        if not (isinstance(emulator, Emulator) and any(map(_is_built_in, emulator.blend.members))):
            features = emulator.settings.features if isinstance(emulator, Emulator) else None
            settings = _QUICK_SETTINGS.model_copy(update={"features": features})
            emulator = fit_emulator(surrogate.runs.select(observables), settings, workers=Workers(1))
        kept = [index for index, member in enumerate(emulator.blend.members) if _is_built_in(member)]
        weights = emulator.blend.weights[kept] + 1e-12
        members = zip(kept, weights / weights.sum(axis=0), strict=True)
        return cls(
            emulator,
            tuple(_MemberVariance.of(emulator, emulator.blend.members[i], weight) for i, weight in members),
        )

    def _own_share(self, unit: Array) -> Array | float:
        """The expensive runs' share of the variance. They do not improve the rest, which is the cheap emulator's."""
        cheap, blend = self.emulator.cheap_model, self.emulator.blend
        if not (cheap and blend.linked):
            return 1.0
        mean, variance, back = cheap.evaluate(unit, False)
        inputs = self.emulator.inputs(unit)
        own, whole = (blend.evaluate(inputs, False, (mean, share * variance, back))[1] for share in (0, 1))
        return own / np.maximum(whole, 1e-300)

    def left_by_runs(self, targets: Points, added: Points) -> Array:
        """The share of the variance (targets, observables) that is left. What is unresolved falls with the rest."""
        unit, new = (self.emulator.cube.scale(points) for points in (targets, added))
        shares = [
            part.weight * part.variance(unit, lambda process: process.with_runs(new)) / part.variance(unit)
            for part in self.parts
        ]
        return np.asarray(1 - self._own_share(unit) * (1 - np.sum(shares, axis=0)))

    def left_by_events(self, targets: Points, factor: float) -> Array:
        """The share of the variance that is left by `factor` times the events in every run, which resolve nothing new."""
        unit = self.emulator.cube.scale(targets)
        shares = [
            part.weight
            * (part.variance(unit, lambda process: process.with_events(factor)) + part.floor)
            / (part.variance(unit) + part.floor)
            for part in self.parts
        ]
        return np.asarray(1 - self._own_share(unit) * (1 - np.sum(shares, axis=0)))

    def choose(self, targets: Points, losses: Array, candidates: Points, count: int) -> Indices:
        """The candidates that most reduce `losses` (targets, observables), each given those before it.

        Each loss is taken to be proportional to the emulator's variance there.
        """
        unit, offered = (self.emulator.cube.scale(points) for points in (targets, candidates))
        weighted: list[tuple[_Process, Array]] = []
        losses, unresolved = losses * self._own_share(unit), np.zeros_like(losses)
        for part in self.parts:
            by_variance = losses * part.weight / (part.variance(unit) + part.floor)
            weighted += zip(part.processes, part.spread @ by_variance.T, strict=True)
            unresolved += by_variance * part.floor
        # Without this, an error that is mostly unresolved would put a whole batch on one spot.
        weighted.append((self._unresolved(targets, unresolved, losses), unresolved.sum(axis=1)))
        weighted.sort(key=lambda pair: -float(pair[1] @ pair[0].conditioned(unit)[0]))
        ledgers = [
            _GreedyCovariance(process, unit, weights, offered)
            for process, weights in weighted[:_MOST_PROCESSES]
        ]
        chosen: list[int] = []
        for _ in range(count):
            gains = sum((ledger.gains() for ledger in ledgers), np.zeros(len(offered)))
            gains[chosen] = -np.inf
            chosen.append(int(np.argmax(gains)))
            for ledger in ledgers:
                ledger.take(chosen[-1])
        return np.array(chosen, dtype=np.intp)

    def _unresolved(self, targets: Points, unresolved: Array, losses: Array) -> _Process:
        """One process for all observables, with their typical ratio of a run's noise to what is unresolved."""
        emulator = self.emulator
        by_variance = losses / np.maximum(emulator.predict(targets).sd ** 2, 1e-300)
        noise = np.sum(by_variance * emulator.run_noise(targets) ** 2) / max(unresolved.sum(), 1e-200)
        runs = emulator.design.unit[emulator.table.used]
        return _Process.unresolved(runs, max(noise, 1e-4))
