"""Every benchmark runs, and the manual shows what they write."""

import os
import re
import runpy
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parent.parent / "benchmarks"
NO_PARTS = ("harness.py", "recipe.py")

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER)
    import harness

    SCRIPTS = {
        path.name: runpy.run_path(str(path))
        for path in sorted(FOLDER.glob("*.py"))
        if path.name not in NO_PARTS
    }

PARTS = {
    f"{file} {name}": part
    for file, script in SCRIPTS.items()
    for name, part in harness.parts_of(script).items()
}
STORED = {
    key: block for path in harness.FIGURES.glob("*.md") for key, block in harness.blocks_in(path).items()
}
TOY = """
from harness import main, part, table

@part()
def squares(run):
    yield table("n | square", [(n, n**2) for n in run.seeds(2, 3)])

@part(peers=("no-such-package",))
def compared(run):
    yield f"There are {len(run.peers)} peers."

@part(needs_data=True)
def real(run):
    yield "It has 1 table."

main(globals())
"""


@pytest.fixture
def script(monkeypatch, capsys):
    """Runs a script as from the command line, and returns what it prints."""
    monkeypatch.syspath_prepend(FOLDER)

    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, arguments)])
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


def layout(text):
    """A block's table headers, and its sentences without their numbers. The last paragraph is the command."""
    pieces = harness.BLOCK.search(text)["text"].strip().split("\n\n")[:-1]
    return [
        piece.splitlines()[0]
        if piece.startswith("|")
        else re.sub(r"[-+−]?\d[\d,.]*", "#", " ".join(piece.split()))
        for piece in pieces
    ]


def contents(*folders):
    return {
        path: path.read_bytes() for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc"
    }


@pytest.fixture
def smoke(script, request):
    def run(key, *options):
        if PARTS[key].needs_data:
            request.getfixturevalue("shared")
        (file, name), before = key.split(), contents(FOLDER, harness.DOCS)
        printed = script(FOLDER / file, name, "--smoke", *options)
        assert layout(printed) == layout(STORED[key])
        assert not re.search(r"\b(nan|inf)\b", printed)
        assert contents(FOLDER, harness.DOCS) == before
        return printed

    return run


@pytest.mark.parametrize(
    "key", [pytest.param(key, marks=[pytest.mark.slow] * part.slow) for key, part in PARTS.items()]
)
@pytest.mark.long
def test_a_smoke_run_has_the_layout_of_the_stored_figures(key, smoke):
    assert f"`python benchmarks/{key}`" in smoke(key, "--alone")


@pytest.mark.slow
@pytest.mark.parametrize(("key", "peer"), [(key, peer) for key, part in PARTS.items() for peer in part.peers])
def test_a_smoke_run_beside_a_peer(key, peer, smoke):
    release = os.environ.get("CALIB_RELEASE")
    if not (version := harness.version_of(peer, release)):
        pytest.skip(
            "CALIB_RELEASE names no release" if peer == harness.RELEASE else f"{peer} is not installed"
        )
    printed = smoke(key, *(["--release", release] if peer == harness.RELEASE else []))
    assert f"{peer} {version}" in " ".join(printed.split())


@pytest.mark.parametrize("file", SCRIPTS)
def test_a_script_reads_its_arguments(file, script, capsys):
    with pytest.raises(SystemExit, match="2"):
        script(FOLDER / file, "--smoke", "no_such_part")
    parts = harness.parts_of(SCRIPTS[file])
    assert parts
    assert f"choose from {', '.join(parts)}" in capsys.readouterr().err


def test_every_part_stands_once_in_the_manual_as_it_is_stored():
    shown = Counter(
        found[0]
        for page in harness.DOCS.glob("*.md")
        for found in harness.BLOCK.finditer(page.read_text("utf-8"))
    )
    assert STORED.keys() == PARTS.keys()
    assert shown == Counter(STORED.values())


def test_the_manual_names_the_scripts_that_there_are():
    pages = {page.name: page.read_text("utf-8") for page in harness.DOCS.glob("*.md")}
    assert [file for file in SCRIPTS if f"`{file}`" not in pages["benchmarks.md"]] == []
    named = re.findall(r"benchmarks/([a-z_]+\.py)", "".join(pages.values()))
    assert [file for file in named if not (FOLDER / file).is_file()] == []


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A script and its page, with the harness turned to their folder."""
    for name in "FIGURES", "DOCS", "DATA":
        (tmp_path / name).mkdir()
        monkeypatch.setattr(harness, name, tmp_path / name)
    (harness.DOCS / "page.md").write_text(
        "Before\n<!-- benchmark: toy.py squares -->\n<!-- end of benchmark -->\nAfter"
    )
    (tmp_path / "toy.py").write_text(TOY)
    return tmp_path / "toy.py"


def test_a_full_run_writes_its_file_and_its_page_and_keeps_the_other_parts(toy, script):
    script(toy, "real")
    script(toy, "squares")
    stored = harness.blocks_in(harness.FIGURES / "toy.md")
    assert list(stored) == ["toy.py real", "toy.py squares"]
    assert "| n | square |\n|---|---|\n| 3 | 9 |\n| 4 | 16 |\n" in stored["toy.py squares"]
    assert f"`python benchmarks/toy.py squares`. Hardware: {harness.hardware()}." in " ".join(
        stored["toy.py squares"].split()
    )
    assert (harness.DOCS / "page.md").read_text() == f"Before\n{stored['toy.py squares']}\nAfter"


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("squares --smoke", "| 3 | 9 |\n\n"),
        ("squares --seeds 3", "| 5 | 25 |"),
        ("squares --first 0", "| 0 | 0 |"),
        ("compared", "Not stored, since it lacks: no-such-package."),
        ("real", "toy.py real is skipped"),
    ],
)
def test_figures_that_are_not_the_manuals_are_only_printed(arguments, printed, toy, script):
    shutil.rmtree(harness.DATA)
    before = contents(toy.parent)
    assert printed in script(toy, *arguments.split())
    assert contents(toy.parent) == before
