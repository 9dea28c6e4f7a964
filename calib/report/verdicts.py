"""Verdicts as a reader gets them: one warning for one cause, and what was not checked."""

from collections.abc import Iterable

from calib.checks.findings import Findings
from calib.core.checks import Check, Skipped

_SAME_MISFIT = (("model_error", "goodness_of_fit", "data_range"), ("held_out", "fopi_curves", "v2n"))
"""Checks that look at one experiment's misfit from several sides. The first that warns gives the remedy."""


def warnings_of(checks: Iterable[Check]) -> list[list[Check]]:
    """The warnings, with those about one misfit together."""
    groups: dict[object, list[Check]] = {}
    for index, check in enumerate(checks):
        if check.status == "warn":
            kin = next((names for names in _SAME_MISFIT if check.name in names), None)
            groups.setdefault((kin, getattr(check, "experiment", "")) if kin else index, []).append(check)
    return list(groups.values())


def unchecked(findings: Findings) -> list[tuple[str, str]]:
    """The checks that were not made, each with the reason."""
    by_reason: dict[str, list[str]] = {}
    for name, found in findings.extras.items():
        if isinstance(found, Skipped):
            by_reason.setdefault(found.reason, []).append(name)
    if findings.prior_draws and not {"closure", "average"} & findings.extras.keys():
        by_reason["`calib validate` runs these and more."] = [
            "closure",
            "prior_sensitivity",
            "influence",
        ]
    return [(", ".join(names), reason) for reason, names in by_reason.items()]
