"""The time integration: free flight with collisions, alternating with the action of the potential."""

import numpy as np

from calib.core.arrays import Array
from calib.nuclear.qmd.cascade import Agenda, Rules, fly
from calib.nuclear.qmd.eos import Interaction
from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import WIDTH, fma, load, store
from calib.nuclear.qmd.meanfield import fill_rates
from calib.nuclear.qmd.slabs import sort_along_beam
from calib.nuclear.qmd.system import System

_SORT_EVERY = 4
_EXTRAPOLATION = 0.5
"""How much of the rates' last change is expected again. With 0 the long steps heat fragments, with 1 they
cool them."""


@inline
def _feel_potential(system: System, duration: float, extrapolation: float, interaction: Interaction) -> None:
    """Apply the potential by the midpoint rule.

    Earlier rates predict the midpoint, so one new evaluation gives second order.
    """
    phase, rates, older = system.phase, system.rates, system.older_rates
    for row in range(6):
        for j in range(0, system.size, WIDTH):
            last = load(rates, row, j)
            expected = fma(last - load(older, row, j), extrapolation, last) if extrapolation else last
            store(older, row, j, last)
            store(system.midpoint, row, j, fma(expected, duration / 2, load(phase, row, j)))
    fill_rates(system, system.midpoint, interaction)
    for row in range(6):
        for j in range(0, system.size, WIDTH):
            store(phase, row, j, fma(load(rates, row, j), duration, load(phase, row, j)))


@kernel
def propagate(
    system: System,
    agenda: Agenda,
    steps: Array,
    interaction: Interaction,
    rules: Rules,
    rng: np.random.Generator,
) -> None:
    """Take these time steps (Strang splitting, with neighbouring half steps of the potential joined).

    Nucleons change columns on the way, within their species.
    """
    fill_rates(system, system.phase, interaction)
    previous = 0.0
    for index in range(len(steps) + 1):
        if index % _SORT_EVERY == 0:
            sort_along_beam(system)
        step = steps[index] if index < len(steps) else 0.0
        _feel_potential(system, (previous + step) / 2, _EXTRAPOLATION if index else 0.0, interaction)
        if step:
            fly(system, agenda, step, interaction, rules, rng)
        previous = step
