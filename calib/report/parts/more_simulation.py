"""The report section on what more simulation would gain, and the map of suggested runs."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from calib.core.arrays import Array
from calib.core.runs import RunTable
from calib.planning.more_simulation import Advice
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.style import BLUE, GREEN, GREY, INK, ORANGE, grid_size, panels, plain, shared_legend

_MOST_INPUTS, _MOST_OBSERVABLES = 4, 8


def more_simulation_blocks(advice: Advice) -> list[Block]:
    check, suggestion = advice.check, advice.suggestion
    options = {
        "as it is": suggestion.now,
        f"{len(suggestion)} suggested points more": suggestion.after,
        f"{advice.events:.3g} times the events in every run": advice.with_events,
        "an exact model": advice.exact,
    }
    columns = 3 if advice.widths_tell else 2
    rows = [
        (label, f"{option.error_ratio:.2g}", f"{option.widths[advice.parameter]:.0%}")[:columns]
        for label, option in options.items()
    ]
    blocks: list[Block] = [
        Text(f"{check.message} {check.remedy}".strip()),
        *(Text(warning) for warning in suggestion.warnings),
        Table(
            ("simulation", "emulator's error / data's", f"posterior width of {advice.parameter}")[:columns],
            rows,
            "Forecasts, with the emulator's hyperparameters held and the model linearised across the posterior. "
            "The points and the events cost the same simulation time.",
        ),
    ]
    if not advice.noise_is_known:
        blocks.append(
            Text(
                "The run table gives no errors, so the forecast for more events takes all of the fitted scatter to be "
                "statistical. If the simulator has no random noise, only more points can help."
            )
        )
    if advice.best != "nothing":
        largest = sorted(advice.observable_ratios.items(), key=lambda item: -item[1])[:_MOST_OBSERVABLES]
        blocks += [
            *([_widths(advice)] if advice.widths_tell else []),
            design_plot(suggestion.runs, suggestion.draws, suggestion.points),
            Table(
                ("observable", "emulator's error / data's"),
                [(name, f"{ratio:.2g}") for name, ratio in largest],
                "The observables that the emulator knows least well, where the posterior lives.",
            ),
        ]
    return blocks


def _widths(advice: Advice) -> Plot:
    names = list(advice.exact.widths)

    def draw(figure: Figure) -> None:
        axes, rows = figure.subplots(), np.arange(len(names))
        for forecast, label, marker, colour, shift in (
            (advice.suggestion.after, f"{len(advice.suggestion)} more points", "o", ORANGE, -0.15),
            (advice.with_events, f"{advice.events:.3g} × events", "s", GREEN, 0.15),
            (advice.exact, "exact model", "D", INK, 0.0),
        ):
            widths = [100 * forecast.widths[name] for name in names]
            axes.hlines(rows + shift, widths, 100, color=colour, linewidth=0.8)
            axes.plot(widths, rows + shift, marker, color=colour, ms=5, label=label)
        axes.axvline(100, color=GREY, linewidth=0.8)
        axes.set_yticks(rows, [plain(name) for name in names])
        axes.set(xlim=(0, 103), ylim=(len(names) - 0.5, -0.5), xlabel="posterior width, % of the present one")
        shared_legend(figure, [axes])

    caption = "How far each posterior standard deviation would shrink. What an exact model leaves is due to the data."
    return Plot("more simulation", caption, draw, (6.0, 1.2 + 0.35 * len(names)))


def design_plot(runs: RunTable, draws: Mapping[str, Array], points: Mapping[str, Array]) -> Plot:
    inputs = runs.points
    varied = [name for name in inputs if np.ptp(inputs[name])]
    narrowest = sorted(varied, key=lambda name: draws[name].std() / np.ptp(inputs[name]))[:_MOST_INPUTS]
    pairs = list(itertools.combinations([name for name in varied if name in narrowest], 2))
    layers: tuple[tuple[Mapping[str, Array], str, dict[str, Any]], ...] = (
        (
            draws,
            "posterior",
            {"marker": ".", "ms": 3, "color": BLUE, "alpha": 0.3, "mew": 0, "rasterized": True},
        ),
        (inputs, "runs so far", {"marker": "x", "ms": 3, "color": GREY, "mew": 0.8, "zorder": 1}),
        (points, "suggested", {"marker": "o", "ms": 4, "color": ORANGE, "mec": INK, "mew": 0.4}),
    )

    def draw(figure: Figure) -> None:
        every = panels(figure, len(pairs) or 1, 3)
        for row, (layer, label, style) in enumerate(layers):
            for axes, (x, y) in zip(every, pairs, strict=False):
                axes.plot(layer[x], layer[y], linestyle="", label=label, **style)
                axes.set(xlabel=plain(x), ylabel=plain(y))
            if not pairs:
                every[0].plot(
                    layer[varied[0]], np.full(len(layer[varied[0]]), row), ls="", label=label, **style
                )
                every[0].set(xlabel=plain(varied[0]), yticks=[])
        shared_legend(figure, every)

    caption = "Where to simulate next. Where runs are noisy, some points stand off from the posterior to fix the slopes."
    if len(varied) > _MOST_INPUTS:
        caption += f" These are the {_MOST_INPUTS} best constrained of the {len(varied)} inputs."
    return Plot("next runs", caption, draw, grid_size(len(pairs) or 1, 3, 3.1, 2.7))
