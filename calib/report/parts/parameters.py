"""Report sections on the posterior itself: its table, corner plot and traces, and published values beside it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from calib.checks.findings import Findings
from calib.checks.modes import Modes
from calib.core.arrays import positions
from calib.core.errors import listing
from calib.core.marginals import Interval
from calib.core.posterior import Posterior, Quantity
from calib.formats.numbers import percentage, quoted, span, to_precision, with_errors, with_interval
from calib.report.blocks import Block, Plot, Section, Table, Text
from calib.report.parts.corner import MOST_PARAMETERS, by_narrowing
from calib.report.settings import Published
from calib.report.style import BLUE, GREY, INK, ORANGE, SERIES, axis_label, grid_size, panels, plain

_TRACE_POINTS, _MOST_TRACES, _MOST_ROWS = 300, 8, 60
NOT_MEASURED, _PRIOR = "not measured", "its prior alone"


def unmeasured_headline(findings: Findings) -> list[str]:
    if not (names := list(findings.unmeasured)):
        return []
    own = "its prior" if len(names) == 1 else "their priors"
    return [f"Not measured: {listing(names, 20)}. The data hardly change {own}, so quote no value or limit."]


def marked(findings: Findings, name: str, numbers: str) -> str:
    """The `numbers` of a quantity, which cannot be copied without a word if they are the prior's."""
    found = findings.learning.get(name)
    return f"{NOT_MEASURED} ({numbers})" if found and not found.learned else numbers


def parameter_section(findings: Findings, corner: Plot | None) -> Section:
    posterior, best, main, further = findings.posterior, findings.entry("best_fit") or {}, [], []
    for name, marginal in findings.marginals.items():
        ess, r_hat = (
            values.get(name, math.nan) for values in (posterior.diagnostics.ess, posterior.diagnostics.r_hat)
        )
        found = findings.learning.get(name)
        nearest = min(marginal.parts, key=lambda part: abs(part.median - best.get(name, 0)))
        for part in marginal.parts:
            row = f"{name} (mode with {percentage(part.weight)})" if marginal.modes else name
            main.append(
                (
                    row,
                    marked(findings, name, with_interval(part.median, part.central68)),
                    span(part.central95, part.sd),
                    to_precision(best[name], part.sd) if name in best and part is nearest else "",
                    with_interval(found.prior_median, found.prior_central68) if found else "",
                    posterior.quantity(name).unit,
                )
            )
            further.append(
                (
                    row,
                    marked(findings, name, with_interval(part.mode, part.hpd68)),
                    span(part.hpd90, part.sd),
                    with_errors(part.mean, part.sd),
                    f"{ess:,.0f}" if math.isfinite(ess) else "–",
                    f"{r_hat:.3f}" if math.isfinite(r_hat) else "–",
                )
            )
    titles = "", "median, central 68%", "central 95%", "best fit", "the prior alone", "unit"
    used = [column for column in range(len(titles)) if any(row[column] for row in main)]
    caption = "The best fit is the joint peak of the posterior. Use it, and not the medians, for one run of the model."
    blocks: list[Block] = [
        Table(
            [titles[column] for column in used],
            [[row[column] for column in used] for row in main],
            caption * bool(best),
        )
    ]
    if combinations := findings.entry("combinations"):
        blocks.append(_combinations_table(combinations))
    if isinstance(modes := findings.extras.get("modes"), Modes) and modes.modes:
        blocks.append(_modes_table(modes))
    if findings.calibration and (fixed := findings.calibration.parameters.fixed):
        blocks.append(
            Text("Fixed: " + ", ".join(f"{name} = {value:g}" for name, value in fixed.items()) + ".")
        )
    if len(findings.learning) > MOST_PARAMETERS:
        blocks.append(_learning_plot(findings))
    blocks += filter(None, [corner])
    header = "", "mode, 68% HPD", "90% HPD", "mean ± sd", "ESS", "R-hat"
    caption = (
        "An HPD interval is the shortest one holding that much probability; a central one leaves equal tails."
    )
    return Section("Parameters", [*blocks, Table(header, further, caption, "Modes, means and sample sizes")])


def _combinations_table(combinations: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        (
            each["formula"],
            *(with_interval(part["median"], part["central68"]) for part in (each, each["prior"])),
        )
        for each in combinations
    ]
    caption = "These parameters trade against each other. Each enters in the unit of the table above."
    return Table(("what the data fix", "median, central 68%", "the prior alone"), rows, caption)


def _learning_plot(findings: Findings) -> Plot:
    names = by_narrowing(list(findings.learning), findings.learning)[:_MOST_ROWS]

    def draw(figure: Figure) -> None:
        axes, rows = figure.subplots(), np.arange(len(names))
        ends = 100 * np.transpose([findings.learning[name].shares for name in names])
        colors = [BLUE if findings.learning[name].learned else GREY for name in names]
        axes.axvspan(16, 84, color=GREY, alpha=0.15, linewidth=0)
        axes.hlines(rows, ends[0], ends[4], colors, linewidth=1)
        axes.hlines(rows, ends[1], ends[3], colors, linewidth=5)
        axes.plot(ends[2], rows, "|", color=INK)
        axes.set_yticks(
            rows, [axis_label(name, Quantity(findings.posterior.quantity(name).label)) for name in names]
        )
        axes.set_xticks([0, 16, 50, 84, 100])
        axes.set(xlim=(0, 100), ylim=(len(names) - 0.4, -0.6), xlabel="percentile of the prior")

    caption = (
        "Where each posterior (68% and 95%) lies within its prior, from the most narrowed down. One that keeps its "
        "prior fills the shaded band; grey ones are not measured."
    )
    return Plot("learning", caption, draw, (7.0, 0.8 + 0.2 * len(names)))


