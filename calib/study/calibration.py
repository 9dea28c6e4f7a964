"""A study that calibrates parameters against data: its inputs are checked, then its stages run in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calib.core.errors import InputError, did_you_mean, located, raise_together
from calib.core.parallel import Workers
from calib.core.posterior import Posterior
from calib.core.priors import Fixed
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.inference.sample import sample
from calib.inference.settings import SamplerSettings
from calib.report.blocks import Section
from calib.report.emulator import emulator_section
from calib.report.parameters import sampling_section
from calib.report.predictions import prediction_section
from calib.study.base import BaseStudy, Context
from calib.study.derived import Derived
from calib.study.entries import Entry
from calib.study.experiment import Experiment, Loaded, load_with_runs
from calib.study.inputs import Inputs, read_inputs, unused
from calib.study.models import Runs, fitted_emulator
from calib.study.trust import assess
from calib.validation.calibration import Calibration, Term
from calib.validation.emulator import validate_emulator
from calib.validation.findings import Findings
from calib.validation.predictive import compare
from calib.validation.standard import standard_checks

_PRIOR_DRAWS, _PREDICTED_DRAWS = 50_000, 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class Study(BaseStudy):
    parameters: Mapping[str, Entry]
    experiments: Sequence[Experiment] = ()
    log_likelihood: Callable[..., Any] | None = None
    derived: Derived | None = None
    sampler: SamplerSettings = field(default_factory=SamplerSettings)

    def __post_init__(self) -> None:
        if len(self.experiments) > 1:
            named = [replace(each, name=each.name or str(n)) for n, each in enumerate(self.experiments, 1)]
            if len({each.name for each in named}) < len(named):
                raise InputError("two experiments have the same name")
            object.__setattr__(self, "experiments", named)

    def check(self) -> list[str]:
        with located(self.provenance.file):
            super().check()
            return [notice.message for notice in self._read(may_sample=False).notices]

    def emulate(self, experiment: str = "", *, jobs: int | None = None) -> tuple[Emulator, RunTable | None]:
        """The emulator of all of a run table's observables, and its test runs. No data are needed."""
        tables = {each.name: each for each in self.experiments if isinstance(each.model, Runs)}
        with located(self.provenance.file):
            if not tables:
                raise InputError("there is no run table to emulate", remedy="Name one as `runs` in [model].")
            if experiment not in tables and (experiment or len(tables) > 1):
                raise InputError("name the experiment to emulate", remedy=did_you_mean(experiment, tables))
            chosen = tables.get(experiment) or next(iter(tables.values()))
            loaded = load_with_runs(replace(chosen, data=None, hold_out=()), list(self.parameters))
            alone = len(self.experiments) == 1 and not (self.log_likelihood or self.derived)
            free = [name for name, entry in self.parameters.items() if alone and not isinstance(entry, Fixed)]
            raise_together([*loaded.problems, *unused(free, [loaded])])
            emulator = _term(loaded, Context(self.seed, Workers(jobs))).emulator
        assert emulator is not None
        return emulator, loaded.test_runs

    def calibration(self, context: Context | None = None) -> Calibration:
        """The problem with its emulators fitted, for calling a sampler or a check by hand."""
        with located(self.provenance.file):
            return self._calibration(self._read(may_sample=True), context or Context(self.seed))

    def analyse(self, context: Context) -> tuple[Findings, list[Section]]:
        inputs = self._read(may_sample=True)
        calibration = self._calibration(inputs, context)
        with context.timer("sample"):
            posterior = sample(
                calibration.parameters,
                calibration.likelihood,
                self.sampler,
                seed=context.seed,
                workers=context.workers,
                checkpoint=context.checkpoint,
            )
        with context.timer("check"):
            findings = self._findings(
                inputs, calibration, posterior, np.random.default_rng([context.seed, 1])
            )
            findings, trust_sections = assess(findings, context)
        sections = [prediction_section(each) for each in findings.comparisons if each.observables]
        for term in calibration.terms:
            if term.emulator:
                sections.append(emulator_section(term.name, term.emulator, findings.emulators[term.name]))
        return findings, [*sections, *trust_sections, sampling_section(posterior, posterior.names)]

    def _read(self, *, may_sample: bool) -> Inputs:
        return read_inputs(
            self.parameters, self.experiments, self.log_likelihood, self.derived, may_sample=may_sample
        )

    def _calibration(self, inputs: Inputs, context: Context) -> Calibration:
        with context.timer("emulate"):
            terms = tuple(_term(each, context) for each in inputs.experiments)
        return Calibration(inputs.parameters, terms, inputs.log_likelihood, self.sampler)

    def _findings(
        self, inputs: Inputs, calibration: Calibration, posterior: Posterior, rng: np.random.Generator
    ) -> Findings:
        parameters = calibration.parameters
        prior_draws = parameters.draw(_PRIOR_DRAWS, rng)
        prior, drawn = (
            parameters.points(each)
            for each in (prior_draws[:_PREDICTED_DRAWS], posterior.subsample(_PREDICTED_DRAWS, rng))
        )
        comparisons = tuple(compare(term, prior, drawn, rng) for term in calibration.terms)
        emulators = {
            term.name: validate_emulator(term.emulator, term.test_runs)
            for term in calibration.terms
            if term.emulator
        }
        checks = [
            *standard_checks(calibration, posterior, comparisons, emulators, prior, drawn),
            *inputs.notices,
        ]
        if self.derived and inputs.derived:
            posterior, lost = self.derived.extend(inputs.derived, parameters, posterior)
            checks += lost
        as_run = {
            "parameters": {name: f"{entry!r:.200}" for name, entry in parameters.entries.items()},
            "sampler": self.sampler.model_dump(),
            "emulators": {
                term.name or "model": term.emulator.fingerprint for term in calibration.terms if term.emulator
            },
            "data": {term.name or "data": term.data.fingerprint for term in calibration.terms},
        }
        marginals = {name: posterior.marginal(name) for name in posterior.names}
        return Findings(
            self.name,
            self.variant,
            posterior,
            marginals,
            tuple(checks),
            parameters.points(prior_draws),
            calibration,
            comparisons,
            emulators,
            {"as_run": as_run},
        )


def _term(loaded: Loaded, context: Context) -> Term:
    experiment, model = loaded.experiment, loaded.model
    if isinstance(model, RunTable):
        assert isinstance(experiment.model, Runs)
        model = fitted_emulator(model, experiment.model.emulator, context.workers, context.cache)
    return Term(
        experiment.name,
        model,
        loaded.data,
        loaded.held_out,
        loaded.predicted,
        experiment.discrepancy,
        experiment.parameters,
        loaded.test_runs,
    )
