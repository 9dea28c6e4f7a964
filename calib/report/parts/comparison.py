"""The report section that sets several results side by side."""

from collections.abc import Mapping

from calib.checks.findings import Findings
from calib.formats.numbers import quoted, with_errors
from calib.inference.evidence import BayesFactor
from calib.report.blocks import Section, Table
from calib.report.parts.corner import Backdrop, corner_plot
from calib.report.parts.parameters import central_estimates, interval_plot, marked


def comparison_section(results: Mapping[str, Findings], factors: Mapping[str, BayesFactor]) -> Section:
    described_by = {name: result.posterior for result in results.values() for name in result.marginals}
    estimates = {label: central_estimates(result) for label, result in results.items()}
    rows = [
        (
            label,
            *(
                marked(result, name, quoted(result.marginals[name])) if name in result.marginals else "–"
                for name in described_by
            ),
            f"{with_errors(factors[label].log, factors[label].error)}: {factors[label].verdict}"
            if label in factors
            else "–",
        )
        for label, result in results.items()
    ]
    caption = (
        f"Medians and central 68% intervals. A positive log Bayes factor favours that row over {next(iter(results))}; "
        "there is one only where both fit the same measurements. Its error is that of the sampling alone: "
        "it also depends on the priors' widths and on any emulator, whose share `calib validate` gives."
    )
    return Section(
        "Parameters",
        [
            Table(("", *described_by, "ln Bayes factor"), rows, caption),
            interval_plot("intervals", "Medians and central 68% intervals.", described_by, estimates),
            corner_plot(
                {label: result.posterior for label, result in results.items()},
                Backdrop(learning=next(iter(results.values())).learning),
                "overlay",
            ),
        ],
    )
