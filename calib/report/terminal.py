"""A result as plain text."""

import textwrap

from calib.checks.findings import Findings
from calib.formats.numbers import quoted


def as_text(findings: Findings) -> str:
    width = max(map(len, findings.marginals))
    lines = [*(textwrap.fill(text, 110) for text in findings.headlines), "Median and central 68% interval:"]
    for name, marginal in findings.marginals.items():
        unit = findings.posterior.quantity(name).unit
        lines.append(f"  {name:<{width}}  {quoted(marginal, unit)}")
    for check in findings.checks:
        if check.status != "pass":
            text = f"{check.status.upper()} {check.name}: {check.message} {check.remedy}"
            lines.append(textwrap.fill(text, 110, subsequent_indent="  "))
    passed = sum(check.status == "pass" for check in findings.checks)
    return "\n".join(
        [*lines, f"Status: {findings.status} ({passed} of {len(findings.checks)} checks passed)"]
    )
