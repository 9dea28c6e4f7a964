"""Real runs at a posterior, set against its emulator: by how much they miss, and what that would change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from calib.core.arrays import Array, Mask, Points, as_matrix, positions
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.core.prediction import ForwardModel, Prediction
from calib.core.runs import RunTable
from calib.emulation.solver.emulator import SolverEmulator
from calib.fitting.calibration import Calibration
from calib.fitting.changes import SMALL_SHIFT, Change
from calib.fitting.fit import Fit
from calib.fitting.refits import FALSE_ALARM
from calib.fitting.term import Term
from calib.runtime.composition import Composed, Joined

NAME = "confirmation"
FEWEST_RUNS = 4
HARMLESS = 0.3
"""A harmless scatter of the log-likelihood. By Cauchy and Schwarz, no mean is then off by more than so many standard
deviations; most are off by a third of that."""
_HARMFUL = 1.0
_NEGLIGIBLE = 0.2
"""The miss that never counts, in errors of the measurement, or else in the output's spread over the posterior."""
_TOO_LARGE, _SIGMAS = 1.5, 3.0
"""The factor on the stated errors from which misses count, and the same for a shift."""
_LARGE_SHIFT = 1.5
"""A shift that fails whatever the emulator's error. A third of the real posterior then lies outside the 95% interval."""
_DRAWS, _TRIALS = 600, 12

