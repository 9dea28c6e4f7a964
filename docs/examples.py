"""Follows a page of the manual as its reader would. As a script, it draws the images of all pages, or of those named.

A block after a line such as `data.csv`: is that file, and an image's title is the file that the page's steps write.
"""

import ast
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from subprocess import run
from typing import Any, NamedTuple

DOCS = Path(__file__).resolve().parent
_BLOCK = re.compile(r"^(?:(Add to )?`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_IMAGE = re.compile(r'\((images/\S+) "(.+?)"\)')
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class Example(NamedTuple):
    appended: str
    file: str
    language: str
    text: str

    @property
    def acts(self) -> bool:
        """Whether it does something by itself where nucalib is installed."""
        if self.file or self.language not in ("python", "sh"):
            return False
        if self.language == "sh":
            return "pip install" not in self.text
        return not all(isinstance(node, _DEFINITIONS) for node in ast.parse(self.text).body)


def examples(page: Path) -> list[Example]:
    return [Example(*found) for found in _BLOCK.findall(page.read_text("utf-8"))]


def steps(page: Path) -> list[Example]:
    """The examples that act, and the files that they may read. The others are fragments."""
    found = examples(page)
    return [
        each
        for row, each in enumerate(found)
        if each.acts or (each.file and any(later.acts for later in found[row:]))
    ]


def follow(page: Path, calib: Callable[..., Any]) -> dict[str, Any]:
    """In the working directory. Returns the names that the page's Python defines."""
    names: dict[str, Any] = {}
    sys.path.insert(0, str(Path.cwd()))
    try:
        for appended, file, language, text in steps(page):
            if file:
                with Path(file).open("a" if appended else "w", encoding="utf-8") as saved:
                    saved.write(text)
            elif language == "python":
                exec(text, names)
            else:
                for line in text.splitlines():
                    _command(line, calib)
    finally:
        del sys.path[0]
    return names


def _command(line: str, calib: Callable[..., Any]) -> None:
    if not line.startswith("calib "):
        run(line, shell=True, check=True)
        return
    # The shell expands the words, so that `calib` may be a function of this process.
    words = run(f"printf '%s\\n' {line}", shell=True, check=True, capture_output=True, text=True).stdout
    done = calib(*words.splitlines()[1:])
    assert done.returncode == 0, (line, done.stdout, done.stderr)


def images(page: Path) -> list[tuple[str, str]]:
    """Where the manual keeps each, and where the page's steps write it."""
    return _IMAGE.findall(page.read_text("utf-8"))


def draw(page: Path) -> None:
    import sketches

    for name in sketches.SKETCHES:
        if f"({name})" in page.read_text("utf-8"):
            sketches.draw(name, DOCS)
    if images(page):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name in "studies", "simulations", "emulators":
                shutil.copytree(DOCS.parent / name, name)
            follow(page, lambda *arguments: run([sys.executable, "-m", "calib", *arguments], check=False))
            for kept, written in images(page):
                shutil.copy(written, DOCS / kept)


if __name__ == "__main__":
    for page in [DOCS / name for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        draw(page)
