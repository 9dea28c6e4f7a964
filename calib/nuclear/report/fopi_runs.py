"""The whole design of runs, drawn against FOPI's measurements."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from calib.core.arrays import Array
from calib.core.simulator import Estimate
from calib.fitting.term import Term
from calib.formats.numbers import with_errors
from calib.nuclear.flow.names import column
from calib.nuclear.fopi import CURVE_B0, CURVE_UT0, HeldOutCurves, PredictedCurve, links_of
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    grid_size,
    panels,
    plain,
    shared_legend,
    titled,
    typeset,
)

_BIN = re.compile(r"(?P<stem>(?:[a-z]+_)?v[12][fu]?_.*_[yu])(?P<x>[-+]?[\d.]+)")
_MOST_RUNS = 150


def run_plots(term: Term, held_out: HeldOutCurves | None = None) -> list[Block]:
    measured = {
        name: Estimate(value, error)
        for data in (term.data, term.held_out)
        for name, value, error in zip(data.observables, data.values, data.errors, strict=True)
        if name in term.model.observables and not _BIN.fullmatch(name)
    }
    curves = {
        found["stem"]: curve
        for curve in (held_out.curves.values() if held_out else ())
        if set(curve.declared.data.observables) <= set(term.model.observables)
        and (found := _BIN.fullmatch(curve.declared.data.observables[0]))
    }
    usual = [f"{links_of(term)}{column(name, CURVE_B0, CURVE_UT0)}_y" for name in ("v1", "v2", "v1f", "v2f")]
    bins = {stem: by_bin for stem in curves or usual if (by_bin := _bins(term, stem))}
    blocks: list[Block] = [_flow_plot(term, bins, curves, measured)] if bins else []
    blocks = blocks or [Text("No binned v1(y0) and v2(y0) were found to draw.")]
    return [*blocks, _coverage_plot(term, measured)] if measured else blocks


def held_out_blocks(held_out: HeldOutCurves) -> list[Block]:
    text = (
        "FOPI measured these for protons (W. Reisdorf et al., Nucl. Phys. A 848 (2010) 366 and A 876 (2012) 1). "
        "They are never fitted, but the fitted v11 and v20 of this class come from the same curves: the points with "
        "y0 < 0.5, and the mean of v2(ut0), repeat fitted information. Forward rapidity, the shape in ut0 and the "
        "yield are new. χ² allows for the errors that a curve's points share, so it tests the shape most."
    )
    rows = []
    for name, curve in held_out.curves.items():
        data, row = curve.declared.data, [name, str(len(curve.predicted))]
        for fit in curve.declared, curve.agreement:
            span = dict.fromkeys(f"{pull:+z.1f}" for pull in (fit.pulls.min(), fit.pulls.max()))
            row += [" to ".join(span), f"{fit.chi2:.1f}"]
        if len(data) == 1:
            text += (
                f" The {name} is {with_errors(data.values[0], data.errors[0])}, "
                f"and the model gives {with_errors(curve.predicted[0], curve.sd[0])}."
            )
        rows.append([*row, curve.outcome])
    header = "curve", "points", "pulls", "χ²", "pulls with model error", "χ² with it", "verdict"
    return [Text(text), Table(header, rows, "A pull is measured minus predicted, over their joint error.")]


def _bins(term: Term, stem: str) -> dict[float, Array]:
    """Each bin's values in all runs."""
    matches = {found: values for name, values in term.columns.items() if (found := _BIN.fullmatch(name))}
    bins = {float(found["x"]): values for found, values in matches.items() if found["stem"] == stem}
    return dict(sorted(bins.items()))


def _flow_plot(
    term: Term,
    bins: dict[str, dict[float, Array]],
    curves: dict[str, PredictedCurve],
    measured: dict[str, Estimate],
) -> Plot:
    def draw(figure: Figure) -> None:
        every = panels(figure, len(bins), 3)
        for axes, (stem, by_bin) in zip(every, bins.items(), strict=True):
            _runs_panel(axes, stem, by_bin)
            if stem in curves:
                _draw_curve(axes, term, curves[stem])
            else:
                _draw_coefficient(axes, stem, measured)
        shared_legend(figure, every)

    caption = (
        f"Directed and elliptic flow of free protons in up to {_MOST_RUNS} runs from all over the design, for "
        f"{CURVE_B0[0]} < b0 < {CURVE_B0[1]}. A jagged line shows that run's statistical noise. "
    )
    caption += (
        "FOPI's points are held out. The prediction's band holds 68%, without model error."
        if curves
        else "Of FOPI's curves only the fitted coefficients are drawn."
    )
    return Plot(titled("flow of the runs", term.name), caption, draw, grid_size(len(bins), 3, 3.4, 3.3))


