"""All that is reported for one b0 class and one ut0 cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.nuclear.events.event import Collision
from calib.nuclear.flow.names import B0Class, column
from calib.nuclear.flow.observables import Observables, observables
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.tally import Tally

FEW_GROUPS = 20
_LEAST_OFFSET, _SIGNIFICANCE = 0.05, 4
"""The share of the class, and the standard errors, beyond which the events' mean b0 squared is off centre."""


@dataclass(frozen=True, eq=False)
class FlowSummary:
    collision: Collision
    settings: FlowSettings
    b0: B0Class
    ut0: float
    events_read: int
    events: int
    protons: int
    """The protons in the class, before any cut on y0 or ut0."""
    blocks: int
    rms_b0: float
    numbers: Observables
    """The observables under their short names, such as v11."""
    v1: Observables
    v2: Observables

    @property
    def selection(self) -> str:
        return "all protons" if self.settings.all_protons else "free protons"

    def fitted(self, harmonic: int, y0: Array) -> Array:
        """The polynomial that was fitted to v1 or v2."""
        order = self.settings.v1_order if harmonic == 1 else self.settings.v2_order
        terms = [self.numbers[f"v{harmonic}{power}"].value * y0**power for power in range(order, -1, -2)]
        return np.asarray(np.sum(terms, axis=0))

    def warnings(self) -> list[str]:
        found = []
        if unknown := [name for name in self.numbers.names if math.isnan(self.numbers[name].value)]:
            found.append(f"There are too few protons to give {', '.join(unknown)}.")
        found += _class_warnings(self.b0, self.events, self.blocks, self.rms_b0).values()
        for form in "", "q":
            parts = self.numbers.select([f"v20{form}", f"v22{form}"])
            if (np.abs(parts.values) < 2 * parts.errors).any():
                found.append(
                    f"v20{form} or v22{form} is within two errors of zero, "
                    f"so noise raises v2n{form} on average, by up to 0.8 of that error."
                )
        return found

    def as_json(self) -> dict[str, Any]:
        """The summary as plain values. What is not determined is None."""
        return {
            "events": self.events,
            "protons": self.protons,
            **{
                name: {"value": _plain(value), "error": _plain(error)}
                for name, value, error in zip(
                    self.numbers.names, self.numbers.values, self.numbers.errors, strict=True
                )
            },
            "covariance": {"names": self.numbers.names, "matrix": _plain(self.numbers.covariance)},
            "y0": _plain(self.settings.y0),
            "v1": {"value": _plain(self.v1.values), "error": _plain(self.v1.errors)},
            "v2": {"value": _plain(self.v2.values), "error": _plain(self.v2.errors)},
            "events_read": self.events_read,
            "energy": self.collision.energy,
            "nuclei": [self.collision.projectile, self.collision.target],
            "settings": self.settings.model_dump() | {"b0": self.b0, "ut0": self.ut0},
            "warnings": self.warnings(),
        }


def _class_warnings(b0: B0Class, events: int, blocks: int, rms_b0: float) -> dict[str, str]:
    found = {}
    if blocks == 1:
        found["errors"] = "Errors need at least two independent events."
    elif blocks < FEW_GROUPS:
        found["errors"] = f"The errors are rough: they come from only {blocks} independent events or groups."
    # Under b db, b0 squared is uniform within the class.
    low, high = np.square(b0)
    offset = abs(rms_b0**2 - (low + high) / 2) / (high - low)
    if offset > max(_LEAST_OFFSET, _SIGNIFICANCE / math.sqrt(12 * events)):
        found["filling"] = (
            f"The events do not fill the class as an experiment's would: their rms b0 is {rms_b0:.3f}, "
            f"not {math.sqrt((low + high) / 2):.3f}. Simulate all of the class, with b drawn from b db."
        )
    return found


def _population(tally: Tally, index: int) -> tuple[int, int, float]:
    """A class's events, its independent blocks, and its rms b0."""
    counts, impacts = tally.counts[:, index], tally.impacts[:, index]
    rms_b0 = math.sqrt(impacts.sum() / counts[:, 2].sum())
    return int(counts[:, 0].sum()), int(np.count_nonzero(counts[:, 0])), rms_b0


def run_warnings(tally: Tally, columns: Sequence[str]) -> dict[str, str]:
    """What to know about the events of a run, in each class that one of `columns` uses. The keys name the kinds."""
    found = {}
    for index, b0 in enumerate(tally.settings.b0):
        used = any(f"{column('', b0)}_" in f"{name}_" for name in columns)
        if used and tally.counts[:, index].any():
            for kind, warning in _class_warnings(b0, *_population(tally, index)).items():
                found[f"{kind} {b0}"] = f"b0 from {b0[0]:g} to {b0[1]:g}: {warning}"
    return found


def summarise(
    tally: Tally, settings: FlowSettings, b0: B0Class | None = None, ut0: float | None = None
) -> FlowSummary:
    """The summary of one class and cut, by default the first."""
    b0, ut0 = b0 or settings.b0[0], settings.ut0[0] if ut0 is None else ut0
    everything = observables(tally, settings)
    numbers = everything.select([column("v*", b0, ut0), column("vartl", b0), column("multiplicity", b0)])
    counts = tally.counts[:, settings.b0.index(b0)]
    if not counts.any():
        low, high = (edge * tally.collision.b_max for edge in b0)
        raise InputError(
            f"none of the {tally.events} events has b0 from {b0[0]:g} to {b0[1]:g}, "
            f"which is b from {low:.2f} to {high:.2f} fm",
            remedy="Choose another class with --b0 LOW HIGH.",
        )
    short_names = tuple(name.partition("_")[0] for name in numbers.names)
    events, blocks, rms_b0 = _population(tally, settings.b0.index(b0))
    return FlowSummary(
        tally.collision,
        settings,
        b0,
        ut0,
        events_read=tally.events,
        events=events,
        protons=int(counts[:, 1].sum()),
        blocks=blocks,
        rms_b0=rms_b0,
        numbers=Observables(short_names, numbers.values, numbers.deviations),
        v1=everything.select([column("v1", b0, ut0) + "_y*"]),
        v2=everything.select([column("v2", b0, ut0) + "_y*"]),
    )


def _plain(numbers: Array) -> Any:
    return np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()
