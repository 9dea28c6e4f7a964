"""The `[report]` table of a study file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from calib.checks.findings import Findings
from calib.core.checks import Finding
from calib.core.errors import InputError, collected, raise_together
from calib.core.settings import Settings, parse
from calib.fitting.fit import Fit
from calib.report.blocks import Section
from calib.report.options import BandOptions, CornerOptions, Overlay, PredictionOptions
from calib.runtime.plugins import load_plugin

SectionPlugin = Callable[[Findings, Mapping[str, Any], Path], list[Section]]
"""A function that gives a report further sections. It may have the attributes that `checked_by` sets."""
OwnChecks = Mapping[str, Callable[[Fit], Finding | None]]


class PublishedValue(Settings):
    value: float
    plus: float = Field(0, ge=0)
    minus: float | None = Field(None, ge=0)
    """The error downwards; the same as `plus` if left out."""

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - (self.plus if self.minus is None else self.minus), self.value + self.plus


class Published(Settings):
    source: str
    values: dict[str, PublishedValue]
    note: str = ""


class ReportSettings(Settings):
    """The keys of `[report]` as keywords: `published` values, the `sections` of plug-ins, results to `overlay`,
    and the keywords of the `corner`, `bands` and `predictions` figures.
    """

    published: tuple[Published, ...] = ()
    sections: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The options of each plug-in that adds sections."""
    corner: CornerOptions = CornerOptions()
    bands: BandOptions = BandOptions()
    predictions: PredictionOptions = PredictionOptions()
    overlay: dict[str, Overlay] = Field(default_factory=dict)

    @field_validator("sections")
    @classmethod
    def _require_known_options(cls, sections: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, options in sections.items():
            if schema := getattr(load_plugin("sections", name), "options", None):
                parse(schema, options, place=name)
        return sections

    def check(self, study: Any, folder: Path) -> None:
        """Let each plug-in refuse the study, by `InputError`, before it is sampled.

        Args:
            study: The study to be reported.
            folder: Where its relative paths start.
        """
        problems: list[InputError] = []
        for name, plugin in self.plugins().items():
            with collected(problems, place=f"report.sections.{name}"):
                if check := getattr(plugin, "check", None):
                    check(self.sections[name], study, folder)
        raise_together(problems)

    def checks(self) -> OwnChecks:
        """The checks of a fit that the plug-ins bring.

        Returns:
            Each check by its name.
        """
        tables = (getattr(plugin, "checks", {}) for plugin in self.plugins().values())
        return {name: check for table in tables for name, check in table.items()}

    def plugins(self) -> dict[str, SectionPlugin]:
        """Load the plug-ins that `sections` names.

        Returns:
            Each plug-in by its name.
        """
        return {name: load_plugin("sections", name) for name in self.sections}


def checked_by(
    options: type[Settings],
    check: Callable[[Mapping[str, Any], Any, Path], None],
    checks: OwnChecks | None = None,
) -> Callable[[SectionPlugin], SectionPlugin]:
    """Decorates a plug-in, so that its faults are found before any sampling. `checks` join those of the study."""

    def decorate(plugin: SectionPlugin) -> SectionPlugin:
        vars(plugin).update(options=options, check=check, checks=checks or {})
        return plugin

    return decorate
