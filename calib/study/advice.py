"""The part of `calib validate` that asks whether more simulation would help."""

from dataclasses import asdict, replace

from calib.core.checks import merged
from calib.report.blocks import Section
from calib.report.history import history_section
from calib.report.more_simulation import more_simulation_section
from calib.study.base import Context
from calib.validation.findings import Findings
from calib.validation.history import history_match
from calib.validation.more_simulation import more_simulation


def advise(findings: Findings, context: Context) -> tuple[Findings, list[Section]]:
    """Add the check `more_simulation`, if an emulator is fitted to data."""
    calibration, posterior = findings.calibration, findings.posterior
    if calibration is None or not (advice := more_simulation(calibration, posterior, seed=context.seed)):
        return findings, []
    match = history_match(calibration, posterior, seed=context.seed)
    summary = {
        "more_simulation": {
            each.experiment or "model": {
                "best": each.best,
                "error_ratio": each.suggestion.now.error_ratio,
                "points": {"added": len(each.suggestion), **asdict(each.suggestion.after)},
                "events": {"factor": each.events, **asdict(each.with_events)},
                "exact": asdict(each.exact),
            }
            for each in advice
        },
        "history_matching": {"cutoff": match.cutoff, "ruled_out": match.ruled_out, "ranges": match.ranges},
    }
    findings = replace(
        findings,
        checks=(*findings.checks, *merged((each.experiment, each.check) for each in advice)),
        extras={**findings.extras, "summary": {**findings.extras.get("summary", {}), **summary}},
    )
    return findings, [*map(more_simulation_section, advice), history_section(match)]
