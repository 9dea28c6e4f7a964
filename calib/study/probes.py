"""Points of the prior at which a study's functions are tried, to learn their outputs and to find mistakes early."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from calib.core.arrays import Array
from calib.core.errors import InputError
from calib.core.priors import Fixed, Uniform
from calib.fitting.calibration import Term
from calib.study.base import BaseStudy
from calib.study.entries import PROBE_POINTS, DesignRange, Entry, FromPosterior, probe_points, resolve
from calib.study.sources import source_of

if TYPE_CHECKING:
    from calib.study.calibration import Study


def names_only(entries: Mapping[str, Entry | None], count: int = PROBE_POINTS) -> dict[str, Array]:
    """A probe that will do where no function is called."""
    return dict.fromkeys(entries, np.full(count, np.nan))


def early_probe(
    study: "Study", entries: Mapping[str, Entry | None], count: int = PROBE_POINTS
) -> dict[str, Array]:
    """Points before the prior is known, since it may wait for a run table or for another study.

    A parameter is NaN only if nothing tells its range. Faults are left for the proper reading to report.
    """
    values_of, rough = cache(_rough_values), dict(entries)
    for name, entry in entries.items():
        if isinstance(entry, FromPosterior) and isinstance(entry.source, BaseStudy):
            rough[name] = _middle(values_of(entry.source).get(entry.name or name), entry)
    designs = _designs(study, entries) if any(isinstance(e, DesignRange) for e in entries.values()) else []
    parameters = resolve(rough, designs, [], study.correlations, study.constraint)
    return names_only(entries, count) | probe_points(parameters, count)


def _designs(study: "Study", entries: Mapping[str, Entry | None]) -> list[Term]:
    """The run tables, opened without the functions around them."""
    terms = []
    for experiment in study.experiments:
        if (source := source_of(experiment)).has_runs:
            with suppress(InputError):
                bare = replace(experiment, inputs=None, transform=None)
                terms.append(source.open(bare, names_only(entries), []))
    return terms


def _rough_values(study: BaseStudy) -> Mapping[str, Array]:
    with suppress(InputError):
        return study.rough_values()
    return {}


def _middle(values: Array | None, entry: FromPosterior) -> Entry | None:
    """Between the quartiles, within the entry's cuts."""
    if values is None or not np.isfinite(values).any():
        return None
    low, high = np.quantile(values[np.isfinite(values)], [0.25, 0.75]).clip(entry.low, entry.high)
    return Uniform(low, high) if low < high else Fixed(low)
