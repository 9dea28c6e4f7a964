"""Free flight over one step, with the collisions on the way done in time order.

During a step, `phase` holds where each nucleon's present straight line was at the step's start.
"""

import math
from typing import NamedTuple

import numpy as np

from calib.core.arrays import Array, Indices
from calib.nuclear.qmd.cross_sections import (
    BOUND_FLOOR,
    BOUND_INELASTIC,
    BOUND_SLOPE,
    free_cross_section,
    inelastic_cross_section,
)
from calib.nuclear.qmd.eos import MASS, Interaction
from calib.nuclear.qmd.jit import inline, kernel
from calib.nuclear.qmd.lanes import (
    WIDTH,
    as_bits,
    broadcast,
    fma,
    load,
    lowest_bit,
    nearest_integer,
    sqrt,
    store,
)
from calib.nuclear.qmd.scattering import (
    Pair,
    Triple,
    conserving_scale,
    draw_excitation,
    energy_of,
    in_core,
    inner,
    mix,
    occupation,
    scattered,
    triple,
)
from calib.nuclear.qmd.settings import ModelSettings
from calib.nuclear.qmd.slabs import find_neighbours
from calib.nuclear.qmd.system import (
    COLUMN,
    ENERGY,
    EXCITATION,
    MOMENTUM,
    OLDER_TAG,
    POSITION,
    TAG,
    VELOCITY,
    System,
)
from calib.nuclear.qmd.vectors import add_scaled, dot, offset, one_of, zero

_RADIUS_SQUARED_PER_MB = 0.1 / math.pi
ATTEMPTED, BLOCKED, UNBALANCED, DONE, INELASTIC = range(5)
"""Places in `Agenda.counts`. A collision is UNBALANCED, and dropped, if no final state keeps the energy.
The INELASTIC ones are among those DONE."""


class Rules(NamedTuple):
    """How nucleons collide. The last three serve box calculations."""

    factor: float
    like_cap: float
    unlike_cap: float
    peaked_np: bool = False
    inelastic: bool = False
    core: bool = False
    blocking: bool = True
    constant: float = 0.0
    """An isotropic cross section in mb for all pairs, if positive."""
    period: float = 0.0
    """The side of a periodic box, if positive. Blocking and the mean field do not wrap around."""


def collision_rules(factor: float, settings: ModelSettings) -> Rules:
    peaked_np = settings.angles == "cugnon"
    return Rules(
        factor, settings.like_cap, settings.unlike_cap, peaked_np, settings.inelastic, settings.blocking_core
    )


class Agenda(NamedTuple):
    """The collisions foreseen in this step."""

    times: Array
    entries: Indices
    """Each collision's two nucleons, and their tags when it was foreseen: a changed tag cancels the entry."""
    counts: Indices


def empty_agenda(system: System) -> Agenda:
    room = 64 * system.size
    return Agenda(np.zeros(room), np.zeros((room, 4), np.intp), np.zeros(INELASTIC + 1, np.intp))


@inline
def _separation(system: System, i: int, k: int, rules: Rules) -> tuple[Triple, Triple]:
    """Relative position at the step's start, and relative velocity."""
    apart = mix(1.0, triple(system.phase, POSITION, i), -1.0, triple(system.phase, POSITION, k))
    if rules.period > 0:
        side = rules.period
        apart = mix(
            1.0, apart, -side, (np.rint(apart[0] / side), np.rint(apart[1] / side), np.rint(apart[2] / side))
        )
    return apart, mix(1.0, triple(system.work, VELOCITY, i), -1.0, triple(system.work, VELOCITY, k))


@inline
def _open_encounter(system: System, i: int, time: float, rules: Rules) -> float:
    """Nucleon i's tag if it is still approaching its last partner, or else 0.

    A pair collides once in an approach, even if one of them is deflected on the way.
    """
    tag = system.work[TAG, i]
    for j in range(0, system.size if tag > 0 else 0, WIDTH):
        sharing = as_bits((load(system.work, TAG, j) == tag) & (load(system.work, COLUMN, j) != i))
        if sharing:
            apart, closing = _separation(system, i, j + lowest_bit(sharing), rules)
            return tag if inner(mix(1.0, apart, time, closing), closing) < 0 else 0.0
    return 0.0


@inline
def _in_one_encounter(system: System, i: int, k: int) -> bool:
    work = system.work
    return bool(work[OLDER_TAG, i] == work[TAG, k] or work[OLDER_TAG, k] == work[TAG, i])


@inline
def _are_like(system: System, i: int, k: int) -> bool:
    return (i < system.first_neutron) == (k < system.first_neutron)


