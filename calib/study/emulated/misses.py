"""By how much one emulator misses real runs, and the same emulator with their misses added."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from calib.core.arrays import Array, Mask, Points, as_matrix, positions
from calib.core.prediction import ForwardModel, Prediction
from calib.core.runs import RunTable
from calib.emulation.solver.emulator import SolverEmulator, noise_of
from calib.fitting.calibration import Calibration
from calib.fitting.fit import Fit
from calib.fitting.refits import FALSE_ALARM
from calib.fitting.term import Term
from calib.runtime.composition import Composed, Joined

_NEGLIGIBLE = 0.2
"""The miss that never counts, in errors of the measurement, or else in the output's spread over the posterior."""
_TOO_LARGE = 1.5
"""The factor on the stated errors from which misses count."""


@dataclass(frozen=True, eq=False)
class Corrected:
    """A model plus, at any point, the one of `offsets` whose row of `at` lies nearest."""

    model: ForwardModel
    offsets: Array
    at: Array | None = None
    """Values of the model's parameters. Without them, there is one offset for all points."""
    exact: bool = False
    """Whether to drop the model's own error."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.model.parameters

    @property
    def observables(self) -> tuple[str, ...]:
        return self.model.observables

    def predict(self, points: Points) -> Prediction:
        prediction, offsets = self.model.predict(points), self.offsets
        if self.at is not None:
            scale = np.where(np.ptp(self.at, axis=0) > 0, np.ptp(self.at, axis=0), np.inf)
            offsets = offsets[
                KDTree(self.at / scale).query(own_values(self.model, points, self.at[0]) / scale)[1]
            ]
        return Prediction(
            self.observables, prediction.mean + offsets, None if self.exact else prediction.covariance
        )


def own_values(model: ForwardModel, points: Points, constants: Array) -> Array:
    """The points as a matrix. A parameter that is the same in all runs need not be among the study's."""
    return as_matrix(dict(zip(model.parameters, constants, strict=True)) | {**points}, model.parameters)


def outputs_taken(calibration: Calibration, term: Term) -> tuple[set[str], set[str]]:
    """The outputs of a term's model that the likelihood takes, and those that anything does."""
    index = calibration.terms.index(term)

    def taken(model: object) -> set[str]:
        if isinstance(model, Composed):
            return taken(model.upstream)
        found = set[str]()
        for owner, name in model.sources.values() if isinstance(model, Joined) else ():
            if owner == index:
                found.update(term.outputs_for([name]))
            elif isinstance(model, Joined) and owner >= len(calibration.terms):
                found |= taken(model.models[owner])
        return found

    def by_curve(curve: Any) -> set[str]:
        return taken(curve.upstream.select(curve.function.outputs))

    fitted = set(term.outputs_for(term.data.observables) if len(term.data) else ())
    for part in calibration.log_likelihood.terms if calibration.log_likelihood else ():
        fitted |= taken(getattr(part, "upstream", None) or getattr(part, "derived", None))
        fitted |= by_curve(part.curve.source) if hasattr(part, "curve") else set()
    shown = [
        term.outputs_for(term.observables),
        taken(calibration.derived),
        *map(by_curve, calibration.curves.values()),
    ]
    return fitted, fitted.union(*shown)


@dataclass(frozen=True, eq=False)
class Misses:
    """One experiment's real `runs` against its emulator. Arrays are shaped (runs, outputs)."""

    term: Term
    runs: RunTable
    noise: Array
    """The standard deviation of each run about the simulator's mean."""
    repeats: float = np.inf
    """How many repeated runs that noise was measured from."""

    @cached_property
    def prediction(self) -> Prediction:
        return self.term.model.predict(self.runs.points)

    @cached_property
    def residuals(self) -> Array:
        """Real minus emulated; masked where either has no value."""
        return np.ma.masked_invalid(self.runs.outputs - self.prediction.mean)

    @property
    def exact(self) -> bool:
        """Whether the posterior is meant to be that of the simulator itself, with no error of an emulator in it."""
        return isinstance(self.term.model, SolverEmulator) and not self.noise.any()

    @cached_property
    def unexpected(self) -> Mask:
        """The runs that lack a value where the emulator has one, or the reverse, though no boundary is near."""
        known, model = np.isfinite(self.runs.outputs), self.term.model
        if not isinstance(model, SolverEmulator):
            return np.asarray(~known.any(axis=1))
        sides = model.sides(self.runs.points)
        return np.asarray(np.any((known != (sides > 0)) & (np.abs(sides) > 0.9), axis=1))

    def beyond_noise(self, missed: Mask) -> Array:
        """The misses without the share that noise explains. With noise, only those of the `missed` outputs are real."""
        squares, noise = np.ma.filled((self.residuals**2).mean(axis=0), 0), np.mean(self.noise**2, axis=0)
        share = (1 - noise / np.where(squares > 0, squares, np.inf)).clip(0) * (missed | (noise == 0))
        return np.asarray(np.ma.filled(self.residuals, 0) * np.sqrt(share))

    def sizes(self, fit: Fit) -> tuple[Array, Array, Mask]:
        """For each output: its own scale, its rms miss over all errors that excuse one, and whether that is too large."""
        term, points = self.term, fit.posterior_points
        spread = np.ma.masked_invalid(term.model.predict(term.renaming.own_points(points)).mean).std(axis=0)
        scale = np.ma.filled(spread, np.inf)
        if len(term.data) and not term.transform:
            errors = np.sqrt(term.likelihood.error_covariance(points).diagonal())
            scale[positions(term.data.observables, term.model.observables)] = errors
        allowed = (
            self.prediction.sd**2 + self.noise**2 + (_NEGLIGIBLE * scale) ** 2 + 1e-18 * self.runs.outputs**2
        )
        squares = self.residuals**2 / allowed
        counts, means = np.ma.count(squares, axis=0), np.ma.filled(squares.mean(axis=0), 0)
        # An emulator errs alike in all runs, which then count as fewer (Satterthwaite). A solver's is held to each
        # run, since a false alarm only costs another round.
        shared = np.ma.filled(np.ma.masked_invalid(self.prediction.sd**2 / allowed).mean(axis=0), 0) * (
            not self.exact
        )
        worth = 1 / (shared**2 + (1 - shared**2) / np.maximum(counts, 1))
        chance = special.fdtrc(worth, min(self.repeats, 1e6), means)
        used = np.isin(term.model.observables, list(outputs_taken(fit.calibration, term)[1]))
        if self.exact and not term.transform:
            # The log-likelihood judges these.
            used &= ~np.isin(term.model.observables, term.data.observables)
        return (
            scale,
            np.sqrt(means),
            used & (chance < FALSE_ALARM / max(used.sum(), 1)) & (means > _TOO_LARGE**2),
        )


def misses_of(term: Term, calibration: Calibration, values: Array, runs: RunTable) -> Misses:
    """A solver's calls at these values of the free parameters, which are among `runs`. Repeats are averaged."""
    runs = runs.select(term.model.observables)
    inputs = as_matrix(term.renaming.own_points(calibration.parameters.points(values)), runs.parameters)
    calls = [
        np.ma.masked_invalid(runs.outputs[np.isclose(runs.inputs, row, rtol=1e-12, atol=0).all(axis=1)])
        for row in inputs
    ]
    outputs = np.array([each.mean(axis=0).filled(np.nan) for each in calls])
    noise, repeats = noise_of(runs)
    noise = noise / np.sqrt([[len(each)] for each in calls])
    return Misses(
        term,
        RunTable(runs.parameters, runs.observables, inputs, outputs),
        noise,
        repeats if noise.any() else np.inf,
    )
