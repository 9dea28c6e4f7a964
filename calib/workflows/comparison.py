"""Running the variants of a study, and setting their results side by side."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from calib.core.checks import Check, worst
from calib.core.errors import InputError, collected, listing, raise_together
from calib.formats.tables.reader import write_csv
from calib.inference.evidence import BayesFactor, bayes_factor
from calib.report.blocks import Section
from calib.report.page import Page, file_stem, write_page
from calib.report.parts.comparison import comparison_section
from calib.report.parts.curves import overlaid_curves
from calib.report.sections import sections_of
from calib.results.averaging import require_method
from calib.results.comparable import why_incomparable
from calib.results.origin import MEASUREMENTS, aspects_of
from calib.results.overlays import marked
from calib.results.publishing import publishing, require_room
from calib.results.result import Result, require_room_for_result
from calib.runtime.reuse import reusing
from calib.study.base import RUNS, BaseStudy, runs_folder
from calib.study.emulated.source import Emulated
from calib.study.file.loading import load_study, variant_names

if TYPE_CHECKING:
    from pandas import DataFrame

_MAIN_FILES = ("comparison.csv", "comparison.html")


def load_variants(path: str | Path, names: Sequence[str] = ()) -> dict[str, BaseStudy]:
    """The study itself as "default", then the named variants or all of them, each with its inputs checked."""
    names, base = names or variant_names(path), "default"
    while base in names:
        base += " (no variant)"
    studies = {base: load_study(path)}
    studies[base].check()
    problems: list[InputError] = []
    for name in names:
        with collected(problems):
            try:
                study = studies[name] = load_study(path, name)
                study.check()
            except InputError as error:
                raise InputError(f"{error}", place=f"variant {name!r}") from error
    raise_together(problems)
    return studies


def run_variants(
    studies: Mapping[str, BaseStudy],
    out: Path,
    *,
    seed: int | None = None,
    jobs: int | None = None,
    restart: bool = False,
) -> dict[str, Result]:
    """Run each study in its own folder under `out`."""
    taken = {"figures", "earlier", "cache", "getdist", "average", RUNS}
    folders = {name: out / file_stem(name, taken) for name in studies}
    require_room(out, _MAIN_FILES, [path for study in studies.values() for path in study.provenance.inputs])
    for name, study in studies.items():
        require_room_for_result(folders[name], study.provenance)
    for name, study in studies.items():
        if any(isinstance(each.model, Emulated) for each in getattr(study, "experiments", ())):
            runs_folder(folders[name], shared=out / RUNS)
    for summary in sorted(out.glob("*/summary.json")):
        if summary.parent not in (*folders.values(), out / "average"):
            print(f"note: {summary.parent} is from an earlier run, and is not compared", file=sys.stderr)
    with reusing():
        return {
            name: study.run(folders[name], seed=seed, jobs=jobs, restart=restart)
            for name, study in studies.items()
        }


def save_comparison(results: Mapping[str, Result], folder: str | Path, *, same_data: bool = False) -> Path:
    """Write a table and an overlay of several results.

    Args:
        results: By label. The first is the reference.
        folder: Where to write.
        same_data: States that different log-likelihood functions fit the same data. Only then do they get a Bayes
            factor.

    Returns:
        The path of the page.
    """
    findings = {name: result.findings for name, result in results.items()}
    checks = [
        Check(
            name,
            result.status,
            " ".join(c.message for c in result.checks if c.status != "pass") or "Every check passed.",
        )
        for name, result in results.items()
    ]
    factors = _bayes_factors(results, same_data)
    title = f"{next(iter(findings.values())).name}: comparison"
    sections = [comparison_section(findings, factors)]
    sections += sections_of(
        {name: own.extras["average"] for name, own in findings.items() if "average" in own.extras}
    )
    if plots := overlaid_curves({marked(name, own): own.curves for name, own in findings.items()}):
        sections.append(Section("Curves", plots))
    page = Page(title, "", worst(check.status for check in checks), checks, sections)
    table = comparison_table(results, same_data=same_data)
    with publishing(Path(folder), marker="comparison.csv") as staging:
        write_csv(staging / "comparison.csv", table.to_dict("list"))
        write_page(page, staging, "comparison.html")
    return Path(folder) / "comparison.html"


def comparison_table(results: Mapping[str, Result], *, same_data: bool = False) -> "DataFrame":
    """Set several results side by side.

    Args:
        results: By label. The first is the reference.
        same_data: States that different log-likelihood functions fit the same data.

    Returns:
        A row for each result and parameter, with the log Bayes factor against the first result.
    """
    import pandas as pd

    shown, factors = (
        ["mean", "sd", "median", "mode", "central68_low", "central68_high", "learned"],
        _bayes_factors(results, same_data),
    )
    tables = {(name, result.status): result.parameters[shown] for name, result in results.items()}
    table = pd.concat(tables, names=["variant", "status"]).reset_index()
    for column, part in ("log_bayes_factor", "log"), ("log_bayes_factor_error", "error"):
        table[column] = table["variant"].map(
            {name: getattr(factor, part) for name, factor in factors.items()}
        )
    return table


def _bayes_factors(results: Mapping[str, Result], same_data: bool) -> dict[str, BayesFactor]:
    """The Bayes factors against the first result, for those that converged on the same measurements."""
    (_, first), *others = results.items()
    reference = first.posterior.evidence
    return {
        name: bayes_factor(result.posterior.evidence, reference)
        for name, result in others
        if reference
        and result.posterior.evidence
        and not why_incomparable(result, first, same_data)
        and result.posterior.diagnostics.converged
        and first.posterior.diagnostics.converged
    }


def require_averageable(studies: Mapping[str, BaseStudy], method: str) -> None:
    """Raise, before any study is run, whatever already rules out their average."""
    require_method(method, len(studies))
    data = {
        label: aspects_of(outline)[MEASUREMENTS]
        for label, study in studies.items()
        if (outline := study.outline())
    }
    first = next(iter(studies))
    if others := [label for label in data if data[label] != data.get(first)]:
        raise InputError(
            f"{listing(map(repr, others))} and {first!r} cannot be averaged: they fit different data",
            remedy="Name only the variants that fit the same data, each with --variant.",
        )
