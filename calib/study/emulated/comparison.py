"""Real runs at a posterior, set against its emulator: by how much they miss, and what that would change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from calib.core.arrays import Array, Mask
from calib.core.checks import Check, Status
from calib.core.errors import listing
from calib.core.prediction import ForwardModel, Prediction
from calib.fitting.calibration import Calibration
from calib.fitting.changes import SMALL_SHIFT, Change
from calib.fitting.fit import Fit
from calib.study.emulated.misses import Corrected, Misses

NAME = "confirmation"
FEWEST_RUNS = 4
HARMLESS = 0.3
"""A harmless scatter of the log-likelihood. By Cauchy and Schwarz, no mean is then off by more than so many standard
deviations; most are off by a third of that."""
_HARMFUL = 1.0
_SIGMAS = 3.0
"""The factor on the stated errors from which a shift counts."""
_LARGE_SHIFT = 1.5
"""A shift that fails whatever the emulator's error. A third of the real posterior then lies outside the 95% interval."""
_UNMOVED = 0.15
_DRAWS, _TRIALS = 600, 12

Rebind: TypeAlias = Callable[[Calibration, Mapping[str, ForwardModel]], Calibration]
"""Gives the same problem with other models, by experiment."""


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
        return self.change_with(models)

    def change_with(self, models: Mapping[str, ForwardModel]) -> Change:
        """How the posterior would move with other models."""
        # Weights that are all but equal may still have a heavy tail, so only their effective number counts.
        ratios = self._log_ratios(models, self.fit.draws(_DRAWS))
        change = self.fit.reweight("", ratios, np.inf, _DRAWS / 2)[0]
        if change.reliable:
            return change
        # Weights understate a move to where there are few draws.
        return self.fit.change_to(self.fit.refit(self.rebind(self.fit.calibration, models), NAME), "")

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
            self.scatter > _HARMFUL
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
            return f"the log-likelihood is off by {self.scatter:.2g} (the aim is {HARMLESS:g})"
        if self.excess > 1:
            return (
                f"noise leaves a mean uncertain by {self.stated_shift.max():.2g} sd (the aim is {HARMLESS:g})"
            )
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
        return f"Their mean miss would move {names[most]} most, by {least}{abs(shift[most]):.2f}{error} sd."

    @property
    def agreement(self) -> str:
        """For a solver whose runs show no `fault`."""
        runs = f"Real runs at {len(self.values)} points of the posterior, which the emulator had not seen,"
        if self.exact:
            return f"{runs} give its log-likelihood within {self.scatter:.2g}. {self.statement}"
        return (
            f"{runs} agree with it within their noise. That noise leaves each mean uncertain by at most "
            f"{self.stated_shift.max():.2g} sd, which the posterior includes."
        )

    def verdict_on_solvers(self, refitted: Mapping[str, ForwardModel]) -> Check:
        """On a finished fit, given its emulators `refitted` with these runs.

        One draw far out in a tail can spoil the scatter of a sound fit. The refit shows whether it matters.
        """
        if not (fault := self.fault()):
            return Check(NAME, "pass", self.agreement)
        change, names = self.change_with(refitted), self.fit.calibration.parameters.names
        moves = np.maximum(np.abs(change.shift), np.abs(change.widening))
        message = (
            f"At {len(self.values)} real runs in the posterior, {fault}. With them in the emulator, "
            f"{names[moves.argmax()]} would change by {moves.max():.2f} sd in mean or width, and no other by more."
        )
        status: Status = "pass" if moves.max() < _UNMOVED and not (self.missed or self.unexpected) else "warn"
        if moves.max() > SMALL_SHIFT or not change.reliable or self.harmful:
            status = "fail"
        remedy = "Run the study again with another --seed: it starts from all calls so far, these included."
        return Check(NAME, status, message, remedy)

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