@inline
def _excess(system: System, i: int, k: int) -> float:
    """s - 4 m^2, in MeV^2."""
    first, second = triple(system.phase, MOMENTUM, i), triple(system.phase, MOMENTUM, k)
    both, relative = mix(1.0, first, 1.0, second), mix(1.0, first, -1.0, second)
    energy_gap = inner(both, relative) / (system.work[ENERGY, i] + system.work[ENERGY, k])
    return float(inner(relative, relative) - energy_gap * energy_gap)


@inline
def _squared_radii(excess: float, like: bool, rules: Rules) -> tuple[float, float]:
    """The elastic and the inelastic cross section over pi, in fm^2."""
    free = min(free_cross_section(1e-6 * excess, like), rules.like_cap if like else rules.unlike_cap)
    return (
        _RADIUS_SQUARED_PER_MB * rules.factor * (rules.constant if rules.constant > 0 else free),
        _RADIUS_SQUARED_PER_MB * inelastic_cross_section(1e-6 * excess, like) if rules.inelastic else 0.0,
    )


@inline
def _bound(elastic: float, rules: Rules) -> float:
    """From a bound on the free elastic cross section in mb, one on the total over pi in fm^2."""
    total = rules.factor * max(elastic, rules.constant) + (BOUND_INELASTIC if rules.inelastic else 0.0)
    return _RADIUS_SQUARED_PER_MB * total


@inline
def _meeting_time(system: System, i: int, k: int, rules: Rules) -> float:
    """When the two come closest, or -1 if they miss each other as seen in their own rest frame."""
    apart, closing = _separation(system, i, k, rules)
    first, second = triple(system.phase, MOMENTUM, i), triple(system.phase, MOMENTUM, k)
    both, relative = mix(1.0, first, 1.0, second), mix(1.0, first, -1.0, second)
    excess = _excess(system, i, k)
    miss = (
        inner(apart, apart)
        + inner(apart, both) ** 2 / (excess + 4 * MASS * MASS)
        - inner(apart, relative) ** 2 / excess
    )
    elastic, inelastic = _squared_radii(excess, _are_like(system, i, k), rules)
    if not miss < elastic + inelastic:
        return -1.0
    return -inner(apart, closing) / inner(closing, closing)


@inline
def _foresee(
    system: System, agenda: Agenda, pending: int, i: int, start: float, end: float, rules: Rules
) -> int:
    """Add nucleon i's meetings between these times, and return the agenda's new length.

    When the step starts, every nucleon is looked at, so it needs only its later neighbours.
    """
    phase, work = system.phase, system.work
    block, first = i // WIDTH, i + 1 if start == 0 else 0
    here, moving, tag = one_of(phase, POSITION, i), one_of(work, VELOCITY, i), broadcast(work[TAG, i])
    cap, floor = (
        broadcast(_bound(max(rules.like_cap, rules.unlike_cap), rules)),
        broadcast(_bound(BOUND_FLOOR, rules)),
    )
    slope = broadcast(_RADIUS_SQUARED_PER_MB * rules.factor * BOUND_SLOPE)
    for slot in range(system.neighbours[block, 0] if first else len(system.extents)):
        j = system.neighbours[block, slot + 1] if first else slot * WIDTH
        apart, closing = offset(here, phase, POSITION, j), offset(moving, work, VELOCITY, j)
        if rules.period > 0:
            cells = add_scaled(zero(), broadcast(1 / rules.period), apart)
            cells = (nearest_integer(cells[0]), nearest_integer(cells[1]), nearest_integer(cells[2]))
            apart = add_scaled(apart, broadcast(-rules.period), cells)
        # A screen with an upper bound on the cross section; all is multiplied through by the squared speed.
        speed, receding = dot(closing, closing), dot(apart, closing)
        miss = dot(apart, apart) * speed - receding * receding
        in_time = (receding <= speed * -start) & (receding > speed * -end)
        in_reach = (miss < cap * speed) & (miss < fma(speed, floor, slope))
        candidates = as_bits(in_time & in_reach & (load(work, TAG, j) != tag))
        while candidates:
            k = j + lowest_bit(candidates)
            candidates &= candidates - 1
            time = (
                _meeting_time(system, i, k, rules)
                if k >= first and not _in_one_encounter(system, i, k)
                else -1.0
            )
            if time > 0:
                if pending == len(agenda.times):
                    raise OverflowError("too many collisions in one step")
                agenda.times[pending] = time
                agenda.entries[pending, 0], agenda.entries[pending, 1] = i, k
                agenda.entries[pending, 2], agenda.entries[pending, 3] = work[TAG, i], work[TAG, k]
                pending += 1
    return pending


@kernel
def _foresee_all(system: System, agenda: Agenda, step: float, rules: Rules) -> int:
    reach = math.sqrt(_bound(max(rules.like_cap, rules.unlike_cap), rules))
    find_neighbours(system, system.phase, math.inf if rules.period > 0 else reach, step)
    pending = 0
    for i in system.columns:
        pending = _foresee(system, agenda, pending, int(i), 0.0, step, rules)
    return pending


