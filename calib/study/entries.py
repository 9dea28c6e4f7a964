"""A study's parameters, some of whose priors come from its runs or from another study's result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from calib.core.errors import InputError, collected
from calib.core.parameters import Dependence, Parameters
from calib.core.posterior import Posterior
from calib.core.priors import Described, Fixed, Prior, Uniform
from calib.emulation.box import design_box
from calib.study.base import BaseStudy
from calib.study.experiment import Loaded

UNKNOWN = Fixed(math.nan)
"""Stands in for a faulty prior, so that the rest of a study can still be checked."""


@dataclass(frozen=True)
class DesignRange(Described):
    """Uniform over the range that the runs cover."""


@dataclass(frozen=True, eq=False)
class FromPosterior(Described):
    """A parameter of an earlier result. Those taken from one result keep their joint distribution."""

    source: Posterior | BaseStudy
    """A study is run first."""
    name: str
    low: float = -math.inf
    high: float = math.inf


Entry = Prior | Fixed | DesignRange | FromPosterior


def resolve(
    entries: Mapping[str, Entry], loaded: Sequence[Loaded], problems: list[InputError], *, may_sample: bool
) -> Parameters:
    resolved: dict[str, Prior | Fixed] = dict.fromkeys(entries, UNKNOWN)
    by_source: dict[Posterior | BaseStudy, dict[str, FromPosterior]] = {}
    for name, entry in entries.items():
        with collected(problems, place=f"parameters.{name}"):
            if isinstance(entry, FromPosterior):
                by_source.setdefault(entry.source, {})[name] = entry
            else:
                resolved[name] = (
                    _over_design(name, entry, loaded) if isinstance(entry, DesignRange) else entry
                )
    dependences: list[Dependence] = []
    for source, members in by_source.items():
        with collected(problems, place=f"parameters.{next(iter(members))}"):
            if isinstance(source, BaseStudy) and not may_sample:
                source.check()
            else:
                chained = _chained(source, members)
                resolved |= chained.entries
                dependences += chained.dependences
    return Parameters(resolved, tuple(dependences))


def _over_design(name: str, entry: DesignRange, loaded: Sequence[Loaded]) -> Prior:
    ranges = [
        ends
        for each in loaded
        if each.runs is not None
        for own, ends in design_box(each.runs).items()
        if each.experiment.parameters.get(own, own) == name
    ]
    if not ranges:
        raise InputError(
            "has no prior, and no run table gives its range", remedy="Give it low and high, or a value."
        )
    low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
    if not low < high:
        raise InputError("the runs leave it no range", remedy=f"Fix it: {name} = {{ value = {low:g} }}.")
    return Uniform(low, high, unit=entry.unit, label=entry.label)


def _chained(source: Posterior | BaseStudy, members: Mapping[str, FromPosterior]) -> Parameters:
    from calib.inference.chaining import chain

    if isinstance(source, BaseStudy):
        result = source.run()
        if result.status == "fail":
            raise InputError(f"the study {source.name!r} fails a check", remedy="Run it and read its report.")
        source = result.posterior
    chained = chain(source, {name: entry.name for name, entry in members.items()})
    priors = {}
    for name, entry in members.items():
        changes: dict[str, Any] = {
            key: getattr(entry, key) for key in ("unit", "label") if getattr(entry, key)
        }
        changes |= {key: getattr(entry, key) for key in ("low", "high") if math.isfinite(getattr(entry, key))}
        priors[name] = replace(chained.priors[name], **changes)
    return Parameters(priors, chained.dependences)
