"""One way of emulating a table: an output transform, a basis, and processes on that basis."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.emulation.gp.processes import Evaluation, Processes
from calib.emulation.gp.scikit import ScikitProcesses
from calib.emulation.gp.training import Form
from calib.emulation.networks.ensemble import Networks
from calib.emulation.networks.sampling import Sampling
from calib.emulation.selection.cokriging import Link

Regression: TypeAlias = Processes | ScikitProcesses | Networks


@dataclass(frozen=True, eq=False)
class Candidate:
    basis: str
    """What the processes are fitted to: "components", "rotated" or "observables"."""
    logged: Mask
    """The observables that are emulated by their logarithm."""
    form: Form
    components: int | None = None
    kernel: Any = None
    """A scikit-learn kernel, which takes the place of `form`."""
    weighted: bool = True
    """Whether components are taken in units of each observable's scatter, or of its whole spread."""
    sampling: Sampling | None = None
    """How to sample networks, which then take the place of the leading components' processes."""
    linked: bool | None = None
    """Whether it emulates the difference from the cheap runs."""
    mixed: bool | None = None
    """Whether its link draws on all cheap observables, and not only on namesakes."""
    inputs: str | None = None
    """Where there are features, what it takes: "parameters", "features" or "both"."""
    columns: Indices | None = None
    """Where those stand among the parameters and the features."""

    def taken(self, inputs: Array) -> Array:
        # In the order of a stored array, so that a loaded emulator rounds as a fresh one does.
        return inputs if self.columns is None else np.ascontiguousarray(inputs[:, self.columns])

    @property
    def name(self) -> str:
        shapes = {"matern52": "Matérn 5/2", "matern32": "Matérn 3/2", "rbf": "RBF"}
        components = "weighted " * self.weighted + ("rotated" if self.basis == "rotated" else "principal")
        basis = "one process per observable" if self.basis == "observables" else f"{components} components"
        kernel = shapes[self.form.shape] if self.kernel is None else str(self.kernel)
        method = "sampled sparse networks" if self.sampling else f"{basis}, {kernel}"
        given = {"features": ", on the features", "both": ", on parameters and features"}.get(
            self.inputs or "", ""
        )
        cheap = ", with all cheap observables" if self.mixed else ", with the cheap runs" * bool(self.linked)
        return method + ", log outputs" * bool(self.logged.any()) + given + cheap

    @property
    def kind(self) -> tuple[bool, bool, bool]:
        """Whether it has networks, features and cheap runs."""
        return bool(self.sampling), self.inputs in ("features", "both"), bool(self.linked)

    def select(self, columns: Indices) -> "Candidate":
        return replace(self, logged=self.logged[columns])


@dataclass(frozen=True, eq=False)
class Block:
    processes: Regression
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
    link: Link | None = None
    folds: tuple["Member", ...] | None = None
    """For networks, which take long to fit: the same without each fold."""

    def evaluate(self, unit: Array, gradients: bool, cheap: Evaluation | None = None) -> Evaluation:
        """The mean and the emulator's variance, each (points, observables). A link needs the `cheap` ones."""
        taken, columns = self.candidate.taken(unit), self.candidate.columns
        parts = [block.processes.evaluate(taken, gradients) for block in self.blocks]
        inner = np.tile(self.offset, (len(unit), 1))
        inner_variance = self.floor + np.zeros_like(inner)
        for block, (means, variances, _) in zip(self.blocks, parts, strict=True):
            inner += np.tensordot(means, block.loading, ([0, 2], [0, 1]))
            inner_variance += variances.T @ block.spread
        if self.link:
            assert cheap
            carried, carried_variance, link_back = self.link.carry(cheap)
            inner += carried
            inner_variance += carried_variance
        logged = self.candidate.logged
        mean = np.exp(np.minimum(inner, 300), out=inner, where=logged)
        slope = np.where(logged, mean, 1.0)
        variance = inner_variance * slope**2

        def back(by_mean: Array, by_variance: Array) -> Array:
            by_inner = by_mean * slope + 2 * logged * by_variance * variance
            by_inner_variance = (by_variance * slope**2).T
            gradient = link_back(by_inner, by_inner_variance.T) if self.link else np.zeros_like(unit)
            for block, (_, _, block_back) in zip(self.blocks, parts, strict=True):
                by_means = np.tensordot(block.loading, by_inner, (2, 1)).transpose(0, 2, 1)
                gradient[:, slice(None) if columns is None else columns] += block_back(
                    by_means, block.spread @ by_inner_variance
                )
            return gradient

        return mean, variance, back

    def noise(self, mean: Array) -> Array:
        return np.asarray(self.white * np.where(self.candidate.logged, mean, 1.0) ** 2)

    def select(self, columns: Indices) -> "Member":
        candidate = self.candidate.select(columns)
        blocks = tuple(block.select(columns) for block in self.blocks)
        link = self.link.select(columns) if self.link else None
        folds = self.folds and tuple(fold.select(columns) for fold in self.folds)
        return Member(
            candidate, self.offset[columns], blocks, self.floor[columns], self.white[columns], link, folds
        )
