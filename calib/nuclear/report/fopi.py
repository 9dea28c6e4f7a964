"""Report sections for a study of FOPI's flow and stopping: the runs against the data, held-out curves, and v2n."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from calib.checks.findings import Findings
from calib.core.checks import Finding
from calib.core.errors import InputError
from calib.core.runs import RunTable
from calib.core.settings import Settings, parse
from calib.fitting.term import Term
from calib.formats.measurements.reader import read_data
from calib.formats.runs.reader import read_runs
from calib.nuclear.fopi import CHECKS, HeldOutCurves, MeasuredV2n
from calib.nuclear.report.fopi_runs import held_out_blocks, run_plots
from calib.nuclear.report.fopi_v2n import V2nStudy, emulated_v2n, require_predicted
from calib.report.blocks import Block, Section, Text
from calib.report.settings import checked_by
from calib.report.style import titled


class FopiOptions(Settings):
    ut0: float | None = None
    """The cut on ut0 at which v2n is shown. Without it, v2n is left out."""
    fresh: str | None = None
    """A table with one large run. It is looked for beside the run table, since it must come from the same model."""
    measurements: str | None = None
    """A data table of v2n and v2nq."""

    @model_validator(mode="after")
    def _has_cut(self) -> Self:
        if self.ut0 is None and (self.fresh or self.measurements):
            raise ValueError("fresh and measurements need the cut ut0")
        return self


def _check(options: Mapping[str, Any], study: Any, folder: Path) -> None:
    chosen, outline = parse(FopiOptions, options), study.outline()
    terms = [term for term in outline.terms if term.surrogate] if outline else []
    if not getattr(study, "experiments", ()) or (outline and not terms):
        raise InputError("these figures need a run table of flow observables")
    measured = read_data(chosen.measurements, folder) if chosen.measurements else None
    for term in terms:
        if chosen.ut0 is not None:
            _fresh_run(term, chosen)
            predicted = emulated_v2n(term, chosen.ut0)
            if measured:
                require_predicted(measured, predicted)


def _fresh_run(term: Term, options: FopiOptions) -> RunTable | None:
    assert term.surrogate
    if options.fresh and term.source and (path := Path(term.source).parent / options.fresh).is_file():
        return read_runs(path, term.surrogate.parameters, term.surrogate.observables)
    return None


@checked_by(FopiOptions, _check, CHECKS)
def sections(findings: Findings, options: Mapping[str, Any], folder: Path) -> list[Section]:
    assert findings.calibration
    chosen = parse(FopiOptions, options)
    terms = [term for term in findings.calibration.terms if term.surrogate]
    found = []
    for term in terms:
        curves = _finding(findings, "fopi_curves", term)
        assert curves is None or isinstance(curves, HeldOutCurves)
        found.append(Section(titled("The runs against FOPI", term.name), run_plots(term, curves)))
        if curves:
            found.append(Section(titled("Held out: FOPI's curves", term.name), held_out_blocks(curves)))
        if chosen.ut0 is not None:
            blocks = _v2n_blocks(findings, term, chosen.ut0, chosen, folder)
            found.append(Section(titled("Held out: v2n", term.name), blocks))
    return found


def _finding(findings: Findings, name: str, term: Term) -> Finding | None:
    return getattr(findings.extras.get(name), "parts", {}).get(term.name)


def _v2n_blocks(
    findings: Findings, term: Term, ut0: float, options: FopiOptions, folder: Path
) -> list[Block]:
    assert findings.calibration
    fresh, notes = _fresh_run(term, options), []
    if options.fresh and fresh is None:
        notes.append(Text(f"There is no {options.fresh} beside the run table, so no fresh run is compared."))
    measured = read_data(options.measurements, folder) if options.measurements else None
    from_curve = _finding(findings, "v2n", term)
    assert from_curve is None or isinstance(from_curve, MeasuredV2n)
    fixed = findings.calibration.parameters.fixed
    study = V2nStudy(term, findings.posterior, fixed, ut0, fresh, measured, from_curve)
    return [*study.blocks(), *notes]
