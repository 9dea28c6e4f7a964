"""What a user says about event files."""

from typing import Literal, TypeAlias

from pydantic import PositiveFloat, PositiveInt

from calib.core.settings import Settings

Frame: TypeAlias = Literal["cm", "target", "projectile", "nuclei"]
"""A file's frame. In `cm` both nuclei have the same speed; in `nuclei` their total momentum is zero."""


class FileSettings(Settings):
    """What SMASH's files do not record. UrQMD's do, and what is given here must then agree."""

    energy: PositiveFloat | None = None
    nuclei: tuple[PositiveInt, PositiveInt] | None = None
    frame: Frame | None = None
    events_per_group: PositiveInt = 1
    """How many consecutive events of a file are resampled together."""
