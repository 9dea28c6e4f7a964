"""A result as plain text."""

import textwrap
from collections.abc import Iterator

from calib.checks.findings import Findings
from calib.core.errors import listing
from calib.formats.numbers import quoted, to_precision, with_interval
from calib.report.verdicts import unchecked, warnings_of

_WIDTH, _MOST_COMBINATIONS, _MOST_PARAMETERS = 110, 4, 24
_EQUALS = "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}"


def as_text(findings: Findings) -> str:
    passed = sum(check.status == "pass" for check in findings.checks)
    return "\n".join(
        [
            *(textwrap.fill(text, _WIDTH) for text in findings.headlines),
            "Median and central 68% interval:",
            *_marginals(findings),
            *(
                textwrap.fill(text, _WIDTH, subsequent_indent="  ", break_on_hyphens=False).replace(
                    _EQUALS, " = "
                )
                for text in (*_joint(findings), *_verdicts(findings))
            ),
            f"Status: {findings.status} ({passed} of {len(findings.checks)} checks passed)",
        ]
    )


def _marginals(findings: Findings) -> Iterator[str]:
    width, unmeasured = max(map(len, findings.marginals)), findings.unmeasured
    for name, marginal in findings.marginals.items():
        text = quoted(marginal, findings.posterior.quantity(name).unit)
        if found := unmeasured.get(name):
            prior = with_interval(found.prior_median, found.prior_central68)
            text = f"not measured: {text}, where the prior alone gives {prior}"
        yield f"  {name:<{width}}  {text}"


def _joint(findings: Findings) -> Iterator[str]:
    for each in (findings.entry("combinations") or [])[:_MOST_COMBINATIONS]:
        found, prior = (with_interval(part["median"], part["central68"]) for part in (each, each["prior"]))
        yield f"The data fix {each['formula']} = {found}, where the prior alone gives {prior}."
    if len(best := findings.entry("best_fit") or {}) > 1:
        values = (
            f"{name}{_EQUALS}{to_precision(value, findings.marginals[name].sd)}"
            for name, value in best.items()
        )
        yield f"Best fit: {listing(values, _MOST_PARAMETERS)}"


def _verdicts(findings: Findings) -> Iterator[str]:
    failures = [[check] for check in findings.checks if check.status == "fail"]
    for first, *others in (*failures, *warnings_of(findings.checks)):
        further = "".join(f" Also {check.name}: {check.message}" for check in others)
        yield f"{first.status.upper()} {first.name}: {first.message} {first.remedy}{further}"
    for names, reason in unchecked(findings):
        yield f"Skipped {names}: {reason}"
