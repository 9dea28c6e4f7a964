"""The finding `confirmation`, its section of the report, and its record for later runs with the same posterior."""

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
        caption = "What the runs' mean miss would do if it held throughout the posterior, in its standard deviations."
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


def _record(cache: Path, fit: Fit) -> Path:
    draws = (fit.posterior[name] for name in sorted(fit.calibration.parameters.names))
    return cache / f"{NAME}-{content_hash(*draws)[:16]}.json"


def _recorded(path: Path) -> dict[str, Check]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {name: Check(**check) for name, check in json.loads(path.read_bytes()).items()}
    return {}


def record(cache: Path, fit: Fit, found: Mapping[str, Confirmation]) -> None:
    """Keep the verdicts of `calib confirm`, so that running the study again does not make a failed one vanish."""
    checks = _recorded(path := _record(cache, fit)) | {name: each.check for name, each in found.items()}
    write_text(path, json.dumps({name: asdict(check) for name, check in checks.items()}))


def with_recorded(cache: Path | None, fit: Fit) -> Fit:
    """The fit with the verdicts on this very posterior, unless its own rounds have one that is no better."""
    for name, check in _recorded(_record(cache, fit)).items() if cache else ():
        own = fit.found.get(name)
        if not isinstance(own, Confirmation) or SEVERITY[check.status] > SEVERITY[own.check.status]:
            fit = fit.with_findings({name: check})
    return fit
