"""A table of simulator runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calib.core.arrays import Array, Indices, Mask, as_points, frozen, positions
from calib.core.checks import Check
from calib.core.errors import InputError, listing
from calib.core.files import content_hash


@dataclass(frozen=True, eq=False)
class RunTable:
    """Simulator runs, as `read_runs` returns them.

    Args:
        parameters, inputs: Names, and values shaped (runs, parameters).
        observables, outputs: Names, and values shaped (runs, observables); NaN where one is missing.
        errors: The standard error of each output; NaN where it is not known.
        labels: How messages name each run, such as "line 12".
        source: Names the table in messages.
        notices: What the reader of the file had to leave out or assume.
    """

    parameters: tuple[str, ...]
    observables: tuple[str, ...]
    inputs: Array
    outputs: Array
    errors: Array | None = None
    labels: tuple[str, ...] = ()
    source: str = "the run table"
    notices: tuple[Check, ...] = ()

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs", "errors"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, frozen(getattr(self, name)))
        labels = self.labels or (f"run {row + 1}" for row in range(len(self.inputs)))
        for name, texts in (
            ("parameters", self.parameters),
            ("observables", self.observables),
            ("labels", labels),
        ):
            object.__setattr__(self, name, tuple(texts))
        self._validate()

    def _validate(self) -> None:
        if repeated := [name for name, n in Counter(self.parameters + self.observables).items() if n > 1]:
            raise InputError(f"these names occur twice: {listing(repeated)}", file=self.source)
        for name, columns in (
            ("inputs", self.parameters),
            ("outputs", self.observables),
            ("errors", self.observables),
        ):
            array, expected = getattr(self, name), (len(self.labels), len(columns))
            if array is not None and array.shape != expected:
                raise InputError(
                    f"{name} has shape {array.shape}, but {expected} is needed", file=self.source
                )
        self._refuse(
            ~np.isfinite(self.inputs), self.parameters, "a parameter's value is missing or not finite"
        )
        if self.errors is not None:
            self._refuse(self.errors < 0, self.observables, "an error is negative")

    def _refuse(self, faulty: Mask, columns: Sequence[str], cause: str) -> None:
        if faulty.any():
            row, column = np.argwhere(faulty)[0]
            place = f"{self.labels[row]}, column {columns[column]!r}"
            raise InputError(cause, file=self.source, place=place, remedy="Correct it, or remove the run.")

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def points(self) -> dict[str, Array]:
        return as_points(self.inputs, self.parameters)

    @property
    def columns(self) -> dict[str, Array]:
        return self.points | as_points(self.outputs, self.observables)

    @property
    def fingerprint(self) -> str:
        return content_hash(self.parameters, self.observables, self.inputs, self.outputs, self.errors)

    def take(self, rows: Indices | Mask) -> "RunTable":
        """Keep some runs.

        Args:
            rows: Their positions, or true or false for each run.

        Returns:
            The table of those runs.
        """
        rows = np.arange(len(self))[rows]
        errors = None if self.errors is None else self.errors[rows]
        labels = tuple(self.labels[row] for row in rows)
        return replace(
            self, inputs=self.inputs[rows], outputs=self.outputs[rows], errors=errors, labels=labels
        )

    def select(self, observables: Sequence[str]) -> "RunTable":
        """Keep some observables.

        Args:
            observables: Their names.

        Returns:
            The table of those observables, in that order.
        """
        columns = positions(observables, self.observables)
        errors = None if self.errors is None else self.errors[:, columns]
        return replace(self, observables=tuple(observables), outputs=self.outputs[:, columns], errors=errors)