@inline
def _take_earliest(agenda: Agenda, pending: int) -> tuple[float, int, int, int, int]:
    earliest, time = 0, agenda.times[0]
    for index in range(1, pending):
        if agenda.times[index] < time:
            earliest, time = index, agenda.times[index]
    entries = agenda.entries
    taken = time, entries[earliest, 0], entries[earliest, 1], entries[earliest, 2], entries[earliest, 3]
    agenda.times[earliest] = agenda.times[pending - 1]
    for column in range(4):
        entries[earliest, column] = entries[pending - 1, column]
    return taken


@inline
def _redirect(system: System, i: int, momentum: Triple, time: float, tag: int) -> None:
    energy = energy_of(momentum)
    for axis in range(3):
        velocity = momentum[axis] / energy
        system.phase[POSITION + axis, i] += (system.work[VELOCITY + axis, i] - velocity) * time
        system.work[VELOCITY + axis, i] = velocity
        system.phase[MOMENTUM + axis, i] = momentum[axis]
    system.work[ENERGY, i], system.work[TAG, i] = energy, tag


@inline
def _attempt(
    system: System,
    pair: Pair,
    time: float,
    tag: int,
    interaction: Interaction,
    rules: Rules,
    rng: np.random.Generator,
) -> int:
    """Try a collision, and say how it ended. A Delta gives its energy back in its next collision."""
    (i, k), work = pair, system.work
    first, second = triple(system.phase, MOMENTUM, i), triple(system.phase, MOMENTUM, k)
    both, like = mix(1.0, first, 1.0, second), _are_like(system, i, k)
    gain, delta, excitation = np.float64(work[EXCITATION, i]) + work[EXCITATION, k], -1, 0.0
    elastic, inelastic = _squared_radii(_excess(system, i, k), like, rules)
    if inelastic > 0 and rng.random() * (elastic + inelastic) < inelastic:
        delta, excitation = i if rng.random() < 0.5 else k, draw_excitation(first, second, gain, rng)
    gain -= excitation
    isotropic = rules.constant > 0 or gain != 0
    half = mix(1.0, scattered(first, second, gain, like or not rules.peaked_np, isotropic, rng), -0.5, both)
    for nucleon, sign in ((i, 1.0), (k, -1.0)):
        if rules.blocking and nucleon != delta:
            momentum = mix(0.5, both, sign, half)
            if rng.random() < occupation(system, pair, nucleon, momentum, time, interaction.width):
                return BLOCKED
            if rules.core and in_core(system, pair, nucleon, momentum, time):
                return BLOCKED
    scale = conserving_scale(system, pair, half, gain, time, interaction)
    if scale == 0:
        return UNBALANCED
    for nucleon, sign in ((i, 1.0), (k, -1.0)):
        work[OLDER_TAG, nucleon] = _open_encounter(system, nucleon, time, rules)
        work[EXCITATION, nucleon] = excitation if nucleon == delta else 0.0
        _redirect(system, nucleon, mix(0.5, both, sign * scale, half), time, tag)
    return DONE


@kernel
def fly(
    system: System,
    agenda: Agenda,
    step: float,
    interaction: Interaction,
    rules: Rules,
    rng: np.random.Generator,
) -> None:
    """Advance by `step` under the kinetic energy and the collisions."""
    phase, work = system.phase, system.work
    for j in range(0, system.size, WIDTH):
        reverse = offset(zero(), phase, MOMENTUM, j)
        energy = sqrt(dot(reverse, reverse) + MASS * MASS)
        store(work, ENERGY, j, energy)
        for axis in range(3):
            store(work, VELOCITY + axis, j, load(phase, MOMENTUM + axis, j) / energy)
    pending = _foresee_all(system, agenda, step, rules)
    while pending:
        time, i, k, first_tag, second_tag = _take_earliest(agenda, pending)
        pending -= 1
        if work[TAG, i] != first_tag or work[TAG, k] != second_tag:
            continue
        outcome = _attempt(system, (i, k), time, agenda.counts[DONE] + 1, interaction, rules, rng)
        agenda.counts[ATTEMPTED] += 1
        agenda.counts[outcome] += 1
        if outcome == DONE:
            agenda.counts[INELASTIC] += work[EXCITATION, i] + work[EXCITATION, k] > 0
            for nucleon in (i, k):
                pending = _foresee(system, agenda, pending, nucleon, time, step, rules)
    for axis in range(3):
        for j in range(0, system.size, WIDTH):
            store(phase, axis, j, fma(load(work, VELOCITY + axis, j), step, load(phase, axis, j)))
