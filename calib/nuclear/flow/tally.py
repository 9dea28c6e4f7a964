"""Sums over protons, kept apart for a bounded number of blocks of events so that they can be resampled."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.core.simulator import Record
from calib.nuclear.events.event import Collision, Event
from calib.nuclear.flow.clusters import free_protons
from calib.nuclear.flow.settings import TallySettings

BLOCKS = 256
"""The blocks to which groups of events are dealt in turn. So many fix an error to about 4% of itself."""


@dataclass(frozen=True, eq=False)
class Tally:
    """The sums over events that give every observable. Each array has a row a block, and then an axis for the b0 classes."""

    collision: Collision
    settings: TallySettings
    events: int
    """All events that were offered, whether in a class or not."""
    groups: int
    """Independent groups of events dealt so far."""
    counts: Array
    """(block, class, 4): events, protons, and the weighted sums of each."""
    flow: Array
    """(block, class, ut0 cut, 3, y0 bin): weighted sums of 1, cos(phi) and cos(2 phi)."""
    stopping: Array
    """(block, class, 2, 3): weighted sums of 1 and of the squared scaled rapidity along x, y and z."""
    midrapidity: Array
    """(block, class, 2, ut0 bin): weighted sums of 1 and cos(2 phi)."""
    impacts: Array
    """(block, class): weighted sums of b0 squared. NaN where a stored record lacks them."""

    def record(self) -> Record:
        return {
            "collision": np.array(astuple(self.collision), dtype=float),
            "settings": np.array(self.settings.model_dump_json()),
            "events": np.array(self.events),
            "groups": np.array(self.groups),
            "counts": self.counts,
            "flow": self.flow,
            "stopping": self.stopping,
            "midrapidity": self.midrapidity,
            "impacts": self.impacts,
        }

    @classmethod
    def from_record(cls, record: Record, prefix: str = "") -> "Tally":
        """The tally in a record, in which `prefix` stands before its keys if there are several."""
        record = {key.removeprefix(prefix): array for key, array in record.items() if key.startswith(prefix)}
        energy, projectile, target = record["collision"].tolist()
        return cls(
            Collision(energy, int(projectile), int(target)),
            TallySettings.model_validate_json(record["settings"].item()),
            int(record["events"].item()),
            int(record["groups"].item()),
            record["counts"],
            record["flow"],
            record["stopping"],
            # Format 1 has neither of these.
            record.get("midrapidity", np.zeros((*record["counts"].shape[:2], 2, 0))),
            record.get("impacts", np.full(record["counts"].shape[:2], np.nan)),
        )


class Tallier:
    """Counts events one at a time, in fixed memory."""

    def __init__(self, settings: TallySettings) -> None:
        self._settings = settings.for_tally()
        self._collision: Collision | None = None
        self._events = self._groups = 0
        self._group_is_open = False
        self._cuts = np.array(settings.ut0)[:, None]
        classes = len(settings.b0)
        self._counts = np.zeros((BLOCKS, classes, 4))
        self._flow = np.zeros((BLOCKS, classes, len(settings.ut0), 3, settings.bins))
        self._stopping = np.zeros((BLOCKS, classes, 2, 3))
        self._midrapidity = np.zeros((BLOCKS, classes, 2, settings.ut0_bins))
        self._impacts = np.zeros((BLOCKS, classes))

    def add(self, event: Event, group: int | None = None) -> None:
        """Count an event. Those that share a `group`, numbered from 0 and in any order, are resampled together."""
        self._collision = self._collision or event.collision
        _require_same(self._collision, event.collision)
        b0 = event.impact / event.collision.b_max
        if not (0 <= b0 < math.inf and 0 < event.weight < math.inf):
            raise InputError(f"an event has the impact parameter {event.impact} and weight {event.weight}")
        classes = [index for index, (low, high) in enumerate(self._settings.b0) if low <= b0 < high]
        self._group_is_open &= event.correlated
        if classes:
            protons, flow, stopping, midrapidity = self._sums(event)
            if group is None:
                group = self._groups - self._group_is_open
            self._group_is_open = True
            self._groups = max(self._groups, group + 1)
            for index in classes:
                cell = group % BLOCKS, index
                self._counts[cell] += 1, protons, event.weight, event.weight * protons
                self._flow[cell] += event.weight * flow
                self._stopping[cell] += event.weight * stopping
                self._midrapidity[cell] += event.weight * midrapidity
                self._impacts[cell] += event.weight * b0**2
        self._events += 1

    def tally(self) -> Tally:
        if self._collision is None:
            raise InputError("there are no events")
        arrays = self._counts, self._flow, self._stopping, self._midrapidity, self._impacts
        sums = (array[: self._groups].copy() for array in arrays)
        return Tally(self._collision, self._settings, self._events, self._groups, *sums)

    def _sums(self, event: Event) -> tuple[int, Array, Array, Array]:
        settings = self._settings
        if not all(part is None or np.isfinite(part).all() for part in (event.momentum, event.position)):
            raise InputError("an event has a position or momentum that is not finite")
        chosen = np.flatnonzero(event.is_proton) if settings.all_protons else free_protons(event, settings)
        momentum = np.asarray(event.momentum[chosen].T, dtype=float)
        mass = event.mass[chosen] if isinstance(event.mass, np.ndarray) else event.mass
        square = momentum**2
        pt_square = square[0] + square[1]
        scaled = np.arctanh(momentum / np.sqrt(pt_square + square[2] + mass**2)) / event.collision.y_p

        in_range = np.abs(scaled) < settings.vartl_range
        stopping = np.array([in_range.sum(axis=1), (in_range * scaled**2).sum(axis=1)])

        pt = np.sqrt(pt_square)
        passes = pt > self._cuts * (mass * event.collision.u_p)
        cosine = momentum[0] / np.where(pt > 0, pt, 1)
        harmonics = np.array([np.ones_like(pt), cosine, 2 * cosine**2 - 1])
        in_bin = np.floor(scaled[2] / settings.bin_width)[:, None] + settings.bins // 2 == np.arange(
            settings.bins
        )
        ut0_bin = np.floor(pt / (mass * event.collision.u_p * settings.ut0_width))
        in_ut0_bin = ut0_bin[:, None] == np.arange(settings.ut0_bins)
        midrapidity = (harmonics[::2] * (np.abs(scaled[2]) < settings.mid_range)) @ in_ut0_bin
        return len(chosen), (passes[:, None] * harmonics) @ in_bin, stopping, midrapidity


def merge(tallies: Iterable[Tally]) -> Tally:
    """The tally, block for block, that one pass over all of their events in this order would give."""
    total = None
    for tally in tallies:
        total = tally if total is None else _join(total, tally)
    if total is None:
        raise InputError("there are no events")
    return total


def require_same_settings(made_with: TallySettings, wanted: TallySettings) -> None:
    for name in TallySettings.model_fields:
        if getattr(made_with, name) != getattr(wanted, name):
            raise InputError(
                f"events were counted with {name} = {getattr(made_with, name)}, not {getattr(wanted, name)}",
                remedy="Count them again with the same settings.",
            )


def _join(first: Tally, second: Tally) -> Tally:
    _require_same(first.collision, second.collision)
    require_same_settings(first.settings, second.settings)
    groups = first.groups + second.groups

    def dealt(earlier: Array, later: Array) -> Array:
        total = np.zeros((min(groups, BLOCKS), *earlier.shape[1:]))
        total[: len(earlier)] = earlier
        total[(first.groups + np.arange(len(later))) % BLOCKS] += later
        return total

    return Tally(
        first.collision,
        first.settings,
        first.events + second.events,
        groups,
        dealt(first.counts, second.counts),
        dealt(first.flow, second.flow),
        dealt(first.stopping, second.stopping),
        dealt(first.midrapidity, second.midrapidity),
        dealt(first.impacts, second.impacts),
    )


def _require_same(earlier: Collision, later: Collision) -> None:
    if earlier != later:
        raise InputError(
            f"events of {later} follow events of {earlier}", remedy="Analyse each system on its own."
        )
