"""The file findings.nc, with what a later day needs of a result's checks and figures, and reading a folder back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from calib.checks.data.outside import OutsideResults
from calib.checks.data.predictive import AllPredictions, Predictions
from calib.checks.emulator.validation import EmulatorValidation
from calib.checks.findings import Findings
from calib.core.arrays import Array
from calib.core.checks import SEVERITY, ByExperiment, Check, ExperimentCheck, Finding, Skipped, Status, worst
from calib.core.data import Data
from calib.core.errors import InputError
from calib.core.files import content_hash
from calib.core.marginals import Marginal
from calib.core.posterior import Posterior
from calib.core.settings import parse
from calib.fitting.curves import CurveBands, Curves
from calib.formats.stored.codec import Arrays, Codec
from calib.formats.stored.posterior import Observations, load_observations, load_posterior
from calib.formats.stored.store import StoreGroup, open_store, write_store
from calib.inference.identity import Identity
from calib.report.blocks import Block, Listing, Picture, Section, Table, Text
from calib.report.page import SUFFIXES, file_stem
from calib.report.parts.emulator import HeldOutRuns
from calib.report.parts.predictions import PredictedPoint, predicted_points
from calib.results.origin import MEASUREMENTS, Origin, by_experiment, origin_of_result

FILE, _KIND, _VERSION = "findings.nc", "findings", 2


@dataclass(frozen=True, eq=False)
class StoredFinding(Finding):
    """What a check found on an earlier day."""

    checks: Sequence[Check] = ()
    statement: str = ""
    drawn: Mapping[str, Any] = field(default_factory=dict)
    """By experiment, the numbers in its figure."""
    entry: Any = None
    shown: Sequence[Section] = ()
    draws: Mapping[str, Array] = field(default_factory=dict)
    """Joint draws of the predictions."""

    def verdicts(self) -> Sequence[Check]:
        return self.checks

    def summary(self) -> Any:
        return self.entry

    def headline(self) -> str:
        return self.statement

    def sections(self) -> Sequence[Section]:
        return self.shown


def drawn(finding: Finding | None) -> Mapping[str, Any]:
    """By experiment, the predicted points or the held-out runs that a finding holds; by name, outside samples."""
    if isinstance(finding, StoredFinding):
        return finding.drawn
    if isinstance(finding, OutsideResults):
        return finding.of_quantities
    parts = finding.parts if isinstance(finding, ByExperiment) else {}
    return {
        name: predicted_points(part) if isinstance(part, Predictions) else HeldOutRuns.of(part)
        for name, part in parts.items()
        if isinstance(part, Predictions | EmulatorValidation)
    }


def prediction_draws(finding: Finding | None) -> Mapping[str, Array]:
    return finding.draws if isinstance(finding, AllPredictions | StoredFinding) else {}


@dataclass(frozen=True, eq=False)
class SavedResult:
    """All that is read from a results folder."""

    findings: Findings
    summary: Mapping[str, Any]
    description: str = ""
    sections: Sequence[Section] = ()
    """Those of its page; none if it has no findings.nc."""
    observations: Observations | None = None


class _Summary(BaseModel):
    model_config = ConfigDict(extra="ignore")

    name: str
    variant: str | None
    seed: int
    status: Status
    parameters: dict[str, dict[str, Any]]
    checks: list[ExperimentCheck]
    cpu_seconds: dict[str, float]
    inputs: dict[str, str]


def write_findings(folder: Path, findings: Findings, description: str, sections: Sequence[Section]) -> None:
    extras: dict[str, Finding] = {
        name: finding
        if isinstance(finding, Curves | Skipped)
        else StoredFinding(
            finding.verdicts(), finding.headline(), drawn(finding), draws=prediction_draws(finding)
        )
        for name, finding in findings.extras.items()
    }
    if identity := origin_of_result(findings):
        extras["identity"] = identity
    content = {
        "posterior": content_hash(findings.posterior.chains),
        "description": description,
        "prior_draws": dict(findings.prior_draws),
        "extras": extras,
        "sections": [
            replace(section, blocks=list(map(_without_files, section.blocks))) for section in sections
        ],
    }
    arrays: Arrays = {}
    write_store(
        folder / FILE,
        _KIND,
        _VERSION,
        StoreGroup(arrays, {"content": _CODEC.encode(content, "content", arrays)}),
    )


def read_folder(folder: Path) -> SavedResult:
    """The verdicts are all those that any of its files holds."""
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, NotADirectoryError):
        remedy = "Name the --out folder of a finished run; `calib compare` makes one for each variant."
        raise InputError(
            "holds no summary.json, so it is no results folder", file=folder, remedy=remedy
        ) from None
    except ValueError as error:
        raise InputError(
            f"is damaged: {error}", file=path, remedy="Copy it again, or run the study."
        ) from error
    known, posterior = parse(_Summary, summary, path), load_posterior(folder / "posterior.nc")
    sizes = [np.nan if (ess := entry.get("ess")) is None else ess for entry in known.parameters.values()]
    if tuple(known.parameters) != posterior.names or not np.array_equal(
        sizes, [posterior.diagnostics.ess.get(name, np.nan) for name in posterior.names], equal_nan=True
    ):
        raise InputError(
            "its summary.json and posterior.nc are of different runs, so the verdicts are not this posterior's",
            file=folder,
            remedy="Restore both from one run, or run the study again.",
        )
    content = _read_content(folder / FILE, posterior)
    sections = [
        replace(section, blocks=[_with_files(block, folder) for block in section.blocks])
        for section in content.get("sections", ())
    ]
    extras: dict[str, Finding] = content.get("extras", {})
    for name, finding in extras.items():
        if isinstance(finding, StoredFinding):
            shown = [section for section in sections if section.finding == name]
            extras[name] = replace(finding, entry=summary.get(name), shown=shown)
    marginals = {name: _marginal(entry, posterior, name) for name, entry in known.parameters.items()}
    findings = Findings(
        known.name, known.variant or "", posterior, marginals, content.get("prior_draws", {}), extras
    )
    if further := _further_checks(known, findings):
        findings = replace(findings, extras={**extras, "stored checks": StoredFinding(further)})
    return SavedResult(
        findings,
        summary,
        content.get("description", ""),
        sections,
        load_observations(folder / "posterior.nc"),
    )


def _read_content(path: Path, posterior: Posterior) -> dict[str, Any]:
    """Empty if there is no file, or if it was left by another run."""
    if not path.exists():
        return {}
    with open_store(path, _KIND, _VERSION) as stored:
        record = stored.metadata["content"]
        content = _CODEC.decode(_from_version_1(record) if stored.version == 1 else record, stored.arrays)
        return content if content["posterior"] == content_hash(posterior.chains) else {}


def _further_checks(summary: _Summary, findings: Findings) -> list[Check]:
    held = {(check.name, check.status, check.message) for check in findings.checks}
    checks = [
        check if check.experiment else Check(check.name, check.status, check.message, check.remedy)
        for check in summary.checks
        if (check.name, check.status, check.message) not in held
    ]
    status, diagnostics = (
        worst(check.status for check in (*findings.checks, *checks)),
        findings.posterior.diagnostics,
    )
    if status != "fail" and not diagnostics.converged:
        checks.append(Check("convergence", "fail", diagnostics.message))
    elif SEVERITY[status] < SEVERITY[summary.status]:
        checks.append(
            Check("stored_status", summary.status, "The status in summary.json, which lists no check for it.")
        )
    return checks


def _marginal(entry: Mapping[str, Any], posterior: Posterior, name: str) -> Marginal:
    try:
        return TypeAdapter(Marginal).validate_python(entry)
    except ValidationError:
        return posterior.marginal(name)


def _without_files(block: Block) -> Block:
    return replace(block, files={}) if isinstance(block, Picture) else block


def _with_files(block: Block, folder: Path) -> Block:
    if not isinstance(block, Picture):
        return block
    paths = {suffix: folder / "figures" / f"{file_stem(block.name, set())}{suffix}" for suffix in SUFFIXES}
    files = {suffix: path.read_bytes() for suffix, path in paths.items() if path.is_file()}
    return replace(block, files=files) if ".png" in files else Text(f"The figure {block.name} was deleted.")


_CODEC = Codec(
    {
        "StoredFinding": (StoredFinding, "checks statement drawn entry shown draws"),
        "Skipped": (Skipped, "reason"),
        "Check": (Check, "name status message remedy"),
        "ExperimentCheck": (ExperimentCheck, "name status message remedy experiment"),
        "Origin": (Origin, "identity names own_likelihood fixed emulated indirect sampler pilot added"),
        "Identity": (Identity, "aspects probes"),
        "Curves": (Curves, "parts"),
        "CurveBands": (
            CurveBands,
            "x draws posterior prior label unit x_label x_unit log data model beyond outside prior_draws?",
        ),
        "Data": (
            Data,
            "observables values covariance groups x source notices limits asymmetric labels units kept independent",
        ),
        "PredictedPoint": (
            PredictedPoint,
            "name prior posterior role value below above pull group x limit label unit model beyond",
        ),
        "HeldOutRuns": (HeldOutRuns, "observables nrmse simulated mean sd"),
        "Section": (Section, "title blocks finding"),
        "Text": (Text, "text"),
        "Table": (Table, "header rows caption summary"),
        "Listing": (Listing, "title text"),
        "Picture": (Picture, "name caption size files"),
    }
)


def _from_version_1(record: Any) -> Any:
    """A record of format version 1, as version 2 would hold it."""
    if isinstance(record, list):
        return [_from_version_1(item) for item in record]
    if not isinstance(record, dict) or "array" in record:
        return record
    parts = {key: _from_version_1(item) for key, item in record["fields"].items()}
    if record.get("type") != "Identity":
        return {"value": record["type"], "fields": parts} if "type" in record else {"entries": parts}
    aspects = by_experiment(parts.pop("data")["entries"], parts.pop("declared")["entries"])
    aspects[MEASUREMENTS] = parts.pop("measurements")
    identity = {
        "value": "Identity",
        "fields": {"aspects": {"entries": aspects}, "probes": parts.pop("probes")},
    }
    added = [error["fields"]["parameter"] for error in parts.pop("adopted")]
    return {"value": "Origin", "fields": {"identity": identity, "added": added, **parts}}
