"""Simulators that give their observables as plain numbers: a user's function, or a program's result table."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calib.core.errors import InputError, listing
from calib.core.simulator import Batch, Estimate, Record
from calib.formats.measurements.points import read_values, wide_values
from calib.formats.tables.columns import errors_by_observable
from calib.formats.tables.reader import open_table
from calib.runtime.plugins import UserFunction

Values = Mapping[str, tuple[float, float]]
"""Each observable's value and error. An error that is not known is NaN."""

# With fewer, the estimate is so noisy that chance would give some runs a far too small error.
_BATCHES_FOR_SCATTER = 5


class _PlainNumbers:
    def combine(self, records: Sequence[Record]) -> Mapping[str, Estimate]:
        """The mean over batches, which are of equal size.

        Weights from the batches' own errors would bias it wherever the error grows with the value.
        """
        batches = [
            dict(zip(record["names"].tolist(), record["numbers"].tolist(), strict=True)) for record in records
        ]
        return {
            name: _mean([batch[name] for batch in batches])
            for name in batches[0]
            if all(name in batch for batch in batches)
        }


@dataclass(frozen=True)
class ResultTable(_PlainNumbers):
    listed: Sequence[str] = ()

    def read(self, files: Sequence[Path], events: int | None) -> Record:
        values: dict[str, tuple[float, float]] = {}
        for file in files:
            found = read_values(file)
            if repeated := found.keys() & values.keys():
                raise InputError(f"another output also gives {listing(sorted(repeated))}", file=file)
            values |= found
        return _record(values, self.listed)


@dataclass(frozen=True)
class Function(_PlainNumbers):
    function: UserFunction
    listed: Sequence[str] = ()

    def run(self, batch: Batch) -> Record:
        try:
            returned = self.function(**self._keywords(batch))
        except InputError as error:
            if error.file == self.function.file:
                error.file = self.function.file.name
            raise
        if not isinstance(returned, Mapping):
            raise InputError(
                f"the function returned {type(returned).__name__}",
                remedy='Return a mapping from observable to value, such as {"y": y, "y_error": error}.',
            )
        numbers = {
            str(name): _one_number(name, value)
            for name, value in returned.items()
            if _is_number(value) or _is_needed(str(name), self.listed)
        }
        table = open_table(numbers or {"": 0})
        errors = {name: columns for name, columns in errors_by_observable(table).items() if name in table}
        taken = {"", *(column.name for columns in errors.values() for column in columns)}
        return _record(
            wide_values(table, {name: errors.get(name, []) for name in table.names if name not in taken}),
            self.listed,
        )

    def receives(self, batch: Batch) -> set[str]:
        """The names that reach the function. Raises InputError if it cannot be called with them."""
        keywords = self._keywords(batch)
        try:
            inspect.signature(self.function.resolve()).bind(**keywords)
        except TypeError as error:
            raise InputError(
                f"{self.function.name} cannot be called with {listing(keywords, 20)}: {error}",
                place="simulator.function",
                remedy="It takes each parameter as a keyword, and may take seed and events.",
            ) from error
        return set(keywords)

    def _keywords(self, batch: Batch) -> dict[str, object]:
        taken = inspect.signature(self.function.resolve()).parameters
        extras = {"seed": batch.seed, "events": batch.events}
        return {
            **{name: np.array([value], dtype=float) for name, value in batch.parameters.items()},
            **{name: value for name, value in extras.items() if name in taken and value is not None},
        }


def names_in(record: Record) -> list[str]:
    return list(record["names"].tolist())


def only(record: Record, listed: Sequence[str]) -> Record:
    """The part of a record of plain numbers that holds the `listed` observables. Without a list, all of it."""
    return (
        {key: array[np.isin(record["names"], listed)] for key, array in record.items()} if listed else record
    )


def _is_needed(name: str, listed: Sequence[str]) -> bool:
    """Whether it is a listed observable or the error of one. Without a list, all are."""
    errors = tuple(f"{own}{gap}{word}".lower() for own in listed for gap in "_ " for word in ("err", "unc"))
    return not listed or name in listed or name.lower().startswith(errors)


def _is_number(value: object) -> bool:
    try:
        return (array := np.asarray(value)).size == 1 and array.dtype.kind in "biuf"
    except ValueError:  # a list of arrays of several lengths
        return False


def _one_number(name: object, value: object) -> float:
    if not _is_number(value):
        raise InputError(
            f"the function must return one number for {name!r}, not {value!r:.60}",
            remedy="Give each bin of a curve its own name.",
        )
    return float(np.asarray(value).item())


def _record(values: Values, listed: Sequence[str]) -> Record:
    """A batch's record. What is not `listed` is stored too, in case it is wanted later, but cannot fail the run."""
    values = {
        name: (value, error)
        for name, (value, error) in values.items()
        if not listed or name in listed or (math.isfinite(value) and not math.isinf(error))
    }
    if not values:
        raise InputError("the output holds no observables")
    if bad := [name for name, (value, _) in values.items() if not math.isfinite(value)]:
        raise InputError(f"the output has no finite value for {listing(bad)}")
    if bad := [name for name, (_, error) in values.items() if math.isinf(error)]:
        raise InputError(f"the output has an infinite error for {listing(bad)}")
    return {"names": np.array(list(values)), "numbers": np.array(list(values.values()), dtype=float)}


def _mean(pairs: Sequence[Sequence[float]]) -> Estimate:
    values, errors = zip(*pairs, strict=True)
    count = len(values)
    mean = math.fsum(values) / count
    if not any(map(math.isnan, errors)):
        return Estimate(mean, math.hypot(*errors) / count)
    if count < _BATCHES_FOR_SCATTER:
        return Estimate(mean)
    return Estimate(mean, math.hypot(*(value - mean for value in values)) / math.sqrt(count * (count - 1)))
