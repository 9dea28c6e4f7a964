"""The report section on how the result depends on the emulator."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from calib.checks.emulator.kinds import Systematic
from calib.checks.emulator.stability import Stability
from calib.formats.numbers import to_precision
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.parts.changes import short
from calib.report.style import BLUE, GREY, ORANGE, RED, shared_legend

_MOST_OBSERVABLES = 5


def stability_blocks(stability: Stability) -> list[Block]:
    caption = (
        "Left: how far each mean moves when the emulator is fitted again and the posterior sampled anew. Each grey "
        "bar is the shift allowed in that refit, given the emulator's stated errors. Right: the part of each "
        "parameter's variance that is the emulator's error."
    )
    size = (8.5, 1.3 + max(0.3, 0.09 * len(stability.refits)) * len(stability.parameters))
    blocks: list[Block] = [
        Text(stability.check.message),
        Plot("stability", caption, partial(_draw, stability), size),
    ]
    rows = []
    for refit in stability.refits:
        column, change = int(refit.severity.argmax()), refit.change
        numbers = (
            f"{change.shift[column]:+z.2f}",
            f"{refit.allowed[column]:.2f}",
            f"{change.widening[column]:+z.0%}",
        )
        rows.append(
            (change.label, stability.parameters[column], *numbers, "yes" if change.reliable else "no")
        )
    if rows:
        header = ("refit", "parameter", "shift", "allowed", "change of width", "converged")
        blocks.append(
            Table(
                header,
                rows,
                "In each refit, the shift that is largest against its allowance, in standard deviations.",
            )
        )
    if stability.systematic:
        blocks.append(_systematic_table(stability.systematic))
    shares = stability.budget.observables
    largest = sorted(shares, key=lambda name: -shares[name])[:_MOST_OBSERVABLES]
    named = ", ".join(f"{name} ({shares[name]:.0%})" for name in largest)
    median = np.median(list(shares.values()))
    return [
        *blocks,
        Text(
            f"At the posterior, the emulator makes up {median:.0%} of a typical point's variance. It is largest for {named}."
        ),
    ]


def _systematic_table(kinds: Systematic) -> Table:
    def quoted(mean: float, sd: float, precision: float) -> str:
        return f"{to_precision(mean, precision)} ± {to_precision(sd, precision)}"

    changes, rows = [refit.change for refit in kinds.refits], []
    for column, name in enumerate(kinds.parameters):
        mean, sd, spread = kinds.mean[column], kinds.sd[column], kinds.spread[column]
        others = [
            quoted(mean + sd * each.shift[column], sd * (1 + each.widening[column]), sd) for each in changes
        ]
        rows.append(
            (name, quoted(mean, sd, sd), *others, "" if np.isnan(spread) else to_precision(sd * spread, sd))
        )
    if kinds.log_evidence is not None:
        others = ["" if each.log_evidence is None else f"{each.log_evidence:+z.1f}" for each in kinds.refits]
        rows.append(("change of ln Z", "", *others, f"{kinds.log_evidence:.1f}"))
    labels = [change.label + " (not converged)" * (not change.reliable) for change in changes]
    return Table(
        ("parameter", "this result", *labels, "systematic error"),
        rows,
        "The result under other kinds of emulator. The systematic error is the root mean square shift, in which an emulator "
        "counts less for a parameter that it leaves wider. The recipe is ten principal components with RBF processes.",
    )


def _draw(stability: Stability, figure: Figure) -> None:
    shifts, shares = figure.subplots(1, 2, width_ratios=(2.5, 1), sharey=True)
    rows, count = np.arange(len(stability.parameters)), len(stability.refits)
    for index, refit in enumerate(stability.refits):
        heights, shift = rows + 0.8 * ((index + 0.5) / count - 0.5), refit.change.shift
        shifts.barh(
            heights, 2 * refit.allowed, 0.8 / count, -refit.allowed, color=GREY, alpha=0.25, label="allowed"
        )
        colour, label = (ORANGE, "another kind") if refit.dropped == 0 else (BLUE, "fewer runs")
        if not refit.change.reliable:
            colour, label = GREY, "not converged"
        shifts.plot(shift, heights, "o", ms=3.5, color=colour, label=label)
        if refit.change.reliable and (beyond := refit.severity > 1).any():
            shifts.plot(shift[beyond], heights[beyond], "o", ms=8, mfc="none", color=RED, label="too far")
    shifts.axvline(0, color=GREY, lw=0.8)
    shifts.use_sticky_edges = False
    shifts.set(xlabel="shift of the mean (standard deviations)", ylim=(len(rows) - 0.5, -0.5))
    shifts.set_yticks(rows, [short(name) for name in stability.parameters])
    shares.barh(
        rows, [100 * parameter for parameter in stability.budget.parameters.values()], 0.5, color=BLUE
    )
    shares.set(xlabel="emulator's share of\nthe variance (%)", xlim=(0, 100))
    if count:
        shared_legend(figure, [shifts])
