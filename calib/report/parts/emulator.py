"""The report section on an emulator: what was chosen, and how it does on runs that it has not seen."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from calib.checks.emulator.validation import EmulatorValidation
from calib.core.arrays import Array, positions
from calib.emulation.surrogate import Surrogate
from calib.formats.numbers import to_precision
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.options import FigureOptions
from calib.report.style import (
    BLUE,
    GREY,
    INK,
    RED,
    chosen_panels,
    grid_size,
    panels,
    plain,
    shared_legend,
    typeset,
)

_MOST_PANELS, _MOST_POINTS, _MOST_CELLS = 12, 20_000, 200_000


def emulator_blocks(validation: EmulatorValidation) -> list[Block]:
    emulator = validation.surrogate
    judged = (
        "cross-validation of the training runs"
        if validation.cross_validated
        else f"{len(validation.runs)} test runs"
    )
    scores = [("all", validation.scores), *validation.by_observable.items()]
    rows = [
        (
            key,
            f"{score.nrmse:.3g}",
            f"{score.coverage68:.0%}",
            f"{score.coverage95:.0%}",
            to_precision(score.nlpd, 0.1),
        )
        for key, score in scores
    ]
    header = ("observables", "nrmse", "inside 68%", "inside 95%", "nlpd")
    blocks: list[Block] = [
        Text(f"Trained on {len(emulator.runs)} runs, and judged by {judged}."),
        Table(
            (*header, "joint"),
            [(*rows[0], f"{validation.joint:.2f}")],
            "nrmse is the error over the spread of the runs (1 means no skill); nlpd is the negative log predictive "
            "density (lower is better); joint is the squared Mahalanobis distance per observable (1 is honest).",
        ),
        *(Text(note) for note in emulator.notes),
    ]
    if validation.by_observable:
        blocks += [_against_simulated(validation), _residuals(validation)]
        blocks.append(Table(header, rows[1:], "Each observable's scores."))
    if len(emulator.table.failed) or len(emulator.table.incomplete):
        blocks.append(_failure_map(emulator))
    blocks.append(Text(emulator.choice.summary))
    if len(candidates := emulator.choice.candidates) > 1:
        scored = [
            (
                candidate.name,
                f"{candidate.nrmse:.3g}",
                to_precision(candidate.nlpd, 0.1),
                f"{candidate.weight:.0%}",
            )
            for candidate in candidates
        ]
        blocks.append(
            Table(("candidate", "nrmse", "nlpd", "weight"), scored, "Cross-validated on the training runs.")
        )
    if gain := emulator.choice.cheap:
        columns = zip(gain.observables, gain.correlation, gain.nrmse_without, gain.nrmse_with, strict=True)
        blocks.append(
            Table(
                ("observable", "correlation", "nrmse without", "nrmse with"),
                [(name, f"{r:.3f}", f"{before:.3g}", f"{after:.3g}") for name, r, before, after in columns],
                "What the cheap runs buy, in cross-validation of the expensive ones, and how the two simulators correlate.",
            )
        )
    return blocks


@dataclass(frozen=True, eq=False)
class HeldOutRuns:
    """What is drawn of an emulator. Arrays are shaped (runs, observables), with NaN for a cell that has no score."""

    observables: tuple[str, ...]
    nrmse: tuple[float, ...]
    simulated: Array
    mean: Array
    sd: Array

    @classmethod
    def of(cls, validation: EmulatorValidation) -> "HeldOutRuns":
        names = tuple(validation.by_observable)
        cells = np.s_[
            :: 1 + validation.mean.size // _MOST_CELLS, positions(names, validation.runs.observables)
        ]
        simulated = np.where(np.isfinite(validation.pulls), validation.runs.outputs, np.nan)
        nrmse = tuple(validation.by_observable[name].nrmse for name in names)
        return cls(names, nrmse, simulated[cells], validation.mean[cells], validation.total_sd[cells])

    def sample(self) -> list[str]:
        """All observables, or as many as a figure holds, evenly from the best to the worst."""
        if len(self.observables) <= _MOST_PANELS:
            return list(self.observables)
        ranks = np.linspace(0, len(self.observables) - 1, _MOST_PANELS).round().astype(int)
        return [self.observables[column] for column in np.argsort(self.nrmse)[ranks]]


def emulator_size(count: int) -> tuple[float, float]:
    return grid_size(count, 4, 2.5, 2.1)


def draw_emulator(
    figure: Figure,
    axes: Any,
    names: Sequence[str],
    results: Mapping[str, HeldOutRuns],
    options: FigureOptions,
) -> None:
    own = axes is None and not figure.axes
    every = chosen_panels(figure, axes, names, 4)
    for panel, name in zip(every, names, strict=True):
        for index, (label, runs) in enumerate(results.items()):
            if name not in runs.observables:
                continue
            column, color = runs.observables.index(name), options.line(index)["color"]
            scored = np.isfinite(runs.simulated[:, column])
            simulated, mean, sd = (values[scored, column] for values in (runs.simulated, runs.mean, runs.sd))
            panel.errorbar(
                simulated, mean, sd, fmt="o", ms=2.5, lw=0.5, color=color, alpha=0.7, label=typeset(label)
            )
            score = f"nrmse {runs.nrmse[column]:.2g}"
            ink = color if len(results) > 1 else INK
            panel.text(0.04, 0.9 - 0.1 * index, score, transform=panel.transAxes, size="small", color=ink)
        panel.axline((float(np.mean(panel.get_xlim())),) * 2, slope=1, color=INK, lw=0.7)
        panel.set_title(
            typeset(options.labels[name]) if name in options.labels else plain(name), size="medium"
        )
        panel.locator_params(nbins=4)
        if name in options.ranges:
            panel.set(xlim=options.ranges[name], ylim=options.ranges[name])
        if not own:
            panel.set(xlabel="simulated", ylabel="emulated")
    if own:
        figure.supxlabel("simulated", size="medium")
        figure.supylabel("emulated", size="medium")
    if options.legend:
        shared_legend(figure, every, inside=not own)


def _against_simulated(validation: EmulatorValidation) -> Plot:
    runs = HeldOutRuns.of(validation)
    shown = runs.sample()
    caption = "Emulated against simulated, for held-out runs. Bars are 1σ: the emulator's error and the run's noise."
    if len(shown) < len(runs.observables):
        caption += f" These {len(shown)} of the {len(runs.observables)} observables run evenly from the best to the worst."

    def draw(figure: Figure) -> None:
        draw_emulator(figure, None, shown, {"": runs}, FigureOptions(legend=False))

    return Plot("emulator", caption, draw, emulator_size(len(shown)))


def _residuals(validation: EmulatorValidation) -> Plot:
    def draw(figure: Figure) -> None:
        spread, histogram = figure.subplots(1, 2, width_ratios=(3, 1), sharey=True)
        rows, columns = np.nonzero(np.isfinite(validation.pulls))
        pulls, step = np.clip(validation.pulls[rows, columns], -6, 6), 1 + len(rows) // _MOST_POINTS
        across = columns + 1 + 0.6 * (rows / len(validation.pulls) - 0.5)
        spread.axhspan(-1.96, 1.96, color=GREY, alpha=0.2, linewidth=0)
        spread.plot(across[::step], pulls[::step], ".", ms=2, color=BLUE, alpha=0.5, rasterized=True)
        spread.set(xlabel="observable, in the order of the table", ylabel="(simulated − emulated) / σ")
        spread.locator_params("x", integer=True)
        edges = np.linspace(-6, 6, 41)
        histogram.hist(pulls, list(edges), orientation="horizontal", color=BLUE, alpha=0.5)
        histogram.stairs(
            len(pulls) * np.diff(special.ndtr(edges)), edges, orientation="horizontal", color=INK
        )
        histogram.set_xlabel("count")

    caption = (
        "Standardised residuals, drawn at ±6 if beyond. With honest errors 95% lie in the band, and the histogram "
        "follows the unit normal's outline."
    )
    return Plot("residuals", caption, draw, (9.0, 3.0))


def _failure_map(emulator: Surrogate) -> Plot:
    runs, table = emulator.runs, emulator.table
    broken = np.union1d(table.failed, table.incomplete).astype(int)
    varied = [
        column
        for column, parameter in enumerate(runs.parameters)
        if parameter not in emulator.constant_parameters
    ]
    # The parameters that best separate the failures from the rest come first.
    varied.sort(
        key=lambda c: -abs(runs.inputs[broken, c].mean() - runs.inputs[:, c].mean()) / runs.inputs[:, c].std()
    )
    pairs = list(itertools.combinations(varied[:4], 2)) or [(varied[0], varied[0])]

    def draw(figure: Figure) -> None:
        every = panels(figure, len(pairs), 3)
        for axes, pair in zip(every, pairs, strict=True):
            axes.plot(*runs.inputs[:, pair].T, ".", color=GREY, ms=3, label="all runs")
            for rows, marker, label in (
                (table.failed, "x", "failed"),
                (table.incomplete, "+", "some values missing"),
            ):
                if len(rows):
                    axes.plot(*runs.inputs[list(rows)][:, pair].T, marker, color=RED, label=label)
            axes.set(xlabel=plain(runs.parameters[pair[0]]), ylabel=plain(runs.parameters[pair[1]]))
        shared_legend(figure, every)

    return Plot("failed runs", "Where runs failed.", draw, grid_size(len(pairs), 3, 3.2, 2.7))
