"""Observables that are totals over events, and so must not be averaged over batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from calib.core.errors import InputError, did_you_mean
from calib.core.patterns import matches
from calib.core.simulator import Estimate, Record


@dataclass(frozen=True)
class Totals:
    """Combines records so that every row's totals are for the same number of events, even after a lost batch."""

    mean: Callable[[Sequence[Record]], Mapping[str, Estimate]]
    patterns: Sequence[str]
    batches: float
    """The number of batches in a whole run."""

    def __call__(self, records: Sequence[Record]) -> Mapping[str, Estimate]:
        estimates, totals = dict(self.mean(records)), set()
        for pattern in self.patterns:
            if not (names := [name for name in estimates if matches(name, pattern)]):
                remedy = did_you_mean(pattern, estimates)
                raise InputError(
                    f"no observable matches {pattern!r}", place="simulator.totals", remedy=remedy
                )
            totals.update(names)
        for name in totals:
            value, error = estimates[name]
            estimates[name] = Estimate(value * self.batches, error and error * self.batches)
        return estimates
