"""The report's sections on the saturation point, after Drischler et al., Phys. Rev. C 110, 044320 (2024)."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from calib.checks.findings import Findings
from calib.checks.mixture.findings import MixtureFindings
from calib.core.arrays import Array
from calib.core.errors import InputError, did_you_mean
from calib.core.settings import Settings, parse
from calib.core.student import StudentT
from calib.formats.numbers import with_errors
from calib.formats.tables.reader import read_table
from calib.inference.mixture.constraints import leaves, walk
from calib.inference.mixture.propagation import propagate
from calib.nuclear.neutron_matter import NeutronMatter
from calib.nuclear.report import saturation_figures as figures
from calib.nuclear.saturation.published import SATURATION_POINTS, SUPERSEDED_RMF, SYMMETRY_ENERGIES
from calib.nuclear.saturation.relations import CoesterBand, separating_boundary
from calib.report.blocks import Block, Plot, Section, Table, Text
from calib.report.settings import checked_by

_POINT, _SYMMETRY = ("n0", "E0"), ("S_v", "L")
_SIZE = (8.6, 5.0)


class SaturationOptions(Settings):
    paper: str = ""
    """The case of the paper to set beside the result."""
    box: tuple[str, ...] = ()
    """The constraints whose range is the saturation box."""
    outlines: dict[str, str] = Field(default_factory=dict)
    """Name and file of each other constraint on (S_v, L)."""


def _check(options: Mapping[str, Any], study: Any, folder: Path) -> None:
    given, mixture = parse(SaturationOptions, options), getattr(study, "mixture", None)
    if mixture is None or mixture.names != _POINT:
        raise InputError('these sections need a [mixture] with names = ["n0", "E0"]')
    if given.paper and given.paper not in SATURATION_POINTS:
        remedy = did_you_mean(given.paper, SATURATION_POINTS)
        raise InputError(f"the paper has no case {given.paper!r}", place="paper", remedy=remedy)
    listed = [constraint.name for constraint in study.listed or mixture.constraints]
    for name in given.box:
        if name not in listed:
            raise InputError(
                f"there is no constraint {name!r}", place="box", remedy=did_you_mean(name, listed)
            )
    _outlines(given, folder)


def _outlines(given: SaturationOptions, folder: Path) -> dict[str, Array]:
    return {
        name: read_table(folder / file, _SYMMETRY).finite(_SYMMETRY) for name, file in given.outlines.items()
    }


@checked_by(SaturationOptions, _check)
def sections(findings: Findings, options: Mapping[str, Any], folder: Path) -> list[Section]:
    given, found = parse(SaturationOptions, options), findings.extras["mixture"]
    assert isinstance(found, MixtureFindings)
    parts = {
        "Beside the paper": _beside_the_paper(found, given.paper),
        "The functionals": _functionals(found, given.box),
        "Chiral interactions": _chiral(found),
        "The symmetry energy": _symmetry_energy(found, _outlines(given, folder)),
    }
    return [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]


def _beside_the_paper(found: MixtureFindings, case: str) -> Iterator[Block]:
    if not case:
        return
    model = found.result.model
    cutoff = model.cutoff if isinstance(model, NeutronMatter) else None
    printed = SATURATION_POINTS[case] | SYMMETRY_ENERGIES.get((case, cutoff or 0), {})
    rows = []
    for name, paper in printed.items():
        ours = found.result.marginals[name]
        half_width = (ours.central95[1] - ours.central95[0]) / 2
        rows.append(
            [
                name,
                f"{paper.value} ± {paper.error}",
                f"Eq. {paper.equation}",
                with_errors(ours.mean, half_width if name in _POINT else ours.sd, digits=3),
                "95% half-width" if name in _POINT else "one standard deviation",
            ]
        )
    caption = (
        f"Drischler et al., Phys. Rev. C 110, 044320 (2024), {case}. n0 is in fm⁻³, and the others in MeV."
    )
    yield Table(["quantity", "paper", "where", "this study", "both errors are"], rows, caption)
    if "L" in printed:
        widths = [np.ptp(found.result.marginals[name].central95) / 2 for name in _SYMMETRY]
        yield Text(
            "The paper's abstract and Table 3 label the errors of S_v and L as 95%, but they are one "
            f"standard deviation. The 95% half-widths are {widths[0]:.1f} and {widths[1]:.1f} MeV."
        )
    if found.result.mixture.hierarchical and not found.result.posterior.exact:
        yield Text(
            "The paper weights all realisations equally, so this hierarchical result need not equal its own."
        )
    if noted := [constraint.name for constraint in walk(found.result.mixture.constraints) if constraint.note]:
        yield Text(f"Read this comparison with the note on {', '.join(noted)}, under Constraints.")


def _functionals(found: MixtureFindings, box_names: tuple[str, ...]) -> Iterator[Block]:
    listed = {constraint.name: constraint for constraint in found.listed}
    in_box = [listed[name] for name in box_names]
    used = {constraint.name for constraint in walk(found.result.mixture.constraints)}
    unused = [
        name
        for name, constraint in listed.items()
        if used.isdisjoint(part.name for part in walk([constraint]))
    ]
    reports = [leaf for constraint in found.listed for leaf in leaves(constraint)]
    skyrme, rmf = ([report for report in reports if report.family == family] for family in ("Skyrme", "RMF"))
    caption = "The reported saturation points. Ellipses hold 95% of a normal with the reported moments."
    boundary = None
    if skyrme and rmf:
        boundary = separating_boundary(
            figures.central_values([*rmf, *SUPERSEDED_RMF]), figures.central_values(skyrme)
        )
        caption += (
            " A linear support-vector machine on all central values gives the boundary and its dashed "
            f"margins; the Skyrme functionals lie towards {'higher' if boundary.normal[0] > 0 else 'lower'} "
            "density."
        )
    box = figures.central_values(in_box)
    yield Plot(
        "constraints", caption, partial(figures.draw_constraints, found.listed, unused, box, boundary), _SIZE
    )
    if in_box:
        n0, e0 = (with_errors((column.max() + column.min()) / 2, np.ptp(column) / 2) for column in box.T)
        caption = (
            f"The saturation box is the range of these {len(box)} functionals: n0 = {n0} fm⁻³ and E0 = {e0} "
            "MeV. It has no credible level."
        )
        yield Plot("saturation_box", caption, partial(figures.draw_box, in_box), (8.6, 4.4))


def _chiral(found: MixtureFindings) -> Iterator[Block]:
    predictions = [benchmark.prediction for benchmark in found.benchmarks if benchmark.names == _POINT]
    if not predictions:
        return
    points = figures.central_values(
        [leaf for prediction in predictions for leaf in leaves(prediction) if not figures.is_spread(leaf)]
    )
    band = CoesterBand.fit(points) if len(np.unique(points[:, 0])) > 2 else None
    caption = "Predicted saturation points against the result's credible regions. Filled ellipses are 2σ and hold 86%."
    if band:
        caption += (
            f" The band follows the least-squares line through the {len(points)} points, E0 = "
            f"{band.intercept:.2f} {'−' if band.slope < 0 else '+'} {abs(band.slope):.1f} n0, and is just "
            "wide enough to hold them all."
        )
    draw = partial(figures.draw_predictions, found.result.summary, predictions, band)
    yield Plot("chiral_interactions", caption, draw, (8.6, 5.6))


def _symmetry_energy(found: MixtureFindings, outlines: Mapping[str, Array]) -> Iterator[Block]:
    result, model = found.result, found.result.model
    if model is None or not set(_SYMMETRY) <= set(model.observables):
        return
    ellipses = {"this study": result.joint(_SYMMETRY)}
    if isinstance(model, NeutronMatter) and model.cutoff:
        other = 450 if model.cutoff == 500 else 500
        rng = np.random.default_rng(0)
        derived = propagate(NeutronMatter(cutoff=other), _POINT, result.posterior.nodes(4096, rng), rng)
        ellipses = {
            f"this study: cutoff {model.cutoff} MeV": ellipses["this study"],
            f"with the cutoff {other} MeV": StudentT.normal(derived.mean, derived.covariance),
        }
    caption = (
        "The symmetry energy and its slope, as normal distributions: the dark ellipses are 1σ and hold "
        "39%, the light ones 2σ and 86%. The PREX-II constraint is taken as uncorrelated. The unitary-gas "
        "bound is a conjecture."
    )
    yield Plot("symmetry_energy", caption, partial(figures.draw_symmetry_energy, ellipses, outlines), _SIZE)
