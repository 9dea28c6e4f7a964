"""v2n = |v20| + |v22|, formed from the emulated signed coefficients.

Noise inflates an absolute value, so an emulator of v2n itself would be biased upwards.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib.core.arrays import Array, positions
from calib.core.data import NO_DATA, Data
from calib.core.errors import InputError, did_you_mean, listing
from calib.core.posterior import Posterior, Quantity
from calib.core.runs import RunTable
from calib.emulation.surrogate import Surrogate
from calib.fitting.term import Term
from calib.formats.numbers import with_errors, with_interval
from calib.nuclear.flow.names import CENTRALITIES
from calib.nuclear.fopi import CURVE_UT0, MeasuredV2n, V2n, links_of
from calib.report.blocks import Block, Plot, Table, Text
from calib.report.style import BLUE, GREEN, GREY, INK, RED, axis_label, shared_legend, titled

_FORMS = {
    "q": "v2nq, from a quadratic fit over |y0| < 0.8",
    "": "v2n, from a quartic fit over |y0| < 0.5",
    "f": "v2nf, from an unweighted quadratic through the bins with |y0| < 0.8, as for FOPI's points",
}
_DRAWS, _CURVE_POINTS = 2000, 15


def emulated_v2n(term: Term, ut0: float) -> list[V2n]:
    links = links_of(term)
    every = [V2n.of_coefficients(form, b0, ut0, links) for form in ("q", "") for b0 in CENTRALITIES]
    every += [V2n.of_curve(links)] * (ut0 == CURVE_UT0)
    if not (found := [v2n for v2n in every if set(v2n.parts) <= set(term.model.observables)]):
        raise InputError(
            f"v2n needs emulated columns such as {listing(every[0].parts)}",
            remedy="List them under hold_out in [data], or remove ut0.",
        )
    return found


def require_predicted(measured: Data, predicted: list[V2n]) -> None:
    names = [v2n.name for v2n in predicted]
    for name in measured.observables:
        if name not in names:
            raise InputError(
                f"{name!r} is not predicted", file=measured.source, remedy=did_you_mean(name, names)
            )


@dataclass(frozen=True, eq=False)
class V2nStudy:
    term: Term
    posterior: Posterior
    fixed: Mapping[str, float]
    ut0: float
    fresh: RunTable | None
    measured: Data | None
    from_curve: MeasuredV2n | None = None

    @property
    def _emulator(self) -> Surrogate:
        assert self.term.surrogate
        return self.term.surrogate

    @cached_property
    def _points(self) -> dict[str, Array]:
        """Posterior draws, under the run table's names."""
        drawn = dict(
            zip(
                self.posterior.names,
                self.posterior.subsample(_DRAWS, np.random.default_rng(0)).T,
                strict=True,
            )
        )
        known = drawn | {
            name: np.full_like(drawn[self.posterior.names[0]], value) for name, value in self.fixed.items()
        }
        return {name: known[self.term.renaming(name)] for name in self._emulator.parameters}

    @cached_property
    def _predicted(self) -> dict[V2n, Array]:
        """Posterior predictive draws of each v2n whose parts are emulated."""
        found = emulated_v2n(self.term, self.ut0)
        return {v2n: v2n.draws(self._emulator, self._points) for v2n in found}

    @cached_property
    def _measurements(self) -> dict[str, tuple[float, float]]:
        curve, given = self.from_curve, self.measured or NO_DATA
        require_predicted(given, list(self._predicted))
        found = dict(zip(given.observables, zip(given.values, given.errors, strict=True), strict=True))
        return found | ({curve.name: (curve.measured, curve.error)} if curve else {})

    def blocks(self) -> list[Block]:
        introduction = (
            "v2n = |v20| + |v22| is not fitted. It is not independent of the fit either, since v20 is fitted "
            "and all observables share their protons. It is formed here from the emulated signed coefficients. "
            "The quadratic form, v2nq, is a different estimator with far less noise."
        )
        if self.from_curve:
            introduction += f" {self.from_curve.verdicts()[0].message} What is new in it is v22."
        elif not self._measurements:
            introduction += " No measurements of v2n were given."
        plots = [self._plot(form) for form in dict.fromkeys(v2n.form for v2n in self._predicted)]
        return [Text(introduction), self._table(), *self._fresh_verdict(), *plots]

    def _table(self) -> Table:
        rows = []
        for v2n, draws in self._predicted.items():
            low, median, high = np.quantile(draws, [0.16, 0.5, 0.84])
            row = [v2n.name, with_interval(median, (low, high))]
            if self.fresh:
                value, error = v2n.of_runs(self.fresh)
                pulls = self._fresh_pulls[0, positions(v2n.parts, self._emulator.observables)]
                row += [with_errors(value[0], error[0]), ", ".join(f"{pull:+z.1f}" for pull in pulls)]
            if measurement := self._measurements.get(v2n.name):
                pull = (measurement[0] - draws.mean()) / np.hypot(measurement[1], draws.std())
                row += [with_errors(*measurement), f"{pull:+.1f}"]
            elif self._measurements:
                row += ["–", "–"]
            rows.append(row)
        header = ["observable", "posterior prediction, 68%"]
        header += ["fresh run", "its pulls on the parts"] * bool(self.fresh)
        header += ["measured", "pull"] * bool(self._measurements)
        return Table(
            header, rows, "Predictions and pulls include the emulator's uncertainty, and no model error."
        )

    @cached_property
    def _fresh_pulls(self) -> Array:
        assert self.fresh
        prediction = self._emulator.predict(self.fresh.points)
        noise = 0 if self.fresh.errors is None else self.fresh.errors
        return np.asarray((self.fresh.outputs - prediction.mean) / np.hypot(prediction.sd, noise))

    def _fresh_verdict(self) -> list[Block]:
        if not self.fresh:
            return []
        at = {name: values[0] for name, values in self.fresh.points.items()}
        pulls = self._fresh_pulls[0]
        worst = int(np.nanargmax(np.abs(pulls)))
        text = (
            f"The fresh run, which the emulator has not seen, is at {listing(f'{k} = {v:g}' for k, v in at.items())}. "
            f"Over all {len(pulls)} emulated observables its pulls have a root mean square of "
            f"{np.sqrt(np.nanmean(pulls**2)):.2f} (1 is honest); the largest is {pulls[worst]:+.1f}, "
            f"on {self._emulator.observables[worst]}."
        )
        if any(
            abs(value - self._points[name].mean()) > self._points[name].std() for name, value in at.items()
        ):
            text += " That point is over one standard deviation from the centre of this posterior."
        return [Text(text)]

    def _plot(self, form: str) -> Plot:
        shown = [v2n for v2n in self._predicted if v2n.form == form]
        names = [name for name in self._points if name not in self._emulator.constant_parameters]

        def draw(figure: Figure) -> None:
            grid = figure.subplots(len(shown), len(names), sharex="col", sharey="row", squeeze=False)
            for row, v2n in zip(grid, shown, strict=True):
                for axes, name in zip(row, names, strict=True):
                    self._panel(axes, v2n, name)
                row[0].set_ylabel(f"v2n{form}, ${v2n.b0[0]:g} < b_0 < {v2n.b0[1]:g}$")
                row[0].set_ylim(bottom=0)
            for axes, name in zip(grid[-1], names, strict=True):
                own = self.term.renaming(name)
                axes.set_xlabel(axis_label(own, self.posterior.quantities.get(own, Quantity())))
            shared_legend(figure, list(grid.flat))

        caption = (
            f"{_FORMS[form]}, for ut0 > {self.ut0:g}. Along a curve the other parameters are at their posterior "
            "medians. Bands hold 68%. The runs span all values of the others, and noise biases them upwards."
        )
        return Plot(titled(f"v2n{form}", self.term.name), caption, draw, (8.5, 2.1 * len(shown) + 0.8))

    def _panel(self, axes: Axes, v2n: V2n, name: str) -> None:
        runs = self._emulator.runs
        axes.plot(runs.points[name], v2n.of_runs(runs)[0], ".", ms=2, color=GREY, label="runs")
        along = np.linspace(*self._emulator.box[name], _CURVE_POINTS)
        points = {key: np.median(values) for key, values in self._points.items()} | {name: along}
        parts = self._emulator.select(v2n.parts).predict(points).select(v2n.parts)
        rng = np.random.default_rng(0)
        draws = [v2n.of(parts.draw(rng)) for _ in range(200)]
        axes.fill_between(along, *np.quantile(draws, [0.16, 0.84], axis=0), color=BLUE, alpha=0.25, lw=0)
        axes.plot(along, v2n.of(parts.mean), color=BLUE, label="emulator")
        (left, x, right), (low, y, high) = (
            np.quantile(values, [0.16, 0.5, 0.84]) for values in (self._points[name], self._predicted[v2n])
        )
        spans = [[y - low], [high - y]], [[x - left], [right - x]]
        axes.errorbar(x, y, *spans, fmt="o", ms=4, color=INK, label="posterior prediction")
        if self.fresh:
            axes.errorbar(
                self.fresh.points[name],
                *v2n.of_runs(self.fresh),
                fmt="D",
                ms=4,
                lw=1,
                mfc="white",
                color=RED,
                label="fresh run",
            )
        if measurement := self._measurements.get(v2n.name):
            value, error = measurement
            axes.axhspan(value - error, value + error, color=GREEN, alpha=0.3, lw=0, label="measured")
