"""Preparing a run table for fitting, and the account of what was found in it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calib.core.arrays import Array, Indices, Mask
from calib.core.errors import InputError, listing
from calib.core.runs import RunTable
from calib.emulation.design import FEWEST_POINTS, UnitCube, design_points, is_constant
from calib.emulation.screening import fill_cells, find_suspects
from calib.emulation.settings import EmulatorSettings

_FEWEST_REPEATS = 8
"""The degrees of freedom that replicates need before their scatter counts as known noise."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The runs that a fit sees."""

    unit: Array
    outputs: Array
    """The values, without gaps: empty and suspect cells hold a prediction."""
    stated: Array
    """The known noise variance of each cell; a column of NaN where it is not known."""
    absent: Mask
    filling: Array
    """The variance of the predictions in the `absent` cells, and zero elsewhere."""
    scatter_is_noise: bool = False
    """Whether the study declares all scatter to be noise, for the observables whose noise is not known."""


@dataclass(frozen=True, eq=False)
class ScreenedRuns:
    runs: RunTable
    suspect: Mask
    """(runs, observables): cells that the other runs contradict."""
    set_aside: bool
    """Whether the fit leaves the suspect cells out."""
    noiseless: bool

    @cached_property
    def missing(self) -> Mask:
        return ~np.isfinite(self.runs.outputs)

    @property
    def failed(self) -> Indices:
        return np.flatnonzero(self.missing.all(axis=1))

    @property
    def incomplete(self) -> Indices:
        return np.flatnonzero(self.missing.any(axis=1) & ~self.missing.all(axis=1))

    @property
    def suspect_rows(self) -> Indices:
        return np.flatnonzero(self.suspect.any(axis=1))

    @cached_property
    def values(self) -> Array:
        """The outputs that count, and NaN in place of the others."""
        return np.where(self.missing | (self.suspect & self.set_aside), np.nan, self.runs.outputs)

    @cached_property
    def points(self) -> Indices:
        return design_points(self.runs.inputs)

    @cached_property
    def replicates(self) -> tuple[tuple[int, ...], ...]:
        shared = np.flatnonzero(np.bincount(self.points) > 1)
        return tuple(sorted(tuple(np.flatnonzero(self.points == point).tolist()) for point in shared))

    @cached_property
    def used(self) -> Mask:
        """The runs with something to fit. An exact copy of a run says nothing new."""
        rows = np.column_stack([self.points, np.nan_to_num(self.values, nan=np.inf)])
        first = np.isin(np.arange(len(rows)), np.unique(rows, axis=0, return_index=True)[1])
        return np.asarray(first & ~np.isnan(self.values).all(axis=1))

    @property
    def constant_parameters(self) -> dict[str, float]:
        return _constants(self.runs.parameters, self.runs.inputs)

    @property
    def constant_observables(self) -> dict[str, float]:
        return _constants(self.runs.observables, self.values)

    @cached_property
    def _given(self) -> Array:
        """The squared errors, with a column's median where it has gaps."""
        errors = np.full_like(self.values, np.nan) if self.runs.errors is None else self.runs.errors
        given = np.where(np.isfinite(errors) & ~np.isnan(self.values), errors**2, np.nan)
        for variances in given.T:
            if not np.isnan(variances).all():
                variances[np.isnan(variances)] = np.nanmedian(variances)
        return given

    @cached_property
    def understatement(self) -> Array:
        """By what factor the replicates scatter more than the errors say; NaN without errors to scale."""
        scatter, repeats = self._replicate_scatter
        claimed = self._given.mean(axis=0)
        ratio = scatter / np.where(claimed > 0, claimed, np.nan)
        shown = (repeats >= _FEWEST_REPEATS) & (ratio > 1 + 2 * np.sqrt(2 / np.maximum(repeats, 1)))
        return np.where(shown | np.isnan(ratio), ratio, 1.0)

    @cached_property
    def stated(self) -> Array:
        """Each cell's noise variance, from its error and from replicates; a column of NaN if unknown."""
        if self.noiseless:
            return np.zeros_like(self.values)
        scatter, repeats = self._replicate_scatter
        without_errors = np.where(repeats >= _FEWEST_REPEATS, scatter, self._given)
        return np.where(np.isnan(self.understatement), without_errors, self._given * self.understatement)

    @cached_property
    def _replicate_scatter(self) -> tuple[Array, Array]:
        squares, repeats = np.zeros((2, len(self.runs.observables)))
        for rows in self.replicates:
            values = np.ma.masked_invalid(self.values[[row for row in rows if self.used[row]]])
            squares += ((values - values.mean(axis=0)) ** 2).filled(0).sum(axis=0)
            repeats += np.maximum(values.count(axis=0) - 1, 0)
        return squares / np.maximum(repeats, 1), repeats

    def sample(self, cube: UnitCube, rows: Mask, scatter_is_noise: bool) -> TrainingSet:
        rows = rows & self.used
        unit, values = cube.scale(self.runs.points)[rows], self.values[rows]
        varied = ~is_constant(values)
        outputs = np.tile(np.nan_to_num(np.fmax.reduce(values)), (len(values), 1))
        filling = np.zeros_like(values)
        outputs[:, varied], filling[:, varied] = fill_cells(unit, values[:, varied])
        return TrainingSet(unit, outputs, self.stated[rows], np.isnan(values), filling, scatter_is_noise)

    def select(self, observables: tuple[str, ...], columns: Indices) -> "ScreenedRuns":
        return replace(self, runs=self.runs.select(observables), suspect=self.suspect[:, columns])

    def name_cells(self, cells: Mask) -> str:
        """Runs by label, each with its observables among `cells`."""
        names = np.array(self.runs.observables, dtype=object)
        whole = np.all(cells | self.missing, axis=1)
        return listing(
            f"{self.runs.labels[row]} ({'every value' if whole[row] else listing(names[cells[row]], 2)})"
            for row in np.flatnonzero(cells.any(axis=1))
        )

    @property
    def notes(self) -> tuple[str, ...]:
        labels = np.array(self.runs.labels, dtype=object)
        gaps = self.missing & ~self.missing.all(axis=1, keepdims=True)
        fate = "given no weight in the fit" if self.set_aside else "fitted like the others, as was asked"
        together = [" = ".join(labels[list(rows[:3])]) + " ..." * (len(rows) > 3) for rows in self.replicates]
        found: dict[str, list[str]] = {
            "Failed runs, without any output, left out": list(labels[self.failed]),
            "Replicates, which share a design point and a fold; exact copies count once": together,
            "Constant parameters, which cannot be calibrated": _equations(self.constant_parameters),
            "Constant observables, carried as constants": _equations(self.constant_observables),
        }
        notes = [f"{what} ({len(names)}): {listing(names)}." for what, names in found.items() if names]
        if gaps.any():
            notes.append(
                f"Missing cells ({gaps.sum()}), whose runs are used all the same: {self.name_cells(gaps)}."
            )
        if self.suspect.any():
            notes.append(f"Suspect runs ({len(self.suspect_rows)}), {fate}: {self.name_cells(self.suspect)}.")
        return tuple(notes)


