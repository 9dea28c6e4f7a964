"""Finding users' files and reading their bytes, within limits on size."""

import glob
import gzip
import re
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path

from bs4.dammit import UnicodeDammit

from calib.core.errors import InputError

MAX_POINTS = 5_000
"""The most measurements in one data set, whose covariance is a dense matrix."""
MAX_CELLS = (MAX_POINTS + 1) ** 2
MAX_BYTES = 700 * 10**6
"""The size of that matrix as `numpy.savetxt` writes it."""
MAX_LINES = 2 * 10**6
MAX_LINE_LENGTH = 2 * 10**6
MAX_COLUMNS = 50_000
MAX_NAME = 1000


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"exceeds the limit of {limit:,} {what}", remedy="Keep only the part that is needed."
        )


def unreadable(error: Exception) -> InputError:
    cause = getattr(error, "strerror", None) or error
    return InputError(f"cannot be read: {cause}", remedy="Check the path, and that the file is complete.")


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """The content, unpacked if the name ends in .gz."""
    pieces, size = [], 0
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while piece := file.read(2**20):
                pieces.append(piece)
                size += len(piece)
                require_within(size, limit, "bytes")
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise unreadable(error) from error
    return b"".join(pieces)


def read_lines(path: Path) -> list[str]:
    text = decode(read_bytes(path)).replace("\r\n", "\n").replace("\r", "\n")
    require_within(text.count("\n"), MAX_LINES, "lines")
    lines = text.split("\n")
    require_within(max(map(len, lines)), MAX_LINE_LENGTH, "characters in one line")
    return lines


def decode(content: bytes) -> str:
    """Bytes as text: UTF-8, or Excel's UTF-16 with its byte-order mark, or Windows-1252."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(
            "is not text",
            remedy="Save it as UTF-8. A workbook's name must end in .xlsx, a gzip file's in .gz.",
        )
    # Names that look the same must match, whichever system wrote them.
    return unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u00a0", " ")


def split_sheet(path: Path) -> tuple[Path, str]:
    """The file and the sheet that `book.xlsx#sheet` names."""
    if match := re.fullmatch(r"(.*\.xls[xm])#(.+)", path.name, re.IGNORECASE):
        return path.with_name(match[1]), match[2]
    return path, ""


def format_suffix(path: Path) -> str:
    return Path(split_sheet(path)[0].name.lower().removesuffix(".gz")).suffix


def matching_paths(pattern: str, folder: str | Path) -> list[Path]:
    """What has this very name, or else fits it as a shell's pattern. The name of `folder` is no pattern."""
    if Path(folder, pattern).exists():
        return [Path(folder, pattern)]
    anchor = Path(pattern).anchor
    return sorted(Path(anchor or folder).glob(pattern.removeprefix(anchor)))


def find_paths(names: str | Sequence[str] | None, folder: str | Path) -> list[Path]:
    """The paths that a key of a study names: one or several, each of which may hold `*`."""
    paths = []
    for name in [names] if isinstance(names, str) else names or []:
        if "*" not in name:
            paths.append(Path(folder, name))
            continue
        pattern = "*".join(map(glob.escape, name.split("*")))
        if not (found := sorted(glob.glob(pattern, root_dir=folder))):  # noqa: PTH207 (it may be absolute)
            raise InputError(
                "no file matches this pattern", file=Path(folder, name), remedy="Check the path."
            )
        paths += [Path(folder, source) for source in found]
    return paths


def files_on_disk(paths: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(split_sheet(path)[0] for path in paths))
