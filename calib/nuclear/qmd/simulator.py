"""The transport model as a campaign's simulator."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from calib.core.errors import InputError, require_extra
from calib.core.settings import Settings, parse
from calib.core.simulator import Batch, Estimate, Record
from calib.nuclear.events.event import Event
from calib.nuclear.flow.observables import observables
from calib.nuclear.flow.output import ColumnSettings
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.summary import run_warnings
from calib.nuclear.flow.tally import Tallier, Tally, merge
from calib.nuclear.qmd.nuclide import Nuclide
from calib.nuclear.qmd.settings import ModelSettings, QmdParameters
from calib.runtime.parallel import Workers

if TYPE_CHECKING:
    from calib.nuclear.qmd.transport import Transport

_PIECE = 50
"""Events in one task of `QmdSimulator.tally`."""


class Links(Settings):
    """What is left out is as in the main analysis."""

    r_pp: PositiveFloat | None = None
    r_np: PositiveFloat | None = None
    p_link: PositiveFloat | None = None


class SimulatorSettings(ModelSettings, ColumnSettings):
    energy: float = Field(ge=0.02, le=0.6)
    """The beam's kinetic energy, in GeV per nucleon."""
    projectile: str = "Au197"
    target: str = "Au197"
    strata: tuple[NonNegativeFloat, ...] | None = None
    """Edges in b0. By default there is one stratum, which spans the b0 classes."""
    shares: tuple[PositiveFloat, ...] = (1.0,)
    """The relative number of events in each stratum."""
    links: dict[Annotated[str, Field(pattern="^[a-z]+$")], Links] = Field(default_factory=dict)
    """Further cluster links for the same events. Each set gives every column again, with `NAME_` in front."""

    def analyses(self) -> dict[str, FlowSettings]:
        """By the prefix of their columns."""
        further = {
            f"{name}_": self.model_copy(update=links.model_dump(exclude_none=True))
            for name, links in self.links.items()
        }
        return {"": self, **further}

    @property
    def edges(self) -> tuple[float, ...]:
        return self.strata or (min(low for low, _ in self.b0), max(high for _, high in self.b0))

    @model_validator(mode="after")
    def _check_strata(self) -> Self:
        edges = self.edges
        if len(edges) != len(self.shares) + 1 or any(low >= high for low, high in pairwise(edges)):
            raise ValueError("strata must be rising b0 edges, one more than there are shares")
        if any(low < edges[0] or high > edges[-1] for low, high in self.b0):
            raise ValueError(f"the strata, from {edges[0]:g} to {edges[-1]:g}, do not cover every b0 class")
        return self


class QmdSimulator:
    revision = 2
    """Raised whenever a seed would give other events, so that old and new batches are never mixed."""
    earlier_revisions: ClassVar[Mapping[int, Mapping[str, Any]]] = {
        1: {"radius": "uniform", "angles": "cugnon", "inelastic": False}
    }
    """The options that give an earlier revision's events, bit for bit."""

    def __init__(self, **options: Any) -> None:
        require_extra("numba", "qmd")
        self.settings = settings = parse(SimulatorSettings, options)
        self._nuclei = Nuclide.named(settings.projectile), Nuclide.named(settings.target)
        self._columns = settings.columns()

    def check(self, batch: Batch) -> None:
        parse(QmdParameters, batch.parameters)
        if not batch.events:
            raise InputError("the transport model needs a number of events", remedy="Set design.events.")

    def run(self, batch: Batch) -> Record:
        talliers = {prefix: Tallier(settings) for prefix, settings in self.settings.analyses().items()}
        for event in self.events(batch):
            for tallier in talliers.values():
                tallier.add(event)
        return {
            prefix + key: array
            for prefix, tallier in talliers.items()
            for key, array in tallier.tally().record().items()
        }

    def combine(self, records: Sequence[Record]) -> Mapping[str, Estimate]:
        estimates: dict[str, Estimate] = {}
        for prefix, settings in self.settings.analyses().items():
            tally = merge(Tally.from_record(record, prefix) for record in records)
            found = observables(tally, settings).select(self._columns).estimates()
            estimates |= {prefix + name: estimate for name, estimate in found.items()}
        return estimates

    def warnings(self, records: Sequence[Record]) -> Mapping[str, str]:
        return run_warnings(merge(map(Tally.from_record, records)), self._columns)

    def tally(self, parameters: Mapping[str, float], events: int, seed: int, workers: Workers) -> Tally:
        """One run, shared among the workers. The result does not depend on how many there are."""
        self.check(Batch(parameters, seed, events))
        sizes = [len(part) for part in np.array_split(range(events), math.ceil(events / _PIECE))]
        seeds = np.random.SeedSequence(seed).generate_state(len(sizes), np.uint64).tolist()
        batches = [Batch(parameters, *piece) for piece in zip(seeds, sizes, strict=True)]
        if workers.processes(len(batches)) > 1:
            next(self.events(batches[0]))  # Compiles once, for every worker to load.
        return merge(map(Tally.from_record, workers.map(self.run, batches, "Colliding")))

    def events(self, batch: Batch) -> Iterator[Event]:
        self.check(batch)
        transport, rng = self.transport(batch.parameters), np.random.default_rng(batch.seed)
        for b0, weight in self.impacts(batch.events or 0, rng):
            yield transport.event(b0 * transport.collision.b_max, rng, weight)

    def transport(self, parameters: Mapping[str, float]) -> "Transport":
        from calib.nuclear.qmd.transport import Transport

        return Transport(self.settings.energy, *self._nuclei, parse(QmdParameters, parameters), self.settings)

    def impacts(self, events: int, rng: np.random.Generator) -> Iterator[tuple[float, float]]:
        """Each event's b0 and weight. One draw from each of `events` equal slices fills the strata evenly."""
        areas, shares = np.square(self.settings.edges), np.array(self.settings.shares)
        cumulative = np.concatenate([[0], np.cumsum(shares)]) / shares.sum()
        weights = np.diff(areas) / (areas[-1] - areas[0]) / np.diff(cumulative)
        quantiles = (np.arange(events) + rng.random(events)) / events
        strata = np.searchsorted(cumulative[1:-1], quantiles, side="right")
        return zip(
            np.sqrt(np.interp(quantiles, cumulative, areas)).tolist(), weights[strata].tolist(), strict=True
        )
