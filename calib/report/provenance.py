"""Where a result came from: the resolved study, the hashes of its inputs, and the versions used."""

import json
import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from calib.fitting.calibration import Calibration
from calib.report.blocks import Block, Listing, Section, Table, Text

_PACKAGES = ("nucalib", "numpy", "scipy", "scikit-learn", "emcee", "matplotlib")


@dataclass(frozen=True)
class Provenance:
    file: Path | None = None
    """The study file; None for a scripted study."""
    resolved: Mapping[str, Any] = field(default_factory=dict)
    """The file's content with the variant applied."""
    hashes: Mapping[str, str] = field(default_factory=dict)
    """SHA-256 by file name, relative to the study, so that a report shows nobody's folders."""
    read_by_code: frozenset[str] = frozenset()
    """The names in `hashes` of the files that the study's functions have used."""

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path()

    @property
    def inputs(self) -> list[Path]:
        return [self.folder / name for name in self.hashes]

    def with_files(self, files: Mapping[Path, str]) -> "Provenance":
        """The provenance with the modules and files that the study's functions have used."""
        used = {
            Path(os.path.relpath(path, self.folder)).as_posix(): sha256
            for path, sha256 in sorted(files.items())
            if path.is_file()
        }
        return replace(self, hashes={**self.hashes, **used}, read_by_code=frozenset(used.values()))


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def _as_run(calibration: Calibration) -> dict[str, Any]:
    terms = calibration.terms
    return {
        "parameters": {name: f"{entry!r:.200}" for name, entry in calibration.parameters.entries.items()},
        "sampler": calibration.sampler.model_dump(),
        "emulators": {term.name or "model": term.surrogate.fingerprint for term in terms if term.surrogate},
        "data": {term.name or "data": term.data.fingerprint for term in terms},
    }


def provenance_section(provenance: Provenance, seed: int, calibration: Calibration | None) -> Section:
    blocks: list[Block] = [
        Text(f"Seed {seed}. " + ", ".join(f"{name} {number}" for name, number in versions().items()) + ".")
    ]
    if provenance.hashes:
        blocks.append(Table(("input", "SHA-256"), list(provenance.hashes.items())))
    for title, content in (
        ("The study, with its variant applied", provenance.resolved),
        ("Priors and settings as run", calibration and _as_run(calibration)),
    ):
        if content:
            blocks.append(Listing(title, json.dumps(content, indent=2, ensure_ascii=False, default=repr)))
    return Section("Provenance", blocks)