def _runs_panel(axes: Axes, stem: str, bins: dict[float, Array]) -> None:
    values = np.array(list(bins.values()))
    shown = values[:, :: -(-values.shape[1] // _MOST_RUNS)]
    lines = [np.column_stack([list(bins), run]) for run in shown.T]
    axes.add_collection(LineCollection(lines, color=GREY, lw=0.4, alpha=0.25, label="one run"))
    axes.autoscale_view()
    cut = re.search(r"_ut([\d.]+)", stem)
    axes.set(xlabel="$y_0$" if cut else "$u_{t0}$", ylabel="$v_1$" if "v1" in stem else "$v_2$")
    axes.set_title(f"$u_{{t0}} > {cut[1]}$" if cut else "midrapidity")
    axes.locator_params(axis="x", nbins=5)


def _draw_curve(axes: Axes, term: Term, curve: PredictedCurve) -> None:
    data = curve.declared.data
    x = np.array([float(found["x"]) for name in data.observables if (found := _BIN.fullmatch(name))])
    order = np.argsort(x)
    x, mean, sd = x[order], curve.predicted[order], curve.sd[order]
    smooth = _without_noise(term, data.observables)[:, order]
    span = smooth.min(axis=0), smooth.max(axis=0)
    axes.fill_between(x, *span, color=ORANGE, alpha=0.3, lw=0, label="their range without noise", zorder=2.5)
    axes.fill_between(x, mean - sd, mean + sd, color=BLUE, alpha=0.4, lw=0, zorder=3)
    axes.plot(x, mean, color=BLUE, label="posterior prediction", zorder=4)
    axes.errorbar(x, data.values[order], data.errors[order], fmt="o", color=INK, ms=3, label="FOPI", zorder=5)
    # The noise of the outermost bins would set the scale.
    low, high = min(*mean, *data.values), max(*mean, *data.values)
    axes.set_ylim(low - (high - low) / 2, high + (high - low) / 2)


def _draw_coefficient(axes: Axes, stem: str, measured: dict[str, Estimate]) -> None:
    def fitted(*forms: str) -> Estimate | None:
        names = (re.sub(r"v[12]f?_", f"{form}_", stem).removesuffix("_y") for form in forms)
        return next((measured[name] for name in names if name in measured), None)

    if "v1" in stem and (slope := fitted("v11", "v11l")):
        y0 = np.array([0 if "v1f" in stem else -0.5, 0.5])
        axes.plot(y0, slope.value * y0, "--", color=INK, label="FOPI's $v_{11} y_0$")
    if "v2" in stem and (middle := fitted("v20", "v20q")):
        axes.errorbar(0, *middle, fmt="o", color=INK, ms=4, label="FOPI's $v_{20}$", zorder=5)


def _coverage_plot(term: Term, measured: dict[str, Estimate]) -> Plot:
    names, labels = list(measured), {**term.held_out.labels, **term.data.labels}

    def draw(figure: Figure) -> None:
        assert term.surrogate
        axes, rows, smooth = figure.subplots(), np.arange(len(names)), _without_noise(term, names)
        low, width = smooth.min(axis=0), np.maximum(np.ptp(smooth, axis=0), 1e-300)
        raw = (term.surrogate.runs.select(names).outputs - low) / width
        axes.hlines(rows, np.nanmin(raw, axis=0), np.nanmax(raw, axis=0), GREY, lw=1, label="runs")
        axes.hlines(rows, 0, 1, ORANGE, lw=7, alpha=0.5, label="their range without noise")
        values, errors = np.array([(each.value, each.error or 0) for each in measured.values()]).T
        axes.errorbar(
            (values - low) / width, rows, xerr=errors / width, fmt="o", color=INK, ms=3.5, label="FOPI"
        )
        axes.set_yticks(
            rows, [typeset(labels[name]) if name in labels else plain(name) for name in names], size="small"
        )
        axes.set_xticks([0, 1], ["the model's least", "its most"])
        axes.set_ylim(len(names) - 0.5, -0.5)
        shared_legend(figure, [axes])

    caption = (
        "Each measurement against the spread of the runs. Noise widens that spread, so the model's true range "
        "is the narrower one of the emulator at the same points."
    )
    return Plot(titled("range of the runs", term.name), caption, draw, (7.5, 0.9 + 0.22 * len(names)))


def _without_noise(term: Term, names: Sequence[str]) -> Array:
    """What the emulator gives at the runs' points."""
    assert term.surrogate
    return term.surrogate.select(names).predict(term.surrogate.runs.points).select(names).mean
