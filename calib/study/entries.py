"""A study's parameters, some of whose priors come from its runs, another study's result or a table of samples."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from calib.core.arrays import Array
from calib.core.checks import Check
from calib.core.errors import InputError, collected, listing
from calib.core.parameters import Parameters
from calib.core.posterior import Posterior
from calib.core.priors import Described, Fixed, Prior, Uniform
from calib.formats.samples.reader import PublishedSamples, SampleSource, open_samples
from calib.inference.densities.ties import FunctionConstraint, NormalCopula
from calib.runtime.functions import BoundFunction
from calib.study.base import BaseStudy
from calib.study.files import Files

PROBE_POINTS = 7


@dataclass(frozen=True)
class DesignRange(Described):
    """Uniform over the range that the runs cover."""


class _HasPosterior(Protocol):
    @property
    def posterior(self) -> Posterior: ...


@dataclass(frozen=True, eq=False)
class FromPosterior(Described):
    """The parameter `name` of the result `source`, cut at `low` and `high`.

    Those taken from one result keep their joint distribution, which a cut truncates.
    """

    source: Posterior | BaseStudy | _HasPosterior | str | PathLike[str]
    """A posterior, a result, the path of a stored one or of its folder, or a study, which is run first."""
    name: str = ""
    """By default, the parameter's own."""
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True, eq=False)
class FromSamples(Described):
    """The column `name` of a table of samples, cut at `low` and `high`. Columns of one table stay joint.

    Args:
        source: A file, a DataFrame, or a mapping from names to columns; or a list of them, one for each chain.
        name: By default, the parameter's own.
        weights, log_weights, skip, columns: As for `PublishedSamples`. What one parameter states holds for the whole table.
    """

    source: SampleSource
    name: str = ""
    weights: str | None = None
    low: float = -math.inf
    high: float = math.inf
    _: KW_ONLY
    log_weights: str | None = None
    skip: float | None = None
    columns: Sequence[str] | None = None


Entry = Prior | Fixed | DesignRange | FromPosterior | FromSamples


def awaits_study(entry: Entry | None) -> bool:
    return isinstance(entry, FromPosterior) and isinstance(entry.source, BaseStudy)


def with_upstream_results(entries: Mapping[str, Entry], jobs: int | None) -> dict[str, Entry]:
    """Run each study that a prior comes from, and put its posterior in its place."""
    posteriors: dict[BaseStudy, Posterior] = {}
    replaced = dict(entries)
    for name, entry in entries.items():
        if isinstance(entry, FromPosterior) and isinstance(study := entry.source, BaseStudy):
            if study not in posteriors:
                if (result := study.run(jobs=jobs)).status == "fail":
                    cause = f"the study {study.name!r} fails a check"
                    raise InputError(cause, place=f"parameters.{name}", remedy="Run it and read its report.")
                posteriors[study] = result.posterior
            replaced[name] = replace(entry, source=posteriors[study])
    return replaced


def resolve(
    entries: Mapping[str, Entry | None],
    ranges: Mapping[str, Sequence[tuple[float, float]]],
    files: Files,
    problems: list[InputError],
    correlations: Sequence[tuple[str, str, float]] = (),
    constraint: Callable[..., Any] | None = None,
) -> Parameters:
    """The joint prior. `ranges` holds each parameter's range in every run table that has it.

    Entries that are faulty, or that wait for another study to run, are left out.
    """
    resolved: dict[str, Prior | Fixed] = {}
    by_source: dict[Hashable, dict[str, FromPosterior | FromSamples]] = {}
    for name, entry in entries.items():
        with collected(problems, place=f"parameters.{name}"):
            if isinstance(entry, FromPosterior | FromSamples):
                by_source.setdefault(_identity(entry), {})[name] = entry
            elif entry is not None:
                resolved[name] = (
                    _over_design(name, entry, ranges.get(name, ()))
                    if isinstance(entry, DesignRange)
                    else entry
                )
    parts: list[Parameters] = []
    for members in by_source.values():
        name, first = next(iter(members.items()))
        with collected(problems, place=f"parameters.{name}"):
            if isinstance(first.source, BaseStudy):
                files.once(type(first.source).check, first.source)
            else:
                parts.append(files.once(_chained, tuple(members), tuple(members.values())))
                resolved |= parts[-1].entries
    parameters = Parameters(
        {name: resolved[name] for name in entries if name in resolved},
        tuple(dependence for part in parts for dependence in part.dependences),
        tuple(edges for part in parts for edges in part.constraints),
        tuple(notice for part in parts for notice in part.notices),
    )
    with collected(problems, place="prior.correlations"):
        if correlations:
            copula = NormalCopula.of(correlations, list(entries))
            joint = {name for members in by_source.values() if len(members) > 1 for name in members}
            _require_untied(copula.names, parameters, joint)
            if set(copula.names) <= resolved.keys():
                parameters = replace(parameters, dependences=(*parameters.dependences, copula))
    with collected(problems, place="prior.constraint" if constraint else "parameters"):
        own = FunctionConstraint(BoundFunction.bind(constraint, list(entries))) if constraint else None
        whole = parameters
        if own and parameters.names and set(own.parameters) <= resolved.keys():
            own.require_pointwise(probe_points(parameters))
            whole = replace(parameters, constraints=(*parameters.constraints, own))
        # Measured here, so that too small a share is reported with the other faults, and workers inherit it.
        _ = whole.allowed_share
        return whole
    return Parameters(parameters.entries)


