"""UrQMD's files f13 and f14: for each event a header, and a block of particles for each output time."""

import math
import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import located
from calib.nuclear.events.event import Collision
from calib.nuclear.events.lines import Lines
from calib.nuclear.events.listing import ParticleListing, frame_rapidities
from calib.nuclear.events.settings import Frame

_MOST_HEADER_LINES = 100
_COLUMNS, _COLUMNS_WITH_RECONSTRUCTION = 15, 28
_TYPE, _ISOSPIN, _CHARGE = 9, 10, 11
_NUCLEON, _DEUTERON, _ALPHA = 1, 200, 203

# Older versions let a field touch its neighbour, so none of these relies on a blank between numbers.
_NUCLEUS = r"\((?:mass, *char\) *(\d{1,3})|ityp, *char\) *1) +-?\d+"
_VELOCITY = r" *(-?\d?\.\d+)"
_HEADER = {
    "projectile": (rf"projectile: *{_NUCLEUS} *target: *{_NUCLEUS}", "a projectile and a target nucleus"),
    "transformation": (rf"transformation[^)]*\){_VELOCITY * 3}", "the three velocities of the frame"),
    "impact": (r"impact_parameter[^:]*: *(\d*\.\d+)\s", "the impact parameter"),
    "equation": (r"equation.*E_lab\(GeV/u\): *(\d*\.\d+(?:[Ee][+-]\d+)?)\s", "the beam energy"),
    "event": (r"event#.*total_time\(fm/c\): *(\d{1,9})\D.*\(fm/c\): *(\d*\.?\d+)", "the output times"),
}
_PATTERNS = {
    word: (re.compile(r"\s*" + text.replace(" ", r"\s")), what) for word, (text, what) in _HEADER.items()
}
_FIRST_WORD = re.compile(r"\s*([A-Za-z]*)")
_START = re.compile(r"\s*UQMD\s+version.*output_file\s*(\d\d)\s*$")
_BLOCK = re.compile(r"\s*(\d{1,12})\s+(\d{1,12})\s*$")
_COUNTERS = re.compile(r"[\s\d*]+$")
_REAL = re.compile(r"\s*\S*")


def read_urqmd(lines: Lines) -> Iterator[ParticleListing]:
    while lines.text:
        start = lines.number
        header = _header(lines)
        rows = _final_block(lines, *map(float, header["event"]))
        with located(lines.path, f"line {start}"):
            collision = Collision(float(header["equation"][0]), *(int(a or 1) for a in header["projectile"]))
        nucleons = rows[rows[:, _TYPE] == _NUCLEON]
        is_proton = nucleons[:, _CHARGE] == 1
        if not np.array_equal(nucleons[:, _ISOSPIN], 2 * is_proton - 1):
            raise lines.error("a nucleon of this event has a charge that its isospin forbids", number=start)
        coalesced = ((rows[:, _TYPE] >= _DEUTERON) & (rows[:, _TYPE] <= _ALPHA)).any()
        yield ParticleListing(
            start,
            collision,
            *_frame(list(map(float, header["transformation"])), collision),
            impact=float(header["impact"][0]),
            position="UrQMD's coalescence has taken the bound nucleons out of this file"
            if coalesced
            else nucleons[:, 1:4],
            momentum=nucleons[:, 5:8],
            energy=nucleons[:, 4],
            mass=nucleons[:, 8],
            is_proton=is_proton,
        )


def _header(lines: Lines) -> dict[str, tuple[str, ...]]:
    """An event's header. Lines are known by their first word, since their number differs between versions."""
    start = lines.number
    if (unit := lines.expect(_START, "an event's first line (UQMD version: ...)")[1]) not in ("13", "14"):
        raise lines.error(f"this is UrQMD's file {unit}", "Give its file 13, 14 or 19.", start)
    found: dict[str, tuple[str, ...]] = {}
    for _ in range(_MOST_HEADER_LINES):
        word = match[1] if (match := _FIRST_WORD.match(lines.text)) else ""
        if word in _PATTERNS:
            found[word] = lines.expect(*_PATTERNS[word]).groups()
        elif word == "box":
            raise lines.error("this is a box calculation, which has no beam and no flow")
        elif word in ("", "UQMD", "pvec"):
            break
        else:
            lines.take()
    if word != "pvec":
        raise lines.unexpected("the header's last line (pvec: ...)")
    if missing := [what for word, (_, what) in _PATTERNS.items() if word not in found]:
        raise lines.error(f"this event's header lacks {missing[0]}", number=start)
    lines.take()
    return found


def _final_block(lines: Lines, end_time: float, interval: float) -> Array:
    while True:
        count, time = map(int, lines.expect(_BLOCK, "a particle count and a time").groups())
        lines.expect(_COUNTERS, "the collision counters")
        rows = lines.particles(count, _COLUMNS, range(1, _CHARGE + 1), _separate)
        # With option 68, reconstructed resonances follow that the count leaves out.
        while rows.shape[1] == _COLUMNS_WITH_RECONSTRUCTION == len(lines.text.split()):
            lines.take()
        if not _BLOCK.match(lines.text):
            break
    # Both times are truncated to whole numbers, which can set them apart by one.
    if end_time - time > (interval > 1):
        raise lines.unexpected(f"the output at {end_time:g} fm/c, after that at {time} fm/c,")
    return rows


def _separate(text: str) -> str:
    """Put blanks between the integer fields, if the line has Fortran's fixed widths."""
    width = match.end() if (match := _REAL.match(text)) else 0
    if width not in (16, 24) or len(text[: 9 * width].split()) != 9:
        return text
    edges = [0, *accumulate((9 * width, 11, 3, 3, 9, 5)), len(text)]
    return " ".join(text[start:stop] for start, stop in pairwise(edges))


def _frame(velocities: list[float], collision: Collision) -> tuple[Frame, float]:
    """The velocity that is zero names the frame."""
    frame = list(frame_rapidities(collision))[int(np.argmin(np.abs(velocities)))]
    # Seven decimals beat the energy's four digits, until the velocity rounds to 1.
    if abs(velocities[0]) < 0.999:
        return frame, math.atanh(velocities[0])
    return frame, math.copysign(collision.y_p, velocities[0])
