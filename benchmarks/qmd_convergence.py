"""What halving the step, and running to 300 fm/c, do to the FOPI observables.

Usage: qmd_convergence.py [EVENTS]. Each shift is set against the error of a 2,000-event run.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np

from calib import Workers
from calib.nuclear.flow.names import FOPI_TABLE_1
from calib.nuclear.flow.observables import Observables, observables
from calib.nuclear.flow.tally import Tallier
from calib.nuclear.qmd.simulator import QmdSimulator

POINT = {"K0": 240, "m_star": 0.75, "F": 0.8}
COLUMNS = [name.replace("v11_", "v11l_").replace("v20_", "v20q_") for name in FOPI_TABLE_1]
"""The precise estimators, which the studies fit."""


def default_and_longer(simulator: QmdSimulator, events: int) -> list[Observables]:
    """The same events at both times, so that the difference is precise."""
    transport, rng = simulator.transport(POINT), np.random.default_rng(1)
    stages = [(steps, Tallier(simulator.settings)) for steps in (transport.steps, np.full(40, 2.5))]
    for b0, weight in simulator.impacts(events, rng):
        b = b0 * transport.collision.b_max
        transport.prepare(b, rng)
        for steps, tallier in stages:
            transport.advance(steps, rng)
            tallier.add(transport.snapshot(b, weight))
    return [observables(tallier.tally()).select(COLUMNS) for _, tallier in stages]


def compare(campaign: Path, events: int) -> None:
    options = tomllib.loads(campaign.read_text())["simulator"]
    del options["kind"]
    default, longer = default_and_longer(QmdSimulator(**options), events)
    halved = observables(QmdSimulator(**options, step=0.5).tally(POINT, events, 2, Workers(1))).select(
        COLUMNS
    )
    run_errors = default.errors * np.sqrt(events / 2000)
    shifts = [
        (halved.values - default.values, np.hypot(halved.errors, default.errors)),
        (longer.values - default.values, np.linalg.norm(longer.deviations - default.deviations, axis=0)),
    ]
    print(f"{campaign.parent.name:24}{'value':>8}{'run error':>11}{'half step':>20}{'300 fm/c':>20}")
    for k, name in enumerate(default.names):
        cells = "".join(f"{shift[k]:+11.4f} +-{error[k]:.4f}" for shift, error in shifts)
        print(f"{name:24}{default.values[k]:8.3f}{run_errors[k]:11.4f}{cells}")
    for label, (shift, error) in zip(("half step", "300 fm/c"), shifts, strict=True):
        print(
            f"{label}: largest shift {np.abs(shift / run_errors).max():.1f} run errors, "
            f"{np.abs(shift / error).max():.1f} of its own; chi-square {np.sum((shift / error) ** 2):.1f} for {len(shift)}"
        )


if __name__ == "__main__":
    for file in sorted((Path(__file__).resolve().parent.parent / "simulations").glob("qmd-*/campaign.toml")):
        compare(file, int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