def probe_points(parameters: Parameters, count: int = PROBE_POINTS) -> dict[str, Array]:
    """Always the same draws from the prior."""
    rng = np.random.default_rng(0)
    return parameters.points(parameters.draw(count, rng) if parameters.names else np.empty((count, 0)))


def result_file(path: str | PathLike[str]) -> Path:
    """One spelling for all the paths that name a stored result."""
    return (Path(path) / "posterior.nc" if Path(path).is_dir() else Path(path)).resolve()


def _identity(entry: FromPosterior | FromSamples) -> Hashable:
    """What two entries share if they come from the same draws."""
    if isinstance(entry, FromSamples):
        sources = PublishedSamples(entry.source).sources
        return frozenset(result_file(one) if isinstance(one, str | PathLike) else id(one) for one in sources)
    source = entry.source
    return (
        result_file(source)
        if isinstance(source, str | PathLike)
        else id(getattr(source, "posterior", source))
    )


def _require_untied(names: Sequence[str], parameters: Parameters, joint: set[str]) -> None:
    for name in names:
        if name in parameters.fixed:
            raise InputError(f"{name!r} is fixed", remedy="Give it a prior, or remove its correlations.")
        if name in joint or name in parameters.tied:
            raise InputError(
                f"{name!r} is already tied by the draws that its prior comes from",
                remedy="Remove its correlations, or give it a prior of its own.",
            )


def _over_design(name: str, entry: DesignRange, ranges: Sequence[tuple[float, float]]) -> Prior:
    if not ranges:
        raise InputError(
            "has no prior, and no run table gives its range", remedy="Give it low and high, or a value."
        )
    low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
    if not low < high:
        raise InputError("the runs leave it no range", remedy=f"Fix it: {name} = {{ value = {low:g} }}.")
    return Uniform(low, high, unit=entry.unit, label=entry.label)


def _samples(entries: Sequence[FromSamples]) -> PublishedSamples:
    options: dict[str, Any] = {}
    for key in "weights", "log_weights", "skip", "columns":
        for value in (value for entry in entries if (value := getattr(entry, key)) is not None):
            if options.setdefault(key, value) != value:
                raise InputError(f"the columns of one table are given different {key}", remedy="Keep one.")
    return PublishedSamples(entries[0].source, **options)


def _chained(keys: Sequence[str], entries: Sequence[FromPosterior | FromSamples]) -> Parameters:
    from calib.inference.densities.chaining import chain, tabulated
    from calib.inference.densities.fitted_prior import FittedPrior

    members = dict(zip(keys, entries, strict=True))
    names = {name: entry.name or name for name, entry in members.items()}
    notices: list[Check] = []
    if tables := [entry for entry in members.values() if isinstance(entry, FromSamples)]:
        rows = open_samples(_samples(tables)).rows(list(names.values()))
        source, notices = tabulated(rows), list(rows.notices)
        if rows.unused:
            unused = f"{listing(rows.unused, 12)} of {Path(rows.source).name}"
            message = f"The prior of {listing(names)} ignores the columns {unused}."
            remedy = "If one of them weights the rows, name it as `weights` or `log_weights`."
            notices.append(Check("inputs", "warn", message, remedy))
    else:
        source = sound_posterior(next(iter(members.values())).source)
    chained = chain(source, names, {name: (entry.low, entry.high) for name, entry in members.items()})
    priors = {
        name: replace(
            prior,
            unit=members[name].unit or prior.unit,
            label=members[name].label or prior.label,
            measurements=source.diagnostics.measurements,
        )
        for name, prior in chained.priors.items()
        if isinstance(prior, FittedPrior)
    }
    described = replace(chained, entries=priors, notices=(*notices, *chained.notices))
    _ = described.allowed_share
    return described


def sound_posterior(source: object) -> Posterior:
    """Of a result, its folder or a stored posterior. One that fails a check must not pass as a prior."""
    from calib.formats.stored.posterior import load_posterior
    from calib.results.overlays import open_findings

    if isinstance(source, str | PathLike) and Path(source).is_dir():
        source = Path(source) / "posterior.nc"
    findings = open_findings(source)
    if failed := [check.name for check in (findings.checks if findings else ()) if check.status == "fail"]:
        raise InputError(
            f"this result fails the check {listing(failed)}, so it cannot serve as a prior",
            remedy="Read its report, mend its study and run it again.",
        )
    if isinstance(posterior := getattr(findings or source, "posterior", None), Posterior):
        return posterior
    if isinstance(source, str | PathLike):
        return load_posterior(Path(source))
    raise InputError(
        f"a {type(source).__name__} is not a posterior",
        remedy="Give a posterior, a result, its path or a study. For a table, use FromSamples.",
    )
