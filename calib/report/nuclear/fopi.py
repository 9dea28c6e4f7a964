"""Report sections for a study of FOPI's flow and stopping: the runs against the data, and v2n."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.core.settings import Settings, parse
from calib.formats.data import read_data
from calib.formats.runs import numeric_columns, read_runs
from calib.report.blocks import Block, Section, Text
from calib.report.nuclear.fopi_runs import run_plots
from calib.report.nuclear.fopi_v2n import V2nStudy
from calib.report.style import titled
from calib.validation.calibration import Term
from calib.validation.findings import Findings

_PLACE = "report.sections.fopi"


class Options(Settings):
    ut0: float | None = None
    """The cut at which v2n is shown. Without it, v2n is left out."""
    fresh: str | None = None
    """A table with one large run. It is looked for beside the run table, since it must come from the same model."""
    measurements: str | None = None
    """A data table of v2n and v2nq."""


def sections(findings: Findings, options: Mapping[str, Any], folder: Path) -> list[Section]:
    chosen = parse(Options, options, place=_PLACE)
    if chosen.ut0 is None and (chosen.fresh or chosen.measurements):
        raise InputError("fresh and measurements need the cut ut0", place=_PLACE)
    terms = [term for term in findings.calibration.terms if term.emulator] if findings.calibration else []
    if not terms:
        raise InputError("these figures need a run table of flow observables", place=_PLACE)
    found = []
    for term in terms:
        found.append(Section(titled("The runs against FOPI", term.name), run_plots(term, _whole_table(term))))
        if chosen.ut0 is not None:
            blocks = _v2n_blocks(findings, term, chosen.ut0, chosen, folder)
            found.append(Section(titled("Held out: v2n", term.name), blocks))
    return found


def _whole_table(term: Term) -> dict[str, Array]:
    """Empty if the table is not at hand: a stored emulator keeps only its name, which another file may have."""
    assert term.emulator
    runs = term.emulator.runs
    columns = numeric_columns(runs.source) if Path(runs.source).is_file() else {}
    same = np.array_equal(columns.get(runs.observables[0], []), runs.outputs[:, 0], equal_nan=True)
    return columns if same else {}


def _v2n_blocks(findings: Findings, term: Term, ut0: float, options: Options, folder: Path) -> list[Block]:
    assert term.emulator
    assert findings.calibration
    fresh, notes = None, []
    if options.fresh:
        path = Path(term.emulator.runs.source).parent / options.fresh
        if path.is_file() and _whole_table(term):
            fresh = read_runs(path, term.emulator.parameters, term.emulator.observables)
        else:
            notes.append(
                Text(f"There is no {options.fresh} beside the run table, so no fresh run is compared.")
            )
    measured = read_data(options.measurements, folder) if options.measurements else None
    study = V2nStudy(term, findings.posterior, findings.calibration.parameters.fixed, ut0, fresh, measured)
    return [*study.blocks(), *notes]
