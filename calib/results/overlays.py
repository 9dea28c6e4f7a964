"""Whatever a figure can show, opened as findings: a result, its folder, a posterior or a table of samples."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from calib.checks.findings import Findings
from calib.core.arrays import positions
from calib.core.checks import Check
from calib.core.errors import InputError, listing, located
from calib.core.posterior import Posterior
from calib.formats.samples.reader import PublishedSamples, open_samples
from calib.formats.stored.posterior import load_posterior
from calib.inference.densities.chaining import tabulated
from calib.report.options import Overlay
from calib.results.stored import read_folder


def open_findings(source: Any) -> Findings | None:
    """The findings of a result, its folder or a posterior; None for what can only be a table."""
    if isinstance(findings := getattr(source, "findings", source), Findings):
        return findings
    if isinstance(source, Posterior):
        return _of_posterior(source)
    if not isinstance(source, str | PathLike):
        return None
    if (path := Path(source)).name == "posterior.nc" and path.with_name("summary.json").is_file():
        path = path.parent
    if path.is_dir():
        return read_folder(path).findings
    return _of_posterior(load_posterior(path)) if path.suffix == ".nc" else None


def open_table(source: Any, wanted: Collection[str] = (), weights: str | None = None) -> Findings:
    """A table of samples as findings, with its `wanted` columns; by default, all that hold numbers."""
    table = open_samples(
        source if isinstance(source, PublishedSamples) else PublishedSamples(source, weights=weights)
    )
    names = [name for name in table.names if name in wanted] if wanted else table.quantities
    if not names:
        raise InputError(
            f"none of its columns ({listing(table.names)}) is one of {listing(wanted) or 'numbers'}",
            file=table.source,
            remedy="Give the columns the names of the study's parameters.",
        )
    return _of_posterior(tabulated(table.rows(names)))


def open_overlays(
    overlays: Mapping[str, Overlay], folder: Path, names: Collection[str]
) -> dict[str, Findings]:
    """The overlays' findings, each with only the study's `names`, under those names."""
    opened = {}
    for label, overlay in overlays.items():
        with located(None, f"report.overlay.{label}"):
            positions(list(overlay.columns), list(names), "parameter")
            ours = {name: name for name in names if name not in overlay.columns}
            ours |= {theirs: name for name, theirs in overlay.columns.items()}
            path = folder / overlay.file
            samples = PublishedSamples(
                path, weights=overlay.weights, log_weights=overlay.log_weights, skip=overlay.skip
            )
            findings = open_findings(path) or open_table(samples, ours)
            positions(list(overlay.columns.values()), findings.posterior.names, "column")
            opened[marked(label, findings)] = replace(findings, posterior=_renamed(findings.posterior, ours))
    return opened


def marked(label: str, findings: Findings) -> str:
    """The label, marked if its numbers cannot be trusted, since a figure travels without its report."""
    return f"{label} (fails a check)" if findings.status == "fail" else label


def _of_posterior(posterior: Posterior) -> Findings:
    diagnostics = posterior.diagnostics
    failed = {
        **({} if diagnostics.converged else {"convergence": diagnostics.message}),
        **diagnostics.failed_checks,
    }
    extras = {name: Check(name, "fail", message) for name, message in failed.items()}
    return Findings("", "", posterior, {}, {}, extras)


def _renamed(posterior: Posterior, names: Mapping[str, str]) -> Posterior:
    kept = {old: names[old] for old in posterior.names if old in names}
    ess = {
        new: posterior.diagnostics.ess[old] for old, new in kept.items() if old in posterior.diagnostics.ess
    }
    return Posterior(
        tuple(kept.values()),
        posterior.chains[:, :, positions(list(kept), posterior.names)],
        replace(posterior.diagnostics, ess=ess),
        quantities={
            new: posterior.quantities[old] for old, new in kept.items() if old in posterior.quantities
        },
    )