Rebind: TypeAlias = Callable[[Calibration, Mapping[str, ForwardModel]], Calibration]
"""Gives the same problem with other models, by experiment."""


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
        return scale, np.sqrt(means), used & (chance < FALSE_ALARM / used.sum()) & (means > _TOO_LARGE**2)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Real runs at the `values` of a fit's free parameters, of which the first is its best fit."""

    fit: Fit
    rebind: Rebind
    values: Array
    misses: Sequence[Misses]

    def _log_ratios(self, models: Mapping[str, ForwardModel], values: Array) -> Array:
        calibration = self.fit.calibration
        points = calibration.parameters.points(values)
        with np.errstate(all="ignore"):
            logs = self.rebind(calibration, models).likelihood.log_likelihood(points)
            return np.nan_to_num(logs - calibration.likelihood.log_likelihood(points), posinf=99, neginf=-99)

    @property
    def exact(self) -> bool:
        return all(each.exact for each in self.misses)

    @cached_property
    def scatter(self) -> float:
        """Of the log-likelihood with the real runs about that with the emulator."""
        models = {
            each.term.name: Corrected(
                each.term.model, each.beyond_noise(missed), each.runs.inputs, each.exact
            )
            for each, (_, _, missed) in zip(self.misses, self.sizes, strict=True)
        }
        ratios = self._log_ratios(models, self.values)
        # A solver's evidence must be right too. For a table, a change that all points share moves nothing.
        return float(np.sqrt(np.mean(ratios**2)) if self.exact else ratios.std(ddof=1))

    def _shift_by(self, offsets: Sequence[Array]) -> Change:
        models = {
            each.term.name: Corrected(each.term.model, own)
            for each, own in zip(self.misses, offsets, strict=True)
        }
        return self.fit.reweight("", self._log_ratios(models, self.fit.draws(_DRAWS)), fewest=30)[0]

    @cached_property
    def shift(self) -> Change:
        """What the runs' mean miss would do if it held throughout the posterior."""
        return self._shift_by([np.ma.filled(each.residuals.mean(axis=0), 0) for each in self.misses])

    def _typical_shift(self, draw: Callable[[Misses, np.random.Generator], Array]) -> Array:
        # Small offsets keep the weights even, and the shift is linear in them.
        rng, small = np.random.default_rng([self.fit.seed, 26]), 0.1
        shifts = [
            self._shift_by([small * draw(each, rng) for each in self.misses]).shift for _ in range(_TRIALS)
        ]
        return np.asarray(np.sqrt(np.mean(np.square(shifts), axis=0)) / small)

    @cached_property
    def stated_shift(self) -> Array:
        """The size of the shift that the emulator's own error leads one to expect. The posterior includes it."""

        def draw(each: Misses, rng: np.random.Generator) -> Array:
            row, prediction = rng.integers(len(each.runs)), each.prediction
            return np.asarray(
                Prediction(prediction.observables, 0 * each.noise, prediction.covariance).draw(rng)[row]
            )

        return self._typical_shift(draw)

    @cached_property
    def shift_error(self) -> Array:
        """What the runs' noise adds to the `shift`."""
        if not any(each.noise.any() for each in self.misses):
            return np.zeros(self.values.shape[1])

        def draw(each: Misses, rng: np.random.Generator) -> Array:
            surrogate, size = each.term.surrogate, each.noise.shape[1]
            correlation = surrogate.correlations[1] if surrogate else np.eye(size)
            normal = rng.multivariate_normal(np.zeros(size), correlation, method="eigh", check_valid="ignore")
            return np.asarray(normal * np.sqrt(np.mean(each.noise**2, axis=0) / len(each.runs)))

        return self._typical_shift(draw)

    @cached_property
    def sizes(self) -> list[tuple[Array, Array, Mask]]:
        return [each.sizes(self.fit) for each in self.misses]

    @cached_property
    def missed(self) -> list[str]:
        """The outputs that are missed by more than the stated errors allow."""
        return [
            each.term.qualified(each.runs.observables[column])
            for each, (_, pulls, missed) in zip(self.misses, self.sizes, strict=True)
            for column in np.argsort(-pulls)
            if missed[column]
        ]

    @cached_property
    def biased(self) -> bool:
        """Whether the shift matters, and neither the emulator's error nor the noise explains it."""
        size = np.abs(self.shift.shift)
        return bool(size.max() > SMALL_SHIFT) and bool(
            np.any(size > np.maximum(SMALL_SHIFT, _SIGMAS * np.hypot(self.stated_shift, self.shift_error)))
        )

    @property
    def harmful(self) -> bool:
        """Whether the misses, if they are real, are large enough that the result cannot be trusted."""
        large = (
            np.any(missed & (np.mean(each.beyond_noise(missed) ** 2, axis=0) > scale**2))
            for each, (scale, _, missed) in zip(self.misses, self.sizes, strict=True)
        )
        return bool(
            self.scatter > (SMALL_SHIFT if self.exact else _HARMFUL)
            or np.any(np.abs(self.shift.shift) - self.shift_error > SMALL_SHIFT)
            or any(large)
            or self.unexpected > len(self.values) / 5
        )

    @property
    def unexpected(self) -> int:
        return int(np.any([each.unexpected for each in self.misses], axis=0).sum())

    @cached_property
    def excess(self) -> float:
        """For a solver: the emulator's effect on the result, over what is harmless."""
        return (self.scatter if self.exact else float(self.stated_shift.max())) / HARMLESS

    def fault(self) -> str:
        """Why these runs do not confirm the emulator of a solver; empty if they do."""
        if self.excess > 1 and self.exact:
            return f"the log-likelihood is off by {self.scatter:.2g}, where {HARMLESS:g} is harmless"
        if self.excess > 1:
            return f"noise leaves a mean uncertain by {self.stated_shift.max():.2g} sd, where {HARMLESS:g} is harmless"
        if self.unexpected:
            return f"{self.unexpected} of the runs had no value where one was expected, or the reverse"
        if self.missed:
            return f"the runs miss {listing(self.missed, 3)} by more than the emulator's error"
        return "the runs would shift the result" if not self.exact and self.biased else ""

    @property
    def statement(self) -> str:
        shift, names = self.shift.shift, self.fit.calibration.parameters.names
        most = int(np.abs(shift).argmax())
        error = f" ± {self.shift_error[most]:.2f}" if self.shift_error[most] else ""
        least = "" if self.shift.reliable else "at least "
        return f"Their mean miss would move {names[most]} by {least}{abs(shift[most]):.2f}{error} sd, and no other further."

    def verdict(self) -> Check:
        """On a table's emulator, whose own error the posterior includes."""
        status: Status = "pass"
        runs, remedy = (
            f"{len(self.values)} real runs at the posterior",
            "Add these runs to the table, and run again.",
        )
        message = f"{runs} agree with the emulator, within its error and their noise."
        if self.missed or self.biased:
            status, where = (
                "fail" if self.biased or self.harmful else "warn",
                f", in {listing(self.missed, 3)}" * bool(self.missed),
            )
            message = f"{runs} differ from the emulator by more than its error and their noise{where}."
        elif (sure := np.max(np.abs(self.shift.shift) - 2 * self.shift_error)) > SMALL_SHIFT:
            status = "fail" if sure > _LARGE_SHIFT else "warn"
            message = f"{runs} lie within the emulator's error, but show that it has moved the result."
        elif self.shift_error.max() > SMALL_SHIFT:
            status, remedy = "warn", "Make more of them, or give each more events."
            message = f"{runs} agree with the emulator, but are too noisy to rule out a shift."
        return Check(NAME, status, f"{message} {self.statement}", remedy)
