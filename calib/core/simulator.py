"""What a campaign asks of a simulator.

A run is made of one or more batches, each with its own seed. A batch leaves a record, and a run's
records are combined into its observables. That is how an event-based run is topped up exactly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

Record: TypeAlias = Mapping[str, NDArray[Any]]
"""What a batch leaves: numeric or text arrays by name, stored without pickle."""


class Estimate(NamedTuple):
    value: float
    error: float | None = None


@dataclass(frozen=True)
class Batch:
    parameters: Mapping[str, float]
    seed: int
    """The batch's seed: from 1 to 2**31 - 1, so that Fortran programs accept it."""
    events: int | None = None


class Simulator(Protocol):
    """A simulator of batches.

    It is registered under `calib.simulators`; built with the options of `[simulator]` as keywords.
    """

    def run(self, batch: Batch) -> Record: ...

    def combine(self, records: Sequence[Record]) -> Mapping[str, Estimate]: ...


class OutputReader(Protocol):
    """A reader that turns an external program's files into observables. It is registered under `calib.outputs`."""

    def read(self, files: Sequence[Path], events: int | None) -> Record:
        """Read one batch's files. Raises InputError if the files are damaged or do not hold `events` events."""

    def combine(self, records: Sequence[Record]) -> Mapping[str, Estimate]: ...
