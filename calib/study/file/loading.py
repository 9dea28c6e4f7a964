"""Turning a study file into the same objects that a script would build."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from calib.core.data import Data
from calib.core.errors import InputError, collected, located, raise_together
from calib.core.files import file_hash
from calib.core.posterior import Posterior
from calib.core.prediction import ForwardModel
from calib.core.settings import parse, read_toml
from calib.emulation.settings import EmulatorSettings
from calib.formats.measurements.reader import read_data
from calib.formats.runs.reader import run_files
from calib.formats.samples.chains import files_of
from calib.formats.tables.sources import find_paths
from calib.inference.densities.outside import External
from calib.inference.likelihoods.discrepancy import Discrepancy, columns_of
from calib.inference.sampling.settings import SamplerSettings
from calib.report.provenance import Provenance
from calib.report.settings import ReportSettings
from calib.runtime.plugins import UserFunction, load_function
from calib.runtime.pointwise import Pointwise
from calib.study.base import BaseStudy
from calib.study.binding import Binding
from calib.study.calibration import Study
from calib.study.derived import Derived
from calib.study.emulated.source import Emulated
from calib.study.entries import result_file, sound_posterior
from calib.study.experiment import Experiment
from calib.study.file.plugin_models import option_files, plugin_model
from calib.study.file.schema import (
    CurveSpec,
    DataSpec,
    DerivedSpec,
    ExperimentTables,
    ExternalSpec,
    FunctionSpec,
    ModelSpec,
    PriorSpec,
    StudyFile,
    parse_entry,
)
from calib.study.file.variants import with_variant
from calib.study.sources import Runs, StoredEmulator


def load_study(path: str | Path, variant: str = "", *, with_data: bool = True) -> BaseStudy:
    """Read the study file at `path`, with a `variant` applied. Python files that it names are run."""
    return _Loader(Path(path), with_data).load(variant)


def variant_names(path: str | Path) -> list[str]:
    return list(parse(StudyFile, read_toml(path), path).variants)


@dataclass
class _Loader:
    path: Path
    with_data: bool = True
    waiting: tuple[Path, ...] = ()
    """The studies that take their priors from this one."""
    problems: list[InputError] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    further: bool = False
    """Whether there is something to fit besides the experiments' data."""
    solvers: dict[UserFunction, Pointwise] = field(default_factory=dict)
    results: dict[Path, Posterior | BaseStudy] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path.parent

    def load(self, variant: str) -> BaseStudy:
        with located(self.path):
            content = read_toml(self.path)
            parse(StudyFile, content)
            content = with_variant(content, variant)
            spec = parse(StudyFile, content, place=f"variants.{variant}" if variant else "")
            common: dict[str, Any] = {
                "name": spec.name or self.path.resolve().parent.name,
                "variant": variant,
                "description": spec.description,
                "seed": spec.seed,
            }
            with collected(self.problems):
                common["report"] = parse(ReportSettings, spec.report, place="report")
            study = self._calibration(spec, common) if spec.mixture is None else self._mixture(spec, common)
            raise_together(self.problems)
        hashes = {
            Path(os.path.relpath(file, self.folder)).as_posix(): file_hash(file)
            for file in (self.path, *self.files)
            if file.is_file()
        }
        return replace(study, provenance=Provenance(self.path, content, hashes))

    def _mixture(self, spec: StudyFile, common: dict[str, Any]) -> BaseStudy:
        from calib.study.mixture import build_mixture_study
        from calib.study.mixture_spec import MixtureSpec

        if others := sorted(spec.model_fields_set - {*common, "report", "mixture"}):
            raise InputError(f"a study with [mixture] cannot also have [{others[0]}]")
        mixture = parse(MixtureSpec, spec.mixture, place="mixture")
        self.files += mixture.files(self.folder)
        return build_mixture_study(mixture, self.folder, **common)

    def _calibration(self, spec: StudyFile, common: dict[str, Any]) -> Study:
        parameters: dict[str, Any] = dict.fromkeys(spec.parameters)
        for name, given in spec.parameters.items():
            with collected(self.problems, place=f"parameters.{name}"):
                parameters[name] = parse_entry(given, self._open_result, self._samples)
        declared: dict[str, ExperimentTables] = dict(spec.experiments)
        if any(getattr(spec, key) is not None for key in ExperimentTables.model_fields):
            declared = {"main" if declared else "": spec, **declared}
        self.further = bool(spec.likelihood is not None or spec.external)
        if not declared and not self.further:
            self.problems.append(
                InputError(
                    "there is nothing to fit", remedy="Add [model] and [data], [external] or [likelihood]."
                )
            )
        experiments = [self._experiment(name, tables) for name, tables in declared.items()]
        with collected(self.problems):
            common["sampler"] = parse(SamplerSettings, spec.sampler, place="sampler")
        with collected(self.problems):
            if spec.likelihood is not None:
                own = parse(FunctionSpec, spec.likelihood, place="likelihood")
                common["log_likelihood"] = self._function(own.function, "likelihood.function", own.vectorised)
        with collected(self.problems):
            prior = parse(PriorSpec, spec.prior, place="prior")
            common["correlations"] = prior.correlations
            common["constraint"] = self._optional(prior.constraint, "prior.constraint", prior.vectorised)
        common["external"], common["curves"] = [], {}
        for name, table in spec.external.items():
            with collected(self.problems):
                common["external"].append(self._external(name, table))
        for name, table in spec.curves.items():
            with collected(self.problems, place=f"curves.{name}"):
                curve = parse(CurveSpec, table)
                common["curves"][name] = curve.build(
                    self._function(curve.function, "function", curve.vectorised)
                )
        with collected(self.problems):
            if spec.derived is not None:
                derived = parse(DerivedSpec, spec.derived, place="derived")
                quantities = {name: given.build() for name, given in derived.quantities.items()}
                common["derived"] = Derived(
                    self._function(derived.function, "derived.function", derived.vectorised), quantities
                )
        study = Study(parameters=parameters, experiments=list(filter(None, experiments)), **common)
        if self.problems:
            # Look through the files of what could be read too, so that one pass shows every fault.
            with collected(self.problems):
                study.report.plugins()
                _ = Binding(study, whole=False).outline
        return study

    def _external(self, name: str, table: dict[str, Any]) -> External:
        keys, priors = dict(parse(ExternalSpec, table, place=f"external.{name}")), {}
        for key, given in keys["their_prior"].items():
            with located(None, f"external.{name}.their_prior.{key}"):
                priors[key] = parse_entry(given, self._open_result, self._samples)
        keys["their_prior"] = priors
        return External(self._samples(keys.pop("file")), name=name, **keys)

    def _experiment(self, name: str, tables: ExperimentTables) -> Experiment | None:
        place = f"experiments.{name}" if name else ""
        options: dict[str, Any] = {"name": name}
        with collected(self.problems, place=place):
            if tables.discrepancy is not None:
                terms = tables.discrepancy if isinstance(tables.discrepancy, list) else [tables.discrepancy]
                options["discrepancy"] = [parse(Discrepancy, term, place="discrepancy") for term in terms]
        with collected(self.problems, place=place):
            if self.with_data and not (tables.data is None and self.further):
                if tables.data is None:
                    raise InputError("[data] is missing", remedy='Add [data] with file = "data.csv".')
                data = parse(DataSpec, tables.data, place="data")
                options |= {
                    "data": read_data(data, self.folder, columns_of(options.get("discrepancy", ()))),
                    "hold_out": data.hold_out,
                    "ignore": data.ignore,
                    "dof": data.dof,
                    "predict": data.predict and self._locate(data.predict),
                }
                self.files += data.files(self.folder)
        settings = EmulatorSettings()
        with collected(self.problems, place=place):
            keys = dict(tables.emulator or {})
            if "features" in keys:
                keys["features"] = self._function(str(keys["features"]), "emulator.features", True)
            settings = parse(EmulatorSettings, keys, place="emulator")
        with collected(self.problems, place=place):
            spec = parse(ModelSpec, tables.model or {}, place="model")
            if set(keys) - ({"features"} if spec.emulator else set()) and spec.runs is None:
                raise InputError(
                    "sets how a run table is fitted, but [model] has no `runs`",
                    place="emulator",
                    remedy="Remove it.",
                )
            for key in ("inputs", "transform"):
                options[key] = self._optional(getattr(spec, key), f"model.{key}", spec.vectorised)
            if model := self._model(spec, settings, options.get("data")):
                return Experiment(model, parameters=spec.parameters, extrapolate=spec.extrapolate, **options)
        return None

    def _model(
        self, spec: ModelSpec, settings: EmulatorSettings, data: Data | None
    ) -> Runs | StoredEmulator | Emulated | Callable[..., Any] | ForwardModel | None:
        for source in filter(None, (spec.runs, spec.test_runs, spec.cheap_runs)):
            self.files += run_files(source, self.folder)
        if spec.runs is not None:
            return Runs(
                spec.runs,
                spec.test_runs,
                spec.observables,
                settings,
                self.folder,
                spec.cheap_runs,
                spec.cheap_parameters,
            )
        if spec.emulator is not None:
            self.files.append(self.folder / spec.emulator)
            return StoredEmulator(spec.emulator, spec.test_runs, self.folder, settings.features)
        if spec.function is not None and (emulate := spec.emulate):
            function = self._function(spec.function, "model.function", vectorised=True)
            folder = emulate.folder and self.folder / emulate.folder
            vectorised = spec.vectorised if "vectorised" in spec.model_fields_set else None
            return Emulated(function, emulate.budget, emulate.batch, folder, emulate.queue, vectorised)
        if spec.function is not None:
            return self._function(spec.function, "model.function", spec.vectorised)
        self.files += option_files(spec.options, self.folder).values()
        with located(None, "model.options"):
            return plugin_model(spec.kind or "", spec.options, self.folder, data)

    def _function(self, reference: str, place: str, vectorised: bool) -> Callable[..., Any]:
        with located(None, place):
            function = load_function(reference, self.folder)
        self.files.append(function.file)
        return function if vectorised else self.solvers.setdefault(function, Pointwise(function))

    def _optional(self, reference: str | None, place: str, vectorised: bool) -> Callable[..., Any] | None:
        return None if reference is None else self._function(reference, place, vectorised)

    def _locate(self, file: str) -> Path:
        self.files.append(self.folder / file)
        return self.folder / file

    def _samples(self, names: Sequence[str]) -> list[Path]:
        paths = find_paths(names, self.folder)
        self.files += [file for path in paths for file in files_of(path)]
        return paths

    def _open_result(self, file: str) -> Posterior | BaseStudy:
        path, waiting = self.folder / file, (*self.waiting, self.path.resolve())
        if path.resolve() in waiting:
            raise InputError(f"{file} takes a prior from this study in turn")
        if (key := result_file(path)) not in self.results:
            self.files.append(path)
            is_study = path.suffix == ".toml"
            self.results[key] = _Loader(path, waiting=waiting).load("") if is_study else sound_posterior(path)
        return self.results[key]
