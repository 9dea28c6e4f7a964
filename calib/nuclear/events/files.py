"""Events from a file of any known format, one at a time."""

import math
from collections.abc import Iterator
from pathlib import Path

from calib.core.errors import InputError, located
from calib.nuclear.events.event import Event
from calib.nuclear.events.geometry import Geometry
from calib.nuclear.events.lines import Lines
from calib.nuclear.events.listing import ParticleListing
from calib.nuclear.events.oscar1997 import read_oscar1997
from calib.nuclear.events.oscar2013 import read_oscar2013
from calib.nuclear.events.settings import FileSettings
from calib.nuclear.events.urqmd import read_urqmd


def read_events(
    path: str | Path, settings: FileSettings | None = None, *, for_clustering: bool = False
) -> Iterator[Event]:
    """A file's events. With `for_clustering`, those on which a spanning tree has no meaning are refused."""
    path, settings = Path(path), settings or FileSettings()
    index, geometry = -1, Geometry()
    try:
        with path.open("rb") as file:
            for listing in _listings(Lines(file, path), settings):
                index += index < 0 or not listing.ensemble
                with located(path, f"line {listing.line}"):
                    _require_agreement(listing, settings)
                    event = listing.event(listing.ensemble > 0 or index % settings.events_per_group > 0)
                    geometry.add(event, listing)
                    if for_clustering:
                        _require_clusterable(listing)
                yield event
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=path, remedy="Check the path.") from error
    if index < 0:
        raise InputError("holds no events", file=path, remedy="Check that the run finished.")
    with located(path):
        geometry.require_fixed_plane()


def _listings(lines: Lines, settings: FileSettings) -> Iterator[ParticleListing]:
    opening = lines.text.lstrip()
    if not opening or opening.startswith("UQMD"):
        return read_urqmd(lines)
    if opening.startswith("OSC1997A"):
        return read_oscar1997(lines)
    if opening.startswith(("#!OSCAR2013", "#!ASCII")):
        return read_oscar2013(lines, settings)
    raise lines.error(
        f"{opening[:40]!r} does not open an event file",
        "UrQMD's f13 and f14 open with UQMD, its f19 with OSC1997A, and SMASH's lists with #!OSCAR2013.",
    )


def _require_agreement(listing: ParticleListing, settings: FileSettings) -> None:
    collision = listing.collision
    if (
        not math.isclose(settings.energy or collision.energy, collision.energy, rel_tol=1e-3)
        or settings.nuclei not in (None, (collision.projectile, collision.target))
        or settings.frame not in (None, listing.frame)
    ):
        raise InputError(
            f"the file records {collision} in the {listing.frame} frame, which is not what was given",
            remedy="Check the file, or leave out the energy, nuclei and frame.",
        )


def _require_clusterable(listing: ParticleListing) -> None:
    collision, nucleons = listing.collision, len(listing.is_proton)
    if isinstance(listing.position, str):
        raise InputError(
            f"free protons cannot be found by clustering: {listing.position}",
            remedy="Use a file that lists all nucleons at one time (f14), or take the protons as listed "
            "with --all-protons (in a campaign file: all_protons = true).",
        )
    if nucleons > 1.5 * (collision.projectile + collision.target) + 10:
        raise InputError(
            f"{nucleons} nucleons are too many for {collision}, and test particles cannot be clustered",
            remedy="Check the nuclei. For a run with test particles, use --all-protons.",
        )
