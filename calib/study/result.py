"""The result of a study, and the files that it is saved as."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from calib.core.checks import Check, Status
from calib.core.marginals import Marginal
from calib.core.parallel import cpu_seconds
from calib.core.posterior import Posterior
from calib.formats.export import write_getdist, write_latex_table, write_samples
from calib.formats.posterior import save_posterior
from calib.report.blocks import Section
from calib.report.page import Page, write_page
from calib.report.parameters import parameter_section, published_section
from calib.report.provenance import Provenance, provenance_section, versions
from calib.report.settings import ReportSettings
from calib.study.publishing import publishing
from calib.validation.findings import Findings

_SCORES = ("nrmse", "coverage68", "coverage95", "nlpd")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    findings: Findings
    sections: tuple[Section, ...]
    description: str
    report: ReportSettings
    provenance: Provenance
    seed: int
    cpu_seconds: Mapping[str, float]

    @property
    def posterior(self) -> Posterior:
        return self.findings.posterior

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.findings.checks

    @property
    def status(self) -> Status:
        return self.findings.status

    @property
    def marginals(self) -> Mapping[str, Marginal]:
        return self.findings.marginals

    def __repr__(self) -> str:
        from calib.report.terminal import as_text

        return as_text(self.findings)

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        findings, diagnostics, evidence = self.findings, self.posterior.diagnostics, self.posterior.evidence
        summary = {
            "name": findings.name,
            "variant": findings.variant or None,
            "seed": self.seed,
            "status": self.status,
            "parameters": {
                name: asdict(marginal)
                | {"ess": diagnostics.ess.get(name), "r_hat": diagnostics.r_hat.get(name)}
                for name, marginal in self.marginals.items()
            },
            "emulator": self._emulator_scores(),
            "checks": [
                asdict(check) | ({"remedy": ""} if check.status == "pass" else {}) for check in self.checks
            ],
            "sampler": diagnostics.sampler,
            "evidence": evidence and evidence._asdict(),
            **findings.extras.get("summary", {}),
            "cpu_seconds": self.cpu_seconds,
            "inputs": self.provenance.hashes,
            "versions": versions(),
        }
        return _as_json(summary)  # type: ignore[no-any-return]

    def _emulator_scores(self) -> dict[str, Any] | None:
        """Averaged over the emulators, if there are several."""
        each = {
            name: {score: getattr(validation.scores, score) for score in _SCORES}
            | {"joint": validation.joint}
            for name, validation in self.findings.emulators.items()
        }
        if not each:
            return None
        means = {score: np.mean([scores[score] for scores in each.values()]) for score in (*_SCORES, "joint")}
        return means | ({"experiments": each} if len(each) > 1 else {})

    def save(self, folder: str | Path) -> Path:
        """Write all outputs, and return the report's path. Other results there move to `earlier/`."""
        start = cpu_seconds()
        with publishing(Path(folder), marker="samples.csv") as staging:
            save_posterior(self.posterior, staging / "posterior.nc")
            write_samples(self.posterior, staging / "samples.csv")
            write_latex_table(self.posterior, staging / "parameters.tex", self.marginals)
            write_getdist(self.posterior, staging / "getdist" / "chains")
            write_page(self._page(), staging)
            summary = self.summary()
            summary["cpu_seconds"]["total"] += cpu_seconds() - start
            (staging / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        return Path(folder) / "report.html"

    def _page(self) -> Page:
        findings = self.findings
        sections = [parameter_section(findings)]
        if self.report.published:
            sections.append(published_section(findings, self.report.published))
        for name, plugin in self.report.plugins().items():
            sections += plugin(findings, self.report.sections[name], self.provenance.folder)
        sections += [
            *self.sections,
            provenance_section(self.provenance, self.seed, findings.extras.get("as_run", {})),
        ]
        title = f"{findings.name}: {findings.variant}" if findings.variant else findings.name
        return Page(title, self.description, self.status, self.checks, sections)


def _as_json(value: Any) -> Any:
    """Plain values, with null for a number that JSON cannot hold."""
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_as_json(each) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
