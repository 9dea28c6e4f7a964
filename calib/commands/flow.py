"""`calib flow`, and the options and printing that other sources of events share with it."""

import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calib.commands.common import Jobs
from calib.core.errors import InputError

if TYPE_CHECKING:
    from calib.nuclear.flow.settings import FlowSettings
    from calib.nuclear.flow.summary import FlowSummary
    from calib.nuclear.flow.tally import Tally

DEFAULT_B0, DEFAULT_UT0 = (0.25, 0.45), 0.8
PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def _check_plot(path: Path | None) -> Path | None:
    """Refuse a plot's name before the events are read or made, which can take long."""
    if path is not None and path.suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"a plot's name must end in one of {', '.join(PLOT_SUFFIXES)}", file=path)
    return path


B0 = Annotated[
    tuple[float, float], typer.Option("--b0", metavar="LOW HIGH", help="The class of b / b_max to analyse.")
]
Ut0 = Annotated[float, typer.Option("--ut0", metavar="MIN", help="The cut on scaled transverse velocity.")]
AllProtons = Annotated[
    bool, typer.Option("--all-protons", help="Include protons that are bound in clusters.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change a definition: r_pp, r_np, p_link, bin_width, y0_max, fit_range, v1_order, v2_order, "
        "quadratic_range, vartl_range or vartl_axes. Can be repeated.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with the bins and the covariance.")]
PlotFile = Annotated[
    Path | None,
    typer.Option(
        "--plot", metavar="FILE", callback=_check_plot, help="Draw v1(y0) and v2(y0): png, pdf or svg."
    ),
]


def flow(
    files: Annotated[
        list[Path], typer.Argument(help="UrQMD f13, f14 or f19, or SMASH OSCAR 2013; or gzipped.")
    ],
    b0: B0 = DEFAULT_B0,
    ut0: Ut0 = DEFAULT_UT0,
    all_protons: AllProtons = False,
    changes: Changes = None,
    as_json: AsJson = False,
    plot: PlotFile = None,
    energy: Annotated[
        float | None, typer.Option(metavar="GEV", help="For SMASH: the beam's kinetic energy per nucleon.")
    ] = None,
    nuclei: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="A A", help="For SMASH: the projectile's and the target's mass numbers."),
    ] = None,
    frame: Annotated[
        str | None,
        typer.Option(
            help="For SMASH: cm (its center of velocity; the default), nuclei (its center of mass), target or projectile."
        ),
    ] = None,
    events_per_group: Annotated[
        int, typer.Option(help="Resample this many consecutive events together.")
    ] = 1,
    jobs: Jobs = None,
) -> None:
    """Flow and stopping of protons, from transport event files."""
    from calib.core.settings import parse
    from calib.nuclear.events.settings import FileSettings
    from calib.nuclear.flow.files import tally_files

    settings = flow_settings(b0, ut0, all_protons, changes)
    given = {"energy": energy, "nuclei": nuclei, "frame": frame, "events_per_group": events_per_group}
    show_flow(tally_files(files, settings, parse(FileSettings, given), jobs), settings, as_json, plot)


def flow_settings(
    b0: tuple[float, float], ut0: float, all_protons: bool, changes: list[str] | None
) -> "FlowSettings":
    from calib.core.settings import parse
    from calib.nuclear.flow.settings import FlowSettings

    given: dict[str, Any] = {"b0": [b0], "ut0": [ut0], "all_protons": all_protons}
    for change in changes or []:
        name, equals, value = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set {change} has no value", remedy="Write it as in --set r_pp=3.")
        if name in given:
            raise InputError(f"{name} is already given, by its own option or by another --set")
        given[name] = int(value) if value.isdecimal() else value
    return parse(FlowSettings, given)


def show_flow(tally: "Tally", settings: "FlowSettings", as_json: bool, plot: Path | None) -> None:
    from calib.nuclear.flow.summary import summarise

    summary = summarise(tally, settings)
    print(json.dumps(summary.as_json(), indent=1) if as_json else _table(summary))
    for warning in summary.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    if plot is not None:
        from calib.nuclear.report.flow import flow_plot
        from calib.report.page import save_plot

        plot.parent.mkdir(parents=True, exist_ok=True)
        save_plot(flow_plot(summary), plot)


def _table(summary: "FlowSummary") -> str:
    low, high = summary.b0
    lines = [
        f"{summary.collision}; {summary.selection}, {low:g} <= b0 < {high:g}, ut0 > {summary.ut0:g}",
        f"{'events':<12} {summary.events:>9}  of {summary.events_read}",
        f"{'protons':<12} {summary.protons:>9}",
    ]
    numbers = summary.numbers
    for name, value, error in zip(numbers.names, numbers.values, numbers.errors, strict=True):
        digits = max(4, 1 - math.floor(math.log10(error))) if error > 1e-9 else 4
        shown = f"{'-':>9}" if math.isnan(value) else f"{value:>9.{digits}f}"
        lines.append(f"{name:<12} {shown}" + ("" if math.isnan(error) else f"  +- {error:.{digits}f}"))
    return "\n".join(lines)


COMMANDS = [flow]
