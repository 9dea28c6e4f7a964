"""The result of a study, and the files that it is saved as."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from calib.checks.findings import Findings
from calib.core.checks import Check, Status
from calib.core.errors import InputError
from calib.core.marginals import Marginal
from calib.core.posterior import Posterior
from calib.fitting.budget import ErrorBudget
from calib.fitting.observations import observations_of
from calib.formats.stored.export import write_getdist, write_latex_table, write_samples
from calib.formats.stored.posterior import Observations, save_posterior
from calib.formats.tables.reader import write_csv
from calib.report.blocks import Section, Text
from calib.report.labels import labels_of
from calib.report.page import Page, notebook_html, write_page
from calib.report.parts.corner import MOST_PARAMETERS, corner_size
from calib.report.parts.parameters import (
    parameter_section,
    published_section,
    sampling_section,
    unmeasured_headline,
)
from calib.report.parts.runs import runs_section
from calib.report.provenance import Provenance, provenance_section, versions
from calib.report.sections import sections_of
from calib.report.settings import ReportSettings
from calib.report.verdicts import unchecked
from calib.results.publishing import publishing, require_room
from calib.results.stored import SavedResult, prediction_draws, read_folder, write_findings
from calib.results.styling import styled
from calib.runtime.parallel import Workers, cpu_seconds, one_thread

if TYPE_CHECKING:
    from pandas import DataFrame

_SMALL_CORNER = 4
_MAIN_FILES = ("posterior.nc", "samples.csv", "summary.json", "report.html", "findings.nc")
"""Whatever bears these names is taken for the result, so the new ones cannot go beside a user's."""


