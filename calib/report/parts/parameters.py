"""Report sections on the posterior itself: its table, corner plot and traces, and published values beside it."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from calib.checks.findings import Findings
from calib.checks.modes import Modes
from calib.core.marginals import Interval, Marginal
from calib.core.posterior import Posterior
from calib.formats.numbers import percentage, quoted, span, with_errors, with_interval
from calib.report.blocks import Block, Plot, Section, Table, Text
from calib.report.settings import Published
from calib.report.style import BLUE, ORANGE, SERIES, axis_label, grid_size, panels, plain

_TRACE_POINTS, _MOST_TRACES = 600, 18


def parameter_section(findings: Findings, corner: Plot) -> Section:
    posterior, main, further = findings.posterior, [], []
    for name, marginal in findings.marginals.items():
        ess, r_hat = (
            values.get(name, math.nan) for values in (posterior.diagnostics.ess, posterior.diagnostics.r_hat)
        )
        for part in marginal.parts:
            central = with_interval(part.median, part.central68), span(part.central95, part.sd)
            row = f"{name} (mode with {percentage(part.weight)})" if marginal.modes else name
            main.append((row, *central, posterior.quantity(name).unit))
            further.append(
                (
                    row,
                    with_interval(part.mode, part.hpd68),
                    span(part.hpd90, part.sd),
                    with_errors(part.mean, part.sd),
                    f"{ess:,.0f}" if math.isfinite(ess) else "–",
                    f"{r_hat:.3f}" if math.isfinite(r_hat) else "–",
                )
            )
    units = "unit" if any(row[-1] for row in main) else ""
    blocks: list[Block] = [Table(("", "median, central 68%", "central 95%", units), main)]
    if isinstance(found := findings.extras.get("modes"), Modes) and found.modes:
        blocks.append(_modes_table(found))
    if findings.calibration and (fixed := findings.calibration.parameters.fixed):
        blocks.append(
            Text("Fixed: " + ", ".join(f"{name} = {value:g}" for name, value in fixed.items()) + ".")
        )
    header = "", "mode, 68% HPD", "90% HPD", "mean ± sd", "ESS", "R-hat"
    caption = (
        "An HPD interval is the shortest one holding that much probability; a central one leaves equal tails."
    )
    return Section(
        "Parameters", [*blocks, corner, Table(header, further, caption, "Modes, means and sample sizes")]
    )


def _modes_table(found: Modes) -> Table:
    rows = [(percentage(mode.weight), *map(quoted, mode.marginals.values())) for mode in found.modes]
    caption = "The separate modes: each one's weight, and the median and central 68% interval within it."
    return Table(("weight", *found.modes[0].marginals), rows, caption)


def central_estimates(marginals: Mapping[str, Marginal]) -> dict[str, list[tuple[float, Interval]]]:
    return {
        name: [(part.median, part.central68) for part in marginal.parts]
        for name, marginal in marginals.items()
    }


def published_section(findings: Findings, published: Sequence[Published]) -> Section:
    names = [name for name in findings.marginals if any(name in paper.values for paper in published)]
    ours = {name: findings.marginals[name] for name in names}
    theirs = {
        paper.source: {name: [(given.value, given.interval)] for name, given in paper.values.items()}
        for paper in published
    }
    estimates = {"this study": central_estimates(ours)} | theirs
    rows = [
        ("this study: median, central 68%", *map(quoted, ours.values())),
        ("this study: mode, 68% HPD", *(quoted(marginal, hpd=True) for marginal in ours.values())),
        *(
            (source, *(with_interval(*values[name][0]) if name in values else "–" for name in names))
            for source, values in theirs.items()
        ),
    ]
    blocks: list[Block] = [
        Table(("", *names), rows),
        *(Text(paper.note) for paper in published if paper.note),
    ]
    if names:
        caption = "This study's median and central 68% interval, and the published values."
        blocks.append(
            interval_plot("published", caption, dict.fromkeys(names, findings.posterior), estimates)
        )
    return Section("Beside published values", blocks)


def interval_plot(
    name: str,
    caption: str,
    described_by: Mapping[str, Posterior],
    estimates: Mapping[str, Mapping[str, Sequence[tuple[float, Interval]]]],
) -> Plot:
    """A panel a parameter and a row a source; the first source stands out."""
    columns = 4

    def draw(figure: Figure) -> None:
        every = panels(figure, len(described_by), columns)
        for index, (axes, (parameter, posterior)) in enumerate(zip(every, described_by.items(), strict=True)):
            for row, values in enumerate(estimates.values()):
                for centre, interval in values.get(parameter, ()):
                    axes.plot(interval, [row, row], [centre], [row], "o", color=ORANGE if row else BLUE)
            labels = [plain(source) if index % columns == 0 else "" for source in estimates]
            axes.set_yticks(range(len(estimates)), labels)
            axes.set(
                ylim=(len(estimates) - 0.5, -0.5), xlabel=axis_label(parameter, posterior.quantity(parameter))
            )

    width, height = grid_size(len(described_by), columns, 2.1, 0.5 + 0.28 * len(estimates))
    return Plot(name, caption, draw, (width + 2, height))


def sampling_section(posterior: Posterior, names: Sequence[str]) -> Section:
    diagnostics, evidence = posterior.diagnostics, posterior.evidence
    blocks: list[Block] = [Text(diagnostics.message)]
    if evidence:
        blocks.append(Text(f"Evidence: ln Z = {with_errors(evidence.log, evidence.error)}."))
    worst = sorted(names, key=lambda name: diagnostics.ess.get(name, math.inf))[:_MOST_TRACES]
    shown = [name for name in names if name in worst]

    def draw(figure: Figure) -> None:
        step = max(1, posterior.chains.shape[1] // _TRACE_POINTS)
        for axes, name in zip(panels(figure, len(shown), 3), shown, strict=True):
            for chain, colour in zip(
                posterior.chains[:, ::step, posterior.names.index(name)], SERIES, strict=False
            ):
                axes.plot(range(0, step * len(chain), step), chain, color=colour, linewidth=0.4, alpha=0.7)
            axes.set_title(axis_label(name, posterior.quantity(name)))
        figure.supxlabel("draw", fontsize=9)

    caption = (
        "Traces after warm-up, one colour for each independent run. They should overlap and show no drift."
    )
    if not diagnostics.markov:
        caption = "The draws of each independent run, in one colour. They are no Markov chain; the runs should overlap."
    if len(shown) < len(names):
        caption += f" These {len(shown)} of the {len(names)} parameters have the smallest ESS."
    return Section("Sampling", [*blocks, Plot("traces", caption, draw, grid_size(len(shown), 3, 3.3, 1.5))])
