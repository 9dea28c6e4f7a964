"""The finding `confirmation`, its section of the report, and its record for later runs of the same problem."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import SEVERITY, Check, Finding
from calib.core.files import content_hash, write_text
from calib.fitting.changes import named
from calib.fitting.fit import Fit
from calib.report.blocks import Block, Plot, Section, Table, Text
from calib.study.emulated.comparison import NAME, Comparison
from calib.study.emulated.misses import Misses

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAME_PLACE = 0.25
"""How far the ends of a 68% interval may move, in its width, for runs that were drawn from it still to test it."""


@dataclass(frozen=True, eq=False)
class Confirmation(Finding):
    check: Check
    comparison: Comparison | None = field(default=None, repr=False)

    def summary(self) -> dict[str, Any] | None:
        if not (found := self.comparison):
            return None
        names = found.fit.calibration.parameters.names
        return {
            "runs": len(found.values),
            "log_likelihood_scatter": found.scatter,
            "shift": named(names, found.shift.shift),
            "shift_error": named(names, found.shift_error),
            "missed": found.missed,
        }

    def sections(self) -> list[Section]:
        if not (found := self.comparison):
            return []
        rows = [
            (name, f"{shift:+.2f}" + f" ± {error:.2f}" * bool(error))
            for name, shift, error in zip(
                found.fit.calibration.parameters.names, found.shift.shift, found.shift_error, strict=True
            )
        ]
        caption = (
            "What the runs' mean miss would do if it held throughout the posterior, in its standard deviations. "
            "Any error is that of the runs' noise. The posterior already allows for the emulator's own."
        )
        plots = [
            Plot(
                f"{NAME} {each.term.name}".strip(),
                "Each real run minus the emulator, over the measurement's error; for an output that is not measured, "
                "over its spread in the posterior. The bars are the emulator's error with the run's noise.",
                partial(_draw_misses, each, scale),
                (7.0, 3.2),
            )
            for each, (scale, _, _) in zip(found.misses, found.sizes, strict=True)
        ]
        blocks: list[Block] = [
            Text(self.check.message),
            *plots,
            Table(("parameter", "implied shift"), rows, caption),
        ]
        return [Section("Confirmation by real runs", blocks)]


def _draw_misses(misses: Misses, scale: Array, figure: "Figure") -> None:
    shown = np.flatnonzero((scale > 0) & (np.ma.count(misses.residuals, axis=0) > 0))
    places, axes = np.arange(len(shown)), figure.subplots()
    pulls = np.ma.filled(misses.residuals[:, shown] / scale[shown], np.nan)
    stated = np.sqrt(np.mean(misses.prediction.sd**2 + misses.noise**2, axis=0))[shown] / scale[shown]
    axes.use_sticky_edges = False
    axes.bar(places, 2 * stated, bottom=-stated, color="0.85", label="stated error")
    axes.axhline(0, color="0.5", linewidth=0.6)
    axes.plot(np.tile(places, len(pulls) - 1), pulls[1:].ravel(), ".", color="C0", label="posterior draws")
    axes.plot(places, pulls[0], "x", color="C1", label="best fit")
    ticks = places[:: -(-len(places) // 30)]
    names = [misses.runs.observables[shown[at]] for at in ticks]
    axes.set_xticks(ticks, names, rotation=90, parse_math=False)
    axes.set_ylabel("(real − emulated) / error")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)


def _record(results: Path, fit: Fit) -> Path:
    """One file for each set of runs and data."""
    tables = [
        (term.data.fingerprint, term.surrogate and term.surrogate.runs.fingerprint)
        for term in fit.calibration.terms
    ]
    return results / NAME / f"verdicts-{content_hash(sorted(map(str, tables)))[:16]}.json"


def _intervals(fit: Fit) -> dict[str, list[float]]:
    return {name: np.quantile(fit.posterior[name], [0.16, 0.84]).tolist() for name in _declared(fit)}


def _declared(fit: Fit) -> list[str]:
    return [name for name in fit.calibration.parameters.names if name not in fit.calibration.added]


def _recorded(results: Path, fit: Fit) -> dict[str, Check]:
    """The verdicts on runs where this posterior lies. Another seed gives other draws, and must not shed them."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        kept, now = json.loads(_record(results, fit).read_bytes()), _intervals(fit)
        then = kept["intervals"]
        if then.keys() == now.keys() and all(
            np.abs(np.subtract(now[name], ends)).max() <= _SAME_PLACE * np.ptp(ends)
            for name, ends in then.items()
        ):
            return {name: Check(**check) for name, check in kept["checks"].items()}
    return {}


def record(results: Path, fit: Fit, found: Mapping[str, Confirmation]) -> None:
    """Keep the verdicts of `calib confirm`, so that running the study again does not make a failed one vanish."""
    checks = _recorded(results, fit) | {name: each.check for name, each in found.items()}
    kept = {"intervals": _intervals(fit), "checks": {name: asdict(check) for name, check in checks.items()}}
    write_text(_record(results, fit), json.dumps(kept))


def with_recorded(results: Path | None, fit: Fit) -> Fit:
    """The fit with the verdicts on its posterior, unless its own rounds have one that is no better."""
    for name, check in _recorded(results, fit).items() if results else ():
        own = fit.found.get(name)
        if not isinstance(own, Confirmation) or SEVERITY[check.status] > SEVERITY[own.check.status]:
            fit = fit.with_findings({name: check})
    return fit
