"""One call of a study's solver, as a batch of a campaign."""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from calib.core.errors import InputError
from calib.core.simulator import Batch, Estimate, Record
from calib.runtime.dependencies import Dependencies, collecting
from calib.runtime.host import Crashed, Progress, in_host
from calib.runtime.plugins import UserFunction
from calib.runtime.pointwise import Answer, after_crash, answer_of, origin_of
from calib.runtime.processes import POSIX
from calib.simulation.folder import TURNS

SEED = "seed"
_WANTS_ARRAYS = (TypeError, IndexError, AttributeError)


@dataclass(frozen=True)
class SolverRunner:
    """A failure is a result like any other. It is stored, so that no point is tried twice."""

    function: Callable[..., Any]
    vectorised: bool | None = None
    """Whether it takes arrays. If that is not known, it gets them only after refusing floats."""
    takes_seed: bool = False
    seeds: Mapping[tuple[float, ...], int] = field(default_factory=dict)
    """By point, a seed in place of the batch's own."""

    def run(self, batch: Batch, place: Path, stamp: str, note: Callable[[Dependencies], None]) -> Record:
        with collecting() as used:
            if POSIX and isinstance(self.function, UserFunction):
                try:
                    answer = in_host(partial(self._in_host, batch), place.parents[1] / TURNS)
                except Crashed as crash:
                    answer = after_crash(crash)
            else:
                answer = self.answer(batch)
        note(used)
        values, causes = answer
        return {
            "names": np.array(list(map(str, values or ())), dtype=str),
            "numbers": np.array(list((values or {}).values()), dtype=float),
            "cause": np.array(causes.get("", "")),
        }

    def recover(self, batch: Batch, place: Path, stamps: Collection[str]) -> list[Callable[[], Record]]:
        return []

    def tidy(self, batch: Batch, place: Path) -> None:
        """It leaves no files."""

    def _in_host(self, batch: Batch, progress: Progress) -> Answer:
        assert isinstance(self.function, UserFunction)
        self.function.resolve()
        progress.reach(0)
        return self.answer(batch)

    def answer(self, batch: Batch) -> Answer:
        try:
            values, causes = self._answer(batch, bool(self.vectorised))
        except (InputError, *_WANTS_ARRAYS) as error:
            cause = error.__cause__ if isinstance(error, InputError) else error
            if self.vectorised is None and isinstance(cause, _WANTS_ARRAYS):
                with suppress(InputError, *_WANTS_ARRAYS):
                    return self._answer(batch, True)
            raise
        return values, causes

    def _answer(self, batch: Batch, arrays: bool) -> Answer:
        seed = self.seeds.get(tuple(batch.parameters.values()), batch.seed)
        number = partial(np.full, 1) if arrays else np.float64 if self.vectorised is None else float
        arguments = {name: number(float(value)) for name, value in batch.parameters.items()}
        with _seeded(seed), np.errstate(all="ignore"):
            values, causes = answer_of(
                self.function, (), arguments | ({SEED: seed} if self.takes_seed else {})
            )
        if isinstance(values, Mapping) or causes:
            return (None if "" in causes else values), causes
        remedy = 'Return a dictionary such as {"name": value}.'
        raise InputError("returned no mapping", file=origin_of(self.function), remedy=remedy)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Make code that draws from the global generators repeatable, and leave those as they were."""
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002


def values_in(record: Record) -> dict[str, float]:
    """The outputs, with NaN for those without a value. A failed call has none."""
    numbers = np.where(np.isfinite(record["numbers"]), record["numbers"], np.nan)
    return dict(zip(record["names"].tolist(), numbers.tolist(), strict=True))


def estimates(records: Sequence[Record]) -> dict[str, Estimate]:
    """A call's row of runs.csv. The error raised for a failed one goes to failures.csv."""
    if not (values := values_in(records[0])):
        raise InputError(str(records[0]["cause"]) or "it returned no outputs")
    return {name: Estimate(value) for name, value in values.items()}
