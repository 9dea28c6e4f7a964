"""Event files as the output of a campaign's runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from calib.core.errors import InputError, listing
from calib.core.settings import parse
from calib.core.simulator import Estimate, Record
from calib.nuclear.events.settings import FileSettings
from calib.nuclear.flow.files import FileTally, merge_files, tally_file
from calib.nuclear.flow.names import FOPI_COLUMNS
from calib.nuclear.flow.observables import matching, observable_names, observables
from calib.nuclear.flow.settings import FlowSettings
from calib.nuclear.flow.summary import run_warnings
from calib.nuclear.flow.tally import Tally, merge


class ColumnSettings(FlowSettings):
    """The settings of an analysis, with the choice of a run table's columns."""

    observables: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """Names or patterns. By default, FOPI's columns; for other classes or cuts, all but the bins."""

    def columns(self) -> list[str]:
        names = observable_names(self)
        if self.observables:
            return matching(self.observables, names)
        if (self.b0, self.ut0) == (FlowSettings().b0, FlowSettings().ut0):
            return matching(FOPI_COLUMNS, names)
        return [name for name in names if not name.startswith(("v1_", "v2_", "v1f_", "v2f_", "v2u_"))]


class OutputSettings(ColumnSettings, FileSettings):
    pass


class FlowOutput:
    def __init__(self, **options: Any) -> None:
        self.settings = parse(OutputSettings, options)
        self.columns = self.settings.columns()

    def read(self, files: Sequence[Path], events: int | None) -> Record:
        found: list[FileTally] = []

        def read_one(file: Path) -> FileTally:
            found.append(tally_file(file, self.settings, self.settings))
            return found[-1]

        tally = merge_files(files, map(read_one, files))
        if events is not None and events not in (tally.events, sum(part.events for part in found)):
            raise InputError(
                f"holds {tally.events} events, but {events} were asked for",
                file=listing(files),
                remedy="The program's log may say why.",
            )
        return {**tally.record(), "opening": np.array(found[0].opening)}

    def combine(self, records: Sequence[Record]) -> Mapping[str, Estimate]:
        tally = merge_files(
            [f"batch {number}" for number in range(1, len(records) + 1)],
            (FileTally(Tally.from_record(record), record["opening"].item()) for record in records),
        )
        if not tally.groups:
            raise InputError(
                f"none of the {tally.events} events is in a b0 class", remedy="Check the classes."
            )
        return observables(tally, self.settings).select(self.columns).estimates()

    def warnings(self, records: Sequence[Record]) -> Mapping[str, str]:
        return run_warnings(merge(map(Tally.from_record, records)), self.columns)
