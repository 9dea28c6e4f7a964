"""SMASH's particle lists, in the OSCAR 2013 format."""

import re
from collections.abc import Iterator

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.nuclear.events.event import Collision
from calib.nuclear.events.lines import MOST_PARTICLES, Lines
from calib.nuclear.events.listing import NEUTRON, PROTON, ParticleListing, frame_rapidities
from calib.nuclear.events.settings import FileSettings, Frame

MOST_ENSEMBLES = 10_000

_NEEDED = ("mass", "p0", "px", "py", "pz", "pdg")
_EVENT = r"\s*#\s*event\s+(\d{1,12})(?:\s+ensemble\s+(\d{1,12}))?\s+"
_BLOCK = re.compile(_EVENT + r"(in|out)\s+(\d{1,12})\s*$")
_END = re.compile(_EVENT + r"end\s+\d+\s+impact\s+((?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d{1,2})?)(\s.*)?$")
_COMMENT = re.compile(r"\s*#(?!\s*event\b)")


def read_oscar2013(lines: Lines, settings: FileSettings) -> Iterator[ParticleListing]:
    columns = _columns(lines)
    collision, frame = _collision(lines, settings), settings.frame or "cm"
    # The impact parameter follows the particles, and parallel ensembles interleave their blocks.
    waiting: dict[tuple[int, int], Array] = {}
    held, whole = 0, r"\.\d{3,}$|[eEdD][-+]\d\d"
    while lines.text:
        start = lines.number
        if block := _BLOCK.match(lines.text):
            lines.take()
            used = [number for number, name in enumerate(columns) if name in (*_NEEDED, *"xyz")]
            rows = lines.particles(int(block[4]), len(columns), used)
            if rows.shape[1] != len(columns):
                raise lines.error(
                    f"this block has {rows.shape[1]} columns, but the file names {len(columns)}", number=start
                )
            key = _key(block)
            if waiting and next(iter(waiting))[0] != key[0]:
                raise lines.error("a new event starts before the last one has ended", number=start)
            held -= len(waiting.get(key, ()))
            waiting[key] = rows if block[3] == "out" else rows[:0].copy()
            held += len(waiting[key])
            if len(waiting) > MOST_ENSEMBLES or held > 5 * MOST_PARTICLES:
                raise lines.error("this event has too many ensembles to hold in memory", number=start)
        elif end := _END.match(lines.text):
            lines.take()
            if not lines.text and lines.unterminated and not end[4] and not re.search(whole, end[3]):
                raise lines.cut_short("the impact parameter is incomplete")
            impact = end[3].lower().replace("d", "e")
            # Where b is written with an exponent, a last one without it has been cut off.
            whole = r"[eEdD][-+]\d\d" if "e" in impact else whole
            # An event without an interaction may have no block.
            rows = waiting.pop(_key(end), np.empty((0, len(columns))))
            held -= len(rows)
            yield _listing(start, rows, columns, collision, frame, float(impact), _key(end)[1])
        elif lines.text.lstrip().startswith("#!") and not waiting:
            columns = _columns(lines)
        else:
            lines.expect(_COMMENT, "the start or end of an event (# event ...)")
    if waiting:
        raise lines.cut_short("the event's last line, with its impact parameter, is missing")


def _key(match: re.Match[str]) -> tuple[int, int]:
    return int(match[1]), int(match[2] or 0)


def _columns(lines: Lines) -> list[str]:
    words = lines.text.split()
    if words[1:2] != ["particle_lists"]:
        raise lines.error("this OSCAR file is not a particle list", "Give SMASH's particle_lists.oscar.")
    if missing := [name for name in _NEEDED if name not in words]:
        raise lines.error(f"there is no column {missing[0]!r}", "Add it to the quantities that SMASH writes.")
    lines.take()
    return words[2:]


def _collision(lines: Lines, settings: FileSettings) -> Collision:
    if settings.energy is None or settings.nuclei is None:
        lacking = {"the beam energy": settings.energy, "the nuclei": settings.nuclei}
        raise InputError(
            f"an OSCAR 2013 file does not record {' or '.join(k for k, v in lacking.items() if v is None)}",
            file=lines.path,
            remedy="Give the kinetic energy in GeV per nucleon and both mass numbers, as in --energy 0.4 "
            "--nuclei 197 197 (in a campaign file: energy = 0.4, nuclei = [197, 197]).",
        )
    return Collision(settings.energy, *settings.nuclei)


def _listing(
    line: int,
    rows: Array,
    columns: list[str],
    collision: Collision,
    frame: Frame,
    impact: float,
    ensemble: int,
) -> ParticleListing:
    code, energy, pz = (rows[:, columns.index(name)] for name in ("pdg", "p0", "pz"))
    with np.errstate(over="ignore", invalid="ignore"):
        total = np.array([energy.sum(), pz.sum(), pz @ pz])
    named = dict(zip(columns, rows[(code == PROTON) | (code == NEUTRON)].T, strict=True))
    return ParticleListing(
        line,
        collision,
        frame,
        frame_rapidities(collision)[frame],
        impact,
        position=np.column_stack([named[axis] for axis in "xyz"])
        if {*"xyz"} <= named.keys()
        else "the file has no columns x, y and z",
        momentum=np.column_stack([named["px"], named["py"], named["pz"]]),
        energy=named["p0"],
        mass=named["mass"],
        is_proton=named["pdg"] == PROTON,
        ensemble=ensemble,
        total=total,
    )
