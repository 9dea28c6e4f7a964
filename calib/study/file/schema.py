"""The tables of a study file."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from calib.core.errors import InputError, did_you_mean
from calib.core.posterior import Posterior, Quantity
from calib.core.priors import Fixed, LogNormal, LogUniform, Normal, ScipyPrior, Uniform
from calib.core.settings import Settings, parse
from calib.fitting.curves import Curve
from calib.formats.measurements.reader import DataSource
from calib.formats.runs.files import RunFiles
from calib.inference.densities.outside import Along
from calib.study.base import BaseStudy
from calib.study.emulated.source import EmulateSettings
from calib.study.entries import DesignRange, Entry, FromPosterior, FromSamples

Patterns = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
Table = dict[str, Any]
MODEL_SOURCES = ("runs", "emulator", "function", "kind")
_PRIORS: dict[str, Any] = {
    "uniform": Uniform,
    "normal": Normal,
    "loguniform": LogUniform,
    "lognormal": LogNormal,
}


class ExperimentTables(Settings):
    """Each table is parsed by itself, so that a fault in one does not hide those in the others."""

    model: Table | None = None
    data: Table | None = None
    discrepancy: Table | list[Table] | None = None
    emulator: Table | None = None


class StudyFile(ExperimentTables):
    name: str = ""
    description: str = ""
    seed: int = Field(1, ge=0)
    parameters: Table = Field(default_factory=dict)
    experiments: dict[str, ExperimentTables] = Field(default_factory=dict)
    likelihood: Table | None = None
    derived: Table | None = None
    prior: Table = Field(default_factory=dict)
    external: dict[str, Table] = Field(default_factory=dict)
    curves: dict[str, Table] = Field(default_factory=dict)
    sampler: Table = Field(default_factory=dict)
    mixture: Table | None = None
    report: Table = Field(default_factory=dict)
    variants: dict[str, Table] = Field(default_factory=dict)


def _as_table(given: object) -> object:
    if not isinstance(given, bool | Mapping):
        raise ValueError(f"must be true, false or a table such as {{ budget = 200 }}, not {given!r}")
    return {} if given is True else None if given is False else given


class ModelSpec(Settings):
    runs: str | RunFiles | list[str | RunFiles] | None = None
    emulator: str | None = None
    function: str | None = None
    kind: str | None = None
    options: Table = Field(default_factory=dict)
    test_runs: str | RunFiles | list[str | RunFiles] | None = None
    cheap_runs: str | RunFiles | list[str | RunFiles] | None = None
    cheap_parameters: dict[str, str | float] = Field(default_factory=dict)
    observables: Patterns = ()
    parameters: dict[str, str] = Field(default_factory=dict)
    extrapolate: bool = False
    inputs: str | None = None
    transform: str | None = None
    vectorised: bool = True
    emulate: Annotated[EmulateSettings | None, BeforeValidator(_as_table)] = None

    @model_validator(mode="after")
    def _require_one_source(self) -> "ModelSpec":
        given = [key for key in MODEL_SOURCES if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(
                f"give exactly one of {', '.join(MODEL_SOURCES)}, not {' and '.join(given) or 'none'}"
            )
        for key, sources in (
            ("options", ["kind"]),
            ("emulate", ["function"]),
            ("observables", ["runs"]),
            ("cheap_runs", ["runs"]),
            ("cheap_parameters", ["runs"]),
            ("test_runs", ["runs", "emulator"]),
        ):
            if getattr(self, key) and given[0] not in sources:
                raise ValueError(f"{key} goes with {' or '.join(sources)}, not with {given[0]}")
        return self


class DataSpec(DataSource):
    hold_out: Patterns = ()
    ignore: Patterns = ()
    predict: str | None = None
    distribution: Literal["normal", "student"] = "normal"
    dof: float | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _require_dof_with_student(self) -> "DataSpec":
        if (self.distribution == "student") != (self.dof is not None):
            raise ValueError('distribution = "student" and dof go together')
        return self


class FunctionSpec(Settings):
    function: str
    vectorised: bool = True


class PriorSpec(Settings):
    correlations: tuple[tuple[str, str, float], ...] = ()
    constraint: str | None = None
    vectorised: bool = True


class SamplesSpec(Settings):
    """The keys that say how samples are read."""

    file: Patterns
    weights: str | None = None
    log_weights: str | None = None
    skip: float | None = None
    columns: tuple[str, ...] | None = None


class ExternalSpec(SamplesSpec):
    columns: dict[str, str] | tuple[str, ...] | None = None  # type: ignore[assignment]
    their_prior: Table = Field(default_factory=dict)
    along: Along | None = None


class AxisSpec(Settings):
    low: float | None = None
    high: float | None = None
    points: int = Field(50, ge=2, le=100_000)
    values: tuple[float, ...] = ()
    label: str = "x"
    unit: str = ""

    @model_validator(mode="after")
    def _require_range(self) -> "AxisSpec":
        ranged = self.low is not None and self.high is not None and self.low < self.high
        if not ((self.low is self.high is None) if self.values else ranged):
            raise ValueError("give either low and a larger high, or values")
        return self


class CurveSpec(FunctionSpec):
    x: AxisSpec
    label: str = ""
    unit: str = ""
    log: bool = False
    data: Patterns = ()
    observable: bool | None = None

    def build(self, function: Callable[..., Any]) -> Curve:
        axis = self.x
        x = axis.values or np.linspace(axis.low or 0, axis.high or 0, axis.points)
        return Curve(
            function, x, self.label, self.unit, axis.label, axis.unit, self.log, self.data, self.observable
        )


class QuantitySpec(Settings):
    unit: str = ""
    label: str = ""

    def build(self) -> Quantity:
        return Quantity(self.label, self.unit)


class DerivedSpec(FunctionSpec):
    quantities: dict[str, QuantitySpec] = Field(default_factory=dict)


def parse_entry(
    given: object,
    open_result: Callable[[str], Posterior | BaseStudy],
    locate: Callable[[Sequence[str]], list[Path]],
) -> Entry:
    """One line of `[parameters]`."""
    if not isinstance(given, Mapping):
        raise InputError(f"is {given!r}, not a table", remedy="Write { value = 1 } or { low = 0, high = 1 }.")
    keys = dict(given)
    sampled = str(keys.get("prior")).strip().lower() == "samples"
    reading = {key: keys.pop(key) for key in SamplesSpec.model_fields if sampled and key in keys}
    for key, value in keys.items():
        is_text = key in ("prior", "unit", "label", "file", "name")
        if (
            isinstance(value, bool)
            or not isinstance(value, str if is_text else int | float)
            or value != value
        ):
            raise InputError(f"{key} must be {'text' if is_text else 'a number'}, not {value!r}")
    kind = keys.pop("prior", "")
    if kind.startswith("scipy."):
        own = {key: keys.pop(key) for key in ("low", "high", "unit", "label") if key in keys}
        return ScipyPrior(kind.removeprefix("scipy.").removeprefix("stats."), keys, **own)
    kind = re.sub("[-_ ]", "", kind.lower())
    if kind == "posterior":
        if "file" not in keys:
            raise InputError("a posterior prior needs `file`: a posterior.nc, or a study file")
        keys["source"] = open_result(keys.pop("file"))
        return _build(FromPosterior, keys, "a posterior prior")
    if kind == "samples":
        if "file" not in reading:
            raise InputError("a prior from samples needs `file`: a table with a column for the parameter")
        keys |= dict(parse(SamplesSpec, reading))
        keys["source"] = locate(keys.pop("file"))
        return _build(FromSamples, keys, "a prior from samples")
    if "value" in keys and kind in ("", "fixed"):
        return _build(Fixed, keys, "a fixed parameter")
    if kind in ("", "uniform") and set(keys) <= {"unit", "label"}:
        return DesignRange(**keys)
    if kind and kind not in _PRIORS:
        raise InputError(
            f"there is no prior {given['prior']!r}",
            remedy=did_you_mean(kind, [*_PRIORS, "posterior", "samples", "scipy.NAME"]),
        )
    return _build(_PRIORS[kind or "uniform"], keys, f"a {kind or 'uniform'} prior")


def _build(kind: type[Entry], keys: Table, what: str) -> Entry:
    fields = dataclasses.fields(kind)
    known = [field.name for field in fields if field.name != "source"]
    for key in keys:
        if key not in (*known, "source"):
            raise InputError(f"{what} has no key {key!r}", remedy=did_you_mean(key, known))
    if missing := [
        field.name for field in fields if field.default is dataclasses.MISSING and field.name not in keys
    ]:
        raise InputError(f"{what} needs {' and '.join(missing)}")
    return kind(**keys)
