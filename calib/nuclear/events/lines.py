"""The lines of an event file, plain or gzipped, in bounded memory; and blocks of them as numbers."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError

LONGEST_LINE = 1000
MOST_PARTICLES = 200_000
MOST_COMPRESSION = 100
"""The most that a packed file may expand. Real event files shrink about five times."""

_CHUNK = 1 << 17
_COMPRESSION_WINDOW = 1 << 22
_LOST_EXPONENT_MARK = re.compile(r"(\.\d+)([+-]\d{3})\b")


class Lines:
    """A cursor over the lines that are not blank. `text` is the next one, and is empty at the end."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self.path = path
        self.unterminated = False
        """Whether the end of the file has been seen, and its last line has no newline."""
        self.number, self.text = 0, ""
        self._lines = chain.from_iterable(self._batches(file))
        self.take()

    def take(self) -> str:
        taken = self.text
        self.number, self.text = next(self._lines, (self.number, ""))
        return taken

    def error(self, cause: str, remedy: str = "", number: int | None = None) -> InputError:
        return InputError(cause, file=self.path, place=f"line {number or self.number}", remedy=remedy)

    def cut_short(self, detail: str, number: int | None = None) -> InputError:
        return self.error(
            f"the file ends in mid-event: {detail}",
            "The run was stopped or is still going. Let it finish, or delete the incomplete event.",
            number,
        )

    def unexpected(self, wanted: str) -> InputError:
        """The error for a next line that is not `wanted`. Nothing can be read afterwards."""
        number, text = self.number, self.take().strip()
        if not text or (not self.text and self.unterminated):
            return self.cut_short(f"{wanted} is missing or incomplete", number)
        if "***" in text:
            return self._overflow(number)
        return self.error(f"expected {wanted}, but found {text[:60]!r}", number=number)

    def expect(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        if not (match := pattern.match(self.text)):
            raise self.unexpected(wanted)
        self.take()
        return match

    def particles(
        self, count: int, columns: int, used: Sequence[int], separate: Callable[[str], str] = str
    ) -> Array:
        """The next `count` lines, of at least `columns` numbers, of which those `used` must be finite.

        `separate` parts fields that touch.
        """
        if count > MOST_PARTICLES:
            raise self.error(f"a block of {count:,} particles is over the limit of {MOST_PARTICLES:,}")
        if count == 0:
            return np.empty((0, columns))
        block = [(self.number, self.text), *islice(self._lines, count - 1)] if self.text else []
        self.number = block[-1][0] if block else self.number
        self.take()
        if len(block) == count:
            rows = _numbers([text for _, text in block], columns, used)
            if rows is not None:
                return rows
        return self._line_by_line(block, count, columns, used, separate)

    def _line_by_line(
        self,
        block: list[tuple[int, str]],
        count: int,
        columns: int,
        used: Sequence[int],
        separate: Callable[[str], str],
    ) -> Array:
        """Undo what Fortran does to extreme numbers, or else find the line that is at fault."""
        rows: list[Array] = []
        for number, text in block:
            if "*" in text:
                raise self._overflow(number)
            row = _numbers([_LOST_EXPONENT_MARK.sub(r"\1E\2", separate(text))], columns, used)
            if row is None or (rows and row.size != rows[0].size):
                if not self.text and number == block[-1][0] and self.unterminated:
                    break
                raise self.error(
                    f"expected particle {len(rows) + 1} of {count}, as {rows[0].size if rows else columns} "
                    f"finite numbers, but found {len(text.split())} fields: {text.strip()[:60]!r}",
                    "The file is damaged, or a run was stopped in mid-event.",
                    number,
                )
            rows.append(row)
        if len(rows) < count:
            raise self.cut_short(f"it has {len(rows)} of the {count} particles")
        return np.concatenate(rows)

    def _overflow(self, number: int) -> InputError:
        return self.error(
            "a number overflowed its field, and was written as asterisks",
            "Delete this event, or run again with a wider output format.",
            number,
        )

    def _batches(self, file: io.BufferedReader) -> Iterator[list[tuple[int, str]]]:
        first, rest = 1, ""
        for chunk in _chunks(file, self.path):
            texts = (rest + chunk).split("\n")
            if max(map(len, texts)) > LONGEST_LINE:
                number = first + [len(text) > LONGEST_LINE for text in texts].index(True)
                raise self.error(
                    f"this line is longer than {LONGEST_LINE} characters, which none of an event file is",
                    number=number,
                )
            rest = texts.pop()
            batch = [line for line in enumerate(texts, first) if line[1] and not line[1].isspace()]
            if not batch and len(chunk) == _CHUNK:
                raise self.error("thousands of blank lines follow, so this is no event file", number=first)
            yield batch
            first += len(texts)
        if rest.strip():
            self.unterminated = True
            yield [(first, rest)]


def _numbers(texts: list[str], columns: int, used: Sequence[int]) -> Array | None:
    try:
        rows = np.loadtxt(texts, ndmin=2, comments=None)
    except ValueError:
        return None
    return rows if rows.shape[1] >= columns and np.isfinite(rows[:, used]).all() else None


def _chunks(file: io.BufferedReader, path: Path) -> Iterator[str]:
    zipped = file.peek(2)[:2] == b"\x1f\x8b"
    expanded = start = 0
    try:
        with io.TextIOWrapper(gzip.GzipFile(fileobj=file) if zipped else file, "utf-8-sig") as text:
            while chunk := text.read(_CHUNK):
                expanded += len(chunk)
                if zipped and expanded >= _COMPRESSION_WINDOW:
                    if expanded > MOST_COMPRESSION * (file.tell() - start):
                        raise InputError(
                            f"expands over {MOST_COMPRESSION} times, which real events never do",
                            file=path,
                            remedy="If it is an event file all the same, unpack it first.",
                        )
                    expanded, start = 0, file.tell()
                yield chunk
    except EOFError as error:
        raise InputError(
            "the compressed file is cut short, so it ends in mid-event",
            file=path,
            remedy="Copy or compress it again.",
        ) from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"is a damaged gzip file ({error})", file=path, remedy="Copy it again.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            "is neither UTF-8 text nor gzipped text", file=path, remedy="Give the program's text output."
        ) from error
