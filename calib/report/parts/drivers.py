"""The report sections on what the result rests on: the prior, single measurements, data sets and parameters."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from calib.checks.data.influence import Influence
from calib.checks.data.omission import Omission
from calib.checks.data.tension import Tension
from calib.checks.robustness.prior_sensitivity import PriorSensitivity
from calib.planning.gain import Gain
from calib.planning.sobol import Sobol
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.parts.changes import changes_plot, heat_map, short
from calib.report.style import BLUE, GREY, ORANGE, SERIES

_MOST_LABELS = 70


def prior_blocks(sensitivity: PriorSensitivity) -> list[Block]:
    names, changes = sensitivity.parameters, sensitivity.changes
    caption = (
        "The information that the data add on each parameter: the Kullback-Leibler divergence from its prior."
    )
    blocks: list[Block] = [
        Text(sensitivity.check.message),
        Plot("information", caption, partial(_draw_information, sensitivity), (7.0, 0.9 + 0.28 * len(names))),
    ]
    if not changes:
        return [
            *blocks,
            Text("The priors are flat, and no draw lies near an edge, so moving one changes nothing."),
        ]
    caption = (
        "The posterior under other priors, by reweighting. A prior's width changes by a factor of 1.25; "
        "an edge moves in by half of the posterior's central 68% interval."
    )
    rows = [
        (
            change.change.label,
            f"{change.pareto_k:z.2f}"
            if np.isfinite(change.pareto_k)
            else "no tail"
            if change.pareto_k < 0
            else "unknown",
            f"{change.effective_draws:,.0f}",
            "yes" if change.change.reliable else "no",
        )
        for change in changes
    ]
    return [
        *blocks,
        changes_plot("other priors", caption, names, [change.change for change in changes]),
        Table(
            ("change", "Pareto k", "effective draws", "reliable"),
            rows,
            "Reweighting is reliable with k up to 0.7 and 100 effective draws.",
        ),
    ]


def _draw_information(sensitivity: PriorSensitivity, figure: Figure) -> None:
    axes, gains = figure.subplots(), list(sensitivity.gains.values())
    bars = axes.barh(
        range(len(gains)),
        gains,
        0.6,
        color=[ORANGE if gain in sensitivity.uninformed else BLUE for gain in sensitivity.gains],
    )
    labels = [
        f"{gain:.2f} bits; {ratio:.0%} of the prior's width"
        for gain, ratio in zip(gains, sensitivity.width_ratios.values(), strict=True)
    ]
    axes.bar_label(bars, labels, padding=4, size=8)
    axes.set(
        xlabel="information gained (bits)", xlim=(0, 1.65 * max(*gains, 1)), ylim=(len(gains) - 0.5, -0.5)
    )
    axes.set_yticks(range(len(gains)), [short(name) for name in sensitivity.parameters])


def influence_blocks(influence: Influence) -> list[Block]:
    changes = [omission.change for omission in influence.omissions]
    plot = changes_plot(
        "without each observable", "The posterior without each observable.", influence.parameters, changes
    )
    return [Text(influence.check.message), plot]


def tension_blocks(tension: Tension) -> list[Block]:
    changes = [omission.change for omission in tension.omissions]
    caption = "Tension is a data set's distance from what the others predict, in directions that the parameters can move."
    return [
        Text(tension.check.message),
        changes_plot(
            "without each data set", "The posterior without each data set.", tension.parameters, changes
        ),
        Table(
            ("data set", "points", "tension", "p-value", "method"),
            [_tension_row(omission) for omission in tension.omissions],
            caption,
        ),
    ]


def _tension_row(omission: Omission) -> tuple[str, ...]:
    method = ("refitted" if omission.refitted else "reweighted") + ", unreliable" * (
        not omission.change.reliable
    )
    if np.isnan(omission.p_value):
        return omission.change.label, "", "cannot be predicted", "", method
    p_value = f"{omission.p_value:.2g}" if omission.p_value > 1e-6 else "< 1e-6"
    return omission.change.label, str(omission.points), f"{omission.sigmas:.1f}σ", p_value, method


def sobol_blocks(sobol: Sobol) -> list[Block]:
    count, step = len(sobol.observables), -(-len(sobol.observables) // _MOST_LABELS)

    def draw(figure: Figure) -> None:
        every = figure.subplots(1, 2)
        for axes, values, title in zip(
            every,
            (sobol.first_order, sobol.total),
            ("alone (first order)", "with interactions (total)"),
            strict=True,
        ):
            image = heat_map(axes, values, sobol.parameters, (0, 1), ".2f")
            axes.set_title(title)
        every[0].set_yticks(
            range(0, count, step),
            [short(name) for name in sobol.observables[::step]],
            size=7 if count > 30 else 8,
        )
        figure.colorbar(image, ax=every, label="share of the variance", shrink=min(1, 20 / count))

    caption = "Sobol indices: the share of each observable's variance across the prior that is due to each parameter."
    if np.isnan(sobol.total).any():
        caption += " A blank row is constant, or not finite somewhere in the prior."
    if step > 1:
        caption += f" One row in {step} is named; summary.json holds them all."
    size = (min(6.8 + 0.45 * len(sobol.parameters), 10.8), 1.5 + min(0.22 * count, 0.125 * _MOST_LABELS))
    return [Text(sobol.statement), Plot("sobol", caption, draw, size)]


def gain_blocks(gain: Gain) -> list[Block]:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for colour, measurement in zip(SERIES, gain.measurements, strict=False):
            errors = [prospect.error / measurement.spread for prospect in measurement.curve]
            axes.plot(
                errors,
                [prospect.bits for prospect in measurement.curve],
                color=colour,
                label=short(measurement.observable),
            )
            axes.plot(
                measurement.prospect.error / measurement.spread,
                measurement.prospect.bits,
                "o",
                ms=4,
                color=colour,
            )
        axes.set(
            xscale="log",
            xlabel="error of the measurement / spread of its prediction",
            ylabel="expected gain (bits)",
        )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom=0)
        axes.grid(color=GREY, alpha=0.2)
        figure.legend(loc="outside right upper")

    rows = [
        (
            measurement.observable,
            f"{measurement.spread:.2g}",
            f"{measurement.prospect.error:.2g}",
            f"{measurement.prospect.bits:.2f}",
            *(f"{share:.0%}" for share in measurement.prospect.narrowing),
        )
        for measurement in gain.measurements
    ]
    caption = (
        "What one more measurement would add, averaged over its outcomes. Dots mark the errors in the table. A curve "
        "levels off where the emulator's error or the discrepancy takes over."
    )
    return [
        Text(gain.statement),
        Plot("expected gain", caption, draw, (8.0, 3.3)),
        Table(
            ("observable", "spread", "error", "bits", *(f"{name} narrower by" for name in gain.parameters)),
            rows,
            "The error is the held-out point's own, or else half the spread. It is taken as independent of all others.",
        ),
    ]