def _modes_table(found: Modes) -> Table:
    rows = [(percentage(mode.weight), *map(quoted, mode.marginals.values())) for mode in found.modes]
    caption = "The separate modes: each one's weight, and the median and central 68% interval within it."
    return Table(("weight", *found.modes[0].marginals), rows, caption)


class Quote(NamedTuple):
    centre: float
    interval: Interval
    measured: bool = True


def central_estimates(findings: Findings) -> dict[str, list[Quote]]:
    unmeasured = findings.unmeasured
    return {
        name: [Quote(part.median, part.central68, name not in unmeasured) for part in marginal.parts]
        for name, marginal in findings.marginals.items()
    }


def published_section(findings: Findings, published: Sequence[Published]) -> Section:
    names = [name for name in findings.marginals if any(name in paper.values for paper in published)]
    priors = {
        name: [Quote(found.prior_median, found.prior_central68)] for name, found in findings.learning.items()
    }
    others = ({_PRIOR: priors} if priors else {}) | {
        paper.source: {name: [Quote(given.value, given.interval)] for name, given in paper.values.items()}
        for paper in published
    }
    rows = [
        (
            f"this study: {kind}",
            *(marked(findings, name, quoted(findings.marginals[name], hpd=hpd)) for name in names),
        )
        for kind, hpd in (("median, central 68%", False), ("mode, 68% HPD", True))
    ]
    rows += [
        (source, *(with_interval(*values[name][0][:2]) if name in values else "–" for name in names))
        for source, values in others.items()
    ]
    blocks: list[Block] = [Table(("", *names), rows)]
    if unmeasured := [name for name in names if name in findings.unmeasured]:
        blocks.append(
            Text(f"These data do not measure {listing(unmeasured, 20)}, so they test no published value.")
        )
    blocks += [Text(paper.note) for paper in published if paper.note]
    if names:
        caption = "This study's median and central 68% interval, and the published values."
        estimates = {"this study": central_estimates(findings)} | others
        blocks.append(
            interval_plot("published", caption, dict.fromkeys(names, findings.posterior), estimates)
        )
    return Section("Beside published values", blocks)


def interval_plot(
    name: str,
    caption: str,
    described_by: Mapping[str, Posterior],
    estimates: Mapping[str, Mapping[str, Sequence[Quote]]],
) -> Plot:
    """A panel a parameter and a row a source; the first source stands out."""
    columns = 4

    def draw(figure: Figure) -> None:
        every = panels(figure, len(described_by), columns)
        for index, (axes, (parameter, posterior)) in enumerate(zip(every, described_by.items(), strict=True)):
            for row, (source, values) in enumerate(estimates.items()):
                color = GREY if source == _PRIOR else ORANGE if row else BLUE
                for centre, interval, measured in values.get(parameter, ()):
                    axes.plot(interval, [row, row], "-" if measured else ":", color=color)
                    axes.plot(centre, row, "o", color=color, mfc=color if measured else "white")
                    if not measured:
                        axes.text(
                            centre, row - 0.17, NOT_MEASURED, color=color, size=7, style="italic", ha="center"
                        )
            sources = [] if index % columns else list(map(plain, estimates))
            axes.set_yticks(range(len(sources)), sources)
            axes.set(
                ylim=(len(estimates) - 0.5, -0.7), xlabel=axis_label(parameter, posterior.quantity(parameter))
            )

    width, height = grid_size(len(described_by), columns, 2.1, 0.5 + 0.3 * len(estimates))
    return Plot(name, caption, draw, (width + 2, height))


def sampling_section(posterior: Posterior, names: Sequence[str]) -> Section:
    diagnostics, evidence = posterior.diagnostics, posterior.evidence
    blocks: list[Block] = [Text(diagnostics.message)]
    if evidence:
        blocks.append(Text(f"Evidence: ln Z = {with_errors(evidence.log, evidence.error)}."))
    worst = sorted(names, key=lambda name: diagnostics.ess.get(name, math.inf))[:_MOST_TRACES]
    shown = [name for name in names if name in worst]

    def draw(figure: Figure) -> None:
        axes, step = figure.subplots(), max(1, posterior.chains.shape[1] // _TRACE_POINTS)
        chains = posterior.chains[: len(SERIES), ::step][:, :, positions(shown, posterior.names)]
        scaled = (chains - chains.min(axis=(0, 1))) / np.maximum(np.ptp(chains, axis=(0, 1)), 1e-300)
        for chain, colour in zip(np.arange(len(shown)) + 0.45 - 0.9 * scaled, SERIES, strict=False):
            axes.plot(step * np.arange(len(chain)), chain, color=colour, linewidth=0.4, alpha=0.7)
        labels = [axis_label(name, Quantity(posterior.quantity(name).label), 24) for name in shown]
        axes.set_yticks(range(len(shown)), labels)
        axes.set(xlabel="draw", xmargin=0, ylim=(len(shown) - 0.5, -0.5))

    caption = (
        "Traces after warm-up, one colour for each independent run. They should overlap and show no drift."
    )
    if not diagnostics.markov:
        caption = "The draws of each independent run, in one colour. They are no Markov chain; the runs should overlap."
    if len(shown) < len(names):
        caption += f" These {len(shown)} of the {len(names)} parameters have the smallest ESS."
    return Section("Sampling", [*blocks, Plot("traces", caption, draw, (7.5, 0.6 + 0.55 * len(shown)))])
