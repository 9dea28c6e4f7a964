"""A study that calibrates parameters against data: its inputs are checked, then its stages run in order."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calib.checks.findings import Findings
from calib.checks.table import CHECKS, CheckEntry, run_checks
from calib.core.arrays import Array
from calib.core.checks import Aborted
from calib.core.errors import InputError, did_you_mean, located, raise_together
from calib.core.likelihood import DataLikelihood, Likelihood, LikelihoodSum
from calib.core.priors import Fixed
from calib.core.runs import RunTable
from calib.emulation.emulator import Emulator
from calib.fitting.calibration import Calibration, Fit
from calib.fitting.curves import Curve
from calib.fitting.model_error import allow_for_model_error
from calib.fitting.refits import fit_workers
from calib.inference.densities.external import External
from calib.inference.likelihoods.gaussian import GaussianLikelihood
from calib.inference.sampling.sample import require_sampler, sample
from calib.inference.sampling.settings import SamplerSettings
from calib.report.settings import OwnChecks
from calib.runtime.parallel import Workers
from calib.study.base import BaseStudy, Context
from calib.study.derived import Derived, drawn
from calib.study.entries import Entry, probe_points, with_upstream_results
from calib.study.experiment import Experiment
from calib.study.functions import solvers, with_functions
from calib.study.inputs import read_inputs, unused
from calib.study.probes import early_probe, names_only
from calib.study.sources import Runs, source_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Study(BaseStudy):
    """A calibration. `run` samples it, checks it and writes the report.

    Args:
        parameters: A prior, `Fixed`, `DesignRange` or `FromPosterior` for each name.
        experiments: Each model with its data.
        log_likelihood: A function of the parameters, or a `Likelihood`, added to those of the experiments.
            A `DataLikelihood` counts as one more experiment.
        derived: Further quantities for the posterior.
        curves: Each `Curve` whose bands are wanted, by name.
        external: Other people's posterior samples, each an `External`, as further likelihoods.
        correlations: Between priors, as (name, name, correlation) of a normal copula.
        constraint: A function of the parameters that is true where they are allowed. It is part of the prior.
        sampler: The settings of the sampler.
        checks: Further checks by name. Each is called with a `Fit`, and returns a `Check`, a `Finding` or None.
        name, description, seed, report: As in the study file.
    """

    parameters: Mapping[str, Entry]
    experiments: Sequence[Experiment] = ()
    log_likelihood: Callable[..., Any] | Likelihood | None = None
    derived: Derived | None = None
    curves: Mapping[str, Curve] = field(default_factory=dict)
    external: Sequence[External] = ()
    correlations: Sequence[tuple[str, str, float]] = ()
    constraint: Callable[..., Any] | None = None
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    checks: OwnChecks = field(default_factory=dict)

    def __post_init__(self) -> None:
        experiments = list(self.experiments)
        if isinstance(self.log_likelihood, Likelihood):
            terms = self.log_likelihood.terms
            experiments += [_as_experiment(term) for term in terms if isinstance(term, DataLikelihood)]
            others = tuple(term for term in terms if not isinstance(term, DataLikelihood))
            object.__setattr__(self, "log_likelihood", LikelihoodSum(others) if others else None)
        if len(experiments) > 1:
            experiments = [
                replace(given, name=given.name or str(n)) for n, given in enumerate(experiments, 1)
            ]
            if len({experiment.name for experiment in experiments}) < len(experiments):
                raise InputError("two experiments have the same name")
        object.__setattr__(self, "experiments", experiments)
        if odd := [name for name in self.curves if not re.fullmatch(r"\w[\w.+ -]*", name)]:
            raise InputError(
                f"a curve's name is also its file's, which {odd[0]!r} cannot be",
                remedy="Use `label` for the rest.",
            )
        if taken := CHECKS.keys() & self.own_checks.keys():
            raise InputError(f"there is a check {min(taken)!r} already", remedy="Give yours another name.")

    @property
    def own_checks(self) -> OwnChecks:
        return {**self.report.checks(), **self.checks}

    def outline(self) -> Calibration:
        return read_inputs(self, self.parameters)

    def rough_values(self) -> Mapping[str, Array]:
        points, derived = early_probe(self, self.parameters), self.outline().derived
        return points | (drawn(derived, points, self.seed) if derived else {})

    def check(self) -> list[str]:
        with located(self.provenance.file):
            super().check()
            outline = self.outline()
            require_sampler(outline.parameters, self.sampler)
            return [notice.message for notice in outline.notices]

    def emulate(self, experiment: str = "", *, jobs: int | None = None) -> tuple[Emulator, RunTable | None]:
        """The emulator of all of a run table's observables, and its test runs. No data are needed."""
        tables = {given.name: given for given in self.experiments if isinstance(given.model, Runs)}
        with located(self.provenance.file):
            if not tables:
                raise InputError("there is no run table to emulate", remedy="Name one as `runs` in [model].")
            if experiment not in tables and (experiment or len(tables) > 1):
                raise InputError("name the experiment to emulate", remedy=did_you_mean(experiment, tables))
            chosen = replace(
                tables.get(experiment) or next(iter(tables.values())), data=None, hold_out=(), transform=None
            )
            source, problems = source_of(chosen), list[InputError]()
            probe = early_probe(self, self.parameters) if chosen.inputs else names_only(self.parameters)
            term = source.open(chosen, probe, problems)
            others = self.log_likelihood or self.derived or self.curves or self.external or self.constraint
            alone = len(self.experiments) == 1 and not (others or self.experiments[0].transform)
            free = [name for name, entry in self.parameters.items() if alone and not isinstance(entry, Fixed)]
            raise_together([*problems, *unused(free, [term])])
            emulator = source.build(term, Context(self.seed, Workers(jobs))).model
        assert isinstance(emulator, Emulator)
        return emulator, term.test_runs

    def calibration(self, context: Context | None = None) -> Calibration:
        """The problem with its emulators fitted, for calling a sampler or a check by hand."""
        context = context or Context(self.seed)

        def read(entries: Mapping[str, Entry]) -> Calibration:
            # Each time, so that a failure at points that were guessed from another study's prior is forgotten.
            for solver in solvers(self):
                solver.begin(context.workers)
            return read_inputs(self, entries)

        with located(self.provenance.file):
            problem = read(self.parameters)
            if len(problem.parameters.entries) < len(self.parameters):
                problem = read(with_upstream_results(self.parameters, context.workers.jobs))
            with context.timer("emulate"):
                pairs = zip(self.experiments, problem.terms, strict=True)
                terms = tuple(source_of(experiment).build(term, context) for experiment, term in pairs)
            problem, problems = replace(problem, terms=terms, sampler=self.sampler), list[InputError]()
            if any(term.surrogate for term in terms):
                problem, _ = with_functions(self, problem, probe_points(problem.parameters), problems)
            raise_together(problems)
        return problem

    def analyse(self, context: Context) -> Findings:
        calibration = self.calibration(context)
        with context.timer("sample"):
            posterior = sample(
                calibration.parameters,
                calibration.likelihood,
                self.sampler,
                seed=context.seed,
                workers=fit_workers(calibration, context.workers),
                checkpoint=context.checkpoint,
            )
            fit = Fit(calibration, posterior, context.seed, context.workers, context.validate)
            fit = allow_for_model_error(fit, context.cache)
        with context.timer("check"):
            return self.examine(fit, CHECKS)

    def examine(self, fit: Fit, checks: dict[str, CheckEntry]) -> Findings:
        """Add the derived quantities to a posterior, and run `checks` and the study's own."""
        calibration, posterior, of_prior = fit.calibration, fit.posterior, {}
        if self.derived and calibration.derived:
            model, parameters = calibration.derived, calibration.parameters
            try:
                posterior = self.derived.extend(model, parameters, posterior, fit.seed)
                fit = replace(fit, posterior=posterior)
                of_prior = drawn(model, fit.prior_points, fit.seed)
            except Exception as error:
                fit.found["derived"] = Aborted.of("derived", error)
                checks = {name: entry for name, entry in checks.items() if name != "derived"}
        found = run_checks(fit, checks | {name: CheckEntry(check) for name, check in self.own_checks.items()})
        marginals = {name: posterior.marginal(name) for name in posterior.names}
        prior = fit.prior_draws | {
            name: row[np.isfinite(row)] for name, row in of_prior.items() if np.isfinite(row).any()
        }
        return Findings(self.name, self.variant, posterior, marginals, prior, found, calibration)


def _as_experiment(given: DataLikelihood) -> Experiment:
    if type(given) is GaussianLikelihood and not given.discrepancy:
        return Experiment(given.model, given.data, name=given.name)
    return Experiment(
        given.model, given.data, likelihood=lambda model, data: replace(given, model=model, data=data)
    )
