"""The figure options of a study's `[report]`: checking them before any sampling, and applying them."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from calib.checks.data.outside import OutsideResults
from calib.checks.data.predictive import Predictions
from calib.checks.findings import Findings
from calib.core.arrays import positions
from calib.core.checks import Finding
from calib.core.errors import InputError, collected, raise_together
from calib.fitting.budget import ErrorBudget
from calib.fitting.calibration import Calibration
from calib.fitting.curves import Curves
from calib.fitting.settling.verdicts import ModelError
from calib.report.blocks import Plot
from calib.report.labels import labels_of
from calib.report.options import BandOptions, CornerOptions, PredictionOptions
from calib.report.parts.corner import MOST_PARAMETERS, Backdrop, best_measured, corner_plot
from calib.report.parts.predictions import PredictedPoint, measured_points, require_predicted
from calib.report.settings import ReportSettings
from calib.results.overlays import open_overlays
from calib.results.stored import drawn


def require_figure_options(
    report: ReportSettings,
    folder: Path,
    parameters: Iterable[str],
    outlined: Callable[[], Calibration | None],
) -> None:
    """Refuse options that name what the study lacks. `outlined` gives its problem, and is called only if needed."""
    problems = list[InputError]()
    plain = (report.corner, report.bands, report.predictions) == (
        CornerOptions(),
        BandOptions(),
        PredictionOptions(),
    )
    if (plain and not report.overlay) or (outline := outlined()) is None:
        return
    names = [*parameters, *(outline.derived.observables if outline.derived else ())]
    with collected(problems, place="report.corner"):
        # A run names the size of a model error only if the data ask for one.
        positions(
            [name for name in report.corner.names if not name.startswith("model_error")], names, "parameter"
        )
    with collected(problems, place="report.bands"):
        positions(report.bands.names, list(outline.curves), "curve")
    with collected(problems, place="report.predictions"):
        points = [
            point
            for term in outline.terms
            for data in (term.data, term.held_out)
            for point in measured_points(data)
        ]
        points += [PredictedPoint(name) for term in outline.terms for name in term.predicted]
        require_predicted(points, report.predictions)
    with collected(problems):
        open_overlays(report.overlay, folder, names)
    raise_together(problems)


def styled(
    findings: Findings, report: ReportSettings, folder: Path
) -> tuple[Plot, Mapping[type[Finding], Mapping[str, Any]]]:
    """The corner plot, and the keywords for the sections of each kind of finding."""
    names, options = findings.posterior.names, report.corner
    if findings.calibration:
        # Its names were checked, but one may be fixed by a variant or have no finite value.
        options = options.among(names)
    others = open_overlays(
        report.overlay, folder, [*names, *(name for o in report.overlay.values() for name in o.columns)]
    )
    posteriors = {"this study" if others else "posterior": findings.posterior}
    posteriors |= {label: other.posterior for label, other in others.items()}
    shown = options.parameters or tuple(best_measured(names, findings.learning, MOST_PARAMETERS))
    if others and not options.parameters:
        options = options.model_copy(update={"parameters": shown})
    curves = {label: other.curves for label, other in others.items()}
    outside = drawn(findings.extras.get("outside_results"))
    backdrop = Backdrop(findings.prior_draws, findings.learning, outside, report.published)
    return corner_plot(posteriors, backdrop, options=options), {
        Curves: {"options": report.bands, "others": curves},
        OutsideResults: {"shown": shown},
        ErrorBudget: {"labels": labels_of(findings.posterior)},
        ModelError: {"unmeasured": findings.unmeasured},
        Predictions: {"options": report.predictions},
    }