def require_room_for_result(folder: Path, provenance: Provenance) -> None:
    require_room(folder, _MAIN_FILES, provenance.inputs)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `Study.run` returns: the `posterior`, its `marginals`, the `checks` and their worst `status`."""

    findings: Findings
    description: str
    report: ReportSettings
    provenance: Provenance
    seed: int
    cpu_seconds: Mapping[str, float]
    stored: SavedResult | None = None
    """What a loaded result shows again, since it has no model to ask."""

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

    @property
    def parameters(self) -> "DataFrame":
        """A row for each parameter and derived quantity: mean, sd, median, mode, intervals and `learned`."""
        from pandas import DataFrame

        rows = {
            name: marginal.flat() | {"learned": self._learned(name)}
            for name, marginal in self.marginals.items()
        }
        return DataFrame.from_dict(rows, orient="index").rename_axis("parameter")

    def _learned(self, name: str) -> bool | None:
        """None for a mixture, and in a folder without findings.nc."""
        found = self.findings.learning.get(name)
        return found.learned if found else None

    @property
    def best_fit(self) -> dict[str, float]:
        """The free parameters at the joint peak of the posterior. Empty for a mixture or an average."""
        return dict(self.findings.entry("best_fit") or {})

    @property
    def verdicts(self) -> "DataFrame":
        """A row for each check: its status, message and remedy."""
        from pandas import DataFrame

        return DataFrame(map(asdict, self.checks)).set_index("name")

    @property
    def predictions(self) -> "DataFrame":
        """Joint draws of the true values of the observables that were not fitted: a column for each."""
        from pandas import DataFrame

        return DataFrame(prediction_draws(self.findings.extras.get("predictions")))

    @cached_property
    def observations(self) -> Observations | None:
        """Each fitted measurement's log-likelihood and replicates, at some of the draws."""
        if self.stored:
            return self.stored.observations
        calibration = self.findings.calibration
        return observations_of(calibration, self.posterior, self.seed) if calibration else None

    def __repr__(self) -> str:
        from calib.report.terminal import as_text

        return as_text(self.findings)

    def _repr_html_(self) -> str:
        corner, _ = styled(self.findings, self.report, self.provenance.folder)
        return notebook_html(self._page([parameter_section(self.findings, corner)]))

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        findings, diagnostics, evidence = self.findings, self.posterior.diagnostics, self.posterior.evidence
        shares = (
            budget.shares if isinstance(budget := findings.extras.get("error_budget"), ErrorBudget) else {}
        )
        summary = {
            "name": findings.name,
            "variant": findings.variant or None,
            "seed": self.seed,
            "status": self.status,
            "parameters": {
                name: marginal.summary()
                | {"ess": diagnostics.ess.get(name), "r_hat": diagnostics.r_hat.get(name)}
                | {"learned": self._learned(name)}
                | ({"error_budget": shares[name]} if name in shares else {})
                for name, marginal in self.marginals.items()
            },
            "best_fit": None,
            "emulator": None,
            "checks": [
                asdict(check) | ({"remedy": ""} if check.status == "pass" else {}) for check in self.checks
            ],
            "sampler": diagnostics.sampler,
            "evidence": evidence and evidence._asdict(),
            **{
                name: entry
                for name, finding in findings.extras.items()
                if (entry := finding.summary()) is not None
            },
            "cpu_seconds": self.cpu_seconds,
            "inputs": self.provenance.hashes,
            "versions": versions(),
        }
        if self.stored:
            summary = {**self.stored.summary, "status": summary["status"], "checks": summary["checks"]}
        return _as_json(summary)  # type: ignore[no-any-return]

    def save(self, folder: str | Path, *, jobs: int | None = None) -> Path:
        """Write all outputs, and return the report's path. Other results there move to `earlier/`."""
        start = cpu_seconds()
        with one_thread(), publishing(Path(folder), marker="samples.csv") as staging:
            lost = self._write_posterior(staging / "posterior.nc")
            for name, bands in self.findings.curves.items():
                write_csv(staging / "curves" / f"{name}.csv", bands.columns())
            if draws := prediction_draws(self.findings.extras.get("predictions")):
                write_csv(staging / "predictions.csv", draws)
            write_samples(self.posterior, staging / "samples.csv")
            write_latex_table(
                self.posterior,
                staging / "parameters.tex",
                self.marginals,
                unmeasured=self.findings.unmeasured,
            )
            write_getdist(self.posterior, staging / "getdist" / "chains")
            sections, fault = self._write_report(staging, jobs)
            write_findings(staging, self.findings, self.description, sections)
            summary = self.summary()
            summary["cpu_seconds"]["total"] += cpu_seconds() - start
            (staging / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        if error := fault or lost:
            cause = "the report could not be drawn" if fault else "the data could not be replicated"
            raise InputError(
                f"{cause}: {_described(error)}",
                file=self.provenance.file,
                remedy=f"The posterior, its verdicts and summary.json are saved in {folder}.",
            ) from error
        return Path(folder) / "report.html"

    def _write_posterior(self, path: Path) -> Exception | None:
        """A fault in a user's likelihood must not cost the draws, so it is returned."""
        try:
            observations, fault = self.observations, None
        except Exception as error:
            observations, fault = None, error
        save_posterior(self.posterior, path, observations)
        return fault

    def _write_report(self, folder: Path, jobs: int | None) -> tuple[list[Section], Exception | None]:
        """A fault in drawing must not cost the posterior, so it is returned, and the page says so."""
        # A figure may call a solver, whose host cannot serve two processes.
        alone = self.findings.calibration and self.findings.calibration.solvers
        try:
            return write_page(
                self._page(self._sections()), folder, workers=Workers(1 if alone else jobs)
            ), None
        except Exception as fault:
            sections = [Section("The report could not be drawn", [Text(_described(fault))])]
            return write_page(self._page(sections), folder), fault

    def _sections(self) -> Sequence[Section]:
        if self.stored and self.stored.sections:
            return self.stored.sections
        findings = self.findings
        corner, keywords = styled(findings, self.report, self.provenance.folder)
        # A large corner plot would push the curves, which are what most readers want, far down the page.
        large = corner.size > corner_size(_SMALL_CORNER if findings.curves else MOST_PARAMETERS - 1)
        found = list(sections_of(findings.extras, keywords))
        sections = [parameter_section(findings, None if large else corner)]
        sections += [section for section in found if section.finding == "curves"]
        sections += [Section("Correlations", [corner])] * large
        if self.report.published:
            sections.append(published_section(findings, self.report.published))
        for name, plugin in self.report.plugins().items():
            sections += plugin(findings, self.report.sections[name], self.provenance.folder)
        sections += [section for section in found if section.finding != "curves"]
        sections += filter(None, [runs_section(findings)])
        if findings.calibration:
            sections.append(sampling_section(self.posterior, findings.calibration.parameters.names))
        sections.append(provenance_section(self.provenance, self.seed, findings.calibration))
        return sections

    def _page(self, sections: Sequence[Section]) -> Page:
        findings = self.findings
        title = f"{findings.name}: {findings.variant}" if findings.variant else findings.name
        labels = labels_of(self.posterior, findings.calibration.terms if findings.calibration else ())
        headlines = [*unmeasured_headline(findings), *findings.headlines]
        return Page(
            title,
            self.description,
            self.status,
            self.checks,
            sections,
            headlines,
            labels,
            unchecked(findings),
        )


def load_result(folder: str | Path) -> Result:
    """The result that this or any earlier release saved in `folder`, with every verdict that it had."""
    stored = read_folder(Path(folder))
    summary = stored.summary
    provenance = Provenance(hashes=summary["inputs"])
    return Result(
        stored.findings,
        stored.description,
        ReportSettings(),
        provenance,
        summary["seed"],
        summary["cpu_seconds"],
        stored,
    )


def _described(fault: Exception) -> str:
    return str(fault) if isinstance(fault, InputError) else f"{type(fault).__name__}: {fault}"


def _as_json(value: Any) -> Any:
    """Plain values, with null for a number that JSON cannot hold."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_as_json(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
