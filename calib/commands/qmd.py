"""`calib qmd`: flow and stopping from fresh events of the built-in transport model."""

from typing import Annotated

import typer

from calib.commands.common import Jobs
from calib.commands.flow import (
    B0,
    DEFAULT_B0,
    DEFAULT_UT0,
    AllProtons,
    AsJson,
    Changes,
    PlotFile,
    Ut0,
    flow_settings,
    show_flow,
)


def qmd(
    energy: Annotated[float, typer.Option(metavar="GEV", help="The beam's kinetic energy per nucleon.")],
    K0: Annotated[float, typer.Option("--K0", metavar="MEV", help="The incompressibility.")] = 240,
    m_star: Annotated[float, typer.Option(help="The effective mass at the Fermi surface, m*/m.")] = 0.8,
    F: Annotated[float, typer.Option("--F", help="The factor on the free elastic cross sections.")] = 1,
    events: Annotated[int, typer.Option(min=1, help="How many, all in the b0 class.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same events.")] = 1,
    projectile: Annotated[str, typer.Option(metavar="NUCLEUS")] = "Au197",
    target: Annotated[str, typer.Option(metavar="NUCLEUS")] = "Au197",
    b0: B0 = DEFAULT_B0,
    ut0: Ut0 = DEFAULT_UT0,
    all_protons: AllProtons = False,
    changes: Changes = None,
    as_json: AsJson = False,
    plot: PlotFile = None,
    jobs: Jobs = None,
) -> None:
    """Flow and stopping of protons, from fresh events of nucalib's QMD transport model."""
    from calib.nuclear.qmd.simulator import QmdSimulator
    from calib.runtime.parallel import Workers

    settings = flow_settings(b0, ut0, all_protons, changes)
    simulator = QmdSimulator(energy=energy, projectile=projectile, target=target, **settings.model_dump())
    tally = simulator.tally({"K0": K0, "m_star": m_star, "F": F}, events, seed, Workers(jobs))
    show_flow(tally, settings, as_json, plot)


COMMANDS = [qmd]
