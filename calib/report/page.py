"""Writing sections as one self-contained HTML page, with each figure saved beside it."""

import base64
import gc
import io
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import jinja2
import matplotlib.style

from calib.core.checks import Check, Status
from calib.report.blocks import Block, Picture, Plot, Section
from calib.report.labels import as_html, labelled
from calib.report.layout import ReportFigure
from calib.report.style import SETTINGS
from calib.report.verdicts import warnings_of
from calib.runtime.forked import with_copies
from calib.runtime.parallel import Workers
from calib.runtime.progress import progress

SUFFIXES = (".png", ".pdf")
_DOTS_PER_INCH = 130
_VERDICTS = {
    "pass": "Every check passed.",
    "warn": "The results stand, with warnings to read.",
    "fail": "A check failed: do not trust these numbers.",
}


@dataclass(frozen=True)
class Page:
    title: str
    description: str
    status: Status
    checks: Sequence[Check]
    sections: Sequence[Section]
    headlines: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    """The label for each name, which a table's cell shows in its place."""
    unchecked: Sequence[tuple[str, str]] = ()
    """The checks that were skipped, with the reason."""


def file_stem(name: str, taken: set[str]) -> str:
    """A user's name made safe and unique as a file name. It is added to `taken`."""
    stem = candidate = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:80] or "unnamed"
    number = 1
    while candidate.lower() in taken:
        number += 1
        candidate = f"{stem}_{number}"
    taken.add(candidate.lower())
    return candidate


def save_plot(plot: Plot, *paths: Path | io.BytesIO) -> None:
    # A figure is a tangle of young objects, and collecting as it grows would take a sixth of the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        _save(plot, paths)
    finally:
        if collecting:
            gc.enable()


def _save(plot: Plot, paths: Sequence[Path | io.BytesIO]) -> None:
    # The user's own matplotlib settings, such as LaTeX text, must not change or break a report.
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figure = ReportFigure(plot.size, dpi=_DOTS_PER_INCH, layout="constrained")
        plot.draw(figure)
        figure.settle()
        for path in paths:
            figure.savefig(path)


def _files(plot: Plot) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        save_plot(plot, *(paths := [Path(folder, f"figure{suffix}") for suffix in SUFFIXES]))
        return {path.suffix: path.read_bytes() for path in paths}


def write_page(
    page: Page, folder: Path, name: str = "report.html", workers: Workers | None = None
) -> list[Section]:
    """Write the page. Returns the sections with each plot as a picture, named as its files are."""
    figures, taken = folder / "figures", set[str]()
    figures.mkdir(parents=True, exist_ok=True)
    plots = [block for section in page.sections for block in section.blocks if isinstance(block, Plot)]
    # The largest first, so that both cores finish together.
    plots.sort(key=lambda plot: -plot.size[0] * plot.size[1])
    drawn: dict[int, dict[str, bytes]] = {}
    with progress("Drawing figures", len(plots)) as show:
        for index, files in with_copies([partial(_files, plot) for plot in plots], workers or Workers(1)):
            drawn[id(plots[index])] = files
            show(len(drawn))

    def saved(block: Block) -> Block:
        if not isinstance(block, Plot | Picture):
            return block
        files = drawn[id(block)] if isinstance(block, Plot) else block.files
        picture = Picture(file_stem(block.name, taken), block.caption, block.size, files)
        for suffix, content in files.items():
            (figures / f"{picture.name}{suffix}").write_bytes(content)
        return picture

    sections = [replace(section, blocks=list(map(saved, section.blocks))) for section in page.sections]
    (folder / name).write_text(_render("page.html", replace(page, sections=sections)), encoding="utf-8")
    return sections


def notebook_html(page: Page) -> str:
    """The page as a fragment with no style sheet, which would restyle the notebook around it."""

    def shown(block: Block) -> Block:
        if not isinstance(block, Plot):
            return block
        save_plot(block, png := io.BytesIO())
        return Picture(block.name, block.caption, block.size, {".png": png.getvalue()})

    sections = [replace(section, blocks=list(map(shown, section.blocks))) for section in page.sections]
    return _render("notebook.html", replace(page, sections=sections))


def _render(template: str, page: Page) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("calib.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    labels = {name: html for name, label in page.labels.items() if (html := as_html(label))}
    return environment.get_template(template).render(
        page=page,
        verdict=_VERDICTS[page.status],
        labels=labels,
        labelled=lambda text: labelled(str(text), labels),
        warnings=warnings_of(page.checks),
        kind=lambda block: type(block).__name__,
        image=lambda picture: base64.b64encode(picture.files[".png"]).decode(),
    )