def _constants(names: tuple[str, ...], columns: Array) -> dict[str, float]:
    return {
        names[index]: float(np.nanmax(columns[:, index])) for index in np.flatnonzero(is_constant(columns))
    }


def _equations(values: dict[str, float]) -> list[str]:
    return [f"{name} = {value:g}" for name, value in values.items()]


def first_look(runs: RunTable, settings: EmulatorSettings) -> ScreenedRuns:
    """The account without the search for suspect runs. Raises if the table cannot be emulated."""
    nothing = np.zeros(runs.outputs.shape, dtype=bool)
    account = ScreenedRuns(runs, nothing, settings.suspect_runs == "set_aside", settings.noise == "none")
    _require_enough(account)
    return account


def examine(runs: RunTable, settings: EmulatorSettings) -> ScreenedRuns:
    account = first_look(runs, settings)
    varied, suspect = ~is_constant(account.values), account.suspect.copy()
    cells = np.ix_(~account.missing.all(axis=1), varied)
    unit = UnitCube.around(runs).scale(runs.points)[~account.missing.all(axis=1)]
    errors = np.zeros_like(runs.outputs) if runs.errors is None else runs.errors
    suspect[cells] = find_suspects(unit, account.values[cells], errors[cells] ** 2)
    account = replace(account, suspect=suspect)
    _require_enough(account)
    return account


def _require_enough(account: ScreenedRuns) -> None:
    runs = account.runs
    if len(runs) < FEWEST_POINTS:
        raise InputError(
            f"an emulator needs at least {FEWEST_POINTS} runs, and there are {len(runs)}",
            file=runs.source,
            remedy="Add runs: about ten a parameter is a good start.",
        )
    counts = [len(set(account.points[present])) for present in ~np.isnan(account.values.T)]
    if short := [name for name, count in zip(runs.observables, counts, strict=True) if count < FEWEST_POINTS]:
        raise InputError(
            f"has values at fewer than {FEWEST_POINTS} different design points",
            file=runs.source,
            place=f"column {listing(short)}",
            remedy="Add runs, or leave the observable out.",
        )
    if is_constant(account.values).all():
        raise InputError(
            "no observable varies between the runs, so there is nothing to emulate",
            file=runs.source,
            remedy="Check that the simulator uses its parameters.",
        )
